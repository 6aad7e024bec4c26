"""What strays in from another API or an agent arrives as the target's own."""

import json
from itertools import permutations

import pytest

from tests.sanitizers.support import Note, changed, fenced, mend, mend_between, note
from tests.standin import media
from tests.standin.wire import WIRES

A, C, R, G, B = WIRES.values()
PNG, PDF = media.png(), media.pdf()
URL, B64, LINK = media.data_url(PNG), media.b64(PNG), "https://example.com/a.png"
PAIRS = list(permutations(WIRES.values(), 2))
each_pair = pytest.mark.parametrize(("wire", "other"), PAIRS, ids=repr)


def is_lossless(mended):
    return not any(change.lossy for change in mended.result.changes)


@each_pair
def test_another_apis_parts(wire, other):
    mended = mend(wire, wire.user(other.text("look"), other.image(PNG), other.document(PDF)))
    seen = mended.seen
    assert (seen.said("user"), seen.images, seen.documents) == ("look", [PNG], [PDF])
    assert is_lossless(mended)


@each_pair
def test_another_apis_messages(wire, other):
    mended = mend_between(wire, other.exchange("c1", "ok", input={"path": "a"}), other.assistant("done"))
    seen = mended.seen
    assert (seen.said("user"), seen.said("assistant"), seen.results) == ("ask\nnext", "done", ["ok"])
    assert [(call.name, call.text.replace(" ", "")) for call in seen.calls] == [("read", '{"path":"a"}')]
    assert is_lossless(mended)


# Chat's is a key of the message, which other APIs are sent as any unknown key is.
@pytest.mark.parametrize(("wire", "other"), [pair for pair in PAIRS if pair[1] is not C], ids=repr)
def test_another_apis_reasoning_goes_and_is_a_loss(wire, other):
    mended = mend_between(wire, other.assistant(other.thinking("secret"), "said"))
    assert (mended.seen.said("assistant"), b"secret" in mended.result.body) == ("said", False)
    assert not is_lossless(mended)


@pytest.mark.parametrize("other", [G, B], ids=repr)
def test_another_apis_error_stays_an_error(other):
    mended = mend_between(A, A.assistant(A.call("c1")), A.user(other.result("c1", "no", error=True)))
    assert mended.history[2] == A.user({**A.result("c1", error=True), "content": "no"})[0]


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image", "data": B64, "mimeType": "image/png"},
        {"type": "image", "image": B64},
        {"type": "image", "image": {"data": B64}},
        {"type": "image_url", "image_url": URL},
        {"type": "input_image", "image_url": {"url": URL}},
        {"type": "media", "data": B64, "mediaType": "image/png"},
        {"type": "resource", "resource": {"blob": B64, "mimeType": "image/png"}},
        {"type": "screenshot", "shot": {"full": {"src": URL}}},
        {"type": "screenshot", "src": f"DATA:image/png;BASE64,{B64}"},
    ],
    ids=lambda part: " ".join([part["type"], *list(part)[1:]]),
)
def test_an_agents_image(part):
    mended = mend(A, A.user(part))
    assert (mended.history, mended.changes) == (
        A.user(A.image(PNG)),
        ["foreign-part repaired messages.0.content.0"],
    )


@pytest.mark.parametrize(
    "part",
    [
        {"type": "hologram", "url": LINK},
        {"type": "file", "path": "a.txt"},
        {"type": "audio", "id": "a1"},
        {"type": "resource", "uri": "file:///a"},
        {"type": "video_url", "video_url": {"url": media.data_url(b"\0\1", "video/mp4")}},
        {"type": "quote", "text": "data: 1, 2"},
        {"type": "quote", "text": f"the file has {URL}"},
        {"type": "hologram", "a": {"b": {"c": {"deep": URL}}}},
        {"type": "hologram", "text": "a", "json": {}},
        {"type": "text", "text": 1},
        7,
    ],
    ids=lambda part: str(part)[:40],
)
def test_what_only_looks_like_a_known_part_is_forwarded(wire, part):
    assert mend(wire, wire.user("look", part)).changes == []


@pytest.mark.parametrize(
    "part",
    [
        {"type": "audio", "data": "AAE=", "mimeType": "audio/wav"},
        {"type": "file", "url": "data:audio/wav;base64,AAE="},
        {"type": "resource", "resource": {"blob": "AAE=", "mimeType": "audio/wav"}},
    ],
    ids=lambda part: part["type"],
)
def test_an_agents_sound_reaches_only_the_api_that_hears(part):
    assert mend(G, G.user(part)).history == G.user(G.image("AAE=", "audio/wav"))
    assert mend(R, R.user(part)).history == R.user(note(R, "audio/wav"))


def test_an_mcp_resource_of_text_is_text():
    resource = {"type": "resource", "resource": {"uri": "file:///a", "text": "words"}}
    assert mend(A, A.user(resource)).history == A.user("words")


@pytest.mark.parametrize("kind", ["file", "upload"])
@pytest.mark.parametrize("key", ["filename", "name"])
def test_an_agents_text_file_keeps_its_name(kind, key):
    text = mend(A, A.user({"type": kind, key: "a.md", "url": media.data_url(b"hi", "text/plain")})).seen.text
    assert (text, fenced(text)) == (Note("a.md"), "hi")


@pytest.mark.parametrize("key", ["input", "args"])
@pytest.mark.parametrize(
    ("keys", "content", "failed"),
    [
        ({"output": {"type": "text", "value": "ok"}}, "ok", False),
        ({"output": {"type": "json", "value": [1]}}, "[1]", False),
        ({"output": {"type": "error-json", "value": {"a": 1}}}, '{"a":1}', True),
        ({"output": {"type": "content", "value": [A.text("a"), A.text("b")]}}, A.parts("ab"), False),
        ({"result": {"value": 1, "unit": "m"}}, '{"value":1,"unit":"m"}', False),
        ({"result": {"type": "cat"}}, '{"type":"cat"}', False),
        ({"result": "no", "isError": True}, "no", True),
    ],
    ids=str,
)
def test_the_ai_sdks_calls_and_results(key, keys, content, failed):
    call = {"type": "tool-call", "toolCallId": "c1", "toolName": "read", key: {"path": "a"}}
    result = {"role": "tool", "content": [{"type": "tool-result", "toolCallId": "c1", **keys}]}
    assert mend_between(A, A.assistant(call), result).history[1:-1] == A.assistant(
        A.call("c1", input={"path": "a"})
    ) + A.user({**A.result("c1", error=failed), "content": content})


def test_a_tool_message_of_the_ai_sdk_is_not_taken_for_chats_own():
    result = {"role": "tool", "content": [{"type": "tool-result", "toolCallId": "c1", "result": "ok"}]}
    assert mend_between(C, C.assistant(C.call("c1")), result).history[1:-1] == C.exchange("c1", "ok")


@pytest.mark.parametrize(("role", "meant"), [("Human", "user"), ("ai", "assistant"), ("bot", "assistant")])
@pytest.mark.parametrize("content", [{"content": "hi"}, {"parts": ["hi"]}], ids=str)
def test_another_name_for_a_role(wire, role, meant, content):
    expected = [{"role": meant, "content": "hi"}] if wire is C else getattr(wire, meant)("hi")
    assert mend(wire, {"role": role, **content}).history == expected


@pytest.mark.parametrize("entry", [{"type": "hologram"}, {"role": "narrator", "content": "hi"}, "hi"])
def test_an_unknown_entry_is_forwarded(wire, entry):
    assert mend_between(wire, entry, wire.user(A.image(PNG), C.image(PNG))).history[1] == entry


@pytest.mark.parametrize(("value", "text"), [({"rows": 1}, '{"rows":1}'), (7, "7"), (A.text("a"), "a")])
def test_a_bare_value_in_a_result_becomes_text(value, text):
    mended = mend_between(A, A.assistant(A.call("c1")), A.user({**A.result("c1"), "content": value}))
    assert mended.seen.results == [text]
    assert mended.changes == ["foreign-part repaired messages.2.content.0.content"]


def test_a_string_among_blocks_becomes_a_block(wire):
    (message,) = wire.user("a", "b")
    message["parts" if wire is G else "content"][1] = "b"
    assert mend(wire, message).history == wire.user("a", "b")


def test_a_tools_json_stays_json_only_in_its_own_api():
    result = B.user(B.result("c1", {"json": {"sessionID": "s", "rows": 1}}))
    assert mend_between(B, B.assistant(B.call("c1")), result).changes == []
    assert mend_between(A, A.assistant(A.call("c1")), result).seen.results == ['{"sessionID":"s","rows":1}']
    answer = {"functionResponse": {"name": "read", "response": {"sessionID": "s", "rows": 1}}}
    assert mend_between(G, G.assistant(G.call("")), G.user(answer)).changes == []


@pytest.mark.parametrize(
    ("wire", "summary"),
    [(C, {"type": "compaction", "content": "so far"}), (A, {"type": "compaction", "summary": "so far"})],
    ids=repr,
)
def test_a_foreign_summary_becomes_text(wire, summary):
    assert (
        mend_between(wire, wire.assistant(summary, "said")).history[1] == wire.assistant("so far", "said")[0]
    )


def test_a_sealed_summary_is_forwarded():
    assert mend_between(A, A.assistant({"type": "compaction", "encrypted_content": "x"})).changes == []


def test_another_apis_server_tool_becomes_a_record():
    call = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "q"}}
    assert '"query":"q"' in fenced(mend_between(C, C.assistant(call)).seen.said("assistant"))


def test_each_role_of_responses_has_its_own_type_of_text():
    output = {"type": "output_text", "text": "a"}
    turns = R.user(output), R.assistant(R.text("b"), R.call("c1")), R.user(R.result("c1", output))
    assert mend(R, *turns).history == R.user("a") + R.assistant("b", R.call("c1")) + R.user(
        R.result("c1", R.text("a"))
    )


def test_a_responses_item_inside_a_message_comes_out_of_it():
    reply = {"role": "assistant", "id": "msg_1", "content": ["a", dict(R.call("c1")), "b"]}
    history = mend_between(R, reply, R.user(R.result("c1", "ok"))).history
    (a,), (b,) = R.assistant("a"), R.assistant("b")
    assert history[1:4] == [
        {"role": "assistant", "id": "msg_1", "content": a["content"]},
        R.call("c1"),
        {"role": "assistant", "content": b["content"]},
    ]


@pytest.mark.parametrize(
    ("wire", "keys"),
    [
        (A, {"annotations": []}),
        (C, {"time": {}}),
        (R, {"citations": []}),
        (G, {"id": "prt_1"}),
        (C, {"id": "prt_1"}),
        (B, {"_meta": {}}),
    ],
    ids=repr,
)
def test_a_foreign_key_goes_and_an_unknown_one_stays(wire, keys):
    for kept in ({}, {"tone": "warm"}):
        mended = mend(wire, wire.user(wire.text("a") | keys | kept))
        assert mended.history == wire.user(wire.text("a") | kept)
        assert is_lossless(mended)


def test_a_whole_reply_in_the_history_keeps_only_its_role_and_content():
    (said,) = A.assistant("said")
    mended = mend_between(
        A, changed(said, type="message", id="msg_1", usage={"output_tokens": 1}, sessionID="s")
    )
    assert (mended.history[1], mended.changes) == (said, ["foreign-message repaired messages.1"])
    (said,) = B.assistant("said")
    assert mend_between(B, changed(said, type="message")).history[1] == said


@pytest.mark.parametrize(
    ("keys", "lossy"), [({"name": "Ann"}, " lossy"), ({"refusal": None}, ""), ({"sessionID": "s"}, "")]
)
def test_a_messages_foreign_key_is_a_loss_only_if_it_says_something(keys, lossy):
    (said,) = A.assistant("said")
    mended = mend_between(A, said | keys)
    assert (mended.history[1], mended.changes) == (said, [f"foreign-message repaired messages.1{lossy}"])


def test_bookkeeping_goes_from_an_item_once():
    mended = mend_between(R, changed(R.call("c1"), sessionID="s"), R.user(R.result("c1", "ok")))
    assert (mended.history[1], mended.changes) == (R.call("c1"), ["foreign-key repaired input.1"])


@pytest.mark.parametrize("wire", [A, R, B], ids=repr)
def test_chats_calls_are_found_beside_content_that_the_target_could_take(wire):
    seen = mend_between(wire, C.assistant("hm", C.call("c1")), C.result("c1", "ok")).seen
    assert (seen.said("assistant"), len(seen.calls), seen.results) == ("hm", 1, ["ok"])


def test_a_system_message_may_have_only_settings_or_geminis_parts():
    assert mend(A, A.user("ask"), {"role": "system", "output_config": {"effort": "low"}}).changes == []
    assert mend(A, A.user("ask"), G.message("system", "rule")).history[1:] == A.message("system", "rule")


def test_a_native_part_in_a_foreign_message_keeps_its_keys():
    cited = A.text("said") | {"citations": []}
    assert mend_between(A, {"role": "developer", "content": [cited]}).history[1]["content"][-1] == cited


def test_an_item_alone_inside_a_message_is_foreign_there():
    turns = (
        R.message("assistant", dict(R.thinking("hm")), dict(R.call("c1"))),
        R.user(dict(R.result("c1", "ok"))),
    )
    assert mend_between(R, *turns).history[1:-1] == R.exchange("c1", "ok")


def test_an_unanswered_foreign_call_gets_a_result_of_the_targets_own(wire):
    other = B if wire is A else A
    assert mend_between(wire, other.assistant(other.call("c1"))).seen.results == [Note("unknown")]


def test_the_ai_sdks_result_names_its_tool_for_gemini():
    result = {"type": "tool-result", "toolCallId": "c1", "toolName": "read", "result": "ok"}
    mended = mend_between(G, G.assistant(G.call("c1")), G.user(result))
    assert (mended.seen.results, mended.changes) == (
        ["ok"],
        ["foreign-tool-block repaired contents.2.parts.0"],
    )


def test_an_agents_result_that_cannot_stand_there_is_recorded_whole():
    result = {"type": "tool-result", "toolCallId": "c2", "result": "inner"}
    call = {"type": "tool-call", "toolCallId": "c2", "toolName": "read", "input": {}}
    seen = mend_between(A, A.exchange("c1", call, result)).seen
    assert [json.loads(fenced(piece.text)) for piece in seen.of("text", "tool")] == [call, result]


def test_a_data_url_inside_anthropics_own_block_is_no_attachment():
    blocks = [{"type": kind, "source": URL} for kind in ("search_result", "browser_state")]
    assert mend(A, A.user(*blocks)).changes == []


@pytest.mark.parametrize(
    "part",
    [
        {"type": "reasoning", "text": "hm"},
        G.thinking("hm"),
        {"type": "file", "url": "http://example.com/a.png"},
        {"type": "file", "url": media.data_url(b"")},
        {"type": "input_image", "file_id": "file-1"},
        C.image(media.HTML),
    ],
    ids=lambda part: str(part)[:40],
)
def test_what_lossless_mode_may_not_remove_stays_as_it_came_beside_an_edit(part):
    turn = A.assistant(part, "said", "")
    assert mend_between(A, turn, mode="lossless").history[1:-1] == A.assistant(part, "said")
