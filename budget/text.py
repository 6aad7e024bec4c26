"""How many tokens a text takes, estimated without a vocabulary.

A tokenizer cuts where one kind of character meets another: a space and a letter, a digit and a letter,
two rare consonants. So every pair of neighbouring characters has a price that depends on their classes,
and a character outside ASCII adds the price of its script. The prices are fitted to real tokenizers by
`benchmarks/tokens`. Every step is one call into C, and all arithmetic is on integers.
"""

import json
from binascii import unhexlify
from importlib.resources import files
from typing import get_args
from zlib import adler32

from fairlead.sanitizers.profiles import Tokenizer

# Prices are whole numbers of this fraction of a token.
UNIT = 64

# Sixteen classes, so that a class is a hex digit and a pair is a byte. The last two are the rest of
# ASCII and everything beyond it.
_CLASSES = (
    *(b" \t", b"\r\n", b"0123456789", b"ABCDEFGHIJKLMNOPQRSTUVWXYZ"),
    *(b"e", b"ai", b"ou", b"th", b"lnrs", b"bcdfgmpwy", b"jkqvxz"),
    *(b".,:;", b"\"'`()[]{}", b"-_=/*#"),
)
_DIGITS = bytes(
    b"0123456789abcdef"[next((n for n, own in enumerate(_CLASSES) if byte in own), 14 if byte < 128 else 15)]
    for byte in range(256)
)
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))

_READ_WHOLE = 2048
_WINDOW = 128

_PRICES = {
    name: (bytes.fromhex(tables["pairs"]), bytes.fromhex(tables["blocks"]))
    for name, tables in json.loads(files(__package__).joinpath("text_prices.json").read_bytes()).items()
}
# Other families borrow a table. Qwen and Mistral split numbers into digits, as Gemini does.
_LIKE_GEMINI = ("gemini-3", "gemini-3-vertex", "qwen", "mistral")
TABLE_OF = {
    name: name if name in _PRICES else "gemini" if name in _LIKE_GEMINI else "openai"
    for name in get_args(Tokenizer)
}


def text_tokens(text: str, tokenizer: Tokenizer) -> int:
    """At least 1, unless the text is empty."""
    if not text:
        return 0
    sample = text if len(text) <= _READ_WHOLE else _sample(text)
    pair_prices, block_prices = _PRICES[TABLE_OF[tokenizer]]
    price = _total(class_pairs(sample).translate(pair_prices))
    if not sample.isascii():
        price += _total(unicode_blocks(sample).translate(block_prices))
    return (price * len(text) // len(sample) + UNIT // 2) // UNIT or 1


def class_pairs(text: str) -> bytes:
    """A byte for each character, made of its class and its predecessor's. A text starts as a line does."""
    digits = b"1" + text.encode(errors="replace").translate(_DIGITS, _CONTINUATION_BYTES)
    # One copy pairs each even position with the next, and the shifted copy each odd one.
    return unhexlify(digits + digits[1:-1] if len(digits) % 2 == 0 else digits[:-1] + digits[1:])


def unicode_blocks(text: str) -> bytes:
    """A byte for each UTF-16 unit: which block of 256 it lies in, and so which script."""
    return text.encode("utf-16-be", "surrogatepass")[::2]


def _sample(text: str) -> str:
    """Evenly spread windows: about as much as is ever read whole, and a sixteenth of the rest."""
    windows = (_READ_WHOLE + (len(text) - _READ_WHOLE) // 16) // _WINDOW
    span, steps = len(text) - _WINDOW, windows - 1
    starts = [n * span // steps for n in range(windows)]
    return "".join([text[start : start + _WINDOW] for start in starts])


def _total(prices: bytes) -> int:
    # The low half of Adler-32 is the sum of the bytes, exact for up to 256 of them, and far faster than sum.
    if len(prices) <= 256:
        return adler32(prices, 0) & 0xFFFF
    return sum([adler32(prices[at : at + 256], 0) & 0xFFFF for at in range(0, len(prices), 256)])
