"""The `Converter` that rules are given, and the jobs that it sends to a decoder process.

A job and its reply travel as MessagePack, each after its length. They are never pickled: the decoder reads
hostile files, so its replies are checked like any other input.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Literal, TypeVar

import msgspec

from fairlead.sanitizers.media.jobs import (
    CRASHED,
    ImageLimits,
    PdfFacts,
    Picture,
    Unusable,
    screen_image,
    screen_pdf,
)

_T = TypeVar("_T")

Task = Literal["check_image", "fit_image", "inspect_pdf", "first_pages", "pdf_text", "pdf_pages"]
_MAX_MESSAGE_BYTES = 1 << 30


class Job(msgspec.Struct, frozen=True):
    task: Task
    data: bytes
    limits: ImageLimits | None = None
    pages: int = 0


class DecoderReply(msgspec.Struct, frozen=True):
    """At most one field is set."""

    unusable: Unusable | None = None
    picture: Picture | None = None
    facts: PdfFacts | None = None
    pdf: bytes | None = None
    text: str | None = None
    pages: list[str | Picture | None] | None = None


def send(pipe: IO[bytes], message: Job | DecoderReply) -> None:
    encoded = msgspec.msgpack.encode(message)
    pipe.write(len(encoded).to_bytes(8))
    pipe.write(encoded)
    pipe.flush()


def receive(pipe: IO[bytes]) -> bytes:
    """Returns the next message, still encoded. Raises EOFError if the other side is gone or garbled."""
    size = int.from_bytes(pipe.read(8))
    if not 0 < size <= _MAX_MESSAGE_BYTES:
        raise EOFError
    encoded = pipe.read(size)
    if len(encoded) < size:
        raise EOFError
    return encoded


@dataclass(frozen=True, slots=True)
class JobConverter:
    """It asks for a job only where a file's header does not answer."""

    ask: Callable[[Job], DecoderReply]

    def check_image(self, data: bytes) -> Unusable | None:
        return self._do(Job("check_image", data)).unusable

    def fit_image(self, data: bytes, limits: ImageLimits) -> Picture | Unusable:
        reply = self._do(Job("fit_image", data, limits=limits))
        return _either(reply.picture, reply)

    def inspect_pdf(self, data: bytes) -> PdfFacts | Unusable:
        reply = self._do(Job("inspect_pdf", data))
        return _either(reply.facts, reply)

    def first_pages(self, data: bytes, pages: int) -> bytes | Unusable:
        reply = self._do(Job("first_pages", data, pages=pages))
        return _either(reply.pdf, reply)

    def pdf_text(self, data: bytes) -> str | Unusable:
        reply = self._do(Job("pdf_text", data))
        return _either(reply.text, reply)

    def pdf_pages(self, data: bytes) -> list[str | Picture | None] | Unusable:
        reply = self._do(Job("pdf_pages", data))
        return _either(reply.pages, reply)

    def _do(self, job: Job) -> DecoderReply:
        screen = screen_image if job.task.endswith("_image") else screen_pdf
        unusable = screen(job.data)
        return DecoderReply(unusable=unusable) if unusable else self.ask(job)


def _either(value: _T | None, reply: DecoderReply) -> _T | Unusable:
    return (reply.unusable or CRASHED) if value is None else value
