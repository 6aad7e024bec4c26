"""Records for the store's tests, and a store wired as the proxy wires it."""

import asyncio
import time
import uuid

import msgspec
from sqlalchemy import func, select

from fairlead.proxy.audit.db import tables
from fairlead.proxy.audit.reading import requests
from fairlead.proxy.audit.reading.filters import Filters
from fairlead.proxy.audit.reading.originals import read_original
from fairlead.proxy.audit.service import Audit
from fairlead.proxy.audit.stored import FullRecord
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.engine.workspace import Lru
from fairlead.proxy.lessons.book import LessonBook
from fairlead.proxy.records.caller import Fingerprints
from fairlead.proxy.records.novelty import Novelty
from fairlead.proxy.records.record import RequestRecord
from fairlead.proxy.records.recorder import Recorder
from fairlead.sanitizers.model.changes import Original


def change(n=0, original=None, rule="clear-outputs", action="cleared", lossy=True, shown="[cleared]"):
    return Original.of(original or f"output {n}").change(
        rule, action, lossy, f"messages.{n}.content.0", "over budget", len(shown), shown
    )


def record(*changes, **fields):
    usual = {
        "request_id": uuid.uuid4().hex,
        "time": time.time(),
        "method": "POST",
        "path": "/v1/messages",
        "route": "default",
        "caller": "ann",
        "model": "claude-x",
        "conversation": "talk",
        "status": 200,
    }
    return RequestRecord(**usual | fields, changes=changes)


def as_json(value):
    return msgspec.json.decode(msgspec.json.encode(value))


def typed(found):
    return msgspec.convert(found, FullRecord)


async def eventually(condition, seconds=20):
    async with asyncio.timeout(seconds):
        while not (value := condition()):
            await asyncio.sleep(0.03)
    return value


class Store:
    def __init__(self, **settings):
        self.settings = Settings(**settings)
        self.book, self.fingerprints = LessonBook(), Fingerprints(self.settings.data_dir)
        novelty = Novelty(Lru(1 << 26))
        self.audit = Audit(self.settings, self.book, self.fingerprints, novelty)
        self.database, self.writer = self.audit.database, self.audit.writer
        self.recorder = Recorder(novelty)
        self.recorder.sinks = [self.writer.submit]

    async def add(self, *records):
        for each in records:
            self.recorder.submit(each)
        await self.writer.flush()
        return records[-1].request_id

    def ids(self, **filters):
        page = requests.newest(self.database, Filters(**filters), 10_000)
        return [found.request_id for found in page.records]

    def show(self, request_id):
        return as_json(requests.one(self.database, request_id))

    def original(self, change, caller=None):
        found = read_original(self.database, change.original_hash, caller=caller, reader="test")
        return found and found.body

    def rows(self, table):
        """`originals` and `pieces` are the two kinds of row in `contents`."""
        kind = {"originals": [tables.IS_ORIGINAL], "pieces": [~tables.IS_ORIGINAL]}.get(table, [])
        with self.database.read() as connection:
            source = tables.contents if kind else getattr(tables, table)
            return connection.scalar(select(func.count()).select_from(source).where(*kind))
