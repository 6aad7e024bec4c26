"""`repair`, the pipeline as a function."""

from dataclasses import replace
from functools import cache, partial
from typing import Any, get_args

from fairlead.budget.report import LadderReport, RungReport, Unfittable
from fairlead.proxy.engine.library import Result, as_bytes, default_engine, result_of
from fairlead.proxy.engine.pipeline import Pipeline
from fairlead.proxy.policy import Policy, Target
from fairlead.sanitizers import jsonio
from fairlead.sanitizers.apis import APIS, guess_dialect
from fairlead.sanitizers.bounds import UnreadableRequest, check_values
from fairlead.sanitizers.jsonio import mend_surrogates
from fairlead.sanitizers.model.changes import Change, Mode, SecretsMode
from fairlead.sanitizers.profiles import DialectName, Provider

__all__ = ["Change", "LadderReport", "Result", "RungReport", "Unfittable", "UnreadableRequest", "repair"]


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
    from fairlead.proxy.masking.known import Known, key_for
    from fairlead.proxy.masking.masker import mask
    from fairlead.proxy.masking.stage import Masking

    require_extra()
    masked = mask(pipeline, policy.secret_sources, Known(), key_for(secrets_key or _this_machines_key(), ""))
    masking = Masking()
    pipeline = masking.apply(pipeline, masked, Known(), is_masking=policy.secrets == "mask")
    result = _repaired(pipeline, policy, model, provider)
    changes = masking.changes + masking.redacted(result.changes)
    return replace(result, changes=changes, _restorer=masking.restorer if policy.secrets == "mask" else None)


@cache
def _this_machines_key() -> str:
    from fairlead.proxy.config.settings import Settings
    from fairlead.proxy.masking.vault import sealing_key

    return sealing_key(Settings.model_construct())


def _repaired(pipeline: Pipeline, policy: Policy, model: str | None, provider: Provider | None) -> Result:
    plan_for = partial(
        pipeline.plan_for, policy, Target(pipeline.dialect, provider, model, can_be_asked=False)
    )
    outcome = pipeline.run(plan_for)
    if outcome.unfittable:
        raise outcome.unfittable
    return result_of(pipeline, plan_for(pipeline.view()[0].model), outcome)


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
