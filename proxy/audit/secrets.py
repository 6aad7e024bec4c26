"""The table of secrets that were recognised: sealed for masking, and described for the audit.

A row is one secret in one conversation. It outlives its sealed value, and lasts as long as records do.
"""

import os
from collections.abc import Callable
from typing import Any

from sqlalchemy import ColumnElement, Select, Table, case, distinct, exists, false, func, select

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
_MOST_OF_A_CALLER, _MOST_OF_ANYONE = 200_000, 2000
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
    [stamp] = database.rows(
        select(func.count(), func.max(secrets.c.seen)).where(*_live(caller, login, since))
    )
    return tuple(stamp)


def sealed_rows(database: Database, caller: str | None, login: str | None, since: float) -> list[Any]:
    """Returns the rows that were used last, of this caller or login, or of anyone."""
    query = select(secrets).where(*_live(caller, login, since)).order_by(secrets.c.seen.desc())
    return database.rows(query.limit(_MOST_OF_A_CALLER if caller else _MOST_OF_ANYONE))


def _live(caller: str | None, login: str | None, since: float) -> list[ColumnElement[bool]]:
    whose = (secrets.c.caller == caller) | (secrets.c.login == login if login else false())
    return [secrets.c.sealed.is_not(None), secrets.c.seen > since, *([whose] if caller else [])]


def mark_if_unmasked(database: Database, record: RequestRecord, placeholders: list[str]) -> bool:
    """Marks a request's secrets as sent, if its caller has sent any of that session with masking off."""
    earlier = [*conditions(Filters(caller=record.caller)), requests.c.record.regexp_match(_UNMASKED)]
    if record.session:
        earlier.append(requests.c.record.contains(record.session, autoescape=True))
    if not database.scalar(select(exists().where(*earlier))):
        return False
    these = secrets.c.caller == record.caller, secrets.c.placeholder.in_(placeholders)
    database.change(secrets.update().where(*these).values(was_sent=True))
    return True


def redact_contents(database: Database, caller: str, redact: Callable[[bytes], bytes]) -> None:
    """Rewrites a caller's originals and sent bodies. Each keeps the hash by which records name it."""
    for key in database.rows(select(*contents.primary_key).where(contents.c.caller == caller)):
        old = database.scalar(select(contents.c.body).filter_by(**key._asdict()))
        if old and (new := redact(old)) != old:
            database.change(contents.update().filter_by(**key._asdict()).values(body=new, size=len(new)))
    database.wipe_deleted()


def _select_from(table: Table, *columns: Any) -> Select[Any]:
    """Selects from a table whose rows name a request, joined to that request and its facet."""
    query = select(*columns).join_from(table, requests, requests.c.request_id == table.c.request_id)
    # `+ 0` keeps the planner from starting at the facets, which lead to far more requests.
    return query.join(facets, facets.c.id == requests.c.facet + 0).limit(_ROWS_READ)


_GROUPS = (
    _select_from(
        changes,
        changes.c.reason.label("kind"),
        changes.c.caller,
        facets.c.team,
        # One secret has one placeholder.
        func.count(distinct(changes.c.replacement_hash)).label("secrets"),
        func.count(distinct(changes.c.conversation)).label("conversations"),
        func.max(changes.c.time).label("last_time"),
        (func.max(case((_REPORTED, 1), else_=0)) > 0).label("sent_unmasked"),
    )
    .where(IS_SECRET)
    .group_by(changes.c.reason, changes.c.caller, facets.c.team)
)
_ENTRIES = _select_from(secrets, secrets, facets.c.team).order_by(
    secrets.c.was_sent.desc(), secrets.c.time.desc()
)


def secrets_found(database: Database, filters: Filters) -> list[dict[str, Any]]:
    """Returns a row for each kind and caller. A secret counts when it first enters a conversation."""
    wanted = facet_conditions(filters)
    found = database.rows(_GROUPS.where(*wanted, *request_conditions(filters, changes)))
    entered = database.rows(_ENTRIES.where(*wanted, *request_conditions(filters, secrets)))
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
