"""Alembic migrations. Each is `versions/rNNNN_name.py`, with `revision = "NNNN"`.

During a rolling upgrade, an older replica that cannot write keeps its records in its spool. But it gives up
a record whose values are refused, so a new column in a table that it can still write needs a default.
"""

import secrets
from pathlib import Path

from sqlalchemy import Connection, exc, inspect, text

from fairlead.proxy.audit.db import tables

_HERE = Path(__file__).parent
# Any number serves, as long as every release takes the same lock.
_POSTGRES_LOCK = 0x6661_6972_6C65_6164


def is_current(connection: Connection) -> bool:
    """Answers without importing Alembic, which most starts then never load."""
    return _revision(connection) == _newest()


def upgrade(connection: Connection) -> None:
    """Run this in a write transaction. On SQLite that alone keeps other processes out."""
    if connection.dialect.name == "postgresql":
        connection.execute(text("SET LOCAL lock_timeout = 0"))
        connection.execute(text("SELECT pg_advisory_xact_lock(:lock)"), {"lock": _POSTGRES_LOCK})
    found = _revision(connection)
    if not found:
        _create(connection)
    elif found > _newest():
        raise exc.InvalidRequestError("a newer release has upgraded this store, so upgrade this Fairlead too")
    elif found < _newest():
        from fairlead.proxy.audit.writing.delivery import count_again

        migrate(connection, "head")
        count_again(connection)


def migrate(connection: Connection, revision: str) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_HERE).replace("%", "%%"))
    command.upgrade(config, revision)


def _create(connection: Connection) -> None:
    """A new store is made as it is declared, in a fifth of the time that the migrations take."""
    tables.metadata.create_all(connection, checkfirst=False)
    connection.execute(
        tables.settings.insert().values([("lessons_version", "0"), ("store_id", secrets.token_hex(4))])
    )
    connection.execute(text("CREATE TABLE alembic_version (version_num VARCHAR(32) PRIMARY KEY)"))
    connection.execute(text("INSERT INTO alembic_version VALUES (:newest)"), {"newest": _newest()})


def _revision(connection: Connection) -> str | None:
    has_one = inspect(connection).has_table("alembic_version")
    return connection.scalar(text("SELECT version_num FROM alembic_version")) if has_one else None


def _newest() -> str:
    return max(path.name[1:5] for path in _HERE.glob("versions/r[0-9]*.py"))
