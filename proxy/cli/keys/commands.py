"""What each `fairlead keys` command does."""

import csv
import json
import re
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from fairlead.proxy.audit.entries import storable
from fairlead.proxy.audit.writing.purge import check_caller
from fairlead.proxy.cli.keys import terms
from fairlead.proxy.cli.report import table
from fairlead.proxy.config.errors import UserError, did_you_mean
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


def _create(args: Namespace, settings: Settings, store: KeyStore) -> None:
    rows = terms.read_sheet(args.file) if args.file is not None else {"": {"name": args.name}}
    made: dict[str, tuple[Key, str]] = {}
    teams: dict[str, str] = {}
    for place, row in rows.items():
        name, secret, lead = row["name"], new_secret(), place and f"{place}: "
        if _TAKEN.fullmatch(name):
            raise UserError(f"{lead}the name {name!r} could pass for another caller's. Choose another.")
        if name in made:
            raise UserError(f"{lead}the name {name!r} is in the file twice.")
        fields = _checked(_flags(args) | row, settings, lead)
        team = fields.get("team", "")
        if (meant := teams.setdefault(team.lower(), team)) != team:
            raise UserError(f"{lead}an earlier row spells the team {team!r} as {meant!r}.")
        made[name] = Key(digest=digest_of(secret), created_at=time.time(), **fields), secret
    try:
        store.add(*(key for key, _ in made.values()))
    except NameTaken as taken:
        raise UserError(f"there is already a key named {str(taken)!r}. A name is never used twice.") from None
    if args.file is None:
        _show_secret(*made[args.name], args.json)
        print(
            f"Made the key {args.name!r} in {store.database}. It cannot be shown again.",
            file=sys.stderr,
        )
        return
    if args.json:
        print(json.dumps([{**_describe(key), "key": secret} for key, secret in made.values()], indent=2))
    else:
        lines = [("name", "team", "key"), *((key.name, key.team, secret) for key, secret in made.values())]
        csv.writer(sys.stdout, lineterminator="\n").writerows(lines)
    count = "1 key" if len(made) == 1 else f"{len(made):,} keys"
    print(f"Made {count} in {store.database}. No secret can be shown again.", file=sys.stderr)


def _edit(args: Namespace, settings: Settings, store: KeyStore) -> None:
    key, values = _find(args.name, store), _checked(_flags(args), settings)
    for flag in args.clear or ():
        if values.setdefault(terms.BY_FLAG[flag].field, None) is not None:
            raise UserError(f"--{flag} and --clear {flag} exclude each other.")
    if not values:
        raise UserError(f"say what to change: {', '.join(f'--{flag}' for flag in terms.BY_FLAG)} or --clear.")
    if not store.edit(key.name, values):
        raise _revoked(key)
    done = f"Changed the key {key.name!r}. Running proxies follow within seconds."
    print(json.dumps(_describe(_find(key.name, store)), indent=2) if args.json else done)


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
    _show_secret(_find(key.name, store), secret, args.json)
    old = f"works until {_moment(until)}" if until > now else "is refused within seconds"
    print(
        f"The key {key.name!r} has a new secret, which cannot be shown again. The old one {old}.",
        file=sys.stderr,
    )


def _revoke(args: Namespace, _: Settings, store: KeyStore) -> None:
    store.revoke(name := _find(args.name, store).name)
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
        print(f"fairlead: check the name: {unknown}", file=sys.stderr)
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
        print(json.dumps(described, indent=2))
    elif not described:
        print("There are no keys. Make one with `fairlead keys create NAME`.")
    else:
        rows = []
        for fields in described:
            fields |= {name: ",".join(fields[name] or ["all"]) for name in ("routes", "models")}
            rows.append(["-" if fields[name] is None else str(fields[name]) for name in _HEADINGS])
        print(table(list(_HEADINGS.values()), rows))


def _flags(args: Namespace) -> dict[str, Any]:
    given = {term.field: getattr(args, f"key_{term.field}", None) for term in terms.BY_FLAG.values()}
    return {field: value for field, value in given.items() if value is not None}


def _checked(fields: dict[str, Any], settings: Settings, lead: str = "") -> dict[str, Any]:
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
            print(f"{lead}The config has no settings for the team {team!r}.{hint}", file=sys.stderr)
    return {
        name: tuple(dict.fromkeys(value)) if isinstance(value, list) else value
        for name, value in fields.items()
    }


def _find(name: str, store: KeyStore) -> Key:
    if ":" in name:
        raise UserError(f"{name!r} is not a key. Use `keys block` for a person who uses single sign-on.")
    keys = store.all()
    if name.startswith(PREFIX):
        if key := next((key for key in keys if digest_of(name.strip()) in key.by_digest()), None):
            return key
        raise UserError("this is not one of the keys in this database.")
    if key := next((key for key in keys if key.name == name), None):
        return key
    raise UserError(f"there is no key named {name!r}.{did_you_mean(name, [key.name for key in keys])}")


def _revoked(key: Key) -> UserError:
    return UserError(f"the key {key.name!r} is revoked, and stays so. Make another.")


def _show_secret(key: Key, secret: str, as_json: bool) -> None:
    print(json.dumps({**_describe(key), "key": secret}, indent=2) if as_json else secret)


def _describe(key: Key) -> dict[str, Any]:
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


BY_NAME: dict[str, Callable[[Namespace, Settings, KeyStore], None]] = {
    "create": _create,
    "list": _list,
    "edit": _edit,
    "rotate": _rotate,
    "revoke": _revoke,
    "block": _block,
    "unblock": _unblock,
}
