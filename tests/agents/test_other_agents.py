"""What is particular to Codex, OpenCode and Gemini CLI."""

import json
import tomllib

import pytest

from tests.agents.drivers import KEY
from tests.agents.model import DONE, SUMMARY, Worker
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


def test_gemini_still_infers_its_login_from_a_key(gemini, provider):
    gemini.configure(login=None)
    settings = (gemini.home / ".gemini/settings.json").read_text()

    run = gemini.through("Hello.")

    assert run.status == 0 and provider.accepted[-1].headers["x-goog-api-key"] == KEY, run
    assert json.loads((gemini.home / ".gemini/settings.json").read_text()) == json.loads(settings)


def test_gemini_takes_its_lasting_settings(gemini, proxy):
    settings = gemini.fairlead("env", "gemini", "--url", proxy.url).stdout

    run = gemini.execute("sh", "-c", f"{settings}gemini -m gemini-3.8-flash -p Hello.")

    assert run.status == 0 and proxy.record().status == 200, run
