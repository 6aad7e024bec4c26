"""The notes that stand where messages were dropped, and the place of the digest among them.

A marker stands before each reply whose steps are gone, so that the model does not take it for a reply that
was made without any work. Every other gap shares one marker, at the last of them.
"""

from bisect import bisect
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from fairlead.budget.cost import Cost
from fairlead.budget.digest import Digest
from fairlead.budget.draft import Draft, PlannedMessage
from fairlead.budget.history import History
from fairlead.budget.meter import Meter
from fairlead.budget.rungs import CLEAR_ATTACHMENTS, CLEAR_OUTPUTS, DROP_TURNS, TRIM_OUTPUTS
from fairlead.budget.timeline import Timeline
from fairlead.sanitizers.jsonio import Json
from fairlead.sanitizers.model import notes

_STEPS_GONE = "earlier steps of this turn were removed to make room"
_TURNS_GONE = "earlier turns were removed to make room"
_REPLIES_GONE = "earlier replies, to the prompts above, were removed to make room"
_DIGEST_FOLLOWS = notes.note(
    "earlier steps left these notes, which include your work so far on the prompts below"
)
_DEAREST_REF = "0a1b2c3d4e5f"
_WRAPPING_BYTES = 80


class Marker(NamedTuple):
    """A message of ours, which says what was dropped."""

    text: str
    cache_mark: Json
    cost: Cost


class Notes(NamedTuple):
    """All that we write into one request."""

    # Each by the place of the message that it stands before.
    markers: dict[int, Marker]
    # Where there is no marker, the digest follows the newest placeholder. This has that message's new plan.
    carriers: dict[int, PlannedMessage]


class Gap(NamedTuple):
    """The places of the two kept messages between which some were dropped."""

    after: int
    before: int


def _marker_cost(text: str, meter: Meter) -> Cost:
    return meter.words(text).plus(Cost(meter.framing.message, _WRAPPING_BYTES, messages=1))


def dearest_marker(meter: Meter) -> Cost:
    """Returns the room to keep for a marker whose words and ref are not known yet."""
    return _marker_cost(notes.note(f"{_REPLIES_GONE}; ref {_DEAREST_REF}"), meter)


def marked_gaps(draft: Draft, history: History) -> list[Gap]:
    own, shared = [], []
    for gap in _gaps(draft, history):
        if gap.before == draft.end or history.messages[gap.before].role == "assistant":
            own.append(gap)
        else:
            shared = [gap]
    return sorted(own + shared)


def _gaps(draft: Draft, history: History) -> Iterator[Gap]:
    """System messages do not count, whether they stay or go."""
    after = -1
    for place in (*draft.kept, draft.end):
        if place == draft.end or not history.is_system(place):
            if place > after + 1 and not all(map(history.is_system, range(after + 1, place))):
                yield Gap(after, place)
            after = place


def write_notes(draft: Draft, history: History, timeline: Timeline, digest: Digest, meter: Meter) -> Notes:
    if not draft.for_markers.messages:
        return Notes({}, _after_a_placeholder(draft, history, digest, meter))
    markers, place = _markers(draft, history, timeline, meter), _digest_place(draft, history, timeline)
    marker = markers.get(place) or Marker("", None, Cost())
    opening = marker.text if place >= max(markers) else f"{marker.text}\n{_DIGEST_FOLLOWS}".lstrip()
    if lines := digest.write(draft, lambda text: _marker_cost(opening + text, meter).minus(marker.cost).room):
        markers[place] = Marker(opening + lines, marker.cache_mark, _marker_cost(opening + lines, meter))
    return Notes(markers, {})


def _after_a_placeholder(
    draft: Draft, history: History, digest: Digest, meter: Meter
) -> dict[int, PlannedMessage]:
    def added(text: str) -> Cost:
        placeholder = notes.cleared_output(1234, _DEAREST_REF)
        return meter.words(placeholder + text).minus(meter.words(placeholder))

    for rung in (CLEAR_OUTPUTS, TRIM_OUTPUTS, CLEAR_ATTACHMENTS):
        for place, message in reversed(draft.kept.items()):
            cuts = [cut for cut in message.cuts if cut.rung == rung.name]
            if cuts and all(output.sort != "stub" for output in history.prices[place].outputs):
                text = digest.write(draft, lambda text: added(text).room)
                carrier = replace(cuts[-1], saving=cuts[-1].saving.minus(added(text)), text=text)
                made = tuple([carrier if cut is cuts[-1] else cut for cut in message.cuts])
                return {place: replace(message, cost=message.cost.plus(added(text)), cuts=made)}
    return {}


def _markers(draft: Draft, history: History, timeline: Timeline, meter: Meter) -> dict[int, Marker]:
    """Returns each marker by the place of the message that it stands before."""
    runs = sorted(run for run in draft.dropped if not history.is_system(run.start))
    starts, markers, first = [run.start for run in runs], {}, 0
    # A marker also speaks for the gaps since the one before it. Its ref brings all that was dropped later.
    for gap in marked_gaps(draft, history):
        last = bisect(starts, gap.before)
        own, first = runs[first:last], last
        kinds = {timeline.units[place].kind for run in own if run.rung == DROP_TURNS for place in run.places}
        words = _TURNS_GONE if "prompt" in kinds else _REPLIES_GONE if "reply" in kinds else _STEPS_GONE
        ref = history.ref_of(own[0].places)
        text = notes.note(f"{words}; ref {ref}" if ref else words)
        mark = _last_cache_mark(history, [place for run in own for place in run.places])
        markers[gap.before] = Marker(text, mark, _marker_cost(text, meter))
    return markers


def _last_cache_mark(history: History, places: list[int]) -> Json:
    for place in reversed(places):
        if history.messages[place].facts.marks:
            return [part.mark for part in history.messages[place].leaves() if part.mark is not None][-1]
    return None


def _digest_place(draft: Draft, history: History, timeline: Timeline) -> int:
    """Returns the place of the message that the digest stands before.

    That is the last gap, which keeps the most of the prompt cache. But the digest never follows the live
    prompt, where it would read as a part of it, and never parts that prompt from the reply that it answers.
    """
    last = max((gap.before for gap in _gaps(draft, history)), default=draft.end)
    exchange = [unit.places[0] for unit in timeline.question_and_prompt] + timeline.turns[-1:]
    return min([last, *(place for place in exchange if place in draft.kept)])
