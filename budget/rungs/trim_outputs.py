"""For the newest exchange alone: an output that cannot fit whole keeps its head and its tail."""

from itertools import groupby

from fairlead.budget.cost import Cost, total
from fairlead.budget.draft import Draft
from fairlead.budget.meter import Meter
from fairlead.budget.rungs.cap import SHORTEST, longest_cap
from fairlead.budget.rungs.clear_outputs import output_length, output_texts, with_output
from fairlead.sanitizers import notes
from fairlead.sanitizers.changes import SHOWN_CHARS
from fairlead.sanitizers.parts import Part, ToolResult

TRIM_OUTPUTS = "trim-outputs"


def trim_outputs(draft: Draft, start: int, saving: Cost, meter: Meter) -> None:
    """Save that many tokens and bytes in the results from entry `start` on, by cutting the longest."""
    results = {
        result: index
        for index in range(start, len(draft.entries))
        for result in draft.entries[index].message.results
    }
    whole = {result: "\n".join(part.text for part in output_texts(result)) for result in results}

    def cut_to(cap: int) -> dict[ToolResult, ToolResult]:
        return {
            result: with_output(result, notes.head_and_tail(text, cap, result.origin.original.ref))
            for result, text in whole.items()
            if len(text) > cap + SHORTEST
        }

    def suffices(cap: int) -> bool:
        saved = total(meter.part(old).minus(meter.part(new)) for old, new in cut_to(cap).items())
        return saved.tokens >= saving.tokens and saved.bytes >= saving.bytes

    cap = longest_cap(max(map(len, whole.values())), suffices)
    for index, pairs in groupby(cut_to(cap).items(), lambda pair: results[pair[0]]):
        before = draft.total
        swaps: dict[Part, Part] = {}
        for old, new in pairs:
            swaps[old], origin = new, old.origin
            shown = notes.head_and_tail(output_texts(new)[0].text, SHOWN_CHARS)
            change = origin.original.change(
                TRIM_OUTPUTS, "trimmed", True, origin.path, "too large to fit whole", new.size, shown
            )
            draft.save(TRIM_OUTPUTS, change, meter.part(old).minus(meter.part(new)))
        draft.update(index, draft.entries[index].message.replacing(swaps), before.minus(draft.total))


def outputs_cost(draft: Draft, start: int, meter: Meter) -> Cost:
    """How much trimming could save at the most."""
    tokens = size = 0
    for entry in draft.entries[start:]:
        for result in entry.message.results:
            share = max(0, 1 - 2 * SHORTEST / max(output_length(result), 1))
            for cost in map(meter.part, output_texts(result)):
                tokens, size = tokens + int(cost.tokens * share), size + int(cost.bytes * share)
    return Cost(tokens, size)
