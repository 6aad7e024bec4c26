"""A cache miss is recorded with its cause and its place, as the stand-in's prefix cache sees it."""

import json
import random
import time
import urllib.error
import urllib.request
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import pytest

from fairlead.proxy.server import exchange
from tests.histories.long import prose
from tests.histories.oddities import with_mark
from tests.made_up import MadeUp
from tests.standin import Refusal
from tests.standin.replies import chat
from tests.standin.wire import WIRES

A = WIRES["anthropic"]
SYSTEM = {"anthropic": "system", "chat": "messages.0", "responses": "instructions"}
SYSTEM |= {"gemini": "systemInstruction.parts.0", "bedrock": "system.0"}
TOOLS = {"gemini": "tools.0.functionDeclarations", "bedrock": "toolConfig.tools"}
SETTING = {
    "anthropic": ("tool_choice", {"type": "none"}),
    "chat": ("reasoning_effort", "low"),
    "responses": ("reasoning.effort", {"effort": "low"}),
    "gemini": ("toolConfig", {"functionCallingConfig": {"mode": "NONE"}}),
    "bedrock": ("additionalModelRequestFields", {"output_config": {"effort": "low"}}),
}


@dataclass(frozen=True)
class Talk:
    """The user and the model say its texts in turn. Its cache mark is on the newest."""

    wire: object
    texts: tuple
    system: str = "Be brief."
    tools: tuple = ("read", "write", "list")
    model: str = ""
    fields: dict = field(default_factory=dict)
    is_marked: bool = True

    @classmethod
    def of(cls, wire, seed, turns=3):
        return cls(wire, (prose(5000, f"{wire} {seed}"),)).grown(turns)

    def grown(self, turns=1, seed=""):
        more = [prose(1500, f"{self.texts[0][:200]} {len(self.texts) + n} {seed}") for n in range(2 * turns)]
        return replace(self, texts=(*self.texts, *more))

    def reworded(self, index, text):
        return replace(self, texts=(*self.texts[:index], text, *self.texts[index + 1 :]))

    def path_of(self, index):
        return f"{self.wire.history_key}.{index + (self.wire.name == 'chat')}"

    def send(self, proxy, **headers):
        """Returns the record's miss, as its cause and path."""
        wire, number = self.wire, len(proxy.records) + 1
        turns = [(wire.assistant if n % 2 else wire.user)(text) for n, text in enumerate(self.texts)]
        if self.is_marked and wire.name in ("anthropic", "bedrock"):
            turns[-1] = wire.user(*with_mark(wire, [self.texts[-1]]))
        body = wire.request(*turns, system=self.system, tools=self.tools, **self.fields)
        if self.model and "model" in body:
            body["model"] = self.model
        headers |= dict(wire.headers) | {"content-type": "application/json"}
        url = proxy.url + wire.path(model=self.model)
        urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)).close()
        miss = proxy.record(number).cache_miss
        return miss and (miss.cause, miss.path)


def changed(talk, cause, dice):
    """The conversation with one place changed, and the path of that place."""
    wire = talk.wire
    if cause == "model":
        return replace(talk, model=wire.model + "-next"), "model"
    if cause == "system":
        return replace(talk, system="Be kind."), SYSTEM[wire.name]
    if cause == "settings":
        path, value = SETTING[wire.name]
        return replace(talk, fields={path.partition(".")[0]: value}), path
    if cause == "tools":
        index = dice.randrange(3)
        new = dice.choice([(), ("other",), ("other", talk.tools[index])])
        tools = (*talk.tools[:index], *new, *talk.tools[index + 1 :])
        return replace(talk, tools=tools), f"{TOOLS.get(wire.name, 'tools')}.{index}"
    index = dice.randrange(len(talk.texts))
    return talk.reworded(index, talk.texts[index] + " Amended."), talk.path_of(index)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(ahead=0, perf_counter=time.perf_counter)
    clock.time = lambda: time.time() + clock.ahead
    monkeypatch.setattr(exchange, "time", clock)
    return clock


def test_one_change_between_two_requests_is_named_on_every_api(proxy, provider, clock):
    dice = random.Random(0)
    for wire in WIRES.values():
        for seed, cause in enumerate(["model", "system", "settings", "tools", "tools", *["history"] * 4]):
            talk = Talk.of(wire, seed, dice.randrange(1, 4))
            talk.send(proxy)
            other, path = changed(talk, cause, dice)
            assert other.grown().send(proxy) == (cause, path), wire
            before, after = (attempt.usage for attempt in provider.accepted[-2:])
            assert proxy.records[-1].cache_miss.tokens == min(before.input, after.input) - after.read

        talk = Talk.of(wire, "steady", 0)
        assert [talk.grown(turns).send(proxy) for turns in range(3)] == [None] * 3
        provider.cache.expire()
        assert talk.grown(3).send(proxy) == ("unknown", None)
        provider.cache.expire()
        clock.ahead += 400
        assert talk.grown(4).send(proxy) == ("idle", None)


def test_an_api_that_caches_at_marks_is_said_to_lack_them(proxy):
    for name, miss in ("anthropic", ("no_marks", None)), ("bedrock", ("no_marks", None)), ("chat", None):
        talk = replace(Talk.of(WIRES[name], "unmarked", 0), is_marked=False)
        assert [talk.send(proxy), talk.grown().send(proxy)] == [None, miss]


def test_a_request_that_this_process_did_not_see_is_not_guessed_at(start_proxy):
    one, other, talk = start_proxy(), start_proxy(), Talk.of(A, "shared", 0)
    talk.send(one)
    assert talk.grown(1).send(other) is None
    assert replace(talk.grown(2), system="Be kind.").send(one) == ("unknown", None)


def test_a_host_that_never_counts_cached_tokens_has_no_misses(proxy, monkeypatch):
    def without_the_count(answer):
        completion = whole(answer)
        del completion["usage"]["prompt_tokens_details"]
        return completion

    whole, local, other = chat.whole, *(Talk.of(WIRES["chat"], seed) for seed in ("local", "counts its hits"))
    other.send(proxy)
    other.grown().send(proxy)
    monkeypatch.setattr(chat, "whole", without_the_count)
    assert [local.grown(turns).send(proxy) for turns in range(3)] == [None] * 3
    assert replace(other.grown(2), model="other").send(proxy) == ("model", "model")


def test_two_new_replies_in_one_request_are_no_miss(proxy):
    talk = Talk.of(A, "two at once", 0)
    assert [talk.send(proxy), talk.grown(4).send(proxy)] == [None, None]


def test_a_request_that_was_refused_does_not_hide_the_previous_one(proxy, provider):
    talk = Talk.of(A, "refused", 0)
    talk.send(proxy)
    provider.script(Refusal("Slow down.", status=429))
    with pytest.raises(urllib.error.HTTPError, match="429") as refused:
        talk.grown(1).send(proxy)
    refused.value.close()
    assert proxy.record(2).cache_miss is None
    assert replace(talk.grown(2), system="Be kind.").send(proxy) == ("system", "system")


def test_side_requests_and_subagents_are_not_the_previous_request(proxy):
    session, talk = {"x-claude-code-session-id": "one"}, Talk.of(A, "main", 0)
    talk.send(proxy, **session)
    assert replace(talk, system="Give it a title.", tools=()).send(proxy, **session) is None
    assert replace(Talk.of(A, "subagent", 0), tools=("read",)).send(proxy, **session) is None
    talk = talk.grown()
    assert talk.send(proxy, **session) is None
    suggestion = talk.grown().reworded(4, "What might the user say next? " * 99)
    assert [request.send(proxy, **session) for request in (suggestion, talk.grown())] == [None, None]
    assert replace(talk.grown(2), tools=("read",)).send(proxy, **session) == ("tools", "tools.1")


def test_our_own_cut_is_not_blamed_on_the_agent(start_proxy, provider):
    proxy = start_proxy(budget_tokens=4000)
    for wire in WIRES.values():
        misses = [Talk.of(wire, "cut", turns).send(proxy) for turns in range(7)]
        cause, path = next(filter(None, misses))
        assert (cause, path in [change.path for change in proxy.records[-1].changes]) == ("fairlead", True)
        assert {miss[0] for miss in misses if miss} == {"fairlead"}


def test_a_secret_that_is_recognised_late_is_our_doing(start_proxy):
    proxy, secret = start_proxy(secrets="mask"), MadeUp(1).github()[4:24]
    talk = Talk.of(A, "secret")
    talk = talk.reworded(2, f"{talk.texts[2]} {secret}")
    talk.send(proxy)
    assert talk.grown().reworded(8, f"API_TOKEN={secret}").send(proxy) == (
        "fairlead",
        "messages.2.content.0.text",
    )


def test_claude_codes_billing_block_is_no_difference(proxy):
    def billed(talk, number):
        return replace(talk, system=A.parts([f"x-anthropic-billing-header: cch={number};", "Be brief."]))

    talk = Talk.of(A, "billed")
    billed(talk, 1).send(proxy)
    assert billed(talk.reworded(2, "Other words.").grown(), 2).send(proxy) == ("history", "messages.2")
