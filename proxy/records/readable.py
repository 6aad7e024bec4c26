"""Log events and figures as a person reads them."""

import time
from collections.abc import Callable, Mapping
from typing import Any

from fairlead.proxy.records.record import was_made

_MAX_CHANGES_SHOWN = 8
_DIM, _RED, _GREEN, _YELLOW = "2", "31", "32", "33"


def printable(value: object) -> str:
    """Returns text that can neither start a line nor steer a terminal."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def size(count: float) -> str:
    for unit in ("B", "KB", "MB"):
        if abs(count) < 999.5:
            return f"{count:.{1 if unit != 'B' and abs(count) < 9.95 else 0}f} {unit}"
        count /= 1000
    return f"{count:.1f} GB"


def duration(ms: float) -> str:
    if ms < 999.5:
        return f"{ms:.{1 if ms < 9.95 else 0}f} ms"
    return f"{ms / 1000:.1f} s" if ms < 120_000 else f"{ms / 60_000:.0f} min"


def render_text(level: str, event: Mapping[str, Any], colour: bool) -> str:
    def paint(code: str, text: object) -> str:
        return f"\x1b[{code}m{printable(text)}\x1b[0m" if colour else printable(text)

    clock = paint(_DIM, time.strftime("%H:%M:%S", time.localtime(event.get("time"))))
    if event.get("event") != "request":
        code = {"info": _GREEN, "debug": _DIM, "warning": _YELLOW}.get(level, _RED)
        fields = [
            f"{name}={printable(value)}"
            for name, value in event.items()
            if name not in ("event", "exception")
        ]
        trace = map(printable, str(event.get("exception", "")).splitlines())
        return "\n".join([" ".join([clock, paint(code, event.get("event")), *fields]), *trace])

    status = event["status"]
    words = [
        paint(_GREEN if status and status < 400 else _RED, status or "---"),
        printable(f"{event['method']} {event['path']}"),
        printable(event["model"] or ""),
        size(event["bytes_in"]),
        duration(event["duration_ms"]),
        paint(_RED, event["outcome"]) if event["outcome"] != "relayed" else "",
        paint(_DIM, event["request_id"]),
    ]
    return "\n         ".join([f"{clock} " + "  ".join(filter(None, words)), *_details(event, paint)])


def _details(event: Mapping[str, Any], paint: Callable[[str, object], str]) -> list[str]:
    """Returns the lines below a request's own."""
    details = []
    for change in event["changes"][:_MAX_CHANGES_SHOWN]:
        tense = "" if was_made(change["rule"], event["mode"], event["notes"]) else "would be "
        action = paint(_YELLOW if change["lossy"] else _GREEN, tense + change["action"])
        where_and_why = printable(f"{change['path']}: {change['reason']}")
        loss = " (lossy)" if change["lossy"] else ""
        details.append(f"{action} {where_and_why} {paint(_DIM, change['rule'])}{loss}")
    if (more := len(event["changes"]) - _MAX_CHANGES_SHOWN) > 0:
        details.append(f"and {more:,} more: fairlead audit show {event['request_id']}")
    if repeated := sum(event["repeated"].values()):
        details.append(paint(_DIM, f"{repeated:,} repeated from earlier requests"))
    if ladder := event.get("ladder"):
        details.append(f"shrunk from {ladder['tokens_before']:,} to {ladder['tokens_after']:,} tokens")
    if details and event["mode"] == "report":
        details.append("report mode: no repair or cut was made")
    details += [f"refused for {printable(sent['refusal'])}" for sent in event["attempts"] if sent["refusal"]]
    if miss := event.get("cache_miss"):
        place = f" at {printable(miss['path'])}" if miss["path"] else ""
        details.append(f"the cache missed {miss['tokens']:,} tokens: {miss['cause']}{place}")
    if would_try := event.get("would_try"):
        details.append(f"refused, and would have been taken on: {printable(would_try['remedy'])}")
    if error := event.get("stream_error"):
        details.append(paint(_RED, f"the provider ended the stream with {error}"))
    return details + [paint(_YELLOW, note) for note in event["notes"]]
