"""The keys table. A row is never deleted, so a name in the audit records always means the same key."""

import dataclasses
import time

from sqlalchemy import func, insert, select, update

from fairlead.proxy.audit.db.database import Database, RowRefused
from fairlead.proxy.audit.db.tables import keys
from fairlead.proxy.gateway.keys.key import Key


class NameTaken(Exception):
    pass


class KeyStore:
    """Its calls block, and raise `StoreError` while the database is down."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, key: Key) -> None:
        try:
            with self._database.write() as connection:
                connection.execute(insert(keys).values(dataclasses.asdict(key)))
        except RowRefused:
            if any(each.name == key.name for each in self.all()):
                raise NameTaken(key.name) from None
            raise

    def revoke(self, name: str) -> bool:
        """False if there is no such key. Revoking twice keeps the first time."""
        first_time = func.coalesce(keys.c.revoked_at, time.time())
        with self._database.write() as connection:
            done = connection.execute(update(keys).where(keys.c.name == name).values(revoked_at=first_time))
            return done.rowcount > 0

    def all(self) -> list[Key]:
        with self._database.read() as connection:
            rows = connection.execute(select(keys).order_by(keys.c.created_at, keys.c.name)).mappings().all()
        return [Key(**{**row, "routes": row["routes"] and tuple(row["routes"])}) for row in rows]

    def version(self) -> tuple[object, ...]:
        """Changes whenever a key is added or revoked, and is cheap enough to poll."""
        summary = select(func.count(), func.count(keys.c.revoked_at), func.max(keys.c.created_at))
        with self._database.read() as connection:
            return tuple(connection.execute(summary).one())
