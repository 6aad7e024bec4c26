"""What the rules ask of a media converter. Decoding happens behind this interface, never in a rule."""

from dataclasses import dataclass
from typing import Protocol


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
        """Decode the whole image to see that it can be."""

    def fit_image(self, data: bytes, limits: ImageLimits) -> Picture | Unusable:
        """Encode the image again, as a type and at a size within the limits."""

    def inspect_pdf(self, data: bytes) -> PdfFacts | Unusable: ...

    def first_pages(self, data: bytes, pages: int) -> bytes | Unusable:
        """An unencrypted PDF of at most that many pages."""

    def pdf_text(self, data: bytes) -> str | Unusable: ...
