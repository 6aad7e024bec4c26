"""Fetches originals: one, or all that a conversation has lost.

They may hold secrets, so a read that can't be recorded is refused.
"""

import re
import time
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import structlog
from sqlalchemy import ColumnElement, LargeBinary, Select, func, select

from fairlead.budget.rungs import DROPS
from fairlead.proxy.audit.access import Viewer
from fairlead.proxy.audit.db.database import Database
from fairlead.proxy.audit.db.tables import IS_ORIGINAL, changes, contents, facets, reads, requests
from fairlead.proxy.audit.reading.filters import Filters, group_conditions, request_conditions
from fairlead.proxy.audit.reading.requests import one
from fairlead.proxy.audit.stored import HOUR, ListedChange, storable
from fairlead.proxy.config.errors import UserError
from fairlead.sanitizers.model.changes import REF_LENGTH

# A conversation's newest request may be a subagent's, or of a branch that the user has left.
_REQUESTS_TRIED = 20
_MOST_TURN_BYTES = 16 << 20
_ORIGINALS_AND_CHANGES = contents.join(
    changes,
    IS_ORIGINAL & (changes.c.original_hash == contents.c.hash) & (changes.c.caller == contents.c.caller),
)


log = structlog.get_logger()


class StoredOriginal(NamedTuple):
    hash: str
    caller: str
    # The JSON whose SHA-256 is `hash`.
    body: bytes


def has_ref(ref: str) -> ColumnElement[bool]:
    """Returns the condition that a row of `contents` is an original whose hash starts so."""
    ref = ref.strip().lower()
    if not re.fullmatch(rf"[0-9a-f]{{{REF_LENGTH},64}}", ref):
        raise UserError(f"a hash is {REF_LENGTH} to 64 hexadecimal digits, not {ref[:80]!r}")
    return IS_ORIGINAL & (contents.c.hash >= ref) & (contents.c.hash < ref + "g")


def read_original(
    database: Database, ref: str, *, caller: str | None, reader: str, readable_by: Viewer | None = None
) -> StoredOriginal | None:
    """`ref` is a hash or the start of one. `caller` and `readable_by` narrow the search."""
    query = select(contents.c.hash, contents.c.caller).where(has_ref(ref)).order_by(contents.c.caller)
    if caller is not None:
        query = query.filter_by(caller=storable(caller))
    matches = [
        match for match in database.rows(query) if not readable_by or _may_read(database, readable_by, *match)
    ]
    if len({match.hash for match in matches}) > 1:
        raise UserError(f"several originals start with {ref}: give more of the hash")
    if not matches:
        return None
    digest, owner = matches[0]
    found = read_originals(database, [digest], caller=owner, reader=reader)
    return StoredOriginal(digest, owner, found[digest]) if found else None


def _may_read(database: Database, viewer: Viewer, digest: str, owner: str) -> bool:
    """An original has no team. If its owner has been in several, the conversations that hold it decide."""
    all_facets = select(facets.c.id).filter_by(caller=owner)
    readable = all_facets.where(*group_conditions(Filters(readable_by=viewer), facets))
    if database.scalar(all_facets.except_(readable).limit(1)) is None:
        return database.scalar(readable.limit(1)) is not None
    has_it = (changes.c.original_hash == digest) | (changes.c.replacement_hash == digest)
    conversations = select(changes.c.conversation).filter_by(caller=owner).where(has_it)
    query = select(requests.c.seq).where(
        requests.c.conversation.in_(conversations), requests.c.facet.in_(readable)
    )
    return database.scalar(query.limit(1)) is not None


def read_originals(
    database: Database, hashes: Collection[str], *, caller: str, reader: str, max_bytes: int | None = None
) -> dict[str, bytes]:
    """Returns those of the caller's originals that are still kept, or the first `max_bytes` of each."""
    body = func.substr(contents.c.body, 1, max_bytes, type_=LargeBinary) if max_bytes else contents.c.body
    found = dict(
        database.rows_among(
            select(contents.c.hash, body).where(IS_ORIGINAL, contents.c.caller == caller), hashes
        )
    )
    log_reads(database, found, caller=caller, reader=reader)
    return found


def log_reads(database: Database, hashes: Collection[str], *, caller: str, reader: str) -> None:
    if hashes:
        read = {"time": time.time(), "reader": storable(reader), "caller": caller}
        with database.write() as connection:
            connection.execute(reads.insert(), [read | {"hash": digest} for digest in hashes])
    if database.logs_reads:
        for digest in hashes:
            log.info("original_read", reader=reader, caller=caller, hash=digest)


def recent_reads(database: Database, filters: Filters, limit: int) -> list[dict[str, Any]]:
    """The newest come first. Of the filters, only the times and the caller apply."""
    query = select(*reads.c["time", "reader", "caller", "hash"]).where(*request_conditions(filters, reads))
    if filters.caller is not None:
        query = query.where(reads.c.caller == filters.caller)
    return [row._asdict() for row in database.rows(query.order_by(reads.c.time.desc()).limit(limit))]


class Conversation(NamedTuple):
    caller: str
    id: str

    @property
    def request_ids(self) -> Select[Any]:
        return select(requests.c.request_id).filter_by(conversation=self.id)


def conversations_that_lost(database: Database, callers: Sequence[str | None], ref: str) -> set[Conversation]:
    """Returns the conversations of these callers that lost this original. A caller of None is everyone."""
    # The times let the database use an index: a change is seen whenever its original is.
    was_seen_with_it = changes.c.seen.between(contents.c.seen - HOUR, contents.c.seen + HOUR)
    query = select(changes.c.caller, changes.c.conversation).select_from(_ORIGINALS_AND_CHANGES)
    query = query.where(has_ref(ref), was_seen_with_it, changes.c.conversation.is_not(None))
    if None not in callers:
        query = query.where(contents.c.caller.in_(callers))
    return set(map(Conversation._make, database.rows(query)))


def with_later_turns(
    database: Database, original: StoredOriginal, reader: str, conversation: Conversation | None = None
) -> bytes:
    """For dropped turns: these and all that were dropped after them, as one list. Else the original itself.

    Each turn is kept once, on its own, and a marker has only the ref of the first that it stands for.
    """
    if not original.body.startswith(b"["):
        return original.body
    later = _dropped_after(database, original, conversation)
    totals = accumulate(change.bytes_before for change in later)
    hashes = [
        change.original_hash or ""
        for change, total in zip(later, totals, strict=True)
        if total <= _MOST_TURN_BYTES
    ]
    kept = read_originals(database, set(hashes), caller=original.caller, reader=reader)
    lists = [original.body, *(kept[digest] for digest in hashes if digest in kept)]
    return b"[%b]" % b",".join(items[1:-1] for items in lists)


def _dropped_after(
    database: Database, original: StoredOriginal, conversation: Conversation | None
) -> list[ListedChange]:
    if not conversation:
        candidates = conversations_that_lost(database, [original.caller], original.hash)
        # If several lost it, what followed in one is none of another's business.
        if len(candidates) != 1:
            return []
        (conversation,) = candidates
    lost = _lost_together_with(database, conversation, original.hash)
    drops = [change for change in lost if change.rule in DROPS]
    drops.sort(key=lambda change: (len(change.path), change.path))
    hashes = [change.original_hash for change in drops]
    return drops[hashes.index(original.hash) + 1 :] if original.hash in hashes else []


def _lost_together_with(database: Database, conversation: Conversation, ref: str) -> list[ListedChange]:
    """Returns the changes of the newest request that lost this original, or else of the first that did."""
    newest = conversation.request_ids.order_by(requests.c.time.desc()).limit(_REQUESTS_TRIED)
    first = select(changes.c.request_id).where(
        changes.c.request_id.in_(conversation.request_ids), changes.c.original_hash.startswith(ref)
    )
    for (request_id,) in database.rows(newest) + database.rows(first.limit(1)):
        record = one(database, request_id, conversation.caller)
        if record and any((change.original_hash or "").startswith(ref) for change in record.changes):
            return record.changes
    return []


def cut_originals(
    database: Database, conversation: Conversation, max_bytes: int, ref: str = ""
) -> tuple[Iterator[tuple[str, bytes]], int]:
    """The hashes and bodies of the newest originals that fit in `max_bytes`, and how many are left out.

    Histories that open alike and name no session share a conversation's id, even in different projects.
    So a ref narrows the originals to those of one request that lost it.

    Whoever shows any of them must call `log_reads`.
    """
    rows = database.rows(
        select(contents.c.hash, contents.c.size)
        .select_from(_ORIGINALS_AND_CHANGES)
        .where(
            changes.c.request_id.in_(conversation.request_ids),
            changes.c.caller == conversation.caller,
            changes.c.lossy,
        )
        .group_by("hash", "size")
        .order_by(func.max(changes.c.time).desc(), "hash")
    )
    if ref:
        own = {change.original_hash for change in _lost_together_with(database, conversation, ref)}
        rows = [row for row in rows if row.hash in own]
    totals = accumulate(row.size for row in rows)
    hashes = [row.hash for row, total in zip(rows, totals, strict=True) if total <= max_bytes]
    return _bodies(database, conversation.caller, hashes), len(rows) - len(hashes)


def _bodies(database: Database, caller: str, hashes: list[str]) -> Iterator[tuple[str, bytes]]:
    for digest in hashes:
        if body := database.scalar(
            select(contents.c.body).where(IS_ORIGINAL).filter_by(hash=digest, caller=caller)
        ):
            yield digest, body
