"""The engine of callers who have none of their own, and the result that they get."""

import atexit
import copy
import json
import os
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from fairlead.budget.report import LadderReport
from fairlead.proxy.engine.engine import Engine
from fairlead.proxy.engine.outcome import Outcome
from fairlead.proxy.engine.pipeline import Pipeline
from fairlead.proxy.engine.plan import Plan
from fairlead.sanitizers.framing import Framer, Observer
from fairlead.sanitizers.model.changes import Change
from fairlead.sanitizers.profiles import DialectName


@dataclass(frozen=True, slots=True)
class Result:
    """`body` is the very object that was passed in if nothing changed. In report mode only masking does."""

    body: bytes
    changes: tuple[Change, ...]
    ladder: LadderReport | None
    dialect: DialectName
    model: str
    # Estimates, before and after the ladder.
    tokens_in: int
    tokens_sent: int
    budget: int | None
    # One line for each rule that raised. Its edits were discarded.
    failures: tuple[str, ...] = ()
    # It has seen no reply yet.
    _restorer: Observer | None = field(default=None, repr=False, compare=False)

    def restore(self, reply: bytes, content_type: str = "") -> bytes:
        """Returns the provider's whole reply to `body`, streamed or not, with the secrets that were masked.

        For a placeholder of no secret in the request, a stream ends in an error. Others raise ValueError.
        """
        if not self._restorer:
            return reply
        restored = Framer(content_type, [copy.deepcopy(self._restorer)])
        return restored.feed(reply) + restored.end()


def result_of(pipeline: Pipeline, plan: Plan, outcome: Outcome) -> Result:
    return Result(
        pipeline.body if outcome.body is None else outcome.body,
        tuple(outcome.originals.filled_in(outcome.changes, pipeline.body, copy=True)),
        outcome.ladder,
        pipeline.dialect,
        plan.model,
        outcome.before.tokens,
        outcome.cost.tokens,
        plan.budget,
        outcome.failures,
    )


@cache
def default_engine() -> Engine:
    """The engine of callers who have none of their own."""
    engine = Engine()
    atexit.register(engine.close)
    return engine


if hasattr(os, "register_at_fork"):
    # A forked child must not talk to its parent's decoders.
    os.register_at_fork(after_in_child=default_engine.cache_clear)


def as_bytes(body: bytes | str | dict[str, Any]) -> bytes:
    if isinstance(body, bytes):
        return body
    if not isinstance(body, str):
        # Unlike faster encoders, it takes lone surrogates, which are ours to mend.
        body = json.dumps(body, ensure_ascii=False, separators=(",", ":"))
    return body.encode(errors="surrogatepass")
