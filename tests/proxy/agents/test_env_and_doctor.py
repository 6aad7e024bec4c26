import asyncio
import json
import socket
import tomllib

import pytest

from fairlead.proxy import doctor
from fairlead.proxy.audit.reading.latest import latest_records
from fairlead.sanitizers.media.jobs import NO_DECODER
from tests.serving import wait_for
from tests.standin import Refusal
from tests.standin.client import post
from tests.standin.wire import WIRES


@pytest.fixture
def unheard():
    """A port of ours on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def findings(output, subject):
    return [line for line in output.replace("\n ", " ").splitlines() if line.split()[1] == subject]


def test_env_is_safe_for_a_shell_to_evaluate(fairlead, user):
    url = "http://gateway.example/a b;$(touch x)'"
    _, text, _ = fairlead("env", "claude", "--url", url)

    shell = user.execute("/bin/sh", "-c", text + '\nprintf %s "$ANTHROPIC_BASE_URL"')

    assert shell.stdout == url and not (user.project / "x").exists()


def test_env_follows_the_config_and_prints_each_agents_own_format(fairlead, user):
    config = "--config", user.write("fairlead.toml", 'host = "0.0.0.0"\nport = 9000')
    url = "http://127.0.0.1:9000/v1"

    assert tomllib.loads(fairlead("env", "codex", *config)[1]) == {"openai_base_url": url}
    opencode = json.loads(fairlead("env", "opencode", *config)[1].split("\n", 1)[1])
    assert opencode == {"provider": {"anthropic": {"options": {"baseURL": url}}}}
    assert f"export OPENAI_BASE_URL={url}\n" in fairlead("env", "sdk", *config)[1]
    assert "selectedType" in fairlead("env", "gemini", *config)[1]


def test_env_warns_of_the_url_that_it_would_replace(fairlead, user):
    user.write(".claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": "https://me:hunter2@gw.example"}})

    _, text, warning = fairlead("env", "claude")

    assert "settings.json sets ANTHROPIC_BASE_URL" in text
    assert "https://gw.example" in warning and "--upstream" in warning and "hunter2" not in warning


def test_env_does_not_warn_of_a_url_that_is_the_proxys_upstream(fairlead, user):
    user.env |= {"ANTHROPIC_BASE_URL": "https://gw.example", "FAIRLEAD_UPSTREAM": "https://gw.example/v1"}
    assert fairlead("env", "claude")[2] == ""


@pytest.mark.parametrize("url", ["localhost:8787", "http://a:port", "http://a/\nb"])
def test_env_refuses_a_bad_url(fairlead, url):
    status, text, error = fairlead("env", "claude", "--url", url)

    assert (status, text) == (2, "") and "--url" in error


def test_doctor_passes_a_sound_setup(fairlead, user, provider, proxy):
    user.install("claude")
    user.env |= {"ANTHROPIC_BASE_URL": proxy.url, "ANTHROPIC_API_KEY": "made-up"}

    status, output, _ = fairlead("doctor", "--upstream", provider.url, "--port", proxy.url.rpartition(":")[2])

    assert status == 0 and all(line.startswith("ok") for line in output.splitlines()), output
    assert "Fairlead is running" in output and "where Fairlead answers" in findings(output, "claude")[0]
    # A server on loopback is also asked for its models' windows.
    assert [attempt.method for attempt in provider.attempts if attempt.method != "GET"] == ["HEAD"]
    assert not any("made-up" in str(attempt.headers) for attempt in provider.attempts)


def test_doctor_says_how_to_fix_each_fault(fairlead, user, provider, unheard):
    for name in ("claude", "codex", "gemini"):
        user.install(name)
    user.env["ANTHROPIC_BASE_URL"] = dead = f"http://127.0.0.1:{unheard}"
    user.write(".codex/config.toml", f'openai_base_url = "{provider.url}/v1"')
    taken, file = provider.url.rpartition(":")[2], user.write("file", "")

    status, output, _ = fairlead("doctor", "--upstream", dead, "--port", taken, "--data-dir", file / "data")

    assert status == 1
    for subject, level, words in [
        ("data", "FAIL", "Not a directory"),
        ("port", "FAIL", "already in use"),
        ("upstream", "FAIL", "connection refused"),
        ("claude", "FAIL", f"fairlead serve --port {unheard}"),
        ("codex", "note", "not Fairlead"),
        ("gemini", "note", "fairlead run gemini"),
    ]:
        (finding,) = findings(output, subject)
        assert finding.startswith(level) and words in finding and "Fix: " in finding


def test_doctor_goes_on_past_a_bad_config(fairlead, user):
    status, output, _ = fairlead("doctor", "--offline", "--config", user.write("f.toml", "prot = 1"))

    assert status == 1 and "'port'" in findings(output, "config")[0] and findings(output, "media")


def test_doctor_names_a_media_library_that_does_not_work(fairlead, monkeypatch):
    monkeypatch.setattr(type(doctor.default_engine().converter()), "inspect_pdf", lambda *_: NO_DECODER)

    status, output, _ = fairlead("doctor", "--offline", "--port", "0")

    assert status == 1 and "--force-reinstall 'pypdfium2'" in findings(output, "media")[0]


def test_doctor_flags_a_data_folder_that_others_may_enter(tmp_path):
    (folder := tmp_path / "my data").mkdir()
    folder.chmod(0o755)

    finding = doctor.check_data_dir(folder)

    assert (finding.level, finding.fix) == ("FAIL", f"chmod 700 '{folder}'") and "0755" in finding.text
    assert doctor.check_data_dir(folder / "not made yet").level == "ok"
    folder.chmod(0o700)
    assert doctor.check_data_dir(folder).level == "ok"


async def test_doctor_says_that_apis_are_not_translated_until_one_is_served(fairlead, proxy, provider):
    wire, database = WIRES["anthropic"], proxy.services.audit.database
    words = "doctor", "--offline", "--port", "0", "--data-dir", proxy.services.settings.data_dir
    provider.respond = lambda _: Refusal("Not Found", 404, body={"detail": "Not Found"})
    found = []
    for count in (1, 2):
        await post(proxy.url, wire, wire.request(wire.user("Hello.")))
        provider.reset()
        await asyncio.to_thread(wait_for, lambda n=count: len(latest_records(database)) == n, "the record")
        found.append(findings((await asyncio.to_thread(fairlead, *words))[1], "api"))

    (finding,), none = found
    assert "does not translate" in finding and "Messages API" in finding and "LiteLLM" in finding and not none
