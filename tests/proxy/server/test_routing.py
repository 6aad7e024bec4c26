"""Routing is a pure function, so the providers' own hosts are named here and never dialled."""

import random
from urllib.parse import unquote

import pytest
from multidict import CIMultiDict
from yarl import URL

from fairlead.proxy.config.routes import build_routes
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.policy import Target
from fairlead.proxy.server.routing import find_destination
from fairlead.proxy.wire.errors import Rejection
from fairlead.sanitizers.apis.anthropic import ANTHROPIC
from fairlead.sanitizers.apis.chat import OPENAI
from fairlead.sanitizers.apis.gemini import GEMINI
from fairlead.sanitizers.apis.responses import CHATGPT

VERTEX = "/v1/projects/p/locations/global/publishers"
ARN = "arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude"


def find(target, headers=(), **settings):
    path, _, query = target.partition("?")
    return find_destination(build_routes(Settings(**settings)), path, query, CIMultiDict(headers))


def refusal(target, headers=(), **settings):
    with pytest.raises(Rejection) as caught:
        find(target, headers, **settings)
    return caught.value


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.mark.parametrize(
    ("path", "target"),
    [
        ("/v1/messages", Target("anthropic")),
        ("/team/anthropic/v1/messages/", Target("anthropic")),
        ("/v1/messages/count_tokens", Target("anthropic", counting=True)),
        ("/api/v1/chat/completions", Target("chat")),
        ("/v1/responses", Target("responses")),
        ("/v1/responses/compact", Target("responses")),
        ("/v1/responses/input_tokens", Target("responses", counting=True)),
        ("/backend-api/codex/responses", Target("responses")),
        ("/openai/v1/chat/completions", Target("chat")),
        ("/openai/responses", Target("responses", "azure")),
        ("/openai/deployments/mine/chat/completions", Target("chat", "azure", "mine")),
        ("/v1beta/models/gemini-3:generateContent", Target("gemini", None, "gemini-3")),
        ("/v1beta/models/gemini-3%3AstreamGenerateContent", Target("gemini", None, "gemini-3")),
        ("/v1/models/gemini-3:countTokens", Target("gemini", None, "gemini-3", counting=True)),
        (f"{VERTEX}/google/models/gemini-3:generateContent", Target("gemini", "vertex", "gemini-3")),
        (
            f"{VERTEX}/anthropic/models/claude@2025:streamRawPredict",
            Target("anthropic", "vertex", "claude@2025"),
        ),
        (f"{VERTEX}/anthropic/models/count-tokens:rawPredict", Target("anthropic", "vertex", counting=True)),
        ("/model/claude-v1%3A0/converse", Target("bedrock", "bedrock", "claude-v1:0")),
        (f"/model/{ARN}/converse-stream", Target("bedrock", "bedrock", ARN)),
        (f"/model/{ARN.replace('/', '%2F')}/invoke", Target("anthropic", "bedrock", ARN)),
        ("/model/m/invoke-with-response-stream", Target("anthropic", "bedrock", "m")),
        ("/model/m/count-tokens", Target("bedrock", "bedrock", "m", counting=True)),
        ("/v1/messages/batches", None),
        ("/v1/threads/thread_1/messages", None),
        ("/v1/responses/resp_1/cancel", None),
        ("/v1/completions", None),
        (f"{VERTEX}/mistralai/models/large:rawPredict", None),
        ("/v1beta/models/gemini-3:embedContent", None),
    ],
)
def test_ending_picks_the_target(path, target):
    endpoint = find(path, upstream="http://up.test").endpoint
    assert (endpoint and endpoint.target) == target


@pytest.mark.parametrize(
    ("upstream", "provider"),
    [
        ("https://mine.openai.azure.com", "azure"),
        ("https://bedrock-runtime.eu-west-1.amazonaws.com", "bedrock"),
        ("https://bedrock-mantle.us-east-1.api.aws/anthropic", "bedrock"),
        ("https://us-east5-aiplatform.googleapis.com", "vertex"),
        ("https://api.openai.com.elsewhere.test", None),
    ],
)
def test_host_picks_the_provider(upstream, provider):
    assert find("/v1/chat/completions", upstream=upstream).endpoint.target.provider == provider


@pytest.mark.parametrize(
    ("target", "headers", "url"),
    [
        ("/v1/messages", {"x-api-key": "sk-ant-api03-x"}, "https://api.anthropic.com/v1/messages"),
        ("/v1/messages", bearer("sk-ant-oat01-x"), "https://api.anthropic.com/v1/messages"),
        ("/anthropic/v1/messages/count_tokens", {}, "https://api.anthropic.com/v1/messages/count_tokens"),
        ("/chat/completions", bearer("sk-proj-x"), "https://api.openai.com/v1/chat/completions"),
        ("/v1/responses/compact", bearer("unknown"), "https://api.openai.com/v1/responses/compact"),
        ("/v1/responses", {"ChatGPT-Account-ID": "a"}, "https://chatgpt.com/backend-api/codex/responses"),
        ("/v1/models", {"ChatGPT-Account-ID": "a"}, "https://chatgpt.com/backend-api/codex/models"),
        ("/backend-api/codex/models", {}, "https://chatgpt.com/backend-api/codex/models"),
        (
            "/v1beta/models/g:generateContent?key=AIzaX",
            {},
            "https://generativelanguage.googleapis.com/v1beta/models/g:generateContent",
        ),
        ("/v1/models", {"anthropic-version": "2023-06-01"}, "https://api.anthropic.com/v1/models"),
        ("/v1/embeddings", bearer("sk-proj-x"), "https://api.openai.com/v1/embeddings"),
        ("/v1/models", {"user-agent": "OpenAI/Python 3"}, "https://api.openai.com/v1/models"),
        ("/v1beta/files?key=AIzaX", {}, "https://generativelanguage.googleapis.com/v1beta/files"),
    ],
)
def test_with_no_config(target, headers, url):
    assert find(target, headers).url == url


@pytest.mark.parametrize(
    ("target", "headers"),
    [
        ("/v1/models", {}),
        ("/v1/models", bearer("unknown")),
        ("/v1/models", bearer("gsk_x")),
        ("/v1/models", {"anthropic-version": "1", "x-goog-api-key": "k"}),
        ("/v1/models", {"user-agent": "OpenAI/Python 3", **bearer("sk-or-v1-x")}),
        ("/model/m/converse", {}),
        ("/model/m/invoke", {"anthropic-version": "1"}),
        ("/openai/v1/responses", {}),
        ("/openai/deployments/d/chat/completions", {}),
        (f"{VERTEX}/google/models/g:generateContent", {"x-goog-api-key": "k"}),
        ("/v1/chat/completions", bearer("sk-ant-api03-SECRET")),
        ("/v1/chat/completions", bearer("sk-or-v1-SECRET")),
        ("/v1/chat/completions", bearer("sk-" + "0a" * 16)),
        ("/v1/chat/completions", {"api-key": "SECRET"}),
        ("/v1/responses?key=AIzaSECRET", {}),
        ("/v1/messages", {"x-api-key": "sk-proj-SECRET"}),
        ("/v1/messages", {"x-api-key": "sk-ant-x", **bearer("ABSKSECRET")}),
        ("/v1/models", {"anthropic-version": "1", "x-api-key": "sk-proj-SECRET"}),
        ("/v1beta/models/g:generateContent", {"x-goog-api-key": "sk-ant-SECRET"}),
    ],
)
def test_a_key_never_goes_to_a_guess_or_to_another_provider(target, headers):
    refused = refusal(target, headers)
    assert 400 <= refused.status < 500
    assert "--upstream" in refused.message
    assert "SECRET" not in refused.message


def test_named_upstream_takes_any_key_unless_it_is_plainly_another_providers():
    assert find("/v1/chat/completions", bearer("sk-ant-x"), upstream="http://up.test")
    assert (
        refusal("/v1/models", bearer("sk-ant-x"), upstream="https://api.openai.com").code == "wrong_provider"
    )


@pytest.mark.parametrize(
    ("upstream", "path", "url"),
    [
        ("http://up.test/", "/v1/messages", "http://up.test/v1/messages"),
        ("http://up.test/v1", "/v1/messages", "http://up.test/v1/messages"),
        ("http://up.test/api/v1/", "/v1/models", "http://up.test/api/v1/models"),
        ("http://up.test/v1", "/messages", "http://up.test/v1/messages"),
        ("http://up.test/v1", "/v1beta/models", "http://up.test/v1/v1beta/models"),
        ("http://up.test/v1beta", "/v1beta/models", "http://up.test/v1beta/models"),
        ("http://v1", "/v1/models", "http://v1/v1/models"),
        ("http://[::1]:81/a%20b", "/x%2Fy", "http://[::1]:81/a%20b/x%2Fy"),
    ],
)
def test_path_is_appended_and_a_version_counts_once(upstream, path, url):
    assert find(path, upstream=upstream).url == url


@pytest.mark.parametrize("base", ["", "/v1"])
@pytest.mark.parametrize(
    ("upstream", "path", "url"),
    [
        # As Anthropic's SDKs send it, and as Vercel's does.
        *(("http://up.test", path, "http://up.test/v1/messages") for path in ("/v1/messages", "/messages")),
        ("http://up.test/v1", "/v1/messages", "http://up.test/v1/messages"),
        ("http://up.test", "/messages/count_tokens", "http://up.test/v1/messages/count_tokens"),
        ("http://up.test/api/anthropic", "/messages", "http://up.test/api/anthropic/v1/messages"),
        (ANTHROPIC, "/models", f"{ANTHROPIC}/v1/models"),
        (ANTHROPIC, "/v1/messages/batches", f"{ANTHROPIC}/v1/messages/batches"),
        (OPENAI, "/chat/completions", f"{OPENAI}/v1/chat/completions"),
        ("https://eu.api.openai.com", "/responses/r1", "https://eu.api.openai.com/v1/responses/r1"),
        (GEMINI, "/v1beta/models/g:generateContent", f"{GEMINI}/v1beta/models/g:generateContent"),
        (f"{GEMINI}/v1beta/openai", "/chat/completions", f"{GEMINI}/v1beta/openai/chat/completions"),
        (f"{CHATGPT}/backend-api/codex", "/responses", f"{CHATGPT}/backend-api/codex/responses"),
    ],
)
def test_a_base_url_works_with_or_without_v1(base, upstream, path, url):
    assert find(base + path, upstream=upstream).url == url
    assert find(f"/r{base}{path}", routes={"r": {"upstream": upstream}}).url == url


@pytest.mark.parametrize("base", ["", "/v1"])
@pytest.mark.parametrize("routes", [{}, {"r": {"upstream": "http://up.test"}}])
@pytest.mark.parametrize(
    ("path", "headers", "url"),
    [
        ("/v1/models", {"anthropic-version": "1"}, f"{ANTHROPIC}/v1/models"),
        ("/embeddings", bearer("sk-proj-x"), f"{OPENAI}/v1/embeddings"),
        ("/models", {"ChatGPT-Account-ID": "a"}, f"{CHATGPT}/backend-api/codex/models"),
        ("/v1beta/files", {"x-goog-api-key": "k"}, f"{GEMINI}/v1beta/files"),
    ],
)
def test_so_do_the_other_paths_with_no_upstream(base, routes, path, headers, url):
    assert find(base + path, headers, routes=routes).url == url


@pytest.mark.parametrize(
    ("upstream", "path"),
    [
        # Some servers have OpenAI's paths with no version, or under a version of their own.
        ("http://up.test", "/chat/completions"),
        ("http://up.test", "/responses"),
        ("http://up.test", "/models"),
        ("http://up.test/api/v4", "/chat/completions"),
        ("http://up.test/v2", "/v1/messages"),
        ("http://up.test/claude", "/messages"),
        ("http://up.test", "/team/messages"),
        ("http://up.test", "/v1/v1beta/models"),
        ("https://api.openai.com.elsewhere.test", "/responses"),
        (ANTHROPIC, "/api/oauth/profile"),
        (GEMINI, "/upload/v1beta/files"),
        (GEMINI, "/v1/models/g:generateContent"),
    ],
)
def test_a_path_in_doubt_is_left_alone(upstream, path):
    assert find(path, upstream=upstream).url == upstream + path


def test_a_corrected_path_is_the_one_that_a_gateway_judges():
    assert find("/v1/v1/messages", upstream="http://up.test").path == "/v1/messages"
    assert find("/files", upstream=OPENAI).path == "/v1/files"


def test_named_route_is_reached_under_its_name():
    routes = {"local": {"upstream": "http://up.test/v1", "provider": "azure"}}
    to = find("/local/v1/chat/completions", routes=routes)
    assert (to.route.name, to.url) == ("local", "http://up.test/v1/chat/completions")
    assert to.endpoint.target == Target("chat", "azure", vouched=True)
    assert find("/v1/messages", routes=routes).route.name == "default"
    assert find("/chat/completions", routes=routes).route.name == "default"


def test_mistyped_route_does_not_fall_through_to_a_provider():
    refused = refusal("/deepsek/v1/chat/completions", routes={"deepseek": {"upstream": "http://up.test"}})
    assert refused.status == 404
    assert "Did you mean 'deepseek'?" in refused.message


@pytest.mark.parametrize(
    "path",
    [
        *("/a/../b", "/a/..", "/a/./b", "/a/%2e%2E/b", "/a/..%2fb", "/a/%252e%252e/b", "/a/..;/b"),
        *("/a/..\\b", "/a%5c..%5cb", "/a%00", "/a%0d%0ab", "/a#/v1/messages", "/a/%2525252e./b"),
        *("http://other.test/v1/messages", "@other.test/", "*"),
    ],
)
def test_path_cannot_climb(path):
    assert refusal(path, upstream="http://up.test/base").code == "bad_path"


def test_no_path_leaves_the_host_or_the_prefix():
    rng, passed = random.Random(7), 0
    routes = build_routes(
        Settings(upstream="http://up.test/x", routes={"r": {"upstream": "http://up.test/base"}})
    )
    pieces = ["/", "/", "..", ".", "%2e", "%2f", "\\", "@", "other.test", ":", "v1", "%25", "2e", ";", "a"]
    for _ in range(3000):
        path = "/r/" + "".join(rng.choices(pieces, k=rng.randint(0, 8)))
        try:
            url = find_destination(routes, path, "", CIMultiDict()).url
        except Rejection:
            continue
        passed += 1
        lax = URL(unquote(unquote(url)).replace("\\", "/"))
        assert lax.host == "up.test"
        assert lax.path.startswith("/base/"), path
    assert passed > 1000
