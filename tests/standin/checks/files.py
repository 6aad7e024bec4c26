"""Reading attachments as a provider does: by their bytes."""

import base64
import io
import logging
import math
from functools import lru_cache
from typing import NamedTuple

import pypdf
from PIL import Image

MIB = 1 << 20
WEB_IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp")
PAGE_TOKENS = 1500

logging.getLogger("pypdf").setLevel(logging.CRITICAL)


class Picture(NamedTuple):
    mime: str
    width: int
    height: int

    @property
    def side(self):
        return max(self.width, self.height)

    def patches(self, size):
        return math.ceil(self.width / size) * math.ceil(self.height / size)


def decode(text):
    """The bytes of plain, padded base64, or None."""
    try:
        return base64.b64decode(text, validate=True)
    except (TypeError, ValueError):
        return None


@lru_cache(64)
def picture(data):
    """None unless the whole image decodes."""
    try:
        with Image.open(io.BytesIO(data)) as image:
            image.load()
            return Picture("image/jpeg" if image.format == "MPO" else Image.MIME[image.format], *image.size)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None


@lru_cache(64)
def pdf_pages(data):
    """The number of pages: 0 for a broken file, None for an encrypted one."""
    try:
        reader = pypdf.PdfReader(io.BytesIO(data))
        return None if reader.is_encrypted else len(reader.pages)
    except pypdf.errors.DependencyError:
        return None
    except Exception:
        return 0
