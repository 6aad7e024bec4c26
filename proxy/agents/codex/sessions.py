"""Codex's rollouts: one JSON object a line, of which the `response_item`s are the history."""

import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from fairlead.proxy.agents.files import Row, as_lines, listed, objects_at, opening_rows, read_rows, read_saved
from fairlead.proxy.agents.saved import Listed, Replacement, SavedMessage, SavedSessions, Session, command
from fairlead.proxy.agents.turns import (
    INJECTED,
    SEALED,
    SEARCHES,
    Omissions,
    is_prompt,
    new_turn,
    quoted,
    read_content,
    read_turn,
    summary,
    text_of,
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
# Why a conversion leaves an item out.
_LEFT_OUT = {
    **dict.fromkeys(("compaction", "compaction_summary"), SEALED),
    **dict.fromkeys(("web_search_call", "tool_search_call", "tool_search_output"), SEARCHES),
    "current_time_reminder": INJECTED,
}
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


@dataclass(frozen=True, slots=True, eq=False)
class _Item:
    """An item of the history, in a row of its own or at an index of a compaction's."""

    message: Object
    row: Row
    index: int | None = None


class Rollout(Session):
    dialect = APIS["responses"].dialect

    def __init__(self, rows: list[Row]) -> None:
        self._rows = rows
        self._live = _history(rows, sealed=True)
        self.entries = [SavedMessage(item.message, _place(item)) for item in self._live]
        models = (text_at(_payload(row), "model") for row in reversed(rows) if row.kind == "turn_context")
        self.model = next(filter(None, models), "codex")

    def turns(self, omissions: Omissions) -> Iterator[Message]:
        for row in self._rows:
            if row.fields and row.kind not in _KNOWN_ROWS:
                omissions.unknown("rows", row.kind, row.place)
            elif _is_sealed(row):
                omissions.add(SEALED, row.place)
        for item in _history(self._rows, sealed=False):
            yield _turn(item, omissions)

    def rewritten(self, replacements: Sequence[Replacement], id: str) -> bytes:
        changed: dict[Row, dict[int | None, list[Object]]] = {}
        for item, new in zip(self._live, replacements, strict=True):
            if new.messages != [item.message]:
                changed.setdefault(item.row, {})[item.index] = list(map(_spelled_out, new.messages))
        old = text_at(_payload(next(row for row in self._rows if row.kind == "session_meta")), "id")
        written: list[Object] = []
        for row in self._rows:
            for fields in _changed(row, changed[row]) if row in changed else filter(None, [row.fields]):
                payload = object_at(fields, "payload")
                ids = {key: id for key in ("id", "session_id", "thread_id") if payload.get(key) == old}
                ordinal = {"ordinal": len(written)} if "ordinal" in fields else {}
                written.append(fields | ordinal | ({"payload": payload | ids} if ids else {}))
        return as_lines(written)


class CodexSessions(SavedSessions):
    # It silently drops a message that has a file in it.
    holds_documents = False
    usual_window = 272_000

    def open(self, rows: list[Row]) -> Session | None:
        if any(row.kind == "session_meta" and _payload(row) for row in rows):
            return Rollout(self._with_base(rows, frozenset()))
        if rows and _is_early_header(rows[0].fields):
            raise UserError(
                "this is a Codex session from before September 2025, with no session_meta row. "
                "Fairlead does not read that format."
            )
        return None

    def _with_base(self, rows: list[Row], seen: frozenset[str]) -> list[Row]:
        """A fork or a rewind starts a new file, which names the one that it left, and where."""
        base = object_at(_payload(rows[0]), "history_base") if rows else {}
        if not (parent := text_at(base, "thread_id")):
            return rows
        end = base.get("end_ordinal_exclusive")
        file = next(iter(self._rollouts(f"*sessions/**/rollout-*[-_]{glob.escape(parent)}")), None)
        if parent in seen or not isinstance(end, int) or not file:
            raise UserError(f"this session is a fork of {parent}, which is not in {self._home}")
        earlier = [row for row in read_rows(read_saved(file)) if _ordinal(row) < end]
        meta = Row(rows[0].number, rows[0].fields | {"payload": without(_payload(rows[0]), "history_base")})
        inherited = self._with_base(earlier, seen | {parent})[1:]
        return [meta, *(Row(meta.number, row.fields) for row in inherited), *rows[1:]]

    def sessions(self) -> list[Listed]:
        current = {}
        for file in self._rollouts("sessions/**/rollout-*"):
            meta = next(map(_payload, opening_rows(file, 1)), {})
            if meta.get("cwd") == str(self.agent.cwd) and "subagent" not in object_at(meta, "source"):
                current[text_at(meta, "id")] = file
        return [Listed.of_file(id, file) for id, file in current.items()]

    def find(self, id: str) -> Path | None:
        stem = f"*sessions/**/rollout-*T??-??-??-{glob.escape(id)}"
        return next(reversed(self._rollouts(stem) + self._rollouts(f"{stem}_*")), None)

    def _rollouts(self, stem: str) -> list[Path]:
        """Lists the files, a session's current one last. Codex compresses those that lie unused."""
        files = [*self._home.glob(f"{stem}.jsonl.zst"), *self._home.glob(f"{stem}.jsonl")]
        # The file that a rewind starts keeps the session's id, and adds its own, which grows with time.
        return sorted(files, key=lambda file: file.name.partition(".")[0].partition("_")[2])

    def usual_model(self, earlier: str) -> str:
        return str(self.agent.setting("model") or "codex")

    def window(self, model: str) -> int:
        windows = [self.agent.setting("model_context_window")]
        with suppress(UserError):
            # Its usual model is the first.
            catalog = objects_at(parse_json(self.agent.ask("debug models --bundled")), "models")
            windows += [
                known.get("context_window") for known in catalog if model in ("codex", known.get("slug"))
            ]
        stated = next((window for window in windows if isinstance(window, int)), None)
        window = stated or min(super().window(model), self.usual_window)
        compacts_at = self.agent.setting("model_auto_compact_token_limit")
        return min(window, compacts_at) if isinstance(compacts_at, int) else window

    def dialect(self, model: str) -> Dialect:
        return Rollout.dialect

    def write(self, messages: Sequence[Object], id: str, model: str) -> bytes:
        meta = {
            "id": id,
            "timestamp": self.timestamp,
            "cwd": str(self.agent.cwd),
            "originator": "fairlead",
            "cli_version": "0.0.0",
            "source": "cli",
            # Codex lists only the sessions of its current provider.
            "model_provider": self.agent.setting("model_provider") or "openai",
        }
        rows = [("session_meta", meta)]
        for message in messages:
            rows.append(("response_item", _spelled_out(message)))
            rows += [("event_msg", event) for event in _events(message)]
        return as_lines(
            {"timestamp": self.timestamp, "type": kind, "payload": payload} for kind, payload in rows
        )

    def pruning(self, messages: Sequence[Object]) -> str:
        results = (result for message in messages for result in read_turn(Rollout.dialect, message).results)
        count = sum(len(text_of(result.parts).encode(errors="replace")) > _OUTPUT_BYTES for result in results)
        return f"cut the middle out of the tool outputs that are over 48 KB ({count:,} here)" if count else ""

    def file(self, id: str) -> Path:
        now = self.now.astimezone()
        return self._home / f"sessions/{now:%Y/%m/%d}/rollout-{now:%Y-%m-%dT%H-%M-%S}-{id}.jsonl"

    def resume(self, id: str, file: str | None) -> str:
        resume = command("codex", "resume", id)
        if file is None or self.find(id):
            return resume
        own = self.file(id)
        return " && ".join([command("mkdir", "-p", own.parent), command("cp", file, own), resume])

    @property
    def _home(self) -> Path:
        return self.agent.folder("CODEX_HOME", ".codex")


def _is_early_header(fields: Object) -> bool:
    """Its first rollouts open with a bare header, and before those a session was one document."""
    header = object_at(fields, "session") if "items" in fields else fields
    return "type" not in header and {"id", "timestamp", "instructions"} <= header.keys()


def _payload(row: Row) -> Object:
    return object_at(row.fields, "payload")


def _ordinal(row: Row) -> int:
    return ordinal if isinstance(ordinal := row.fields.get("ordinal"), int) else 0


def _place(item: _Item) -> str:
    return f"{item.row.place}: payload" + ("" if item.index is None else f".replacement_history.{item.index}")


def _is_sealed(row: Row) -> bool:
    return any(
        _LEFT_OUT.get(text_at(item, "type")) == SEALED
        for item in objects_at(_payload(row), "replacement_history")
    )


def _history(rows: list[Row], sealed: bool) -> list[_Item]:
    """Returns the items after the last compaction. An encrypted one counts only if `sealed`."""
    items: list[_Item] = []
    for row in rows:
        payload = _payload(row)
        if row.kind == "response_item" and payload and payload.get("type") != "ghost_snapshot":
            items.append(_Item(payload, row))
        elif row.kind == "compacted" and (sealed or not _is_sealed(row)):
            items = _compacted(row, items)
        elif payload.get("type") == "thread_rolled_back" and isinstance(
            count := payload.get("num_turns"), int
        ):
            while items and count > 0:
                count -= is_prompt(_turn(items.pop(), Omissions()))
    return items


def _compacted(row: Row, items: list[_Item]) -> list[_Item]:
    if isinstance(_payload(row).get("replacement_history"), list):
        kept = objects_at(_payload(row), "replacement_history")
        return [_Item(message, row, index) for index, message in enumerate(kept)]
    # Older versions saved the summary alone. A resume puts the text of the newest prompts before it.
    text = text_at(_payload(row), "message")
    kept_items = [_Item(_said(text if text.startswith(_SUMMARY) else summary(text).text), row)]
    room = _PROMPT_BYTES
    for item in reversed(items):
        if room > 0 and is_prompt(turn := _turn(item, Omissions())):
            text = text_of(turn.parts)
            kept_items.append(
                item if len(text) <= room else replace(item, message=_said(head_and_tail(text, room)))
            )
            room -= len(text.encode(errors="replace"))
    return kept_items[::-1]


def _said(text: str) -> Object:
    return _spelled_out({"role": "user", "content": text})


def _turn(item: _Item, omissions: Omissions) -> Message:
    message, place = item.message, item.row.place
    if reason := _LEFT_OUT.get(text_at(message, "type")):
        omissions.add(reason, place)
        return new_turn("user", [], place)
    if message.get("type") == "agent_message":
        return new_turn("user", _report(message, place, omissions), place)
    if message.get("role") != "user":
        return read_turn(Rollout.dialect, message, place, omissions)
    content = listed(message.get("content"))
    origins = objects_at(message.get("internal_chat_message_metadata_passthrough"), "content_item_metadata")
    parts: list[Part] = []
    for index, node in enumerate(content):
        text = text_at(node, "text")
        origin = dig(origins[index], "provenance", "type") if len(origins) == len(content) else None
        is_codexs_own = origin != "user" if origin else _OWN_WORDS.match(text)
        if text.startswith(_QUOTED):
            parts.append(quoted("what Codex reported", text))
        elif is_codexs_own and text and not text.startswith(_SUMMARY):
            omissions.add(INJECTED, place)
        elif not _IMAGE_TAG.fullmatch(text):
            parts += read_content([node], place, omissions)
    return new_turn("user", parts, place)


def _report(message: Object, place: str, omissions: Omissions) -> list[Part]:
    """Reads what another agent of the session has sent to this one."""
    content = objects_at(message, "content")
    if any("encrypted_content" in node for node in content):
        omissions.add("subagents' messages that only the provider can read", place)
    text = "\n".join(filter(None, (text_at(node, "text") for node in content)))
    return [quoted(f"a message from the agent {name(text_at(message, 'author'))}", text)] if text else []


def _changed(row: Row, changes: dict[int | None, list[Object]]) -> list[Object]:
    payload = _payload(row)
    if row.kind == "response_item":
        rest = without(row.fields, "metadata")
        return [
            (rest if index else row.fields) | {"payload": item} for index, item in enumerate(changes[None])
        ]
    if None in changes:
        text = "\n".join(
            text_at(node, "text") for item in changes[None] for node in listed(item.get("content"))
        )
        return [row.fields | {"payload": payload | {"message": text}}]
    slots = [
        changes.get(index, [item]) for index, item in enumerate(objects_at(payload, "replacement_history"))
    ]
    new = {"replacement_history": [item for slot in slots for item in slot]}
    if len(facts := objects_at(payload, "replacement_history_metadata")) == len(slots):
        new["replacement_history_metadata"] = [
            fact for fact, slot in zip(facts, slots, strict=True) for _ in slot
        ]
    return [row.fields | {"payload": payload | new}]


def _spelled_out(item: Object) -> Object:
    """Codex reads a message only in its long form."""
    if not (role := text_at(item, "role")) or item.get("type", "message") != "message":
        return item
    content = item.get("content")
    kind = "output_text" if role == "assistant" else "input_text"
    parts = [{"type": kind, "text": content}] if isinstance(content, str) else content
    return {"type": "message", **item, "content": parts}


def _events(item: Object) -> list[Object]:
    """Returns what Codex shows of an item when it lists or resumes the session."""
    turn = read_turn(Rollout.dialect, item)
    text = text_of(turn.parts)
    if is_prompt(turn):
        return [{"type": "user_message", "message": text or "[image]"}]
    return [{"type": "agent_message", "message": text}] if text and turn.role == "assistant" else []
