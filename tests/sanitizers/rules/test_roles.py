"""System messages, the order of roles, and messages with nothing in them."""

import pytest

from tests.sanitizers.support import Note, changed, fenced, marked, mend, mend_between, note
from tests.standin import media
from tests.standin.wire import WIRES

A, C, R, G, B = WIRES.values()
PNG = media.png()
SEARCH = [
    {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}},
    {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []},
]


def system(text="rule"):
    return [{"role": "system", "content": text}]


def roles(mended):
    return [entry["role"] for entry in mended.history]


@pytest.mark.parametrize("wire", [A, G, B], ids=repr)
def test_opening_system_messages_join_the_system_prompt_in_order(wire):
    mended = mend(wire, system("b"), system("c"), wire.user("ask"), system="a")
    assert (mended.seen.said("system"), mended.history) == ("a\nb\nc", wire.user("ask"))
    assert not any(change.lossy for change in mended.result.changes)


def test_geminis_system_prompt_keeps_its_spelling():
    body = mend(G, system("b"), G.user("ask"), system_instruction={"parts": [G.text("a")]}).body
    assert body == G.request(G.user("ask"), system_instruction={"parts": G.parts("ab")})


def test_a_system_message_that_cannot_join_the_prompt_becomes_a_labelled_user_message():
    as_user = A.user(note(A, "system"), "rule")
    assert mend(A, system()).history == as_user
    assert mend(A, system(), A.user("ask"), thread={"type": "continue"}).history == as_user + A.user("ask")
    assert mend(G, G.user("ask"), system()).history[1:] == G.user(note(G, "system"), "rule")


@pytest.mark.parametrize(
    ("parts", "settings", "kept", "change"),
    [
        (["a", A.image(PNG)], {}, [note(A), "a", A.image(PNG)], "repaired messages.2"),
        (["a"], {"clear_at": "next_user_message"}, [note(A), "a"], "repaired messages.2 lossy"),
        (["a", {"type": "tool_removal"}], {}, [note(A), "a"], "repaired messages.2 lossy"),
        ([{"type": "tool_removal"}], {}, [], "dropped messages.2 lossy"),
    ],
)
def test_what_only_a_system_message_can_hold_is_a_loss(parts, settings, kept, change):
    turns = A.assistant("said") + [A.message("system", *parts)[0] | settings]
    options = {"profile": {"media_in_system": True}}
    mended = mend_between(A, turns, **options)
    assert mended.history[2:-1] == (A.user(*kept) if kept else [])
    assert mended.changes == [f"system-placement {change}"]
    assert bool(mend_between(A, turns, mode="lossless", **options).changes) == ("lossy" not in change)


@pytest.mark.parametrize(
    ("before", "after", "stays"),
    [
        (system(), system() + A.assistant("said"), True),
        (A.assistant("said", *SEARCH), A.assistant("said"), True),
        (A.assistant(*SEARCH, "said"), A.assistant("said"), False),
        (A.assistant(), A.assistant("said"), False),
        ([], A.user("more"), False),
    ],
)
def test_a_system_message_stands_between_a_user_or_a_server_result_and_a_reply(before, after, stays):
    mended = mend(A, A.user("ask"), before, system(), after)
    assert mended.history[1 + len(before)]["role"] == ("system" if stays else "user")


def test_bedrock_takes_a_system_message_anywhere_but_first():
    assert mend_between(B, B.assistant("said"), B.message("system", "rule")).changes == []


@pytest.mark.parametrize("wire", [C, R], ids=repr)
def test_a_model_with_one_system_message_keeps_the_first(wire):
    mended = mend(wire, system("a"), system("b"), wire.user("ask"), on=["no-system-messages"])
    assert (roles(mended), mended.seen.said("system")) == (["system", "user", "user"], "a")


def test_a_lasting_item_is_no_system_message():
    item = {"type": "configuration_update", "reasoning": {"effort": "low"}}
    assert mend_between(R, item, on=["no-system-messages"]).changes == []


@pytest.mark.parametrize(("key", "content", "text"), [("content", "a", "a"), ("parts", [1], "[1]")])
def test_a_refused_role_keeps_its_words(key, content, text):
    mended = mend(C, {"role": "narrator", key: content}, on=["unknown-role"])
    assert (roles(mended), mended.seen.text, fenced(mended.seen.text)) == (["user"], Note("narrator"), text)


def test_the_opening_turn_comes_after_the_system_prompt():
    mended = mend(C, C.assistant("hello"), C.user("ask"), system="s", on=["opening-turn"])
    assert roles(mended) == ["system", "user", "assistant", "user"]
    assert mend(C, system(), on=["opening-turn"]).changes == []


def test_a_gemini_call_may_open_a_history_that_continues_a_cached_one():
    assert mend(G, G.exchange("c1", "ok"), cachedContent="cachedContents/1").changes == []


def test_words_in_the_message_of_a_result_come_after_a_short_reply():
    result = B.result("c1", "ok")
    turns = B.user("ask") + B.assistant(B.call("c1")) + B.user(result, "and now")
    mended = mend(B, turns, on=["reply-after-results"])
    assert mended.history[2:] == B.user(result) + B.assistant(note(B)) + B.user("and now")
    assert mended.changes == ["reply-after-results inserted messages.2"]


def test_only_gemini_reads_words_after_a_result_as_a_prefill():
    def sent(wire):
        last = wire.user(wire.result("c1", "ok"), "and now")
        return roles(mend(wire, wire.user("ask"), wire.assistant(wire.call("c1")), last, on=["no-prefill"]))

    assert sent(G) == ["user", "model", "user", "model", "user"]
    assert sent(A) == ["user", "assistant", "user"]
    assert mend(G, G.user("ask"), G.exchange("c1", "ok"), on=["no-prefill"]).changes == []


def test_neighbours_are_joined_in_order_but_chats_results_stay_apart():
    turns = C.assistant(C.call("c1"), C.call("c2")) + C.user(C.result("c1", "1"), C.result("c2", "2"), "c")
    mended = mend(C, C.user("a"), C.user("b"), turns, on=["alternate-roles"])
    assert mended.history == C.user("a", "b") + turns
    assert mended.changes == ["alternate-roles moved messages.1"]
    joined = mend_between(B, B.exchange("c1", "ok"), on=["alternate-roles"])
    assert joined.history[2:] == B.user(B.result("c1", "ok"), "next")


def test_messages_of_roles_that_we_do_not_know_are_not_joined():
    assert mend_between(C, [{"role": "narrator", "content": "a"}] * 2, on=["alternate-roles"]).changes == []


def test_only_the_end_of_a_prefill_loses_its_whitespace():
    turns = A.user("ask") + A.assistant("a ") + A.user("b ")
    assert mend(A, turns, A.assistant("c ", "d ", " e \n")).history == turns + A.assistant("c ", "d ", " e")
    assert mend(A, turns, A.assistant()).changes == []


@pytest.mark.parametrize("wire", [A, G, B], ids=repr)
def test_an_empty_prompt_is_filled_and_an_empty_reply_goes_where_it_is_refused(wire):
    mended = mend_between(wire, wire.assistant(), wire.user())
    assert mended.history[1:-1] == wire.assistant() * (wire is A) + wire.user(note(wire))
    assert not any(change.lossy for change in mended.result.changes)


def test_a_message_of_blank_text_counts_as_empty():
    assert mend_between(A, A.assistant(" "), A.user(" ")).history[1:-1] == A.user(note(A))


@pytest.mark.parametrize(
    "entry",
    [
        {"role": "user", "content": None},
        {"role": "user", "content": []},
        {"role": "assistant", "content": [], "refusal": "No."},
        {"role": "assistant", "content": None, "reasoning_content": "hm"},
    ],
)
def test_chat_takes_an_empty_string_for_missing_content(entry):
    assert mend_between(C, entry).history[1] == entry | {"content": ""}


def test_a_chat_result_with_null_content_gets_an_empty_string():
    mended = mend_between(C, C.assistant(C.call("c1")), {**C.result("c1"), "content": None})
    assert mended.history[2] == C.result("c1", "")


@pytest.mark.parametrize("key", ["function_call", "audio", "refusal"])
def test_a_chat_reply_may_have_null_content_beside_something_else(key):
    assert mend_between(C, {"role": "assistant", "content": None, key: {"id": "a"}}).changes == []


def test_a_refused_empty_reply_is_a_loss_only_if_it_held_reasoning():
    def changes(wire, *parts):
        return mend_between(wire, wire.assistant(*parts), on=["empty-reply"]).changes

    assert changes(C, " ") == ["empty-reply dropped messages.1"]
    assert changes(C, C.thinking("hm"), " ") == ["empty-reply dropped messages.1 lossy"]
    assert (
        changes(C, C.thinking("hm"), "said") == changes(C, marked(" ")) == changes(R, R.thinking("hm")) == []
    )


def test_a_blank_text_goes_from_an_anthropic_result():
    assert mend_between(A, A.exchange("c1", "ok", "")).history[1:-1] == A.exchange("c1", "ok")


def test_an_empty_list_beside_chats_calls_leaves_the_calls_as_they_are():
    reply = {"role": "assistant", "content": [], "tool_calls": [C.call("c1")]}
    assert mend_between(C, reply, C.result("c1", "ok")).history[1] == reply | {"content": ""}


def test_an_empty_message_is_left_to_responses_and_to_chats_function_role():
    assert mend(R, R.user()).changes == []
    assert mend_between(C, {"role": "function", "name": "read", "content": None}).changes == []


@pytest.mark.parametrize(
    "keys", [{"type": "message", "content": "said"}, {"content": R.assistant("said")[0]["content"]}]
)
def test_only_a_reply_is_spelled_out(keys):
    ask = {"role": "user", "content": "ask"}
    mended = mend(R, ask, {"role": "assistant", **keys}, on=["untyped-reply"])
    assert mended.history == [ask, *R.assistant("said")]


def test_an_opening_system_message_with_an_image_stays_out_of_the_system_prompt():
    mended = mend(A, A.message("system", "rule", A.image(media.png())), A.user("ask"))
    assert mended.seen.of("image", "user")
    settings = {"role": "system", "content": "rule", "output_config": {"effort": "low"}}
    assert "system" not in mend(A, settings, A.user("ask")).body


def test_lossless_mode_keeps_a_system_message_whose_settings_would_go():
    settings = {"role": "system", "content": "rule", "name": "policy"}
    mended = mend_between(
        C, settings, C.assistant(A.text("a") | {"time": 1}), on=["no-system-messages"], mode="lossless"
    )
    assert mended.history[1] == settings


def test_calls_that_share_an_id_do_not_cost_the_prompt_after_their_result():
    call, result = C.exchange("c1", "ok")
    twice = changed(call, tool_calls=call["tool_calls"] * 2)
    waiting = {"rules_off": frozenset({"repeated-tool-id", "unanswered-call"})}
    mended = mend_between(C, twice, result, on=["one-call-at-a-time"], profile=waiting)
    assert mended.history[-1:] == C.user("next")


def test_a_prefill_keeps_the_cache_mark_of_the_whitespace_that_it_ended_with():
    mended = mend(A, A.user("ask"), A.assistant("said", marked(" ")))
    assert mended.history[-1]["content"] == [marked("said")]
