"""Removes a caller's, a conversation's or everyone's data."""

import time
from collections import Counter
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, Table, select, union

from fairlead.proxy.audit.db import tables
from fairlead.proxy.audit.db.database import Database
from fairlead.proxy.audit.db.engines import among, delete_rows
from fairlead.proxy.audit.events import add_event
from fairlead.proxy.audit.lessons import forget_lessons
from fairlead.proxy.audit.reading.filters import Filters, conditions
from fairlead.proxy.audit.secrets import announce_secrets
from fairlead.proxy.audit.stored import Purge
from fairlead.proxy.audit.writing.retention import UNUSED_FACET
from fairlead.proxy.audit.writing.totals import add_stored, add_to_totals, decode_counted
from fairlead.proxy.config.errors import UserError, did_you_mean
from fairlead.proxy.config.people import canonical_name

_ROWS_AT_ONCE = 2000


def purge_database(
    database: Database, purge: Purge, actor: str = "", everything: bool = False
) -> dict[str, int]:
    """Returns what was removed. If it is interrupted, running it again finishes the job."""
    if bool(purge.caller or purge.conversation) == everything:
        raise ValueError("a purge needs a caller or a conversation, or else `everything`")
    removed: Counter[str] = Counter(requests=0, sessions=0)
    purges = [purge]
    if purge.caller:
        name = canonical_name(purge.caller)
        spellings = {name, *(known for known in _known_callers(database) if canonical_name(known) == name)}
        purges = [msgspec.structs.replace(purge, caller=spelling) for spelling in sorted(spellings)]
    with database.write() as connection:
        _wait_for_deliveries(connection)
        connection.execute(tables.purges.insert(), list(map(msgspec.structs.asdict, purges)))
        if purge.conversation is None:
            removed["sessions"] = _end_sessions(connection, purge.caller)
        whose = {"caller": purge.caller, "conversation": purge.conversation}
        add_event(connection, actor, "purged", purge.conversation or purge.caller or "everything", whose)
    for spelt in purges:
        removed.update(_remove_data(database, spelt))
    with database.write() as connection:
        if everything:
            # The totals that teams have kept of earlier purges go too.
            _wait_for_deliveries(connection)
            connection.execute(tables.totals.delete())
            add_stored(connection, [])
        # This one covers nothing. It tells proxies that what they stored meanwhile has gone as well.
        connection.execute(tables.purges.insert().values(time=time.time(), caller="", conversation=""))
    database.wipe_deleted()
    return dict(removed)


def check_caller(database: Database, caller: str) -> None:
    """Raises UserError for a name that the store does not know, since its purge would pass for done."""
    known = sorted(set(map(canonical_name, _known_callers(database))))
    if canonical_name(caller) not in known:
        # People leave out the source, as in ada@example.com for corp:ada@example.com.
        same = [name for name in known if name.lower().endswith(f":{caller.lower()}")]
        hint = did_you_mean(caller, same or known, cutoff=0)
        raise UserError(f"the store knows no caller {caller[:80]!r}.{hint}")


def _known_callers(database: Database) -> set[str]:
    holders = (tables.facets, tables.changes, tables.contents, tables.lessons, tables.secrets)
    # A name with a colon in the keys table is a block, which may be as misspelt as the purge.
    with_keys = select(tables.keys.c.name).where(~tables.keys.c.name.contains(":"))
    with database.read() as connection:
        names = set(connection.scalars(union(with_keys, *(select(table.c.caller) for table in holders))))
        return {*names, *_session_holders(connection).values()} - {""}


def _session_holders(connection: Connection) -> dict[str, str]:
    """Returns the caller of each session but the admin's, by the session's digest."""
    key, holders = tables.keys.c, {}
    names = {
        digest: name
        for name, *digests in connection.execute(select(key.name, key.digest, key.previous_digest))
        for digest in digests
    }
    for digest, proof in connection.execute(select(tables.sessions.c.digest, tables.sessions.c.proof)):
        if proof and "person" in proof:
            holders[digest] = canonical_name("{source}:{name}".format_map(proof["person"]))
        elif proof and "key" in proof:
            holders[digest] = canonical_name(names.get(proof["key"], ""))
    return holders


def _end_sessions(connection: Connection, caller: str | None) -> int:
    holders = _session_holders(connection).items()
    ended = [(digest,) for digest, holder in holders if caller is None or holder == canonical_name(caller)]
    delete_rows(connection, tables.sessions, ended)
    return len(ended)


def _remove_data(database: Database, purge: Purge) -> Counter[str]:
    removed: Counter[str] = Counter()
    while count := _remove_some_requests(database, purge):
        removed["requests"] += count
    with database.write() as connection:
        removed["originals"], removed["shared_originals_kept"] = _remove_originals(connection, purge)
        changes = tables.changes.delete().where(*_owned(tables.changes, purge))
        removed["changes"] = connection.execute(changes).rowcount
        for table in (tables.change_lists, tables.contents, tables.secrets):
            connection.execute(table.delete().where(*_owned(table, purge)))
        connection.execute(tables.facets.delete().where(UNUSED_FACET))
        removed["lessons"] = forget_lessons(connection, *_owned(tables.lessons, purge))
    announce_secrets(database)
    return removed


def _wait_for_deliveries(connection: Connection) -> None:
    """Waits for those that have looked for purges already. On SQLite, a write has waited for them."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("LOCK TABLE purges")


def _owned(table: Table, purge: Purge) -> list[ColumnElement[bool]]:
    owner = {"caller": purge.caller, "conversation": purge.conversation}
    return [table.c[name] == value for name, value in owner.items() if value is not None]


def _remove_some_requests(database: Database, purge: Purge) -> int:
    request = tables.requests.c
    covered = conditions(Filters(caller=purge.caller, conversation=purge.conversation))
    query = select(request.seq, request.record, request.counted).where(*covered, request.time <= purge.time)
    with database.write() as connection:
        rows = connection.execute(query.limit(_ROWS_AT_ONCE).with_for_update()).all()
        counted = list(map(decode_counted, rows))
        add_to_totals(connection, counted, -1)
        if purge.conversation is None:
            # A team's past totals stay, without the name of whoever has left.
            nameless = [
                (msgspec.structs.replace(record, caller="", conversation=None), new_by_rule)
                for record, new_by_rule in counted
                if record.team
            ]
            add_to_totals(connection, nameless)
        connection.execute(tables.requests.delete().where(request.seq.in_([row.seq for row in rows])))
    return len(rows)


def _remove_originals(connection: Connection, purge: Purge) -> tuple[int, int]:
    """Returns how many went, and how many stay because another conversation of their caller holds them."""
    contents, change = tables.contents, tables.changes.c
    if purge.conversation is None:
        originals = contents.delete().where(tables.IS_ORIGINAL, *_owned(contents, purge))
        return connection.execute(originals).rowcount, 0

    def held(*where: Any) -> set[tuple[str, ...]]:
        rows = connection.execute(
            select(*change["caller", "original_hash", "replacement_hash"]).where(*where)
        )
        return {
            (digest, caller, tables.ORIGINALS) for caller, *digests in rows for digest in digests if digest
        }

    ours = held(*_owned(tables.changes, purge))
    ours &= set(map(tuple, among(connection, select(*contents.primary_key), {key[0] for key in ours})))
    elsewhere = change.conversation.is_distinct_from(purge.conversation)
    doomed = ours - held(change.caller.in_({key[1] for key in ours}), elsewhere)
    delete_rows(connection, contents, sorted(doomed))
    return len(doomed), len(ours - doomed)
