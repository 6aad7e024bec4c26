"""Codex's rollouts: one JSON object a line, of which the `response_item`s are the history."""

import glob
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import filterfalse
from pathlib import Path

from fairlead.proxy.agents.files import (
    Row,
    as_lines,
    dig_number,
    dig_objects,
    dig_text,
    listed,
    opening_rows,
    read_rows,
    read_saved,
)
from fairlead.proxy.agents.saved import Listed, Replacement, SavedMessage, SavedSessions, Session, command
from fairlead.proxy.agents.turns import (
    INJECTED,
    SEALED,
    SEARCHES,
    LeftOut,
    is_prompt,
    new_turn,
    quoted,
    read_content,
    read_turn,
    summary,
    text_of,
    unknown,
)
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.foreign import dig, parse_json
from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.apis.dialect import Dialect
from fairlead.sanitizers.jsonio import Object, object_at, text_at, without
from fairlead.sanitizers.model.message import Message
from fairlead.sanitizers.model.notes import head_and_tail, name
from fairlead.sanitizers.model.parts import Part

_KNOWN_ROWS = (
    *("session_meta", "response_item", "compacted", "event_msg", "turn_context", "world_state"),
    *("token_usage_record", "inter_agent_communication_metadata"),
)
_SEALED_ITEMS = ("compaction", "compaction_summary")
# What Codex itself says in the user's role. Newer versions also name each part's provenance.
_OWN_WORDS = re.compile(
    r"\s*(# AGENTS\.md instructions( for [^\n]+)?\n"
    r"|<(environment_context|user_instructions|turn_aborted|skill|recommended_plugins)>.*</\3>)",
    re.DOTALL,
)
_IMAGE_TAG = re.compile(r"<image( name=.*)?>|</image>")
_QUOTED = ("<user_shell_command>", "<subagent_notification>")
_SUMMARY = "Another language model started to solve"
# On resuming, Codex keeps this much of the prompts before an old-style compaction, and of each tool output.
_PROMPT_BYTES, _OUTPUT_BYTES = 80_000, 48_000

# The items that replace those of one row, by their index in it.
_Changes = dict[int | None, list[Object]]


@dataclass
class _Item:
    """An item of the history, in a row of its own or at an index of a compaction's."""

    message: Object
    row: Row
    index: int | None = None

    @property
    def place(self) -> str:
        inner = "" if self.index is None else f".replacement_history.{self.index}"
        return f"{self.row.place}: payload{inner}"


class Rollout(Session):
    dialect = APIS["responses"].dialect

    def __init__(self, rows: list[Row]) -> None:
        self._rows = rows
        self._live = _history(rows)
        self.entries = [SavedMessage(item.message, item.place) for item in self._live]
        models = (text_at(_payload(row), "model") for row in reversed(rows) if row.kind == "turn_context")
        self.model = next(filter(None, models), "codex")

    def turns(self) -> Iterator[Message]:
        for row in self._rows:
            if row.fields and row.kind not in _KNOWN_ROWS:
                yield unknown("rows", row.kind).at(row.place)
            elif _is_sealed(row):
                yield SEALED.at(row.place)
        yield from map(_turn, _history(filterfalse(_is_sealed, self._rows)))

    def rewritten(self, replacements: list[Replacement], id: str) -> bytes:
        changes: dict[Row, _Changes] = defaultdict(dict)
        for item, new in zip(self._live, replacements, strict=True):
            if new.messages != [item.message]:
                changes[item.row][item.index] = list(map(_spelled_out, new.messages))
        rows = [fields for row in self._rows if row.fields for fields in _changed(row, changes[row])]
        old = next(
            dig_text(fields, "payload", "id") for fields in rows if fields.get("type") == "session_meta"
        )
        for ordinal, fields in enumerate(rows):
            if "ordinal" in fields:
                fields["ordinal"] = ordinal
            for key in ("id", "session_id", "thread_id"):
                if dig(fields, "payload", key) == old:
                    fields["payload"] = fields["payload"] | {key: id}
        return as_lines(rows)


class CodexSessions(SavedSessions):
    # It silently drops a message that has a file in it.
    holds_documents = False
    usual_window = 272_000

    def open(self, rows: list[Row]) -> Session | None:
        if any(row.kind == "session_meta" and _payload(row) for row in rows):
            return Rollout(self._with_base(rows))
        if rows and _is_early_header(rows[0].fields):
            raise UserError(
                "this is a Codex session from before September 2025, with no session_meta row. "
                "Fairlead does not read that format."
            )
        return None

    def _with_base(self, rows: list[Row], *seen: str) -> list[Row]:
        """A fork or a rewind starts a new file, which names the one that it left, and where."""
        base = _payload(rows[0]).get("history_base") if rows else None
        if not (parent := text_at(base, "thread_id")):
            return rows
        end = dig(base, "end_ordinal_exclusive")
        files = self._rollouts(f"*sessions/**/rollout-*[-_]{glob.escape(parent)}")
        if parent in seen or not isinstance(end, int) or not files:
            raise UserError(f"this session is a fork of {parent}, which is not in {self.agent.config_folder}")
        earlier = [row for row in read_rows(read_saved(files[0])) if dig_number(row.fields, "ordinal") < end]
        meta, *own = rows
        del _payload(meta)["history_base"]
        inherited = self._with_base(earlier, parent, *seen)[1:]
        return [meta, *(Row(meta.number, row.fields) for row in inherited), *own]

    def sessions(self) -> list[Listed]:
        current = {}
        for file in self._rollouts("sessions/**/rollout-*"):
            meta = next(map(_payload, opening_rows(file, 1)), {})
            if meta.get("cwd") == self.folder and "subagent" not in object_at(meta, "source"):
                current[text_at(meta, "id")] = file
        return [Listed.of_file(id, file) for id, file in current.items()]

    def find(self, id: str) -> Path | None:
        stem = f"*sessions/**/rollout-*T??-??-??-{glob.escape(id)}"
        return next(reversed(self._rollouts(stem) + self._rollouts(f"{stem}_*")), None)

    def _rollouts(self, stem: str) -> list[Path]:
        """Lists the files, a session's current one last. Codex compresses those that lie unused."""
        home = self.agent.config_folder
        files = [*home.glob(f"{stem}.jsonl.zst"), *home.glob(f"{stem}.jsonl")]
        # The file that a rewind starts keeps the session's id, and adds its own, which grows with time.
        return sorted(files, key=lambda file: file.name.partition(".")[0].partition("_")[2])

    def usual_model(self, earlier: str) -> str:
        return str(self.agent.setting("model") or "codex")

    def window(self, model: str) -> int:
        windows = [self.agent.setting("model_context_window")]
        with suppress(UserError):
            # Its usual model is the first.
            for known in dig_objects(parse_json(self.agent.ask("debug models --bundled")), "models"):
                if model in ("codex", known.get("slug")):
                    windows.append(known.get("context_window"))
        stated = next((window for window in windows if isinstance(window, int)), None)
        window = stated or min(super().window(model), self.usual_window)
        compacts_at = self.agent.setting("model_auto_compact_token_limit")
        return min(window, compacts_at) if isinstance(compacts_at, int) else window

    def dialect(self, model: str) -> Dialect:
        return Rollout.dialect

    def write(self, messages: list[Object], id: str, model: str) -> bytes:
        meta = {
            "id": id,
            "timestamp": self.timestamp,
            "cwd": self.folder,
            "originator": "fairlead",
            "cli_version": "0.0.0",
            "source": "cli",
            # Codex lists only the sessions of its current provider.
            "model_provider": self.agent.setting("model_provider") or "openai",
        }
        rows = [("session_meta", meta)]
        for message in messages:
            rows.append(("response_item", _spelled_out(message)))
            # The events are what Codex shows when it lists or resumes the session.
            turn = read_turn(Rollout.dialect, message)
            text = text_of(turn.parts)
            if is_prompt(turn):
                rows.append(("event_msg", {"type": "user_message", "message": text or "[image]"}))
            elif text and turn.role == "assistant":
                rows.append(("event_msg", {"type": "agent_message", "message": text}))
        return as_lines(
            {"timestamp": self.timestamp, "type": kind, "payload": payload} for kind, payload in rows
        )

    def pruning(self, messages: list[Object]) -> str:
        results = (result for message in messages for result in read_turn(Rollout.dialect, message).results)
        count = sum(len(text_of(result.parts).encode(errors="replace")) > _OUTPUT_BYTES for result in results)
        return f"cut the middle out of the tool outputs that are over 48 KB ({count:,} here)" if count else ""

    def file(self, id: str) -> Path:
        name = f"sessions/%Y/%m/%d/rollout-%Y-%m-%dT%H-%M-%S-{id}.jsonl"
        return self.agent.config_folder / self.now.astimezone().strftime(name)

    def resume(self, id: str, file: str | None) -> str:
        resume = command("codex", "resume", id)
        if file is None or self.find(id):
            return resume
        own = self.file(id)
        return " && ".join([command("mkdir", "-p", own.parent), command("cp", file, own), resume])


def _is_early_header(fields: Object) -> bool:
    """Its first rollouts open with a bare header, and before those a session was one document."""
    header = object_at(fields, "session") if "items" in fields else fields
    return "type" not in header and {"id", "timestamp", "instructions"} <= header.keys()


def _payload(row: Row) -> Object:
    return object_at(row.fields, "payload")


def _kept_by(compaction: Row) -> list[Object]:
    return dig_objects(compaction.fields, "payload", "replacement_history")


def _is_sealed(row: Row) -> bool:
    return any(item.get("type") in _SEALED_ITEMS for item in _kept_by(row))


def _history(rows: Iterable[Row]) -> list[_Item]:
    """Returns the items from the last compaction on, less the turns that were rolled back."""
    items: list[_Item] = []
    for row in rows:
        match row.kind, _payload(row):
            case "response_item", payload if payload and payload.get("type") != "ghost_snapshot":
                items.append(_Item(payload, row))
            case "compacted", {"replacement_history": list()}:
                items = [_Item(message, row, index) for index, message in enumerate(_kept_by(row))]
            case "compacted", payload:
                # Older versions saved the summary alone.
                text = text_at(payload, "message")
                message = _said(text if text.startswith(_SUMMARY) else summary(text).text)
                items = [*_newest_prompts(items), _Item(message, row)]
            case _, {"type": "thread_rolled_back", "num_turns": int(count)}:
                while items and count > 0:
                    count -= is_prompt(_turn(items.pop()))
    return items


def _newest_prompts(items: list[_Item]) -> list[_Item]:
    """Returns what a resume puts before a summary that was saved alone."""
    kept, room = [], _PROMPT_BYTES
    for item in reversed(items):
        if room > 0 and is_prompt(turn := _turn(item)):
            text = text_of(turn.parts)
            kept.append(
                item if len(text) <= room else replace(item, message=_said(head_and_tail(text, room)))
            )
            room -= len(text.encode(errors="replace"))
    return kept[::-1]


def _said(text: str) -> Object:
    return _spelled_out({"role": "user", "content": text})


def _turn(item: _Item) -> Message:
    place = item.row.place
    match item.message:
        case {"type": kind} if kind in _SEALED_ITEMS:
            return SEALED.at(place)
        case {"type": "web_search_call" | "tool_search_call" | "tool_search_output"}:
            return SEARCHES.at(place)
        case {"type": "current_time_reminder"}:
            return INJECTED.at(place)
        case {"type": "agent_message"}:
            return new_turn("user", _report(item.message), place)
        case {"role": "user"}:
            return new_turn("user", _users(item.message), place)
    return read_turn(Rollout.dialect, item.message, place)


def _users(message: Object) -> Iterator[Part]:
    """Reads a message in the user's role, in which Codex itself also speaks."""
    content = listed(message.get("content"))
    origins = dig_objects(message, "internal_chat_message_metadata_passthrough", "content_item_metadata")
    for index, node in enumerate(content):
        text = text_at(node, "text")
        origin = dig(origins[index], "provenance", "type") if len(origins) == len(content) else None
        is_codexs_own = origin != "user" if origin else _OWN_WORDS.match(text)
        if text.startswith(_QUOTED):
            yield quoted("what Codex reported", text)
        elif is_codexs_own and text and not text.startswith(_SUMMARY):
            yield INJECTED
        elif not _IMAGE_TAG.fullmatch(text):
            yield from read_content([node])


def _report(message: Object) -> Iterator[Part]:
    """Reads what another agent of the session has sent to this one."""
    if any("encrypted_content" in node for node in dig_objects(message, "content")):
        yield LeftOut("subagents' messages that only the provider can read")
    if text := _text(message):
        yield quoted(f"a message from the agent {name(text_at(message, 'author'))}", text)


def _text(message: Object) -> str:
    return "\n".join(filter(None, (text_at(node, "text") for node in dig_objects(message, "content"))))


def _changed(row: Row, changes: _Changes) -> list[Object]:
    """Returns new rows that take the row's place."""
    payload = _payload(row)
    if not changes:
        return [dict(row.fields)]
    if row.kind == "response_item":
        rest = without(row.fields, "metadata")
        return [
            (rest if index else row.fields) | {"payload": item} for index, item in enumerate(changes[None])
        ]
    if None in changes:
        return [row.fields | {"payload": payload | {"message": "\n".join(map(_text, changes[None]))}}]
    slots = [changes.get(index, [item]) for index, item in enumerate(_kept_by(row))]
    new = {"replacement_history": [item for slot in slots for item in slot]}
    if len(facts := dig_objects(payload, "replacement_history_metadata")) == len(slots):
        new["replacement_history_metadata"] = [
            fact for fact, slot in zip(facts, slots, strict=True) for _ in slot
        ]
    return [row.fields | {"payload": payload | new}]


def _spelled_out(item: Object) -> Object:
    """Codex reads a message only in its long form."""
    if not text_at(item, "role"):
        return item
    message = {"type": "message"} | item
    match message:
        case {"type": "message", "role": role, "content": str(text)}:
            message["content"] = [
                {"type": "output_text" if role == "assistant" else "input_text", "text": text}
            ]
    return message
