import base64
import gzip
import json
import random
import sys
import tracemalloc
import zlib

import brotli
import pytest
from msgspec.structs import replace
from multidict import CIMultiDict

from fairlead.proxy.wire.observers import ErrorObserver, UsageObserver
from fairlead.proxy.wire.stream import ReplyStream
from fairlead.sanitizers.apis.api import Usage
from tests.proxy.server.samples import aws_frame

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

WORDS = 'The model writes {"usage": {"input_tokens": 5}} é ' * 20
ANTHROPIC = {"input_tokens": 10, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 90}
READ_ONLY = Usage(input_tokens=1000, output_tokens=42, cache_read_tokens=900)
WRITTEN = replace(READ_ONLY, cache_write_tokens=90)
FIGURES = {
    "anthropic": ({"usage": ANTHROPIC | {"output_tokens": 42}}, WRITTEN),
    "chat": (
        {
            "usage": {
                "prompt_tokens": 1000,
                "completion_tokens": 42,
                "prompt_tokens_details": {"cached_tokens": 900},
            }
        },
        READ_ONLY,
    ),
    "responses": (
        {
            "usage": {
                "input_tokens": 1000,
                "input_tokens_details": {"cached_tokens": 900},
                "output_tokens": 42,
            }
        },
        READ_ONLY,
    ),
    "gemini": (
        {
            "usageMetadata": {
                "promptTokenCount": 1000,
                "cachedContentTokenCount": 900,
                "candidatesTokenCount": 40,
                "thoughtsTokenCount": 2,
            }
        },
        READ_ONLY,
    ),
    "bedrock": (
        {
            "usage": {
                "inputTokens": 10,
                "outputTokens": 42,
                "cacheReadInputTokens": 900,
                "cacheWriteInputTokens": 90,
            }
        },
        WRITTEN,
    ),
}
ANTHROPIC_EVENTS = [
    {"message": {"usage": ANTHROPIC | {"output_tokens": 1}}},
    *[{"delta": {"text": WORDS}}] * 100,
    {"usage": {"input_tokens": None, "output_tokens": 42}},
]


def sse(events):
    return "".join(f"data: {json.dumps(event, ensure_ascii=False)}\n\n" for event in events).encode()


def frames(payloads):
    return b"".join(aws_frame("chunk", payload) for payload in payloads)


def observed(chunks, content_type, encoding=""):
    """The reply's usage, and the code of the error that ended it. Watching changes no byte."""
    usage, errors = UsageObserver(), ErrorObserver()
    headers = CIMultiDict({"content-type": content_type, "content-encoding": encoding})
    stream = ReplyStream(headers, [usage, errors])
    for chunk in chunks:
        assert list(stream.feed(chunk)) == [chunk]
    assert stream.end() == b""
    return usage.usage(), errors.code


def read(data, content_type="text/event-stream", encoding=""):
    dice, at, chunks = random.Random(len(data)), 0, []
    while at < len(data):
        chunks.append(data[at : (at := at + dice.choice([1, 7, 300, 40_000]))])
    return observed(chunks, content_type, encoding)[0]


@pytest.mark.parametrize("dialect", FIGURES)
@pytest.mark.parametrize("length", [0, 100])
def test_every_dialect_gives_the_same_figures(dialect, length):
    figures, expected = FIGURES[dialect]
    body = {"input": {"usage": {"cache_write_tokens": 1}}, "text": WORDS * length, **figures}
    assert read(json.dumps(body, indent=1).encode(), "application/json") == expected
    events = [*[{"text": WORDS, "usage": None}] * length, figures]
    assert read(sse(events)) == read(frames(events), "application/vnd.amazon.eventstream") == expected


@pytest.mark.parametrize("output_chars", [10, 3_000_000])
def test_a_large_usage_object_is_read_after_output_of_any_size(output_chars):
    figures, expected = FIGURES["responses"]
    items = {f"item_{number}": {"usage": {"input_tokens": 1}} for number in range(2000)}
    response = {"output": "x" * output_chars, "usage": figures["usage"] | {"attribution": items}}
    assert read(sse([{"type": "response.completed", "response": response}])) == expected
    assert read(json.dumps(response).encode(), "application/json") == expected


def test_geminis_array_gives_the_figures_of_its_last_element():
    figures, expected = FIGURES["gemini"]
    elements = [{"text": WORDS + "\\]}", "usageMetadata": {"promptTokenCount": 1}}] * 20 + [figures]
    assert read(json.dumps(elements, indent=2).encode(), "application/json") == expected


def test_a_stream_that_splits_its_figures_is_put_together():
    wrapped = [{"bytes": base64.b64encode(json.dumps(each).encode()).decode()} for each in ANTHROPIC_EVENTS]
    assert (
        read(sse(ANTHROPIC_EVENTS)) == read(frames(wrapped), "application/vnd.amazon.eventstream") == WRITTEN
    )
    assert read(sse(ANTHROPIC_EVENTS)[:50_000]).input_tokens == 1000


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [
        ("gzip", gzip.compress),
        ("GZIP", lambda data: gzip.compress(data[:999]) + gzip.compress(data[999:])),
        ("deflate", zlib.compress),
        ("br", lambda data: brotli.compress(data, quality=1)),
        ("zstd", lambda data: zstd.compress(data[:999]) + zstd.compress(data[999:])),
    ],
)
def test_compressed_replies_are_read_in_bounded_memory(encoding, compress):
    data = compress(sse(ANTHROPIC_EVENTS[:1]) + b":" * 30_000_000 + b"\n\n" + sse(ANTHROPIC_EVENTS[1:]))
    tracemalloc.start()
    try:
        assert read(data, encoding=encoding) == WRITTEN
        assert tracemalloc.get_traced_memory()[1] < 6_000_000
    finally:
        tracemalloc.stop()
    assert read(b"not compressed at all" * 9, encoding=encoding) is None


@pytest.mark.parametrize(
    "data", [b"", b'{"usage": {', b'{"usage": {"a": 1}}', b'{"usage": {"a":' + b"[" * 9000]
)
def test_a_reply_without_figures_gives_none(data):
    assert read(data) is None


def test_figures_that_are_no_counts_are_zero():
    assert read(b'{"usage": {"input_tokens": "many", "output_tokens": 99999999999999999999}}') == Usage()


def test_a_compaction_and_an_advisor_are_added_to_the_totals_that_leave_them_out():
    steps = [
        {"type": "compaction", "input_tokens": 100, "cache_read_input_tokens": 50_000, "output_tokens": 80},
        {"type": "message", "input_tokens": 200, "output_tokens": 8},
        {"type": "advisor_message", "input_tokens": 1000, "output_tokens": 20},
        "unknown",
    ]
    last = {"usage": {"input_tokens": 200, "output_tokens": 8, "iterations": steps}}
    events = [{"message": {"usage": {"input_tokens": 100, "cache_read_input_tokens": 50_000}}}, last]
    last["usage"]["cache_read_input_tokens"] = 0
    expected = Usage(input_tokens=51_300, output_tokens=108, cache_read_tokens=50_000)
    assert read(json.dumps(last).encode(), "application/json") == read(sse(events)) == expected


VECTORS = [{"embedding": [0.123456] * 3000}] * 3


@pytest.mark.parametrize(
    ("body", "made"),
    [
        ({"data": VECTORS, "usage": {"prompt_tokens": 8, "total_tokens": 8}}, 0),
        ({"usage": {"total_tokens": 8}, "data": VECTORS}, 0),
        ({"embeddings": VECTORS, "usageMetadata": {"promptTokenCount": 8}}, 0),
        ({**VECTORS[0], "inputTextTokenCount": 8}, 0),
        ({"embeddings": VECTORS, "prompt_eval_count": 8}, 0),
        ({"choices": [{"text": WORDS}], "usage": {"prompt_tokens": 8, "completion_tokens": 3}}, 3),
        ({"response": WORDS, "prompt_eval_count": 8, "eval_count": 3}, 3),
    ],
)
def test_embeddings_and_legacy_completions_give_their_figures(body, made):
    assert read(json.dumps(body).encode(), "application/json") == Usage(input_tokens=8, output_tokens=made)
