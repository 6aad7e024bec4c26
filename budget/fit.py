"""The ladder's front door: a priced history and its limits in, a plan and a report out."""

from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate
from operator import attrgetter

from msgspec.structs import replace

from fairlead.budget.cost import UNLIMITED, Cost, room_under, total
from fairlead.budget.draft import Draft
from fairlead.budget.fold import PREAMBLE_STEPS, Folded
from fairlead.budget.history import History, Lookups
from fairlead.budget.markers import Marker
from fairlead.budget.prices import Price
from fairlead.budget.report import LadderReport, RungReport, Unfittable
from fairlead.budget.rungs import DROPS, REPORTED
from fairlead.budget.settings import ShrinkSettings
from fairlead.budget.stubs import find_stubs, priced_as_restored, settle_stubs
from fairlead.sanitizers.model.message import Has, Message

# It gives what `fold` gives for a history and a fixed cost, from a checkpoint if it has one.
Fold = Callable[[History, Cost], Folded]


@dataclass(frozen=True, slots=True)
class Fit:
    before: Cost
    after: Cost
    # The plan for all but the first `lead` messages, which stay as they are. None if nothing is to be cut.
    draft: Draft | None = None
    lead: int = 0
    report: LadderReport | None = None
    # Set if it is still over a limit. The plan is then the best that could be done.
    unfittable: Unfittable | None = None
    # Each by the place of the message that it stands before.
    markers: dict[int, Marker] = field(default_factory=dict)


def fit(
    messages: list[Message],
    prices: list[Price],
    preamble: Cost,
    settings: ShrinkSettings,
    void_before: int,
    fold: Fold,
    lookups: Lookups,
) -> Fit:
    """`preamble` is the cost of the system prompt and the tools.

    The reasoning in the first `void_before` messages is known to be void. In a history that is being cut,
    no reasoning is sent until the next cut after them, so that replicas agree on what they send.
    """
    costs, limits = [price.cost for price in prices], settings.limits
    before = total(costs).plus(preamble)
    if not before.exceeds(limits) or _fits_since_compaction(messages, costs, before, limits):
        if not void_before:
            return Fit(before, before)
        draft = Draft(preamble)
        draft.extend(History(messages, prices, lookups), len(messages))
        draft.void_reasoning(void_before)
        return Fit(before, draft.total, draft)

    lead = next((index for index, message in enumerate(messages) if message.role != "system"), len(messages))
    fixed = preamble.plus(total(costs[:lead]))
    rounded = replace(
        fixed, tokens=_round_up(fixed.tokens, limits.tokens), bytes=_round_up(fixed.bytes, limits.bytes)
    )
    history = History(messages[lead:], prices[lead:], lookups)
    stubs = find_stubs(history, settings.meter, room_under(limits, rounded) // 2)
    draft, markers, last_cut, _ = fold(priced_as_restored(history, stubs) if stubs else history, rounded)
    if stubs:
        settle_stubs(draft, history, stubs)
    if settings.binds_reasoning:
        # Rounding may put the first cut before the request that was in fact shrunk first.
        is_all_void = void_before >= lead + last_cut
        draft.void_reasoning(
            UNLIMITED if is_all_void else _first_overflow(costs[lead:], fixed, before, limits)
        )
    if not draft.dropped and not any(message.cuts for message in draft.kept.values()):
        return Fit(before, before, unfittable=_unfittable(before, limits))
    after = draft.total.minus(rounded).plus(fixed)
    report = _report(before, after, draft, limits)
    return Fit(before, after, draft, lead, report, _unfittable(after, limits), markers)


def _round_up(size: int, limit: int) -> int:
    step = max(1, limit // PREAMBLE_STEPS)
    return 0 if limit == UNLIMITED else -(-size // step) * step


def _fits_since_compaction(messages: list[Message], costs: list[Cost], whole: Cost, limits: Cost) -> bool:
    """The provider ignores what precedes its own compaction block, though the bytes must still reach it."""
    resets = [index for index, message in enumerate(messages) if message.facts.kinds & Has.RESET]
    return bool(resets) and not whole.minus(Cost(tokens=total(costs[: resets[-1]]).tokens)).exceeds(limits)


def _first_overflow(costs: list[Cost], fixed: Cost, whole: Cost, limits: Cost) -> int:
    """How many messages the history held when it was first over a limit."""
    firsts = [len(costs)]
    for name, size, limit in zip(Cost.__struct_fields__, whole, limits, strict=True):
        if size > limit:
            sizes = map(attrgetter(name), [fixed, *costs])
            firsts.append(bisect(list(accumulate(sizes)), limit))
    return min(firsts)


def _unfittable(after: Cost, limits: Cost) -> Unfittable | None:
    if after.tokens > limits.tokens:
        return Unfittable(after.tokens, limits.tokens)
    return Unfittable(after.bytes, limits.bytes, "bytes") if after.bytes > limits.bytes else None


def _report(before: Cost, after: Cost, draft: Draft, limits: Cost) -> LadderReport:
    """A dropped message counts whole for the rung that dropped it, whatever was planned for it before."""
    savings: dict[str, list[Cost]] = {name: [] for name in REPORTED}
    for message in draft.kept.values():
        for cut in message.cuts:
            savings[cut.rung].append(cut.saving)
    for run in draft.dropped:
        savings[run.rung].append(run.cost)
    saved = {name: total(costs) for name, costs in savings.items()}
    if draft.dropped:
        # The markers and the digest count against the rung that dropped most.
        largest = max(DROPS, key=lambda name: saved[name].tokens)
        saved[largest] = saved[largest].plus(before.minus(after).minus(total(saved.values())))
    rungs = tuple(
        RungReport(name, len(savings[name]), cost.tokens, cost.bytes) for name, cost in saved.items()
    )
    budget = None if limits.tokens == UNLIMITED else limits.tokens
    return LadderReport(budget, before.tokens, after.tokens, before.bytes, after.bytes, draft.lifted, rungs)
