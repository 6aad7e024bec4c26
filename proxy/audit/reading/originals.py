"""Fetches originals. They may hold secrets, so a read that can't be recorded is refused."""

import re
import time
from collections.abc import Collection
from typing import Any, NamedTuple

import structlog
from sqlalchemy import ColumnElement, LargeBinary, func, select

from fairlead.proxy.audit.db.database import Database
from fairlead.proxy.audit.db.tables import IS_ORIGINAL, changes, contents, facets, reads, requests
from fairlead.proxy.audit.entries import storable
from fairlead.proxy.audit.reading.filters import Filters, group_conditions, request_conditions
from fairlead.proxy.audit.web.access import Viewer
from fairlead.proxy.config.errors import UserError
from fairlead.sanitizers.model.changes import REF_LENGTH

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
