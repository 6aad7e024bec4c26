"""Uses an installed Fairlead as a newcomer would, in a throwaway home. `.ci/installed` runs it.

Usage: python -m tests.installed plain|secrets FOLDER, where FOLDER/venv has Fairlead and nothing else.
"""

import contextlib
import json
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

from tests.agents.home import QUICK_START, Home
from tests.standin import Provider, Reply

EXAMPLE = Path(__file__).parents[1] / "examples/broken-request.json"
# It sends its standard input as an SDK would, and prints the reply.
AGENT = """
import os, sys, urllib.request
url, headers = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", {"x-api-key": "sk-ant-made-up"}
print(urllib.request.urlopen(urllib.request.Request(url, sys.stdin.buffer.read(), headers)).read().decode())
"""
TOKEN = "Zq8vN2xLr5Tb7Kd4Wm9Hs3Yc"


class Newcomer(Home):
    def __init__(self, folder):
        super().__init__(folder)
        self.env = {name: value for name, value in self.env.items() if name not in QUICK_START}
        self.command = folder / "venv/bin/fairlead"

    def fairlead(self, *words, **variables):
        return self.execute(self.command, *words, **variables)


def succeed(user, *words, **more):
    done = user.fairlead(*words, **more)
    assert done.status == 0, (words, done)
    return done.stdout


def through_run(user, provider, turns, *flags, **variables):
    messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(turns)]
    body = json.dumps({"model": "claude-sonnet-4-5", "max_tokens": 100, "messages": messages})
    words = "run", "--upstream", provider.url, *flags, "--", sys.executable, "-c", AGENT
    return user.fairlead(*words, input=body, **variables)


@contextlib.contextmanager
def address_printed_by(user, *words):
    """Runs a command that serves until it is stopped."""
    with subprocess.Popen([user.command, *words], env=user.env, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(found[0] for line in server.stdout if (found := re.search(r'http://[^\s"]+', line)))
        finally:
            server.terminate()
            server.communicate()


def browse(url):
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
    return urllib.request.build_opener(*handlers).open(url, timeout=30).read().decode()


def plain(user, provider):
    assert succeed(user, "--version").startswith("fairlead ")
    assert "doctor" in succeed(user, "completion", "bash")
    assert "3 changes" in succeed(user, "check", EXAMPLE)

    user.write(".config/fairlead/fairlead.toml", "budget_tokens = 3000")
    run = through_run(user, provider, [f"Turn {n}. " + "word " * 300 for n in range(41)])
    assert run.status == 0 and provider.seen.tokens < 4000 and "audit open" in run.stderr, run
    assert "tokens" in succeed(user, "status")
    with address_printed_by(user, "audit", "open", "--no-browser") as link:
        assert "drop-" in browse(link)
    with address_printed_by(user, "serve", "--port", "0") as origin:
        assert "ready" in browse(f"{origin}/readyz")

    rows = [
        {
            "type": "user",
            "uuid": "a",
            "parentUuid": None,
            "message": {"role": "user", "content": "Tie a bowline."},
        },
        {
            "type": "assistant",
            "uuid": "b",
            "parentUuid": "a",
            "message": {"role": "assistant", "content": "Done."},
        },
    ]
    session = user.write(
        "session.jsonl", "".join(json.dumps(row | {"sessionId": "s"}) + "\n" for row in rows)
    )
    assert "codex resume" in succeed(user, "convert", session, "--to", "codex")
    (rollout,) = user.home.glob(".codex/sessions/**/*.jsonl")
    assert "Tie a bowline." in rollout.read_text()
    replayed = json.loads(succeed(user, "replay", session, "--budget-tokens", "64000", "--json"))
    assert [(row["budget"], row["bill"]) for row in replayed["budgets"]] == [(64_000, 1)]

    run = through_run(user, provider, ["Hello."], "--secrets", "mask")
    assert run.status == 2 and "[secrets]" in run.stderr, run


def secrets(user, provider):
    provider.respond = lambda attempt: Reply(attempt.seen.text)

    run = through_run(user, provider, [f"Log in with {TOKEN} now."], "--secrets", "mask", DEPLOY_TOKEN=TOKEN)

    assert run.status == 0 and TOKEN in run.stdout, run
    assert "Log in with" in provider.seen.text and TOKEN not in provider.seen.text


if __name__ == "__main__":
    with Provider() as stand_in:
        {"plain": plain, "secrets": secrets}[sys.argv[1]](Newcomer(Path(sys.argv[2]).absolute()), stand_in)
