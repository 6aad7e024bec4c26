"""What a draft may lose at one cut, and in which order: steps first, and the dialogue last."""

from collections.abc import Iterable

from fairlead.budget.cost import Cost, total
from fairlead.budget.draft import Draft
from fairlead.budget.history import History
from fairlead.budget.speakers import Says
from fairlead.budget.timeline import LONG_PROMPT, Timeline, Unit

_PROTECTED_TURNS = 3
# The dialogue is too large past the first share of the room that is free, and is then cut to the second.
_MOST_DIALOGUE, _DIALOGUE_AFTER_A_CUT = 1 / 2, 1 / 3


class Layout:
    def __init__(
        self, draft: Draft, history: History, timeline: Timeline, limits: Cost, fixed: Cost, marker: Cost
    ) -> None:
        """`fixed` is the cost of what stands outside the history, and `marker` that of one marker."""
        self._draft, self._history, self._timeline, self._marker = draft, history, timeline, marker
        turns, self.newest = timeline.turns, timeline.newest
        # The place from which turns are protected. A single turn has no protection.
        self.protected = draft.end
        if len(turns) > 1:
            self.protected = turns[-_PROTECTED_TURNS if len(turns) > _PROTECTED_TURNS else -1]
        units = list(dict.fromkeys([timeline.units[place] for place in draft.kept]))

        systems = [unit for unit in units if unit.kind == "system"]
        self._excess_systems = self._oldest_beyond(systems, limits.tokens // 2)
        excess = set(self._excess_systems)
        self._systems = [unit for unit in systems if unit not in excess]
        units = [unit for unit in units if unit.kind != "system"]
        # These never go. With no turn, what precedes the first reply stands in for its prompt.
        live = [timeline.units[turns[-1]]] if turns else self._before_the_first_reply(units)
        self._live = live
        self._standing = [unit for unit in self._opening(units, limits.tokens // 4) if unit not in live]
        pinned = {*live, *self._standing}
        self._newest = [unit for unit in units if unit.places[0] >= self.newest and unit not in pinned]
        older = [unit for unit in units if unit.places[0] < self.newest and unit not in pinned]
        self._fixed, self._pinned = fixed, [*live, *self._standing, *self._systems]

        # The newest prompt and the reply that it answers stay as long as they can fit at all.
        self._answered: list[Unit] = []
        for unit in reversed(timeline.question_and_prompt):
            if unit in older and not self._least([*self._pinned, *self._newest, unit], fixed).exceeds(limits):
                older.remove(unit)
                self._answered.insert(0, unit)
                self._pinned.append(unit)
        self._steps = [unit for unit in older if unit.kind == "step"]
        dialogue = [unit for unit in older if unit.kind != "step"]
        self._divide(dialogue, limits.minus(self._least(self._pinned, fixed)))

    def _before_the_first_reply(self, units: list[Unit]) -> list[Unit]:
        first_reply = self._timeline.first_reply
        return [unit for unit in units if first_reply is None or unit.places[0] < first_reply]

    def _opening(self, units: list[Unit], most: int) -> list[Unit]:
        """Agents put a project's instructions before the first reply. That text stays as far as it fits."""
        standing = []
        for unit in self._before_the_first_reply(units):
            most -= self._draft.least(unit.places).tokens
            # Results this early answer calls that the provider holds, and it will ask for them.
            if most <= 0 and not self._history.messages[unit.places[0]].facts.result_ids:
                break
            standing.append(unit)
        return standing

    def _oldest_beyond(self, systems: list[Unit], most: int) -> list[Unit]:
        """System messages stay, but an endless run of reminders must not crowd out the conversation."""
        old = [unit for unit in systems if unit.places[0] < min(self.protected, self.newest)]
        # A summary that the provider has sealed is all that is left of what came before it, so it goes last.
        sealed = [unit for unit in old if self._history.prices[unit.places[0]].says & Says.SEALED_SUMMARY][
            -1:
        ]
        excess, chosen = self._least(old).tokens - most, []
        for unit in [unit for unit in old if unit not in sealed] + sealed:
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
        used, is_full, staying = Cost(), False, list[Unit]()
        for unit in reversed(self._dialogue):
            cost = self._with_markers([unit])
            if not is_full and not used.plus(cost).exceeds(most):
                used = used.plus(cost)
                staying.append(unit)
            else:
                self._excess_dialogue.append(unit)
                # What is too large by itself must go whatever else does, so it takes nothing else along.
                is_full = is_full or not cost.exceeds(most)
        self._dialogue = staying[::-1]
        self._excess_dialogue.reverse()
        self._excess_dialogue.sort(key=lambda unit: not self._least([unit]).exceeds(most))

    def _least(self, units: Iterable[Unit], beside: Cost | None = None) -> Cost:
        least = self._draft.least([place for unit in units for place in unit.places])
        return least.plus(beside) if beside else least

    def _with_markers(self, dialogue: list[Unit]) -> Cost:
        """A reply has a marker before it once its steps have gone."""
        units = self._timeline.units
        count = sum([unit.kind == "reply" and units[unit.places[0] - 1].kind == "step" for unit in dialogue])
        return self._least(dialogue, self._marker.scaled(count))

    def floor(self) -> Cost:
        """Returns what is left without the older dialogue and steps, with the newest exchange as it is."""
        newest = [message.cost for place, message in self._draft.kept.items() if place >= self.newest]
        older = [unit for unit in self._pinned if unit.places[0] < self.newest]
        return total([self._least(older, self._fixed), *newest])

    def too_large(self, limits: Cost) -> list[Unit]:
        """Returns the newest exchange if it could not stay even beside its prompt alone."""
        least = self._least([*self._live, *self._newest], self._fixed.minus(self._marker.scaled(2)))
        return self._newest if least.exceeds(limits) else []

    def dialogue(self) -> Cost:
        """Returns the cost of the older dialogue that is to stay."""
        return self._with_markers(self._dialogue)

    def droppable(self, before: int) -> list[Unit]:
        units = (*self._excess_systems, *self._steps, *self._excess_dialogue)
        return [unit for unit in units if unit.places[0] < before]

    def older(self) -> list[Unit]:
        """Returns all that may go so that the newest exchange fits."""
        return [*self.droppable(self.newest), *self._dialogue]

    def last_resorts(self) -> list[Unit]:
        """Returns what goes only when the request would otherwise be unfittable."""
        return [*self.older(), *self._standing, *self._systems, *self._answered, *self._newest]
