"""Plans one cut: takes a draft that is over its limits down to the low-water mark.

What must stay is the floor: the system prompt, the dialogue, the newest exchange and the top of the digest.
The room between the floor and the low-water mark is shared by the newest steps, which stay whole, the rest of
the digest, and older steps without their outputs. The ladder goes by prices, and writes no text.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby

from msgspec.structs import replace

from fairlead.budget.cost import UNLIMITED, Cost, cost_of_room, room_under, total
from fairlead.budget.digest import Digest
from fairlead.budget.draft import Draft, Dropped, most_saved
from fairlead.budget.history import History, Timeline, Unit
from fairlead.budget.layout import Layout, places_of
from fairlead.budget.markers import dearest_marker, marked_gaps, notes_for
from fairlead.budget.meter import Meter
from fairlead.budget.rungs import (
    BESIDE_OUTPUTS,
    DROP_STEPS,
    DROP_TURNS,
    FOR_BULK,
    IN_PLACE,
    SHORTEST_TRIM,
    TRIM_OUTPUTS,
    TRIM_TRANSCRIPT,
    Cut,
    Rung,
    saved_by,
)
from fairlead.budget.settings import ShrinkSettings

# The newest steps stay whole within this share of the room above the floor.
_RECENT_SHARE = 0.17
# The model has not read the newest outputs yet, so they are never trimmed to a mark below this one.
_LOWEST_MARK = 0.8


class Ladder:
    def __init__(self, history: History, settings: ShrinkSettings, preamble: Cost) -> None:
        self._history, self._settings, self._limits = history, settings, settings.limits
        self._preamble, self._marker = preamble, dearest_marker(settings.meter)
        self._timeline = Timeline(history)
        free = room_under(settings.limits, preamble + self._marker.scaled(2))
        self._digest = Digest(self._timeline, settings.meter, free)

    def cut(self, draft: Draft) -> None:
        over, limits, digest = draft.total, self._limits, self._digest
        digest.advance(draft.end)
        draft.for_digest, draft.needs_notes = 0, True
        if self._settings.binds_reasoning:
            draft.void_reasoning(self._history, draft.end)
        layout = Layout(draft, self._timeline, limits, self._preamble, self._marker)
        protected = draft.kept_from(layout.protected)

        dialogue = layout.dialogue + cost_of_room(digest.most_for_steps())
        if (layout.floor() + dialogue).exceeds(limits):
            self._trim_newest(draft, layout, dialogue)
            if units := layout.too_large(limits):
                # It goes first, so that nothing else is lost for its sake.
                self._drop(draft, units, Cost())
                layout = Layout(draft, self._timeline, limits, self._preamble, self._marker)
        floor = layout.floor()
        available = room_under(limits, floor)
        floor += dialogue
        goal = Cost(*map(self._goal, over, floor, limits))
        room = room_under(goal, floor)
        recent = layout.recent((goal - floor).scaled(_RECENT_SHARE))
        rungs = IN_PLACE if over.tokens > limits.tokens else FOR_BULK

        # What goes adds to the digest, for which more must then go.
        draft.for_digest = digest.room_wanted(draft, available, room)
        while True:
            self._shrink(draft, layout, rungs, goal, recent)
            wanted = digest.room_wanted(draft, available, room)
            if wanted <= draft.for_digest:
                break
            draft.for_digest = wanted + room_under(limits, Cost()) // 128
        draft.for_digest = wanted
        if draft.total.exceeds(limits):
            self._last_resorts(draft, layout)
        if any(draft.kept.get(place) is not message for place, message in protected.items()):
            draft.lifted = True

    def write_notes(self, draft: Draft) -> None:
        """Writes the markers and the digest for a draft that is as its cut left it."""
        self._digest.advance(draft.end)
        draft.notes = notes_for(draft, self._timeline, self._digest, self._settings.meter)
        draft.needs_notes = False

    def _goal(self, size: int, floor: int, limit: int) -> int:
        """Returns the low-water mark for a size that is over its limit, and else the limit.

        Where the floor is high, a part of what lies above it is spared all the same.
        """
        if size <= limit or floor >= limit:
            return limit
        low_water = self._settings.low_water
        return int(max(limit * low_water, floor + (limit - floor) * low_water / 2))

    def _trim_newest(self, draft: Draft, layout: Layout, dialogue: Cost) -> None:
        """Trims the newest exchange, which cannot fit beside what must stay. No other loss would help."""
        limits, meter = self._limits, self._settings.meter
        trimming = _Trimming(TRIM_OUTPUTS, draft, self._history, layout.newest, meter)
        outputs, older = trimming.saving(), draft.total - layout.floor()
        # Attachments and inputs go only if neither the outputs nor the dialogue could make room for them.
        draft.climb(BESIDE_OUTPUTS, range(layout.newest, UNLIMITED), limits + older + outputs)
        excess = Cost(*map(self._excess_output, draft.total, older - dialogue, outputs, limits))
        if outputs.tokens > 0 and (excess.tokens > 0 or excess.bytes > 0):
            trimming.save(excess)

        # The newest prompt may be a request for a summary of a pasted history, which keeps all that fits.
        trimming = _Trimming(TRIM_TRANSCRIPT, draft, self._history, layout.newest, meter)
        floor = layout.floor()
        if floor.relieved_by(trimming.saving(), limits):
            trimming.save(floor - limits)

    def _excess_output(self, whole: int, steps: int, output: int, limit: int) -> int:
        """Outputs get the room that is free, and at least half of what dropping steps could free."""
        if whole - steps <= limit:
            return 0
        mark, staying = int(limit * max(self._settings.low_water, _LOWEST_MARK)), whole - steps - output
        return output - max(mark - staying - max(steps, 0), (mark - staying) // 2, (limit - staying) // 4, 0)

    def _shrink(self, draft: Draft, layout: Layout, rungs: Sequence[Rung], goal: Cost, recent: int) -> None:
        """Spares the protected turns if the goal can be met without them, or else the newest steps."""
        for end in dict.fromkeys([min(layout.protected, recent), recent, layout.newest]):
            if not draft.total.exceeds(goal):
                return
            units = [unit for unit in layout.droppable if unit.start < end]
            if end < layout.newest and _least(draft, end, draft.kept.keys() & places_of(units)).exceeds(goal):
                continue
            self._drop(draft, units, goal, end)
            chosen = _cheapest(draft, rungs, end, goal) if end > layout.protected else rungs
            # Outputs that a later one has outdated go first, and those that the digest would copy go last.
            order = dict.fromkeys(self._digest.sources(), 1) | dict.fromkeys(self._timeline.outdated, -1)
            draft.climb(chosen, range(end), goal, order)

    def _drop(self, draft: Draft, units: list[Unit], goal: Cost, end: int = 0, marked: bool = True) -> None:
        """Drops the first of these units, as few as let the rungs meet the goal before `end`."""
        waiting = (unit.places for unit in units if unit.start in draft.kept)
        gone: list[int] = []
        while (least := _least(draft, end)).exceeds(goal):
            chosen = []
            for places in waiting:
                saving = draft.least(places)
                if least.relieved_by(saving, goal):
                    chosen += places
                    least -= saving
                    if not least.exceeds(goal):
                        break
            if not chosen:
                break
            gone += chosen
            draft.cost -= total([draft.kept.pop(place).cost for place in chosen])
            if marked:
                # New gaps need markers, for which more may have to go. The digest may be a message too.
                count = len(marked_gaps(draft, self._history))
                draft.for_markers = self._marker.scaled(count) + Cost(messages=min(count, 1))
        runs = tuple(self._runs(sorted(gone)))
        draft.dropped += runs
        draft.dropped_room += sum([run.cost.room for run in runs])

    def _runs(self, places: list[int]) -> Iterable[Dropped]:
        units = self._timeline.units
        # Along a run of neighbours, a place less its index stays the same.
        for (_, kind), members in groupby(enumerate(places), lambda at: (at[1] - at[0], units[at[1]].kind)):
            run = [place for _, place in members]
            cost = total([self._history.prices[place].cost for place in run])
            yield Dropped(run[0], run[-1] + 1, DROP_STEPS if kind == "step" else DROP_TURNS, cost)

    def _last_resorts(self, draft: Draft, layout: Layout) -> None:
        """Everything gives way to the newest prompt's own text, the markers last of all."""
        limits = self._limits
        draft.climb(IN_PLACE, range(layout.newest), limits)
        self._drop(draft, layout.older, limits)
        draft.for_digest = 0
        draft.climb(IN_PLACE, range(UNLIMITED), limits)
        self._drop(draft, layout.last_resorts, limits)
        if draft.total.exceeds(limits):
            draft.for_markers = Cost()
            self._drop(draft, layout.last_resorts, limits, marked=False)
        # These may free far more than was asked, and the digest is then all that the agent has.
        available = room_under(limits, draft.total)
        draft.for_digest = self._digest.room_wanted(draft, available, available // 2)


def _least(draft: Draft, end: int, gone: Collection[int] = ()) -> Cost:
    """Returns the total without the places that are `gone`, once every rung has been used before `end`."""
    cuts = [cut for place, cut in draft.cuts_left(range(end)) if place not in gone]
    return draft.total - most_saved(cuts) - total([draft.kept[place].cost for place in gone])


def _cheapest(draft: Draft, rungs: Sequence[Rung], end: int, goal: Cost) -> Sequence[Rung]:
    """Returns the cheapest set of rungs that meets the goal, so that protected turns lose no more."""
    cuts = [cut for _, cut in draft.cuts_left(range(end))]
    savings = [most_saved([cut for cut in cuts if cut.rung == rung.name]) for rung in rungs]
    # Counting in binary tries every subset, and a dearer rung only after all sets of cheaper ones.
    for subset in range(1 << len(rungs)):
        chosen = [index for index in range(len(rungs)) if subset >> index & 1]
        if not (draft.total - total([savings[index] for index in chosen])).exceeds(goal):
            return [rungs[index] for index in chosen]
    return rungs


class _Trimming:
    """What a rung would save on the messages from `start` on, for each length that it might keep.

    How much of a text may stay cannot be told from numbers, so this opens messages.
    """

    def __init__(self, rung: Rung, draft: Draft, history: History, start: int, meter: Meter) -> None:
        self._rung, self._draft, self._meter = rung, draft, meter
        self._targets = []
        for place, message in draft.kept_from(start).items():
            spent = {cut.leaf for cut in message.cuts if not cut.keep}
            for leaf, part in rung.targets(history.messages[place]):
                if leaf not in spent:
                    self._targets.append((place, leaf, part, meter.part(part)))

    def _cuts(self, keep: int) -> Iterable[tuple[int, Cut]]:
        for place, leaf, part, cost in self._targets:
            cut = Cut(self._rung.name, leaf, keep=keep)
            if made := self._rung.replace(part, cut):
                yield place, replace(cut, saving=cost - self._meter.part(made[0]))

    def saving(self, keep: int = SHORTEST_TRIM) -> Cost:
        return saved_by(cut for _, cut in self._cuts(keep))

    def save(self, wanted: Cost) -> None:
        """Keeps the most characters that save enough, to 1%. Head and tail may be denser than the middle."""

        def suffices(keep: int) -> bool:
            saved = self.saving(keep)
            return saved.tokens >= wanted.tokens and saved.bytes >= wanted.bytes

        lengths, longest = [SHORTEST_TRIM], max(cost.bytes for *_, cost in self._targets)
        while lengths[-1] < longest:
            lengths.append(lengths[-1] + lengths[-1] // 100)
        lengths.reverse()
        self._draft.take(self._cuts(lengths[bisect_left(lengths, True, hi=len(lengths) - 1, key=suffices)]))
