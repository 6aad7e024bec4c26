"""Fits a history to its limits in a way that keeps the provider's prompt cache.

A ladder that cuts just enough moves the cut on every request. So this replays the conversation: at each
point where a request ended, if the history as shrunk so far is over a limit, it is cut to the low-water
mark. The result depends on the history and the terms alone, so replicas agree with nothing shared. The
checkpoints only save replaying.
"""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from fairlead.budget.cost import UNLIMITED, Cost, total
from fairlead.budget.draft import Draft, Entry, Past, Saving, entries_of
from fairlead.budget.ladder import Ladder, Terms
from fairlead.budget.layout import awaits_a_result, text_cost
from fairlead.budget.rungs import REPORTED
from fairlead.sanitizers.changes import Change
from fairlead.sanitizers.effort import WouldBlock
from fairlead.sanitizers.memo import Memo
from fairlead.sanitizers.view import Message

# The preamble counts in whole steps of this share of a limit, so a small change to it moves no cut.
PREAMBLE_STEPS = 32
_CHECKPOINTS_KEPT = 3
_QUICK_MESSAGES = 300
# Roughly what a change and its placeholder take.
_CHANGE_WEIGHT = 1500


class Lineage(NamedTuple):
    """How the fold knows a conversation again."""

    name: Hashable
    key_of: Callable[[Message], Hashable]
    # The memory that its messages take. A checkpoint keeps them alive, even those that it cut.
    weigh: Callable[[], int]


class Account(NamedTuple):
    """What all cuts so far have done."""

    changes: tuple[Change, ...] = ()
    rungs: tuple[tuple[int, Cost], ...] = ((0, Cost()),) * len(REPORTED)
    lifted: bool = False

    def plus(self, savings: list[Saving], lifted: bool = False) -> "Account":
        rungs = []
        for name, (count, saved) in zip(REPORTED, self.rungs, strict=True):
            costs = [saving.cost for saving in savings if saving.rung == name]
            rungs.append((count + len(costs), total([saved, *costs])))
        changes = self.changes + tuple(saving.change for saving in savings)
        return Account(changes, tuple(rungs), self.lifted or lifted)


class _Checkpoint(NamedTuple):
    """The state right after a cut, and the keys of the messages that led to it."""

    keys: list[Hashable]
    entries: list[Entry]
    total: Cost
    past: Past
    account: Account


_checkpoints: Memo[list[_Checkpoint]] = Memo(128 << 20)


class Fold:
    def __init__(self, messages: list[Message], costs: list[Cost], fixed: Cost, terms: Terms) -> None:
        self._messages, self._costs, self._fixed, self._terms = messages, costs, fixed, terms
        self.draft, self.account, self.last_cut = Draft([], fixed), Account(), 0
        first_reply = next(
            (index for index, message in enumerate(messages) if message.role == "assistant"), UNLIMITED
        )
        self._ladder, self._waits = Ladder(terms, fixed, first_reply), awaits_a_result(messages)

    def run(self, lineage: Lineage, quick: bool) -> None:
        messages, costs, limits = self._messages, self._costs, self._terms.limits
        keys = [message.digest or lineage.key_of(message) for message in messages]
        name = (lineage.name, self._terms, self._fixed)
        known = _checkpoints.get(name) or []
        made = [self._resume(known, keys)]
        start = added = self.last_cut
        # Until a limit is passed, the messages can be added in one go.
        if not self.draft.total.plus(total(costs[start:])).exceeds(limits):
            self._add(start, len(messages))
            return
        if quick and len(messages) - start > _QUICK_MESSAGES:
            raise WouldBlock
        running = self.draft.total
        for end in range(start + 1, len(messages) + 1):
            running = running.plus(costs[end - 1])
            if self._ends_a_request(end) and running.exceeds(limits):
                self._add(added, end)
                added = end
                if not self._is_hopeless():
                    made = [*made[1 - _CHECKPOINTS_KEPT :], self._cut(end)]
                    running = self.draft.total
                elif end == len(messages):
                    # A replay would not make this cut, so no later request may resume from it.
                    self._cut(end)
        self._add(added, len(messages))
        kept = [each._replace(keys=keys[: len(each.keys)]) for each in made if each]
        _checkpoints.put(name, kept, lineage.weigh() + _CHANGE_WEIGHT * len(self.account.changes))

    def _resume(self, known: list[_Checkpoint], keys: list[Hashable]) -> _Checkpoint | None:
        for checkpoint in reversed(known):
            end = len(checkpoint.keys)
            if keys[:end] == checkpoint.keys and self._ends_a_request(end):
                self.draft = Draft(list(checkpoint.entries), checkpoint.total, checkpoint.past)
                self.account, self.last_cut = checkpoint.account, end
                return checkpoint
        return None

    def _ends_a_request(self, end: int) -> bool:
        messages = self._messages
        return end == len(messages) or (
            messages[end].role == "assistant"
            and messages[end - 1].role != "assistant"
            and not self._waits[end]
        )

    def _add(self, start: int, end: int) -> None:
        self.draft.entries += entries_of(self._messages, self._costs, range(start, end))
        self.draft.total = self.draft.total.plus(total(self._costs[start:end]))

    def _is_hopeless(self) -> bool:
        """A past prompt that could not fit is no reason to lose what came before it."""
        prompt = next((entry for entry in reversed(self.draft.entries) if entry.kind == "prompt"), None)
        least = self._fixed.plus(text_cost(prompt, self._terms.meter)) if prompt else self._fixed
        return any(
            size > limit + limit // PREAMBLE_STEPS
            for size, limit in zip(least, self._terms.limits, strict=True)
        )

    def _cut(self, end: int) -> _Checkpoint:
        draft, lifted = self._ladder.cut(self.draft)
        self.account, self.last_cut = self.account.plus(draft.savings, lifted), end
        self.draft = Draft(draft.entries, draft.total, draft.past)
        return _Checkpoint([None] * end, list(draft.entries), draft.total, draft.past, self.account)
