"""Sample files, made on demand. The same arguments give the same bytes."""

import base64
import io
import random
from functools import cache

import pypdf
from PIL import Image
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

SVG = b'<svg xmlns="http://www.w3.org/2000/svg" width="40" height="30"><rect width="40" height="30"/></svg>'
HTML = b"<!DOCTYPE html><html><body><h1>404 Not Found</h1></body></html>"


@cache
def image(format="PNG", size=(32, 24), seed=0, noise=False):
    """One colour for each seed, or noise, which takes 3 bytes a pixel as a PNG."""
    dice = random.Random(seed)
    if noise:
        picture = Image.frombytes("RGB", size, dice.randbytes(size[0] * size[1] * 3))
    else:
        picture = Image.new("RGB", size, tuple(dice.randbytes(3)))
    file = io.BytesIO()
    picture.save(file, format)
    return file.getvalue()


def png(seed=0, size=(32, 24)):
    return image("PNG", size, seed)


def jpeg(seed=0, size=(32, 24)):
    return image("JPEG", size, seed)


def size_of(data):
    return Image.open(io.BytesIO(data)).size


@cache
def pdf(pages=1, text="Page", password=None):
    """Each page says `text` and its number."""
    writer = pypdf.PdfWriter()
    font = _dictionary(
        Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica")
    )
    for number in range(1, pages + 1):
        page = writer.add_blank_page(300, 200)
        page[NameObject("/Resources")] = _dictionary(Font=_dictionary(F1=font))
        content = DecodedStreamObject()
        content.set_data(f"BT /F1 12 Tf 20 100 Td ({text} {number}) Tj ET".encode())
        page.replace_contents(content)
    if password:
        writer.encrypt(password)
    file = io.BytesIO()
    writer.write(file)
    return file.getvalue()


@cache
def restricted_pdf():
    """Encrypted, but it opens with no password."""
    writer = pypdf.PdfWriter(clone_from=io.BytesIO(pdf()))
    writer.encrypt("", "owner")
    file = io.BytesIO()
    writer.write(file)
    return file.getvalue()


def _dictionary(**entries):
    return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})


def b64(data):
    return data if isinstance(data, str) else base64.b64encode(data).decode()


def data_url(data, mime="image/png"):
    return f"data:{mime};base64,{b64(data)}"
