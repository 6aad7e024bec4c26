"""Logs each request's record, and hands it on."""

from collections.abc import Callable, Iterable
from typing import Any

import structlog
from msgspec import to_builtins
from msgspec.structs import asdict

from fairlead.proxy.records.novelty import Novelty, Tally
from fairlead.proxy.records.record import RequestRecord

# Called on the event loop, so it must not block.
Sink = Callable[[RequestRecord, Tally], None]

log = structlog.get_logger()


class Recorder:
    def __init__(self, novelty: Novelty, sinks: Iterable[Sink] = ()) -> None:
        self.sinks: list[Sink] = [_log_request, *sinks]
        self.novelty = novelty

    def submit(self, record: RequestRecord) -> None:
        """Takes a finished record, which must not change afterwards. Never blocks or raises."""
        tally = self.novelty.tally(record)
        for sink in self.sinks:
            try:
                sink(record, tally)
            except Exception:
                log.exception("record_sink_failed", request_id=record.request_id)


def plain_fields(record: RequestRecord) -> dict[str, Any]:
    """Returns a record as JSON values, less its changes."""
    fields = asdict(record)
    del fields["changes"], fields["teams"], fields["sent_body"]
    for name in ("attempts", "usage", "cache_miss", "would_try", "ladder"):
        fields[name] = to_builtins(fields[name])
    return fields


def _log_request(record: RequestRecord, tally: Tally) -> None:
    log.info(
        "request",
        **plain_fields(record),
        changes=[change.to_dict() | {"new": True} for change in tally.new],
        repeated=tally.repeated,
    )
