"""Where requests carry credentials, whose they are, and how a route's own takes their place."""

import re
from collections.abc import Iterator, Mapping
from urllib.parse import unquote

from multidict import CIMultiDict

from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.profiles import DialectName, Provider

# The first that a request has names its caller.
KEY_HEADERS = ("x-api-key", "api-key", "x-goog-api-key", "authorization")
KEY_PARAMETERS = ("key", "access_token", "api-key")
_AWS_HEADERS = ("x-amz-date", "x-amz-security-token", "x-amz-content-sha256")

# Only forms that leave no doubt. The first match wins.
_ISSUERS = {
    "Anthropic": r"sk-ant-",
    "OpenRouter": r"sk-or-",
    "DeepSeek or a service like it": r"sk-[0-9a-f]{32}$",
    "OpenAI": r"sk-(proj|svcacct|admin|None)-|sk-[A-Za-z0-9]{48}$",
    "Google": r"AIza|ya29\.|AQ\.",
    "AWS": r"AWS4-|ABSK|bedrock-api-key-",
    "Groq": r"gsk_",
    "xAI": r"xai-",
    "Perplexity": r"pplx-",
    "Cerebras": r"csk-",
    "Fireworks": r"fw_",
    "NVIDIA": r"nvapi-",
    "Hugging Face": r"hf_",
    "GitHub": r"gh[opsu]_|github_pat_",
}
_ISSUER = re.compile("|".join(f"(?P<i{n}>{pattern})" for n, pattern in enumerate(_ISSUERS.values())))
_ISSUER_NAMES = {f"i{n}": name for n, name in enumerate(_ISSUERS)}


def presented_keys(headers: Mapping[str, str], query: str) -> Iterator[str]:
    """Every credential in a request, wherever an SDK may have put it."""
    for name in KEY_HEADERS:
        if value := headers.get(name):
            yield value[7:].strip() if value[:7].lower() == "bearer " else value
    for pair in query.split("&"):
        name, _, value = pair.partition("=")
        if value and unquote(name) in KEY_PARAMETERS:
            yield unquote(value)


def caller_credential(headers: Mapping[str, str], query: str) -> str:
    """Returns what identifies the caller, or "" if the request has no credential."""
    key = next(presented_keys(headers, query), "")
    if key != headers.get("authorization"):
        return key
    scheme, _, value = key.partition(" ")
    if is_aws_signed(headers):
        # The signature differs for each request. The access key's id does not.
        return value.partition("Credential=")[2].partition("/")[0] or value
    return value.strip() or scheme


def issuers(headers: Mapping[str, str], query: str) -> set[str]:
    """Who plainly issued the credentials in a request."""
    found = (_ISSUER.match(key) for key in presented_keys(headers, query))
    names = {_ISSUER_NAMES[match.lastgroup or ""] for match in found if match}
    return names | {"Azure"} if headers.get("api-key") else names


def is_aws_signed(headers: Mapping[str, str]) -> bool:
    return headers.get("authorization", "").startswith("AWS4-")


def remove_keys(headers: CIMultiDict[str], query: str) -> str:
    """Take the caller's credentials out of the headers, and return the query without them."""
    for name in KEY_HEADERS + _AWS_HEADERS:
        headers.popall(name, None)
    return "&".join(
        pair for pair in query.split("&") if unquote(pair.partition("=")[0]) not in KEY_PARAMETERS
    )


def key_header(key: str, provider: Provider | None, api: DialectName) -> tuple[str, str]:
    """The header in which this provider's API takes a key."""
    is_oauth_token = key.startswith(("sk-ant-oat", "ya29."))
    header = APIS[api].key_header
    if is_oauth_token or (api, provider) == ("anthropic", "vertex"):
        header = "authorization"
    elif provider == "anthropic":
        header = APIS["anthropic"].key_header
    elif provider == "azure" and api != "anthropic":
        header = "api-key"
    return header, f"Bearer {key}" if header == "authorization" else key
