"""One rollup, with costs and conversations, and one table of content.

An older release can no longer write: it misses a table or a column, and so keeps its records in its spool.
"""

import secrets

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text

revision = "0005"
down_revision = "0004"

_KEYS = "name caller conversation team model route"
_FIGURES = """requests changed_requests shrunk_requests recovered_requests recoverable_requests
    failed_requests tokens_cut input_tokens output_tokens cache_read_tokens cache_write_tokens
    cost_usd unpriced_requests shrink_saving_usd cache_misses cache_miss_tokens cache_miss_usd
    changes rescued_requests lossy_requests reported_requests reported_lossy_requests reported_tokens_cut
    tokens_out_of_view last_time"""


def upgrade() -> None:
    is_postgres = op.get_bind().dialect.name == "postgresql"
    if is_postgres:
        # Every delivery reads this table first. So none is under way, to deadlock or to write what is copied.
        op.execute("LOCK TABLE requests, purges")
    op.create_table(
        "contents",
        Column("hash", Text().with_variant(Text(collation="C"), "postgresql"), primary_key=True),
        Column("caller", Text, primary_key=True),
        Column("conversation", Text, primary_key=True),
        Column("seen", Double, nullable=False),
        Column("edited", Boolean, nullable=False),
        Column("size", BigInteger, nullable=False),
        Column("body", LargeBinary, nullable=False),
    )
    # A person's e-mail address is now in lower case. Requests follow when they are counted again.
    colon, bytewise = ("strpos(caller, ':')", 'COLLATE "C"') if is_postgres else ("instr(caller, ':')", "")
    lowered = f"substr(caller, 1, {colon}) || lower(substr(caller, {colon} + 1) {bytewise})"
    caller = f"CASE WHEN caller LIKE '%:%@%' THEN {lowered} ELSE caller END"
    for table, columns in (("originals", "'*', seen, TRUE"), ("pieces", "conversation, seen, edited")):
        rows = f"SELECT hash, {caller}, {columns}, size, body FROM {table}"
        # SQLite needs a WHERE before ON CONFLICT.
        op.execute(f"INSERT INTO contents {rows} WHERE TRUE ON CONFLICT DO NOTHING")
    for table in ("changes", "change_lists", "reads", "purges"):
        op.execute(f"UPDATE {table} SET caller = {caller} WHERE caller <> {caller}")
    op.create_index("contents_by_seen", "contents", ["seen", "size", "edited"])
    for table in ("originals", "pieces", "totals", "daily"):
        op.drop_table(table)
    op.create_table(
        "totals",
        Column("grain", Text, primary_key=True),
        Column("seconds", Integer, primary_key=True),
        Column("topic", Text, primary_key=True),
        Column("start", BigInteger, primary_key=True),
        *(Column(name, Text, primary_key=True) for name in _KEYS.split()),
        *(Column(name, Double if "usd" in name else BigInteger, nullable=False) for name in _FIGURES.split()),
        sqlite_with_rowid=False,
    )
    for column in ("failed", "lossy", "shrunk", "recovered", "recoverable"):
        op.drop_column("facets", column)
    # With no kinds, every request is counted again once the last migration has run.
    op.add_column("facets", Column("kinds", Text, nullable=False, server_default=""))
    op.execute(f"INSERT INTO settings (name, value) VALUES ('store_id', '{secrets.token_hex(4)}')")
