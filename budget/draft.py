"""The plan for a history while the ladder works on it: what stays, what is cut, and what that costs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from msgspec import Struct

from fairlead.budget.cost import Cost, cost_of_room, total
from fairlead.budget.history import History, Leaf
from fairlead.budget.rungs import Cut, Rung, saved_by
from fairlead.sanitizers.jsonio import Json


class PlannedMessage(Struct, frozen=True, gc=False, array_like=True):
    # What it costs once its `cuts` are made.
    cost: Cost
    cuts: tuple[Cut, ...]
    # The cuts that could still be made.
    left: tuple[Cut, ...]

    def has_cut(self, leaf: int) -> bool:
        return any(cut.leaf == leaf for cut in self.cuts)


class Dropped(NamedTuple):
    """A run of messages that one rung dropped at one cut. It is one change, and has one ref."""

    start: int
    stop: int
    rung: str
    cost: Cost


class Marker(NamedTuple):
    """A message of ours, which says what was dropped."""

    text: str
    cache_mark: Json
    cost: Cost


class Notes(NamedTuple):
    """All that we write into one request."""

    # Each by the place of the message that it stands before.
    markers: dict[int, Marker]
    # Where there is no marker, the digest follows the newest placeholder. This has its place and its new cut.
    carriers: list[tuple[int, Cut]]


_NO_NOTES = Notes({}, [])


@dataclass(slots=True)
class Draft:
    # Of the messages, the system prompt and the tools.
    cost: Cost
    # The messages that stay, by place and in order, out of the first `end`.
    kept: dict[int, PlannedMessage] = field(default_factory=dict)
    end: int = 0
    dropped: tuple[Dropped, ...] = ()
    # The room that those took.
    dropped_room: int = 0
    # The reasoning in this many messages is to be removed.
    voided: int = 0
    # Whether protected turns have had to give something up.
    lifted: bool = False
    # The room that is kept free for the markers, and for the digest.
    for_markers: Cost = field(default_factory=Cost)
    for_digest: int = 0
    # A cut leaves the notes out of date. They are written again only if that cut is sent.
    notes: Notes = _NO_NOTES
    needs_notes: bool = False

    @property
    def total(self) -> Cost:
        """Returns the cost with the room that is kept free."""
        return self.cost + self.for_markers + cost_of_room(self.for_digest)

    def copy(self) -> "Draft":
        return replace(self, kept=dict(self.kept))

    def extend(self, history: History, end: int) -> None:
        prices = history.prices[self.end : end]
        for place, price in enumerate(prices, self.end):
            self.kept[place] = PlannedMessage(price.cost, (), price.cuts)
        self.cost += total([price.cost for price in prices])
        self.end = end

    def kept_from(self, start: int) -> dict[int, PlannedMessage]:
        return {place: self.kept[place] for place in range(start, self.end) if place in self.kept}

    def has_lost(self, part: Leaf) -> bool:
        return part.place not in self.kept or self.kept[part.place].has_cut(part.leaf)

    def put(self, place: int, message: PlannedMessage) -> None:
        self.cost += message.cost - self.kept[place].cost
        self.kept[place] = message

    def take(self, chosen: Iterable[tuple[int, Cut]]) -> None:
        """Plans these cuts, each at its place. One takes the place of an earlier cut of the same part."""
        by_place: defaultdict[int, dict[int, Cut]] = defaultdict(dict)
        for place, cut in chosen:
            by_place[place][cut.leaf] = cut
        for place, cuts in by_place.items():
            message = self.kept[place]
            cost, made = message.cost - saved_by(cuts.values()), []
            for cut in message.cuts:
                if cut.leaf in cuts:
                    cost += cut.saving
                else:
                    made.append(cut)
            left = [cut for cut in message.left if cut is not cuts.get(cut.leaf)]
            self.put(place, PlannedMessage(cost, (*made, *cuts.values()), tuple(left)))

    def cuts_left(self, places: range) -> list[tuple[int, Cut]]:
        return [
            (place, cut) for place, message in self.kept.items() if place in places for cut in message.left
        ]

    def least(self, places: Iterable[int]) -> Cost:
        """Returns what these messages cost once every rung that edits in place has been used on them."""
        costs: list[Cost] = []
        cuts: list[Cut] = []
        for place in places:
            costs.append(self.kept[place].cost)
            cuts += self.kept[place].left
        return total(costs) - most_saved(cuts)

    def climb(
        self, rungs: Iterable[Rung], places: range, goal: Cost, order: Mapping[Leaf, int] | None = None
    ) -> None:
        """Plans cuts within `places` until the goal is met: by rung, then by `order`, then by age."""
        ranks, order = {rung.name: rank for rank, rung in enumerate(rungs)}, order or {}
        cuts = [(place, cut) for place, cut in self.cuts_left(places) if cut.rung in ranks]
        cuts.sort(key=lambda at: (ranks[at[1].rung], order.get(Leaf(at[0], at[1].leaf), 0)))
        running, chosen = self.total, []
        for place, cut in cuts:
            if running.relieved_by(cut.saving, goal):
                running -= cut.saving
                chosen.append((place, cut))
            elif not running.exceeds(goal):
                break
        self.take(chosen)

    def void_reasoning(self, history: History, end: int) -> None:
        """Plans the removal of all reasoning in the first `end` messages."""
        prices = enumerate(history.prices[self.voided : end], self.voided)
        self.take([(place, cut) for place, price in prices for cut in price.voids])
        self.voided = max(self.voided, end)


def most_saved(cuts: Iterable[Cut]) -> Cost:
    """A cut that would add to a size is not made for that size's sake, and saves nothing of it."""
    savings = (cut.saving for cut in cuts)
    return total([saving if saving.tokens > 0 < saving.bytes else saving.scaled(1) for saving in savings])
