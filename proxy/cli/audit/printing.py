"""The store's answers as text for a terminal."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from fairlead.proxy.audit.stored import FullRecord, ListedChange, ListedRecord
from fairlead.proxy.audit.story import miss_in_words, story_of
from fairlead.proxy.audit.wording import (
    MISS_ADVICE,
    NOT_SCANNED,
    counted,
    dollars,
    how_forwarded,
    note_in_words,
)
from fairlead.proxy.cli.output import paragraphs, rung_table, table
from fairlead.proxy.records.readable import duration, printable, render_text, size
from fairlead.proxy.records.record import WOULD_NOT_FIT, was_made
from fairlead.sanitizers.model.changes import REF_LENGTH

Rows = Sequence[Mapping[str, Any]]


def _when(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))


def request_list(records: Sequence[ListedRecord]) -> str:
    heads = ("TIME", "ID", "STATUS", "MODEL", "CHANGES", "TOKENS", "CALLER", "CONVERSATION")
    rows = [
        (
            _when(record.time),
            record.request_id,
            _status(record),
            (record.model or record.path)[:40],
            _change_counts(record),
            _tokens(record),
            record.caller,
            record.conversation or "-",
        )
        for record in records
    ]
    return table(heads, rows) or "No request matches."


def tail_lines(record: FullRecord) -> str:
    repeated = {"": record.change_count - record.new_count}
    return render_text(
        "info", msgspec.to_builtins(record) | {"event": "request", "repeated": repeated}, colour=False
    )


def request(record: FullRecord) -> str:
    usage, ladder, changes = record.usage, record.ladder, record.changes
    facts = {
        "request": record.request_id,
        "time": _when(record.time),
        "path": f"{record.method} {record.path}",
        "route": record.route,
        "model": record.model,
        "caller": record.caller,
        "team": record.team,
        "conversation": record.conversation,
        "mode": record.mode + (f": {how_forwarded(record)}" if record.mode == "report" else ""),
        "status": _status(record),
        "size": f"{size(record.bytes_in)} received, {size(record.bytes_sent)} sent",
        "tokens": record.tokens_in and f"{_tokens(record)}, estimated",
        "budget": record.budget and f"{record.budget:,}",
        "usage": usage and _usage(msgspec.structs.asdict(usage)),
        "cost": record.cost_usd and f"{dollars(record.cost_usd)}, an estimate at list prices",
        "cache miss": miss_in_words(record),
        "what to do": record.cache_miss and MISS_ADVICE[record.cache_miss.cause].advice,
        "took": f"{duration(record.duration_ms)}, {duration(record.added_ms)} of it in Fairlead",
        "client": " ".join(filter(None, [record.client, record.client_version])),
        "provider's id": record.provider_request_id,
        "trace": record.trace_id,
        "sha256 received": record.received_sha256,
        "sha256 sent": record.sent_sha256,
        "notes": "; ".join(map(note_in_words, record.notes)),
        "changes": _change_counts(record),
    }
    story = (
        " ".join(filter(None, [line.text, line.quote, ", ".join(line.rules)])) for line in story_of(record)
    )
    heads = ("SEEN", "WHERE", "RULE", "ACTION", "LOSS", "SIZE", "ORIGINAL", "WHY")
    missing = record.change_count - len(changes)
    return paragraphs(
        _facts(facts),
        "\n".join(map(printable, story)),
        ladder
        and rung_table(ladder.rungs, size) + ("\nThe newest turns were cut too." if ladder.lifted else ""),
        table(heads, [_change(change, record) for change in changes]),
        changes and "`fairlead audit original HASH` prints an original.",
        missing and f"{missing:,} changes are not in the store: they were purged, or have not arrived.",
    )


def stats(totals: Mapping[str, Any]) -> str:
    rate, unpriced = totals["cache_hit_rate"], totals["unpriced_requests"]
    facts = {
        "conversations": "{rescued_conversations:,} rescued, {lossy_conversations:,} lost something",
        "out of view": "{tokens_out_of_view:,} tokens, each conversation counted once",
        "cost": f"{dollars(totals['cost_usd'])}, an estimate at list prices",
        "not in the cost": unpriced and f"{counted(unpriced, 'request')} with no usage or no price",
        "saved by shrinking": totals["shrunk_requests"]
        and f"{dollars(totals['shrink_saving_usd'])} at cache prices, net of Fairlead's own misses",
        "requests": "{requests:,} ({failed_requests:,} failed, "
        "{recovered_requests:,} recovered, {shrunk_requests:,} shrunk)",
        "changed": "{changed_requests:,} requests, by {changes:,} distinct changes",
        "only reported": totals["reported_requests"] and "{reported_requests:,} of those",
        "would lose": totals["reported_requests"]
        and "{reported_lossy_conversations:,} conversations, "
        "with {reported_tokens_out_of_view:,} tokens out of view",
        "recoverable": totals["recoverable_requests"]
        and "{recoverable_requests:,} refusals in report mode, which Fairlead would have taken on",
        "usage": _usage(totals),
        "cache hit rate": "-" if rate is None else f"{rate:.1%}",
    }
    secrets = [
        {
            **row,
            "fate": "sent as it was" if row["sent_unmasked"] else "masked",
            "entered": ", ".join(f"{one['name']} {one['request_id']}".strip() for one in row["entries"][:3]),
        }
        for row in totals["secrets"]
    ]
    return paragraphs(
        _facts({name: line and line.format_map(totals) for name, line in facts.items()}),
        _table(
            totals["cache_miss_causes"],
            cause="CACHE MISS",
            requests="REQUESTS",
            tokens="TOKENS",
            cost_usd="COST",
            advice="WHAT TO DO",
        ),
        _table(totals["rules"], rule="RULE", changes="DISTINCT CHANGES", requests="REQUESTS"),
        _table(
            secrets,
            kind="KIND OF SECRET",
            caller="CALLER",
            team="TEAM",
            secrets="DISTINCT SECRETS",
            conversations="CONVERSATIONS",
            last_time="LATEST",
            fate="FATE",
            entered="NAME AND REQUEST",
        ),
        totals["unscanned"] and NOT_SCANNED,
    )


def breakdown(by: str, groups: Rows) -> str:
    """The JSON and the CSV have more columns than fit a terminal."""
    text = _table(
        groups,
        **{by: by.upper()},
        requests="REQUESTS",
        cost_usd="COST",
        cache_miss_usd="MISSES",
        shrink_saving_usd="SAVED",
        unpriced_requests="UNPRICED",
        changed_requests="CHANGED",
        recovered_requests="RECOVERED",
        lossy_requests="LOSSY",
        shrunk_requests="SHRUNK",
        failed_requests="FAILED",
        input_tokens="INPUT",
        output_tokens="OUTPUT",
        cache_read_tokens="CACHE READ",
    )
    return text or "No request matches."


def _table(rows: Rows, **heads: str) -> str:
    """Returns a table of these keys of the rows, under these heads."""
    return table(heads.values(), [[_cell(key, row[key]) for key in heads] for row in rows])


def _cell(key: str, value: Any) -> str:
    if key.endswith("_usd"):
        return dollars(value)
    if isinstance(value, float) and key.endswith(("time", "_at", "until", "since")):
        return _when(value)
    if isinstance(value, dict):
        return ", ".join(f"{name}: {_cell(name, inner)}" for name, inner in value.items())
    if isinstance(value, list):
        return " ".join(value)
    if type(value) is int:
        return f"{value:,}"
    return "-" if value in (None, "") else str(value)


def reads(found: Rows) -> str:
    rows = [{**read, "hash": read["hash"][:REF_LENGTH]} for read in found]
    return _table(rows, time="TIME", reader="READER", caller="CALLER", hash="ORIGINAL") or "No read matches."


def events(found: Rows) -> str:
    text = _table(found, time="TIME", actor="WHO", action="WHAT", subject="SUBJECT", details="DETAILS")
    return text or "No event matches."


def lessons(found: Rows) -> str:
    rows = [
        {
            **lesson,
            "id": lesson["id"][:8],
            "lesson": "{kind}:{name}={value}".format_map(lesson).removesuffix("=")[:60],
            "history": _history(lesson["history"]),
        }
        for lesson in found
    ]
    text = _table(
        rows,
        id="ID",
        lesson="LESSON",
        route="ROUTE",
        model="MODEL",
        caller="CALLER",
        conversation="CONVERSATION",
        history="APPLIES TO",
        expires_at="EXPIRES",
    )
    return text or "No lessons."


def _history(history: str) -> str:
    if not history:
        return "the order of searches"
    length = int(history.partition(":")[0])
    return f"a history of {counted(length, 'message')}" if length else "the whole conversation"


def purged(removed: Mapping[str, int]) -> str:
    if not any(removed.values()):
        return "Nothing matched. `fairlead audit list` shows callers and conversations."
    kinds = [counted(removed[f"{noun}s"], noun) for noun in ("request", "change", "original", "lesson")]
    spooled = counted(removed["spooled_requests"], "request")
    text = f"Removed {', '.join(kinds)}, and {spooled} from the spool."
    if removed["sessions"]:
        text += f" Ended {counted(removed['sessions'], 'session')}."
    if kept := removed["shared_originals_kept"]:
        text += f"\nKept {counted(kept, 'original')} that the caller's other conversations hold too."
    return text


def _facts(facts: Mapping[str, Any]) -> str:
    width = max(len(name) for name, value in facts.items() if value)
    return "\n".join(f"{name:{width}}  {printable(value)}" for name, value in facts.items() if value)


def _status(record: ListedRecord) -> str:
    return f"{record.status or '-'}" + ("" if record.outcome == "relayed" else f" {record.outcome}")


def _change_counts(record: ListedRecord) -> str:
    if WOULD_NOT_FIT in record.notes:
        return "would be refused"
    counts = {"new": record.new_count, "repeated": record.change_count - record.new_count}
    text = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count) or "-"
    if record.lossy_count:
        return f"{text} (lossy)"
    return f"{text} (would be lossy)" if record.reported_lossy_count else text


def _tokens(record: ListedRecord) -> str:
    sizes = dict.fromkeys(filter(None, [record.tokens_in, record.tokens_sent]))
    return " -> ".join(f"{count:,}" for count in sizes) or "-"


def _usage(usage: Mapping[str, Any]) -> str:
    return (
        "{input_tokens:,} in ({cache_read_tokens:,} read from the cache, {cache_write_tokens:,} written), "
        "{output_tokens:,} out"
    ).format_map(usage)


def _change(change: ListedChange, record: ListedRecord) -> tuple[str, ...]:
    return (
        "new" if change.new else "repeated",
        change.path,
        change.rule,
        ("" if was_made(change.rule, record.mode, record.notes) else "would be ") + change.action,
        "lossy" if change.lossy else "lossless",
        f"{size(change.bytes_before)} -> {size(change.bytes_after)}",
        (change.original_hash or "-")[:REF_LENGTH],
        change.reason,
    )
