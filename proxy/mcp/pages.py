"""An original, in whichever dialect it was sent, as pages of text and pictures."""

from collections.abc import Iterable, Iterator
from math import ceil
from typing import NamedTuple

import pybase64

from fairlead.proxy.engine.library import default_engine
from fairlead.proxy.mcp.protocol import Block, ToolError, text_block
from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.apis.reader import Reader
from fairlead.sanitizers.jsonio import Json, decode, objects_in, to_text
from fairlead.sanitizers.media.attachments import bytes_of
from fairlead.sanitizers.media.jobs import ImageLimits, Unusable
from fairlead.sanitizers.media.probe import probe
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
# Every provider takes a picture within these.
_PICTURE_TYPES = frozenset({"image/png", "image/jpeg", "image/webp"})
_MAX_SIDE = 2000
_MAX_BYTES = 3 << 19

# A text or an attachment, after who said it. That is "" unless the original is a run of messages.
_Piece = tuple[str, str | Attachment]


class PlacedText(NamedTuple):
    source: str
    text: str
    # Where the text starts, in characters from the start of the first page.
    start: int

    def page_at(self, index: int) -> int:
        return (self.start + index) // PAGE_CHARS + 1


def lay_out(original: bytes) -> tuple[list[PlacedText], list[Attachment]]:
    """Returns the original's texts with their places, and its images."""
    entries, images = [], []
    start = 0
    for source, content in _pieces_of(decode(original)):
        match content:
            case str():
                text = content
            case Attachment(kind="image", data=str(), text=None, problem=""):
                images.append(content)
                text = f"(image {len(images)})" if source else ""
            case _:
                text = _text_of(content)
        if text:
            entries.append(PlacedText(source, text, start))
            start += len(text) + (_FRAME_CHARS if source else 1)
    return entries, images


def page_of(original: bytes, ref: str, page: int) -> list[Block]:
    entries, images = lay_out(original)
    text_pages = entries[-1].page_at(len(entries[-1].text) - 1) if entries else 1
    pages = max(text_pages, ceil(len(images) / PAGE_IMAGES))
    if page > pages:
        raise ToolError(f"{ref} has no page {page}: its last is {pages}.")

    blocks = []
    if excerpts := list(_excerpts(entries, page)):
        heading = "These messages were removed from the conversation:\n" if entries[0].source else ""
        blocks.append(text_block(heading + "\n".join(excerpts)))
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


def picture_block(data: bytes) -> Block | Unusable:
    """Returns the image as it is if every provider takes that, and else converted."""
    header, converter = probe(data), default_engine().converter()
    fits = len(data) <= _MAX_BYTES and max(header.width, header.height) <= _MAX_SIDE
    # Models ignore EXIF, so a picture that has some may have to be turned.
    if header.mime in _PICTURE_TYPES and fits and b"exif" not in data[:65_536].lower():
        return converter.check_image(data) or _image_block(data, header.mime)
    picture = converter.fit_image(data, ImageLimits(_PICTURE_TYPES, _MAX_SIDE, _MAX_BYTES * 4 // 3))
    return picture if isinstance(picture, Unusable) else _image_block(picture.data, picture.mime)


def _image_block(data: bytes, mime: str) -> Block:
    return {"type": "image", "data": pybase64.b64encode_as_string(data), "mimeType": mime}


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


def _pieces_of(original: Json) -> Iterator[_Piece]:
    """An original is a string, a block, a message or a list of them. It does not say in which dialect."""
    if _is_object_list(original):
        messages = list(map(_message, original))
        if any(message.role != "other" for message in messages):
            return _transcript(messages)
    return _contents("", _parts(original))


def _is_object_list(value: Json) -> bool:
    return isinstance(value, list) and objects_in(value) == value


def _message(node: Json) -> Message:
    """A dialect overlooks the keys that only another one has, so the reading that finds most is right."""
    readings = (Reader(api.dialect).message(node, "") for api in APIS.values())
    return max(readings, key=lambda message: sum(map(_substance, message.parts)))


def _substance(part: Part) -> int:
    match part:
        case ToolCall() | ToolResult():
            return 2
        case Opaque():
            return 0
    return 1


def _parts(value: Json) -> list[Part]:
    if _is_object_list(value):
        parts = [part for node in value for part in _parts(node)]
    else:
        # Each reader knows the others' blocks too.
        block = Reader(APIS["anthropic"].dialect).part(value, "")
        parts = list(_message(value).parts) if isinstance(block, Opaque) else [block]
    return parts if any(map(_substance, parts)) else [Opaque(node=value)]


def _transcript(messages: list[Message]) -> Iterator[_Piece]:
    tools: dict[str | None, str] = {}
    for message in messages:
        for part in message.parts:
            match part:
                case ToolCall():
                    tools[part.id] = part.name
                    yield f"the assistant called {name(part.name)}", part.input_text
                case ToolResult():
                    tool = name(part.name or tools.get(part.call_id, "a-tool"))
                    yield from _contents(f"{tool} {'failed' if part.is_error else 'returned'}", part.parts)
                case Reasoning():
                    yield "the assistant thought", part.text
                case Compaction():
                    yield "a summary", part.summary
                case _:
                    source = "an item" if message.role == "other" else f"the {message.role} said"
                    yield from _contents(source, [part])


def _contents(source: str, parts: Iterable[Part]) -> Iterator[_Piece]:
    for part in parts:
        match part:
            case Text():
                yield source, part.text
            case ToolResult():
                yield from _contents(source, part.parts)
            case ToolCall():
                yield source, f"{part.name} {part.input_text}"
            case Attachment():
                yield source, part
            case _:
                yield source, to_text(part.node)
