import contextlib
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, select, text

from fairlead.proxy.audit.db import engines, migrations, tables
from fairlead.proxy.audit.db.database import Database, StoreError


def count(database, table):
    with database.read() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def test_migrations_build_what_a_new_store_is_made_with(tmp_path, database_url):
    names = select(tables.settings.c.name).order_by("name")
    engine = engines.postgres(database_url) if database_url else engines.sqlite(tmp_path / "migrated.db")
    with engines.writing(engine) as connection:
        migrations.migrate(connection, "head")
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
        assert connection.execute(names).all() == Database(tmp_path).rows(names)
    engine.dispose()


def test_processes_that_start_together_migrate_once(tmp_path, database_url):
    engine = engines.postgres(database_url) if database_url else engines.sqlite(tmp_path / "fairlead.db")
    with engines.writing(engine) as connection:
        migrations.migrate(connection, "0002")
    engine.dispose()
    script = """if True:
        import pathlib, sys, alembic.command, fairlead.proxy.audit.db.engines
        from fairlead.proxy.audit.db.database import Database
        print(flush=True), input()
        with Database(pathlib.Path(sys.argv[1]), sys.argv[2]).write(): pass
    """
    command = [sys.executable, "-c", script, tmp_path, database_url or ""]
    processes = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
        process.stdin.close()
    assert [process.wait(60) for process in processes] == [0, 0, 0]
    assert count(Database(tmp_path, database_url), tables.settings) == 2


def test_connections_that_start_together_make_a_store_once(tmp_path, database_url, monkeypatch):
    monkeypatch.setattr(engines, "_migrating", contextlib.nullcontext())
    with ThreadPoolExecutor(3) as pool:
        counts = pool.map(lambda _: count(Database(tmp_path, database_url), tables.settings), range(3))
    assert list(counts) == [2, 2, 2]


def test_a_failed_write_is_rolled_back(tmp_path, database_url):
    database = Database(tmp_path, database_url)
    with pytest.raises(StoreError), database.write() as connection:
        connection.execute(tables.purges.insert().values(time=1))
        connection.execute(text("SELECT * FROM nowhere"))
    assert count(database, tables.purges) == 0


def test_a_newer_schema_is_named_and_left_alone(tmp_path, database_url):
    with Database(tmp_path, database_url).write() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(StoreError, match="a newer release"):
        count(Database(tmp_path, database_url), tables.requests)


def test_sqlite_files_are_private(tmp_path):
    database = Database(tmp_path / "odd ?%# name")
    with database.write():
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
    assert modes == {"odd ?%# name": 0o700} | {f"fairlead.db{end}": 0o600 for end in ("", "-wal", "-shm")}


def test_a_file_that_is_no_database_is_named_and_left_alone(tmp_path):
    (tmp_path / "fairlead.db").write_text("something else " * 100)
    with pytest.raises(StoreError, match=r"fairlead\.db: file is not a database"):
        count(Database(tmp_path), tables.requests)
    assert (tmp_path / "fairlead.db").read_text() == "something else " * 100


@pytest.mark.parametrize(
    "url",
    ["mysql://u:hunter2@127.0.0.1/x", "postgresql://u:a@hunter2@127.0.0.1/x", "postgresql://u:hunter2/x"],
)
def test_a_bad_url_is_refused_without_its_password(tmp_path, url):
    with pytest.raises(StoreError, match="URL") as raised:
        count(Database(tmp_path, url), tables.requests)
    assert "hunter2" not in str(raised.value)
