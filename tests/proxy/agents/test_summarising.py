"""The expected answers are what the real agents did with each of the stand-in's wordings."""

import json

import pytest

from fairlead.proxy.agents import overflow_habits
from fairlead.proxy.recovery.refusal import Refusal
from tests.standin.wordings import OVERFLOW

CLAUDE = {"user-agent": "claude-cli/2.1.358 (external, sdk-cli)"}
OPENCODE = {"user-agent": "opencode/1.19.5 ai-sdk/provider-utils/4.0.46 runtime/bun/1.4.4"}
CODEX = {"user-agent": "codex_exec/0.177.3", "thread-id": "1", "session-id": "1"}
GEMINI = {"user-agent": "GeminiCLI-tui/0.72.0/gemini-3.8-flash (linux; x64; terminal)"}
UNKNOWN_TO_BOTH = {"bedrock-bytes", "tokens-per-minute"}


def summarised(headers, wording, status=None, tokens=50_000):
    error = OVERFLOW[wording](tokens, 40_000, 20_000)
    refusal = Refusal(status or error.status, json.dumps(error.payload("chat")).encode())
    habits = overflow_habits(headers)
    return habits and habits.summarises_after(refusal.status, refusal.text)


@pytest.mark.parametrize(
    ("headers", "unknown"),
    [
        (CLAUDE, UNKNOWN_TO_BOTH | {"ollama", "copilot"}),
        (OPENCODE, UNKNOWN_TO_BOTH | {"gateway", "openrouter-wrapped", "vertex-gemini"}),
        (CODEX, set(OVERFLOW)),
        (GEMINI, set(OVERFLOW)),
    ],
)
def test_each_agent_knows_its_own_wordings(headers, unknown):
    assert {wording for wording in OVERFLOW if not summarised(headers, wording)} == unknown
    assert bool(overflow_habits(headers)) == (unknown != set(OVERFLOW))


def test_only_opencode_hears_of_an_overflow_in_a_stream_or_a_server_error():
    for status in (200, 500):
        assert summarised(OPENCODE, "anthropic", status) and not summarised(CLAUDE, "anthropic", status)
    assert summarised(OPENCODE, "responses", 200)


def test_neither_summarises_when_the_output_is_what_does_not_fit():
    assert not any(summarised(headers, "anthropic", tokens=30_000) for headers in (CLAUDE, OPENCODE))
