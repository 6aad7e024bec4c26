"""The steps of a search that mend tools: rewrites, then descriptions, and last leaving some out."""

from collections.abc import Sequence

from fairlead.proxy.lessons.remedy import DropKeyword, EditTools, Remedy, RunRule, limit
from fairlead.proxy.recovery.trials import Attempt, Search, Trials, halve, rules_with_work
from fairlead.sanitizers.rules.tools import refused_tool_entry

_VALID = ("schema-keywords", "repeated-tool")
_ALIASES = ("tool-alias", "property-alias")
_PLAIN_ALIASES = ("plain-tool-alias", "plain-property-alias")
_PLAIN = ("plain-schemas", "tool-description")
# Some servers refuse what each of these writes.
_SUBSETS = ("json-schema-field", "openapi-schemas")
# Each is tried by itself, and again with the last resort.
_LOSSY = (["tool-options"], ["schema-constraints"], ["tool-options", "schema-constraints", "schema-skeleton"])
_USUAL_NAME_CHARS, _SHORT_NAME_CHARS, _USUAL_COUNT = 64, 32, 128


def _lossless(trials: Trials, rules: Sequence[str], name_chars: int = 0) -> Search[list[Remedy]]:
    remedies, _ = yield from rules_with_work(trials, rules)
    if 0 < name_chars < max(map(len, trials.fault.tools.names), default=0):
        remedies.append(limit("max_tool_name_chars", name_chars))
    return remedies


def _first_cure(trials: Trials, code: str, alternatives: Sequence[list[Remedy]]) -> Attempt:
    for remedies in alternatives:
        cure = yield from trials.attempt(code, remedies)
        if cure.worked:
            return cure
    return None


def usual_rewrites(trials: Trials) -> Attempt:
    """Makes the schemas valid and the names acceptable. A refusal that says which gets that one first."""
    if trials.fault.paths:
        return None  # It points into the history.
    tools = trials.fault.tools
    aliases = yield from _lossless(trials, _ALIASES, tools.name_chars or _USUAL_NAME_CHARS)
    valid = yield from _lossless(trials, _VALID)
    alternatives = [valid + aliases]
    if tools.are_blamed:
        alternatives.insert(0, aliases if tools.speaks_of_names else valid)
    return (yield from _first_cure(trials, "rule", alternatives))


def plainer_rewrites(trials: Trials) -> Attempt:
    """Says the same in fewer keywords, and with the plainest names."""
    tools, alternatives = trials.fault.tools, []
    if tools.are_blamed:
        alternatives += [(yield from _lossless(trials, _PLAIN_ALIASES if tools.speaks_of_names else _PLAIN))]
    if not tools.keywords:
        alternatives += [(yield from _every_rewrite(trials))]
    if tools.speaks_of_names:
        alternatives += [(yield from _lossless(trials, _PLAIN_ALIASES, _SHORT_NAME_CHARS))]
    elif not tools.keywords:
        alternatives += [(yield from _every_rewrite(trials, _SHORT_NAME_CHARS))]
    if cure := (yield from _first_cure(trials, "rule", alternatives)):
        return cure
    for rule in _SUBSETS:
        subset = yield from _lossless(trials, (*_VALID, "plain-schemas", rule))
        # Another error may be about the subset itself, and is then no progress.
        if RunRule(rule) in subset and (cure := (yield from trials.attempt("rule", subset))).answer is None:
            return cure
    return None


def _every_rewrite(trials: Trials, name_chars: int = _USUAL_NAME_CHARS) -> Search[list[Remedy]]:
    return _lossless(trials, (*_VALID, *_PLAIN, *_PLAIN_ALIASES), name_chars)


def describe_constraints(trials: Trials) -> Attempt:
    """Moves ever more of the schemas into descriptions: of the tool that the refusal points at, or of all."""
    tools = trials.fault.tools
    beside = [] if tools.are_blamed else (yield from _every_rewrite(trials))
    alternatives: list[list[Remedy]] = [
        list(map(DropKeyword, tools.keywords)),
        [RunRule("schema-root-union"), RunRule("strict-schema")],
    ]
    for rules in _LOSSY:
        alternatives.append([remedy for rule in rules for remedy in _for_tools(trials, rule, tools.pointed)])
        alternatives.append(list(map(RunRule, rules)))
    start, useful = (yield from trials.build(beside)), []
    for remedies in alternatives:
        if (yield from trials.build(beside + remedies)).body != start.body:
            useful.append(beside + remedies)
    if tools.are_blamed or not useful:
        return (yield from _first_cure(trials, "rule", useful))
    # One send shows that the guess is wrong, where trying each would take several.
    plainest = yield from trials.attempt("guess", useful[-1], probe=True)
    if not plainest.worked:
        return None
    return (yield from _first_cure(trials, "guess", useful[:-1])) or plainest


def stated_count(trials: Trials) -> Attempt:
    count = trials.fault.tools.max_tools
    return _first_cure(trials, "limit", [[limit("max_tools", count)]] if count else [])


def leave_out(trials: Trials) -> Attempt:
    """Finds the tool that nothing mends, or else the number of tools that the provider takes."""
    tools = trials.fault.tools
    beside = [] if tools.are_blamed else (yield from _every_rewrite(trials))

    def without(names: list[str]) -> list[Remedy]:
        # Under a limit on their number, other tools would take the places of these.
        is_full = len(tools.names) == trials.base.plan.profile.max_tools
        fewer = [limit("max_tools", len(tools.names) - len(names))] if is_full and names[1:] else []
        return beside + fewer + _for_tools(trials, "refused-tool", names)

    cure = yield from _first_cure(trials, "rule", [without(tools.pointed)] if tools.pointed else [])
    if not cure and len(tools.names) > _USUAL_COUNT:
        cure = yield from _first_cure(trials, "guess", [[*beside, limit("max_tools", _USUAL_COUNT)]])
    if cure:
        return cure
    # The last go first. One tool always stays, and it may be the very one.
    spare = tools.spare[::-1]
    for suspects in [spare] if len(spare) < len(tools.names) else [spare[:-1], spare[1:]]:
        if suspects and (yield from trials.attempt("guess", without(suspects), probe=True)).worked:
            cure, gone, are_too_many = yield from halve(trials, "guess", suspects, without)
            if cure.worked and are_too_many:
                # As a limit, it also holds when the agent's tools change.
                count = [*beside, limit("max_tools", len(tools.names) - len(gone))]
                return (yield from trials.attempt("guess", count))._replace(milder=cure.milder)
            return cure
    return None


def _for_tools(trials: Trials, rule: str, names: list[str]) -> list[Remedy]:
    """Returns the remedy that runs a rule on these tools. It knows them by the agent's own names."""
    aliases = trials.base.outcome.aliases
    return EditTools.listing(refused_tool_entry(rule, aliases.get(name, name)) for name in names)
