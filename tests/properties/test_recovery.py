"""No conversation dies, whatever the history and whatever the provider is particular about."""

import asyncio
import json

from hypothesis import note
from hypothesis import strategies as st

from fairlead.proxy.policy import Policy, Target
from fairlead.proxy.records.record import Attempt, RequestRecord
from fairlead.proxy.recovery.lessons import LessonBook
from fairlead.proxy.recovery.mender import Mender, Refusal
from tests import histories, standin
from tests.properties.promises import (
    assert_nothing_is_lost,
    assert_the_newest_prompt_is_kept,
    for_any,
    repaired,
)
from tests.standin import Quirks, check, seals
from tests.standin.wire import WIRES

PARTICULARS = {
    "anthropic": ({"prefill": False}, {"system_role": False}),
    "chat": tuple({"server": name} for name in ("mistral", "deepseek", "moonshot", "vllm", "llama.cpp")),
    "responses": ({"server": "deepseek"}, {"server": "llama.cpp"}, {"max_call_id": 40}),
    "gemini": ({"prefill": False}, {"call_ids": False}),
    "bedrock": ({"strict_order": True}, {"prefill": False}, {"system_role": False}),
}


async def converse(wire, raw, quirks, lessons):
    """What the model saw in the end, and how many refusals it took."""
    record = RequestRecord(request_id="req_1", time=0, method="POST", path=wire.path())
    mender = Mender(
        raw, Target(wire.name, model=wire.model), Policy(), "default", "caller", {}, lessons, record
    )
    body = await mender.first()
    while True:
        record.attempts.append(Attempt())
        try:
            seen = check(wire.name, body, quirks, model=wire.model)
        except standin.Refusal as refusal:
            note(refusal.message)
            error = json.dumps(refusal.payload(wire.name)).encode()
            sent, body = body, await mender.after(Refusal(refusal.status, error))
            assert body is not None, f"gave up at {refusal.message}: {sent[:5000]}"
        else:
            mender.accepted()
            assert record.notes == []
            return seen, len(record.attempts) - 1


@for_any(60)
def test_any_history_is_accepted_in_the_end_and_at_once_the_next_time(wire, data):
    history, lessons = data.draw(histories.hopeless(wire)), LessonBook()
    quirks = Quirks(**data.draw(st.sampled_from([{}, *PARTICULARS[wire.name]])))
    seen, _ = asyncio.run(converse(wire, history.raw(), quirks, lessons))
    assert_nothing_is_lost(history, seen)
    again, refusals = asyncio.run(converse(wire, history.raw(), quirks, lessons))
    assert (again.pieces, refusals) == (seen.pieces, 0)


@for_any(20)
def test_any_history_is_brought_inside_any_window(wire, data):
    history = data.draw(histories.broken(wire, turns=6, bulky=True))
    quirks = Quirks(window=data.draw(st.sampled_from([3000, 5000, 9000])))
    seen, _ = asyncio.run(converse(wire, history.raw(), quirks, LessonBook()))
    assert_the_newest_prompt_is_kept(history, seen)


@for_any(20)
def test_under_a_budget_bound_thinking_is_never_refused_and_new_thinking_survives(data):
    w = data.draw(st.sampled_from([WIRES["anthropic"], WIRES["bedrock"]]))
    budget = data.draw(st.sampled_from([1500, 3000, 6000]))
    history, survived = w.user("Begin."), 0
    for n, size in enumerate(
        data.draw(st.lists(st.sampled_from([0, 10, 100, 400, 3000]), min_size=8, max_size=25))
    ):
        sent = repaired(w, json.dumps(w.request(history)).encode(), budget_tokens=budget).body
        seen = check(w.name, sent, Quirks(bound_thinking=True), model=w.model)
        thinking = w.thinking(f"Thought {n}.", seals.sign_thinking(f"Thought {n}.", seen))
        if size:
            history += w.assistant(thinking, w.call(f"c{n}")) + w.user(
                w.result(f"c{n}", "more words " * size)
            )
        else:
            history += w.assistant(thinking, "Done.") + w.user(f"Task {n}.")
        survived += len(seen.reasoning)
    assert survived or b"fairlead" in sent
