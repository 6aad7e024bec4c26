import json
import re

import pytest

from tests.postgres import database_url, postgres  # noqa: F401


@pytest.fixture
def keys(fairlead, tmp_path):
    return lambda *words: fairlead("keys", *words, "--data-dir", tmp_path)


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
        "models": None,
        "overlap_until": None,
        "last_used_at": None,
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
        (["create", "ci", "--expires", "2999-01"], "may mean 2999-01-01 or 2999-01-31"),
        (["create", "ci", "--expires", "Jan 31"], "such as 90d"),
        (["create", "ci", "--expires", "2999-01-31 10:00 CST"], "such as 90d"),
        (["create", "ci", "--expires", "31/01/30"], "may mean 2030-01-31 or 2031-01-30"),
        (["block", "ci"], "SOURCE:NAME"),
        (["unblock", "corp:ada"], "is not blocked"),
        (["revoke", "corp:ada"], "keys block"),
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


@pytest.mark.usefixtures("either_database")
def test_edit_and_rotate(keys):
    old = keys("create", "ci", "--team", "search", "--route", "a", "--concurrent-streams", "4")[1].strip()
    edited = json.loads(keys("edit", "ci", "--model", "a*,b", "--clear", "route", "--json")[1])
    kept = {"team": "search", "routes": None, "models": ["a*", "b"], "concurrent_streams": 4}
    assert edited.items() >= kept.items()
    rotated = json.loads(keys("rotate", "ci", "--expires", "2999-01-01", "--json")[1])
    assert rotated.items() >= (kept | {"expires_at": "2999-01-01T00:00:00Z"}).items()
    assert rotated["key"] != old and rotated["overlap_until"]
    assert "say what to change" in keys("edit", "ci")[2]
    assert "exclude each other" in keys("edit", "ci", "--team", "a", "--clear", "team")[2]
    assert keys("revoke", old)[0] == 0
    assert "is revoked" in keys("rotate", "ci")[2] and "is revoked" in keys("edit", "ci", "--team", "a")[2]


@pytest.mark.parametrize(
    "saved",
    [
        b'name,team,routes,expires,requests_per_minute,Notes\nada,search,"a,b",2999-01-31,1200,x\nbob,,,,\n',
        b"\xef\xbb\xbfName;Team;Route;Expires;Requests per minute;\r\n"
        b'ada;search;"a; b";31.01.2999;1200,0;\r\n'
        b";;;;;\r\n bob ;;;;;\r\n",
        "Keys to make\n\nTEAM\tNAME\tROUTES\tEXPIRES_AT\tREQUESTS-PER-MINUTE\n"
        "search\tada\ta b\t1/31/2999 0:00\t1 200\n\tbob".encode("utf-16"),
        b'sep=,\rname,team,routes,expires,requests_per_minute\rada,search,a b,"Jan 31, 2999",1200\rbob',
    ],
)
def test_keys_from_a_file_as_spreadsheets_save_it(keys, tmp_path, saved):
    (file := tmp_path / "people.csv").write_bytes(saved)
    status, printed, _ = keys("create", "--from", str(file), "--team", "rest")
    assert status == 0
    assert re.fullmatch(r"name,team,key\nada,search,flk_\w{48}\nbob,rest,flk_\w{48}\n", printed)
    fields = ("name", "routes", "expires_at", "requests_per_minute")
    assert [[key[name] for name in fields] for key in json.loads(keys("list", "--json")[1])] == [
        ["ada", ["a", "b"], "2999-01-31T00:00:00Z", 1200],
        ["bob", None, None, None],
    ]
    assert keys("revoke", printed.split(",")[-1])[1].startswith("Revoked the key 'bob'")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name\nada\nci", "already a key named 'ci'"),
        ("name\nada\nada", "line 3: the name 'ada' is in the file twice"),
        ("name,team\nada,a\n,b", "line 3 has no name"),
        ("name\nada\nAda Lovelace", "line 3, name: it takes"),
        ("name,expirs\nada,90d", "no column 'expirs'. Did you mean 'expires'?"),
        ("name,team\nada,ads\nbob,Ads", "line 3: an earlier row spells the team 'Ads' as 'ads'"),
        ("name,team,Team\nada,a,b", "'team' is there twice"),
        ("name,routes\nada,a,b", "line 2: 'b' stands under no heading"),
        ("name,expires\nada,01/02/2999", "may mean 2999-01-02 or 2999-02-01"),
        ("name;concurrent_streams\nada;1.200", "in digits alone"),
        ("name,concurrent_streams\nada,4\nTotal,4", "line 3: 'Total' looks like a row of sums"),
        ("ada,search", "no column headed 'name'"),
        ("name,team\n", "no row below"),
    ],
)
def test_one_bad_row_makes_no_key(keys, tmp_path, text, cause):
    keys("create", "ci")
    (file := tmp_path / "people.csv").write_text(text)
    status, printed, complaint = keys("create", "--from", str(file))
    assert (status, printed, cause in complaint) == (2, "", True), complaint
    assert len(json.loads(keys("list", "--json")[1])) == 1


def test_a_team_that_nearly_matches_one_in_the_config_is_pointed_out(keys, tmp_path):
    (config := tmp_path / "fairlead.toml").write_text('[teams.search]\nmode = "report"')
    for team, is_near in (("serach", True), ("search", False), ("ads", False)):
        status, _, said = keys("create", f"of-{team}", "--team", team, "--config", str(config))
        assert (status, "Did you mean 'search'?" in said) == (0, is_near)
