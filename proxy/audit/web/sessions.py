"""The sessions table, through which every replica knows who is logged in. Its calls block."""

import hashlib
import time
from collections.abc import Mapping
from typing import Any

from sqlalchemy import select

from fairlead.proxy.audit.db.database import Database
from fairlead.proxy.audit.db.engines import upsert
from fairlead.proxy.audit.db.tables import sessions, settings
from fairlead.proxy.audit.events import add_event, has_event
from fairlead.proxy.audit.web.access import SESSION_SECONDS, Login

# Someone behind a proxy never logs in here, so the first visit in this long counts as a login.
_VISIT_SECONDS = 3600


class SessionStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def start(
        self, cookie: str, login: Login, details: Mapping[str, Any], link: tuple[str, int] | None
    ) -> bool:
        """`link` is the pass that was shown, with its expiry. Returns False if it was used before."""
        with self._database.write() as connection:
            if link:
                spent = upsert(connection, sessions).values(digest=_digest(link[0]), expires_at=link[1])
                if connection.scalar(spent.on_conflict_do_nothing().returning(sessions.c.digest)) is None:
                    return False
            row = {
                "digest": _digest(cookie),
                "expires_at": time.time() + SESSION_SECONDS,
                "proof": login.proof,
            }
            connection.execute(sessions.insert().values(row))
            add_event(connection, login.viewer.name, "logged_in", details=details)
        return True

    def store_id(self) -> str:
        with self._database.read() as connection:
            return str(connection.scalar(select(settings.c.value).where(settings.c.name == "store_id")))

    def proof_of(self, cookie: str) -> dict[str, Any] | None:
        live = (sessions.c.digest == _digest(cookie), sessions.c.expires_at > time.time())
        with self._database.read() as connection:
            proof: dict[str, Any] | None = connection.scalar(select(sessions.c.proof).where(*live))
        return proof

    def end(self, cookie: str, viewer: str | None) -> None:
        with self._database.write() as connection:
            connection.execute(
                sessions.delete().where(sessions.c.digest == _digest(cookie), sessions.c.proof.is_not(None))
            )
            if viewer:
                add_event(connection, viewer, "logged_out")

    def note_visit(self, viewer: str, details: Mapping[str, Any]) -> None:
        with self._database.read() as connection:
            if has_event(connection, viewer, "logged_in", time.time() - _VISIT_SECONDS):
                return
        with self._database.write() as connection:
            add_event(connection, viewer, "logged_in", details=details)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
