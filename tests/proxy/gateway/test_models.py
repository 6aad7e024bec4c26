"""The default route, and the lists of allowed models."""

import gzip
import json

import aiohttp

from tests.proxy.gateway.support import HELLO, answers, ask
from tests.standin.wire import WIRES


async def post(gateway, key, path, data, **headers):
    url, headers = f"{gateway.url}/held{path}", {"x-api-key": key, **headers}
    async with aiohttp.request("POST", url, data=data, headers=headers) as reply:
        return reply.status


async def test_without_the_default_route_only_named_routes_are_served(
    start_gateway, keys, provider, monkeypatch
):
    # Were it served after all, the request must still stay on loopback.
    monkeypatch.setattr("fairlead.proxy.server.routing._default_url", lambda *_: provider.url)
    gateway, key = start_gateway(default_route=False, upstream=None), keys("create", "ci")
    for path in ("/v1/messages", "/default/v1/messages", "/backend-api/codex/responses", "/hled/v1/messages"):
        refusal = await ask(gateway.url, "personal", path, headers={"x-fairlead-key": key})
        assert (refusal.status, "only its named routes" in refusal.text) == (404, True)
    assert not provider.attempts
    assert await answers(200, gateway.url, key)


async def test_a_model_must_be_allowed_by_the_route_and_by_the_key(start_gateway, keys, provider):
    gateway = start_gateway({"allowed_models": ["claude-*"]}, requests_per_minute=1)
    key = keys("create", "ci", "--model", "*-haiku-*")
    for model, who in (("other-haiku-1", "route 'held'"), ("claude-opus-4-5", "key 'ci'")):
        refusal = await ask(gateway.url, key, body=HELLO | {"model": model})
        assert (refusal.status, f"{who} may not use the model {model!r}" in refusal.text) == (403, True)
    assert (gateway.record().model, gateway.record().notes) == ("other-haiku-1", ["model_forbidden"])
    assert not provider.attempts
    assert await answers(200, gateway.url, key, body=(body := HELLO | {"model": "claude-haiku-4-5"}))
    assert provider.attempts[0].body == body


async def test_the_model_is_found_in_each_dialect(start_gateway, keys, provider, wire):
    body, key = wire.request(wire.user("Hello")), keys("create", "ci")
    assert await answers(
        403, start_gateway({"allowed_models": ["x"]}).url, key, f"/held{wire.path()}", body=body
    )
    assert await answers(200, start_gateway().url, key, f"/held{wire.path()}", body=body)
    gateway = start_gateway({"allowed_models": [provider.attempts[0].model]})
    assert await answers(200, gateway.url, key, f"/held{wire.path()}", body=body)


async def test_no_spelling_gets_another_model_through(start_gateway, keys, provider):
    gateway, key, chat = start_gateway({"allowed_models": ["ok"]}), keys("create", "ci"), WIRES["chat"].path()
    bodies = [
        '{"model": "big", "model": "ok"}',
        '{"model": "ok", "model": "big"}',
        '{"model": "ok", "MODEL": "big"}',
        '{"model": "ok", "\\u006dodel": "big"}',
        '{"model": "ok", "models": ["big"]}',
        '{"model": "ok", "fallbacks": [{"model": "big"}]}',
        '{"model": "ok", "fallbacks": [{"ok": ["big"]}]}',
        '{"model": "ok", "fallbacks": [{"model": "ok", "tools": [{"model": "big"}]}]}',
        '{"model": "ok", "tools": [{"type": "advisor_20260301", "name": "advisor", "model": "big"}]}',
        '{"model": "ok", "tools": [{"model": "big", "model": "ok"}]}',
        '{"model": "ok", "tools": [{"\\u006dodel": "big"}], "tools": []}',
        '{"model": "ok", "tools": [{"type": "openrouter:advisor", "parameters": {"model": "big"}}]}',
        '{"model": "ok", "plugins": [{"analysis_models": ["ok", "big"]}]}',
        '{"model": "ok", "input": [{"type": "additional_tools", "tools": [{"model": "big"}]}]}',
        '{"model": "ok", "input": {"converse": {"modelId": "big"}}}',
        '{"model": "ok", "messages": [{"content": [{"type": "tool_addition", "tool": {"model": "big"}}]}]}',
        '{"messages": [{"model": "ok"}]}',
        '{"model": "ok", broken',
        "",
    ]
    for body in bodies:
        assert await post(gateway, key, chat, body) == 403, body
    for path in (
        "/openai/deployments/big/embeddings",
        "/v1beta/models/big:embedContent",
        f"{chat}?model=big",
    ):
        assert await post(gateway, key, path, '{"model": "ok"}') == 403, path
    assert await post(gateway, key, f"{chat}?model=ok", '{"prompt": {"id": "names-its-own"}}') == 403
    # A provider's parser may take what ours does not.
    for rest in (",", f', "x": {"[" * 5000}{"]" * 5000}'):
        assert await post(gateway, key, "/model/ok/invoke", f'{{"tools": [{{"model": "big"}}]{rest}}}') == 403
    packed = {"content-encoding": "gzip"}
    assert await post(gateway, key, "/v1/embeddings", gzip.compress(b'{"model": "big"}'), **packed) == 403
    assert not provider.attempts

    await post(gateway, key, "/v1/embeddings", body := json.dumps({"model": "ok", "input": "x" * 700_000}))
    await ask(gateway.url, key, "/held/v1/models", "GET")
    assert [each.raw for each in provider.attempts] == [body.encode(), b""]
    gateway.record(len(bodies) + 9)
    assert gateway.services.capacity.used == 0


async def test_the_word_model_in_an_agents_own_data_names_no_model(start_gateway, keys, provider):
    gateway, key = start_gateway({"allowed_models": ["ok"]}), keys("create", "ci")
    schema = {"type": "object", "properties": {"model": {"enum": ["big"], "default": "big"}}}
    # As pydantic writes a nested class.
    schema["$defs"] = {"CarModel": {"title": "CarModel", "type": "object"}}
    call = {"type": "tool_use", "id": "toolu_1", "name": "Agent", "input": {"model": "big"}}
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": '{"model": "big"}'}
    turns = [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    body = HELLO | {"model": "ok", "messages": HELLO["messages"] + turns}
    assert await answers(
        200, gateway.url, key, body=body | {"tools": [{"name": "Agent", "input_schema": schema}]}
    )
    for more in (
        {
            "contents": [
                {
                    "parts": [
                        {"functionCall": {"args": {"model": "big"}}},
                        {"functionResponse": {"response": {"model": "big"}}},
                    ]
                }
            ]
        },
        {"tools": [{"function": {"parameters": schema | {"definitions": schema["$defs"]}}}]},
        {"response_format": {"json_schema": {"schema": {"x-model": "Car"}}}},
        {"messages": [{"content": [{"toolResult": {"content": [{"json": [{"model": "Civic"}]}]}}]}]},
        {"metadata": {"model": "big"}, "provider": {"allow_fallbacks": True}},
        {"fallbacks": [{"model": "ok", "thinking": {"type": "disabled"}}], "tools": [{"model": "ok"}]},
    ):
        assert await post(gateway, key, "/v1/embeddings", json.dumps({"model": "ok"} | more)) == 404, more
    assert len(provider.attempts) == 7


async def test_a_responses_socket_cannot_choose_its_model_later(start_gateway, keys, provider):
    gateway = start_gateway({"allowed_models": ["ok"], "responses_websocket": "relay"})
    upgrade = {
        "connection": "upgrade",
        "upgrade": "websocket",
        "sec-websocket-version": "13",
        "sec-websocket-key": "A" * 22 + "==",
    }
    assert await answers(
        426, gateway.url, keys("create", "ci"), "/held/v1/responses?model=ok", "GET", headers=upgrade
    )
    assert not provider.attempts
