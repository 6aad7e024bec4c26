"""Why a file can't be used. The phrases end up in placeholders, so they never change with the file."""

from fairlead.sanitizers.media.jobs import Unusable
from fairlead.sanitizers.media.probe import PDF, probe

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
    """How decoding code gives up on a file."""

    def __init__(self, reason: Unusable) -> None:
        super().__init__(reason.why)
        self.reason = reason


def screen_image(data: bytes) -> Unusable | None:
    """What is wrong with an image, as far as its header tells."""
    header = probe(data)
    if header.mime in (None, PDF):
        return NO_IMAGE if data else EMPTY
    return TOO_MANY_PIXELS if header.width * header.height > MAX_PIXELS else None


def screen_pdf(data: bytes) -> Unusable | None:
    if b"%PDF-" in data[:1024]:
        return None
    return NO_PDF if data else EMPTY
