"""Prompt-cache marks that are too many, out of order or in the wrong place."""

from functools import partial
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
    moved,
    part_rule,
    repaired,
)

# In the order in which the provider reads them.
_FIELDS = ("tools", "toolConfig", "system")
_MARK_KEYS = ("cache_control", "cachePoint")
# A part, or the name of a top-level field and an index in it.
_Holder = Part | tuple[str, int]


class _Mark(NamedTuple):
    value: Json
    holder: _Holder


@history_rule(
    limits=("max_cache_marks",),
    errors=("A maximum of 4 blocks with cache_control may be provided. Found 5.",),
)
def cache_mark_count(context: Context) -> None:
    """Removes the oldest cache marks in the history that are over the limit. The newest one, and those on
    the tools and the system prompt, save the most.
    """
    limit = context.profile.max_cache_marks
    if limit is None:
        return
    in_history = sum(message.facts.marks for message in context.holding(Has.MARK))
    excess = in_history + len(_marks_in_fields(context)) + bool(context.value("cache_control")) - limit
    if excess > 0:
        holders = [mark.holder for mark in _marks(context)]
        expendable = sorted(holders[:-1], key=lambda holder: not isinstance(holder, Part)) + holders[-1:]
        _set(dict.fromkeys(expendable[:excess]), "too many cache marks", context)


@history_rule(
    dialects=("anthropic", "bedrock"),
    errors=("a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block",),
)
def cache_mark_order(context: Context) -> None:
    """Shortens a one-hour cache mark that comes after a five-minute one."""
    automatic = context.value("cache_control")
    outside = [automatic, *(mark.value for mark in _marks_in_fields(context))]
    if not any(text_at(mark, "ttl") for mark in outside) and not context.holding(Has.TIMED_MARK):
        return
    why, shorter, seen_short = "a long cache mark came after a short one", {}, False
    for value, holder in _marks(context):
        if text_at(value, "ttl") != "1h":
            seen_short = True
        elif seen_short:
            shorter[holder] = without(value, "ttl")
    if seen_short and text_at(automatic, "ttl") == "1h":
        context.set_field("cache_control", without(automatic, "ttl"), why)
    _set(shorter, why, context)


@history_rule(
    on_refusal=r"cache_control.{0,20}\b(scope|ttl)\W*(extra|unknown|is not)",
    errors=("system.1.cache_control.ephemeral.scope: Extra inputs are not permitted",),
)
def plain_cache_marks(context: Context) -> None:
    """Leaves each cache mark only its type, for hosts that know no `ttl` or `scope`."""
    plain = {
        holder: {"type": value["type"]}
        for value, holder in _marks(context)
        if text_at(value, "type") and len(value) > 1
    }
    _set(plain, "this host takes only plain cache marks", context)


@message_rule(dialects=("anthropic",), errors=("thinking.cache_control: Extra inputs are not permitted",))
def cache_mark_on_thinking(message: Message, where: Surroundings) -> Edit | None:
    """Moves a cache mark from a thinking block, which takes none, to the end of its message."""
    if not message.facts.marks or all(part.mark is None for part in message.reasoning):
        return None
    parts = [part.with_mark(None) if isinstance(part, Reasoning) else part for part in message.parts]
    return moved([message.with_parts(notes.keep_marks(message.parts, parts))], "thinking takes no cache mark")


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
    return moved([lifted], "a cache mark cannot be inside a result")


@history_rule(
    dialects=("anthropic",),
    on_refusal=r"(?<![.\w])cache_control: extra inputs",
    group="spelling",
    errors=("cache_control: Extra inputs are not permitted",),
)
def top_level_cache_mark(context: Context) -> None:
    """Moves the request's own cache mark onto its last block, for hosts that take none at the top level."""
    mark = context.value("cache_control")
    if mark is not None and context.messages:
        context.replace_field("cache_control", moved([], "this host takes no top-level cache mark"))
        last = context.messages[-1]
        context.swaps[last] = [last.with_parts(notes.keep_marks((Part(mark=mark),), list(last.parts)))]


def _marks(context: Context) -> list[_Mark]:
    parts = [part for message in context.holding(Has.MARK) for part in message.leaves()]
    return _marks_in_fields(context) + [_Mark(part.mark, part) for part in parts if part.mark is not None]


def _marks_in_fields(context: Context) -> list[_Mark]:
    marks = []
    for name in _FIELDS:
        if name in context.fields:
            marks += context.recall.of_field(
                context.fields[name], f"marks in {name}", partial(_marks_in, name)
            )
    return marks


def _marks_in(name: str, value: Json) -> list[_Mark]:
    marks = [object_at(block, *_MARK_KEYS) for block in _blocks(value)]
    return [_Mark(mark, (name, index)) for index, mark in enumerate(marks) if mark]


def _blocks(value: Json) -> list[Json]:
    blocks = value.get("tools") if isinstance(value, dict) else value
    return blocks if isinstance(blocks, list) else []


def _set(new: dict[_Holder, Json], why: str, context: Context) -> None:
    """Gives these holders their new marks. None removes a mark."""
    if not new:
        return
    for name in _FIELDS:
        value = context.value(name)
        old = _blocks(value)
        blocks = [
            _with_mark(block, new[name, at]) if (name, at) in new else block for at, block in enumerate(old)
        ]
        if blocks != old:
            blocks = [block for block in blocks if block != {}]
            context.set_field(name, {**value, "tools": blocks} if isinstance(value, dict) else blocks, why)
    swaps = {holder: holder.with_mark(mark) for holder, mark in new.items() if isinstance(holder, Part)}
    key = context.dialect.mark_key
    for part, changed in swaps.items():
        edit = dropped(why, lossy=False) if changed.mark is None else repaired(Part(node=changed.mark), why)
        context.record(Origin(f"{part.origin.path}.{key}" if key else part.origin.path, part.mark), edit)
    # The whole message is swapped, since a swap of the part would hand its mark on.
    for message in context.holding(Has.MARK):
        if not swaps.keys().isdisjoint(message.leaves()):
            context.swaps[message] = [message.replacing(swaps)]


def _with_mark(block: Json, mark: Json) -> Json:
    key = "cachePoint" if "cachePoint" in block else "cache_control"
    return without(block, key) if mark is None else {**block, key: mark}
