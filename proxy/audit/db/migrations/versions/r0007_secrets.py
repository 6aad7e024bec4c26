"""The secrets that masking remembers."""

from alembic import op
from sqlalchemy import Boolean, Column, Double, LargeBinary, Text

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "secrets",
        *(Column(name, Text, primary_key=True) for name in ("caller", "conversation", "placeholder")),
        Column("login", Text),
        *(Column(name, Text, nullable=False) for name in ("kind", "name", "request_id")),
        *(Column(name, Double, nullable=False) for name in ("time", "seen")),
        Column("was_sent", Boolean, nullable=False),
        Column("sealed", LargeBinary),
    )
    op.create_index("secrets_by_login", "secrets", ["login"])
    op.create_index("secrets_by_seen", "secrets", ["seen"])
