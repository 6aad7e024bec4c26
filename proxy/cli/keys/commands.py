"""What each `fairlead keys` command does."""

import contextlib
import csv
import io
import re
import sys
import time
from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from itertools import zip_longest
from typing import Any

from fairlead.proxy.audit.events import command_line_actor
from fairlead.proxy.audit.service import database_of
from fairlead.proxy.audit.stored import storable
from fairlead.proxy.audit.wording import counted
from fairlead.proxy.audit.writing.purge import check_caller
from fairlead.proxy.cli.keys import TERMS, read_name
from fairlead.proxy.cli.options import settings_from
from fairlead.proxy.cli.output import as_json, table, tell
from fairlead.proxy.config.errors import UserError, did_you_mean
from fairlead.proxy.config.files import read_text
from fairlead.proxy.config.people import canonical_name
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.gateway.key_store import KeyStore, NameTaken
from fairlead.proxy.gateway.keys import NAME, PREFIX, Key, digest_of, new_secret

# A key's name is its caller in the records, where these already stand for others.
_TAKEN = re.compile(r"anonymous|admin|[0-9a-f]{16}")
_LONGEST_OVERLAP_DAYS = 365
_HEADINGS = {
    "name": "NAME",
    "team": "TEAM",
    "routes": "ROUTES",
    "requests_per_minute": "REQ/MIN",
    "concurrent_streams": "STREAMS",
    "models": "MODELS",
    "created_at": "CREATED",
    "expires_at": "EXPIRES",
    "last_used_at": "LAST USED",
    "state": "STATE",
}

# The row of headings, below any title: one of its cells is "name".
_HEADING_ROW = re.compile(r'(^|[,;\t|])\s*"?\s*name\s*"?\s*([,;\t|]|$)', re.IGNORECASE)
_READERS = {"name": read_name} | {term.field: term.read for term in TERMS.values()}
# A column is headed by its field, as `keys list --json` names it, or by its flag.
_COLUMNS = {field: field for field in _READERS} | {
    flag.replace("-", "_"): term.field for flag, term in TERMS.items()
}
# Columns for people, which are passed over.
_REMARKS = re.compile(r"(note|remark|comment|description)s?")
_SUM_ROW = re.compile(r"(sub|grand)?totals?|sum", re.IGNORECASE)

# Values for some fields of `Key`.
Fields = dict[str, Any]


def run(args: Namespace) -> None:
    settings = settings_from(args)
    with contextlib.closing(database_of(settings)) as database:
        _BY_NAME[args.action](args, settings, KeyStore(database, command_line_actor()))


def _create(args: Namespace, settings: Settings, store: KeyStore) -> None:
    rows = {"": {"name": args.name}} if args.file is None else _read_sheet(args.file)
    made: dict[str, tuple[Key, str]] = {}
    spellings: dict[str, str] = {}
    for place, row in rows.items():
        name, secret, lead = row["name"], new_secret(), place and f"{place}: "
        if _TAKEN.fullmatch(name):
            raise UserError(f"{lead}the name {name!r} could pass for another caller's. Choose another.")
        if name in made:
            raise UserError(f"{lead}the name {name!r} is in the file twice.")
        fields = _checked(_flags(args) | row, settings, lead)
        team = fields.get("team", "")
        meant = spellings.setdefault(team.lower(), team)
        if meant != team:
            raise UserError(f"{lead}an earlier row spells the team {team!r} as {meant!r}.")
        made[name] = Key(digest=digest_of(secret), created_at=time.time(), **fields), secret
    try:
        store.add(*(key for key, _ in made.values()))
    except NameTaken as taken:
        raise UserError(f"there is already a key named {str(taken)!r}. A name is never used twice.") from None
    if args.file is None:
        _show_secret(args, *made[args.name])
        tell(f"Made the key {args.name!r} in {store.database}. It cannot be shown again.")
        return
    if args.json:
        print(as_json([_describe(key) | {"key": secret} for key, secret in made.values()]))
    else:
        lines = [("name", "team", "key"), *((key.name, key.team, secret) for key, secret in made.values())]
        csv.writer(sys.stdout, lineterminator="\n").writerows(lines)
    tell(f"Made {counted(len(made), 'key')} in {store.database}. No secret can be shown again.")


def _edit(args: Namespace, settings: Settings, store: KeyStore) -> None:
    key, values = _find(args.name, store), _checked(_flags(args), settings)
    for flag in args.clear or ():
        field = TERMS[flag].field
        if values.get(field) is not None:
            raise UserError(f"--{flag} and --clear {flag} exclude each other.")
        values[field] = None
    if not values:
        raise UserError(f"say what to change: {', '.join(f'--{flag}' for flag in TERMS)} or --clear.")
    if not store.edit(key.name, values):
        raise _revoked(key)
    done = f"Changed the key {key.name!r}. Running proxies follow within seconds."
    print(as_json(_describe(_find(key.name, store))) if args.json else done)


def _rotate(args: Namespace, _: Settings, store: KeyStore) -> None:
    key, secret, now, values = _find(args.name, store), new_secret(), time.time(), _flags(args)
    if key.state(now) == "expired" and not values:
        raise UserError(f"the key {key.name!r} has expired. Give its new secret a date with --expires.")
    if args.overlap > _LONGEST_OVERLAP_DAYS * 86_400:
        raise UserError(f"--overlap may be {_LONGEST_OVERLAP_DAYS}d at most.")
    # A later expiry is for the new secret alone.
    until = min(now + args.overlap, key.expires_at or now + args.overlap)
    if not store.rotate(key.name, digest_of(secret), until, values):
        raise _revoked(key)
    _show_secret(args, _find(key.name, store), secret)
    old = f"works until {_moment(until)}" if until > now else "is refused within seconds"
    tell(f"The key {key.name!r} has a new secret, which cannot be shown again. The old one {old}.")


def _revoke(args: Namespace, _: Settings, store: KeyStore) -> None:
    name = _find(args.name, store).name
    store.revoke(name)
    print(f"Revoked the key {name!r}. Running proxies refuse it within seconds.")


def _block(args: Namespace, settings: Settings, store: KeyStore) -> None:
    caller = canonical_name(args.name.strip())
    source, _, name = caller.partition(":")
    # With no config at hand, any source may be right.
    if not (name and caller.isprintable() and (source in settings.sources or not settings.sources)):
        sources = f" The sources are: {', '.join(settings.sources)}." if settings.sources else ""
        raise UserError(f"name the person as SOURCE:NAME. A key is ended with `keys revoke`.{sources}")
    store.block(caller)
    try:
        check_caller(store.database, caller)
    except UserError as unknown:  # It may be a typo, or someone who has not called yet.
        tell(f"fairlead: check the name: {unknown}")
    print(f"Blocked {caller!r}. Running proxies refuse them within seconds.")


def _unblock(args: Namespace, _: Settings, store: KeyStore) -> None:
    caller = canonical_name(args.name.strip())
    if not store.unblock(storable(caller)):
        blocked = [key.name for key in store.all() if key.state(0) == "blocked"]
        raise UserError(f"{caller!r} is not blocked.{did_you_mean(caller, blocked)}")
    print(f"Unblocked {caller!r}. Running proxies follow within seconds.")


def _list(args: Namespace, _: Settings, store: KeyStore) -> None:
    described = list(map(_describe, store.all()))
    if args.json:
        print(as_json(described))
        return
    rows = []
    for fields in described:
        fields |= {name: ",".join(fields[name] or ["all"]) for name in ("routes", "models")}
        rows.append(["-" if fields[name] is None else fields[name] for name in _HEADINGS])
    print(table(_HEADINGS.values(), rows) or "There are no keys. Make one with `fairlead keys create NAME`.")


def _flags(args: Namespace) -> Fields:
    values = {field: getattr(args, f"key_{field}", None) for field in _READERS}
    return {field: value for field, value in values.items() if value is not None}


def _checked(fields: Fields, settings: Settings, lead: str = "") -> Fields:
    known = ["default", *settings.routes]
    for name in fields.get("routes", ()):
        # With no config at hand, any name may be right.
        if name not in known and (settings.routes or not NAME.fullmatch(name)):
            hint = did_you_mean(name, known) or f" The routes are: {', '.join(known)}."
            raise UserError(f"{lead or '--route: '}there is no route named {name!r}.{hint}")
    # A team that differs from a configured one in letter case alone would escape that team's limits.
    team = fields.get("team", "")
    if team not in settings.teams:
        if meant := [name for name in settings.teams if name.lower() == team.lower()]:
            raise UserError(f"{lead or '--team: '}the config spells the team {team!r} as {meant[0]!r}.")
        if hint := did_you_mean(team, settings.teams, 0.8):
            tell(f"{lead}The config has no settings for the team {team!r}.{hint}")
    return {
        name: tuple(dict.fromkeys(value)) if isinstance(value, list) else value
        for name, value in fields.items()
    }


def _find(name: str, store: KeyStore) -> Key:
    if ":" in name:
        raise UserError(f"{name!r} is not a key. Use `keys block` for a person who uses single sign-on.")
    keys = store.all()
    for key in keys:
        if key.name == name or digest_of(name.strip()) in key.by_digest():
            return key
    if name.startswith(PREFIX):
        raise UserError("this is not one of the keys in this database.")
    raise UserError(f"there is no key named {name!r}.{did_you_mean(name, [key.name for key in keys])}")


def _revoked(key: Key) -> UserError:
    return UserError(f"the key {key.name!r} is revoked, and stays so. Make another.")


def _show_secret(args: Namespace, key: Key, secret: str) -> None:
    print(as_json(_describe(key) | {"key": secret}) if args.json else secret)


def _describe(key: Key) -> Fields:
    return {
        "name": key.name,
        "team": key.team,
        "routes": key.routes,
        "models": key.models,
        "requests_per_minute": key.requests_per_minute,
        "concurrent_streams": key.concurrent_streams,
        "created_at": _moment(key.created_at),
        "expires_at": _moment(key.expires_at),
        "revoked_at": _moment(key.revoked_at),
        "overlap_until": _moment(key.previous_until),
        "last_used_at": _moment(key.last_used_at),
        "state": key.state(time.time()),
    }


def _moment(seconds: float | None) -> str | None:
    return None if seconds is None else f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _read_sheet(file: str) -> dict[str, Fields]:
    """Returns the fields that each row of a CSV file gives, by its place in the file."""
    (place, headings), *rows = _filled_rows(file)
    columns = [_column(heading, place) for heading in headings]
    for field in _READERS:
        if columns.count(field) > 1:
            raise UserError(f"{place}: the column {field!r} is there twice.")
    if not rows:
        raise UserError(f"{file} has no row below its headings.")
    return {place: _fields(cells, columns, place) for place, cells in rows}


def _filled_rows(file: str) -> Iterator[tuple[str, list[str]]]:
    """Yields the rows from the headings on, each after its place in the file."""
    lines = list(io.StringIO(read_text(file), newline=None))
    start = next((number for number, line in enumerate(lines) if _HEADING_ROW.search(line)), None)
    if start is None:
        raise UserError(f"{file} has no column headed 'name'. Save it as CSV, with a row of headings.")
    separator = ","
    with contextlib.suppress(csv.Error):  # One column has no separator.
        separator = csv.Sniffer().sniff(lines[start], ",;\t|").delimiter
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield f"{file}: line {start + reader.line_num}", cells
    except csv.Error as error:
        raise UserError(f"{file}: line {start + reader.line_num}: {error}.") from None


def _column(heading: str, place: str) -> str:
    """Returns the field that the heading names. One that is not known may be a misspelt limit."""
    spelling = re.sub(r"[\s_-]+", "_", heading.lower())
    if spelling in _COLUMNS:
        return _COLUMNS[spelling]
    if heading and not _REMARKS.fullmatch(spelling):
        hint = did_you_mean(spelling, _COLUMNS) or f" The columns are: {', '.join(_READERS)}."
        raise UserError(f"{place}: there is no column {heading[:80]!r}.{hint}")
    return spelling


def _fields(cells: list[str], columns: list[str], place: str) -> Fields:
    fields = {}
    for cell, field in zip_longest(cells, columns):
        if cell and not field:
            raise UserError(f"{place}: {cell[:80]!r} stands under no heading.")
        if cell and field in _READERS:
            try:
                fields[field] = _READERS[field](cell)
            except ArgumentTypeError as error:
                raise UserError(f"{place}, {field}: {error}.") from None
    if "name" not in fields:
        raise UserError(f"{place} has no name.")
    if _SUM_ROW.fullmatch(fields["name"]):
        raise UserError(f"{place}: {fields['name']!r} looks like a row of sums. Remove it.")
    return fields


_BY_NAME: dict[str, Callable[[Namespace, Settings, KeyStore], None]] = {
    "create": _create,
    "list": _list,
    "edit": _edit,
    "rotate": _rotate,
    "revoke": _revoke,
    "block": _block,
    "unblock": _unblock,
}
