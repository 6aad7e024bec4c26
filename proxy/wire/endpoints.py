"""Which API a path belongs to, by its ending. Any prefix may stand before it."""

import re
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import unquote

from fairlead.proxy.policy import Target
from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.profiles import DialectName, Provider


@dataclass(frozen=True, slots=True)
class Endpoint:
    target: Target
    # Whose error shape its clients read.
    errors: DialectName
    # Where it is served if no upstream is set. Bedrock, Azure and Vertex have no such place.
    home: str | None
    # Bedrock serves every vendor's format on one path. Only a body with this in it is Anthropic's.
    marker: bytes = b""


# OpenAI's paths that end as Anthropic's does.
_LOOKALIKE = re.compile(r"/(threads|completions)/[^/]+/messages/?$")
_LONGEST_PATH = 1024


def endpoint_at(path: str, provider: Provider | None = None) -> Endpoint | None:
    """`path` is as it was sent. `provider` is the route's, which counts for more than the path's."""
    return _endpoint_at(path, provider) if len(path) <= _LONGEST_PATH else None


@lru_cache(512)
def _endpoint_at(path: str, provider: Provider | None) -> Endpoint | None:
    if _LOOKALIKE.search(path):
        return None
    path = re.sub("%3[Aa]", ":", path)
    for dialect, api in APIS.items():
        for known in api.paths:
            if found := re.search(f"({known.ending})/?$", path):
                groups = found.groupdict()
                target = Target(
                    dialect,
                    provider or known.provider,
                    unquote(groups.get("model") or "") or None,
                    counting=bool(groups.get("count")),
                    vouched=provider is not None,
                )
                home = known.home and known.home.format(found[1])
                return Endpoint(target, known.errors or dialect, home, known.marker)
    return None
