"""Reads text files as people and their editors save them."""

import codecs
import sys
from pathlib import Path

from fairlead.proxy.config.errors import UserError

# UTF-32 first: its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


def read_text(file: str | Path) -> str:
    """The text of a UTF-8, UTF-16 or UTF-32 file, less any byte order mark. "-" is standard input."""
    try:
        raw = sys.stdin.buffer.read() if file == "-" else Path(file).expanduser().read_bytes()
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}") from None
    encoding = _encoding_of(raw)
    try:
        return raw.decode(encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        before = raw[: error.start].decode(encoding).lstrip("\ufeff")
        line, column = before.count("\n") + 1, len(before) - before.rfind("\n")
        raise UserError(
            f"{file}: line {line}, column {column}: byte 0x{raw[error.start]:02x} is not valid "
            f"{encoding.upper()}. Save the file as UTF-8."
        ) from None


def _encoding_of(raw: bytes) -> str:
    for mark, encoding in _MARKS:
        if raw.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows in the zero half of the first character.
    if raw[:2].count(0) == 1:
        return "utf-16-le" if raw[0] else "utf-16-be"
    return "utf-8"
