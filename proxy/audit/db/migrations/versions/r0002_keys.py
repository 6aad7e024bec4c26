"""The gateway's keys."""

from alembic import op
from sqlalchemy import JSON, Column, Double, Index, Integer, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "keys",
        Column("name", Text, primary_key=True),
        Column("digest", Text, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("team", Text),
        Column("routes", JSON(none_as_null=True)),
        Column("expires_at", Double),
        Column("revoked_at", Double),
        Column("requests_per_minute", Integer),
        Column("concurrent_streams", Integer),
        Index("keys_by_digest", "digest", unique=True),
    )
