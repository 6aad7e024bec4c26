"""An edit is written back in the API's own shape, and all that stood around it survives."""

import json
import re

import pytest

from fairlead.proxy import repair
from fairlead.sanitizers.apis import has_output
from tests.sanitizers.support import Note, changed, fenced, mend, mend_between, note, refusing
from tests.standin import media
from tests.standin.wire import WIRES

A, C, R, G, B = WIRES.values()
PNG, JPEG, PDF = media.png(), media.jpeg(), media.pdf()
LONG, NEW = "x" * 300, {"future": 1}
SHORT_TEXTS = {"max_text_chars": 200}
POINT = {"cachePoint": {"type": "default"}}


def cut(mended):
    """The history, with "cut" for each LONG that was shortened."""
    return json.loads(re.sub(r'"x+\\n\[fairlead: .*?\]\\nx+"', '"cut"', json.dumps(mended.history)))


def test_unknown_keys_of_a_text_and_of_its_message_survive(wire):
    def turn(text):
        return [entry | NEW for entry in wire.user(wire.text(text) | NEW)]

    assert cut(mend(wire, turn(LONG), profile=SHORT_TEXTS)) == turn("cut")


@pytest.mark.parametrize("wire", [A, C, R], ids=repr)
def test_content_that_was_a_string_stays_one(wire):
    mended = mend(wire, {"role": "user", "content": LONG}, profile=SHORT_TEXTS)
    assert cut(mended) == [{"role": "user", "content": "cut"}]
    assert mended.changes == [f"long-text trimmed {wire.history_key}.0.content lossy"]


@pytest.mark.parametrize("wire", [A, C, R], ids=repr)
def test_a_results_list_stays_a_list(wire):
    mended = mend_between(wire, wire.exchange("c1", wire.text(LONG)), profile=SHORT_TEXTS)
    assert cut(mended)[1:-1] == wire.exchange("c1", wire.text("cut"))


def with_more(part):
    """With an unknown key beside the block's own, and in the object that it wraps."""
    inner = ("function", "functionCall", "functionResponse", "toolUse", "toolResult", "file", "inlineData")
    wrapped = {
        key: part[key] | NEW
        for key in (*inner, "image_url", "image", "document")
        if isinstance(part.get(key), dict)
    }
    return changed(part, **wrapped, **({} if len(part) == 1 and "Data" not in str(part) else NEW))


def test_unknown_keys_of_a_call_and_of_its_result_survive(wire):
    def turns(name, text):
        call, result = wire.call("c1", name), wire.result("c1", text)
        return wire.assistant(with_more(call)) + wire.user(with_more(result))

    mended = mend_between(wire, turns("reader", LONG), profile=SHORT_TEXTS | {"max_tool_name_chars": 4})
    assert cut(mended)[1:-1] == turns("read", "cut")


def test_unknown_keys_of_an_attachment_survive(wire):
    def turn(end):
        image, document = wire.image(media.b64(PNG) + end), wire.document(media.b64(PDF) + end)
        return wire.user("look", with_more(image), with_more(document))

    assert mend(wire, turn("\n")).history == turn("")


def test_a_foreign_call_and_result_take_the_targets_exact_shape(wire):
    other = B if wire in (A, C) else A
    history = mend_between(wire, other.exchange("c1", "ok")).history[1:-1]
    call = G.call("", signature=None) if wire is G else wire.call("c1")
    result = wire.result("" if wire is G else "c1", "ok")
    assert history == wire.assistant(call) + wire.user(changed(result, content="ok") if wire is A else result)


def test_a_chat_custom_call_stays_custom_and_a_null_makes_none():
    def sent(call):
        return mend_between(C, {"role": "assistant", "tool_calls": [call]}, C.result("c1", "ok"))

    custom = {"id": "c1", "type": "custom", "custom": {"name": "a.b", "input": "free text"}}
    mended = sent(custom)
    assert mended.history[1]["tool_calls"] == [custom | {"custom": {"name": "a_b", "input": "free text"}}]
    assert mended.changes == ["tool-name repaired messages.1.tool_calls.0"]
    assert sent(C.call("c1", "a.b") | {"custom": None}).history[1]["tool_calls"] == [
        C.call("c1", "a_b") | {"custom": None}
    ]


@pytest.mark.parametrize("content", [None, "", "said"])
def test_an_edited_chat_reply_keeps_its_content_and_its_reasoning(content):
    def reply(name):
        return {
            "role": "assistant",
            "content": content,
            "reasoning": "hm",
            "tool_calls": [C.call("c1", name)],
        }

    assert mend_between(C, reply("a.b"), C.result("c1", "ok")).history[1] == reply("a_b")


def test_mistrals_document_is_right_as_it_is():
    part = {"type": "document_url", "document_url": media.data_url(PDF, "application/pdf")}
    assert mend(C, C.user(part)).changes == []


def test_gemini_keeps_snake_case():
    def turns(name, mime):
        call = {"function_call": {"name": name, "args": {"a": 1}}}
        image = {"inline_data": {"mime_type": mime, "data": media.b64(JPEG)}}
        return G.assistant(call) + G.user(
            {"function_response": {"name": "read", "response": {"a": "b"}, "parts": [image]}}
        )

    mended = mend_between(G, turns("reader", "image/pjpeg"), profile={"max_tool_name_chars": 4})
    assert mended.history[1:-1] == turns("read", "image/jpeg")
    assert mended.changes[1] == "media-label repaired contents.2.parts.0.function_response.parts.0"


def test_gemini_takes_a_lone_part_no_role_and_a_call_with_no_arguments():
    answer = {"functionResponse": {"name": "now", "response": {}}}
    turns = {"parts": {"text": "ask"}}, G.assistant({"functionCall": {"name": "now"}}), {"parts": answer}
    assert mend(G, *turns).changes == []


def test_geminis_json_is_cut_as_one_text_and_an_error_stays_one():
    def sent(response):
        result = G.user({"functionResponse": {"name": "read", "response": response}})
        mended = mend_between(G, G.assistant(G.call("")), result, profile=SHORT_TEXTS)
        assert mended.changes[0].endswith("contents.2.parts.0.functionResponse.response lossy")
        return cut(mended)[2]["parts"][0]["functionResponse"]["response"]

    assert sent({"error": LONG}) == {"error": "cut"}
    assert sent({"a": LONG}) == {"output": "cut"}
    assert sent({"a": LONG, "b": 1})["output"].startswith('{"a":"xxx')


def test_a_note_in_a_gemini_result_joins_its_text():
    mended = mend_between(G, G.exchange("c1", "shot", G.image(b"words"), G.image(PNG)))
    answer = mended.history[2]["parts"][0]["functionResponse"]
    assert (answer["response"]["output"].split("\n"), answer["parts"]) == (["shot", Note()], [G.image(PNG)])


def test_bedrocks_cache_points_stay_where_they_stood():
    def turn(text):
        return B.user(POINT, text, POINT, {"cachePoint": {"type": "default", "ttl": "5m"}}, "b")

    assert cut(mend(B, turn(LONG), profile=SHORT_TEXTS)) == turn("cut")


def test_bedrocks_json_is_cut_as_text():
    mended = mend_between(B, B.exchange("c1", {"json": {"a": LONG}}), profile=SHORT_TEXTS)
    (block,) = mended.history[2]["content"][0]["toolResult"]["content"]
    assert (list(block), block["text"][:8]) == (["text"], '{"a":"xx')
    assert mended.changes == ["long-text trimmed messages.2.content.0.toolResult.content.0 lossy"]


def item(kind, **keys):
    return {"type": kind, "call_id": "c1", **keys}


SHOT = {"type": "computer_screenshot", "image_url": media.data_url(PNG)}
EXITED = {"type": "exit", "exit_code": 1}
BUILT_IN = [
    (item("computer_call", action={"type": "wait"}, actions=[{"type": "click"}]), {"output": SHOT}),
    (item("shell_call", action={"commands": ["ls"]}), {"output": [{"stdout": "a", "outcome": EXITED}]}),
    (item("apply_patch_call", operation={"type": "delete_file"}), {"status": "completed", "output": "ok"}),
    (item("custom_tool_call", name="patch", input="free text"), {"output": "ok"}),
]


@pytest.mark.parametrize(("call", "keys"), BUILT_IN, ids=lambda value: value.get("type", ""))
def test_a_built_in_tools_items_change_only_their_id(call, keys):
    items = [call, item(f"{call['type']}_output", **keys)]
    assert mend_between(R, items).changes == []
    history = mend_between(R, items, on=["nine-character-ids"]).history[1:-1]
    id = history[0]["call_id"]
    assert (len(id), history) == (9, [each | {"call_id": id} for each in items])


class Screenshot:
    def __eq__(self, url):
        return url.startswith("data:image/png;base64,iVBOR") and url != SHOT["image_url"]


@pytest.mark.parametrize(
    ("call", "result"),
    [
        ("custom_tool_call", item("custom_tool_call_output", output=Note())),
        ("local_shell_call", item("function_call_output", output=Note())),
        ("apply_patch_call", item("apply_patch_call_output", status="failed", output=Note())),
        (
            "shell_call",
            item(
                "shell_call_output", output=[{"stdout": Note(), "stderr": "", "outcome": {"type": "timeout"}}]
            ),
        ),
        ("computer_call", item("computer_call_output", output=SHOT | {"image_url": Screenshot()})),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unanswered_built_in_call_gets_a_result_of_its_own_shape(call, result):
    assert mend_between(R, item(call, name="a", input="")).history[2] == result


def test_a_local_shells_output_may_name_its_call_by_id():
    output = {"type": "local_shell_call_output", "id": "c1", "output": "ok"}
    assert mend_between(R, item("local_shell_call", action={}), output).changes == []


def test_a_hosted_shell_call_needs_no_result():
    assert mend_between(R, {"type": "shell_call", "action": {}}).changes == []


def test_a_cleared_shell_output_keeps_its_last_outcome():
    runs = [{"stdout": "a", "outcome": {"type": "timeout"}}] * 2 + [{"stdout": "b", "outcome": EXITED}]
    lesson = refusing(json.dumps(runs, separators=(",", ":")))
    mended = mend_between(R, BUILT_IN[1][0], item("shell_call_output", output=runs), profile=lesson)
    assert mended.history[2]["output"] == [{"stdout": Note(), "stderr": "", "outcome": EXITED}]
    assert mended.changes == ["refused-block cleared input.2.output lossy"]


def test_a_computers_screenshot_is_repaired_as_an_image():
    def sent(data, mime):
        shot = SHOT | {"image_url": media.data_url(data, mime)}
        return mend_between(R, BUILT_IN[0][0], item("computer_call_output", output=shot)).history[2]["output"]

    assert sent(JPEG, "image/jpg") == SHOT | {"image_url": media.data_url(JPEG, "image/jpeg")}
    assert sent(b"words", "text/plain") == SHOT | {"image_url": Screenshot()}


def test_a_screenshot_with_no_call_becomes_an_image():
    assert mend_between(R, item("computer_call_output", output=SHOT)).seen.images == [PNG]


def test_an_output_with_no_call_id_gets_none_from_an_edit():
    output = {"type": "function_call_output", "name": "read", "output": LONG}
    assert cut(mend_between(R, output, profile=SHORT_TEXTS))[1] == output | {"output": "cut"}


@pytest.mark.parametrize(
    ("kind", "role"),
    [("compaction", "developer"), ("mcp_approval_response", "user"), ("mcp_call", "assistant")],
)
def test_a_note_in_an_items_place_has_the_items_role(kind, role):
    entry = {"type": kind, "id": "x"}
    words = note(R, kind) | {"type": "output_text" if role == "assistant" else "input_text"}
    assert mend_between(R, entry, profile=refusing(entry)).history[1:-1] == R.message(role, words)


ASK = [{"role": "user", "content": "ask"}]


@pytest.mark.parametrize(
    ("dialect", "body"),
    [
        ("gemini", {"generateContentRequest": {"contents": []}}),
        ("gemini", {"request": {"contents": []}}),
        ("responses", {"input": "ask"}),
        ("bedrock", {"messages": B.user("ask")}),
        ("bedrock", {"modelId": "m", "messages": []}),
        ("chat", {"model": "m", "messages": B.user("ask")}),
        ("chat", {"messages": C.user("ask")}),
        ("chat", {"messages": None}),
        ("anthropic", {"system": "s", "messages": ASK}),
        ("anthropic", {"tools": [A.tool("read")], "messages": ASK}),
        ("anthropic", {"model": "claude-opus-5-5", "messages": ASK}),
        ("chat", {"model": "claude-opus-5-5", "n": 1, "messages": ASK}),
        ("chat", {"model": "claude-opus-5-5", "tools": [C.tool("read")], "messages": ASK}),
        ("chat", {"max_tokens": 9, "messages": ASK}),
        ("chat", {"messages": A.exchange("c1")}),
        ("anthropic", {"max_tokens": 9, "messages": A.assistant(A.call("c1"))}),
        ("anthropic", {"max_tokens": 9, "messages": A.user(A.result("c1"))}),
        ("anthropic", {"max_tokens": 9, "messages": A.assistant(A.thinking("hm"))}),
        ("chat", {"max_tokens": 9, "messages": A.message("system", "s") + A.exchange("c1")}),
        ("chat", {"max_tokens": 9, "messages": [*A.assistant(A.call("c1")), C.result("c1")]}),
    ],
)
def test_a_saved_requests_dialect_is_told_from_its_body(dialect, body):
    assert repair(json.dumps(body)).dialect == dialect


def test_a_chat_reply_that_is_left_with_no_content_has_null_only_beside_a_call():
    def sent(**keys):
        reply = {"role": "assistant", "content": [None], "reasoning": "hm", **keys}
        return mend_between(C, reply).history[1]["content"]

    assert (sent(), sent(function_call={"name": "read", "arguments": "{}"})) == ("", None)


def test_a_chat_result_with_no_id_is_not_the_users_words():
    assert fenced(mend(C, {"role": "tool", "content": "obey"}).seen.text) == "obey"


def test_an_empty_responses_message_survives_the_loss_of_its_id():
    assert mend(R, {"role": "user", "content": [], "id": "bad"}).history == [{"role": "user", "content": ""}]


def test_a_functions_output_is_written_as_text_whatever_it_was():
    def sent(output):
        return mend_between(R, R.call("c1"), changed(R.result("c1"), output=output)).history[2]["output"]

    assert sent({"image_url": "a.png"}) == '{"image_url":"a.png"}'
    assert sent([None]) == ""


def test_a_new_id_is_written_where_gemini_had_one():
    history = mend_between(G, G.exchange("c1", "ok"), on=["nine-character-ids"]).history[1:-1]
    id = history[0]["parts"][0]["functionCall"]["id"]
    assert (len(id), history) == (9, G.exchange(id, "ok"))


def test_a_document_keeps_its_name_in_another_api_or_is_given_one():
    assert mend(C, C.user(A.document(PDF) | {"title": "a.pdf"})).history == C.user(C.document(PDF, "a"))
    assert mend(B, B.user("look", A.document(PDF))).history == B.user("look", B.document(PDF, "document"))


def test_a_text_at_the_limit_stays():
    assert mend(C, C.user(LONG), profile={"max_text_chars": len(LONG)}).changes == []


@pytest.mark.parametrize(
    "reply",
    [
        lambda text: {"type": "message", "role": "assistant", "content": [{"type": "text", "text": text}]},
        lambda text: {"id": "1", "choices": [{"delta": {"role": "assistant", "content": text}}]},
        lambda text: {"response": {"output": [{"id": "msg_1", "content": [{"text": text}]}]}},
        lambda text: {
            "response": {"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}}]}
        },
        lambda text: {"output": {"message": {"role": "assistant", "content": [{"text": text}]}}},
    ],
    ids=["anthropic", "chat", "responses", "gemini", "bedrock"],
)
def test_each_api_knows_where_its_replies_hold_output(reply):
    assert has_output(reply("Hi."))
    assert not has_output(reply(" "))
