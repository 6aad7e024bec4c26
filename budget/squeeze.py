"""Trims the newest exchange when it cannot fit beside what must stay. No other loss would help then.

How much of a text may stay cannot be told from numbers, so this is the one planner that opens messages.
"""

from bisect import bisect_left
from collections import defaultdict

from msgspec.structs import replace

from fairlead.budget.cost import UNLIMITED, Cost, total
from fairlead.budget.draft import Draft
from fairlead.budget.history import History
from fairlead.budget.meter import Meter
from fairlead.budget.rungs import BESIDE_OUTPUTS, SHORTEST_TRIM, TRIM_OUTPUTS, TRIM_TRANSCRIPT, Cut, Rung
from fairlead.budget.settings import ShrinkSettings
from fairlead.sanitizers.model.parts import Part

# The model has not read the newest outputs yet, so they are never trimmed to a mark below this one.
_LOWEST_MARK = 0.8


class _Trimming:
    """What a rung would save on the messages from `start` on, for each length that it might keep."""

    def __init__(self, rung: Rung, draft: Draft, history: History, start: int, meter: Meter) -> None:
        self._rung, self._draft, self._meter = rung, draft, meter
        # Each with its place, its index among the leaves, and its cost.
        self._targets: dict[Part, tuple[int, int, Cost]] = {}
        for place in range(start, draft.end):
            message = history.messages[place]
            if place in draft.kept and (targets := rung.targets(message)):
                leaves = {part: leaf for leaf, part in enumerate(message.leaves())}
                spent = {cut.leaf for cut in draft.kept[place].cuts if not cut.keep}
                for part in targets:
                    if leaves[part] not in spent:
                        self._targets[part] = place, leaves[part], meter.part(part)

    def _cuts(self, keep: int) -> dict[int, list[Cut]]:
        cuts = defaultdict(list)
        for part, (place, leaf, cost) in self._targets.items():
            cut = Cut(self._rung.name, leaf, keep=keep)
            if made := self._rung.replace(part, cut):
                cuts[place].append(replace(cut, saving=cost.minus(self._meter.part(made[0]))))
        return cuts

    def saving(self, keep: int = SHORTEST_TRIM) -> Cost:
        return total(cut.saving for cuts in self._cuts(keep).values() for cut in cuts)

    def save(self, wanted: Cost) -> None:
        """Keeps the most characters that save enough, to 1%. Head and tail may be denser than the middle."""

        def suffices(keep: int) -> bool:
            saved = self.saving(keep)
            return saved.tokens >= wanted.tokens and saved.bytes >= wanted.bytes

        lengths, longest = [SHORTEST_TRIM], max(cost.bytes for _, _, cost in self._targets.values())
        while lengths[-1] < longest:
            lengths.append(lengths[-1] + lengths[-1] // 100)
        lengths.reverse()
        self._draft.take(self._cuts(lengths[bisect_left(lengths, True, hi=len(lengths) - 1, key=suffices)]))


def squeeze_outputs(
    draft: Draft, history: History, newest: int, floor: Cost, dialogue: Cost, settings: ShrinkSettings
) -> None:
    """`newest` is the exchange's first place, and `floor` the cost of all that stays but the `dialogue`."""
    trimming, limits = _Trimming(TRIM_OUTPUTS, draft, history, newest, settings.meter), settings.limits
    outputs, older = trimming.saving(), draft.total.minus(floor)
    # Attachments and inputs go only if neither the outputs nor the dialogue could make room for them.
    draft.climb(BESIDE_OUTPUTS, range(newest, UNLIMITED), limits.plus(older).plus(outputs))

    def excess(whole: int, steps: int, output: int, limit: int) -> int:
        """Outputs get the room that is free, and at least half of what dropping steps could free."""
        if whole - steps <= limit:
            return 0
        mark, staying = int(limit * max(settings.low_water, _LOWEST_MARK)), whole - steps - output
        return output - max(mark - staying - max(steps, 0), (mark - staying) // 2, (limit - staying) // 4, 0)

    saving = Cost(*map(excess, draft.total, older.minus(dialogue), outputs, limits))
    if outputs.tokens > 0 and (saving.tokens > 0 or saving.bytes > 0):
        trimming.save(saving)


def squeeze_transcript(
    draft: Draft, history: History, newest: int, floor: Cost, settings: ShrinkSettings
) -> None:
    """The newest prompt may be a request for a summary of a pasted history, which keeps all that fits."""
    trimming = _Trimming(TRIM_TRANSCRIPT, draft, history, newest, settings.meter)
    if floor.relieved_by(trimming.saving(), settings.limits):
        trimming.save(floor.minus(settings.limits))
