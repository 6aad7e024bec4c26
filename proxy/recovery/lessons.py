"""What refusals have taught, and whom it applies to."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

# A lesson that goes unused for this long is forgotten, since providers relax their rules too.
LIFETIME_SECONDS = 24 * 3600
_TOUCH_SECONDS = 600
_MAX_SCOPES = 20_000
_MAX_PER_SCOPE = 200


class Scope(NamedTuple):
    """With no conversation, all of this caller's requests to this model on this route."""

    route: str
    model: str
    caller: str
    conversation: str = ""


@dataclass(frozen=True, slots=True)
class Lesson:
    """A later lesson of the same scope, kind and name replaces an earlier one."""

    scope: Scope
    kind: str
    name: str
    value: str = ""

    def __str__(self) -> str:
        return f"{self.kind}:{self.name}" + (f"={self.value}" if 0 < len(self.value) <= 24 else "")


class LessonStore(Protocol):
    """Carries lessons across restarts and workers. It feeds the book with `adopt` and `discard`."""

    def save(self, lesson: Lesson, used_at: float) -> None:
        """Write soon, without blocking or raising."""

    def delete(self, lesson: Lesson) -> None:
        """Delete soon, without blocking or raising."""

    async def refresh(self) -> None:
        """Feed the book what others have learned by now. Gives up quickly, and never raises."""


class LessonBook:
    """The lessons that this process knows. Use it from the event loop only."""

    def __init__(self) -> None:
        self.store: LessonStore | None = None
        self._scopes: dict[Scope, dict[tuple[str, str], tuple[Lesson, float]]] = {}
        self._accepted: dict[Scope, int] = {}

    def note_accepted(self, scope: Scope, tokens: int) -> None:
        """The best clue to a limit that the provider will not state."""
        self._accepted[scope] = max(tokens, self._accepted.pop(scope, 0))
        if len(self._accepted) > _MAX_SCOPES:
            del self._accepted[next(iter(self._accepted))]

    def largest_accepted(self, scope: Scope) -> int:
        return self._accepted.get(scope, 0)

    def recall(self, scope: Scope) -> list[Lesson]:
        """The live lessons of exactly this scope."""
        if not (known := self._scopes.get(scope)):
            return []
        oldest = time.time() - LIFETIME_SECONDS
        return [lesson for lesson, used_at in known.values() if used_at > oldest]

    def keep(self, lessons: Iterable[Lesson]) -> None:
        """Remember these, or note that they are still in use."""
        now = time.time()
        for lesson in lessons:
            known = self._scopes.get(lesson.scope, {}).get((lesson.kind, lesson.name))
            if known is None or known[0] != lesson or known[1] < now - _TOUCH_SECONDS:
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

    def adopt(self, lesson: Lesson, used_at: float) -> None:
        """Take a lesson into memory alone. Past the bounds, the least recently used go."""
        known = self._scopes[lesson.scope] = self._scopes.pop(lesson.scope, {})
        known.pop((lesson.kind, lesson.name), None)
        known[lesson.kind, lesson.name] = lesson, used_at
        if len(known) > _MAX_PER_SCOPE:
            del known[next(iter(known))]
        if len(self._scopes) > _MAX_SCOPES:
            del self._scopes[next(iter(self._scopes))]

    def discard(self, lesson: Lesson) -> None:
        self._scopes.get(lesson.scope, {}).pop((lesson.kind, lesson.name), None)
