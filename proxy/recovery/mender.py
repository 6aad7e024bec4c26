"""One request's way through repair, refusal and retry. The server does the sending."""

import hashlib
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from fairlead.budget.report import Unfittable
from fairlead.proxy.pipeline import Outcome, Plan, run
from fairlead.proxy.policy import Policy, Target, limits_for
from fairlead.proxy.records.record import RequestRecord
from fairlead.proxy.recovery import clients
from fairlead.proxy.recovery.budgets import Descent
from fairlead.proxy.recovery.diagnosis import BOUND_ELSEWHERE, Remedy, remedies
from fairlead.proxy.recovery.effort import in_a_thread, without_blocking
from fairlead.proxy.recovery.lessons import Lesson, LessonBook, Scope
from fairlead.proxy.recovery.memory import Memory
from fairlead.proxy.recovery.overflow import Overflow, read_byte_limit, read_overflow
from fairlead.proxy.recovery.refusal import Refusal
from fairlead.proxy.recovery.teaching import BUDGET, LIMIT, MUTED, taught
from fairlead.sanitizers.request import Request, UnreadableRequest, read_request

__all__ = ["MAX_ATTEMPTS", "Mender", "Refusal"]

MAX_ATTEMPTS = 8
# A provider that keeps giving the same answer is not going to give another.
_MAX_ALIKE = 6
_QUICK_BYTES = 512 << 10


class _Version(NamedTuple):
    """A version of the request, and the lessons beyond the remembered ones that made it."""

    lessons: tuple[Lesson, ...]
    plan: Plan
    outcome: Outcome

    def digest(self) -> bytes:
        return hashlib.sha256(self.outcome.result.body).digest()


class _Option(NamedTuple):
    code: str
    base: _Version
    remedies: list[Remedy]


class Mender:
    # Set by `first`, if the request can be read.
    _request: Request
    _plan: Plan
    _memory: Memory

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
        self._body, self._target, self._policy, self._record = body, target, policy, record
        self._route, self._caller, self._headers, self._book = route, caller, headers, lessons
        self._summarises = policy.on_overflow == "auto" and clients.is_claude_code(headers)
        self._current: _Version | None = None
        # What the last remedy was added to, and the refusal that called for it.
        self._previous: tuple[_Version, str] | None = None
        self._refused: list[bytes] = []
        self._codes: list[str] = []
        self._descents: tuple[Descent, Descent] | None = None

    async def first(self) -> bytes:
        """Raises `Unfittable` only for the operator's budget or a known limit: a learned one may be low."""
        self._record.mode = self._policy.mode
        try:
            await self._read()
            version = await self._version(())
            if version.outcome.unfittable and (unfittable := (await self._run(self._plan)).unfittable):
                self._record.tokens_in, self._record.budget = (
                    version.outcome.result.tokens_in,
                    self._plan.budget,
                )
                raise unfittable
        except Unfittable:
            raise
        except Exception as error:
            why = (
                error
                if isinstance(error, UnreadableRequest)
                else f"the pipeline failed with {type(error).__name__}"
            )
            self._record.notes.append(f"forwarded unchanged: {why}")
            return self._body
        return self._adopt(version)

    async def after(self, refusal: Refusal) -> bytes | None:
        """The next body to send, or None if no other would fare better."""
        if self._current is None or self._policy.mode == "report" or not refusal.may_be_the_history:
            return None
        try:
            return await self._choose(await self._options(refusal, self._current), refusal, self._current)
        except Exception as error:
            self._record.notes.append(f"recovery failed with {type(error).__name__}")
            return None

    def accepted(self) -> None:
        if self._current is not None and not self._target.counting:
            self._memory.succeeded(
                self._current.lessons, self._current.outcome.result, self._request.is_stateful
            )

    async def _read(self) -> None:
        target, policy, record = self._target, self._policy, self._record
        self._request = await without_blocking(
            lambda quick: read_request(
                self._body, target.dialect, self._caller, _QUICK_BYTES if quick else None
            ),
            len(self._body),
        )
        session = clients.session_of(self._headers)
        record.model = model = (target.model or self._request.model)[:200]
        record.conversation = clients.conversation_id(session, self._request.opening)
        profile, budget = limits_for(policy, target.dialect, target.provider, model)
        self._plan = Plan(profile, model, budget, policy.mode, policy.low_water, shrink=not target.counting)
        scope = Scope(self._route, model, self._caller, record.conversation)
        self._memory = Memory(self._book, scope, session, self._summarises or policy.on_overflow == "pass")

    async def _run(self, plan: Plan) -> Outcome:
        return await without_blocking(partial(run, self._request, plan), len(self._body))

    async def _version(self, lessons: tuple[Lesson, ...]) -> _Version:
        plan = self._taught(lessons)
        return _Version(lessons, plan, await self._run(plan))

    def _taught(self, lessons: tuple[Lesson, ...]) -> Plan:
        known = [*self._memory.lessons, *lessons]
        return taught(self._plan, known, clients.max_output(self._request.values)) if known else self._plan

    def _adopt(self, version: _Version) -> bytes:
        self._current, record, result = version, self._record, version.outcome.result
        record.changes, record.ladder, record.budget = result.changes, result.ladder, result.budget
        record.tokens_in, record.tokens_sent = result.tokens_in, result.tokens_sent
        record.notes.extend([line for line in dict.fromkeys(result.failures) if line not in record.notes])
        return result.body

    async def _choose(self, options: list[_Option], refusal: Refusal, current: _Version) -> bytes | None:
        """The first option that makes a body which the provider has not refused yet."""
        if options:
            self._refused.append(await in_a_thread(current.digest))
        for code, base, chosen in options:
            new = tuple(map(self._memory.lesson, chosen))
            version = await self._version((*base.lessons, *new))
            if await in_a_thread(version.digest) in self._refused:
                continue
            attempt = self._record.attempts[-1]
            attempt.refusal = code
            self._codes.append(code)
            if len(self._codes) >= MAX_ATTEMPTS or self._codes.count(code) >= _MAX_ALIKE:
                return None
            attempt.lessons, self._previous = list(map(str, new)), (base, refusal.text)
            return self._adopt(version)
        return None

    async def _options(self, refusal: Refusal, current: _Version) -> list[_Option]:
        if overflow := read_overflow(refusal, clients.max_output(self._request.values)):
            return await self._smaller("overflow", refusal, current, overflow)
        if (byte_limit := read_byte_limit(refusal)) is not None:
            return await self._smaller("too_large", refusal, current, byte_limit)
        # A remedy that made no difference is taken back, if there is another to try in its place.
        undone = [self._previous[0]] if self._previous and self._previous[1] == refusal.text else []
        return await in_a_thread(
            lambda: [each for base in (*undone, current) for each in self._mended(refusal, base)]
        )

    def _mended(self, refusal: Refusal, base: _Version) -> list[_Option]:
        sent = read_request(base.outcome.result.body, self._target.dialect, self._caller)
        options = [_Option(each.code, base, [each]) for each in remedies(refusal, sent, base.plan.profile)]
        return (
            [_Option("reasoning", base, _muting(base)), *options]
            if refusal.search(BOUND_ELSEWHERE)
            else options
        )

    async def _smaller(
        self, code: str, refusal: Refusal, current: _Version, limit: Overflow | int
    ) -> list[_Option]:
        self._record.attempts[-1].refusal = code
        if self._target.counting or self._policy.on_overflow == "pass" or self._policy.mode != "enforce":
            return []
        await self._memory.refresh()
        if self._descents is None:
            # A summary is better than a cut. But if the next request overflows too, there will be none.
            if self._summarises and clients.answers_with_a_summary(refusal) and self._memory.show_overflow():
                self._record.notes.append("the overflow was relayed, so that the agent writes a summary")
                return []
            self._descents = (
                Descent(0 if self._request.is_stateful else self._memory.largest_accepted),
                Descent(),
            )
        (for_tokens, for_bytes), cost = self._descents, current.outcome.cost
        if not isinstance(limit, Overflow):
            size = limit if 0 < limit < cost.bytes else for_bytes.below(cost.bytes)
            remedy = Remedy(code, LIMIT, "max_request_bytes", str(size))
        elif (budget := for_tokens.budget(limit, cost.tokens)) is not None:
            remedy = Remedy(code, BUDGET, str(limit.output or 0), str(budget))
        else:
            return []
        # Another replica may have learned the limit by now, and the cache is kept only if all agree on it.
        agreed = (
            [_Option(code, current, _muting(current))]
            if self._taught(current.lessons) != current.plan
            else []
        )
        return [*agreed, _Option(code, current, [remedy, *_muting(current)])]


def _muting(base: _Version) -> list[Remedy]:
    """A new budget puts cuts in the past that never happened, and the reasoning since then is void."""
    if not base.plan.profile.binds_reasoning:
        return []
    return [Remedy("reasoning", MUTED, "reasoning", str(base.outcome.length), local=True)]
