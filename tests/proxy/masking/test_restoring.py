"""Replies get their secrets back, however they are cut."""

import base64
import json
import random

import pytest
from botocore.eventstream import EventStreamBuffer

from fairlead.proxy.masking.known import Known, Secret
from fairlead.proxy.masking.restoring import Restorer
from fairlead.sanitizers.framing import Framer, Unframed
from tests.made_up import MadeUp, private_key
from tests.proxy.masking.support import ENV, PASSWORD, TOKEN, masked, placeholders, reading_env
from tests.standin import Call, Reply
from tests.standin.cache import Usage
from tests.standin.replies import anthropic, bedrock, chat, code_assist, gemini, invoke, responses
from tests.standin.replies.reply import Answer, sse
from tests.standin.seen import Seen
from tests.standin.wire import WIRES

KNOWN = Known(
    Secret(value.encode(), kind, kind.upper(), False, b"key")
    for kind, value in {
        "github-pat": TOKEN,
        "password": PASSWORD,
        "pem": private_key(MadeUp().key_lines(60)),
    }.items()
)
NAMES = {secret.placeholder.decode(): secret.value.decode() for secret in KNOWN.secrets.values()}
# The agent itself has sent the second, so it passes.
FIRST, UNKNOWN = next(iter(NAMES)), "FLSECRET_token_1111111111111111"
SHAPES = {"anthropic": anthropic, "chat": chat, "responses": responses, "gemini": gemini, "bedrock": bedrock}
STREAMS = SHAPES | {"invoke": invoke, "array": gemini}


def answer(reply):
    return Answer(reply, Seen(), Usage(1, 0, 0, 1), "model", 1)


def restoring(content_type="text/event-stream"):
    restorer = Restorer(KNOWN, [UNKNOWN.encode()], "anthropic")
    return Framer(content_type, [restorer]), restorer


def plain(text):
    for name, value in NAMES.items():
        text = text.replace(name, value)
    return text


def on_the_wire(name, reply):
    chunks = STREAMS[name].stream(answer(reply))
    if name == "array":
        return b"[" + b",\r\n".join(json.dumps(json.loads(c[5:]), indent=1).encode() for c in chunks) + b"]"
    return b"".join(chunks)


def restored(name, *chunks):
    body, _ = restoring(STREAMS[name].STREAM_TYPE)
    return b"".join(map(body.feed, chunks)) + body.end()


def events_in(name, raw):
    if name == "array":
        return json.loads(raw)
    if name in ("bedrock", "invoke"):
        (frames := EventStreamBuffer()).add_data(raw)
        events = [json.loads(frame.payload) for frame in frames]
        return (
            [json.loads(base64.b64decode(each["bytes"])) for each in events] if name == "invoke" else events
        )
    return [json.loads(line[6:]) for line in raw.splitlines() if line.startswith(b"data: {")]


def gathered(name, raw):
    """The text and the one call's input, from the deltas that come before each one's end."""
    text, arguments = "", ""
    for event in events_in(name, raw):
        if name == "responses":
            kind = event["type"].removeprefix("response.")
            text += event["delta"] if kind == "output_text.delta" else ""
            arguments += event["delta"] if kind == "function_call_arguments.delta" else ""
            assert kind != "output_text.done" or event["text"] == text
            assert kind != "function_call_arguments.done" or event["arguments"] == arguments
        elif name == "chat":
            for choice in event["choices"]:
                assert not (arguments and choice["delta"].get("content"))
                text += choice["delta"].get("content", "")
                arguments += "".join(
                    call["function"]["arguments"] for call in choice["delta"].get("tool_calls", ())
                )
        elif name in ("gemini", "array"):
            for part in event["candidates"][0]["content"]["parts"]:
                assert not arguments and part.get("text") != ""
                text += "" if part.get("thought") else part.get("text", "")
                arguments += json.dumps(part["functionCall"]["args"]) if "functionCall" in part else ""
        else:
            delta = event.get("delta", {})
            assert not (arguments and "text" in delta)
            text += delta.get("text", "")
            arguments += delta.get("partial_json") or delta.get("toolUse", {}).get("input", "")
    return text, json.loads(arguments)


def saying(text, cut=None):
    return Reply(text, [Call("run", {"command": text})], thinking=f"I will use {FIRST}", cut=cut)


@pytest.mark.parametrize("name", STREAMS)
def test_deltas_may_be_cut_at_every_character(name):
    text = f'é "{"".join(NAMES)}" FLS {UNKNOWN} F{FIRST}0 FLSECRET_x'
    cuts = [lambda whole, at=at: [whole[:at], whole[at:]] for at in range(1, len(text))]
    for cut in (list, *cuts):
        raw = restored(name, on_the_wire(name, saying(text, cut)))
        assert gathered(name, raw) == (plain(text), {"command": plain(text)})
        assert f"I will use {FIRST}" in json.dumps(events_in(name, raw))


@pytest.mark.parametrize("name", STREAMS)
def test_what_the_agent_sent_passes_wherever_it_is_cut(name):
    raw = on_the_wire(name, saying(UNKNOWN, lambda text: [text[:-5], text[-5:]]))
    assert restored(name, raw) == raw


@pytest.mark.parametrize("name", SHAPES)
def test_a_shortened_placeholder_may_stand_in_prose_and_not_in_a_call(name):
    short = FIRST[:-12]
    raw = on_the_wire(name, Reply(f"It is {short}…", [Call("run", {"command": "ls"})]))
    assert restored(name, raw) == raw
    raw = restored(name, on_the_wire(name, Reply(calls=[Call("run", {"command": f"A={short}"})], cut=list)))
    assert b"Fairlead stopped this reply" in raw and short.encode() not in raw


def test_a_streamed_call_is_noted_whatever_its_tool_is_called():
    body, restorer = restoring()
    body.feed(on_the_wire("anthropic", Reply(calls=[Call("files/write", {"text": FIRST})])))
    assert restorer.notes() == ["secret_given: GITHUB-PAT to files/write"]


@pytest.mark.parametrize("name", STREAMS)
def test_the_bytes_may_be_cut_anywhere(name):
    raw = on_the_wire(name, saying(f"é {' '.join(NAMES)} F", lambda text: [text[:20], text[20:]]))
    whole, dice = restored(name, raw), random.Random(name)
    assert restored(name, *(raw[at : at + 1] for at in range(len(raw)))) == whole
    for at in dice.sample(range(len(raw)), 150):
        assert restored(name, raw[:at], raw[at:]) == whole


@pytest.mark.parametrize("name", SHAPES)
def test_masking_a_restored_reply_gives_back_what_the_provider_said(name):
    w, shape, dice = WIRES[name], SHAPES[name], random.Random(name)
    first = masked(reading_env(w), name)
    names = placeholders(first.body.decode())
    words = [*names, *names, "F", "FLSECRET_", " ", "\n", '"', "\\", "é", "😀", "-p", ":", "rope"]

    def cut(text):
        cuts = sorted(dice.sample(range(len(text)), min(len(text), dice.choice([2, 9, 999]))))
        return [
            text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True) if text[start:end]
        ]

    for _ in range(40):
        text = "".join(dice.choices(words, k=dice.randint(1, 8)))
        reply = Reply(text, [Call("run", {"command": text})], thinking=text, cut=cut)
        said = shape.whole(answer(reply))
        heard = json.loads(first.restore(json.dumps(said).encode()))
        assert gathered(name, first.restore(on_the_wire(name, reply), shape.STREAM_TYPE))[0] == (
            text.replace(names[0], TOKEN).replace(names[1], PASSWORD)
        )
        following = masked(reading_env(w, w.replay(heard)), name).body
        expected = json.dumps(reading_env(w, w.replay(said)))
        assert following.decode() == expected.replace(
            json.dumps(ENV)[1:-1], json.dumps(ENV.replace(TOKEN, names[0]).replace(PASSWORD, names[1]))[1:-1]
        )


@pytest.mark.parametrize("name", STREAMS)
def test_a_reply_with_no_placeholder_passes_byte_for_byte(name):
    raw = on_the_wire(name, Reply("OFF FLSECRET_ F", [Call("run", {"a": "F"})], thinking="OF", cut=list))
    assert restored(name, raw[:77], raw[77:]) == raw


def test_only_what_could_start_a_placeholder_is_held_back():
    def delta(text):
        return sse(
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}, True
        )

    body, _ = restoring()
    pieces = ["So. ", "Use FLSE", "CRET_git", FIRST[12:], " or a PDF", "!"]
    passed = [
        [event["delta"]["text"] for event in events_in("anthropic", body.feed(delta(text)))]
        for text in pieces
    ]
    assert passed == [["So. "], [], [], [f"Use {TOKEN}", "", ""], [], [" or a PDF", "!"]]


def test_a_stream_that_stops_early_loses_nothing():
    body, _ = restoring()
    raw = body.feed(sse({"choices": [{"index": 0, "delta": {"content": "OFF"}}]})) + body.end()
    assert [event["choices"][0]["delta"]["content"] for event in events_in("chat", raw)] == ["OFF"]


def test_calls_that_stream_side_by_side_are_kept_apart():
    def piece(index, text):
        return sse(
            {"choices": [{"delta": {"tool_calls": [{"index": index, "function": {"arguments": text}}]}}]}
        )

    names = list(NAMES)[:2]
    raw = b"".join(
        piece(n, f'"{name}"'[part]) for part in (slice(15), slice(15, None)) for n, name in enumerate(names)
    )
    calls = [
        event["choices"][0]["delta"]["tool_calls"][0] for event in events_in("chat", restored("chat", raw))
    ]
    texts = ["".join(call["function"]["arguments"] for call in calls if call["index"] == n) for n in (0, 1)]
    assert list(map(json.loads, texts)) == [TOKEN, PASSWORD]


def test_a_custom_tools_input_and_the_final_events_are_restored():
    name = list(NAMES)[1]
    raw = restored(
        "responses", on_the_wire("responses", Reply(calls=[Call("patch", f"+A={name}")], cut=list))
    )
    events = events_in("responses", raw)
    assert "".join(event.get("delta", "") for event in events) == f"+A={PASSWORD}"
    assert events[-1]["response"]["output"][0]["input"] == f"+A={PASSWORD}" and b"FLSECRET" not in raw


def test_vertex_may_stream_a_calls_arguments():
    def piece(text, **more):
        call = {"partialArgs": [{"jsonPath": "$.command", "stringValue": text, **more}]}
        return sse({"candidates": [{"content": {"parts": [{"functionCall": call}]}}]})

    events = events_in(
        "gemini", restored("gemini", piece(FIRST[:9], willContinue=True), piece(FIRST[9:] + " F"))
    )
    calls = [event["candidates"][0]["content"]["parts"][0]["functionCall"] for event in events]
    assert "".join(call["partialArgs"][0]["stringValue"] for call in calls) == f"{TOKEN} F"


def test_code_assist_wraps_its_events_and_ends_its_lines_with_crlf():
    chunks = gemini.stream(answer(saying(f"{FIRST} F", list)))
    raw = b"".join(sse({"response": json.loads(chunk[5:])}) for chunk in chunks).replace(b"\n", b"\r\n")
    body, _ = restoring(code_assist.STREAM_TYPE)
    inner = b"".join(sse(event["response"]) for event in events_in("gemini", body.feed(raw)))
    assert gathered("gemini", inner) == (f"{TOKEN} F", {"command": f"{TOKEN} F"})


def test_a_damaged_frame_is_not_given_a_new_checksum():
    frame = bedrock.frame("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": f"a {FIRST}"}})
    with pytest.raises(Unframed, match="checksum"):
        restored("bedrock", frame.replace(b'"a ', b'"b '))
