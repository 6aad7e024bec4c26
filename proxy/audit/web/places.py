"""Gathers a request's changes by the place that they were made at, and shows each before and after."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from fairlead.budget.rungs import DROPS
from fairlead.proxy.audit.bodies import Hunk
from fairlead.proxy.audit.reading.originals import read_originals
from fairlead.proxy.audit.reading.previews import Preview, all_words, excerpt_of, preview_of
from fairlead.proxy.audit.reading.sent import Differences, Sent
from fairlead.proxy.audit.stored import FullRecord, ListedChange, StoredRecord
from fairlead.proxy.audit.web.visit import Visit
from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.model.changes import SECRET, SECRET_NOTE

_HISTORY_KEYS = frozenset(api.dialect.history_key for api in APIS.values())
_IN_PLACE = frozenset({"repaired", "cleared", "trimmed"})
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


class SentPart(NamedTuple):
    """The pieces that the provider got in place of some of the agent's messages, or of one field."""

    where: str
    sent: tuple[str, ...]


@dataclass(slots=True)
class Place:
    path: str
    # Its changes, in the order in which they were made.
    steps: list[ListedChange]
    # None if that is not kept, or if its message went as it came.
    result: SentPart | None = None
    # It was changed, and then went with a dropped turn.
    went_with_its_turn: bool = False

    @property
    def action(self) -> str:
        return "dropped" if self.went_with_its_turn else self.telling.action

    @property
    def telling(self) -> ListedChange:
        """The last step that lost something says most about how it ended, or else the very last does."""
        return next((step for step in reversed(self.steps) if step.lossy), self.steps[-1])

    @property
    def last_steps(self) -> list[ListedChange]:
        """The last step describes the result, unless the text held several secrets."""
        return self.steps if self.steps[-1].rule == SECRET else self.steps[-1:]

    @property
    def lossy(self) -> bool:
        return self.went_with_its_turn or self.telling.lossy

    @property
    def new(self) -> bool:
        return any(step.new for step in self.steps)

    @property
    def original(self) -> ListedChange | None:
        """Returns the first step that has what the agent sent here."""
        return next((step for step in self.steps if step.original_hash), None)

    @property
    def original_hash(self) -> str | None:
        return self.original.original_hash if self.original else None

    @property
    def message(self) -> int | None:
        key, _, rest = self.path.partition(".")
        index = rest.partition(".")[0]
        return int(index) if key in _HISTORY_KEYS and index.isascii() and index.isdigit() else None


def places_of(changes: Sequence[ListedChange], differences: Differences | None) -> list[Place]:
    """The places come in the order of the conversation, with the request's other fields first."""
    by_place: dict[tuple[str, object], Place] = {}
    for number, change in enumerate(changes):
        place = Place(change.path, [])
        # These only name a neighbour, the first of many messages, or the list that a tool was in.
        left_a_field = change.action == "dropped" and place.message is None
        is_apart = change.action == "inserted" or change.rule in DROPS or left_a_field
        by_place.setdefault((change.path, number if is_apart else None), place).steps.append(change)
    places = sorted(by_place.values(), key=_position)
    if differences:
        _find_results(places, differences)
    return places


def results_without_a_place(places: Sequence[Place], differences: Differences | None) -> list[SentPart]:
    """Finds where a move put something, or where a field changed along with a message."""
    if differences is None:
        return []
    shown = {name for place in places if place.result for name in place.result.sent}
    every = [
        *_field_results(differences).values(),
        *(_result(differences, hunk) for hunk in differences.hunks),
    ]
    return [result for result in every if not shown.issuperset(result.sent)]


def _position(place: Place) -> tuple[bool, list[tuple[int, str]]]:
    return place.message is not None, [
        (len(key) if key.isdigit() else 0, key) for key in place.path.split(".")
    ]


def _find_results(places: list[Place], differences: Differences) -> None:
    dropped = {index for start, end in differences.patch.dropped for index in range(start, end)}
    actions: defaultdict[int | None, set[str]] = defaultdict(set)
    for place in places:
        actions[place.message].update(step.action for step in place.steps)
    in_place = {index for index, found in actions.items() if found <= _IN_PLACE and index not in dropped}
    hunks = [part for hunk in differences.hunks for part in _parts(hunk, in_place, dropped)]
    starts, fields = [hunk.start for hunk in hunks], _field_results(differences)
    results = [_result(differences, hunk) for hunk in hunks]
    for place in places:
        if (index := place.message) is None:
            place.result = fields.get(place.path.partition(".")[0]) or fields.get("")
            continue
        place.went_with_its_turn = index in dropped and place.steps[0].rule not in DROPS
        at = bisect_right(starts, index) - 1
        near = [at] if at >= 0 and index < hunks[at].end else []
        # Masking comes before the patch, so no hunk nearby holds its note.
        if not near and place.steps[0].action == "inserted" and place.steps[0].rule != SECRET_NOTE:
            around = range(max(at, 0), min(at + 2, len(hunks)))
            near = [
                n for n in reversed(around) if hunks[n].start - 1 <= index <= hunks[n].end and hunks[n].sent
            ]
        place.result = results[near[0]] if near else fields.get("")


def _parts(hunk: Hunk, in_place: set[int | None], dropped: set[int]) -> Iterator[Hunk]:
    """Neighbours that were each edited where they stood get a hunk each."""
    indexes = range(hunk.start, hunk.end)
    single = 0
    if (len(indexes) == len(hunk.sent) and in_place.issuperset(indexes)) or hunk.start in dropped:
        while single < min(len(indexes), len(hunk.sent)) and indexes[-1 - single] in in_place:
            single += 1
    end, rest = hunk.end - single, len(hunk.sent) - single
    if end > hunk.start or rest:
        yield Hunk(hunk.start, end, hunk.sent[:rest])
    yield from (Hunk(end + step, end + step + 1, [name]) for step, name in enumerate(hunk.sent[rest:]))


def _result(differences: Differences, hunk: Hunk) -> SentPart:
    key, last = (differences.patch.history or ("",))[-1], hunk.end - 1
    if last < hunk.start:
        return SentPart(f"after {key}.{last}" if hunk.start else f"before {key}.0", tuple(hunk.sent))
    return SentPart(
        f"for {key}.{hunk.start}" + (f" to {last}" if last > hunk.start else ""), tuple(hunk.sent)
    )


def _field_results(differences: Differences) -> dict[str, SentPart]:
    return {
        path[-1] if path else "": SentPart(
            f"for {'.'.join(path) or 'the whole body'}", (name,) if name else ()
        )
        for path, name in differences.patch.fields
    }


def before_and_after(visit: Visit, record: FullRecord) -> dict[str, Any]:
    """Opens some of a request's places, and lists the rest."""
    sent = visit.sent(record)
    differences = sent.differences()
    found = places_of(record.changes, differences)
    # One secret may stand in hundreds of places, which would fill the page.
    places = sorted(found, key=lambda place: (not place.new, place.telling.rule == SECRET))
    if path := visit.query.get("at"):
        first = next((n for n, place in enumerate(places) if place.path == path), 0)
    else:
        first = visit.number("from", 1, max(len(places), 1)) - 1
    opened, room = list[Place](), _OPEN_BYTES
    for place in places[first : first + _OPEN_PLACES]:
        room -= place.steps[0].bytes_before
        if room < 0 and opened:
            break
        opened.append(place)
    start, end = first - first % _LISTED_PLACES, first + len(opened)
    others = results_without_a_place(found, differences)
    results = [place.result for place in opened if place.result] + others[:_OPEN_PLACES]
    numbered = list(enumerate(places, 1))
    return {
        "is_whole": sent.is_whole(visit.settings.sent_bodies_days),
        "is_compared": differences is not None,
        "places": len(places),
        "first": first,
        "end": end,
        "step": _OPEN_PLACES,
        "before": numbered[start:first],
        # Neighbours in one message share what the provider got for it.
        "opened": [list(group) for _, group in groupby(opened, lambda place: place.result or id(place))],
        "after": numbered[end : start + _LISTED_PLACES],
        "others": others,
        "earlier": start,
        "later": max(len(places) - max(end, start + _LISTED_PLACES), 0),
        "pieces": _pieces(sent, results),
        "contents": _originals(visit, record, opened),
    }


def _originals(visit: Visit, record: FullRecord, places: Sequence[Place]) -> dict[str, Preview]:
    wanted = {place.original_hash for place in places if place.original_hash}
    # With no sent body to show, a change's own description of its result stands in.
    described = [step for place in places if place.result is None for step in place.last_steps]
    shown = {step.replacement_hash for step in described if step.replacement_hash}
    bodies = read_originals(visit.database, wanted | shown, caller=record.caller, reader=visit.reader.name)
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
    record = visit.find_request(last.request_id, with_changes=True)
    sent = visit.sent(record)
    differences = sent.differences()
    places = places_of(record.changes, differences)
    lossy = [place for place in places if place.lossy and not place.went_with_its_turn]
    gone = [place for place in lossy if place.action in _GONE]
    first = visit.number("from", 1, 10**6) - 1
    shown = gone[first : first + _LOSSES_A_PAGE]

    # The model still gets the ends of what was trimmed, and whatever the notes for dropped turns quote.
    quoting = shown + [place for place in places if place.steps[0].rule in DROPS]
    results = [place.result for place in quoting if place.result] + results_without_a_place(
        places, differences
    )
    names = [name for result in results for name in result.sent]
    kept = sent.pieces(_fitting(names, sent.sizes(set(names))))
    read = partial(read_originals, visit.database, caller=record.caller, reader=visit.reader.name)
    described = {} if differences else read({place.steps[-1].replacement_hash or "" for place in quoting})
    starts = read({place.original_hash or "" for place in shown}, max_bytes=_EXCERPT_BYTES)
    words = " ".join(map(all_words, kept.values())) + " ".join(b" ".join(described.values()).decode().split())
    return {
        "count": len(gone),
        "altered": len(lossy) - len(gone),
        "first": first,
        "step": _LOSSES_A_PAGE,
        "places": shown,
        "excerpts": {digest: excerpt_of(start, words) for digest, start in starts.items()},
    }
