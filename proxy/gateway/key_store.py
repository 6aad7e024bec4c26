"""The keys table. A key is never deleted, so a name in the audit records always means the same key."""

import dataclasses
import time
from collections.abc import Mapping
from typing import Any

import msgspec
from sqlalchemy import Executable, func, select

from fairlead.proxy.audit.db.database import Database, RowRefused
from fairlead.proxy.audit.db.engines import insert_rows
from fairlead.proxy.audit.db.tables import keys
from fairlead.proxy.audit.events import Action, add_event
from fairlead.proxy.gateway.keys import BLOCKED, Key

_SUMMARY = select(
    func.count(), func.count(keys.c.revoked_at), func.max(keys.c.created_at), func.sum(keys.c.revision)
)
# What an event tells of a new key.
_TERMS = ("team", "routes", "models", "expires_at", "requests_per_minute", "concurrent_streams")


class NameTaken(Exception):
    pass


class KeyStore:
    """Its calls block, and raise `StoreError` while the database is down.

    A change and its event, which names `actor`, are one transaction.
    """

    def __init__(self, database: Database, actor: str = "") -> None:
        self.database, self._actor = database, actor

    def add(self, *new: Key) -> None:
        """Adds all of them or none."""
        try:
            with self.database.write() as connection:
                connection.execute(keys.insert(), list(map(dataclasses.asdict, new)))
                for key in new:
                    terms = {name: getattr(key, name) for name in _TERMS}
                    add_event(connection, self._actor, "key_created", key.name, terms)
        except RowRefused:
            if taken := {key.name for key in self.all()} & {key.name for key in new}:
                raise NameTaken(min(taken)) from None
            raise

    def edit(self, name: str, values: Mapping[str, Any]) -> bool:
        """Returns False if there is no such key, or it is revoked."""
        return self._apply(_update(name, **values), "key_edited", name, values)

    def rotate(self, name: str, digest: str, overlap_until: float, values: Mapping[str, Any]) -> bool:
        """Gives the key a new secret. The one that it replaces works until `overlap_until`."""
        rotation = _update(
            name, **values, digest=digest, previous_digest=keys.c.digest, previous_until=overlap_until
        )
        return self._apply(rotation, "key_rotated", name, {"overlap_until": overlap_until, **values})

    def revoke(self, name: str) -> bool:
        """Returns False if there is no such key, or it was revoked before."""
        return self._apply(_update(name, revoked_at=time.time()), "key_revoked", name)

    def block(self, caller: str) -> bool:
        """Refuses a person who comes through single sign-on. Returns False if they were blocked before."""
        now = time.time()
        row = {"name": caller, "digest": BLOCKED + caller, "created_at": now, "revoked_at": now}
        with self.database.write() as connection:
            if added := insert_rows(connection, keys, [row], "DO NOTHING"):
                add_event(connection, self._actor, "caller_blocked", caller)
        return added > 0

    def unblock(self, caller: str) -> bool:
        """Returns False if the person was not blocked."""
        return self._apply(keys.delete().filter_by(digest=BLOCKED + caller), "caller_unblocked", caller)

    def note_uses(self, times: Mapping[str, float]) -> None:
        with self.database.write() as connection:
            for name, at in sorted(times.items()):  # In one order, so that replicas do not deadlock.
                later = func.coalesce(keys.c.last_used_at, 0) < at
                connection.execute(keys.update().filter_by(name=name).where(later).values(last_used_at=at))

    def all(self) -> list[Key]:
        rows = self.database.rows(keys.select().order_by("created_at", "name"))
        return msgspec.convert(rows, list[Key], from_attributes=True)

    def version(self) -> object:
        """Changes whenever a key does, apart from its last use, and is cheap enough to poll."""
        return self.database.rows(_SUMMARY)

    def _apply(
        self, statement: Executable, action: Action, name: str, details: Mapping[str, Any] | None = None
    ) -> bool:
        with self.database.write() as connection:
            if changed := connection.execute(statement).rowcount:
                add_event(connection, self._actor, action, name, details)
        return changed > 0


def _update(name: str, /, **values: Any) -> Executable:
    return keys.update().filter_by(name=name, revoked_at=None).values(**values, revision=keys.c.revision + 1)
