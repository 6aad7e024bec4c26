"""Puts together what the provider got. It is content, so a read that can't be recorded is refused."""

import time
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Column, select

from fairlead.proxy.audit.bodies import Hunk, Patch, Stretch, Whole
from fairlead.proxy.audit.db.database import Database
from fairlead.proxy.audit.db.engines import by_key
from fairlead.proxy.audit.db.tables import contents, requests
from fairlead.proxy.audit.entries import storable
from fairlead.proxy.audit.reading.originals import log_reads
from fairlead.proxy.audit.stored import DAY, StoredRecord
from fairlead.sanitizers.jsonio import encode
from fairlead.sanitizers.model.changes import SECRET, SECRET_NOTE


class NotKept(Exception):
    """What was asked for was never stored, has expired or was purged."""


class Differences(NamedTuple):
    patch: Patch
    hunks: list[Hunk]


class Sent:
    """One request's sent body, as far as the store has it."""

    def __init__(self, database: Database, record: StoredRecord, reader: str) -> None:
        self._database, self._record, self._reader = database, record, reader
        # The hashes whose reads have been recorded.
        self.read: list[str] = []
        query = select(requests.c.patch, requests.c.whole).where(requests.c.request_id == record.request_id)
        [(patch, whole)] = database.rows(query) or [("", "")]
        self._patch: str = patch or ""
        self._whole: str = whole or ""

    def is_whole(self, days: float) -> bool:
        return bool(self._whole) and self._record.time > time.time() - days * DAY

    def body(self, days: float) -> bytes:
        """Returns it byte for byte. `days` is how long bodies are kept. Raises `NotKept`."""
        if not self.is_whole(days):
            raise NotKept
        whole = msgspec.json.decode(*self._all([self._whole]), type=Whole)
        pages = [msgspec.json.decode(page, type=list[Stretch]) for page in self._all(whole.pages)]
        stretches = [stretch for page in pages for stretch in page]
        values = self._all([name for _, name in stretches])
        self._log([self._whole])
        chunks = [(glue.encode("latin-1"), value) for (glue, _), value in zip(stretches, values, strict=True)]
        return b"".join([*(chunk for pair in chunks for chunk in pair), whole.ending.encode("latin-1")])

    def differences(self) -> Differences | None:
        """The differences name pieces, and hold no content."""
        try:
            patch = msgspec.json.decode(*self._all([self._patch]), type=Patch)
            pages = [msgspec.json.decode(page, type=list[Hunk]) for page in self._all(patch.pages)]
        except NotKept:
            return None
        return Differences(patch, [hunk for page in pages for hunk in page])

    def json_patch(self) -> bytes:
        """Returns the RFC 6902 patch that makes the sent body of the agent's. Raises `NotKept`."""
        found = self.differences()
        if found is None:
            record = self._record
            if not record.reported and record.rules.keys() - {SECRET, SECRET_NOTE}:
                raise NotKept
            return b"[]"
        patch, hunks = found
        names = [name for _, name in patch.fields if name] + [name for hunk in hunks for name in hunk.sent]
        values = dict(zip(names, map(msgspec.Raw, self._all(names)), strict=True))
        self._log([self._patch])
        steps = [_step(path, values[name] if name else None) for path, name in patch.fields]
        history = patch.history or ()
        if patch.starts_history:
            steps.append(_step(history, []))
        # From the end, so that every index is that of the agent's request.
        for hunk in reversed(hunks):
            steps += [_step((*history, str(index)), None) for index in range(hunk.start, hunk.end)[::-1]]
            steps += [
                _step((*history, str(at)), values[name]) for at, name in enumerate(hunk.sent, hunk.start)
            ]
        return encode(steps)

    def sizes(self, names: Collection[str]) -> dict[str, int]:
        return self._column(contents.c.size, names)

    def pieces(self, names: Collection[str]) -> dict[str, bytes]:
        """Returns the messages and fields that took another's place, as far as they are still kept."""
        found: dict[str, bytes] = self._column(contents.c.body, names, contents.c.edited)
        self._log(found)
        return found

    def _all(self, names: Sequence[str]) -> list[bytes]:
        found = self._column(contents.c.body, set(names))
        if found.keys() != set(names):
            raise NotKept
        return [found[name] for name in names]

    def _column(self, column: Column[Any], names: Collection[str], *conditions: Any) -> dict[str, Any]:
        own = (
            contents.c.caller == self._record.caller,
            contents.c.conversation == (self._record.conversation or ""),
        )
        query = select(contents.c.hash, column).where(*own, *conditions)
        with self._database.read() as connection:
            return by_key(connection, query, map(storable, names))

    def _log(self, names: Collection[str]) -> None:
        log_reads(self._database, names, caller=self._record.caller, reader=self._reader)
        self.read += names


def _step(path: Sequence[str], value: object) -> dict[str, object]:
    pointer = "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in path)
    return (
        {"op": "remove", "path": pointer} if value is None else {"op": "add", "path": pointer, "value": value}
    )
