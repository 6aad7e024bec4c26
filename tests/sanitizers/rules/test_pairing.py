"""Which result answers which call, and where it ends up."""

import pytest

from tests.sanitizers.support import HOUR, MARK, Note, changed, fenced, marked, mend, mend_between, note
from tests.standin import media
from tests.standin.wire import WIRES

A, C, R, G, B = WIRES.values()
PNG = media.png()


def calls(wire, *ids):
    return wire.assistant(*map(wire.call, ids))


def answers(wire, *ids):
    return wire.user(*(wire.result(id, f"<{id}>") for id in ids))


def rules(mended):
    return [change.rule for change in mended.result.changes]


def test_a_late_result_moves_up_and_the_words_beside_it_stay(wire):
    late = wire.user(wire.result("c1", "<c1>"), "thanks")
    history = calls(wire, "c1") + wire.user("wait") + wire.assistant("ok") + late
    mended = mend_between(wire, history, profile={"adjacent_results": True})
    order = [piece.text for piece in mended.seen.of("text")]
    assert order == ["ask", "<c1>", "wait", "ok", "thanks", "next"]
    assert rules(mended) == ["result-order"]


def test_responses_lets_an_output_come_late():
    assert mend_between(R, calls(R, "c1"), R.user("wait"), R.assistant("ok"), answers(R, "c1")).changes == []


def test_a_result_saved_ahead_of_its_call_is_moved_not_orphaned(wire):
    mended = mend_between(wire, answers(wire, "c1"), calls(wire, "c1"))
    assert (mended.seen.results, rules(mended)) == (["<c1>"], ["result-order"])


@pytest.mark.parametrize(("wire", "moved"), [(A, 0), (C, 0), (R, 0), (G, 1), (B, 1)], ids=repr)
def test_results_in_two_messages_are_joined_only_where_they_must_be(wire, moved):
    mended = mend_between(wire, calls(wire, "c1", "c2"), answers(wire, "c1"), answers(wire, "c2"))
    assert (mended.seen.results, rules(mended)) == (["<c1>", "<c2>"], ["result-order"] * moved)


def test_text_between_two_results_goes_after_both():
    first = A.user(A.result("c1", "<c1>"), "meanwhile")
    mended = mend_between(A, calls(A, "c1", "c2"), first, answers(A, "c2"))
    assert mended.history[2:-1] == A.user(A.result("c1", "<c1>"), A.result("c2", "<c2>"), "meanwhile")
    assert mended.changes == ["result-order moved messages.3.content.0"]


@pytest.mark.parametrize("wire", [A, R], ids=repr)
def test_a_reply_may_span_messages_where_the_api_merges_them(wire):
    reply = calls(wire, "c1") + wire.assistant("and") + calls(wire, "c2")
    assert mend_between(wire, reply, answers(wire, "c2", "c1")).changes == []
    mended = mend_between(wire, reply, answers(wire, "c2"))
    assert (mended.seen.results, rules(mended)) == ([Note("unknown"), "<c2>"], ["unanswered-call"])


@pytest.mark.parametrize("wire", [C, B], ids=repr)
def test_elsewhere_each_reply_gets_its_own_results(wire):
    mended = mend_between(wire, calls(wire, "c1"), calls(wire, "c2"), answers(wire, "c1", "c2"))
    kinds = [(piece.kind, piece.id) for piece in mended.seen.pieces if piece.kind in ("call", "result")]
    assert kinds == [("call", "c1"), ("result", "c1"), ("call", "c2"), ("result", "c2")]


def test_a_responses_host_that_wants_outputs_adjacent_allows_only_calls_between():
    strict = {"adjacent_results": True}
    assert mend_between(R, calls(R, "c1", "c2"), answers(R, "c1", "c2"), profile=strict).changes == []
    mended = mend_between(R, calls(R, "c1"), R.assistant("hm"), answers(R, "c1"), profile=strict)
    assert mended.history[1:-1] == calls(R, "c1") + answers(R, "c1") + R.assistant("hm")


def test_a_new_reply_does_not_excuse_the_rest_of_the_last():
    history = calls(A, "c1", "c2") + answers(A, "c1") + calls(A, "c3") + answers(A, "c2", "c3")
    mended = mend_between(A, history)
    assert mended.history[2:-1] == answers(A, "c1", "c2") + calls(A, "c3") + answers(A, "c3")


def test_a_missing_result_is_filled_in_the_order_of_the_calls(wire):
    mended = mend(wire, wire.user("ask"), calls(wire, "c1", "c2", "c3"), answers(wire, "c1", "c3"))
    assert mended.seen.results == ["<c1>", Note("unknown"), "<c3>"]
    assert [(change.action, change.lossy) for change in mended.result.changes] == [("inserted", False)]


def test_a_history_that_ends_in_a_call_gets_an_error_result():
    mended = mend(A, A.user("ask"), A.assistant({**A.call("c1"), "toolset_name": "fs"}))
    (result,) = mended.history[2]["content"]
    assert (result["is_error"], result["toolset_name"]) == (True, "fs")
    assert mended.seen.results == [Note("unknown")]


@pytest.mark.parametrize(
    ("again", "lossy"), [(["one"], ""), (["other"], " lossy"), (["one", "more"], " lossy")]
)
def test_a_second_result_goes_and_is_a_loss_only_if_it_differs(again, lossy):
    turns = A.exchange("c1", "one") + A.user(A.result("c1", *again))
    mended = mend_between(A, turns)
    assert mended.history[1:-1] == turns[:2]
    assert mended.changes == [f"duplicate-result dropped messages.3.content.0{lossy}"]
    assert bool(mend_between(A, turns, mode="lossless").changes) == (not lossy)


def test_results_with_different_images_differ():
    turns = A.exchange("c1", A.image(PNG)) + A.user(A.result("c1", A.image(media.png(1))))
    assert mend_between(A, turns).changes == ["duplicate-result dropped messages.3.content.0 lossy"]


def test_an_orphan_keeps_its_text_its_images_and_its_mark():
    unknown = {"type": "search_result", "title": "T"}
    orphan = A.result("gone", "one", marked(A.image(PNG), HOUR), unknown, error=True)
    (message,) = mend(A, A.user(marked(orphan))).history
    text, *rest = message["content"]
    assert text == note(A, "error of tool call gone")
    assert fenced(text["text"]) == 'one\n{"type":"search_result","title":"T"}'
    assert rest == [note(A), A.image(PNG), {**note(A), "cache_control": MARK}]


def test_an_orphan_is_labelled_as_output_by_its_id_or_else_its_name():
    assert mend(C, C.user(C.result("gone", "ok"))).seen.text == Note("output of tool call gone")
    assert mend(G, G.user(G.result("", "ok", name="grep"))).seen.text == Note("output of tool call grep")


@pytest.mark.parametrize(
    ("wire", "fields"),
    [
        (A, {"thread": {"type": "continue"}}),
        (R, {"previous_response_id": "resp_1"}),
        (R, {"conversation": "conv_1"}),
        (G, {"cachedContent": "cachedContents/1"}),
        (G, {"cached_content": "cachedContents/1"}),
    ],
    ids=repr,
)
def test_a_result_may_answer_a_call_that_the_provider_holds(wire, fields):
    assert mend(wire, answers(wire, "held"), **fields).changes == []
    assert rules(mend(wire, answers(wire, "held"))) == ["orphan-result"]
    # After a reply it can answer only that reply, except where outputs may come late.
    after_a_reply = mend(wire, wire.user("ask"), wire.assistant("ok"), answers(wire, "held"), **fields)
    assert rules(after_a_reply) == ["orphan-result"] * (wire is not R)


def test_gemini_pairs_by_position_whatever_the_ids():
    results = G.user(G.result("x", "one"), G.result("", "two"))
    assert mend_between(G, calls(G, "c1", "c2"), results, G.assistant("ok")).changes == []


def test_gemini_pairs_by_name_when_a_result_is_missing_and_there_are_no_ids():
    reply = G.assistant(G.call("", "read"), G.call("", "grep"))
    mended = mend(G, G.user("ask"), reply, G.user(G.result("", "found", name="grep")))
    assert mended.history[2:] == G.user(
        {"functionResponse": {"name": "read", "response": {"error": Note("unknown")}}},
        G.result("", "found", name="grep"),
    )


def test_a_spare_gemini_result_with_no_id_is_kept_as_text():
    mended = mend(G, G.user("ask"), calls(G, ""), G.user(G.result("", "one"), G.result("", "two")))
    assert (mended.seen.results, rules(mended)) == (["one"], ["orphan-result"])
    assert fenced(mended.seen.of("text", "user")[-1].text) == "two"


def test_a_gemini_result_with_another_id_does_not_pair_by_name():
    mended = mend(G, G.user("ask"), calls(G, "c1", "c2"), answers(G, "other"))
    assert rules(mended) == ["orphan-result", "unanswered-call", "unanswered-call"]
    assert [part["functionResponse"]["id"] for part in mended.history[2]["parts"]] == ["c1", "c2"]


def test_a_reused_id_is_renamed_in_call_and_result_alike():
    mended = mend_between(A, *(A.exchange("c1", text) for text in "abc"))
    ids = [call.id for call in mended.seen.calls]
    assert (ids[0], len(set(ids)), mended.seen.results) == ("c1", 3, list("abc"))
    assert rules(mended) == ["repeated-tool-id"] * 4


@pytest.mark.parametrize("wire", [C, R, G], ids=repr)
def test_other_apis_let_a_later_step_reuse_an_id(wire):
    assert mend_between(wire, *(wire.exchange("c1", text) for text in "abc")).changes == []


@pytest.mark.parametrize("wire", [A, C, R, B], ids=repr)
def test_calls_of_one_step_that_share_an_id_take_their_results_in_turn(wire):
    results = wire.user(*(wire.result("c1", text) for text in "abc"))
    seen = mend_between(wire, wire.exchange("c0", "z"), calls(wire, "c1", "c1", "c1"), results).seen
    assert [(piece.id, piece.text) for piece in seen.of("text", "tool")] == [
        (call.id, text) for call, text in zip(seen.calls, "zabc", strict=True)
    ]
    assert len({call.id for call in seen.calls}) == 4


def test_a_result_echoes_its_calls_toolset_or_the_lack_of_one():
    reply = A.assistant({**A.call("c1"), "toolset_name": "fs"}, A.call("c2"))
    one, two = A.result("c1", "one"), A.result("c2", "two")
    mended = mend(
        A, A.user("ask"), reply, A.user(one, changed(two, toolset_name="fs")), on=["result-toolset"]
    )
    assert mended.history[2:] == A.user(changed(one, toolset_name="fs"), two)


def test_a_foreign_result_gets_its_toolset_and_keeps_none_of_its_own_keys():
    reply = A.assistant({**A.call("c1"), "toolset_name": "fs"})
    mended = mend(A, A.user("ask"), reply, B.user(B.result("c1", "ok")), on=["result-toolset"])
    assert mended.history[2:] == A.user(changed(A.result("c1"), content="ok", toolset_name="fs"))


def test_a_result_repeated_under_a_reused_id_is_still_known_for_a_repeat():
    mended = mend_between(A, A.exchange("c1", "a"), A.exchange("c1", "b"), A.user(A.result("c1", "b")))
    assert mended.seen.results == ["a", "b"]
    assert mended.changes[-1] == "duplicate-result dropped messages.5.content.0"


def test_a_late_result_follows_its_renamed_call_past_other_steps():
    turns = A.exchange("c1", "a"), calls(A, "c1"), A.user("wait"), A.exchange("c2", "c"), answers(A, "c1")
    assert mend_between(A, *turns).seen.results == ["a", "<c1>", "c"]


def test_the_same_words_in_another_shape_are_no_loss():
    turns = A.exchange("c1", "one") + A.user(changed(A.result("c1"), content="one"))
    assert mend_between(A, turns).changes == ["duplicate-result dropped messages.3.content.0"]


def test_a_great_many_calls_at_once_are_checked_too():
    ids = [f"c{number}" for number in range(150)]
    assert rules(mend_between(A, calls(A, *ids), answers(A, *ids[1:]))) == ["unanswered-call"]


def test_a_gemini_history_that_ends_in_a_call_gets_a_result():
    assert mend(G, G.user("ask"), calls(G, "c1")).seen.results == [Note("unknown")]


def test_gemini_pairs_by_id_when_a_result_is_missing():
    turns = G.exchange("c0", "zero"), calls(G, "c1", "c2"), answers(G, "c2")
    assert mend_between(G, *turns).seen.results == ["zero", Note("unknown"), "<c2>"]


def test_a_result_inside_a_reply_moves_out_of_it():
    reply = A.assistant(A.call("c1")) + A.assistant(A.result("c1", "<c1>"))
    assert mend_between(A, reply).history[1:-1] == calls(A, "c1") + answers(A, "c1")


def test_a_gemini_result_with_no_id_pairs_by_name_with_a_call_that_has_one():
    reply = G.assistant(G.call("c1", "read"), G.call("c2", "grep"))
    mended = mend_between(G, reply, G.user(G.result("", "found", name="grep")))
    assert mended.seen.results == [Note("unknown"), "found"]


def test_a_stray_result_does_not_take_a_call_that_has_its_own():
    turns = answers(A, "c1"), A.exchange("c1", "own")
    assert mend_between(A, *turns).seen.results == ["own"]
