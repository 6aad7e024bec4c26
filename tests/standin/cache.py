"""A prompt cache, for the usage figures."""

from collections import defaultdict
from dataclasses import dataclass

LOOKBACK = 20
# Providers write these into the prompt, so a request under others finds nothing in the cache.
SETTINGS = ("thinking", "tool_choice", "reasoning", "reasoning_effort", "additionalModelRequestFields")


@dataclass(frozen=True)
class Usage:
    # The whole input, of which `read` came from the cache and `written` went into it.
    input: int
    read: int = 0
    written: int = 0
    output: int = 5


class PromptCache:
    def __init__(self):
        self._by_scope = defaultdict(set)

    def expire(self):
        self._by_scope.clear()

    def use(self, dialect, seen, model, body):
        """Claude caches at the request's marks and looks back from them. The others cache every prefix."""
        calling = body.get("toolConfig") if dialect == "gemini" else None
        prefixes = self._by_scope[repr([model, calling, *map(body.get, SETTINGS)])]
        if dialect in ("anthropic", "bedrock"):
            ends = [end for end in seen.marks if end]
            searched = [end for mark in ends for end in _looking_back(seen.pieces, mark)]
        else:
            searched = ends = range(1, len(seen.pieces) + 1)
        hit = max((end for end in searched if seen.prefixes[end - 1] in prefixes), default=0)
        prefixes.update(seen.prefixes[end - 1] for end in ends)
        costs = [piece.tokens for piece in seen.pieces]
        return Usage(sum(costs), sum(costs[:hit]), sum(costs[hit : max(ends, default=0)]))


def _looking_back(pieces, mark):
    """A run of calls, or of results, takes one position."""
    positions, previous = 0, None
    for end in range(mark, 0, -1):
        piece = pieces[end - 1]
        run = "results" if piece.role == "tool" else "calls" if piece.kind == "call" else None
        positions += run is None or run != previous
        if positions > LOOKBACK:
            return
        previous = run
        yield end
