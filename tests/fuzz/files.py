"""Targets for data URLs, files' headers and compressed bodies."""

import base64
import contextlib
import gzip
import zlib

import brotli

from fairlead.proxy.compression import PIECE, Decompressor, Undecodable, decompress_start, zstd
from fairlead.sanitizers.media.attachments import attachment, parse_data_url
from fairlead.sanitizers.media.probe import probe
from fairlead.sanitizers.model.parts import Origin
from tests.sanitizers.media import samples
from tests.standin import media

PACKERS = {"gzip": gzip.compress, "deflate": zlib.compress, "br": brotli.compress, "zstd": zstd.compress}


def data_url(data):
    url = data.decode(errors="replace")
    if (parsed := parse_data_url(url)) and parsed.canonical:
        assert parsed.data == base64.b64decode(url.partition(",")[2], validate=True)
    for kind, as_url in (("image", True), ("document", False), ("file", False)):
        part = attachment(Origin(""), url, "", kind, "", as_url=as_url)
        if part.data and not part.problem:
            base64.b64decode(part.data, validate=True)
        (part.text or "").encode()
    wrapped = parse_data_url(f"data:;base64,{base64.encodebytes(data).decode()}")
    assert wrapped.data == data


def data_urls():
    yield media.data_url(media.png()).encode()
    yield b" DATA:image/svg+xml;utf8," + media.SVG
    yield b"data:image/png;base64,data:image/png;base64,_-8%3D"
    yield b"https://example.com/a.png"
    for charset in (
        b"utf-8",
        b"utf-16",
        b"latin1",
        b"utf-7",
        b"unicode_escape",
        b"punycode",
        b"hex",
        b"idna",
    ):
        yield b"data:text/plain;charset=%s,+2D0-%%5Cud83d" % charset


def header(data):
    found = probe(data)
    assert found.width >= 0 and found.height >= 0
    if found.mime and not found.suspect and found.mime not in ("application/pdf", "image/svg+xml"):
        assert found.width and found.height


def files():
    yield from (samples.encode(samples.flag(8, 8), kind) for kind in samples.MIMES)
    yield samples.encode(samples.flag(8, 8), "WEBP", lossless=True)
    yield samples.encode(samples.flag(8, 8), "TIFF", big_tiff=True)
    yield samples.svg("", prolog='<?xml version="1.0"?><!-- a --><!DOCTYPE svg [<!ENTITY a "b">]>')
    yield media.pdf()


def compression(data):
    """Any bytes end in bounded pieces or a clear error, and packed bytes come back however they are cut."""
    if len(data) < 2:
        return
    name, step, rest = list(PACKERS)[data[0] % len(PACKERS)], data[1] + 1, data[2:]
    with contextlib.suppress(Undecodable):
        for piece, _ in zip(Decompressor(name).feed(rest), range(8), strict=False):
            assert len(piece) <= 2 * PIECE
    packed = PACKERS[name](rest)
    decompressor = Decompressor(name)
    assert b"".join(piece for chunk in cut(packed, step) for piece in decompressor.feed(chunk)) == rest
    assert decompressor.finished
    assert len(decompress_start(rest, name)) <= 3 * PIECE


def archives():
    for number, pack in enumerate(PACKERS.values()):
        yield bytes([number, 3]) + pack(b"some words, " * 40) * 2


def cut(data, step):
    return [data[at : at + step] for at in range(0, len(data), step)]
