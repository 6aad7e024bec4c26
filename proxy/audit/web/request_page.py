"""The places that were changed in a request: each before and after, and those that the model has lost."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

from aiohttp import web

from fairlead.budget.rungs import DROPS
from fairlead.proxy.audit.reading.originals import read_originals
from fairlead.proxy.audit.reading.places import Place, SentPart, places_of, results_without_a_place
from fairlead.proxy.audit.reading.previews import Preview, all_words, excerpt_of, preview_of
from fairlead.proxy.audit.reading.sent import Sent
from fairlead.proxy.audit.stored import FullRecord, StoredRecord
from fairlead.proxy.audit.story import miss_in_words, story_of
from fairlead.proxy.audit.web import api, charts
from fairlead.proxy.audit.web.render import render
from fairlead.proxy.audit.web.visit import Visit
from fairlead.sanitizers.model.changes import SECRET

# A page opens this many places, and lists the rest.
_OPEN_PLACES = 12
_OPEN_BYTES = 8 << 20
_LISTED_PLACES = 2000
# Of what the provider got in one place, so much is shown, and the rest is a link away.
_SENT_PIECES, _SENT_CHARS = 20, 400_000
# What is repaired or moved, such as an image that was scaled down, the model still gets.
_GONE = ("cleared", "trimmed", "dropped")
_LOSSES_A_PAGE = 50
_EXCERPT_BYTES = 200_000


def request(visit: Visit, request_id: str) -> web.Response:
    record = api.find_request(visit, request_id)
    sent = Sent(visit.database, record, visit.reader)
    differences = sent.differences()
    found = places_of(record.changes, differences)
    # One secret may stand in hundreds of places, which would fill the page.
    places = sorted(found, key=lambda place: (not place.new, place.telling.rule == SECRET))
    if path := visit.query.get("at"):
        first = next((n for n, place in enumerate(places) if place.path == path), 0)
    else:
        first = visit.number("from", 1, 1, max(len(places), 1)) - 1
    opened, room = list[Place](), _OPEN_BYTES
    for place in places[first : first + _OPEN_PLACES]:
        room -= place.steps[0].bytes_before
        if room < 0 and opened:
            break
        opened.append(place)
    start, end = first - first % _LISTED_PLACES, first + len(opened)
    others = results_without_a_place(found, differences)
    results = [place.result for place in opened if place.result] + others[:_OPEN_PLACES]
    pieces = _pieces(sent, results)
    api.log_reads(visit, record.caller, sent.read)
    numbered = list(enumerate(places, 1))
    return render(
        visit,
        "request",
        record=record,
        owner=record.caller,
        story=story_of(record),
        miss=miss_in_words(record),
        rungs=charts.rungs(record.ladder),
        is_whole=sent.is_whole(visit.settings.sent_bodies_days),
        is_compared=differences is not None,
        places=len(places),
        first=first,
        end=end,
        step=_OPEN_PLACES,
        before=numbered[start:first],
        # Neighbours in one message share what the provider got for it.
        opened=[list(group) for _, group in groupby(opened, lambda place: place.result or id(place))],
        after=numbered[end : start + _LISTED_PLACES],
        others=others,
        earlier=start,
        later=max(len(places) - max(end, start + _LISTED_PLACES), 0),
        contents=_originals(visit, record, opened),
        pieces=pieces,
    )


def _originals(visit: Visit, record: FullRecord, places: Sequence[Place]) -> dict[str, Preview]:
    wanted = {place.original_hash for place in places if place.original_hash}
    # With no sent body to show, a change's own description of its result stands in.
    described = [step for place in places if place.result is None for step in place.last_steps]
    shown = {step.replacement_hash for step in described if step.replacement_hash}
    bodies = read_originals(visit.database, wanted | shown, caller=record.caller, reader=visit.reader)
    api.log_reads(visit, record.caller, bodies)
    return {
        digest: preview_of(body, _SENT_CHARS) if digest in shown else preview_of(body)
        for digest, body in bodies.items()
    }


def _pieces(sent: Sent, results: Sequence[SentPart]) -> dict[str, Preview | None]:
    """Returns those that are still kept. None stands for one that the page has no room for."""
    sizes = sent.sizes({name for result in results for name in result.sent})
    bodies = sent.pieces(_fitting([name for result in results for name in result.sent[:_SENT_PIECES]], sizes))
    return {name: preview_of(bodies[name], _SENT_CHARS) if name in bodies else None for name in sizes}


def _fitting(names: Sequence[str], sizes: Mapping[str, int]) -> set[str]:
    wanted, room = set[str](), _OPEN_BYTES
    for name in dict.fromkeys(names):
        if name in sizes and (not wanted or sizes[name] <= room):
            wanted.add(name)
            room -= sizes[name]
    return wanted


def out_of_view(visit: Visit, last: StoredRecord) -> dict[str, Any]:
    """Lists what a request did not bring to the model, in the conversation's order."""
    if not last.lossy_count:
        return {"count": 0, "altered": 0}
    record = api.find_request(visit, last.request_id)
    sent = Sent(visit.database, record, visit.reader)
    differences = sent.differences()
    places = places_of(record.changes, differences)
    lossy = [place for place in places if place.lossy and not place.went_with_its_turn]
    gone = [place for place in lossy if place.action in _GONE]
    first = visit.number("from", 1, 1, 10**6) - 1
    shown = gone[first : first + _LOSSES_A_PAGE]

    # The model still gets the ends of what was trimmed, and whatever the notes for dropped turns quote.
    quoting = shown + [place for place in places if place.steps[0].rule in DROPS]
    results = [place.result for place in quoting if place.result] + results_without_a_place(
        places, differences
    )
    names = [name for result in results for name in result.sent]
    kept = sent.pieces(_fitting(names, sent.sizes(set(names))))
    read = partial(read_originals, visit.database, caller=record.caller, reader=visit.reader)
    described = {} if differences else read({place.steps[-1].replacement_hash or "" for place in quoting})
    starts = read({place.original_hash or "" for place in shown}, max_bytes=_EXCERPT_BYTES)
    api.log_reads(visit, record.caller, [*kept, *described, *starts])
    words = " ".join(map(all_words, kept.values())) + " ".join(b" ".join(described.values()).decode().split())
    return {
        "count": len(gone),
        "altered": len(lossy) - len(gone),
        "first": first,
        "step": _LOSSES_A_PAGE,
        "places": shown,
        "excerpts": {digest: excerpt_of(start, words) for digest, start in starts.items()},
    }
