"""Decompresses bodies a bounded piece at a time, so that a small one cannot fill the memory."""

import contextlib
import sys
import zlib
from collections.abc import Iterator
from typing import Any

import brotli  # type: ignore[import-untyped]

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

PIECE = 1 << 20
# Each frame's end copies the input that is left, so input is fed in slices too.
_SLICE = 1 << 16


class Undecodable(ValueError):
    """The encoding is unknown, or the data is not in it."""


class Decompressor:
    """Decompresses one stream in one Content-Encoding, which may hold several gzip members or zstd frames."""

    def __init__(self, encoding: str) -> None:
        self._encoding = encoding.strip().lower()
        self._codec: Any = None

    @property
    def finished(self) -> bool:
        """Says whether the data so far ends where a stream may."""
        if self._encoding == "br" and self._codec:
            return bool(self._codec.is_finished())
        return self._codec is None

    def feed(self, data: bytes) -> Iterator[bytes]:
        """Yields what these next bytes decompress to, in pieces of about `PIECE` bytes at most."""
        if self._encoding in ("", "identity"):
            yield data
            return
        decode = self._brotli if self._encoding == "br" else self._frames
        try:
            for start in range(0, len(data), _SLICE):
                yield from decode(data[start : start + _SLICE])
        except Undecodable:
            raise
        except Exception as error:  # Each library has an error class of its own.
            raise Undecodable(f"the body is not valid {self._encoding}") from error

    def _frames(self, data: bytes) -> Iterator[bytes]:
        while True:
            codec = self._codec = self._codec or self._open(data)
            piece = codec.decompress(data, PIECE)
            yield piece
            if codec.eof:
                self._codec, data = None, codec.unused_data
            else:
                data = getattr(codec, "unconsumed_tail", b"")
            if not data and (codec.eof or len(piece) < PIECE):
                return

    def _open(self, data: bytes) -> Any:
        if self._encoding in ("gzip", "x-gzip"):
            return zlib.decompressobj(16 + zlib.MAX_WBITS)
        if self._encoding == "deflate":
            wrapped = data[0] & 0x0F == 8
            return zlib.decompressobj(zlib.MAX_WBITS if wrapped else -zlib.MAX_WBITS)
        if self._encoding == "zstd":
            return zstd.ZstdDecompressor()
        raise Undecodable("the body's content-encoding is unknown")

    def _brotli(self, data: bytes) -> Iterator[bytes]:
        codec = self._codec = self._codec or brotli.Decompressor()
        while piece := codec.process(data, output_buffer_limit=PIECE):
            yield piece
            if codec.is_finished():
                return
            data = b""


def decompress_start(data: bytes, encoding: str) -> bytes:
    """Returns whatever can be read of a body's first megabyte or so."""
    plain = b""
    with contextlib.suppress(Undecodable):
        for piece in Decompressor(encoding).feed(data):
            plain += piece
            if len(plain) >= PIECE:
                break
    return plain
