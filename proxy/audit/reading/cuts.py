"""Finds all that one conversation has lost."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from sqlalchemy import Select, func, select

from fairlead.budget.rungs import DROPS
from fairlead.proxy.audit.db.database import Database
from fairlead.proxy.audit.db.tables import IS_ORIGINAL, changes, contents, requests
from fairlead.proxy.audit.reading.originals import StoredOriginal, has_ref, read_originals
from fairlead.proxy.audit.reading.requests import one
from fairlead.proxy.audit.stored import HOUR, ListedChange

# A conversation's newest request may be a subagent's, or of a branch that the user has left.
_REQUESTS_TRIED = 20
_MOST_TURN_BYTES = 16 << 20
_ORIGINALS_AND_CHANGES = contents.join(
    changes,
    IS_ORIGINAL & (changes.c.original_hash == contents.c.hash) & (changes.c.caller == contents.c.caller),
)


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
