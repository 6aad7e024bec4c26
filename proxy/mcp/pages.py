"""An original, in whichever dialect it was sent, as pages of text and pictures."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fairlead.proxy.engine.library import default_engine
from fairlead.proxy.mcp.pictures import picture_block
from fairlead.proxy.mcp.protocol import Block, ToolError, text_block
from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.apis.reader import Reader
from fairlead.sanitizers.jsonio import Json, decode, to_text
from fairlead.sanitizers.media.attachments import bytes_of
from fairlead.sanitizers.media.jobs import Unusable
from fairlead.sanitizers.model.message import Message
from fairlead.sanitizers.model.notes import fenced, name, note
from fairlead.sanitizers.model.parts import (
    PDF,
    Attachment,
    Compaction,
    Opaque,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)

# Agents cut tool results that are much longer.
PAGE_CHARS = 16_000
PAGE_IMAGES = 4
# About what the label and the fence round a transcript's entry take.
_FRAME_CHARS = 60


class PlacedText(NamedTuple):
    source: str
    text: str
    # Where the text starts, in characters from the start of the first page.
    start: int

    def page_at(self, index: int) -> int:
        return (self.start + index) // PAGE_CHARS + 1


def lay_out(original: bytes) -> tuple[list[PlacedText], list[Attachment]]:
    """The original's texts with their places, and its images."""
    entries: list[PlacedText] = []
    images: list[Attachment] = []
    start = 0
    for source, content in _pieces_of(original):
        if isinstance(content, Attachment) and _is_picture(content):
            images.append(content)
            text = f"(image {len(images)})" if source else ""
        else:
            text = content if isinstance(content, str) else _text_of(content)
        if text:
            entries.append(PlacedText(source, text, start))
            start += len(text) + (_FRAME_CHARS if source else 1)
    return entries, images


def page_of(original: bytes, ref: str, page: int) -> list[Block]:
    entries, images = lay_out(original)
    text_pages = entries[-1].page_at(len(entries[-1].text) - 1) if entries else 1
    pages = max(text_pages, -(-len(images) // PAGE_IMAGES))
    if page > pages:
        raise ToolError(f"{ref} has no page {page}: its last is {pages}.")

    blocks = []
    if excerpts := list(_excerpts(entries, page)):
        heading = ["These messages were removed from the conversation:"] if entries[0].source else []
        blocks.append(text_block("\n".join([*heading, *excerpts])))
    for image in images[(page - 1) * PAGE_IMAGES : page * PAGE_IMAGES]:
        picture = picture_block(bytes_of(image))
        blocks.append(
            _note(f"an image cannot be shown: {picture.why}") if isinstance(picture, Unusable) else picture
        )
    if pages > 1:
        more = f"; call recall with page={page + 1} for more" if page < pages else ""
        blocks.append(_note(f"page {page} of {pages}{more}"))
    return blocks or [_note("it was empty")]


def _excerpts(entries: list[PlacedText], page: int) -> Iterator[str]:
    """Each page fences its own share of an entry, so a tool's output never reads as the user's words."""
    for source, text, start in entries:
        offset = (page - 1) * PAGE_CHARS - start
        if excerpt := text[max(offset, 0) : max(offset + PAGE_CHARS, 0)]:
            yield fenced(source, excerpt) if source else excerpt


def _is_picture(part: Attachment) -> bool:
    return part.kind == "image" and part.data is not None and part.text is None and not part.problem


def _text_of(part: Attachment) -> str:
    if part.problem:
        return note(f"the {part.noun} cannot be shown: {part.problem}")
    if part.text is not None:
        return part.text
    if part.data is None:
        return part.url or to_text(part.node)
    if part.mime != PDF:
        return note("a file that is neither text, an image nor a PDF")
    text = default_engine().converter().pdf_text(bytes_of(part))
    if isinstance(text, Unusable):
        return note(f"the PDF cannot be shown: {text.why}")
    return text or note("the PDF holds no text")


def _note(words: str) -> Block:
    return text_block(note(words))


class Piece(NamedTuple):
    # Who said it, if the original is a run of messages. Otherwise "".
    source: str
    content: str | Attachment


def _pieces_of(original: bytes) -> list[Piece]:
    """An original is a string, a block, a message or a list of them. It does not say in which dialect."""
    value = decode(original)
    if isinstance(value, list) and all(isinstance(node, dict) for node in value):
        messages = list(map(_message, value))
        if any(message.role != "other" for message in messages):
            return list(_transcript(messages))
    return [Piece("", content) for content in _contents(_parts(value))]


def _message(node: Json) -> Message:
    """A dialect overlooks the keys that only another one has, so the reading that finds most is right."""
    readings = (Reader(api.dialect).message(node, "") for api in APIS.values())
    return max(readings, key=lambda message: sum(map(_substance, message.parts)))


def _substance(part: Part) -> int:
    return 2 if isinstance(part, ToolCall | ToolResult) else 0 if isinstance(part, Opaque) else 1


def _parts(value: Json) -> list[Part]:
    if isinstance(value, list) and all(isinstance(node, dict) for node in value):
        parts = [part for node in value for part in _parts(node)]
    else:
        # Each reader knows the others' blocks too.
        parts = [Reader(APIS["anthropic"].dialect).part(value, "")]
        if isinstance(parts[0], Opaque):
            parts = list(_message(value).parts)
    return [Opaque(node=value)] if all(isinstance(part, Opaque) for part in parts) else parts


def _transcript(messages: Iterable[Message]) -> Iterator[Piece]:
    tools: dict[str | None, str] = {}
    for message in messages:
        for part in message.parts:
            match part:
                case ToolCall():
                    tools[part.id] = part.name
                    yield Piece(f"the assistant called {name(part.name)}", part.input_text)
                case ToolResult():
                    tool = name(part.name or tools.get(part.call_id, "a-tool"))
                    source = f"{tool} {'failed' if part.is_error else 'returned'}"
                    yield from (Piece(source, content) for content in _contents(part.parts))
                case Reasoning():
                    yield Piece("the assistant thought", part.text)
                case Compaction():
                    yield Piece("a summary", part.summary)
                case _:
                    source = "an item" if message.role == "other" else f"the {message.role} said"
                    yield from (Piece(source, content) for content in _contents([part]))


def _contents(parts: Iterable[Part]) -> Iterator[str | Attachment]:
    for part in parts:
        match part:
            case Text():
                yield part.text
            case ToolResult():
                yield from _contents(part.parts)
            case ToolCall():
                yield f"{part.name} {part.input_text}"
            case Attachment():
                yield part
            case _:
                yield to_text(part.node)
