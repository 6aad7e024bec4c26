"""Decompresses a copy of a reply in small pieces, for reading its usage figures."""

import sys
import zlib
from collections.abc import Callable, Iterator

Inflate = Callable[[bytes], Iterator[bytes]]

_PIECE_BYTES = 64 << 10
# A reply that expands past this is still relayed, but goes without usage figures.
_MAX_BYTES = 64 << 20


def inflater(content_encoding: str) -> Inflate | None:
    """None if the reply is not compressed. Corrupt data or an unknown encoding yields nothing."""
    name = content_encoding.strip().lower()
    if name in ("", "identity"):
        return None
    inflate = _FORMATS[name]() if name in _FORMATS else None
    room = _MAX_BYTES

    def guarded(chunk: bytes) -> Iterator[bytes]:
        nonlocal inflate, room
        try:
            for piece in inflate(chunk) if inflate else ():
                if (room := room - len(piece)) < 0:
                    raise OverflowError
                yield piece
        except Exception:  # Each library has an error type of its own.
            inflate = None

    return guarded


def _zlib() -> Inflate:
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # Either header: gzip's or zlib's.

    def inflate(chunk: bytes) -> Iterator[bytes]:
        nonlocal stream
        while (piece := stream.decompress(chunk, _PIECE_BYTES)) or stream.eof:
            yield piece
            chunk = stream.unconsumed_tail
            if stream.eof:
                chunk, stream = stream.unused_data, zlib.decompressobj(zlib.MAX_WBITS | 32)

    return inflate


def _brotli() -> Inflate:
    import brotli  # type: ignore[import-untyped]

    stream = brotli.Decompressor()

    def inflate(chunk: bytes) -> Iterator[bytes]:
        while piece := stream.process(chunk, output_buffer_limit=_PIECE_BYTES):
            yield piece
            chunk = b""

    return inflate


def _zstd() -> Inflate:
    if sys.version_info >= (3, 14):
        from compression.zstd import ZstdDecompressor
    else:
        from backports.zstd import ZstdDecompressor

    stream = ZstdDecompressor()

    def inflate(chunk: bytes) -> Iterator[bytes]:
        nonlocal stream
        while chunk or not stream.needs_input:
            yield stream.decompress(chunk, _PIECE_BYTES)
            chunk = b""
            if stream.eof:
                chunk, stream = stream.unused_data, ZstdDecompressor()

    return inflate


_FORMATS = {"gzip": _zlib, "x-gzip": _zlib, "deflate": _zlib, "br": _brotli, "zstd": _zstd}
