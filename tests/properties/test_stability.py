"""Request N+1 comes out as request N plus the new messages, in any process."""

import hashlib
import itertools
import json
import os
import re
import subprocess
import sys

from hypothesis import strategies as st

from tests import histories
from tests.histories.oddities import with_mark
from tests.properties.promises import accepted, for_any, repaired
from tests.properties.test_budgets import budgets, bulky
from tests.standin.wire import WIRES

COLD_RUN = """
import hashlib, json, sys
from fairlead.proxy import repair

for dialect, model, budget, raw in json.load(sys.stdin):
    print(hashlib.sha256(repair(raw.encode(), dialect, model=model, budget_tokens=budget).body).hexdigest())
"""


@for_any(40)
def test_without_a_budget_each_request_extends_the_last(wire, data):
    history = data.draw(histories.broken(wire))
    seen = [accepted(wire, repaired(wire, history.raw(end)).body) for end in history.ends]
    for earlier, later in itertools.pairwise(seen):
        assert later.pieces[: len(earlier.pieces)] == earlier.pieces


@for_any(25)
def test_under_a_budget_the_past_changes_only_when_the_new_messages_do_not_fit(wire, data):
    history, budget = data.draw(bulky(wire)), data.draw(budgets())
    whole = [repaired(wire, history.raw(end), budget_tokens=10**9) for end in history.ends]
    fitted = [repaired(wire, history.raw(end), budget_tokens=budget) for end in history.ends]
    for (whole_before, before), (whole_after, after) in itertools.pairwise(zip(whole, fitted, strict=True)):
        # With no reply after it, a later request does not show where the earlier one ended.
        first_new = accepted(wire, whole_after.body).pieces[len(accepted(wire, whole_before.body).pieces)]
        # The preamble is rounded up to a 32nd of the budget, and the digest may not fill its room.
        # Room is kept there for both ends of each long prompt, even if its length was in an image.
        unfilled = 400 + budget // 16 + 350 * before.body.count(b"an earlier prompt of the user's")
        needed = before.tokens_sent + whole_after.tokens_sent - whole_before.tokens_sent
        fits = needed <= budget * 31 / 32 - unfilled
        earlier, later = accepted(wire, before.body).pieces, accepted(wire, after.body).pieces
        if fits and first_new.role == "assistant":
            assert later[: len(earlier)] == earlier


@for_any(25)
def test_cache_marks_never_move_the_cut(data):
    wire = data.draw(st.sampled_from([WIRES["anthropic"], WIRES["bedrock"]]))
    history, budget = data.draw(histories.valid(wire, turns=6, bulky=True)), data.draw(budgets())
    before = accepted(wire, repaired(wire, history.raw(), budget_tokens=budget).body)
    chosen = data.draw(st.sets(st.sampled_from(range(len(history.entries))), max_size=4))
    history.entries = [remarked(wire, entry, index in chosen) for index, entry in enumerate(history.entries)]
    after = accepted(wire, repaired(wire, history.raw(), budget_tokens=budget).body)
    # A ref names the dropped messages as the agent spelled them, with a lone text as a string or a list.
    assert len({re.sub(r"(earlier .*; ref )\w+", r"\1", seen.text) for seen in (before, after)}) == 1
    assert len(after.pieces) == len(before.pieces)


def remarked(wire, entry, marked):
    """As agents do it: a lone text block is a string until it needs a mark."""
    content = [entry["content"]] if isinstance(entry["content"], str) else entry["content"]
    content = [part for part in wire.parts(content) if "cachePoint" not in part]
    content = [{key: value for key, value in part.items() if key != "cache_control"} for part in content]
    if marked and content:
        return entry | {"content": with_mark(wire, content)}
    lone = [set(part) for part in content] == [{"type", "text"}]
    return entry | {"content": content[0]["text"] if lone else content}


def test_a_cold_process_sends_the_bytes_that_a_warm_one_does():
    requests, warm = [], []

    @for_any(40)
    def converse(data):
        wire = data.draw(st.sampled_from(list(WIRES.values())))
        history, budget = data.draw(bulky(wire)), data.draw(st.none() | budgets())
        for end in history.ends:
            body = repaired(wire, history.raw(end), budget_tokens=budget).body
        requests.append([wire.name, wire.model, budget, history.raw().decode()])
        warm.append(hashlib.sha256(body).hexdigest())

    converse()
    cold = subprocess.run(
        [sys.executable, "-c", COLD_RUN],
        input=json.dumps(requests[::-1]),
        env=os.environ | {"PYTHONHASHSEED": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert cold.stdout.split() == warm[::-1]
