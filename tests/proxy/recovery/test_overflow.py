"""What is learned from an overflow, for whom, and who gets to see one."""

from functools import cache
from math import log2

import pytest

from fairlead.proxy.lessons import book as lessons
from fairlead.proxy.policy import ModelPolicy, Policy
from tests.histories.long import prose, step, turns
from tests.proxy.recovery.conftest import Line
from tests.standin import Refusal, media, seals
from tests.standin.wire import WIRES
from tests.standin.wordings import OVERFLOW

A, C, R, G, B = WIRES.values()
WINDOW = 12_000
CLAUDE_CODE = {"x-claude-code-session-id": "s1", "user-agent": "claude-cli/2.1"}


# Many tests send the same histories, and none changes them.
cached_turns, cached_step = cache(turns), cache(step)


def long(wire, opening="go"):
    return wire.user(opening) + cached_turns(wire, 16, chars=4000) + wire.user("<last>")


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
        history += cached_step(C, number, int(400 * bytes_per_token))
        exchange = await line.send(C, history, max_tokens=500)
        refusals += exchange.refusals
        sizes = [] if exchange.refusals else [*sizes, exchange.seen.tokens]
    assert 1 <= refusals <= 3
    # The budget that it ends with still uses much of the window.
    assert max(sizes) > 0.55 * 6000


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
    assert (other.refusals, other.record.budget) == (1, first.record.budget)


@pytest.mark.parametrize("other", [{"caller": "bob"}, {"route": "other"}, {"model": "claude-other"}])
async def test_a_lesson_belongs_to_one_caller_route_and_model(line, other):
    await line.send(A, long(A))
    line.set(window=None)
    assert (await line.send(A, long(A), **other)).record.changes == ()
    assert (await line.send(A, long(A))).record.changes != ()


async def test_a_lesson_expires_however_often_it_is_used(line, monkeypatch):
    now = [1e9]
    monkeypatch.setattr(lessons.time, "time", lambda: now[0])
    refusals = []
    for _ in range(4):
        refusals.append((await line.send(C, long(C))).refusals)
        now[0] += 0.4 * lessons.LIFETIME_SECONDS
    assert refusals == [1, 0, 0, 1]


@pytest.mark.parametrize(
    "error",
    [
        "Input length ({used} tokens) exceeds the maximum allowed length ({limit} tokens).",
        "Input validation error: `inputs` must have less than {limit} tokens. Given: {used}",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= {limit}. Given: {used} "
        "`inputs` tokens and 0 `max_new_tokens`",
        "Die Eingabe hat {used} Einheiten, erlaubt sind {limit}.",
    ],
)
async def test_stated_numbers_give_the_budget_in_any_words(line, error):
    def veto(_, seen):
        return Refusal(error.format(used=seen.tokens, limit=WINDOW)) if seen.tokens > WINDOW else None

    line.set(window=None, veto=veto)
    assert 0.55 * WINDOW < (await line.send(C, long(C))).seen.tokens <= WINDOW


async def test_size_is_a_candidate_for_a_large_request_whatever_the_words(line, wire):
    line.set(
        window=None,
        veto=lambda _, seen: Refusal("요청을 처리할 수 없습니다") if seen.tokens > WINDOW else None,
    )
    assert (await line.send(wire, long(wire))).seen.tokens > 0.4 * WINDOW
    assert (await line.send(wire, long(wire), wire.assistant("ok"), wire.user("on"))).refusals == 1
    # Another conversation is asked about, and then goes straight to what worked.
    other = await line.send(wire, long(wire, "other"))
    tried = [attempt.refusal for attempt in other.record.attempts]
    assert [code for code in tried if code] == ["resend", "ping", "overflow", "control", "proven"]


async def test_an_output_that_the_server_made_up_takes_no_room(line):
    error = "This model's maximum context length is 12000 tokens. However, you requested 11000 output tokens."
    line.set(window=None, veto=lambda _, seen: Refusal(error) if seen.tokens > WINDOW else None)
    assert (await line.send(C, long(C))).seen.tokens > 0.4 * WINDOW


async def test_an_overflow_behind_a_link_costs_the_link_and_teaches_no_budget(line):
    link = {"type": "document", "source": {"type": "url", "url": "https://example.com/big.pdf"}}
    error = Refusal("prompt is too long: 250000 tokens > 200000 maximum")
    line.set(window=None, veto=lambda body, _: error if "big.pdf" in str(body) else None)
    history = long(A) + A.assistant("ok") + A.user("Read this.", link)
    for turns_since in ([], A.assistant("ok") + A.user(prose(30_000))):
        record = (await line.send(A, history, turns_since)).record
        assert ([change.rule for change in record.changes], record.budget) == (["refused-block"], None)


@pytest.mark.parametrize("busy_for", [1, 2])
async def test_a_busy_server_shrinks_nothing(line, busy_for):
    errors = [Refusal("Context size has been exceeded.", 500)] * busy_for
    line.set(window=None, veto=lambda *_: errors.pop() if errors else None)
    for _ in range(2):
        exchange = await line.send(C, long(C))
        assert (exchange.record.changes, exchange.sent[-1] == exchange.sent[0]) == ((), True)


async def test_a_window_holds_only_with_the_features_that_it_was_met_with(line):
    await line.send(A, long(A), headers={"anthropic-beta": "a,b"})
    line.set(window=None)
    assert (await line.send(A, long(A), headers={"anthropic-beta": "b, a"})).record.ladder
    assert (await line.send(A, long(A), headers={"anthropic-beta": "a,b,wide"})).record.changes == ()


async def test_attempts_are_bounded_and_a_failure_teaches_nothing(line):
    line.set(veto=lambda *_: Refusal("Input is too long for requested model."), window=None)
    failed = await line.send(C, turns(C, 100, chars=4000), C.user("<last>"))
    assert (failed.seen, len(failed.sent) <= 6) == (None, True)
    assert {attempt.refusal for attempt in failed.record.attempts[:-1]} == {"overflow", "ping"}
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
    line.set(overflow="responses")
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
    assert {attempt.refusal for attempt in first.record.attempts} == {"too_large", "proven", None}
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
