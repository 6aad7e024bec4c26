import base64
import io
import socket
import zlib

import pytest
from PIL import Image, ImageChops, ImageCms, ImageOps, ImageStat

from fairlead.sanitizers.media import jobs
from fairlead.sanitizers.media.jobs import ImageLimits, Picture
from fairlead.sanitizers.profiles import WEB_IMAGES
from tests.sanitizers.media.samples import (
    BLUE,
    MIMES,
    RED,
    blank_png,
    encode,
    flag,
    noise,
    pdf,
    png_chunk,
    screenshot,
    svg,
)

WEB = ImageLimits(WEB_IMAGES)
JPEG_ONLY = ImageLimits(frozenset({"image/jpeg"}))


def opened(picture):
    """Decoded by another library, which also checks what the picture says of itself."""
    assert isinstance(picture, Picture), picture
    image = Image.open(io.BytesIO(picture.data))
    assert (image.get_format_mimetype(), image.size) == (picture.mime, (picture.width, picture.height))
    return image


def colour(image, x=0.5, y=0.5):
    return image.convert("RGB").getpixel((int(image.width * x), int(image.height * y)))


def near(expected):
    return pytest.approx(expected, abs=12)


def difference(one, other):
    return max(ImageStat.Stat(ImageChops.difference(one.convert("RGB"), other.convert("RGB"))).mean)


@pytest.mark.parametrize("kind", MIMES)
def test_every_format_converts_and_its_truncation_is_found(converter, kind):
    data = encode(flag(), kind)
    assert converter.check_image(data) is None
    image = opened(converter.fit_image(data, WEB))
    assert (image.size, colour(image, 0.2), colour(image, 0.8)) == ((120, 80), near(RED), near(BLUE))

    data = encode(noise(), kind)
    cut = data[: len(data) * 3 // 4]
    assert converter.check_image(cut) == converter.fit_image(cut, WEB) == jobs.DAMAGED


def test_sound_framing_around_garbage_is_found(converter):
    head = blank_png(50, 50)[:33]
    for pixels in b"garbage" * 20, zlib.compress(bytes(30)):
        assert (
            converter.check_image(head + png_chunk(b"IDAT", pixels) + png_chunk(b"IEND", b"")) == jobs.DAMAGED
        )


@pytest.mark.parametrize(("kind", "mode"), [("BMP", "RGB"), ("TIFF", "RGB"), ("TIFF", "RGBA"), ("TIFF", "L")])
def test_a_change_of_format_alone_keeps_every_pixel(converter, kind, mode):
    picture = converter.fit_image(encode(noise(mode=mode), kind), WEB)
    assert not picture.lossy
    assert opened(picture).tobytes() == noise(mode=mode).tobytes()


@pytest.mark.parametrize("kind", ["GIF", "TIFF", "WEBP", "PNG", "AVIF"])
def test_losing_frames_is_lossy(converter, kind):
    picture = converter.fit_image(encode(flag(), kind, save_all=True, append_images=[noise()]), WEB)
    assert picture.lossy
    assert colour(opened(picture), 0.2) == near(RED)


@pytest.mark.parametrize("limits", [WEB, JPEG_ONLY], ids=["png", "jpeg"])
@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA", "CMYK", "I;16", "I", "F"])
def test_every_colour_mode_keeps_dark_and_light_apart(converter, mode, limits):
    source = Image.new("L", (64, 64), 0)
    source.paste(255, (32, 0, 64, 64))
    source = source.convert(mode)
    image = opened(converter.fit_image(encode(source, "TIFF"), limits))
    assert max(colour(image, 0.2)) < 70 and min(colour(image, 0.8)) > 200


@pytest.mark.parametrize("kind", ["JPEG", "TIFF", "WEBP", "PNG", "HEIC", "AVIF"])
@pytest.mark.parametrize("orientation", [2, 3, 6, 7])
def test_exif_rotation_is_applied_once(converter, kind, orientation):
    source = flag(240, 160)
    source.paste("white", (0, 0, 240, 40))
    exif = source.getexif()
    exif[0x0112] = orientation
    source.info["exif"] = exif.tobytes()
    upright = ImageOps.exif_transpose(source).reduce(2)
    data = encode(source, kind, exif=exif.tobytes())
    image = opened(converter.fit_image(data, ImageLimits(WEB_IMAGES, max_side=120)))
    assert image.size == upright.size
    assert difference(image, upright) < 10
    assert image.getexif().get(0x0112, 1) == 1


def test_the_colour_profile_stays_and_the_camera_data_goes(converter):
    profile, exif = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), Image.Exif()
    exif[0x010F] = "Some Camera"
    picture = converter.fit_image(encode(flag(), "JPEG", icc_profile=profile, exif=exif), WEB)
    assert opened(picture).info["icc_profile"] == profile
    assert b"Some Camera" not in picture.data


@pytest.mark.parametrize(
    "types", [WEB_IMAGES, *({mime} for mime in sorted(WEB_IMAGES))], ids=lambda types: "+".join(sorted(types))
)
@pytest.mark.parametrize(("side", "size"), [(None, 40_000), (299, None), (101, 4001)])
def test_the_result_is_within_the_limits(converter, types, side, size):
    picture = converter.fit_image(encode(noise(400, 300, "RGBA")), ImageLimits(frozenset(types), side, size))
    assert picture.lossy and picture.mime in types
    assert max(opened(picture).size) <= (side or 400)
    assert len(base64.b64encode(picture.data)) <= (size or 1e9)
    assert picture.width / picture.height == pytest.approx(4 / 3, rel=0.05)


@pytest.mark.parametrize(("size", "fitted"), [((9000, 1), (8000, 1)), ((3, 70_000), (1, 8000))])
def test_a_sliver_keeps_a_pixel(converter, size, fitted):
    assert opened(converter.fit_image(encode(flag(*size)), ImageLimits(WEB_IMAGES, 8000))).size == fitted


@pytest.mark.parametrize(
    "limits", [ImageLimits(WEB_IMAGES, None, 40), ImageLimits(frozenset({"image/heic"}))]
)
def test_impossible_limits(converter, limits):
    assert converter.fit_image(encode(noise()), limits) == jobs.CANNOT_FIT


def test_a_heavy_screenshot_keeps_its_size_and_its_small_print(converter):
    source = screenshot(1200, 700)
    data = encode(source)
    image = opened(converter.fit_image(data, ImageLimits(WEB_IMAGES, 8000, len(data) * 2 // 3)))
    assert image.size == source.size
    text = (0, 0, 300, 700)
    halved = source.reduce(2).resize(source.size)
    assert (
        difference(image.crop(text), source.crop(text)) < difference(halved.crop(text), source.crop(text)) / 2
    )


def test_a_large_photo_does_not_swell_into_a_png(converter):
    assert (
        converter.fit_image(encode(flag(1600, 1200), "JPEG"), ImageLimits(WEB_IMAGES, 1500)).mime
        == "image/jpeg"
    )


@pytest.mark.parametrize("ink", [0, 255])
def test_ink_on_a_transparent_ground_stays_visible(converter, ink):
    source = Image.new("RGBA", (64, 64), (ink, ink, ink, 0))
    source.paste((ink, ink, ink, 255), (16, 16, 48, 48))
    drawing = svg(f'<rect x="30" y="20" width="30" height="20" fill="rgb({ink},{ink},{ink})"/>')
    for picture in converter.fit_image(encode(source), JPEG_ONLY), converter.fit_image(drawing, WEB):
        assert abs(colour(opened(picture))[0] - colour(opened(picture), 0.05, 0.05)[0]) > 200


def test_what_the_header_rules_out_needs_no_worker(new_converter):
    converter = new_converter(wall_seconds=0)
    assert converter.fit_image(blank_png(11_000, 11_000, rows=1), WEB) == jobs.TOO_MANY_PIXELS
    assert converter.check_image(b"") == jobs.EMPTY
    for other in b"<html>404</html>", b"P6 1 1 255 abc", encode(flag(), "ICO"), pdf("a"):
        assert converter.check_image(other) == jobs.NO_IMAGE


@pytest.mark.parametrize(
    ("size", "drawn"), [((16, 8), (512, 256)), ((600, 300), (1200, 600)), ((90_000, 45_000), (2048, 1024))]
)
def test_a_drawing_gets_a_readable_size(converter, size, drawn):
    image = opened(
        converter.fit_image(svg(f'<rect width="100%" height="100%" fill="rgb{RED}"/>', *size), WEB)
    )
    assert (image.size, colour(image)) == (drawn, RED)


def test_an_svg_draws_embedded_images_and_follows_no_other_reference(converter, tmp_path):
    red = encode(Image.new("RGB", (9, 6), RED))
    (tmp_path / "red.png").write_bytes(red)
    (tmp_path / "red.svg").write_bytes(svg('<rect id="r" width="90" height="60" fill="red"/>'))
    (tmp_path / "red.css").write_text("rect { fill: red }")
    image = '<image width="90" height="60" href="{}"/>'.format
    embedded = svg(image("data:image/png;base64," + base64.b64encode(red).decode()))
    assert colour(opened(converter.fit_image(embedded, WEB))) == RED

    with socket.create_server(("127.0.0.1", 0)) as server:
        for base in tmp_path, tmp_path.as_uri(), f"http://127.0.0.1:{server.getsockname()[1]}":
            drawings = [
                svg(image(f"{base}/red.png")),
                svg(f'<use href="{base}/red.svg#r"/>'),
                svg(f'<xi:include href="{base}/red.svg"><xi:fallback/></xi:include>'),
                svg(f'<style>@import "{base}/red.css";</style><rect width="90" height="60"/>'),
                svg("&red;", prolog=f'<!DOCTYPE svg [<!ENTITY red SYSTEM "{base}/red.svg">]>'),
            ]
            for drawing in drawings:
                result = converter.fit_image(drawing, WEB)
                assert result == jobs.DAMAGED or len(set(colour(opened(result)))) == 1
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
