"""After a Google login, Gemini CLI wraps its request in another."""

import json
import urllib.request

import pytest

from fairlead.proxy.config.routes import provider_at
from fairlead.sanitizers.apis.gemini import CODE_ASSIST


def post(proxy, parts, model="gemini-3.8-flash"):
    inner = {"contents": [{"role": "user", "parts": parts}]}
    body = json.dumps({"model": model, "project": "own", "request": inner}).encode()
    urllib.request.urlopen(f"{proxy.url}/v1internal:generateContent", body).close()
    return body


@pytest.fixture
def proxy(start_proxy):
    """The stand-in is taken for whatever Google's own host is."""
    return start_proxy(provider=provider_at(CODE_ASSIST.removeprefix("https://")))


def test_another_makers_model_there_is_asked_first(proxy, provider):
    assert post(proxy, [{"text": "Hello."}, {}], "claude-opus-5-5") == provider.attempts[0].raw


def test_a_sound_request_arrives_as_it_was_sent(proxy, provider):
    assert post(proxy, [{"text": "Hello."}]) == provider.attempts[0].raw


def test_a_broken_one_is_repaired_inside_its_wrapper(proxy, provider):
    post(proxy, [{"text": "Hello."}, {}])

    (attempt,) = provider.attempts
    assert attempt.status == 200 and attempt.body["project"] == "own" and "Hello." in provider.seen.text
    record = proxy.record()
    assert record.model == "gemini-3.8-flash" and record.usage.input_tokens == provider.seen.tokens
