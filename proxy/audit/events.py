"""The events: who did what to the gateway, and when. Neither a purge nor retention removes one."""

import getpass
import socket
import time
from collections.abc import Mapping
from typing import Any, Literal, get_args

from sqlalchemy import Connection, select

from fairlead.proxy.audit.db.database import Database
from fairlead.proxy.audit.db.tables import events
from fairlead.proxy.audit.reading.filters import Filters, checked_choice, request_conditions
from fairlead.proxy.audit.stored import storable
from fairlead.proxy.config.errors import UserError

Action = Literal[
    "key_created",
    "key_edited",
    "key_rotated",
    "key_revoked",
    "caller_blocked",
    "caller_unblocked",
    "purged",
    "lessons_forgotten",
    "exported",
    "logged_in",
    "logged_out",
    "config_reloaded",
    "config_not_reloaded",
]


def local_user() -> str:
    try:
        return getpass.getuser()
    except (OSError, KeyError):  # A container's user may have no name.
        return "unknown"


def command_line_actor() -> str:
    return f"cli:{local_user()}@{socket.gethostname()}"


def add_event(
    connection: Connection,
    actor: str,
    action: Action,
    subject: str = "",
    details: Mapping[str, Any] | None = None,
    at: float | None = None,
) -> None:
    """Call it in the transaction that does the deed. `details` are JSON values, and hold no secret."""
    row = {"actor": storable(actor), "action": action, "subject": storable(subject)}
    connection.execute(events.insert().values(**row, time=at or time.time(), details=dict(details or {})))


def recent_events(database: Database, given: Mapping[str, Any], limit: int) -> list[dict[str, Any]]:
    """The newest come first. `given` may hold since, until, actor, action, subject and before."""
    span = Filters.parse({name: given.get(name) for name in ("since", "until")})
    query = select(events.c.seq.label("id"), *events.c["time", "actor", "action", "subject", "details"])
    query = query.where(*request_conditions(span, events)).order_by(events.c.seq.desc()).limit(limit)
    if action := given.get("action"):
        query = query.where(events.c.action == checked_choice("action", action, get_args(Action)))
    for name in ("actor", "subject"):
        if value := (given.get(name) or "").strip():
            query = query.where(events.c[name] == storable(value))
    if before := given.get("before"):
        if not (before.isascii() and before.isdigit() and len(before) < 19):
            raise UserError("before must be the id of an event")
        query = query.where(events.c.seq < int(before))
    return [row._asdict() for row in database.rows(query)]
