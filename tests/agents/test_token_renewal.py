"""The manual's recipes for renewing a token, as they are written, and the paths that agents call."""

import asyncio
import re
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.agents import drivers
from tests.proxy.gateway.conftest import issuer, keys, start_gateway  # noqa: F401
from tests.standin import Call, Reply

PAGE = (Path(__file__).parents[2] / "docs/single-sign-on.md").read_text(encoding="utf-8")
# It prints the first line of a file, and then drops that line unless it is the last.
GET_TOKEN = """#!/bin/sh
head -n 1 "$HOME/tokens"
tail -n 1 "$HOME/tokens" > "$HOME/next" && mv "$HOME/next" "$HOME/tokens"
"""


def recipe(word, url):
    (text,) = (block for block in re.findall(r"```\w+\n(.+?)```", PAGE, re.S) if word in block)
    return re.sub(r"https://fairlead\.example\.com/\w+", url, text)


async def test_an_agent_renews_a_token_that_has_expired(agent, start_gateway, issuer):  # noqa: F811
    gateway = start_gateway(issuers={"corp": issuer.settings()})
    if agent.name == "claude":
        agent.write(".claude/settings.json", recipe("apiKeyHelper", f"{gateway.url}/held"))
        del agent.env["ANTHROPIC_API_KEY"], agent.env["ANTHROPIC_BASE_URL"]
    elif agent.name == "codex":
        agent.configure(provider=recipe("model_provider", f"{gateway.url}/held"))
        del agent.env["CODEX_API_KEY"]
    else:
        pytest.skip("the manual has no recipe for it")
    agent.write("tokens", f"{issuer.token(exp=time.time() - 1)}\n{issuer.token()}\n")
    agent.write("bin/get-token", GET_TOKEN).chmod(0o755)
    agent.env["PATH"] += f":{agent.home}/bin"

    run = await asyncio.to_thread(agent.direct, "Say hello.")

    assert "Hello from the stand-in." in run.stdout
    assert (gateway.records[0].notes, gateway.records[-1].status) == (["token_expired"], 200)
    assert {record.caller for record in gateway.records} == {"corp:ada"}


def test_codex_searches_the_web_on_a_route_that_holds_the_key(
    codex,
    provider,
    start_gateway,  # noqa: F811
    keys,  # noqa: F811
    monkeypatch,
):
    gateway = start_gateway({"allowed_models": ["gpt-*"]})
    monkeypatch.setattr(drivers, "KEY", keys("create", "ada"))
    codex.provider = SimpleNamespace(url=f"{gateway.url}/held")
    codex.configure()
    provider.pages["/v1/alpha/search"] = {"output": "A bowline holds."}
    provider.script(Reply("", [Call("exec", "text(await tools.web__run({search_query: [{q: 'knots'}]}))")]))

    codex.direct("Look up knots.")

    assert b"A bowline holds." in provider.attempts[-1].raw
    assert not [record.path for record in gateway.records if record.status == 403]
