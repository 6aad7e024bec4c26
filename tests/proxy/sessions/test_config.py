"""`check` and `convert` go by the config, as the proxy does."""

import json
from pathlib import Path

import pytest

from tests.agents.model import prose
from tests.proxy.sessions import samples
from tests.proxy.sessions.samples import SAMPLES, transcript
from tests.standin import media
from tests.standin.wire import WIRES

A = WIRES["anthropic"]
LONG = [(role, prose(200, f"{role}{n}")) for n in range(20) for role in ("user", "assistant")]


def configure(text):
    (file := Path.home() / ".config/fairlead/fairlead.toml").parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def rules(report):
    return {change["rule"] for change in report["changes"]}


@pytest.mark.parametrize("command", ["check a request", "check a session", "convert"])
def test_rules_and_limits_come_from_the_config(user, command):
    request = A.request(A.user("Look.", A.image(media.png())), A.assistant(A.call("c")), A.user("Well?"))
    file = user.save(json.dumps(request) if "request" in command else samples.claude())

    def run():
        return rules(user.convert(file, "gemini") if command == "convert" else user.report("check", file))

    before = run()
    configure("[rules]\nunanswered-call = false\n[profile]\nimages = false")

    assert "unanswered-call" in before - (after := run()) and after - before


def test_a_named_config_switches_on_a_rule_that_waits_for_a_refusal(user):
    chat = WIRES["chat"]
    file = user.save(json.dumps(chat.request(chat.user("Go."), chat.exchange("call_1", "ok"))))
    config = user.save("[rules]\nnine-character-ids = true")
    assert rules(user.report("check", file, "--config", config)) == {"nine-character-ids"}


def test_the_upstreams_host_says_whose_limits_apply(user):
    link = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
    file = user.save(json.dumps(A.request(A.user("Look.", link))))
    assert not rules(user.report("check", file))
    configure('upstream = "https://aiplatform.googleapis.com"')
    assert rules(user.report("check", file))


@pytest.mark.parametrize(
    ("config", "flags", "checked", "converted"),
    [
        ("budget_tokens = 900000", [], 900_000, 720_000),
        ('[models."claude*"]\nbudget_tokens = 3000', [], 3000, 3000),
        ('[models."claude*"]\nbudget_tokens = 3000', ["--budget-tokens", 500_000], 500_000, 500_000),
    ],
)
def test_only_the_flag_lets_a_conversion_outgrow_the_window(user, config, flags, checked, converted):
    configure(config)
    file = user.save(transcript(*LONG))
    assert user.report("check", file, *flags)["budget"] == checked
    assert user.convert(file, "claude", *flags)["budget"] == converted


def test_a_conversion_is_repaired_and_unmasked_whatever_the_proxys_mode(user):
    configure('mode = "report"\nsecrets = "mask"\nsecret_variables = ["NOT_SET"]')
    report = user.convert(user.save(SAMPLES["claude"]()), "codex")
    configure("")
    assert "unanswered-call" in rules(report) and not rules(user.report("check", report["output"]))
