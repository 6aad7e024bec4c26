"""Claude Code's transcripts: one JSON object a line, of which some are messages, linked into a tree."""

import glob
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby, pairwise
from pathlib import Path

from fairlead.proxy.agents.files import Row, as_lines, listed, opening_rows, read_rows
from fairlead.proxy.agents.saved import Listed, Replacement, SavedMessage, SavedSessions, Session, command
from fairlead.proxy.agents.turns import (
    COMMANDS,
    INJECTED,
    Omissions,
    is_prompt,
    new_turn,
    quoted,
    read_content,
    read_turn,
    text_of,
)
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.foreign import dig, read_json
from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.apis.dialect import Dialect
from fairlead.sanitizers.jsonio import Json, Object, object_at, text_at, without
from fairlead.sanitizers.model.changes import Change
from fairlead.sanitizers.model.message import Message
from fairlead.sanitizers.model.notes import fenced
from fairlead.sanitizers.model.parts import PDF, Part, Text, ToolResult

_INHERITED = (
    "isSidechain",
    "userType",
    "cwd",
    "sessionId",
    "version",
    "gitBranch",
    "timestamp",
    "uuid",
    "parentUuid",
)
_LINKS = ("parentUuid", "leafUuid", "logicalParentUuid")
# The model of a reply that Claude did not write.
_NO_MODEL = "<synthetic>"
_KNOWN_ROWS = re.compile(
    r"user|assistant|attachment|system|summary|progress|mode|tag|call-started|tools-used|last-prompt|queue-operation"
    r"|atis-latch|cost-state|permission-mode|pr-link|agent-\w+|\w+-title|api-request.*|file-history.*"
)
_REMINDER, _REMINDER_END = "<system-reminder>", "</system-reminder>"
_OWN_WORDS = (
    "[Request interrupted by user",
    "<local-command-",
    "<ide_opened_file>",
    "<user-prompt-submit-hook>",
)
_ADRIFT = "the row that it follows is missing, so it now follows the row before it"
_QUOTED = ("<bash-input>", "<bash-stdout>", "<bash-stderr>", "<task-notification>", "<ide_selection>")
# How the row of a command opens, if Claude Code runs it itself (/model) and if it stands for a prompt.
_OWN_COMMAND, _PROMPT_COMMAND = "<command-name>", "<command-message>"
_ASKED = "what that command asks for"
_SKILL = "Base directory for this skill:"
# The subagents whose logs hold a part of their parent's conversation, for a summary or a side question.
_SIDE_TASKS = ("acompact", "aside_question", "aprompt_suggestion")
# Claude Code answers this from its settings alone. With --bare it starts no hook and no MCP server.
_ASKING = "--bare -p --verbose --no-session-persistence --input-format=stream-json"
_QUESTION = {
    "type": "control_request",
    "request_id": "1",
    "request": {"subtype": "get_context_usage", "detail": "summary"},
}


class Transcript(Session):
    dialect = APIS["anthropic"].dialect

    def __init__(self, rows: list[Row]) -> None:
        self._rows = rows
        self._branch, self._adrift = _branch(rows)
        self.own_changes = tuple(
            Change("broken-chain", "repaired", False, f"{row.place}: parentUuid", _ADRIFT, 0, 0, None)
            for row in self._adrift
        )
        self._live = _results_first([row for row in self._branch if _role(row) and not _is_blank_reply(row)])
        self.is_resumable = not text_at(self._branch[-1].fields, "agentId").startswith(_SIDE_TASKS)
        self.entries = [
            SavedMessage({"role": _role(row), "content": _message(row)["content"]}, f"{row.place}: message")
            for row in self._live
        ]
        models = (text_at(_message(row), "model") for row in reversed(self._live))
        self.model = next((model for model in models if model and model != _NO_MODEL), "claude")

    def turns(self, omissions: Omissions) -> Iterator[Message]:
        followed = set(map(_uuid, self._branch))
        compacted = max((row.number for row in self._branch if "compactMetadata" in row.fields), default=0)
        for row in self._rows:
            if row.fields and not _KNOWN_ROWS.fullmatch(row.kind):
                omissions.unknown("rows", row.kind, row.place)
            elif _role(row) and _uuid(row) not in followed and row.number > compacted:
                omissions.add("messages on other branches, which a resume does not follow", row.place)
        turns: list[Message] = []
        own_commands, previous = set(), ""
        for row in self._branch:
            if attachment := object_at(row.fields, "attachment"):
                parts = _attached(attachment, row.place, omissions)
                # The files that a prompt names are rows after it.
                if attachment.get("type") == "file" and turns and is_prompt(turns[-1]):
                    turns[-1] = turns[-1].with_parts([*turns[-1].parts, *parts])
                    continue
                turn = new_turn("user", parts, row.place)
            elif _role(row):
                turn = self._turn(row, previous.startswith(_PROMPT_COMMAND), omissions)
                previous = _first_text(row)
                if previous.startswith(_OWN_COMMAND):
                    own_commands.add(row.place)
            else:
                continue
            if turn.parts:
                turns.append(turn)
        # Some commands, such as /plan, do put their argument to the model.
        for turn, following in pairwise([*turns, new_turn("user", [])]):
            if turn.origin.path in own_commands and following.role == "user":
                omissions.add(COMMANDS, turn.origin.path)
            else:
                yield turn

    def _turn(self, row: Row, after_command: bool, omissions: Omissions) -> Message:
        message = {"role": _role(row), "content": _message(row)["content"]}
        turn, is_meta = read_turn(self.dialect, message, row.place, omissions), row.fields.get("isMeta")
        if turn.role == "assistant":
            is_filler = (
                _message(row).get("model") == _NO_MODEL and _first_text(row) == "No response requested."
            )
            parts = [] if is_filler else list(turn.parts)
        elif is_meta and after_command and not _first_text(row).startswith(_SKILL):
            return turn.with_parts(
                Text(fenced(_ASKED, part.text)) if isinstance(part, Text) else part for part in turn.parts
            )
        else:
            parts = [_users(part) for part in turn.parts if not (is_meta and isinstance(part, Text))]
        kept = turn.with_parts(part for part in parts if not isinstance(part, Text) or part.text)
        if len(text_of(kept.leaves())) < len(text_of(turn.leaves())):
            omissions.add(INJECTED, row.place)
        return kept

    def rewritten(self, replacements: Sequence[Replacement], id: str) -> bytes:
        """Every other row stays, and every link holds."""
        made = {row: _rows_for(row.fields, new) for row, new in zip(self._live, replacements, strict=True)}
        if (
            self._adrift
            or any(len(rows) != 1 for rows in made.values())
            or any(map(_is_blank_reply, self._branch))
        ):
            rows = self._in_one_chain(made)
        else:
            rows = [made[row][0] if row in made else row.fields or row.broken for row in self._rows]
        return as_lines(
            row | {"sessionId": id} if isinstance(row, dict) and "sessionId" in row else row for row in rows
        )

    def _in_one_chain(self, made: dict[Row, list[Object]]) -> list[Object | str]:
        """Rows were added, dropped or lost, so the branch is linked anew and written after the other rows."""
        # The messages take their turns in the order that they were repaired in.
        live = iter(self._live)
        branch = [next(live) if row in made else row for row in self._branch]
        chain: list[Object] = []
        # What stands for each row of the branch now: the last of those that were made of it, or its parent.
        successors: dict[str, Json] = {}
        for row in branch:
            for fields in made.get(row, [] if _is_blank_reply(row) else [row.fields]):
                chain.append(fields | {"parentUuid": chain[-1]["uuid"] if chain else None})
                if facts := object_at(fields, "compactMetadata"):
                    chain[-1]["compactMetadata"] = without(facts, "preservedSegment", "preservedMessages")
            successors[_uuid(row)] = chain[-1]["uuid"] if chain else None
        others: list[Object | str] = []
        for row in self._rows:
            if _uuid(row) not in successors:
                links = {
                    key: successors[link]
                    for key in _LINKS
                    if (link := text_at(row.fields, key)) in successors
                }
                others.append(row.fields | links or row.broken)
        return [*others, *chain]


class ClaudeSessions(SavedSessions):
    usual_window = 1_000_000

    def open(self, rows: list[Row]) -> Session | None:
        return Transcript(rows) if any(map(_is_linked, rows)) else None

    def sessions(self) -> Iterator[Listed]:
        for file in self._project.glob("*.jsonl"):
            # Folders whose names differ only in punctuation share a project.
            folders = {text_at(row.fields, "cwd") for row in opening_rows(file, 20)} - {""}
            is_here = not folders or str(self.agent.cwd) in folders or self._named_project
            if is_here and not file.name.startswith("agent-"):
                yield Listed.of_file(file.stem, file)

    def find(self, id: str) -> Path | None:
        return next(self._project.parent.glob(f"*/{glob.escape(id)}.jsonl"), None)

    def usual_model(self, earlier: str) -> str:
        own = self.agent.cwd / ".claude"
        files = (own / "settings.local.json", own / "settings.json", self._home / "settings.json")
        named = (
            self.agent.env.get("ANTHROPIC_MODEL"),
            *(text_at(read_json(file), "model") for file in files),
        )
        return next((model for model in named if model and model != "default"), "claude")

    def window(self, model: str) -> int:
        flags = [] if model == "claude" else ["--model", model]
        with suppress(UserError):
            for row in read_rows(
                self.agent.ask(_ASKING, "--output-format=stream-json", *flags, question=as_lines([_QUESTION]))
            ):
                if isinstance(tokens := dig(row.fields, "response", "response", "maxTokens"), int):
                    return tokens
        return self.usual_window if model.endswith("[1m]") else super().window(model)

    def dialect(self, model: str) -> Dialect:
        return Transcript.dialect

    def write(self, messages: Sequence[Object], id: str, model: str) -> bytes:
        common = {"isSidechain": False, "userType": "external", "cwd": str(self.agent.cwd), "sessionId": id}
        rows: list[Object] = []
        for message in messages:
            links = {"parentUuid": rows[-1]["uuid"] if rows else None, "uuid": str(uuid.uuid4())}
            rows.append(links | _new_row(message) | common | {"timestamp": self.timestamp})
        return as_lines(rows)

    def file(self, id: str) -> Path:
        return self._project / f"{id}.jsonl"

    def resume(self, id: str, file: str | None) -> str:
        return command("claude", "--resume", file or id)

    @property
    def _home(self) -> Path:
        return self.agent.folder("CLAUDE_CONFIG_DIR", ".claude")

    @property
    def _project(self) -> Path:
        return self._home / "projects" / (self._named_project or _project_name(str(self.agent.cwd)))

    @property
    def _named_project(self) -> str:
        """Claude Code takes the name only beside CLAUDE_CONFIG_DIR, and only if it is a plain one."""
        name = self.agent.env.get("CLAUDE_CODE_PROJECT_DIR_NAME", "")
        return (
            name
            if self.agent.env.get("CLAUDE_CONFIG_DIR") and re.fullmatch(r"[\w-]{1,64}", name, re.ASCII)
            else ""
        )


def _project_name(folder: str) -> str:
    """A long name is cut, and ends with a hash. JavaScript counts both in UTF-16 units."""
    units = memoryview(folder.encode("utf-16", "surrogatepass")[2:]).cast("H")
    name = re.sub("[^a-zA-Z0-9]", "-", "".join(map(chr, units)))
    if len(name) <= 200:
        return name
    number, digits = 0, ""
    for unit in units:
        number = (number * 31 + unit + 2**31) % 2**32 - 2**31
    number = abs(number)
    while number:
        number, digit = divmod(number, 36)
        digits = "0123456789abcdefghijklmnopqrstuvwxyz"[digit] + digits
    return f"{name[:200]}-{digits}"


def _uuid(row: Row) -> str:
    return text_at(row.fields, "uuid")


def _is_linked(row: Row) -> bool:
    return bool(_uuid(row)) and "parentUuid" in row.fields


def _message(row: Row) -> Object:
    return object_at(row.fields, "message")


def _role(row: Row) -> str:
    """A row has a role only if it is a message for the provider."""
    sent = "content" in _message(row) and not row.fields.get("isApiErrorMessage")
    return row.kind if sent and row.kind in ("user", "assistant") else ""


def _is_blank_reply(row: Row) -> bool:
    """Claude Code drops such a row when it resumes."""
    blocks = _blocks(_message(row).get("content"))
    return (
        _role(row) == "assistant"
        and bool(blocks)
        and all(text_at(block, "type") == "text" and not text_at(block, "text").strip() for block in blocks)
    )


def _first_text(row: Row) -> str:
    first = next(iter(listed(_message(row).get("content"))), "")
    return first if isinstance(first, str) else text_at(first, "text")


def _reply_id(row: Row) -> str:
    """A reply is written as one row for each of its blocks."""
    return text_at(_message(row), "id") if _role(row) == "assistant" else ""


def _holds_results(row: Row) -> bool:
    return any(text_at(block, "type") == "tool_result" for block in listed(_message(row).get("content")))


def _branch(rows: list[Row]) -> tuple[list[Row], list[Row]]:
    """Returns the rows that a resume follows, and those of them whose parent is missing, as after a crash.

    Branches that were left, and what was compacted, stay out.
    """
    linked = list(filter(_is_linked, rows))
    # A subagent's own file has nothing but side chains.
    linked = [row for row in linked if not row.fields.get("isSidechain")] or linked
    by_uuid = {_uuid(row): row for row in linked}
    parents = _parents(by_uuid)
    chain: dict[str, Row] = {}
    before = {later: earlier for earlier, later in pairwise(by_uuid)}
    at, adrift = _uuid(linked[-1]), []
    while at in by_uuid and at not in chain:
        chain[at] = by_uuid[at]
        if parents[at] and parents[at] not in by_uuid and at in before:
            adrift.append(by_uuid[at])
            parents[at] = before[at]
        at = parents[at]
    return _with_parallel_calls(list(chain.values())[::-1], list(by_uuid.values())), adrift[::-1]


def _parents(rows: dict[str, Row]) -> dict[str, str]:
    """A compaction keeps the newest messages where they are, and says that they now follow its summary."""
    parents = {key: text_at(row.fields, "parentUuid") for key, row in rows.items()}
    compactions = (object_at(row.fields, "compactMetadata") for row in reversed(rows.values()))
    # Only the last one counts: a chain ends at its boundary.
    segment = object_at(next(filter(None, compactions), {}), "preservedSegment")
    head, anchor, tail = (text_at(segment, f"{end}Uuid") for end in ("head", "anchor", "tail"))
    if head in rows and anchor in rows and tail in rows:
        parents = {key: tail if parent == anchor else parent for key, parent in parents.items()}
        parents[head] = anchor
    return parents


def _with_parallel_calls(chain: list[Row], rows: list[Row]) -> list[Row]:
    """Each result hangs from its own call, so a chain passes through only some of a reply's rows."""
    replies: dict[str, list[Row]] = {}
    answers: dict[str, list[Row]] = {}
    for row in rows:
        if _reply_id(row):
            replies.setdefault(_reply_id(row), []).append(row)
        elif _role(row) == "user" and _holds_results(row):
            answers.setdefault(text_at(row.fields, "parentUuid"), []).append(row)
    branch: dict[Row, None] = {}
    for row in chain:
        if row not in branch:
            reply = replies.get(_reply_id(row), [])
            results = [answer for piece in reply for answer in answers.get(_uuid(piece), ())]
            branch |= dict.fromkeys(reply + results or [row])
    return list(branch)


def _results_first(messages: list[Row]) -> list[Row]:
    """Claude Code joins a run of the user's rows into one message, which opens with the tool results."""
    runs = (list(run) for _, run in groupby(messages, _role))
    return [row for run in runs for row in sorted(run, key=lambda row: not _holds_results(row))]


def _attached(attachment: Object, place: str, omissions: Omissions) -> list[Part]:
    """Most attachments are reminders. Some are a file that a prompt named, or a prompt typed in mid-turn."""
    kind, content = attachment.get("type"), object_at(attachment, "content")
    file = object_at(content, "file")
    if kind == "queued_command" and attachment.get("commandMode", "prompt") == "prompt":
        return [_users(part) for part in read_content(attachment.get("prompt"), place, omissions)]
    if kind == "file" and (data := text_at(file, "base64")):
        return read_content(
            {"type": "file", "mime": text_at(file, "type") or PDF, "data": data}, place, omissions
        )
    if kind == "file" and (text := text_at(file, "content")):
        return [quoted("an attached file", f"{text_at(attachment, 'filename')}\n{text}")]
    if kind == "file":
        omissions.unknown("attached files", text_at(content, "type"), place)
    else:
        omissions.add(INJECTED, place)
    return []


def _users(part: Part) -> Part:
    """Takes what Claude Code has put there out of a part of a user's row."""
    if isinstance(part, ToolResult):
        content = (
            Text(_without_reminders(inner.text)) if isinstance(inner, Text) else inner for inner in part.parts
        )
        return part.edit(parts=tuple(content))
    if not isinstance(part, Text):
        return part
    text = _without_reminders(part.text)
    if text.startswith(_QUOTED):
        return quoted("what Claude Code reported", text)
    if text.startswith((_OWN_COMMAND, _PROMPT_COMMAND)):
        return Text(" ".join(re.findall(r"<command-(?:name|args)>(.*?)</command-", text, re.DOTALL)).strip())
    return Text("" if text.startswith(_OWN_WORDS) else text)


def _without_reminders(text: str) -> str:
    """Reminders stand before or after the content. One in the middle is content that quotes it."""
    while text.lstrip().startswith(_REMINDER) and _REMINDER_END in text:
        text = text.partition(_REMINDER_END)[2].lstrip()
    while text.rstrip().endswith(_REMINDER_END) and f"\n{_REMINDER}" in text:
        text = text.rpartition(f"\n{_REMINDER}")[0].rstrip()
    return text


def _new_row(message: Object) -> Object:
    role = message["role"]
    reply = {
        "id": f"msg_{uuid.uuid4().hex}",
        "type": "message",
        "model": _NO_MODEL,
        "usage": {"input_tokens": 0, "output_tokens": 0},
    }
    body = {"role": role, "content": message["content"], **(reply if role == "assistant" else {})}
    return {"type": role, "message": body}


def _rows_for(own: Object, replacement: Replacement) -> list[Object]:
    made: list[Object] = []
    for message in replacement.messages:
        if made and made[-1]["type"] == message["role"] == "user":
            last = made[-1]["message"]
            last["content"] = _blocks(last["content"]) + _blocks(message["content"])
            continue
        if message is replacement.own and message["role"] == own["type"]:
            fields = own | {"message": own["message"] | {"content": message["content"]}}
        else:
            fields = {key: own[key] for key in _INHERITED if key in own} | _new_row(message)
        made.append(fields | ({"uuid": str(uuid.uuid4())} if made else {}))
    return made


def _blocks(content: Json) -> list[Json]:
    return content if isinstance(content, list) else [{"type": "text", "text": content}]
