"""The flags of `fairlead keys`, and how their values are read from a command line or a file's cell."""

import contextlib
import re
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from fairlead.proxy.cli.options import add_config_options
from fairlead.proxy.gateway.keys import NAME, PREFIX

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def read_name(text: str) -> str:
    if not NAME.fullmatch(text) or text.startswith(PREFIX):
        raise ArgumentTypeError(
            "it takes 1 to 64 letters, digits and . _ @ -, "
            f"starting with a letter or digit but not with {PREFIX}"
        )
    return text


def _names(text: str) -> list[str]:
    return re.split(r"[,;\s]+", text.strip())


def _patterns(text: str) -> list[str]:
    found = _names(text)
    if not all(found) or not "".join(found).isprintable():
        raise ArgumentTypeError(f"{text!r} is not a model's name, or a pattern such as claude-*")
    return found


def _limit(text: str) -> int:
    """A spreadsheet may add decimals or group the digits. "1,000" could be either, and is refused."""
    if not (whole := re.fullmatch("([0-9]{1,9})([.,]00?)?", re.sub(r"['\s](?=[0-9]{3})", "", text))):
        raise ArgumentTypeError(
            f"{text!r} is not a whole number from 0 to 999999999, written in digits alone"
        )
    return int(whole[1])


def _span(text: str) -> int:
    """Returns the span in seconds."""
    if not (found := re.fullmatch("0|([0-9]{1,9})([smhdw])", text.lower())):
        raise ArgumentTypeError(f"{text!r} is not a span such as 30m, 24h or 7d")
    return int(found[1]) * _UNITS[found[2]] if found[1] else 0


def _expiry(text: str) -> float:
    """A date or time without a zone is in UTC."""
    moments = _moments(text)
    if not moments:
        raise ArgumentTypeError(f"{text!r} is not a span such as 90d, or a date such as 2030-01-31")
    if len(moments) > 1:
        one, *_, other = (f"{moment:%Y-%m-%d}" for moment in sorted(moments))
        raise ArgumentTypeError(f"{text!r} may mean {one} or {other}. Write the one that you mean")
    if (moment := moments.pop().timestamp()) <= time.time():
        raise ArgumentTypeError(f"{text!r} is not in the future")
    return moment


def _moments(text: str) -> set[datetime]:
    """Returns each moment that the text may mean."""
    from dateutil.parser import parse

    with contextlib.suppress(ArgumentTypeError, ValueError, OverflowError, OSError):
        return {datetime.fromtimestamp(time.time() + _span(text), UTC)}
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
    """One thing that a key may do. `field` is that of `Key`."""

    field: str
    read: Callable[[str], Any]
    metavar: str
    help: str
    action: str = "store"


TERMS = {
    "team": Term(
        "team", read_name, "TEAM", "the team whose limits and settings apply, and that records name"
    ),
    "route": Term("routes", _names, "NAME", "a route that it may use; repeat it (default: all)", "extend"),
    "model": Term(
        "models", _patterns, "PATTERN", "a model that it may use; repeat it (default: all)", "extend"
    ),
    "expires": Term("expires_at", _expiry, "WHEN", "such as 12h, 90d or 2030-01-31 (default: never)"),
    "requests-per-minute": Term("requests_per_minute", _limit, "N", "0 for no limit (default: the setting)"),
    "concurrent-streams": Term("concurrent_streams", _limit, "N", "0 for no limit (default: the setting)"),
}


def configure_keys(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    create = actions.add_parser("create", help="make a key, or one for each row of a file, and show it once")
    which = create.add_mutually_exclusive_group(required=True)
    which.add_argument(
        "name", nargs="?", type=read_name, metavar="NAME", help="names the caller in the records"
    )
    which.add_argument(
        "--from", dest="file", metavar="FILE", help="a CSV file; the flags fill its empty cells"
    )
    listing = actions.add_parser("list", help="show every key and its last use, without its secret")
    edit = actions.add_parser("edit", help="change what a key may do, on every replica")
    edit.add_argument(
        "--clear",
        action="append",
        choices=TERMS,
        metavar="FLAG",
        help="put a flag back to its default",
    )
    rotate = actions.add_parser("rotate", help="give a key a new secret, and show it once")
    rotate.add_argument(
        "--overlap",
        type=_span,
        default="24h",
        metavar="SPAN",
        help="how long the old secret goes on working; 0 ends it now (default: 24h)",
    )
    revoke = actions.add_parser("revoke", help="end a key, on every replica")
    block = actions.add_parser("block", help="refuse a person who uses single sign-on, on every replica")
    unblock = actions.add_parser("unblock", help="let a blocked person in again")
    for action in (block, unblock):
        action.add_argument("name", metavar="CALLER", help="as the records name them: SOURCE:NAME")
    for action in (edit, rotate, revoke):
        action.add_argument("name", metavar="NAME", help="its name, or the key itself")
    for action, flags in ((create, TERMS), (edit, TERMS), (rotate, ["expires"])):
        for flag in flags:
            term = TERMS[flag]
            action.add_argument(
                f"--{flag}",
                dest=f"key_{term.field}",  # Apart from the settings of the same name.
                action=term.action,
                type=term.read,
                metavar=term.metavar,
                help=term.help,
            )
    for action in (create, listing, edit, rotate):
        action.add_argument("--json", action="store_true", help="print JSON")
    for action in (create, listing, edit, rotate, revoke, block, unblock):
        add_config_options(action)


def run_keys(args: Namespace) -> None:
    from fairlead.proxy.cli.keys import commands

    commands.run(args)
