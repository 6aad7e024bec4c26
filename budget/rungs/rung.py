"""What a rung is, and how one is climbed: oldest first, until the goal is met."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from fairlead.budget.cost import Cost
from fairlead.budget.draft import Draft
from fairlead.budget.meter import Meter
from fairlead.sanitizers.changes import Action, Change
from fairlead.sanitizers.parts import Part
from fairlead.sanitizers.view import Message


class Replacement(NamedTuple):
    part: Part
    reason: str
    shown: str


@dataclass(frozen=True, slots=True, eq=False)
class Rung:
    name: str
    action: Action
    targets: Callable[[Message], list[Part]]
    replace: Callable[[Any], Replacement | None]


class Climber:
    """Applies rungs. It remembers each edit that it has weighed, since the ladder tries several ways."""

    def __init__(self, meter: Meter) -> None:
        self.meter = meter
        self._weighed: dict[tuple[Rung, Part], tuple[Part, Change, Cost] | None] = {}
        # Every cut starts from the oldest message, and most of those have nothing left to give.
        self._spent: defaultdict[Rung, set[Message]] = defaultdict(set)

    def apply(self, draft: Draft, rungs: Iterable[Rung], places: range, goal: Cost) -> None:
        """Edit the entries whose place is in `places`."""
        for rung in rungs:
            if not draft.total.exceeds(goal):
                return
            spent = self._spent[rung]
            for index, entry in enumerate(draft.entries):
                if entry.message in spent or entry.place not in places:
                    continue
                if not (targets := rung.targets(entry.message)):
                    spent.add(entry.message)
                elif self._edit(draft, index, rung, targets, goal):
                    return

    def _edit(self, draft: Draft, index: int, rung: Rung, targets: Iterable[Part], goal: Cost) -> bool:
        """True once the goal is met."""
        before, swaps = draft.total, {}
        for part in targets:
            if (weighed := self._weigh(rung, part)) and draft.total.relieved_by(weighed[2], goal):
                swaps[part], change, saving = weighed
                draft.save(rung.name, change, saving)
        if not swaps:
            return False
        draft.update(index, draft.entries[index].message.replacing(swaps), before.minus(draft.total))
        return not draft.total.exceeds(goal)

    def _weigh(self, rung: Rung, part: Part) -> tuple[Part, Change, Cost] | None:
        if (rung, part) not in self._weighed:
            weighed = None
            if (made := rung.replace(part)) is not None:
                new, origin = made.part, part.origin
                change = origin.original.change(
                    rung.name, rung.action, True, origin.path, made.reason, new.size, made.shown
                )
                cost = self.meter.part(part)
                if not part.edited:
                    # Its JSON has been measured by now, escapes and all.
                    cost = Cost(cost.tokens, origin.original.size, *cost[2:])
                weighed = new, change, cost.minus(self.meter.part(new))
            self._weighed[rung, part] = weighed
        return self._weighed[rung, part]
