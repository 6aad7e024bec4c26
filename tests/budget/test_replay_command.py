"""`fairlead replay`, and what it counts."""

import json

import pytest

from fairlead.proxy import repair
from fairlead.proxy.replay import Replay, ReplayTally
from fairlead.sanitizers.apis import APIS
from tests.histories.long import prose, turns
from tests.proxy.sessions.conftest import user  # noqa: F401
from tests.proxy.sessions.samples import transcript
from tests.standin.wire import WIRES

A = WIRES["anthropic"]
LINE = "return splice_ends(rope, length)"


def tally_of(wire, history, shrink):
    tally = ReplayTally()
    Replay(wire.request(history), APIS[wire.name].dialect, wire.model).run(shrink, tally)
    return tally


def test_a_conversation_that_is_left_alone_costs_what_it_did(wire):
    tally = tally_of(wire, turns(wire, 4), lambda body: body)
    assert (tally.bill, tally.cuts, tally.missing) == (1, 0, {})


def test_a_cut_that_moves_on_every_request_costs_more_than_none():
    def last_twenty(body):
        return json.dumps({"messages": json.loads(body)["messages"][-20:]}).encode()

    assert tally_of(A, turns(A, 10), last_twenty).bill > 1.5


def test_each_kind_of_loss_is_counted():
    history = [
        *A.user("First.") + A.exchange("r", f"{LINE}\n{prose(900)}", name="Read", input={"file_path": "a"}),
        *A.exchange("t", "ok", name="TodoWrite", input={"todos": [{"content": "Tie it"}]}),
        *A.exchange("w", "ok", name="Write", input={"file_path": "b.py", "content": "x"}),
        *A.assistant("One.") + A.user("Second.") + A.assistant("Two?") + A.user("Yes."),
        *A.exchange("e", "ok", name="Edit", input={"file_path": "a", "old_string": LINE}),
    ]

    def only_the_last_prompt(body):
        return json.dumps({"messages": A.user("Yes.")}).encode() if b"Yes." in body else body

    missing = {"question": 1, "replies": 1, "prompts": 2, "files": 1, "plan": 1, "names": 1, "edits": 1}
    assert tally_of(A, history, only_the_last_prompt).missing == missing


@pytest.fixture
def session(user):  # noqa: F811
    history = turns(A, 12, steps=4, chars=4000)
    return user.save(transcript(*((message["role"], message["content"]) for message in history)))


def test_it_prices_each_budget_and_ends_with_the_command(user, session):  # noqa: F811
    report = user.report("replay", session, "--budget-tokens", 900_000, "--budget-tokens", 9000, 2)
    assert [(row["budget"], row["bill"]) for row in report["budgets"]][::2] == [(2, None), (900_000, 1)]
    assert 0.3 < report["budgets"][1]["bill"] < 0.9 and report["budgets"][1]["cuts"] > 3

    status, out, _ = user.run("replay", session, "--budget-tokens", 9000)
    assert (
        status == 0 and "No model ran" in out and out.endswith("fairlead run --budget-tokens 9000 claude\n")
    )


def test_it_says_when_no_budget_would_pay(user):  # noqa: F811
    request = user.save(repair(A.request(turns(A, 3), A.user("On."))).body)
    assert user.run("replay", request)[1].endswith("None of these budgets would pay for this session.\n")


@pytest.mark.parametrize(
    ("content", "flags", "cause"), [("{", [], "saved0"), ("{}", ["--budget-tokens", 0], "at least 1")]
)
def test_bad_input_is_named(user, content, flags, cause):  # noqa: F811
    status, _, err = user.run("replay", user.save(content), *flags)
    assert status == 2 and cause in err
