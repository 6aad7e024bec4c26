"""Sends one request through the ladder, and reads what came of it."""

import json
import re
from dataclasses import replace

from fairlead.proxy import repair
from fairlead.proxy.engine.plan import Plan
from fairlead.sanitizers.apis import profile_for
from tests.histories.long import prose, turns
from tests.running import run
from tests.standin import check, media

SHOT = media.png(size=(1400, 1000))
# The separators with which `repair` writes a body that it is given as an object.
COMPACT = ",", ":"


def tools_of(wire):
    """Claude's guide to tools would fill these tests' small budgets, and only Bedrock needs a tool."""
    return {} if wire.name == "bedrock" else {"tools": ()}


def model_of(wire):
    return "gpt-5.5" if wire.name == "bedrock" else "claude-sonnet-4-5"


def work(wire, count, first=0):
    """Steps that only dropping can shorten, of about 120 tokens each."""
    return [
        wire.assistant(f"<step {n}> {prose(400, n)}", wire.call(f"c{n}"))
        + wire.user(wire.result(f"c{n}", "ok"))
        for n in range(first, first + count)
    ]


def chat(wire, count, chars=400, first=0):
    """Turns that only dropping can shorten."""
    return turns(wire, count, steps=0, reply=chars, first=first)


def shrink(wire, *history, budget, **fields):
    """Whatever a test is about, the result fits, is acceptable, adds up, and stays as it is."""
    body = wire.request(*history, **{"system": "<system>", **tools_of(wire), **fields})
    result = repair(body, wire.name, budget_tokens=budget, model=model_of(wire))
    assert not result.failures
    assert result.tokens_sent <= budget
    again = repair(result.body, wire.name, budget_tokens=budget, model=model_of(wire))
    assert again.changes == ()
    if report := result.ladder:
        assert report.tokens_before - sum(rung.tokens_saved for rung in report.rungs) == report.tokens_after
        assert report.bytes_before - sum(rung.bytes_saved for rung in report.rungs) == report.bytes_after
        assert (report.budget, report.tokens_before, report.tokens_after) == (
            budget,
            result.tokens_in,
            result.tokens_sent,
        )
        assert abs(again.tokens_in - result.tokens_sent) <= budget // 100
        for rung in report.rungs:
            assert rung.count == sum(change.rule == rung.rung for change in result.changes)
    seen = check(wire.name, result.body, model=wire.model)
    assert "<system>" in seen.said("system") or "system" in fields
    return result, seen


def fit(wire, *history, profile=None, tenant="", system="<system>", separators=None, **plan):
    """For what `repair` cannot ask. `profile` holds limits. What one tenant sent never serves another."""
    body = wire.request(*history, system=system, **tools_of(wire))
    raw = json.dumps(body, separators=separators).encode()
    profile = replace(profile_for(wire.name, model=model_of(wire)), **profile or {})
    outcome = run(raw, wire.name, Plan(profile, **plan), tenant)
    assert not outcome.result.failures
    return outcome


def seen_in(wire, outcome):
    return check(wire.name, outcome.result.body, model=wire.model)


def used(result):
    return {rung.rung for rung in result.ladder.rungs if rung.count}


def numbers(kind, text):
    return re.findall(rf"<{kind} ([\d_]+)>", text)


def size_of(wire, *history):
    return repair(
        wire.request(*history, system="<system>", **tools_of(wire)), wire.name, model=model_of(wire)
    ).tokens_in


def markers(seen):
    return [piece.text for piece in seen.of("text", "user") if piece.text.startswith("[fairlead: earlier")]
