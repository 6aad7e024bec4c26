"""The rungs: how each edits a part. When to use one is the ladder's choice.

A rung is asked twice: what an edit would save, and later to make it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from fairlead.budget.cost import Cost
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
_TRANSCRIPT_OPENS, _TRANSCRIPT_CLOSES = (
    "Here is the conversation so far:\n\n<conversation>\n",
    "\n</conversation>",
)


class Cut(Struct, frozen=True, gc=False, cache_hash=True):
    """One rung's edit of one part, as numbers."""

    rung: str
    # The part's index among its message's leaves.
    leaf: int = 0
    saving: Cost = Cost()
    # How many characters stay, for the rungs that trim to a length of the planner's choosing.
    keep: int = 0
    # What the planner has the rung add: the digest, or the output that a stub points at.
    text: str = ""


# The new part, and the text that the model sees in the old one's place.
Replacement = tuple[Part, str]


@dataclass(frozen=True, slots=True, eq=False)
class Rung:
    name: str
    action: Action
    reason: str
    # It is given a part, and a cut whose saving may not be known yet.
    replace: Callable[[Any, Cut], Replacement | None]
    targets: Callable[[Message], Sequence[Part]] = lambda message: message.results


def output_texts(result: ToolResult) -> list[Text]:
    return [part for part in result.parts if type(part) is Text and not notes.is_placeholder(part.text)]


def output_of(result: ToolResult) -> str:
    return "\n".join([part.text for part in output_texts(result)])


def _with_output(result: ToolResult, text: str) -> Replacement:
    """Puts one text in the place of all a result's output. Its id, its flags and its attachments stay."""
    first, *others = output_texts(result)
    new = first.as_text(text)
    for part in others:
        new = new if part.mark is None else new.with_mark(part.mark)
    gone = set(others)
    parts = [new if part is first else part for part in result.parts if part not in gone]
    return result.edit(parts=tuple(parts)), text


def _foreign_compactions(message: Message) -> list[Part]:
    return [part for part in message.parts if part.foreign and isinstance(part, Compaction)]


def _strip_compaction(part: Compaction, _: Cut) -> Replacement:
    text = part.summary or notes.note("unreadable summary removed")
    return part.as_text(text), text


def _clear_output(result: ToolResult, cut: Cut) -> Replacement:
    placeholder = notes.cleared_output(len(output_of(result)), result.origin.original.ref)
    return _with_output(result, placeholder + cut.text)


def _attachments(message: Message) -> Sequence[Part]:
    """A file or an orphaned output that became fenced text is still no user's text, and counts as one."""
    if message.role != "user":
        # An unknown block in a reply may be tied to its neighbours, so it goes only with its step.
        return message.attachments
    return [
        part
        for part in message.leaves()
        if (type(part) in (Attachment, Opaque) and part.origin is not message.origin)
        or (notes.is_fenced(part) and part in message.parts)
    ]


def _clear_attachment(part: Part, cut: Cut) -> Replacement:
    noun = part.noun if isinstance(part, Attachment) else "attachment"
    text = notes.placeholder(part, f"{noun} cleared to make room").text + cut.text
    return part.as_text(text), text


def _long_inputs(message: Message) -> list[Part]:
    return [call for call in message.calls if len(call.input_text) > LONGEST_INPUT]


def _trim_input(call: ToolCall, _: Cut) -> Replacement | None:
    new = trim_input(call, LONGEST_INPUT)
    return (new, new.input_text[:LONGEST_INPUT]) if len(new.input_text) < len(call.input_text) else None


def _trim_output(result: ToolResult, cut: Cut) -> Replacement | None:
    output = output_of(result)
    if len(output) <= cut.keep + SHORTEST_TRIM:
        return None
    return _with_output(result, notes.head_and_tail(output, cut.keep, result.origin.original.ref) + cut.text)


def _transcripts(message: Message) -> Sequence[Part]:
    """OpenCode asks for a summary by pasting the whole history into one prompt, which no user typed."""
    texts = [part for part in message.parts if type(part) is Text] if message.role == "user" else []
    return [part for part in texts if part.text.startswith(_TRANSCRIPT_OPENS)][:1]


def _trim_transcript(prompt: Text, cut: Cut) -> Replacement | None:
    # The history ends at the last closing tag, since it may quote one.
    history, closing, instructions = prompt.text.removeprefix(_TRANSCRIPT_OPENS).rpartition(
        _TRANSCRIPT_CLOSES
    )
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
                        _strip_compaction, _foreign_compactions)
CLEAR_OUTPUTS = Rung("clear-outputs", "cleared", "old tool output", _clear_output)
CLEAR_ATTACHMENTS = Rung("clear-attachments", "cleared", "old attachment", _clear_attachment, _attachments)
TRIM_INPUTS = Rung("trim-inputs", "trimmed", f"tool input over {LONGEST_INPUT} characters",
                   _trim_input, _long_inputs)
# These two are for the newest exchange alone.
TRIM_OUTPUTS = Rung("trim-outputs", "trimmed", "too large to fit whole", _trim_output)
TRIM_TRANSCRIPT = Rung("trim-transcript", "trimmed",
                       "the history in a summary request is too large to fit whole",
                       _trim_transcript, _transcripts)
# The one edit that adds text.
RESTORE_OUTPUT = Rung("restore-output", "repaired", "the read that it points at is out of view",
                      _restore_output)
# fmt: on

# These two remove whole messages.
DROPS = DROP_STEPS, DROP_TURNS = "drop-steps", "drop-turns"
# Where reasoning is signed together with all that precedes it, a cut voids it, and it must go too.
VOID_REASONING = "void-reasoning"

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
    leaves, swaps, changes = message.leaves(), {}, []
    for cut in cuts:
        rung, part = _BY_NAME.get(cut.rung), leaves[cut.leaf]
        if rung and (made := rung.replace(part, cut)):
            swaps[part], shown = made
            lossy, origin = rung is not RESTORE_OUTPUT, part.origin
            changes.append(
                origin.original.change(
                    rung.name, rung.action, lossy, origin.path, rung.reason, swaps[part].size, shown
                )
            )
    edited = message.replacing(swaps) if swaps else message
    if any(cut.rung == VOID_REASONING for cut in cuts):
        why = "it was signed for a history that has since been edited"
        origins = [part.origin for part in edited.reasoning]
        changes[:0] = [old.original.change(VOID_REASONING, "dropped", True, old.path, why) for old in origins]
        parts: list[Part] = [part for part in edited.parts if not isinstance(part, Reasoning)]
        edited = edited.with_parts(notes.keep_marks(edited.parts, parts or [notes.made(REASONING_REMOVED)]))
    return Rewritten([edited], changes)
