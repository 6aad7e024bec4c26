"""The recall tool under a plain `fairlead run`."""

import json
import re
import sys

from tests.agents.model import DONE, Worker, is_a_probe
from tests.standin import Reply

SECRET = "The locker opens with 4711."
# A server of the user's own, which even has our name.
OWN_SERVER = {"command": sys.executable, "args": ["-m", "fairlead.proxy.cli", "mcp"]}


class Forgetful(Worker):
    """Says the secret, works until that turn is dropped, and then recalls it."""

    def __init__(self, agent):
        super().__init__(agent, steps=12, says=3500)
        self.said, self.plan = False, None

    def __call__(self, attempt):
        if is_a_probe(attempt):
            return super().__call__(attempt)
        if self.plan is None and self.said and SECRET not in attempt.seen.text:
            refs = re.findall(r"\[fairlead: earlier [^\]]*ref ([0-9a-f]{12})", attempt.seen.said("user"))
            self.plan = self.agent.recall({"ref": refs[0]})
        if self.plan is not None:
            return Reply(calls=[self.plan.pop(0)]) if self.plan else Reply(DONE)
        reply = super().__call__(attempt)
        if not self.said:
            self.said = True
            return Reply(f"{SECRET}\n{reply.text}", reply.calls)
        return reply


def test_a_model_recalls_a_dropped_turn_and_the_users_own_server_stays(agent, provider):
    provider.set(window=34_000)
    agent.add_server("fairlead", OWN_SERVER)
    model = Forgetful(agent)

    run = agent.through("Describe every part.", options=["--on-overflow", "shrink"])

    assert run.status == 0 and model.plan == [] and "no recall tool" not in run.stderr, run
    assert SECRET in provider.seen.results[-1] and "the assistant said" in provider.seen.results[-1]
    assert re.search(r"fairlead[_.]+view_image", provider.accepted[-1].raw.decode())
    assert not list(agent.home.glob(".gemini/extensions/*"))


def offered(provider):
    return bool(re.search(r"fairlead.run_+recall", provider.accepted[-1].raw.decode()))


def thinks(provider):
    provider.set(bound_thinking=True)
    provider.respond = lambda attempt: Reply(DONE, thinking=f"Thought {len(provider.attempts)}.")


def test_claude_code_gains_the_tool_on_resume_and_keeps_its_reasoning(claude, provider):
    thinks(provider)
    claude.through("Hello.", options=["--no-recall"])
    assert not offered(provider)

    run = claude.through("Go on.", resume=True)

    assert offered(provider) and len(provider.seen.reasoning) == 1 and not provider.refused, run


def resumes_as_it_began(agent, provider):
    thinks(provider)
    for begin, had_it in ((agent.direct, False), (agent.through, True)):
        begin("Hello.")
        tools = provider.accepted[-1].body["tools"]

        run = agent.through("Go on.", resume=True)

        assert provider.accepted[-1].body["tools"] == tools and offered(provider) == had_it, run
        assert len(provider.seen.reasoning) == 1 and not provider.refused
        assert ("would void its reasoning" in run.stderr) != had_it


def test_without_tool_search_claude_code_resumes_with_the_tools_that_it_had(claude, provider):
    claude.env["ENABLE_TOOL_SEARCH"] = "false"
    resumes_as_it_began(claude, provider)


def test_opencode_resumes_with_the_tools_that_it_had(opencode, provider):
    resumes_as_it_began(opencode, provider)


def test_a_subscription_recalls_beside_the_users_own_options(claude, provider):
    del claude.env["ANTHROPIC_API_KEY"]
    claude.env["CLAUDE_CODE_OAUTH_TOKEN"] = "sk-ant-oat01-made-up"
    Forgetful(claude)
    own = "--mcp-config", json.dumps({"mcpServers": {"own": OWN_SERVER}}), "--permission-mode", "dontAsk"

    run = claude.through("Describe every part.", *own, options=["--budget-tokens", "28000"])

    assert SECRET in provider.seen.results[-1], run
    assert b"mcp__own__view_image" in provider.accepted[0].raw


def test_opencode_does_not_ask_even_if_it_asks_about_every_other_tool(opencode, provider):
    opencode.env["OPENCODE_CONFIG_CONTENT"] = json.dumps({"permission": "ask"})
    provider.script(
        Reply(calls=opencode.recall({"ref": "?"})), Reply(calls=[opencode.read(opencode.file("a", "b"))])
    )

    run = opencode.through("Hello.")

    assert "Give a query" in provider.seen.results[0] and "auto-rejecting" in run.stderr + run.stdout, run


def test_the_users_own_policies_still_hold_in_gemini(gemini, provider):
    rule = '[[rule]]\ntoolName = "glob"\ndecision = "deny"\npriority = 100\n'
    gemini.write(".gemini/policies/own.toml", rule)

    run = gemini.through("Hello.")

    tools = [each["name"] for each in provider.accepted[-1].body["tools"][0]["functionDeclarations"]]
    assert offered(provider) and "read_file" in tools and "glob" not in tools, run


def test_a_question_survives_beside_its_answer_and_the_model_is_told_of_recall(agent, provider):
    question, answer = "Plan A keeps the backups, and plan B deletes them. Which?", "Go with B"
    options = ["--budget-tokens", "30000"]
    worker = Worker(agent, steps=3, says=2500)
    provider.respond = lambda attempt: worker(attempt) if worker.left else Reply(question)
    agent.through("Tidy up.", options=options)
    Worker(agent, steps=10, says=2500)

    run = agent.through(answer, resume=True, options=options)

    seen = provider.seen
    assert run.status == 0 and not provider.refused and len(seen.calls) < 10, run
    assert question in seen.said("assistant")
    between = seen.text[seen.text.index(question) : seen.text.index(answer)]
    assert "[fairlead:" not in between and "files that were" not in seen.text.partition(answer)[2]
    assert re.search(r"call the tool \S*fairlead.run_+recall with", seen.text)
