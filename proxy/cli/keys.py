"""`fairlead keys`."""

import argparse
import json
import re
import sys
import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from fairlead.proxy.cli.options import add_config_options, settings_from
from fairlead.proxy.config.errors import UserError, did_you_mean
from fairlead.proxy.gateway.keys.key import NAME, PREFIX, Key, digest_of, new_secret

if TYPE_CHECKING:
    from fairlead.proxy.config.settings import Settings
    from fairlead.proxy.gateway.keys.store import KeyStore

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
# A key's name is its caller in the records, where these already stand for others.
_TAKEN = re.compile(r"anonymous|admin|[0-9a-f]{16}")


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    create = actions.add_parser("create", help="make a key and show it, once")
    create.add_argument("name", type=_name, metavar="NAME", help="names the caller in the records")
    create.add_argument("--team", type=_name, help="groups keys in the records and the metrics")
    add = create.add_argument
    add("--route", action="append", metavar="NAME", help="a route that it may use; repeat it (default: all)")
    add("--expires", type=_expiry, metavar="WHEN", help="such as 12h, 90d or 2030-01-31 (default: never)")
    for unit, dest in (("requests-per-minute", "per_minute"), ("concurrent-streams", "streams")):
        add(f"--{unit}", dest=dest, type=_limit, metavar="N", help="0 for no limit (default: the setting)")
    listing = actions.add_parser("list", help="show every key, without its secret")
    revoke = actions.add_parser("revoke", help="end a key, on every replica")
    revoke.add_argument("name", metavar="NAME", help="its name, or the key itself")
    for each in (create, listing):
        each.add_argument("--json", action="store_true", help="print JSON")
    for each in (create, listing, revoke):
        add_config_options(each)


def run(args: argparse.Namespace) -> int:
    from fairlead.proxy.audit.db.database import StoreError
    from fairlead.proxy.audit.service import database_of
    from fairlead.proxy.gateway.keys.store import KeyStore

    settings = settings_from(args)
    try:
        store = KeyStore(database := database_of(settings))
        try:
            if args.action == "create":
                _create(args, settings, store, str(database))
            elif args.action == "revoke":
                _revoke(args.name, store)
            else:
                _list(store.all(), args.json)
        finally:
            database.close()
    except StoreError as error:
        raise UserError(str(error)) from None
    return 0


def _create(args: argparse.Namespace, settings: "Settings", store: "KeyStore", where: str) -> None:
    from fairlead.proxy.gateway.keys.store import NameTaken

    if _TAKEN.fullmatch(args.name):
        raise UserError(f"the name {args.name!r} could pass for another caller's. Choose another.")
    secret = new_secret()
    key = Key(
        args.name,
        digest_of(secret),
        time.time(),
        team=args.team,
        routes=args.route and _routes(args.route, settings),
        expires_at=args.expires,
        requests_per_minute=args.per_minute,
        concurrent_streams=args.streams,
    )
    try:
        store.add(key)
    except NameTaken:
        raise UserError(f"there is already a key named {key.name!r}. A name is never used twice.") from None
    print(json.dumps({**_describe(key), "key": secret}, indent=2) if args.json else secret)
    print(f"Made the key {key.name!r} in {where}. It cannot be shown again.", file=sys.stderr)


def _routes(given: list[str], settings: "Settings") -> tuple[str, ...]:
    names, known = [name.strip() for each in given for name in each.split(",")], ["default", *settings.routes]
    for name in names:
        # With no config at hand, any name may be right.
        if name not in known and (settings.routes or not NAME.fullmatch(name)):
            hint = did_you_mean(name, known) or f" The routes are: {', '.join(known)}."
            raise UserError(f"--route: there is no route named {name!r}.{hint}")
    return tuple(dict.fromkeys(names))


def _revoke(name: str, store: "KeyStore") -> None:
    if name.startswith(PREFIX):
        name = next((key.name for key in store.all() if key.digest == digest_of(name.strip())), "")
        if not name:
            raise UserError("this is not one of the keys in this database.")
    if not (NAME.fullmatch(name) and store.revoke(name)):
        hint = did_you_mean(name, [key.name for key in store.all()])
        raise UserError(f"there is no key named {name!r}.{hint}")
    print(f"Revoked the key {name!r}. Running proxies refuse it within seconds.")


def _list(keys: list[Key], as_json: bool) -> None:
    described = [_describe(key) for key in keys]
    if as_json:
        print(json.dumps(described, indent=2))
    elif not keys:
        print("There are no keys. Make one with `fairlead keys create NAME`.")
    else:
        rows = [["NAME", "TEAM", "ROUTES", "REQ/MIN", "STREAMS", "CREATED", "EXPIRES", "STATE"]]
        for key, fields in zip(keys, described, strict=True):
            fields["routes"] = ",".join(key.routes or ["all"])
            del fields["revoked_at"]
            rows.append(["-" if value is None else str(value) for value in fields.values()])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            print("  ".join(map(str.ljust, row, widths)).rstrip())


def _describe(key: Key) -> dict[str, object]:
    return {
        "name": key.name,
        "team": key.team,
        "routes": key.routes,
        "requests_per_minute": key.requests_per_minute,
        "concurrent_streams": key.concurrent_streams,
        "created_at": _moment(key.created_at),
        "expires_at": _moment(key.expires_at),
        "revoked_at": _moment(key.revoked_at),
        "state": key.state(time.time()),
    }


def _moment(seconds: float | None) -> str | None:
    return None if seconds is None else f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _name(text: str) -> str:
    if not NAME.fullmatch(text) or text.startswith(PREFIX):
        rule = f"1 to 64 letters, digits and . _ @ -, starting with a letter or digit but not with {PREFIX}"
        raise argparse.ArgumentTypeError(f"it takes {rule}")
    return text


def _limit(text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to 999999999")
    return int(text)


def _expiry(text: str) -> float:
    """A date or time without a zone is in UTC."""
    try:
        if span := re.fullmatch("([0-9]+)([smhdw])", text):
            moment = datetime.fromtimestamp(time.time() + int(span[1]) * _UNITS[span[2]], UTC)
        else:
            moment = datetime.fromisoformat(text)
            moment = moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError, OSError):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a span such as 90d, or a date such as 2030-01-31"
        ) from None
    if moment.timestamp() <= time.time():
        raise argparse.ArgumentTypeError(f"{text!r} is not in the future")
    return moment.timestamp()
