"""Estimates what parts and messages cost.

A provider scales an image first and bills what is left. It bills a clip by its duration, never by its bytes.
"""

import json
import string
from collections.abc import Iterable
from importlib.resources import files
from math import ceil, sqrt
from typing import NamedTuple

from fairlead.budget.cost import Cost
from fairlead.budget.text import text_tokens
from fairlead.sanitizers.jsonio import Json, encode, to_text
from fairlead.sanitizers.media.clips import Clip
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
_ALPHABET = (string.ascii_letters + string.digits + "+/_=-").encode()
_IS_BASE64 = bytes(byte in _ALPHABET for byte in range(256))
# A blob is a run of at least this many characters of base64.
_BLOB = b"\1" * 1000

# For an image that we know only by a link or an id: a laptop's screen.
_TYPICAL = 1440, 900
# Tokens for a second of sound, and for a frame. Providers look at one frame a second.
_RATES = {"gemini-crops": (25, 258), "gemini-tiles": (32, 263), "gemini": (25, 70)}
_OTHER_RATES = 10, 263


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
        """Returns what a text costs as a JSON string."""
        return Cost(self.text(text), len(encode(text)))

    def size(self, text: str) -> int:
        return self.words(text).room

    def shortened(self, text: str, most: int, ref: str = "") -> str:
        """Returns the text, or as much of its head and its tail as has a size of `most`."""
        short, keep = text, len(text)
        while keep and (size := self.size(short)) > most:
            keep = max(keep * most * 19 // (size * 20), 0)
            short = notes.head_and_tail(text, keep, ref)
        return short

    def field(self, name: str, value: Json) -> int:
        """Returns the tokens of one of a dialect's `preamble_keys`. A request adds `framing.request`."""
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

    def message(self, message: Message, tokens: Iterable[int] = ()) -> Cost:
        """`tokens` holds those of each of its parts, if the caller has them at hand."""
        tokens = tokens or map(self.tokens, message.parts)
        cost = Cost(self.framing.message + sum(tokens), message.size + 1, messages=1)
        return sum(map(_counts, message.attachments), cost)

    def part(self, part: Part) -> Cost:
        leaves = part.parts if type(part) is ToolResult else [part]
        counts = [_counts(leaf) for leaf in leaves if type(leaf) is Attachment]
        return sum(counts, Cost(self.tokens(part), part.size))

    def tokens(self, part: Part) -> int:
        if type(part) is Text:
            return self.text(part.text)
        if type(part) is ToolResult:
            return self.framing.result + sum(map(self.tokens, part.parts))
        if type(part) is ToolCall:
            percent = self.framing.signature_percent
            thoughts = len(billable.signature_on(part.node)) * percent // 100 if percent else 0
            return self.framing.call + len(part.name) // 4 + self.text(part.input_text) + thoughts
        if isinstance(part, Attachment):
            return self._attachment(part)
        if isinstance(part, Reasoning | Compaction):
            plain = part.text if isinstance(part, Reasoning) else part.summary
            wrapping = _OPENAI_SEAL_CHARS if self._tokenizer == "gpt-5" else _SEAL_CHARS
            return max(self.text(plain), (len(part.seal) - wrapping) // _SEALED_CHARS_A_TOKEN)
        if clip := billable.clip_in(part.node):
            return _clip_tokens(clip, self._pricing)
        written = encode(part.node)
        rest = _without_blobs(written)
        rate = _SEALED_CHARS_A_TOKEN if b'"encrypted_' in rest else _BINARY_CHARS_A_TOKEN
        return self.text(rest.decode()) + (len(written) - len(rest)) // rate

    def _attachment(self, part: Attachment) -> int:
        if part.text is not None:
            return self.text(part.text)
        if clip := billable.clip_of(part):
            return _clip_tokens(clip, self._pricing)
        if part.kind == "image":
            return _image_tokens(part.width, part.height, self._pricing, part.detail)
        if part.kind == "document":
            return max(part.pages, 1) * _page_tokens(self._pricing)
        return len(part.data or "") // _BINARY_CHARS_A_TOKEN


def _counts(part: Attachment) -> Cost:
    if part.kind == "image":
        return Cost(media=1, images=1)
    return Cost(media=max(part.pages, 1) if part.kind == "document" else 0, documents=1)


def _without_blobs(data: bytes) -> bytes:
    """Removes long runs of base64, in time that does not depend on the text."""
    marks = data.translate(_IS_BASE64) + b"\0"
    kept, end = [], 0
    while (start := marks.find(_BLOB, end)) >= 0:
        kept.append(data[end:start])
        end = marks.index(0, start)
    return b"".join([*kept, data[end:]])


def _image_tokens(width: int, height: int, pricing: ImagePricing, detail: str) -> int:
    if not (width and height):
        width, height = _TYPICAL
    match pricing:
        case "claude":
            return _patches(width, height, patch=28, longest=1568, most=1568)
        case "claude-large":
            return _patches(width, height, patch=28, longest=2576, most=4784)
        case "openai-patches":
            longest, most = {"low": (512, 256), "high": (2048, 2500)}.get(detail, (6000, 10_000))
            return ceil(1.2 * _patches(width, height, patch=32, longest=longest, most=most))
        case "openai-tiles":
            scale = min(1, 2048 / max(width, height), 768 / min(width, height))
            return (
                85 if detail == "low" else 85 + 170 * ceil(width * scale / 512) * ceil(height * scale / 512)
            )
        case "gemini-crops":
            # The whole picture, and crops of two thirds of its shorter side.
            side = min(max(min(width, height) * 2 // 3, 256), 768)
            crops = 0 if max(width, height) <= 384 else ceil(width / side) * ceil(height / side)
            return 258 * (1 + min(crops, 12))
        case "gemini-tiles":
            return 258 * min(ceil(width / 768), 4) * min(ceil(height / 768), 4)
        case "gemini":
            return 1120
        case "llama":
            tiles = min(ceil(width / 336) * ceil(height / 336), 16)
            return 145 * (tiles + (tiles > 1))
        case "mistral":
            return _patches(width, height, patch=28, longest=1540, most=3025)


def _page_tokens(pricing: ImagePricing) -> int:
    """Gemini charges a page as a picture. The others read its text and look at it too."""
    prices = {"gemini": 560, "gemini-tiles": 258, "gemini-crops": 258, "claude": 2300, "claude-large": 3000}
    return prices.get(pricing, 1200)


def _patches(width: int, height: int, patch: int, longest: int, most: int) -> int:
    scale = min(1, longest / max(width, height), sqrt(most * patch * patch / (width * height)))
    return min(most, ceil(width * scale / patch) * ceil(height * scale / patch))


def _clip_tokens(clip: Clip, pricing: ImagePricing) -> int:
    second, frame = _RATES.get(pricing, _OTHER_RATES)
    # Voxtral pads its audio to a multiple of 30 seconds.
    sound = 375 * ceil(clip.seconds / 30) if pricing == "mistral" else ceil(second * clip.seconds)
    return sound * clip.sound + frame * max(round(clip.seconds), 1) * clip.picture
