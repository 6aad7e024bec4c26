"""Saved files as JSON: one document, or one object a line."""

import io
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from fairlead.proxy.compression import zstd
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.files import read_text
from fairlead.proxy.config.foreign import dig
from fairlead.proxy.records.private import write_private
from fairlead.sanitizers.jsonio import Json, Object, objects_in, text_at

# OpenCode prints it on standard error, which people redirect along with the export.
_BANNER = re.compile(r"\A\s*Exporting session[^{]*")


@dataclass(eq=False, slots=True)
class Row:
    number: int
    fields: Object
    # The text of a line that is no JSON object. It then has no fields.
    broken: str = ""

    @property
    def place(self) -> str:
        return f"line {self.number}"

    @property
    def kind(self) -> str:
        return text_at(self.fields, "type")


def read_saved(file: str | Path) -> str:
    """Returns the file's text. A crash may have cut its last character in two."""
    if Path(file).suffix == ".zst":
        try:
            with _open(Path(file).expanduser()) as lines:
                return lines.read()
        except (OSError, EOFError, zstd.ZstdError) as error:
            raise UserError(f"cannot read {file}: {error}") from None
    return read_text(file, may_be_cut=True)


def read_rows(text: str) -> list[Row]:
    """A file that is one JSON object, on however many lines, is one row."""
    if whole := _object(_BANNER.sub("", text)):
        return [Row(1, whole)]
    # Not splitlines: JSON strings may hold U+2028.
    return list(_rows(line[0] for line in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text)))


def opening_rows(file: Path, count: int) -> list[Row]:
    """Returns the first rows of a file in an agent's own folder. An unreadable file has none."""
    try:
        with _open(file) as lines:
            return read_rows(lines.read()) if file.suffix == ".json" else list(islice(_rows(lines), count))
    except (OSError, EOFError, zstd.ZstdError):
        return []


def _open(file: Path) -> io.TextIOWrapper:
    opener = zstd.open if file.suffix == ".zst" else open
    return opener(file, "rt", encoding="utf-8-sig", errors="replace")


def _rows(lines: Iterable[str]) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if not line.isspace():
            fields = _object(line)
            yield Row(number, fields, "" if fields else line.rstrip("\r\n"))


def _object(text: str) -> Object:
    try:
        # Unlike faster parsers, it takes the halves of characters that agents do save.
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def listed(content: Json) -> list[Json]:
    if isinstance(content, list):
        return content
    return [] if content is None else [content]


def dig_text(node: Json, *path: str) -> str:
    """Returns the string at the end of this path of keys, or "". A file may hold anything anywhere."""
    value = dig(node, *path)
    return value if isinstance(value, str) else ""


def dig_number(node: Json, *path: str) -> int:
    value = dig(node, *path)
    return value if isinstance(value, int) else 0


def dig_objects(node: Json, *path: str) -> list[Object]:
    return objects_in(dig(node, *path))


def as_lines(rows: Iterable[Object | str]) -> bytes:
    texts = (
        row if isinstance(row, str) else json.dumps(row, ensure_ascii=False, separators=(",", ":"))
        for row in rows
    )
    # Half a character stays the escape that it was.
    return b"".join(f"{text}\n".encode(errors="backslashreplace") for text in texts)


def syntax_error(text: str) -> str | None:
    """Says why the text is not JSON. The standard library's parser is the one that gives line and column."""
    if not text.strip():
        return "the file is empty"
    try:
        # It would take NaN and Infinity, which JSON does not have. Strings are skipped.
        json.loads(re.sub(r'("[^"\\]*(?:\\.[^"\\]*)*")|NaN|Infinity', lambda found: found[1] or "?", text))
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            return None
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        return f"line {error.lineno}, column {error.colno}: not valid JSON ({cause[0].lower()}{cause[1:]})"
    except (ValueError, RecursionError):
        pass
    return None


def refuse_overwrite(file: str, output: str | None) -> None:
    file = os.path.expanduser(file)
    if output and os.path.exists(file) and os.path.exists(output) and os.path.samefile(file, output):
        raise UserError(f"--output would overwrite {file}. Name another file.")


def write(output: str | Path, body: bytes) -> None:
    """Writes a file whole or not at all, for its owner alone. "-" is standard output."""
    path = Path(output)
    try:
        if output == "-":
            sys.stdout.buffer.write(body)
        elif path.exists() and not path.is_file():
            # A pipe or a device is written to, never replaced.
            path.write_bytes(body)
        else:
            write_private(Path(os.path.realpath(path)), body)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UserError(f"cannot write {output}: {error.strerror}") from None
