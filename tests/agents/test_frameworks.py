"""`fairlead run -- COMMAND` with agent frameworks. These need no Node.js, so they always run."""

import sys
from pathlib import Path

import pytest

from tests.agents.home import Home
from tests.agents.model import DONE
from tests.standin import Call, Reply, media

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture
def user(tmp_path, provider, dead_end):
    user = Home(tmp_path)
    user.env |= {
        "ANTHROPIC_BASE_URL": provider.url,
        "OPENAI_BASE_URL": f"{provider.url}/v1",
        "ANTHROPIC_API_KEY": "made-up",
        "OPENAI_API_KEY": "made-up",
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
        "HTTPS_PROXY": dead_end,
    }
    return user


def test_pydantic_ai(user, provider):
    (shot := user.project / "shot").write_bytes(media.jpeg())
    provider.script(Reply(calls=[Call("screenshot")]), Reply(DONE))

    run = user.fairlead("run", "--", sys.executable, PROGRAMS / "with_pydantic_ai.py", shot)

    assert (run.status, run.stdout.strip()) == (0, DONE), run
    assert provider.seen.images == [media.jpeg()]
    assert len(provider.refused) == 1, "a host that Fairlead does not know is asked first"
    assert [change["rule"] for change in run.changes] == ["media-label"]


def test_the_openai_agents_sdk(user, provider):
    provider.script(Reply(calls=[Call("tide", {"port": "Brest"})], thinking="Again."), Reply(DONE))

    run = user.fairlead("run", "--", sys.executable, PROGRAMS / "with_openai_agents.py")

    assert (run.status, run.stdout.strip()) == (0, DONE), run
    assert provider.seen.results[-1] == "High water at Brest is at noon."
    assert len(provider.refused) == 2, "a host that Fairlead does not know is asked first, and then retested"
    assert [change["rule"] for change in run.changes] == ["unanswered-call"]
