"""Deletes what is too old or over the size cap, in small transactions."""

from sqlalchemy import exists, func, select, tuple_

from fairlead.proxy.audit.db import tables
from fairlead.proxy.audit.db.database import Database
from fairlead.proxy.audit.db.engines import delete_rows
from fairlead.proxy.audit.stored import DAY
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.lessons.book import LIFETIME_SECONDS
from fairlead.proxy.records.novelty import RESEND_SECONDS

_ROWS_AT_ONCE = 1000
UNUSED_FACET = ~exists().where(tables.requests.c.facet == tables.facets.c.id)


def tidy(database: Database, settings: Settings, now: float) -> bool:
    """Does some of the work. Returns True if more is left."""
    # By whole days, as the totals are.
    oldest = int(now / DAY - settings.records_days) * DAY
    unneeded = oldest - RESEND_SECONDS
    expired = max(now - settings.originals_days * DAY, unneeded)
    # A request may count on pieces that were last marked as needed an hour before it.
    unsent = max(now - settings.sent_bodies_days * DAY - RESEND_SECONDS, unneeded)
    forgotten = now - settings.secrets_days * DAY
    content, secret = tables.contents.c, tables.secrets.c
    too_old = [
        (tables.contents, (content.seen < expired) & (tables.IS_ORIGINAL | (content.seen < unsent))),
        (tables.contents, (content.seen < unsent) & ~content.edited),
        (tables.requests, tables.requests.c.time < oldest),
        (tables.changes, tables.changes.c.seen < unneeded),
        (tables.change_lists, tables.change_lists.c.seen < unneeded),
        (tables.secrets, secret.seen < min(unneeded, forgotten)),
        (tables.reads, tables.reads.c.time < oldest),
        (tables.sessions, tables.sessions.c.expires_at < now - DAY),
        (tables.purges, tables.purges.c.time < oldest),
        (tables.lessons, tables.lessons.c.used_at < now - LIFETIME_SECONDS),
    ]
    deleted = []
    for table, condition in too_old:
        some = select(*table.primary_key).where(condition).limit(_ROWS_AT_ONCE)
        deleted.append(database.change(table.delete().where(tuple_(*table.primary_key).in_(some))))
    if _ROWS_AT_ONCE in deleted:
        return True
    still_sealed = tables.secrets.update().where(secret.seen < forgotten, secret.sealed.is_not(None))
    database.change(still_sealed.values(sealed=None))
    is_old = tables.totals.c.start < oldest
    # This question can use the table's key, and the deletion cannot.
    if database.scalar(
        select(tables.totals.c.grain)
        .filter_by(grain="everyone", seconds=DAY, topic="")
        .where(is_old)
        .limit(1)
    ):
        with database.write() as connection:
            connection.execute(tables.totals.delete().where(is_old))
            connection.execute(tables.facets.delete().where(UNUSED_FACET))
    return _cap_contents(database, settings.originals_max_bytes)


def _cap_contents(database: Database, max_bytes: int) -> bool:
    """Originals and the pieces of sent bodies share the cap, and those unused for longest go."""
    table, key = tables.contents, tables.contents.primary_key
    with database.write() as connection:
        excess = (connection.scalar(select(func.sum(table.c.size))) or 0) - max_bytes
        doomed = []
        for *row_key, size in connection.execute(
            select(*key, table.c.size).order_by(table.c.seen).limit(_ROWS_AT_ONCE)
        ).all():
            if excess <= 0:
                break
            doomed.append(row_key)
            excess -= size
        delete_rows(connection, table, doomed)
    return bool(excess > 0)
