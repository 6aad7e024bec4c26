"""A database that is locked, full or absent costs no record, and whatever is lost is counted."""

import asyncio
import contextlib
import json
import sqlite3
import stat
import time

import pytest
from structlog.testing import capture_logs

from fairlead.proxy.audit.db import engines
from fairlead.proxy.audit.reading.filters import Filters
from fairlead.proxy.audit.reading.stats import stats
from fairlead.proxy.audit.stored import Purge
from fairlead.proxy.audit.writing.purge import purge_database
from fairlead.proxy.audit.writing.spool import Spool
from tests.proxy.audit.support import change, eventually, record


@pytest.fixture
def blocked(tmp_path):
    """A folder stands where the database's file belongs, until the test removes it."""
    (path := tmp_path / "data" / "fairlead.db").mkdir(parents=True)
    return path


async def test_records_arrive_unasked(store):
    store.recorder.submit(sent := record())
    await eventually(lambda: store.ids() == [sent.request_id])


async def test_a_clean_stop_loses_nothing(open_store, database_url):
    store = await open_store(database_url=database_url)
    for n in range(1200):
        store.recorder.submit(record(change(n)))
    await store.audit.close()
    assert store.rows("requests") == store.rows("changes") == 1200


async def test_records_reach_the_disk_while_a_locked_database_holds_up_delivery(open_store):
    store = await open_store()
    await store.add(record())
    spool = Spool(store.settings.data_dir)
    with contextlib.closing(sqlite3.connect(store.database.file, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        for _ in range(2):
            size = spool.size()
            store.recorder.submit(record())
            await eventually(lambda size=size: spool.size() > size)
        assert {stat.S_IMODE(file.stat().st_mode) for file in spool.folder.iterdir()} == {0o600}
    await eventually(lambda: store.rows("requests") == 3 and not spool.size())


async def test_a_full_database_is_waited_for(open_store, monkeypatch):
    prepare = engines._prepare_sqlite

    def with_a_cap(connection, _):
        prepare(connection, _)
        connection.execute("PRAGMA max_page_count = 100")

    monkeypatch.setattr(engines, "_prepare_sqlite", with_a_cap)
    store = await open_store()
    await store.add(record(big := change(0, "x" * 1_000_000)))
    assert "full" in store.writer.trouble
    monkeypatch.undo()
    store.database.close()
    await store.writer.flush()
    assert store.original(big) == big.original_bytes()


async def test_the_next_start_delivers_the_spool_once_even_after_a_torn_write(open_store, blocked):
    with capture_logs() as log:
        store = await open_store()
        await store.add(record(change()))
    assert [line["event"] for line in log] == ["audit_store_unavailable"]
    spool = Spool(store.settings.data_dir)
    line = (spool.folder / "open.jsonl").read_bytes()
    spool.append(line + line[:50])
    last = await store.add(record(change()))
    await store.audit.close()

    blocked.rmdir()
    store = await open_store()
    await store.writer.flush()
    assert stats(store.database, Filters())["requests"] == store.rows("requests") == 2
    assert len(store.show(last)["changes"]) == store.writer.losses.records == 1


async def test_a_full_spool_gives_up_originals_first_and_counts_every_loss(open_store, blocked):
    store = await open_store(spool_max_bytes=20_000)
    edits = [change(0, "x" * 16_000, shown=""), change(1, shown="")]
    with capture_logs() as log:
        await store.add(record(edits[0]), *[record() for _ in range(100)], record(*edits))
    losses = store.writer.losses
    assert losses.originals == 1 and 0 < losses.records < 100
    assert Spool(store.settings.data_dir).size() < 21_000
    with capture_logs() as last:
        losses.report(now=True)
    assert sum(line["records"] for line in log + last if line["event"] == "audit_lost") == losses.records

    blocked.rmdir()
    await store.writer.flush()
    assert store.rows("requests") + losses.records == 102
    assert len(store.show(await store.add(record(*edits)))["changes"]) == 2


async def test_without_a_writable_spool_records_still_reach_the_database(open_store, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "spool").write_text("not a folder")
    store = await open_store()
    assert store.show(await store.add(record(change())))["new_count"] == 1


async def test_a_record_that_no_database_takes_does_not_hold_up_the_rest(store):
    await store.add(record(), record(change(), time=1e300), record())
    assert (store.rows("requests"), store.writer.losses.records) == (2, 1)


async def test_a_deleted_database_is_made_anew(open_store):
    store = await open_store()
    await store.add(record(change()))
    for file in store.settings.data_dir.glob("fairlead.db*"):
        file.unlink()
    await store.writer.flush()
    assert len(store.show(await store.add(record(change())))["changes"]) == 1


def purge(store, **owner):
    wanted = Purge(time.time(), **owner)
    Spool(store.settings.data_dir).purge(wanted, wait=10)
    return purge_database(store.database, wanted)


async def test_a_purge_removes_one_conversation_and_leaves_what_others_hold(store):
    secret, shared = change(0, "SECRET-WORDS", shown=""), change(1, shown="")
    await store.add(record(secret, shared), record(secret, shared))
    kept = await store.add(record(shared, conversation="other"))
    removed = await asyncio.to_thread(purge, store, conversation="talk")
    assert removed == {
        "requests": 2,
        "changes": 2,
        "originals": 1,
        "shared_originals_kept": 1,
        "lessons": 0,
        "sessions": 0,
    }
    assert store.ids() == [kept] and store.original(shared) and not store.original(secret)
    assert stats(store.database, Filters()).items() >= {"requests": 1, "changes": 1}.items()
    files = [file for file in store.settings.data_dir.rglob("*") if file.is_file()]
    on_disk = await asyncio.create_subprocess_exec("grep", "-q", "SECRET-WORDS", *files)
    assert await on_disk.wait() == 1


async def test_a_purged_caller_leaves_no_row_and_can_go_on(store):
    await store.add(record(change()))
    await asyncio.to_thread(purge, store, caller="ann")
    names = ("requests", "facets", "changes", "change_lists", "originals", "totals")
    assert {name: store.rows(name) for name in names} == dict.fromkeys(names, 0)
    await store.writer.flush()
    assert store.show(await store.add(record(change())))["new_count"] == 1


async def test_a_purge_covers_records_that_were_still_on_their_way(store):
    late = record(change())
    await asyncio.to_thread(purge, store, caller="ann")
    await store.add(late)
    assert store.rows("requests") == store.rows("originals") == 0
    assert len(store.show(await store.add(record(change())))["changes"]) == 1


async def test_a_purge_empties_the_spool_while_the_database_is_down(open_store, blocked):
    store = await open_store()
    await store.add(record(change()), record(change(), caller="bob"))
    spool = Spool(store.settings.data_dir)
    assert spool.purge(Purge(time.time(), caller="ann"), wait=10) == 1
    left = b"".join(file.read_bytes() for file in spool.folder.glob("*.jsonl")).split(b"\n")[1:]
    assert [json.loads(line)["record"]["caller"] for line in left] == ["bob"]
