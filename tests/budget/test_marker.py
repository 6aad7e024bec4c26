"""What takes the place of dropped turns and steps, and what is recorded of them."""

import json

import pytest

from tests.budget.support import chat, fit, markers, numbers, shrink, work
from tests.histories.long import prose, step
from tests.histories.oddities import with_mark
from tests.sanitizers.support import HOUR, MARK
from tests.standin import check
from tests.standin.wire import WIRES

A, C, R, G, B = WIRES.values()
OPENING = A.user("<standing>") + A.assistant("ok")


def test_many_cuts_leave_one_marker_after_the_prompts_that_lost_their_replies():
    _, seen = shrink(A, chat(A, 14, chars=1500), A.user("<last>"), budget=2000)
    (marker,) = markers(seen)
    assert numbers("prompt", seen.text) == [str(n) for n in range(14)]
    assert len(numbers("prompt", seen.text.partition(marker)[0])) > 6


def test_dropped_steps_have_one_marker_after_their_prompt():
    _, seen = shrink(A, OPENING, chat(A, 2, 100), A.user("<task>"), *work(A, 12), budget=700)
    *prompts, steps_gone = (piece.text for piece in seen.of("text", "user"))
    assert (prompts, markers(seen)) == (["<standing>", "<prompt 0>", "<prompt 1>", "<task>"], [steps_gone])


def test_the_marker_of_steps_goes_with_its_turn():
    history = OPENING, A.user("<prompt 99>"), *work(A, 8), A.assistant("done"), chat(A, 6), A.user("<last>")
    result, seen = shrink(A, *history, budget=700)
    (marker,) = markers(seen)
    assert "<prompt 99>" in seen.text.partition(marker)[0]
    assert not any(b"fairlead" in change.original_bytes() for change in result.changes)


def test_every_dropped_message_can_be_recalled_from_one_change():
    history = OPENING + chat(A, 8) + A.user("<last>")
    result, seen = shrink(A, history, budget=700)
    recalled = [json.loads(change.original_bytes()) for change in result.changes]
    gone = [message for messages in recalled for message in messages]
    sent = json.loads(result.body)["messages"]
    assert gone == [message for message in history if message not in sent]
    for change, messages in zip(result.changes, recalled, strict=True):
        assert (change.action, change.path) == ("dropped", f"messages.{history.index(messages[0])}")
    assert markers(seen)[0] in [change.replacement for change in result.changes]


def test_the_latest_cache_mark_of_what_is_dropped_moves_to_the_marker():
    history = OPENING + chat(A, 8) + A.user("<last>")
    history[3]["content"][0]["cache_control"] = HOUR
    history[5]["content"][0]["cache_control"] = MARK
    result, _ = shrink(A, history, budget=600)
    blocks = [block for message in json.loads(result.body)["messages"] for block in message["content"]]
    (marked,) = [block for block in blocks if "cache_control" in block]
    assert marked["text"].startswith("[fairlead: earlier") and marked["cache_control"] == MARK


@pytest.mark.parametrize("wire", [A, B], ids=repr)
def test_a_mark_that_moves_off_a_dropped_turn_leaves_the_markers_ref_as_it_is(wire):
    def sent(reply):
        history = wire.user("go"), wire.assistant(*reply), wire.user("<last>")
        result = fit(wire, *history, budget=600).result
        return markers(check(wire.name, result.body)), json.loads(result.changes[0].original_bytes())

    plain = wire.parts([prose(3000)])
    assert sent(with_mark(wire, plain)) == sent(plain)
    assert "; ref " in sent(plain)[0][0]


def test_the_text_before_the_first_reply_stays_as_far_as_it_fits():
    opening = [C.user(f"{prose(400, n)} <standing {n}>") for n in range(4)]
    later = [C.user(prose(400, n)) + C.assistant("ok") for n in range(12)]
    _, seen = shrink(C, *opening, C.assistant("ok"), *later, C.user("<last>"), budget=1000)
    assert numbers("standing", seen.text) == ["0", "1"]


def test_a_system_message_takes_nothing_from_the_text_before_the_first_reply():
    opening = C.user("a"), C.message("system", prose(1300)), C.user(f"{prose(300)} <standing>")
    assert (
        "<standing>"
        in shrink(C, *opening, C.assistant("ok"), chat(C, 10), C.user("<last>"), budget=1000)[1].text
    )


def test_a_greeting_goes_with_the_first_turn():
    assert (
        "<hello>" not in shrink(A, A.assistant("<hello>"), chat(A, 8), A.user("<last>"), budget=700)[1].text
    )


def test_interruptions_outlast_the_other_steps():
    def said(n):
        return A.assistant(prose(400), A.call(f"s{n}")) + A.user(A.result(f"s{n}", "stopped"), f"<said {n}>")

    for count in (1, 2, 3):
        _, seen = shrink(A, A.user("go"), *map(said, range(count)), *work(A, 12), budget=1100)
        assert [call.id for call in seen.calls][:count] == [f"s{n}" for n in range(count)]
        assert numbers("said", seen.text) == [str(n) for n in range(count)]


def test_system_messages_past_half_of_the_budget_go_oldest_first():
    history = [
        C.user(f"<prompt {n}>") + C.message("system", f"<rule {n}> {prose(400, n)}") + C.assistant("ok")
        for n in range(16)
    ]
    _, seen = shrink(C, *history, C.user("<last>"), step(C, 0, 10), budget=1300)
    kept = numbers("rule", seen.text)
    assert kept == [str(n) for n in range(16 - len(kept), 16)]
    assert 7 <= len(kept) <= 12


def test_system_messages_within_half_of_the_budget_outlast_the_turns():
    history = [
        C.user("go") + C.message("system", f"<rule {n}> {prose(400, n)}") + C.assistant("ok")
        for n in range(8)
    ]
    _, seen = shrink(C, *history, chat(C, 6, 600), C.user("<last>"), budget=1300)
    assert "".join(numbers("rule", seen.text)) in ("1234567", "234567")


def test_a_system_message_whose_reply_is_gone_waits_for_the_next_one():
    ruled = A.user("go") + A.message("system", "<rule>") + A.assistant(prose(2400))
    _, seen = shrink(A, OPENING, ruled, chat(A, 3, 200), A.user("<last>"), budget=600)
    assert "<prompt 0>\n<rule>\n<reply 0>" in seen.text
