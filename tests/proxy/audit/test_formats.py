"""What a release has stored, every later release opens whole.

Each folder under formats/ is named after a schema's revision, and holds a dump of a SQLite store, a spool
file, and the records that they stand for. Never edit one: add another when the format changes.
"""

import contextlib
import hashlib
import json
import sqlite3
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, Table, create_engine, func, select

from fairlead.proxy.audit.db import engines, migrations
from fairlead.proxy.audit.db.database import Database
from fairlead.proxy.audit.db.salt import shared_salt
from fairlead.proxy.audit.entries import Purge
from fairlead.proxy.audit.lessons.table import lessons_since
from fairlead.proxy.audit.reading import requests
from fairlead.proxy.audit.reading.breakdown import breakdown
from fairlead.proxy.audit.reading.filters import Filters
from fairlead.proxy.audit.reading.originals import read_original, recent_reads
from fairlead.proxy.audit.reading.sent import Sent
from fairlead.proxy.audit.reading.stats import stats
from fairlead.proxy.audit.writing.inserts import insert_entries
from fairlead.proxy.audit.writing.packer import pack
from fairlead.proxy.audit.writing.purge import purge_database
from fairlead.proxy.audit.writing.spool import entries_in
from fairlead.proxy.engine.lru import Lru
from fairlead.proxy.gateway.key_store import KeyStore
from fairlead.proxy.gateway.keyring import read_snapshot
from fairlead.proxy.gateway.keys import Key, digest_of
from fairlead.proxy.lessons.book import Lesson, Scope
from fairlead.proxy.records.caller import Fingerprints
from fairlead.proxy.records.novelty import Novelty
from tests.proxy.audit.support import change, record

FORMATS = sorted(Path(__file__).with_name("formats").iterdir())


def copy_to_postgres(file, url, revision):
    source, target = create_engine(f"sqlite:///{file}"), engines.postgres(url)
    with source.connect() as old, target.begin() as new:
        config = Config(attributes={"connection": new})
        config.set_main_option("script_location", str(Path(migrations.__file__).parent))
        command.upgrade(config, revision)
        (schema := MetaData()).reflect(new)
        for table in schema.tables.values():
            rows = old.execute(Table(table.name, MetaData(), autoload_with=old).select()).mappings()
            new.execute(table.delete())
            new.execute(table.insert(), list(map(dict, rows)))
            if "seq" in table.c:
                new.execute(select(func.setval(f"{table.name}_seq_seq", func.max(table.c.seq))))
    source.dispose(), target.dispose()


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_an_earlier_store_opens_whole(folder, tmp_path, database_url):
    with contextlib.closing(sqlite3.connect(tmp_path / "fairlead.db")) as connection:
        connection.executescript((folder / "store.sql").read_text("utf-8"))
    if database_url:
        copy_to_postgres(tmp_path / "fairlead.db", database_url, folder.name)
    database, expected = Database(tmp_path, database_url), json.loads((folder / "records.json").read_text())
    with database.write() as connection:
        insert_entries(connection, entries_in((folder / "spool.jsonl").read_bytes())[0])

    (fingerprints := Fingerprints()).adopt(shared_salt(database, "another salt"))
    caller = fingerprints.of("made-up-key")
    assert [read["reader"] for read in recent_reads(database, Filters(), 10)] == ["admin"]
    for then in expected:
        now = requests.one(database, then["request_id"], caller)
        for old, new in zip(then.pop("changes"), now["changes"], strict=True):
            assert new.items() >= old.items()
            for digest in (old["original_hash"], old["replacement_hash"]):
                body = read_original(database, digest, caller=caller, reader="test").body
                assert hashlib.sha256(body).hexdigest() == digest
        assert now.items() >= then.items()
    assert requests.count(database, Filters(rule="foreign-part", action="repaired")) == 2
    assert stats(database, Filters()).items() >= {"requests": 3, "changes": 3, "tokens_cut": 800}.items()
    [key] = KeyStore(database).all()
    assert (key.name, key.digest, key.routes) == ("ci", digest_of("flk_" + "0" * 48), ("default",))

    later = record(change(0), caller=caller)
    with database.write() as connection:
        [(lesson, _)], _ = lessons_since(connection, 0)
        insert_entries(connection, [pack(later, Novelty(Lru(1 << 20)).tally(later), True)])
    assert lesson == Lesson(Scope("default", "claude-x", caller), "budget", "tokens", "1000")
    assert requests.one(database, later.request_id)["changes"][0]["original_hash"] == change(0).original_hash


def test_the_last_releases_keys_gain_their_teams_records_and_their_last_use(tmp_path, database_url):
    dump = (FORMATS[0] / "store.sql").read_text("utf-8")
    # The dump's requests become those of its key, as that release would have stored them.
    dump = dump.replace("7769c1d4d46dcbe1", "ci").replace('"team":null', '"team":"build"')
    with contextlib.closing(sqlite3.connect(tmp_path / "fairlead.db")) as connection:
        connection.executescript(dump)
    if database_url:
        copy_to_postgres(tmp_path / "fairlead.db", database_url, "0002")
    database, team = Database(tmp_path, database_url), Filters(team="build")

    assert KeyStore(database).all()[0].last_used_at == requests.one(database, "second")["time"]
    assert (requests.count(database, team), requests.count(database, Filters(team="other"))) == (2, 0)
    assert stats(database, team) == stats(database, Filters())
    assert KeyStore(database).rotate("ci", "another digest", 0, {})
    purge_database(database, Purge(2e9, "ci"))
    assert stats(database, team)["requests"] == 0


def test_the_last_releases_snapshot_of_the_keys_opens(tmp_path):
    (snapshot := tmp_path / "keys.json").write_text(
        '[{"name":"ci","digest":"d","created_at":1.0,"team":"build","routes":["default"],"expires_at":null,'
        '"revoked_at":null,"requests_per_minute":null,"concurrent_streams":4}]'
    )
    assert read_snapshot(snapshot) == {"d": Key("ci", "d", 1.0, "build", ("default",), concurrent_streams=4)}


def test_the_last_releases_records_gain_the_new_fields_filters_and_totals(tmp_path, database_url):
    with contextlib.closing(sqlite3.connect(tmp_path / "fairlead.db")) as connection:
        connection.executescript((FORMATS[0] / "store.sql").read_text("utf-8"))
        # One request becomes a retry, and the other one in report mode.
        for name, text in connection.execute("SELECT request_id, record FROM requests").fetchall():
            then = json.loads(text)
            then |= (
                {"mode": "report", "attempts": []}
                if name == "second"
                else {"attempts": [{"status": 200}] * 2}
            )
            connection.execute(
                "UPDATE requests SET record = ? WHERE request_id = ?", (json.dumps(then), name)
            )
        connection.commit()
    if database_url:
        copy_to_postgres(tmp_path / "fairlead.db", database_url, "0002")
    database = Database(tmp_path, database_url)

    def found(only):
        return [each["request_id"] for each in requests.newest(database, Filters(only=only), 9).records]

    assert (found("recovered"), "second" in found("lossy") + found("shrunk")) == (["first"], False)
    first = requests.one(database, "first")
    assert {first[name] for name in ("client", "trace_id", "sent_sha256", "would_try", "stream_error")} == {
        None
    }
    [group] = breakdown(database, Filters(), "model")
    assert group == breakdown(database, Filters(only="changed"), "model")[0] and group["requests"] == 2
    assert Sent(database, first, "test").differences() is None
