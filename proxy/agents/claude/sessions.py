"""Claude Code's transcripts: one JSON object a line, of which some are messages, linked into a tree."""

import glob
import re
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, pairwise, zip_longest
from pathlib import Path

from fairlead.proxy.agents.files import Row, as_lines, dig_number, dig_text, opening_rows, read_rows
from fairlead.proxy.agents.saved import Listed, Replacement, SavedMessage, SavedSessions, Session, command
from fairlead.proxy.agents.turns import (
    COMMANDS,
    INJECTED,
    LeftOut,
    carried,
    is_prompt,
    left_out_of,
    new_turn,
    quoted,
    read_content,
    read_turn,
    text_of,
    unknown,
    with_content,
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
_OFF_BRANCH = LeftOut("messages on other branches, which a resume does not follow")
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


class _Line(Row):
    """A row of a transcript, with its links and what it holds for the provider."""

    def __init__(self, row: Row) -> None:
        super().__init__(row.number, row.fields, row.broken)
        self.uuid = text_at(row.fields, "uuid")
        # The row that it follows on a resume, which a compaction or a crash may have changed.
        self.parent = text_at(row.fields, "parentUuid")
        self.is_adrift = False
        self.message = message = object_at(row.fields, "message")
        is_sent = "content" in message and not row.fields.get("isApiErrorMessage")
        # Only a message for the provider has a role.
        self.role = row.kind if is_sent and row.kind in ("user", "assistant") else ""
        self.sent = {"role": self.role, "content": message.get("content")}
        blocks = _blocks(self.sent["content"]) if self.role else []
        kinds = {text_at(block, "type") for block in blocks}
        texts = [text_at(block, "text") for block in blocks]
        self.first_text = next(iter(texts), "")
        self.holds_results = "tool_result" in kinds
        # Claude Code drops a blank reply when it resumes.
        self.is_blank = self.role == "assistant" and kinds == {"text"} and not any(map(str.strip, texts))
        # A reply is written as one row for each of its blocks.
        self.reply_id = text_at(message, "id") if self.role == "assistant" else ""


class Transcript(Session):
    dialect = APIS["anthropic"].dialect

    def __init__(self, rows: list[Row]) -> None:
        self._rows = list(map(_Line, rows))
        self._branch = _branch(self._rows)
        self.own_changes = tuple(
            Change("broken-chain", "repaired", False, f"{row.place}: parentUuid", _ADRIFT, 0, 0, None)
            for row in self._branch
            if row.is_adrift
        )
        self.is_resumable = not text_at(self._branch[-1].fields, "agentId").startswith(_SIDE_TASKS)
        self._live: list[_Line] = []
        # Claude Code joins a run of the user's rows into one message, which opens with the tool results.
        sent = (row for row in self._branch if row.role and not row.is_blank)
        for _, run in groupby(sent, lambda row: row.role):
            self._live += sorted(run, key=lambda row: not row.holds_results)
        self.entries = [SavedMessage(row.sent, f"{row.place}: message") for row in self._live]
        models = (text_at(row.message, "model") for row in reversed(self._live))
        self.model = next((model for model in models if model not in ("", _NO_MODEL)), "claude")

    def turns(self) -> Iterator[Message]:
        followed = {row.uuid for row in self._branch}
        compacted = max((row.number for row in self._branch if "compactMetadata" in row.fields), default=0)
        for row in self._rows:
            if row.fields and not _KNOWN_ROWS.fullmatch(row.kind):
                yield unknown("rows", row.kind).at(row.place)
            elif row.role and row.uuid not in followed and row.number > compacted:
                yield _OFF_BRANCH.at(row.place)
        turns: list[Message] = []
        previous = ""
        for row in self._branch:
            if attachment := object_at(row.fields, "attachment"):
                turn = new_turn("user", _attached(attachment), row.place)
            elif row.role:
                turn = self._turn(row, after_command=previous.startswith(_PROMPT_COMMAND))
                previous = row.first_text
            else:
                continue
            yield turn.with_parts(left_out_of(turn))
            parts = carried(turn.parts)
            # The files that a prompt names are rows after it.
            if attachment.get("type") == "file" and turns and is_prompt(turns[-1]):
                turns[-1] = turns[-1].with_parts([*turns[-1].parts, *parts])
            elif parts:
                turns.append(turn.with_parts(parts))
        own_commands = {row.place for row in self._branch if row.first_text.startswith(_OWN_COMMAND)}
        for turn, following in zip_longest(turns, turns[1:]):
            # Some commands, such as /plan, do put their argument to the model.
            is_answered = following and following.role == "assistant"
            yield (
                turn.with_parts([COMMANDS]) if turn.origin.path in own_commands and not is_answered else turn
            )

    def _turn(self, row: _Line, after_command: bool) -> Message:
        turn = read_turn(self.dialect, row.sent, row.place)
        if row.role == "assistant":
            is_filler = row.message.get("model") == _NO_MODEL and row.first_text == "No response requested."
            return turn.with_parts([INJECTED]) if is_filler else turn
        is_meta = row.fields.get("isMeta")
        if is_meta and after_command and not row.first_text.startswith(_SKILL):
            return turn.with_parts(
                Text(fenced(_ASKED, part.text)) if isinstance(part, Text) else part for part in turn.parts
            )
        parts = [_users(part) for part in turn.parts if not (is_meta and isinstance(part, Text))]
        kept = turn.with_parts(part for part in parts if not isinstance(part, Text) or part.text)
        is_shorter = len(text_of(kept.leaves())) < len(text_of(turn.leaves()))
        return kept.with_parts([*kept.parts, INJECTED]) if is_shorter else kept

    def rewritten(self, replacements: list[Replacement], id: str) -> bytes:
        """Every other row stays, and every link holds."""
        made = {row: _rows_for(row.fields, new) for row, new in zip(self._live, replacements, strict=True)}
        has_gaps = any(row.is_adrift or row.is_blank for row in self._branch)
        if has_gaps or any(len(rows) != 1 for rows in made.values()):
            rows = self._in_one_chain(made)
        else:
            rows = [made[row][0] if row in made else row.fields or row.broken for row in self._rows]
        return as_lines(
            row | {"sessionId": id} if isinstance(row, dict) and "sessionId" in row else row for row in rows
        )

    def _in_one_chain(self, made: dict[_Line, list[Object]]) -> list[Object | str]:
        """Rows were added, dropped or lost, so the branch is linked anew and written after the other rows."""
        # The messages take their turns in the order that they were repaired in.
        live = iter(self._live)
        branch = [next(live) if row in made else row for row in self._branch]
        chain, last = [], None
        # What stands for each row of the branch now: the last of those that were made of it, or its parent.
        successors = {}
        for row in branch:
            for fields in made.get(row, [] if row.is_blank else [row.fields]):
                chain.append(fields | {"parentUuid": last})
                if facts := object_at(fields, "compactMetadata"):
                    chain[-1]["compactMetadata"] = without(facts, "preservedSegment", "preservedMessages")
                last = fields["uuid"]
            successors[row.uuid] = last
        others = []
        for row in self._rows:
            if row.uuid not in successors:
                links = {key: text_at(row.fields, key) for key in _LINKS}
                moved = {key: successors[link] for key, link in links.items() if link in successors}
                others.append(row.fields | moved or row.broken)
        return [*others, *chain]


class ClaudeSessions(SavedSessions):
    usual_window = 1_000_000

    def open(self, rows: list[Row]) -> Session | None:
        return Transcript(rows) if any(map(_is_linked, rows)) else None

    def sessions(self) -> Iterator[Listed]:
        for file in self._project.glob("*.jsonl"):
            # Folders whose names differ only in punctuation share a project.
            folders = {text_at(row.fields, "cwd") for row in opening_rows(file, 20)} - {""}
            is_here = not folders or self.folder in folders or self._named_project
            if is_here and not file.name.startswith("agent-"):
                yield Listed.of_file(file.stem, file)

    def find(self, id: str) -> Path | None:
        return next(self._project.parent.glob(f"*/{glob.escape(id)}.jsonl"), None)

    def usual_model(self, earlier: str) -> str:
        own, users = self.agent.cwd / ".claude", self.agent.config_folder
        files = (own / "settings.local.json", own / "settings.json", users / "settings.json")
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
                if tokens := dig_number(row.fields, "response", "response", "maxTokens"):
                    return tokens
        return self.usual_window if model.endswith("[1m]") else super().window(model)

    def dialect(self, model: str) -> Dialect:
        return Transcript.dialect

    def write(self, messages: list[Object], id: str, model: str) -> bytes:
        common = {"isSidechain": False, "userType": "external", "cwd": self.folder, "sessionId": id}
        rows, last = [], None
        for message in messages:
            links = {"parentUuid": last, "uuid": str(uuid.uuid4())}
            rows.append(links | _new_row(message) | common | {"timestamp": self.timestamp})
            last = links["uuid"]
        return as_lines(rows)

    def file(self, id: str) -> Path:
        return self._project / f"{id}.jsonl"

    def resume(self, id: str, file: str | None) -> str:
        return command("claude", "--resume", file or id)

    @property
    def _project(self) -> Path:
        return self.agent.config_folder / "projects" / (self._named_project or _project_name(self.folder))

    @property
    def _named_project(self) -> str:
        """Claude Code takes the name only beside CLAUDE_CONFIG_DIR, and only if it is a plain one."""
        name = self.agent.env.get("CLAUDE_CODE_PROJECT_DIR_NAME", "")
        is_plain = re.fullmatch(r"[\w-]{1,64}", name, re.ASCII)
        return name if is_plain and self.agent.env.get("CLAUDE_CONFIG_DIR") else ""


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


def _is_linked(row: Row) -> bool:
    return "parentUuid" in row.fields and bool(text_at(row.fields, "uuid"))


def _branch(rows: list[_Line]) -> list[_Line]:
    """Returns the rows that a resume follows. Branches that were left, and what was compacted, stay out."""
    linked = list(filter(_is_linked, rows))
    # A subagent's own file has nothing but side chains.
    linked = [row for row in linked if not row.fields.get("isSidechain")] or linked
    by_uuid = {row.uuid: row for row in linked}
    at, linked = linked[-1].uuid, list(by_uuid.values())
    _follow_compaction(by_uuid)
    for earlier, later in pairwise(linked):
        if later.parent and later.parent not in by_uuid:
            later.parent, later.is_adrift = earlier.uuid, True
    chain = []
    # Each row is taken once, so links that form a loop end the chain.
    while row := by_uuid.pop(at, None):
        chain.append(row)
        at = row.parent
    return _with_parallel_calls(chain[::-1], linked)


def _follow_compaction(rows: dict[str, _Line]) -> None:
    """A compaction keeps the newest messages where they are, and says that they now follow its summary."""
    compactions = (object_at(row.fields, "compactMetadata") for row in reversed(rows.values()))
    # Only the last one counts: a chain ends at its boundary.
    match next(filter(None, compactions), {}).get("preservedSegment"):
        case {"headUuid": str(head), "anchorUuid": str(anchor), "tailUuid": str(tail)}:
            if {head, anchor, tail} <= rows.keys():
                for row in rows.values():
                    if row.parent == anchor:
                        row.parent = tail
                rows[head].parent = anchor


def _with_parallel_calls(chain: list[_Line], rows: list[_Line]) -> list[_Line]:
    """Each result hangs from its own call, so a chain passes through only some of a reply's rows."""
    replies, answers = defaultdict(list), defaultdict(list)
    for row in rows:
        if row.reply_id:
            replies[row.reply_id].append(row)
        elif row.role == "user" and row.holds_results:
            answers[text_at(row.fields, "parentUuid")].append(row)
    branch: dict[_Line, None] = {}
    for row in chain:
        if row not in branch:
            reply = replies[row.reply_id]
            results = [answer for piece in reply for answer in answers[piece.uuid]]
            branch |= dict.fromkeys(reply + results or [row])
    return list(branch)


def _attached(attachment: Object) -> list[Part]:
    """Most attachments are reminders. Some are a file that a prompt named, or a prompt typed in mid-turn."""
    file = dig(attachment, "content", "file")
    match attachment.get("type"):
        case "queued_command" if attachment.get("commandMode", "prompt") == "prompt":
            return list(map(_users, read_content(attachment.get("prompt"))))
        case "file" if data := text_at(file, "base64"):
            return read_content({"type": "file", "mime": text_at(file, "type") or PDF, "data": data})
        case "file" if text := text_at(file, "content"):
            return [quoted("an attached file", f"{text_at(attachment, 'filename')}\n{text}")]
        case "file":
            return [unknown("attached files", dig_text(attachment, "content", "type"))]
    return [INJECTED]


def _users(part: Part) -> Part:
    """Takes what Claude Code has put there out of a part of a user's row."""
    if isinstance(part, ToolResult):
        content = (
            Text(_without_reminders(inner.text)) if isinstance(inner, Text) else inner for inner in part.parts
        )
        return with_content(part, content)
    if not isinstance(part, Text):
        return part
    text = _without_reminders(part.text)
    if text.startswith(_QUOTED):
        return quoted("what Claude Code reported", text)
    if text.startswith((_OWN_COMMAND, _PROMPT_COMMAND)):
        return Text(" ".join(re.findall(r"(?s)<command-(?:name|args)>(.*?)</command-", text)).strip())
    return Text("" if text.startswith(_OWN_WORDS) else text)


def _without_reminders(text: str) -> str:
    """Reminders stand before or after the content. One in the middle is content that quotes it."""
    while text.lstrip().startswith(_REMINDER) and _REMINDER_END in text:
        text = text.partition(_REMINDER_END)[2].lstrip()
    while text.rstrip().endswith(_REMINDER_END) and f"\n{_REMINDER}" in text:
        text = text.rpartition(f"\n{_REMINDER}")[0].rstrip()
    return text


def _new_row(message: Object) -> Object:
    body = {"role": message["role"], "content": message["content"]}
    if message["role"] == "assistant":
        usage = {"input_tokens": 0, "output_tokens": 0}
        body |= {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "model": _NO_MODEL, "usage": usage}
    return {"type": message["role"], "message": body}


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
