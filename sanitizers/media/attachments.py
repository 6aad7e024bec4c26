"""Makes an `Attachment` of a payload: base64, a data URL or a link."""

import mimetypes
import re
from typing import Any

import pybase64

from fairlead.sanitizers.jsonio import Json
from fairlead.sanitizers.media.clips import read_clip
from fairlead.sanitizers.media.dataurl import decode_base64, parse_data_url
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
    from bs4 import UnicodeDammit  # Few requests hold a text file.

    # Latin-1 reads any bytes, so the library never asks a detector, whose guess differs between machines.
    read = UnicodeDammit(data, user_encodings=[charset or "utf-8", "utf-8", "cp1252", "latin-1"])
    unlikely = {"latin-1"} if is_declared else {"cp1252", "latin-1"}
    if read.original_encoding in unlikely - {charset} or _NOT_IN_TEXT.search(read.unicode_markup or ""):
        return None
    return read.unicode_markup
