"""What the fold saves: `uv run python benchmarks/cache.py`.

An agent works to several times its budget. Each request goes through the pipeline, and the bytes that come
out are billed as a provider with a prefix cache would: what is unchanged since the last request is read at
0.1 of the input price, and the rest is written at 1.25. Tokens are counted here, as 4 bytes each, and not by
Fairlead's estimate. The just-enough ladder is the same code with a low-water mark of 1.
"""

import argparse
import hashlib
import json
import random
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from fairlead.proxy.engine.library import default_engine, result_of
from fairlead.proxy.engine.plan import Plan
from fairlead.sanitizers.apis import profile_for

READ_PRICE, WRITE_PRICE = 0.1, 1.25
MODEL = "claude-sonnet-4-5"
WORDS = [
    "def",
    "return",
    "self",
    "import",
    "error",
    "value",
    "index",
    "None",
    "for",
    "in",
    "if",
    "file",
    "line",
    "test",
    "request",
    "the",
    "to",
    "a",
    "of",
    "is",
    "(",
    ")",
    "=",
    ":",
    ",\n",
]


@dataclass
class Bill:
    """Of the requests from the first shrunk one on."""

    requests: int = 0
    read: int = 0
    written: int = 0
    in_use: float = 0
    digest: str = ""

    @property
    def cost(self) -> float:
        return self.read * READ_PRICE + self.written * WRITE_PRICE


def requests(steps: int) -> Iterator[bytes]:
    """Steps of about 1,250 tokens, a new prompt every twelve, and a cache mark that moves with the end."""
    dice, history = random.Random(1), list[bytes]()

    def text(chars: int) -> str:
        return " ".join(dice.choices(WORDS, k=chars // 3))[:chars].strip()

    def message(role: str, block: dict[str, Any]) -> bytes:
        return json.dumps({"role": role, "content": [block]}).encode()

    head = json.dumps({"model": MODEL, "max_tokens": 8000, "system": text(30_000)}).encode()[:-1]
    for number in range(steps):
        last: dict[str, Any]
        if number % 12 == 0:
            history += [message("assistant", {"type": "text", "text": text(600)})] * bool(number)
            last = {"type": "text", "text": text(300)}
        else:
            call = {"type": "tool_use", "id": f"t{number}", "name": "run", "input": {"command": text(200)}}
            history.append(message("assistant", call))
            last = {
                "type": "tool_result",
                "tool_use_id": f"t{number}",
                "content": text(dice.randint(1000, 8400)),
            }
        marked = message("user", {**last, "cache_control": {"type": "ephemeral"}})
        yield b"".join((head, b',"messages":[', b",".join([*history, marked]), b"]}"))
        history.append(message("user", last))


def bill(steps: int, budget: int, low_water: float) -> tuple[Bill, int]:
    """Also the size that the history reached."""
    plan = Plan(profile_for("anthropic", model=MODEL), MODEL, budget, low_water=low_water)
    total, digest, previous, size = Bill(), hashlib.sha256(), list[Any](), 0
    for body in requests(steps):
        pipeline = default_engine().pipeline(body, "anthropic")
        result = result_of(pipeline, plan, pipeline.run(plan))
        digest.update(result.body)
        sent, size = json.loads(result.body), result.tokens_in
        sent["messages"][-1]["content"][-1].pop("cache_control")
        blocks = [sent["system"], *sent["messages"]]
        if result.ladder:
            shared = sum(
                1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(blocks, previous, strict=False))
            )
            total.requests += 1
            total.read += len(json.dumps(blocks[:shared])) // 4
            total.written += len(json.dumps(blocks[shared:])) // 4
            total.in_use += result.tokens_sent / budget
        previous = blocks
    total.digest = digest.hexdigest()
    return total, size


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=int, default=200_000)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--digest", action="store_true", help="print only a hash of all the bytes sent")
    args = parser.parse_args()
    fold, size = bill(args.steps, args.budget, 0.8)
    if args.digest:
        print(fold.digest)
        return 0
    enough, _ = bill(args.steps, args.budget, 1)
    print(f"{args.steps} requests of {size // args.steps} new tokens, to {size / args.budget:.1f} budgets\n")
    print("| Ladder | Read from cache | Budget in use | Input bill |\n|---|---|---|---|")
    for name, each in (("Just enough", enough), ("Fold, low water 0.8", fold)):
        cached = each.read / (each.read + each.written)
        print(
            f"| {name} | {cached:.1%} | {each.in_use / each.requests:.0%} | {each.cost / enough.cost:.2f} |"
        )
    other = subprocess.run(
        [sys.executable, *sys.argv, "--digest"], capture_output=True, text=True, check=True
    )
    targets = {
        "96% read from cache": fold.read >= 0.96 * (fold.read + fold.written),
        "80% of the budget in use": fold.in_use >= 0.8 * fold.requests,
        "a bill of at most 0.35": fold.cost <= 0.35 * enough.cost,
        "a second process sends the same bytes": other.stdout.strip() == fold.digest,
    }
    print("", *(f"{'met' if met else 'MISSED'}: {target}" for target, met in targets.items()), sep="\n")
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
