"""Where reasoning is signed together with all that precedes it, a cut voids it, and it must go too."""

from fairlead.budget.draft import Draft
from fairlead.budget.meter import Meter
from fairlead.sanitizers import notes
from fairlead.sanitizers.parts import Part, Reasoning

VOID_REASONING = "void-reasoning"
_WHY = "it was signed for a history that has since been edited"


def void_reasoning(draft: Draft, before: int, meter: Meter) -> None:
    """Remove the reasoning of every entry whose place is below `before`."""
    for index, entry in enumerate(draft.entries):
        message = entry.message
        if not message.reasoning or entry.place >= before:
            continue
        if "voided" not in message.memo:
            parts: list[Part] = [part for part in message.parts if not isinstance(part, Reasoning)]
            parts = notes.keep_marks(message.parts, parts or [notes.made(notes.note("reasoning removed"))])
            origins = [part.origin for part in message.reasoning]
            changes = [
                each.original.change(VOID_REASONING, "dropped", True, each.path, _WHY) for each in origins
            ]
            message.memo["voided"] = message.with_parts(parts), changes
        voided, changes = message.memo["voided"]
        total = draft.total
        for part, change in zip(message.reasoning, changes, strict=True):
            saving = meter.part(part)
            if len(message.reasoning) == len(message.parts) and part is message.parts[-1]:
                saving = saving.minus(meter.part(voided.parts[0]))
            draft.save(VOID_REASONING, change, saving)
        draft.update(index, voided, total.minus(draft.total))
