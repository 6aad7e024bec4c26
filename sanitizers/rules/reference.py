"""The rule reference, made from the rules themselves."""

import re
from functools import cache
from itertools import groupby
from typing import NamedTuple

from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.rules import RULES, SURROGATE_RULE
from fairlead.sanitizers.rules.rule import Rule

_INTRODUCTION = """\
# Rules

<!-- Made by `fairlead rules --markdown > docs/rules.md`. Edit the rule's docstring instead. -->

Each repair is a named rule. `fairlead rules "TEXT OF AN ERROR"` finds the rule for a provider's error, and
`fairlead rules NAME` lists the errors that a rule prevents. At a host other than
[the API's own providers](recovery.md#who-is-asked-first), a rule waits for a refusal unless it runs at every host.
A route can [switch any rule on or off](configuration.md). A rule with no API in brackets is for all five.
"""
_PHRASE_WORDS = 5


class RuleEntry(NamedTuple):
    name: str
    when: str
    dialects: tuple[str, ...]
    summary: str
    errors: tuple[str, ...]


def entries() -> list[RuleEntry]:
    return sorted(
        RuleEntry(rule.name, _when(rule), rule.dialects or tuple(APIS), rule.summary, rule.errors)
        for rule in (SURROGATE_RULE, *RULES)
    )


def rules_that_quote(error: str) -> list[str]:
    """The rules with a declared error that shares five words in a row with this one, or all of its words."""
    said = f" {' '.join(_words(error))} "
    return [
        rule.name
        for rule in (SURROGATE_RULE, *RULES)
        if any(phrase in said for declared in rule.errors for phrase in _phrases(declared))
    ]


def _words(text: str) -> list[str]:
    return re.findall(r"[a-z_]+", text.lower())


@cache
def _phrases(error: str) -> list[str]:
    words = _words(error)
    starts = range(max(len(words) - _PHRASE_WORDS, 0) + 1)
    return [f" {' '.join(words[start : start + _PHRASE_WORDS])} " for start in starts]


def _when(rule: Rule) -> str:
    if rule.on_refusal or rule.taught:
        return "on refusal"
    if rule.precaution:
        return "unasked at every host"
    asked = [name for name, api in sorted(APIS.items()) if rule.name in api.sometimes_accepted]
    return "unasked at the API's own providers" + (
        f", but on refusal for {' and '.join(asked)}" if asked else ""
    )


def markdown() -> str:
    lines = [_INTRODUCTION]
    for when, group in groupby(sorted(entries(), key=lambda entry: entry.when), lambda entry: entry.when):
        lines.append(f"## Run {when}\n")
        for entry in group:
            apis = "" if len(entry.dialects) == len(APIS) else f" ({', '.join(entry.dialects)})"
            lines.append(f"### {entry.name}\n\n{entry.summary}{apis}\n")
    return "\n".join(lines)
