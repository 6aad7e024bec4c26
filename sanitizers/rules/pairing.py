"""Every tool call has exactly one result, and the results come straight after the calls.

`match` works out which result answers which call. The rules below it share its answer.
"""

from collections import Counter
from collections.abc import Container, Hashable
from dataclasses import dataclass, field
from itertools import chain, pairwise

from fairlead.sanitizers.jsonio import to_text
from fairlead.sanitizers.model import notes
from fairlead.sanitizers.model.message import Has, Message, exchange
from fairlead.sanitizers.model.parts import Attachment, Origin, Part, Text, ToolCall, ToolResult
from fairlead.sanitizers.rules.calls import derived_id
from fairlead.sanitizers.rules.foreign import tool_block_as_text
from fairlead.sanitizers.rules.rule import Context, Edit, dropped, history_rule, repaired

_Ids = tuple[str | None, ...]
# Past this many at once, the quick check would be slower than the full one.
_MANY_CALLS = 100
_NO_CALL = ", which is not in this history"


@dataclass(eq=False)
class CallStep:
    """The calls of one reply, which ends with message `last`."""

    last: int
    calls: list[ToolCall] = field(default_factory=list)

    def next_results(self, messages: list[Message]) -> tuple[ToolResult, ...]:
        return messages[self.last + 1].results if self.last + 1 < len(messages) else ()


@dataclass
class Matching:
    """It leaves out the steps that are plainly sound."""

    steps: list[CallStep] = field(default_factory=list)
    answers: dict[ToolCall, ToolResult] = field(default_factory=dict)
    # The index of the message that holds each result.
    places: dict[ToolResult, int] = field(default_factory=dict)
    orphans: list[ToolResult] = field(default_factory=list)
    # Each with the result that it repeats.
    duplicates: dict[ToolResult, ToolResult] = field(default_factory=dict)
    # Calls whose result may be in an entry that we don't read.
    excused: set[ToolCall] = field(default_factory=set)

    def is_unanswered(self, call: ToolCall) -> bool:
        return call not in self.answers and call not in self.excused and (call.foreign or not call.is_async)


@dataclass
class _Unread:
    """The entries so far that we don't read, and that may be calls or results."""

    call_ids: set[str] = field(default_factory=set)
    has_references: bool = False
    # The indexes of the references that no result has claimed as its call.
    spare: list[int] = field(default_factory=list)

    def claim(self, call_id: str) -> bool:
        """Whether one of them may be the call of a result with this id."""
        if call_id in self.call_ids:
            return True
        del self.spare[-1:]
        return self.has_references


def match(messages: list[Message], context: Context) -> Matching | None:
    """None for a history that is plainly sound."""
    if context.matched is None or context.matched[0] is not messages:
        context.matched = (
            messages,
            None if _is_plainly_sound(messages, context) else _match(messages, context),
        )
    found: Matching | None = context.matched[1]
    return found


def _is_plainly_sound(messages: list[Message], context: Context) -> bool:
    together = context.profile.results_together
    pending: _Ids = ()
    answering = False
    for message in messages:
        facts = message.facts
        if ids := facts.result_ids:
            if (left := () if ids == pending else _less(pending, ids)) is None:
                return False
            pending, answering = left, True
            if facts.role != "user" or facts.kinds & Has.LATE_RESULT:
                return False
            if pending and (together or len(ids) != facts.parts):
                return False
        elif pending and (answering or not _continues_reply(message, context)):
            return False
        elif facts.call_ids:
            answering = False
            if len(pending := pending + facts.call_ids) > _MANY_CALLS:
                return False
    return not pending


def _less(pending: _Ids, answered: _Ids) -> _Ids | None:
    """None if one of them was not pending."""
    left = list(pending)
    try:
        for id in answered:
            left.remove(id)
    except ValueError:
        return None
    return tuple(left)


def _settled(messages: list[Message], context: Context) -> set[int]:
    """The indexes of each reply and what answers it, if those are sound and share no id with the rest.

    They need not be opened, so one fault costs as little in a long history as in a short one.
    """
    ids = [message.facts.call_ids + message.facts.result_ids for message in messages]
    shared = {id for id, uses in Counter(chain.from_iterable(ids)).items() if uses != 2}
    if context.profile.results_by_position:
        shared.discard("")
    starts = [
        index
        for index, (before, message) in enumerate(pairwise(messages), 1)
        if message.role == "assistant" != before.role
    ]
    settled: set[int] = set()
    for start, end in pairwise([0, *starts, len(messages)]):
        if shared.isdisjoint(chain(*ids[start:end])) and _is_plainly_sound(messages[start:end], context):
            settled.update(range(start, end))
    return settled


def _match(messages: list[Message], context: Context) -> Matching:
    found = Matching(steps_of(messages, context, settled := _settled(messages, context)))
    by_position = context.profile.results_by_position
    if by_position:
        for step in found.steps:
            results = step.next_results(messages)
            if len(results) == len(step.calls):
                found.answers.update(zip(step.calls, results, strict=True))
    taken = set(found.answers.values())

    # By id, or where there is none by name. Each stack has the latest message's first call on top.
    stacks: dict[Hashable, list[ToolCall]] = {}
    latest: dict[Hashable, ToolCall] = {}
    unread, has_replied = _Unread(), False
    # By position, a reply's calls take their results in order, however many entries it spans.
    made = {step.last: step.calls for step in found.steps}
    for index, message in enumerate(messages):
        has_replied |= message.role == "assistant"
        if message.facts.kinds & Has.UNREAD_ITEM and (half := context.where.dialect.unread_half(message)):
            if half.call_id is None:
                unread.has_references = True
                unread.spare.append(index)
            elif not half.is_result:
                unread.call_ids.add(half.call_id)
            elif half.call_id in latest:
                found.excused.add(latest[half.call_id])
        if index in settled:
            continue
        for call in reversed(made.get(index, ()) if by_position else message.calls):
            for key in _keys(call) if by_position else (call.id,):
                stacks.setdefault(key, []).append(call)
                latest[key] = call
        for result in message.results:
            found.places[result] = index
            if result in taken or result.call_id is None:
                continue
            key = result.call_id
            if by_position and not (key and key in stacks):
                key = ("no id" if key else "any id", result.name)
            if key in stacks:
                _answer(found, stacks[key], latest[key], result, context)
            elif unread.claim(result.call_id):
                continue
            elif not context.stateful or (has_replied and context.profile.adjacent_results):
                found.orphans.append(result)
    _adopt_early_results(found)
    if unread.spare:
        _excuse_calls_before(unread.spare[-1], messages, found)
    return found


def _excuse_calls_before(reference: int, messages: list[Message], found: Matching) -> None:
    """A reference that is nobody's call may be the result of any call before it."""
    found.excused.update(call for message in messages[:reference] for call in message.calls)


def _keys(call: ToolCall) -> tuple[Hashable, ...]:
    """A name pairs a call with a result only if one of them has no id."""
    return call.id or ("no id", call.name), ("any id", call.name)


def _answer(
    found: Matching, stack: list[ToolCall], latest: ToolCall, result: ToolResult, context: Context
) -> None:
    while stack and stack[-1] in found.answers:
        stack.pop()
    if stack:
        found.answers[stack.pop()] = result
    elif result.parts and (not result.call_id or result.call_id != found.answers[latest].call_id):
        # With no id in common there is no telling that it repeats anything.
        found.orphans.append(result)
    elif not (first := found.answers[latest]).running and not _may_report_again(latest, context):
        found.duplicates[result] = first


def _may_report_again(call: ToolCall, context: Context) -> bool:
    """A job that runs on may send further outputs, as the scripts of Codex's custom `exec` tool do."""
    return (call.is_async or call.kind == "custom") and not context.profile.adjacent_results


def _adopt_early_results(found: Matching) -> None:
    """A result that was saved ahead of its call is no orphan."""
    unanswered = {
        call.id: call for step in found.steps for call in step.calls if call.id and call not in found.answers
    }
    orphans, found.orphans = found.orphans, []
    for result in orphans:
        if call := unanswered.pop(result.call_id or "", None):
            found.answers[call] = result
        else:
            found.orphans.append(result)


def _continues_reply(message: Message, context: Context) -> bool:
    """Whether it may stand between the calls before it and their results."""
    dialect = context.where.dialect
    if message.role != "assistant" or not dialect.merges_neighbours:
        return False
    # A server that wants outputs next to their calls lets only more calls in between.
    return bool(message.facts.call_ids) or not dialect.has_items or not context.profile.adjacent_results


def steps_of(messages: list[Message], context: Context, passed_over: Container[int] = ()) -> list[CallStep]:
    steps: list[CallStep] = []
    for index, message in enumerate(messages):
        if message.role != "assistant" or index in passed_over:
            continue
        follows = steps and steps[-1].last == index - 1 and not messages[index - 1].facts.result_ids
        if follows and _continues_reply(message, context):
            steps[-1].last = index
            steps[-1].calls += message.calls
        elif message.calls:
            steps.append(CallStep(index, list(message.calls)))
    for step in steps:
        step.calls = _first_pieces(step.calls)
    return steps


def _first_pieces(calls: list[ToolCall]) -> list[ToolCall]:
    """A call that was stored in pieces, as it was streamed, has one result."""
    later = {call for before, call in pairwise(calls) if before.goes_on}
    return [call for call in calls if call not in later and (call.foreign or call.kind != "fragment")]


@history_rule(
    errors=("each tool_use must have a single result. Found multiple `tool_result` blocks with id",)
)
def duplicate_result(messages: list[Message], context: Context) -> list[Message]:
    """Drops the second result of a call."""
    found = match(messages, context)
    swaps: dict[Part, list[Part]] = {}
    for result, first in found.duplicates.items() if found else ():
        differs = len(result.parts) != len(first.parts) or _content(result) != _content(first)
        if context.make(result.origin, dropped("its call already has a result", lossy=differs)):
            swaps[result] = []
    return exchange(messages, swaps)


def _content(result: ToolResult) -> list[str]:
    return [part.fingerprint for part in result.parts]


@history_rule(
    errors=(
        "unexpected `tool_use_id` found in `tool_result` blocks",
        "messages with role 'tool' must be a response to a preceeding message with 'tool_calls'.",
        "No tool call found for function call output with call_id",
        "Please ensure that function response turn comes immediately after a function call turn.",
        "The number of toolResult blocks at messages.2.content exceeds the number of toolUse blocks of previous turn.",
    )
)
def orphan_result(messages: list[Message], context: Context) -> list[Message]:
    """Keeps a result whose call is gone as fenced text, labelled as a tool's output."""
    found = match(messages, context)
    swaps: dict[Part, list[Part]] = {}
    for result in found.orphans if found else ():
        swaps[result] = result_as_text(result, _NO_CALL)
        context.make(result.origin, Edit(swaps[result], "its call is not in the history"))
    return exchange(messages, swaps)


@history_rule(errors=("messages[3]: missing field `tool_call_id`",))
def missing_call_id(messages: list[Message], context: Context) -> list[Message]:
    """Gives a result with no call id that of the one call which is open where it stands."""
    if context.profile.results_by_position or match(messages, context) is None:
        return messages
    missing = {None, "", derived_id("", "", context.profile)}
    if all(missing.isdisjoint(message.facts.result_ids) for message in messages):
        return messages
    answered = {id for message in messages for id in message.facts.result_ids}
    swaps: dict[Part, list[Part]] = {}
    open_calls: list[str] = []
    is_answering = False
    for message in messages:
        if message.role == "assistant" and is_answering:
            open_calls = []
        is_answering = message.role != "assistant"
        open_calls += [id for id in message.facts.call_ids if id not in answered]
        for result in message.results if len(open_calls) == 1 else ():
            if result.call_id in missing and open_calls:
                swaps[result] = [result.edit(call_id=open_calls.pop())]
                context.make(result.origin, Edit(swaps[result], "it had no call id, and one call was open"))
    return exchange(messages, swaps)


@history_rule(
    dialects=("responses",),
    on_refusal=r"missing.{0,60}call_id|call_id.{0,40}required",
    group="spelling",
    errors=("missing field `call_id`",),
)
def result_without_id(messages: list[Message], context: Context) -> list[Message]:
    """Keeps any other output with no `call_id` as fenced text. OpenAI takes such an output; other hosts don't."""
    swaps: dict[Part, list[Part]] = {}
    for result in (
        result for message in messages if None in message.facts.result_ids for result in message.results
    ):
        if result.call_id is None:
            swaps[result] = result_as_text(result, _NO_CALL)
            context.make(result.origin, Edit(swaps[result], "this host wants a call id on every output"))
    return exchange(messages, swaps)


def result_as_text(result: ToolResult, remark: str = "") -> list[Part]:
    media = [part.with_mark(None) for part in result.parts if isinstance(part, Attachment)]
    texts = [
        part.text if isinstance(part, Text) else to_text(part.node)
        for part in result.parts
        if not isinstance(part, Attachment)
    ]
    what = "error" if result.is_error else "output"
    label = f"{what} of tool call {notes.name(result.call_id or result.name)}{remark}; not the user's words"
    parts: list[Part] = [result.as_text(notes.fenced(label, "\n".join(texts))).with_mark(None)]
    if media:
        parts += [notes.made(notes.note("that tool's output goes on with attachments")), *media]
        parts.append(notes.made(notes.note("end of tool output")))
    return notes.keep_marks((*result.parts, result), parts)


@history_rule(
    limits=("adjacent_results",),
    errors=(
        "`tool_use` ids were found without `tool_result` blocks immediately after",
        "An assistant message with 'tool_calls' must be followed by tool messages responding to each 'tool_call_id'.",
    ),
)
def result_order(messages: list[Message], context: Context) -> list[Message]:
    """Moves results to straight after their calls, ahead of any other content, in the order of the calls."""
    if (found := match(messages, context)) is None:
        return messages
    moves: dict[int, list[ToolResult]] = {}
    for step in found.steps:
        results = [found.answers[call] for call in step.calls if call in found.answers]
        in_place = _in_place(messages, step, context)
        strays = [result for result in results if result not in in_place]
        if not context.profile.adjacent_results:
            strays = [result for result in strays if found.places[result] <= step.last]
        for result in strays:
            context.make(result.origin, Edit([result], "it did not follow its call directly", action="moved"))
            moves[step.last] = results
    return _gather(messages, moves, found)


def _in_place(messages: list[Message], step: CallStep, context: Context) -> set[Part]:
    """The results that follow this step's calls with nothing in between."""
    results: set[Part] = set()
    for index in range(step.last + 1, len(messages)):
        message = messages[index]
        if message.role != "user" or not message.results:
            break
        if context.profile.results_by_position:
            return set(message.results)
        for part in message.parts:
            if not isinstance(part, ToolResult):
                return results
            results.add(part)
        if context.profile.results_together:
            break
    return results


@history_rule(
    errors=(
        "`tool_use` ids were found without `tool_result` blocks immediately after",
        "The following tool_call_ids did not have response messages",
        "No tool output found for function call",
        "Please ensure that the number of function response parts is equal to the number of function call parts",
        "Expected toolResult blocks at messages.2.content for the following Ids",
        "Not the same number of function calls and responses",
    )
)
def unanswered_call(messages: list[Message], context: Context) -> list[Message]:
    """Gives a call with no result one that says its outcome is unknown. An async call may wait."""
    if (found := match(messages, context)) is None:
        return messages
    moves: dict[int, list[ToolResult]] = {}
    swaps: dict[Part, list[Part]] = {}
    for step in found.steps:
        if any(map(found.is_unanswered, step.calls)):
            moves[step.last] = _complete(step, found, _in_place(messages, step, context), swaps, context)
    return exchange(_gather(messages, moves, found), swaps)


def _complete(
    step: CallStep, found: Matching, in_place: set[Part], swaps: dict[Part, list[Part]], context: Context
) -> list[ToolResult]:
    results = []
    for call in step.calls:
        if call in found.answers:
            if found.answers[call] in in_place:
                results.append(found.answers[call])
        elif not found.is_unanswered(call):
            continue
        elif (result := _unknown_outcome(call, context)) is not None:
            context.insert(call.origin, result, "the call has no result")
            results.append(result)
        else:
            swaps[call] = [tool_block_as_text(call)]
            context.make(call.origin, Edit(swaps[call], "the call has no result, and none can be made"))
    return results


def _unknown_outcome(call: ToolCall, context: Context) -> ToolResult | None:
    if (node := context.where.dialect.result_node(call)) is None:
        return None
    words = notes.made(notes.note("no result was recorded for this call; its outcome is unknown"))
    origin = Origin(call.origin.path)
    return ToolResult(call.id, (words,), call.name, is_error=True, origin=origin, node=node, edited=True)


def _gather(messages: list[Message], moves: dict[int, list[ToolResult]], found: Matching) -> list[Message]:
    """Put each list of results right after the message of that index, and take them from where they were."""
    if not moves:
        return messages
    moving = {result for results in moves.values() for result in results}
    sources, gathered = set(map(found.places.get, moving)), []
    for index, message in enumerate([*messages, Message("other", [], Origin(""))]):
        arriving = moves.get(index - 1, [])
        if not arriving and index not in sources:
            gathered.append(message)
            continue
        staying = [part for part in message.parts if part not in moving]
        if arriving and message.role == "user" and message.results:
            gathered.append(message.with_parts([*arriving, *staying]))
            continue
        if arriving:
            gathered.append(Message("user", arriving, Origin(arriving[0].origin.path)))
        if len(staying) == len(message.parts):
            gathered.append(message)
        elif staying:
            gathered.append(message.with_parts(staying))
    return gathered[:-1]


@history_rule(dialects=("gemini",), errors=("function_response.name: Name cannot be empty.",))
def result_name(messages: list[Message], context: Context) -> list[Message]:
    """Gives a result with no name that of its call."""
    if not context.holding(messages, Has.UNNAMED_RESULT):
        return messages
    swaps: dict[Part, list[Part]] = {}
    for step in steps_of(messages, context):
        for call, result in zip(step.calls, step.next_results(messages), strict=False):
            if not result.name:
                swaps[result] = [named := result.edit(name=call.name)]
                context.make(result.origin, repaired(named, "a result needs its tool's name"))
    return exchange(messages, swaps)
