"""A worker's copy of the keys table, so that a known key never waits for the database.

A thread polls the table, and writes to it when each key was last used. It also keeps a snapshot in the data
directory, which a worker falls back on if the database is down when it starts.
"""

import asyncio
import contextlib
import queue
import threading
import time
from concurrent.futures import Future
from functools import cached_property
from pathlib import Path

import msgspec
import structlog

from fairlead.proxy.audit.db.database import Database, StoreError
from fairlead.proxy.gateway.keys import BLOCKED, SHAPE, Key, digest_of
from fairlead.proxy.records.private import write_private

log = structlog.get_logger()

POLL_SECONDS = 2.0
SNAPSHOT = "keys.json"
_PATIENCE_SECONDS = 15.0
# However many unknown keys arrive, the database is asked no more often than this.
_GAP_SECONDS = 0.2
# A key's last use is written no more often than this.
_USE_SECONDS = 60.0


class KeysUnavailable(Exception):
    """The key is not known here, and the database can't be asked whether it is new."""


class Keyring:
    def __init__(self, database: Database, data_dir: Path) -> None:
        self._database, self._snapshot = database, data_dir / SNAPSHOT
        # None until the table has been read.
        self._keys: dict[str, Key] | None = None
        self._version: object = None
        self._reachable = True
        self._read_at: float | None = None
        self._used_at: dict[str, float] = {}
        self._written_at: dict[str, float] = {}
        self._askers: queue.SimpleQueue[Future[bool]] = queue.SimpleQueue()
        self._wake, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._poll, name="keys", daemon=True)

    def start(self) -> None:
        """The first key to arrive also starts the polling, so a proxy that sees none pays nothing."""
        if self._read_at is None:
            self._read_at = time.monotonic()
            self._thread.start()

    async def close(self) -> None:
        self._closed.set()
        self._wake.set()
        if self._used_at and self._reachable:
            await asyncio.to_thread(self._thread.join, 1)  # It writes the last uses.

    def note_use(self, key: Key) -> None:
        self._used_at[key.name] = time.time()

    def is_loaded(self) -> bool:
        """Tells whether it has read the table or, having failed to, has a snapshot."""
        return self._keys is not None or (not self._reachable and self._last_known is not None)

    def is_empty(self) -> bool:
        """Tells whether the table is known to have no key, not even a revoked one."""
        return self._keys == {}

    def age(self) -> float:
        """Returns the seconds since the table was last read, which is how late a revocation may be."""
        return 0 if self._read_at is None else time.monotonic() - self._read_at

    async def find(self, secret: str) -> Key | None:
        """Returns the key in any state. An unknown one is looked up, so that a new key works at once."""
        return await self.find_digest(digest_of(secret)) if SHAPE.fullmatch(secret) else None

    async def find_digest(self, digest: str) -> Key | None:
        if self._keys and (key := self._keys.get(digest)):
            return key
        current = await self._refresh()
        keys = (self._last_known if self._keys is None else self._keys) or {}
        if digest not in keys and not current:
            raise KeysUnavailable
        return keys.get(digest)

    async def is_blocked(self, caller: str) -> bool:
        """Raises KeysUnavailable if there is neither a table nor a snapshot to tell."""
        if self._keys is None:
            await self._refresh()
        keys = self._last_known if self._keys is None else self._keys
        if keys is None:
            raise KeysUnavailable
        return BLOCKED + caller in keys

    @cached_property
    def _last_known(self) -> dict[str, Key] | None:
        return read_snapshot(self._snapshot)

    async def _refresh(self) -> bool:
        if not self._reachable:
            return False
        answer: Future[bool] = Future()
        # Marked as running, it can't be cancelled under the thread's hands.
        answer.set_running_or_notify_cancel()
        self._askers.put(answer)
        self._wake.set()
        self.start()
        try:
            return await asyncio.wait_for(asyncio.wrap_future(answer), _PATIENCE_SECONDS)
        except TimeoutError:
            self._lost("it does not answer")
            return False

    def _poll(self) -> None:
        while not self._closed.is_set():
            self._wake.clear()
            askers = [self._askers.get() for _ in range(self._askers.qsize())]
            current = self._read()
            for answer in askers:
                answer.set_result(current)
            self._write_uses(_USE_SECONDS)
            self._closed.wait(_GAP_SECONDS)
            self._wake.wait(POLL_SECONDS - _GAP_SECONDS)
        self._write_uses(0)

    def _write_uses(self, gap: float) -> None:
        from fairlead.proxy.gateway.key_store import KeyStore

        written, now = self._written_at, time.time()
        uses = self._used_at.copy().items()
        due = {name: at for name, at in uses if written.get(name, 0) < min(at, now - gap)}
        if due and self._reachable:
            with contextlib.suppress(StoreError):  # The next poll tries again.
                KeyStore(self._database).note_uses(due)
                written.update(due)

    def _read(self) -> bool:
        from fairlead.proxy.gateway.key_store import KeyStore

        store = KeyStore(self._database)
        try:
            if (version := store.version()) != self._version:
                keys = store.all()
                self._keys, self._version = _by_digest(keys), version
                with contextlib.suppress(OSError):
                    write_private(self._snapshot, msgspec.json.encode(keys))
        except Exception as error:  # If this thread died, no revocation would ever arrive.
            self._lost(str(error))
            return False
        if not self._reachable:
            log.info("keys_table_back")
        self._reachable, self._read_at = True, time.monotonic()
        return True

    def _lost(self, cause: str) -> None:
        if self._reachable:
            log.error("keys_table_lost", error=cause)
        self._reachable = False


def _by_digest(keys: list[Key]) -> dict[str, Key]:
    return {digest: entry for key in keys for digest, entry in key.by_digest().items()}


def read_snapshot(path: Path) -> dict[str, Key] | None:
    try:
        return _by_digest(msgspec.json.decode(path.read_bytes(), type=list[Key]))
    except (OSError, msgspec.DecodeError):
        return None
