"""The ids, names and arguments of calls, and the shape of results."""

import json
import re

import pytest

from tests.sanitizers.support import Note, changed, fenced, mend, mend_between, note
from tests.standin.wire import WIRES

A, C, R, G, B = WIRES.values()


def call_sent(wire, id="c1", name="read", input=None, **options):
    (call,) = mend_between(wire, wire.exchange(id, "ok", name=name, input=input), **options).seen.calls
    return call


@pytest.mark.parametrize("wire", [C, R, B], ids=repr)
def test_an_id_may_have_64_characters(wire):
    assert call_sent(wire, "x" * 64).id == "x" * 64
    one, other = (call_sent(wire, "x" * 64 + end).id for end in "ab")
    # Some hosts still allow only 40.
    assert one != other and len(one) == 40 and one.startswith("x" * 20)


@pytest.mark.parametrize("limit", [9, 13, 14, 30])
def test_a_new_id_is_within_a_learned_limit(limit):
    assert 9 <= len(call_sent(C, "x" * 31, profile={"max_tool_id_chars": limit}).id) <= limit


def test_a_new_id_shows_the_old_one():
    assert re.fullmatch(r"functions_read_0_\w+", call_sent(A, "functions.read:0").id)
    assert re.fullmatch(r"call_\w+", call_sent(A, "").id)


def test_ids_that_are_made_distinct_still_have_nine_characters():
    turns = C.assistant(C.call("a"), C.call("a")) + C.user(C.result("a", "1"), C.result("a", "2"))
    ids = {call.id for call in mend_between(C, turns, on=["nine-character-ids"]).seen.calls}
    assert [bool(re.fullmatch("[a-zA-Z0-9]{9}", id)) for id in ids] == [True, True]


@pytest.mark.parametrize(("wire", "most"), [(A, 200), (B, 64)], ids=repr)
def test_a_name_is_cut_to_the_limit_and_is_never_empty(wire, most):
    assert call_sent(wire, name="n" * (most + 1)).name == "n" * most
    assert call_sent(wire, name="").name == "unnamed"


@pytest.mark.parametrize("wire", [A, G, B], ids=repr)
@pytest.mark.parametrize(
    ("value", "sent"),
    [("", {}), ('{"a": 1}', {"a": 1}), ("[1]", {"input": "[1]"}), ([1], {"input": [1]}), (0, {"input": 0})],
)
def test_arguments_become_an_object(wire, value, sent):
    assert json.loads(call_sent(wire, input=value).text) == sent


@pytest.mark.parametrize(("value", "sent"), [(None, "{}"), ({"a": 1}, '{"a":1}')])
def test_arguments_become_a_string_for_openai(value, sent):
    for wire, call in (
        (R, lambda arguments: changed(R.call("c1"), arguments=arguments)),
        (C, lambda arguments: changed(C.call("c1"), function={"name": "read", "arguments": arguments})),
    ):
        mended = mend_between(wire, wire.assistant(call(value)), wire.user(wire.result("c1", "ok")))
        assert mended.history[1:2] == wire.assistant(call(sent))


def test_a_custom_tools_free_text_is_no_broken_json():
    call = {"id": "c1", "type": "custom", "custom": {"name": "run.sh", "input": "ls " * 200}}
    turns = [{"role": "assistant", "content": None, "tool_calls": [call]}, C.result("c1", "ok")]
    mended = mend_between(C, turns, on=["json-arguments"], profile={"max_arguments_chars": 400})
    assert mended.history[1]["tool_calls"] == [call | {"custom": {"name": "run_sh", "input": "ls " * 200}}]


def trimmed(input, limit=2000):
    text = call_sent(R, input=input, profile={"max_arguments_chars": limit}).text
    assert len(text) <= limit
    return text


def test_the_longest_strings_are_cut_to_one_length_and_no_further():
    input = {"a": "a" * 5000, "deep": [{"b": "b" * 3000}], "c": "c" * 400, "n": 1}
    text = trimmed(input)
    sent = json.loads(text)
    assert len(text) > 1900
    assert sent["a"].count("aa") // 2 == pytest.approx(sent["deep"][0]["b"].count("bb") // 2, abs=1)
    assert (sent["c"], sent["n"]) == (input["c"], 1)


def test_escapes_count_toward_the_limit():
    sent = json.loads(trimmed({"quotes": '"' * 3000, "path": "a.py"}))
    assert sent["path"] == "a.py" and sent["quotes"].startswith('"' * 100)


def test_arguments_of_many_small_values_are_cut_as_one_text():
    (text,) = json.loads(trimmed({"rows": list(range(2000))})).values()
    assert text.startswith('{"rows":[0,1,') and text.endswith("1998,1999]}")


def test_arguments_that_are_no_json_keep_their_ends():
    text = trimmed("<head>" + "x" * 5000 + "<tail>")
    assert (text[:6], text[-6:], len(text) > 1900) == ("<head>", "<tail>", True)


def test_a_cut_text_says_how_much_is_gone_and_how_to_get_it():
    mended = mend(C, C.user("h" * 500 + "t" * 501), profile={"max_text_chars": 1000})
    head, words, tail = mended.seen.text.split("\n")
    ref = mended.result.changes[0].original_hash[:12]
    assert (set(head), set(tail), len(head) - len(tail)) == ({"h"}, {"t"}, 0)
    assert words == Note(f" {1001 - len(head + tail)} characters") and ref in words
    assert 900 <= len(mended.seen.text) <= 1000


def test_bedrock_takes_only_objects_as_json():
    mended = mend_between(B, B.exchange("c1", {"json": {"a": 1}}, {"json": [1]}, "[2]"))
    assert mended.history[2:3] == B.user(B.result("c1", {"json": {"a": 1}}, "[1]", "[2]"))
    assert mend_between(B, B.exchange("c1", {"json": {"a": 1}}, "[2]")).changes == []


@pytest.mark.parametrize(("failed", "gone"), [(True, "status"), (False, "is_error")])
def test_of_status_and_is_error_the_one_that_tells_something_stays(failed, gone):
    result = changed(A.result("c1", "ok"), status="running", is_error=failed)
    (sent,) = mend(A, A.user("ask"), A.assistant(A.call("c1")), A.user(result)).history[2]["content"]
    assert sent == {key: value for key, value in result.items() if key != gone}


def test_a_blank_error_result_gets_words_on_bedrock_where_a_blank_success_may_stay():
    reply = B.assistant(B.call("c1"), B.call("c2"))
    mended = mend(B, B.user("ask"), reply, B.user(B.result("c1", " "), B.result("c2", " ", error=True)))
    assert mended.history[2:] == B.user(B.result("c1", " "), B.result("c2", note(B), error=True))


def test_a_call_that_stands_in_a_users_message_or_in_a_result_becomes_text():
    call = A.call("c9")
    seen = mend(A, A.user("ask", call), A.exchange("c1", A.result("c8", "inner"))).seen
    assert json.loads(fenced(seen.of("text", "user")[1].text)) == call
    assert json.loads(fenced(seen.results[0])) == A.result("c8", "inner")
