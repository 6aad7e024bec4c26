import codecs
import json
import tomllib
from pathlib import Path

import jsonschema
import pytest

from fairlead.proxy.config.loading import load_settings
from fairlead.proxy.config.routes import build_routes
from fairlead.proxy.config.settings import ProfileSettings
from fairlead.proxy.policy import Target, limits_for
from fairlead.sanitizers.profiles import Profile
from fairlead.sanitizers.rules import RULE_NAMES

ROOT = Path(__file__).parents[3]
ROUTE = '[routes.r]\nupstream = "http://up.test"\n'
PROXY = '[auth_proxies.p]\ncaller_header = "a"\n'
ISSUER = '[issuers.i]\nissuer = "https://id.test"\naudience = "a"\n'


@pytest.fixture
def file(tmp_path):
    def file(text):
        (tmp_path / "f.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "f.toml"

    return file


@pytest.fixture
def load(fairlead, file):
    """Returns the value of each dotted key that is in force."""

    def load(text, *flags):
        report = json.loads(fairlead("config", "show", "--json", "--config", file(text), *flags)[1])
        return {setting["key"]: setting["value"] for setting in report["settings"]}

    return load


@pytest.fixture
def problem(fairlead, file):
    def problem(text):
        status, _, err = fairlead("config", "check", file(text))
        assert status == 2
        return err.removeprefix("fairlead: ")

    return problem


def test_flags_beat_variables_beat_the_file(load, monkeypatch):
    monkeypatch.setenv("FAIRLEAD_ON_OVERFLOW", "shrink")
    monkeypatch.setenv("FAIRLEAD_BUDGET_TOKENS", "20")
    monkeypatch.setenv("FAIRLEAD_MODE", "")
    settings = load('on_overflow = "auto"\nbudget_tokens = 10\nmode = "report"', "--on-overflow", "pass")
    assert (settings["on_overflow"], settings["budget_tokens"], settings["mode"]) == ("pass", 20, "report")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("budget-tokens = 5", "f.toml: budget-tokens: unknown key. Did you mean 'budget_tokens'?"),
        ("Port = 5", "Did you mean 'port'?"),
        ('_env_file = ".env"', "_env_file: unknown key"),
        ('mode = "reprot"', "not 'reprot'. Did you mean 'report'?"),
        ("port = 70000", "port: it must be less than or equal to 65535, not 70000"),
        ("budget_tokens = true", "budget_tokens: it must be a number"),
        ("budget_tokens = 0", "budget_tokens: it must be greater than 0"),
        ("hold_seconds = nan", "hold_seconds: it must be a finite number"),
        ('max_body_bytes = "1,5 MB"', 'a size such as "20MB"'),
        ('upstream = "localhost:8080"', "upstream: it must be a URL that starts with https://"),
        ('upstream = "http://up.test:port"', "upstream: "),
        ('upstream = "http://localhost:8787/v1"', "Fairlead's own address"),
        ("routes = 3", "routes: it must be a table"),
        ("[routes.r]", "routes.r.upstream: this key is required"),
        ('[routes.v1]\nupstream = "http://up.test"', "routes.v1: this name is reserved"),
        ('[routes."a/b"]\nupstream = "http://up.test"', "only letters"),
        (ROUTE + "port = 1", "routes.r.port: unknown key. It belongs at the top of the file"),
        (ROUTE + "max_images = 1", "It belongs under [routes.NAME.profile]"),
        (ROUTE + 'models."a*".profile.max_imgs = 1', "Did you mean 'max_images'?"),
        (ROUTE + f"rules.{RULE_NAMES[0]}x = false", f"no such rule. Did you mean '{RULE_NAMES[0]}'?"),
        (ROUTE + 'api_key_env = "A"\naws_sign = true', "api_key_env and aws_sign exclude each other"),
        (ROUTE + 'api_key_env = "NOT_SET_ANYWHERE"', "the variable NOT_SET_ANYWHERE is empty or not set"),
        (ROUTE + 'api_key_file = "absent"', "absent: No such file"),
        (ROUTE + "aws_sign = true", "routes.r.aws_region is required"),
        ("default_route = false", "needs a [routes.NAME]"),
        (
            ROUTE + 'add_headers.x-a = { env = "NOT_SET_ANYWHERE" }',
            "x-a: the variable NOT_SET_ANYWHERE is empty",
        ),
        (ROUTE + 'add_headers.x-a = { evn = "A" }', "Did you mean 'env'?"),
        (ROUTE + 'add_headers.x-a = "a\\r\\nb: c"', "one line of ASCII"),
        (ROUTE + 'add_headers.Content-Length = "1"', "sets this header itself"),
        (ROUTE + 'remove_headers = ["x a"]', "must be a header's name"),
        (ROUTE + 'allowed_models = "claude-*"', "routes.r.allowed_models: it must be a list"),
        (ISSUER + 'algorithms = ["none"]', "issuers.i.algorithms.0: it must be 'RS256'"),
        (ISSUER + 'algorithms = ["HS256"]', "not 'HS256'"),
        (ISSUER + 'jwks_url = "http://keys.test"', "starts with https://"),
        (ISSUER + 'allowed_routes = ["r"]', "there is no route 'r'"),
        (ISSUER + '[auth_proxies.i]\ncaller_header = "a"\naddresses = ["::1"]', "both an issuer and"),
        ('[auth_proxies.p]\ncaller_header = "a"\naddresses = ["0.0.0.0/0"]', "anyone name any caller"),
        (PROXY + 'addresses = ["127.0.0.1"]', "Set secret_env or secret_file"),
        (PROXY + 'addresses = ["10.0.0.1", "::1"]', "Set secret_env or secret_file"),
        ('trusted_proxies = ["10.0.0.0/8"]\n' + PROXY + 'addresses = ["10.0.0.1"]', "Set secret_env"),
        (
            PROXY + 'addresses = ["::1"]\nsecret_env = "NOT_SET_ANYWHERE"',
            "p.secret_env: the variable NOT_SET",
        ),
        (
            ISSUER + 'team_claim = "groups"\nteam_reader_groups = ["leads"]\n[teams.ads]\n[teams.search]',
            'Name each team: team_reader_groups = { TEAM = ["GROUP"] }',
        ),
        (
            ISSUER + 'team_claim = "groups"\nteam_reader_groups.serach = ["leads"]\n[teams.search]',
            "no table [teams.serach], so nobody's groups put them in that team. Did you mean 'search'?",
        ),
        (ISSUER + 'team_reader_groups.ads = "leads"', "issuers.i.team_reader_groups.ads: it must be a list"),
        ('[teams.search]\nmdoe = "report"', "Did you mean 'mode'?"),
        ("port =\u00a01", "U+00A0 NO-BREAK SPACE"),
        ("port = 1\nmode = report", "at line 2, column 8"),
        (b"port = 1\n# caf\xe9\n", "line 2, column 6: byte 0xe9 is not valid UTF-8"),
    ],
)
def test_mistake_is_named(problem, text, words):
    assert words in problem(text)


def test_mistake_names_its_flag_or_variable(fairlead, problem, monkeypatch):
    assert fairlead("config", "show", "--budget-tokens", "lots")[2].startswith("fairlead: --budget-tokens: ")
    monkeypatch.setenv("FAIRLEAD_PORT", "high")
    assert problem("").startswith("FAIRLEAD_PORT: ")
    monkeypatch.setenv("FAIRLEAD_ROUTES", "{")
    assert "routes" in problem("")


def test_only_a_near_miss_of_a_variable_is_a_mistake(load, problem, monkeypatch):
    monkeypatch.setenv("FAIRLEAD_SERVICE_HOST", "set by Kubernetes")
    assert load("")["host"] == "127.0.0.1"
    monkeypatch.setenv("FAIRLEAD_BUDGET_TOKEN", "5")
    assert "Did you mean FAIRLEAD_BUDGET_TOKENS?" in problem("")


@pytest.mark.parametrize(
    "text",
    [
        'upstream = "https://me:SECRET@up.test"',
        'upstream = "https://up.test?key=SECRET"',
        'secrets = "SECRET"',
        'secrets_key = "SECRET"',
        'allowed_secrets = "SECRET"',
        'secret_variables = "SECRET"',
        ROUTE + 'add_headers = "SECRET"',
        ROUTE + 'api_key = "SECRET"',
        ROUTE + 'api_key_env = "sk-SECRET"',
    ],
)
def test_no_message_quotes_a_secret(problem, text):
    assert "SECRET" not in problem(text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_file_as_editors_save_it(load, encoding, newline):
    settings = load('port = 5\n[models."é*"]\nbudget_tokens = 7\n'.replace("\n", newline).encode(encoding))
    assert (settings["port"], settings['models."\\u00e9*".budget_tokens']) == (5, 7)


def test_key_file_is_found_beside_the_config_and_trimmed(file, tmp_path):
    (tmp_path / "key").write_bytes(codecs.BOM_UTF8 + b"sk-made-up\r\n")
    assert (
        build_routes(load_settings(file(ROUTE + 'api_key_file = "key"'))).named["r"].api_key == "sk-made-up"
    )


def test_only_a_setting_that_is_a_path_is_taken_for_one(file, tmp_path):
    text = f"""
        secrets_file = "listed"
        secret_patterns.license_file = "LIC-[0-9]+"
        {ROUTE}
        add_headers.x_home_dir = "home"
    """
    settings = load_settings(file(text))
    assert settings.secrets_file == tmp_path / "listed"
    assert settings.secret_patterns == {"license_file": "LIC-[0-9]+"}
    assert settings.routes["r"].add_headers["x_home_dir"].value == "home"


def test_region_comes_from_the_host(fairlead, file):
    text = '[routes.r]\nupstream = "https://bedrock-runtime.us-gov-west-1.amazonaws.com"\naws_sign = true'
    assert "(signs for us-gov-west-1)" in fairlead("config", "check", file(text))[1]


def test_route_inherits_what_it_does_not_set(file):
    first, second = RULE_NAMES[:2]
    text = f"""
        mode = "lossless"
        budget_tokens = 100
        profile = {{ max_images = 1, max_image_bytes = "5MiB" }}
        rules = {{ {first} = false, {second} = false }}
        models."*-mini".budget_tokens = 200
        {ROUTE}
        mode = "enforce"
        profile.max_images = 0
        rules.{second} = true
        models."big-*" = {{ budget_tokens = 300, profile = {{ image_types = ["image/png"] }} }}
    """
    routes = build_routes(load_settings(file(text)))
    policy = routes.named["r"].policy
    assert (routes.default.policy.mode, policy.mode) == ("lossless", "enforce")
    assert (policy.rules_off, policy.rules_on) == ({first}, {second})
    budgets = [limits_for(policy, Target("chat"), model)[1] for model in ("other", "a-mini", "big-mini")]
    assert budgets == [100, 200, 300]
    profile = limits_for(policy, Target("chat"), "big-1")[0]
    assert (profile.max_images, profile.max_image_bytes, profile.image_types) == (0, 5 << 20, {"image/png"})


def test_every_overridable_limit_is_a_key():
    fields = list(Profile.__dataclass_fields__)
    assert set(ProfileSettings.model_fields) == set(fields[: fields.index("media_in_results") + 1])


def test_schema_takes_the_example_and_refuses_a_typo(fairlead):
    schema = json.loads(fairlead("config", "schema")[1])
    example = tomllib.loads((ROOT / "examples/fairlead.toml").read_text())
    jsonschema.validate(example, schema)
    example["routes"]["local"]["budget"] = 1
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.Draft202012Validator(schema).validate(example)
