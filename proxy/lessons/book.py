"""What refusals have taught, and whom it applies to."""

import math
import time
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from fairlead.proxy.lessons.remedy import Remedy, remedy_of

# A lesson is forgotten this long after it was learned, since providers relax their rules too.
LIFETIME_SECONDS = 24 * 3600
_MAX_LESSONS = 100_000
_MAX_PER_SCOPE = 1000
K = TypeVar("K")
V = TypeVar("V")


class Recent(Generic[K, V]):
    """Keeps the values that were put last, each for a limited time."""

    def __init__(self, size: int, seconds: float = math.inf) -> None:
        self._size, self._seconds = size, seconds
        self._entries: OrderedDict[K, tuple[V, float]] = OrderedDict()

    def get(self, key: K) -> V | None:
        value, put_at = self._entries.get(key, (None, 0))
        return value if time.time() - put_at < self._seconds else None

    def put(self, key: K, value: V) -> None:
        self.discard(key)
        self._entries[key] = value, time.time()
        if len(self._entries) > self._size:
            self._entries.popitem(last=False)

    def discard(self, key: K) -> None:
        self._entries.pop(key, None)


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


class LessonStore(Protocol):
    """Carries lessons across restarts and workers. It feeds the book with `adopt` and `discard`."""

    def save(self, lesson: Lesson, learned_at: float) -> None:
        """Write soon, without blocking or raising."""

    def delete(self, lesson: Lesson) -> None:
        """Delete soon, without blocking or raising."""

    async def refresh(self) -> None:
        """Feed the book what others have learned by now. Gives up quickly, and never raises."""

    async def loaded(self) -> None:
        """Wait until the book has what was stored before this process began. Gives up as `refresh` does."""


class LessonBook:
    """The lessons that this process knows. Use it from the event loop only."""

    def __init__(self) -> None:
        self.store: LessonStore | None = None
        self._scopes: OrderedDict[Scope, dict[tuple[str, str, str], tuple[Lesson, float]]] = OrderedDict()
        self._count = 0
        # The largest size that got through is the best clue to a limit that the provider will not state.
        self.largest_accepted: Recent[Scope, int] = Recent(20_000)
        # Recovery keeps its unfinished searches here, for the client's next try.
        self.searches: Recent[object, Any] = Recent(200, seconds=120)
        # The wordings after which a caller's request has passed as it was.
        self.erratic: Recent[tuple[Scope, str], bool] = Recent(1000, seconds=3600)

    def recall(self, scope: Scope) -> list[Lesson]:
        """The live lessons of exactly this scope, oldest first."""
        if not (known := self._scopes.get(scope)):
            return []
        oldest = time.time() - LIFETIME_SECONDS
        return [lesson for lesson, learned_at in known.values() if learned_at > oldest]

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
        """Take a lesson into memory alone. Past the bounds, the oldest go, as do those that have expired."""
        self.discard(lesson)
        known = self._scopes[lesson.scope] = self._scopes.pop(lesson.scope, {})
        known[lesson.key] = lesson, learned_at
        self._count += 1
        if len(known) > _MAX_PER_SCOPE:
            self.discard(next(iter(known.values()))[0])
        while self._scopes and (self._count > _MAX_LESSONS or not self.recall(next(iter(self._scopes)))):
            self._count -= len(self._scopes.popitem(last=False)[1])

    def discard(self, lesson: Lesson) -> None:
        if (known := self._scopes.get(lesson.scope)) and known.pop(lesson.key, None):
            self._count -= 1
            if not known:
                del self._scopes[lesson.scope]
