"""An original, in whichever dialect it was sent, as pages of text and pictures."""

from collections.abc import Iterable, Iterator

from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ContentBlock, TextContent

from fairlead.proxy.mcp.pictures import picture_block
from fairlead.proxy.media.converter import shared_converter
from fairlead.sanitizers.dialects import DIALECTS
from fairlead.sanitizers.dialects.reader import Reader
from fairlead.sanitizers.jsonio import Json, decode, to_text
from fairlead.sanitizers.media.attachments import bytes_of
from fairlead.sanitizers.media.jobs import Unusable
from fairlead.sanitizers.notes import note
from fairlead.sanitizers.parts import PDF, Attachment, Opaque, Part, Text, ToolCall, ToolResult

# Agents cut tool results that are much longer.
PAGE_CHARS = 16_000
PAGE_IMAGES = 4


def page_of(original: bytes, ref: str, page: int) -> list[ContentBlock]:
    contents = list(_contents(_parts(decode(original))))
    text = "\n".join(each for each in contents if isinstance(each, str))
    images = [each for each in contents if isinstance(each, bytes)]
    pages = max(1, -(-len(text) // PAGE_CHARS), -(-len(images) // PAGE_IMAGES))
    if page > pages:
        raise ToolError(f"{ref} has no page {page}: its last is {pages}.")

    blocks: list[ContentBlock] = []
    if excerpt := text[(page - 1) * PAGE_CHARS : page * PAGE_CHARS]:
        blocks.append(TextContent(text=excerpt))
    for picture in map(picture_block, images[(page - 1) * PAGE_IMAGES : page * PAGE_IMAGES]):
        if isinstance(picture, Unusable):
            blocks.append(_note(f"an image cannot be shown: {picture.why}"))
        else:
            blocks.append(picture)
    if pages > 1:
        more = f"; call recall with page={page + 1} for more" if page < pages else ""
        blocks.append(_note(f"page {page} of {pages}{more}"))
    return blocks or [_note("it was empty")]


def _parts(value: Json) -> list[Part]:
    """An original is a string, a block, a message or a list of them. It does not say in which dialect."""
    if isinstance(value, list) and all(isinstance(each, dict) for each in value):
        parts = [part for each in value for part in _parts(each)]
    else:
        # Each reader knows the others' shapes too.
        reader = Reader(DIALECTS["anthropic"])
        parts = [reader.part(value, "")]
        if isinstance(parts[0], Opaque):
            parts = list(reader.message(value, "").parts)
    return [Opaque(node=value)] if all(isinstance(part, Opaque) for part in parts) else parts


def _contents(parts: Iterable[Part]) -> Iterator[str | bytes]:
    """Texts, and images' bytes."""
    for part in parts:
        match part:
            case Text():
                yield part.text
            case ToolResult():
                yield from _contents(part.parts)
            case ToolCall():
                yield f"{part.name} {part.input_text}"
            case Attachment():
                yield _attachment(part)
            case _:
                yield to_text(part.node)


def _attachment(part: Attachment) -> str | bytes:
    if part.problem:
        return note(f"the {part.noun} cannot be shown: {part.problem}")
    if part.text is not None:
        return part.text
    if part.data is None:
        return part.url or to_text(part.node)
    if part.kind == "image":
        return bytes_of(part)
    if part.mime != PDF:
        return note("a file that is neither text, an image nor a PDF")
    text = shared_converter().pdf_text(bytes_of(part))
    if isinstance(text, Unusable):
        return note(f"the PDF cannot be shown: {text.why}")
    return text or note("the PDF holds no text")


def _note(words: str) -> TextContent:
    return TextContent(text=note(words))
