"""Fits a history to its limits in a way that keeps the provider's prompt cache.

A ladder that cuts just enough moves the cut on every request. So this replays the conversation: at each
point where a request ended, if the history as shrunk so far is over a limit, it is cut to the low-water
mark. The result depends on the history and the terms alone, so replicas agree with nothing shared. The
checkpoints only save replaying.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from fairlead.budget.cost import UNLIMITED, Cost, total
from fairlead.budget.draft import Draft, Entry, Past, Saving, kind_of
from fairlead.budget.ladder import Ladder, Terms
from fairlead.budget.layout import text_cost
from fairlead.budget.report import LadderReport, RungReport, Unfittable
from fairlead.budget.rungs import REPORTED
from fairlead.budget.rungs.void_reasoning import void_reasoning
from fairlead.sanitizers.changes import Change
from fairlead.sanitizers.effort import WouldBlock
from fairlead.sanitizers.memo import Memo
from fairlead.sanitizers.parts import Compaction
from fairlead.sanitizers.view import Message

# The preamble counts in whole steps of this share of a limit, so a small change to it moves no cut.
_PREAMBLE_STEPS = 32
_CHECKPOINTS_KEPT = 3
_QUICK_MESSAGES = 300


@dataclass(frozen=True, slots=True)
class Fit:
    before: Cost
    after: Cost
    # None if the history fits as it is.
    messages: list[Message] | None = None
    changes: tuple[Change, ...] = ()
    report: LadderReport | None = None
    # Set if it is still over a limit. `messages` is then the best that could be done.
    unfittable: Unfittable | None = None


class Lineage(NamedTuple):
    """How the fold knows a conversation again."""

    name: Hashable
    key_of: Callable[[Message], Hashable]


class _Account(NamedTuple):
    """What all cuts so far have done."""

    changes: tuple[Change, ...] = ()
    rungs: tuple[tuple[int, Cost], ...] = ((0, Cost()),) * len(REPORTED)
    lifted: bool = False

    def plus(self, savings: list[Saving], lifted: bool = False) -> "_Account":
        rungs = []
        for name, (count, saved) in zip(REPORTED, self.rungs, strict=True):
            costs = [saving.cost for saving in savings if saving.rung == name]
            rungs.append((count + len(costs), total([saved, *costs])))
        changes = self.changes + tuple(saving.change for saving in savings)
        return _Account(changes, tuple(rungs), self.lifted or lifted)


class _Checkpoint(NamedTuple):
    """The state right after a cut, and the keys of the messages that led to it."""

    keys: list[Hashable]
    entries: list[Entry]
    total: Cost
    past: Past
    account: _Account


_checkpoints: Memo[list[_Checkpoint]] = Memo(96 << 20)


def fit(
    messages: list[Message],
    preamble: Cost,
    terms: Terms,
    lineage: Lineage,
    muted_at: int = -1,
    quick: bool = False,
) -> Fit:
    """`preamble` is the cost of the system prompt and the tools.

    No reasoning is sent until the first cut past `muted_at` messages. If `quick`, raises `WouldBlock`
    rather than replay a long history.
    """
    costs = terms.meter.messages(messages)
    before = total(costs).plus(preamble)
    if not before.exceeds(terms.limits) or _fits_since_compaction(messages, costs, before, terms.limits):
        return Fit(before, before)

    lead = next((index for index, message in enumerate(messages) if message.role != "system"), len(messages))
    fixed = preamble.plus(total(costs[:lead]))
    limits = terms.limits
    rounded = fixed._replace(
        tokens=_round_up(fixed.tokens, limits.tokens), bytes=_round_up(fixed.bytes, limits.bytes)
    )
    fold = _Fold(messages[lead:], costs[lead:], rounded, terms)
    fold.run(lineage, quick)

    draft, account = fold.draft, fold.account
    if terms.binds_reasoning:
        # Rounding may put the first cut before the request that was in fact shrunk first.
        muted = muted_at >= 0 and fold.last_cut + lead <= muted_at
        void_reasoning(
            draft,
            UNLIMITED if muted else _first_overflow(messages[lead:], costs[lead:], fixed, terms),
            terms.meter,
        )
        account = account.plus(draft.savings) if draft.savings else account
    after = draft.total.minus(rounded).plus(fixed)
    unfittable = _unfittable(after, terms.limits)
    if not account.changes:
        return Fit(before, before, unfittable=unfittable)
    kept = messages[:lead] + [entry.message for entry in draft.entries]
    return Fit(before, after, kept, account.changes, _report(before, after, account, terms), unfittable)


class _Fold:
    def __init__(self, messages: list[Message], costs: list[Cost], fixed: Cost, terms: Terms) -> None:
        self._messages, self._costs, self._fixed, self._terms = messages, costs, fixed, terms
        self.draft, self.account, self.last_cut = Draft([], fixed), _Account(), 0
        first_reply = next(
            (index for index, message in enumerate(messages) if message.role == "assistant"), UNLIMITED
        )
        self._ladder = Ladder(terms, first_reply)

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
                if end == len(messages) or not self._is_hopeless():
                    made = [*made[1 - _CHECKPOINTS_KEPT :], self._cut(end)]
                    running = self.draft.total
        self._add(added, len(messages))
        kept = [each._replace(keys=keys[: len(each.keys)]) for each in made if each]
        # A checkpoint keeps the originals of what it cut alive.
        _checkpoints.put(name, kept, sum(cost.bytes for cost in costs) + 1500 * len(costs))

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
            messages[end].role == "assistant" and messages[end - 1].role != "assistant"
        )

    def _add(self, start: int, end: int) -> None:
        messages, costs = self._messages, self._costs
        for place in range(start, end):
            message = messages[place]
            kind = kind_of(message, messages[place - 1] if place else None)
            self.draft.entries.append(Entry(message, costs[place], place, kind, message))
        self.draft.total = self.draft.total.plus(total(costs[start:end]))

    def _is_hopeless(self) -> bool:
        """A past prompt that could not fit is no reason to lose what came before it."""
        prompt = next((entry for entry in reversed(self.draft.entries) if entry.kind == "prompt"), None)
        least = self._fixed.plus(text_cost(prompt, self._terms.meter)) if prompt else self._fixed
        return any(
            size > limit + limit // _PREAMBLE_STEPS
            for size, limit in zip(least, self._terms.limits, strict=True)
        )

    def _cut(self, end: int) -> _Checkpoint:
        draft, lifted = self._ladder.cut(self.draft)
        self.account, self.last_cut = self.account.plus(draft.savings, lifted), end
        self.draft = Draft(draft.entries, draft.total, draft.past)
        return _Checkpoint([None] * end, list(draft.entries), draft.total, draft.past, self.account)


def _round_up(size: int, limit: int) -> int:
    step = max(1, limit // _PREAMBLE_STEPS)
    return 0 if limit == UNLIMITED else -(-size // step) * step


def _fits_since_compaction(messages: list[Message], costs: list[Cost], whole: Cost, limits: Cost) -> bool:
    """The provider ignores what precedes its own compaction block, though the bytes must still reach it."""
    for index in range(len(messages) - 1, -1, -1):
        first = messages[index].parts[0] if messages[index].parts else None
        if isinstance(first, Compaction) and first.resets and not first.foreign:
            return not whole.minus(Cost(tokens=total(costs[:index]).tokens)).exceeds(limits)
    return False


def _first_overflow(messages: list[Message], costs: list[Cost], fixed: Cost, terms: Terms) -> int:
    """How many messages the history could hold before it was over a limit."""
    for index, running in enumerate(accumulate(costs, Cost.plus, initial=fixed)):
        if running.exceeds(terms.limits):
            return index
    return len(messages)


def _unfittable(after: Cost, limits: Cost) -> Unfittable | None:
    if after.tokens > limits.tokens:
        return Unfittable(after.tokens, limits.tokens)
    return Unfittable(after.bytes, limits.bytes, "bytes") if after.bytes > limits.bytes else None


def _report(before: Cost, after: Cost, account: _Account, terms: Terms) -> LadderReport:
    rungs = tuple(
        RungReport(name, count, saved.tokens, saved.bytes)
        for name, (count, saved) in zip(REPORTED, account.rungs, strict=True)
    )
    budget = None if terms.limits.tokens == UNLIMITED else terms.limits.tokens
    return LadderReport(budget, before.tokens, after.tokens, before.bytes, after.bytes, account.lifted, rungs)
