"""Decodes an image, and encodes it again within a provider's limits. Only a decoder process imports this.

Small print survives compression far better than scaling, so quality is given up first and pixels last.
"""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pyvips

from fairlead.sanitizers.media.jobs import (
    CANNOT_FIT,
    DAMAGED,
    MAX_PIXELS,
    OUT_OF_MEMORY,
    TOO_MANY_PIXELS,
    ImageLimits,
    Picture,
    UnusableFile,
)
from fairlead.sanitizers.media.probe import SVG, probe

_LONGEST_SIDE = {"image/png": 1 << 20, "image/jpeg": 65_500, "image/webp": 16_383, "image/gif": 65_535}
_QUALITIES = (90, 70, 40)
# The agent sends the image with every request, so exact pixels are not worth any price: a photo above
# this many pixels is never a PNG, and a PNG above this many bytes must be exact or beat the JPEG.
_SMALL = 1 << 20
# The colour profile stays. EXIF goes, with its orientation, which has been applied.
_KEEP = "icc"

_LOADERS = {
    "image/png": ("pngload_buffer", "VipsForeignLoadPngBuffer"),
    "image/jpeg": ("jpegload_buffer", "VipsForeignLoadJpegBuffer"),
    "image/gif": ("gifload_buffer", "VipsForeignLoadNsgifBuffer"),
    "image/webp": ("webpload_buffer", "VipsForeignLoadWebpBuffer"),
    "image/tiff": ("tiffload_buffer", "VipsForeignLoadTiffBuffer"),
    "image/avif": ("heifload_buffer", "VipsForeignLoadHeifBuffer"),
    SVG: ("svgload_buffer", "VipsForeignLoadSvgBuffer"),
}
_PHOTOS = frozenset({"image/jpeg", "image/heic", "image/heif", "image/avif"})
# A drawing has no pixels of its own. Its longer side gets a length in this range.
_DRAWING_SIDES = (512, 2048)

pyvips.operation_block_set("VipsForeignLoad", True)
for _, _loader in _LOADERS.values():
    pyvips.operation_block_set(_loader, False)
pyvips.cache_set_max(0)


@dataclass(frozen=True, slots=True)
class Source:
    # Lazy, and readable once from top to bottom. Grey or sRGB, perhaps with alpha; not yet upright.
    image: pyvips.Image
    # Frames, depth or colours were lost on the way.
    lossy: bool
    photo: bool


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
    """Returns the best encoding that fits, or else the smallest."""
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


def load(data: bytes) -> Source:
    """Returns 8-bit pixels, from the one loader that the file's type calls for."""
    mime = probe(data).mime
    if mime == SVG:
        return Source(flatten(_draw(data)), lossy=True, photo=False)
    if mime in _LOADERS:
        image = getattr(pyvips.Image, _LOADERS[mime][0])(data, access="sequential", fail_on="error")
        _check_size(image.width, image.height)
        lossy = ("n-pages" in image.get_fields() and image.get("n-pages") > 1) or _is_animation(mime, data)
    else:
        image, lossy = _load_with_pillow(data, "BMP" if mime == "image/bmp" else "HEIF")
    lossy |= image.format != "uchar" or image.interpretation not in ("srgb", "b-w")
    return Source(_to_srgb(image), lossy, photo=mime in _PHOTOS)


def flatten(image: pyvips.Image) -> pyvips.Image:
    """Puts a transparent image on white, or on dark grey if white would hide what it shows."""
    if not image.hasalpha():
        return image
    image = image.copy_memory()
    alpha, grey = image[image.bands - 1], image.colourspace("b-w")[0]
    cover = alpha.avg()
    dark_ink = ((grey < 200) & alpha).avg()
    return image.flatten(background=32 if cover and dark_ink < cover / 100 else 255)


def _draw(data: bytes) -> pyvips.Image:
    # Read from a buffer, an SVG has no base address, and librsvg then follows no reference but `data:`.
    outline = pyvips.Image.svgload_buffer(data)
    side = max(outline.width, outline.height)
    low, high = _DRAWING_SIDES
    return pyvips.Image.svgload_buffer(data, scale=min(max(2 * side, low), high) / side)


def _load_with_pillow(data: bytes, kind: str) -> tuple[pyvips.Image, bool]:
    """Loads the two formats that the libvips wheel lacks."""
    from PIL import Image

    if kind == "HEIF":
        import pi_heif

        pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    Image.MAX_IMAGE_PIXELS = None  # Ours is checked instead.
    try:
        with Image.open(io.BytesIO(data), formats=[kind]) as file:
            _check_size(*file.size)
            lossy = getattr(file, "n_frames", 1) > 1 or file.info.get("bit_depth", 8) > 8
            mode, profile = "RGBA" if file.has_transparency_data else "RGB", file.info.get("icc_profile")
            pixels = (file if file.mode == mode else file.convert(mode)).tobytes()
            image = pyvips.Image.new_from_memory(pixels, *file.size, len(mode), "uchar")
    except (OSError, ValueError, EOFError, SyntaxError, RuntimeError) as error:
        raise UnusableFile(DAMAGED) from error
    image = image.copy(interpretation="srgb")
    if profile:
        image.set_type(pyvips.GValue.blob_type, "icc-profile-data", profile)
    return image, lossy


def _to_srgb(image: pyvips.Image) -> pyvips.Image:
    grey = image.bands < 3
    if image.interpretation == "multiband":
        image = image.copy(interpretation="b-w" if grey else "srgb")
    if grey and image.format != "uchar":
        # Measurements, such as depths or a 12-bit scan, have no agreed white and would come out black.
        image = image.copy_memory()
        if image.interpretation != "grey16" or image.max() < 1 << 14:
            return image[0].scaleimage().copy(interpretation="b-w")
    image = image.colourspace("b-w" if grey else "srgb").cast("uchar")
    return image[:4] if image.bands > 4 else image


def _is_animation(mime: str, data: bytes) -> bool:
    """Recognises the animations that libvips takes for a single frame."""
    if mime == "image/png":
        return b"acTL" in data[: data.find(b"IDAT")]
    return mime == "image/avif" and b"avis" in data[8:64]


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnusableFile(TOO_MANY_PIXELS)


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except pyvips.Error as error:
        raise UnusableFile(OUT_OF_MEMORY if "out of memory" in str(error) else DAMAGED) from error
