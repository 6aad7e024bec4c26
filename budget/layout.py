"""What a draft may lose at one cut, and in which order: steps first, and the dialogue last."""

from collections.abc import Iterable

from fairlead.budget.cost import Cost, total
from fairlead.budget.draft import Draft
from fairlead.budget.history import LONG_PROMPT, Timeline, Unit
from fairlead.budget.speakers import Says

_PROTECTED_TURNS = 3
# The dialogue is too large past the first share of the room that is free, and is then cut to the second.
_MOST_DIALOGUE, _DIALOGUE_AFTER_A_CUT = 1 / 2, 1 / 3


def places_of(units: Iterable[Unit]) -> list[int]:
    return [place for unit in units for place in unit.places]


class Layout:
    def __init__(self, draft: Draft, timeline: Timeline, limits: Cost, preamble: Cost, marker: Cost) -> None:
        """`preamble` is the cost of what stands outside the history, and `marker` that of one marker."""
        self._draft, self._history, self._timeline = draft, timeline.history, timeline
        self._limits, self._preamble, self._marker = limits, preamble, marker
        self._fixed = preamble + marker.scaled(2)
        turns, self.newest = timeline.turns, timeline.newest
        # The place from which turns are protected. A single turn has no protection.
        self.protected = draft.end
        if len(turns) > 1:
            self.protected = turns[-_PROTECTED_TURNS if len(turns) > _PROTECTED_TURNS else -1]
        units = list(dict.fromkeys([timeline.units[place] for place in draft.kept]))

        systems = [unit for unit in units if unit.kind == "system"]
        self._excess_systems = self._oldest_beyond(systems, limits.tokens // 2)
        self._systems = _without(systems, self._excess_systems)
        units = _without(units, systems)
        # These never go. With no turn, what precedes the first reply stands in for its prompt.
        opening = [
            unit for unit in units if timeline.first_reply is None or unit.start < timeline.first_reply
        ]
        self._live = [timeline.units[turns[-1]]] if turns else opening
        self._standing = _without(self._as_far_as_fits(opening, limits.tokens // 4), self._live)
        self._pinned = [*self._live, *self._standing, *self._systems]
        units = _without(units, self._pinned)
        self._newest = [unit for unit in units if unit.start >= self.newest]
        older = _without(units, self._newest)

        # The newest prompt and the reply that it answers stay as long as they can fit at all.
        self._answered: list[Unit] = []
        for unit in reversed(timeline.question_and_prompt):
            staying = [*self._pinned, *self._newest, unit]
            if unit in older and not (self._fixed + self._least(staying)).exceeds(limits):
                older.remove(unit)
                self._answered.insert(0, unit)
                self._pinned.append(unit)
        self._steps = [unit for unit in older if unit.kind == "step"]
        self._divide(_without(older, self._steps), limits - self._fixed - self._least(self._pinned))

    def _as_far_as_fits(self, opening: list[Unit], most: int) -> list[Unit]:
        """Agents put a project's instructions before the first reply. That text stays as far as it fits."""
        for count, unit in enumerate(opening):
            most -= self._least([unit]).tokens
            # Results this early answer calls that the provider holds, and it will ask for them.
            if most <= 0 and not self._history.messages[unit.start].facts.result_ids:
                return opening[:count]
        return opening

    def _oldest_beyond(self, systems: list[Unit], most: int) -> list[Unit]:
        """System messages stay, but an endless run of reminders must not crowd out the conversation."""
        old = [unit for unit in systems if unit.start < min(self.protected, self.newest)]
        # A summary that the provider has sealed is all that is left of what came before it, so it goes last.
        sealed = [unit for unit in old if self._history.prices[unit.start].says & Says.SEALED_SUMMARY]
        excess, chosen = self._least(old).tokens - most, []
        for unit in _without(old, sealed[-1:]) + sealed[-1:]:
            if excess <= 0:
                break
            excess -= self._least([unit]).tokens
            chosen.append(unit)
        return chosen

    def _divide(self, dialogue: list[Unit], free: Cost) -> None:
        """Orders the dialogue as it would go, and finds how much of it is too much."""

        def rank(unit: Unit) -> int:
            if unit.kind == "reply":
                return 0
            return 1 if self._history.prices[unit.places[-1]].cost.tokens > LONG_PROMPT else 2

        self._dialogue, self._excess_dialogue = sorted(dialogue, key=rank), list[Unit]()
        if not self._with_markers(dialogue).exceeds(free.scaled(_MOST_DIALOGUE)):
            return
        most = free.scaled(_DIALOGUE_AFTER_A_CUT)
        used, is_full, excess = Cost(), False, []
        for unit in reversed(self._dialogue):
            cost = self._with_markers([unit])
            if is_full or (used + cost).exceeds(most):
                excess.append(unit)
                # What is too large by itself must go whatever else does, so it takes nothing else along.
                is_full = is_full or not cost.exceeds(most)
            else:
                used += cost
        self._dialogue = _without(self._dialogue, excess)
        self._excess_dialogue = sorted(excess[::-1], key=lambda unit: not self._least([unit]).exceeds(most))

    def _least(self, units: Iterable[Unit]) -> Cost:
        return self._draft.least(places_of(units))

    def _with_markers(self, dialogue: list[Unit]) -> Cost:
        """A reply has a marker before it once its steps have gone."""
        units = self._timeline.units
        count = sum([unit.kind == "reply" and units[unit.start - 1].kind == "step" for unit in dialogue])
        return self._least(dialogue) + self._marker.scaled(count)

    def floor(self) -> Cost:
        """Returns what is left without the older dialogue and steps, with the newest exchange as it is."""
        newest = [message.cost for place, message in self._draft.kept.items() if place >= self.newest]
        older = [unit for unit in self._pinned if unit.start < self.newest]
        return self._fixed + self._least(older) + total(newest)

    def recent(self, most: Cost) -> int:
        """Returns the place from which the steps fit in `most` as they are."""
        start, used = self.newest, Cost()
        for place, message in reversed(self._draft.kept.items()):
            unit = self._timeline.units[place]
            if place < self.newest and unit.kind != "system":
                used += message.cost
                if used.exceeds(most):
                    break
                if place == unit.start:
                    start = place
        return start

    def too_large(self) -> list[Unit]:
        """Returns the newest exchange if it could not stay even beside its prompt alone."""
        least = self._preamble + self._least(self._live + self._newest)
        return self._newest if least.exceeds(self._limits) else []

    def dialogue(self) -> Cost:
        """Returns the cost of the older dialogue that is to stay."""
        return self._with_markers(self._dialogue)

    def droppable(self, before: int) -> list[Unit]:
        units = (*self._excess_systems, *self._steps, *self._excess_dialogue)
        return [unit for unit in units if unit.start < before]

    def older(self) -> list[Unit]:
        """Returns all that may go so that the newest exchange fits."""
        return [*self.droppable(self.newest), *self._dialogue]

    def last_resorts(self) -> list[Unit]:
        """Returns what goes only when the request would otherwise be unfittable."""
        return [*self.older(), *self._standing, *self._systems, *self._answered, *self._newest]


def _without(units: list[Unit], others: list[Unit]) -> list[Unit]:
    unwanted = set(others)
    return [unit for unit in units if unit not in unwanted]
