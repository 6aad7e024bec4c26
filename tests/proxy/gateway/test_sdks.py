"""Each provider's own SDK, with a Fairlead key where it expects the provider's.

The SDKs are slow to load, so each is imported where it is used.
"""

import pytest

from tests.proxy.gateway.support import HELD_KEY

HI = [{"role": "user", "content": "Hi"}]


def claude(url, **options):
    import anthropic

    with anthropic.Anthropic(base_url=url, max_retries=0, **options) as client:
        client.messages.create(model="claude-opus-5-5", max_tokens=10, messages=HI)


def chat(url, key):
    import openai

    with openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0) as client:
        client.chat.completions.create(model="gpt-5.5", messages=HI)


def responses(url, key):
    import openai

    with openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0) as client:
        list(client.responses.create(model="gpt-5.5", input="Hi", stream=True))


def azure(url, key):
    import openai

    with openai.AzureOpenAI(
        azure_endpoint=url, api_key=key, api_version="2025-04-01", max_retries=0
    ) as client:
        client.chat.completions.create(model="gpt-5.5", messages=HI)


def gemini(url, key):
    from google import genai

    with genai.Client(api_key=key, vertexai=False, http_options={"base_url": url}) as client:
        client.models.generate_content(model="gemini-2.5-pro", contents="Hi")


def bedrock(url, key):
    import boto3
    import botocore.config

    config = botocore.config.Config(retries={"total_max_attempts": 1})
    login = {"aws_access_key_id": key, "aws_secret_access_key": "unused", "region_name": "us-east-1"}
    client = boto3.client("bedrock-runtime", endpoint_url=url, config=config, **login)
    model = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
    client.converse(modelId=model, messages=[{"role": "user", "content": [{"text": "Hi"}]}])


BEARER = ("authorization", f"Bearer {HELD_KEY}")
# How to call, where the provider's key belongs, and how the SDK reports a 429.
SDKS = {
    "anthropic": (lambda url, key: claude(url, api_key=key), ("x-api-key", HELD_KEY), "RateLimitError"),
    "anthropic-token": (
        lambda url, key: claude(url, auth_token=key),
        ("x-api-key", HELD_KEY),
        "RateLimitError",
    ),
    "chat": (chat, BEARER, "RateLimitError"),
    "responses": (responses, BEARER, "RateLimitError"),
    "azure": (azure, ("api-key", HELD_KEY), "RateLimitError"),
    "gemini": (gemini, ("x-goog-api-key", HELD_KEY), "ClientError"),
    "bedrock": (bedrock, BEARER, "ThrottlingException"),
}


@pytest.mark.parametrize("sdk", SDKS)
def test_the_key_is_swapped_and_its_limit_is_the_sdks_own_error(sdk, gateway, keys, provider):
    call, expected, error_name = SDKS[sdk]
    key = keys("create", "ci", "--team", "search", "--requests-per-minute", "1")
    call(f"{gateway.url}/held", key)
    with pytest.raises(Exception, match="1 requests a minute") as refusal:
        call(f"{gateway.url}/held", key)

    (sent,) = provider.accepted
    assert [(name.lower(), value) for name, value in sent.headers.items() if HELD_KEY in value] == [expected]
    assert key not in f"{list(sent.headers.items())}{sent.query}"
    assert type(refusal.value).__name__ == error_name
    assert (gateway.record().caller, gateway.record().team) == ("ci", "search")
    assert gateway.record(2).status == 429
