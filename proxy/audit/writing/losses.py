"""Counts what never reached the store."""

import threading
import time
from collections import Counter

import structlog

_REPORT_SECONDS = 10

log = structlog.get_logger()


class Losses:
    def __init__(self) -> None:
        self.records = 0
        self.originals = 0
        self._unreported: dict[str, Counter[str]] = {}
        self._report_at = 0.0
        self._lock = threading.Lock()

    def add(self, cause: str, records: int = 0, originals: int = 0) -> None:
        if records or originals:
            with self._lock:
                self.records += records
                self.originals += originals
                self._unreported.setdefault(cause, Counter()).update(records=records, originals=originals)

    def report(self, now: bool = False) -> None:
        """Log one line for each cause, but not too often."""
        if self._unreported and (now or time.monotonic() >= self._report_at):
            with self._lock:
                unreported, self._unreported = self._unreported, {}
            self._report_at = time.monotonic() + _REPORT_SECONDS
            for cause, counts in unreported.items():
                log.error("audit_lost", cause=cause, **counts)
