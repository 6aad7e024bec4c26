"""What refusals have taught, and whom it applies to."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from cachetools import LRUCache, TTLCache

from fairlead.proxy.lessons.remedy import Remedy, remedy_of

# A lesson is forgotten this long after it was learned, since providers relax their rules too.
LIFETIME_SECONDS = 24 * 3600
_MAX_LESSONS = 100_000
_MAX_PER_SCOPE = 1000


class Scope(NamedTuple):
    """Where a lesson is filed. With no conversation, it is filed for the caller."""

    route: str
    model: str
    caller: str
    conversation: str = ""


class Proof(NamedTuple):
    """The refusal that last showed a lesson to be needed."""

    wording: str
    # The request that was refused.
    history: str
    length: int
    tokens: int
    # The next retest comes once the history's length has changed by this much. None if it needs none.
    wait: int | None


@dataclass(frozen=True, slots=True)
class Lesson:
    """A remedy that worked. A later lesson with the same `key` replaces an earlier one."""

    scope: Scope
    kind: str
    name: str
    value: str = ""
    # Names the refused history, as "LENGTH:HASH". A lesson with none edits nothing: it orders a search.
    history: str = ""
    # A lesson with no proof is retested before it edits anything.
    proof: Proof | None = None

    @property
    def key(self) -> tuple[str, str, str]:
        return self.kind, self.name, self.history

    @property
    def remedy(self) -> Remedy:
        return remedy_of(self.kind, self.name, self.value)


# The lessons of one scope by their keys, each with the time when it was learned.
_Filed = dict[tuple[str, str, str], tuple[Lesson, float]]


class LessonStore(Protocol):
    """Carries lessons across restarts and workers. It feeds the book with `adopt` and `discard`."""

    def save(self, lesson: Lesson, learned_at: float) -> None:
        """Writes soon, without blocking or raising."""

    def delete(self, lesson: Lesson) -> None:
        """Deletes soon, without blocking or raising."""

    async def refresh(self) -> None:
        """Feeds the book what others have learned by now. Gives up quickly, and never raises."""

    async def loaded(self) -> None:
        """Waits until the book has what was stored before this process began. Gives up as `refresh` does."""


class LessonBook:
    """The lessons that this process knows. Use it from the event loop only."""

    def __init__(self) -> None:
        self.store: LessonStore | None = None
        self._scopes: TTLCache[Scope, _Filed] = TTLCache(_MAX_LESSONS, LIFETIME_SECONDS, getsizeof=len)
        # The largest size that got through is the best clue to a limit that the provider will not state.
        self.largest_accepted = LRUCache[Scope, int](20_000)
        # Recovery keeps its unfinished searches here, for the client's next try.
        self.searches: TTLCache[object, Any] = TTLCache(200, ttl=120)
        # The wordings after which a caller's request has passed as it was.
        self.erratic: TTLCache[tuple[Scope, str], bool] = TTLCache(1000, ttl=3600)

    def recall(self, scope: Scope) -> list[Lesson]:
        """Returns the live lessons of exactly this scope, oldest first."""
        oldest = time.time() - LIFETIME_SECONDS
        return [lesson for lesson, learned_at in self._scopes.get(scope, {}).values() if learned_at > oldest]

    def keep(self, lessons: Iterable[Lesson]) -> None:
        now = time.time()
        for lesson in lessons:
            self.adopt(lesson, now)
            if self.store:
                self.store.save(lesson, now)

    def forget(self, lesson: Lesson) -> None:
        self.discard(lesson)
        if self.store:
            self.store.delete(lesson)

    async def refresh(self) -> None:
        if self.store:
            await self.store.refresh()

    async def loaded(self) -> None:
        if self.store:
            await self.store.loaded()

    def adopt(self, lesson: Lesson, learned_at: float) -> None:
        """Takes a lesson into memory alone, unless it has expired. Past the bounds, the oldest go."""
        self.discard(lesson)
        if learned_at > time.time() - LIFETIME_SECONDS:
            filed = self._scopes.get(lesson.scope, {})
            filed[lesson.key] = lesson, learned_at
            if len(filed) > _MAX_PER_SCOPE:
                del filed[next(iter(filed))]
            self._scopes[lesson.scope] = filed  # The cache counts them when they are set.

    def discard(self, lesson: Lesson) -> None:
        self._scopes.get(lesson.scope, {}).pop(lesson.key, None)
