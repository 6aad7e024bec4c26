"""What refusals have taught, whom it applies to, and which of it bears on one request."""

import hashlib
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from cachetools import LRUCache, TTLCache

from fairlead.proxy.engine.summary import RequestSummary
from fairlead.proxy.lessons.remedy import DropBlocks, Remedy, VoidReasoning, remedy_of

# A lesson is forgotten this long after it was learned, since providers relax their rules too.
LIFETIME_SECONDS = 24 * 3600
_MAX_LESSONS = 100_000
_MAX_PER_SCOPE = 1000

_SESSION_HEADERS = ("x-claude-code-session-id", "thread-id", "session-id", "x-session-id")
# These kinds are notes for the search, and no remedies.
_OVERFLOW_SHOWN, _CURE = "overflow-shown", "cure"
# After its first retest, a lesson waits for this many new messages, and each later wait is longer.
_FIRST_WAIT, _GROWTH = 24, 6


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


# A lesson, and when it was learned. None if it is forgotten.
LessonUpdate = tuple[Lesson, float | None]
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


def session_of(headers: Mapping[str, str]) -> str:
    return next(filter(None, map(headers.get, _SESSION_HEADERS)), "")


def conversation_id(session: str, opening: str) -> str:
    """One session holds side requests and rewritten histories, and many sessions open alike."""
    return _short_hash(f"{session}\n{opening}")


class RequestLessons:
    """The lessons that bear on one request: which apply, which are due for a retest, and which it leaves."""

    def __init__(
        self, book: LessonBook, scope: Scope, headers: Mapping[str, str], request: RequestSummary
    ) -> None:
        self.book, self.scope, self._headers, self._request = book, scope, headers, request
        self._caller = scope._replace(conversation="")
        self._session = scope._replace(conversation=conversation_id(session_of(headers), ""))
        self._known = self._continued()
        # The request goes first without the lessons that are due.
        self.due = [lesson for lesson in self._known if self._is_due(lesson.proof)]
        self.remedies = [lesson.remedy for lesson in self._known if lesson not in self.due]

    def _continued(self) -> list[Lesson]:
        """Returns the lessons of the histories that this request starts with."""
        lessons = [lesson for lesson in self.book.recall(self.scope) if lesson.history]
        lengths = {int(lesson.history.partition(":")[0]) for lesson in lessons}
        histories = {self._history(length) for length in lengths if length <= self._request.length}
        return [lesson for lesson in lessons if lesson.history in histories]

    def _history(self, length: int) -> str:
        """Names the first messages, together with the features that may change what the provider takes."""
        named = [
            value
            for name, value in self._headers.items()
            if "beta" in name.lower() or "vision" in name.lower()
        ]
        features = {flag.strip() for value in (*named, *self._request.betas) for flag in value.split(",")}
        return f"{length}:" + _short_hash(
            f"{self._request.hash_of_first(length)} {','.join(sorted(features))}"
        )

    def _is_due(self, proof: Proof | None) -> bool:
        if proof is None:
            return True
        length = self._request.length
        is_time = proof.wait is not None and abs(length - proof.length) >= proof.wait
        return is_time and proof.history != self._history(length)

    async def refresh(self) -> None:
        """Takes what other workers and replicas have learned of this history as lessons to try."""
        await self.book.refresh()
        self.due += [lesson for lesson in self._continued() if lesson not in self._known]

    @property
    def all_remedies(self) -> list[Remedy]:
        return [lesson.remedy for lesson in self._known]

    @property
    def largest_accepted(self) -> int:
        return self.book.largest_accepted.get(self._caller, 0)

    @property
    def worked_elsewhere(self) -> list[Remedy]:
        """The remedies that cured this caller's other histories."""
        return [lesson.remedy for lesson in self.book.recall(self._caller)]

    def cure_for(self, wording: str) -> str | None:
        """Returns the step of the search that last cured a refusal in these words, for this caller."""
        hints = {lesson.key: lesson.value for lesson in self.book.recall(self._caller)}
        return hints.get((_CURE, wording, ""))

    def note_erratic(self, wording: str) -> None:
        """Notes that a request which was refused in these words has passed with no remedy."""
        self.book.erratic[self._caller, wording] = True

    def is_erratic(self, wording: str) -> bool:
        return (self._caller, wording) in self.book.erratic

    def show_overflow(self) -> bool:
        """Returns True, and notes it, unless the last request overflowed too or this history is shrunk."""
        if self._shown() or any(remedy.is_about_size for remedy in self.all_remedies):
            return False
        # A request for a summary may open differently, and a subagent's success may come in between.
        self.book.keep(Lesson(scope, _OVERFLOW_SHOWN, "once") for scope in (self.scope, self._session))
        return True

    def _shown(self) -> list[Lesson]:
        lessons = self.book.recall(self.scope) + self.book.recall(self._session)
        return [lesson for lesson in lessons if lesson.kind == _OVERFLOW_SHOWN]

    def accepted(self, tokens: int) -> None:
        """Notes that a request of this size got through, and drops the due lessons that it did without."""
        if not self._request.is_stateful:
            self.book.largest_accepted[self._caller] = max(tokens, self.largest_accepted)
        for lesson in self._shown() + self.due:
            # A request that is smaller than the refused one says nothing against a limit on size.
            if not (lesson.proof and lesson.remedy.is_about_size and tokens < lesson.proof.tokens):
                self.book.forget(lesson)

    def learn(self, remedy: Remedy, wording: str, tokens: int, is_certain: bool, is_stated: bool) -> None:
        """Keeps a remedy for a refusal in these words, of a version of this many tokens.

        A lesson that `is_certain` is never retested. A size that the server stated holds for the whole
        conversation, whatever becomes of its messages.
        """
        length = self._request.length
        proof = Proof(wording, self._history(length), length, tokens, None if is_certain else 0)
        history = self._history(0) if is_stated and remedy.is_about_size else proof.history
        lesson = Lesson(self.scope, remedy.kind, remedy.name, remedy.value, history, proof)
        for retested in self.due:
            if retested.proof and retested.remedy == remedy:
                wait = max(_FIRST_WAIT, (retested.proof.wait or 0) * _GROWTH)
                lesson = replace(retested, proof=proof._replace(wait=None if is_certain else wait))
        self.due = [other for other in self.due if other.key != lesson.key]
        self.book.keep([lesson])
        if not isinstance(remedy, DropBlocks | VoidReasoning):
            self.book.keep([Lesson(self._caller, remedy.kind, remedy.name, remedy.value)])

    def learn_order(self, wording: str, step: str) -> None:
        self.book.keep([Lesson(self._caller, _CURE, wording, step)])


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
