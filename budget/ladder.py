"""One cut: takes a draft that is over its limits down to the low-water mark."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fairlead.budget.cost import UNLIMITED, Cost
from fairlead.budget.draft import Draft
from fairlead.budget.layout import Layout, Unit
from fairlead.budget.meter import Meter
from fairlead.budget.rungs import RUNGS, RUNGS_FOR_BULK
from fairlead.budget.rungs.drop_turns import Drop, fewest_drops
from fairlead.budget.rungs.rung import Climber, Rung
from fairlead.budget.rungs.trim_transcript import trim_transcript
from fairlead.budget.rungs.void_reasoning import void_reasoning
from fairlead.budget.squeeze import squeeze

# Two markers that say no more than that something is gone.
_BARE_MARKERS = Cost(tokens=60, bytes=400, messages=2)


@dataclass(frozen=True, slots=True)
class Terms:
    """All that a cut depends on, besides the history."""

    limits: Cost
    meter: Meter
    low_water: float = 0.8
    binds_reasoning: bool = False
    system_before_reply: bool = False


class Ladder:
    def __init__(self, terms: Terms, preamble: Cost, first_reply: int) -> None:
        self._terms, self._limits, self._meter = terms, terms.limits, terms.meter
        self._fixed, self._first_reply = preamble.plus(_BARE_MARKERS), first_reply
        self._climber = Climber(terms.meter)

    def cut(self, draft: Draft) -> tuple[Draft, bool]:
        """The smaller draft, and whether protected turns had to give something up."""
        over = draft.total
        if self._terms.binds_reasoning:
            void_reasoning(draft, UNLIMITED, self._meter)
        layout, fixed = self._layout(draft), self._fixed
        protected = draft.entries[layout.protected :] if layout.has_protection else []
        if (floor := fixed.plus(layout.floor(self._meter))).exceeds(self._limits):
            squeeze(draft, layout.newest, floor, self._limits, self._terms.low_water, self._climber)
            floor = fixed.plus(layout.floor(self._meter))
        if layout.prompt == layout.newest and floor.exceeds(self._limits):
            trim_transcript(draft, layout.newest, floor, self._limits, self._terms.low_water, self._meter)
            floor = fixed.plus(layout.floor(self._meter))
        goal = Cost(*map(self._goal, over, floor, self._limits))
        rungs = RUNGS if over.tokens > self._limits.tokens else RUNGS_FOR_BULK

        self._climber.apply(draft, rungs, self._before(draft, layout.protected), goal)
        if draft.total.exceeds(goal):
            drop = self._fewest_drops(draft, layout, layout.unprotected(), goal)
            if layout.has_protection and drop.total_after.exceeds(goal):
                draft = self._lift(draft, layout, rungs, goal)
            else:
                self._do(drop, goal)
        if draft.total.exceeds(self._limits):
            self._last_resorts(draft)
        kept = {entry.message for entry in draft.entries}
        return draft, any(entry.message not in kept for entry in protected)

    def _goal(self, size: int, floor: int, limit: int) -> int:
        """The low-water mark, for a size that is over. Where little can go at all, some of that is spared."""
        if size <= limit or floor >= limit:
            return limit
        low_water = self._terms.low_water
        return int(max(limit * low_water, floor + (limit - floor) * low_water / 2))

    def _lift(self, draft: Draft, layout: Layout, rungs: Sequence[Rung], goal: Cost) -> Draft:
        """Drop what all the rungs together would have to, then use the cheapest of them that suffice."""
        places, cleared = self._before(draft, layout.newest), draft.copy()
        self._climber.apply(cleared, rungs, places, goal)
        saved_by = {saving.rung for saving in cleared.savings[len(draft.savings) :]}
        useful = [rung for rung in rungs if rung.name in saved_by]
        if cleared.total.exceeds(goal):
            units = self._fewest_drops(cleared, layout, layout.lifted(), goal).units
            self._do(Drop(draft, layout, units, self._meter, self._room), goal)
        trial = draft
        # Counting in binary tries every subset, and a dearer rung only after all sets of cheaper ones.
        for subset in range(1 << len(useful)):
            trial = draft.copy()
            self._climber.apply(
                trial, [rung for bit, rung in enumerate(useful) if subset >> bit & 1], places, goal
            )
            if not trial.total.exceeds(goal):
                break
        return trial

    def _last_resorts(self, draft: Draft) -> None:
        """Everything gives way to the newest prompt's own text, the markers last of all."""
        self._climber.apply(draft, RUNGS, self._before(draft, self._layout(draft).newest), self._limits)
        self._drop_to_fit(draft, Layout.lifted, room=0)
        self._climber.apply(draft, RUNGS, range(UNLIMITED), self._limits)
        self._drop_to_fit(draft, Layout.last_resorts, room=0)
        self._drop_to_fit(draft, Layout.last_resorts, room=None)

    def _drop_to_fit(self, draft: Draft, units: Callable[[Layout], list[Unit]], room: int | None) -> None:
        if draft.total.exceeds(self._limits):
            layout = self._layout(draft)
            # A shorter marker may be enough.
            drop = Drop(draft, layout, [], self._meter, room)
            if drop.total_after.exceeds(self._limits):
                drop = fewest_drops(draft, layout, units(layout), self._limits, self._meter, room)
            self._do(drop, self._limits)

    def _layout(self, draft: Draft) -> Layout:
        return Layout(draft.entries, self._first_reply, self._limits.tokens, self._meter)

    @property
    def _room(self) -> int:
        return min(self._limits.tokens, self._limits.bytes // 8) // 4

    def _fewest_drops(self, draft: Draft, layout: Layout, units: list[Unit], goal: Cost) -> Drop:
        return fewest_drops(draft, layout, units, goal, self._meter, self._room)

    def _do(self, drop: Drop, goal: Cost) -> None:
        """A drop that saves nothing is not made."""
        if drop.draft.total.relieved_by(drop.draft.total.minus(drop.total_after), goal):
            drop.do(self._terms.system_before_reply)

    @staticmethod
    def _before(draft: Draft, index: int) -> range:
        return range(draft.entries[index].place)
