import pytest

from fairlead.proxy.gateway.permissions import is_open

ARN = "arn%3Aaws%3Abedrock%3Aus-east-1%3A123456789012%3Aapplication-inference-profile%2Fabc123"


@pytest.mark.parametrize(
    "request_line",
    [
        "POST /v1/messages",
        "POST /v1/messages/count_tokens",
        "POST /v1/chat/completions",
        "POST /chat/completions",
        "POST /api/v1/chat/completions",
        "POST /v1/responses",
        "POST /v1/responses/compact",
        "POST /v1/responses/input_tokens",
        "POST /v1/embeddings",
        "POST /v1/alpha/search",
        "POST /openai/deployments/gpt-5.5/chat/completions",
        "POST /openai/v1/responses",
        "POST /v1beta/openai/chat/completions",
        "POST /v1beta/models/gemini-2.5-pro:streamGenerateContent",
        "POST /v1beta1/projects/p-1/locations/global/publishers/google/models/gemini-2.5-pro:countTokens",
        "POST /v1/projects/p/locations/us-east5/publishers/anthropic/models/claude-x@2025:streamRawPredict",
        "POST /model/us.anthropic.claude-sonnet-4-5-v1%3A0/converse-stream",
        f"POST /model/{ARN}/invoke",
        "GET /v1/models",
        "GET /v1beta/models/gemini-2.5-pro",
    ],
)
def test_inference_is_open(request_line):
    assert is_open(*request_line.split())


@pytest.mark.parametrize(
    "request_line",
    [
        "GET /v1/files",
        "POST /v1/files",
        "POST /v1/batches",
        "POST /v1/messages/batches",
        "GET /v1/organizations/api_keys",
        "GET /v1/responses/resp_1",
        "GET /v1/chat/completions",
        "DELETE /v1/models/ft-1",
        "POST /v1/threads/thread_1/messages",
        "POST /v1/files/x/v1/messages",
        "POST /v1/messages/../files",
        "GET /v1/models/..",
        "GET /v1/models/..%2Ffiles",
        "POST /model/..%2F..%2Fguardrail/converse",
        "POST /v1beta/models/gemini-2.5-pro:batchGenerateContent",
        "POST /upload/v1beta/files",
        "GET /",
    ],
)
def test_the_rest_is_closed(request_line):
    assert not is_open(*request_line.split())


def test_an_operator_opens_more_by_path_or_by_method_and_path():
    also = ("GET /v1/files/*", "/v1/audio/*")
    assert is_open("GET", "/v1/files/file-1", also)
    assert not is_open("DELETE", "/v1/files/file-1", also)
    assert is_open("POST", "/v1/audio/speech", also)
    assert not is_open("POST", "/v1/batches", also)
