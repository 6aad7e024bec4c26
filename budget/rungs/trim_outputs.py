"""For the newest exchange alone: an output that cannot fit whole keeps its head and its tail."""

from fairlead.budget.cost import Cost, total
from fairlead.budget.draft import Draft
from fairlead.budget.meter import Meter
from fairlead.budget.rungs.clear_outputs import output_length, output_texts, with_output
from fairlead.sanitizers import notes
from fairlead.sanitizers.parts import Part, ToolResult

TRIM_OUTPUTS = "trim-outputs"
_SHORTEST = 120
# Head and tail may be denser than the middle, so the cut is measured and made again.
_TRIES = 6


def trim_outputs(draft: Draft, start: int, saving: Cost, meter: Meter) -> None:
    """Save that many tokens and bytes in the results from entry `start` on, by cutting the longest."""
    results = {
        result: index
        for index in range(start, len(draft.entries))
        for result in draft.entries[index].message.results
    }
    whole = {result: "\n".join(part.text for part in output_texts(result)) for result in results}
    have = outputs_cost(draft, start, meter)
    share = min((1 - saving.tokens / max(have.tokens, 1)), (1 - saving.bytes / max(have.bytes, 1)))
    length = sum(map(len, whole.values()))
    keep = length * max(share, 0)
    swaps: dict[ToolResult, ToolResult] = {}
    for attempt in range(_TRIES):
        cap = _cap(sorted(map(len, whole.values())), int(keep))
        swaps = {
            result: with_output(result, notes.head_and_tail(text, cap, result.origin.original.ref))
            for result, text in whole.items()
            if len(text) > cap + _SHORTEST
        }
        saved = total(meter.part(old).minus(meter.part(new)) for old, new in swaps.items())
        short = saving.minus(saved)
        if short.tokens <= 0 and short.bytes <= 0:
            break
        # Cut what is missing, with a margin that grows from one try to the next.
        missing = max(short.tokens / max(have.tokens, 1), short.bytes / max(have.bytes, 1))
        keep -= (length * missing + _SHORTEST / 4) * 2**attempt
    for old, new in swaps.items():
        index, origin, cost = results[old], old.origin, meter.part(old).minus(meter.part(new))
        shown = notes.head_and_tail(output_texts(new)[0].text, 4000)
        change = origin.original.change(
            TRIM_OUTPUTS, "trimmed", True, origin.path, "too large to fit whole", new.size, shown
        )
        draft.save(TRIM_OUTPUTS, change, cost)
        exchanged: dict[Part, Part] = {old: new}
        draft.update(index, draft.entries[index].message.replacing(exchanged), cost)


def outputs_cost(draft: Draft, start: int, meter: Meter) -> Cost:
    """How much trimming could save at the most."""
    tokens = size = 0
    for entry in draft.entries[start:]:
        for result in entry.message.results:
            share = max(0, 1 - 2 * _SHORTEST / max(output_length(result), 1))
            for cost in map(meter.part, output_texts(result)):
                tokens, size = tokens + int(cost.tokens * share), size + int(cost.bytes * share)
    return Cost(tokens, size)


def _cap(lengths: list[int], keep: int) -> int:
    """The one length to which the longest must be cut for all to add up to `keep`."""
    for count, length in enumerate(lengths):
        if length * (len(lengths) - count) > keep:
            return max(keep // (len(lengths) - count), _SHORTEST)
        keep -= length
    return max(lengths, default=0)
