"""Estimates what parts and messages cost."""

import json
import string
from collections.abc import Iterable
from importlib.resources import files
from typing import NamedTuple

from msgspec.structs import replace

from fairlead.budget.cost import Cost, total
from fairlead.budget.media import clip_tokens, image_tokens, page_tokens
from fairlead.budget.text import text_tokens
from fairlead.sanitizers.jsonio import Json, encode, to_text
from fairlead.sanitizers.model import billable, notes
from fairlead.sanitizers.model.message import Message
from fairlead.sanitizers.model.parts import (
    Attachment,
    Compaction,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from fairlead.sanitizers.profiles import ImagePricing, Tokenizer

# Sealed content is base64 of text, which is charged for the text. Other binary files cost far less.
_SEALED_CHARS_A_TOKEN, _BINARY_CHARS_A_TOKEN = 6, 100
# This much of a seal is keys and checksums. OpenAI's hold more of them.
_SEAL_CHARS, _OPENAI_SEAL_CHARS = 200, 800
_SHORTEST_BLOB = 1000
_ALPHABET = (string.ascii_letters + string.digits + "+/_=-").encode()
_IS_BASE64 = bytes(byte in _ALPHABET for byte in range(256))


class Framing(NamedTuple):
    """What a family's chat template adds to the text. `benchmarks/tokens` fits it to providers' counts."""

    # Tokens around each of these.
    request: int
    system: int
    message: int
    call: int
    result: int
    tool: int
    # The provider's own instructions on using tools, which come once with any tool.
    tool_guide: int
    # Templates rewrite a schema. This much of its JSON, descriptions aside, is charged.
    schema_percent: int
    # Tokens for 100 characters of the sealed thoughts on a call.
    signature_percent: int


FRAMINGS = {
    family: Framing(**numbers)
    for family, numbers in json.loads(files(__package__).joinpath("framing.json").read_bytes()).items()
}


class Meter:
    """Prices things for one family of models."""

    def __init__(self, tokenizer: Tokenizer, pricing: ImagePricing) -> None:
        self._tokenizer, self._pricing = tokenizer, pricing
        self.framing = FRAMINGS[tokenizer]
        # All these placeholders have one price, so that a cut can be priced before its ref is known.
        self.cleared_output = text_tokens(notes.cleared_output(1234, "3f2a9c41d07e"), tokenizer)

    def text(self, text: str) -> int:
        return self.cleared_output if notes.is_cleared_output(text) else text_tokens(text, self._tokenizer)

    def words(self, text: str) -> Cost:
        """What a text costs as a JSON string."""
        return Cost(self.text(text), len(encode(text)))

    def size(self, text: str) -> int:
        return self.words(text).room

    def shortened(self, text: str, most: int, ref: str = "") -> str:
        """The text, or as much of its head and its tail as has a size of `most`."""
        short, keep = text, len(text)
        while keep and (size := self.size(short)) > most:
            keep = max(keep * most * 19 // (size * 20), 0)
            short = notes.head_and_tail(text, keep, ref)
        return short

    def field(self, name: str, value: Json) -> int:
        """The tokens of one of a dialect's `preamble_keys`. A request costs `framing.request` besides."""
        if name in billable.TOOL_FIELDS:
            tools = list(billable.tools_in(value))
            return (
                self.framing.tool_guide + self.framing.tool * len(tools) + self._schema(tools) if tools else 0
            )
        if name in billable.FORMAT_FIELDS:
            return self._schema(schema) if (schema := billable.schema_in(value)) else 0
        text = billable.instructions_in(value)
        return self.framing.system + self.text(text) if text else 0

    def _schema(self, schema: Json) -> int:
        prose = self.text(billable.descriptions_in(schema))
        return prose + max(self.text(to_text(schema)) - prose, 0) * self.framing.schema_percent // 100

    def message(self, message: Message, part_costs: Iterable[Cost] = ()) -> Cost:
        """`part_costs` holds what `part` gives for each of its parts."""
        parts = total(part_costs or map(self.part, message.parts))
        return replace(parts, tokens=self.framing.message + parts.tokens, bytes=message.size + 1, messages=1)

    def part(self, part: Part) -> Cost:
        cost = Cost(self._tokens(part), part.size)
        for leaf in part.parts if type(part) is ToolResult else (part,):
            if type(leaf) is Attachment:
                cost = cost.plus(_counts(leaf))
        return cost

    def _tokens(self, part: Part) -> int:
        if type(part) is Text:
            return self.text(part.text)
        if type(part) is ToolResult:
            return self.framing.result + sum(map(self._tokens, part.parts))
        if type(part) is ToolCall:
            thoughts = len(billable.signature_on(part.node)) * self.framing.signature_percent // 100
            return self.framing.call + len(part.name) // 4 + self.text(part.input_text) + thoughts
        if isinstance(part, Attachment):
            return self._attachment(part)
        if isinstance(part, Reasoning | Compaction):
            plain = part.text if isinstance(part, Reasoning) else part.summary
            wrapping = _OPENAI_SEAL_CHARS if self._tokenizer == "gpt-5" else _SEAL_CHARS
            return max(self.text(plain), (len(part.seal) - wrapping) // _SEALED_CHARS_A_TOKEN)
        if clip := billable.clip_in(part.node):
            return clip_tokens(clip, self._pricing)
        written = encode(part.node)
        rest = _without_blobs(written)
        rate = (
            _SEALED_CHARS_A_TOKEN
            if len(rest) < len(written) and b'"encrypted_' in rest
            else _BINARY_CHARS_A_TOKEN
        )
        return self.text(rest.decode()) + (len(written) - len(rest)) // rate

    def _attachment(self, part: Attachment) -> int:
        if part.text is not None:
            return self.text(part.text)
        if clip := billable.clip_of(part):
            return clip_tokens(clip, self._pricing)
        if part.kind == "image":
            return image_tokens(part.width, part.height, self._pricing, part.detail)
        if part.kind == "document":
            return max(part.pages, 1) * page_tokens(self._pricing)
        return len(part.data or "") // _BINARY_CHARS_A_TOKEN


def _counts(part: Attachment) -> Cost:
    if part.kind == "image":
        return Cost(media=1, images=1)
    return Cost(media=max(part.pages, 1) if part.kind == "document" else 0, documents=1)


def _without_blobs(data: bytes) -> bytes:
    """Removes long runs of base64, in time that does not depend on the text."""
    marks = data.translate(_IS_BASE64) + b"\0"
    kept, start, at = [], 0, 0
    while at + _SHORTEST_BLOB <= len(data):
        # No blob starts before the window's last break, so any two steps advance by a whole window.
        last_break = marks.rfind(0, at, at + _SHORTEST_BLOB)
        if last_break >= 0:
            at = last_break + 1
        else:
            kept.append(data[start:at])
            start = at = marks.index(0, at + _SHORTEST_BLOB)
    return b"".join([*kept, data[start:]])
