"""A scripted model that works through a long job, and writes a summary when the agent asks for one."""

import random

from fairlead.sanitizers.apis.api import LEAST_OUTPUT
from tests.standin import Reply

DONE = "The job is done."
SUMMARY = "Summary: the files so far were about rigging."
_WORDS = "rope sail mast keel deck helm knot wind tide hull line boom spar reef port stern bow oar"


def prose(tokens, seed):
    """Never the same twice, since agents stop a model that repeats itself.

    It has no spaces, at which the stand-in would cut its stream into thousands of events.
    """
    dice = random.Random(seed)
    return "\n".join("\t".join(dice.choices(_WORDS.split(), k=16)) for _ in range(tokens // 20))


def is_a_probe(attempt):
    """Recovery discards the reply to a probe, so that must not move a script on."""
    body = attempt.body
    config = body.get("generationConfig", {})
    limit = body.get("max_tokens") or body.get("max_output_tokens") or config.get("maxOutputTokens")
    return limit == LEAST_OUTPUT + body.get("thinking", {}).get("budget_tokens", 0)


class Worker:
    """Each step thinks, says something and reads a file."""

    def __init__(self, agent, steps, says=20, reads=20):
        self.agent, self.left, self.says, self.reads = agent, steps, says, reads
        self.summarised = []
        agent.provider.respond = self

    def __call__(self, attempt):
        if is_a_probe(attempt):
            return Reply("OK")
        if self.agent.wants_summary(attempt):
            self.summarised.append(attempt)
            return Reply(f"<summary>\n## Objective\n{SUMMARY}</summary>")
        if not self.left:
            return Reply(DONE)
        self.left -= 1
        file = self.agent.file(f"part{self.left}.txt", prose(self.reads, f"file {self.left}"))
        return Reply(prose(self.says, self.left), [self.agent.read(file)], thinking=f"{self.left} to go")
