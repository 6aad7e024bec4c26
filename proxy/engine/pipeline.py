"""Read, project, fit, write: the one way that the proxy, `fairlead check` and the library all go."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial

import msgspec

from fairlead.budget.cost import Cost
from fairlead.budget.fit import Fit
from fairlead.proxy.engine.outcome import MessageOffsets, Outcome
from fairlead.proxy.engine.plan import Plan, plan_for, set_up
from fairlead.proxy.engine.reading import MessageDecoder
from fairlead.proxy.engine.request import Request, read_mended, read_request
from fairlead.proxy.engine.rewriting import Rewriter
from fairlead.proxy.engine.shrinking import Shrinker
from fairlead.proxy.engine.splitting import Split, check_values, shifted, split
from fairlead.proxy.engine.summary import RequestSummary, summarise
from fairlead.proxy.engine.workspace import Workspace
from fairlead.proxy.policy import Policy, Target
from fairlead.sanitizers import bounds
from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.bounds import UnreadableRequest
from fairlead.sanitizers.jsonio import Splice, edited
from fairlead.sanitizers.media.jobs import Converter
from fairlead.sanitizers.model import notes
from fairlead.sanitizers.model.changes import SECRET_NOTE, Change
from fairlead.sanitizers.model.message import Message, Rewritten
from fairlead.sanitizers.model.parts import Text
from fairlead.sanitizers.profiles import DialectName
from fairlead.sanitizers.projector import repair_history, repair_message
from fairlead.sanitizers.rules import LONE_SURROGATE, mends_surrogates
from fairlead.sanitizers.rules.rule import Context, Surroundings

_NOTE = notes.ABOUT_PLACEHOLDERS.encode()


class Pipeline:
    """One request body, which can be run under any number of plans. It is read when it is first needed."""

    def __init__(self, body: bytes, dialect: DialectName, space: Workspace, media: Converter) -> None:
        self.body, self.dialect, self.space, self.media = body, dialect, space, media
        self._read: tuple[Request, list[Message], bytes] | None = None
        # Set once it is found, so that a worker need not find it again.
        self.known_split: Split | None = None

    def run(self, plan: Plan | Callable[[str], Plan]) -> Outcome:
        """Repairs and fits the request, or raises `UnreadableRequest`. `plan` may depend on its model."""

        def under_plan(request: Request) -> _Run:
            return _Run(self, request, plan if isinstance(plan, Plan) else plan(request.model))

        request, messages, _ = self._read or self._read_all(
            lambda request, new: under_plan(request).on_new(new)
        )
        return under_plan(request).whole(messages)

    def summary(self) -> RequestSummary:
        return summarise(*(self._read or self._read_all()), self.space)

    def view(self) -> tuple[Request, list[Message]]:
        """Returns the request as the agent sent it."""
        return (self._read or self._read_all())[:2]

    def split(self) -> Split:
        """Finds where the body's fields and messages lie. Raises as `read_request` does."""
        if self.known_split is None:
            check_values(self.body, self.space)
            self.known_split = split(self.body, APIS[self.dialect].dialect.history_key, self.space)
        return self.known_split

    def edited(self, edits: Sequence[Splice]) -> "Pipeline":
        """Returns the pipeline of this body with these stretches of its strings replaced."""
        if not edits:
            return self
        other = Pipeline(edited(self.body, edits), self.dialect, self.space, self.media)
        other.known_split = self.known_split and shifted(self.known_split, other.body, edits, self.space)
        return other

    def plan_for(self, policy: Policy, target: Target, model: str) -> Plan:
        return self.space.memo(
            (policy, target, model), partial(plan_for, policy, target, model), portable=False
        )

    def _read_all(
        self, on_new: Callable[[Request, list[Message]], None] | None = None
    ) -> tuple[Request, list[Message], bytes]:
        def with_messages(request: Request) -> tuple[Request, list[Message], bytes]:
            return request, *MessageDecoder(request, self.space).all_messages(
                on_new and partial(on_new, request)
            )

        dialect = APIS[self.dialect].dialect
        try:
            try:
                self._read = with_messages(read_request(self.split(), dialect, self.space))
            except (msgspec.DecodeError, UnicodeDecodeError):
                if (mended := read_mended(self.body, dialect, self.space)) is None:
                    raise
                self._read = with_messages(mended)
        except msgspec.ValidationError:
            raise UnreadableRequest("the body is not a JSON object") from None
        except msgspec.DecodeError as error:
            raise UnreadableRequest(f"the body is not valid JSON: {error}") from None
        except UnicodeDecodeError:
            raise UnreadableRequest("the body is not valid UTF-8") from None
        except RecursionError:
            raise bounds.too_deep() from None
        return self._read


class _Run:
    """One request under one plan."""

    def __init__(self, pipeline: Pipeline, request: Request, plan: Plan) -> None:
        space, dialect = pipeline.space, pipeline.dialect
        setup = space.memo((dialect, plan), partial(set_up, dialect, plan), portable=False)
        self._body, self._request, self._plan, self._rules = pipeline.body, request, plan, setup.rules
        self._media, self._space = pipeline.media, space
        self._repair = partial(repair_message, in_force=setup.rules, media=self._media)
        self._rewriter = Rewriter(request, space, setup.rules_salt)
        self._shrinker = Shrinker(request, space, self._rewriter, setup)

    def on_new(self, messages: list[Message]) -> None:
        """Caches all that `whole` needs of these, so that a large body is never open all at once."""
        with contextlib.suppress(Exception):  # It will fail again in `whole`, which says so.
            self._shrinker.measure(self._rewriter.each(messages, self._repair).messages)

    def whole(self, messages: list[Message]) -> Outcome:
        request, plan, rules = self._request, self._plan, self._rules
        if request.mended and LONE_SURROGATE in rules.profile.rules_off:
            raise UnreadableRequest("the body has a lone surrogate, and the rule that mends it is off")
        where = Surroundings(request.dialect, rules.profile, self._media)
        context = Context(where, self._rewriter, request.fields, request.is_stateful, rules.lossless)

        one_by_one = self._rewriter.each(messages, self._repair)
        context.messages += one_by_one.messages
        context.changes += one_by_one.changes
        context.failures += one_by_one.failures
        repair_history(rules.for_history, context)
        length = len(context.messages)
        fit = self._shrink(context)
        repair_history(rules.final, context)

        # Where half a character waits for a refusal, it is still mended if the body is written anew anyway.
        changes: tuple[Change, ...] = ()
        if context.changes or mends_surrogates(plan.profile):
            changes = (*self._half_characters(), *context.changes)
        source, body, edits = request.source, None, None
        if changes and plan.mode != "report":
            body, edits = request.write(context.messages, context.fields)
        return Outcome(
            body,
            edits,
            changes,
            MessageOffsets(
                None if source.data is self._body else source.data, source.offset, source.starts, source.ends
            ),
            fit.report,
            fit.before,
            fit.after,
            length,
            tuple(context.failures),
            fit.unfittable if plan.mode == "enforce" else None,
            fit.unfittable is not None and plan.mode == "report",
            {} if plan.mode == "report" else context.aliases,
        )

    def _shrink(self, context: Context) -> Fit:
        """Runs the ladder, and mends what its cuts broke."""
        void_before = 0 if context.lossless else self._plan.void_before
        try:
            shrunk = self._shrinker.shrink(context.messages, context.fields, void_before)
        except Exception as error:
            cause = type(error).__name__
            context.failures.append(f"the ladder failed with {cause}, and its edits were discarded")
            return Fit(Cost(), Cost())
        if shrunk.messages is not None:
            context.messages = shrunk.messages
            context.changes += shrunk.changes
            repair_history(self._rules.after_a_shrink, context)
            if _NOTE in self._body:
                self._explain_placeholders(context)
        return shrunk.fit

    def _explain_placeholders(self, context: Context) -> None:
        """Explains placeholders again beside the first that is left, if the ladder cut masking's note."""
        messages = context.messages
        keys = list(map(self._rewriter.key_of, messages))
        has_it = self._space.memo_all(self._space.hash(_NOTE), keys, lambda at: _has_the_note(messages[at]))
        if any(has_it) or any(_NOTE in bytes(field.raw) for field in self._request.fields.values()):
            return
        for index, message in enumerate(messages):
            explained = self._rewriter.rewritten(message, SECRET_NOTE, _explained)
            if explained.changes:
                context.changes += explained.changes
                context.messages = [*messages[:index], *explained.messages, *messages[index + 1 :]]
                return

    def _half_characters(self) -> list[Change]:
        return [
            origin.original.change(
                LONE_SURROGATE, "repaired", False, origin.path, "half of a character", origin.original.size
            )
            for origin in self._request.mended
        ]


def summarise_only(pipeline: Pipeline) -> tuple[RequestSummary, Outcome | None]:
    """Only reads the request, since on the loop the plan is known once the lessons are looked up."""
    return pipeline.summary(), None


def repair_and_summarise(
    pipeline: Pipeline, policy: Policy, target: Target
) -> tuple[RequestSummary, Outcome | None]:
    """Also runs the operator's plan. A worker knows no lessons, but most requests have none."""
    outcome = pipeline.run(partial(pipeline.plan_for, policy, target))
    return pipeline.summary(), outcome


def _has_the_note(message: Message) -> bool:
    parts = message.opened_once().leaves()
    return any(isinstance(part, Text) and notes.ABOUT_PLACEHOLDERS in part.text for part in parts)


def _explained(message: Message) -> Rewritten:
    for part in message.leaves() if message.role != "assistant" else ():
        if isinstance(part, Text) and "FLSECRET_" in part.text:
            noted = part.edit(text=f"{part.text}\n\n{notes.ABOUT_PLACEHOLDERS}")
            return Rewritten(
                [message.replacing({part: noted})], [notes.about_placeholders_at(part.origin.path)]
            )
    return Rewritten([message])
