"""All that a shrink depends on, besides the history."""

from dataclasses import dataclass

from fairlead.budget.cost import UNLIMITED, Cost
from fairlead.budget.meter import Meter
from fairlead.sanitizers.profiles import Profile

# A cut forfeits the prompt cache, so by default it goes down to about half of the budget. A small one is cut
# less deep, so as to leave this many tokens. docs/shrinking.md has the measured trade.
_DEEPEST, _SHALLOWEST, _WORKING_TOKENS = 0.52, 0.8, 28_000


@dataclass(frozen=True, slots=True)
class ShrinkSettings:
    limits: Cost
    meter: Meter
    low_water: float
    binds_reasoning: bool
    system_before_reply: bool


def settings_for(
    profile: Profile, budget: int | None, low_water: float | None, may_shrink: bool
) -> ShrinkSettings:
    limits = (
        budget,
        profile.max_request_bytes,
        profile.max_media,
        profile.max_images,
        profile.max_documents,
        profile.max_messages,
    )
    return ShrinkSettings(
        Cost(*(limit if may_shrink and limit is not None else UNLIMITED for limit in limits)),
        Meter(profile.tokenizer, profile.image_pricing),
        low_water or min(max(_WORKING_TOKENS / (budget or 1), _DEEPEST), _SHALLOWEST),
        profile.binds_reasoning,
        profile.system_before_reply,
    )
