"""What an operator and an agent do in the gateway's tests."""

import contextlib
import io
import json

import aiohttp
from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

from fairlead.proxy.cli import main
from tests.standin.client import Response
from tests.standin.wire import WIRES

HELD_KEY = "the-providers-made-up-key"
CLAUDE = WIRES["anthropic"]
HELLO = CLAUDE.request(CLAUDE.user("Hello"))


class KeysCommand:
    def __init__(self, *options):
        self.options = list(map(str, options))

    def __call__(self, *words):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            assert main(["keys", *words, *self.options]) == 0
        return printed.getvalue().strip()


async def ask(origin, key=None, path="/held/v1/messages", method="POST", body=HELLO, headers=()):
    """One request, on a connection of its own."""
    headers = ([("x-api-key", key)] if key else []) + list(dict(headers).items())
    options = {"json": body if method == "POST" else None, "headers": headers, "allow_redirects": False}
    async with aiohttp.request(method, URL(origin + path, encoded=True), **options) as response:
        return Response(response.status, response.headers.copy(), await response.read())


async def answers(status, *arguments, **options):
    return (await ask(*arguments, **options)).status == status


def is_ready(origin):
    return answers(200, origin, path="/readyz", method="GET")


def open_stream(origin, key, path="/held/v1/messages"):
    return aiohttp.request("POST", origin + path, json=HELLO | {"stream": True}, headers={"x-api-key": key})


def samples(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def total(text, name, **labels):
    return sum(s.value for s in samples(text) if s.name == name and labels.items() <= s.labels.items())


async def metric(origin, name, **labels):
    return total((await ask(origin, path="/metrics", method="GET")).text, name, **labels)


def look(origin, path="api/requests", secret=None, headers=()):
    """A GET below the pages' root."""
    bearer = {"authorization": f"Bearer {secret}"} if secret else {}
    return ask(origin, path=f"/_fairlead/{path}", method="GET", headers=bearer | dict(headers))


async def log_in(origin, secret):
    """The header that carries the new session, or None."""
    form = {"data": {"token": secret}, "allow_redirects": False}
    async with aiohttp.request("POST", f"{origin}/_fairlead/login", **form) as reply:
        cookie = next(iter(reply.cookies.values()), None)
        return cookie and {"cookie": f"{cookie.key}={cookie.value}"}


def events(*options):
    """`fairlead audit events`, oldest first."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(["audit", "events", "--json", *map(str, options)]) == 0
    return json.loads(printed.getvalue())[::-1]
