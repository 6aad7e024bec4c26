"""Conversations ten times the context of a real llama-server, through the official SDKs.

Opt in with TEST_LLAMA_DIR: the folder that `uv run tests/llama/prepare.py FOLDER` has filled.
"""

import json
import os
import random
import shutil
import socket
import subprocess
import urllib.request
from contextlib import suppress
from pathlib import Path

import anthropic
import openai
import pytest

from tests.llama.agents import AGENTS
from tests.serving import wait_for

FOLDER = Path(os.environ.get("TEST_LLAMA_DIR", ""))
pytestmark = pytest.mark.skipif(
    not os.environ.get("TEST_LLAMA_DIR"), reason="opt in with TEST_LLAMA_DIR: see tests/llama/prepare.py"
)
CONTEXT = 2048
WORDS = "the harbour pilot checked each mooring line before the tide turned and logged its length"


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    program = shutil.which("llama-server", path=FOLDER / "bin") or shutil.which("llama-server")
    assert program, f"no llama-server in {FOLDER}/bin or on the PATH"
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}", tmp_path_factory.mktemp("llama") / "log"
    command = [program, "--model", FOLDER / "model.gguf", "--ctx-size", str(CONTEXT), "--port", str(port)]
    command += ["--jinja", "--temp", "0", "--threads", "1", "--parallel", "1", "--flash-attn", "on"]
    with log.open("wb") as out:
        environment = {"HOME": str(log.parent), "OMP_NUM_THREADS": "1"}
        process = subprocess.Popen(command, stdout=out, stderr=out, env=environment)

    def ready():
        assert process.poll() is None, log.read_text()
        with suppress(OSError), urllib.request.urlopen(f"{url}/health"):
            return True

    try:
        wait_for(ready, "llama-server")
        yield url
    finally:
        process.kill()
        process.wait()


def tokens(llama, text):
    with urllib.request.urlopen(f"{llama}/tokenize", json.dumps({"content": text}).encode()) as reply:
        return len(json.load(reply)["tokens"])


def prose(seed, words):
    return " ".join(random.Random(seed).choices(WORDS.split(), k=words))


def table(seed, rows):
    rng, words = random.Random(seed), WORDS.split()
    return "\n".join(f"berth_{rng.randrange(99)},{rng.choice(words)},{rng.random():.3f}" for _ in range(rows))


@pytest.mark.parametrize("dialect", AGENTS)
def test_without_fairlead_the_conversation_dies(llama, dialect):
    agent = AGENTS[dialect](llama)
    agent.say(prose(0, CONTEXT))
    with pytest.raises((anthropic.APIError, openai.APIError), match="exceeds the available context"):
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
    assert 1 <= refused <= 3
