"""A lesson's history gets a column of its own, and so does its proof, which no earlier lesson has."""

import hashlib

import msgspec
from alembic import op
from sqlalchemy import Column, Text, text

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("lessons", Column("history", Text, nullable=False, server_default=""))
    op.add_column("lessons", Column("proof", Text, nullable=False, server_default="null"))
    connection = op.get_bind()
    update = text("UPDATE lessons SET id = :new, kind = :kind, history = :history WHERE id = :old")
    rows = connection.execute(text("SELECT id, route, model, caller, conversation, kind, name FROM lessons"))
    for old, *scope, packed, name in rows.all():
        kind, _, history = packed.partition("@")
        new = hashlib.sha256(msgspec.json.encode([*scope, kind, name, history])).hexdigest()[:24]
        connection.execute(update, {"old": old, "new": new, "kind": kind, "history": history})
