"""A history while the ladder works on it, with its running cost and the account of what was cut."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from fairlead.budget.cost import Cost
from fairlead.sanitizers import notes
from fairlead.sanitizers.changes import Change
from fairlead.sanitizers.parts import Attachment, Opaque, Part, Text
from fairlead.sanitizers.view import Message

Kind = Literal["prompt", "system", "marker", "step-marker", "other"]
# Agents write these in the user's role, but no user typed them.
_MOVED_BY_THE_AGENT = ("Attached image(s) from tool result", "Attached media from tool result")
_AGENTS_OWN = ("<system-reminder>", *_MOVED_BY_THE_AGENT)


class Entry(NamedTuple):
    message: Message
    cost: Cost
    # Its place in the history before any cut. A marker has that of the first message it stands for.
    place: int
    kind: Kind
    # The message before any cut.
    source: Message


class Saving(NamedTuple):
    rung: str
    change: Change
    cost: Cost


class Past(NamedTuple):
    """What the marker remembers of the turns that are gone."""

    prompts: tuple[str, ...] = ()
    summary: str = ""


@dataclass(slots=True)
class Draft:
    entries: list[Entry]
    # Of the entries, and of what stands outside them: the system prompt and the tools.
    total: Cost
    past: Past = field(default_factory=Past)
    savings: list[Saving] = field(default_factory=list)

    def copy(self) -> "Draft":
        return replace(self, entries=list(self.entries), savings=list(self.savings))

    def save(self, rung: str, change: Change, cost: Cost) -> None:
        self.savings.append(Saving(rung, change, cost))
        self.total = self.total.minus(cost)

    def update(self, index: int, message: Message, saved: Cost) -> None:
        old = self.entries[index]
        self.entries[index] = Entry(message, old.cost.minus(saved), old.place, old.kind, old.source)


def users_texts(message: Message) -> Iterable[Text]:
    for part in message.parts if message.role == "user" and not _was_a_system_message(message) else ():
        if isinstance(part, Text) and not notes.is_ours(part.text) and not part.text.startswith(_AGENTS_OWN):
            yield part


def entries_of(messages: list[Message], costs: list[Cost], places: range) -> list[Entry]:
    return [
        Entry(
            messages[at],
            costs[at],
            at,
            _kind_of(messages[at], messages[at - 1] if at else None),
            messages[at],
        )
        for at in places
    ]


def _kind_of(message: Message, before: Message | None) -> Kind:
    """A turn starts at a prompt: never at results, at attachments moved out of them, or at our notes."""
    if message.role != "user" or message.results:
        return "system" if message.role == "system" else "other"
    if any(users_texts(message)):
        return "prompt"
    if _was_a_system_message(message):
        return "system"
    if (before and before.results) or any(map(_introduces_moved_content, message.parts)):
        return "other"
    return "prompt" if any(_was_attached(part, message) for part in message.parts) else "other"


def _introduces_moved_content(part: Part) -> bool:
    return isinstance(part, Text) and (notes.disowns(part.text) or part.text.startswith(_MOVED_BY_THE_AGENT))


def _was_attached(part: Part, message: Message) -> bool:
    """A repair may have left a file's text or a placeholder where the file was."""
    if isinstance(part, Text):
        return part.edited and part.origin.value is not None and notes.is_ours(part.text)
    return isinstance(part, Attachment | Opaque) and part.origin is not message.origin


def _was_a_system_message(message: Message) -> bool:
    first = message.parts[0] if message.parts else None
    return isinstance(first, Text) and first.text == notes.SYSTEM_FOLLOWS
