"""What is particular to Codex, OpenCode and Gemini CLI."""

import base64
import json
import socket
import time
import tomllib

import pytest

from tests.agents.drivers import KEY
from tests.agents.model import DONE, SUMMARY, Worker
from tests.agents.screen import Screen
from tests.standin import Reply, media


def own_provider(url):
    entry = f'name = "own", base_url = "{url}", env_key = "CODEX_API_KEY"'
    return f'model_provider = "own"\nmodel_providers.own = {{{entry}}}'


def test_codex_with_a_provider_of_the_users_own_compacts_by_prompt(codex, provider):
    codex.configure(provider=own_provider(f"{provider.url}/team/v1"))
    Worker(codex, steps=8, says=7000)
    codex.direct("Describe every part.")
    provider.set(window=40_000)
    codex.configure(compact_at=30_000, provider=own_provider(f"{provider.url}/team/v1"))
    worker = Worker(codex, steps=1)

    run = codex.through("Go on.", "-c", "model_reasoning_effort=high", resume=True)

    assert run.status == 0 and worker.summarised and SUMMARY in provider.seen.text, run
    assert {record["status"] for record in run.records} == {200}
    last = provider.accepted[-1]
    assert (last.path, last.body["reasoning"]["effort"]) == ("/team/v1/responses", "high")


def test_a_codex_subscription_passes_like_a_key(codex, provider, dead_end):
    claims = {"exp": int(time.time()) + 86400, "https://api.openai.com/auth": {"chatgpt_account_id": "own"}}
    token = "e30." + base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=") + ".x"
    tokens = {"id_token": token, "access_token": token, "refresh_token": "x", "account_id": "own"}
    codex.write(
        ".codex/auth.json", {"tokens": tokens, "last_refresh": time.strftime("%FT%TZ", time.gmtime())}
    )
    backend = f"{provider.url}/backend-api"
    codex.configure(provider=f'chatgpt_base_url = "{backend}"\nopenai_base_url = "{backend}/codex"')
    del codex.env["CODEX_API_KEY"]
    account = {
        "id": "own",
        "workspace_backend_origin": dead_end.replace("http", "https"),
        "account_routing_override": "NO_CONSTRAINT",
    }
    provider.pages["/backend-api/wham/accounts/check"] = {"accounts": [account]}
    Worker(codex, steps=1)
    assert codex.through("Hello.").status == 0
    codex.poison()

    run = codex.through("Go on.", resume=True)

    last = provider.accepted[-1]
    assert run.status == 0 and run.changes and last.path == "/backend-api/codex/responses", run
    assert (last.headers["authorization"], last.headers["chatgpt-account-id"]) == (f"Bearer {token}", "own")


def test_codex_takes_its_lasting_settings(codex, proxy):
    settings = codex.fairlead("env", "codex", "--url", proxy.url).stdout
    assert tomllib.loads(settings) == {"openai_base_url": f"{proxy.url}/v1"}
    codex.configure(provider=settings)

    assert codex.direct("Hello.").status == 0
    # It asks for a WebSocket once, and goes straight on to HTTP.
    assert [proxy.record(number).status for number in (1, 2)] == [426, 200]


@pytest.mark.parametrize(("model", "dialect"), [("openai/gpt-5.5", "responses"), ("local/small", "chat")])
def test_opencode_passes_unchanged_on_its_other_apis(opencode, provider, model, dialect):
    opencode.model = model
    calls = [opencode.read(opencode.file("a.png", media.png())), opencode.read(opencode.file("b.txt", "Hi."))]
    provider.script(Reply("Looking.", calls, thinking="Two files."), Reply(DONE))

    run = opencode.through("Look.")

    assert run.status == 0 and DONE in run.stdout and len(provider.seen.images) == 1, run
    assert [record["dialect"] for record in run.records] == [dialect] * 2 and not run.changes


def test_opencode_takes_its_lasting_settings(opencode, proxy):
    settings = opencode.fairlead("env", "opencode", "--url", proxy.url).stdout
    opencode.write(opencode.project / "opencode.jsonc", settings)

    assert opencode.direct("Hello.").status == 0 and proxy.record().status == 200


def test_opencode_2_does_not_go_round_us_by_its_background_server(opencode2, provider):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    assert opencode2.execute("opencode", "service", "set", "port", port).status == 0
    try:
        assert opencode2.fairlead("run", "opencode", "service", "start").status == 0

        through = opencode2.through("Hello.")
        shared = opencode2.execute("opencode", *opencode2.arguments("Go on.", resume=True))
    finally:
        opencode2.execute("opencode", "service", "stop")

    assert through.status == 0 and len(through.records) == 1, through
    assert shared.status == 0 and len(provider.accepted) == 2 and "Hello." in provider.seen.text, shared


@pytest.mark.parametrize("model", ["anthropic/claude-opus-5-5", "openai/gpt-5.5", "local/small"])
def test_opencode_2_takes_our_settings_for_a_run_and_for_good(opencode2, proxy, model):
    opencode2.model = model
    run = opencode2.through("Hello.")
    assert run.status == 0 and len(run.records) == 1 and not run.changes, run

    if model.startswith("anthropic"):
        settings = opencode2.fairlead("env", "opencode", "--url", proxy.url).stdout
        opencode2.write(opencode2.project / "opencode.jsonc", settings)
        assert opencode2.direct("Hello.").status == 0 and proxy.record().status == 200


@pytest.mark.parametrize("folder", [".config/opencode", "../project/.opencode"])
def test_opencode_2_is_pointed_past_a_models_own_url_and_keeps_its_reasoning(opencode2, provider, folder):
    own = {"settings": {"baseURL": f"{provider.url}/own/v1"}}
    ours = {
        "package": "@opencode/ai/providers/anthropic",
        "settings": {"apiKey": KEY},
        "models": {"claude-opus-5-5": own},
    }
    opencode2.write(".config/opencode/opencode.json", {"enabled_providers": ["own"]})
    opencode2.write(f"{folder}/opencode.jsonc", {"providers": {"own": ours}})
    opencode2.model = "own/claude-opus-5-5"
    provider.set(bound_thinking=True)
    provider.respond = lambda attempt: Reply(DONE, thinking=f"Thought {len(provider.attempts)}.")
    assert opencode2.direct("Hello.").status == 0

    run = opencode2.through("Go on.", resume=True)

    assert len(run.records) == 1 and provider.accepted[-1].path == "/own/v1/messages", run
    assert len(provider.seen.reasoning) == 1 and not provider.refused


def test_gemini_still_infers_its_login_from_a_key(gemini, provider):
    gemini.configure(login=None)
    settings = (gemini.home / ".gemini/settings.json").read_text()

    run = gemini.through("Hello.")

    assert run.status == 0 and provider.accepted[-1].headers["x-goog-api-key"] == KEY, run
    assert json.loads((gemini.home / ".gemini/settings.json").read_text()) == json.loads(settings)


def test_gemini_is_repaired_after_a_google_login(gemini, provider):
    gemini.configure(login="oauth-personal")
    login = {"GOOGLE_GENAI_USE_GCA": "true", "GOOGLE_CLOUD_ACCESS_TOKEN": "made-up"}
    gemini.env |= login | {"CODE_ASSIST_ENDPOINT": provider.url}
    tier = {"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "own"}
    provider.pages["/v1internal:loadCodeAssist"] = tier
    assert gemini.direct("Hello.").status == 0
    gemini.poison()

    run = gemini.through("Go on.", resume=True)

    last = provider.accepted[-1]
    assert run.status == 0 and run.changes and run.records[-1]["model"] == last.model, run
    assert (last.path, last.body["project"]) == ("/v1internal:streamGenerateContent", "own")
    assert last.headers["authorization"] == "Bearer made-up"


def test_gemini_takes_its_lasting_settings(gemini, proxy):
    settings = gemini.fairlead("env", "gemini", "--url", proxy.url).stdout

    run = gemini.execute("sh", "-c", f"{settings}gemini -m gemini-3.8-flash -p Hello.")

    assert run.status == 0 and proxy.record().status == 200, run


def test_codex_has_no_warning_about_our_overrides(codex):
    codex.write(".codex/auth.json", {"OPENAI_API_KEY": KEY})
    trusted = f'projects."{codex.project}".trust_level = "trusted"'
    codex.configure(provider=f'openai_base_url = "{codex.provider.url}/v1"\n{trusted}')

    with Screen(codex, "run", "codex") as screen:
        screen.wait_for("default ·")
        # F2 lists the warnings.
        screen.wait_for("Warnings", pressing="\x1bOQ")
        assert "No warnings" in screen.wait_for("dismiss")
