"""Whatever a conversation loses was really refused, though faults, outages and backends sound alike."""

import json
import random

import pytest

from fairlead.proxy.lessons.book import LessonBook
from fairlead.proxy.policy import Policy
from fairlead.proxy.recovery.refusal import Refusal
from tests.proxy.recovery.carrying import carry, target_of
from tests.standin import media
from tests.standin.wire import WIRES

C = WIRES["chat"]
IMAGES = [media.data_url(media.png(seed)) for seed in range(3)]
# What each fault refuses in a body, and what it may cost.
FAULTS = {
    "none": (lambda body: False, set()),
    "null content": (lambda body: '"content": null' in body, set()),
    "long ids": (lambda body: '"id": "call_0"' in body, set()),
    "reasoning": (lambda body: "THOUGHT" in body, {"reasoning"}),
    "one image": (lambda body: IMAGES[1] in body, {"image 1"}),
    "tool role": (lambda body: '"role": "tool"' in body, {"calls"}),
}
# A second backend also refuses what these faults do.
BACKENDS = ("none", "null content", "reasoning", "one image")


def conversation(turns):
    history = C.user("Look.", *(C.image(media.png(seed)) for seed in range(len(IMAGES))))
    for turn in range(turns):
        step = C.exchange(f"call_{turn}", f"OUTPUT-{turn} " + "some words " * 500)
        history += step + C.assistant(C.thinking("THOUGHT"), "Done.") + C.user(f"Task {turn}.")
    return json.dumps(C.request(history)).encode()


def lost_from(raw, sent):
    marks = {f"image {number}": image for number, image in enumerate(IMAGES)}
    marks |= {"reasoning": "THOUGHT", "calls": '"tool_calls"', "outputs": "some words "}
    return {name for name, mark in marks.items() if sent.count(mark.encode()) < raw.count(mark.encode())}


async def converse(seed):
    """Returns, for each of three requests, what it lost without cause, or None if the agent got an error."""
    dice, book, sends, seen_by_other = random.Random(seed), LessonBook(), [], set()
    (refuses, may_lose), (other_refuses, may_also_lose) = (
        FAULTS[dice.choice(list(kinds))] for kinds in (FAULTS, BACKENDS)
    )
    outage = range(start := dice.choice([0, 0, dice.randrange(14)]), start + dice.randrange(7))
    refusal = Refusal(dice.choice([400, 422, 500]), b'{"error": {"message": "Zorp blint kwee."}}')

    def answer(body):
        text, is_down = json.dumps(json.loads(body)["messages"]), len(sends) in outage
        sends.append(body)
        # No number of controls is proof against luck, so the second backend gets each history once at most.
        is_other = dice.random() < 1 / 3 and text not in seen_by_other
        if is_other:
            seen_by_other.add(text)
        return refusal if is_down or refuses(text) or (is_other and other_refuses(text)) else None

    results = []
    for turns in (4, 5, 6):
        raw = conversation(turns)
        _, relayed = await carry(raw, target_of("chat", C.model, known=False), Policy(), book, answer)
        results.append(lost_from(raw, sends[-1]) - may_lose - may_also_lose if relayed else None)
    return results


@pytest.mark.parametrize("seed", range(20))
async def test_whatever_is_lost_was_really_refused(seed, monkeypatch):
    monkeypatch.setattr("fairlead.proxy.recovery.drivers.BUSY_PAUSE_SECONDS", 0)
    results = await converse(seed)
    assert not any(results)
    assert set() in results, "the conversation died"
