"""One rollup with costs and conversations, one table of content, lessons' proofs, and remembered secrets.

An older release can no longer write: it misses a table or a column, and so keeps its records in its spool.
"""

import hashlib
import secrets

import msgspec
from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, Text, text

revision = "0007"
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
    # A person's e-mail address is now in lower case. Requests follow when they are counted again.
    colon, bytewise = ("strpos(caller, ':')", 'COLLATE "C"') if is_postgres else ("instr(caller, ':')", "")
    lowered = f"substr(caller, 1, {colon}) || lower(substr(caller, {colon} + 1) {bytewise})"
    caller = f"CASE WHEN caller LIKE '%:%@%' THEN {lowered} ELSE caller END"
    for table in ("changes", "change_lists", "reads", "purges", "lessons"):
        op.execute(f"UPDATE {table} SET caller = {caller} WHERE caller <> {caller}")
    _join_contents(caller)
    _replace_totals()
    _unpack_lessons()
    op.create_table(
        "secrets",
        *(Column(name, Text, primary_key=True) for name in ("caller", "conversation", "placeholder")),
        Column("login", Text),
        *(Column(name, Text, nullable=False) for name in ("kind", "name", "request_id")),
        *(Column(name, Double, nullable=False) for name in ("time", "seen")),
        Column("was_sent", Boolean, nullable=False),
        Column("sealed", LargeBinary),
        Index("secrets_by_login", "login"),
        Index("secrets_by_seen", "seen"),
    )
    op.execute(f"INSERT INTO settings (name, value) VALUES ('store_id', '{secrets.token_hex(4)}')")


def _join_contents(caller: str) -> None:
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
    for table, columns in (("originals", "'*', seen, TRUE"), ("pieces", "conversation, seen, edited")):
        rows = f"SELECT hash, {caller}, {columns}, size, body FROM {table}"
        # SQLite needs a WHERE before ON CONFLICT.
        op.execute(f"INSERT INTO contents {rows} WHERE TRUE ON CONFLICT DO NOTHING")
        op.drop_table(table)
    op.create_index("contents_by_seen", "contents", ["seen", "size", "edited"])


def _replace_totals() -> None:
    op.drop_table("totals")
    op.drop_table("daily")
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


def _unpack_lessons() -> None:
    """A lesson's kind was `KIND@HISTORY`. Its id is a hash of what it is about, so that changes too."""
    op.add_column("lessons", Column("history", Text, nullable=False, server_default=""))
    op.add_column("lessons", Column("proof", Text, nullable=False, server_default="null"))
    connection = op.get_bind()
    query = text("SELECT id, route, model, caller, conversation, kind, name FROM lessons ORDER BY used_at")
    # Of two whose callers differed only in letter case, the later one stays.
    delete = text("DELETE FROM lessons WHERE id = :new")
    update = text("UPDATE lessons SET id = :new, kind = :kind, history = :history WHERE id = :old")
    for old, *scope, packed, name in connection.execute(query).all():
        kind, _, history = packed.partition("@")
        new = hashlib.sha256(msgspec.json.encode([*scope, kind, name, history])).hexdigest()[:24]
        connection.execute(delete, {"new": new})
        connection.execute(update, {"old": old, "new": new, "kind": kind, "history": history})
