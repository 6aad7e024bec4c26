"""Conversations ten times the window of a real Ollama, which cuts a long prompt and answers 200.

Opt in with TEST_LLAMA_DIR: the folder that `uv run tests/llama/prepare.py FOLDER` has filled.
"""

import subprocess

import pytest

from tests.llama.agents import AGENTS, MODEL
from tests.llama.servers import CONTEXT, FOLDER, opted_in, program, prose, running, spare_port, table

pytestmark = opted_in
MODELFILE = '''
FROM {weights}
PARAMETER temperature 0
PARAMETER num_thread 1
TEMPLATE """{{{{ range .Tools }}}}{{{{ . }}}}
{{{{ end }}}}{{{{ range .Messages }}}}<|im_start|>{{{{ .Role }}}}
{{{{ .Content }}}}{{{{ range .ToolCalls }}}}{{"name": "{{{{ .Function.Name }}}}", \
"arguments": {{{{ .Function.Arguments }}}}}}{{{{ end }}}}<|im_end|>
{{{{ end }}}}<|im_start|>assistant
"""
'''


class Ollama:
    def __init__(self, folder):
        self.url, self.log = f"http://127.0.0.1:{spare_port()}", folder / "log"
        self.env = {"HOME": str(folder), "OLLAMA_HOST": self.url, "OLLAMA_NO_CLOUD": "1", "OLLAMA_DEBUG": "1"}
        self.env["OLLAMA_CONTEXT_LENGTH"] = str(CONTEXT)

    def run(self, *words):
        subprocess.run([program("ollama"), *words], env=self.env, check=True, capture_output=True)

    @property
    def cuts(self):
        return self.log.read_text().count("truncating input")


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ollama")
    server = Ollama(folder)
    (folder / "Modelfile").write_text(MODELFILE.format(weights=FOLDER / "model.gguf"))
    with running([program("ollama"), "serve"], server.env, server.log, server.url):
        server.run("create", MODEL, "--file", folder / "Modelfile")
        yield server


def test_without_fairlead_it_cuts_in_silence(ollama):
    agent, cuts = AGENTS["chat"](ollama.url), ollama.cuts
    agent.say(prose(0, CONTEXT))
    agent.say("What was that about?")
    assert agent.ask(stream=False)[1] < 100
    assert ollama.cuts > cuts


@pytest.mark.parametrize("dialect", AGENTS)
def test_a_conversation_grows_to_ten_times_the_window_and_is_never_cut(ollama, start_proxy, dialect):
    ollama.run("stop", MODEL)
    proxy, cuts = start_proxy(upstream=ollama.url), ollama.cuts
    agent, turns, counts = AGENTS[dialect](proxy.url), 0, []
    while not turns or proxy.record(turns).tokens_in < 10 * CONTEXT:
        turns += 1
        agent.say(f"Entry {turns}: {prose(turns, 60)}")
        # Now and then a single output is larger than the whole window.
        agent.use_tool(f"call_{turns}", table(turns, 1500 if turns % 4 == 0 else 20))
        counts.append(agent.ask(stream=turns % 2 == 0)[1])
        assert len(proxy.record(turns).attempts) == 1

    print(f"{dialect}: {turns} requests, of which Ollama counted {counts}")
    assert ollama.cuts == cuts
    assert CONTEXT / 2 < max(counts) < CONTEXT


@pytest.mark.parametrize("dialect", AGENTS)
def test_the_very_first_request_is_fitted_or_told_why_it_cannot_be(ollama, start_proxy, dialect):
    ollama.run("stop", MODEL)
    proxy = start_proxy(upstream=ollama.url)
    agent = AGENTS[dialect](proxy.url)
    agent.say("Check the log.")
    agent.use_tool("call_1", prose(0, 3 * CONTEXT))
    counted = agent.ask(stream=dialect == "anthropic")[1]
    # Of a prompt that it has cut, Ollama counts a whole window.
    assert proxy.record().ladder and len(proxy.record().attempts) == 2 and counted < CONTEXT / 2

    agent.say(prose(1, 2 * CONTEXT))
    with pytest.raises(agent.bad_requests, match="OLLAMA_CONTEXT_LENGTH"):
        agent.ask(stream=False)
