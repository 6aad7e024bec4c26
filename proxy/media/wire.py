"""What the proxy and a media worker say to each other: MessagePack, each message after its length.

Never pickle: the worker reads hostile files, so its replies are checked like any other input.
"""

from typing import IO, Literal

import msgspec

from fairlead.sanitizers.media.jobs import ImageLimits, PdfFacts, Picture, Unusable

Task = Literal["check_image", "fit_image", "inspect_pdf", "first_pages", "pdf_text"]
_MAX_MESSAGE_BYTES = 1 << 30


class Job(msgspec.Struct, frozen=True):
    task: Task
    data: bytes
    limits: ImageLimits | None = None
    pages: int = 0


class Reply(msgspec.Struct, frozen=True):
    """At most one field is set."""

    unusable: Unusable | None = None
    picture: Picture | None = None
    facts: PdfFacts | None = None
    pdf: bytes | None = None
    text: str | None = None


def send(pipe: IO[bytes], message: Job | Reply) -> None:
    encoded = msgspec.msgpack.encode(message)
    pipe.write(len(encoded).to_bytes(8))
    pipe.write(encoded)
    pipe.flush()


def receive(pipe: IO[bytes]) -> bytes:
    """The next message, still encoded. Raises EOFError if the other side is gone or talks nonsense."""
    size = int.from_bytes(pipe.read(8))
    if not 0 < size <= _MAX_MESSAGE_BYTES or len(encoded := pipe.read(size)) < size:
        raise EOFError
    return encoded
