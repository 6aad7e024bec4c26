"""The rule reference, made from the rules themselves."""

import inspect
from typing import NamedTuple

from fairlead.sanitizers.dialects import DIALECTS
from fairlead.sanitizers.rules import LONE_SURROGATE, RULES
from fairlead.sanitizers.surrogates import mend_surrogates

_INTRODUCTION = """\
# Rules

<!-- Made by `fairlead rules --markdown > docs/rules.md`. Edit the rule's docstring instead. -->

Each repair is a named rule. Search this page for the provider's error to find the one that prevents it.

- A rule that runs **before sending** mends what the target always refuses or ignores.
- A rule that runs **on refusal** mends what depends on the model, the account or the host. It starts once
  the provider has refused a request for that reason, and is then [remembered](recovery.md#lessons).
- A route can switch any rule on from the start, or off for good: see [configuration](configuration.md).

Changes made to fit a budget are named after the [ladder's rungs](shrinking.md#the-ladder).
"""


class Entry(NamedTuple):
    name: str
    when: str
    dialects: tuple[str, ...]
    summary: str
    errors: tuple[str, ...]


def entries() -> list[Entry]:
    found = [_entry(LONE_SURROGATE, mend_surrogates, False, ())]
    found += [
        _entry(rule.name, rule.fix, bool(rule.on_refusal) or rule.taught, rule.dialects) for rule in RULES
    ]
    return sorted(found)


def markdown() -> str:
    sections = [_INTRODUCTION]
    for entry in entries():
        where = "all APIs" if len(entry.dialects) == len(DIALECTS) else ", ".join(entry.dialects)
        sections.append(f"## {entry.name}\n\n{entry.summary} *Runs {entry.when}; {where}.*\n")
        if entry.errors:
            sections.append("\n".join(("```text", *entry.errors, "```\n")))
    return "\n".join(sections)


def _entry(name: str, function: object, on_refusal: bool, dialects: tuple[str, ...]) -> Entry:
    lines = (inspect.getdoc(function) or "").splitlines()
    summary = " ".join(line for line in lines if line and not line.startswith(">"))
    errors = tuple(line.removeprefix("> ") for line in lines if line.startswith(">"))
    return Entry(
        name, "on refusal" if on_refusal else "before sending", dialects or tuple(DIALECTS), summary, errors
    )
