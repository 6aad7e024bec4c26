"""The keys table. A key is never deleted, so a name in the audit records always means the same key."""

import dataclasses
import time
from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, func, insert, select, update

from fairlead.proxy.audit.db.database import Database, RowRefused
from fairlead.proxy.audit.db.engines import upsert
from fairlead.proxy.audit.db.tables import keys
from fairlead.proxy.audit.events import Action, add_event
from fairlead.proxy.gateway.keys import BLOCKED, Key

_FIELDS = [field.name for field in dataclasses.fields(Key)]
_LISTS = ("routes", "models")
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
                connection.execute(insert(keys), list(map(dataclasses.asdict, new)))
                for key in new:
                    terms = {name: getattr(key, name) for name in _TERMS}
                    add_event(connection, self._actor, "key_created", key.name, terms)
        except RowRefused:
            if taken := {key.name for key in self.all()} & {key.name for key in new}:
                raise NameTaken(min(taken)) from None
            raise

    def edit(self, name: str, values: Mapping[str, Any]) -> bool:
        """Returns False if there is no such key, or it is revoked."""
        with self.database.write() as connection:
            return self._change(connection, name, values, "key_edited", values)

    def rotate(self, name: str, digest: str, overlap_until: float, values: Mapping[str, Any]) -> bool:
        """Gives the key a new secret. The one that it replaces works until `overlap_until`."""
        secrets = {"digest": digest, "previous_digest": keys.c.digest, "previous_until": overlap_until}
        with self.database.write() as connection:
            told = {"overlap_until": overlap_until, **values}
            return self._change(connection, name, {**values, **secrets}, "key_rotated", told)

    def revoke(self, name: str) -> bool:
        """Returns False if there is no such key, or it was revoked before."""
        with self.database.write() as connection:
            return self._change(connection, name, {"revoked_at": time.time()}, "key_revoked", {})

    def block(self, caller: str) -> bool:
        """Refuses a person who comes through single sign-on. Returns False if they were blocked before."""
        now = time.time()
        row = {"name": caller, "digest": BLOCKED + caller, "created_at": now, "revoked_at": now}
        with self.database.write() as connection:
            adding = upsert(connection, keys).values(row).on_conflict_do_nothing().returning(keys.c.name)
            if done := connection.scalar(adding) is not None:
                add_event(connection, self._actor, "caller_blocked", caller)
        return done

    def unblock(self, caller: str) -> bool:
        """Returns False if the person was not blocked."""
        with self.database.write() as connection:
            if (
                done := connection.execute(keys.delete().where(keys.c.digest == BLOCKED + caller)).rowcount
                > 0
            ):
                add_event(connection, self._actor, "caller_unblocked", caller)
        return done

    def note_uses(self, times: Mapping[str, float]) -> None:
        with self.database.write() as connection:
            for name, at in sorted(times.items()):  # In one order, so that replicas do not deadlock.
                later = func.coalesce(keys.c.last_used_at, 0) < at
                connection.execute(update(keys).where(keys.c.name == name, later).values(last_used_at=at))

    def all(self) -> list[Key]:
        query = select(*(keys.c[name] for name in _FIELDS)).order_by(keys.c.created_at, keys.c.name)
        with self.database.read() as connection:
            rows = connection.execute(query).mappings().all()
        return [Key(**{**row, **{name: row[name] and tuple(row[name]) for name in _LISTS}}) for row in rows]

    def version(self) -> tuple[object, ...]:
        """Changes whenever a key does, apart from its last use, and is cheap enough to poll."""
        k = keys.c
        summary = select(func.count(), func.count(k.revoked_at), func.max(k.created_at), func.sum(k.revision))
        with self.database.read() as connection:
            return tuple(connection.execute(summary).one())

    def _change(
        self,
        connection: Connection,
        name: str,
        values: Mapping[str, Any],
        action: Action,
        told: Mapping[str, Any],
    ) -> bool:
        live = update(keys).where(keys.c.name == name, keys.c.revoked_at.is_(None))
        if done := connection.execute(live.values(**values, revision=keys.c.revision + 1)).rowcount > 0:
            add_event(connection, self._actor, action, name, told)
        return done
