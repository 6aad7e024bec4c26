"""URLs, as the commands for agents need them."""

import re

from fairlead.proxy.config.settings import Settings


def own_origin(settings: Settings) -> str:
    """Where `fairlead serve` answers with these settings."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host.strip("[]"))
    return f"http://[{host}]:{settings.port}" if ":" in host else f"http://{host}:{settings.port}"


def shown(url: str) -> str:
    """Without a password, a query or a control character: people paste our output into bug reports."""
    return "".join(filter(str.isprintable, re.sub(r"(?<=//)[^/]*@|\?.*", "", url)))
