import random
import struct

import pytest

from fairlead.sanitizers.media.probe import Probe, probe
from tests.sanitizers.media.samples import MIMES, encode, flag, noise, pdf, png_chunk, svg

VARIANTS = [
    *((kind, {}) for kind in MIMES),
    ("JPEG", {"progressive": True, "comment": b"\xff\xd9\xff\xc0"}),
    ("WEBP", {"lossless": True}),
    ("WEBP", {"save_all": True, "append_images": [flag()]}),
    ("TIFF", {"big_tiff": True}),
    ("TIFF", {"compression": "tiff_lzw"}),
]


@pytest.mark.parametrize(("kind", "options"), VARIANTS)
def test_a_sound_image_gives_its_type_and_size_and_half_of_it_is_suspect(kind, options):
    data = encode(noise(), kind, **options)
    assert probe(data) == Probe(MIMES[kind], 120, 80, suspect=False)
    half = probe(data[: len(data) // 2])
    assert (half.mime, half.suspect) == (MIMES[kind], True)


def test_one_wrong_bit_in_a_png_is_suspect():
    data = bytearray(encode(noise()))
    data[len(data) // 2] ^= 1
    assert probe(bytes(data)).suspect


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP"])
def test_what_a_camera_appends_is_no_damage(kind):
    assert not probe(encode(flag(), kind) + b"a short video" * 500).suspect


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"BMW sales rose in the third quarter, the company said on Monday.",
        b"<!DOCTYPE html><html><body><svg></svg>404</body></html>",
        b"Every such file starts with %PDF-1.7 and a comment.",
        b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom",
        b"RIFF\x10\0\0\0WAVEfmt ",
        b"<svgs/>",
        b"<!-- " * 100_000,
    ],
    ids=lambda data: repr(data[:12]),
)
def test_look_alikes_have_no_type(data):
    assert probe(data) == Probe(None)


@pytest.mark.parametrize(
    "prolog", ["", '\ufeff<?xml version="1.0"?>\n<!-- a > b -->\n', '<!DOCTYPE svg [<!ENTITY a "b">]>']
)
def test_svg_is_known_by_its_root(prolog):
    data = svg("<g/>", prolog=prolog)
    assert probe(data) == Probe("image/svg+xml")
    assert probe(data[:-4]) == Probe("image/svg+xml", suspect=True)


def test_pdf():
    data = pdf("one")
    assert probe(data) == probe(b"\r\njunk" + data) == Probe("application/pdf")
    assert probe(data[:-40]) == probe(data[:-4]) == Probe("application/pdf", suspect=True)


@pytest.mark.parametrize(("kind", "options"), VARIANTS)
def test_a_mangled_header_never_raises(kind, options):
    rng, data = random.Random(kind), encode(flag(), kind, **options)
    for end in range(min(len(data), 600)):
        mangled = bytearray(data)
        at = rng.randrange(end + 1)
        mangled[at : at + 4] = rng.choice([b"\xff" * 4, bytes(4), b"\0\0\0\1", rng.randbytes(4)])
        for result in probe(data[:end]), probe(bytes(mangled)):
            assert min(result.width, result.height) >= 0


def test_a_png_needs_pixels_and_may_have_text_after_them():
    data, text = encode(flag()), png_chunk(b"tEXt", b"a\0b")
    header, pixels, end = data[:33], data[33:-12], data[-12:]
    assert not probe(header + pixels + text + end).suspect
    assert probe(header + text + end).suspect


def test_a_jpeg_that_ends_before_its_pixels_is_suspect():
    data = encode(flag(), "JPEG")
    assert probe(data[: data.index(b"\xff\xda")]) == Probe("image/jpeg", 120, 80, suspect=True)


def box(kind, content):
    return struct.pack(">I4s", len(content) + 8, kind) + content


SIZES = b"".join(box(b"ispe", struct.pack(">4xII", *size)) for size in [(200, 1), (120, 80), (1, 200)])
HEIC = box(b"ftyp", b"none\0\0\0\0heic") + box(b"meta", bytes(4) + box(b"iprp", box(b"ipco", SIZES)))


@pytest.mark.parametrize(
    ("mime", "data"),
    [
        ("image/bmp", struct.pack("<2sI4xIIHHHH", b"BM", 27, 26, 12, 120, 80, 1, 24) + b"\0"),
        ("image/tiff", b"MM\0*" + struct.pack(">IH" + "HHIH2x" * 2, 8, 2, 256, 3, 1, 120, 257, 3, 1, 80)),
        ("image/heic", HEIC + struct.pack(">I4sQ", 1, b"mdat", 18) + b"ab"),
        ("image/heic", HEIC + struct.pack(">I4s", 0, b"mdat") + b"pixels up to the end"),
    ],
    ids=["os/2", "big-endian", "long box", "open box"],
)
def test_a_rarer_header_gives_its_size(mime, data):
    assert probe(data) == Probe(mime, 120, 80)


def test_a_heic_with_no_pixels_is_suspect():
    assert probe(HEIC).suspect
