"""The files in deploy/chaining, with the real LiteLLM and Portkey. docs/chaining.md says how to run these."""

import json

from tests.deploy.cluster import adapted
from tests.deploy.programs import installed, listening_program
from tests.proxy.gateway.conftest import keys  # noqa: F401
from tests.proxy.gateway.services import free_port
from tests.proxy.gateway.support import HELD_KEY, ask
from tests.serving import serving

MODEL, LITELLM_KEY = "claude-sonnet-4-5", "sk-a-made-up-litellm-key"
# The shipped file starts in report mode.
ENFORCING = {'mode = "report"': 'mode = "enforce"'}
# Portkey has no flag for its address.
ON_LOOPBACK = """const { prototype } = require("net").Server, { listen } = prototype;
prototype.listen = function (port, _, done) { return listen.call(this, port, "127.0.0.1", done); };"""


def litellm(folder, config, provider, **env):
    port, program = free_port(), installed("TEST_LITELLM")
    (folder / "litellm.yaml").write_text(config)
    # It would fetch these at its start. Whatever else it dials reaches only the stand-in, which refuses.
    local = (
        "MODEL_COST_MAP",
        "ANTHROPIC_BETA_HEADERS",
        "AUTOROUTER_PRESETS",
        "BLOG_POSTS",
        "POLICY_TEMPLATES",
    )
    env |= {f"LITELLM_LOCAL_{name}": "True" for name in local}
    env |= {"HTTPS_PROXY": provider.url, "NO_PROXY": "127.0.0.1", "LITELLM_MASTER_KEY": LITELLM_KEY}
    flags = ["--config", "litellm.yaml", "--host", "127.0.0.1", "--port", port, "--telemetry", "False"]
    return listening_program(folder, port, [program, *flags], env)


def portkey(folder):
    port, script = free_port(), installed("TEST_PORTKEY")
    (folder / "loopback.cjs").write_text(ON_LOOPBACK)
    command = ["node", "--require", "./loopback.cjs", script, f"--port={port}", "--headless"]
    return listening_program(folder, port, command)


def fairlead(folder, name, replacements, **env):
    (config := folder / "fairlead.toml").write_text(adapted(name, replacements))
    return serving(folder, "--config", config, env=env)


async def converse(provider, origin, path, headers):
    """A streamed turn arrives, and one that overflows the provider's window is answered too."""
    body = {"model": MODEL, "max_tokens": 100, "messages": [{"role": "user", "content": "Hello"}]}
    reply = await ask(origin, path=path, body=body | {"stream": True}, headers=headers)
    assert (reply.status, "stand-in" in reply.text) == (200, True), reply.text

    provider.set(window=3000)
    turn = [{"role": "user", "content": "Go on"}, {"role": "assistant", "content": "word " * 600}]
    reply = await ask(origin, path=path, body=body | {"messages": turn * 8 + turn[:1]}, headers=headers)
    assert (reply.status, bool(provider.refused)) == (200, True), reply.text
    assert {each.headers["x-api-key"] for each in provider.accepted} == {HELD_KEY}
    assert "flk_" not in str([list(each.headers.values()) for each in provider.attempts])


async def test_in_front_of_litellm(tmp_path, provider, keys):  # noqa: F811
    model = {"model": f"anthropic/{MODEL}", "api_base": provider.url, "api_key": HELD_KEY}
    config = json.dumps({"model_list": [{"model_name": MODEL, "litellm_params": model}]})
    async with litellm(tmp_path, config, provider) as behind:
        ours = {"http://127.0.0.1:4000": behind}
        with fairlead(tmp_path, "chaining/before-litellm.toml", ours, LITELLM_KEY=LITELLM_KEY) as served:
            for name, path in (("chat", "chat/completions"), ("messages", "messages")):
                headers = {"authorization": f"Bearer {keys('create', name)}"}
                await converse(provider, served.url, f"/litellm/v1/{path}", headers)
                provider.reset()


async def test_behind_litellm(tmp_path, provider, keys):  # noqa: F811
    ours = ENFORCING | {"https://api.anthropic.com": provider.url}
    with fairlead(tmp_path, "fairlead.toml", ours, ANTHROPIC_API_KEY=HELD_KEY) as served:
        config = adapted("chaining/litellm-before-fairlead.yaml", {"http://127.0.0.1:8787": served.url})
        async with litellm(tmp_path, config, provider, FAIRLEAD_KEY=keys("create", "litellm")) as front:
            await converse(
                provider, front, "/v1/chat/completions", {"authorization": f"Bearer {LITELLM_KEY}"}
            )


async def test_in_front_of_portkey(tmp_path, provider, keys):  # noqa: F811
    async with portkey(tmp_path) as behind:
        ours = {"http://127.0.0.1:8788": behind, "https://api.anthropic.com": provider.url}
        with fairlead(tmp_path, "chaining/before-portkey.toml", ours, ANTHROPIC_API_KEY=HELD_KEY) as served:
            steering = json.dumps({"provider": "anthropic", "custom_host": f"{provider.url}/elsewhere"})
            headers = {"authorization": f"Bearer {keys('create', 'ada')}", "x-portkey-config": steering}
            await converse(provider, served.url, "/portkey/v1/chat/completions", headers)
    assert {each.path for each in provider.attempts} == {"/v1/messages"}


async def test_behind_portkey(tmp_path, provider, keys):  # noqa: F811
    async with portkey(tmp_path) as front:
        ours = ENFORCING | {"https://api.anthropic.com": provider.url}
        with fairlead(tmp_path, "fairlead.toml", ours, ANTHROPIC_API_KEY=HELD_KEY) as served:
            theirs = {"http://127.0.0.1:8787": served.url, "FAIRLEAD_KEY": keys("create", "portkey")}
            config = json.dumps(json.loads(adapted("chaining/portkey-before-fairlead.json", theirs)))
            await converse(provider, front, "/v1/chat/completions", {"x-portkey-config": config})
