"""Gemini CLI's chats: a log of messages, and of later edits to them. Older versions saved one document."""

import hashlib
import itertools
import re
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fairlead.proxy.agents.files import Row, as_lines, dig_objects, listed, opening_rows, write
from fairlead.proxy.agents.saved import Listed, Replacement, SavedMessage, SavedSessions, Session, command
from fairlead.proxy.agents.turns import (
    COMMANDS,
    INJECTED,
    REASONING,
    kind_of,
    quoted,
    read_turn,
    summary,
    text_of,
    unknown,
)
from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.apis.dialect import Dialect
from fairlead.sanitizers.jsonio import Json, Object, object_at, objects_in, text_at, without
from fairlead.sanitizers.model.message import Message
from fairlead.sanitizers.model.notes import note
from fairlead.sanitizers.model.parts import Part, Text, ToolCall, ToolResult

_CONTEXT = ("<session_context>", "<hook_context>")
# A resume skips a user's message that starts with one of these.
_SKIPPED = ("/", "?", *_CONTEXT)
_NOT_A_COMMAND = note("the user's prompt follows")
_FILLERS = (
    "[The previous response was interrupted before it completed.]",
    "Got it. Thanks for the additional context!",
    "System: Please continue.",
)
_SHELL = "I ran the following shell command:\n```"
_FILES_START, _FILES_END = "--- Content from referenced files ---", "--- End of content ---"
# Once a history has this many bytes, Gemini CLI cuts its older tool outputs. No setting stops that.
_PRUNED_FROM_BYTES, _PRUNED_TO_BYTES = 256 * 1024, 2048


@dataclass
class _Record:
    fields: Object
    # Of the row that last set its content.
    place: str

    @property
    def kind(self) -> str:
        return text_at(self.fields, "type")

    @property
    def parts(self) -> list[Json]:
        return _parts(self.fields.get("content"))

    @property
    def calls(self) -> list[Object]:
        return dig_objects(self.fields, "toolCalls")

    @property
    def has_own_parts(self) -> bool:
        """Newer versions save calls and thoughts in the content, as the provider sent them."""
        return any(part.get("functionCall") or part.get("thought") for part in objects_in(self.parts))

    @property
    def sent(self) -> Object:
        """It is the message that a resume makes of the record, or {}."""
        parts = self.parts
        if self.kind == "user":
            text = _opening(parts)
            return {"role": "user", "parts": parts} if text and not text.startswith(_SKIPPED) else {}
        if not self.has_own_parts:
            for call in self.calls:
                parts.append(
                    {"functionCall": {key: call[key] for key in ("id", "name", "args") if key in call}}
                )
        return {"role": "model", "parts": parts} if parts and self.kind == "gemini" else {}


class ChatLog(Session):
    dialect = APIS["gemini"].dialect

    def __init__(self, rows: list[Row]) -> None:
        self._header: Object = {}
        self._unknown: list[Row] = []
        self._by_id: dict[str, _Record] = {}
        for row in rows:
            self._replay(row)
        self._records = _with_results(list(self._by_id.values()))
        self.entries = [SavedMessage(record.sent, record.place) for record in self._records if record.sent]
        models = (text_at(record.fields, "model") for record in reversed(self._records))
        self.model = next(filter(None, models), "gemini")

    def _replay(self, row: Row) -> None:
        fields, records = row.fields, self._by_id
        if target := text_at(fields, "$rewindTo"):
            while records and records.popitem()[0] != target:
                pass
        elif patch := object_at(fields, "$patch"):
            self._patch(patch, row)
        elif id := text_at(fields, "id"):
            records[id] = _Record(fields, f"{row.place}: ")
        elif "$set" in fields or _is_header(row):
            settings, path = (object_at(fields, "$set"), "$set.") if "$set" in fields else (fields, "")
            if path and isinstance(settings.get("messages"), list):
                records.clear()
            for index, message in enumerate(dig_objects(settings, "messages")):
                records[text_at(message, "id")] = _Record(message, f"{row.place}: {path}messages.{index}")
            self._header |= without(settings, "messages")
        else:
            self._unknown.append(row)

    def _patch(self, patch: Object, row: Row) -> None:
        records = self._by_id
        updates = {f".updates.{index}": update for index, update in enumerate(dig_objects(patch, "updates"))}
        for path, update in {"": patch, **updates}.items():
            if record := records.get(text_at(update, "id")):
                if "content" in update:
                    record.fields["content"], record.place = update["content"], f"{row.place}: $patch{path}"
                results = {text_at(call, "id"): call for call in dig_objects(update, "toolCalls")}
                for call in record.calls:
                    call |= results.get(text_at(call, "id"), {})
        for id in map(str, listed(patch.get("removeIds"))):
            records.pop(id, None)
        for id in map(str, listed(patch.get("orderIds"))):
            if id in records:
                records[id] = records.pop(id)

    def turns(self) -> Iterator[Message]:
        for row in self._unknown:
            if row.fields:
                yield unknown("rows", kind_of(row.fields)).at(row.place)
        unanswered: list[str] = []
        for index, record in enumerate(self._records):
            place = record.place.removesuffix(": ")
            if record.sent:
                turn = read_turn(self.dialect, record.sent, place)
                if record.fields.get("thoughts") and not record.has_own_parts:
                    yield REASONING.at(place)
                yield turn.with_parts(_without_injected(_with_ids(turn, f"call_{index}", unanswered)))
            elif record.kind == "user":
                yield (INJECTED if _opening(record.parts).startswith("<") else COMMANDS).at(place)
            elif record.kind not in ("gemini", "info", "error", "warning"):
                yield unknown("messages", record.kind).at(place)

    def rewritten(self, replacements: list[Replacement], id: str) -> bytes:
        """The copy has each message once, as the log's edits have left it."""
        waiting = iter(replacements)
        rows = [self._header | {"sessionId": id}]
        for record in self._records:
            if record.sent and (new := next(waiting)).messages != [record.sent]:
                stamp = {"timestamp": record.fields.get("timestamp")}
                rows += [
                    _record(message, record.fields if message is new.own else stamp)
                    for message in new.messages
                ]
            else:
                rows.append(record.fields)
        return as_lines([*rows, *(row.fields or row.broken for row in self._unknown)])


class GeminiSessions(SavedSessions):
    usual_window = 1_048_576

    def open(self, rows: list[Row]) -> Session | None:
        return ChatLog(rows) if any(map(_is_header, rows)) else None

    def sessions(self) -> Iterator[Listed]:
        for file in self._project.glob("chats/session-*.json*"):
            header = _header(file)
            # A resume moves an older version's document into a log beside it.
            if header.get("kind") != "subagent" and not Path(f"{file}l").exists():
                yield Listed.of_file(text_at(header, "sessionId"), file)

    def find(self, id: str) -> Path | None:
        chats = sorted(self._projects.glob("*/chats/session-*.json*"), reverse=True)
        named = (file for file in chats if file.stem.endswith(id[:8]))
        return next((file for file in named if _header(file).get("sessionId") == id), None)

    def usual_model(self, earlier: str) -> str:
        # Reading the settings also loads its `.env` file.
        configured = self.agent.setting("model", "name")
        return str(self.agent.env.get("GEMINI_MODEL") or configured or "gemini")

    def window(self, model: str) -> int:
        """It summarises at a share of the model's window, which by default is half."""
        share = self.agent.setting("model", "compressionThreshold")
        return int(super().window(model) * (share if isinstance(share, float) and 0 < share < 1 else 0.5))

    def dialect(self, model: str) -> Dialect:
        return ChatLog.dialect

    def write(self, messages: list[Object], id: str, model: str) -> bytes:
        header = {
            "sessionId": id,
            "projectHash": hashlib.sha256(bytes(self.agent.cwd)).hexdigest(),
            "startTime": self.timestamp,
            "lastUpdated": self.timestamp,
            "kind": "main",
        }
        if self.pruning(messages):
            messages = list(map(_with_attachments_beside, messages))
        return as_lines([header, *(_record(message, {"timestamp": self.timestamp}) for message in messages)])

    def pruning(self, messages: list[Object]) -> str:
        sizes = [len(as_lines([message])) for message in messages if _answered(message["parts"])]
        if len(sizes) < 2 or max(sizes) <= _PRUNED_TO_BYTES or len(as_lines(messages)) < _PRUNED_FROM_BYTES:
            return ""
        return "cut the older tool outputs to 2 KB or less, as it does in any history of over 256 KB"

    def file(self, id: str) -> Path:
        return self._project / f"chats/session-{self.now:%Y-%m-%dT%H-%M}-{id[:8]}.jsonl"

    def install(self, body: bytes, id: str) -> Path | None:
        # Gemini CLI takes over a folder that is marked as the project's.
        write(self._project / ".project_root", bytes(self.agent.cwd))
        return super().install(body, id)

    def resume(self, id: str, file: str | None) -> str:
        return command("gemini", "--session-file", file) if file else command("gemini", "--resume", id)

    @property
    def _projects(self) -> Path:
        return self.agent.config_folder / ".gemini/tmp"

    @property
    def _project(self) -> Path:
        """It is the folder that is marked as this project's, or else a free one."""
        markers = sorted(self._projects.parent.glob("*/*/.project_root"))
        owners = {marker.parent.name: marker.read_bytes().strip() for marker in markers}
        for name, owner in owners.items():
            if owner == bytes(self.agent.cwd):
                return self._projects / name
        name = slug = re.sub("[^a-z0-9]+", "-", self.agent.cwd.name.lower()).strip("-") or "project"
        numbers = itertools.count(1)
        while name in owners:
            name = f"{slug}-{next(numbers)}"
        return self._projects / name


def _is_header(row: Row) -> bool:
    return bool(text_at(row.fields, "sessionId") and text_at(row.fields, "projectHash"))


def _header(file: Path) -> Object:
    return next((row.fields for row in opening_rows(file, 1) if _is_header(row)), {})


def _parts(content: Json) -> list[Json]:
    return [{"text": part} if isinstance(part, str) else part for part in listed(content or None)]


def _opening(parts: list[Json]) -> str:
    """Returns the start of a message, as Gemini CLI spells it to decide whether to skip it."""
    spelled = (text_at(part, "text") or "[" for part in parts if part != {"text": ""})
    return next(filter(None, map(str.strip, spelled)), "")


def _answered(parts: list[Json]) -> set[str]:
    """Returns the ids of the calls that these parts answer."""
    return {text_at(answer, "id") for part in parts if (answer := object_at(part, "functionResponse"))}


def _with_results(records: list[_Record]) -> list[_Record]:
    """A result may be saved only with its call. As a resume does, this puts it into a user's message."""
    starts = [index for index, record in enumerate(records) if record.kind == "gemini"] + [len(records)]
    whole = records[: starts[0]]
    for start, end in itertools.pairwise(starts):
        reply, *following = records[start:end]
        holders = [record for record in following if _answered(record.parts)]
        answered = _answered([part for holder in holders for part in holder.parts])
        missing = []
        for call in reply.calls:
            if text_at(call, "id") not in answered:
                # One call's result may hold those of its neighbours too.
                result = [part for part in _saved_result(call) if not _answered([part]) & answered]
                answered |= _answered(result) - {""}
                missing += result
        if missing and holders:
            holders[0].fields["content"] = holders[0].parts + missing
        elif missing:
            own = {"id": f"{reply.fields.get('id')}_response", "timestamp": reply.fields.get("timestamp")}
            following.insert(0, _Record(own | {"type": "user", "content": missing}, reply.place))
        whole += [reply, *following]
    return whole


def _saved_result(call: Object) -> list[Json]:
    result = call.get("result")
    if result and not isinstance(result, str):
        return _parts(result)
    response = (
        {"output": result} if result else {"error": "The call was interrupted, and its outcome is unknown."}
    )
    return [
        {"functionResponse": {"id": text_at(call, "id"), "name": text_at(call, "name"), "response": response}}
    ]


def _with_ids(turn: Message, stem: str, unanswered: list[str]) -> Iterator[Part]:
    """Gemini pairs calls that have no id by their order, which no other API does."""
    for index, part in enumerate(turn.parts):
        match part:
            case ToolCall(id=""):
                unanswered.append(f"{stem}_{index}")
                yield part.edit(id=unanswered[-1])
            case ToolResult(call_id="") if unanswered:
                yield part.edit(call_id=unanswered.pop(0))
            case _:
                yield part


def _without_injected(parts: Iterator[Part]) -> Iterator[Part]:
    in_files, heading = False, ""
    for part in parts:
        text = text_of([part]).strip()
        if text in (_FILES_START, _FILES_END):
            in_files = text == _FILES_START
        elif in_files and re.fullmatch("Content from @.*", text):
            heading = f"{text}\n"
        elif in_files and isinstance(part, Text):
            yield quoted("an attached file", heading + part.text)
        elif text.startswith(_SHELL):
            yield quoted("what Gemini CLI reported", text)
        elif text in _FILLERS or text.startswith(_CONTEXT):
            yield INJECTED
        elif text.startswith(("<state_snapshot>", "<scratchpad>")):
            yield summary(text)
        elif text != _NOT_A_COMMAND:
            yield part


def _with_attachments_beside(message: Object) -> Object:
    """Gemini CLI drops the attachments inside a result that it cuts, but keeps those that follow it."""
    parts, attachments = [], []
    for part in message["parts"]:
        answer = object_at(part, "functionResponse")
        attachments += listed(answer.get("parts"))
        parts.append(part | {"functionResponse": without(answer, "parts")} if answer else part)
    return message | {"parts": parts + attachments}


def _record(message: Object, old: Object) -> Object:
    """Makes a record of a message, with the other fields of the one that it was made of."""
    parts = message["parts"]
    record = {"id": str(uuid.uuid4()), **without(old, "toolCalls", "thoughts"), "content": parts}
    if message["role"] != "model":
        guard = [{"text": _NOT_A_COMMAND}] if _opening(_parts(parts)).startswith(_SKIPPED) else []
        return record | {"type": "user", "content": guard + parts}
    # These are for the screen. The results that are sent stand in the next message.
    shown = {text_at(call, "id"): without(call, "result") for call in dig_objects(old, "toolCalls")}
    calls = [
        {"status": "success", "timestamp": old.get("timestamp"), **shown.get(text_at(call, "id"), {}), **call}
        for part in parts
        if (call := object_at(part, "functionCall"))
    ]
    return record | {"type": "gemini"} | ({"toolCalls": calls} if calls else {})
