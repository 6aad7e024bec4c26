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
        self._draft, self._history, self._units = draft, timeline.history, timeline.units
        self._preamble, self._marker = preamble, marker
        self._fixed = fixed = preamble + marker.scaled(2)
        turns, self.newest = timeline.turns, timeline.newest
        # The place from which turns are protected. A single turn has no protection.
        self.protected = draft.end
        if len(turns) > 1:
            self.protected = turns[-_PROTECTED_TURNS if len(turns) > _PROTECTED_TURNS else -1]
        units = list(dict.fromkeys([timeline.units[place] for place in draft.kept]))

        systems = [unit for unit in units if unit.kind == "system"]
        units = _without(units, systems)
        excess_systems = self._oldest_beyond(systems, limits.tokens // 2)
        opening = [unit for unit in units if unit.start < timeline.first_reply]
        # These never go. With no turn, what precedes the first reply stands in for its prompt.
        self._live = [timeline.units[turns[-1]]] if turns else opening
        standing = self._as_far_as_fits(opening, limits.tokens // 4)
        lasting = _without(standing + systems, self._live + excess_systems)
        units = _without(units, self._live + lasting)
        self._newest = [unit for unit in units if unit.start >= self.newest]
        older = _without(units, self._newest)

        # The newest prompt and the reply that it answers stay as long as they can fit at all.
        answered: list[Unit] = []
        for unit in reversed(timeline.question_and_prompt):
            staying = [*self._live, *lasting, *answered, *self._newest, unit]
            if unit in older and not (fixed + self._least(staying)).exceeds(limits):
                older.remove(unit)
                answered.insert(0, unit)
        self._pinned = self._live + lasting + answered
        steps = [unit for unit in older if unit.kind == "step"]
        dialogue = sorted(_without(older, steps), key=self._rank)
        excess = self._too_much(dialogue, limits - fixed - self._least(self._pinned))
        dialogue = _without(dialogue, excess)

        # The cost of the older dialogue that is to stay.
        self.dialogue = self._with_markers(dialogue)
        # What may go for the low-water mark, so that the newest exchange fits, and so that anything does.
        self.droppable = excess_systems + steps + excess
        self.older = self.droppable + dialogue
        self.last_resorts = self.older + lasting + answered + self._newest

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

    def _rank(self, unit: Unit) -> int:
        """Of the dialogue, replies go first, then long prompts, then short ones."""
        if unit.kind == "reply":
            return 0
        return 1 if self._history.prices[unit.places[-1]].cost.tokens > LONG_PROMPT else 2

    def _too_much(self, dialogue: list[Unit], free: Cost) -> list[Unit]:
        """Returns what must go of the dialogue, which is in the order that it would go."""
        if not self._with_markers(dialogue).exceeds(free.scaled(_MOST_DIALOGUE)):
            return []
        most = free.scaled(_DIALOGUE_AFTER_A_CUT)
        used, staying = Cost(), []
        for unit in reversed(dialogue):
            cost = self._with_markers([unit])
            # What is too large by itself must go whatever else does, so it takes nothing else along.
            if not cost.exceeds(most):
                used += cost
                if used.exceeds(most):
                    break
                staying.append(unit)
        return sorted(_without(dialogue, staying), key=lambda unit: not self._least([unit]).exceeds(most))

    def _least(self, units: Iterable[Unit]) -> Cost:
        return self._draft.least(places_of(units))

    def _with_markers(self, dialogue: list[Unit]) -> Cost:
        """A reply has a marker before it once its steps have gone."""
        count = sum(
            [unit.kind == "reply" and self._units[unit.start - 1].kind == "step" for unit in dialogue]
        )
        return self._least(dialogue) + self._marker.scaled(count)

    def floor(self) -> Cost:
        """Returns what is left without the older dialogue and steps, with the newest exchange as it is."""
        newest = [message.cost for message in self._draft.kept_from(self.newest).values()]
        older = [unit for unit in self._pinned if unit.start < self.newest]
        return self._fixed + self._least(older) + total(newest)

    def recent(self, most: Cost) -> int:
        """Returns the place from which the steps fit in `most` as they are."""
        start, used = self.newest, Cost()
        for place, message in reversed(self._draft.kept.items()):
            unit = self._units[place]
            if place < self.newest and unit.kind != "system":
                used += message.cost
                if used.exceeds(most):
                    break
                if place == unit.start:
                    start = place
        return start

    def too_large(self, limits: Cost) -> list[Unit]:
        """Returns the newest exchange if it could not stay even beside its prompt alone."""
        least = self._preamble + self._least(self._live + self._newest)
        return self._newest if least.exceeds(limits) else []


def _without(units: list[Unit], others: list[Unit]) -> list[Unit]:
    unwanted = set(others)
    return [unit for unit in units if unit not in unwanted]
