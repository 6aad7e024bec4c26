import json
import re

import pytest

from fairlead.proxy.cli import main
from tests.postgres import database_url, postgres  # noqa: F401


@pytest.fixture
def keys(tmp_path, capsys):
    def keys(*words):
        try:
            status = main(["keys", *words, "--data-dir", str(tmp_path)])
        except SystemExit as usage:
            status = usage.code
        return status, *capsys.readouterr()

    return keys


@pytest.mark.usefixtures("either_database")
def test_create_list_revoke(keys):
    options = "--team search --route a,b --route a --expires 2999-01-31T10:00+02:00 --concurrent-streams 4"
    status, secret, _ = keys("create", "ci", *options.split())
    assert status == 0
    assert re.fullmatch(r"flk_[0-9a-f]{48}\n", secret)
    other = json.loads(keys("create", "ada@example.com", "--json")[1])["key"]
    assert "already a key named 'ci'" in keys("create", "ci")[2]

    assert keys("revoke", other)[0] == keys("revoke", "ada@example.com")[0] == 0
    first, second = json.loads(listed := keys("list", "--json")[1])
    assert first | {"created_at": None} == {
        "name": "ci",
        "team": "search",
        "routes": ["a", "b"],
        "requests_per_minute": None,
        "concurrent_streams": 4,
        "created_at": None,
        "expires_at": "2999-01-31T08:00:00Z",
        "revoked_at": None,
        "state": "active",
    }
    assert (second["routes"], second["state"]) == (None, "revoked")
    assert re.search(r"ci +search +a,b +- +4 .* active", table := keys("list")[1])
    assert secret.strip() not in listed + table
    assert keys("create", "ada@example.com")[0] == 2


@pytest.fixture
def either_database(database_url, monkeypatch):  # noqa: F811
    monkeypatch.setenv("FAIRLEAD_DATABASE_URL", database_url or "")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["create", "two words"], "letters, digits"),
        (["create", "ci\n"], "letters, digits"),
        (["create", "anonymous"], "another caller's"),
        (["create", "0123456789abcdef"], "another caller's"),
        (["create", "ci", "--team", "=1+1"], "letters, digits"),
        (["create", "ci", "--expires", "2001-01-01"], "not in the future"),
        (["create", "ci", "--expires", "soon"], "such as 90d"),
        (["create", "ci", "--expires", "9" * 30 + "d"], "such as 90d"),
        (["create", "ci", "--requests-per-minute", "-1"], "whole number"),
        (["create", "ci", "--route", ""], "no route named ''"),
        (["revoke", "nobody"], "no key named 'nobody'"),
        (["revoke", "flk_" + "0" * 48], "not one of the keys"),
    ],
)
def test_bad_input_names_its_cause_and_makes_no_key(keys, words, cause):
    status, printed, complaint = keys(*words)
    assert (status, printed, cause in complaint) == (2, "", True)
    assert keys("list", "--json")[1] == "[]\n"


def test_a_mistyped_route_is_caught(keys, tmp_path):
    (config := tmp_path / "fairlead.toml").write_text('[routes.claude]\nupstream = "http://127.0.0.1:1"\n')
    assert "Did you mean 'claude'?" in keys("create", "ci", "--route", "cluade", "--config", str(config))[2]
