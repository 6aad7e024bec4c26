"""A worker's copy of the keys table, so that a known key never waits for the database.

It polls the table, and writes to it when each key was last used. It also keeps a snapshot in the data
directory, which a worker falls back on if the database is down when it starts.
"""

import asyncio
import contextlib
import time
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from fairlead.proxy.audit.background import Health, Poller, detached
from fairlead.proxy.audit.db.database import Database, StoreError
from fairlead.proxy.gateway.keys import BLOCKED, SHAPE, Key, digest_of
from fairlead.proxy.records.private import write_private

if TYPE_CHECKING:
    from fairlead.proxy.gateway.key_store import KeyStore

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
        # None until the table has been read or, failing that, a snapshot.
        self._keys: dict[str, Key] | None = None
        self._version: object = None
        self._read_at: float | None = None
        self._used_at: dict[str, float] = {}
        self._written_at: dict[str, float] = {}
        self._health = Health("keys_table_lost", "keys_table_back")
        self._poller = Poller(self._poll, _GAP_SECONDS)

    def start(self) -> None:
        """The first key to arrive also starts the polling, so a proxy that sees none pays nothing."""
        self._read_at = self._read_at or time.monotonic()
        self._poller.start()

    async def close(self) -> None:
        self._poller.stop()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._write_uses(0), 1)

    def note_use(self, key: Key) -> None:
        self._used_at[key.name] = time.time()

    def is_loaded(self) -> bool:
        return self._keys is not None

    def is_empty(self) -> bool:
        """Tells whether the table is known to have no key, not even a revoked one."""
        return self._version is not None and not self._keys

    def age(self) -> float:
        """Returns the seconds since the table was last read, which is how late a revocation may be."""
        return 0 if self._read_at is None else time.monotonic() - self._read_at

    async def find(self, secret: str) -> Key | None:
        """Returns the key in any state. An unknown one is looked up, so that a new key works at once."""
        return await self.find_digest(digest_of(secret)) if SHAPE.fullmatch(secret) else None

    async def find_digest(self, digest: str) -> Key | None:
        if digest not in (self._keys or ()):
            await self._refresh()
        key = self._keys.get(digest) if self._keys else None
        if key is None and not self._health.is_up:
            raise KeysUnavailable
        return key

    async def is_blocked(self, caller: str) -> bool:
        """Raises KeysUnavailable if there is neither a table nor a snapshot to tell."""
        if self._keys is None:
            await self._refresh()
        if self._keys is None:
            raise KeysUnavailable
        return BLOCKED + caller in self._keys

    async def _refresh(self) -> None:
        self.start()
        if self._health.is_up and not await self._poller.refresh(_PATIENCE_SECONDS):
            self._fall_back("it does not answer")

    async def _poll(self) -> float:
        try:
            self._keys, self._version = await detached(self._read)
            self._read_at = time.monotonic()
            self._health.answered()
            await self._write_uses(_USE_SECONDS)
        except Exception as error:  # If the polling ended, no revocation would ever arrive.
            self._fall_back(str(error))
        return POLL_SECONDS

    def _read(self) -> tuple[dict[str, Key] | None, object]:
        version = self._store().version()
        if version == self._version:
            return self._keys, version
        keys = self._store().all()
        with contextlib.suppress(OSError):
            write_private(self._snapshot, msgspec.json.encode(keys))
        return _by_digest(keys), version

    async def _write_uses(self, gap: float) -> None:
        written, now = self._written_at, time.time()
        due = {name: at for name, at in self._used_at.items() if written.get(name, 0) < min(at, now - gap)}
        if due and self._health.is_up:
            with contextlib.suppress(StoreError):  # The next poll tries again.
                await detached(self._store().note_uses, due)
                written.update(due)

    def _store(self) -> "KeyStore":
        from fairlead.proxy.gateway.key_store import KeyStore

        return KeyStore(self._database)

    def _fall_back(self, cause: str) -> None:
        self._health.failed(cause)
        if self._keys is None:
            self._keys = read_snapshot(self._snapshot)


def _by_digest(keys: list[Key]) -> dict[str, Key]:
    return {digest: entry for key in keys for digest, entry in key.by_digest().items()}


def read_snapshot(path: Path) -> dict[str, Key] | None:
    try:
        return _by_digest(msgspec.json.decode(path.read_bytes(), type=list[Key]))
    except (OSError, msgspec.DecodeError):
        return None
