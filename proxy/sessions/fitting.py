"""Sends a session's messages through the projector and the ladder, and keeps track of where each was."""

import json
import re
from dataclasses import dataclass, field, replace
from typing import Self, TypeAlias

import msgspec

from fairlead.proxy import Change, Result
from fairlead.proxy.agents.saved import Replacement, SavedMessage, request_of
from fairlead.proxy.agents.turns import (
    is_prompt,
    new_turn,
    note,
    read_turn,
    text_of,
    write_turn,
)
from fairlead.proxy.config.routes import policy_of, provider_of
from fairlead.proxy.config.secrets import secret_sources
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.engine.library import as_bytes
from fairlead.proxy.library import repair_under
from fairlead.proxy.masking.vault import sealing_key
from fairlead.proxy.policy import Policy
from fairlead.sanitizers.apis.dialect import Dialect
from fairlead.sanitizers.jsonio import Object, without
from fairlead.sanitizers.model.parts import Text
from fairlead.sanitizers.profiles import DialectName, Provider

# Fields that Fairlead does not know pass through it, so each message can carry its index.
_INDEX = "saved_index"
# A resumed conversation goes on, and the rules for a request's end must see that. A note starts no turn.
_GOES_ON = note("the session goes on")
_HELD_BACK = Text("(The newest prompt stands here.)")

Fitted: TypeAlias = tuple[Result, list[Replacement]]


@dataclass(frozen=True, slots=True)
class RepairOptions:
    """What the user's flags and config ask of the repair of a saved request or session."""

    policy: Policy
    provider: Provider | None = None
    secrets_key: str | None = field(default=None, repr=False)

    def repair(self, body: bytes | Object, dialect: DialectName | None, model: str | None) -> Result:
        return repair_under(self.policy, as_bytes(body), dialect, model, self.provider, self.secrets_key)

    def with_budget(self, tokens: int | None) -> Self:
        """Returns these options with one budget for every model."""
        models = tuple(replace(model, budget_tokens=None) for model in self.policy.models)
        return replace(self, policy=replace(self.policy, budget_tokens=tokens, models=models))


def options_from(settings: Settings) -> RepairOptions:
    """Returns the options of the default route. Raises UserError."""
    key = None if settings.secrets == "off" else sealing_key(settings)
    return RepairOptions(policy_of(settings, secret_sources(settings)), provider_of(settings), key)


def fit(dialect: Dialect, entries: list[SavedMessage], model: str, options: RepairOptions) -> Fitted:
    """There is a replacement for each entry, and each change's path is a place in the file."""
    result, replacements = fitted = _repair(dialect, entries, model, options)
    if not (result.ladder and result.budget):
        return fitted
    for index in reversed(range(len(entries))):
        if is_prompt(prompt := read_turn(dialect, entries[index].message)):
            left = read_turn(dialect, replacements[index].own or {})
            if len(left.attachments) < len(prompt.attachments):
                return _around_prompt(dialect, entries, index, model, options, result.budget) or fitted
            break
    return fitted


def _around_prompt(
    dialect: Dialect,
    entries: list[SavedMessage],
    at: int,
    model: str,
    options: RepairOptions,
    budget: int,
) -> Fitted | None:
    """Fits the rest into the room that the newest prompt leaves, since its screenshot is the task."""
    alone, (prompt,) = _repair(dialect, entries[at : at + 1], model, options.with_budget(None))
    room = budget - alone.tokens_sent
    if room < 200:
        return None
    (stand_in,) = write_turn(dialect, new_turn("user", [_HELD_BACK]))
    others = [*entries[:at], replace(entries[at], message=stand_in), *entries[at + 1 :]]
    rest, replacements = _repair(dialect, others, model, options.with_budget(room))
    if replacements[at].own != stand_in:
        return None
    replacements[at].own = prompt.own
    before, after = rest.tokens_in + alone.tokens_in, rest.tokens_sent + alone.tokens_sent
    whole = replace(
        rest,
        changes=alone.changes + rest.changes,
        failures=alone.failures + rest.failures,
        ladder=rest.ladder and replace(rest.ladder, budget=budget, tokens_before=before, tokens_after=after),
        budget=budget,
        tokens_in=before,
        tokens_sent=after,
    )
    return whole, replacements


def _repair(dialect: Dialect, entries: list[SavedMessage], model: str, options: RepairOptions) -> Fitted:
    messages = [entry.message | {_INDEX: index} for index, entry in enumerate(entries)]
    if not is_prompt(read_turn(dialect, entries[-1].message)):
        messages.append(write_turn(dialect, new_turn("user", [_GOES_ON]))[0] | {_INDEX: -1})
    result = options.repair(request_of(dialect, messages, model), dialect.name, model)
    if result.changes:
        messages = json.loads(result.body)[dialect.history_key]
    changes = tuple(_located(change, entries) for change in result.changes)
    return replace(result, body=b"", changes=changes), _replacements(dialect, messages, len(entries))


def _replacements(dialect: Dialect, messages: list[Object], count: int) -> list[Replacement]:
    """Rules also insert, split, move and drop messages. The replacements, in order, spell the new history."""
    replacements = [Replacement([], None, []) for _ in range(count)]
    current = -1
    for marked in messages:
        index, message = marked.get(_INDEX, current), without(marked, _INDEX)
        if marked.get(_INDEX) == -1:
            # A rule may have put results into it.
            added = [part for part in read_turn(dialect, message).parts if text_of([part]) != _GOES_ON.text]
            if added:
                replacements[-1].after += write_turn(dialect, new_turn("user", added))
        elif index > current:
            current = index
            replacements[index].own = message
        elif current < 0:
            replacements[0].before.append(message)
        else:
            replacements[current].after.append(message)
    return replacements


def _located(change: Change, entries: list[SavedMessage]) -> Change:
    if not (found := re.fullmatch(r"\w+\.(\d+)(.*)", change.path)):
        return change
    entry = entries[min(int(found[1]), len(entries) - 1)]
    # Gemini CLI saves a message's parts as its content.
    inner = re.sub(r"^\.parts", ".content", found[2]) if entry.verbatim else ""
    return msgspec.structs.replace(change, path=(entry.place + inner).replace(": .", ": ").removesuffix(": "))
