"""Decides which rules and limits are in force for a request."""

from dataclasses import fields, replace
from typing import Any

from fairlead.sanitizers.profiles import DialectName, Profile
from fairlead.sanitizers.rules import LONE_SURROGATE, RULES
from fairlead.sanitizers.rules.rule import Rule

_NUMBERS = (*(field.name for field in fields(Profile) if field.name.startswith("max_")), "many_images_side")


def is_allowed(rule: Rule, dialect: DialectName, profile: Profile) -> bool:
    """Whether the rule belongs to this dialect, and the operator has not switched it off."""
    return (not rule.dialects or dialect in rule.dialects) and rule.name not in profile.rules_off


def is_in_force(rule: Rule, dialect: DialectName, profile: Profile) -> bool:
    if not is_allowed(rule, dialect, profile):
        return False
    if rule.taught or rule.name in profile.rules_on:
        return True
    if rule.on_refusal:
        return False
    waits = profile.asks_first or rule.name in profile.waiting
    return not waits or rule.precaution or not profile.told.isdisjoint(rule.limits)


def mends_surrogates(profile: Profile) -> bool:
    return not profile.asks_first or LONE_SURROGATE in profile.rules_on


def limits_in_force(profile: Profile) -> Profile:
    """The profile, less the table's numbers that nobody has shown to hold at this host."""
    if not profile.asks_first:
        return profile
    held = profile.told.union(*(rule.limits for rule in RULES if rule.name in profile.rules_on))
    lifted: dict[str, Any] = {name: None for name in _NUMBERS if name not in held}
    return replace(profile, **lifted)
