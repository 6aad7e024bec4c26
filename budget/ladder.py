"""Plans one cut: takes a draft that is over its limits down to the low-water mark.

What must stay is the floor: the system prompt, the dialogue, the newest exchange and the top of the digest.
The room between the floor and the low-water mark is shared by the newest steps, which stay whole, the rest of
the digest, and older steps without their outputs. The ladder goes by prices, and writes no text.
"""

from collections.abc import Sequence
from itertools import groupby

from fairlead.budget.cost import UNLIMITED, Cost, cost_of_room, room_under, total
from fairlead.budget.digest import Digest
from fairlead.budget.draft import Draft, Dropped, most_saved
from fairlead.budget.history import History, Leaf
from fairlead.budget.layout import Layout
from fairlead.budget.markers import Notes, dearest_marker, marked_gaps, write_notes
from fairlead.budget.rungs import DROP_STEPS, DROP_TURNS, FOR_BULK, IN_PLACE, VOID_REASONING, Rung
from fairlead.budget.settings import ShrinkSettings
from fairlead.budget.squeeze import squeeze_outputs, squeeze_transcript
from fairlead.budget.timeline import Timeline, Unit

# The newest steps stay whole within this share of the room above the floor.
_RECENT_SHARE = 0.17


class Ladder:
    def __init__(self, history: History, settings: ShrinkSettings, preamble: Cost) -> None:
        self._history, self._settings, self._limits = history, settings, settings.limits
        self._marker = dearest_marker(settings.meter)
        self._fixed = preamble.plus(self._marker.scaled(2))
        self._timeline = Timeline(history)
        self._digest = Digest(history, self._timeline, settings, room_under(self._limits, self._fixed))

    def cut(self, draft: Draft) -> None:
        over, limits = draft.total, self._limits
        self._timeline.advance(draft.end)
        self._digest.list_items()
        self._reserve(draft, 0)
        if self._settings.binds_reasoning:
            draft.void_reasoning(UNLIMITED)
        layout = Layout(draft, self._history, self._timeline, limits, self._fixed, self._marker)
        protected = {place: message for place, message in draft.kept.items() if place >= layout.protected}

        dialogue = layout.dialogue().plus(cost_of_room(self._digest.most_for_steps()))
        floor = layout.floor()
        if floor.plus(dialogue).exceeds(limits):
            squeeze_outputs(draft, self._history, layout.newest, floor, dialogue, self._settings)
            squeeze_transcript(draft, self._history, layout.newest, layout.floor(), self._settings)
            if units := layout.too_large(limits):
                # It goes first, so that nothing else is lost for its sake.
                self._drop(draft, units, Cost())
                layout = Layout(draft, self._history, self._timeline, limits, self._fixed, self._marker)
            floor = layout.floor()
        available = room_under(limits, floor)
        floor = floor.plus(dialogue)
        goal = Cost(*map(self._goal, over, floor, limits))
        room = room_under(goal, floor)
        recent = self._recent(draft, layout, goal.minus(floor).scaled(_RECENT_SHARE))
        rungs = IN_PLACE if over.tokens > limits.tokens else FOR_BULK

        # What goes adds to the digest, for which more must then go.
        wanted = self._digest.room_wanted(draft, available, room)
        while True:
            self._reserve(draft, wanted)
            self._shrink(draft, layout, rungs, goal, recent)
            wanted = self._digest.room_wanted(draft, available, room)
            if wanted <= draft.for_digest:
                break
            wanted += room_under(limits, Cost()) // 128
        self._reserve(draft, wanted)
        if draft.total.exceeds(limits):
            self._last_resorts(draft, layout)
        if any(draft.kept.get(place) is not message for place, message in protected.items()):
            draft.lifted = True

    def _goal(self, size: int, floor: int, limit: int) -> int:
        """Returns the low-water mark for a size that is over its limit, and else the limit.

        Where the floor is high, a part of what lies above it is spared all the same.
        """
        if size <= limit or floor >= limit:
            return limit
        low_water = self._settings.low_water
        return int(max(limit * low_water, floor + (limit - floor) * low_water / 2))

    def _recent(self, draft: Draft, layout: Layout, most: Cost) -> int:
        """Returns the place from which the steps fit in `most` as they are."""
        start, used = layout.newest, Cost()
        for place in reversed(draft.kept):
            unit = self._timeline.units[place]
            if place < layout.newest and unit.kind != "system":
                used = used.plus(draft.kept[place].cost)
                if used.exceeds(most):
                    break
                start = place if place == unit.places[0] else start
        return start

    def _shrink(self, draft: Draft, layout: Layout, rungs: Sequence[Rung], goal: Cost, recent: int) -> None:
        """Spares the protected turns if the goal can be met without them, or else the newest steps."""
        for end in dict.fromkeys([min(layout.protected, recent), recent, layout.newest]):
            if not draft.total.exceeds(goal):
                return
            units = layout.droppable(end)
            if end < layout.newest and self._least(draft, end, units).exceeds(goal):
                continue
            self._drop(draft, units, goal, end)
            chosen = _cheapest(draft, rungs, end, goal) if end > layout.protected else rungs
            draft.climb(chosen, range(end), goal, self._clearing_order())

    def _least(self, draft: Draft, end: int, dropped: Sequence[Unit] = ()) -> Cost:
        """Returns the total without these units, once every rung has been used on the others before `end`."""
        gone = {place for unit in dropped for place in unit.places if place in draft.kept}
        cuts = [
            cut for at, cut in draft.cuts_left(range(end)) if at not in gone and cut.rung != VOID_REASONING
        ]
        return draft.total.minus(total([most_saved(cuts), *[draft.kept[place].cost for place in gone]]))

    def _clearing_order(self) -> dict[Leaf, int]:
        """Outputs that a later one has outdated go first, and those that the digest would copy go last."""
        return dict.fromkeys(self._digest.sources(), 1) | dict.fromkeys(self._timeline.outdated, -1)

    def _drop(self, draft: Draft, units: list[Unit], goal: Cost, end: int = 0, marked: bool = True) -> None:
        """Drops the first of these units, as few as let the rungs meet the goal before `end`."""
        waiting, gone, least = iter(units), list[Unit](), self._least(draft, end)
        while least.exceeds(goal):
            count = len(gone)
            for unit in waiting:
                if unit.places[0] in draft.kept and least.relieved_by(
                    saving := draft.least(unit.places), goal
                ):
                    gone.append(unit)
                    least = least.minus(saving)
                    if not least.exceeds(goal):
                        break
            if len(gone) == count:
                break
            costs = [draft.kept.pop(place).cost for unit in gone[count:] for place in unit.places]
            draft.total = draft.total.minus(total(costs))
            # New gaps need markers, for which more may have to go.
            self._reserve_markers(draft, len(marked_gaps(draft, self._history)) if marked else 0)
            least = self._least(draft, end)
        draft.dropped += self._runs(gone)

    def _runs(self, units: list[Unit]) -> tuple[Dropped, ...]:
        places = sorted([place for unit in units for place in unit.places])
        kinds, runs = self._timeline.units, []
        # Along a run of neighbours, a place less its index stays the same.
        for (_, kind), members in groupby(enumerate(places), lambda at: (at[1] - at[0], kinds[at[1]].kind)):
            run = [place for _, place in members]
            cost = total([self._history.prices[place].cost for place in run])
            runs.append(Dropped(run[0], run[-1] + 1, DROP_STEPS if kind == "step" else DROP_TURNS, cost))
        return tuple(runs)

    def _last_resorts(self, draft: Draft, layout: Layout) -> None:
        """Everything gives way to the newest prompt's own text, the markers last of all."""
        limits = self._limits
        draft.climb(IN_PLACE, range(layout.newest), limits)
        self._drop(draft, layout.older(), limits)
        self._reserve(draft, 0)
        draft.climb(IN_PLACE, range(UNLIMITED), limits)
        self._drop(draft, layout.last_resorts(), limits)
        if draft.total.exceeds(limits):
            self._reserve_markers(draft, 0)
            self._drop(draft, layout.last_resorts(), limits, marked=False)
        # These may free far more than was asked, and the digest is then all that the agent has.
        available = max(room_under(limits, draft.total), 0)
        self._reserve(draft, min(self._digest.room_wanted(draft, available, available // 2), available))

    def _reserve(self, draft: Draft, room: int) -> None:
        draft.total, draft.for_digest = draft.total.plus(cost_of_room(room - draft.for_digest)), room

    def _reserve_markers(self, draft: Draft, count: int) -> None:
        # The digest may be a message of its own.
        cost = self._marker.scaled(count).plus(Cost(messages=1 if count else 0))
        draft.total, draft.for_markers = draft.total.minus(draft.for_markers).plus(cost), cost

    def write(self, draft: Draft) -> Notes:
        """Writes the markers and the digest for a draft that is as its cut left it."""
        if self._timeline.end != draft.end:
            self._timeline.advance(draft.end)
            self._digest.list_items()
        return write_notes(draft, self._history, self._timeline, self._digest, self._settings.meter)


def _cheapest(draft: Draft, rungs: Sequence[Rung], end: int, goal: Cost) -> Sequence[Rung]:
    """Returns the cheapest set of rungs that meets the goal, so that protected turns lose no more."""
    cuts = [cut for _, cut in draft.cuts_left(range(end))]
    savings = [most_saved([cut for cut in cuts if cut.rung == rung.name]) for rung in rungs]
    # Counting in binary tries every subset, and a dearer rung only after all sets of cheaper ones.
    for subset in range(1 << len(rungs)):
        chosen = [index for index in range(len(rungs)) if subset >> index & 1]
        if not draft.total.minus(total([savings[index] for index in chosen])).exceeds(goal):
            return [rungs[index] for index in chosen]
    return rungs
