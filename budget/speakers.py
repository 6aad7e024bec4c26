"""Tells a user's own words from what agents, tools and Fairlead write in the user's role."""

import re
from collections.abc import Iterable, Iterator
from typing import Literal

from fairlead.budget.agents import phrases
from fairlead.budget.rungs import output_of
from fairlead.sanitizers.jsonio import text_at, to_text
from fairlead.sanitizers.model import billable, notes
from fairlead.sanitizers.model.message import Message
from fairlead.sanitizers.model.parts import Attachment, Compaction, Opaque, Part, Text, ToolResult

# What a message in the user's role brings: words that may start a turn, a system message that had to change
# its role, attachments of the user's, or none of those.
Input = Literal["words", "system", "attachments", "other"]


class Says:
    """What a text or a message says that the ladder must know. These are bits."""

    NOTHING = 0
    PROMPT = 1 << 0
    SUMMARY = 1 << 1
    INSTRUCTIONS = 1 << 2
    # A subagent's report.
    REPORT = 1 << 3
    SUMMARY_QUESTION = 1 << 4
    SUMMARY_REQUEST = 1 << 5
    # Only the provider can read this summary, so no digest can hold it.
    SEALED_SUMMARY = 1 << 6
    # The model says something, and does not only call tools.
    TALK = 1 << 7
    # A digest of ours, which was saved with a session.
    DIGEST = 1 << 8


# A text is known by this many characters from its start.
_OPENING = 500
_MOST_WRAPPERS = 32
_WRAPPER = re.compile(
    rf"<({phrases('tags').pattern})[ >]|{phrases('asides').pattern}|\[fairlead: [^\]\n]{{1,300}}\](?= )"
)
_MOVED_MEDIA, _INSTRUCTIONS = phrases("moved_media"), phrases("instructions")
_QUEUED, _REMINDED_INSTRUCTIONS = phrases("queued"), phrases("reminded_instructions")
_ANSWER, _SUMMARY_REQUEST = phrases("answer"), phrases("summary_request")
_OPENINGS = (
    (_INSTRUCTIONS, Says.INSTRUCTIONS),
    (phrases("not_typed", "moved_media"), Says.NOTHING),
    (phrases("report"), Says.REPORT),
    (phrases("summary"), Says.SUMMARY),
    (phrases("summary_question"), Says.SUMMARY_QUESTION),
)
_ITEMS = ((phrases("report_item"), Says.REPORT), (phrases("summary_request_item"), Says.SUMMARY_REQUEST))

# Gemini CLI puts the files that a prompt names between the first two. It passes on its model's whole reply
# as a summary, which may reason first, and a project's instructions inside its session's context.
_FILES_FOLLOW, _FILES_END = "--- Content from referenced files ---", "--- End of content ---"
_SUMMARY_ENDS = ("</state_snapshot>", "</state_snapshot>\n```")
_LOADED_CONTEXT = "<loaded_context>"
# Claude Code adds its reminders to the end of a result, for models that take no system messages.
_REMINDER, _REMINDER_END = "<system-reminder>", "</system-reminder>"
_QUEUED_IN_A_RESULT = re.compile(rf"{_REMINDER}\n((?:{_QUEUED.pattern}).*?)(?:{_REMINDER_END}|\Z)", re.S)
_MOST_REMINDER_CHARS = 50_000

# Agents put the server's name before the tool's. Codex lists only the server, until the tool is searched for.
_RECALL_TOOL = re.compile(r"\b(?:mcp_+)?fairlead(?:[-_]run)?_+recall\b|\b(mcp__fairlead(?:_run)?)(?![\w-])")
_ANY_RECALL_TOOL = re.compile(r'"name":"([\w.-]{0,60}recall)"')
# How the tool's description opens, by which it is known under a server of any name.
RECALL_DESCRIPTION = "Get back what was removed from this conversation to make room."


def said_in(message: Message) -> list[tuple[int, str]]:
    """Returns the pieces of a message that say something, each with its bit of `Says`."""
    said, texts = [], []
    for part in message.parts:
        if type(part) is Text:
            texts.append(part.text)
        elif type(part) is Compaction:
            said.append((Says.SUMMARY if part.summary else Says.SEALED_SUMMARY, part.summary))
        elif type(part) is Opaque and isinstance(part.node, dict):
            kind, content = text_at(part.node, "type"), part.node.get("content")
            said += [(bit, billable.instructions_in(content)) for item, bit in _ITEMS if item.fullmatch(kind)]
    if message.role == "assistant":
        said += [(Says.TALK, text) for text in texts if text.strip()]
    elif message.role == "user" and not _was_a_system_message(message):
        said += _users_pieces(texts)
    return said


def words_in(message: Message, says: int) -> str:
    return "\n".join([text for bits, text in said_in(message) if bits & says]).strip()


def _users_pieces(texts: Iterable[str]) -> Iterator[tuple[int, str]]:
    among_files = False
    for text in texts:
        opening = text[:_OPENING].strip()
        if among_files or opening == _FILES_FOLLOW:
            among_files = opening != _FILES_END
        else:
            yield from _pieces(text)


def _pieces(text: str) -> Iterator[tuple[int, str]]:
    """Splits the agent's wrappers off the front of a text, as when a gateway has joined a message's parts."""
    start = 0
    for _ in range(_MOST_WRAPPERS):
        opening = text[start : start + _OPENING]
        wrapper = _WRAPPER.match(text, start + len(opening) - len(opening.lstrip()))
        if not wrapper:
            break
        if text.startswith(" ", wrapper.end()) and wrapper[1] and f"</{wrapper[1]}>" not in text:
            break  # The user is talking about the tag.
        start = _end_of_tag(wrapper[1], text, wrapper.end()) if wrapper[1] else wrapper.end()
        yield _wrapped(text[wrapper.start() : start])
    rest = text[start:]
    yield _says(rest), rest


def _end_of_tag(tag: str, text: str, start: int) -> int:
    """A tag ends at the last closing before the next opening, since what is inside may quote one."""
    closing = f"</{tag}>"
    if (first := text.find(closing, start)) < 0:
        return len(text)
    reopened = text.find(f"<{tag}>", first)
    return text.rfind(closing, first, len(text) if reopened < 0 else reopened) + len(closing)


def _wrapped(text: str) -> tuple[int, str]:
    if text.startswith(_REMINDER):
        inside = text.removeprefix(_REMINDER).removesuffix(_REMINDER_END).strip()
        if _QUEUED.match(inside):
            return Says.PROMPT, inside
        return Says.INSTRUCTIONS if _REMINDED_INSTRUCTIONS.search(text, 0, _OPENING) else Says.NOTHING, text
    if text.startswith("<session_context>") and _LOADED_CONTEXT in text:
        return Says.INSTRUCTIONS, text[text.index(_LOADED_CONTEXT) :]
    return Says.INSTRUCTIONS if _INSTRUCTIONS.match(text) else Says.NOTHING, text


def _says(text: str) -> int:
    opening = text[:_OPENING].lstrip()
    if notes.is_ours(opening):
        is_digest = opening.startswith("[fairlead: earlier ") and not notes.is_placeholder(text)
        return Says.DIGEST if is_digest else Says.NOTHING
    for pattern, bit in _OPENINGS:
        if pattern.match(opening):
            return bit
    if text[-_OPENING:].rstrip().endswith(_SUMMARY_ENDS):
        return Says.SUMMARY
    if _SUMMARY_REQUEST.search(opening):
        return Says.PROMPT | Says.SUMMARY_REQUEST
    return Says.PROMPT if text.strip() else Says.NOTHING


def input_of(message: Message, says: int) -> Input:
    if message.role != "user" or len(message.facts.result_ids) == message.facts.parts:
        return "other"
    if _was_a_system_message(message):
        return "system"
    texts = [part.text for part in message.parts if isinstance(part, Text)]
    if says & Says.PROMPT or not all(map(_starts_no_turn, texts)):
        return "words"
    if any(notes.disowns(text) or _MOVED_MEDIA.match(text) for text in texts):
        return "other"
    return "attachments" if any(_was_attached(part, message) for part in message.parts) else "other"


def _starts_no_turn(text: str) -> bool:
    return notes.is_ours(text) or text.startswith(_REMINDER) or _MOVED_MEDIA.match(text) is not None


def _was_attached(part: Part, message: Message) -> bool:
    """A repair may have left a file's text or a placeholder where the file was."""
    if isinstance(part, Text):
        return part.edited and part.origin.value is not None and notes.is_ours(part.text)
    return isinstance(part, Attachment | Opaque) and part.origin is not message.origin


def _was_a_system_message(message: Message) -> bool:
    first = message.parts[0] if message.parts else None
    return isinstance(first, Text) and first.text == notes.SYSTEM_FOLLOWS


def _result_at(message: Message, leaf: int) -> ToolResult:
    result = message.leaves()[leaf]
    assert isinstance(result, ToolResult)
    return result


def output_at(message: Message, leaf: int) -> str:
    """Leaves out the agent's reminders: they were for their moment, and may hold a prompt."""
    output = _without_reminders(output_of(_result_at(message, leaf)))
    # In a saved session, an output that we cleared may hold a digest.
    return "" if notes.is_cleared_output(output.partition("\n")[0]) else output


def quote_at(message: Message, leaf: int) -> str:
    return quote_in(_result_at(message, leaf))


def quote_in(result: ToolResult) -> str:
    """Returns what a result passes on as said by the user. Any tool could have written the same."""
    texts = [part.text for part in result.parts if type(part) is Text] or [""]
    quotes = [_without_reminders(texts[0])] if _ANSWER.match(texts[0]) else []
    if _ends_in_a_reminder(texts[-1]):
        quotes += _QUEUED_IN_A_RESULT.findall(texts[-1][-_MOST_REMINDER_CHARS:])
    return "\n".join(quotes).strip()


def _without_reminders(output: str) -> str:
    return output.partition(f"\n\n{_REMINDER}\n")[0] if _ends_in_a_reminder(output) else output


def _ends_in_a_reminder(output: str) -> bool:
    return output.endswith((_REMINDER_END, f"{_REMINDER_END}\n"))


def recall_tool_in(offer: str) -> str:
    """Returns the name of the recall tool, if this JSON of tools or this announcement offers it."""
    if "fairlead" in offer and (found := _RECALL_TOOL.search(offer)):
        return f"{found[1]}__recall" if found[1] else found[0]
    found = _ANY_RECALL_TOOL.search(offer) if RECALL_DESCRIPTION in offer else None
    return found[1] if found else ""


def recall_tool_announced_by(message: Message) -> str:
    """Agents announce their deferred tools in a system message or a reminder."""
    is_system = message.role == "system" or _was_a_system_message(message)
    offers = [
        part.text if type(part) is Text else to_text(part.node)
        for part in message.parts
        if is_system or (type(part) is Text and part.text.startswith(_REMINDER) and "deferred" in part.text)
    ]
    return recall_tool_in("\n".join(offers))
