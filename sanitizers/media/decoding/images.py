"""Encoding an image again, within a provider's limits.

Small print survives compression far better than scaling, so quality is given up first and pixels last.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import pyvips

from fairlead.sanitizers.media.decoding.load import Source, flatten, load
from fairlead.sanitizers.media.jobs import ImageLimits, Picture
from fairlead.sanitizers.media.refusals import CANNOT_FIT, DAMAGED, OUT_OF_MEMORY, UnusableFile

_LONGEST_SIDE = {"image/png": 1 << 20, "image/jpeg": 65_500, "image/webp": 16_383, "image/gif": 65_535}
_QUALITIES = (90, 70, 40)
# The agent sends the image with every request, so exact pixels are not worth any price: a photo above
# this many pixels is never a PNG, and a PNG above this many bytes must be exact or beat the JPEG.
_SMALL = 1 << 20
# The colour profile stays. EXIF goes, with its orientation, which has been applied.
_KEEP = "icc"


def check_image(data: bytes) -> None:
    with _decoding():
        load(data).image.avg()


def fit_image(data: bytes, limits: ImageLimits) -> Picture:
    types = [mime for mime in _LONGEST_SIDE if mime in limits.types]
    if not types:
        raise UnusableFile(CANNOT_FIT)
    room = math.inf if limits.max_base64_bytes is None else limits.max_base64_bytes // 4 * 3
    with _decoding():
        source = load(data)
        full_side = _side(source.image)
        side = min(full_side, limits.max_side or full_side, *(_LONGEST_SIDE[mime] for mime in types[:2]))
        image = largest = _scale(source.image, side).copy_memory().autorot()
        while True:
            lossy = source.lossy or side < full_side
            picture = _encode(image, source, types, room, lossy)
            if len(picture.data) <= room:
                return picture
            side = int(side * min(0.9, 0.95 * math.sqrt(room / len(picture.data))))
            if side < 16:
                raise UnusableFile(CANNOT_FIT)
            image = _scale(largest, side).copy_memory()


def _encode(image: pyvips.Image, source: Source, types: list[str], room: float, lossy: bool) -> Picture:
    """The best encoding that fits, or else the smallest."""
    exact = None
    compressed = [mime for mime in types if mime != "image/png"]
    big_photo = source.photo and image.width * image.height > _SMALL
    if "image/png" in types and not (big_photo and compressed):
        exact = Picture(image.pngsave_buffer(keep=_KEEP), "image/png", image.width, image.height, lossy)
        if not compressed or len(exact.data) <= (min(room, _SMALL) if lossy else room):
            return exact
    for quality in _QUALITIES:
        data = _compress(image, compressed[0], quality, source.photo)
        if exact and len(exact.data) <= min(len(data), room):
            return exact
        if len(data) <= room:
            break
    if exact and len(exact.data) <= len(data):
        return exact
    return Picture(data, compressed[0], image.width, image.height, lossy=True)


def _compress(image: pyvips.Image, mime: str, quality: int, photo: bool) -> bytes:
    if mime == "image/jpeg":
        # Subsampling smears coloured text.
        subsample = "on" if photo else "off"
        data = flatten(image).jpegsave_buffer(
            Q=quality, subsample_mode=subsample, optimize_coding=True, keep=_KEEP
        )
    elif mime == "image/webp":
        data = image.webpsave_buffer(Q=quality, effort=2, smart_subsample=not photo, keep=_KEEP)
    else:
        data = image.gifsave_buffer(effort=1, keep=_KEEP)
    return bytes(data)


def _side(image: pyvips.Image) -> int:
    return int(max(image.width, image.height))


def _scale(image: pyvips.Image, side: int) -> pyvips.Image:
    if side >= _side(image):
        return image
    width, height = (max(1, round(length * side / _side(image))) for length in (image.width, image.height))
    across, down = width / image.width, height / image.height
    if image.hasalpha():
        # Otherwise the colour of invisible pixels bleeds into their neighbours.
        return image.premultiply().resize(across, vscale=down).unpremultiply().rint().cast("uchar")
    return image.resize(across, vscale=down)


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except pyvips.Error as error:
        raise UnusableFile(OUT_OF_MEMORY if "out of memory" in str(error) else DAMAGED) from error
