"""What differs between SQLite and PostgreSQL."""

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    Select,
    Table,
    bindparam,
    create_engine,
    event,
    make_url,
)
from sqlalchemy.exc import ArgumentError

from fairlead.proxy.audit.db import migrations
from fairlead.proxy.records.private import private_dir

_BUSY_SECONDS = 5
_MAX_PARAMETERS = 5000
# A server that vanishes without a word must turn into an error. The URL may override each of these.
_POSTGRES_DEFAULTS = {
    "application_name": "fairlead",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
}
# Alembic keeps its state in globals.
_migrating = threading.Lock()


def sqlite(file: Path) -> Engine:
    private_dir(file.parent)
    with contextlib.suppress(FileExistsError):
        # SQLite gives its journal files the same mode.
        os.close(os.open(file, os.O_CREAT | os.O_EXCL, 0o600))
    engine = create_engine(
        URL.create("sqlite", database=str(file)),
        connect_args={"timeout": _BUSY_SECONDS, "isolation_level": None},
        hide_parameters=True,
    )
    event.listen(engine, "connect", _prepare_sqlite)
    return engine


def _prepare_sqlite(connection: sqlite3.Connection, _: object) -> None:
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            # When two processes switch a new file at once, one is refused without waiting.
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
    connection.execute("PRAGMA synchronous = NORMAL")
    connection.execute("PRAGMA secure_delete = ON")
    connection.execute(f"PRAGMA journal_size_limit = {16 << 20}")


def postgres(url: str) -> Engine:
    try:
        parsed = make_url(url).set(drivername="postgresql+psycopg")
    except (ArgumentError, ValueError):
        parsed = None
    if parsed is None or "@" in (parsed.host or ""):
        # Not the parser's own words, which may quote a piece of the password.
        raise ArgumentError("the URL is malformed; percent-encode any @, : or / in its password")
    return create_engine(
        parsed,
        # No prepared statements: they pin one plan for every filter, and poolers may not carry them.
        connect_args={k: v for k, v in _POSTGRES_DEFAULTS.items() if k not in parsed.query}
        | {"prepare_threshold": None},
        pool_size=4,
        max_overflow=6,
        pool_timeout=10,
        pool_pre_ping=True,
        hide_parameters=True,
    )


def migrated(engine: Engine) -> Engine:
    try:
        with engine.connect() as connection:
            current = migrations.is_current(connection)
        if not current:
            with _migrating, writing(engine) as connection:
                migrations.upgrade(connection)
    except BaseException:
        engine.dispose()
        raise
    return engine


@contextlib.contextmanager
def writing(engine: Engine) -> Iterator[Connection]:
    with engine.begin() as connection:
        if connection.dialect.name == "sqlite":
            # Wait for the write lock now. A transaction that has already read cannot wait for it.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            connection.exec_driver_sql("SET LOCAL lock_timeout = '20s'")
        yield connection


def keep_greater(column: str) -> str:
    """Returns an assignment for `on_conflict`. SQLite and PostgreSQL name the greater of two differently."""
    return (
        f"{column} = CASE WHEN excluded.{column} > old.{column} THEN excluded.{column} ELSE old.{column} END"
    )


def among(connection: Connection, query: "Select[*tuple[Any, ...]]", keys: Iterable[Any]) -> list[Any]:
    """Returns the rows whose first column is one of these keys, however many they are."""
    rows: list[Any] = []
    remaining = iter(keys)
    while some := list(islice(remaining, _MAX_PARAMETERS)):
        rows += connection.execute(query.where(query.selected_columns[0].in_(some)))
    return rows


def delete_rows(
    connection: Connection, table: Table, keys: Iterable[Sequence[Any]], *conditions: Any
) -> None:
    """Deletes the rows with these primary keys, if they meet the conditions."""
    names = table.primary_key.columns.keys()
    if rows := [dict(zip(names, key, strict=True)) for key in keys]:
        same_key = [table.c[name] == bindparam(name) for name in names]
        connection.execute(table.delete().where(*same_key, *conditions), rows)


def insert_rows(
    connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]], on_conflict: str = ""
) -> int:
    """Inserts rows that all have the same columns, and returns how many were written.

    It goes straight to the driver, since building a statement and binding its values cost more than storing.
    `on_conflict` follows `ON CONFLICT (primary key)`, and may speak of `old` and `excluded`.
    """
    if not rows:
        return 0
    names, mark = list(rows[0]), "?" if connection.dialect.name == "sqlite" else "%s"
    columns, key = ('"' + '", "'.join(group) + '"' for group in (names, table.primary_key.columns.keys()))
    sql = f"INSERT INTO {table.name} AS old ({columns}) VALUES ({', '.join([mark] * len(names))})"
    sql += f" ON CONFLICT ({key}) {on_conflict}" if on_conflict else ""
    return connection.exec_driver_sql(sql, list(map(itemgetter(*names), rows))).rowcount
