"""What the rules ask of a media converter, and the reasons for which it gives up on a file.

Decoding happens behind this interface, never in a rule. The reasons end up in placeholders, so they never
change with the file.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from fairlead.sanitizers.media.probe import PDF, probe


@dataclass(frozen=True, slots=True)
class ImageLimits:
    types: frozenset[str]
    max_side: int | None = None
    max_base64_bytes: int | None = None


class Picture(Struct, frozen=True, tag=True):
    data: bytes
    mime: str
    width: int
    height: int
    # False only if every pixel and frame survived.
    lossy: bool


class PdfFacts(Struct, frozen=True, tag=True):
    pages: int
    # It opens without a password, but is encrypted all the same.
    encrypted: bool = False


class Unusable(Struct, frozen=True, tag=True):
    """Why a file can't be used: a fixed phrase such as "it is password protected", free of its content."""

    why: str
    # The converter is at fault (missing, crashed, out of time), so the file itself may be sound.
    our_fault: bool = False


class Job(Struct, frozen=True):
    # The name of a method of `Converter`, and of the decoder's function that does its work.
    task: str
    data: bytes
    arguments: tuple[ImageLimits | int, ...] = ()


@dataclass(frozen=True, slots=True)
class Converter:
    """Every method is deterministic, may block, and reports trouble by returning `Unusable`."""

    # It has a decoder do a job. None is asked for where a file's header answers.
    ask: Callable[[Job], Any]

    def check_image(self, data: bytes) -> Unusable | None:
        """Decodes the whole image to see that it can be."""
        return _screen_image(data) or self.ask(Job("check_image", data))

    def fit_image(self, data: bytes, limits: ImageLimits) -> Picture | Unusable:
        """Encodes the image again, as a type and at a size within the limits."""
        return _screen_image(data) or self.ask(Job("fit_image", data, (limits,)))

    def inspect_pdf(self, data: bytes) -> PdfFacts | Unusable:
        return _screen_pdf(data) or self.ask(Job("inspect_pdf", data))

    def first_pages(self, data: bytes, pages: int) -> bytes | Unusable:
        """Returns an unencrypted PDF of at most that many pages."""
        return _screen_pdf(data) or self.ask(Job("first_pages", data, (pages,)))

    def pdf_text(self, data: bytes) -> str | Unusable:
        return _screen_pdf(data) or self.ask(Job("pdf_text", data))

    def pdf_pages(self, data: bytes) -> list[str | Picture | None] | Unusable:
        """Returns each page's text, or else its picture. A page is None once there are too many pictures."""
        return _screen_pdf(data) or self.ask(Job("pdf_pages", data))


# The largest phone cameras save 108 million pixels by default.
MAX_PIXELS = 120_000_000

EMPTY = Unusable("it is empty")
NO_IMAGE = Unusable("it is not an image in a known format")
NO_PDF = Unusable("it is not a PDF")
DAMAGED = Unusable("it is truncated or corrupt")
TOO_MANY_PIXELS = Unusable(f"it has more than {MAX_PIXELS // 1_000_000} million pixels")
CANNOT_FIT = Unusable("it cannot be encoded within the provider's limits")
LOCKED = Unusable("it is password protected")
NO_PAGES = Unusable("it has no pages")

NO_DECODER = Unusable("its decoder is not available", our_fault=True)
CRASHED = Unusable("its decoder crashed", our_fault=True)
TOO_SLOW = Unusable("it took too long to decode", our_fault=True)
OUT_OF_MEMORY = Unusable("it took too much memory to decode", our_fault=True)


class UnusableFile(Exception):
    """A decoder raises this to give up on a file."""

    def __init__(self, reason: Unusable) -> None:
        super().__init__(reason.why)
        self.reason = reason


def _screen_image(data: bytes) -> Unusable | None:
    """Returns what is wrong with an image, as far as its header tells."""
    header = probe(data)
    if header.mime in (None, PDF):
        return NO_IMAGE if data else EMPTY
    return TOO_MANY_PIXELS if header.width * header.height > MAX_PIXELS else None


def _screen_pdf(data: bytes) -> Unusable | None:
    if b"%PDF-" in data[:1024]:
        return None
    return NO_PDF if data else EMPTY
