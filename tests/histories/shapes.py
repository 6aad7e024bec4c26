"""The many shapes in which agents and libraries save an image, a PDF or a piece of text."""

import base64

from tests.standin import media
from tests.standin.media import b64, data_url
from tests.standin.wire import PDF, WIRES

# Each takes the bytes and their declared type, and makes a data URL.
DATA_URLS = (
    data_url,
    lambda data, mime: f"DATA:{mime.upper()};BASE64,{b64(data)}",
    lambda data, mime: f"data:{mime};charset=binary;name=a.bin;base64,{b64(data)}",
    lambda data, mime: f"data:{mime};base64,{base64.encodebytes(data).decode()}",
    lambda data, mime: f"data:{mime};base64,{base64.urlsafe_b64encode(data).decode().rstrip('=')}",
    lambda data, mime: f"data:;base64,{b64(data)}",
)
# Each takes the bytes, their declared type and a data URL of them.
_FILES = (
    lambda data, mime, url: {"type": "file", "mime": mime, "url": url, "id": "prt_01", "filename": "a"},
    lambda data, mime, url: {"type": "file", "mediaType": mime, "data": b64(data)},
    lambda data, mime, url: {
        "type": "resource",
        "resource": {"uri": "a", "mimeType": mime, "blob": b64(data)},
    },
    lambda data, mime, url: {"inline_data": {"mime_type": mime, "data": b64(data)}},
    lambda data, mime, url: {"type": "attachment", "payload": {"uri": url}},
    lambda data, mime, url: {"type": "input_file", "filename": "a", "file_data": url},
    lambda data, mime, url: {"type": "file", "file": {"filename": "a", "file_data": url}},
)
IMAGES = (
    *_FILES,
    *(lambda data, mime, url, w=w: w.image(data, mime) for w in WIRES.values()),
    lambda data, mime, url: {"type": "input_image", "image_url": url, "detail": "auto"},
    lambda data, mime, url: {"type": "image_url", "image_url": {"url": url, "detail": "high"}},
    lambda data, mime, url: {"type": "image_url", "image_url": url},
    lambda data, mime, url: {"type": "image", "image": url},
    lambda data, mime, url: {"type": "image", "data": b64(data), "mimeType": mime},
    lambda data, mime, url: {"type": "image", "source": {"type": "url", "url": url}},
    lambda data, mime, url: {"type": "image-data", "data": b64(data), "mediaType": mime},
)
DOCUMENTS = (
    *_FILES,
    *(lambda data, mime, url, w=w: w.document(data, "a report.pdf") for w in WIRES.values()),
)
TEXTS = (
    *(lambda text, kind=kind: {"type": kind, "text": text} for kind in ("text", "input_text", "output_text")),
    lambda text: {"text": text},
    lambda text: {"type": "text", "text": text, "id": "prt_01", "sessionID": "ses_01", "messageID": "msg_01"},
    lambda text: {"type": "text", "text": text, "providerOptions": {"anthropic": {}}},
    lambda text: {
        "type": "file",
        "mime": "text/plain",
        "url": data_url(text.encode(errors="replace"), "text/plain"),
    },
)
# Files that nobody can use, with their declared types.
RUINS = (
    (b"", "image/png"),
    ("not base64!", "image/png"),
    (media.png()[:50], "image/png"),
    (media.jpeg()[:300], "image/jpeg"),
    (b"\0\1\2\3\xff", "image/jpeg"),
    (b"%PDF-1.7\n\xff", PDF),
    (media.pdf(password="secret"), PDF),
)
