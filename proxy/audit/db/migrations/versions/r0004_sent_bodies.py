"""What the provider got, more facets to filter by, and each day's totals by caller, model and route.

The facets and the totals are left empty, since 0007 replaces both and has every request counted again.
"""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Index, LargeBinary, Text, false, text

revision = "0004"
down_revision = "0003"

_COUNTS = (
    *("requests", "changed_requests", "shrunk_requests", "recovered_requests", "recoverable_requests"),
    *("failed_requests", "tokens_cut"),
    *("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"),
)


def upgrade() -> None:
    op.create_table(
        "daily",
        Column("day", BigInteger, primary_key=True),
        *(Column(name, Text, primary_key=True) for name in ("caller", "team", "model", "route")),
        *(Column(name, BigInteger, nullable=False) for name in _COUNTS),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "pieces",
        Column("caller", Text, primary_key=True),
        Column("conversation", Text, primary_key=True),
        Column("hash", Text, primary_key=True),
        Column("seen", Double, nullable=False),
        Column("edited", Boolean, nullable=False),
        Column("size", BigInteger, nullable=False),
        Column("body", LargeBinary, nullable=False),
        Index("pieces_by_seen", "seen", "size", "edited"),
    )
    secret = text("rule = 'secret'")
    op.create_index("secrets_by_time", "changes", ["time"], sqlite_where=secret, postgresql_where=secret)
    for name in ("shrunk", "recovered", "recoverable"):
        op.add_column("facets", Column(name, Boolean, nullable=False, server_default=false()))
    op.add_column("requests", Column("patch", Text))
    op.add_column("requests", Column("whole", Text))
