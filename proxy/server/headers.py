"""Every header passes, but those that speak of one hop."""

from multidict import CIMultiDict, CIMultiDictProxy, istr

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
