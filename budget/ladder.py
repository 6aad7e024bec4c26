"""One cut: takes a draft that is over its limits down to the low-water mark."""

from collections.abc import Sequence
from dataclasses import dataclass

from fairlead.budget.cost import UNLIMITED, Cost, total
from fairlead.budget.draft import Draft
from fairlead.budget.layout import Layout, Unit
from fairlead.budget.meter import Meter
from fairlead.budget.rungs import RUNGS, RUNGS_BESIDE_OUTPUTS, RUNGS_FOR_BULK
from fairlead.budget.rungs.drop_turns import Drop, fewest_drops
from fairlead.budget.rungs.rung import Climber, Rung
from fairlead.budget.rungs.trim_outputs import outputs_cost, trim_outputs
from fairlead.budget.rungs.void_reasoning import void_reasoning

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
    def __init__(self, terms: Terms, first_reply: int) -> None:
        self._terms, self._limits, self._meter = terms, terms.limits, terms.meter
        self._first_reply = first_reply
        self._climber = Climber(terms.meter)

    def cut(self, draft: Draft) -> tuple[Draft, bool]:
        """The smaller draft, and whether protected turns had to give something up."""
        over = draft.total
        if self._terms.binds_reasoning:
            void_reasoning(draft, UNLIMITED, self._meter)
        layout = self._layout(draft)
        fixed = draft.total.minus(total(entry.cost for entry in draft.entries)).plus(_BARE_MARKERS)
        before = len(draft.savings)
        self._squeeze_newest(draft, layout, fixed)
        lifted = len(draft.savings) > before
        goal = self._goal(over, fixed.plus(layout.floor(self._meter)))
        rungs = RUNGS if over.tokens > self._limits.tokens else RUNGS_FOR_BULK

        self._climber.apply(draft, rungs, self._before(draft, layout.protected), goal)
        if draft.total.exceeds(goal):
            drop = self._fewest_drops(draft, layout, layout.unprotected(), goal)
            if layout.has_protection and drop.total_after.exceeds(goal):
                draft, touched = self._lift(draft, layout, rungs, goal)
                lifted |= touched
            else:
                self._do(drop, goal)
        if draft.total.exceeds(self._limits):
            lifted |= self._last_resorts(draft)
        return draft, lifted and layout.has_protection

    def _goal(self, over: Cost, floor: Cost) -> Cost:
        """The low-water mark of each size that is over. Where little can go, half of that is spared."""
        low_water = self._terms.low_water
        return Cost(
            *(
                most if have <= most else min(most, max(int(most * low_water), (least + most) // 2))
                for have, least, most in zip(over, floor, self._limits, strict=True)
            )
        )

    def _squeeze_newest(self, draft: Draft, layout: Layout, fixed: Cost) -> None:
        """If the newest exchange cannot fit even alone, cut it first: no other loss would help."""
        floor = fixed.plus(layout.floor(self._meter))
        if not floor.exceeds(self._limits):
            return
        outputs = outputs_cost(draft, layout.newest, self._meter)
        rest = draft.total.minus(floor)
        newest = range(draft.entries[layout.newest].place, UNLIMITED)
        self._climber.apply(draft, RUNGS_BESIDE_OUTPUTS, newest, self._limits.plus(rest).plus(outputs))
        floor = draft.total.minus(rest)

        def saving(have: int, least: int, output: int, most: int) -> int:
            """Outputs get the room that is free, and at least half of what could be freed."""
            mark = int(most * self._terms.low_water)
            return (
                output
                - max(
                    mark - (have - output), (mark - (least - output)) // 2, (most - (least - output)) // 4, 0
                )
                if least > most
                else 0
            )

        wanted = Cost(*map(saving, draft.total, floor, outputs, self._limits))
        if wanted.tokens > 0 or wanted.bytes > 0:
            trim_outputs(draft, layout.newest, wanted, self._meter)

    def _lift(self, draft: Draft, layout: Layout, rungs: Sequence[Rung], goal: Cost) -> tuple[Draft, bool]:
        """Drop what all the rungs together would have to, then use the cheapest of them that suffice."""
        places, protected = self._before(draft, layout.newest), draft.entries[layout.protected].place
        cleared = draft.copy()
        self._climber.apply(
            cleared,
            rungs,
            places,
            Cost(*(-1 if have > most else most for have, most in zip(draft.total, goal, strict=True))),
        )
        useful = [
            rung
            for rung in rungs
            if any(saving.rung == rung.name for saving in cleared.savings[len(draft.savings) :])
        ]
        touched = False
        if cleared.total.exceeds(goal):
            units = self._fewest_drops(cleared, layout, layout.lifted(), goal).units
            touched = any(draft.entries[unit[0]].place >= protected for unit in units)
            touched &= self._do(Drop(draft, layout, units, self._meter, self._room), goal)
        trial = draft
        # Counting in binary tries every subset, and a dearer rung only after all sets of cheaper ones.
        for subset in range(1 << len(useful)):
            trial = draft.copy()
            self._climber.apply(
                trial, [rung for bit, rung in enumerate(useful) if subset >> bit & 1], places, goal
            )
            if not trial.total.exceeds(goal):
                break
        return trial, touched or len(trial.savings) > len(draft.savings)

    def _last_resorts(self, draft: Draft) -> bool:
        """Everything gives way to the newest prompt's own text. The marker's list goes first."""
        before, limits = len(draft.savings), self._limits
        self._climber.apply(draft, RUNGS, self._before(draft, self._layout(draft).newest), limits)
        for stage in ("turns", "the rest", "the markers"):
            if not draft.total.exceeds(limits):
                break
            layout = self._layout(draft)
            units = layout.lifted() + (layout.last_resorts() if stage != "turns" else [])
            units = (
                [unit for number, unit in enumerate(units) if unit not in units[:number]]
                if stage != "turns"
                else units
            )
            room = None if stage == "the markers" else 0
            nothing = Drop(draft, layout, [], self._meter, room)
            self._do(
                fewest_drops(draft, layout, units, limits, self._meter, room)
                if nothing.total_after.exceeds(limits)
                else nothing,
                limits,
            )
            if stage == "turns":
                self._climber.apply(draft, RUNGS, range(UNLIMITED), limits)
        return len(draft.savings) > before

    def _layout(self, draft: Draft) -> Layout:
        return Layout(draft.entries, self._first_reply, self._limits.tokens, self._meter)

    @property
    def _room(self) -> int:
        return min(self._limits.tokens, self._limits.bytes // 8) // 4

    def _fewest_drops(self, draft: Draft, layout: Layout, units: list[Unit], goal: Cost) -> Drop:
        return fewest_drops(draft, layout, units, goal, self._meter, self._room)

    def _do(self, drop: Drop, goal: Cost) -> bool:
        """A drop that saves nothing is not made."""
        helps = drop.draft.total.relieved_by(drop.draft.total.minus(drop.total_after), goal)
        if helps:
            drop.do(self._terms.system_before_reply)
        return helps

    @staticmethod
    def _before(draft: Draft, index: int) -> range:
        return range(draft.entries[index].place)
