"""A message's price: what it costs, what each rung could save on it, and what it says and does.

The ladder plans on prices alone, so a message that was seen before need not be decoded again.
"""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from fairlead.budget.agents import phrases
from fairlead.budget.cost import Cost
from fairlead.budget.meter import Meter
from fairlead.budget.rungs import (
    BESIDE_OUTPUTS,
    CLEAR_OUTPUTS,
    LONGEST_INPUT,
    REASONING_REMOVED,
    VOID_REASONING,
    Cut,
    output_texts,
)
from fairlead.budget.speakers import Input, input_of, quote_in, recall_tool_announced_by, said_in
from fairlead.budget.tools import Use, use_of
from fairlead.sanitizers.jsonio import encode
from fairlead.sanitizers.model import notes
from fairlead.sanitizers.model.message import Has, Message
from fairlead.sanitizers.model.parts import Part, Reasoning, Text, ToolCall, ToolResult

# An output of no more characters than this saves nothing, once its placeholder is paid for.
_WORTH_CLEARING = 80
# With the keys that an API may put round it.
_PLACEHOLDER_BYTES = 96
_STUB, _LOG, _NEW_TASK, _FAILURE = map(phrases, ("stub", "log", "new_task", "failure"))


class Output(Struct, frozen=True, gc=False, array_like=True):
    """What the planner must know of a tool's result."""

    # The result's index among its message's leaves.
    leaf: int
    # A stub is how Claude Code answers a repeated read: it only points at the earlier result.
    sort: Literal["content", "stub", "log", "error"]
    tokens: int
    # The id that it gives to a new task.
    task: str
    # The size of what it passes on as said by the user.
    quoted: int


class Price(Struct, frozen=True, gc=False, array_like=True):
    cost: Cost
    # The cuts that the rungs could make.
    cuts: tuple[Cut, ...]
    input: Input
    # The bits of `Says`.
    says: int
    # One for each of its calls, and one for each of its results.
    uses: tuple[Use | None, ...]
    outputs: tuple[Output, ...]
    # The name of the recall tool, if it announces that.
    recall_tool: str


def price_of(message: Message, meter: Meter) -> Price:
    costs = {part: meter.part(part) for part in message.parts}
    leaves, cuts, outputs = message.leaves(), [], []
    for leaf, part in enumerate(leaves):
        if type(part) is ToolResult:
            outputs.append(_output(part, leaf, costs[part].tokens, meter))
            if saving := _saved_by_clearing(part, costs[part], meter):
                cuts.append(Cut(CLEAR_OUTPUTS.name, leaf, saving))
    # Most messages hold nothing that another rung could cut.
    if message.size > LONGEST_INPUT or not all(map(_is_plain, leaves)):
        cuts += _other_cuts(message, costs, meter)
    if message.facts.kinds & Has.REASONING:
        reasoning = message.reasoning
        savings = [costs[part] for part in reasoning]
        if len(reasoning) == len(message.parts):
            savings[-1] = savings[-1].minus(meter.part(notes.made(REASONING_REMOVED)))
        cuts += [Cut(VOID_REASONING, 0, saving) for saving in savings]
    # Most are only calls or results, too.
    has_words = len(message.parts) > len(message.facts.call_ids) + len(outputs)
    says = 0
    for bits, _ in said_in(message) if has_words else []:
        says |= bits
    return Price(
        meter.message(message, costs.values()),
        tuple(cuts),
        input_of(message, says),
        says,
        tuple(map(use_of, message.calls)),
        tuple(outputs),
        recall_tool_announced_by(message) if has_words and message.role != "assistant" else "",
    )


def _output(result: ToolResult, leaf: int, tokens: int, meter: Meter) -> Output:
    first = result.parts[0].text if result.parts and type(result.parts[0]) is Text else ""
    task, quote = _NEW_TASK.match(first), quote_in(result)
    return Output(
        leaf,
        "error"
        if result.is_error or _FAILURE.match(first)
        else "stub"
        if _STUB.match(first)
        else "log"
        if _LOG.match(first)
        else "content",
        tokens,
        task[task.lastindex or 0] if task else "",
        meter.size(quote) if quote else 0,
    )


def _saved_by_clearing(result: ToolResult, cost: Cost, meter: Meter) -> Cost | None:
    """It makes no placeholder, since a long history that is new has a great many outputs to price."""
    texts = output_texts(result)
    if sum([len(part.text) for part in texts]) <= _WORTH_CLEARING:
        return None
    if len(texts) == len(result.parts):
        tokens = cost.tokens - meter.framing.result
    else:
        tokens = sum([meter.text(part.text) for part in texts])
    size = sum([len(encode(part.node if part.is_data else part.text)) for part in texts])
    return Cost(tokens - meter.cleared_output, size - _PLACEHOLDER_BYTES)


def _other_cuts(message: Message, costs: dict[Part, Cost], meter: Meter) -> Iterator[Cut]:
    leaves = {part: leaf for leaf, part in enumerate(message.leaves())}
    for rung in BESIDE_OUTPUTS:
        for part in rung.targets(message):
            if made := rung.replace(part, Cut(rung.name)):
                whole = costs.get(part) or meter.part(part)
                # Its own JSON tells its size best, escapes and all.
                whole = whole if part.edited else replace(whole, bytes=part.origin.original.size)
                yield Cut(rung.name, leaves[part], whole.minus(meter.part(made[0])))


def _is_plain(part: Part) -> bool:
    if type(part) is Text:
        return not notes.is_ours(part.text)
    return type(part) in (ToolCall, ToolResult, Reasoning)
