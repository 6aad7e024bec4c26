"""What a rule is, and what it is given.

A rule is a function under one of three decorators, which declares when it runs and which errors it prevents.
The function gives the rule its name, and its docstring is the rule's entry in the reference.

A part rule and a message rule see only their subject and a `Surroundings`, so their work on a message is done
once and remembered. A history rule sees every message on every request, so it passes over a sound history by
the messages' `facts`, and opens only those that it has to.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from fairlead.sanitizers.apis.dialect import Dialect
from fairlead.sanitizers.jsonio import Json, encode
from fairlead.sanitizers.media.jobs import Converter
from fairlead.sanitizers.model import notes
from fairlead.sanitizers.model.changes import SHOWN_CHARS, Action, Change
from fairlead.sanitizers.model.fields import Field, Values
from fairlead.sanitizers.model.message import Message, Rewritten, Role
from fairlead.sanitizers.model.parts import Attachment, Origin, Part, Text, ToolCall, ToolResult
from fairlead.sanitizers.profiles import DialectName, Profile

Group = Literal["spelling", "order", "ids", "characters", "rare", "full", "system", "transcript"]
T = TypeVar("T")


class Recall(Protocol):
    """Does a piece of work, or gives what it came to before. `name` must tell this work from all other."""

    def rewritten(self, message: Message, name: str, work: Callable[[Message], Rewritten]) -> Rewritten: ...

    def of_field(self, field: Field, name: str, work: Callable[[Json], T]) -> T: ...


class Surroundings(NamedTuple):
    """Where a part or a message stands, and what is known of the provider that it goes to."""

    dialect: Dialect
    profile: Profile
    media: Converter
    role: Role = "user"
    in_result: bool = False
    # The content that holds the part has some text that is not blank.
    has_words: bool = False


class Edit(NamedTuple):
    """What takes the subject's place. With no reason it only adds to what is known, and is not recorded."""

    new: Sequence[Any]
    reason: str
    lossy: bool = False
    action: Action = "repaired"

    def change(self, rule: str, origin: Origin) -> Change:
        size = sum(len(encode(new.value)) if isinstance(new, Field) else new.size for new in self.new)
        shown = "\n".join(map(_show, self.new))[:SHOWN_CHARS]
        return origin.original.change(rule, self.action, self.lossy, origin.path, self.reason, size, shown)


def repaired(new: Part | Message | Field, reason: str, lossy: bool = False) -> Edit:
    return Edit([new], reason, lossy)


def dropped(reason: str, lossy: bool = True) -> Edit:
    return Edit([], reason, lossy, "dropped")


def omitted(part: Part, noun: str, why: str) -> Edit:
    """A placeholder that tells the model what it is not seeing, and why."""
    return Edit([notes.placeholder(part, f"{noun} omitted: {why}")], why, True, "cleared")


@dataclass(slots=True)
class Context:
    """A history rule's workbench. If the rule raises, all that it did here is thrown away."""

    where: Surroundings
    recall: Recall
    fields: dict[str, Field]
    # The provider holds the start of this history.
    stateful: bool
    lossless: bool
    rule: str = ""
    changes: list[Change] = field(default_factory=list)
    # The agent's own names for tools and their properties, by the aliases that were sent.
    aliases: dict[str, str] = field(default_factory=dict)
    # The list of messages that `pairing.match` last saw, and its answer.
    matched: tuple[list[Message], Any] | None = None
    _kinds: tuple[list[Message], int] | None = None

    @property
    def profile(self) -> Profile:
        return self.where.profile

    @property
    def values(self) -> Values:
        return Values(self.fields)

    def holding(self, messages: list[Message], kinds: int) -> list[int]:
        """The indexes of the messages that have any of these bits of `Has`."""
        if self._kinds is None or self._kinds[0] is not messages:
            self._kinds = messages, reduce(or_, {message.facts.kinds for message in messages}, 0)
        if not self._kinds[1] & kinds:
            return []
        return [index for index, message in enumerate(messages) if message.facts.kinds & kinds]

    def make(self, origin: Origin, edit: Edit) -> bool:
        """Record an edit. False means that the mode forbids it, and the rule must leave its subject."""
        if edit.lossy and self.lossless:
            return False
        self.changes.append(edit.change(self.rule, origin))
        return True

    def insert(self, near: Origin, new: Part | Message | Field, reason: str) -> None:
        self.make(Origin(near.path), Edit([new], reason, action="inserted"))

    def set_field(self, name: str, value: Json, reason: str, lossy: bool = False) -> None:
        new = Field(value)
        action: Action = "repaired" if name in self.fields else "inserted"
        if self.make(Origin(name, self.values.get(name)), Edit([new], reason, lossy, action)):
            self.fields = {**self.fields, name: new}


@dataclass(frozen=True, slots=True, kw_only=True)
class Rule:
    name: str
    summary: str
    # The providers' own words for what it prevents.
    errors: tuple[str, ...] = ()
    # Empty for every dialect.
    dialects: tuple[DialectName, ...] = ()
    # If set, the rule waits for a refusal at every host. One that matches this pattern has it tried first.
    on_refusal: str = ""
    # The group with which a waiting rule is tried when no wording calls for it.
    group: Group | None = None
    # It acts only on the very blocks or fields that a refusal pointed at.
    taught: bool = False
    # It runs at any host, since some answer 200 and ignore what it mends.
    precaution: bool = False
    # The profile's fields that it enforces. Whoever sets one of them starts the rule at any host.
    limits: tuple[str, ...] = ()
    # While it waits it still adds to what is known of a part, and its other edits are not made.
    measures: bool = False


PartFix = Callable[[Any, Surroundings], Edit | None]
MessageFix = Callable[[Message, Surroundings], Edit | None]
HistoryFix = Callable[[list[Message], Context], list[Message]]


@dataclass(frozen=True, slots=True)
class PartRule(Rule):
    fix: PartFix
    subject: type[Part] | tuple[type[Part], ...]


@dataclass(frozen=True, slots=True)
class MessageRule(Rule):
    fix: MessageFix


@dataclass(frozen=True, slots=True)
class HistoryRule(Rule):
    """Its function returns the very list that it was given, unless it changes a message."""

    fix: HistoryFix


def part_rule(subject: type[Part] | tuple[type[Part], ...], **declared: Any) -> Callable[[PartFix], PartRule]:
    return lambda fix: PartRule(fix, subject, **_named_after(fix), **declared)


def message_rule(**declared: Any) -> Callable[[MessageFix], MessageRule]:
    return lambda fix: MessageRule(fix, **_named_after(fix), **declared)


def history_rule(**declared: Any) -> Callable[[HistoryFix], HistoryRule]:
    return lambda fix: HistoryRule(fix, **_named_after(fix), **declared)


def _named_after(fix: Callable[..., object]) -> dict[str, Any]:
    return {
        "name": fix.__name__.replace("_", "-"),
        "summary": " ".join((fix.__doc__ or "").split("\n\n")[0].split()),
    }


def user_note(words: str, near: Origin, role: Role = "user") -> Message:
    return Message(role, [notes.made(notes.note(words))], Origin(near.path))


def _show(new: Part | Message | Field) -> str:
    match new:
        case Text():
            return new.text[:SHOWN_CHARS]
        case Attachment():
            return f"({new.mime or new.kind}{f', {new.width}×{new.height}' if new.width else ''})"
        case ToolCall():
            return f"(call {new.id} to {new.name}) {new.input_text[:SHOWN_CHARS]}"
        case ToolResult():
            return "\n".join([f"(result of {new.call_id})", *map(_show, new.parts)])
        case Message():
            return "\n".join([f"({new.role})", *map(_show, new.parts)])
        case Field():
            return new.raw[:SHOWN_CHARS].decode(errors="ignore")
    return encode(new.node)[:SHOWN_CHARS].decode(errors="ignore")
