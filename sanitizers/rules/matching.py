"""Works out which result answers which call. The pairing rules share it."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from fairlead.sanitizers.parts import ToolCall, ToolResult
from fairlead.sanitizers.rules.rule import Context
from fairlead.sanitizers.view import Message

_Ids = tuple[str | None, ...]
# Past this many at once, the quick check would be slower than the full one.
_MANY_CALLS = 100


@dataclass(eq=False)
class Step:
    """The calls of one reply, which ends with message `last`."""

    last: int
    calls: list[ToolCall] = field(default_factory=list)


@dataclass
class Matching:
    steps: list[Step] = field(default_factory=list)
    answers: dict[ToolCall, ToolResult] = field(default_factory=dict)
    # The index of the message that holds each result.
    places: dict[ToolResult, int] = field(default_factory=dict)
    orphans: list[ToolResult] = field(default_factory=list)
    # Each with the result that it repeats.
    duplicates: dict[ToolResult, ToolResult] = field(default_factory=dict)


def match(messages: list[Message], context: Context) -> Matching | None:
    """None for a history that is plainly sound."""
    seen = context.scratch.get("matching")
    if seen is None or seen[0] is not messages:
        found = None if _is_plainly_sound(messages, context) else _match(messages, context)
        seen = context.scratch["matching"] = messages, found
    return seen[1]


def _is_plainly_sound(messages: list[Message], context: Context) -> bool:
    together = context.profile.results_together
    pending: _Ids = ()
    answering = False
    for message in messages:
        if ids := message.result_ids:
            if ids == pending[: len(ids)]:
                pending = pending[len(ids) :]
            elif (left := _less(pending, ids)) is not None:
                pending = left
            else:
                return False
            is_mixed = len(ids) != len(message.parts)
            if message.role != "user" or (pending and (together or is_mixed)):
                return False
            if is_mixed and message.parts[: len(ids)] != message.results:
                return False
            answering = True
        elif pending and (answering or not _continues_reply(message, context)):
            return False
        elif message.call_ids:
            answering = False
            if len(pending := pending + message.call_ids) > _MANY_CALLS:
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


def _match(messages: list[Message], context: Context) -> Matching:
    found = Matching(_steps(messages, context))
    by_position = context.profile.results_by_position
    if by_position:
        for step in found.steps:
            results = messages[step.last + 1].results if step.last + 1 < len(messages) else ()
            if len(results) == len(step.calls):
                found.answers.update(zip(step.calls, results, strict=True))
    taken = set(found.answers.values())

    # By id, or where there is none by name. Each stack has the latest message's first call on top.
    stacks: dict[Hashable, list[ToolCall]] = {}
    latest: dict[Hashable, ToolCall] = {}
    has_replied = False
    for index, message in enumerate(messages):
        has_replied |= message.role == "assistant"
        for call in reversed(message.calls):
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
                _answer(found, stacks[key], latest[key], result)
            elif not context.stateful or (has_replied and context.profile.adjacent_results):
                found.orphans.append(result)
    _adopt_early_results(found)
    return found


def _keys(call: ToolCall) -> tuple[Hashable, ...]:
    """A name pairs a call with a result only if one of them has no id."""
    return call.id or ("no id", call.name), ("any id", call.name)


def _answer(found: Matching, stack: list[ToolCall], latest: ToolCall, result: ToolResult) -> None:
    while stack and stack[-1] in found.answers:
        stack.pop()
    if stack:
        found.answers[stack.pop()] = result
    elif result.parts and (not result.call_id or result.call_id != found.answers[latest].call_id):
        # With no id in common there is no telling that it repeats anything.
        found.orphans.append(result)
    elif not (first := found.answers[latest]).running:
        found.duplicates[result] = first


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
    dialect = context.spot.dialect
    if message.role != "assistant" or not dialect.merges_neighbours:
        return False
    # A Responses server that wants outputs next to their calls lets only more calls in between.
    return bool(message.calls) or dialect.name != "responses" or not context.profile.adjacent_results


def _steps(messages: list[Message], context: Context) -> list[Step]:
    steps: list[Step] = []
    for index, message in enumerate(messages):
        if message.role != "assistant":
            continue
        follows = steps and steps[-1].last == index - 1 and not messages[index - 1].results
        if follows and _continues_reply(message, context):
            steps[-1].last = index
            steps[-1].calls += message.calls
        elif message.calls:
            steps.append(Step(index, list(message.calls)))
    return steps
