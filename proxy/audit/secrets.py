"""The table of secrets that were recognised: sealed for masking, and described for the audit.

A row is one secret in one conversation. It outlives its sealed value, and lasts as long as records do.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Row, case, distinct, exists, false, func, select

from fairlead.proxy.audit.db.database import Database
from fairlead.proxy.audit.db.engines import insert_rows
from fairlead.proxy.audit.db.tables import IS_SECRET, changes, contents, facets, requests, secrets
from fairlead.proxy.audit.reading.filters import Filters, conditions, facet_conditions, request_conditions
from fairlead.proxy.config.secrets import CHANGED_FILE
from fairlead.proxy.records.private import write_private
from fairlead.proxy.records.record import SECRETS_NOT_MASKED, RequestRecord

_REPORTED = requests.c.record.contains(f'"{SECRETS_NOT_MASKED}"', autoescape=True)
_UNMASKED = '"secrets": ?"(off|report)"'
_USED_AGAIN = """DO UPDATE SET seen = excluded.seen, login = excluded.login, sealed = excluded.sealed,
    was_sent = old.was_sent OR excluded.was_sent"""
_ENTRIES_SHOWN, _ROWS_READ = 20, 20_000


def save(database: Database, rows: list[dict[str, Any]]) -> None:
    # In one order, so that two replicas cannot deadlock.
    rows.sort(key=lambda row: [row[column.name] for column in secrets.primary_key])
    with database.write() as connection:
        insert_rows(connection, secrets, rows, _USED_AGAIN)
    announce_secrets(database)


def announce_secrets(database: Database) -> None:
    """Tells this machine's proxies to read their secrets again. On PostgreSQL they ask `stamp_of`."""
    if database.file:
        write_private(database.file.with_name(CHANGED_FILE), os.urandom(16))


def stamp_of(database: Database, caller: str, login: str | None, since: float) -> tuple[Any, ...]:
    query = select(func.count(), func.max(secrets.c.seen)).where(*_live(caller, login, since))
    with database.read() as connection:
        return tuple(connection.execute(query).one())


def sealed_rows(
    database: Database, caller: str | None, login: str | None, since: float
) -> Sequence[Row[Any]]:
    """Returns the rows that were used last, of this caller or login, or of anyone."""
    query = select(secrets).where(*_live(caller, login, since)).order_by(secrets.c.seen.desc())
    with database.read() as connection:
        return connection.execute(query.limit(10 * _ROWS_READ if caller else _ROWS_READ // 10)).all()


def _live(caller: str | None, login: str | None, since: float) -> list[ColumnElement[bool]]:
    whose = (secrets.c.caller == caller) | (secrets.c.login == login if login else false())
    return [secrets.c.sealed.is_not(None), secrets.c.seen > since, *([whose] if caller else [])]


def mark_if_unmasked(database: Database, record: RequestRecord, placeholders: list[str]) -> bool:
    """Marks a request's secrets as sent, if its caller has sent any of that session with masking off."""
    earlier = [*conditions(Filters(caller=record.caller)), requests.c.record.regexp_match(_UNMASKED)]
    if record.session:
        earlier.append(requests.c.record.contains(record.session, autoescape=True))
    with database.read() as connection:
        if not connection.scalar(select(exists().where(*earlier))):
            return False
    these = secrets.c.caller == record.caller, secrets.c.placeholder.in_(placeholders)
    with database.write() as connection:
        connection.execute(secrets.update().where(*these).values(was_sent=True))
    return True


def redact_contents(database: Database, caller: str, redact: Callable[[bytes], bytes]) -> None:
    """Rewrites a caller's originals and sent bodies. Each keeps the hash by which records name it."""
    with database.read() as connection:
        keys = connection.execute(select(*contents.primary_key).where(contents.c.caller == caller)).all()
    for key in keys:
        this = [column == value for column, value in zip(contents.primary_key, key, strict=True)]
        with database.read() as connection:
            old = connection.scalar(select(contents.c.body).where(*this))
        if old and (new := redact(old)) != old:
            with database.write() as connection:
                connection.execute(contents.update().where(*this).values(body=new, size=len(new)))
    if database.file:
        with database.read() as connection:
            # The write-ahead log still holds the old pages.
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")


def secrets_found(database: Database, filters: Filters) -> list[dict[str, Any]]:
    """Returns a row for each kind and caller. A secret counts when it first enters a conversation."""
    change = changes.c
    groups = select(
        change.reason.label("kind"),
        change.caller,
        facets.c.team,
        # One secret has one placeholder.
        func.count(distinct(change.replacement_hash)).label("secrets"),
        func.count(distinct(change.conversation)).label("conversations"),
        func.max(change.time).label("last_time"),
        (func.max(case((_REPORTED, 1), else_=0)) > 0).label("sent_unmasked"),
    )
    groups = groups.where(IS_SECRET).group_by(change.reason, change.caller, facets.c.team)
    entries = select(secrets, facets.c.team).order_by(secrets.c.was_sent.desc(), secrets.c.time.desc())
    with database.read() as connection:
        found, entered = (
            connection.execute(
                query.select_from(table)
                .join(requests, requests.c.request_id == table.c.request_id)
                # `+ 0` keeps the planner from starting at the facets, which lead to far more requests.
                .join(facets, facets.c.id == requests.c.facet + 0)
                .where(*request_conditions(filters, table), *facet_conditions(filters))
                .limit(_ROWS_READ)
            ).all()
            for query, table in ((groups, changes), (entries, secrets))
        )
    rows: dict[tuple[str, ...], dict[str, Any]] = {
        (row.kind, row.caller, row.team): row._asdict() | {"entries": []} for row in found
    }
    for entry in entered:
        # A secret that stood only where it cannot be masked has made no change.
        alone = {"secrets": 1, "conversations": 1, "last_time": entry.time, "sent_unmasked": False}
        whose = {"kind": entry.kind, "caller": entry.caller, "team": entry.team}
        row = rows.setdefault(tuple(whose.values()), whose | alone | {"entries": []})
        row["sent_unmasked"] |= entry.was_sent
        if len(row["entries"]) < _ENTRIES_SHOWN:
            row["entries"].append(
                {"name": entry.name, "request_id": entry.request_id, "sent": entry.was_sent}
            )
    return sorted(rows.values(), key=lambda row: (-row["last_time"], row["kind"]))
