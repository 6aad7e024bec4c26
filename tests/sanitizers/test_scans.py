"""Scans that are written for speed give what the plain way gives."""

import json
import random
import re
from urllib.parse import unquote_to_bytes

from fairlead.sanitizers.jsonio import mend_surrogates
from fairlead.sanitizers.media.attachments import parse_data_url
from fairlead.sanitizers.model import notes


def texts(*pieces):
    dice = random.Random(0)
    return ["".join(dice.choices(pieces, k=dice.randint(0, 12))) for _ in range(1000)]


def test_percent_escapes_are_read_as_urllib_reads_them():
    for text in texts("%", "%", "=", "3D", "3d", "25", "0A", "4", "f", "z", "_", " ", "\n", "\r", "é"):
        assert parse_data_url(f"data:,{text}").data == unquote_to_bytes(text)


def test_a_fence_is_one_longer_than_the_longest_run_inside():
    for text in texts("`", "``", "````", "a", "\n"):
        longest = max([2, *map(len, re.findall("`+", text))])
        assert notes.fenced("label", text).split("\n")[1] == "`" * (longest + 1)


def test_only_half_characters_are_replaced():
    for text in texts(r"\ud83d", r"\uDBFF", r"\ude00", r"\uDC00", r"\ud7ff", "\\\\", "ud83d", "a", "한"):
        body = f'"{text}"'.encode()
        mended = mend_surrogates(body)
        assert json.loads(mended) == re.sub("[\ud800-\udfff]", "\ufffd", json.loads(body))
        assert len(mended) == len(body)


def test_mending_makes_no_json_of_a_body_with_nul_bytes():
    assert b"\0\0" in mend_surrogates(b'"\0\0\\ud800"')
