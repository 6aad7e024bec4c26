"""The recipe in docs/architecture.md: a toy API, written in this one module, and registered by one line."""

import json

import pytest
from aiohttp import web

from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.apis.api import Api, ApiPath, Usage, total
from fairlead.sanitizers.apis.dialect import Dialect
from fairlead.sanitizers.model.message import Message
from fairlead.sanitizers.model.parts import Text
from fairlead.sanitizers.profiles import Profile


class ToyDialect(Dialect):
    name, history_key, preamble_keys = "toy", "lines", ()

    def read_message(self, node, origin, read):
        if "who" not in node:
            return None
        return Message.of(node["who"], read(node["said"], f"{origin.path}.said"), origin, node)

    def read_part(self, node, origin, read):
        return Text(node["words"], origin=origin, node=node) if "words" in node else None

    def write_message(self, message):
        return [{"who": message.role, "said": self.write_parts(message.parts, message.role)}]

    def write_edited(self, part, node, role):
        return {"words": part.text}


class ToyApi(Api):
    dialect = ToyDialect()
    title = "the toy API"
    paths = (ApiPath("/toy/talk"),)
    profile = Profile()
    overflow = "{needed} is more than {limit}"

    def write_error(self, status, code, message):
        return {"oops": message}, {}

    def read_usage(self, figures):
        return Usage(total(figures, "heard"), total(figures, "spoken")) if "heard" in figures else None

    def read_deltas(self, event):
        yield from ()


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(APIS, "toy", ToyApi())


def talk(*blocks):
    return json.dumps({"lines": [{"who": "user", "said": list(blocks)}]}).encode()


async def test_its_requests_are_relayed_and_its_usage_is_read(upstream, proxy):
    upstream.answers(lambda _: web.json_response({"content": "Hi.", "usage": {"heard": 7, "spoken": 2}}))
    await proxy.post("/toy/talk", talk({"words": "Hello."}))
    record = await proxy.record()
    assert (record.dialect, record.usage, record.notes) == ("toy", Usage(7, 2), [])
    assert upstream.calls[0].body == talk({"words": "Hello."})


async def test_a_refusal_is_mended_by_the_rules_that_every_api_shares(upstream, proxy):
    def strict(_):
        is_foreign = b"input_text" in upstream.calls[-1].body
        return web.json_response({"oops": "no"}, status=400) if is_foreign else web.json_response({})

    upstream.answers(strict)
    reply = await proxy.post("/toy/talk", talk({"type": "input_text", "text": "Hello."}))
    assert reply.status == 200
    assert json.loads(upstream.calls[-1].body) == json.loads(talk({"words": "Hello."}))


async def test_fairleads_own_errors_take_its_shape(start):
    proxy = await start(budget_tokens=100)
    reply = await proxy.post("/toy/talk", talk({"words": "word " * 1000}))
    assert "is more than 100" in (await reply.json())["oops"]
