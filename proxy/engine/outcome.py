"""What comes of one run of the pipeline."""

from collections.abc import Iterable
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from fairlead.budget.cost import Cost
from fairlead.budget.report import LadderReport, Unfittable
from fairlead.sanitizers.model.changes import Change, Piece, Span

# Up to this size originals are copied, so that an open stream does not hold on to its request.
_COPIED_BYTES = 1 << 20


@dataclass(frozen=True, slots=True)
class MessageOffsets:
    """Tells where a request's messages lie, and so the spans of its changes."""

    # The bytes that hold the history, if those are not the body itself.
    data: bytes | None
    offset: int
    starts: list[int]
    ends: list[int]

    def filled_in(self, changes: Iterable[Change], body: bytes, copy: bool = False) -> list[Change]:
        """Returns these changes, each with its original in place of its spans."""
        changes, view = list(changes), memoryview(self.data or body)[self.offset :]
        copy = copy or sum([change.bytes_before for change in changes]) <= _COPIED_BYTES

        def filled(piece: Piece) -> Piece:
            if not isinstance(piece, Span):
                return piece
            found = view[self.starts[piece.message] + piece.start : self.starts[piece.message] + piece.end]
            return bytes(found) if copy else found

        return [replace(change, pieces=tuple(map(filled, self._joined(change)))) for change in changes]

    def _joined(self, change: Change) -> tuple[Piece, ...]:
        """Makes one span of dropped messages that lie side by side, with a bare comma between each two."""
        spans = [piece for piece in change.pieces if type(piece) is Span]
        order = [span.message for span in spans]
        if len(spans) > 1 and order == sorted(order):
            first, last = spans[0], spans[-1]
            length = self.starts[last.message] + last.end - self.starts[first.message]
            if length + len(b"[]") == change.bytes_before:
                return b"[", Span(first.message, 0, length), b"]"
        return change.pieces


class BodyEdits(Struct, frozen=True):
    """What the writer wrote anew. All the rest of the body it copied from the agent's."""

    # The keys that lead to each field that it wrote, and the value. None if it left the field out.
    fields: list[tuple[tuple[str, ...], bytes | None]]
    # The keys that lead to the history.
    history: tuple[str, ...]
    # The agent's messages from a start up to an end gave way to these, in the order of the history.
    messages: list[tuple[int, int, list[bytes]]]


@dataclass(frozen=True, slots=True)
class Outcome:
    """The result of a run. Its changes only point into the request, so a worker can send it back cheaply."""

    # Both are None if the request goes as it came.
    body: bytes | None
    edits: BodyEdits | None
    changes: tuple[Change, ...]
    originals: MessageOffsets
    ladder: LadderReport | None
    # Estimates, before and after the ladder, in every size that a provider may limit.
    before: Cost
    cost: Cost
    # The number of messages that the ladder was given.
    length: int
    # One line for each rule that raised. Its edits were discarded.
    failures: tuple[str, ...]
    # Set if even this is over a limit.
    unfittable: Unfittable | None
    # The same in report mode, where the request goes on all the same.
    would_not_fit: bool
    # The agent's own names, by the aliases in `body`.
    aliases: dict[str, str]
