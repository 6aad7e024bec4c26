"""What a rule is, and what it is given.

A rule is a function under a decorator, which declares when it runs and which errors it prevents.
The function gives the rule its name, and its docstring is the rule's entry in the reference.

A part rule and a message rule see only their subject and a `Surroundings`, so their work on a message is done
once and remembered. A history rule sees every message on every request, so it passes over a sound history by
the messages' `facts`, and opens only those that it has to. It makes its edits through a `Context`.
`tool_rule`, in `declarations.py`, makes a history rule of a function that edits one tool.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import Any, Literal, NamedTuple, Protocol, TypeVar, cast

from fairlead.sanitizers.apis.dialect import Dialect
from fairlead.sanitizers.jsonio import Json, encode, without
from fairlead.sanitizers.media.jobs import Converter
from fairlead.sanitizers.model import notes
from fairlead.sanitizers.model.changes import SHOWN_CHARS, Action, Change
from fairlead.sanitizers.model.fields import Field
from fairlead.sanitizers.model.message import Has, Message, Rewritten, Role, exchange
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


def moved(new: Sequence[Part | Message], reason: str) -> Edit:
    return Edit(new, reason, action="moved")


def omitted(part: Part, noun: str, why: str) -> Edit:
    """Makes a placeholder that tells the model what it is not seeing, and why."""
    return Edit([notes.placeholder(part, f"{noun} omitted: {why}")], why, True, "cleared")


@dataclass(slots=True)
class Context:
    """The request as the history rules see it, and their edits. A rule that raises loses its own."""

    where: Surroundings
    recall: Recall
    fields: dict[str, Field]
    # The provider holds the start of this history.
    stateful: bool
    lossless: bool
    rule: str = ""
    # A rule may put another list here, but never changes this one.
    messages: list[Message] = field(default_factory=list)
    # What will take the place of messages and parts, once the rule has run.
    swaps: dict[Part | Message, Sequence[Any]] = field(default_factory=dict)
    changes: list[Change] = field(default_factory=list)
    # One line for each rule that raised.
    failures: list[str] = field(default_factory=list)
    # The agent's own names for tools and their properties, by the aliases that were sent.
    aliases: dict[str, str] = field(default_factory=dict)
    # For each survey, the list of messages that it last saw, and its answer.
    _surveys: dict[object, tuple[list[Message], Any]] = field(default_factory=dict)

    @property
    def profile(self) -> Profile:
        return self.where.profile

    @property
    def dialect(self) -> Dialect:
        return self.where.dialect

    def value(self, name: str) -> Json:
        """Returns the value of a top-level field, or None."""
        return self.fields[name].value if name in self.fields else None

    def once(self, survey: Callable[["Context"], T]) -> T:
        """Returns what a pass over the messages finds. The rules share it until one of them edits any."""
        seen, answer = self._surveys.get(survey, (None, None))
        if seen is not self.messages:
            answer = survey(self)
            self._surveys[survey] = self.messages, answer
        return cast(T, answer)

    def holding(self, kinds: int) -> list[Message]:
        """Returns the messages that have any of these bits of `Has`."""
        common, uncommon, present = self.once(_survey_kinds)
        if kinds & common:
            return [message for message in self.messages if message.facts.kinds & kinds]
        return [message for message in uncommon if message.facts.kinds & kinds] if present & kinds else []

    def record(self, origin: Origin, edit: Edit) -> bool:
        """Records an edit. False means that the mode forbids it, and the rule must leave its subject."""
        if edit.lossy and self.lossless:
            return False
        self.changes.append(edit.change(self.rule, origin))
        return True

    def record_insertion(self, near: Origin, new: Part | Message | Field, reason: str) -> None:
        self.record(Origin(near.path), Edit([new], reason, action="inserted"))

    def replace(self, subject: Part | Message, edit: Edit) -> None:
        if self.record(subject.origin, edit):
            self.swaps[subject] = edit.new

    def set_field(self, name: str, value: Json, reason: str, lossy: bool = False) -> None:
        action: Action = "repaired" if name in self.fields else "inserted"
        self.replace_field(name, Edit([Field(value)], reason, lossy, action))

    def replace_field(self, name: str, edit: Edit) -> None:
        if self.record(Origin(name, self.value(name)), edit):
            self.fields = {**self.fields, name: edit.new[0]} if edit.new else without(self.fields, name)

    def replace_parts(
        self, messages: list[Message], fix: Callable[[Any], Edit | None], memo: str = ""
    ) -> None:
        """Offers every part of these messages to `fix`, which may put one other in its place.

        The result is remembered for each message. `memo` is all else that it depends on, but for the profile.
        """
        rule, lossless = self.rule, self.lossless

        def rewrite(message: Message) -> Rewritten:
            offered = {part: fix(part) for part in message.leaves()}
            edits = {part: edit for part, edit in offered.items() if edit and not (edit.lossy and lossless)}
            new = message.replacing({part: edit.new[0] for part, edit in edits.items()}) if edits else message
            return Rewritten([new], [edit.change(rule, part.origin) for part, edit in edits.items()])

        for message in messages:
            done = self.recall.rewritten(message, rule + memo, rewrite)
            if done.changes:
                self.swaps[message] = done.messages
                self.changes += done.changes

    def apply_swaps(self) -> None:
        self.messages = exchange(self.messages, self.swaps)
        self.swaps = {}


def _survey_kinds(context: Context) -> tuple[int, list[Message], int]:
    """Returns the bits that are usual in a sound history, the few messages with others, and all their bits."""
    common = Has.REASONING if context.profile.results_by_position else Has.REASONING | Has.UNNAMED_RESULT
    others = ~common
    uncommon = [message for message in context.messages if message.facts.kinds & others]
    return common, uncommon, reduce(or_, {message.facts.kinds for message in uncommon}, 0)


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
HistoryFix = Callable[[Context], None]


@dataclass(frozen=True, slots=True)
class PartRule(Rule):
    fix: PartFix
    subject: type[Part] | tuple[type[Part], ...]


@dataclass(frozen=True, slots=True)
class MessageRule(Rule):
    fix: MessageFix


@dataclass(frozen=True, slots=True)
class HistoryRule(Rule):
    fix: HistoryFix


def part_rule(subject: type[Part] | tuple[type[Part], ...], **declared: Any) -> Callable[[PartFix], PartRule]:
    return lambda fix: PartRule(fix, subject, **named_after(fix), **declared)


def message_rule(**declared: Any) -> Callable[[MessageFix], MessageRule]:
    return lambda fix: MessageRule(fix, **named_after(fix), **declared)


def history_rule(**declared: Any) -> Callable[[HistoryFix], HistoryRule]:
    return lambda fix: HistoryRule(fix, **named_after(fix), **declared)


def named_after(fix: Callable[..., object]) -> dict[str, Any]:
    return {
        "name": fix.__name__.replace("_", "-"),
        "summary": " ".join((fix.__doc__ or "").split("\n\n")[0].split()),
    }


def whole_parts(message: Message) -> list[Part]:
    """Returns the parts whose JSON is the message's own, as an item's or a tool message's is."""
    return [part for part in message.parts if part.origin is message.origin]


def one_text(texts: list[Text]) -> Text:
    return texts[0].as_text("\n\n".join(part.text for part in texts))


def note_text(words: str) -> Text:
    return notes.made(notes.note(words))


def note_message(role: Role, words: str, near: Origin) -> Message:
    return Message.of(role, [note_text(words)], Origin(near.path))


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
