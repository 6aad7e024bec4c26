"""The config file in the user's folder, and `fairlead config show`."""

import json
import signal
from pathlib import Path

import pytest

from fairlead.proxy.config.settings import Settings
from tests.serving import wait_for

EXAMPLE = Path(__file__).parents[3] / "examples/broken-request.json"


@pytest.fixture
def own(tmp_path, monkeypatch):
    """The user's file, which does not exist yet."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "share"))
    (tmp_path / "config/fairlead").mkdir(parents=True)
    return tmp_path / "config/fairlead/fairlead.toml"


@pytest.fixture
def shown(fairlead):
    def shown(*flags):
        report = json.loads(fairlead("config", "show", "--json", *flags)[1])
        return {setting["key"]: (setting["value"], setting["source"]) for setting in report["settings"]}

    return shown


def test_commands_read_it_when_no_file_is_named(fairlead, own):
    own.write_text('port = 9123\nbudget_tokens = 1\ndata_dir = "store"')

    assert "127.0.0.1:9123" in fairlead("env", "sdk")[1]
    assert "cannot be made to fit" in fairlead("check", EXAMPLE)[2]
    assert fairlead("config", "check")[1].startswith(f"{own} is valid")
    assert fairlead("keys", "create", "ada")[0] == 0 and (own.parent / "store/fairlead.db").exists()


def test_status_follows_it_to_the_store(fairlead, own, monkeypatch):
    monkeypatch.setattr("sys.stdin", None)
    own.write_text('data_dir = "."')
    own.with_name("fairlead.db").write_text("not a database, but long enough to be read as one")

    assert "file is not a database" in fairlead("status")[2]


def test_a_named_file_takes_its_place(shown, own, tmp_path, monkeypatch):
    own.write_text("port = 1\nworkers = 2")
    (tmp_path / "a.toml").write_text("port = 2")
    (tmp_path / "b.toml").write_text("port = 3")

    monkeypatch.setenv("FAIRLEAD_CONFIG", str(tmp_path / "a.toml"))
    assert (shown()["port"], shown()["workers"]) == ((2, "file"), (1, "default"))
    assert shown("--config", tmp_path / "b.toml")["port"] == (3, "file")


def test_variable_may_name_the_file(shown, tmp_path, monkeypatch):
    (tmp_path / "f.toml").write_text("port = 5")
    monkeypatch.setenv("FAIRLEAD_CONFIG", str(tmp_path / "f.toml"))
    assert shown()["port"] == (5, "file")


def test_a_broken_one_is_named_and_never_skipped(fairlead, own):
    own.symlink_to(own.with_name("moved"))
    assert f"cannot read {own}" in fairlead("config", "show")[2]
    own.write_text("prot = 1")
    assert f"{own}: prot: unknown key" in fairlead("env", "sdk")[2]


def test_a_user_without_a_home_has_none(fairlead, monkeypatch, tmp_path):
    def nobody(uid):
        raise KeyError(uid)

    monkeypatch.delenv("XDG_CONFIG_HOME")
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setattr("pwd.getpwuid", nobody)

    assert fairlead("config", "show", "--data-dir", tmp_path)[1].startswith("There is no config file")


def test_a_reload_does_not_take_it_half_written(serve, own):
    own.write_text('mode = "lossless"')
    served = serve()

    own.write_text("")
    served.process.send_signal(signal.SIGHUP)

    wait_for(lambda: served.events("config_not_reloaded"), "the refusal")


def test_the_service_is_not_tied_to_it(fairlead, own, tmp_path):
    own.write_text("port = 9123")
    (tmp_path / "other.toml").write_text("port = 9124")

    assert "--config" not in fairlead("service", "install", "--print")[1]
    assert "other.toml" in fairlead("service", "install", "--print", "--config", tmp_path / "other.toml")[1]


def test_the_service_masks_secrets_but_has_no_variables_to_list(fairlead, own):
    assert "--secrets=mask" in fairlead("service", "install", "--print", "--secrets", "mask")[1]
    own.write_text('secrets = "mask"\nsecret_variables = ["PATH"]')
    assert "Use secrets_file" in fairlead("service", "install", "--print")[2]


def test_show_names_each_value_and_its_source(fairlead, shown, own, monkeypatch):
    assert fairlead("config", "show")[1].startswith(f"There is no config file at {own}.")
    own.write_text(
        'port = 1\nmode = "report"\nworkers = 2\nmodels."gpt-5.*".budget_tokens = 9\n'
        '[routes.r]\nupstream = "http://up.test/api/v1"\nprofile.image_types = ["image/png"]'
    )
    monkeypatch.setenv("FAIRLEAD_PORT", "2")

    settings = shown("--mode", "lossless")

    assert {key.split(".")[0] for key in settings} == set(Settings.model_fields)
    assert settings.items() >= {
        ("host", ("127.0.0.1", "default")),
        ("workers", (2, "file")),
        ("port", (2, "FAIRLEAD_PORT")),
        ("mode", ("lossless", "--mode")),
        ('models."gpt-5.*".budget_tokens', (9, "file")),
        ("routes.r.upstream", ("http://up.test/api/v1", "file")),
    }
    assert settings["routes.r.profile.image_types"] == (["image/png"], "file")
    assert ["port", "FAIRLEAD_PORT", "2"] in map(str.split, fairlead("config", "show")[1].splitlines())


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_show_prints_no_secret(fairlead, own, monkeypatch, form):
    monkeypatch.setenv("FAIRLEAD_ADMIN_TOKEN", "SECRET")
    own.write_text("""
        database_url = "postgresql://me:SECRET@db.test/f"
        valkey_url = "redis://:SECRET@valkey.test"
        upstream = "https://up.test/SECRET-0123/v1"
        secrets_key = "SECRET-SECRET-SECRET"
        secret_variables = ["sk-SECRET"]
        allowed_secrets = ["SECRET"]
        secret_patterns.acme = "SECRET"
        [routes.r]
        upstream = "https://up.test"
        api_key_env = "sk-SECRET"
        add_headers = { a = "SECRET", b = { env = "sk-SECRET" }, c = { env = "KEY", prefix = "SECRET" } }
        [issuers.i]
        issuer = "https://me:SECRET@id.test"
        jwks_url = "https://id.test/keys?token=SECRET"
        audience = "a"
    """)

    status, out, _ = fairlead("config", "show", *form)

    assert (status, "SECRET" in out) == (0, False)
    assert "https://up.test/(hidden)" in out and '"KEY"' in out
