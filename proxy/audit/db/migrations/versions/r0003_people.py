"""Keys that can be edited and rotated, teams' records, events and sessions.

Stored requests get their teams when they are counted again, after 0007.
"""

from alembic import op
from sqlalchemy import JSON, BigInteger, Column, Double, Index, Integer, Text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("keys", Column("models", JSON(none_as_null=True)))
    op.add_column("keys", Column("previous_digest", Text))
    op.add_column("keys", Column("previous_until", Double))
    op.add_column("keys", Column("last_used_at", Double))
    op.add_column("keys", Column("revision", Integer, nullable=False, server_default="0"))
    op.add_column("facets", Column("team", Text))
    op.create_table(
        "events",
        Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("time", Double, nullable=False),
        Column("actor", Text, nullable=False),
        Column("action", Text, nullable=False),
        Column("subject", Text, nullable=False),
        Column("details", JSON, nullable=False),
        Index("events_by_time", "time"),
    )
    op.create_table(
        "sessions",
        Column("digest", Text, primary_key=True),
        Column("expires_at", Double, nullable=False),
        Column("proof", JSON(none_as_null=True)),
        Index("sessions_by_expiry", "expires_at"),
    )
    op.execute(
        """UPDATE keys SET last_used_at = (
            SELECT max((SELECT max(time) FROM requests WHERE requests.facet = facets.id))
            FROM facets WHERE facets.caller = keys.name)"""
    )
