"""Gives each of an agent's base URLs a way through the proxy to where it led before."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import ValidationError

from fairlead.proxy.agents.agent import Outlet
from fairlead.proxy.config.settings import RouteSettings, Settings

_VERSION = re.compile(r"/v\d+(alpha|beta)?\d*$")
_OUTBOUND = ("http_proxy", "https_proxy", "no_proxy", "ssl_cert_file")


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


def own_origin(settings: Settings) -> str:
    """Returns where `fairlead serve` answers with these settings."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host.strip("[]"))
    return f"http://[{host}]:{settings.port}" if ":" in host else f"http://{host}:{settings.port}"


def shown(url: str) -> str:
    """Takes out a password, a query and control characters, since people paste our output into reports."""
    return "".join(filter(str.isprintable, re.sub(r"(?<=//)[^/]*@|\?.*", "", url)))
