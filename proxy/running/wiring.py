"""What an agent gets for one run: a way through the proxy for each base URL, and the recall tool."""

import hashlib
import os
import re
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import ValidationError

from fairlead.proxy.agents.agent import Agent, Launch, NoRecall, Outlet, RecallServer
from fairlead.proxy.config.settings import RouteSettings, Settings
from fairlead.proxy.records.private import write_private

_VERSION = re.compile(r"/v\d+(alpha|beta)?\d*$")
_OUTBOUND = ("http_proxy", "https_proxy", "no_proxy", "ssl_cert_file")
_SESSIONS_KEPT = 2000


@dataclass(slots=True)
class Wiring:
    routes: dict[str, RouteSettings] = field(default_factory=dict)
    # What follows the proxy's origin in each setting's new value.
    paths: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def wire(outlets: Iterable[Outlet], upstream: str | None) -> Wiring:
    """With an `upstream`, everything goes there."""
    wiring = Wiring()
    for outlet in outlets:
        base, mark, query = outlet.url.strip().partition("?")
        base = base.rstrip("/")
        # Agents and SDKs look for the version at the end of their base URL. The proxy counts it once.
        ending = (found[0] if (found := _VERSION.search(base)) else "") + mark + query
        if upstream or (outlet.by_request and not outlet.doubt):
            wiring.paths[outlet.setting] = ending
        elif outlet.doubt or not outlet.url:
            doubt = outlet.doubt or "its host is not known"
            wiring.notes.append(f"{outlet.setting} is left alone: {doubt}. Or pass --upstream")
        else:
            try:
                route = RouteSettings.model_validate({"upstream": base})
            except ValidationError as invalid:
                cause = invalid.errors()[0]["msg"].removeprefix("Value error, ")
                wiring.notes.append(f"{outlet.setting} is left alone: {cause}")
            else:
                name = _route_name(base)
                wiring.routes[name] = route
                wiring.paths[outlet.setting] = f"/{name}{ending}"
    return wiring


def _route_name(base: str) -> str:
    """An upstream has one name in every run, since lessons belong to a route. A path may be secret."""
    url = urlsplit(base)
    name = re.sub(r"[^a-z0-9.]+", "-", url.netloc.lower()).strip("-.")
    plain = "." in name and url.path in ("", "/v1")
    if plain and url.scheme == "https":
        return name + url.path.replace("/", "-")
    return f"{name}-{hashlib.sha256(base.encode()).hexdigest()[:6]}"


def private_settings(settings: Settings, wiring: Wiring, agent_env: Mapping[str, str]) -> Settings:
    """A shared proxy's routes hold credentials, so a private one on an open port has none of them."""
    own = agent_env.get("NODE_EXTRA_CA_CERTS") or agent_env.get("CODEX_CA_CERTIFICATE")
    bundle = settings.ca_bundle or (Path(own) if own and os.path.isfile(own) else None)
    private = {"host": "127.0.0.1", "port": 0, "access": "open", "valkey_url": None}
    return settings.model_copy(update=private | {"routes": wiring.routes, "ca_bundle": bundle})


def outbound_variables(agent_env: Mapping[str, str]) -> dict[str, str]:
    """The proxy leaves this machine as the agent would have, whose own files may say how."""
    return {name: value for name, value in agent_env.items() if name.lower() in _OUTBOUND}


def offer_recall(agent: Agent, launch: Launch, settings: Settings, ticket: Path, cleanup: ExitStack) -> None:
    """Adds the recall tool to the launch. Raises NoRecall where that would do harm."""
    if not agent.asks_a_model:
        return
    if not settings.keeps_originals:
        raise NoRecall("the audit store keeps no originals")
    if settings.mode == "report":
        raise NoRecall("report mode leaves every request as it is")
    ledger = settings.data_dir / "runs/sessions-with-recall"
    if (resumed := agent.session_bound_to_its_tools()) and resumed not in _read(ledger):
        raise NoRecall("this session ran without it, and a new tool would void its reasoning")
    agent.add_recall(launch, RecallServer(ticket, cleanup))
    cleanup.callback(_note_sessions, agent, ledger, time.time())


def _read(ledger: Path) -> list[str]:
    try:
        return ledger.read_text(errors="replace").split()
    except OSError:
        return []


def _note_sessions(agent: Agent, ledger: Path, start: float) -> None:
    """The sessions that ran with the tool must have it when they are resumed."""
    if used := [session for session, updated in agent.saved_sessions().items() if updated >= start]:
        known = [session for session in _read(ledger) if session not in used]
        with suppress(OSError):
            write_private(ledger, "\n".join([*known, *used][-_SESSIONS_KEPT:]).encode())
