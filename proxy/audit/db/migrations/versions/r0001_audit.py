"""Records, changes, originals and lessons."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, Text

revision = "0001"
down_revision = None

Id = BigInteger().with_variant(Integer, "sqlite")
Key = Text().with_variant(Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "settings",
        Column("name", Text, primary_key=True),
        Column("value", Text, nullable=False),
    )
    op.create_table(
        "requests",
        Column("seq", Id, primary_key=True),
        Column("request_id", Key, nullable=False),
        Column("time", Double, nullable=False),
        Column("facet", BigInteger, nullable=False),
        Column("conversation", Text),
        Column("change_list", BigInteger),
        Column("counted", Text),
        Column("record", Text, nullable=False),
        Index("requests_by_id", "request_id", unique=True),
        Index("requests_by_time", "time", "seq"),
        Index("requests_by_facet", "facet", "time", "seq"),
        Index("requests_by_conversation", "conversation", "time", "seq", "facet"),
    )
    op.create_table(
        "facets",
        Column("id", Id, primary_key=True, autoincrement=False),
        Column("caller", Text, nullable=False),
        Column("route", Text, nullable=False),
        Column("model", Text, nullable=False),
        Column("failed", Boolean, nullable=False),
        Column("lossy", Boolean, nullable=False),
        Column("edits", Text, nullable=False),
        Index("facets_by_caller", "caller"),
    )
    op.create_table(
        "changes",
        Column("id", Id, primary_key=True, autoincrement=False),
        Column("caller", Text, nullable=False),
        Column("conversation", Text),
        Column("request_id", Text, nullable=False),
        Column("time", Double, nullable=False),
        Column("seen", Double, nullable=False),
        Column("rule", Text, nullable=False),
        Column("action", Text, nullable=False),
        Column("lossy", Boolean, nullable=False),
        Column("path", Text, nullable=False),
        Column("reason", Text, nullable=False),
        Column("bytes_before", BigInteger, nullable=False),
        Column("bytes_after", BigInteger, nullable=False),
        Column("original_hash", Text),
        Column("replacement_hash", Text),
        Index("changes_by_request", "request_id"),
        Index("changes_by_seen", "seen"),
    )
    op.create_table(
        "change_lists",
        Column("id", Id, primary_key=True, autoincrement=False),
        Column("caller", Text, nullable=False),
        Column("conversation", Text),
        Column("seen", Double, nullable=False),
        Column("members", LargeBinary, nullable=False),
        Index("change_lists_by_seen", "seen"),
    )
    op.create_table(
        "originals",
        Column("hash", Key, primary_key=True),
        Column("caller", Text, primary_key=True),
        Column("seen", Double, nullable=False),
        Column("size", BigInteger, nullable=False),
        Column("body", LargeBinary, nullable=False),
        Index("originals_by_seen", "seen", "size"),
    )
    op.create_table(
        "reads",
        Column("seq", Id, primary_key=True),
        Column("time", Double, nullable=False),
        Column("reader", Text, nullable=False),
        Column("caller", Text, nullable=False),
        Column("hash", Text, nullable=False),
        Index("reads_by_time", "time"),
    )
    op.create_table(
        "totals",
        Column("caller", Text, primary_key=True),
        Column("seconds", Integer, primary_key=True),
        Column("start", BigInteger, primary_key=True),
        Column("name", Text, primary_key=True),
        Column("value", BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "purges",
        Column("seq", Id, primary_key=True),
        Column("time", Double, nullable=False),
        Column("caller", Text),
        Column("conversation", Text),
    )
    op.create_table(
        "lessons",
        Column("id", Key, primary_key=True),
        Column("route", Text, nullable=False),
        Column("model", Text, nullable=False),
        Column("caller", Text, nullable=False),
        Column("conversation", Text, nullable=False),
        Column("kind", Text, nullable=False),
        Column("name", Text, nullable=False),
        Column("value", Text, nullable=False),
        Column("used_at", Double, nullable=False),
        Column("forgotten", Boolean, nullable=False),
        Column("version", BigInteger, nullable=False),
        Index("lessons_by_version", "version"),
    )
    op.execute("INSERT INTO settings (name, value) VALUES ('lessons_version', '0')")
