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
from fairlead.budget.speakers import Input, Says, input_of, quote_in, recall_tool_announced_by, said_in
from fairlead.budget.tools import Use, use_of
from fairlead.sanitizers.jsonio import encode
from fairlead.sanitizers.model import notes
from fairlead.sanitizers.model.message import Message
from fairlead.sanitizers.model.parts import Reasoning, Text, ToolCall, ToolResult

# An output of no more characters than this saves nothing, once its placeholder is paid for.
_WORTH_CLEARING = 80
# With the keys that an API may put round it.
_PLACEHOLDER_BYTES = 96
_STUB, _LOG, _NEW_TASK, _FAILURE = map(phrases, ("stub", "log", "new_task", "failure"))

# A stub is how Claude Code answers a repeated read: it only points at the earlier result.
Sort = Literal["content", "stub", "log", "error"]


class Output(Struct, frozen=True, gc=False, array_like=True):
    """What the planner must know of a tool's result."""

    # The result's index among its message's leaves.
    leaf: int
    sort: Sort
    tokens: int
    # The id that it gives to a new task.
    task: str
    # The size of what it passes on as said by the user.
    quoted: int


class Price(Struct, frozen=True, gc=False, array_like=True):
    cost: Cost
    # The cuts that the rungs could make.
    cuts: tuple[Cut, ...]
    # These remove its reasoning, which goes as a whole.
    voids: tuple[Cut, ...]
    input: Input
    # The bits of `Says`.
    says: int
    # One for each of its calls, and one for each of its results.
    uses: tuple[Use | None, ...]
    outputs: tuple[Output, ...]
    # The name of the recall tool, if it announces that.
    recall_tool: str


def price_of(meter: Meter, message: Message) -> Price:
    tokens = {part: meter.tokens(part) for part in message.parts}
    cuts, voids, outputs = [], [], []
    # Most messages hold nothing that a rung could cut, but for outputs.
    has_more_to_cut, has_words = message.size > LONGEST_INPUT, False
    for leaf, part in enumerate(message.leaves()):
        if type(part) is ToolResult:
            outputs.append(_output(part, leaf, tokens[part], meter))
            if saving := _saved_by_clearing(part, tokens[part], meter):
                cuts.append(Cut(CLEAR_OUTPUTS.name, leaf, saving))
        elif type(part) is Reasoning:
            voids.append(Cut(VOID_REASONING, leaf, Cost(tokens[part], part.size)))
        elif type(part) is not ToolCall:
            has_words = has_words or part in tokens
            has_more_to_cut = has_more_to_cut or type(part) is not Text or notes.is_ours(part.text)
    if has_more_to_cut:
        cuts += _other_cuts(message, meter)
    if voids and len(voids) == len(tokens):
        voids[-1] = replace(voids[-1], saving=voids[-1].saving - meter.part(notes.made(REASONING_REMOVED)))
    says = Says.NOTHING
    if has_words:
        for bits, _ in said_in(message):
            says |= bits
    return Price(
        meter.message(message, tokens.values()),
        tuple(cuts),
        tuple(voids),
        input_of(message, says),
        says,
        tuple(map(use_of, message.calls)),
        tuple(outputs),
        recall_tool_announced_by(message) if has_words and message.role != "assistant" else "",
    )


def _output(result: ToolResult, leaf: int, tokens: int, meter: Meter) -> Output:
    first = result.parts[0].text if result.parts and type(result.parts[0]) is Text else ""
    sort = "error" if result.is_error else _sort_of(first)
    task, quote = _NEW_TASK.match(first), quote_in(result)
    return Output(
        leaf, sort, tokens, task[task.lastindex or 0] if task else "", meter.size(quote) if quote else 0
    )


def _sort_of(output: str) -> Sort:
    if _FAILURE.match(output):
        return "error"
    if _STUB.match(output):
        return "stub"
    return "log" if _LOG.match(output) else "content"


def _saved_by_clearing(result: ToolResult, tokens: int, meter: Meter) -> Cost | None:
    """It makes no placeholder, since a long history that is new has a great many outputs to price."""
    texts = output_texts(result)
    if sum([len(part.text) for part in texts]) <= _WORTH_CLEARING:
        return None
    if len(texts) == len(result.parts):
        tokens -= meter.framing.result
    else:
        tokens = sum(map(meter.tokens, texts))
    size = sum([len(encode(part.node if part.is_data else part.text)) for part in texts])
    return Cost(tokens - meter.cleared_output, size - _PLACEHOLDER_BYTES)


def _other_cuts(message: Message, meter: Meter) -> Iterator[Cut]:
    for rung in BESIDE_OUTPUTS:
        for leaf, part in rung.targets(message):
            if made := rung.replace(part, Cut(rung.name, leaf)):
                whole = meter.part(part)
                if not part.edited:
                    # Its own JSON tells its size best, escapes and all.
                    whole = replace(whole, bytes=part.origin.original.size)
                yield Cut(rung.name, leaf, whole - meter.part(made[0]))
