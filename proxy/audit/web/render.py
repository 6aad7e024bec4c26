"""Fills a template. Everything that a template prints is escaped."""

import time
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from aiohttp import web

from fairlead.proxy.audit import wording
from fairlead.proxy.audit.web.access import ROOT
from fairlead.proxy.audit.web.visit import Visit
from fairlead.proxy.records.readable import duration, size
from fairlead.proxy.records.record import was_made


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
