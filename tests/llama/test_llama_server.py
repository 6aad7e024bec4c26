"""Conversations ten times the context of a real llama-server, through the official SDKs.

Opt in with TEST_LLAMA_DIR: the folder that `uv run tests/llama/prepare.py FOLDER` has filled.
"""

import json
import urllib.request

import pytest

from tests.llama.agents import AGENTS
from tests.llama.servers import CONTEXT, FOLDER, opted_in, program, prose, running, spare_port, table

pytestmark = opted_in


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    port, log = spare_port(), tmp_path_factory.mktemp("llama") / "log"
    command = [program("llama-server"), "--model", FOLDER / "model.gguf", "--ctx-size", str(CONTEXT)]
    command += ["--port", str(port), "--jinja", "--temp", "0", "--threads", "1", "--parallel", "1"]
    url, environment = f"http://127.0.0.1:{port}", {"HOME": str(log.parent), "OMP_NUM_THREADS": "1"}
    with running([*command, "--flash-attn", "on"], environment, log, f"{url}/health"):
        yield url


def tokens(llama, text):
    with urllib.request.urlopen(f"{llama}/tokenize", json.dumps({"content": text}).encode()) as reply:
        return len(json.load(reply)["tokens"])


@pytest.mark.parametrize("dialect", AGENTS)
def test_without_fairlead_the_conversation_dies(llama, dialect):
    agent = AGENTS[dialect](llama)
    agent.say(prose(0, CONTEXT))
    with pytest.raises(agent.errors, match="exceeds the available context"):
        agent.ask(stream=False)


@pytest.mark.parametrize("dialect", AGENTS)
def test_a_conversation_ten_times_the_context_goes_on(llama, start_proxy, dialect):
    proxy = start_proxy(upstream=llama)
    agent, size, turns = AGENTS[dialect](proxy.url), 0, 0
    while size < 10 * CONTEXT:
        turns += 1
        prompt = f"Entry {turns}: {prose(turns, 60)}"
        # Now and then a single output is larger than the whole context.
        output = table(turns, 400 if turns % 5 == 0 else 20)
        agent.say(prompt)
        agent.use_tool(f"call_{turns}", output)
        size += tokens(llama, prompt + output)
        reply, input_tokens = agent.ask(stream=turns % 2 == 0)
        assert reply
        assert tokens(llama, prompt) < input_tokens <= CONTEXT

    refused = sum(len(proxy.record(turn + 1).attempts) - 1 for turn in range(turns))
    print(f"{dialect}: {turns} requests, {size} tokens, {refused} refused by the server")
    assert refused == 0
