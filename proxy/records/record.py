"""The record of one request. The log line, the metrics and the audit store all derive from it."""

from collections.abc import Container
from concurrent.futures import Future
from typing import Literal, NamedTuple

from msgspec import Struct

from fairlead.budget.report import LadderReport
from fairlead.sanitizers.apis.api import Usage
from fairlead.sanitizers.model.changes import SECRET, SECRET_NOTE, Change, Mode, SecretsMode

Outcome = Literal["relayed", "rejected", "upstream_unreachable", "upstream_broke", "client_left", "failed"]
MissCause = Literal[
    "tools", "system", "history", "model", "settings", "fairlead", "idle", "no_marks", "unknown"
]
# The note on a request whose upstream does not have its API. Fairlead does not translate between APIs.
API_NOT_SERVED = "api_not_served"
# The note on a request whose secrets were recorded, and sent as they were.
SECRETS_NOT_MASKED = "secrets_not_masked"
# The note on a request that the provider took only without our edits.
EDIT_REFUSED = "edit_refused"
# The note on a request in report mode that enforcing would have refused, since nothing makes it fit.
WOULD_NOT_FIT = "would_not_fit"
# The notes on a request that the model may not have seen whole, or did not answer. Details follow a colon.
TOOLS_LEFT_OUT, OVER_WINDOW, USAGE_BELOW_ESTIMATE = "tools_left_out", "over_window", "usage_below_estimate"
EMPTY_REPLY = "empty_reply"
WARNINGS = (TOOLS_LEFT_OUT, OVER_WINDOW, USAGE_BELOW_ESTIMATE, EMPTY_REPLY)
# The note on a request whose overflow was relayed on purpose.
OVERFLOW_PASSED = "the overflow was relayed, so that the agent writes a summary"
# The notes on errors that only tell an agent what to do next: write a summary, or send a POST.
_ON_PURPOSE = frozenset({OVERFLOW_PASSED, "use_http"})
# The note on a request that was masked while the store of remembered secrets did not answer.
SECRETS_NOT_LOADED = "secrets_not_loaded"
# These open the notes on a secret that the provider has although masking is on, on one that a call was
# given, and on the placeholder for which a reply was stopped.
SECRET_SENT, SECRET_GIVEN, UNKNOWN_PLACEHOLDER = "secret_sent", "secret_given", "unknown_placeholder"


def was_made(rule: str, mode: str, notes: Container[str]) -> bool:
    """Whether a record's changes by this rule reached the provider. The mode does not govern masking."""
    return SECRETS_NOT_MASKED not in notes if rule in (SECRET, SECRET_NOTE) else mode != "report"


class Attempt(Struct):
    """One send to the provider."""

    status: int | None = None
    bytes_sent: int = 0
    duration_ms: float = 0
    # A stable code for what the provider refused, such as "overflow".
    refusal: str | None = None
    # The provider's own words, less whatever they quote of the request and any credential.
    message: str | None = None
    # The lessons that the next attempt tried.
    lessons: list[str] = []
    # Only of a send whose reply we discarded. That of the relayed reply is the record's own.
    usage: Usage | None = None


class CacheMiss(Struct):
    """Why the provider did not read a conversation's earlier input from its prompt cache."""

    cause: MissCause
    # The first place that differs from the conversation's previous request, if the cause has one.
    path: str | None = None
    # The earlier input that was paid for again.
    tokens: int = 0


class Rehearsal(Struct):
    """What would have been sent after a refusal, had the mode not been `report`."""

    # As an attempt's `refusal`, or "unasked" if the changes would have come before the first send.
    remedy: str
    lessons: list[str] = []
    # The lessons of each later send, had the provider kept refusing in the same words.
    then: list[list[str]] = []


class SentBody(NamedTuple):
    """The hashes under which the store keeps what was sent: as a patch on the agent's body, and whole."""

    patch: str | None = None
    whole: str | None = None


class RecordFields(Struct):
    """What the log and the store both say of a request. Stored records must still decode, so a new field,
    here or in a nested struct, needs a default."""

    request_id: str
    # Seconds since the epoch.
    time: float
    method: str
    # Without the query, which may hold a key.
    path: str
    route: str = ""
    caller: str = ""
    team: str | None = None
    dialect: str | None = None
    model: str | None = None
    conversation: str | None = None
    # The session that the agent named in a header.
    session: str | None = None
    # From the user-agent and traceparent headers.
    client: str | None = None
    client_version: str | None = None
    trace_id: str | None = None
    # Of the reply that was relayed.
    provider_request_id: str | None = None
    mode: Mode = "enforce"
    # None in the records of earlier releases.
    secrets: SecretsMode | None = None
    # How many different ones.
    secrets_masked: int = 0
    status: int | None = None
    outcome: Outcome = "relayed"
    # The provider's code for the error with which it ended a stream.
    stream_error: str | None = None
    # With `hash_bodies`: of the body as it came, and as it last went.
    received_sha256: str | None = None
    sent_sha256: str | None = None
    bytes_in: int = 0
    bytes_sent: int = 0
    bytes_out: int = 0
    # Estimates, as the agent sent the request and as it was forwarded.
    tokens_in: int | None = None
    tokens_sent: int | None = None
    budget: int | None = None
    # Time spent in Fairlead before the first send.
    added_ms: float = 0
    first_byte_ms: float | None = None
    duration_ms: float = 0
    attempts: list[Attempt] = []
    would_try: Rehearsal | None = None
    ladder: LadderReport | None = None
    usage: Usage | None = None
    cache_miss: CacheMiss | None = None
    # What went wrong on our side, or why a request was forwarded as it came.
    notes: list[str] = []

    @property
    def got_an_error(self) -> bool:
        return self.outcome not in ("relayed", "client_left") or (self.status or 0) >= 400

    @property
    def failed(self) -> bool:
        return self.got_an_error and _ON_PURPOSE.isdisjoint(self.notes)


class RequestRecord(RecordFields):
    # Every team that the caller is in, `team` first. The strictest of their privacy settings apply.
    teams: tuple[str, ...] = ()
    changes: tuple[Change, ...] = ()
    # For the store alone, whose thread may wait for it.
    sent_body: Future[SentBody] | None = None
