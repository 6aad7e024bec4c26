"""A request on its way to the provider, in each version that lessons and remedies make of it."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import xxhash
from msgspec import structs

from fairlead.proxy.engine.outcome import BodyEdits, Outcome
from fairlead.proxy.engine.pipeline import Pipeline, repair_and_summarise, summarise_only
from fairlead.proxy.engine.placement import Placement
from fairlead.proxy.engine.plan import Plan
from fairlead.proxy.engine.summary import RequestSummary
from fairlead.proxy.lessons.book import LessonBook, RequestLessons, Scope, conversation_id, session_of
from fairlead.proxy.lessons.remedy import Budget, Remedy
from fairlead.proxy.policy import Policy, Target
from fairlead.proxy.records.record import WOULD_NOT_FIT, Attempt, RequestRecord
from fairlead.sanitizers.model.changes import Change

T = TypeVar("T")


class Version(NamedTuple):
    """One version of the request, and the remedies beyond its lessons that made it."""

    remedies: tuple[Remedy, ...]
    plan: Plan
    outcome: Outcome
    # The very object that came in, if nothing was changed.
    body: bytes

    @property
    def digest(self) -> int:
        return xxhash.xxh3_128_intdigest(self.body)

    @property
    def edits(self) -> BodyEdits | None:
        """A rehearsal has another outcome's body, and so none of its edits."""
        return self.outcome.edits if self.body is self.outcome.body else None


class Outgoing:
    # `read` sets these.
    summary: RequestSummary
    lessons: RequestLessons
    _plan: Plan
    # What fits a local model's window, if that is known. It is no lesson.
    window_budget: int | None = None
    # What the operator's own plan makes of the request, once that is known.
    _untaught: Outcome | None

    def __init__(
        self,
        placement: Placement,
        pipeline: Pipeline,
        target: Target,
        policy: Policy,
        headers: Mapping[str, str],
        record: RequestRecord,
    ) -> None:
        """The record already has masking's changes."""
        self._maskings = record.changes
        self.target, self.policy, self.headers, self.record = target, policy, headers, record
        self._placement, self._pipeline = placement, pipeline

    @property
    def may_shrink(self) -> bool:
        """Tells whether the request may be cut to a size that the operator did not ask for."""
        return (
            self.policy.mode == "enforce" and self.policy.on_overflow != "pass" and not self.target.counting
        )

    async def read(self, book: LessonBook) -> Version:
        """Returns the version to send first.

        Raises `UnreadableRequest`. Raises `Unfittable` only for the operator's budget or a known limit, since
        a learned one may be low.
        """
        pipeline, record = self._pipeline, self.record
        both = partial(repair_and_summarise, policy=self.policy, target=self.target)
        self.summary, self._untaught = await self._placement.run(pipeline, summarise_only, both)
        self._plan = pipeline.plan_for(self.policy, self.target, self.summary.model)
        session = session_of(self.headers)
        record.model, record.conversation = self._plan.model, conversation_id(session, self.summary.opening)
        record.session = session[:200] or None
        scope = Scope(record.route, self._plan.model, record.caller, record.conversation)
        self.lessons = RequestLessons(book, scope, self.headers, self.summary)

        version = await self.version(())
        if version.outcome.unfittable and (unfittable := (await self._run(self._plan)).unfittable):
            record.tokens_in, record.budget = version.outcome.before.tokens, self._plan.budget
            # This frame holds that error, so raising it would make a cycle that holds the body.
            raise copy.copy(unfittable)
        return version

    async def version(self, remedies: Sequence[Remedy]) -> Version:
        plan = self._plan
        if self.window_budget:
            plan = Budget("0", str(self.window_budget)).apply(plan, 0)
        for remedy in (*self.lessons.remedies, *remedies):
            plan = remedy.apply(plan, self.summary.max_output)
        outcome = await self._run(plan)
        if plan.mode != self._plan.mode:
            # A remedy has taken back every edit.
            outcome = replace(outcome, changes=(), ladder=None, cost=outcome.before)
        return Version(
            tuple(remedies), plan, outcome, self._pipeline.body if outcome.body is None else outcome.body
        )

    def as_if_enforcing(self) -> "Outgoing":
        """Returns this request in `enforce` mode, with a record that nobody keeps."""
        other = copy.copy(self)
        other.policy, other._plan = replace(self.policy, mode="enforce"), replace(self._plan, mode="enforce")
        other.record = structs.replace(self.record, attempts=[Attempt()], notes=[])
        other._untaught = None
        return other

    async def inspect(self, version: Version, task: Callable[[Pipeline], T]) -> T:
        """Returns what the task finds in a version as it was sent."""
        sent = self._placement.engine.pipeline(version.body, self.target.dialect, self.record.caller)
        return await self._placement.run(sent, task)

    async def _run(self, plan: Plan) -> Outcome:
        if plan is self._plan and self._untaught:
            return self._untaught
        return await self._placement.run(self._pipeline, partial(Pipeline.run, plan=plan))

    def note_sending(self, version: Version) -> None:
        record, outcome = self.record, version.outcome
        record.changes = self._maskings + outcome.changes
        record.ladder, record.budget = outcome.ladder, version.plan.budget
        record.tokens_in = outcome.before.tokens
        record.tokens_sent = record.tokens_in if self.policy.mode == "report" else outcome.cost.tokens
        record.notes.extend([line for line in dict.fromkeys(outcome.failures) if line not in record.notes])
        if outcome.would_not_fit and WOULD_NOT_FIT not in record.notes:
            record.notes.append(WOULD_NOT_FIT)
        self.sent = version

    def with_originals(self, changes: Sequence[Change]) -> list[Change]:
        """Returns these changes of the version that was sent last, each with its original filled in."""
        return self.sent.outcome.originals.filled_in(changes, self._pipeline.body)

    def note_accepted(self, version: Version) -> None:
        if not self.target.counting:
            self.lessons.accepted(version.outcome.cost.tokens)
