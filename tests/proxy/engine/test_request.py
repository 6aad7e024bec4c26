"""Reading a body, and writing it again from its own bytes."""

import json
import random
from functools import reduce
from operator import getitem
from types import SimpleNamespace

import pytest

from fairlead.proxy import UnreadableRequest, repair
from fairlead.proxy.engine.library import default_engine
from fairlead.proxy.engine.plan import Plan
from fairlead.sanitizers import bounds
from fairlead.sanitizers.apis import profile_for, reader
from fairlead.sanitizers.model.fields import Field
from tests.running import messages_of
from tests.sanitizers.support import marked, mend
from tests.standin import media
from tests.standin.wire import WIRES

A, C, R, G, B = WIRES.values()


def read(body, dialect="anthropic"):
    pipeline = default_engine().pipeline(json.dumps(body).encode(), dialect)
    request, messages = pipeline.view()
    return SimpleNamespace(values=request.values, messages=messages, opening=pipeline.summary().opening)


def long_history(name, count):
    return [{"role": "user", "content": f"{name} {number} " + "x" * 5000} for number in range(count)]


@pytest.mark.parametrize(
    ("wire", "wrap"),
    [
        (G, lambda inner: {"generateContentRequest": inner}),
        (G, lambda inner: {"model": "m", "request": inner, "project": "p"}),
        (B, lambda inner: {"input": {"converse": inner, "b": 2}, "a": 1}),
    ],
)
def test_a_nested_request_is_repaired_in_its_wrapping(wire, wrap):
    sent, mended = (wrap(wire.request(wire.user(part))) for part in (A.text("ask"), "ask"))
    result = repair(sent, wire.name)
    assert (json.loads(result.body), result.model) == (mended, sent.get("model", ""))


def test_a_wrapping_with_no_history_is_unreadable():
    with pytest.raises(UnreadableRequest, match='no "messages"'):
        repair({"input": {}}, "bedrock")


def test_a_history_that_is_a_string_survives_an_edit_to_the_tools():
    tools = [R.tool("read")]
    assert mend(R, input="ask", tools=tools * 2, on=["repeated-tool"]).body == R.request(input="ask")


@pytest.mark.parametrize("indent", [None, 2])
def test_a_history_that_grows_changes_or_shrinks_is_read_as_it_is_now(indent):
    history = long_history(f"grows {indent}", 12)
    edited = [*history[:5], {"role": "user", "content": "other"}, *history[6:]]
    for messages in (history[:8], history, edited, history[:4], history[1:], history):
        body = {"model": "m", "messages": messages + A.user("last", ""), "n": len(messages)}
        result = repair(json.dumps(body, indent=indent), "anthropic")
        assert json.loads(result.body) == body | {"messages": messages + A.user("last")}
        assert [change.path for change in result.changes] == [f"messages.{len(messages)}.content.1"]


def test_a_known_history_under_another_key_is_not_taken_for_the_history():
    history = long_history("quoted", 8)
    read({"messages": history})
    for messages in (A.user("own"), [], "own"):
        found = read({"metadata": {"messages": history}, "messages": messages})
        assert [message.node for message in found.messages] == ([] if messages == "own" else messages)
        assert found.values["metadata"] == {"messages": history}


def test_half_characters_are_recorded_where_they_stood():
    turns = A.user("whole"), A.assistant("half \ud83d"), A.user("whole"), A.assistant("\udc00")
    mended = mend(A, *turns, system="\ud83d")
    assert (mended.body["system"], mended.history[1:2]) == ("\ufffd", A.assistant("half \ufffd"))
    assert mended.changes == [
        f"lone-surrogate repaired {at}" for at in ("system", "messages.1", "messages.3")
    ]
    originals = [json.loads(change.original_bytes()) for change in mended.result.changes]
    assert originals == ["\ud83d", *turns[1], *turns[3]]


def test_a_conversation_is_known_by_its_first_prompt_alone():
    def opening(*turns):
        return read(C.request(*turns), "chat").opening

    ask, shot = C.user("ask"), C.image(media.png())
    assert opening(ask) == opening(C.message("system", "s"), C.user(marked("ask")), C.assistant("said"))
    assert opening(ask) == opening({"role": "user", "content": "ask"})
    assert opening(C.user(shot)) == opening(C.user(A.image(media.png())))
    others = (
        ask,
        C.user("other"),
        C.user(shot),
        C.user(C.image(media.png(1))),
        C.user({"a": 1}),
        C.user({"a": 2}),
    )
    assert len(set(map(opening, others))) == len(others)


def test_a_cache_mark_adds_nothing_to_a_messages_size():
    def size(content):
        body = json.dumps({"messages": [{"role": "user", "content": content}]}, separators=(",", ":"))
        return messages_of(body.encode(), "anthropic")[0].size

    assert size([marked("a")]) == size("a") == len('{"role":"user","content":"a"}')
    assert size([marked("a"), A.text("b")]) == size(A.parts("ab"))
    assert size([A.result("c1", marked("a"))]) == size([A.result("c1", "a")])


@pytest.mark.parametrize("text", ['a,b:[{"', "\\", '\\",', ","])
def test_values_are_counted_outside_strings_wherever_a_slice_ends(monkeypatch, text):
    body = json.dumps([text * 5] * 6).encode()
    for size in range(1, 9):
        monkeypatch.setattr(bounds, "_SLICE", size)
        monkeypatch.setattr(bounds, "MAX_VALUES", 6)
        bounds.check_values(body)
        monkeypatch.setattr(bounds, "MAX_VALUES", 5)
        with pytest.raises(UnreadableRequest, match="values"):
            bounds.check_values(body)


@pytest.mark.parametrize("model", [7, None, "claude-opus-5-5"])
def test_the_model_is_the_name_in_the_body(model):
    assert repair(A.request(A.user("ask"), model=model)).model == (model if isinstance(model, str) else "")


def test_an_edit_leaves_the_bytes_of_other_messages_and_fields():
    field, kept = rb'{ "a": "\u00e9" }', rb'{ "role": "user", "content": "\u00e9" }'
    raw = b'{"metadata":%s,"messages":[%s,%s]}' % (field, kept, json.dumps(A.user("a", "")[0]).encode())
    result = repair(raw, "anthropic")
    assert (len(result.changes), field in result.body, kept in result.body) == (1, True, True)


def test_a_message_in_which_nothing_is_edited_keeps_its_bytes_though_its_pdf_was_read():
    (first,) = A.user(A.result("c0", A.document(media.pdf())))
    body = json.dumps(A.request(A.assistant(A.call("c0")), first, A.user("a", "")))
    assert json.dumps(first).encode() in repair(body).body


def test_the_parts_of_all_messages_count_toward_the_limit(monkeypatch):
    monkeypatch.setattr(bounds, "MAX_PARTS", 5)
    turns = [
        *A.user("parts", "counted"),
        *C.assistant(C.call("c1"), C.call("c2")),
        {"role": "user", "content": "one"},
    ]
    assert len(read({"messages": turns}).messages) == 3
    with pytest.raises(UnreadableRequest, match="parts"):
        read({"messages": turns + A.user("more")})


def test_an_escaped_backslash_starts_no_half_character():
    assert mend(A, A.user("\\ud83d \ud83d")).seen.text == "\\ud83d \ufffd"


def test_known_messages_count_toward_the_limit(monkeypatch):
    history = long_history("counted", 10)
    monkeypatch.setattr(bounds, "MAX_MESSAGES", 9)
    read({"messages": history[:9]})
    with pytest.raises(UnreadableRequest, match="messages"):
        read({"messages": history})


def test_the_parts_inside_results_count_toward_a_messages_limit(monkeypatch):
    monkeypatch.setattr(reader, "MAX_PARTS_IN_A_MESSAGE", 4)
    read({"messages": A.user(A.result("c1", *"abc"))})
    with pytest.raises(UnreadableRequest, match="a message has"):
        read({"messages": A.user(A.result("c1", *"abcd"))})


def applied(raw, edits):
    """What the edits make of the agent's body, by their own account."""
    root = {"": json.loads(raw)}

    def holder_of(path):
        return reduce(getitem, ("", *path)[:-1], root), ("", *path)[-1]

    for path, value in edits.fields:
        holder, key = holder_of(path)
        if value is None:
            del holder[key]
        else:
            holder[key] = json.loads(value)
    for start, end, written in reversed(edits.messages):
        holder, key = holder_of(edits.history)
        holder[key][start:end] = json.loads(b"[%b]" % b",".join(written))
    return root[""]


def test_the_writer_accounts_for_any_order_of_messages_and_any_fields():
    dice = random.Random(0)
    for _ in range(300):
        history = [{"role": "user", "content": dice.choice("ab")} for _ in range(dice.randrange(1, 8))]
        raw = json.dumps({"a/b": 1, "messages": history, "c": 2}).encode()
        request, messages = default_engine().pipeline(raw, "chat").view()
        chosen = dice.choices(messages, k=dice.randrange(10))
        chosen = [
            dice.choice([message, message, message.with_parts(message.parts * 2)]) for message in chosen
        ]
        fields = {name: Field(dice.randrange(3)) for name in dice.sample(["a/b", "c", "d"], 2)}
        body, edits = request.write(chosen, fields)
        assert applied(raw, edits) == json.loads(body)


def test_a_message_that_was_moved_up_is_the_only_one_written():
    raw = json.dumps({"messages": [{"role": "user", "content": str(n)} for n in range(100)]}).encode()
    request, messages = default_engine().pipeline(raw, "chat").view()
    _, edits = request.write([messages[99], *messages[:99]], {})
    assert [(start, end, len(written)) for start, end, written in edits.messages] == [(0, 0, 1), (99, 100, 0)]


ASK, HALF = b'{"role":"user","content":"ask"}', rb'{"role":"user","content":"\ud83d cut"}'


@pytest.mark.parametrize(
    ("dialect", "raw", "is_whole"),
    [
        ("gemini", b'{"request":{"contents":[%b],"a/b":1},"m":1}' % ASK, False),
        ("gemini", rb'{"request":{"contents":[%b]},"m":"\ud83d"}' % HALF, True),
        ("responses", rb'{"input":"hi \ud83d"}', False),
        ("chat", b' {\r\n"messages" : [ %b , %b ] , "\\u00e9\xc3\xa9" : 1.10 }\n' % (ASK, HALF), False),
        ("chat", b'{"messages":[%b],"messages":[%b]}' % (ASK, HALF), False),
        ("chat", rb'{"messages":[%b],"\ud83d":1}' % HALF, True),
    ],
)
def test_the_writer_accounts_for_a_body_of_any_shape(dialect, raw, is_whole):
    outcome = default_engine().pipeline(raw, dialect).run(Plan(profile_for(dialect)))
    assert applied(raw, outcome.edits) == json.loads(outcome.body)
    assert (((), outcome.body) in outcome.edits.fields) == is_whole
