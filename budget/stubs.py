"""Gives a stub the text of the read that it points at, once that read is out of view.

The ladder plans as if every stub had the text, so there is room for it whenever it is needed. Clearing a
stub gives that room up.
"""

from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from fairlead.budget.cost import Cost
from fairlead.budget.draft import Draft
from fairlead.budget.history import History, Leaf
from fairlead.budget.meter import Meter
from fairlead.budget.rungs import CLEAR_OUTPUTS, RESTORE_OUTPUT, Cut
from fairlead.budget.speakers import output_at
from fairlead.budget.timeline import Pairing
from fairlead.sanitizers.model.message import Message

# With less room than this, a stub is left as it is.
_LEAST_TOKENS = 100


class Stub(NamedTuple):
    at: Leaf
    source: Leaf
    # Its saving is negative, because restoring adds tokens.
    restoring: Cut


def find_stubs(history: History, meter: Meter, room: int) -> list[Stub]:
    """The stubs of one exchange share `room` tokens."""
    if not any(output.sort == "stub" for price in history.prices for output in price.outputs):
        return []
    stubs, pairing, left = [], Pairing(history), room
    # The newest read of each file: by the lines that it shows, and under None whichever they are.
    reads: dict[tuple[tuple[str, ...], str | None], Leaf] = {}
    for place, message in enumerate(history.messages):
        left = room if message.role == "assistant" else left
        for at, output, use, _ in pairing.answers_at(place):
            if output.sort == "content" and use.does in ("read", "skill"):
                reads[use.paths, use.detail] = reads[use.paths, None] = at
            source = reads.get((use.paths, use.detail)) or reads.get((use.paths, None))
            if output.sort == "stub" and source and left >= _LEAST_TOKENS:
                work = partial(_restoring, at.leaf, source.leaf, left, meter)
                cut = history.remember(("stub", at.leaf, source.leaf, left), work, place, source.place)
                if cut.saving.tokens < 0:
                    stubs.append(Stub(at, source, cut))
                    left += cut.saving.tokens
    return stubs


def _restoring(leaf: int, source_leaf: int, room: int, meter: Meter, stub: Message, source: Message) -> Cut:
    part, read = stub.leaves()[leaf], source.leaves()[source_leaf]
    text = output_at(source_leaf, source)
    cut = Cut(RESTORE_OUTPUT.name, leaf, Cost(), text=meter.shortened(text, room, read.origin.original.ref))
    made = RESTORE_OUTPUT.replace(part, cut)
    return replace(cut, saving=meter.part(part).minus(meter.part(made[0]))) if made else cut


def priced_as_restored(history: History, stubs: list[Stub]) -> History:
    prices = list(history.prices)
    for (place, leaf), _, restoring in stubs:
        price = prices[place]
        real = _clearing(price.cuts, leaf)
        saving = (real.saving if real else Cost()).minus(restoring.saving)
        cuts = Cut(CLEAR_OUTPUTS.name, leaf, saving), *(cut for cut in price.cuts if cut is not real)
        prices[place] = replace(price, cost=price.cost.minus(restoring.saving), cuts=cuts)
    return history.with_prices(prices)


def settle_stubs(draft: Draft, history: History, stubs: list[Stub]) -> None:
    """Puts what really happens to each stub in the plan. `history` has the true prices."""
    restored: set[Leaf] = set()
    for at, source, restoring in stubs:
        if not (message := draft.kept.get(at.place)):
            continue
        cuts, cost = message.cuts, message.cost
        if planned := _clearing(cuts, at.leaf):
            real = _clearing(history.prices[at.place].cuts, at.leaf)
            cuts = tuple([cut for cut in (*cuts, real) if cut and cut is not planned])
        elif not draft.has_lost(at) and draft.has_lost(source) and source not in restored:
            cuts = (*cuts, restoring)
            restored.add(source)
        else:
            cost = cost.plus(restoring.saving)
        draft.put(at.place, replace(message, cost=cost, cuts=cuts))


def _clearing(cuts: tuple[Cut, ...], leaf: int) -> Cut | None:
    """The cut that clears this output, if that saves anything."""
    clearings = (cut for cut in cuts if cut.rung == CLEAR_OUTPUTS.name and cut.leaf == leaf)
    return next((cut for cut in clearings if cut.saving.tokens > 0), None)
