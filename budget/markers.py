"""The notes that stand where messages were dropped, and the place of the digest among them.

A marker stands before each reply whose steps are gone, so that the model does not take it for a reply that
was made without any work. Every other gap shares one marker, at the last of them.
"""

from bisect import bisect
from collections.abc import Iterator
from itertools import groupby

from msgspec.structs import replace

from fairlead.budget.cost import Cost
from fairlead.budget.digest import Digest
from fairlead.budget.draft import Draft, Marker, Notes
from fairlead.budget.history import History, Timeline
from fairlead.budget.meter import Meter
from fairlead.budget.rungs import CLEAR_ATTACHMENTS, CLEAR_OUTPUTS, DROP_TURNS, TRIM_OUTPUTS, Cut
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


def _marker_cost(text: str, meter: Meter) -> Cost:
    return meter.words(text) + Cost(meter.framing.message, _WRAPPING_BYTES, messages=1)


def dearest_marker(meter: Meter) -> Cost:
    """Returns the room to keep for a marker whose words and ref are not known yet."""
    return _marker_cost(notes.note(f"{_REPLIES_GONE}; ref {_DEAREST_REF}"), meter)


def marked_gaps(draft: Draft, history: History) -> list[int]:
    own, shared = [], []
    for gap in _gaps(draft, history):
        if gap == draft.end or history.messages[gap].role == "assistant":
            own.append(gap)
        else:
            shared = [gap]
    return sorted(own + shared)


def _gaps(draft: Draft, history: History) -> Iterator[int]:
    """Yields each place that follows dropped messages. System messages do not count, kept or dropped."""
    start = 0
    for place in (*draft.kept, draft.end):
        if place == start:
            start += 1
        elif place == draft.end or not history.is_system(place):
            if not all(map(history.is_system, range(start, place))):
                yield place
            start = place + 1


def notes_for(draft: Draft, timeline: Timeline, digest: Digest, meter: Meter) -> Notes:
    if not draft.for_markers.messages:
        return Notes({}, _after_a_placeholder(draft, timeline.history, digest, meter))
    markers, place = _markers(draft, timeline, meter), _digest_place(draft, timeline)
    marker = markers.get(place) or Marker("", None, Cost())
    opening = marker.text if place >= max(markers) else f"{marker.text}\n{_DIGEST_FOLLOWS}".lstrip()
    if lines := digest.write(draft, lambda text: _marker_cost(opening + text, meter) - marker.cost):
        markers[place] = Marker(opening + lines, marker.cache_mark, _marker_cost(opening + lines, meter))
    return Notes(markers, [])


def _after_a_placeholder(
    draft: Draft, history: History, digest: Digest, meter: Meter
) -> list[tuple[int, Cut]]:
    def added(text: str) -> Cost:
        placeholder = notes.cleared_output(1234, _DEAREST_REF)
        return meter.words(placeholder + text) - meter.words(placeholder)

    cuts = [(place, cut) for place, message in draft.kept.items() for cut in message.cuts]
    for rung in (CLEAR_OUTPUTS, TRIM_OUTPUTS, CLEAR_ATTACHMENTS):
        for place, cut in reversed(cuts):
            if cut.rung == rung.name and all(
                output.sort != "stub" for output in history.prices[place].outputs
            ):
                text = digest.write(draft, added)
                return [(place, replace(cut, saving=cut.saving - added(text), text=text))]
    return []


def _markers(draft: Draft, timeline: Timeline, meter: Meter) -> dict[int, Marker]:
    """Returns each marker by the place of the message that it stands before."""
    history = timeline.history
    runs = sorted(run for run in draft.dropped if not history.is_system(run.start))
    gaps, markers = marked_gaps(draft, history), {}
    # A marker also speaks for the gaps since the one before it. Its ref brings all that was dropped later.
    for gap, members in groupby(runs, lambda run: gaps[bisect(gaps, run.start)]):
        own = list(members)
        places = [place for run in own for place in range(run.start, run.stop)]
        kinds = {timeline.units[run.start].kind for run in own if run.rung == DROP_TURNS}
        words = _TURNS_GONE if "prompt" in kinds else _REPLIES_GONE if "reply" in kinds else _STEPS_GONE
        ref = history.lookups.ref_of(history.messages[own[0].start : own[0].stop])
        text = notes.note(f"{words}; ref {ref}" if ref else words)
        markers[gap] = Marker(text, _last_cache_mark(history, places), _marker_cost(text, meter))
    return markers


def _last_cache_mark(history: History, places: list[int]) -> Json:
    for place in reversed(places):
        if history.messages[place].facts.marks:
            return [part.mark for part in history.messages[place].leaves() if part.mark is not None][-1]
    return None


def _digest_place(draft: Draft, timeline: Timeline) -> int:
    """Returns the place of the message that the digest stands before.

    That is the last gap, which keeps the most of the prompt cache. But the digest never follows the live
    prompt, where it would read as a part of it, and never parts that prompt from the reply that it answers.
    """
    last = max(_gaps(draft, timeline.history), default=draft.end)
    exchange = [unit.start for unit in timeline.question_and_prompt] + timeline.turns[-1:]
    return min([last, *(place for place in exchange if place in draft.kept)])
