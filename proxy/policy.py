"""What a route asks of the repair pipeline, and what one request is aimed at."""

from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any, Literal

from fairlead.sanitizers.apis import APIS, has_table, profile_for
from fairlead.sanitizers.model.changes import Mode, SecretsMode
from fairlead.sanitizers.profiles import DialectName, Profile, Provider

# A shorter value would stand in too many other texts.
SHORTEST_SECRET = 6
OnOverflow = Literal["auto", "shrink", "pass"]
# Profile fields with their new values, as pairs so that a policy can be hashed.
Overrides = tuple[tuple[str, Any], ...]


@dataclass(frozen=True, slots=True)
class Target:
    dialect: DialectName
    provider: Provider | None = None
    # For the APIs that name the model in the path.
    model: str | None = None
    # A request to count tokens is repaired but never shrunk.
    counting: bool = False
    # Whether the host or the route names `provider`. A path proves nothing, since any server may serve it.
    vouched: bool = False
    # False for a saved request, which gets the whole of its provider's table.
    can_be_asked: bool = True


@dataclass(frozen=True, slots=True)
class ModelPolicy:
    # A shell-style pattern, such as "claude-haiku-*".
    pattern: str
    budget_tokens: int | None = None
    overrides: Overrides = ()


@dataclass(frozen=True, slots=True)
class SecretSources:
    """What the operator adds to the built-in ways of finding secrets."""

    # Values, each with its name or "".
    known: tuple[tuple[bytes, str], ...] = field(default=(), repr=False, hash=False)
    # Kinds, each with its pattern.
    patterns: tuple[tuple[str, str], ...] = ()
    allowed: frozenset[bytes] = frozenset()
    # Where the scanner keeps its compiled rules. None leaves that to the scanner.
    cache_dir: str | None = None
    # A hash of the above, which is alike in every process.
    version: int = 0


@dataclass(frozen=True, slots=True)
class Policy:
    mode: Mode = "enforce"
    budget_tokens: int | None = None
    low_water: float | None = None
    on_overflow: OnOverflow = "auto"
    overrides: Overrides = ()
    rules_on: frozenset[str] = frozenset()
    rules_off: frozenset[str] = frozenset()
    # The first that matches a request's model applies, over the route's own values.
    models: tuple[ModelPolicy, ...] = ()
    secrets: SecretsMode = "off"
    secret_sources: SecretSources = field(default=SecretSources(), compare=False)


def limits_for(policy: Policy, target: Target, model: str) -> tuple[Profile, int | None]:
    """Returns the profile and the budget that the operator has set for this model."""
    special = next((own for own in policy.models if fnmatchcase(model, own.pattern)), ModelPolicy("*"))
    overrides = dict(policy.overrides + special.overrides)
    profile = replace(
        profile_for(target.dialect, target.provider, model),
        asks_first=target.can_be_asked
        and not (target.vouched and has_table(target.dialect, target.provider, model)),
        waiting=APIS[target.dialect].sometimes_accepted if target.can_be_asked else frozenset(),
        told=frozenset(overrides),
        rules_on=policy.rules_on,
        rules_off=policy.rules_off,
        **overrides,
    )
    return profile, special.budget_tokens or policy.budget_tokens
