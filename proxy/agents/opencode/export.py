"""What the exports of both versions share: one document, whose replies hold their calls' results too."""

import itertools
import secrets
import time
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

from fairlead.proxy.agents.files import as_lines, objects_at
from fairlead.proxy.agents.saved import Replacement, SavedMessage, Session
from fairlead.proxy.agents.turns import (
    Omissions,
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
from fairlead.sanitizers.jsonio import Json, Object, text_at
from fairlead.sanitizers.model.message import Message, Role
from fairlead.sanitizers.model.parts import Part, ToolResult

NO_USAGE = {"cost": 0, "tokens": {"input": 0, "output": 0, "reasoning": 0, "cache": {"read": 0, "write": 0}}}
INTERRUPTED = "[Tool execution was interrupted]"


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
        self.messages = objects_at(document, "messages")
        self.index_of = {
            id: index
            for index, message in enumerate(self.messages)
            if (id := text_at(self.info(message), "id"))
        }
        reverted = text_at(document["info"].get("revert"), "messageID")
        self.live = self.live_indexes(self.index_of.get(reverted, len(self.messages)))
        models = (model_of(self.info(self.messages[index])) for index in reversed(self.live))
        self.model = next(filter(None, models), "")
        self.dialect = dialect_for(self.model)
        # What is sent for each saved message, by its index.
        self._sent = {
            index: [
                message
                for turn in self.sent(self.messages[index], f"messages.{index}", Omissions())
                for message in write_turn(self.dialect, turn, self.model)
            ]
            for index in self.live
        }
        self.entries = [
            SavedMessage(message, f"messages.{index}", verbatim=False)
            for index, messages in self._sent.items()
            for message in messages
        ]

    def rewritten(self, replacements: Sequence[Replacement], id: str) -> bytes:
        changed: dict[int, list[Object]] = {}
        waiting = iter(replacements)
        for index, sent in self._sent.items():
            new = [message for own in itertools.islice(waiting, len(sent)) for message in own.messages]
            if new != sent:
                changed[index] = self.changed(self.messages[index], turns_of(new, self.model))
        # Without its bounds, what was compacted would come back, so the copy then holds only what is sent.
        flatten = not changed.keys().isdisjoint(self.compaction_bounds())
        order = self.live if flatten else range(len(self.messages))
        messages = [message for index in order for message in changed.get(index, [self.messages[index]])]
        return as_lines([self.renamed(self.document | {"messages": messages}, id)])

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
    def sent(self, message: Object, place: str, omissions: Omissions) -> list[Message]:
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
    def renamed(document: Object, session: str) -> Object:
        """An import skips every id that it has seen, and OpenCode orders by time and id. So all are new."""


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
    return moment if isinstance(moment := dig(info, "time", "created"), int) else 0


def turns_of(messages: Iterable[Object], model: str) -> list[Message]:
    return joined(read_turn(dialect_for(model), message) for message in messages)


def split_results(role: Role, parts: list[Part], place: str) -> list[Message]:
    """Makes a turn of a reply's parts, and then one of the results among them."""
    results = [part for part in parts if isinstance(part, ToolResult)]
    others = [part for part in parts if not isinstance(part, ToolResult)]
    return [new_turn(role, others, place), new_turn("user", results, place)]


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


def new_ids(count: int) -> Iterator[str]:
    """Yields ids that sort in order. The first `count` lie before now, so that what OpenCode adds follows."""
    start = (time.time_ns() // 10**6 - 1000 << 12) - count
    return (f"{serial % (1 << 48):012x}{secrets.token_hex(7)}" for serial in itertools.count(start))
