"""Reads what a key may do from flags, or from a CSV file. The reader of one value raises ValueError."""

import contextlib
import csv
import io
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from fairlead.proxy.config.errors import UserError, did_you_mean
from fairlead.proxy.config.files import read_text
from fairlead.proxy.gateway.keys import NAME, PREFIX

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
# The row of headings, below any title: one of its cells is "name".
_HEADINGS = re.compile(r'(^|[,;\t|])\s*"?\s*name\s*"?\s*([,;\t|]|$)', re.IGNORECASE)


def name(text: str) -> str:
    if not NAME.fullmatch(text) or text.startswith(PREFIX):
        rule = f"1 to 64 letters, digits and . _ @ -, starting with a letter or digit but not with {PREFIX}"
        raise ValueError(f"it takes {rule}")
    return text


def names(text: str) -> list[str]:
    return re.split(r"[,;\s]+", text.strip())


def patterns(text: str) -> list[str]:
    found = names(text)
    if not all(found) or not "".join(found).isprintable():
        raise ValueError(f"{text!r} is not a model's name, or a pattern such as claude-*")
    return found


def limit(text: str) -> int:
    """A spreadsheet may add decimals or group the digits. "1,000" could be either, and is refused."""
    if not (whole := re.fullmatch("([0-9]{1,9})([.,]00?)?", re.sub(r"['\s](?=[0-9]{3})", "", text))):
        raise ValueError(f"{text!r} is not a whole number from 0 to 999999999, written in digits alone")
    return int(whole[1])


def span(text: str) -> int:
    """Returns it in seconds."""
    if not (found := re.fullmatch("0|([0-9]{1,9})([smhdw])", text.lower())):
        raise ValueError(f"{text!r} is not a span such as 30m, 24h or 7d")
    return int(found[1]) * _UNITS[found[2]] if found[1] else 0


def expiry(text: str) -> float:
    """A date or time without a zone is in UTC."""
    moments = _moments(text)
    if not moments:
        raise ValueError(f"{text!r} is not a span such as 90d, or a date such as 2030-01-31")
    if len(moments) > 1:
        one, *_, other = (f"{moment:%Y-%m-%d}" for moment in sorted(moments))
        raise ValueError(f"{text!r} may mean {one} or {other}. Write the one that you mean")
    if (moment := moments.pop().timestamp()) <= time.time():
        raise ValueError(f"{text!r} is not in the future")
    return moment


def _moments(text: str) -> set[datetime]:
    """Returns each moment that the text may mean."""
    from dateutil.parser import parse

    with contextlib.suppress(ValueError, OverflowError, OSError):
        return {datetime.fromtimestamp(time.time() + span(text), UTC)}
    with contextlib.suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text)
        return {moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)}
    # The two readings differ if the day, the month and the year can swap places, or if one is missing.
    day_first, year_first = not re.match(r"\d{4}", text), not re.search("[A-Za-z]{3}", text)
    try:
        readings = [
            parse(text, default=datetime(1, 1, 1), tzinfos=_zone),
            parse(text, default=datetime(1, 12, 31), tzinfos=_zone, dayfirst=day_first, yearfirst=year_first),
        ]
        return {moment.astimezone(UTC) for moment in readings if moment.year > 1}
    except (ValueError, OverflowError):
        return set()


def _zone(name: str | None, offset: int | None) -> int:
    if name and offset is None:
        raise ValueError  # Such as "CST", which several zones are called.
    return offset or 0


class Term(NamedTuple):
    # Of `Key`.
    field: str
    read: Callable[[str], Any]
    metavar: str
    help: str
    repeats: bool = False


BY_FLAG = {
    "team": Term("team", name, "TEAM", "the team whose limits and settings apply, and that records name"),
    "route": Term("routes", names, "NAME", "a route that it may use; repeat it (default: all)", True),
    "model": Term("models", patterns, "PATTERN", "a model that it may use; repeat it (default: all)", True),
    "expires": Term("expires_at", expiry, "WHEN", "such as 12h, 90d or 2030-01-31 (default: never)"),
    "requests-per-minute": Term("requests_per_minute", limit, "N", "0 for no limit (default: the setting)"),
    "concurrent-streams": Term("concurrent_streams", limit, "N", "0 for no limit (default: the setting)"),
}

ColumnReader = tuple[str, Callable[[str], Any]]
# A column is headed by its flag or by its field, as `keys list --json` names it.
_COLUMNS: dict[str, ColumnReader] = {"name": ("name", name)} | {
    heading.replace("-", "_"): (term.field, term.read)
    for flag, term in BY_FLAG.items()
    for heading in (flag, term.field)
}
# Columns for people, which are passed over.
_REMARKS = re.compile(r"(note|remark|comment|description)s?")
_SUM_ROW = re.compile(r"(sub|grand)?totals?|sum", re.IGNORECASE)


def read_sheet(file: str) -> dict[str, dict[str, Any]]:
    """Returns the fields that each row gives, by its place in the file. Raises UserError."""
    (line, headings), *rows = _table(file)
    columns = [_column(heading, f"{file}: line {line}") for heading in headings]
    named = [column[0] for column in columns if column and column[0] != "remarks"]
    if len(named) > len(set(named)):
        raise UserError(f"{file}: line {line}: the column {max(named, key=named.count)!r} is there twice.")
    if not rows:
        raise UserError(f"{file} has no row below its headings.")
    return {(place := f"{file}: line {line}"): _fields(cells, columns, place) for line, cells in rows}


def _table(file: str) -> list[tuple[int, list[str]]]:
    """Returns the filled rows from the headings on, each after its line's number."""
    lines = list(io.StringIO(read_text(file), newline=None))
    start = next((number for number, line in enumerate(lines) if _HEADINGS.search(line)), None)
    if start is None:
        raise UserError(f"{file} has no column headed 'name'. Save it as CSV, with a row of headings.")
    separator = ","
    with contextlib.suppress(csv.Error):  # One column has no separator.
        separator = csv.Sniffer().sniff(lines[start], ",;\t|").delimiter
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    try:
        rows = [(start + reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise UserError(f"{file}: line {start + reader.line_num}: {error}.") from None
    return [(line, cells) for line, cells in rows if any(cells)]


def _spelling(heading: str) -> str:
    return re.sub(r"[\s_-]+", "_", heading.lower())


def _column(heading: str, place: str) -> ColumnReader | None:
    """A column that is not known may be a misspelt limit, so it is not passed over."""
    if _REMARKS.fullmatch(_spelling(heading)):
        return "remarks", str
    if heading and _spelling(heading) not in _COLUMNS:
        known = ", ".join(dict.fromkeys(field for field, _ in _COLUMNS.values()))
        hint = did_you_mean(_spelling(heading), _COLUMNS) or f" The columns are: {known}."
        raise UserError(f"{place}: there is no column {heading[:80]!r}.{hint}")
    return _COLUMNS.get(_spelling(heading))


def _fields(cells: list[str], columns: list[ColumnReader | None], place: str) -> dict[str, Any]:
    fields = {}
    for number, cell in enumerate(cells):
        if not cell:
            continue
        if not (column := columns[number] if number < len(columns) else None):
            raise UserError(f"{place}: {cell[:80]!r} stands under no heading.")
        try:
            fields[column[0]] = column[1](cell)
        except ValueError as error:
            raise UserError(f"{place}, {column[0]}: {error}.") from None
    if "name" not in fields:
        raise UserError(f"{place} has no name.")
    if _SUM_ROW.fullmatch(fields["name"]):
        raise UserError(f"{place}: {fields['name']!r} looks like a row of sums. Remove it.")
    fields.pop("remarks", None)
    return fields
