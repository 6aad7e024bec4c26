"""Makes an `Attachment` of a payload: a link, or base64 or a data URL, read as leniently as by a browser."""

import codecs
import mimetypes
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote_to_bytes

import pybase64

from fairlead.sanitizers.jsonio import Json
from fairlead.sanitizers.media.clips import read_clip
from fairlead.sanitizers.media.probe import probe
from fairlead.sanitizers.model.parts import PDF, Attachment, MediaKind, Origin

_LINK = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]{1,20}:")
_TEXT_TYPES = re.compile(
    r"text/|application/(.*[+-])?(json|jsonl|xml|yaml|toml|javascript|typescript|sh|sql)$"
)
_NOT_IN_TEXT = re.compile(r"[\0\ud800-\udfff]")
_UNTYPED = ("", "application/octet-stream")
# The standard library's own table, since the machine's differs from one replica to the next.
_EXTENSIONS = mimetypes.MimeTypes().types_map[True] | {".webp": "image/webp"}
_HEAD = re.compile(r"\s{0,64}data:([^,]{0,1024}),", re.IGNORECASE)
_CANONICAL_HEAD = re.compile(r"data:[a-z0-9.+-]+/[a-z0-9.+_-]+;base64,")
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def attachment(
    origin: Origin,
    payload: Json,
    label: str = "",
    block: MediaKind = "file",
    name: str = "",
    *,
    as_url: bool = False,
) -> Attachment:
    """`block` is the kind that the part claims to be; `as_url`, whether its dialect asks for a URL here."""
    label, charset = label.partition(";")[0].strip().lower(), ""
    payload = payload if isinstance(payload, str) else ""
    if (url := parse_data_url(payload)) is not None:
        data, tidy = url.data, as_url and url.canonical
        label, charset = (label if url.mime in _UNTYPED and label else url.mime), url.charset
    elif _LINK.match(payload):
        mime = label or _EXTENSIONS.get("." + payload.partition("?")[0].rpartition(".")[2].lower(), "")
        kind = _kind_of(mime) if block == "file" else block
        return Attachment(kind, mime, label, name, url=payload, tidy=as_url, origin=origin, node=origin.value)
    else:
        data, standard = decode_base64(payload)
        tidy = standard and not as_url

    if not data:
        problem = "its base64 is not valid" if data is None else "it holds no data"
        kind = _kind_of(label) if block == "file" else block
        return Attachment(kind, label, label, name, problem=problem, origin=origin, node=origin.value)

    found = probe(data)
    is_text = bool(_TEXT_TYPES.match(label)) and block != "image"
    # Source code may well look like SVG.
    mime = label if not found.mime or (is_text and found.mime == "image/svg+xml") else found.mime
    kind = "image" if block == "image" and not found.mime else _kind_of(mime)
    may_be_text = kind == "file" and (is_text or label in _UNTYPED)
    problem = ""
    if kind != "file" and not found.mime and (kind == "image" or b"%PDF" not in data[:1024]):
        problem = f"its bytes are not {'an image' if kind == 'image' else 'a PDF'} of any known type"
    return Attachment(
        kind,
        mime,
        label,
        name,
        data=payload if tidy and not as_url else pybase64.b64encode_as_string(data),
        text=_text_in(data, charset, is_text) if may_be_text else None,
        width=found.width,
        height=found.height,
        clip=None if found.mime else read_clip(data, mime),
        problem=problem,
        suspect=found.suspect,
        tidy=tidy and (block == "file" or (block == "image") == (kind == "image")),
        origin=origin,
        node=origin.value,
    )


def stored(origin: Origin, kind: MediaKind, **known: Any) -> Attachment:
    """Makes an attachment that the provider holds, or that we pass on without reading."""
    return Attachment(kind, stored=True, origin=origin, node=origin.value, **known)


def bytes_of(part: Attachment) -> bytes:
    return pybase64.b64decode(part.data or "")


def data_url(part: Attachment) -> str:
    return f"data:{part.mime};base64,{part.data}"


def _kind_of(mime: str) -> MediaKind:
    return "image" if mime.startswith("image/") else "document" if mime == PDF else "file"


def _text_in(data: bytes, charset: str, is_declared: bool) -> str | None:
    """Returns a file's text, or None if it holds none. `is_declared` says that its type is one of text."""
    if data in (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return ""  # An empty file, as Windows saves one. The library takes it for damaged.
    text, encoding = decode_text(data, charset)
    unlikely = {"latin-1"} if is_declared else {"cp1252", "latin-1"}
    return None if encoding in unlikely - {charset} or _NOT_IN_TEXT.search(text) else text


def decode_text(data: bytes, charset: str) -> tuple[str, str]:
    """Reads any bytes as a text, less its byte order mark. Returns it with the encoding that was used."""
    from bs4 import UnicodeDammit  # Few requests hold a text file.

    # Latin-1 reads any bytes, so the library never asks a detector, whose guess differs between machines.
    read = UnicodeDammit(data, user_encodings=[charset or "utf-8", "utf-8", "cp1252", "latin-1"])
    return read.unicode_markup or "", read.original_encoding or "utf-8"


@dataclass(frozen=True, slots=True)
class DataUrl:
    # Both in lower case, and "" if absent.
    mime: str
    charset: str
    # None if the base64 is bad.
    data: bytes | None
    # Exactly `data:type/sub;base64,` and standard, padded base64: the one form that every provider takes.
    canonical: bool


def parse_data_url(url: str) -> DataUrl | None:
    """Returns None if this is no data URL."""
    head = _HEAD.match(url)
    if head is None:
        return None
    mime, *parameters = (word.strip() for word in head[1].lower().split(";"))
    if mime == "base64":
        mime, parameters = "", [mime, *parameters]
    settings = {name.strip(): value for name, _, value in (word.partition("=") for word in parameters)}
    charset = settings.get("charset", "").strip(" \"'")
    payload = url[head.end() :]
    if "base64" in parameters and (inner := _HEAD.match(payload)):
        # A whole data URL was taken for bare base64, and given a second head.
        return DataUrl(mime, charset, decode_base64(payload[inner.end() :])[0], canonical=False)
    if "base64" not in parameters:
        return DataUrl(mime, charset, unquote_to_bytes(payload.encode(errors="replace")), canonical=False)
    data, standard = decode_base64(payload)
    return DataUrl(mime, charset, data, standard and _CANONICAL_HEAD.fullmatch(head[0]) is not None)


def decode_base64(text: str) -> tuple[bytes | None, bool]:
    """Returns the bytes, or None, and whether the text was standard base64 already.

    Wrapped, unpadded, URL-safe and percent-encoded base64 is read too.
    """
    if len(text) % 4 == 0 and not text.endswith("===") and (data := _strictly(text)) is not None:
        return data, True
    if not text.isascii():
        return None, False
    bare = unquote_to_bytes(text.encode()).translate(_FROM_URL_SAFE, b" \t\r\n\f\v").rstrip(b"=")
    return _strictly(bare + b"=" * (-len(bare) % 4)), False


def _strictly(text: str | bytes) -> bytes | None:
    try:
        return pybase64.b64decode(text, validate=True)
    except ValueError:
        return None
