"""Cache marks: which go when there are too many, and where they land when their block cannot keep them."""

from tests.sanitizers.support import HOUR, MARK, marked, mend, mend_between, note
from tests.standin import media
from tests.standin.wire import WIRES

A, C, R, G, B = WIRES.values()
POINT = {"cachePoint": {"type": "default"}}
HOUR_POINT = {"cachePoint": {"type": "default", "ttl": "1h"}}
THOUGHT = A.thinking("hm")


def test_the_oldest_marks_in_the_history_go_first():
    turns = A.user(marked("a")) + A.exchange("c1", marked("b")) + A.user(marked("c"), marked("d"))
    mended = mend(A, turns, system=[marked("s")], tools=[marked(A.tool("read"))])
    assert mended.history == A.user("a") + A.exchange("c1", "b") + turns[3:]
    assert mended.changes == [
        "cache-mark-count dropped messages.0.content.0.cache_control",
        "cache-mark-count dropped messages.2.content.0.content.0.cache_control",
    ]


def test_the_newest_mark_outlasts_those_on_the_tools():
    tools = [marked(A.tool(name)) for name in "abc"]
    body = mend(A, A.user(marked("new")), system=[marked("s"), marked("t")], tools=tools).body
    assert body["tools"] == [A.tool("a"), A.tool("b"), tools[2]]
    assert (body["system"], body["messages"]) == ([marked("s"), marked("t")], A.user(marked("new")))


def test_on_bedrock_a_mark_that_goes_takes_its_block_along():
    config = {"tools": [B.tool("a"), POINT, B.tool("b"), POINT], "toolChoice": {"auto": {}}}
    mended = mend(B, B.user("a", POINT, "b", POINT), toolConfig=config, profile={"max_cache_marks": 2})
    assert mended.body["toolConfig"] == config | {"tools": [B.tool("a"), B.tool("b"), POINT]}
    assert mended.history == B.user("a", "b", POINT)


def test_a_long_mark_after_a_short_one_is_shortened_wherever_it_stands():
    tools = [marked(A.tool("a"), HOUR), marked(A.tool("b"))]
    mended = mend(A, A.user("a"), system=[marked("s", HOUR)], tools=tools, cache_control=HOUR)
    assert [mended.body[key] for key in ("tools", "system", "cache_control")] == [tools, [marked("s")], MARK]
    assert mend(A, A.user(marked("a", HOUR)), cache_control=HOUR).changes == []
    assert mend(B, B.user("a", POINT, "b", HOUR_POINT)).history == B.user("a", POINT, "b", POINT)


def test_a_mark_on_a_block_that_goes_moves_to_the_last_one_that_can_take_it():
    mended = mend_between(A, A.assistant(marked("a", HOUR), "b", THOUGHT, marked("")), A.assistant("c"))
    assert mended.history[1:2] == A.assistant(marked("a", HOUR), marked("b"), THOUGHT)


def test_a_mark_that_stays_is_not_doubled():
    assert mend(A, A.user("", marked("a"), "b")).history == A.user(marked("a"), "b")


def test_a_mark_with_nowhere_to_go_gets_a_note():
    mended = mend_between(A, A.assistant(marked(THOUGHT)))
    assert mended.history[1:2] == A.assistant(THOUGHT, marked(note(A)))


def test_a_mark_beside_thinking_stays_where_it_is():
    mended = mend_between(A, A.assistant(marked(THOUGHT), marked("a"), "b"))
    assert mended.history[1:2] == A.assistant(THOUGHT, marked("a"), "b")


def test_a_result_takes_its_last_inner_mark_unless_it_has_its_own():
    def lifted(result):
        turns = A.user("ask") + A.assistant(A.call("c1")) + A.user(result)
        return mend(A, turns, on=["nested-cache-mark"]).history[2:]

    plain = A.result("c1", "a", "b", "c")
    assert lifted(A.result("c1", marked("a", HOUR), marked("b", HOUR), marked("c"))) == A.user(marked(plain))
    assert lifted(marked(A.result("c1", marked("a", HOUR), "b", "c"))) == A.user(marked(plain))


def test_the_requests_own_mark_moves_to_its_last_block():
    turns = A.user("a") + A.assistant("b")
    mended = mend(A, turns, A.user("c", "d"), cache_control=HOUR, on=["top-level-cache-mark"])
    assert mended.body == A.request(turns, A.user("c", marked("d", HOUR)))


def test_a_blank_system_block_hands_its_mark_to_the_one_before():
    system = [marked(" "), A.text("a"), A.text(""), A.text("b"), A.text("c"), marked("\n", HOUR)]
    assert mend(A, A.user("ask"), system=system).body["system"] == [*A.parts("ab"), marked("c", HOUR)]


def test_chat_carries_marks_on_text():
    mended = mend(C, C.user("look", marked(A.image(media.png()))))
    assert mended.history == C.user("look", C.image(media.png()), marked(note(C)))
    result = C.message("user", marked(A.result("c1", "a", "b", "c")))
    mended = mend(C, C.user("ask"), C.assistant(C.call("c1")), result)
    assert mended.history[2:] == [C.result("c1", "a", "b", marked("c"))]


def test_an_api_with_other_marks_loses_anthropics():
    assert mend(R, R.user(marked(R.text("a")))).history == R.user("a")
    assert mend(G, G.user(marked(G.text("a")))).history == G.user("a")


def test_a_responses_breakpoint_stays_on_a_converted_part():
    point = {"prompt_cache_breakpoint": {"mode": "explicit"}}
    assert mend(R, R.user(A.text("a") | point)).history == R.user(R.text("a") | point)


def test_a_system_message_takes_its_mark_into_the_system_prompt():
    assert mend(A, A.message("system", marked("s")), A.user("a")).body["system"] == [marked("s")]
    assert mend(B, B.message("system", "s", POINT), B.user("a")).body["system"] == [B.text("s"), POINT]


def test_a_null_mark_is_left_where_the_api_has_such_marks():
    assert mend(A, A.user(marked("a", None))).changes == []
