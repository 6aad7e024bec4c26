import os

import pytest

from tests.proxy.sdks import clients
from tests.standin import Call, Refusal, Reply, media

REPLY = Reply("It is a picture.", [Call("read", {"path": "b.txt"})], thinking="Hmm.")

every_client = pytest.mark.parametrize("client", clients.CLIENTS)
streamed_and_whole = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture(autouse=True)
def made_up_credentials(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "OPENAI_", "AZURE_", "GOOGLE_", "GEMINI_", "AWS_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


def broken(w):
    """An interrupted call, and an image of a type that no provider takes."""
    image = w.image(media.image("BMP"), "image/png")
    return w.request(w.user("Begin."), w.assistant(w.call("c1")), w.user("What is this?", image))


@streamed_and_whole
@every_client
def test_a_valid_request_and_its_reply_pass_untouched(provider, proxy, client, stream):
    w = client.wire
    body = w.request(w.user("Begin.", w.image(media.png())), w.exchange("c1", "the text"))
    provider.script(REPLY, REPLY)
    directly, through = (client(url).ask(body, stream) for url in (provider.url, proxy.url))
    assert through == directly == (REPLY.text, [("read", {"path": "b.txt"})], provider.seen.tokens)
    direct, relayed = provider.attempts
    assert (relayed.path, relayed.query, relayed.raw) == (direct.path, direct.query, direct.raw)
    assert relayed.headers["user-agent"] == direct.headers["user-agent"]


@streamed_and_whole
@every_client
def test_a_dead_conversation_goes_on(provider, proxy, client, stream):
    direct = client(provider.url)
    with pytest.raises(direct.error):
        direct.ask(broken(client.wire), stream)
    provider.script(REPLY)
    assert client(proxy.url).ask(broken(client.wire), stream).text == REPLY.text
    assert [media.size_of(image) for image in provider.seen.images] == [(32, 24)]


@every_client
def test_an_overflow_never_reaches_a_streaming_client(provider, proxy, client):
    w = client.wire
    in_stream = w.name in ("responses", "bedrock") or client is clients.AnthropicOnBedrock
    provider.set(window=8000, overflow_in_stream=in_stream)
    # A probe takes a scripted reply too.
    provider.script(REPLY, REPLY, REPLY)
    turns = [w.user("Next.") + w.exchange(f"c{n}", "some more words " * 250) for n in range(12)]
    assert client(proxy.url).ask(w.request(*turns), stream=True).text == REPLY.text
    assert provider.refused


@streamed_and_whole
@every_client
def test_the_providers_error_is_raised_as_the_clients_own(provider, proxy, client, stream):
    provider.script(Refusal("temperature: range: 0..1"))
    through = client(proxy.url)
    with pytest.raises(through.error, match="temperature: range"):
        through.ask(client.wire.request(client.wire.user("Hello.")), stream)


@every_client
def test_fairleads_error_is_raised_as_the_clients_own(provider, start_proxy, client):
    through = client(start_proxy(budget_tokens=500).url)
    with pytest.raises(through.error, match="500"):
        through.ask(client.wire.request(client.wire.user("some more words " * 1000)), stream=False)
    assert provider.attempts == []


@pytest.mark.parametrize(
    "client",
    [clients.Anthropic, clients.AnthropicOnVertex, clients.Responses, clients.Gemini, clients.Bedrock],
)
def test_a_count_is_repaired_but_never_shrunk(provider, start_proxy, client):
    w = client.wire
    body = w.request(
        w.user("Begin."), w.exchange("c1", "x" * 20_000), w.assistant(w.call("c2")), w.user("Go on.")
    )
    proxy = start_proxy(budget_tokens=500, rules={"unanswered-call": True})
    assert client(proxy.url).count(body) == provider.seen.tokens
    assert provider.seen.results[0] == "x" * 20_000
    assert len(provider.seen.results) == 2


def test_a_request_that_boto3_signed_is_forwarded_unchanged(provider, proxy):
    for url in (provider.url, proxy.url):
        client = clients.Bedrock(url, aws_access_key_id="AKIDMADEUP", aws_secret_access_key="made-up")
        with pytest.raises(client.error):
            client.ask(broken(client.wire), stream=False)
    direct, relayed = provider.attempts
    assert relayed.raw == direct.raw
    assert any("sign" in note.lower() for note in proxy.record().notes)
