"""Fits a history to its limits in a way that keeps the provider's prompt cache.

A ladder that cuts just enough moves the cut on every request. So the fold replays the conversation: at each
point where a request ended, if the history as shrunk so far is over a limit, it is cut to the low-water
mark. The result depends on the history and the settings alone, so replicas agree with nothing shared. The
checkpoints only save replaying. Only the last cut's markers and digest are sent, so only those are written.
"""

from dataclasses import replace
from typing import NamedTuple

from fairlead.budget.cost import Cost, cost_of_room, total
from fairlead.budget.draft import Draft
from fairlead.budget.history import History
from fairlead.budget.ladder import Ladder
from fairlead.budget.markers import Marker, Notes
from fairlead.budget.settings import ShrinkSettings
from fairlead.budget.speakers import Says

# The preamble counts in whole steps of this share of a limit, so a small change to it moves no cut.
PREAMBLE_STEPS = 32
# The newest cut may rest on a message whose cache mark is about to move, so the one before is kept too.
_CHECKPOINTS_KEPT = 2


class Checkpoint(NamedTuple):
    """The plan right after a cut, with its notes if they have been written."""

    draft: Draft
    notes: Notes | None = None


class Folded(NamedTuple):
    draft: Draft
    markers: dict[int, Marker]
    # How many messages the history had at the newest cut.
    last_cut: int
    checkpoints: list[Checkpoint]


def fold(history: History, fixed: Cost, settings: ShrinkSettings, resume: Checkpoint | None) -> Folded:
    """`fixed` is the cost of what stands outside the history. `resume` must be of this history's start."""
    length = len(history.messages)
    # A summary replaces the history, so no later request could use the cache. It gets all that fits.
    is_for_summary = _asks_for_a_summary(history)
    if is_for_summary:
        settings, resume = replace(settings, low_water=1), None
    ladder, made = Ladder(history, settings, fixed), list[Checkpoint]()
    newest = resume or Checkpoint(Draft(fixed), Notes({}, {}))
    draft, is_lasting = newest.draft.copy(), True
    running = draft.total
    for end in range(draft.end + 1, length + 1):
        running = running.plus(history.prices[end - 1].cost)
        if not (history.ends_a_request(end) and running.exceeds(settings.limits)):
            continue
        draft.extend(history, end)
        # A replay would make no such cut, so no later request may resume from it.
        is_lasting = not is_for_summary and not _is_hopeless(draft, history, fixed, settings.limits)
        if is_lasting or end == length:
            ladder.cut(draft)
            running, newest = draft.total, Checkpoint(draft.copy())
        if is_lasting:
            made = [*made, newest][-_CHECKPOINTS_KEPT:]

    notes = newest.notes or ladder.write(newest.draft)
    if not newest.notes and (is_lasting or newest.draft.end < length):
        made = [*made[:-1], Checkpoint(newest.draft, notes)]
    draft.extend(history, length)
    for place, message in notes.carriers.items():
        draft.put(place, message)
    reserved = draft.for_markers.plus(cost_of_room(draft.for_digest))
    draft.total = total([draft.total.minus(reserved), *[marker.cost for marker in notes.markers.values()]])
    return Folded(draft, notes.markers, newest.draft.end, made)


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
    least = fixed if prompt is None else fixed.plus(draft.least([prompt]))
    return least.exceeds(limits.plus(limits.scaled(1 / PREAMBLE_STEPS)))
