import base64
import random
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairlead.budget.text import text_tokens
from fairlead.sanitizers.profiles import Tokenizer

TOKENIZERS = ("openai", "claude", "claude-5", "gemini")
TEXTS = {
    "prose": "The harbour was quiet when the last boat came in. Nobody had expected the weather to turn so "
    "quickly, and the crew were glad to find a warm room and something to eat before the long night.",
    "code": "def total(rows: list[Row]) -> int:\n    count = 0\n    for row in rows:\n"
    '        if row.status != "cancelled":\n            count += row.quantity * 2\n    return count\n',
    "json": '{"id":48213,"name":"north pier","tags":["open","lit"],"position":{"lat":53.5461,"lon":9.9661},'
    '"updated":"2024-03-09T14:05:00Z","owner":null}',
    "chinese": "最后一艘船进港的时候，港口已经很安静了。谁也没有想到天气会变得这么快，船员们只好在码头等待。",
    "japanese": "最後の船が入ってきたとき、港は静かでした。天気がこんなに早く変わるとは思いませんでした。",
    "base64": base64.b64encode(random.Random(1).randbytes(600)).decode(),
    "hex": random.Random(2).randbytes(300).hex(),
}
# By the tokenizers of benchmarks/tokens, in the order of TOKENIZERS. No text here was used in fitting.
COUNTS = {
    "prose": [40, 40, 57, 40],
    "code": [45, 49, 59, 50],
    "json": [54, 57, 72, 68],
    "chinese": [38, 49, 48, 32],
    "japanese": [37, 46, 45, 25],
    "base64": [544, 686, 752, 561],
    "hex": [343, 349, 389, 532],
}


@pytest.mark.parametrize("kind", TEXTS)
def test_estimates_are_near_the_real_counts(kind):
    estimates = [text_tokens(TEXTS[kind], tokenizer) for tokenizer in TOKENIZERS]
    assert estimates == pytest.approx(COUNTS[kind], rel=0.25)


@pytest.mark.parametrize("size", [5000, 9000, 60_000, 700_000])
def test_a_long_text_of_unlike_parts_costs_their_sum(size):
    parts = [text * (size // len(text) // len(TEXTS)) for text in TEXTS.values()]
    total = sum(text_tokens(part, "openai") for part in parts)
    assert text_tokens("".join(parts), "openai") == pytest.approx(total, rel=0.04)


@pytest.mark.parametrize("tokenizer", get_args(Tokenizer))
def test_no_character_is_free(tokenizer):
    assert text_tokens("", tokenizer) == 0
    for code in *range(256), *range(256, 0x10000, 128), 0x1F600:
        assert text_tokens(chr(code) * 6400, tokenizer) >= 100, hex(code)


# Any code points, halves of characters too. `st.text` would first spend seconds on tables of Unicode.
ANY_TEXT = st.lists((st.integers(0, 127) | st.integers(0, 0xFFFF) | st.integers(0, 0x10FFFF)).map(chr)).map(
    "".join
)


@settings(derandomize=True, deadline=None)
@given(ANY_TEXT.filter(bool), ANY_TEXT, st.sampled_from(TOKENIZERS))
def test_more_text_never_costs_less(text, more, tokenizer):
    assert 1 <= text_tokens(text, tokenizer) <= text_tokens(text + more, tokenizer)
