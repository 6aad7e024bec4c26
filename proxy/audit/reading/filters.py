"""Which requests a question is about."""

import contextlib
import re
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from datetime import date, datetime, timedelta
from typing import Any, get_args

from sqlalchemy import ColumnElement, Table, select

from fairlead.proxy.audit.access import Viewer
from fairlead.proxy.audit.db.database import Database
from fairlead.proxy.audit.db.tables import facets, keys, requests, totals
from fairlead.proxy.audit.stored import DAY, KINDS, storable
from fairlead.proxy.audit.wording import rule_meanings
from fairlead.proxy.config.errors import UserError, did_you_mean
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.records.record import MissCause
from fairlead.sanitizers.model.changes import Action

CHOICES: dict[str, Collection[str]] = {
    "action": get_args(Action),
    "only": KINDS,
    "cause": get_args(MissCause),
}
_DAYS_AGO = {"today": 0, "yesterday": 1}
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_LATEST_TIME = 32_000_000_000


@dataclass(frozen=True, slots=True)
class Filters:
    since: float | None = None
    # Exclusive.
    until: float | None = None
    caller: str | None = None
    conversation: str | None = None
    route: str | None = None
    # A * stands for any text.
    model: str | None = None
    rule: str | None = None
    action: str | None = None
    only: str | None = None
    team: str | None = None
    # Of a cache miss.
    cause: str | None = None
    # Someone who may not read everything. No flag or query sets this one.
    readable_by: Viewer | None = None

    @property
    def is_counted(self) -> bool:
        """Whether the totals can answer it, as they do for times, callers, teams, routes and models."""
        return not (self.conversation or self.rule or self.action or self.only or self.cause)

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> "Filters":
        """Reads flags or a query string. Empty values and other names are ignored."""
        values: dict[str, Any] = {
            name: storable(text) for name in NAMES if (text := (given.get(name) or "").strip())
        }
        for name in values.keys() & CHOICES:
            values[name] = checked_choice(name, values[name], CHOICES[name])
        for name in values.keys() & {"since", "until"}:
            values[name] = _time(name, values[name])
        if values.get("since", -1) >= values.get("until", _LATEST_TIME):
            raise UserError(
                f"since must be before until, but {given['since']!r} is not before {given['until']!r}"
            )
        return cls(**values)


NAMES = tuple(field.name for field in fields(Filters) if field.name != "readable_by")


def checked_filters(
    database: Database, settings: Settings, given: Mapping[str, Any], reader: Viewer | None = None
) -> Filters:
    """Parses the filters, and refuses a name that does not exist, since it would pass for an empty result.

    No name from outside what the reader may see is confirmed or suggested.
    """
    filters = replace(Filters.parse(given), readable_by=reader)
    configured: dict[str, Iterable[str]] = {
        "caller": [reader.name] if reader else [],
        "team": reader.teams if reader else settings.teams,
        "route": ["default", *settings.routes],
    }
    for name, known in configured.items():
        value = getattr(filters, name)
        if value and value not in known:
            _check_stored(database, name, value, reader, known)
    if filters.rule:
        _check_rule(database, filters.rule)
    if start := filters.conversation:
        whole_id = conversation_id(database, Filters(conversation=start, readable_by=reader))
        if whole_id is None:
            raise UserError(f"there is no conversation whose id starts with {start[:80]!r}")
        filters = replace(filters, conversation=whole_id)
    return filters


def _check_stored(
    database: Database, name: str, value: str, reader: Viewer | None, others: Iterable[str]
) -> None:
    """Refuses a caller, team or route that no record and no key has. The `others` may be suggested too."""
    query = select(totals.c[name]).filter_by(grain="caller", seconds=DAY, topic="")
    query = query.where(*group_conditions(Filters(readable_by=reader), totals))
    if database.scalar(query.where(totals.c[name] == value).limit(1)):
        return
    rows = database.rows(query.distinct())
    if reader is None and name != "route":
        rows += database.rows(select(keys.c.name if name == "caller" else keys.c.team))
    known = {*others, *(found for (found,) in rows if found)}
    if value not in known:
        raise UserError(f"there is no {name} {value[:80]!r}.{did_you_mean(value, known)}")


def _check_rule(database: Database, rule: str) -> None:
    """A rule must be one of this release's, or one that the store has seen."""
    stored = database.scalar(select(facets.c.id).where(*facet_conditions(Filters(rule=rule))).limit(1))
    if stored is None and rule not in rule_meanings():
        raise UserError(f"rule must name a rule, not {rule[:80]!r}.{did_you_mean(rule, rule_meanings())}")


def conversation_id(database: Database, filters: Filters) -> str | None:
    """Returns the whole id of the conversation whose start the filters give, if a request matches them."""
    start, column = filters.conversation or "", requests.c.conversation
    # `+ 0` keeps the planner off the facet index.
    allowed = (requests.c.facet + 0).in_(select(facets.c.id).where(*facet_conditions(filters)))
    query = select(column).where(column < start + "zzzz", allowed).order_by(column).limit(1)
    first: str | None = database.scalar(query.where(column >= start))
    if first not in (None, start) and database.scalar(query.where(column > first)):
        raise UserError(f"several conversations start with {start!r}: give more of the id")
    return first


def checked_choice(name: str, value: str, choices: Collection[str]) -> str:
    chosen = value.strip().lower()
    if chosen not in choices:
        hint = did_you_mean(value[:80], choices)
        raise UserError(f"{name} must be one of {', '.join(choices)}, not {value[:80]!r}.{hint}")
    return chosen


def midnight(days_ago: int) -> float:
    """Returns the start of a local day."""
    return time.mktime((date.today() - timedelta(days_ago)).timetuple())


def _time(name: str, text: str) -> float:
    if text.lower() == "now":
        return time.time()
    if text.lower() in _DAYS_AGO:
        return midnight(_DAYS_AGO[text.lower()])
    if ago := re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([smhdw])", text.lower()):
        return max(time.time() - float(ago[1]) * _UNITS[ago[2]], 0)
    with contextlib.suppress(ValueError, OverflowError, OSError):
        is_epoch = re.fullmatch(r"0|\d{9,}(\.\d+)?", text)
        moment = float(text) if is_epoch else datetime.fromisoformat(text).timestamp()
        if moment < _LATEST_TIME:
            return max(moment, 0)
    raise UserError(
        f"{name} must be a time such as today, yesterday, 2h, 7d, 2026-03-01 or 2026-03-01T14:30Z, "
        f"not {text!r}"
    )


def group_conditions(filters: Filters, table: Table) -> list[ColumnElement[bool]]:
    """Returns the conditions on the caller, the team, the route and the model."""
    exact = {name: getattr(filters, name) for name in ("caller", "team", "route")}
    found = [table.c[name] == value for name, value in exact.items() if value is not None]
    if reader := filters.readable_by:
        found.append((table.c.caller == reader.name) | table.c.team.in_(reader.teams))
    if filters.model:
        found.append(table.c.model.like(_literal(filters.model).replace("*", "%"), escape="\\"))
    return found


def facet_conditions(filters: Filters) -> list[ColumnElement[bool]]:
    found = group_conditions(filters, facets)
    if filters.rule or filters.action:
        rule = f" {_literal(filters.rule)}" if filters.rule else ""
        action = f"{filters.action} " if filters.action else ""
        found.append(facets.c.edits.like(f"%{rule}:{action}%", escape="\\"))
    if filters.only:
        found.append(facets.c.kinds.contains(f" {filters.only} "))
    if filters.cause:
        found.append(facets.c.kinds.contains(f" miss:{filters.cause} "))
    return found


def request_conditions(filters: Filters, table: Any = requests) -> list[ColumnElement[bool]]:
    found = []
    if filters.since is not None:
        found.append(table.c.time >= filters.since)
    if filters.until is not None:
        found.append(table.c.time < filters.until)
    if filters.conversation is not None:
        found.append(table.c.conversation == filters.conversation)
    return found


def conditions(filters: Filters) -> list[ColumnElement[bool]]:
    """Returns all of the filters, as conditions on the requests table."""
    found = request_conditions(filters)
    if wanted := facet_conditions(filters):
        # `+ 0` keeps the planner off the facet index, since the conversation's is far narrower.
        facet = requests.c.facet + 0 if filters.conversation else requests.c.facet
        found.append(facet.in_(select(facets.c.id).where(*wanted)))
    return found


def _literal(text: str) -> str:
    return re.sub(r"[\\%_]", r"\\\g<0>", text)
