import json

import pytest

from fairlead.proxy.server.headers import note_client
from tests.proxy.audit.support import record
from tests.proxy.records.test_usage import observed
from tests.proxy.server.samples import aws_frame

SSE, AWS = "text/event-stream", "application/vnd.amazon.eventstream"
ERROR = {"error": {"code": 503, "message": "private words", "status": "UNAVAILABLE"}}
FAILED = {"type": "response.failed", "response": {"error": {"code": "server_error"}, "instructions": "x"}}


def events(*payloads):
    return "".join(f"data: {json.dumps(each)}\r\n\r\n" for each in ({"text": "Hi"}, *payloads))


@pytest.mark.parametrize(
    ("kind", "reply", "code"),
    [
        (SSE, events({"type": "error", "error": {"type": "overloaded_error"}}), "overloaded_error"),
        (SSE, events({"error": {"message": "private words"}}) + "data: [DONE]\n\n", "error"),
        (SSE, events(FAILED), "server_error"),
        (SSE, events(FAILED | {"tools": "x" * 50_000}), "server_error"),
        (SSE, "event: response.failed\ndata: " + json.dumps(FAILED)[:50], "response.failed"),
        (SSE, events() + json.dumps(ERROR, indent=2), "UNAVAILABLE"),
        ("application/json", f'[{{"text": "Hi"}}\n,\r\n{json.dumps(ERROR, indent=2)}\n]', "UNAVAILABLE"),
        (
            AWS,
            aws_frame("throttlingException", {"message": "private words"}, exception=True),
            "throttlingException",
        ),
        (SSE, events({"text": events(ERROR, FAILED) * 200}), None),
        (SSE, events({"type": "response.completed", "response": {"error": None}}), None),
        (SSE, events({"type": "content_block_start", "content_block": {"type": "error"}}), None),
        ("application/json", json.dumps({"content": [{"input": ERROR}]}, indent=0), None),
    ],
    ids=range(12),
)
def test_an_error_event_is_found_and_the_models_words_are_none(kind, reply, code):
    data = reply.encode() if isinstance(reply, str) else reply
    assert observed([data[at : at + 1000] for at in range(0, len(data), 1000)], kind)[1] == code


@pytest.mark.parametrize(
    ("agent", "named"),
    [
        ("claude-cli/2.1.0 (external, cli)", ("claude-cli", "2.1.0")),
        ("Anthropic/JS 0.70.0", ("Anthropic/JS", "0.70.0")),
        ("GeminiCLI/v0.9.0/gemini-3 (linux; x64)", ("GeminiCLI", "0.9.0")),
        ("node", ("node", None)),
        ("\udcff", (None, None)),
    ],
    ids=range(5),
)
def test_a_client_is_named_by_its_first_product(agent, named):
    note_client(found := record(), {"user-agent": agent, "traceparent": f"00-{'0' * 32}-{'1' * 16}-01"})
    assert (found.client, found.client_version, found.trace_id) == (*named, None)
