"""Fits a priced history to its limits, in a way that keeps the provider's prompt cache.

A ladder that cuts just enough moves the cut on every request. So the fold replays the conversation: at each
point where a request ended, if the history as shrunk so far is over a limit, it is cut to the low-water
mark. The result depends on the history and the settings alone, so replicas agree with nothing shared. The
checkpoints only save replaying. Only the last cut's markers and digest are sent, so only those are written.
"""

import dataclasses
from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

from msgspec.structs import replace

from fairlead.budget.cost import UNLIMITED, Cost, room_under, total
from fairlead.budget.draft import Draft
from fairlead.budget.history import History
from fairlead.budget.ladder import Ladder
from fairlead.budget.report import LadderReport, RungReport, Unfittable
from fairlead.budget.rungs import DROPS, REPORTED
from fairlead.budget.settings import ShrinkSettings
from fairlead.budget.speakers import Says
from fairlead.budget.stubs import price_stubs, settle_stubs
from fairlead.sanitizers.model.message import Has, Message

# The preamble counts in whole steps of this share of a limit, so a small change to it moves no cut.
_PREAMBLE_STEPS = 32
# The newest cut may rest on a message whose cache mark is about to move, so the one before is kept too.
_CHECKPOINTS_KEPT = 2


class Fit(NamedTuple):
    before: Cost
    after: Cost
    # The plan for all but the first `lead` messages, which stay as they are. None if nothing is to be cut.
    draft: Draft | None = None
    lead: int = 0
    report: LadderReport | None = None
    # Set if it is still over a limit. The plan is then the best that could be done.
    unfittable: Unfittable | None = None


def fit(
    history: History,
    preamble: Cost,
    settings: ShrinkSettings,
    void_before: int,
    fold_from_checkpoint: Callable[[History, Cost], Draft],
) -> Fit:
    """`preamble` is the cost of the system prompt and the tools.

    The reasoning in the first `void_before` messages is known to be void. In a history that is being cut,
    no reasoning is sent until the next cut after them, so that replicas agree on what they send.
    """
    messages, costs, limits = history.messages, [price.cost for price in history.prices], settings.limits
    before = total(costs) + preamble
    if not (before - _ignored(messages, costs)).exceeds(limits):
        if not void_before:
            return Fit(before, before)
        draft = Draft(preamble)
        draft.extend(history, len(messages))
        draft.void_reasoning(history, void_before)
        return Fit(before, draft.cost, draft)

    lead = next((index for index, message in enumerate(messages) if message.role != "system"), len(messages))
    fixed = preamble + total(costs[:lead])
    rounded = replace(
        fixed, tokens=_round_up(fixed.tokens, limits.tokens), bytes=_round_up(fixed.bytes, limits.bytes)
    )
    history = history.after(lead)
    stubs = price_stubs(history, settings.meter, room_under(limits, rounded) // 2)
    draft = fold_from_checkpoint(history, rounded)
    settle_stubs(draft, stubs)
    if settings.binds_reasoning:
        # Each cut has voided all before it. But rounding may put the first cut before the first overflow.
        last_cut = lead + draft.voided
        end = UNLIMITED if void_before >= last_cut else _first_overflow(costs, before, last_cut, limits)
        draft.void_reasoning(history, end - lead)
    if not draft.dropped and not any(message.cuts for message in draft.kept.values()):
        return Fit(before, before, unfittable=_unfittable(before, limits))
    after = draft.cost - rounded + fixed + total(marker.cost for marker in draft.notes.markers.values())
    return Fit(before, after, draft, lead, _report(before, after, draft, limits), _unfittable(after, limits))


def fold(
    history: History, fixed: Cost, settings: ShrinkSettings, resume: Draft | None
) -> tuple[Draft, list[Draft]]:
    """Returns the plan, and checkpoints: drafts as a cut left them, from which a later request may `resume`.

    `fixed` is the cost of what stands outside the history.
    """
    # A summary replaces the history, so no later request could use the cache. It gets all that fits.
    is_for_summary = _asks_for_a_summary(history)
    if is_for_summary:
        settings, resume = dataclasses.replace(settings, low_water=1), None
    length, limits = len(history.messages), settings.limits
    ladder = Ladder(history, settings, fixed)
    draft = resume.copy() if resume else Draft(fixed)
    newest, running = draft.copy(), draft.total
    checkpoints = [newest] if newest.needs_notes else []
    for end, price in enumerate(history.prices[draft.end :], draft.end + 1):
        running += price.cost
        if not (running.exceeds(limits) and history.ends_a_request(end)):
            continue
        draft.extend(history, end)
        # A replay would make no such cut, so no later request may resume from it.
        is_lasting = not is_for_summary and not _is_hopeless(draft, history, fixed, limits)
        if is_lasting or end == length:
            ladder.cut(draft)
            newest, running = draft.copy(), draft.total
        if is_lasting:
            checkpoints = [*checkpoints, newest][-_CHECKPOINTS_KEPT:]

    if newest.needs_notes:
        ladder.write_notes(newest)
    draft.extend(history, length)
    draft.notes = newest.notes
    draft.take(draft.notes.carriers)
    return draft, checkpoints


def _asks_for_a_summary(history: History) -> bool:
    for message, price in zip(reversed(history.messages), reversed(history.prices), strict=True):
        if price.says & Says.SUMMARY_REQUEST:
            return True
        if message.role == "assistant":
            break
    return False


def _is_hopeless(draft: Draft, history: History, fixed: Cost, limits: Cost) -> bool:
    """A past prompt that could not fit is no reason to lose what came before it."""
    prompt = next(filter(history.starts_a_turn, reversed(draft.kept)), None)
    least = fixed if prompt is None else fixed + draft.least([prompt])
    return least.exceeds(limits + limits.scaled(1 / _PREAMBLE_STEPS))


def _round_up(size: int, limit: int) -> int:
    step = max(1, limit // _PREAMBLE_STEPS)
    return 0 if limit == UNLIMITED else -(-size // step) * step


def _ignored(messages: list[Message], costs: list[Cost]) -> Cost:
    """The provider ignores what precedes its own compaction block, though the bytes must still reach it."""
    resets = [index for index, message in enumerate(messages) if message.facts.kinds & Has.RESET]
    return Cost(tokens=total(costs[: max(resets, default=0)]).tokens)


def _first_overflow(costs: list[Cost], whole: Cost, start: int, limits: Cost) -> int:
    """Returns how many messages the history held, from `start` on, when it was first over a limit."""
    sizes = accumulate(costs[start:], initial=whole - total(costs[start:]))
    return next(end for end, size in enumerate(sizes, start) if size.exceeds(limits))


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
        saved[largest] += before - after - total(saved.values())
    rungs = tuple(
        RungReport(name, len(savings[name]), cost.tokens, cost.bytes) for name, cost in saved.items()
    )
    budget = None if limits.tokens == UNLIMITED else limits.tokens
    return LadderReport(budget, before.tokens, after.tokens, before.bytes, after.bytes, draft.lifted, rungs)
