"""Histories that are too large, in every wording."""

import pytest

from tests.proxy.refusals.rows import INVOKE, PROMPT, hosted, past, refused, table, vertex
from tests.standin import Refusal, media
from tests.standin.wordings import OVERFLOW

WINDOW = 20_000
# The dialect that each wording is met on, if not Chat.
SPOKEN_ON = {
    "anthropic": ("anthropic", "gateway", "llama.cpp"),
    "bedrock": ("bedrock", "bedrock-claude", "bedrock-bytes", "chat-older"),
    "responses": ("responses", "tokens-per-minute", "llama.cpp"),
    "gemini": ("gemini", "gemini-older", "vertex-gemini"),
}
SPOKEN_ON["chat"] = (
    *sorted(set(OVERFLOW) - {"vertex-claude"} - {name for names in SPOKEN_ON.values() for name in names}),
    *("chat-older", "tokens-per-minute", "llama.cpp"),
)


def long_run(w, **fields):
    """About 30,000 tokens, nearly all of it tool output."""
    turns = [
        w.user(f"Task {n}.")
        + w.exchange(f"c{n}", f"Output {n}: " + "some more words " * 250)
        + w.assistant("Done.")
        for n in range(30)
    ]
    return past(w, *turns, **fields)


def assert_shrunk_with_care(seen):
    assert seen.tokens > WINDOW * 0.3
    assert seen.results[-1].startswith("Output 29: some more")
    assert all(f"Task {n}." in seen.said("user") for n in range(30))


@table(
    "wording",
    **{f"{name}-on-{dialect}": (dialect, "", name) for dialect, names in SPOKEN_ON.items() for name in names},
)
async def test_over_the_window(w, mend, wording):
    body = long_run(w, max_tokens=1000) if w.name == "chat" else long_run(w)
    assert_shrunk_with_care(await mend(body, window=WINDOW, overflow=wording))


@refused(anthropic="Prompt is too long")
async def test_vertex_calls_an_overflow_413(w, mend):
    assert_shrunk_with_care(
        await mend(hosted(long_run(w)), path=vertex(w), window=WINDOW, overflow="vertex-claude")
    )


@refused(anthropic="input length and `max_tokens` exceed context limit")
async def test_input_and_output_together_over_the_window(w, mend, provider):
    assert_shrunk_with_care(await mend(long_run(w, max_tokens=20_000), window=40_000, output_counts=True))
    assert provider.attempts[-1].body["max_tokens"] == 20_000


@refused(responses="Your input exceeds the context window", bedrock="Input is too long for requested model")
async def test_an_overflow_inside_a_200(w, mend):
    assert_shrunk_with_care(await mend(long_run(w), stream=True, window=WINDOW, overflow_in_stream=True))


@refused(anthropic="Input is too long for requested model")
async def test_an_overflow_inside_a_200_from_invoke_model(w, mend):
    quirks = {"window": WINDOW, "overflow": "bedrock", "overflow_in_stream": True}
    assert_shrunk_with_care(await mend(hosted(long_run(w)), path=f"{INVOKE}-with-response-stream", **quirks))


@refused(responses="Your input exceeds the context window")
async def test_a_compaction_request_that_is_itself_too_long(w, mend):
    assert_shrunk_with_care(await mend(long_run(w), path="/v1/responses/compact", window=WINDOW))


def piled_up(w):
    """About 660 KB of images."""
    images = [media.image(size=(128, 128), seed=seed, noise=True) for seed in range(10)]
    return past(w, *(w.user("Look.", w.image(image)) + w.assistant("Seen.") for image in images)), images


@refused(
    **dict.fromkeys(("anthropic", "chat", "responses", "bedrock"), "Request exceeds the maximum size"),
    gemini="Request payload size exceeds the limit: 400000 bytes",
)
async def test_images_pile_up(w, mend):
    body, images = piled_up(w)
    seen = await mend(body, max_body_bytes=400_000)
    assert seen.images[-2:] == images[-2:]
    assert seen.said("user").count("Look.") == 10


@pytest.mark.parametrize(
    "message",
    [
        "Request exceeds the maximum allowed number of bytes.",
        "Request exceeds the maximum allowed size of 0.4 MB",
    ],
)
@refused(anthropic="Request exceeds the maximum allowed")
async def test_a_413_with_no_top_level_type(w, mend, message):
    def veto(body, seen):
        error = {"error": {"type": "request_too_large", "message": message}}
        return Refusal(message, 413, body=error) if len(str(body)) > 400_000 else None

    body, images = piled_up(w)
    assert (await mend(body, veto=veto)).images[-2:] == images[-2:]


@refused(anthropic="too many images and documents: 10 + 0 > 6")
async def test_too_many_images_in_the_older_wording(w, mend):
    def veto(body, seen):
        return (
            Refusal(f"too many images and documents: {len(seen.images)} + 0 > 6") if seen.images[6:] else None
        )

    body, images = piled_up(w)
    assert (await mend(body, veto=veto)).images[-3:] == images[-3:]


@refused(responses="Expected an array with maximum length 16384")
async def test_more_items_than_the_api_takes(w, mend):
    turns = [w.user(f"Task {n}.") + w.assistant("Done.") for n in range(8200)]
    assert f"Task 8199.\n{PROMPT}" in (await mend(past(w, *turns))).said("user")
