"""The newest requests for a model. A status line cannot wait for SQLAlchemy, so SQLite is read directly."""

import sqlite3
from contextlib import closing

import msgspec

from fairlead.proxy.audit.db.database import Database, StoreError
from fairlead.proxy.audit.stored import StoredRecord

_QUERY = "SELECT record FROM requests WHERE conversation IS NOT NULL ORDER BY time DESC, seq DESC LIMIT 2000"
_decode = msgspec.json.Decoder(StoredRecord).decode


def latest_records(database: Database) -> list[StoredRecord]:
    """The newest come first. A store that does not exist yet is not made."""
    if database.file is None:
        with database.read() as connection:
            return [_decode(row[0]) for row in connection.exec_driver_sql(_QUERY)]
    try:
        if not database.file.exists():
            return []
        with closing(sqlite3.connect(f"{database.file.as_uri()}?mode=rw", uri=True, timeout=1)) as file:
            # A proxy that has only just made the file has yet to make its tables.
            if not file.execute("SELECT 1 FROM sqlite_master WHERE name = 'requests'").fetchone():
                return []
            return [_decode(row[0]) for row in file.execute(_QUERY)]
    except (sqlite3.Error, OSError) as error:
        raise StoreError(f"{database}: {error}") from None
