"""Connections to SQLite or PostgreSQL. Nothing heavy is loaded, and nothing opened, before the first use."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairlead.proxy.config.files import POSTGRES_SCHEMES

if TYPE_CHECKING:
    from sqlalchemy import Connection, Engine, Executable, Select

FILE_NAME = "fairlead.db"


class StoreError(Exception):
    """The database could not do what was asked. The message names the cause, and holds no password."""


class RowRefused(StoreError):
    """The database works, but will never take these values."""


class Database:
    """SQLite in `data_dir`, or PostgreSQL at `url`. Its calls block, and may come from any thread."""

    def __init__(self, data_dir: Path, url: str | None = None) -> None:
        if url and not url.startswith(POSTGRES_SCHEMES):
            raise StoreError("the database URL must start with postgresql://; leave it out to use SQLite")
        self.file = None if url else data_dir.absolute() / FILE_NAME
        # A store that is yet to be made holds nothing to wait for, and nothing too old.
        self.is_new = bool(self.file and not os.path.exists(self.file))
        # Whether each read of content also goes to the log. A command's output is no log.
        self.logs_reads = False
        # How many times it has been opened. A deleted SQLite file is made anew.
        self.generation = 0
        self._url = url or ""
        self._engine: Engine | None = None
        self._inode: int | None = None
        self._opening = threading.Lock()

    def __str__(self) -> str:
        return str(self.file or "PostgreSQL")

    @contextmanager
    def read(self) -> Iterator["Connection"]:
        with self._explained(), self._open().connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator["Connection"]:
        """One transaction, committed at the end of the block."""
        from fairlead.proxy.audit.db.engines import writing

        with self._explained(), writing(self._open()) as connection:
            yield connection

    def rows(self, query: "Executable") -> list[Any]:
        with self.read() as connection:
            return list(connection.execute(query))

    def rows_among(self, query: "Select[*tuple[Any, ...]]", keys: Iterable[Any]) -> list[Any]:
        """Returns the rows whose first column is one of these keys."""
        from fairlead.proxy.audit.db.engines import among

        with self.read() as connection:
            return among(connection, query, keys)

    def scalar(self, query: "Executable") -> Any:
        with self.read() as connection:
            return connection.scalar(query)

    def change(self, statement: "Executable") -> int:
        """Runs it as a transaction of its own, and returns the number of rows that it changed."""
        with self.write() as connection:
            return connection.execute(statement).rowcount

    def wipe_deleted(self) -> None:
        """SQLite's write-ahead log holds the old pages until it is emptied."""
        if self.file:
            with self.read() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        engine, self._engine = self._engine, None
        if engine:
            engine.dispose()

    def _open(self) -> "Engine":
        with self._opening:
            if self._engine is None or self._inode != self._inode_now():
                from fairlead.proxy.audit.db import engines

                self.close()
                engine = engines.sqlite(self.file) if self.file else engines.postgres(self._url)
                self._engine, self._inode = engines.migrated(engine), self._inode_now()
                self.generation += 1
            return self._engine

    def _inode_now(self) -> int | None:
        try:
            return self.file.stat().st_ino if self.file else None
        except FileNotFoundError:
            return None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        # Not from the submodule: threads that enter a package at different points can deadlock.
        from sqlalchemy import exc

        try:
            yield
        except (exc.SQLAlchemyError, OSError) as error:
            # Later lines quote the statement or the row.
            cause = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
            kind = RowRefused if isinstance(error, exc.DataError | exc.IntegrityError) else StoreError
            raise kind(f"{self}: {cause}") from error
