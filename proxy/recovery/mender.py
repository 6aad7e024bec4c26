"""One request's way through repair, refusal and retry. The server does the sending."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from fairlead.proxy.pipeline import Outcome, Plan, run
from fairlead.proxy.policy import Policy, Target, limits_for
from fairlead.proxy.records.record import RequestRecord
from fairlead.proxy.recovery import clients
from fairlead.proxy.recovery.budgets import Descent
from fairlead.proxy.recovery.diagnosis import BOUND_ELSEWHERE, Remedy, remedies
from fairlead.proxy.recovery.effort import in_a_thread, without_blocking
from fairlead.proxy.recovery.lessons import Lesson, LessonBook, Scope
from fairlead.proxy.recovery.overflow import Overflow, read_byte_limit, read_overflow
from fairlead.proxy.recovery.refusal import Refusal
from fairlead.proxy.recovery.teaching import BUDGET, LIMIT, MUTED, OVERFLOW_SHOWN, is_about_size, taught
from fairlead.sanitizers.request import Request, UnreadableRequest, read_request

__all__ = ["MAX_ATTEMPTS", "Mender", "Refusal"]

MAX_ATTEMPTS = 8
# A provider that keeps giving the same answer is not going to give another.
_MAX_ALIKE = 6
_QUICK_BYTES = 512 << 10


class _Try(NamedTuple):
    """A version of the request, and the lessons beyond the remembered ones that made it."""

    lessons: tuple[Lesson, ...]
    plan: Plan
    outcome: Outcome


class Mender:
    _request: Request
    _plan: Plan

    def __init__(
        self,
        body: bytes,
        target: Target,
        policy: Policy,
        route: str,
        caller: str,
        headers: Mapping[str, str],
        lessons: LessonBook,
        record: RequestRecord,
    ) -> None:
        self._body, self._target, self._policy, self._book, self._record = (
            body,
            target,
            policy,
            lessons,
            record,
        )
        self._scope = self._local = Scope(route, "", caller)
        self._session = clients.session_of(headers)
        self._summarises = policy.on_overflow == "auto" and clients.is_claude_code(headers)
        self._remembered: list[Lesson] = []
        self._current: _Try | None = None
        # What the last remedy was added to, and the refusal that called for it.
        self._previous: tuple[_Try, str] | None = None
        self._refused: list[bytes] = []
        self._codes: list[str] = []
        self._descents: tuple[Descent, Descent] | None = None

    async def first(self) -> bytes:
        """Raises `Unfittable` only for the operator's budget or a known limit: a learned one may be low."""
        self._record.mode = self._policy.mode
        try:
            await self._read()
            first = await self._try(())
            if first.outcome.unfittable and first.plan != self._plan:
                unfittable = (await self._run(self._plan)).unfittable
            else:
                unfittable = first.outcome.unfittable
        except UnreadableRequest as error:
            self._record.notes.append(f"forwarded unchanged: {error}")
            return self._body
        except Exception as error:
            self._record.notes.append(f"forwarded unchanged: the pipeline failed with {type(error).__name__}")
            return self._body
        if unfittable:
            self._record.tokens_in, self._record.budget = first.outcome.result.tokens_in, self._plan.budget
            raise unfittable
        return self._adopt(first)

    async def after(self, refusal: Refusal) -> bytes | None:
        """The next body to send, or None if no other would fare better."""
        if self._current is None or self._policy.mode == "report" or not refusal.may_be_the_history:
            return None
        try:
            return await self._after(refusal, self._current)
        except Exception as error:
            self._record.notes.append(f"recovery failed with {type(error).__name__}")
            return None

    def accepted(self) -> None:
        if self._current is None or self._target.counting:
            return
        lessons, _, outcome = self._current
        result = outcome.result
        if self._is_stateful:
            # Most of this history is out of our sight, so its size teaches nothing.
            lessons = tuple(lesson for lesson in lessons if not is_about_size(lesson))
        elif result.budget is None or result.tokens_sent <= result.budget:
            self._book.note_accepted(self._scope, result.tokens_sent)
        else:
            # The search went below what this request could be cut to, and that got through.
            lessons = tuple(
                replace(each, value=str(result.tokens_sent)) if each.kind == BUDGET else each
                for each in lessons
            )
        for lesson in self._remembered:
            if lesson.kind == OVERFLOW_SHOWN:
                self._book.forget(lesson)
            elif result.ladder if is_about_size(lesson) else result.changes:
                self._book.keep([lesson])
        self._book.keep(lessons)

    async def _read(self) -> None:
        target, scope = self._target, self._scope
        self._request = request = await without_blocking(
            lambda quick: read_request(
                self._body, target.dialect, scope.caller, _QUICK_BYTES if quick else None
            ),
            len(self._body),
        )
        model = self._record.model = (target.model or request.model)[:200]
        conversation = self._record.conversation = clients.conversation_id(self._session, request.opening)
        self._scope, self._local = (
            Scope(scope.route, model, scope.caller),
            Scope(scope.route, model, scope.caller, conversation),
        )
        policy = self._policy
        profile, budget = limits_for(policy, target.dialect, target.provider, model)
        self._plan = Plan(profile, model, budget, policy.mode, policy.low_water, shrink=not target.counting)
        self._recall()

    def _recall(self) -> None:
        general = self._book.recall(self._scope)
        if self._summarises or self._policy.on_overflow == "pass":
            # This client is to see each conversation's overflow, so a general lesson must not hide it.
            general = [lesson for lesson in general if not is_about_size(lesson)]
        self._remembered = general + self._book.recall(self._local)
        if self._summarises:
            self._remembered += self._book.recall(self._session_scope)

    @property
    def _session_scope(self) -> Scope:
        return self._scope._replace(conversation=clients.conversation_id(self._session, ""))

    @property
    def _is_stateful(self) -> bool:
        return self._request.dialect.continues_stored(self._request.values)

    async def _run(self, plan: Plan) -> Outcome:
        return await without_blocking(lambda quick: run(self._request, plan, quick), len(self._body))

    async def _try(self, lessons: tuple[Lesson, ...]) -> _Try:
        plan = self._plan
        if known := [*self._remembered, *lessons]:
            plan = taught(plan, known, clients.max_output(self._request.values))
        return _Try(lessons, plan, await self._run(plan))

    def _adopt(self, chosen: _Try) -> bytes:
        self._current, record, result = chosen, self._record, chosen.outcome.result
        record.changes, record.ladder, record.budget = result.changes, result.ladder, result.budget
        record.tokens_in, record.tokens_sent = result.tokens_in, result.tokens_sent
        if result.failures:
            record.notes += [line for line in dict.fromkeys(result.failures) if line not in record.notes]
        return result.body

    async def _after(self, refusal: Refusal, current: _Try) -> bytes | None:
        overflow = read_overflow(refusal, clients.max_output(self._request.values))
        byte_limit = None if overflow else read_byte_limit(refusal)
        if overflow or byte_limit is not None:
            self._note_refusal("overflow" if overflow else "too_large")
            bases = [(current, await self._size_remedies(refusal, current, overflow, byte_limit or 0))]
        else:
            # A remedy that made no difference is taken back, if there is another to try in its place.
            undone = [self._previous[0]] if self._previous and self._previous[1] == refusal.text else []
            bases = [
                (base, await in_a_thread(partial(self._other_remedies, refusal, base)))
                for base in (*undone, current)
            ]
        if any(options for _, options in bases):
            self._refused.append(await in_a_thread(partial(_digest, current)))
        for base, options in bases:
            for option in options:
                new = tuple(map(self._lesson, option))
                tried = await self._try((*base.lessons, *new))
                if await in_a_thread(partial(_digest, tried)) in self._refused:
                    continue
                self._note_refusal(option[0].code if option else "overflow")
                self._codes.append(self._record.attempts[-1].refusal or "")
                if len(self._codes) >= MAX_ATTEMPTS or self._codes.count(self._codes[-1]) >= _MAX_ALIKE:
                    return None
                self._record.attempts[-1].lessons = [str(lesson) for lesson in new]
                self._previous = base, refusal.text
                return self._adopt(tried)
        return None

    def _note_refusal(self, code: str) -> None:
        attempt = self._record.attempts[-1]
        attempt.refusal = attempt.refusal or code

    async def _size_remedies(
        self, refusal: Refusal, current: _Try, overflow: Overflow | None, byte_limit: int
    ) -> list[list[Remedy]]:
        if self._target.counting or self._policy.on_overflow == "pass" or self._policy.mode != "enforce":
            return []
        await self._book.refresh()
        self._recall()
        if self._lets_the_client_summarise(refusal):
            return []
        if self._descents is None:
            self._descents = (
                Descent(0 if self._is_stateful else self._book.largest_accepted(self._scope)),
                Descent(),
            )
        cost, local = current.outcome.cost, self._summarises
        if overflow:
            if (budget := self._descents[0].budget(overflow, cost.tokens)) is None:
                return []
            remedy = Remedy("overflow", BUDGET, str(overflow.output or 0), str(budget), local)
        else:
            size = byte_limit if 0 < byte_limit < cost.bytes else self._descents[1].below(cost.bytes)
            remedy = Remedy("too_large", LIMIT, "max_request_bytes", str(size), local)
        muting = self._muting(current)
        # Another replica may have learned the limit by now, and the cache is kept only if all agree on it.
        agreed = (
            taught(
                self._plan, [*self._remembered, *current.lessons], clients.max_output(self._request.values)
            )
            != current.plan
        )
        return [*[muting] * agreed, [remedy, *muting]]

    def _lets_the_client_summarise(self, refusal: Refusal) -> bool:
        """A summary is better than a cut. But if the next request overflows too, there will be none."""
        if not self._summarises or not (
            refusal.status == 413 or refusal.search(clients.CLAUDE_CODE_SUMMARISES)
        ):
            return False
        if any(code in ("overflow", "too_large") for code in self._codes) or any(
            lesson.kind == OVERFLOW_SHOWN or is_about_size(lesson) for lesson in self._remembered
        ):
            return False
        # The summary request may open differently, and a subagent's success may come in between.
        self._book.keep(Lesson(scope, OVERFLOW_SHOWN, "once") for scope in (self._local, self._session_scope))
        self._record.notes.append("the overflow was relayed, so that the agent writes a summary")
        return True

    def _other_remedies(self, refusal: Refusal, base: _Try) -> list[list[Remedy]]:
        result = base.outcome.result
        sent = read_request(result.body, self._target.dialect, self._scope.caller)
        options = [
            [remedy]
            for remedy in remedies(refusal, sent, base.plan.profile)
            if remedy.kind != "blocks" or remedy.value
        ]
        return (
            [self._muting(base), *options] if result.ladder and refusal.search(BOUND_ELSEWHERE) else options
        )

    def _muting(self, base: _Try) -> list[Remedy]:
        """A new budget puts cuts in the past that never happened, and the reasoning since then is void."""
        if not base.plan.profile.binds_reasoning:
            return []
        return [Remedy("reasoning", MUTED, "reasoning", str(base.outcome.length), local=True)]

    def _lesson(self, remedy: Remedy) -> Lesson:
        # Sets of blocks add up, so each needs a name of its own.
        name = (
            hashlib.sha256(remedy.value.encode()).hexdigest()[:8] if remedy.kind == "blocks" else remedy.name
        )
        return Lesson(self._local if remedy.local else self._scope, remedy.kind, name, remedy.value)


def _digest(version: _Try) -> bytes:
    return hashlib.sha256(version.outcome.result.body).digest()
