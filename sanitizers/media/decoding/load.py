"""From a file's bytes to 8-bit pixels, by the one loader that its type calls for."""

import io
from dataclasses import dataclass
from typing import Any

import pyvips

from fairlead.sanitizers.media.probe import SVG, probe
from fairlead.sanitizers.media.refusals import DAMAGED, MAX_PIXELS, TOO_MANY_PIXELS, UnusableFile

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


def load(data: bytes) -> Source:
    mime = probe(data).mime
    if mime == SVG:
        return Source(flatten(_draw(data)), lossy=True, photo=False)
    if mime in _LOADERS:
        image = getattr(pyvips.Image, _LOADERS[mime][0])(data, access="sequential", fail_on="error")
        _check_size(image.width, image.height)
        lossy = _field(image, "n-pages", 1) > 1 or _is_animation(mime, data)
    else:
        image, lossy = _load_with_pillow(data, "BMP" if mime == "image/bmp" else "HEIF")
    lossy |= image.format != "uchar" or image.interpretation not in ("srgb", "b-w")
    return Source(_to_srgb(image), lossy, photo=mime in _PHOTOS)


def flatten(image: pyvips.Image) -> pyvips.Image:
    """Put a transparent image on white, or on dark grey if white would hide what it shows."""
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
    """The two formats that the libvips wheel lacks."""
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
    """The kinds that libvips takes for a single frame."""
    if mime == "image/png":
        return b"acTL" in data[: data.find(b"IDAT")]
    return mime == "image/avif" and b"avis" in data[8:64]


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnusableFile(TOO_MANY_PIXELS)


def _field(image: pyvips.Image, name: str, default: Any) -> Any:
    return image.get(name) if image.get_typeof(name) else default
