import asyncio

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from fairlead.proxy.gateway.key_store import KeyStore
from fairlead.proxy.gateway.keys import Key, digest_of, new_secret
from tests.proxy.server.samples import BROKEN, encoded

CONVERSE = "/model/anthropic.claude-v1%3A0/converse"
FOREIGN = encoded({"messages": [{"role": "user", "content": [{"type": "input_text", "text": "hi"}]}]})
CLIENT, GATEWAY = Credentials("AKIDCLIENT", "made-up"), Credentials("AKIDGATEWAY", "also-made-up", "session")


def signed_by(credentials, call):
    """Checks the signature as AWS would, from what arrived."""
    claim = dict(part.strip(",").split("=") for part in call.headers["authorization"].split()[1:])
    headers = {name: call.headers[name] for name in claim["SignedHeaders"].split(";")}
    request = AWSRequest(call.method, f"http://{call.headers['host']}{call.path}", headers, call.body)
    request.context["timestamp"] = call.headers["x-amz-date"]
    auth = SigV4Auth(credentials, "bedrock", "eu-west-1")
    expected = auth.signature(auth.string_to_sign(request, auth.canonical_request(request)), request)
    return claim["Signature"] == expected and claim["Credential"].startswith(credentials.access_key)


def client_signature(url, body):
    request = AWSRequest("POST", url, {"content-type": "application/json"}, body)
    SigV4Auth(CLIENT, "bedrock", "eu-west-1").add_auth(request)
    return dict(request.headers)


@pytest.fixture
def aws(monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("BOTO_CONFIG", str(tmp_path / "boto"))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", GATEWAY.access_key)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", GATEWAY.secret_key)
    monkeypatch.setenv("AWS_SESSION_TOKEN", GATEWAY.token)


@pytest.fixture
def holding(start, upstream):
    """Starts a proxy whose route /r/ holds a credential. Gives it, and the headers that open the route."""

    async def holding(**route):
        proxy, secret = await start(routes={"r": {"upstream": upstream.url, **route}}), new_secret()
        await asyncio.to_thread(
            KeyStore(proxy.services.audit.database).add, Key("test", digest_of(secret), 0)
        )
        return proxy, {"x-fairlead-key": secret}

    return holding


@pytest.mark.parametrize(
    ("path", "header", "value"),
    [
        ("/v1/messages", "x-api-key", "THEIRS"),
        ("/v1/chat/completions", "authorization", "Bearer THEIRS"),
        ("/v1beta/models/g:generateContent", "x-goog-api-key", "THEIRS"),
        ("/openai/deployments/d/chat/completions", "api-key", "THEIRS"),
        ("/model/m/converse", "authorization", "Bearer THEIRS"),
        ("/model/m/invoke", "authorization", "Bearer THEIRS"),
    ],
)
async def test_routes_key_replaces_the_callers(holding, upstream, monkeypatch, path, header, value):
    monkeypatch.setenv("PROVIDER_KEY", "THEIRS")
    proxy, entry = await holding(api_key_env="PROVIDER_KEY")
    own = dict.fromkeys(("authorization", "x-api-key", "api-key", "x-http-method-override"), "MINE")
    async with proxy.post(f"/r{path}?alt=sse&key=MINE&%6bey=MINE", headers=own | entry) as response:
        assert response.status == 200
    [call] = upstream.calls
    assert (call.path, call.headers.getall(header)) == (f"{path}?alt=sse", [value])
    assert "MINE" not in call.headers.values()
    assert "THEIRS" not in repr(await proxy.record()) + repr(proxy.services.routes)


async def test_bearer_key_survives_a_repair(proxy, upstream):
    async with proxy.post(CONVERSE, FOREIGN, headers={"authorization": "Bearer ABSKx"}):
        [call] = upstream.calls
    assert call.headers["authorization"] == "Bearer ABSKx"
    assert b"input_text" not in call.body


async def test_signed_request_is_forwarded_unchanged_and_the_record_says_why(proxy, upstream):
    async with proxy.post(CONVERSE, FOREIGN, headers=client_signature(proxy.origin + CONVERSE, FOREIGN)):
        [call] = upstream.calls
    assert call.body == FOREIGN
    assert signed_by(CLIENT, call)
    assert "SigV4" in (await proxy.record()).notes[0]


async def test_claim_of_a_signature_does_not_carry_another_host(proxy, upstream):
    async with proxy.post(headers={"authorization": "AWS4-HMAC-SHA256 x", "host": "admin.test"}):
        assert upstream.calls[0].headers["host"] == upstream.url.removeprefix("http://")


async def test_repaired_request_is_signed_again(holding, upstream, aws):
    proxy, entry = await holding(aws_sign=True, aws_region="eu-west-1")
    headers = client_signature(f"{proxy.origin}/r{CONVERSE}", FOREIGN) | entry
    async with proxy.post(f"/r{CONVERSE}", FOREIGN, headers=headers):
        [call] = upstream.calls
    assert b"input_text" not in call.body
    assert signed_by(GATEWAY, call)
    assert not signed_by(CLIENT, call)
    assert call.headers.getall("x-amz-security-token") == ["session"]


async def test_signing_without_credentials_says_so(holding, upstream, aws, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    proxy, entry = await holding(aws_sign=True, aws_region="eu-west-1")
    async with proxy.post(f"/r{CONVERSE}", FOREIGN, headers=entry) as response:
        assert response.status == 502
        assert "AWS credentials" in (await response.json())["message"]
    assert not upstream.calls


@pytest.mark.parametrize("anthropic", [True, False])
async def test_invoke_is_repaired_only_in_anthropics_format(proxy, upstream, anthropic):
    body = b'{"anthropic_version": "bedrock-2023-05-31", ' + BROKEN[1:] if anthropic else BROKEN
    async with proxy.post("/model/m/invoke", body):
        assert (upstream.calls[0].body != body) == anthropic
