"""The SHA-256 of a request's body, as it came and as it last went."""

import asyncio
import hashlib
from collections.abc import AsyncIterator

from fairlead.proxy.records.record import RequestRecord

# Up to this size, a hop to a thread costs more than the hash.
_SMALL = 1 << 18


async def sha256_of(body: bytes) -> str | None:
    if len(body) <= _SMALL:
        return hashlib.sha256(body).hexdigest() if body else None
    return (await asyncio.to_thread(hashlib.sha256, body)).hexdigest()


async def hashed_on_its_way(
    record: RequestRecord, body: bytes | AsyncIterator[bytes]
) -> bytes | AsyncIterator[bytes]:
    """Returns the body to send, and notes its hash. A streamed body is hashed as it passes."""
    if not isinstance(body, bytes):
        return _passing(record, body)
    record.sent_sha256 = await sha256_of(body)
    record.received_sha256 = record.received_sha256 or record.sent_sha256
    return body


async def _passing(record: RequestRecord, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    digest = hashlib.sha256()
    async for chunk in chunks:
        digest.update(chunk)
        yield chunk
    record.received_sha256 = record.sent_sha256 = digest.hexdigest()
