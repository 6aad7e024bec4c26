"""Work is counted in function calls, so no clock is involved."""

import inspect
import itertools
import json
import sys
from dataclasses import replace

import pytest

from fairlead.proxy.engine.plan import Plan
from fairlead.sanitizers.apis import profile_for
from fairlead.sanitizers.rules import RULES
from tests.histories.long import turns
from tests.limits import runs
from tests.running import run
from tests.standin.wire import WIRES

EVERY_RULE = frozenset(rule.name for rule in RULES)
RUNS = dict(inspect.getmembers(runs, inspect.isfunction))
_strangers = (f"growth {number}" for number in itertools.count())


def calls_for(wire, body, budget=None, **limits):
    raw, counter = json.dumps(body).encode(), itertools.count()
    plan = Plan(replace(profile_for(wire.name, None, wire.model), **limits), wire.model, budget)
    sys.setprofile(lambda *_: next(counter))
    try:
        result = run(raw, wire.name, plan, next(_strangers)).result
    finally:
        sys.setprofile(None)
    assert result.failures == ()
    return next(counter)


@pytest.mark.parametrize("name", RUNS)
def test_four_times_the_history_is_about_four_times_the_work(wire, name):
    def calls(n):
        return calls_for(wire, wire.request(*RUNS[name](wire, n)), budget=6 * n, rules_on=EVERY_RULE)

    calls(8)  # Imports and tables.
    assert calls(480) < 5.5 * calls(120)


def test_a_cut_costs_no_more_for_all_the_cuts_before_it():
    wire = WIRES["anthropic"]

    def calls(n):
        return calls_for(wire, wire.request(turns(wire, n, steps=1, chars=600), wire.user("On.")), 1500)

    calls(8)
    assert calls(480) < 4.6 * calls(120)


def test_trimming_many_outputs_of_one_step_grows_in_step(wire):
    def calls(n):
        return calls_for(wire, wire.request(*runs.parallel_calls_with_long_outputs(wire, n)), budget=120 * n)

    calls(8)
    assert calls(800) < 5.5 * calls(200)


def test_a_schema_whose_references_double_at_each_level_is_not_unfolded():
    wire = WIRES["gemini"]

    def calls(depth):
        both = ({side: {"$ref": f"#/$defs/d{level + 1}"} for side in "ab"} for level in range(depth))
        levels = {f"d{level}": {"type": "object", "properties": each} for level, each in enumerate(both)}
        schema = levels["d0"] | {"$defs": levels | {f"d{depth}": {"type": "string"}}}
        body = wire.request(wire.user("Go."), tools=[wire.tool("read", schema)])
        return calls_for(wire, body, rules_on=EVERY_RULE)

    assert calls(18) < 3 * calls(15)
