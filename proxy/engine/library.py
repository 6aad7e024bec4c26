"""`repair`, the pipeline as a function."""

import atexit
import json
import os
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, get_args

from fairlead.budget.report import LadderReport, RungReport, Unfittable
from fairlead.proxy.engine.engine import Engine
from fairlead.proxy.engine.outcome import Outcome
from fairlead.proxy.engine.pipeline import Pipeline
from fairlead.proxy.engine.plan import Plan
from fairlead.proxy.policy import Policy, Target
from fairlead.sanitizers import jsonio
from fairlead.sanitizers.apis import APIS, guess_dialect
from fairlead.sanitizers.bounds import UnreadableRequest, check_values
from fairlead.sanitizers.masking.placeholders import SecretsMode, key_for
from fairlead.sanitizers.model.changes import Change, Mode
from fairlead.sanitizers.profiles import DialectName, Provider
from fairlead.sanitizers.surrogates import mend_surrogates

__all__ = [
    "Change",
    "LadderReport",
    "Result",
    "RungReport",
    "Unfittable",
    "UnreadableRequest",
    "as_bytes",
    "default_engine",
    "repair",
    "repair_under",
    "result_of",
]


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
    # What was masked, by placeholder.
    _secrets: dict[bytes, bytes] = field(default_factory=dict, repr=False, compare=False)

    def restore(self, reply: bytes, content_type: str = "") -> bytes:
        """The provider's whole reply to `body`, streamed or not, with the secrets that were masked."""
        if not self._secrets:
            return reply
        from fairlead.sanitizers.framing import Framer
        from fairlead.sanitizers.masking.restoring import Restorer

        restored = Framer(content_type, [Restorer(self._secrets)])
        return restored.feed(reply) + restored.end()


def repair(
    body: bytes | str | dict[str, Any],
    dialect: DialectName | None = None,
    *,
    budget_tokens: int | None = None,
    mode: Mode = "enforce",
    model: str | None = None,
    provider: Provider | None = None,
    secrets: SecretsMode = "off",
    secrets_key: str | None = None,
) -> Result:
    """Repair a request, and shrink it to `budget_tokens` if that is given.

    With no `dialect`, it is told from the body. `model` is for the APIs that name it in the path.
    Raises `UnreadableRequest` if the body is not JSON or has no history, and `Unfittable` if its system
    prompt, tools and newest prompt alone are over the budget.
    """
    _check_choice("dialect", dialect, (None, *APIS))
    _check_choice("mode", mode, get_args(Mode))
    _check_choice("provider", provider, (None, *get_args(Provider)))
    _check_choice("secrets", secrets, get_args(SecretsMode))
    if budget_tokens is not None and budget_tokens < 1:
        raise ValueError(f"budget_tokens must be at least 1, not {budget_tokens}")
    policy = Policy(mode, budget_tokens, secrets=secrets)
    return repair_under(policy, as_bytes(body), dialect, model, provider, secrets_key)


def repair_under(
    policy: Policy,
    body: bytes,
    dialect: DialectName | None = None,
    model: str | None = None,
    provider: Provider | None = None,
    secrets_key: str | None = None,
) -> Result:
    """`repair` with all of a route's settings, such as its rules and limits."""
    pipeline = default_engine().pipeline(body, dialect or _guess(body))
    if policy.secrets == "off":
        return _repaired(pipeline, policy, model, provider)
    from fairlead.proxy.config.secrets import require_extra

    require_extra()
    from fairlead.proxy.engine.masking import mask

    masking = mask(pipeline, policy.secret_sources, key_for(secrets_key or _this_machines_key(), ""))
    if is_applied := policy.secrets == "mask":
        pipeline = pipeline.edited(masking.edits)
    result = _repaired(pipeline, policy, model, provider)
    withholder = masking.withholder(pipeline.body, is_applied)
    changes = map(withholder.masked, result.changes) if withholder else result.changes
    return replace(
        result, changes=(*masking.changes, *changes), _secrets=masking.secrets if is_applied else {}
    )


@cache
def _this_machines_key() -> str:
    from fairlead.proxy.config.files import default_data_dir
    from fairlead.proxy.records.caller import Fingerprints

    return Fingerprints(default_data_dir()).salt


def _repaired(pipeline: Pipeline, policy: Policy, model: str | None, provider: Provider | None) -> Result:
    plan_for = partial(
        pipeline.plan_for, policy, Target(pipeline.dialect, provider, model, can_be_asked=False)
    )
    outcome = pipeline.run(plan_for)
    if outcome.unfittable:
        raise outcome.unfittable
    return result_of(pipeline, plan_for(pipeline.view()[0].model), outcome)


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


def _guess(raw: bytes) -> DialectName:
    check_values(raw)
    try:
        body = jsonio.decode(mend_surrogates(raw))
    except (ValueError, RecursionError):
        # Reading it as any dialect will say what is wrong.
        return "chat"
    if isinstance(body, dict) and (dialect := guess_dialect(body)):
        return dialect
    raise UnreadableRequest('the body is not an object with "messages", "input" or "contents"')


def _check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
