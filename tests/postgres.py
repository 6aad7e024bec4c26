"""A real PostgreSQL of the tests' own, on a free port of loopback."""

import contextlib
import glob
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest


def require(found, what):
    """Skip without it, except in CI, where everything is installed."""
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{what} is not installed")
    return found


class Postgres:
    def __init__(self):
        debian = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"))
        initdb = require(shutil.which("initdb") or (debian and debian[-1]), "PostgreSQL")
        self._bin = Path(initdb).resolve().parent
        self._home = Path(tempfile.mkdtemp(prefix="fairlead-postgres-"))
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self._home, self._user)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self._run(
            "initdb", "--no-sync", "--auth=trust", "--username=fairlead", "--encoding=UTF8", "--locale=C"
        )

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -c fsync=off"
        self._run("pg_ctl", "start", "--wait", "-o", options, "-l", "log")

    def stop(self):
        """As a crash would: open connections break."""
        self._run("pg_ctl", "stop", "--wait", "-m", "immediate")

    def new_database(self):
        """The URL of an empty schema. A whole database is hundreds of files to copy and to delete."""
        name, url = f"test_{secrets.token_hex(6)}", f"postgresql://fairlead@127.0.0.1:{self.port}/postgres"
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{url}?options=-csearch_path%3D{name}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        with contextlib.suppress(subprocess.CalledProcessError):
            self.stop()
        shutil.rmtree(self._home)

    def _run(self, program, *arguments):
        command = [self._bin / program, "-D", self._home / "data", *arguments]
        subprocess.run(command, user=self._user, cwd=self._home, check=True, stdout=subprocess.DEVNULL)


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    """Runs a test on both databases. None stands for SQLite."""
    return request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None
