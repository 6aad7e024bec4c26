"""The lessons that bear on one request: which apply, and what becomes of them when it gets through."""

import hashlib
from dataclasses import replace

from fairlead.proxy.pipeline import Result
from fairlead.proxy.recovery import clients
from fairlead.proxy.recovery.diagnosis import Remedy
from fairlead.proxy.recovery.lessons import Lesson, LessonBook, Scope
from fairlead.proxy.recovery.teaching import BUDGET, OVERFLOW_SHOWN, is_about_size


class Memory:
    def __init__(self, book: LessonBook, conversation: Scope, session: str, sees_overflows: bool) -> None:
        """If the client `sees_overflows`, a size learned in a conversation holds for that one alone."""
        self._book, self._local, self._sees_overflows = book, conversation, sees_overflows
        self._general = Scope(*conversation[:3])
        self._session = (
            Scope(*conversation[:3], clients.conversation_id(session, "")) if sees_overflows else None
        )
        self.lessons = self._recall()

    def _recall(self) -> list[Lesson]:
        general, local = self._book.recall(self._general), self._book.recall(self._local)
        if self._session is None:
            return general + local
        return (
            [each for each in general if not is_about_size(each)] + local + self._book.recall(self._session)
        )

    async def refresh(self) -> None:
        await self._book.refresh()
        self.lessons = self._recall()

    @property
    def largest_accepted(self) -> int:
        return self._book.largest_accepted(self._general)

    def lesson(self, remedy: Remedy) -> Lesson:
        # Sets of blocks add up, so each needs a name of its own.
        name = (
            hashlib.sha256(remedy.value.encode()).hexdigest()[:8] if remedy.kind == "blocks" else remedy.name
        )
        lesson = Lesson(self._general, remedy.kind, name, remedy.value)
        is_local = remedy.local or (self._sees_overflows and is_about_size(lesson))
        return replace(lesson, scope=self._local) if is_local else lesson

    def show_overflow(self) -> bool:
        """True, and noted, unless the last request overflowed too or this conversation is being shrunk."""
        if any(lesson.kind == OVERFLOW_SHOWN or is_about_size(lesson) for lesson in self.lessons):
            return False
        # A request for a summary may open differently, and a subagent's success may come in between.
        self._book.keep(
            Lesson(scope, OVERFLOW_SHOWN, "once") for scope in (self._local, self._session) if scope
        )
        return True

    def succeeded(self, new: tuple[Lesson, ...], result: Result, stateful: bool) -> None:
        if stateful:
            # Most of this history is out of our sight, so its size teaches nothing.
            new = tuple(lesson for lesson in new if not is_about_size(lesson))
        elif result.budget is None or result.tokens_sent <= result.budget:
            self._book.note_accepted(self._general, result.tokens_sent)
        else:
            # The search went below what this request could be cut to, and that got through.
            new = tuple(
                replace(each, value=str(result.tokens_sent)) if each.kind == BUDGET else each for each in new
            )
        for lesson in self.lessons:
            if lesson.kind == OVERFLOW_SHOWN:
                self._book.forget(lesson)
            elif result.ladder if is_about_size(lesson) else result.changes:
                self._book.keep([lesson])
        # Of two with one name, the later holds.
        self._book.keep({(each.scope, each.kind, each.name): each for each in new}.values())
