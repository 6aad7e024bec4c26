"""Where a turn starts, and what is dropped only together."""

import pytest

from fairlead.proxy import Unfittable, repair
from tests.budget.support import fit, markers, numbers, shrink, work
from tests.histories.long import prose, step
from tests.standin import check, media
from tests.standin.wire import WIRES

A, C, R, G, B = WIRES.values()
ICON = media.png(size=(8, 8))
TEXT_FILE = {"type": "file", "mime": "text/plain", "url": media.data_url(b"<file>", "text/plain")}
TASK = f"<task> {prose(300)} <end of task>"


def starts_a_turn(wire, *between):
    """A turn that has ended keeps its last reply, where the other steps go."""
    steps = *work(wire, 3), *between, *work(wire, 8, 3)
    said = shrink(wire, wire.user(TASK), *steps, budget=700)[1].said("assistant")
    return any(reply in said for reply in ("Done.", "Hm.", "Look.", "<step 2>"))


@pytest.mark.parametrize(
    ("wire", "parts"),
    [
        pytest.param(A, [A.image(ICON)], id="an image"),
        pytest.param(A, ["<system-reminder>Be kind.", A.image(ICON)], id="an image and a reminder"),
        pytest.param(B, [TEXT_FILE], id="a file that became text"),
        pytest.param(B, [TEXT_FILE, B.image(ICON)], id="that and an image"),
        pytest.param(C, [C.image(b"")], id="an image that became a placeholder"),
        pytest.param(B, [{"guardContent": {"text": {"text": "Guarded."}}}], id="an unknown block"),
    ],
)
def test_a_prompt_needs_no_text(wire, parts):
    assert starts_a_turn(wire, wire.assistant("Done."), wire.user(*parts))


@pytest.mark.parametrize(
    ("wire", "between"),
    [
        pytest.param(C, C.user(C.image(ICON)), id="an image right after results"),
        pytest.param(C, step(C, "shot", 10, C.image(ICON)), id="an image that we moved out of a result"),
        pytest.param(A, A.assistant("Look.", A.image(ICON)), id="an image that we moved out of a reply"),
        pytest.param(
            C,
            C.assistant("Hm.") + C.user("Attached image(s) from tool result:", C.image(ICON)),
            id="an image that the agent moved",
        ),
        pytest.param(A, A.assistant("Hm.") + A.user(A.result("gone", "a", A.image(ICON))), id="an orphan"),
        pytest.param(A, A.assistant("Hm.") + A.user("<system-reminder>Be kind."), id="a reminder"),
        pytest.param(A, A.assistant("Hm.") + A.user("[fairlead: image cleared]"), id="a note of ours"),
        pytest.param(A, A.assistant("Hm.") + A.user(), id="an empty message"),
        pytest.param(
            R,
            [
                *R.assistant("Hm."),
                {"type": "mcp_approval_response", "approval_request_id": "a", "approve": True},
            ],
            id="an approval",
        ),
    ],
)
def test_what_no_user_wrote_starts_no_turn(wire, between):
    assert not starts_a_turn(wire, between)


def test_results_that_go_by_position_hide_no_later_prompt():
    mixed = G.assistant(G.call("c0"), G.call(None)) + G.user(G.result(None, "a"), G.result(None, "b"))
    _, seen = shrink(G, G.user("go"), mixed, G.assistant("Done."), G.user(TASK), *work(G, 8, 1), budget=700)
    assert TASK in seen.text


def test_a_call_that_is_left_unanswered_hides_no_later_prompt():
    history = C.user("go"), C.assistant(C.call("lost")), C.user(TASK), *work(C, 8)
    outcome = fit(C, *history, budget=700, profile={"rules_off": frozenset({"unanswered-call"})})
    assert TASK.encode() in outcome.result.body


def test_a_call_stays_with_a_result_that_comes_after_the_next_reply():
    asked = R.assistant(R.call("slow", input={"text": prose(3000)}))
    history = (
        R.user("go"),
        asked,
        R.user("Stop."),
        R.assistant("Stopping."),
        R.user(R.result("slow", "<late>")),
    )
    assert "<late>" not in shrink(R, *history, *work(R, 1), budget=400)[1].text


def test_a_reply_of_several_items_goes_whole():
    replies = [
        R.assistant(R.thinking(f"<thought {n}>"), f"<step {n}> {prose(400)}", R.call(f"c{n}"))
        for n in range(8)
    ]
    history = [reply + R.user(R.result(f"c{n}", "ok")) for n, reply in enumerate(replies)]
    for budget in range(500, 700, 40):
        _, seen = shrink(R, R.user("go"), *history, budget=budget)
        assert (
            numbers("thought", str(seen.reasoning))
            == numbers("step", seen.text)
            == [call.id[1:] for call in seen.calls]
        )


def test_steps_go_even_if_no_prompt_precedes_them():
    _, seen = shrink(C, *work(C, 8), budget=600)
    assert numbers("step", seen.text)[-3:] == list("567")
    assert len(markers(seen)) == 1


def test_a_prompt_beside_the_results_of_stored_calls_is_not_dropped():
    with pytest.raises(Unfittable):
        shrink(A, A.user(A.result("stored", "ok"), TASK), budget=40, thread={"type": "continue", "id": "t"})


def test_a_system_message_stays_one_beside_another_that_had_to_become_a_users():
    first = A.user("<prompt 1>") + A.message("system", "<rule 1>") + A.assistant(prose(3000))
    second = A.message("system", "<rule 2>") + A.user("<last>") + A.assistant("Yes")
    _, seen = shrink(A, A.user("go"), A.assistant("ok"), first, second, budget=400)
    assert numbers("rule", seen.said("system")) == ["1"]
    assert numbers("rule", seen.said("user")) == ["2"]


def test_a_search_result_whose_call_is_dropped_is_not_taken_for_that_of_a_stored_call():
    call = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    asked = A.assistant(prose(3000), call, A.call("c0")) + A.user(A.result("c0", "ok"))
    answered = A.assistant(found, A.call("c1")) + A.user(A.result("c1", prose(1000)))
    body = A.request(A.user("go"), asked, answered, thread={"type": "continue", "id": "t"})
    assert [call.id for call in check(A.name, repair(body, budget_tokens=1000).body).calls] == ["c1"]
