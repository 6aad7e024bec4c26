"""Which headers pass, which is all but those of one hop, and what the record takes from them."""

import re
from collections.abc import Mapping

from multidict import CIMultiDict, CIMultiDictProxy, istr

from fairlead.proxy.records.record import RequestRecord

_HOP_BY_HOP = (
    *("connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection"),
    *("te", "trailer", "transfer-encoding", "upgrade"),
)
# Some servers let these stand in for the request's host or path.
_STEERING = ("host", "forwarded", "x-forwarded-host", "x-forwarded-prefix", "x-original-url", "x-rewrite-url")
_NOT_FORWARDED = tuple(map(istr, (*_HOP_BY_HOP, *_STEERING, "expect", "content-length")))
# Alt-Svc would tell the client that the provider's other ports are ours.
_NOT_RELAYED = tuple(map(istr, (*_HOP_BY_HOP, "alt-svc")))
# These choose which of a credential's accounts pays.
OF_THE_ACCOUNT = ("openai-organization", "openai-project", "x-goog-user-project")
METHOD_OVERRIDES = ("x-http-method-override", "x-http-method", "x-method-override")

# The SDKs write "Anthropic/Python 0.40.0", and most others "claude-cli/2.1.0 (external, cli)".
_PRODUCT = re.compile(
    r"([\w.@+-]{1,40}(?:/(?!v\d)[A-Za-z][A-Za-z-]{0,20})?)(?:[/ ]v?(\d[\w.+-]{0,30}))?", re.ASCII
)
_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")
# Anthropic's, Bedrock's, OpenAI's and most others', and those of Azure's and Google's front ends.
_REQUEST_IDS = ("request-id", "x-amzn-requestid", "x-request-id", "apim-request-id", "x-goog-request-id")


def request_headers(received: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    return _without(received, _NOT_FORWARDED)


def reply_headers(received: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    return _without(received, _NOT_RELAYED)


def spelt_alike(headers: CIMultiDict[str]) -> CIMultiDict[str]:
    """Gives repeated headers one letter case, or aiohttp's client would send only the last."""
    first: dict[str, str] = {}
    return CIMultiDict([(first.setdefault(name.lower(), name), value) for name, value in headers.items()])


def _without(received: CIMultiDictProxy[str], names: tuple[str, ...]) -> CIMultiDict[str]:
    headers = received.copy()
    for listed in received.getall("connection", ()):
        names += tuple(name.strip() for name in listed.split(","))
    for name in names:
        headers.popall(name, None)
    return headers


def note_client(record: RequestRecord, headers: Mapping[str, str]) -> None:
    if product := _PRODUCT.match(headers.get("user-agent", "")):
        record.client, record.client_version = product.groups()
    if trace := _TRACEPARENT.match(headers.get("traceparent", "")):
        record.trace_id = trace[1]


def provider_request_id(headers: Mapping[str, str]) -> str | None:
    return next((found[:200] for name in _REQUEST_IDS if (found := headers.get(name))), None)
