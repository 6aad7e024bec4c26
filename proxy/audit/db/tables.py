"""The schema as it is today. A test holds it equal to what the migrations build.

Times are seconds since the epoch. `seen` is when a row was last needed, to within an hour.
"""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

metadata = MetaData()

# SQLite makes a key its row id only if it is declared INTEGER.
Id = BigInteger().with_variant(Integer, "sqlite")
# Looked up by prefix, which needs bytewise order.
Key = Text().with_variant(Text(collation="C"), "postgresql")

settings = Table(
    "settings",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

requests = Table(
    "requests",
    metadata,
    Column("seq", Id, primary_key=True),
    Column("request_id", Key, nullable=False),
    Column("time", Double, nullable=False),
    Column("facet", BigInteger, nullable=False),
    Column("conversation", Text),
    Column("change_list", BigInteger),
    # JSON: by rule, the changes that this request brought to the store and so added to `totals`.
    Column("counted", Text),
    # JSON: the whole record, with its changes as counts.
    Column("record", Text, nullable=False),
    # The pieces that describe the body that was sent, if it is kept.
    Column("patch", Text),
    Column("whole", Text),
    Index("requests_by_id", "request_id", unique=True),
    Index("requests_by_time", "time", "seq"),
    Index("requests_by_facet", "facet", "time", "seq"),
    Index("requests_by_conversation", "conversation", "time", "seq", "facet"),
)

# Each combination of filterable values that has occurred. A filter searches these few rows, and then
# needs one index of `requests` whatever it combines.
facets = Table(
    "facets",
    metadata,
    Column("id", Id, primary_key=True, autoincrement=False),
    Column("caller", Text, nullable=False),
    Column("route", Text, nullable=False),
    Column("model", Text, nullable=False),
    # " rule:action rule:action ", or "".
    Column("edits", Text, nullable=False),
    Column("team", Text),
    # " changed lossy miss:idle ". It is "" only during a migration, for requests that must be counted again.
    Column("kinds", Text, nullable=False, server_default=""),
    Index("facets_by_caller", "caller"),
)

# Only a query that spells it out like this can use the index of maskings.
IS_SECRET = text("rule = 'secret'")

changes = Table(
    "changes",
    metadata,
    Column("id", Id, primary_key=True, autoincrement=False),
    Column("caller", Text, nullable=False),
    Column("conversation", Text),
    # The first request that had this change, and its time.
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
    # What the model got instead is content too, so it is kept among the originals.
    Column("replacement_hash", Text),
    Index("changes_by_request", "request_id"),
    Index("changes_by_seen", "seen"),
    Index("secrets_by_time", "time", sqlite_where=IS_SECRET, postgresql_where=IS_SECRET),
)

# A request points to one list, of lists of changes. Requests share every list that they have in common.
change_lists = Table(
    "change_lists",
    metadata,
    Column("id", Id, primary_key=True, autoincrement=False),
    Column("caller", Text, nullable=False),
    Column("conversation", Text),
    Column("seen", Double, nullable=False),
    # Ids, as big-endian signed 64-bit integers.
    Column("members", LargeBinary, nullable=False),
    Index("change_lists_by_seen", "seen"),
)

# In place of a conversation: an original is stored once for all of its caller's conversations.
ORIGINALS = "*"

# Originals, and the pieces of sent bodies: messages, fields, and the layouts that put them together.
contents = Table(
    "contents",
    metadata,
    Column("hash", Key, primary_key=True),
    Column("caller", Text, primary_key=True),
    Column("conversation", Text, primary_key=True),
    Column("seen", Double, nullable=False),
    # It is an original or took the place of one. The rest is kept only for `sent_bodies_days`.
    Column("edited", Boolean, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Index("contents_by_seen", "seen", "size", "edited"),
)
IS_ORIGINAL = contents.c.conversation == ORIGINALS

# One secret in one conversation. See `audit/secrets.py`.
secrets = Table(
    "secrets",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("caller", "conversation", "placeholder")),
    # A hash that the tokens of one login share.
    Column("login", Text),
    # What marked it, and the request in which it was recognised.
    *(Column(name, Text, nullable=False) for name in ("kind", "name", "request_id")),
    *(Column(name, Double, nullable=False) for name in ("time", "seen")),
    Column("was_sent", Boolean, nullable=False),
    Column("sealed", LargeBinary),
    Index("secrets_by_login", "login"),
    Index("secrets_by_seen", "seen"),
)

reads = Table(
    "reads",
    metadata,
    Column("seq", Id, primary_key=True),
    Column("time", Double, nullable=False),
    Column("reader", Text, nullable=False),
    Column("caller", Text, nullable=False),
    Column("hash", Text, nullable=False),
    Index("reads_by_time", "time"),
)

# What `totals` adds up, in the order in which a breakdown lists it.
SUMS = (
    *("requests", "changed_requests", "shrunk_requests", "recovered_requests", "recoverable_requests"),
    *("failed_requests", "tokens_cut"),
    *("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"),
    *("cost_usd", "unpriced_requests", "shrink_saving_usd"),
    *("cache_misses", "cache_miss_tokens", "cache_miss_usd"),
    *("changes", "rescued_requests", "lossy_requests"),
    *("reported_requests", "reported_lossy_requests", "reported_tokens_cut"),
)
# What it keeps the greatest of.
PEAKS = ("tokens_out_of_view", "last_time")

# The one rollup. See `writing/totals.py`.
totals = Table(
    "totals",
    metadata,
    # "everyone", "caller" or "conversation". A column that the grain does not tell apart is "".
    Column("grain", Text, primary_key=True),
    # An hour or a day.
    Column("seconds", Integer, primary_key=True),
    # "" for all requests, and else "rule" or "miss", for those with the rule or the cause in `name`.
    Column("topic", Text, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    *(
        Column(name, Text, primary_key=True)
        for name in ("name", "caller", "conversation", "team", "model", "route")
    ),
    *(Column(name, Double if name.endswith("_usd") else BigInteger, nullable=False) for name in SUMS + PEAKS),
    sqlite_with_rowid=False,
)

# A purge also holds for records that were still on their way, in another replica's spool.
purges = Table(
    "purges",
    metadata,
    Column("seq", Id, primary_key=True),
    Column("time", Double, nullable=False),
    Column("caller", Text),
    Column("conversation", Text),
)

lessons = Table(
    "lessons",
    metadata,
    Column("id", Key, primary_key=True),
    Column("route", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("caller", Text, nullable=False),
    Column("conversation", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("value", Text, nullable=False),
    Column("history", Text, nullable=False, server_default=""),
    # As JSON. A lesson with none is retested before it edits anything.
    Column("proof", Text, nullable=False, server_default="null"),
    Column("used_at", Double, nullable=False),
    # The row stays for a while, to tell running proxies.
    Column("forgotten", Boolean, nullable=False),
    # Rises with each write, in the order of commits.
    Column("version", BigInteger, nullable=False),
    Index("lessons_by_version", "version"),
)

keys = Table(
    "keys",
    metadata,
    Column("name", Text, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("team", Text),
    Column("routes", JSON(none_as_null=True)),
    Column("expires_at", Double),
    Column("revoked_at", Double),
    Column("requests_per_minute", Integer),
    Column("concurrent_streams", Integer),
    Column("models", JSON(none_as_null=True)),
    Column("previous_digest", Text),
    Column("previous_until", Double),
    Column("last_used_at", Double),
    # Rises with each edit, which tells running proxies to read the table again.
    Column("revision", Integer, nullable=False, server_default="0"),
    Index("keys_by_digest", "digest", unique=True),
)

# What operators and viewers did. Nothing removes a row.
events = Table(
    "events",
    metadata,
    Column("seq", Id, primary_key=True),
    Column("time", Double, nullable=False),
    Column("actor", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("subject", Text, nullable=False),
    Column("details", JSON, nullable=False),
    Index("events_by_time", "time"),
)

# Logins to the pages, by the SHA-256 of their cookie. A login link that was used has a row with no proof.
sessions = Table(
    "sessions",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("expires_at", Double, nullable=False),
    Column("proof", JSON(none_as_null=True)),
    Index("sessions_by_expiry", "expires_at"),
)
