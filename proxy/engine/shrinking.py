"""Runs the ladder for one request: prices from the cache, a plan on those numbers, and one pass of edits."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from fairlead.budget.cost import Cost
from fairlead.budget.draft import Draft, Entry
from fairlead.budget.dropping import marker_message
from fairlead.budget.editing import make_cuts
from fairlead.budget.fit import Fit, fit
from fairlead.budget.fold import Checkpoint, Folded, fold
from fairlead.budget.history import History
from fairlead.budget.prices import Price, price_of
from fairlead.budget.rungs import DROP_TURNS
from fairlead.proxy.engine.plan import Setup
from fairlead.proxy.engine.reading import MESSAGE_WORK
from fairlead.proxy.engine.request import Request
from fairlead.proxy.engine.rewriting import Rewriter
from fairlead.proxy.engine.workspace import Portable, Workspace
from fairlead.sanitizers.apis.marks import around_marks
from fairlead.sanitizers.jsonio import encode
from fairlead.sanitizers.model.changes import Change, Original
from fairlead.sanitizers.model.fields import Field
from fairlead.sanitizers.model.message import Message

T = TypeVar("T")

# Roughly what these take in memory.
_PRICE_BYTES, _CUT_BYTES, _ENTRY_BYTES, _DROPPED_BYTES = 300, 300, 300, 200


class _Priced(Portable, frozen=True):
    price: Price


class _Remembered(Portable, frozen=True):
    value: Any


class _Resumable(Portable, frozen=True):
    checkpoint: Checkpoint


class _Dropped(Portable, frozen=True):
    original: Original
    change: Change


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
        plan = fit(
            messages,
            self.prices(messages),
            self.preamble(fields),
            self._setup.settings,
            void_before,
            self._fold,
            self,
        )
        if plan.draft is None:
            return Shrunk(plan)
        kept, changes = self._carry_out(plan.draft, messages[plan.lead :])
        return Shrunk(plan, messages[: plan.lead] + kept, changes) if changes else Shrunk(plan)

    def prices(self, messages: Sequence[Message]) -> list[Price]:
        salt, key_of = self._setup.prices_salt, self._rewriter.key_of
        keys = [(message.key or key_of(message)) ^ salt for message in messages]
        known = self._space.get_all(keys)
        return [each.price if each else self._price(messages[at], keys[at]) for at, each in enumerate(known)]

    def _price(self, message: Message, key: int) -> Price:
        self._space.spend(MESSAGE_WORK / 4)
        price = price_of(message.opened_once(), self._setup.settings.meter)
        uses = sum([_CUT_BYTES + 2 * len(encode(use)) for use in price.uses if use])
        self._space.put(key, _Priced(price), _PRICE_BYTES + _CUT_BYTES * len(price.cuts) + uses)
        return price

    def remember(self, name: Hashable, work: Callable[..., T], messages: Sequence[Message]) -> T:
        key = name, self._setup.prices_salt, *[message.key for message in messages]
        if (known := self._space.get(key)) is None:
            opened = [message.opened_once() for message in messages]
            self._space.spend(sum(message.size for message in opened) / 4)
            known = _Remembered(work(*opened))
            self._space.put(key, known, 2 * _PRICE_BYTES + 2 * len(encode(known.value)))
        value: T = known.value
        return value

    def ref_of(self, messages: list[Message]) -> str:
        return self._dropped(messages).original.ref

    def preamble(self, fields: dict[str, Field]) -> Cost:
        meter = self._setup.settings.meter
        named = [name for name in self._request.dialect.preamble_keys if name in fields]
        tokens = [self._rewriter.of_field(fields[name], name, partial(meter.field, name)) for name in named]
        size = sum([len(name) + len(field.raw) + 4 for name, field in fields.items()])
        return Cost(meter.framing.request + sum(tokens), size + 16)

    def _fold(self, history: History, fixed: Cost) -> Folded:
        """Resumes from the newest checkpoint of the very messages that this history starts with."""
        space, keys = self._space, [message.key for message in history.messages]
        start = hash((self._setup.cuts_salt, space.seed, *fixed))
        # Python's hash of a tuple of numbers is the same in every process, and these numbers are secret.
        names = list(accumulate(keys, lambda name, key: hash((name, key)), initial=start))
        ends = filter(history.ends_a_request, range(len(keys), 0, -1))
        known = next(filter(None, (space.get(("cut", names[end])) for end in ends)), None)
        resume: Checkpoint | None = known and known.checkpoint
        space.spend((len(keys) - (resume.end if resume else 0)) * MESSAGE_WORK / 8)
        folded = fold(history, fixed, self._setup.settings, resume)
        for each in folded.checkpoints:
            weight = _ENTRY_BYTES * len(each.draft.entries) + _DROPPED_BYTES * len(each.draft.dropped)
            weight += sum(2 * entry.cost.bytes for entry in (each.draft.digest or {}).values())
            space.put(("cut", names[each.end]), _Resumable(each), weight + 40 * each.end)
        return folded

    def _carry_out(self, draft: Draft, messages: list[Message]) -> tuple[list[Message], list[Change]]:
        """The messages that the plan keeps, each edited once, and the changes in the order of the history."""
        kept: list[Message] = []
        drops = [self._dropped([messages[place] for place in places]) for places in draft.dropped]
        changes = [each.change for each in drops]
        cut = [entry for entry in draft.entries if entry.cuts]
        jobs = [(messages[each.place], each.cuts, partial(make_cuts, cuts=each.cuts)) for each in cut]
        edits = self._rewriter.all_rewritten(jobs)
        for entry in draft.entries:
            message = messages[entry.place]
            if entry.marker:
                kept.append(marker_message(entry.marker, message.facts.path))
            elif entry.cuts:
                done = next(edits)
                for each in done.messages:
                    each.close()
                kept += done.messages
                changes += done.changes
            else:
                kept.append(message)
        if markers := [entry for entry in draft.entries if entry.marker and drops]:
            changes[len(drops) - 1] = self._showing(drops[-1], markers)
        return kept, changes

    def _showing(self, drop: _Dropped, markers: list[Entry]) -> Change:
        """The newest drop's change shows what stands in the place of them all."""
        texts, last = [entry.marker.text for entry in markers if entry.marker], drop.change
        change: Change | None = self._space.get(key := ("shown", self._space.seed, last.id, *texts))
        if change is None:
            shown, size = "\n".join(texts), sum(entry.cost.bytes for entry in markers)
            change = drop.original.change(DROP_TURNS, "dropped", True, last.path, last.reason, size, shown)
            self._space.put(key, change, 1000 + 2 * size)
        # The same original may lie elsewhere in another request.
        return replace(change, pieces=last.pieces)

    def _dropped(self, messages: list[Message]) -> _Dropped:
        known: _Dropped | None = self._space.get(
            key := ("drop", hash(tuple([each.key for each in messages])))
        )
        if known is None:
            marks, raws = Counter[int](), []
            for facts in (each.facts for each in messages if each.facts.is_the_agents):
                marks[int(facts.path.rpartition(".")[2])] += facts.marks
            for index in marks:
                self._space.spend(len(raw := self._request.source.raw(index)) / 16)
                raws.append((index, raw, around_marks(raw, marks[index])))
            original = Original.of_messages(raws)
            reason = f"{len(messages)} old message{'s' * (len(messages) != 1)}"
            known = _Dropped(
                original, original.change(DROP_TURNS, "dropped", True, messages[0].facts.path, reason)
            )
            self._space.put(key, known, 1000 + 150 * len(messages))
        return known
