"""What is learned from an overflow, for whom, and who gets to see one."""

from math import log2

import pytest

from fairlead.proxy.policy import ModelPolicy, Policy
from fairlead.proxy.recovery import lessons
from tests.histories.long import prose, step, turns
from tests.proxy.recovery.conftest import Line
from tests.standin import Refusal, media, seals
from tests.standin.wire import WIRES
from tests.standin.wordings import OVERFLOW

A, C, R, G, B = WIRES.values()
WINDOW = 12_000
CLAUDE_CODE = {"x-claude-code-session-id": "s1", "user-agent": "claude-cli/2.1"}


def long(wire, opening="go"):
    return wire.user(opening) + turns(wire, 16, chars=4000) + wire.user("<last>")


@pytest.fixture
def line(line):
    line.set(window=WINDOW)
    return line


@pytest.mark.parametrize("bytes_per_token", [2.5, 7])
@pytest.mark.parametrize("wording", OVERFLOW)
async def test_a_growing_conversation_pays_for_three_refusals_at_most(line, wording, bytes_per_token):
    line.set(overflow=wording, bytes_per_token=bytes_per_token, window=6000)
    history, refusals, sizes = C.user("go"), 0, []
    for number in range(45):
        history += step(C, number, int(400 * bytes_per_token))
        exchange = await line.send(C, history, max_tokens=500)
        refusals += exchange.refusals
        sizes.append(exchange.seen.tokens)
    assert 1 <= refusals <= 3
    assert max(sizes[-20:]) > 0.55 * 6000


async def test_the_providers_numbers_give_a_budget_on_the_grid(line):
    line.set(bytes_per_token=2)
    first = await line.send(A, long(A))
    assert [(attempt.refusal, bool(attempt.lessons)) for attempt in first.record.attempts] == [
        ("overflow", True),
        (None, False),
    ]
    assert 0.55 * WINDOW < first.seen.tokens <= WINDOW
    assert abs(log2(first.record.budget) * 8 - round(log2(first.record.budget) * 8)) < 0.01
    other = await line.send(A, long(A, "another conversation"))
    assert (other.refusals, other.record.budget) == (0, first.record.budget)


@pytest.mark.parametrize("other", [{"caller": "bob"}, {"route": "other"}, {"model": "claude-other"}])
async def test_a_lesson_belongs_to_one_caller_route_and_model(line, other):
    await line.send(A, long(A))
    line.set(window=None)
    assert (await line.send(A, long(A), **other)).record.changes == ()
    assert (await line.send(A, long(A))).record.changes != ()


async def test_a_lesson_expires_unless_it_is_used(line, monkeypatch):
    now, most_of_a_life = [1e9], 0.6 * lessons.LIFETIME_SECONDS
    monkeypatch.setattr(lessons.time, "time", lambda: now[0])
    await line.send(C, long(C))
    for _ in range(2):
        now[0] += most_of_a_life
        assert (await line.send(C, long(C))).refusals == 0
    for _ in range(2):
        now[0] += most_of_a_life
        await line.send(C, C.user("short"))
    assert (await line.send(C, long(C))).refusals == 1


async def test_attempts_are_bounded_and_a_failure_teaches_nothing(line):
    line.set(veto=lambda *_: Refusal("Input is too long for requested model."), window=None)
    failed = await line.send(C, turns(C, 100, chars=4000), C.user("<last>"))
    assert (failed.seen, len(failed.sent)) == (None, 6)
    assert {attempt.refusal for attempt in failed.record.attempts} == {"overflow"}
    line.set(veto=None)
    assert (await line.send(C, long(C))).record.changes == ()


async def test_a_large_max_tokens_costs_only_the_requests_that_ask_for_it(line):
    line.set(output_counts=True, window=20_000)
    greedy = await line.send(A, long(A), max_tokens=12_000)
    assert (greedy.refusals, b'"max_tokens":12000' in greedy.sent[-1]) == (1, True)
    assert (await line.send(A, long(A), max_tokens=100)).record.changes == ()
    assert len((await line.send(A, long(A), max_tokens=20_000)).sent) == 1


async def test_a_learned_budget_never_turns_away_what_the_provider_would_take(line):
    budget = (await line.send(C, long(C))).record.budget
    exchange = await line.send(C, C.user(prose(4 * WINDOW - 400)), tools=())
    line.set(bytes_per_token=8)
    larger = await line.send(C, turns(C, 2), C.user(prose(8 * WINDOW - 800)), tools=())
    assert larger.record.tokens_sent > budget
    assert exchange.seen and larger.seen


async def test_the_tail_of_a_stored_history_teaches_no_budget(line):
    tail = await line.send(
        R, R.user(R.result("c1", prose(100_000))), previous_response_id="resp_1", store=True
    )
    assert tail.seen
    line.set(window=None)
    assert (await line.send(R, long(R))).record.changes == ()


@pytest.mark.parametrize(
    "policy", [Policy(on_overflow="pass"), Policy(mode="lossless"), Policy(mode="report")]
)
async def test_an_operator_can_have_overflows_relayed(line, policy):
    line.policy = policy
    for _ in range(2):
        assert len((await line.send(A, long(A))).sent) == 1


async def test_a_models_own_budget_beats_the_routes(line):
    line.policy = Policy(budget_tokens=9000, models=(ModelPolicy("gpt-5*", 4000),))
    assert (await line.send(C, long(C))).record.budget == 4000
    assert (await line.send(C, long(C), model="other")).record.budget == 9000


async def test_claude_code_sees_the_first_overflow_and_not_the_second(line):
    assert (await line.send(A, long(A), headers=CLAUDE_CODE)).seen is None
    summary = await line.send(A, long(A), A.user("Write a summary."), headers=CLAUDE_CODE)
    assert (summary.refusals, bool(summary.seen)) == (1, True)
    # The conversation that follows the summary gets a summary of its own.
    assert (await line.send(A, long(A, "The summary."), headers=CLAUDE_CODE)).seen is None


async def test_a_summary_request_may_open_differently(line):
    await line.send(A, long(A), headers=CLAUDE_CODE)
    assert (await line.send(A, long(A, "cut short"), headers=CLAUDE_CODE)).seen


async def test_a_subagent_in_between_does_not_make_it_a_first_overflow_again(line):
    await line.send(A, long(A), headers=CLAUDE_CODE)
    await line.send(A, A.user("a subagent's task"), headers=CLAUDE_CODE)
    assert (await line.send(A, long(A), headers=CLAUDE_CODE)).seen


async def test_a_summary_that_fits_leaves_nothing_behind(line):
    await line.send(A, long(A), headers=CLAUDE_CODE)
    assert (
        await line.send(A, long(A)[:9], A.user("Write a summary."), headers=CLAUDE_CODE)
    ).record.changes == ()
    assert (await line.send(A, long(A), headers=CLAUDE_CODE)).seen is None


async def test_another_clients_budget_does_not_hide_the_overflow_from_claude_code(line):
    assert (await line.send(A, long(A))).seen
    assert (await line.send(A, long(A), headers=CLAUDE_CODE)).seen is None


async def test_claude_code_is_spared_what_it_would_not_summarise(line):
    line.set(overflow="llama.cpp")
    assert (await line.send(A, long(A), headers=CLAUDE_CODE)).seen
    line.set(overflow=None)
    line.policy = Policy(on_overflow="shrink")
    assert (await line.send(A, long(A, "new"), headers=CLAUDE_CODE)).seen


async def test_a_413_is_remembered(line):
    line.set(window=None, max_body_bytes=400_000)
    shots = [
        A.user(A.image(media.image(size=(150, 150), seed=n, noise=True))) + A.assistant("ok")
        for n in range(8)
    ]
    first = await line.send(A, *shots, A.user("<last>"))
    assert {attempt.refusal for attempt in first.record.attempts} == {"too_large", None}
    assert (await line.send(A, *shots, A.user("<last>"))).sent == first.sent[-1:]


@pytest.mark.parametrize(("replicas", "most"), [(1, 1), (2, 3)])
async def test_bound_thinking_survives_a_learned_budget(line, replicas, most):
    """These replicas share nothing, not even their lessons."""
    line.set(bound_thinking=True)
    lines = [line, Line(line.quirks)][:replicas]
    history, refusals, thoughtful = A.user("go"), 0, []
    for number in range(80):
        exchange = await lines[number % replicas].send(A, history, model="claude-sonnet-4-5")
        refusals += exchange.refusals
        thoughtful += [bool(exchange.seen.reasoning)] * bool(exchange.record.ladder)
        reply, answer = step(A, number, 1600)
        thought = A.thinking(f"t{number}", seals.sign_thinking(f"t{number}", exchange.seen))
        history += [*A.assistant(thought, *reply["content"]), answer]
    assert refusals <= most
    assert sum(thoughtful) > len(thoughtful) / 2 > 15
