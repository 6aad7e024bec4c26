"""What a release has stored, every later release opens whole.

Each folder under formats/ is named after a schema's revision, and holds a dump of a SQLite store, a spool,
and the records that they stand for. Never edit one: add another when the format changes.
"""

import contextlib
import hashlib
import json
import math
import shutil
import sqlite3
from pathlib import Path

import pytest
from sqlalchemy import MetaData, Table, create_engine, func, select

from fairlead.proxy.audit.db import engines, migrations
from fairlead.proxy.audit.db.database import Database, RowRefused, StoreError
from fairlead.proxy.audit.events import recent_events
from fairlead.proxy.audit.lessons import lessons_since, shared_salt, write_lessons
from fairlead.proxy.audit.reading import requests
from fairlead.proxy.audit.reading.filters import Filters
from fairlead.proxy.audit.reading.originals import read_original, recent_reads
from fairlead.proxy.audit.reading.sent import Sent
from fairlead.proxy.audit.reading.stats import breakdown, stats
from fairlead.proxy.audit.stored import Purge
from fairlead.proxy.audit.writing.delivery import insert_entries
from fairlead.proxy.audit.writing.packer import pack
from fairlead.proxy.audit.writing.purge import purge_database
from fairlead.proxy.audit.writing.spool import entries_of
from fairlead.proxy.engine.workspace import Lru
from fairlead.proxy.gateway.key_store import KeyStore
from fairlead.proxy.gateway.keyring import read_snapshot
from fairlead.proxy.gateway.keys import Key, digest_of
from fairlead.proxy.lessons.book import Lesson, Scope
from fairlead.proxy.records.caller import Fingerprints
from fairlead.proxy.records.novelty import Novelty
from tests.proxy.audit.support import as_json, change, record
from tests.proxy.audit.test_sent import patched

FORMATS = sorted(Path(__file__).with_name("formats").iterdir())


def copy_to_postgres(file, url, revision):
    source, target = create_engine(f"sqlite:///{file}"), engines.postgres(url)
    with source.connect() as old, target.begin() as new:
        migrations.migrate(new, revision)
        (schema := MetaData()).reflect(new)
        for table in schema.tables.values():
            rows = old.execute(Table(table.name, MetaData(), autoload_with=old).select()).mappings()
            new.execute(table.delete())
            if rows := list(map(dict, rows)):
                new.execute(table.insert(), rows)
            if "seq" in table.c:
                new.execute(select(func.setval(f"{table.name}_seq_seq", func.max(table.c.seq))))
    source.dispose(), target.dispose()


def opened(folder, tmp_path, database_url):
    """Returns the folder's store, with its spool delivered."""
    with contextlib.closing(sqlite3.connect(tmp_path / "fairlead.db")) as connection:
        connection.executescript((folder / "store.sql").read_text("utf-8"))
    if database_url:
        copy_to_postgres(tmp_path / "fairlead.db", database_url, folder.name)
    database = Database(tmp_path, database_url)
    for file in [*folder.glob("spool.jsonl"), *folder.glob("spool/*")]:
        with entries_of(file) as (entries, damaged), database.write() as connection:
            assert entries and not damaged
            insert_entries(connection, entries)
    return database


def holds(now, then):
    """Whether `now` says all that `then` did. It may have gained fields at any depth."""
    if isinstance(then, dict):
        return all(holds(now[name], value) for name, value in then.items())
    return len(now) == len(then) and all(map(holds, now, then)) if isinstance(then, list) else now == then


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_an_earlier_store_opens_whole(folder, tmp_path, database_url):
    database, expected = (
        opened(folder, tmp_path, database_url),
        json.loads((folder / "records.json").read_text()),
    )
    (fingerprints := Fingerprints()).adopt(shared_salt(database, "another salt"))
    caller = fingerprints.of("made-up-key")
    assert [read["reader"] for read in recent_reads(database, Filters(), 10)] == ["admin"]
    for then in expected:
        assert holds(as_json(requests.one(database, then["request_id"], caller)), then)
        for old in then["changes"]:
            for digest in (old["original_hash"], old["replacement_hash"]):
                body = read_original(database, digest, caller=caller, reader="test").body
                assert hashlib.sha256(body).hexdigest() == digest
    assert requests.count(database, Filters(rule="foreign-part", action="repaired")) == 2
    totals = {
        "requests": len(expected),
        "changes": sum(then["new_count"] for then in expected),
        "tokens_cut": 800,
    }
    assert holds(stats(database, Filters()), totals)
    [key] = KeyStore(database).all()
    assert (key.name, key.digest, key.routes) == ("ci", digest_of("flk_" + "0" * 48), ("default",))

    later = record(change(0), caller=caller)
    with database.write() as connection:
        updates, _ = lessons_since(connection, 0)
        insert_entries(connection, [pack(later, Novelty(Lru(1 << 20)).tally(later), True)])
    assert Lesson(Scope("default", "claude-x", caller), "budget", "tokens", "1000") in dict(updates)
    assert requests.one(database, later.request_id).changes[0].original_hash == change(0).original_hash


def test_format_0004_keeps_its_bodies_totals_events_and_keys_and_gains_costs(tmp_path, database_url):
    folder = FORMATS[1]
    database, then = opened(folder, tmp_path, database_url), json.loads((folder / "answers.json").read_text())
    for request_id, bodies in then["bodies"].items():
        sent = Sent(database, requests.one(database, request_id), "test")
        assert sent.body(math.inf).decode() == bodies["sent"]
        assert patched(bodies["received"], sent.json_patch()) == json.loads(bodies["sent"])
    totals = stats(database, Filters())
    assert holds(totals, then["stats"]) and holds(breakdown(database, Filters(), "team"), then["by_team"])
    assert recent_events(database, {}, 9) == then["events"]
    assert list(read_snapshot(folder / "keys.json").values()) == KeyStore(database).all()
    with database.read() as connection:
        lessons = dict(lessons_since(connection, 0)[0])
    assert [lesson.history for lesson in lessons if lesson.kind == "rule"] == ["7:abc"]

    # Two stored requests and one in the spool have usage, each at $3, $15, $0.30 and $3.75 a million tokens.
    assert totals["cost_usd"] == pytest.approx(3 * (400 * 3 + 10 * 15 + 500 * 0.3 + 100 * 3.75) / 1e6)
    assert holds(
        totals, {"rescued_conversations": 2, "lossy_conversations": 2, "reported_lossy_conversations": 1}
    )


def test_a_person_keeps_what_was_stored_under_their_address_in_other_letter_case(tmp_path, database_url):
    folder, ada = shutil.copytree(FORMATS[1], tmp_path / "0004"), "Corp:ada@example.com"
    for file in (folder / "store.sql", *folder.glob("spool/*")):
        file.write_bytes(file.read_bytes().replace(b"bbc7c1b1a4bedd6f", b"Corp:Ada@Example.com"))
    with (folder / "store.sql").open("a") as dump:
        dump.write(f"INSERT INTO originals SELECT hash, '{ada}', seen, size, body FROM originals LIMIT 1;")
    database, expected = opened(folder, tmp_path, database_url), (folder / "records.json").read_text()
    for then in json.loads(expected):
        now = requests.one(database, then["request_id"], ada)
        assert (now.caller, len(now.changes)) == (ada, len(then["changes"]))
        for old in now.changes:
            assert read_original(database, old.original_hash, caller=ada, reader="test")
    assert Sent(database, requests.one(database, "first"), "test").body(math.inf)
    assert [group["caller"] for group in breakdown(database, Filters(), "caller")] == [ada]


def test_a_packed_lesson_is_the_one_that_is_forgotten_later_whatever_its_callers_letter_case(
    tmp_path, database_url
):
    folder = shutil.copytree(FORMATS[1], tmp_path / "0004")
    with (folder / "store.sql").open("a") as dump:
        for name, used_at in (("Ada", 2), ("ada", 1)):
            values = f"'r', 'm', 'corp:{name}@example.com', 'c', 'strip@12:f00d', 'images', '{name}'"
            dump.write(f"INSERT INTO lessons VALUES ('{name}', {values}, {used_at}, 0, 1);")
    database = opened(folder, tmp_path, database_url)
    lesson = Lesson(Scope("r", "m", "corp:ada@example.com", "c"), "strip", "images", "Ada", "12:f00d")
    with database.write() as connection:
        assert [found for found in lessons_since(connection, 0)[0] if found[0].kind == "strip"] == [
            (lesson, 2)
        ]
        write_lessons(connection, [(lesson, None)])
        assert [found for found in lessons_since(connection, 0)[0] if found[0].kind == "strip"] == [
            (lesson, None)
        ]


def test_an_older_replica_finds_the_store_down_rather_than_its_records_refused(tmp_path, database_url):
    """It would give up a record whose values were refused, but keeps its spool while the store is down."""
    database = Database(tmp_path, database_url)
    for statement in (
        # The first of a request's inserts that no longer fits, in both earlier releases.
        "INSERT INTO facets (caller, route, model, failed, lossy, edits, id) "
        "VALUES ('', '', '', TRUE, TRUE, '', 1)",
        "DELETE FROM originals",
        "DELETE FROM pieces",
    ):
        with pytest.raises(StoreError) as raised, database.write() as connection:
            connection.exec_driver_sql(statement)
        assert not isinstance(raised.value, RowRefused)


def test_the_first_releases_keys_gain_their_teams_records_and_their_last_use(tmp_path, database_url):
    dump = (FORMATS[0] / "store.sql").read_text("utf-8")
    # The dump's requests become those of its key, as that release would have stored them.
    dump = dump.replace("7769c1d4d46dcbe1", "ci").replace('"team":null', '"team":"build"')
    with contextlib.closing(sqlite3.connect(tmp_path / "fairlead.db")) as connection:
        connection.executescript(dump)
    if database_url:
        copy_to_postgres(tmp_path / "fairlead.db", database_url, "0002")
    database, team = Database(tmp_path, database_url), Filters(team="build")

    assert KeyStore(database).all()[0].last_used_at == requests.one(database, "second").time
    assert (requests.count(database, team), requests.count(database, Filters(team="other"))) == (2, 0)
    assert stats(database, team) == stats(database, Filters())
    assert KeyStore(database).rotate("ci", "another digest", 0, {})
    purge_database(database, Purge(2e9, "ci"))
    assert (requests.count(database, team), stats(database, team)["requests"]) == (0, 2)


def test_the_first_releases_snapshot_of_the_keys_opens(tmp_path):
    (snapshot := tmp_path / "keys.json").write_text(
        '[{"name":"ci","digest":"d","created_at":1.0,"team":"build","routes":["default"],"expires_at":null,'
        '"revoked_at":null,"requests_per_minute":null,"concurrent_streams":4}]'
    )
    assert read_snapshot(snapshot) == {"d": Key("ci", "d", 1.0, "build", ("default",), concurrent_streams=4)}


def test_the_first_releases_records_gain_the_new_fields_filters_and_totals(tmp_path, database_url):
    with contextlib.closing(sqlite3.connect(tmp_path / "fairlead.db")) as connection:
        connection.executescript((FORMATS[0] / "store.sql").read_text("utf-8"))
        # One request becomes a retry, and the other one in report mode.
        for name, text in connection.execute("SELECT request_id, record FROM requests").fetchall():
            then = json.loads(text)
            then |= (
                {"mode": "report", "attempts": []}
                if name == "second"
                else {"attempts": [{"status": 400, "refusal": "guess"}, {"status": 200}]}
            )
            connection.execute(
                "UPDATE requests SET record = ? WHERE request_id = ?", (json.dumps(then), name)
            )
        connection.commit()
    if database_url:
        copy_to_postgres(tmp_path / "fairlead.db", database_url, "0002")
    database = Database(tmp_path, database_url)

    def found(only):
        return [listed.request_id for listed in requests.newest(database, Filters(only=only), 9).records]

    assert (found("recovered"), found("reported")) == (["first"], ["second"])
    second = requests.one(database, "second")
    assert second.lossy_count == 0 < second.reported_lossy_count
    first = requests.one(database, "first")
    assert {
        getattr(first, name) for name in ("client", "trace_id", "sent_sha256", "would_try", "stream_error")
    } == {None}
    [group] = breakdown(database, Filters(), "model")
    assert group == breakdown(database, Filters(only="changed"), "model")[0] and group["requests"] == 2
    assert Sent(database, first, "test").differences() is None
