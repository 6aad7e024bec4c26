"""What the exports of both versions share: one document, whose replies hold their calls' results too."""

import itertools
import secrets
import time
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import ClassVar

from fairlead.proxy.agents.files import as_lines, dig_number, dig_objects, dig_text
from fairlead.proxy.agents.saved import Replacement, SavedMessage, Session
from fairlead.proxy.agents.turns import (
    attachments_in,
    joined,
    new_turn,
    quoted,
    read_turn,
    text_of,
    write_turn,
)
from fairlead.proxy.config.foreign import dig
from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.apis.dialect import Dialect
from fairlead.sanitizers.jsonio import Json, Object, object_at, text_at, without
from fairlead.sanitizers.model.message import Message
from fairlead.sanitizers.model.parts import ToolResult

NO_USAGE = {"cost": 0, "tokens": {"input": 0, "output": 0, "reasoning": 0, "cache": {"read": 0, "write": 0}}}
INTERRUPTED = "[Tool execution was interrupted]"


class NewIds(dict[str, str]):
    """Gives out ids that sort in order, and holds each under the id that it replaces."""

    def __init__(self) -> None:
        # They start a second ago, so that what OpenCode adds follows them.
        self._serials = itertools.count(serial_now() - (1000 << 12))

    def instead_of(self, old: Object, prefix: str) -> str:
        new = id_of(prefix, next(self._serials))
        self[text_at(old, "id") or new] = new
        return new


class Export(Session):
    # The commands that write and read an export.
    exporting: ClassVar[str]
    importing: ClassVar[str]
    table: ClassVar[str]
    # Queries for the id, time, size and first prompt of a folder's sessions, and for the last model used.
    listing: ClassVar[str]
    last_model: ClassVar[str]

    def __init__(self, document: Object) -> None:
        self.document = document
        self.messages = dig_objects(document, "messages")
        self.index_of = {
            text_at(self.info(message), "id"): index for index, message in enumerate(self.messages)
        }
        self.index_of.pop("", None)
        reverted = dig_text(document, "info", "revert", "messageID")
        self.live = self.live_indexes(self.index_of.get(reverted, len(self.messages)))
        models = (model_of(self.info(self.messages[index])) for index in reversed(self.live))
        self.model = next(filter(None, models), "")
        self.dialect = dialect_for(self.model)
        # What is sent for each saved message, by its index.
        self._sent = {index: self._written(self.messages[index]) for index in self.live}
        self.entries = [
            SavedMessage(message, f"messages.{index}", verbatim=False)
            for index, messages in self._sent.items()
            for message in messages
        ]

    def _written(self, saved: Object) -> list[Object]:
        turns = joined(self.sent(saved))
        return [message for turn in turns for message in write_turn(self.dialect, turn, self.model)]

    def turns(self) -> Iterator[Message]:
        for index in self.live:
            for turn in self.carried(self.messages[index]):
                yield new_turn(turn.role, turn.parts, f"messages.{index}")

    def rewritten(self, replacements: list[Replacement], id: str) -> bytes:
        changed = {}
        waiting = iter(replacements)
        for index, sent in self._sent.items():
            new = [message for _ in sent for message in next(waiting).messages]
            if new != sent:
                changed[index] = self.changed(self.messages[index], turns_of(new, self.model))
        # Without its bounds, what was compacted would come back, so the copy then holds only what is sent.
        order = self.live if changed.keys() & self.compaction_bounds() else range(len(self.messages))
        messages = [message for index in order for message in changed.get(index, [self.messages[index]])]
        return self.with_new_ids(self.document | {"messages": messages}, id)

    @classmethod
    def with_new_ids(cls, document: Object, session: str) -> bytes:
        """An import skips every id that it has seen, and OpenCode orders by time and id. So all are new."""
        ids = NewIds()
        messages = list(cls.renamed(document["messages"], session, ids))
        info = without(document["info"], "share", "fork", "revert") | {"id": session}
        revert = object_at(document["info"], "revert")
        links = {key: ids[old] for key in ("messageID", "partID") if (old := text_at(revert, key)) in ids}
        if "messageID" in links:
            info["revert"] = revert | links
        return as_lines([document | {"info": info, "messages": messages}])

    def carried(self, message: Object) -> list[Message]:
        """Returns the turns that a conversion makes of a message."""
        return self.sent(message)

    @staticmethod
    def info(message: Object) -> Object:
        """Returns the object with a message's id, time and model."""
        return message

    @abstractmethod
    def live_indexes(self, end: int) -> list[int]:
        """Returns the messages before `end` that a resume sends, in the order that it sends them."""

    @abstractmethod
    def compaction_bounds(self) -> Iterable[int]:
        """Returns the messages by which OpenCode knows what a compaction has replaced."""

    @abstractmethod
    def sent(self, message: Object) -> list[Message]:
        """Returns the turns that a resume makes of a message."""

    @abstractmethod
    def changed(self, old: Object, turns: list[Message]) -> list[Object]:
        """Returns messages of these turns, with the other fields of the one that they replace."""

    @staticmethod
    @abstractmethod
    def new_document(turns: list[Message], model: str, folder: str, now: int) -> Object:
        """Returns an export that still lacks its ids, its title and its time."""

    @staticmethod
    @abstractmethod
    def renamed(messages: list[Object], session: str, ids: NewIds) -> Iterator[Object]:
        """Yields the messages with new ids, and with their links to each other kept."""


def dialect_for(model: str) -> Dialect:
    """OpenCode makes any API's messages of its parts. The model tells whose limits apply."""
    return APIS["anthropic" if "claude" in model else "gemini" if "gemini" in model else "responses"].dialect


def model_of(info: Json) -> str:
    holder = dig(info, "model") or info
    provider = text_at(holder, "providerID")
    return provider and f"{provider}/{text_at(holder, 'modelID', 'model', 'id')}"


def provider_and_name(model: str) -> tuple[str, str]:
    provider, _, name = model.partition("/")
    usual = {"anthropic": "anthropic", "gemini": "google"}.get(dialect_for(model).name, "openai")
    return (provider, name) if name else (usual, model)


def created(info: Object) -> int:
    return dig_number(info, "time", "created")


def turns_of(messages: Iterable[Object], model: str) -> list[Message]:
    return joined(read_turn(dialect_for(model), message) for message in messages)


def with_results(turns: list[Message]) -> Iterator[tuple[Message, dict[str | None, ToolResult]]]:
    """Yields each turn with the results of its calls. A result that answers no call becomes text."""
    asked: set[str | None] = set()
    for turn, following in itertools.pairwise([*turns, new_turn("user", [])]):
        parts = [part for part in turn.parts if not isinstance(part, ToolResult)]
        for result in turn.results:
            if result.call_id not in asked:
                parts += [quoted("a tool's output", text_of(result.parts)), *attachments_in(result.parts)]
        asked = {call.id for call in turn.calls}
        if parts:
            yield turn.with_parts(parts), {result.call_id: result for result in following.results}


def serial_now() -> int:
    """An id holds the time in milliseconds, and then a counter of 12 bits."""
    return time.time_ns() // 10**6 << 12


def id_of(prefix: str, serial: int) -> str:
    return f"{prefix}_{serial % (1 << 48):012x}{secrets.token_hex(7)}"
