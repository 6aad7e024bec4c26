"""Pictures and PDFs, made by other libraries than the ones that convert them wherever that is possible."""

import io
import random
import struct
import zlib

import pillow_heif
from PIL import Image, ImageDraw, ImageFont
from pypdf import PdfWriter
from pypdf.generic import DictionaryObject, NameObject, StreamObject

MIMES = {
    kind: f"image/{kind.lower()}" for kind in ("PNG", "JPEG", "GIF", "WEBP", "TIFF", "BMP", "AVIF", "HEIC")
}
RED, BLUE = (220, 30, 30), (30, 30, 220)


def encode(image, kind="PNG", **options):
    out = io.BytesIO()
    if kind == "HEIC":
        quickly = {"preset": "ultrafast"}
        pillow_heif.encode(image.mode, image.size, image.tobytes(), out, enc_params=quickly, **options)
    elif kind == "AVIF":
        image.save(out, kind, speed=10, **options)
    else:
        image.save(out, kind, **options)
    return out.getvalue()


def flag(width=120, height=80):
    """Red on the left, blue on the right."""
    image = Image.new("RGB", (width, height), RED)
    image.paste(BLUE, (width // 2, 0, width, height))
    return image


def noise(width=120, height=80, mode="RGB"):
    return Image.frombytes(mode, (width, height), random.Random(0).randbytes(width * height * len(mode)))


def screenshot(width, height, text_size=14):
    """Lines of small print beside a strip of noise, which makes the file large."""
    image = Image.new("RGB", (width, height), "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(text_size)
    for y in range(10, height - 2 * text_size, 2 * text_size):
        draw.text((10, y), f"line {y}: the build failed in module {y * 7}", fill=BLUE, font=font)
    image.paste(noise(width // 4, height), (width * 3 // 4, 0))
    return image


def svg(content, width=90, height=60, prolog=""):
    spaces = 'xmlns="http://www.w3.org/2000/svg" xmlns:xi="http://www.w3.org/2001/XInclude"'
    return f'{prolog}<svg {spaces} width="{width}" height="{height}">{content}</svg>'.encode()


def png_chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def blank_png(width, height, depth=1, colour=0, interlaced=0, rows=None):
    """A small file that may claim a great many pixels."""
    row = bytes(1 + (width * depth * {0: 1, 6: 4}[colour] + 7) // 8)
    header = struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlaced)
    pixels = zlib.compress(row * (height if rows is None else rows), 1)
    chunks = ((b"IHDR", header), (b"IDAT", pixels), (b"IEND", b""))
    return b"\x89PNG\r\n\x1a\n" + b"".join(png_chunk(*chunk) for chunk in chunks)


def pdf(*texts, password=None):
    """A page for each text."""
    writer = PdfWriter()
    font = _dictionary(
        Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Courier")
    )
    for text in texts:
        page, content = writer.add_blank_page(300, 100), StreamObject()
        content.set_data(f"BT /F 12 Tf 10 50 Td ({text}) Tj ET".encode())
        page[NameObject("/Resources")] = _dictionary(Font=_dictionary(F=font))
        page.replace_contents(content)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="RC4-128")
    out = io.BytesIO()
    writer.write(out)
    return out.getvalue()


def _dictionary(**entries):
    return DictionaryObject({NameObject(f"/{name}"): value for name, value in entries.items()})
