"""The provider's reply, of which the start may be read before anything is relayed."""

import asyncio
import contextlib
import time

import aiohttp

from fairlead.proxy.compression import PIECE, Decompressor, Undecodable, decompress_start
from fairlead.proxy.wire.observers import Opening, UsageObserver
from fairlead.proxy.wire.stream import ReplyStream
from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.apis.api import Usage
from fairlead.sanitizers.framing import AWS_STREAM, Unframed
from fairlead.sanitizers.profiles import DialectName

_ERROR_SECONDS, _PROBE_SECONDS = 10, 3
# No error is longer.
_SHORT = 1 << 16
BROKEN = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)


class Reply:
    def __init__(self, response: aiohttp.ClientResponse, patience: float) -> None:
        """`patience` is how long the provider may be silent."""
        self.response, self._patience = response, patience
        self._waiting_since: float | None = None
        self._alarm: asyncio.TimerHandle | None = None
        # Read already, and still to be relayed exactly as it came.
        self.held = b""

    async def read(self) -> bytes:
        """Returns the next chunk, or nothing at the end. Raises one of `BROKEN`."""
        content, self._waiting_since = self.response.content, time.monotonic()
        if self._alarm is None and not content.is_eof():
            self._watch()
        try:
            return await content.readany()
        finally:
            self._waiting_since = None

    def _watch(self) -> None:
        """Looks in now and then. aiohttp's own clock is set anew for each chunk, which costs far more."""
        if self._waiting_since is None:
            self._alarm = None
        elif (left := self._waiting_since + self._patience - time.monotonic()) > 0:
            self._alarm = asyncio.get_running_loop().call_later(left, self._watch)
        else:
            self.response.content.set_exception(TimeoutError())

    async def error(self, dialect: DialectName, hold_seconds: float) -> bytes | None:
        """The provider's error, decompressed: the body, or an event from before a stream's first output."""
        headers = self.response.headers
        encoding = headers.get("content-encoding", "")
        if self.response.status >= 400:
            await self.hold_error()
            return decompress_start(self.held, encoding)
        content_type, prelude = headers.get("content-type", ""), APIS[dialect].prelude
        # Codex's backend has been seen to stream without naming a type.
        is_stream = content_type.startswith("text/event-stream") or not content_type
        # A gateway may answer 200 before it knows. Gemini's lists are streams, and have no length.
        length = self.response.content_length
        is_whole = content_type.startswith("application/json") and (
            length < _SHORT if length else prelude is not None
        )
        if not (is_whole or content_type.startswith(AWS_STREAM) or (is_stream and prelude is not None)):
            return None
        opening = Opening(prelude or (), content_type)
        with contextlib.suppress(Undecodable, Unframed, *BROKEN):
            async with asyncio.timeout(hold_seconds):
                await self._read_opening(opening, Decompressor(encoding))
        return opening.error if not is_whole or b'"error' in (opening.error or b"") else None

    async def probe_error(self, dialect: DialectName) -> bytes | None:
        """Waits for a probe's error or its first output. Raises one of `BROKEN` if it has neither."""
        status, headers = self.response.status, self.response.headers
        if status >= 400:
            return await self.error(dialect, 0)
        if status >= 300 or self.response.content_type == "text/html":
            raise aiohttp.ClientResponseError(self.response.request_info, ())
        # Nobody sees this reply, so it may be held on every API.
        opening = Opening(APIS[dialect].prelude or ("message_start", "ping"), headers.get("content-type", ""))
        with contextlib.suppress(Undecodable, Unframed):
            await self._read_opening(opening, Decompressor(headers.get("content-encoding", "")))
        is_stream = self.response.content_type == "text/event-stream"
        if not self.held or (is_stream and not opening.feed(b"")):
            raise aiohttp.ServerDisconnectedError
        return opening.error

    def start(self) -> bytes:
        """Returns what has come of the body so far, without waiting."""
        with contextlib.suppress(*BROKEN):
            self.held = self.held or self.response.content.read_nowait()
        return self.held

    async def hold_error(self, seconds: float = _ERROR_SECONDS) -> None:
        with contextlib.suppress(*BROKEN):
            async with asyncio.timeout(seconds):
                while await self._hold_more():
                    pass

    async def discard(self) -> Usage | None:
        """Reads a probe's short reply to its end, for the figures that the provider bills."""
        observer = UsageObserver()
        stream = ReplyStream(self.response.headers.copy(), [observer])
        await self.hold_error(_PROBE_SECONDS)
        stream.feed(self.held)
        stream.end()
        return observer.usage()

    def close(self) -> None:
        """A connection whose reply was not read to its end is dropped, which stops the provider's work."""
        self.response.close()
        if self._alarm:
            self._alarm.cancel()

    async def _read_opening(self, opening: Opening, decompressor: Decompressor) -> None:
        size = 0
        while chunk := await self._hold_more():
            for piece in decompressor.feed(chunk):
                if opening.feed(piece) or (size := size + len(piece)) > PIECE:
                    return
        opening.finish()

    async def _hold_more(self) -> bytes:
        chunk = await self.read() if len(self.held) < PIECE else b""
        self.held += chunk
        return chunk
