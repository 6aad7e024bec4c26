"""The store behind a real proxy: under traffic, with its database stopped, and killed."""

import asyncio
import contextlib
import json
import sqlite3
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest

from fairlead.proxy.audit.db.database import Database, StoreError
from fairlead.proxy.audit.reading import requests
from fairlead.proxy.audit.reading.filters import Filters
from fairlead.proxy.audit.reading.originals import read_original
from fairlead.proxy.audit.writing.spool import Spool
from fairlead.proxy.cli import main
from tests.postgres import Postgres
from tests.proxy.audit.support import eventually
from tests.proxy.audit.test_web import image_part
from tests.sanitizers.media.samples import encode, flag
from tests.standin.wire import WIRES

PART = image_part(encode(flag()), "image/png")


async def send(url, wire=WIRES["anthropic"], stream=False):
    body = wire.request(wire.user("Look.", PART))
    path, body = wire.streamed(body) if stream else (wire.path(), body)
    async with aiohttp.request("POST", url + path, json=body, headers=wire.headers) as reply:
        await reply.read()
        assert reply.status == 200
        return reply.headers["x-fairlead-request-id"]


@contextlib.asynccontextmanager
async def traffic(url):
    """Yields the ids of the requests that have been answered. A failure is raised at the end."""
    answered, stop = [], asyncio.Event()

    async def keep_sending():
        while not stop.is_set():
            answered.append(await send(url))
            await asyncio.sleep(0.01)

    task = asyncio.create_task(keep_sending())
    try:
        yield answered
    finally:
        stop.set()
        await task


def stored_ids(database):
    try:
        return sorted(each.request_id for each in requests.oldest_first(database, Filters()))
    except StoreError:
        return []


@pytest.mark.parametrize("stream", [False, True])
async def test_a_repair_is_stored_with_its_original_and_the_providers_usage(proxy, wire, stream):
    request_id, database = await send(proxy.url, wire, stream), proxy.services.audit.database
    record = await eventually(lambda: requests.one(database, request_id))
    assert record.usage.input_tokens > 0 and record.usage.output_tokens > 0
    original = read_original(database, record.changes[0].original_hash, caller=None, reader="test")
    assert json.loads(original.body) == PART
    on_disk = await asyncio.create_subprocess_exec("grep", "-rq", "made-up", database.file.parent)
    assert await on_disk.wait() == 1


async def test_postgresql_stopped_under_traffic_costs_no_request_and_no_record(start_proxy, tmp_path):
    with Postgres() as server:
        proxy = start_proxy(database_url=(url := server.new_database()))
        database = Database(tmp_path, url)
        async with traffic(proxy.url) as answered:
            await eventually(lambda: stored_ids(database))
            await asyncio.to_thread(server.stop)
            before = len(answered)
            await eventually(lambda: len(answered) > before + 30 and proxy.services.audit.writer.trouble)
            await asyncio.to_thread(server.start)
        await eventually(lambda: stored_ids(database) == sorted(answered))
        await eventually(lambda: "audit_store_available" in [line["event"] for line in proxy.log])


async def test_kill_9_spares_the_store_and_all_but_the_last_second(serve, start_proxy):
    served = serve()
    folder = served.stdout.with_name("data")
    database = Database(folder)
    first = await send(served.url)
    await eventually(lambda: stored_ids(database))
    with contextlib.closing(sqlite3.connect(database.file, isolation_level=None)) as other:
        # With the database locked, only the spool can save these.
        other.execute("BEGIN IMMEDIATE")
        with contextlib.suppress(aiohttp.ClientError):
            async with traffic(served.url) as answered:
                await eventually(lambda: len(answered) > 20)
                safe = [first, *answered]
                await asyncio.sleep(1)
                served.process.kill()
        other.execute("ROLLBACK")
        assert other.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    start_proxy(data_dir=folder)
    await eventually(lambda: not Spool(folder).has_files())
    assert set(stored_ids(database)) >= set(safe)


async def test_tail_and_open_find_a_running_proxy(serve, capsys):
    served = serve()
    folder = str(served.stdout.with_name("data"))
    assert "token=" not in served.stderr.read_text() + served.stdout.read_text()
    assert main(["audit", "open", "--no-browser", "--data-dir", folder]) == 0
    async with aiohttp.request("GET", capsys.readouterr().out.strip(), allow_redirects=False) as reply:
        assert reply.status == 303 and reply.cookies

    sent = await send(served.url)
    await eventually(Path(folder, "fairlead.db").exists)
    command = [Path(sys.executable).with_name("fairlead"), "audit", "tail", "--data-dir", folder]
    tail = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE)
    try:
        async with asyncio.timeout(60):
            await tail.stdout.readuntil(sent.encode())
            assert b"repaired messages.0.content.1" in await tail.stdout.readuntil(
                (await send(served.url)).encode()
            )
    finally:
        tail.terminate()
        await tail.wait()


def test_the_server_starts_without_the_heavy_libraries():
    script = "import sys, fairlead.proxy.runtime.process; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"aiohttp", "sqlalchemy", "alembic", "jinja2", "genai_prices"} & set(loaded) == {"aiohttp"}
