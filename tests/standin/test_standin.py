"""The stand-in's own moving parts. Its refusals are exercised row by row in tests/proxy/refusals."""

import pytest

from tests.standin import Call, Quirks, Reply, check, media, refusal_of
from tests.standin.client import post
from tests.standin.wire import WIRES


def test_it_shows_what_the_model_saw(wire):
    body = wire.request(
        wire.user("Look.", wire.image(media.png()), wire.document(media.pdf())),
        wire.assistant(wire.thinking("Hmm."), "Reading.", wire.call("c1", input={"path": "a"})),
        wire.user(wire.result("c1", "the text")),
        system="Be brief.",
    )
    seen = check(wire.name, body)
    assert [seen.said(role) for role in ("system", "user", "assistant")] == ["Be brief.", "Look.", "Reading."]
    assert (seen.images, seen.documents) == ([media.png()], [media.pdf()])
    assert (seen.reasoning, seen.results, [call.id for call in seen.calls]) == (
        ["Hmm."],
        ["the text"],
        ["c1"],
    )


async def test_it_takes_its_own_replies_back(provider, wire):
    provider.set(bound_thinking=True)
    provider.script(Reply("Reading.", [Call("read")], thinking="Hmm."))
    history = wire.user("Go.")
    history += wire.replay((await post(provider.url, wire, wire.request(history))).json)
    call_id = {"anthropic": "toolu_", "chat": "cal", "responses": "call_", "bedrock": "tooluse_"}.get(
        wire.name
    )
    history += wire.user(wire.result(call_id and f"{call_id}0001x0", "done"))
    assert (await post(provider.url, wire, wire.request(history), stream=True)).status == 200
    assert provider.seen.reasoning == ["Hmm."]


@pytest.mark.parametrize("dialect", ["anthropic", "bedrock"])
async def test_bound_thinking_is_voided_by_an_edit_or_a_gap(provider, dialect):
    wire, history = WIRES[dialect], []
    for turn in range(3):
        provider.script(Reply("Yes.", thinking=f"Thought {turn}."))
        history += wire.user(f"Question {turn}?")
        history += wire.replay((await post(provider.url, wire, wire.request(history))).json)
    history += wire.user("And?")

    def refusal(index, entries):
        edited = history[:index] + entries + history[index + 1 :]
        return refusal_of(dialect, wire.request(edited), Quirks(bound_thinking=True))

    assert refusal(1, wire.assistant("Yes.")) is None
    assert refusal(5, wire.assistant("Yes.")) is None
    assert "bound to a different conversation" in refusal(3, wire.assistant("Yes."))
    assert "bound to a different conversation" in refusal(0, wire.user("Edited?"))


async def test_only_an_unchanged_prefix_is_read_from_the_cache(provider):
    wire = WIRES["anthropic"]
    for opening in ("a" * 400, "a" * 400, "b" * 400):
        body = wire.request(wire.user(opening), cache_control={"type": "ephemeral"})
        await post(provider.url, wire, body)
    assert [attempt.usage.read / attempt.usage.input for attempt in provider.attempts] == [0, 1, 0]
