"""What the rules ask of a media converter, and the reasons for which it gives up on a file.

Decoding happens behind this interface, never in a rule. The reasons end up in placeholders, so they never
change with the file.
"""

from dataclasses import dataclass
from typing import Protocol

from fairlead.sanitizers.media.probe import PDF, probe


@dataclass(frozen=True, slots=True)
class ImageLimits:
    types: frozenset[str]
    max_side: int | None = None
    max_base64_bytes: int | None = None


@dataclass(frozen=True, slots=True)
class Picture:
    data: bytes
    mime: str
    width: int
    height: int
    # False only if every pixel and frame survived.
    lossy: bool


@dataclass(frozen=True, slots=True)
class PdfFacts:
    pages: int
    # It opens without a password, but is encrypted all the same.
    encrypted: bool = False


@dataclass(frozen=True, slots=True)
class Unusable:
    """Why a file can't be used: a fixed phrase such as "it is password protected", free of its content."""

    why: str
    # The converter is at fault (missing, crashed, out of time), so the file itself may be sound.
    our_fault: bool = False


class Converter(Protocol):
    """Every method is deterministic, may block, and reports trouble by returning `Unusable`."""

    def check_image(self, data: bytes) -> Unusable | None:
        """Decodes the whole image to see that it can be."""

    def fit_image(self, data: bytes, limits: ImageLimits) -> Picture | Unusable:
        """Encodes the image again, as a type and at a size within the limits."""

    def inspect_pdf(self, data: bytes) -> PdfFacts | Unusable: ...

    def first_pages(self, data: bytes, pages: int) -> bytes | Unusable:
        """Returns an unencrypted PDF of at most that many pages."""

    def pdf_text(self, data: bytes) -> str | Unusable: ...

    def pdf_pages(self, data: bytes) -> list[str | Picture | None] | Unusable:
        """Returns each page's text, or else its picture. A page is None once there are too many pictures."""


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


def screen_image(data: bytes) -> Unusable | None:
    """Returns what is wrong with an image, as far as its header tells."""
    header = probe(data)
    if header.mime in (None, PDF):
        return NO_IMAGE if data else EMPTY
    return TOO_MANY_PIXELS if header.width * header.height > MAX_PIXELS else None


def screen_pdf(data: bytes) -> Unusable | None:
    if b"%PDF-" in data[:1024]:
        return None
    return NO_PDF if data else EMPTY
