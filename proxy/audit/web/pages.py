"""The pages. Everything that a template prints is escaped."""

import time
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from aiohttp import web

from fairlead.proxy.audit import wording
from fairlead.proxy.audit.access import ROOT
from fairlead.proxy.audit.reading import requests
from fairlead.proxy.audit.reading.filters import (
    CHOICES,
    NAMES,
    Filters,
    checked_choice,
    checked_filters,
    midnight,
)
from fairlead.proxy.audit.reading.previews import preview_of
from fairlead.proxy.audit.reading.stats import CONVERSATION_KINDS, breakdown, conversations, stats
from fairlead.proxy.audit.stored import HOUR
from fairlead.proxy.audit.story import miss_in_words, story_of, timeline_of
from fairlead.proxy.audit.web import charts
from fairlead.proxy.audit.web.places import before_and_after, out_of_view
from fairlead.proxy.audit.web.visit import Visit
from fairlead.proxy.audit.wording import note_in_words, rule_meanings
from fairlead.proxy.config.routes import provider_of
from fairlead.proxy.records.readable import duration, size
from fairlead.proxy.records.record import OVER_WINDOW, USAGE_BELOW_ESTIMATE, was_made

# How many days ago each span starts, at midnight.
_SPANS = {"today": 0, "yesterday": 1, "24h": None, "7d": 6, "30d": 29, "90d": 89}
_ROWS_A_PAGE = 50
_WHOLE_CHARS = 1_000_000
# What clients of each provider read: a key, and addresses with what follows the route in them.
_VARIABLES = {
    "anthropic": ("ANTHROPIC_API_KEY", {"ANTHROPIC_BASE_URL": ""}),
    "openai": ("OPENAI_API_KEY", {"OPENAI_BASE_URL": "/v1"}),
    "gemini": ("GEMINI_API_KEY", {"GOOGLE_GEMINI_BASE_URL": ""}),
    "azure": ("AZURE_OPENAI_API_KEY", {"AZURE_OPENAI_ENDPOINT": ""}),
    "bedrock": (
        "AWS_BEARER_TOKEN_BEDROCK",
        {"ANTHROPIC_BEDROCK_BASE_URL": "", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": ""},
    ),
    "vertex": ("GOOGLE_API_KEY", {"ANTHROPIC_VERTEX_BASE_URL": "/v1", "GOOGLE_VERTEX_BASE_URL": ""}),
}
_CLIENTS = {
    "anthropic": "Claude Code and Anthropic's SDKs",
    "openai": "OpenAI's SDKs",
    "gemini": "Gemini CLI and Google's SDKs",
}


# A list's rows repeat a few callers and conversations, and quoting takes much of its time.
@lru_cache(maxsize=256)
def _link(*segments: str, **query: Any) -> str:
    path = "/".join(quote(segment, safe="") for segment in segments)
    given = urlencode({name: value for name, value in query.items() if value}, errors="replace")
    return f"{ROOT}/{path}" + (f"?{given}" if given else "")


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(
    link=_link, how_forwarded=wording.how_forwarded, was_made=was_made, misses=wording.MISS_ADVICE
)
_templates.filters.update(
    in_words=wording.note_in_words,
    counted=wording.counted,
    dollars=wording.dollars,
    size=size,
    duration=duration,
    short=wording.short,
    number=lambda count: "–" if count is None else f"{count:,}",
    percent=lambda share: f"{share:.2f}%",
    iso=lambda moment: moment and datetime.fromtimestamp(moment).astimezone().isoformat(timespec="minutes"),
    when=lambda moment, shape="%b %d, %H:%M:%S": time.strftime(shape, time.localtime(moment)),
)


def render(visit: Visit, template: str, status: int = 200, **values: Any) -> web.Response:
    page = _templates.get_template(f"{template}.html").render(
        visit=visit, status=status, zone=time.strftime("%Z"), **values
    )
    return web.Response(
        body=page.encode(errors="replace"), status=status, content_type="text/html", charset="utf-8"
    )


def overview(visit: Visit) -> web.Response:
    filters, span = _spanned(visit)
    ever = replace(filters, since=None, until=None)
    is_narrowed = visit.query.get("caller") or visit.query.get("team")
    if not is_narrowed and not requests.count(visit.database, ever, 1):
        return render(visit, "welcome", addresses=_addresses(visit))
    totals = stats(visit.database, filters)
    teams = [] if filters.caller or filters.team else breakdown(visit.database, filters, "team")
    return render(
        visit,
        "overview",
        **span,
        totals=totals,
        teams=teams if any(row["team"] for row in teams) else [],
        chart=charts.traffic(totals["series"], totals["step_seconds"]),
        latest=requests.newest(visit.database, replace(ever, only="changed"), 6).records,
    )


def rules(visit: Visit) -> web.Response:
    filters, span = _spanned(visit)
    totals, known = stats(visit.database, filters, with_conversations=False), rule_meanings()
    unused = sorted(known.keys() - {rule["rule"] for rule in totals["rules"]})
    return render(visit, "rules", **span, totals=totals, meanings=known, unused=unused)


def conversation_list(visit: Visit) -> web.Response:
    filters, span = _spanned(visit)
    kind = visit.query.get("only") and checked_choice("only", visit.query["only"], CONVERSATION_KINDS)
    first = visit.number("from", 1, 10**8) - 1
    rows, count = conversations(visit.database, filters, kind, _ROWS_A_PAGE, first)
    return render(
        visit, "conversations", **span, kind=kind, rows=rows, count=count, first=first, step=_ROWS_A_PAGE
    )


def _spanned(visit: Visit) -> tuple[Filters, dict[str, Any]]:
    """Returns the filters of a page that covers a span of time, and what its template needs for links."""
    span = checked_choice("span", visit.query.get("span") or "24h", _SPANS)
    days_ago = _SPANS[span]
    # Whole hours, which the totals answer, also where midnight falls between two.
    since = (time.time() - 23 * HOUR if days_ago is None else midnight(days_ago)) // HOUR * HOUR
    until = midnight(0) // HOUR * HOUR if span == "yesterday" else None
    # These pages take no other filter. The `only` of the list of conversations has choices of its own.
    whose = {"caller": visit.caller, "team": visit.team}
    filters = checked_filters(visit.database, visit.settings, whose, visit.readable_by)
    return replace(filters, since=since, until=until), {"span": span, "spans": _SPANS, "whose": whose}


def _addresses(visit: Visit) -> list[tuple[str, dict[str, str], bool]]:
    """Returns for each way in a title, the variables to set, and whether it holds the provider's key."""
    ways = []
    for name, route in visit.settings.routes.items():
        provider = provider_of(route)
        spoken = [str(provider)] if provider in _VARIABLES else ["openai", "anthropic"]
        holds_key = bool(route.api_key_env or route.api_key_file or route.aws_sign)
        ways.append((f"The route {name}", f"{visit.origin}/{name}", spoken, holds_key))
    if visit.settings.default_route:
        ways += [(title, visit.origin, [provider], False) for provider, title in _CLIENTS.items()]
    found = []
    for title, base, providers, holds_key in ways:
        variables: dict[str, str] = {}
        for key_variable, endings in map(_VARIABLES.__getitem__, providers):
            variables |= {name: base + ending for name, ending in endings.items()}
            if holds_key:
                variables[key_variable] = "flk_..."
        found.append((title, variables, holds_key))
    return found


def request_list(visit: Visit) -> web.Response:
    page, count = visit.find_requests(_ROWS_A_PAGE)
    return filter_form(visit, page=page, count=count)


def filter_form(visit: Visit, status: int = 200, **values: Any) -> web.Response:
    """The form keeps what was typed, above the requests or above a `message` that says what is wrong."""
    given = {name: visit.query.get(name, "") for name in NAMES}
    return render(visit, "requests", status, given=given, choices=CHOICES, **values)


def request(visit: Visit, request_id: str) -> web.Response:
    record = visit.find_request(request_id, with_changes=True)
    return render(
        visit,
        "request",
        record=record,
        owner=record.caller,
        story=story_of(record),
        miss=miss_in_words(record),
        rungs=charts.rungs(record.ladder),
        **before_and_after(visit, record),
    )


def piece(visit: Visit, request_id: str, name: str) -> web.Response:
    record = visit.find_request(request_id)
    body = visit.find_piece(record, name)
    return render(
        visit, "piece", record=record, name=name, bytes=len(body), found=preview_of(body, _WHOLE_CHARS)
    )


def original(visit: Visit, ref: str) -> web.Response:
    found = visit.find_original(ref)
    contents = {found.hash: preview_of(found.body, _WHOLE_CHARS)}
    return render(visit, "original", found=found, owner=found.caller, contents=contents)


def conversation(visit: Visit, name: str) -> web.Response:
    page, cuts = visit.find_conversation(name)
    answered = [record for record in page.records if record.answered]
    last = answered[0] if answered else None
    notes = last.notes if last else []
    timeline = [
        (record, kind, line)
        for record in reversed(page.records)
        for kind, line in timeline_of(record, record.request_id in cuts)
    ]
    return render(
        visit,
        "conversation",
        name=page.records[0].conversation,
        page=page,
        cuts=cuts,
        last=last,
        warnings=[
            note_in_words(note) for note in notes if note.startswith((OVER_WINDOW, USAGE_BELOW_ESTIMATE))
        ],
        timeline=timeline,
        chart=charts.growth(answered[::-1], cuts),
        unseen=out_of_view(visit, last) if last and not visit.query.get("before") else None,
    )
