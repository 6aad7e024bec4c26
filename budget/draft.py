"""The plan for a history while the ladder works on it: what stays, what is cut, and what that costs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from msgspec import Struct

from fairlead.budget.cost import Cost, total
from fairlead.budget.history import History, Leaf
from fairlead.budget.rungs import VOID_REASONING, Cut, Rung


class PlannedMessage(Struct, frozen=True, gc=False, array_like=True):
    # What it costs once its `cuts` are made.
    cost: Cost
    cuts: tuple[Cut, ...]
    # The cuts that could still be made.
    left: tuple[Cut, ...]

    def has_cut(self, leaf: int) -> bool:
        return any(cut.leaf == leaf and cut.rung != VOID_REASONING for cut in self.cuts)


class Dropped(NamedTuple):
    """A run of messages that one rung dropped at one cut. It is one change, and has one ref."""

    start: int
    stop: int
    rung: str
    cost: Cost

    @property
    def places(self) -> range:
        return range(self.start, self.stop)


@dataclass(slots=True)
class Draft:
    # Of the messages, the system prompt, the tools, and the room that is reserved.
    total: Cost
    # The messages that stay, by place and in order, out of the first `end`.
    kept: dict[int, PlannedMessage] = field(default_factory=dict)
    end: int = 0
    dropped: tuple[Dropped, ...] = ()
    # Whether protected turns have had to give something up.
    lifted: bool = False
    # The room that is kept free for the markers, and for the digest.
    for_markers: Cost = field(default_factory=Cost)
    for_digest: int = 0

    def copy(self) -> "Draft":
        return replace(self, kept=dict(self.kept))

    def extend(self, history: History, end: int) -> None:
        prices = history.prices[self.end : end]
        for place, price in enumerate(prices, self.end):
            self.kept[place] = PlannedMessage(price.cost, (), price.cuts)
        self.total, self.end = total([self.total, *[price.cost for price in prices]]), end

    def has_lost(self, part: Leaf) -> bool:
        return part.place not in self.kept or self.kept[part.place].has_cut(part.leaf)

    def put(self, place: int, message: PlannedMessage) -> None:
        self.total = self.total.minus(self.kept[place].cost).plus(message.cost)
        self.kept[place] = message

    def take(self, cuts_by_place: Mapping[int, Sequence[Cut]]) -> None:
        """Plans these cuts. Each takes the place of an earlier trim of the same part."""
        savings = []
        for place, cuts in cuts_by_place.items():
            message = self.kept[place]
            saving = cuts[0].saving if len(cuts) == 1 else total([cut.saving for cut in cuts])
            made = message.cuts
            if made:
                leaves = {cut.leaf for cut in cuts if cut.rung != VOID_REASONING}
                undone = [cut for cut in made if cut.keep and cut.leaf in leaves]
                saving = saving.minus(total([cut.saving for cut in undone]))
                made = tuple([cut for cut in made if cut not in undone])
            taken = set(cuts)
            left = tuple([cut for cut in message.left if cut not in taken])
            self.kept[place] = PlannedMessage(message.cost.minus(saving), (*made, *cuts), left)
            savings.append(saving)
        self.total = self.total.minus(total(savings))

    def cuts_left(self, places: range) -> list[tuple[int, Cut]]:
        return [
            (place, cut) for place, message in self.kept.items() if place in places for cut in message.left
        ]

    def least(self, places: Iterable[int]) -> Cost:
        """Returns what these messages cost once every rung that edits in place has been used on them."""
        messages = [self.kept[place] for place in places]
        cuts = [cut for message in messages for cut in message.left if cut.rung != VOID_REASONING]
        cost = total([message.cost for message in messages])
        return cost.minus(most_saved(cuts)) if cuts else cost

    def climb(
        self, rungs: Iterable[Rung], places: range, goal: Cost, order: Mapping[Leaf, int] | None = None
    ) -> None:
        """Plans cuts within `places` until the goal is met: by rung, then by `order`, then by age."""
        ranks, order = {rung.name: rank for rank, rung in enumerate(rungs)}, order or {}
        cuts = [(place, cut) for place, cut in self.cuts_left(places) if cut.rung in ranks]
        cuts.sort(key=lambda at: (ranks[at[1].rung], order.get(Leaf(at[0], at[1].leaf), 0)))
        running, chosen = self.total, defaultdict(list)
        for place, cut in cuts:
            if running.relieved_by(cut.saving, goal):
                running = running.minus(cut.saving)
                chosen[place].append(cut)
            elif not running.exceeds(goal):
                break
        self.take(chosen)

    def void_reasoning(self, before: int) -> None:
        """Plans the removal of all reasoning at places below `before`. A message's goes as a whole."""
        chosen = defaultdict(list)
        for place, cut in self.cuts_left(range(before)):
            if cut.rung == VOID_REASONING:
                chosen[place].append(cut)
        self.take(chosen)


def most_saved(cuts: Iterable[Cut]) -> Cost:
    """A cut that would add to a size is not made for that size's sake, and saves nothing of it."""
    savings = (cut.saving for cut in cuts)
    return total([saving if saving.tokens > 0 < saving.bytes else saving.scaled(1) for saving in savings])
