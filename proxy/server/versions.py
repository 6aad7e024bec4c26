"""Lets a client's base URL end in /v1 or not.

Anthropic's and Google's SDKs add the version to their base URL. OpenAI's and Vercel's expect it to be there.
A path is corrected only where the right one is known, since some servers have no version in their paths.
"""

import re

from fairlead.sanitizers.apis.gemini import GEMINI
from fairlead.sanitizers.apis.responses import CHATGPT

_VERSION = r"/v\d+(?:alpha|beta)?\d*"
_LAST_VERSION = re.compile(rf"{_VERSION}$")
_DOUBLED = re.compile(rf"^({_VERSION})(?=\1/)")
_RESOURCE = re.compile(
    r"/(messages|chat|completions|responses|conversations|models|embeddings|files|batches|images|audio"
    r"|moderations|cachedContents|tunedModels)(/|$)"
)
_MESSAGES = re.compile(r"/messages(/count_tokens)?")
# The hosts that serve every resource under one version.
_VERSION_AT = (
    (re.compile(r"https://(api\.anthropic\.com|([^/]+\.)?api\.openai\.com)"), "/v1"),
    (re.compile(re.escape(GEMINI)), "/v1beta"),
)
# Anthropic's SDKs add /v1/messages to a base URL, so a server that is made for them has that path.
_ANTHROPIC_BASE = re.compile(r"https?://[^/]+(/(.+/)?anthropic)?")
# These base URLs are followed by OpenAI's resources with no version.
_WITHOUT_VERSION = (f"{GEMINI}/v1beta/openai", f"{CHATGPT}/backend-api/codex")


def is_resource(path: str) -> bool:
    """Whether the path starts with a name that the providers serve below their version."""
    return bool(_RESOURCE.match(path))


def undoubled(path: str) -> str:
    """An SDK that adds the version to a base URL which has it already sends /v1/v1/messages."""
    return _DOUBLED.sub("", path)


def versioned(base: str, path: str) -> str:
    """The path with the version that the server at `base` is known to expect."""
    if base == GEMINI and path.startswith("/v1/v1beta/"):
        return path.removeprefix("/v1")
    if is_resource(path):
        for host, version in _VERSION_AT:
            if host.fullmatch(base):
                return version + path
    if _MESSAGES.fullmatch(path) and _ANTHROPIC_BASE.fullmatch(base):
        return f"/v1{path}"
    return path


def guessed(base: str, path: str) -> str | None:
    """Where most servers have this path, for a second try at one that has answered 404."""
    if path.startswith("/v1/v1beta/"):
        return joined(base, path.removeprefix("/v1"))
    if not is_resource(path) or re.search(_VERSION, base.split("//", 1)[1]):
        return None
    return base + ("/v1beta" if path.startswith(("/models/", "/tunedModels/")) else "/v1") + path


def joined(base: str, path: str) -> str:
    """The URL of a path at `base`. A version that both of them name counts once."""
    if base in _WITHOUT_VERSION:
        version = "/v1"
    else:
        found = _LAST_VERSION.search(base.split("//", 1)[1])
        version = found[0] if found else ""
    return base + (path.removeprefix(version) if f"{path}/".startswith(f"{version}/") else path)
