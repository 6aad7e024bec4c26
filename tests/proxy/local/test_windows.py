"""Servers that cut in silence, or fall silent. The real Ollama is in tests/llama."""

import asyncio
import json

import pytest
from aiohttp import web

from fairlead.proxy.config.settings import Settings
from fairlead.proxy.doctor import examine
from tests.llama.servers import prose
from tests.standin import Call, Refusal, Reply
from tests.standin.client import post
from tests.standin.wire import WIRES

CHAT = WIRES["chat"]
MODEL = CHAT.model
# How each shows itself in a reply's headers and body, where it is asked, and what it answers.
SERVERS = {
    "ollama": (
        {},
        {"system_fingerprint": "fp_ollama"},
        "/api/ps",
        lambda size: {"models": [{"name": f"{MODEL}:latest", "context_length": size}] if size else []},
    ),
    "lm-studio": (
        {},
        {"stats": {}, "system_fingerprint": MODEL},
        "/api/v0/models",
        lambda size: {"data": [{"id": MODEL, "loaded_context_length": size}]},
    ),
    "llama.cpp": (
        {"server": "llama.cpp"},
        {},
        "/props",
        lambda size: {"default_generation_settings": {"n_ctx": size}},
    ),
    "vllm": (
        {},
        {"kv_transfer_params": None},
        "/v1/models",
        lambda size: {"data": [{"id": MODEL, "max_model_len": size}]},
    ),
    "unmarked": ({}, {}, "/api/ps", lambda size: {"models": [{"name": MODEL, "context_length": size}]}),
    "gateway": ({}, {}, "/nothing", None),
}


class Server:
    """It loads its model for a request, and reads as much as fits the window."""

    def __init__(self, kind):
        self.headers, self.marks, self.path, self.answer = SERVERS[kind]
        self.window, self.loaded, self.bytes_per_token = 4096, None, 5
        self.sizes, self.questions = [], []
        self.may_answer = asyncio.Event()
        self.may_answer.set()

    async def handle(self, request):
        if request.method != "POST":
            self.questions.append(request.path)
            await self.may_answer.wait()
            if request.path != self.path:
                raise web.HTTPNotFound
            return web.json_response(self.answer(self.loaded))
        if self.loaded not in (None, self.window):
            await asyncio.sleep(0.05)  # Until it has loaded the model anew, it tells of the old window.
        self.loaded = self.window
        self.sizes.append(len(await request.read()) // self.bytes_per_token)
        usage = {"prompt_tokens": min(self.sizes[-1], self.window), "completion_tokens": 1}
        reply = {
            **self.marks,
            "choices": [{"message": {"content": f"Reply {len(self.sizes)}"}}],
            "usage": usage,
        }
        return web.json_response(text=json.dumps(reply, separators=(",", ":")), headers=self.headers)


@pytest.fixture
def local(aiohttp_server, start_proxy):
    async def start(kind, **settings):
        server, app = Server(kind), web.Application()
        app.router.add_route("*", "/{path:.*}", server.handle)
        server.url = str((await aiohttp_server(app)).make_url("/v1"))
        proxy = start_proxy(upstream=server.url, **settings)

        async def ask(turns, **fields):
            history = [CHAT.user(f"Ask {n}.") + CHAT.exchange(f"c{n}", prose(n, 400)) for n in range(turns)]
            number = len(proxy.records) + 1
            response = await post(proxy.url, CHAT, CHAT.request(*history, CHAT.user("THE-TASK"), **fields))
            return response, await asyncio.to_thread(proxy.record, number)

        return server, ask

    return start


def codes(record):
    return [note.partition(":")[0] for note in record.notes]


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """A busy machine may take longer to answer than a real reply would wait."""
    monkeypatch.setattr("fairlead.proxy.local._WAIT_SECONDS", 30)


@pytest.mark.parametrize("kind", ["ollama", "lm-studio", "llama.cpp", "vllm"])
async def test_a_server_that_shows_itself_is_asked_and_never_has_to_cut(local, kind):
    server, ask = await local(kind)
    for turns in (1, 2, 12, 60):
        _, record = await ask(turns)
        assert (len(record.attempts), bool(record.ladder), record.notes) == (1, turns > 2, [])
    assert max(server.sizes) < server.window - 400
    assert set(server.questions) == {server.path}


async def test_a_request_that_met_another_window_is_sent_again_before_the_agent_hears(local):
    server, ask = await local("ollama")
    # The model is not loaded yet, and is then loaded anew with a smaller window and with a larger one.
    for server.window in (4096, 2048, 32768):
        server.loaded = None
        response, record = await ask(20)
        assert f"Reply {len(server.sizes)}" in response.text
        assert (len(record.attempts), bool(record.changes)) == (2, server.window < 32768)
        assert server.sizes[-1] < server.window
        assert len((await ask(20))[1].attempts) == 1


async def test_the_servers_counts_correct_the_estimate(local):
    server, ask = await local("ollama")
    server.bytes_per_token = 2
    for turns in range(1, 7):
        await ask(turns)
    assert server.window / 2 < max(server.sizes) < server.window


async def test_a_low_count_of_a_large_request_does_not_raise_the_budget(local):
    server, ask = await local("ollama")
    server.bytes_per_token = 8
    budgets = [(await ask(turns))[1].budget for turns in (5, 20, 20)]
    assert budgets[1] == budgets[2] <= server.window * 7 / 8


async def test_a_prompt_that_the_server_cut_off_is_an_overflow(provider, proxy):
    def veto(body, seen):
        return Refusal("no user query found in messages", 500) if seen.tokens > 3000 else None

    provider.set(veto=veto)
    steps = [CHAT.exchange(f"c{n}", prose(n, 400)) for n in range(8)]
    response = await post(proxy.url, CHAT, CHAT.request(CHAT.user("THE-TASK"), *steps))
    assert response.status == 200 and "THE-TASK" in provider.seen.text
    assert proxy.record().ladder and provider.seen.calls


async def test_a_server_that_is_slow_to_say_holds_up_no_reply(local, monkeypatch):
    server, ask = await local("ollama")
    await ask(1)
    monkeypatch.setattr("fairlead.proxy.local._WAIT_SECONDS", 0.01)
    server.may_answer.clear()
    _, record = await ask(20)
    assert record.ladder and record.duration_ms < 4000  # A question is given up after 5 seconds.
    server.may_answer.set()


@pytest.mark.parametrize("loaded", [None, 4096], ids=["restarted", "modelfile-changed"])
async def test_a_prompt_that_cannot_fit_names_the_setting_and_passes_once_that_is_raised(local, loaded):
    server, ask = await local("ollama")
    response, _ = await ask(1, system=prose(0, 7000))
    assert response.status == 400
    assert "4096" in response.text and "OLLAMA_CONTEXT_LENGTH" in response.text
    server.window, server.loaded = 32768, loaded
    response, record = await ask(1, system=prose(0, 7000))
    assert (response.status, record.changes) == (200, ())


@pytest.mark.parametrize(
    "settings", [{"mode": "report"}, {"mode": "lossless"}, {"on_overflow": "pass"}], ids=str
)
async def test_where_it_may_not_shrink_it_says_that_the_request_is_over_the_window(local, settings):
    server, ask = await local("ollama", **settings)
    response, record = await ask(20)
    assert (response.status, len(server.sizes)) == (200, 1)
    assert codes(record) == ["over_window", "usage_below_estimate"]


async def test_low_usage_is_a_reason_to_ask(local):
    server, ask = await local("unmarked")
    _, record = await ask(2)
    assert (server.questions, record.notes) == ([], [])
    assert codes((await ask(30))[1]) == ["usage_below_estimate"]
    assert (await ask(31))[1].ladder


async def test_low_usage_alone_cuts_nothing_and_a_gateway_is_soon_left_alone(local):
    server, ask = await local("gateway")
    for turns in range(30, 36):
        _, record = await ask(turns)
        assert (record.changes, codes(record)) == ((), ["usage_below_estimate"])
    assert len(server.questions) <= 6


async def test_a_named_provider_is_never_asked(local):
    server, ask = await local("ollama", provider="openai")
    _, record = await ask(30)
    assert (server.questions, record.changes, record.notes) == ([], (), [])


async def test_doctor_shows_each_loaded_models_window(local, tmp_path):
    server, _ = await local("ollama")
    server.loaded = 4096
    findings = await examine(lambda: Settings(upstream=server.url, port=0, data_dir=tmp_path), None, False)
    (finding,) = [str(finding) for finding in findings if finding.subject == "window"]
    assert all(words in finding for words in (MODEL, "4,096", "OLLAMA_CONTEXT_LENGTH"))


async def test_a_reply_with_no_output_is_relayed_and_noted(wire, provider, proxy):
    replies = [Reply(), Reply("Yes."), Reply(calls=[Call("read")]), Reply(thinking="Hm.")] * 2
    for number, reply in enumerate(replies, 1):
        provider.script(reply)
        response = await post(proxy.url, wire, wire.request(wire.user("ask")), stream=number > 4)
        assert response.status == 200
        assert proxy.record(number).notes == (["empty_reply"] if reply == Reply() else [])
