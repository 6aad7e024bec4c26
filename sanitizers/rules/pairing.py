"""Every tool call has exactly one result, and the results come straight after the calls.

`_match` works out which result answers which call. The rules below it share its answer.
"""

from collections import Counter
from collections.abc import Container, Hashable
from dataclasses import dataclass, field
from itertools import chain, pairwise

from fairlead.sanitizers.jsonio import to_text
from fairlead.sanitizers.model import notes
from fairlead.sanitizers.model.message import Has, Message
from fairlead.sanitizers.model.parts import Attachment, Origin, Part, Text, ToolCall, ToolResult
from fairlead.sanitizers.profiles import Profile
from fairlead.sanitizers.rules.calls import derived_id
from fairlead.sanitizers.rules.foreign import tool_block_as_text
from fairlead.sanitizers.rules.rule import Context, Edit, dropped, history_rule, moved, note_text, repaired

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
    """Which result answers which call, less the steps that are plainly sound."""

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

    def add_answer(
        self, result: ToolResult, stack: list[ToolCall], latest: ToolCall, profile: Profile
    ) -> None:
        """Gives a result to the top call of the stack that has none yet."""
        while stack and stack[-1] in self.answers:
            stack.pop()
        if stack:
            self.answers[stack.pop()] = result
            return
        first = self.answers[latest]
        # A job that runs on may send further outputs, as the scripts of Codex's custom `exec` tool do.
        runs_on = (latest.is_async or latest.kind == "custom") and not profile.adjacent_results
        if result.parts and (not result.call_id or result.call_id != first.call_id):
            # With no id in common there is no telling that it repeats anything.
            self.orphans.append(result)
        elif not first.running and not runs_on:
            self.duplicates[result] = first

    def adopt_early_results(self) -> None:
        """A result that was saved ahead of its call is no orphan."""
        unanswered = {
            call.id: call
            for step in self.steps
            for call in step.calls
            if call.id and call not in self.answers
        }
        orphans, self.orphans = self.orphans, []
        for result in orphans:
            if result.call_id in unanswered:
                self.answers[unanswered.pop(result.call_id)] = result
            else:
                self.orphans.append(result)


def _is_plainly_sound(messages: list[Message], context: Context) -> bool:
    together = context.profile.results_together
    pending: _Ids = ()
    answering = False
    for message in messages:
        facts = message.facts
        if ids := facts.result_ids:
            left = () if ids == pending else _less(pending, ids)
            if left is None or facts.role != "user" or facts.kinds & Has.LATE_RESULT:
                return False
            pending, answering = left, True
            if pending and (together or len(ids) != facts.parts):
                return False
        elif pending and (answering or not _continues_reply(message, context)):
            return False
        elif facts.call_ids:
            pending, answering = pending + facts.call_ids, False
            if len(pending) > _MANY_CALLS:
                return False
    return not pending


def _less(pending: _Ids, answered: _Ids) -> _Ids | None:
    """Returns the ids that are still pending, or None if one that was answered was not."""
    left = list(pending)
    try:
        for id in answered:
            left.remove(id)
    except ValueError:
        return None
    return tuple(left)


def _settled(messages: list[Message], context: Context) -> set[int]:
    """Returns the indexes of each reply and what answers it, if those are sound and share no id with the rest.

    They need not be opened, so one fault costs as little in a long history as in a short one.
    """
    ids = [message.facts.call_ids + message.facts.result_ids for message in messages]
    shared = {id for id, uses in Counter(chain.from_iterable(ids)).items() if uses != 2}
    if context.profile.results_by_position:
        shared.discard("")
    starts = [
        index
        for index, (before, message) in enumerate(pairwise(messages), 1)
        if message.role == "assistant" and before.role != "assistant"
    ]
    settled: set[int] = set()
    for start, end in pairwise([0, *starts, len(messages)]):
        if shared.isdisjoint(chain(*ids[start:end])) and _is_plainly_sound(messages[start:end], context):
            settled.update(range(start, end))
    return settled


def _match(context: Context) -> Matching:
    messages, profile = context.messages, context.profile
    if _is_plainly_sound(messages, context):
        return Matching()
    settled = _settled(messages, context)
    found = Matching(_steps_of(context, settled))
    by_position = profile.results_by_position
    if by_position:
        for step in found.steps:
            results = step.next_results(messages)
            if len(results) == len(step.calls):
                found.answers.update(zip(step.calls, results, strict=True))
    taken = set(found.answers.values())

    # By id, or where there is none by name. Each stack has the latest message's first call on top.
    stacks: dict[Hashable, list[ToolCall]] = {}
    latest: dict[Hashable, ToolCall] = {}
    # Entries that we don't read may be calls or results. A reference does not even tell its id.
    unread_calls: set[str] = set()
    spare_references: list[int] = []
    has_references = has_replied = False
    # By position, a reply's calls take their results in order, however many entries it spans.
    made = {step.last: step.calls for step in found.steps}
    for index, message in enumerate(messages):
        has_replied |= message.role == "assistant"
        if message.facts.kinds & Has.UNREAD_ITEM and (half := context.dialect.unread_half(message)):
            if half.call_id is None:
                has_references = True
                spare_references.append(index)
            elif not half.is_result:
                unread_calls.add(half.call_id)
            elif half.call_id in latest:
                found.excused.add(latest[half.call_id])
        if index in settled:
            continue
        for call in reversed(made.get(index, ()) if by_position else message.calls):
            # A name pairs a call with a result only if one of them has no id.
            keys = [call.id or ("no id", call.name), ("any id", call.name)] if by_position else [call.id]
            for key in keys:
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
                found.add_answer(result, stacks[key], latest[key], profile)
            elif result.call_id in unread_calls:
                continue
            elif has_references:
                del spare_references[-1:]
            elif not context.stateful or (has_replied and profile.adjacent_results):
                found.orphans.append(result)
    found.adopt_early_results()
    if spare_references:
        # A reference that is nobody's call may be the result of any call before it.
        found.excused.update(call for message in messages[: spare_references[-1]] for call in message.calls)
    return found


def _continues_reply(message: Message, context: Context) -> bool:
    """Whether it may stand between the calls before it and their results."""
    dialect = context.dialect
    if message.role != "assistant" or not dialect.merges_neighbours:
        return False
    # A server that wants outputs next to their calls lets only more calls in between.
    return bool(message.facts.call_ids) or not dialect.has_items or not context.profile.adjacent_results


def _steps_of(context: Context, passed_over: Container[int] = ()) -> list[CallStep]:
    steps: list[CallStep] = []
    for index, message in enumerate(context.messages):
        if message.role != "assistant" or index in passed_over:
            continue
        follows = steps and steps[-1].last == index - 1 and not context.messages[index - 1].facts.result_ids
        if follows and _continues_reply(message, context):
            steps[-1].last = index
            steps[-1].calls += message.calls
        elif message.calls:
            steps.append(CallStep(index, list(message.calls)))
    for step in steps:
        # A call that was stored in pieces, as it was streamed, has one result.
        later = {call for before, call in pairwise(step.calls) if before.goes_on}
        step.calls = [
            call for call in step.calls if call not in later and (call.foreign or call.kind != "fragment")
        ]
    return steps


@history_rule(
    errors=("each tool_use must have a single result. Found multiple `tool_result` blocks with id",)
)
def duplicate_result(context: Context) -> None:
    """Drops the second result of a call."""
    for result, first in context.once(_match).duplicates.items():
        differs = [part.fingerprint for part in result.parts] != [part.fingerprint for part in first.parts]
        context.replace(result, dropped("its call already has a result", lossy=differs))


@history_rule(
    errors=(
        "unexpected `tool_use_id` found in `tool_result` blocks",
        "messages with role 'tool' must be a response to a preceeding message with 'tool_calls'.",
        "No tool call found for function call output with call_id",
        "Please ensure that function response turn comes immediately after a function call turn.",
        "The number of toolResult blocks at messages.2.content exceeds the number of toolUse blocks of previous turn.",
    )
)
def orphan_result(context: Context) -> None:
    """Keeps a result whose call is gone as fenced text, labelled as a tool's output."""
    for result in context.once(_match).orphans:
        context.replace(result, Edit(result_as_text(result, _NO_CALL), "its call is not in the history"))


@history_rule(errors=("messages[3]: missing field `tool_call_id`",))
def missing_call_id(context: Context) -> None:
    """Gives a result with no call id that of the one call which is open where it stands."""
    if context.profile.results_by_position or not context.once(_match).places:
        return
    missing = {None, "", derived_id("", "", context.profile)}
    answered = {id for message in context.messages for id in message.facts.result_ids}
    if missing.isdisjoint(answered):
        return
    open_calls: list[str] = []
    is_answering = False
    for message in context.messages:
        if message.role == "assistant" and is_answering:
            open_calls = []
        is_answering = message.role != "assistant"
        open_calls += [id for id in message.facts.call_ids if id not in answered]
        if len(open_calls) != 1:
            continue
        for result in message.results:
            if result.call_id in missing and open_calls:
                paired = result.edit(call_id=open_calls.pop())
                context.replace(result, repaired(paired, "it had no call id, and one call was open"))


@history_rule(
    dialects=("responses",),
    on_refusal=r"missing.{0,60}call_id|call_id.{0,40}required",
    group="spelling",
    errors=("missing field `call_id`",),
)
def result_without_id(context: Context) -> None:
    """Keeps any other output with no `call_id` as fenced text. OpenAI takes such an output; other hosts don't."""
    why = "this host wants a call id on every output"
    for message in context.messages:
        if None in message.facts.result_ids:
            for result in message.results:
                if result.call_id is None:
                    context.replace(result, Edit(result_as_text(result, _NO_CALL), why))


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
        parts += [
            note_text("that tool's output goes on with attachments"),
            *media,
            note_text("end of tool output"),
        ]
    return notes.keep_marks((*result.parts, result), parts)


@history_rule(
    limits=("adjacent_results",),
    errors=(
        "`tool_use` ids were found without `tool_result` blocks immediately after",
        "An assistant message with 'tool_calls' must be followed by tool messages responding to each 'tool_call_id'.",
    ),
)
def result_order(context: Context) -> None:
    """Moves results to straight after their calls, ahead of any other content, in the order of the calls."""
    found = context.once(_match)
    moves: dict[int, list[ToolResult]] = {}
    for step in found.steps:
        results = [found.answers[call] for call in step.calls if call in found.answers]
        in_place = _in_place(step, context)
        for result in results:
            is_early = found.places[result] <= step.last
            if result not in in_place and (is_early or context.profile.adjacent_results):
                context.record(result.origin, moved([result], "it did not follow its call directly"))
                moves[step.last] = results
    _gather(moves, context)


def _in_place(step: CallStep, context: Context) -> set[Part]:
    """Returns the results that follow this step's calls with nothing in between."""
    results: set[Part] = set()
    for index in range(step.last + 1, len(context.messages)):
        message = context.messages[index]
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
def unanswered_call(context: Context) -> None:
    """Gives a call with no result one that says its outcome is unknown. An async call may wait."""
    found = context.once(_match)
    moves: dict[int, list[ToolResult]] = {}
    for step in found.steps:
        if not any(map(found.is_unanswered, step.calls)):
            continue
        in_place = _in_place(step, context)
        results = moves[step.last] = []
        for call in step.calls:
            if found.is_unanswered(call):
                results += _unknown_outcome(call, context)
            elif found.answers.get(call) in in_place:
                results.append(found.answers[call])
    _gather(moves, context)


def _unknown_outcome(call: ToolCall, context: Context) -> list[ToolResult]:
    """Makes a result for this call. Where the API has none to make, the call becomes text instead."""
    node = context.dialect.result_node(call)
    if node is None:
        why = "the call has no result, and none can be made"
        context.replace(call, repaired(tool_block_as_text(call), why))
        return []
    words = note_text("no result was recorded for this call; its outcome is unknown")
    origin = Origin(call.origin.path)
    result = ToolResult(call.id, (words,), call.name, is_error=True, origin=origin, node=node, edited=True)
    context.record_insertion(origin, result, "the call has no result")
    return [result]


def _gather(moves: dict[int, list[ToolResult]], context: Context) -> None:
    """Puts each list of results right after the message of that index, and takes them from where they were."""
    if not moves:
        return
    moving = {result for results in moves.values() for result in results}
    sources, gathered = set(map(context.once(_match).places.get, moving)), []
    for index, message in enumerate([*context.messages, Message.of("other", [], Origin(""))]):
        arriving = moves.get(index - 1, [])
        if not arriving and index not in sources:
            gathered.append(message)
            continue
        staying = [part for part in message.parts if part not in moving]
        if arriving and message.role == "user" and message.results:
            gathered.append(message.with_parts([*arriving, *staying]))
            continue
        if arriving:
            gathered.append(Message.of("user", arriving, Origin(arriving[0].origin.path)))
        if len(staying) == len(message.parts):
            gathered.append(message)
        elif staying:
            gathered.append(message.with_parts(staying))
    context.messages = gathered[:-1]


@history_rule(dialects=("gemini",), errors=("function_response.name: Name cannot be empty.",))
def result_name(context: Context) -> None:
    """Gives a result with no name that of its call."""
    if not context.holding(Has.UNNAMED_RESULT):
        return
    for step in _steps_of(context):
        for call, result in zip(step.calls, step.next_results(context.messages), strict=False):
            if not result.name:
                context.replace(
                    result, repaired(result.edit(name=call.name), "a result needs its tool's name")
                )
