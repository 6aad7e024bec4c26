"""Gives a stub the text of the read that it points at, once that read is out of view.

The ladder plans as if every stub had the text, so there is room for it whenever it is needed. Clearing a
stub gives that room up.
"""

from typing import NamedTuple

from msgspec.structs import replace

from fairlead.budget.cost import Cost
from fairlead.budget.draft import Draft
from fairlead.budget.history import History, Leaf, answers_in
from fairlead.budget.meter import Meter
from fairlead.budget.rungs import CLEAR_OUTPUTS, RESTORE_OUTPUT, Cut
from fairlead.budget.speakers import output_at
from fairlead.sanitizers.model.message import Message

# With less room than this, a stub is left as it is.
_LEAST_TOKENS = 100


class Stub(NamedTuple):
    at: Leaf
    source: Leaf
    # Its saving is negative, because restoring adds tokens.
    restoring: Cut
    # The cut that clears the stub as the agent sent it, if that saves anything.
    clearing: Cut | None


def price_stubs(history: History, meter: Meter, room: int) -> list[Stub]:
    """Finds the stubs, and raises their prices in `history`. Those of one exchange share `room` tokens."""

    def restoring_of(stub: Message, source: Message, leaf: int, source_leaf: int, room: int) -> Cut:
        part, ref = stub.leaves()[leaf], source.leaves()[source_leaf].origin.original.ref
        cut = Cut(RESTORE_OUTPUT.name, leaf, text=meter.shortened(output_at(source, source_leaf), room, ref))
        made = RESTORE_OUTPUT.replace(part, cut)
        return replace(cut, saving=meter.part(part) - meter.part(made[0])) if made else cut

    if not any(output.sort == "stub" for price in history.prices for output in price.outputs):
        return []
    stubs, left = [], room
    # The newest read of each file: by the lines that it shows, and under None whichever they are.
    reads: dict[tuple[tuple[str, ...], str | None], Leaf] = {}
    for message, answers in zip(history.messages, answers_in(history), strict=True):
        if message.role == "assistant":
            left = room
        for at, output, use, _ in answers:
            if output.sort == "content" and use.does in ("read", "skill"):
                reads[use.paths, use.detail] = reads[use.paths, None] = at
            source = reads.get((use.paths, use.detail)) or reads.get((use.paths, None))
            if output.sort == "stub" and source and left >= _LEAST_TOKENS:
                both = [message, history.messages[source.place]]
                cut = history.lookups.read(restoring_of, both, at.leaf, source.leaf, left)
                if cut.saving.tokens < 0:
                    stubs.append(_priced_as_restored(history, at, source, cut))
                    left += cut.saving.tokens
    return stubs


def _priced_as_restored(history: History, at: Leaf, source: Leaf, restoring: Cut) -> Stub:
    price = history.prices[at.place]
    real = _clearing(price.cuts, at.leaf)
    saving = (real.saving if real else Cost()) - restoring.saving
    cuts = Cut(CLEAR_OUTPUTS.name, at.leaf, saving), *(cut for cut in price.cuts if cut is not real)
    history.prices[at.place] = replace(price, cost=price.cost - restoring.saving, cuts=cuts)
    return Stub(at, source, restoring, real)


def settle_stubs(draft: Draft, stubs: list[Stub]) -> None:
    """Puts what really happens to each stub in the plan."""
    restored: set[Leaf] = set()
    for at, source, restoring, real in stubs:
        if not (message := draft.kept.get(at.place)):
            continue
        cuts, cost = message.cuts, message.cost
        if planned := _clearing(cuts, at.leaf):
            cuts = tuple([cut for cut in (*cuts, real) if cut and cut is not planned])
        elif not draft.has_lost(at) and draft.has_lost(source) and source not in restored:
            cuts = (*cuts, restoring)
            restored.add(source)
        else:
            cost += restoring.saving
        draft.put(at.place, replace(message, cost=cost, cuts=cuts))


def _clearing(cuts: tuple[Cut, ...], leaf: int) -> Cut | None:
    """Returns the cut that clears this output, if that saves anything."""
    clearings = (cut for cut in cuts if cut.rung == CLEAR_OUTPUTS.name and cut.leaf == leaf)
    return next((cut for cut in clearings if cut.saving.tokens > 0), None)
