"""Runs the ladder for one request: prices from the cache, a plan on those numbers, and one pass of edits."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from fairlead.budget.cost import Cost, total
from fairlead.budget.draft import Draft, Dropped
from fairlead.budget.fit import Fit, fit
from fairlead.budget.fold import Checkpoint, Folded, fold
from fairlead.budget.history import History
from fairlead.budget.markers import Marker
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
        preamble, settings = self.preamble(fields), self._setup.settings
        if self._is_likely_to_fit() and not void_before:
            whole = total(self._costs(messages)).plus(preamble)
            if not whole.exceeds(settings.limits):
                return Shrunk(Fit(whole, whole))
        prices = self.prices(messages)
        folding = partial(self._fold, fields, prices)
        plan = fit(messages, prices, preamble, settings, void_before, folding, self)
        if plan.draft is None:
            return Shrunk(plan)
        kept, changes = self._carry_out(plan.draft, plan.markers, messages[plan.lead :])
        return Shrunk(plan, messages[: plan.lead] + kept, changes) if changes else Shrunk(plan)

    def measure(self, messages: Sequence[Message]) -> None:
        """Caches what `shrink` is likely to ask about these messages."""
        (self._costs if self._is_likely_to_fit() else self.prices)(messages)

    def _is_likely_to_fit(self) -> bool:
        """Most requests fit, and need no prices for their cuts. A wrong guess only costs time."""
        limits = self._setup.settings.limits
        return len(self._request.source.data) <= min(limits.bytes, limits.tokens * _BYTES_A_TOKEN)

    def _costs(self, messages: Sequence[Message]) -> list[Cost]:
        meter, key_of = self._setup.settings.meter, self._rewriter.key_of

        def cost_of(index: int) -> Cost:
            message = messages[index].opened_once()
            return meter.message(message, map(meter.part, message.parts))

        keys = [message.key or key_of(message) for message in messages]
        return self._space.memo_all(self._setup.costs_salt, keys, cost_of)

    def prices(self, messages: Sequence[Message]) -> list[Price]:
        meter, key_of = self._setup.settings.meter, self._rewriter.key_of
        keys = [message.key or key_of(message) for message in messages]
        return self._space.memo_all(
            self._setup.prices_salt, keys, lambda index: price_of(messages[index].opened_once(), meter)
        )

    def remember(self, name: Hashable, work: Callable[..., T], messages: Sequence[Message]) -> T:
        key = name, self._setup.prices_salt, *[message.key for message in messages]
        return self._space.memo(key, lambda: work(*[message.opened_once() for message in messages]))

    def ref_of(self, messages: list[Message]) -> str:
        return self._original(messages).ref

    def preamble(self, fields: dict[str, Field]) -> Cost:
        meter = self._setup.settings.meter
        named = [name for name in self._request.dialect.preamble_keys if name in fields]
        tokens = [self._rewriter.of_field(fields[name], name, partial(meter.field, name)) for name in named]
        size = sum([len(name) + len(field.raw) + 4 for name, field in fields.items()])
        return Cost(meter.framing.request + sum(tokens), size + 16)

    def _fold(self, fields: dict[str, Field], prices: list[Price], history: History, fixed: Cost) -> Folded:
        """Resumes from the newest checkpoint of the very messages that this history starts with."""
        space, keys = self._space, [message.key for message in history.messages]
        recall_tool = "".join(
            self._rewriter.of_field(fields[name], "recall tool", lambda tools: recall_tool_in(to_text(tools)))
            for name in billable.TOOL_FIELDS
            if name in fields
        )
        # The system messages that open a request are not in `history`, and may announce the tool.
        for price in prices[: len(prices) - len(keys)]:
            recall_tool = recall_tool or price.recall_tool
        start = hash((self._setup.cuts_salt, space.hash(recall_tool.encode()), *fixed))
        # Python's hash of a tuple of numbers is the same in every process, and these numbers are secret.
        names = list(accumulate(keys, lambda name, key: hash((name, key)), initial=start))
        ends = filter(history.ends_a_request, range(len(keys), 0, -1))
        resume: Checkpoint | None = next(
            filter(None, (space.peek(("cut", names[end])) for end in ends)), None
        )
        space.charge((len(keys) - (resume.draft.end if resume else 0)) * _PLANNING_BYTES)
        folded = fold(
            history, fixed, dataclasses.replace(self._setup.settings, recall_tool=recall_tool), resume
        )
        for checkpoint in folded.checkpoints:
            space.keep(("cut", names[checkpoint.draft.end]), checkpoint)
        return folded

    def _carry_out(
        self, draft: Draft, markers: dict[int, Marker], messages: list[Message]
    ) -> tuple[list[Message], list[Change]]:
        """Returns the messages that the plan keeps, each edited once, and the changes: drops, then edits."""
        changes = self._drops(sorted(draft.dropped), list(markers.values()), messages)
        cut = {place: planned.cuts for place, planned in draft.kept.items() if planned.cuts}
        edits = self._rewriter.all_rewritten(
            [(messages[place], cuts, partial(make_cuts, cuts=cuts)) for place, cuts in cut.items()]
        )
        kept: list[Message] = []
        for place in sorted(draft.kept.keys() | markers.keys()) if markers else draft.kept:
            if marker := markers.get(place):
                text = notes.made(marker.text).with_mark(marker.cache_mark)
                kept.append(Message("user", [text], Origin(messages[max(place - 1, 0)].facts.path)))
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

    def _drops(self, runs: list[Dropped], markers: list[Marker], messages: list[Message]) -> list[Change]:
        """The last change shows all that stands in the place of what was dropped."""
        changes = []
        for run in runs:
            gone = messages[run.start : run.stop]
            shown = "\n".join([marker.text for marker in markers]) if run is runs[-1] else ""
            original, path = self._original(gone), gone[0].facts.path
            reason = f"{len(gone)} old message{'' if len(gone) == 1 else 's'}"
            make = partial(original.change, run.rung, "dropped", True, path, reason, len(shown), shown)
            change = self._space.memo(("drop", self._space.seed, original.hash, run.rung, path, shown), make)
            # The same original may lie elsewhere in another request.
            changes.append(replace(change, pieces=original.pieces))
        return changes

    def _original(self, messages: list[Message]) -> Original:
        """Returns the agent's own messages that these were made from, less their cache marks."""

        def measure() -> Original:
            marks = Counter[int]()
            for facts in (message.facts for message in messages if message.facts.is_the_agents):
                marks[int(facts.path.rpartition(".")[2])] += facts.marks
            raws = {index: self._request.source.raw(index) for index in marks}
            self._space.charge(sum(map(len, raws.values())) / 16)
            return Original.of_messages([(at, raw, around_marks(raw, marks[at])) for at, raw in raws.items()])

        return self._space.memo(("dropped", hash(tuple([message.key for message in messages]))), measure)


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
