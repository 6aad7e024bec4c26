"""The rungs: how each edits a part. When to use one is the ladder's choice.

A rung is asked twice: what an edit would save, and later to make it.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from fairlead.budget.cost import Cost, total
from fairlead.sanitizers.model import notes
from fairlead.sanitizers.model.arguments import trim_input
from fairlead.sanitizers.model.changes import Action
from fairlead.sanitizers.model.message import Message, Rewritten
from fairlead.sanitizers.model.parts import (
    Attachment,
    Compaction,
    Opaque,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)

LONGEST_INPUT = 8000
# A text that is trimmed keeps at least this many characters.
SHORTEST_TRIM = 120
REASONING_REMOVED = notes.note("reasoning removed")
_TRANSCRIPT_OPENS = "Here is the conversation so far:\n\n<conversation>\n"
_TRANSCRIPT_CLOSES = "\n</conversation>"


class Cut(Struct, frozen=True, gc=False, cache_hash=True):
    """One rung's edit of one part, as numbers."""

    rung: str
    # The part's index among its message's leaves.
    leaf: int
    saving: Cost = Cost()
    # How many characters stay, for the rungs that trim to a length of the planner's choosing.
    keep: int = 0
    # What the planner has the rung add: the digest, or the output that a stub points at.
    text: str = ""


def saved_by(cuts: Iterable[Cut]) -> Cost:
    return total([cut.saving for cut in cuts])


# The new part, and the text that the model sees in the old one's place.
Replacement = tuple[Part, str]


@dataclass(frozen=True, slots=True, eq=False)
class Rung:
    name: str
    action: Action
    reason: str
    # It says whether the rung is for this part of this message.
    applies: Callable[[Part, Message], bool]
    # It is given such a part, and a cut whose saving may not be known yet.
    replace: Callable[[Any, Cut], Replacement | None]

    def targets(self, message: Message) -> list[tuple[int, Part]]:
        """Returns the parts that the rung is for, each with its index among the leaves."""
        return [(leaf, part) for leaf, part in enumerate(message.leaves()) if self.applies(part, message)]


def _is_result(part: Part, _: Message) -> bool:
    return type(part) is ToolResult


def output_texts(result: ToolResult) -> list[Text]:
    return [part for part in result.parts if type(part) is Text and not notes.is_placeholder(part.text)]


def output_of(result: ToolResult) -> str:
    return "\n".join([part.text for part in output_texts(result)])


def _with_output(result: ToolResult, text: str) -> Replacement:
    """Puts one text in the place of all a result's output. Its id, its flags and its attachments stay."""
    first, *others = output_texts(result)
    new = first.as_text(text)
    for part in others:
        if part.mark is not None:
            new = new.with_mark(part.mark)
    gone = set(others)
    parts = [new if part is first else part for part in result.parts if part not in gone]
    return result.edit(parts=tuple(parts)), text


def _is_foreign_compaction(part: Part, _: Message) -> bool:
    return part.foreign and type(part) is Compaction


def _strip_compaction(part: Compaction, _: Cut) -> Replacement:
    text = part.summary or notes.note("unreadable summary removed")
    return part.as_text(text), text


def _clear_output(result: ToolResult, cut: Cut) -> Replacement:
    placeholder = notes.cleared_output(len(output_of(result)), result.origin.original.ref)
    return _with_output(result, placeholder + cut.text)


def _is_attached(part: Part, message: Message) -> bool:
    """A file or an orphaned output that became fenced text is still no user's text, and counts as one."""
    if message.role != "user":
        # An unknown block in a reply may be tied to its neighbours, so it goes only with its step.
        return type(part) is Attachment
    if type(part) in (Attachment, Opaque):
        return part.origin is not message.origin
    return notes.is_fenced(part) and part in message.parts


def _clear_attachment(part: Part, cut: Cut) -> Replacement:
    noun = part.noun if isinstance(part, Attachment) else "attachment"
    text = notes.placeholder(part, f"{noun} cleared to make room").text + cut.text
    return part.as_text(text), text


def _has_long_input(part: Part, _: Message) -> bool:
    return type(part) is ToolCall and len(part.input_text) > LONGEST_INPUT


def _trim_input(call: ToolCall, _: Cut) -> Replacement | None:
    new = trim_input(call, LONGEST_INPUT)
    return (new, new.input_text[:LONGEST_INPUT]) if len(new.input_text) < len(call.input_text) else None


def _trim_output(result: ToolResult, cut: Cut) -> Replacement | None:
    output = output_of(result)
    if len(output) <= cut.keep + SHORTEST_TRIM:
        return None
    return _with_output(result, notes.head_and_tail(output, cut.keep, result.origin.original.ref) + cut.text)


def _is_transcript(part: Part, message: Message) -> bool:
    """OpenCode asks for a summary by pasting the whole history into one prompt, which no user typed."""
    is_pasted = type(part) is Text and part.text.startswith(_TRANSCRIPT_OPENS)
    return is_pasted and message.role == "user" and part in message.parts


def _trim_transcript(prompt: Text, cut: Cut) -> Replacement | None:
    # The history ends at the last closing tag, since it may quote one.
    pasted = prompt.text.removeprefix(_TRANSCRIPT_OPENS)
    history, closing, instructions = pasted.rpartition(_TRANSCRIPT_CLOSES)
    if len(history) <= cut.keep + SHORTEST_TRIM:
        return None
    history = notes.head_and_tail(history, cut.keep, prompt.origin.original.ref)
    text = _TRANSCRIPT_OPENS + history + closing + instructions
    return prompt.edit(text=text), text


def _restore_output(stub: ToolResult, cut: Cut) -> Replacement | None:
    # The stub is one line. The agent's reminders may follow it.
    _, newline, reminders = output_of(stub).partition("\n")
    return _with_output(stub, cut.text + newline + reminders) if cut.text else None


# fmt: off
STRIP_COMPACTION = Rung("strip-compaction", "cleared", "the target cannot read this compaction entry",
                        _is_foreign_compaction, _strip_compaction)
CLEAR_OUTPUTS = Rung("clear-outputs", "cleared", "old tool output", _is_result, _clear_output)
CLEAR_ATTACHMENTS = Rung("clear-attachments", "cleared", "old attachment", _is_attached, _clear_attachment)
TRIM_INPUTS = Rung("trim-inputs", "trimmed", f"tool input over {LONGEST_INPUT} characters",
                   _has_long_input, _trim_input)
# These two are for the newest exchange alone.
TRIM_OUTPUTS = Rung("trim-outputs", "trimmed", "too large to fit whole", _is_result, _trim_output)
TRIM_TRANSCRIPT = Rung("trim-transcript", "trimmed",
                       "the history in a summary request is too large to fit whole",
                       _is_transcript, _trim_transcript)
# The one edit that adds text.
RESTORE_OUTPUT = Rung("restore-output", "repaired", "the read that it points at is out of view",
                      _is_result, _restore_output)
# fmt: on

# These two remove whole messages.
DROPS = DROP_STEPS, DROP_TURNS = "drop-steps", "drop-turns"
# Where reasoning is signed together with all that precedes it, a cut voids it, and it must go too.
VOID_REASONING = "void-reasoning"
_WHY_VOID = "it was signed for a history that has since been edited"

# Cheapest loss first.
IN_PLACE = (STRIP_COMPACTION, CLEAR_OUTPUTS, CLEAR_ATTACHMENTS, TRIM_INPUTS)
# When tokens are not the trouble, bytes or a count are, and those are the attachments'.
FOR_BULK = (CLEAR_ATTACHMENTS, STRIP_COMPACTION, CLEAR_OUTPUTS, TRIM_INPUTS)
BESIDE_OUTPUTS = (STRIP_COMPACTION, CLEAR_ATTACHMENTS, TRIM_INPUTS)
REPORTED = (
    *(rung.name for rung in IN_PLACE),
    *DROPS,
    TRIM_OUTPUTS.name,
    TRIM_TRANSCRIPT.name,
    VOID_REASONING,
    RESTORE_OUTPUT.name,
)
_BY_NAME = {rung.name: rung for rung in (*IN_PLACE, TRIM_OUTPUTS, TRIM_TRANSCRIPT, RESTORE_OUTPUT)}


def make_cuts(message: Message, cuts: Sequence[Cut]) -> Rewritten:
    """Makes the cuts that were planned for one message."""
    leaves, swaps, changes, voided = message.leaves(), {}, [], []
    for cut in cuts:
        part = leaves[cut.leaf]
        original, path = part.origin.original, part.origin.path
        rung = _BY_NAME.get(cut.rung)
        if rung is None:
            voided.append(original.change(VOID_REASONING, "dropped", True, path, _WHY_VOID))
        elif made := rung.replace(part, cut):
            new, shown = made
            swaps[part], lossy = new, rung is not RESTORE_OUTPUT
            changes.append(original.change(rung.name, rung.action, lossy, path, rung.reason, new.size, shown))
    edited = message.replacing(swaps) if swaps else message
    if voided:
        parts: list[Part] = [part for part in edited.parts if not isinstance(part, Reasoning)]
        edited = edited.with_parts(notes.keep_marks(edited.parts, parts or [notes.made(REASONING_REMOVED)]))
    return Rewritten([edited], voided + changes)
