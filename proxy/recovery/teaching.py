"""What each kind of lesson does to the plan for a request. Stored lessons use these kinds and values."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

from fairlead.proxy.pipeline import Plan
from fairlead.proxy.recovery.lessons import Lesson
from fairlead.sanitizers.profiles import Profile

# Its name is the output that shared the window, or 0. Its value is a number of tokens.
BUDGET = "budget"
# Its value is a number of messages.
MUTED = "muted"
# Its name is a field of the profile.
LIMIT = "limit"
OVERFLOW_SHOWN = "overflow-shown"
_SETS = {"rule": "rules_on", "type": "refused_types", "field": "refused_fields", "blocks": "refused_blocks"}


def is_about_size(lesson: Lesson) -> bool:
    return lesson.kind == BUDGET or (lesson.kind, lesson.name) == (LIMIT, "max_request_bytes")


def taught(plan: Plan, lessons: list[Lesson], max_output: int) -> Plan:
    if not lessons:
        return plan
    budgets = [int(each.value) for each in lessons if each.kind == BUDGET and int(each.name) <= max_output]
    return replace(
        plan,
        profile=_taught_profile(
            plan.profile,
            tuple((each.kind, each.name, each.value) for each in lessons if each.kind in (LIMIT, *_SETS)),
        ),
        budget=min(filter(None, [plan.budget, *budgets]), default=None),
        muted_at=max((int(each.value) for each in lessons if each.kind == MUTED), default=0),
    )


@lru_cache(256)
def _taught_profile(profile: Profile, lessons: tuple[tuple[str, str, str], ...]) -> Profile:
    fields: dict[str, Any] = {}
    for kind, name, value in lessons:
        key = _SETS.get(kind, name)
        # A later release may have stored a limit that this one does not have.
        if not hasattr(profile, key):
            continue
        was = fields.get(key, getattr(profile, key))
        if kind != LIMIT:
            fields[key] = was | set(value.split() if kind == "blocks" else [name])
        elif isinstance(was, bool):
            fields[key] = bool(int(value))
        else:
            fields[key] = int(value) if was is None else min(was, int(value))
    return replace(profile, **fields)
