"""How the time to repair a history that was never seen grows when one of its dimensions grows tenfold."""

import gc
import random
import time
from collections.abc import Callable
from itertools import islice

from hops import BUDGET_TOKENS
from traffic import MARK, Json, call, dumps, prompt, request, result, steps, text

from fairlead.proxy import repair
from fairlead.proxy.engine.library import default_engine

# It is given a generator and the factor, 1 or 10, and returns the messages and the budget.
Shape = Callable[[random.Random, int], tuple[list[Json], int | None]]


def _talk(rng: random.Random, messages: int, output_chars: int) -> list[Json]:
    return list(islice(steps(rng, output_chars), messages + 1))


def _step(rng: random.Random, count: int, answered: bool = True) -> list[Json]:
    calls = [call(rng) for _ in range(count)]
    results = [result(rng, made, 400) for made in reversed(calls) if answered]
    return [prompt("Go."), {"role": "assistant", "content": calls}, prompt("And then?", *results)]


def _broken(rng: random.Random, count: int) -> list[Json]:
    """Every fifth message is lost, which leaves calls with no result and results with no call."""
    return [message for index, message in enumerate(_talk(rng, count, 400)) if index % 5 != 4]


def _one_id(rng: random.Random, count: int) -> list[Json]:
    messages = _talk(rng, count, 400)
    for block in (block for message in messages for block in message["content"]):
        block.update(dict.fromkeys(block.keys() & {"id", "tool_use_id"}, "call_0"))
    return messages


def _texts(rng: random.Random, count: int, **keys: object) -> list[Json]:
    return [prompt("Go.", *({"type": "text", "text": text(rng, 200), **keys} for _ in range(count)))]


def _one_turn(rng: random.Random, count: int) -> list[Json]:
    return [prompt("Go."), *(message for _ in range(count // 2) for message in _step(rng, 1)[1:])]


SHAPES: dict[str, Shape] = {
    "messages": lambda rng, n: (_talk(rng, 500 * n, 3400), None),
    "messages, shrunk, and so cuts": lambda rng, n: (_talk(rng, 1000 * n, 3400), BUDGET_TOKENS // 3),
    "messages and the budget": lambda rng, n: (_talk(rng, 500 * n, 3400), 80_000 * n),
    "steps of one turn, shrunk": lambda rng, n: (_one_turn(rng, 1000 * n), 20_000),
    "bytes": lambda rng, n: (_talk(rng, 500, 2000 * n), None),
    "bytes, shrunk": lambda rng, n: (_talk(rng, 500, 3400 * n), 80_000),
    "parts of one message": lambda rng, n: (_texts(rng, 900 * n), None),
    "cache marks": lambda rng, n: (_texts(rng, 900 * n, **MARK), None),
    "calls of one step": lambda rng, n: (_step(rng, 450 * n), None),
    "calls of one step, shrunk": lambda rng, n: (_step(rng, 450 * n) + _talk(rng, 2, 9)[1:], 80_000 * n),
    "unanswered calls of one step": lambda rng, n: (_step(rng, 450 * n, answered=False), None),
    "broken messages": lambda rng, n: (_broken(rng, 500 * n), None),
    "calls that share one id": lambda rng, n: (_one_id(rng, 500 * n), None),
}


def ratios(rounds: int) -> dict[str, float]:
    """A busy machine only ever adds time, so each size counts by its quickest trial."""
    return {
        name: min(_seconds(shape, 10, seed) for seed in range(rounds))
        / min(_seconds(shape, 1, seed) for seed in range(rounds))
        for name, shape in SHAPES.items()
    }


def _seconds(shape: Shape, factor: int, number: int) -> float:
    messages, budget = shape(random.Random(f"{id(shape)} {factor} {number}"), factor)
    body = request(list(map(dumps, messages)), preamble=False)
    del messages
    default_engine.cache_clear()  # A trial is not to pay for evicting what earlier ones left.
    # The proxy gives such a body to a worker, which collects garbage only between jobs.
    gc.collect()
    gc.disable()
    try:
        began = time.process_time()
        repair(body, "anthropic", budget_tokens=budget)
        return time.process_time() - began
    finally:
        gc.enable()
