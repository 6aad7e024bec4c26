"""The body of a reply on its way to the client: decompressed once, concealed, framed and observed."""

from collections.abc import Iterator, Sequence

from multidict import CIMultiDict

from fairlead.proxy.compression import Decompressor, Undecodable
from fairlead.proxy.wire.concealing import Concealer
from fairlead.sanitizers.framing import AWS_STREAM, Framer, Observer, Unframed

UNREADABLE = (Undecodable, Unframed)
# These headers describe a body's exact bytes.
OF_THE_BODY = ("content-encoding", "content-md5", "content-digest", "digest", "x-amz-content-sha256")
# A reply that expands past this is still relayed, but no longer watched.
_MAX_WATCHED = 256 << 20


class ReplyStream:
    """A body that is only watched is relayed as it came. One that may be edited comes out plain."""

    def __init__(
        self, headers: CIMultiDict[str], observers: Sequence[Observer], concealer: Concealer | None = None
    ) -> None:
        """`headers` are changed to fit the body that comes out."""
        content_type = headers.get("content-type", "")
        encoding = ",".join(headers.getall("content-encoding", ()))
        # An AWS frame needs a new checksum. Any other body is concealed as bytes, so that none of it waits.
        self._concealer, self._is_framed = concealer, content_type.startswith(AWS_STREAM)
        if concealer and self._is_framed:
            observers = [*observers, concealer]
        self._framer = Framer(content_type, observers)
        self._decompressor = Decompressor(encoding) if encoding else None
        self._room = _MAX_WATCHED if observers else 0
        self._rewrites = self._framer.edits or concealer is not None
        if self._framer.edits or (concealer and encoding):
            for name in (*OF_THE_BODY, "content-length"):
                headers.popall(name, None)

    def feed(self, chunk: bytes) -> Sequence[bytes] | Iterator[bytes]:
        """Returns what may be relayed now. Only a body that is rewritten raises one of `UNREADABLE`."""
        pieces = self._decompressor.feed(chunk) if self._decompressor else (chunk,)
        if self._rewrites:
            return map(self._rewritten, pieces)
        try:
            for piece in pieces:
                if not self._watch(piece):
                    break
        except Undecodable:
            self._room = 0
        return (chunk,)

    def end(self) -> bytes:
        """Returns what was still held back. Raises one of `UNREADABLE`, as `feed` does."""
        if self._rewrites and self._decompressor and not self._decompressor.finished:
            raise Undecodable("the compressed body is cut off")
        rest = self._concealer.release() if self._concealer else b""
        if self._framer.edits:
            return self._concealed_frames(self._framer.feed(rest) + self._framer.end())
        if self._watch(rest):
            self._framer.end()
        return rest

    def _rewritten(self, piece: bytes) -> bytes:
        if self._concealer and not self._is_framed:
            piece = self._concealer.feed(piece)
        if self._framer.edits:
            return self._concealed_frames(self._framer.feed(piece))
        self._watch(piece)
        return piece

    def _concealed_frames(self, data: bytes) -> bytes:
        """A body that claims to be AWS's frames may be anything, such as a gateway's error page."""
        return self._concealer.over(data) if self._concealer and self._is_framed else data

    def _watch(self, piece: bytes) -> bool:
        """Shows the piece to the observers, and returns whether they are still watching."""
        if self._room > 0:
            self._room -= len(piece)
            try:
                self._framer.feed(piece)
            except Unframed:
                self._room = 0
        return self._room > 0
