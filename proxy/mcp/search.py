"""Finds, in what was cut from a conversation, the passages that best match some words."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from fairlead.proxy.audit.db.database import Database
from fairlead.proxy.audit.reading.originals import (
    Conversation,
    conversations_that_lost,
    cut_originals,
    log_reads,
)
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.mcp import READER
from fairlead.proxy.mcp.pages import PlacedText, lay_out
from fairlead.sanitizers.model.changes import REF_LENGTH

NEEDS_A_REF = (
    "Give the query together with the ref of any [fairlead: ...] note in this conversation, which says what"
    " to search. If there is no such note, nothing has been removed."
)
MAX_QUERY_CHARS = 500
MAX_SEARCHED_BYTES = 64 << 20
_MAX_WORDS = 12
_MAX_PASSAGES = 8
# A passage holds this many characters on each side of a match.
_REACH = 500
# A word that is all over one text needs no passage for each time that it occurs.
_HITS_PER_TEXT = 8
# A passage that scores less than this share of the best one's score is noise.
_WEAKEST = 0.4


class Passage(msgspec.Struct):
    ref: str
    page: int
    source: str
    text: str


class Matches(msgspec.Struct):
    passages: list[Passage]
    # How many originals lay past the limit of one search.
    unsearched: int = 0

    def __bool__(self) -> bool:
        return bool(self.passages)


class _Hit(NamedTuple):
    hash: str
    entry: PlacedText
    at: int
    # The span of the entry's text that its passage shows.
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.entry.text[self.start : self.end]


def search(
    database: Database,
    callers: Sequence[str | None],
    query: str,
    ref: str,
    among: Sequence[Conversation] | None = None,
) -> Matches | None:
    """Searches the conversation that asks, and never guesses which. `among` holds all that could be asking.

    A model knows only the refs in its own conversation, so a ref that one conversation alone has is proof.
    """
    if ref:
        lost_it = conversations_that_lost(database, callers, ref)
        among = [conversation for conversation in lost_it if among is None or conversation in among]
    match among:
        case []:
            return None
        case [conversation]:
            return _search_in(database, conversation, query, ref)
    several = f"Several conversations have the ref {ref}. Search with that of a later note."
    raise UserError(several if ref else NEEDS_A_REF)


def _search_in(database: Database, conversation: Conversation, query: str, ref: str) -> Matches:
    """A rare word counts for more than a common one, and among equals the newer passage comes first."""
    terms = _terms(query)
    originals, unsearched = cut_originals(database, conversation, MAX_SEARCHED_BYTES, ref)
    hits: list[_Hit] = []
    texts, holding = 0, dict.fromkeys(terms, 0)
    for digest, body in originals:
        for entry in lay_out(body)[0]:
            texts += 1
            for term in terms:
                places = list(_places(term, entry.text))
                holding[term] += bool(places)
                hits += (_Hit(digest, entry, at, max(at - _REACH, 0), at + _REACH) for at in places)

    weights = {term: math.log(1 + texts / count) for term, count in holding.items() if count}
    scores = [sum(weight for term, weight in weights.items() if term.search(hit.text)) for hit in hits]
    least = max(scores, default=0) * _WEAKEST
    chosen: list[_Hit] = []
    for score, hit in sorted(zip(scores, hits, strict=True), key=lambda scored: -scored[0]):
        if score < least or len(chosen) == _MAX_PASSAGES:
            break
        if unseen := _not_shown(hit, chosen):
            chosen.append(unseen)
    log_reads(database, {hit.hash for hit in chosen}, caller=conversation.caller, reader=READER)
    passages = [
        Passage(hit.hash[:REF_LENGTH], hit.entry.page_at(hit.at), hit.entry.source, hit.text)
        for hit in chosen
    ]
    return Matches(passages, unsearched)


def _terms(query: str) -> list[re.Pattern[str]]:
    """Returns the whole query and each of its words, as plain text in any letter case."""
    words = [word.strip("\"'`,;:?!().") for word in query.split()][:_MAX_WORDS]
    return [re.compile(re.escape(term), re.IGNORECASE) for term in dict.fromkeys([query, *words]) if term]


def _places(term: re.Pattern[str], text: str) -> Iterator[int]:
    """Yields where the term first occurs, less the places that an earlier one's passage shows."""
    start = 0
    for _ in range(_HITS_PER_TEXT):
        if not (found := term.search(text, start)):
            return
        yield found.start()
        start = found.start() + _REACH


def _not_shown(hit: _Hit, chosen: list[_Hit]) -> _Hit | None:
    """Returns the hit, less what the chosen passages show, even of another copy of its text."""
    for other in chosen:
        if other.entry.text != hit.entry.text:
            continue
        if other.start <= hit.at < other.end:
            return None
        if other.at < hit.at:
            hit = hit._replace(start=max(hit.start, other.end))
        else:
            hit = hit._replace(end=min(hit.end, other.start))
    return hit
