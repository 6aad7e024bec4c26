import base64
import random

import pytest

from fairlead.sanitizers.media.attachments import DataUrl, decode_base64, parse_data_url

BYTES = b"\xfb\xff\xfe!"


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("data:image/png;base64,+//+IQ==", DataUrl("image/png", "", BYTES, True)),
        ("data:image/png;base64,", DataUrl("image/png", "", b"", True)),
        ("DATA:Image/PNG;BASE64,+//+IQ==", DataUrl("image/png", "", BYTES, False)),
        (" data:image/png; base64,+//+IQ==", DataUrl("image/png", "", BYTES, False)),
        ("data:image/png;name=a.png;base64,+//+IQ==", DataUrl("image/png", "", BYTES, False)),
        ("data:image/png;base64,-__-IQ", DataUrl("image/png", "", BYTES, False)),
        ("data:image/png;base64,+//+\r\nIQ==\r\n", DataUrl("image/png", "", BYTES, False)),
        ("data:image/png;base64,%2B//%2BIQ%3D%3D", DataUrl("image/png", "", BYTES, False)),
        ("data:;base64,+//+IQ==", DataUrl("", "", BYTES, False)),
        ("data:image/png;base64,data:image/png;base64,+//+IQ==", DataUrl("image/png", "", BYTES, False)),
        ("data:text/plain,data:,\ud800", DataUrl("text/plain", "", b"data:,?", False)),
        ("data:base64,+//+IQ==", DataUrl("", "", BYTES, False)),
        ("data:image/png;base64,not base64!", DataUrl("image/png", "", None, False)),
        (
            'data:text/plain;charset="Latin1",caf%E9, 5%',
            DataUrl("text/plain", "latin1", b"caf\xe9, 5%", False),
        ),
        ("data:image/svg+xml;utf8,<a b='#é'/>", DataUrl("image/svg+xml", "", "<a b='#é'/>".encode(), False)),
        ("https://example.com/data:a,b", None),
        ("data: three rows", None),
    ],
)
def test_data_urls(url, expected):
    assert parse_data_url(url) == expected


@pytest.mark.parametrize("text", ["A", "AAAAA", "AA==AA==", "äöüß", "\ud800AAA", "AA.A"])
def test_bad_base64(text):
    assert decode_base64(text) == (None, False)


def test_too_much_padding_is_not_standard():
    assert decode_base64("AAAA====") == (bytes(3), False)


def test_every_spelling_gives_the_same_bytes():
    dice = random.Random(0)
    for data in map(dice.randbytes, range(1, 200)):
        standard = base64.b64encode(data).decode()
        for text in (
            standard,
            base64.encodebytes(data).decode(),
            base64.urlsafe_b64encode(data).decode().rstrip("="),
        ):
            assert decode_base64(text) == (data, text == standard)
