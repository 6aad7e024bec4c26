"""For an agent that asks for a summary by pasting the whole history into one prompt, as OpenCode does.

There are no turns to drop, and no user typed that prompt. The pasted part keeps its head and its tail, and
the instructions around it stay whole.
"""

from fairlead.budget.cost import Cost
from fairlead.budget.draft import Draft, users_texts
from fairlead.budget.meter import Meter
from fairlead.budget.rungs.cap import SHORTEST, longest_cap
from fairlead.sanitizers import notes
from fairlead.sanitizers.changes import SHOWN_CHARS
from fairlead.sanitizers.parts import Text

TRIM_TRANSCRIPT = "trim-transcript"
_OPENS, _CLOSES = "Here is the conversation so far:\n\n<conversation>\n", "\n</conversation>"


def trim_transcript(
    draft: Draft, prompt: int, floor: Cost, limits: Cost, low_water: float, meter: Meter
) -> None:
    """`prompt` is the newest prompt's entry, and `floor` the cost of all that cannot be dropped."""
    message = draft.entries[prompt].message
    old = next((part for part in users_texts(message) if part.text.startswith(_OPENS)), None)
    # The last closing tag, since the history may quote one.
    if old is None or (end := old.text.rfind(_CLOSES)) < len(_OPENS) + 2 * SHORTEST:
        return
    pasted, instructions, origin = old.text[len(_OPENS) : end], old.text[end:], old.origin

    def cut_to(cap: int) -> Text:
        return old.edit(text=_OPENS + notes.head_and_tail(pasted, cap, origin.original.ref) + instructions)

    def floor_with(new: Text) -> Cost:
        return floor.minus(meter.part(old)).plus(meter.part(new))

    def goal(size: int, least: int, limit: int) -> int:
        """The low-water mark, or half of the free room if that is more."""
        return limit if size <= limit else max(int(limit * low_water), (least + limit) // 2)

    least = floor_with(cut_to(SHORTEST))
    if not floor.relieved_by(floor.minus(least), limits):
        return
    mark = Cost(*map(goal, floor, least, limits))

    def suffices(cap: int) -> bool:
        after = floor_with(cut_to(cap))
        return after.tokens <= mark.tokens and after.bytes <= mark.bytes

    new = cut_to(longest_cap(len(pasted), suffices))
    saved, shown = floor.minus(floor_with(new)), notes.head_and_tail(new.text, SHOWN_CHARS)
    reason = "the history in a summary request is too large to fit whole"
    change = origin.original.change(TRIM_TRANSCRIPT, "trimmed", True, origin.path, reason, new.size, shown)
    draft.save(TRIM_TRANSCRIPT, change, saved)
    draft.update(prompt, message.replacing({old: new}), saved)
