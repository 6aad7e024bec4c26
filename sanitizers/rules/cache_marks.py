"""Prompt-cache marks that are too many, out of order or in the wrong place."""

from typing import NamedTuple

from fairlead.sanitizers.jsonio import Json, object_at, text_at, without
from fairlead.sanitizers.model import notes
from fairlead.sanitizers.model.message import Has, Message
from fairlead.sanitizers.model.parts import Origin, Part, Reasoning, ToolResult
from fairlead.sanitizers.rules.rule import (
    Context,
    Edit,
    Surroundings,
    dropped,
    history_rule,
    message_rule,
    part_rule,
    repaired,
)

# In the order in which the provider reads them.
_FIELDS = ("tools", "toolConfig", "system")
_MARK_KEYS = ("cache_control", "cachePoint")


class _Mark(NamedTuple):
    value: Json
    # A part, or an index in a top-level field.
    holder: Part | tuple[str, int]


@history_rule(
    limits=("max_cache_marks",),
    errors=("A maximum of 4 blocks with cache_control may be provided. Found 5.",),
)
def cache_mark_count(messages: list[Message], context: Context) -> list[Message]:
    """Removes the oldest cache marks in the history that are over the limit. The newest one, and those on
    the tools and the system prompt, save the most.
    """
    if (limit := context.profile.max_cache_marks) is None:
        return messages
    in_history = sum([message.facts.marks for message in messages])
    excess = in_history + len(_marks_in_fields(context)) + bool(context.values.get("cache_control")) - limit
    if excess <= 0:
        return messages
    marks = _marks(messages, context)
    expendable = [*sorted(marks[:-1], key=lambda mark: not isinstance(mark.holder, Part)), *marks[-1:]]
    return _set(
        messages, context, {mark.holder: None for mark in expendable[:excess]}, "too many cache marks"
    )


@history_rule(
    dialects=("anthropic", "bedrock"),
    errors=("a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block",),
)
def cache_mark_order(messages: list[Message], context: Context) -> list[Message]:
    """Shortens a one-hour cache mark that comes after a five-minute one."""
    outside = [context.values.get("cache_control"), *(mark.value for mark in _marks_in_fields(context))]
    if not any(text_at(mark, "ttl") for mark in outside) and not context.holding(messages, Has.TIMED_MARK):
        return messages
    why, shorter, seen_short = "a long cache mark came after a short one", {}, False
    for mark in _marks(messages, context):
        if text_at(mark.value, "ttl") != "1h":
            seen_short = True
        elif seen_short:
            shorter[mark.holder] = without(mark.value, "ttl")
    if seen_short and text_at(automatic := context.values.get("cache_control"), "ttl") == "1h":
        context.set_field("cache_control", without(automatic, "ttl"), why)
    return _set(messages, context, shorter, why)


@history_rule(
    on_refusal=r"cache_control.{0,20}\b(scope|ttl)\W*(extra|unknown|is not)",
    errors=("system.1.cache_control.ephemeral.scope: Extra inputs are not permitted",),
)
def plain_cache_marks(messages: list[Message], context: Context) -> list[Message]:
    """Leaves each cache mark only its type, for hosts that know no `ttl` or `scope`."""
    plain: dict[Part | tuple[str, int], Json] = {
        mark.holder: {"type": kind}
        for mark in _marks(messages, context)
        if (kind := text_at(mark.value, "type")) and len(mark.value) > 1
    }
    return _set(messages, context, plain, "this host takes only plain cache marks")


@message_rule(dialects=("anthropic",), errors=("thinking.cache_control: Extra inputs are not permitted",))
def cache_mark_on_thinking(message: Message, where: Surroundings) -> Edit | None:
    """Moves a cache mark from a thinking block, which takes none, to the end of its message."""
    if not message.facts.marks or all(part.mark is None for part in message.reasoning):
        return None
    parts = [part.with_mark(None) if isinstance(part, Reasoning) else part for part in message.parts]
    return Edit(
        [message.with_parts(notes.keep_marks(message.parts, parts))],
        "thinking takes no cache mark",
        action="moved",
    )


@part_rule(
    ToolResult,
    dialects=("anthropic",),
    on_refusal=r"cache_control may not be specified within",
    group="spelling",
    errors=("cache_control may not be specified within `tool_result.content`",),
)
def nested_cache_mark(part: ToolResult, where: Surroundings) -> Edit | None:
    """Moves a cache mark from inside a tool result onto the result."""
    marks = [inner.mark for inner in part.parts if inner.mark is not None]
    if not marks:
        return None
    lifted = part.edit(
        parts=tuple(inner.with_mark(None) for inner in part.parts), mark=part.mark or marks[-1]
    )
    return Edit([lifted], "a cache mark cannot be inside a result", action="moved")


@history_rule(
    dialects=("anthropic",),
    on_refusal=r"(?<![.\w])cache_control: extra inputs",
    group="spelling",
    errors=("cache_control: Extra inputs are not permitted",),
)
def top_level_cache_mark(messages: list[Message], context: Context) -> list[Message]:
    """Moves the request's own cache mark onto its last block, for hosts that take none at the top level."""
    mark = context.values.get("cache_control")
    if mark is None or not messages:
        return messages
    context.make(
        Origin("cache_control", mark), Edit([], "this host takes no top-level cache mark", action="moved")
    )
    context.fields = without(context.fields, "cache_control")
    last = messages[-1]
    return [*messages[:-1], last.with_parts(notes.keep_marks((Part(mark=mark),), list(last.parts)))]


def _marks(messages: list[Message], context: Context) -> list[_Mark]:
    marks = _marks_in_fields(context)
    for index in context.holding(messages, Has.MARK):
        marks += [_Mark(part.mark, part) for part in messages[index].leaves() if part.mark is not None]
    return marks


def _marks_in_fields(context: Context) -> list[_Mark]:
    def marked(value: Json) -> list[tuple[Json, int]]:
        return [
            (mark, at) for at, block in enumerate(_blocks(value)) if (mark := object_at(block, *_MARK_KEYS))
        ]

    fields = [(name, field) for name in _FIELDS if (field := context.fields.get(name))]
    return [
        _Mark(mark, (name, at))
        for name, field in fields
        for mark, at in context.recall.of_field(field, "marks", marked)
    ]


def _blocks(value: Json) -> list[Json]:
    blocks = value.get("tools") if isinstance(value, dict) else value
    return blocks if isinstance(blocks, list) else []


def _set(
    messages: list[Message], context: Context, new: dict[Part | tuple[str, int], Json], why: str
) -> list[Message]:
    for name in _FIELDS:
        if edits := {
            holder[1]: mark for holder, mark in new.items() if isinstance(holder, tuple) and holder[0] == name
        }:
            value = context.values[name]
            blocks = [
                _with_mark(block, edits[i]) if i in edits else block for i, block in enumerate(_blocks(value))
            ]
            blocks = [block for block in blocks if block != {}]
            context.set_field(name, {**value, "tools": blocks} if isinstance(value, dict) else blocks, why)
    swaps = {holder: holder.with_mark(mark) for holder, mark in new.items() if isinstance(holder, Part)}
    for part, changed in swaps.items():
        key = context.where.dialect.mark_key
        origin = Origin(f"{part.origin.path}.{key}" if key else part.origin.path, part.mark)
        context.make(
            origin,
            dropped(why, lossy=False) if changed.mark is None else repaired(Part(node=changed.mark), why),
        )
    if not swaps:
        return messages
    return [
        message.replacing(swaps)
        if message.facts.marks and any(part in swaps for part in message.leaves())
        else message
        for message in messages
    ]


def _with_mark(block: Json, mark: Json) -> Json:
    key = "cachePoint" if "cachePoint" in block else "cache_control"
    return without(block, key) if mark is None else {**block, key: mark}
