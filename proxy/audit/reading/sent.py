"""Puts together what the provider got. It is content, so a read that can't be recorded is refused."""

import time
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Column, select

from fairlead.proxy.audit.bodies import Hunk, Patch, Stretch, Whole
from fairlead.proxy.audit.db.database import Database
from fairlead.proxy.audit.db.tables import contents, requests
from fairlead.proxy.audit.reading.originals import log_reads
from fairlead.proxy.audit.stored import DAY, StoredRecord, storable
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
        query = select(requests.c.patch, requests.c.whole).filter_by(request_id=record.request_id)
        [(self._patch, self._whole)] = database.rows(query) or [(None, None)]

    def is_whole(self, days: float) -> bool:
        return bool(self._whole) and self._record.time > time.time() - days * DAY

    def body(self, days: float) -> bytes:
        """Returns it byte for byte. `days` is how long bodies are kept. Raises `NotKept`."""
        if not self.is_whole(days):
            raise NotKept
        whole, stretches = self._layout(self._whole, Whole, list[Stretch])
        values = self._all([name for _, name in stretches])
        self._log([self._whole])
        chunks = [chunk for glue, name in stretches for chunk in (glue.encode("latin-1"), values[name])]
        return b"".join([*chunks, whole.ending.encode("latin-1")])

    def differences(self) -> Differences | None:
        """The differences name pieces, and hold no content."""
        try:
            return Differences(*self._layout(self._patch, Patch, list[Hunk]))
        except NotKept:
            return None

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
        values = {name: msgspec.Raw(value) for name, value in self._all(names).items()}
        self._log([self._patch])
        steps = [_step(path, name and values[name]) for path, name in patch.fields]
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
        found = self._column(contents.c.body, names, edited=True)
        self._log(found)
        return found

    def _layout(self, name: str | None, kind: type[Any], page_kind: type[Any]) -> tuple[Any, list[Any]]:
        """Returns a `Patch` or a `Whole`, and the items of all its pages. Raises `NotKept`."""
        if name is None:
            raise NotKept
        layout = msgspec.json.decode(self._all([name])[name], type=kind)
        pages = self._all(layout.pages)
        return layout, [
            item for page in layout.pages for item in msgspec.json.decode(pages[page], type=page_kind)
        ]

    def _all(self, names: Collection[str]) -> dict[str, bytes]:
        found = self._column(contents.c.body, names)
        if found.keys() != set(names):
            raise NotKept
        return found

    def _column(self, column: Column[Any], names: Collection[str], **only: bool) -> dict[str, Any]:
        query = select(contents.c.hash, column).filter_by(
            caller=self._record.caller, conversation=self._record.conversation or "", **only
        )
        return dict(self._database.rows_among(query, set(map(storable, names))))

    def _log(self, names: Collection[str]) -> None:
        log_reads(self._database, names, caller=self._record.caller, reader=self._reader)


def _step(path: Sequence[str], value: object) -> dict[str, object]:
    pointer = "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in path)
    return (
        {"op": "remove", "path": pointer} if value is None else {"op": "add", "path": pointer, "value": value}
    )
