"""What servers in public bug reports demand of a history, asked for here in words that mean nothing."""

import json
import re
from collections.abc import Callable
from typing import NamedTuple

import pytest

from fairlead.proxy.lessons.book import LessonBook
from fairlead.proxy.policy import Policy
from fairlead.proxy.recovery.refusal import Refusal
from tests.proxy.recovery.carrying import carry, target_of
from tests.standin import media
from tests.standin.wire import WIRES

A, C, R, G, B = WIRES.values()
NONSENSE = "Zorp blint kwee."


class Demand(NamedTuple):
    wire: object
    # Whether the server refuses this object, wherever it stands in the body.
    refuses: Callable
    # The rules that may lose something.
    losing: frozenset = frozenset()
    # Further entries of each turn.
    extra: Callable = lambda n: []


def request(wire, turns, extra=lambda n: [], words=5):
    history = wire.user("Look.")
    for n in range(turns):
        calls = [wire.call(f"call_{n}{side}", input={"path": f"KEPT-path{n}{side}"}) for side in "ab"]
        results = [wire.result(f"call_{n}{side}", f"KEPT-out{n}{side} " + "word " * words) for side in "ab"]
        history += wire.assistant("Show me.") + wire.user("Here.", wire.image(media.png(n)))
        history += wire.assistant(wire.thinking(f"thought {n}"), f"KEPT-say{n}", *calls) + wire.user(*results)
        history += extra(n) + wire.assistant("Done.") + wire.user(f"KEPT-ask{n}")
    return json.dumps(wire.request(history, system="KEPT-system")).encode()


def objects(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from objects(inner)


async def exchange(wire, raw, refuses, book, status=400, words=NONSENSE):
    """The bodies that were sent, and the rules that lost something, or None if the agent got an error."""
    sent = []

    def answer(body):
        sent.append(body)
        is_refused = any(map(refuses, objects(json.loads(body))))
        return Refusal(status, json.dumps({"error": {"message": words}}).encode()) if is_refused else None

    record, relayed = await carry(raw, target_of(wire.name, wire.model, known=False), Policy(), book, answer)
    assert record.notes == []
    return sent, {change.rule for change in record.changes if change.lossy} if relayed else None


def has(**keys):
    return lambda node: all(node.get(key) == value for key, value in keys.items())


def is_larger_than(size):
    return lambda node: "model" in node and len(json.dumps(node)) > size


def patched(n):
    call = {"type": "custom_tool_call", "call_id": f"p{n}", "name": "apply_patch", "input": f"KEPT-patch{n}"}
    return [call, {"type": "custom_tool_call_output", "call_id": f"p{n}", "output": f"KEPT-applied{n}"}]


AS_TEXT = {"calls-as-text"}
DEMANDS = {
    "no system role": Demand(C, has(role="system")),
    "no system instruction": Demand(G, lambda node: "systemInstruction" in node),
    "no system field": Demand(B, lambda node: "system" in node),
    "no speaker's name": Demand(
        C,
        lambda node: "role" in node and "name" in node,
        extra=lambda n: [{"role": "user", "name": f"KEPT-ann{n}", "content": "Hello."}],
    ),
    "named results": Demand(C, lambda node: node.get("role") == "tool" and "name" not in node),
    "lists only": Demand(C, lambda node: isinstance(node.get("content"), str)),
    "results as strings": Demand(
        A, lambda node: node.get("type") == "tool_result" and isinstance(node["content"], list)
    ),
    "no call ids": Demand(G, lambda node: "id" in node),
    "one call at a time": Demand(C, lambda node: len(node.get("tool_calls", ())) > 1),
    "a reply's status": Demand(R, lambda node: node.get("role") == "assistant" and "status" not in node),
    "reasoning that is not empty": Demand(
        C,
        lambda node: "tool_calls" in node and not node.get("reasoning_content"),
        extra=lambda n: C.exchange(f"x{n}", "ok"),
    ),
    "no null in reasoning": Demand(
        R,
        lambda node: node.get("content", "") is None,
        extra=lambda n: [R.thinking(f"null {n}") | {"content": None}],
    ),
    "no cache marks": Demand(
        A,
        lambda node: "cache_control" in node,
        extra=lambda n: A.user(A.text("Here.") | {"cache_control": {"type": "ephemeral"}}),
    ),
    "no reasoning": Demand(C, lambda node: "reasoning_content" in node, {"refused-field"}),
    "no NUL": Demand(
        A,
        lambda node: "\\u0000" in json.dumps(node),
        {"special-characters"},
        lambda n: A.exchange(f"x{n}", f"KEPT-elf{n}\0"),
    ),
    "no searches for tools": Demand(
        R,
        has(type="tool_search_call"),
        {"refused-block"},
        lambda n: [{"type": "tool_search_call", "arguments": {"query": f"KEPT-query{n} words"}}],
    ),
    "no empty reasoning": Demand(
        C,
        has(reasoning_content=""),
        {"refused-field", "refused-message-field"},
        lambda n: [{"role": "assistant", "content": "So.", "reasoning_content": ""}],
    ),
    "no escape codes": Demand(
        C,
        lambda node: "\\u001b" in json.dumps(node),
        {"special-characters"},
        lambda n: C.exchange(f"x{n}", f"\x1b[31m KEPT-red{n}", input={"echo": "\x1b"}),
    ),
    "no tool role": Demand(C, has(role="tool"), AS_TEXT),
    "no custom calls": Demand(R, has(type="custom_tool_call"), AS_TEXT, patched),
    "no calls on Gemini": Demand(G, lambda node: "functionCall" in node, AS_TEXT),
    "neither calls nor a system role": Demand(
        C, lambda node: node.get("role") in ("tool", "system"), AS_TEXT
    ),
}


@pytest.mark.parametrize("name", DEMANDS)
async def test_a_demand_is_met_with_every_word_kept_and_is_searched_for_once(name):
    (wire, refuses, losing, extra), book = DEMANDS[name], LessonBook()
    _, lost = await exchange(wire, request(wire, 3, extra), refuses, book)
    assert lost == set(losing)

    longer = request(wire, 4, extra)
    (retest, _), _ = await exchange(wire, longer, refuses, book)
    assert retest == longer

    longer = request(wire, 5, extra)
    (sent,), _ = await exchange(wire, longer, refuses, book)
    assert set(re.findall(rb"KEPT-\w+", longer)) == set(re.findall(rb"KEPT-\w+", sent))

    other = longer.replace(b"KEPT-ask1", b"another")
    assert (await exchange(wire, other, lambda _: False, book))[0] == [other]


@pytest.mark.parametrize("words", [NONSENSE, "The length is over a limit."])
async def test_a_fault_in_an_old_turn_is_mended_and_not_cut_away(words):
    def refuses(node):
        return node.get("role") == "tool" and node.get("tool_call_id") == "call_0a"

    _, lost = await exchange(C, request(C, 6, words=900), refuses, LessonBook(), words=words)
    assert lost == set()


@pytest.mark.parametrize(("turns", "most"), [(1, 5), (6, 8)])
async def test_an_error_that_no_history_escapes_costs_few_sends(wire, turns, most):
    sent, lost = await exchange(wire, request(wire, turns, words=900), lambda _: True, LessonBook())
    assert (lost, len(sent) <= most) == (None, True)


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (502, "Bad Gateway"),
        (502, NONSENSE),
        (403, NONSENSE),
        (400, "max_tokens must be at least 1, got -31."),
    ],
)
async def test_size_is_found_behind_an_error_that_seems_to_be_about_something_else(line, status, words):
    raw = request(C, 6, words=900)
    sent, lost = await exchange(C, raw, is_larger_than(45_000), LessonBook(), status, words)
    assert "clear-outputs" in lost and len(sent[-1]) > 20_000


async def test_a_gateway_that_comes_back_during_the_search_gets_the_request_as_it_was(line):
    raw, failures = request(C, 6, words=900), [True, True]
    sent, _ = await exchange(
        C, raw, lambda node: "model" in node and failures and failures.pop(), LessonBook(), 502
    )
    assert sent[-1] == raw


async def test_reasoning_that_is_refused_turn_after_turn_stops_being_sent():
    book, refuses = LessonBook(), has(type="thinking")
    counts = [len((await exchange(A, request(A, turns), refuses, book))[0]) for turns in range(1, 6)]
    assert counts[2:] == [2, 1, 1]


async def test_a_type_that_an_error_mentions_is_all_that_goes():
    raw = request(A, 2, lambda n: A.assistant({"type": "redacted_thinking", "data": f"sealed{n}"}))
    words = "不支持 redacted_thinking"
    sent, _ = await exchange(A, raw, has(type="redacted_thinking"), LessonBook(), words=words)
    assert b"thought 1" in sent[-1] and b"sealed" not in sent[-1]


async def test_a_fault_that_a_guess_only_moves_is_not_taken_for_cured():
    def answer(body):
        places = [at for at, each in enumerate(json.loads(body)["messages"]) if "mood" in each]
        return Refusal(400, f"messages[{places[0]}]: {NONSENSE}".encode()) if places else None

    raw = json.dumps(C.request(C.assistant("Hello."), {"role": "user", "content": "Hi.", "mood": 1})).encode()
    record, _ = await carry(raw, target_of("chat", C.model, known=False), Policy(), LessonBook(), answer)
    assert {change.rule for change in record.changes} == {"refused-message-field"}


@pytest.mark.parametrize("words", [NONSENSE, "content must be a string"])
async def test_a_host_that_takes_only_strings_loses_only_the_images(words):
    raw = request(C, 1)
    sent, lost = await exchange(
        C, raw, lambda node: isinstance(node.get("content"), list), LessonBook(), words=words
    )
    assert (
        lost < {"refused-block", "text-only-model"}
        and b"thought 0" in sent[-1]
        and b'"tool_calls"' in sent[-1]
    )


async def test_an_output_over_a_stated_length_keeps_its_head_and_tail():
    raw, words = request(C, 1, words=900), "messages[5].content 长度不能大于 3000"
    sent, lost = await exchange(
        C, raw, lambda node: len(node.get("content") or "") > 3000, LessonBook(), words=words
    )
    assert lost == {"long-text"} and b"KEPT-out0a" in sent[-1]
