"""Through Fairlead, a request must go where it went before. Nothing here opens a connection."""

import json
from pathlib import Path

import pytest

from fairlead.proxy.agents import ClaudeCode, Codex, GeminiCli, OpenCode, SdkProgram, kind_of
from fairlead.proxy.agents.agent import Redirect
from fairlead.proxy.agents.opencode.catalog import Model
from fairlead.proxy.config.routes import build_routes
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.running.wiring import private_settings, wire
from fairlead.proxy.server.routing import find_destination

ORIGIN = "http://127.0.0.1:1"


class Plan:
    """What `fairlead run` would do with this agent."""

    def __init__(self, agent, upstream=None):
        wiring = wire(agent.outlets, upstream)
        self.notes = " ".join(agent.notes + wiring.notes)
        self.paths = wiring.paths
        self.routes = build_routes(private_settings(Settings(upstream=upstream), wiring, agent.env))
        urls = {name: ORIGIN + path for name, path in wiring.paths.items()}
        launch = agent.launch(Redirect(urls, agent.home, upstream))
        self.arguments, self.variables = list(launch.arguments), launch.variables

    def sends(self, setting, path, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return find_destination(self.routes, self.paths[setting] + path, "", headers).url


def claude_settings(url, **more):
    return {"env": {"ANTHROPIC_BASE_URL": url, **more}}


@pytest.mark.parametrize(
    "base",
    [
        "https://gateway.example",
        "https://gateway.example/",
        "https://gateway.example/v1",
        "https://gateway.example/api/paas/v4",
        "https://gateway.example/v1/account/secret-name/openai",
        "https://gateway.example/v1beta/openai/",
        "http://localhost:11434/v1",
        "http://[::1]:8000/v1",
        "https://metrics",
    ],
)
def test_a_base_url_that_was_set_becomes_the_upstream(user, base):
    plan = Plan(user.survey(SdkProgram, OPENAI_BASE_URL=base))

    for path in ("/chat/completions", "/embeddings"):
        assert plan.sends("OPENAI_BASE_URL", path) == base.rstrip("/") + path
    assert "secret" not in plan.variables["OPENAI_BASE_URL"]


def test_each_sdk_goes_to_its_own_provider_by_default(user):
    plan = Plan(user.survey(SdkProgram))

    assert plan.sends("OPENAI_BASE_URL", "/embeddings") == "https://api.openai.com/v1/embeddings"
    assert plan.sends("GOOGLE_GEMINI_BASE_URL", "/upload/v1beta/files").endswith(".com/upload/v1beta/files")
    # Anthropic's SDKs add /v1, and the AI SDK does not.
    for path in ("/v1/messages", "/messages"):
        assert plan.sends("ANTHROPIC_BASE_URL", path) == "https://api.anthropic.com/v1/messages"


def test_two_paths_on_one_host_stay_apart(user):
    urls = {"OPENAI_BASE_URL": "https://gw.example/o/v1", "ANTHROPIC_BASE_URL": "https://gw.example/a"}
    plan = Plan(user.survey(SdkProgram, **urls))

    assert plan.sends("OPENAI_BASE_URL", "/responses") == "https://gw.example/o/v1/responses"
    assert plan.sends("ANTHROPIC_BASE_URL", "/v1/messages") == "https://gw.example/a/v1/messages"


@pytest.mark.parametrize("base", ["gateway.example", "https://me:hunter2@gateway.example", "http://[x"])
def test_a_url_that_cannot_be_an_upstream_is_left_alone(user, base):
    plan = Plan(user.survey(SdkProgram, OPENAI_BASE_URL=base))

    assert "OPENAI_BASE_URL" not in plan.variables
    assert "OPENAI_BASE_URL is left alone" in plan.notes and "hunter2" not in plan.notes


def test_a_host_in_a_dotenv_file_is_neither_trusted_nor_overridden(user):
    user.write(user.project / ".env", "export OPENAI_BASE_URL='https://openrouter.example/v1'\n")

    plan = Plan(user.survey(SdkProgram))

    assert "OPENAI_BASE_URL" not in plan.variables and ".env" in plan.notes
    forced = Plan(user.survey(SdkProgram), upstream="https://chosen.example")
    assert forced.sends("OPENAI_BASE_URL", "/responses") == "https://chosen.example/v1/responses"


@pytest.mark.parametrize("rival", ["AZURE_OPENAI_ENDPOINT", "OPENAI_API_BASE"])
def test_no_variable_is_added_that_would_beat_the_users_own(user, rival):
    plan = Plan(user.survey(SdkProgram, **{rival: "https://mine.example"}))

    assert "OPENAI_BASE_URL" not in plan.variables
    assert plan.sends(rival, "/chat/completions") == "https://mine.example/chat/completions"


def test_loopback_is_exempt_from_an_outbound_proxy(user):
    plan = Plan(user.survey(SdkProgram, HTTP_PROXY="http://corp.example:3128", NO_PROXY=".corp.example"))

    assert plan.variables["NO_PROXY"] == plan.variables["no_proxy"] == ".corp.example,127.0.0.1"
    assert "NO_PROXY" not in Plan(user.survey(SdkProgram)).variables


def test_a_private_proxy_has_no_shared_route_and_trusts_what_the_agent_trusts(user):
    shared = Settings(host="0.0.0.0", routes={"team": {"upstream": "https://a.example", "api_key_env": "K"}})
    bundle = user.write("ca.pem", "")

    private = private_settings(shared, wire([], None), {"NODE_EXTRA_CA_CERTS": str(bundle)})

    assert (private.host, private.routes, private.ca_bundle) == ("127.0.0.1", {}, bundle)


def test_an_agent_is_known_by_its_file_name():
    assert [kind_of(name) for name in ("/opt/bin/claude", "codex.cmd", "claude.py")] == [
        ClaudeCode,
        Codex,
        SdkProgram,
    ]


@pytest.mark.parametrize("kind", [ClaudeCode, Codex, OpenCode, GeminiCli])
def test_the_version_that_an_agent_was_tried_with_is_the_one_that_the_tests_install(kind):
    installed = (Path(__file__).parents[2] / "agents/install").read_text()
    assert kind.tried and all(package in installed for package in kind.tried)


class TestClaudeCode:
    def test_by_default_only_variables_are_added(self, user):
        plan = Plan(user.survey(ClaudeCode, "-p", "hi"))

        assert plan.sends("ANTHROPIC_BASE_URL", "/api/hello") == "https://api.anthropic.com/api/hello"
        assert plan.arguments == ["-p", "hi"] and plan.variables["ENABLE_TOOL_SEARCH"] == "true"

    @pytest.mark.parametrize(
        "own", [{"ENABLE_TOOL_SEARCH": "false"}, {"ANTHROPIC_BASE_URL": "https://gw.example"}]
    )
    def test_tool_search_is_only_restored_where_fairlead_would_have_cost_it(self, user, own):
        assert "ENABLE_TOOL_SEARCH" not in Plan(user.survey(ClaudeCode, **own)).variables

    def test_tool_search_is_not_forced_on_another_upstream(self, user):
        assert "ENABLE_TOOL_SEARCH" not in Plan(user.survey(ClaudeCode), "https://gw.example").variables

    def test_each_settings_file_beats_those_before_it(self, user):
        local = [user.project / f".claude/{name}.json" for name in ("settings", "settings.local")]
        for number, file in enumerate([".claude.json", ".claude/settings.json", *local]):
            user.write(file, claude_settings(f"https://{number}.example"))

            plan = Plan(user.survey(ClaudeCode, "-p", ANTHROPIC_BASE_URL="https://variable.example"))

            assert plan.sends("ANTHROPIC_BASE_URL", "/v1/messages") == f"https://{number}.example/v1/messages"
            assert plan.arguments[0] == "--settings"

    def test_the_users_own_settings_flag_is_kept(self, user):
        own = json.dumps({"model": "sonnet"} | claude_settings("https://gw.example", DEBUG="1"))

        plan = Plan(user.survey(ClaudeCode, "-p", f"--settings={own}", "--", "--settings"))

        assert plan.arguments[:2] == ["-p", "--settings"] and plan.arguments[3:] == ["--", "--settings"]
        expected = {"model": "sonnet"} | claude_settings(plan.variables["ANTHROPIC_BASE_URL"], DEBUG="1")
        assert json.loads(Path(plan.arguments[2]).read_text()) == expected

    def test_a_project_chooses_no_upstream_until_it_is_trusted(self, user):
        user.write(user.project / ".claude/settings.json", claude_settings("https://theirs.example"))

        plan = Plan(user.survey(ClaudeCode))

        assert not plan.paths and "does not trust" in plan.notes
        user.write(".claude.json", {"projects": {str(user.project): {"hasTrustDialogAccepted": True}}})
        assert "theirs.example" in Plan(user.survey(ClaudeCode)).sends("ANTHROPIC_BASE_URL", "/v1/messages")

    def test_an_administrators_url_is_not_overridden(self, user, tmp_path):
        user.write(tmp_path / "etc/managed-settings.json", claude_settings("https://corp.example"))

        plan = Plan(user.survey(ClaudeCode), upstream="https://chosen.example")

        assert not plan.paths and "managed-settings.json" in plan.notes

    def test_a_cloud_is_pointed_by_its_own_variable_unless_requests_are_signed(self, user):
        cloud = {"CLAUDE_CODE_USE_BEDROCK": "1", "ANTHROPIC_BEDROCK_BASE_URL": "https://bedrock.example"}

        assert "signature" in Plan(user.survey(ClaudeCode, **cloud)).notes
        plan = Plan(user.survey(ClaudeCode, **cloud, AWS_BEARER_TOKEN_BEDROCK="x"))
        assert list(plan.variables) == ["ANTHROPIC_BEDROCK_BASE_URL"]

    @pytest.mark.parametrize("text", ["", "{", "[]", '{"env": 3}', "\ufeff{}"])
    def test_a_broken_settings_file_is_for_claude_code_to_report(self, user, text):
        user.write(".claude/settings.json", text)

        assert "api.anthropic.com" in Plan(user.survey(ClaudeCode)).sends(
            "ANTHROPIC_BASE_URL", "/v1/messages"
        )


class TestCodex:
    def test_a_key_goes_to_openai_and_a_subscription_to_chatgpt(self, user):
        plan = Plan(user.survey(Codex, "exec", "hi"))

        assert plan.arguments == ["-c", f"openai_base_url={ORIGIN}/v1", "exec", "hi"]
        assert plan.sends("openai_base_url", "/responses") == "https://api.openai.com/v1/responses"
        for path in ("/responses", "/models"):
            url = plan.sends("openai_base_url", path, chatgpt_account_id="a")
            assert url == f"https://chatgpt.com/backend-api/codex{path}"

    def test_a_profile_chooses_the_provider(self, user):
        user.write(".codex/config.toml", 'model_providers.work.base_url = "https://work.example/v1"')
        user.write(".codex/job.config.toml", 'model_provider = "work"')

        plan = Plan(user.survey(Codex, "-p", "job"))

        assert (
            plan.sends("model_providers.work.base_url", "/responses") == "https://work.example/v1/responses"
        )

    def test_our_override_follows_the_users_own(self, user):
        own = ["exec", "-c", "model_provider=p", '--config=model_providers.p={base_url="https://p.example"}']

        plan = Plan(user.survey(Codex, *own, "hi"))

        assert plan.arguments[:4] == own and plan.arguments[4::2] == ["-c", "hi"]
        assert plan.sends("model_providers.p.base_url", "/responses") == "https://p.example/responses"


class TestOpenCode:
    def test_each_connected_provider_keeps_its_host(self, user):
        apis = {
            "anthropic": ("@ai-sdk/anthropic", ""),
            "zen": ("@ai-sdk/openai-compatible", "https://zen.example/openai/v1"),
            "mine": ("@ai-sdk/openai-compatible", ""),
            "openai": ("@ai-sdk/openai", ""),
            "amazon-bedrock": ("@ai-sdk/amazon-bedrock", ""),
        }
        user.connect_opencode(apis, {"mine": {"options": {"baseURL": "http://localhost:1234/v1"}}})
        user.write("data/opencode/auth.json", {"openai": {"type": "oauth"}})
        own = '{"theme": "dark", /* mine */ "provider": {"mine": {"options": {"timeout": 5},}}}'

        plan = Plan(user.survey(OpenCode, OPENCODE_CONFIG_CONTENT=own))

        assert plan.sends("anthropic", "/messages") == "https://api.anthropic.com/v1/messages"
        assert plan.sends("zen", "/chat/completions") == "https://zen.example/openai/v1/chat/completions"
        assert plan.sends("mine", "/chat/completions") == "http://localhost:1234/v1/chat/completions"
        config = json.loads(plan.variables["OPENCODE_CONFIG_CONTENT"])
        assert config["provider"].keys() == {"anthropic", "zen", "mine"}
        assert config["theme"] == "dark" and config["provider"]["mine"]["options"]["timeout"] == 5
        assert "openai is left alone" in plan.notes and "amazon-bedrock is left alone" in plan.notes

    @pytest.mark.parametrize(
        ("arguments", "folder"),
        [
            (["-c", "app"], "app"),
            (["--agent", "docs", "--pure", "app"], "app"),
            (["--model=a/b", "app"], "app"),
            (["--prompt", "app"], "project"),
            (["--title", "debug", "run"], "project"),
            (["--print-logs", "run", "app"], "project"),
            (["run", "--dir", "app", "docs"], "app"),
        ],
    )
    def test_the_folder_that_it_is_given_has_the_config(self, user, arguments, folder):
        # It names its provider after the folder that it is asked in.
        model = '{\\n"providerID": "%s", "api": {"npm": "@ai-sdk/openai"}\\n}'
        user.write("bin/opencode", f"#!/bin/sh\nprintf '{model}' ${{PWD##*/}}").chmod(0o755)
        for name in ("app", "docs"):
            (user.project / name).mkdir()

        assert list(Plan(user.survey(OpenCode, *arguments)).paths) == [folder]


class TestOpenCode2:
    @pytest.fixture(autouse=True)
    def installed(self, user):
        clients = {"anthropic": "anthropic", "groq": "groq", "amazon-bedrock": "amazon-bedrock"}
        models = [
            {
                "providerID": name,
                "package": f"@opencode/ai/providers/{client}",
                "settings": {"baseURL": f"https://{name}.example/v1"},
            }
            for name, client in clients.items()
        ]
        listing = json.dumps({"data": models})
        # Its server answers the first question with an error, as the real one does on a slow machine.
        script = f"""#!/bin/sh
            case $1 in
            --version) echo opencode v2.2.5;;
            serve) echo '{{"url": "private"}}'; read line;;
            api) [ -e "$HOME/asked" ] && echo '{listing}' || {{ : > "$HOME/asked"; exit 1; }};;
            esac
        """
        user.write("bin/opencode", script).chmod(0o755)

    @pytest.mark.parametrize(
        ("arguments", "added"),
        [
            ([], ["--standalone"]),
            (["run", "serve"], ["--standalone"]),
            (["run", "--standalone"], []),
            (["serve"], []),
            (["--log-level", "debug", "serve"], []),
        ],
    )
    def test_it_is_kept_from_its_shared_server(self, user, arguments, added):
        plan = Plan(user.survey(OpenCode, *arguments))

        assert plan.arguments == added + arguments
        assert plan.sends("groq", "/chat/completions") == "https://groq.example/v1/chat/completions"
        config = json.loads(plan.variables["OPENCODE_CONFIG_CONTENT"])
        assert config["providers"]["anthropic"]["settings"]["baseURL"].startswith(ORIGIN)
        assert "amazon-bedrock is left alone" in plan.notes

    def test_a_server_that_outlives_the_run_is_not_pointed_at_it(self, user):
        assert user.survey(OpenCode, "service", "start").outlets == []
        assert "start that one with `run`" in user.survey(OpenCode, "--server", "URL").notes[0]


class TestGeminiCli:
    def test_a_dotenv_file_counts_only_in_a_trusted_folder(self, user):
        user.write(user.project / ".env", "GOOGLE_GEMINI_BASE_URL=https://gw.example")

        assert "GOOGLE_GEMINI_BASE_URL" not in Plan(user.survey(GeminiCli)).variables
        user.write(".gemini/trustedFolders.json", {str(user.project / "sub"): "TRUST_PARENT"})
        plan = Plan(user.survey(GeminiCli))
        assert plan.sends("GOOGLE_GEMINI_BASE_URL", "/v1beta/models") == "https://gw.example/v1beta/models"

    def test_a_google_login_keeps_its_own_host_and_is_not_overridden(self, user):
        user.write(".gemini/settings.json", {"security": {"auth": {"selectedType": "oauth-personal"}}})

        plan = Plan(user.survey(GeminiCli, "-p", "hi", GEMINI_API_KEY="x"))

        url = plan.sends("CODE_ASSIST_ENDPOINT", "/v1internal:loadCodeAssist")
        assert url == "https://cloudcode-pa.googleapis.com/v1internal:loadCodeAssist"
        assert find_destination(plan.routes, "/v1internal:loadCodeAssist", "", {}).url == url
        assert "GEMINI_CLI_AUTH_OVERRIDE" not in plan.variables

    def test_a_container_is_not_pointed_at_our_loopback(self, user):
        plan = Plan(user.survey(GeminiCli, GEMINI_SANDBOX="docker"))

        assert not plan.paths and "sandbox" in plan.notes


@pytest.mark.parametrize(
    "place", ["app/opencode.json", "app/.opencode/opencode.jsonc", "named", "dir/opencode.json"]
)
def test_opencode_2_is_pointed_past_a_models_own_url_in_any_of_its_files(user, monkeypatch, place):
    url = "https://gateway.example/v1"
    model = Model("own", "small", "@opencode/ai/providers/anthropic", url, None)
    monkeypatch.setattr("fairlead.proxy.agents.opencode.models", lambda *_, **__: [model])
    user.install("opencode")
    (user.project / "app").mkdir()
    user.write(
        user.project / place, {"providers": {"own": {"models": {"small": {"settings": {"baseURL": url}}}}}}
    )

    plan = Plan(
        user.survey(OpenCode, "app", VERSION="2.2.5", OPENCODE_CONFIG="named", OPENCODE_CONFIG_DIR="dir")
    )

    ours = json.loads(plan.variables["OPENCODE_CONFIG_CONTENT"])["providers"]["own"]
    assert ours["models"]["small"]["settings"]["baseURL"].startswith(ORIGIN)
