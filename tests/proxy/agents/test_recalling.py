"""When `fairlead run` gives an agent the recall tool. tests/agents has the real agents using it."""

import json
import os
import subprocess
import tomllib
from contextlib import ExitStack

import pytest

from fairlead.proxy.agents import ClaudeCode, Codex, GeminiCli
from fairlead.proxy.agents.agent import Launch, NoRecall, Redirect
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.running.wiring import offer_recall

TRUSTED = {"GEMINI_CLI_TRUST_WORKSPACE": "true"}


@pytest.fixture
def offer(user):
    """The launch with recall, and the reasons that were given for leaving it off."""

    def offer(kind, *arguments, during=lambda _: None, settings=None, **variables):
        agent, causes = user.survey(kind, *arguments, **variables), []
        settings = Settings(data_dir=user.home / "data", **settings or {})
        launch = Launch(list(arguments), {})
        with ExitStack() as cleanup:
            try:
                offer_recall(agent, launch, settings, user.home / 'a "ticket" 🎫', cleanup)
            except NoRecall as cause:
                causes.append(str(cause))
            during(launch)
        return launch.arguments, causes

    return offer


@pytest.mark.parametrize(
    ("kind", "arguments", "more", "cause"),
    [
        (ClaudeCode, ["--strict-mcp-config"], {}, "restrict"),
        (ClaudeCode, ["--resume", "unknown"], {"ENABLE_TOOL_SEARCH": "auto"}, "void its reasoning"),
        (ClaudeCode, ["-r", "unknown", "--tools", "Read"], {}, "void its reasoning"),
        (ClaudeCode, [], {"settings": {"keep_originals": False}}, "keeps no originals"),
        (Codex, [], {"settings": {"mode": "report"}}, "report mode"),
        (GeminiCli, [], {}, "does not trust"),
        (GeminiCli, ["-e", "own"], TRUSTED, "restricted"),
    ],
)
def test_it_is_left_off_with_the_reason(offer, kind, arguments, more, cause):
    launched, (given,) = offer(kind, *arguments, **more)
    assert launched == arguments and cause in given


def test_a_command_that_holds_no_conversation_is_left_alone(offer):
    for kind in (ClaudeCode, GeminiCli):
        assert offer(kind, "mcp", "list") == (["mcp", "list"], [])


def test_a_session_that_had_the_tool_keeps_it(offer, user):
    folder = ".claude/projects/" + "".join(c if c.isalnum() else "-" for c in str(user.project))
    os.utime(user.write(f"{folder}/older.jsonl", ""), (0, 0))
    plain = {"ENABLE_TOOL_SEARCH": "false"}
    assert offer(ClaudeCode, "-c", **plain)[1]

    offer(ClaudeCode, during=lambda _: os.utime(user.write(f"{folder}/newer.jsonl", ""), (2e9, 2e9)), **plain)

    assert not offer(ClaudeCode, "-c", **plain)[1] and offer(ClaudeCode, "-r", "older", **plain)[1]


def test_codex_reads_any_path_as_it_is(offer, user):
    arguments, _ = offer(Codex, "exec", "-c", "a=1", "Hello.")
    assert arguments[:3] == ["exec", "-c", "a=1"] and arguments[-1] == "Hello."
    server = tomllib.loads("\n".join(arguments[4:-1:2]))["mcp_servers"]["fairlead-run"]
    assert server["args"][-1] == str(user.home / 'a "ticket" 🎫')


def test_the_extension_offers_nothing_to_a_gemini_session_outside_the_run(offer, user):
    def start_its_server(_):
        (file,) = user.home.glob(".gemini/extensions/*/*.json")
        server = json.loads(file.read_text())["mcpServers"]["fairlead-run"]
        asked = b'{"id": 1, "method": "tools/list"}'
        done = subprocess.run([server["command"], *server["args"]], input=asked, capture_output=True)
        assert json.loads(done.stdout)["result"] == {"tools": []}

    offer(GeminiCli, during=start_its_server, **TRUSTED)

    assert not list(user.home.glob(".gemini/extensions/*"))


@pytest.mark.parametrize(
    ("help", "arguments", "count"),
    [
        ("--no-daemon", [], 1),
        ("--no-daemon", ["resume", "--no-daemon"], 1),
        ("--no-daemon", ["exec"], 0),
        ("", [], 0),
    ],
)
def test_codex_is_told_to_do_without_its_daemon_if_it_has_one(user, help, arguments, count):
    (program := user.write("bin/codex", f"#!/bin/sh\necho {help}")).chmod(0o755)
    agent = Codex(str(program), arguments, user.env, user.project)
    assert agent.launch(Redirect({"openai_base_url": "x"}, user.home)).arguments.count("--no-daemon") == count


def test_a_session_is_found_in_a_folder_with_an_emoji_in_its_name(offer, user):
    (project := user.project / "knots 🪢").mkdir()
    # JavaScript counts the emoji as two characters.
    folder = "".join(c if c.isalnum() else "-" for c in str(user.project)) + "-knots---"
    user.write(f".claude/projects/{folder}/older.jsonl", "")
    user.project = project

    assert "void its reasoning" in offer(ClaudeCode, "-c", ENABLE_TOOL_SEARCH="false")[1][0]
