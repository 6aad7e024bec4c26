"""Everything besides the request that decides what is sent."""

from dataclasses import dataclass

import msgspec
import xxhash

from fairlead.budget.settings import ShrinkSettings, settings_for
from fairlead.proxy.policy import Policy, Target, limits_for
from fairlead.sanitizers.model.changes import Mode
from fairlead.sanitizers.profiles import DialectName, Profile
from fairlead.sanitizers.projector import RuleSet


@dataclass(frozen=True, slots=True)
class Plan:
    profile: Profile
    model: str = ""
    budget: int | None = None
    mode: Mode = "enforce"
    low_water: float | None = None
    shrink: bool = True
    # The reasoning in this many messages is known to be void.
    void_before: int = 0


def plan_for(policy: Policy, target: Target, model_in_body: str) -> Plan:
    """Returns the plan that the operator's settings give, before any lesson."""
    model = (target.model or model_in_body)[:200]
    profile, budget = limits_for(policy, target, model)
    return Plan(profile, model, budget, policy.mode, policy.low_water, shrink=not target.counting)


@dataclass(frozen=True, slots=True)
class Setup:
    """A plan, made ready for use. Each salt is a hash of what some cached results depend on."""

    rules: RuleSet
    settings: ShrinkSettings
    rules_salt: int
    costs_salt: int
    prices_salt: int
    cuts_salt: int


def set_up(dialect: DialectName, plan: Plan) -> Setup:
    rules = RuleSet(dialect, plan.profile, plan.mode == "lossless")
    settings = settings_for(
        rules.profile, plan.budget, plan.low_water, plan.shrink and plan.mode != "lossless"
    )
    family = plan.profile.tokenizer, plan.profile.image_pricing
    cuts = family, settings.limits, settings.low_water, settings.binds_reasoning, settings.system_before_reply
    return Setup(
        rules,
        settings,
        _salt("rules", plan.profile, rules.lossless),
        _salt("costs", family),
        _salt("prices", family),
        _salt("cuts", cuts),
    )


def _salt(*values: object) -> int:
    return xxhash.xxh3_128_intdigest(msgspec.json.encode(values, order="deterministic"))
