"""Cuts the newest exchange when it cannot fit even alone. That comes first: no other loss would help."""

from fairlead.budget.cost import UNLIMITED, Cost
from fairlead.budget.draft import Draft
from fairlead.budget.rungs import RUNGS_BESIDE_OUTPUTS
from fairlead.budget.rungs.rung import Climber
from fairlead.budget.rungs.trim_outputs import outputs_cost, trim_outputs


def squeeze(draft: Draft, newest: int, floor: Cost, limits: Cost, low_water: float, climber: Climber) -> None:
    """`newest` is the exchange's first entry, and `floor` the cost of all that cannot be dropped."""
    outputs, droppable = outputs_cost(draft, newest, climber.meter), draft.total.minus(floor)
    places = range(draft.entries[newest].place, UNLIMITED)
    # Attachments and inputs go only if trimming the outputs to nothing would not be enough.
    climber.apply(draft, RUNGS_BESIDE_OUTPUTS, places, limits.plus(droppable).plus(outputs))

    def excess(whole: int, history: int, output: int, limit: int) -> int:
        """Outputs get the room that is free, and at least half of what dropping could free."""
        if whole - history <= limit:
            return 0
        mark, staying = int(limit * low_water), whole - history - output
        return output - max(mark - staying - history, (mark - staying) // 2, (limit - staying) // 4, 0)

    saving = Cost(*map(excess, draft.total, droppable, outputs, limits))
    if saving.tokens > 0 or saving.bytes > 0:
        trim_outputs(draft, newest, saving, climber.meter)
