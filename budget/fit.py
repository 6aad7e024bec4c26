"""The ladder's front door: a history and its limits in, a history that fits and a report out."""

from dataclasses import dataclass
from itertools import accumulate

from fairlead.budget.cost import UNLIMITED, Cost, total
from fairlead.budget.draft import Draft, entries_of
from fairlead.budget.fold import PREAMBLE_STEPS, Account, Fold, Lineage
from fairlead.budget.ladder import Terms
from fairlead.budget.report import LadderReport, RungReport, Unfittable
from fairlead.budget.rungs import REPORTED
from fairlead.budget.rungs.void_reasoning import void_reasoning
from fairlead.sanitizers.changes import Change
from fairlead.sanitizers.parts import Compaction
from fairlead.sanitizers.view import Message


@dataclass(frozen=True, slots=True)
class Fit:
    before: Cost
    after: Cost
    # None if the history goes as it is.
    messages: list[Message] | None = None
    changes: tuple[Change, ...] = ()
    report: LadderReport | None = None
    # Set if it is still over a limit. `messages` is then the best that could be done.
    unfittable: Unfittable | None = None


def fit(
    messages: list[Message],
    preamble: Cost,
    terms: Terms,
    lineage: Lineage,
    muted_at: int = 0,
    quick: bool = False,
) -> Fit:
    """`preamble` is the cost of the system prompt and the tools.

    The reasoning in the first `muted_at` messages is known to be void. In a history that is being cut, no
    reasoning is sent until the next cut after them, so that replicas agree on what they send. If `quick`,
    raises `WouldBlock` rather than replay a long history.
    """
    costs, limits = terms.meter.messages(messages), terms.limits
    before = total(costs).plus(preamble)
    if not before.exceeds(limits) or _fits_since_compaction(messages, costs, before, limits):
        return _muted(messages, costs, before, terms, muted_at) if muted_at else Fit(before, before)

    lead = next((index for index, message in enumerate(messages) if message.role != "system"), len(messages))
    fixed = preamble.plus(total(costs[:lead]))
    rounded = fixed._replace(
        tokens=_round_up(fixed.tokens, limits.tokens), bytes=_round_up(fixed.bytes, limits.bytes)
    )
    fold = Fold(messages[lead:], costs[lead:], rounded, terms)
    fold.run(lineage, quick)

    draft, account = fold.draft, fold.account
    if terms.binds_reasoning:
        if muted_at >= lead + fold.last_cut:
            void_reasoning(draft, UNLIMITED, terms.meter)
        else:
            # Rounding may put the first cut before the request that was in fact shrunk first.
            void_reasoning(draft, _first_overflow(costs[lead:], fixed, limits), terms.meter)
        account = account.plus(draft.savings) if draft.savings else account
    after = draft.total.minus(rounded).plus(fixed)
    if not account.changes:
        return Fit(before, before, unfittable=_unfittable(before, limits))
    kept = messages[:lead] + [entry.message for entry in draft.entries]
    return Fit(
        before,
        after,
        kept,
        account.changes,
        _report(before, after, account, limits),
        _unfittable(after, limits),
    )


def _muted(messages: list[Message], costs: list[Cost], whole: Cost, terms: Terms, muted_at: int) -> Fit:
    draft = Draft(entries_of(messages, costs, range(len(messages))), whole)
    void_reasoning(draft, muted_at, terms.meter)
    changes = tuple(saving.change for saving in draft.savings)
    return Fit(whole, draft.total, [entry.message for entry in draft.entries] if changes else None, changes)


def _round_up(size: int, limit: int) -> int:
    step = max(1, limit // PREAMBLE_STEPS)
    return 0 if limit == UNLIMITED else -(-size // step) * step


def _fits_since_compaction(messages: list[Message], costs: list[Cost], whole: Cost, limits: Cost) -> bool:
    """The provider ignores what precedes its own compaction block, though the bytes must still reach it."""
    for index in range(len(messages) - 1, -1, -1):
        first = messages[index].parts[0] if messages[index].parts else None
        if isinstance(first, Compaction) and first.resets and not first.foreign:
            return not whole.minus(Cost(tokens=total(costs[:index]).tokens)).exceeds(limits)
    return False


def _first_overflow(costs: list[Cost], fixed: Cost, limits: Cost) -> int:
    """How many messages the history held when it was first over a limit."""
    running = accumulate(costs, Cost.plus, initial=fixed)
    return next((count for count, cost in enumerate(running) if cost.exceeds(limits)), len(costs))


def _unfittable(after: Cost, limits: Cost) -> Unfittable | None:
    if after.tokens > limits.tokens:
        return Unfittable(after.tokens, limits.tokens)
    return Unfittable(after.bytes, limits.bytes, "bytes") if after.bytes > limits.bytes else None


def _report(before: Cost, after: Cost, account: Account, limits: Cost) -> LadderReport:
    rungs = tuple(
        RungReport(name, count, saved.tokens, saved.bytes)
        for name, (count, saved) in zip(REPORTED, account.rungs, strict=True)
    )
    budget = None if limits.tokens == UNLIMITED else limits.tokens
    return LadderReport(budget, before.tokens, after.tokens, before.bytes, after.bytes, account.lifted, rungs)
