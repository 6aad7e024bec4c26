"""The settings on secrets, and `fairlead check` with them."""

import codecs
import json
import subprocess
import sys

import pytest

from fairlead.proxy import repair
from fairlead.proxy.cli import main
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.routes import build_routes
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.masking.looks import secrets_among
from tests.made_up import MadeUp, private_key
from tests.proxy.masking.support import ENV, PASSWORD, TOKEN, masked, placeholders, reading_env
from tests.proxy.server.conftest import plain_environment  # noqa: F401
from tests.standin.wire import WIRES

W, LINES = WIRES["anthropic"], MadeUp(4).key_lines(96)
VALUES = (
    f'# Ours.\n\n  bowline  \nYm93bGluZQ==\nexport PIN = "open sesame" # Old.\nUNSET=\nnot_set=\n'
    f'sheet-bend  # Staging.\n"clove hitch"\nreef#knot\n{private_key(LINES)}\n'
)


def known(**settings):
    return dict(build_routes(Settings(secrets="mask", **settings)).default.policy.secret_sources.known)


@pytest.mark.parametrize(
    "saved",
    [
        VALUES.encode(),
        codecs.BOM_UTF8 + VALUES.replace("\n", "\r\n").encode(),
        VALUES.rstrip().encode("utf-16"),
    ],
    ids=["plain", "windows", "utf-16"],
)
def test_a_file_of_values_may_be_saved_in_any_way(tmp_path, saved):
    (file := tmp_path / "values").write_bytes(saved)
    assert known(secrets_file=file) == {
        b"bowline": "",
        b"Ym93bGluZQ==": "",
        b"open sesame": "PIN",
        b"sheet-bend": "",
        b"clove hitch": "",
        b"reef#knot": "",
        private_key(LINES).partition("\n-----END")[0].encode(): "",
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("bowline\nA=knot\n", "line 2 is shorter than 6"),
        ('A="bowline\n', "line 1 has a quote"),
        ("# None yet.\nA=\n", "lists no secret"),
        *(
            (f"\n{line}", "line 2 could be read in more than one way")
            for line in (
                "A: bowline",
                "A:bowline",
                "- bowline",
                "A=“bowline”",
                "A=bowline;",
                "A=${bowline}",
                "`bowline`",
                '{"A":"bowline"}',
                "[bowline]",
                "A,bowline",
                "A => bowline",
                "A=bowline B=knot",
                "A=bowline\\",
                "A=$BOWLINE",
                r'A="bowline\$1"',
                r'A="bowline\two"',
            )
        ),
    ],
)
def test_a_fault_in_the_file_is_named_and_not_quoted(tmp_path, content, cause):
    (file := tmp_path / "values").write_text(content)
    with pytest.raises(UserError, match=cause) as raised:
        known(secrets_file=file)
    assert "knot" not in str(raised.value) and "bowline" not in str(raised.value)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"secret_variables": ["NO_SUCH_VARIABLE"]}, "NO_SUCH_VARIABLE is empty or not set"),
        ({"secrets_file": "no-such-file"}, "cannot read no-such-file"),
        ({"secret_patterns": {"twice": r"(\w+)\1"}}, "secret_patterns.twice: RE2 does not take it"),
    ],
)
def test_a_bad_setting_stops_the_start(settings, cause):
    with pytest.raises(UserError, match=cause):
        known(**settings)


def test_only_the_secret_looking_variables_of_an_agent_count():
    secret = {"DB_PASSWORD": "sw0rd+fish", "GH_TOKEN": TOKEN, "STRIPE_KEY": MadeUp().letters(32)}
    plain = {
        "PWD": "/home/ada/src",
        "MAX_THINKING_TOKENS": "31999000",
        "API_KEY": "none",
        "POSTGRES_PASSWORD": "shopfront",
        "SORT_KEY": "a1B2" * 6,
    }
    assert secrets_among(secret | plain) == secret


def test_without_the_extra_only_asking_for_secrets_fails(tmp_path):
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['kingfisher_sdk', 're2', 'ahocorasick_rs']));"
        "import fairlead.proxy.runtime.process; from fairlead.proxy import repair; repair({'input': 'Hi.'});"
        "from fairlead.proxy.cli import main; sys.exit(main(sys.argv[1:]))"
    )
    words = ["serve", "--secrets", "mask", "--port", "0", "--data-dir", tmp_path]
    done = subprocess.run([sys.executable, "-c", program, *words], capture_output=True, text=True, timeout=60)
    assert done.returncode == 2 and 'pip install "fairlead[secrets]"' in done.stderr


@pytest.mark.parametrize("secrets", ["report", "mask"])
def test_check_lists_a_requests_secrets(tmp_path, capsys, monkeypatch, secrets):
    monkeypatch.setenv("FAIRLEAD_DATA_DIR", str(tmp_path))
    file, copy = tmp_path / "request.json", tmp_path / "copy.json"
    file.write_text(json.dumps(reading_env(W)))

    assert main(["check", str(file), "--secrets", secrets, "--output", str(copy)]) == 0

    report, remarks = capsys.readouterr()
    assert "github-pat" in report and TOKEN not in report
    assert ("the copy holds them" in remarks) == (secrets == "report")
    assert len(placeholders(copy.read_text())) == (2 if secrets == "mask" else 0)


def test_check_keeps_a_sessions_secrets_for_its_agent(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("FAIRLEAD_DATA_DIR", str(tmp_path))
    message = {"role": "user", "content": ENV}
    row = {"type": "user", "uuid": "u1", "parentUuid": None, "sessionId": "s1", "message": message}
    file, copy = tmp_path / "session.jsonl", tmp_path / "copy.jsonl"
    file.write_text(json.dumps(row) + "\n")

    assert main(["check", str(file), "--secrets", "mask", "--output", str(copy)]) == 0

    said = capsys.readouterr()
    assert "github-pat" in said.out and "listed and not masked" in said.err and TOKEN in copy.read_text()


def test_the_library_reports_with_no_secret_in_an_original():
    body = json.dumps(W.request(W.user(W.result("lost", f"{ENV} bowline"), "Go on."))).encode()
    result = masked(body, secrets="report", mode="enforce")
    kept = "".join(f"{change.original} {change.replacement}" for change in result.changes)
    assert result.body == repair(body).body
    assert "bowline" in kept and TOKEN not in kept and PASSWORD[:6] not in kept


def test_too_many_secrets_are_refused(monkeypatch):
    monkeypatch.setattr("fairlead.proxy.masking.masker.MAX_SECRETS", 3)
    with pytest.raises(ValueError, match="more than 3 different secrets"):
        masked(W.request(W.user(" ".join(MadeUp(seed).github() for seed in range(4)))))


def test_what_a_trim_leaves_of_a_secret_is_withheld_too():
    body = W.request(W.user(f"Use {TOKEN}"), W.exchange("c1", TOKEN * 1000))
    result = masked(body, secrets="report", mode="enforce", budget_tokens=700)
    pieces = [TOKEN[at : at + 8] for at in range(len(TOKEN) - 7)]
    (trim,) = (change for change in result.changes if change.action == "trimmed")
    assert any(piece in result.body.decode().replace(TOKEN, " ") for piece in pieces)
    assert not any(piece in trim.replacement for piece in pieces)
