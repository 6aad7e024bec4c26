"""Alembic migrations. Each is `versions/rNNNN_name.py`, with `revision = "NNNN"`.

During a rolling upgrade, an older replica that cannot write keeps its records in its spool. But it gives up
a record whose values are refused, so a new column in a table that it can still write needs a default.
"""

from pathlib import Path

from sqlalchemy import Connection, exc, inspect, text

_HERE = Path(__file__).parent
# Any number serves, as long as every release takes the same lock.
_POSTGRES_LOCK = 0x6661_6972_6C65_6164


def is_current(connection: Connection) -> bool:
    """Answered without importing Alembic, which most starts then never load."""
    if not inspect(connection).has_table("alembic_version"):
        return False
    newest = max(path.name[1:5] for path in _HERE.glob("versions/r[0-9]*.py"))
    found = connection.scalar(text("SELECT version_num FROM alembic_version")) or ""
    if found > newest:
        raise exc.InvalidRequestError(
            "a newer release of Fairlead has upgraded this store, so upgrade this one too"
        )
    return found == newest


def upgrade(connection: Connection) -> None:
    """Run this in a write transaction. On SQLite that alone keeps other processes out."""
    from alembic import command
    from alembic.config import Config

    from fairlead.proxy.audit.writing.inserts import count_again

    if connection.dialect.name == "postgresql":
        connection.execute(text("SET LOCAL lock_timeout = 0"))
        connection.execute(text("SELECT pg_advisory_xact_lock(:lock)"), {"lock": _POSTGRES_LOCK})
    if not is_current(connection):
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(_HERE).replace("%", "%%"))
        command.upgrade(config, "head")
        count_again(connection)
