"""Runs the ladder for one request: prices from the cache, a plan on those numbers, and one pass of edits."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple, TypeVar

from fairlead.budget.cost import Cost, total
from fairlead.budget.draft import Draft, Dropped
from fairlead.budget.fit import Fit, fit, fold
from fairlead.budget.history import History
from fairlead.budget.meter import Meter
from fairlead.budget.prices import Price, price_of
from fairlead.budget.rungs import make_cuts
from fairlead.budget.speakers import recall_tool_in
from fairlead.proxy.engine.plan import Setup
from fairlead.proxy.engine.request import Request
from fairlead.proxy.engine.rewriting import Rewriter
from fairlead.proxy.engine.workspace import Workspace
from fairlead.sanitizers.apis.reader import around_marks
from fairlead.sanitizers.jsonio import to_text
from fairlead.sanitizers.model import billable, notes
from fairlead.sanitizers.model.changes import Change, Original
from fairlead.sanitizers.model.fields import Field
from fairlead.sanitizers.model.message import Message
from fairlead.sanitizers.model.parts import Origin

T = TypeVar("T")

# Planning for one message takes about as long as reading this many bytes.
_PLANNING_BYTES = 500
# Text seldom takes more bytes than this for a token.
_BYTES_A_TOKEN = 4


class Shrunk(NamedTuple):
    fit: Fit
    # None if the history goes as it is.
    messages: list[Message] | None = None
    changes: Sequence[Change] = ()


class Shrinker:
    """It is also the planner's `Lookups`."""

    def __init__(self, request: Request, space: Workspace, rewriter: Rewriter, setup: Setup) -> None:
        self._request, self._space, self._rewriter, self._setup = request, space, rewriter, setup

    def shrink(self, messages: list[Message], fields: dict[str, Field], void_before: int) -> Shrunk:
        preamble, settings = self._preamble(fields), self._setup.settings
        if self._is_likely_to_fit() and not void_before:
            whole = total(self._costs(messages)) + preamble
            if not whole.exceeds(settings.limits):
                return Shrunk(Fit(whole, whole))
        history = History(messages, self._prices(messages), self, self._recall_tool(fields))
        plan = fit(history, preamble, settings, void_before, self._fold)
        if plan.draft is None:
            return Shrunk(plan)
        kept, changes = self._carry_out(plan.draft, messages[plan.lead :])
        return Shrunk(plan, messages[: plan.lead] + kept, changes) if changes else Shrunk(plan)

    def measure(self, messages: Sequence[Message]) -> None:
        """Caches what `shrink` is likely to ask about these messages."""
        (self._costs if self._is_likely_to_fit() else self._prices)(messages)

    def _is_likely_to_fit(self) -> bool:
        """Most requests fit, and need no prices for their cuts. A wrong guess only costs time."""
        limits = self._setup.settings.limits
        return len(self._request.source.data) <= min(limits.bytes, limits.tokens * _BYTES_A_TOKEN)

    def _costs(self, messages: Sequence[Message]) -> list[Cost]:
        return self._for_each(messages, self._setup.costs_salt, Meter.message)

    def _prices(self, messages: Sequence[Message]) -> list[Price]:
        return self._for_each(messages, self._setup.prices_salt, price_of)

    def _for_each(
        self, messages: Sequence[Message], salt: int, work: Callable[[Meter, Message], T]
    ) -> list[T]:
        meter, key_of = self._setup.settings.meter, self._rewriter.key_of
        keys = [message.key or key_of(message) for message in messages]
        return self._space.memo_all(salt, keys, lambda index: work(meter, messages[index].opened_once()))

    def read(self, work: Callable[..., T], messages: list[Message], *args: Hashable) -> T:
        key = work.__name__, args, self._setup.prices_salt, _key_of_all(messages)
        return self._space.memo(key, lambda: work(*[message.opened_once() for message in messages], *args))

    def ref_of(self, messages: list[Message]) -> str:
        return self._original(messages).ref

    def _preamble(self, fields: dict[str, Field]) -> Cost:
        meter = self._setup.settings.meter
        named = [name for name in self._request.dialect.preamble_keys if name in fields]
        tokens = [self._rewriter.of_field(fields[name], name, partial(meter.field, name)) for name in named]
        size = sum([len(name) + len(field.raw) + 4 for name, field in fields.items()])
        return Cost(meter.framing.request + sum(tokens), size + 16)

    def _recall_tool(self, fields: dict[str, Field]) -> str:
        return "".join(
            self._rewriter.of_field(fields[name], "recall tool", lambda tools: recall_tool_in(to_text(tools)))
            for name in billable.TOOL_FIELDS
            if name in fields
        )

    def _fold(self, history: History, fixed: Cost) -> Draft:
        """Resumes from the newest checkpoint of the very messages that this history starts with."""
        space, keys = self._space, [message.key for message in history.messages]
        start = hash((self._setup.cuts_salt, space.hash(history.recall_tool.encode()), *fixed))
        # Python's hash of a tuple of numbers is the same in every process, and these numbers are secret.
        names = list(accumulate(keys, lambda name, key: hash((name, key)), initial=start))
        ends = filter(history.ends_a_request, range(len(keys), 0, -1))
        resume: Draft | None = next(filter(None, (space.peek(("cut", names[end])) for end in ends)), None)
        space.charge((len(keys) - (resume.end if resume else 0)) * _PLANNING_BYTES)
        draft, checkpoints = fold(history, fixed, self._setup.settings, resume)
        for checkpoint in checkpoints:
            space.keep(("cut", names[checkpoint.end]), checkpoint)
        return draft

    def _carry_out(self, draft: Draft, messages: list[Message]) -> tuple[list[Message], list[Change]]:
        """Returns the messages that the plan keeps, each edited once, and the changes: drops, then edits."""
        markers, runs = draft.notes.markers, sorted(draft.dropped)
        # The last drop shows all that stands in the place of what was dropped.
        shown = "\n".join([marker.text for marker in markers.values()])
        changes = [self._drop(run, messages, shown if run is runs[-1] else "") for run in runs]
        cut = {place: planned.cuts for place, planned in draft.kept.items() if planned.cuts}
        edits = self._rewriter.all_rewritten(
            [(messages[place], cuts, partial(make_cuts, cuts=cuts)) for place, cuts in cut.items()]
        )
        kept: list[Message] = []
        for place in sorted(draft.kept.keys() | markers.keys()):
            if marker := markers.get(place):
                text = notes.made(marker.text).with_mark(marker.cache_mark)
                kept.append(Message.of("user", [text], Origin(messages[max(place - 1, 0)].facts.path)))
            if place in cut:
                done = next(edits)
                for message in done.messages:
                    message.close()
                kept += done.messages
                changes += done.changes
            elif place in draft.kept:
                kept.append(messages[place])
        moves_systems = draft.dropped and self._setup.settings.system_before_reply
        return _systems_before_replies(kept) if moves_systems else kept, changes

    def _drop(self, run: Dropped, messages: list[Message], shown: str) -> Change:
        gone = messages[run.start : run.stop]

        def change() -> Change:
            path, reason = gone[0].facts.path, f"{len(gone)} old message{'' if len(gone) == 1 else 's'}"
            return self._original(gone).change(run.rung, "dropped", True, path, reason, len(shown), shown)

        return self._space.memo((run.rung, _key_of_all(gone), shown), change)

    def _original(self, messages: list[Message]) -> Original:
        """Returns the agent's own messages that these were made from, less their cache marks."""

        def measure() -> Original:
            marks = Counter[int]()
            for facts in (message.facts for message in messages if message.facts.is_the_agents):
                marks[int(facts.path.rpartition(".")[2])] += facts.marks
            raws = {index: self._request.source.raw(index) for index in marks}
            self._space.charge(sum(map(len, raws.values())) / 16)
            return Original.of_messages([(at, raw, around_marks(raw, marks[at])) for at, raw in raws.items()])

        return self._space.memo(("dropped", _key_of_all(messages)), measure)


def _key_of_all(messages: list[Message]) -> int:
    return hash(tuple([message.key for message in messages]))


def _systems_before_replies(messages: list[Message]) -> list[Message]:
    """A system message whose reply is gone waits for the next one."""
    placed: list[Message] = []
    waiting: list[Message] = []
    for message in messages:
        if message.role == "system":
            waiting.append(message)
            continue
        if message.role == "assistant":
            placed += waiting
            waiting = []
        placed.append(message)
    return placed + waiting
