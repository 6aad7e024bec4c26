import io
import json
import socket
from pathlib import Path

import pytest

from fairlead.proxy.cli import COMMANDS
from tests.proxy.server.samples import long_history

EXAMPLES = Path(__file__).parents[3] / "examples"
EXAMPLE = EXAMPLES / "broken-request.json"


@pytest.fixture
def saved(tmp_path):
    def saved(data):
        (file := tmp_path / "request.json").write_bytes(data)
        return file

    return saved


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(fairlead, command):
    status, out, _ = fairlead(command, "--help")
    assert (status, out.startswith(f"usage: fairlead {command}")) == (0, True)


def test_mistyped_command(fairlead):
    status, _, err = fairlead("srve")
    assert (status, "Did you mean 'serve'?" in err) == (2, True)


def test_check_shows_the_examples_repairs(fairlead):
    status, out, _ = fairlead("check", EXAMPLE)
    assert status == 0
    assert "anthropic request, claude-sonnet-4-5" in out
    assert any(line.startswith("messages.0.content.1 ") and "repaired" in line for line in out.splitlines())


def test_repaired_copy_needs_nothing_more(fairlead, tmp_path):
    _, out, _ = fairlead("check", EXAMPLE, "--json", "--output", tmp_path / "out.json")
    assert {"repaired", "inserted"} <= {change["action"] for change in json.loads(out)["changes"]}
    assert json.loads((tmp_path / "out.json").read_text())["messages"][0]["content"][1]["type"] == "image"
    assert "Nothing to repair." in fairlead("check", tmp_path / "out.json")[1]


def test_check_as_a_filter(fairlead, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(EXAMPLE.read_bytes())))
    _, out, err = fairlead("check", "-", "--output", "-")
    assert json.loads(out)["messages"][0]["content"][1]["type"] == "image"
    assert "messages.0.content.1" in err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_check_reads_files_as_people_save_them(fairlead, saved, encoding):
    file = saved(EXAMPLE.read_text().replace("\n", "\r\n").encode(encoding))
    changes = [json.loads(fairlead("check", path, "--json")[1])["changes"] for path in (file, EXAMPLE)]
    assert changes[0] == changes[1] != []


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b'{\r\n  "messages": [oops]\r\n}', "line 2, column 16: not valid JSON"),
        ('{\n"é": "open'.encode("utf-16"), "line 2, column 6: not valid JSON (unterminated string)"),
        (b'{\n"a": "caf\xe9"}', "line 2, column 10: byte 0xe9"),
        (b'{"a": "\\"NaN",\n"messages": [NaN]}', "line 2, column 14: not valid JSON"),
        (b" \n", "the file is empty"),
        (b'{"model": "m"}', "request.json: "),
        (b"[" * 100_000, "request.json: "),
    ],
    ids=range(7),
)
def test_bad_file_gets_a_message(fairlead, saved, data, words):
    status, out, err = fairlead("check", saved(data))
    assert (status, out) == (2, "")
    assert words in err


def test_check_shrinks_to_a_budget(fairlead, saved):
    file = saved(long_history("chat"))
    report = json.loads(fairlead("check", file, "--dialect", "chat", "--budget-tokens", 5000, "--json")[1])
    assert report["ladder"]["tokens_after"] <= 5000 < report["ladder"]["tokens_before"]
    assert "for a budget of 5,000" in fairlead("check", file, "--budget-tokens", 5000)[1]


def test_unfittable_request_exits_with_1(fairlead):
    status, _, err = fairlead("check", EXAMPLE, "--budget-tokens", 1)
    assert (status, "cannot be made to fit" in err) == (1, True)


def test_check_never_overwrites_its_input(fairlead, saved):
    file = saved(EXAMPLE.read_bytes())
    assert fairlead("check", file, "--output", file.parent / "." / file.name)[0] == 2
    assert file.read_bytes() == EXAMPLE.read_bytes()


def test_request_cannot_drive_the_terminal(fairlead, saved):
    _, out, _ = fairlead("check", saved(EXAMPLE.read_bytes().replace(b"sonnet", b"\\u001b[2J")))
    assert "\x1b" not in out
    assert "\\x1b[2J" in out


def test_config_check(fairlead, tmp_path):
    status, out, _ = fairlead("config", "check", EXAMPLES / "fairlead.toml")
    assert (status, "http://127.0.0.1:8080/v1  (budget 28,000 tokens)" in out) == (0, True)
    (tmp_path / "f.toml").write_text('ca_bundle = "f.toml"')
    status, _, err = fairlead("config", "check", tmp_path / "f.toml")
    assert (status, "no PEM certificate" in err) == (2, True)


def test_config_schema(fairlead):
    assert "budget_tokens" in json.loads(fairlead("config", "schema")[1])["properties"]


def test_port_in_use(fairlead, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, _, err = fairlead("serve", "--port", taken.getsockname()[1], "--data-dir", tmp_path)
    assert (status, "address already in use" in err, "--port" in err) == (2, True, True)


def test_doctor_tries_no_provider_that_the_config_refuses(fairlead, provider, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:1")  # Nothing can leave this machine.
    (config := tmp_path / "f.toml").write_text(f'default_route = false\nroutes.r.upstream = "{provider.url}"')

    _, out, _ = fairlead("doctor", "--config", config, "--port", 0, "--data-dir", tmp_path / "data")

    assert [line.split()[:3] for line in out.splitlines() if " upstream " in line] == [
        ["ok", "upstream", provider.url]
    ]
