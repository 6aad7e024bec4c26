"""The audit store as a running proxy uses it: the writer, and lessons kept in step with the database."""

import time

import structlog

from fairlead.proxy.audit.background import HEAD_START_SECONDS, Poller, detached
from fairlead.proxy.audit.db.database import Database, StoreError
from fairlead.proxy.audit.writing.writer import Writer
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.lessons.book import Lesson, LessonBook, LessonUpdate
from fairlead.proxy.records.caller import Fingerprints
from fairlead.proxy.records.novelty import Novelty

_FIRST_CONTACT_SECONDS = 3
_POLL_SECONDS = 0.75
_REFRESH_SECONDS = 0.3
# The first exchange also loads the database's libraries.
_FIRST_REFRESH_SECONDS = 1.5
_LOADING_SECONDS = 5
_LAST_EXCHANGE_SECONDS = 2
_MAX_UNWRITTEN = 10_000


log = structlog.get_logger()


def database_of(settings: Settings) -> Database:
    url = settings.database_url
    return Database(settings.data_dir, url.get_secret_value() if url else None)


class Audit:
    """Give `writer.submit` to the `Recorder` as a sink."""

    def __init__(
        self, settings: Settings, lessons: LessonBook, fingerprints: Fingerprints, novelty: Novelty
    ) -> None:
        self.database = database_of(settings)
        self.writer = Writer(self.database, settings, novelty)
        self._lessons = lessons.store = LessonSync(self.database, lessons, fingerprints)

    async def start(self) -> None:
        self._lessons.poller.start(HEAD_START_SECONDS)
        self.writer.start()
        if not self.database.file:
            # A new replica must call its callers what the others do, from its first request on.
            await self._lessons.refresh(wait=_FIRST_CONTACT_SECONDS)

    async def close(self) -> None:
        await self.writer.close()
        await self._lessons.poller.refresh(_LAST_EXCHANGE_SECONDS)
        self._lessons.poller.stop()
        self.database.close()


class LessonSync:
    """A `LessonStore`. Lessons belong to callers, so it also fetches the salt that names them."""

    def __init__(self, database: Database, book: LessonBook, fingerprints: Fingerprints) -> None:
        self._database, self._book, self._fingerprints = database, book, fingerprints
        self._unwritten: dict[object, LessonUpdate] = {}
        self._version = self._generation = 0
        # False from the moment that the database fails or dawdles, so that no request waits for it twice.
        self._is_prompt = True
        self.poller = Poller(self._poll)

    def save(self, lesson: Lesson, learned_at: float | None) -> None:
        self._unwritten[lesson.scope, lesson.key] = lesson, learned_at
        if len(self._unwritten) > _MAX_UNWRITTEN:
            del self._unwritten[next(iter(self._unwritten))]
        self.poller.wake.set()

    def delete(self, lesson: Lesson) -> None:
        self.save(lesson, None)

    async def refresh(self, wait: float | None = None) -> None:
        wait = wait or (_REFRESH_SECONDS if self._generation else _FIRST_REFRESH_SECONDS)
        if self._is_prompt and not await self.poller.refresh(wait):
            self._is_prompt = False

    async def loaded(self) -> None:
        if self._database.file and not (self._generation or self._database.is_new):
            await self.refresh(wait=_LOADING_SECONDS)

    async def _poll(self) -> float:
        started, is_first = time.monotonic(), not self._generation
        try:
            await self._exchange()
            self._is_prompt = is_first or time.monotonic() - started < _REFRESH_SECONDS
        except Exception as error:
            # The writer reports a database that is down.
            if self._is_prompt and not isinstance(error, StoreError):
                log.exception("lessons_not_shared")
            self._is_prompt = False
        return _POLL_SECONDS

    async def _exchange(self) -> None:
        outgoing = dict(self._unwritten)
        incoming = await detached(self._write_and_read, list(outgoing.values()))
        for key, update in outgoing.items():
            if self._unwritten.get(key) is update:
                del self._unwritten[key]
        for lesson, used_at in incoming:
            if (lesson.scope, lesson.key) in self._unwritten:
                continue
            if used_at is None:
                self._book.discard(lesson)
            else:
                self._book.adopt(lesson, used_at)

    def _write_and_read(self, outgoing: list[LessonUpdate]) -> list[LessonUpdate]:
        from fairlead.proxy.audit.lessons import lessons_since, shared_salt, write_lessons

        if outgoing:
            with self._database.write() as connection:
                write_lessons(connection, outgoing)
        with self._database.read() as connection:
            generation = self._database.generation
            is_reopened = generation != self._generation
            incoming, version = lessons_since(connection, 0 if is_reopened else self._version)
        if is_reopened:
            self._fingerprints.adopt(shared_salt(self._database, self._fingerprints.salt))
        self._version, self._generation = version, generation
        return incoming
