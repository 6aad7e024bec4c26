"""Where the replay cuts, and that what it remembers only saves time. Short histories, one point each."""

import json

import pytest

from tests.budget.support import chat, fit, numbers, seen_in, shrink, size_of, work
from tests.histories.long import prose, step, turns
from tests.standin.wire import WIRES

A, C, R, G, B = WIRES.values()


def sent(wire, *history, **options):
    return json.loads(fit(wire, *history, **options).result.body)[wire.history_key]


@pytest.mark.parametrize("wire", [A, R], ids=repr)
def test_between_cuts_a_request_is_the_last_one_and_its_new_messages(wire):
    history = turns(wire, 6, chars=800) + wire.user("<last>")
    budget, more = size_of(wire, history) - 1, step(wire, "new", 300)
    assert (
        sent(wire, history, more, budget=budget, tenant="cold") == sent(wire, history, budget=budget) + more
    )


def test_no_cut_is_made_in_the_middle_of_a_reply():
    history = turns(R, 6, chars=800) + R.user("<last>")
    reply = R.assistant(prose(300)) + R.assistant(prose(300, 1)) + R.assistant(prose(900, 2)) + R.user("on")
    budget = size_of(R, history) + 50
    assert fit(R, history, reply, budget=budget).cost.tokens <= 0.8 * budget


@pytest.mark.parametrize(
    "edit",
    [
        pytest.param(lambda old: old[:5] + step(A, "other", 100) + old[7:], id="an earlier step changes"),
        pytest.param(lambda old: old + A.user(prose(600)), id="a second prompt follows with no reply"),
        pytest.param(lambda old: old[:-4], id="the user goes back"),
    ],
)
def test_an_edited_conversation_is_cut_as_a_new_one_would_be(edit, request):
    history, tenant = turns(A, 8, chars=800) + A.user("<last>"), request.node.name
    budget = size_of(A, history[:-4]) - 1
    for length in (-4, None):
        sent(A, history[:length], budget=budget, tenant=tenant)
        warm = sent(A, edit(history[:length]), budget=budget, tenant=tenant)
        assert warm == sent(A, edit(history[:length]), budget=budget, tenant=f"{tenant} {length}")


def test_a_change_in_a_repaired_message_is_noticed_too():
    def history(word):
        return (
            turns(A, 1),
            A.user("", f"<{word}>"),
            A.assistant("ok"),
            turns(A, 4, chars=800, first=1),
            A.user("on"),
        )

    for word in ("one", "two"):
        assert f"<{word}>" in seen_in(A, fit(A, *history(word), budget=1300)).text


def test_a_system_prompt_that_fills_the_budget_still_leaves_room_for_the_prompt():
    system = prose(4000)
    budget = fit(A, A.user("<last>"), system=system).cost.tokens
    outcome = fit(A, chat(A, 2), A.user("<last>"), system=system, budget=budget)
    assert (outcome.unfittable, seen_in(A, outcome).said("user")) == (None, "<last>")


def test_where_little_can_go_some_of_it_is_spared():
    """The system prompt alone is past the low-water mark, which could cost every turn and not be reached."""
    system, history = prose(30_000), chat(A, 10, chars=500) + A.user("<last>")
    budget = fit(A, history, system=system).cost.tokens - 1
    assert 1 <= len(numbers("reply", shrink(A, history, system=system, budget=budget)[1].text)) <= 5


@pytest.mark.parametrize(
    "limits", [{"budget": 1280}, {"profile": {"max_request_bytes": 8000}}], ids=["tokens", "bytes"]
)
def test_a_small_change_to_the_system_prompt_moves_no_cut(limits):
    """These span less than one step, so they cross the edge of one at the most."""
    history = C.user("go") + (C.assistant("ok") + C.user("on")) * 170
    outcomes = [fit(C, history, system="word " * count, **limits).result for count in range(1, 40, 9)]
    assert len({result.ladder.rungs for result in outcomes}) <= 2


def test_a_past_prompt_that_could_never_fit_costs_no_instructions():
    opening = C.user("<standing>"), C.message("system", "<rule>"), C.assistant("ok")
    _, seen = shrink(
        C, *opening, C.user(prose(9000)), step(C, 0, 10), C.assistant("No."), C.user("<last>"), budget=1000
    )
    assert "<standing>" in seen.text
    assert "<rule>" in seen.text


def test_a_single_long_turn_is_cut_to_the_low_water_mark_too():
    history = A.user("go"), *work(A, 10)
    budget = size_of(A, *history) - 1
    assert 0.6 * budget < fit(A, *history, budget=budget).cost.tokens <= 0.8 * budget


def test_a_late_result_undoes_a_cut_as_it_would_in_a_new_process():
    history = turns(R, 6, chars=800) + R.user("go") + R.assistant(R.call("slow")) + R.user("Stop.")
    later = history + R.assistant(prose(400)) + R.user(R.result("slow", prose(400, 1)))
    options = {"budget": size_of(R, history) - 300, "profile": {"rules_off": frozenset({"unanswered-call"})}}
    sent(R, history, tenant="late", **options)
    assert sent(R, later, tenant="late", **options) == sent(R, later, tenant="late and cold", **options)
