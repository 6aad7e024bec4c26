"""Checks what stands between an agent and its provider, one thing at a time. No key is sent."""

import asyncio
import io
import shlex
import stat
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

import aiohttp
from yarl import URL

from fairlead.proxy.agents import AGENTS, installed
from fairlead.proxy.agents.agent import Outlet
from fairlead.proxy.audit.db.database import StoreError
from fairlead.proxy.audit.reading.filters import Filters
from fairlead.proxy.audit.reading.requests import newest
from fairlead.proxy.audit.secrets import sealed_rows
from fairlead.proxy.audit.service import database_of
from fairlead.proxy.audit.stored import DAY
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.routes import Routes, build_routes
from fairlead.proxy.config.secrets import looks_for_secrets
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.config.values import is_loopback
from fairlead.proxy.engine.library import default_engine
from fairlead.proxy.local import ANY_MODEL, SERVER_KINDS, ask_windows, is_local
from fairlead.proxy.masking.vault import Owner, Seal, sealing_key
from fairlead.proxy.records.readable import printable
from fairlead.proxy.records.record import API_NOT_SERVED
from fairlead.proxy.running.summary import ADVICE, not_translated
from fairlead.proxy.runtime.ports import bind, origin_at, who_answers
from fairlead.proxy.server.network import trusted_authorities, unreachable
from fairlead.proxy.server.upstream import Upstream
from fairlead.sanitizers.apis.anthropic import ANTHROPIC
from fairlead.sanitizers.apis.chat import OPENAI
from fairlead.sanitizers.apis.gemini import GEMINI
from fairlead.sanitizers.media.jobs import ImageLimits, Unusable

_PATIENCE = aiohttp.ClientTimeout(total=8)
_SVG = b'<svg xmlns="http://www.w3.org/2000/svg" width="8" height="8"><rect width="8" height="8"/></svg>'
# A coding agent's system prompt and tools leave little room in less.
_AGENTS_WINDOW = 32_000
_REQUESTS_READ = 500


class CheckResult(NamedTuple):
    # A note is worth knowing, but breaks nothing.
    level: Literal["ok", "note", "FAIL"]
    subject: str
    text: str
    fix: str = ""

    def __str__(self) -> str:
        lines = self.text.splitlines()
        if self.fix:
            lines.append(f"Fix: {self.fix}")
        return f"{self.level:<5} {self.subject:<9} " + f"\n{'':16}".join(map(str.strip, lines))


def check_data_dir(folder: Path) -> CheckResult:
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        return CheckResult(
            "FAIL", "data", f"cannot write in {folder}: {error.strerror}", "choose another --data-dir"
        )
    mode = stat.S_IMODE(existing.stat().st_mode)
    # Windows has no such modes.
    if folder.exists() and mode & 0o077 and sys.platform != "win32":
        text = f"{folder} is not private (mode {mode:04o}), and it holds parts of conversations"
        return CheckResult("FAIL", "data", text, f"chmod 700 {shlex.quote(str(folder))}")
    return CheckResult("ok", "data", f"{folder} is writable")


def check_media() -> CheckResult:
    """Real files go through the worker process, as a request's would."""
    converter, as_png = default_engine().converter(), ImageLimits(frozenset({"image/png"}))
    probes: dict[str, Callable[[], object]] = {
        "pyvips[binary]": lambda: converter.fit_image(_SVG, as_png),
        "pillow": lambda: converter.fit_image(_sample("BMP"), as_png),
        "pypdfium2": lambda: converter.inspect_pdf(_sample("PDF")),
        "pi-heif": lambda: __import__("pi_heif"),
    }
    broken = []
    for package, probe in probes.items():
        try:
            if isinstance(probe(), Unusable):
                broken.append(package)
        except (ImportError, OSError):
            broken.append(package)
    if not broken:
        return CheckResult("ok", "media", "images and PDFs can be converted")
    text = f"{', '.join(broken)} cannot be used, so some attachments would become placeholders"
    return CheckResult("FAIL", "media", text, "pip install --force-reinstall " + " ".join(map(repr, broken)))


def _sample(kind: str) -> bytes:
    from PIL import Image

    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, kind)
    return file.getvalue()


def check_port(settings: Settings) -> CheckResult:
    try:
        for listener in bind(settings.host, settings.port):
            listener.close()
    except UserError as error:
        origin = origin_at(settings.host, settings.port)
        if settings.port and who_answers(origin) == "Fairlead":
            return CheckResult("ok", "port", f"Fairlead is running at {origin}")
        cause = str(error).partition(" Stop")[0].rstrip(".")
        return CheckResult(
            "FAIL", "port", cause, "choose another --host or --port, or stop what uses this one"
        )
    return CheckResult("ok", "port", f"{settings.port} is free for `fairlead serve`")


def _upstreams(routes: Routes) -> list[URL]:
    urls = [route.upstream for route in (routes.default, *routes.named.values()) if route.upstream]
    if routes.serves_default and not routes.default.upstream:
        urls = [*map(URL, (ANTHROPIC, OPENAI, GEMINI)), *urls]
    return list(dict.fromkeys(urls))


async def check_upstream(upstream: Upstream, url: URL) -> CheckResult:
    """Any answer will do. It goes as requests do: through the same outbound proxy, with the same trust."""
    try:
        async with (
            upstream.new_session() as session,
            session.head(url, proxy=upstream.proxy(url), allow_redirects=False, timeout=_PATIENCE),
        ):
            return CheckResult("ok", "upstream", f"{url.origin()} answers")
    except TimeoutError:
        text = f"Fairlead got no answer from {url.origin()} within {_PATIENCE.total} seconds."
    except (aiohttp.ClientError, OSError) as error:
        text = unreachable(error, url).message
    return CheckResult("FAIL", "upstream", text, "check the URL, and HTTPS_PROXY if this network needs one")


async def check_windows(upstream: Upstream, url: URL) -> list[CheckResult]:
    answer = await ask_windows(url, SERVER_KINDS, upstream.fetch)
    if answer is None:
        return []
    kind, windows = answer
    findings = []
    for model, window in windows.items():
        text = printable(
            f"{'the model' if model == ANY_MODEL else model} has {window:,} tokens in {kind.name}"
        )
        if window < _AGENTS_WINDOW:
            findings.append(CheckResult("note", "window", text, kind.setting))
        else:
            findings.append(CheckResult("ok", "window", text))
    return findings or [CheckResult("note", "window", f"{kind.name} at {url.origin()} has no model loaded")]


def check_history(settings: Settings) -> list[CheckResult]:
    """Names each route whose server has answered an API with 404 in the last week, and never with success."""
    database = database_of(settings)
    if database.file and not database.file.exists():
        return []
    try:
        records = newest(database, Filters(since=time.time() - 7 * DAY), _REQUESTS_READ).records
    except StoreError as error:
        return [CheckResult("FAIL", "store", str(error), "check --data-dir and database_url")]
    finally:
        database.close()
    histories = [record for record in records if record.dialect and record.method == "POST"]
    served = {(record.route, record.dialect) for record in histories if 0 < (record.status or 0) < 400}
    missing = {(record.route, record.dialect or "") for record in histories if API_NOT_SERVED in record.notes}
    return [
        CheckResult(
            "note", "api", f"Route {printable(route or 'default')}: {not_translated(dialect)}", ADVICE
        )
        for route, dialect in sorted(missing - served)
    ]


def check_secrets_key(settings: Settings) -> list[CheckResult]:
    """Tries this machine's key on the secrets that were used last, whichever replica sealed them."""
    database = database_of(settings)
    if not looks_for_secrets(settings) or (database.file and not database.file.exists()):
        return []
    try:
        rows = sealed_rows(database, None, None, time.time() - settings.secrets_days * DAY)
    except StoreError:
        return []  # `check_history` says so.
    finally:
        database.close()
    seal, fix = Seal(sealing_key(settings)), "give every replica the same FAIRLEAD_SECRETS_KEY"
    if closed := sum(not seal.open(row.sealed, Owner(row.caller, row.login)) for row in rows):
        text = (
            f"{closed} of {len(rows)} remembered secrets were sealed with another key, and cannot be opened"
        )
        return [CheckResult("FAIL", "secrets", text, fix)]
    if not database.file and not settings.secrets_key:
        return [CheckResult("note", "secrets", "they are sealed with a key that other machines lack", fix)]
    return [CheckResult("ok", "secrets", "the key opens the remembered ones")]


def check_agent(name: str, origin: str) -> list[CheckResult]:
    agent = installed(name)
    if not agent.program:
        return [CheckResult("ok", name, "not installed")]
    try:
        agent.surveyed()
    except UserError as error:
        return [CheckResult("FAIL", name, str(error), "run that command to see why")]
    findings = [_check_outlet(name, outlet, origin) for outlet in agent.outlets if outlet.source]
    defaults = [outlet.url for outlet in agent.outlets if not outlet.source]
    if defaults and (not findings or agent.has_many_providers):
        hosts = ", ".join(dict.fromkeys(url.split("/")[2] for url in defaults if "//" in url))
        findings.append(
            CheckResult("note", name, f"goes straight to {hosts or 'its provider'}", _advice(name))
        )
    return findings + [CheckResult("note", name, note) for note in agent.notes]


def _check_outlet(name: str, outlet: Outlet, own: str) -> CheckResult:
    text = f"{outlet.setting} is {outlet.shown_url} ({outlet.source})"
    try:
        origin = URL(outlet.url).origin()
    except ValueError:
        return CheckResult("FAIL", name, f"{text}, which is not a URL", "start it with https:// or http://")
    # Other people's hosts are not ours to probe.
    if not (is_loopback(origin.host or "") or str(origin) == own):
        return CheckResult("note", name, text, f"`fairlead run {name}` puts Fairlead in front of it")
    match who_answers(str(origin)):
        case "Fairlead":
            return CheckResult("ok", name, f"{text}, where Fairlead answers")
        case None:
            fix = f"start `fairlead serve --port {origin.port}`, or remove that setting"
            return CheckResult("FAIL", name, f"{text}, where nothing listens", fix)
    return CheckResult("note", name, f"{text}, which is not Fairlead", _advice(name))


def _advice(name: str) -> str:
    return f"`fairlead run {name}`, or `fairlead env {name}` for lasting settings"


async def examine(load: Callable[[], Settings], file: str | None, offline: bool) -> list[CheckResult]:
    """Makes every check. `load` reads the settings, of which `file` is the config file."""
    try:
        settings = load()
        routes = build_routes(settings)
        trusted_authorities(settings.ca_bundle)
    except UserError as error:
        findings = [CheckResult("FAIL", "config", str(error), "correct it, and the other checks can run")]
        origin = ""
    else:
        findings = [CheckResult("ok", "config", f"{file} is valid" if file else "valid, with no file")]
        findings += await asyncio.to_thread(_check_proxy, settings, offline)
        if not offline:
            findings += await _check_upstreams(settings, _upstreams(routes))
        origin = origin_at(settings.host, settings.port)
    media = asyncio.create_task(asyncio.to_thread(check_media))
    agents = await asyncio.gather(*(asyncio.to_thread(check_agent, name, origin) for name in AGENTS))
    return [*findings, await media, *(finding for agent in agents for finding in agent)]


def _check_proxy(settings: Settings, offline: bool) -> list[CheckResult]:
    findings = [check_data_dir(settings.data_dir), check_port(settings)]
    if not (offline and settings.database_url):
        findings += check_history(settings) + check_secrets_key(settings)
    return findings


async def _check_upstreams(settings: Settings, urls: list[URL]) -> list[CheckResult]:
    client = Upstream(settings)
    try:
        findings = await asyncio.gather(*(check_upstream(client, url) for url in urls))
        windows = await asyncio.gather(*(check_windows(client, url) for url in urls if is_local(url)))
        return findings + [finding for found in windows for finding in found]
    finally:
        await client.close()
