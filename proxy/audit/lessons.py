"""The lessons table, and the salt of the fingerprints that name the lessons' callers.

`used_at` is when a lesson was learned, or last proven.
"""

import hashlib
import time
from collections.abc import Iterable
from typing import Any

import msgspec
from sqlalchemy import BigInteger, ColumnElement, Connection, Row, Text, bindparam, cast, select

from fairlead.proxy.audit.db import tables
from fairlead.proxy.audit.db.database import Database
from fairlead.proxy.audit.db.engines import insert_rows
from fairlead.proxy.audit.db.tables import settings
from fairlead.proxy.audit.stored import storable
from fairlead.proxy.lessons.book import LIFETIME_SECONDS, Lesson, LessonUpdate, Proof, Scope

_columns = tables.lessons.c
_SINCE = select(tables.lessons).where(_columns.version > bindparam("version")).order_by(_columns.used_at)
_LEARNED_AGAIN = """DO UPDATE SET value = excluded.value, proof = excluded.proof, used_at = excluded.used_at,
    forgotten = excluded.forgotten, version = excluded.version"""
_MAX_VALUE_CHARS = 100_000


def write_lessons(connection: Connection, updates: Iterable[LessonUpdate]) -> None:
    version, rows = _next_version(connection), []
    for lesson, used_at in updates:
        names = lesson.scope._asdict() | {"kind": lesson.kind, "name": lesson.name, "history": lesson.history}
        row: dict[str, Any] = {field: storable(text) for field, text in names.items()}
        key = hashlib.sha256(msgspec.json.encode(list(row.values()))).hexdigest()[:24]
        row |= {
            "id": key,
            "proof": msgspec.json.encode(lesson.proof).decode(),
            "value": storable(lesson.value, _MAX_VALUE_CHARS),
            "used_at": used_at or time.time(),
            "forgotten": used_at is None,
            "version": version,
        }
        rows.append(row)
    insert_rows(connection, tables.lessons, rows, _LEARNED_AGAIN)


def lessons_since(connection: Connection, version: int) -> tuple[list[LessonUpdate], int]:
    """What was written after that version, and the version to ask with next."""
    rows = connection.execute(_SINCE, {"version": version}).all()
    updates = [(_lesson(row), None if row.forgotten else row.used_at) for row in rows]
    return updates, max((row.version for row in rows), default=version)


def live_lessons(connection: Connection, *conditions: ColumnElement[bool]) -> list[dict[str, Any]]:
    shown = [column for column in tables.lessons.c if column.name not in ("proof", "forgotten", "version")]
    rows = connection.execute(select(*shown).where(_live(), *conditions).order_by(_columns.used_at.desc()))
    return [row._asdict() | {"expires_at": row.used_at + LIFETIME_SECONDS} for row in rows]


def forget_lessons(connection: Connection, *conditions: ColumnElement[bool]) -> int:
    forgotten = {"forgotten": True, "value": "", "used_at": time.time(), "version": _next_version(connection)}
    return connection.execute(tables.lessons.update().where(_live(), *conditions).values(forgotten)).rowcount


def _lesson(row: Row[Any]) -> Lesson:
    scope = Scope(row.route, row.model, row.caller, row.conversation)
    proof = msgspec.json.decode(row.proof, type=Proof | None)
    return Lesson(scope, row.kind, row.name, row.value, row.history, proof)


def _live() -> ColumnElement[bool]:
    return ~_columns.forgotten & (_columns.used_at > time.time() - LIFETIME_SECONDS)


def _next_version(connection: Connection) -> int:
    """The counter's row stays locked until the commit, so no reader can see a later version first."""
    value = settings.c.value
    counter = settings.update().filter_by(name="lessons_version")
    raised = counter.values(value=cast(cast(value, BigInteger) + 1, Text)).returning(value)
    return int(connection.execute(raised).scalar_one())


def shared_salt(database: Database, proposal: str) -> str:
    """All replicas on one database must share it, so the first proposal is kept."""
    query = select(settings.c.value).where(settings.c.name == "salt")
    if not database.scalar(query):
        with database.write() as connection:
            insert_rows(connection, settings, [{"name": "salt", "value": proposal}], "DO NOTHING")
    return str(database.scalar(query))
