import random

import pytest

from fairlead.sanitizers.media.probe import Probe, probe
from tests.sanitizers.media.samples import MIMES, encode, flag, noise, pdf, svg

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
    assert probe(data[:-40]) == Probe("application/pdf", suspect=True)


@pytest.mark.parametrize(("kind", "options"), VARIANTS)
def test_a_mangled_header_never_raises(kind, options):
    rng, data = random.Random(kind), encode(flag(), kind, **options)
    for end in range(min(len(data), 600)):
        mangled = bytearray(data)
        at = rng.randrange(end + 1)
        mangled[at : at + 4] = rng.choice([b"\xff" * 4, bytes(4), b"\0\0\0\1", rng.randbytes(4)])
        for result in probe(data[:end]), probe(bytes(mangled)):
            assert min(result.width, result.height) >= 0
