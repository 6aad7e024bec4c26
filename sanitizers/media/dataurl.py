"""Data URLs and base64, read as leniently as browsers read them."""

import re
from dataclasses import dataclass
from urllib.parse import unquote_to_bytes

import pybase64

_HEAD = re.compile(r"\s{0,64}data:([^,]{0,1024}),", re.IGNORECASE)
_CANONICAL_HEAD = re.compile(r"data:[a-z0-9.+-]+/[a-z0-9.+_-]+;base64,")
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")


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
