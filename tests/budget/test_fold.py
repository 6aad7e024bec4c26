"""A growing conversation keeps its prompt cache and its signed reasoning."""

import json
from functools import cache

from fairlead.proxy import repair
from fairlead.proxy.engine.plan import Plan
from fairlead.sanitizers.apis import profile_for
from tests.budget.support import COMPACT
from tests.histories.long import prose, step, turns
from tests.running import run
from tests.standin import Quirks, check, seals
from tests.standin.wire import WIRES

A, C, R, G, B = WIRES.values()
BUDGET = 12_000
MARK = {"type": "ephemeral"}
SYSTEM = "Today is fine."


def growing(wire, steps=120):
    history = []
    for number in range(steps):
        if number % 7 == 0:
            history = history + (wire.assistant("done") if history else []) + wire.user(f"<prompt {number}>")
            yield history
        history = history + step(wire, number, 500 + number * 7919 % 1500)
        yield history


def as_a_stranger(body, wire, tenant, **plan):
    """Nothing that was remembered for one tenant serves another."""
    plan = Plan(profile_for(wire.name, model=wire.model), budget=BUDGET, **plan)
    return run(json.dumps(body, separators=COMPACT).encode(), wire.name, plan, tenant).result


@cache
def as_it_grows(wire):
    """Each history with its result, for a tenant that sends them in turn."""
    return [
        (history, as_a_stranger(wire.request(history, system=SYSTEM), wire, "warm"))
        for history in growing(wire)
    ]


def test_the_cut_seldom_moves_and_reaches_the_low_water_mark(wire):
    previous, cuts, sizes = [], [], []
    for _, result in as_it_grows(wire):
        sent = json.loads(result.body)[wire.history_key]
        if sent[: len(previous)] != previous:
            cuts.append(result.tokens_sent)
        previous = sent
        sizes.append(result.tokens_sent)
    assert 5 <= len(cuts) <= 25
    # The preamble is rounded up, so the first cut may lie a step in the past by the time it is needed.
    assert all(0.62 * BUDGET < size <= 0.8 * BUDGET for size in cuts[1:])
    assert 0.95 * BUDGET < max(sizes) <= BUDGET


def test_the_low_water_mark_can_be_set():
    histories = [history for history in growing(C, 90) if len(history) > 120]
    sizes = [as_a_stranger(C.request(history), C, "low", low_water=0.5).tokens_sent for history in histories]
    assert 0.38 * BUDGET < min(sizes) <= 0.5 * BUDGET


def test_what_is_remembered_changes_nothing(wire):
    newest_first = as_it_grows(wire)[::-9]
    # As if the user had gone back in the conversation.
    backwards = {
        len(history): as_a_stranger(wire.request(history, system=SYSTEM), wire, "warm")
        for history, _ in newest_first
    }
    for history, warm in newest_first:
        cold = as_a_stranger(wire.request(history, system=SYSTEM), wire, f"cold {len(history)}")
        for result in warm, backwards[len(history)]:
            assert (result.body, result.ladder) == (cold.body, cold.ladder)
            assert [change.to_dict() for change in result.changes] == [
                change.to_dict() for change in cold.changes
            ]


def test_neither_a_moving_mark_nor_a_varying_system_prompt_moves_the_cut():
    for number, (history, plain) in enumerate(as_it_grows(A)):
        *parts, last = history[-1]["content"]
        marked = history[:-1] + A.user(*parts, {**last, "cache_control": MARK})
        varied = repair(
            A.request(marked, system=f"Today is {'very ' * (number % 9)}fine."), budget_tokens=BUDGET
        )
        sent = json.loads(varied.body)["messages"]
        assert sent[-1]["content"][-1].pop("cache_control") == MARK
        assert sent == json.loads(plain.body)["messages"]


def test_marks_on_what_is_cleared_or_dropped_survive():
    history = turns(A, 12, chars=2000, reply=2000) + A.user("<last>")
    history[3]["content"][0]["cache_control"] = {**MARK, "ttl": "1h"}
    history[-11]["content"][0]["cache_control"] = MARK
    result = repair(A.request(history), budget_tokens=4500)
    marks = [
        block["cache_control"]
        for entry in json.loads(result.body)["messages"]
        for block in entry["content"]
        if "cache_control" in block
    ]
    assert {"drop-steps", "drop-turns"} <= {change.rule for change in result.changes}
    assert marks == [{**MARK, "ttl": "1h"}, MARK]


def test_thinking_that_a_cut_voids_goes_and_later_thinking_stays():
    history, thoughtful, shrunk = A.user("go"), 0, 0
    for number in range(120):
        result = repair(A.request(history, system=prose(300)), budget_tokens=BUDGET)
        seen = check("anthropic", result.body, Quirks(bound_thinking=True))
        shrunk += result.ladder is not None
        thoughtful += result.ladder is not None and bool(seen.reasoning)
        thought = A.thinking(f"thought {number}", seals.sign_thinking(f"thought {number}", seen))
        reply, answer = step(A, number, 200 if number < 70 else 1500)
        history = history + A.assistant(thought, *reply["content"]) + [answer]
    assert "void-reasoning" in {change.rule for change in result.changes}
    assert thoughtful > 0.6 * shrunk > 10


def test_a_reasoning_item_stays_with_its_call():
    history = R.user("go")
    for number in range(400):
        history += [R.thinking(f"thought {number}"), *step(R, number, 10)]
    seen = check("responses", repair(R.request(history), budget_tokens=4000).body)
    assert 20 < len(seen.calls) == len(seen.reasoning) < 400


def test_a_prompt_that_could_not_fit_leaves_no_trace_in_what_is_remembered(wire):
    hopeless = turns(wire, 3) + wire.user(prose(8 * BUDGET))
    as_a_stranger(wire.request(hopeless), wire, "tried")
    later = wire.request(hopeless, wire.assistant("That was too long."), wire.user("Go on."))
    warm, cold = (as_a_stranger(later, wire, tenant) for tenant in ("tried", "never tried"))
    assert warm.body == cold.body
    assert [change.key for change in warm.changes] == [change.key for change in cold.changes]
