"""A history as the planner sees it: each message's price, and the timeline of what has happened in it.

A timeline knows only the messages that it was advanced over, so a cut never depends on what came after it.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Literal, NamedTuple, Protocol, TypeVar

from fairlead.budget.cost import UNLIMITED
from fairlead.budget.prices import Output, Price
from fairlead.budget.speakers import Says
from fairlead.budget.tools import Does, Use
from fairlead.sanitizers.model.message import Has, Message

T = TypeVar("T")

# In a `Leaf`, the whole message, which is lost only if it is dropped.
WHOLE = -1
# A prompt of more tokens than this is mostly pasted.
LONG_PROMPT = 600
_NOT_AWAITED = 0
_UNKNOWN_TOOL = Use("other")


class Leaf(NamedTuple):
    """Names one part of a history: its message's place, and its index among the leaves there."""

    place: int
    leaf: int


class Lookups(Protocol):
    """How the planner gets the few things that prices don't tell."""

    def read(self, work: Callable[..., T], messages: list[Message], *args: Hashable) -> T:
        """Returns `work(*messages, *args)`, which is remembered under the function's name."""

    def ref_of(self, messages: list[Message]) -> str:
        """Returns the ref under which these are kept, if they are dropped together."""


@dataclass
class History:
    """A message's index here is its place."""

    messages: list[Message]
    prices: list[Price]
    lookups: Lookups
    # The name of the recall tool, if what stands before the messages offers it.
    recall_tool: str = ""

    def after(self, lead: int) -> "History":
        """Returns the history without its first `lead` messages."""
        offers = [self.recall_tool, *[price.recall_tool for price in self.prices[:lead]]]
        return History(self.messages[lead:], self.prices[lead:], self.lookups, next(filter(None, offers), ""))

    def read(self, work: Callable[..., T], place: int, *args: Hashable) -> T:
        return self.lookups.read(work, [self.messages[place]], *args)

    @cached_property
    def waits(self) -> list[int]:
        """Counts the calls that await a result, at each point between messages and at both ends."""
        asked: dict[str, int] = {}
        # Items that we don't read, such as references: one may be the call of a result that has no other.
        unread: list[int] = []
        changes = [0] * (len(self.messages) + 1)
        for index, message in enumerate(self.messages, 1):
            facts = message.facts
            for id in facts.call_ids:
                # An async call's result may be hours away, and no cut could shorten all that lies between.
                # If the call is cut, its result is kept as text.
                asked[id] = _NOT_AWAITED if id in facts.async_ids else index
            if facts.kinds & Has.UNREAD_ITEM and facts.role == "assistant":
                unread.append(index)
            for answered in facts.result_ids:
                # A result with no id goes by position, so nothing stands between it and its call.
                if answered:
                    start = asked[answered] if answered in asked else unread.pop() if unread else _NOT_AWAITED
                    asked[answered] = _NOT_AWAITED
                    if start != _NOT_AWAITED:
                        changes[start] += 1
                        changes[index] -= 1
        return list(accumulate(changes))

    def starts_a_reply(self, place: int) -> bool:
        return (
            self.messages[place].role == "assistant"
            and not self.waits[place]
            and (not place or self.messages[place - 1].role != "assistant")
        )

    def ends_a_request(self, end: int) -> bool:
        return end == len(self.messages) or self.starts_a_reply(end)

    def starts_a_turn(self, place: int) -> bool:
        """A turn never starts at results, at attachments that were moved out of them, or at our notes."""
        brings = self.prices[place].input
        if self.waits[place] or self.messages[place].facts.result_ids:
            return False
        if brings == "attachments":
            return not (place and self.messages[place - 1].facts.result_ids)
        return brings == "words"

    def is_system(self, place: int) -> bool:
        return self.messages[place].role == "system" or self.prices[place].input == "system"


@dataclass(slots=True, eq=False)
class Unit:
    """Messages that are dropped together or not at all, such as a reply's items and their results.

    A `prompt` holds words of the user's, even if only beside a result. A `reply` is the last in which the
    model said something before the next turn. Those two are the dialogue, and the rest of a turn is steps.
    """

    kind: Literal["prompt", "reply", "step", "system"]
    # The first of its places.
    start: int
    places: list[int]


class Answer(NamedTuple):
    """A result, with what its call did."""

    at: Leaf
    output: Output
    use: Use
    # The call's place, and its index among the calls there.
    call: Leaf


def file_name(path: str) -> str:
    """An agent may read a file by a relative path and edit it by an absolute one, so ranks go by its name."""
    return path.rpartition("/")[2]


def answers_in(history: History) -> Iterator[list[Answer]]:
    """Yields each message's results with their calls: matched by id, or in order where the API has no ids."""
    waiting: defaultdict[str, deque[tuple[Use, Leaf]]] = defaultdict(deque)
    for place, message in enumerate(history.messages):
        facts, price, answers = message.facts, history.prices[place], []
        for call, use in enumerate(price.uses):
            if use or not facts.call_ids[call]:
                waiting[facts.call_ids[call]].append((use or _UNKNOWN_TOOL, Leaf(place, call)))
        for index, output in enumerate(price.outputs):
            calls = waiting.get(facts.result_ids[index] or "")
            if calls or output.quoted:
                at = Leaf(place, output.leaf)
                answers.append(Answer(at, output, *(calls.popleft() if calls else (_UNKNOWN_TOOL, at))))
        yield answers


class Timeline:
    """Follows a history as it grows: its turns and steps, the agent's files and plans, and who said what."""

    def __init__(self, history: History) -> None:
        self.history, self._answers = history, answers_in(history)
        self.end = 0
        # The unit of each place, and the places where turns start.
        self.units: list[Unit] = []
        self.turns: list[int] = []
        self.first_reply = UNLIMITED
        # Where the newest exchange starts: the last reply and its results, or the last turn if that has none.
        self.newest = 0
        # The reply that the newest prompt answers, and that prompt.
        self.question_and_prompt: list[Unit] = []
        # The unit that takes the next result, and the last in which the model spoke, if there is one.
        self._open: Unit | None = None
        self._talk: list[Unit] = []

        self.recall_tool = ""
        # The newest summary that was declared as one and the newest that was asked for, by their bits.
        self.summaries: dict[int, int] = {}
        self._awaits_summary = False
        self.long_prompts: list[int] = []
        self.instructions: list[int] = []
        self.digests: list[int] = []
        # The place of each subagent's report, with its result unless it came as a message.
        self.reports: list[tuple[int, Answer | None]] = []
        # The results that pass on something as said by the user.
        self.quotes: list[Answer] = []
        # These are in the order of their last use. A file has the count of its calls that have not failed.
        self.skills: dict[str, Answer] = {}
        self.edited: dict[str, int] = {}
        self.read: dict[str, int] = {}
        # By `file_name`: the place of the last call on such a file, and which were edited.
        self.last_touched: dict[str, int] = {}
        self.edited_names: set[str] = set()
        # The newest to-do list and written plan, each with its place.
        self.plans: dict[Does, tuple[int, str]] = {}
        # Each task's subject and status, by its id.
        self.tasks: dict[str, tuple[str, str]] = {}
        # The newest result for each file, by the lines that it shows.
        self.views: defaultdict[str, dict[str, Answer]] = defaultdict(dict)
        self.outdated: set[Leaf] = set()
        # The calls that wrote to each file since it was last seen whole.
        self.written: defaultdict[str, dict[Leaf, Use]] = defaultdict(dict)

    def advance(self, end: int) -> None:
        for place in range(self.end, end):
            price = self.history.prices[place]
            self._add_to_a_unit(place)
            self.recall_tool = self.history.recall_tool or price.recall_tool or self.recall_tool
            if price.says & ~Says.TALK or self._awaits_summary:
                self._note_words(place, price)
            for call, use in enumerate(price.uses):
                if use:
                    self._note_call(Leaf(place, call), use)
            for answer in next(self._answers):
                if answer.output.quoted or answer.use.does == "ask":
                    self.quotes.append(answer)
                if answer.output.sort == "error":
                    self._note_failure(answer)
                else:
                    self._note_answer(answer)
        self.end = end

    def _add_to_a_unit(self, place: int) -> None:
        history = self.history
        price, starts_a_turn = history.prices[place], history.starts_a_turn(place)
        if history.starts_a_reply(place):
            self._open, self.newest = Unit("step", place, []), place
            self.first_reply = min(self.first_reply, place)
        elif starts_a_turn:
            self.turns.append(place)
            self._open, self.newest = None, place
        unit = (
            Unit("system", place, []) if history.is_system(place) else self._open or Unit("step", place, [])
        )
        unit.places.append(place)
        self.units.append(unit)

        if price.says & Says.TALK:
            self._talk = [unit]
        is_prompt = price.says & Says.PROMPT or (starts_a_turn and price.input == "attachments")
        if (is_prompt or starts_a_turn) and self._talk and self._talk[0].kind == "step":
            self._talk[0].kind = "reply"
        if is_prompt:
            unit.kind, self.question_and_prompt = "prompt", [*self._talk, unit]

    def _note_words(self, place: int, price: Price) -> None:
        says = price.says
        if says & Says.PROMPT and price.cost.tokens > LONG_PROMPT:
            self.long_prompts.append(place)
        if says & Says.INSTRUCTIONS:
            self.instructions.append(place)
        if says & Says.DIGEST:
            self.digests.append(place)
        if says & Says.REPORT:
            self.reports.append((place, None))
        if says & Says.SUMMARY:
            self.summaries[Says.SUMMARY] = place
        # OpenCode's summary is the reply to its question. Reasoning may come first, as a message of its own.
        facts = self.history.messages[place].facts
        is_the_reply = self._awaits_summary and facts.role == "assistant"
        if is_the_reply:
            self.summaries[Says.TALK] = place
        is_only_reasoning = facts.parts == 1 and facts.kinds & Has.REASONING
        self._awaits_summary = bool((is_the_reply and is_only_reasoning) or says & Says.SUMMARY_QUESTION)

    def _note_call(self, call: Leaf, use: Use) -> None:
        files = self._files_for(use)
        for path in use.paths:
            files[path] = files.pop(path, 0) + 1
            self.last_touched[file_name(path)] = call.place
            if files is self.edited:
                self.edited_names.add(file_name(path))
                self.written[path][call] = use
        if use.does in ("todos", "plan"):
            self.plans[use.does] = call.place, use.text
        if use.todos:
            self.plans["todos"] = call.place, use.todos

    def _files_for(self, use: Use) -> dict[str, int]:
        return self.edited if use.does in ("edit", "write") else self.read

    def _note_failure(self, answer: Answer) -> None:
        use, files = answer.use, self._files_for(answer.use)
        if use.paths and not use.by_shell:
            for path in use.paths:
                files[path] -= 1
                self.written[path].pop(answer.call, None)
        elif use.does in ("todos", "plan") and self.plans[use.does][0] == answer.call.place:
            self.plans[use.does] = answer.call.place, f"(This one was refused.)\n{use.text}"

    def _note_answer(self, answer: Answer) -> None:
        at, output, use, _ = answer
        if use.does == "subagent" and output.sort == "content":
            self.reports.append((at.place, answer))
        elif use.does == "skill":
            if output.sort == "content":
                name = "".join(use.paths) + use.detail
                self.skills.pop(name, None)
                self.skills[name] = answer
        elif use.does == "task" and (id := use.detail or output.task):
            subject, status = self.tasks.get(id, ("", "pending"))
            self.tasks[id] = use.text or subject, use.status or status
        elif use.paths:
            self._note_view(answer)

    def _note_view(self, answer: Answer) -> None:
        """A whole read or write outdates all that showed the file. A part outdates only the same part."""
        at, output, use, call = answer
        path = use.paths[0]
        # The result of an edit may show the lines round it, which are a part of their own.
        lines = f"edit {at}" if use.does == "edit" else use.detail + "".join(use.paths[1:])
        views = self.views[path]
        for shown in [lines] if lines else list(views):
            if shown in views:
                self.outdated.add(views.pop(shown).at)
        views[lines] = answer
        if not lines and output.sort == "content":
            self.written[path] = {later: edit for later, edit in self.written[path].items() if later >= call}
