"""Conversations as a coding agent sends them to Anthropic's API, made from a seed.

The text is Python's own source, so it has the newlines, quotes and escapes of real tool output.
"""

import base64
import io
import json
import random
import sysconfig
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

MODEL = "claude-sonnet-4-5"
MARK = {"cache_control": {"type": "ephemeral"}}
_STEPS_A_TURN = 12

Json = dict[str, Any]


@cache
def _corpus() -> str:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
    return "".join(file.read_text("utf-8") for file in files).encode("ascii", "ignore").decode()


def text(rng: random.Random, length: int) -> str:
    start = rng.randrange(len(_corpus()) - length)
    return f"{rng.getrandbits(32):08x} {_corpus()[start : start + length]}"


def dumps(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


@cache
def _preamble() -> bytes:
    """A 12 KB system prompt and 24 tools in 50 KB."""
    rng = random.Random(0)
    system = [{"type": "text", "text": text(rng, length), **MARK} for length in (2000, 9500)]
    tools = [
        {
            "name": f"tool_{number}",
            "description": text(rng, 1300),
            "input_schema": {
                "type": "object",
                "properties": {f"p{n}": {"type": "string", "description": text(rng, 100)} for n in range(4)},
                "required": ["p0"],
            },
        }
        for number in range(24)
    ]
    return dumps({"system": system, "tools": tools})[1:-1]


def request(messages: list[bytes], events: int = 8, gap_ms: int = 0, preamble: bool = True) -> bytes:
    """It asks the provider for a reply of so many events, `gap_ms` apart."""
    closing = {"metadata": {"user_id": f"reply_{events}_{gap_ms}"}, "max_tokens": 32000, "stream": True}
    fields = [b'"messages":[%s]' % b",".join(messages), *[_preamble()] * preamble, dumps(closing)[1:-1]]
    return b'{"model":"%s",%s}' % (MODEL.encode(), b",".join(fields))


def prompt(words: str, *blocks: Json) -> Json:
    return {"role": "user", "content": [*blocks, {"type": "text", "text": words}]}


def call(rng: random.Random) -> Json:
    id, name = f"toolu_{rng.getrandbits(96):024x}", f"tool_{rng.randrange(24)}"
    return {"type": "tool_use", "id": id, "name": name, "input": {"p0": text(rng, rng.randrange(20, 200))}}


def result(rng: random.Random, of: Json, length: int) -> Json:
    output = text(rng, length)
    # Agents number the lines of a file that they read, with a character outside ASCII.
    output = output.replace("\n", "\n→") if rng.random() < 0.25 else output
    return {"type": "tool_result", "tool_use_id": of["id"], "content": output}


def steps(rng: random.Random, output_chars: int) -> Iterator[Json]:
    """A prompt, then replies and what answers them, for ever. Outputs are `output_chars` long on average."""
    while True:
        yield prompt(text(rng, 300))
        for _ in range(_STEPS_A_TURN):
            blocks = [{"type": "text", "text": text(rng, rng.randrange(30, 200))}]
            if rng.random() < 0.2:
                seal = base64.b64encode(rng.randbytes(300)).decode()
                blocks.insert(0, {"type": "thinking", "thinking": text(rng, 300), "signature": seal})
            calls = [call(rng) for _ in range(1 if rng.random() < 0.85 else 2)]
            yield {"role": "assistant", "content": blocks + calls}
            lengths = (min(int(rng.expovariate(1 / output_chars)), 8 * output_chars) for _ in calls)
            yield {"role": "user", "content": [result(rng, made, next(lengths)) for made in calls]}
        yield {"role": "assistant", "content": [{"type": "text", "text": text(rng, 600)}]}


class Conversation:
    """Each request is the last one and one more exchange. The cache mark moves to the newest message."""

    def __init__(self, seed: str, size: int, output_chars: int) -> None:
        self._steps = steps(random.Random(seed), output_chars)
        self._newest = next(self._steps)
        self._earlier: list[bytes] = []
        size -= len(_preamble())
        while size > 0:
            size -= self._grow()

    def __len__(self) -> int:
        return len(self._earlier) + 1

    def next_request(self, events: int = 8, gap_ms: int = 0) -> bytes:
        self._grow()
        *blocks, last = self._newest["content"]
        marked = {"role": "user", "content": [*blocks, last | MARK]}
        return request([*self._earlier, dumps(marked)], events, gap_ms)

    def _grow(self) -> int:
        added = [dumps(self._newest), dumps(next(self._steps))]
        self._earlier += added
        self._newest = next(self._steps)
        return sum(map(len, added))


def small_request(seed: object, events: int = 8, gap_ms: int = 0) -> bytes:
    return request([dumps(prompt(text(random.Random(str(seed)), 1000)))], events, gap_ms, preamble=False)


def request_with_image(seed: int) -> bytes:
    """A screenshot that is too wide for the API, so it must be scaled."""
    from PIL import Image

    grain = Image.frombytes("RGB", (300, 100), random.Random(seed).randbytes(90_000))
    file = io.BytesIO()
    grain.resize((9000, 3000), Image.Resampling.NEAREST).save(file, "PNG", compress_level=1)
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(file.getvalue()).decode()}
    return request([dumps(prompt("What is this?", {"type": "image", "source": source}))])
