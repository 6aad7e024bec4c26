"""The steps of a search, and at the end of the file their order.

A step tries remedies on the current fault. It returns its last attempt, or None if it has nothing to try.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import floor, log2
from typing import NamedTuple

from fairlead.proxy.lessons.remedy import (
    Budget,
    DropBlocks,
    DropField,
    DropType,
    Remedy,
    RunRule,
    VoidReasoning,
    limit,
    without_blocks,
)
from fairlead.proxy.recovery import tool_steps
from fairlead.proxy.recovery.diagnosis import EVERY_TOPIC
from fairlead.proxy.recovery.trials import Attempt, Cure, Search, Trials, first_of, halve, rules_with_work
from fairlead.proxy.recovery.wordings import Overflow, words
from fairlead.sanitizers.rules import LONE_SURROGATE, RULES, is_allowed

_LARGE = ["transcript", "blocks", "system", "marks", "characters", "seals"]
_SMALL = ["ids", "order", "spelling", "table"]
# A bare history has all these guesses, the greatest loss first. It is a user's and a model's text, in turn.
_BARE = _LARGE + _SMALL
# These are given back together, since there are seldom sends enough to give back each alone.
_OFTEN_NEEDLESS = ("transcript system marks seals", "blocks marks seals")
# After this many refusals, a bare history must show that more guesses are worth their sends.
_FREE_GUESSES = 2
# These limits are tried late, since each loses attachments that another spelling might keep.
_BLINDING = ("images", "pdfs")
# Nearly every server takes an image within these. They are in the order of `Suspects.images`.
_USUAL_IMAGE_LIMITS = {"max_image_side": 1568, "max_image_bytes": 1 << 20}
# The estimate's error drifts as the mix of content changes.
_MARGIN, _WIDE_MARGIN = 0.98, 0.88
_FIRST_CUT, _LATER_CUTS = 0.7, 0.5


# What the steps share.


def _rules_of(trials: Trials, group: str) -> list[str]:
    """The group "table" has the rules that would have run unasked at the API's own providers."""
    profile = trials.base.plan.profile
    allowed = [rule for rule in RULES if is_allowed(rule, trials.dialect, profile)]
    if group != "table":
        return [rule.name for rule in allowed if rule.group == group]
    return [rule.name for rule in allowed if not rule.on_refusal] + (
        [LONE_SURROGATE] if profile.asks_first else []
    )


def _voiding(trials: Trials) -> list[Remedy]:
    """A new budget puts cuts in the past that never happened, and the reasoning since then is void."""
    base = trials.base
    return [VoidReasoning("reasoning", str(base.outcome.length))] if base.plan.profile.binds_reasoning else []


def _has_lost_blocks(trials: Trials) -> bool:
    return any(isinstance(remedy, DropBlocks) for remedy in trials.lessons.all_remedies)


# What is known, or what the wording calls for.


def _lessons(trials: Trials) -> Attempt:
    """A lesson whose retest is refused alike applies at once. After another refusal it is only a guess."""
    proofs = {lesson.remedy: lesson.proof for lesson in trials.lessons.due if lesson.proof}
    waiting = [remedy for remedy in proofs if remedy not in trials.base.remedies]
    alike = [remedy for remedy in waiting if proofs[remedy].wording == trials.fault.wording]
    if alike and not trials.lessons.is_erratic(trials.fault.wording):
        return (yield from trials.attempt("lesson", alike, proven=True))._replace(worked=True)
    return (yield from trials.attempt("guess", waiting))


def _lossless_rules(trials: Trials) -> Attempt:
    fault = trials.fault
    table = _rules_of(trials, "table") if "shape" in fault.topics else []
    rules, _ = yield from rules_with_work(trials, fault.rules + table)
    cure = yield from trials.attempt("rule", rules)
    # They mend real faults, and a server that says nothing may be minding those as well.
    return cure._replace(worked=True) if rules and not (cure.worked or fault.is_understood) else cure


def _named_rules_and_limits(trials: Trials) -> Attempt:
    limits = [remedy for remedy in trials.fault.limits if remedy.name not in _BLINDING]
    # One wording may state two limits, of which neither bites alone.
    cure = (yield from first_of(trials, "limit", limits)) or (yield from trials.attempt("limit", limits))
    _, lossy = yield from rules_with_work(trials, () if cure.worked else trials.fault.rules)
    return (yield from first_of(trials, "rule", lossy)) or cure


def _named_seals(trials: Trials) -> Attempt:
    voiding = _voiding(trials) if trials.fault.unbinds_reasoning else []
    return first_of(trials, "reasoning", voiding + trials.fault.suspects.named_seals)


def _named_media_limits(trials: Trials) -> Attempt:
    limits = [remedy for remedy in trials.fault.limits if remedy.name in _BLINDING]
    # One bad image does not make a model text-only.
    return first_of(trials, "limit", trials.fault.suspects.malformed_images + limits if limits else [])


def _what_worked_elsewhere(trials: Trials) -> Attempt:
    """Only what loses little is tried early on the strength of another conversation."""
    known = [] if trials.fault.is_understood else trials.lessons.worked_elsewhere
    remedies, _ = yield from rules_with_work(
        trials, [rule.name for rule in known if isinstance(rule, RunRule)]
    )
    remedies += yield from _with_effect(
        trials, [other for other in known if isinstance(other, DropField | DropType)]
    )
    return (yield from trials.attempt("guess", remedies))


def _unedited(trials: Trials) -> Search[None]:
    if trials.base.outcome.body is not None:
        yield from trials.check_host()
        yield from trials.offer_unedited()


def _lossy_table(trials: Trials) -> Attempt:
    lossless, lossy = yield from rules_with_work(trials, _rules_of(trials, "table"))
    return (yield from trials.attempt("rule", lossless + lossy if lossy else []))


# Guesses.


def _with_effect(trials: Trials, remedies: Sequence[Remedy]) -> Search[list[Remedy]]:
    effective = []
    for remedy in remedies:
        if (yield from trials.build([remedy])).body != trials.base.body:
            effective.append(remedy)
    return effective


def _remedies_of(trials: Trials, groups: Sequence[str]) -> Search[list[Remedy]]:
    """Returns what these guesses add to the request, less whatever would change nothing."""
    fault, suspects, remedies = trials.fault, trials.fault.suspects, []
    # Reasoning that was made since the last refusal has been refused too, so the next would be.
    is_a_habit = _has_lost_blocks(trials) and trials.lessons.cure_for(fault.wording) == "seals"
    is_unknown = trials.base.plan.profile.asks_first and not fault.is_understood
    found = {
        "seals": suspects.seals + (suspects.all_reasoning if is_a_habit and is_unknown else []),
        "blocks": without_blocks([*suspects.unknown_blocks, *suspects.attachments]),
        "ids": suspects.optional_fields,
    }
    limits = {"marks": [limit("max_cache_marks", 0)], "spelling": [limit("media_in_results", False)]}
    for group in groups:
        lossless, lossy = yield from rules_with_work(trials, _rules_of(trials, group))
        remedies += lossless + ([] if group in ("spelling", "order", "rare", "full") else lossy)
        remedies += found.get(group, []) + (yield from _with_effect(trials, limits.get(group, [])))
    # What the others leave may need respelling too, as a list does once its image is text.
    respelled, _ = yield from rules_with_work(
        trials, _rules_of(trials, "spelling") if groups[1:] else [], remedies
    )
    return list(dict.fromkeys(remedies + respelled))


def _probe(trials: Trials, groups: Sequence[str]) -> Search[Cure]:
    return (yield from trials.attempt("guess", (yield from _remedies_of(trials, groups)), probe=True))


def _is_worth_guessing(trials: Trials) -> Search[bool]:
    """If a bare history is refused, so is every guess that goes into it. One send then saves many."""
    return (
        trials.refusals < _FREE_GUESSES or not trials.may_probe or (yield from _probe(trials, _BARE)).worked
    )


def _guess(trials: Trials, groups: Sequence[str], always: bool = False) -> Attempt:
    """Tries the waiting rules of some groups together. Without `always`, a bare history has a say."""
    remedies = yield from _remedies_of(trials, groups)
    if remedies and (always or (yield from _is_worth_guessing(trials))):
        return (yield from trials.attempt("guess", remedies))
    return None


def _minimise_bare(trials: Trials) -> Attempt:
    """Starts from a bare history that passes, and gives back what it can, the greatest loss first."""
    kept, best, refused = _BARE, (yield from _probe(trials, _BARE)), []
    if not best.worked:
        return None
    for groups in (*_OFTEN_NEEDLESS, *_LARGE):
        fewer = [group for group in kept if group not in groups.split()]
        if (cure := (yield from _probe(trials, fewer))).worked:
            kept, best = fewer, cure
        elif groups in _BARE:
            refused.append(cure)
    suspects = trials.fault.suspects
    blocks = [*suspects.unknown_blocks, *suspects.attachments]
    if "blocks" in kept and len(blocks) > 1:
        rest = [remedy for remedy in best.remedies if remedy not in without_blocks(blocks)]
        best, _, _ = yield from halve(trials, "guess", blocks, lambda gone: rest + without_blocks(gone))
    return best._replace(milder=[*best.milder, *refused] if best.is_unproven else ())


# Attachments and unknown blocks.


def _fewest_blocks(trials: Trials, suspects: list[str], code: str = "block") -> Attempt:
    if not suspects:
        return None
    # One send shows that a guess is wrong, where halving would take several.
    if code == "guess" and not (yield from trials.attempt(code, without_blocks(suspects), probe=True)).worked:
        return None
    cure, gone, are_too_many = yield from halve(trials, code, suspects)
    images = trials.fault.suspects.images
    if not cure.worked or not images.keys() >= set(gone):
        return cure
    left = [size for image, size in images.items() if image not in gone]
    # Images that are larger than all that passed may only be too large, and can then be kept.
    smaller = []
    for index, (name, usual) in enumerate(_USUAL_IMAGE_LIMITS.items()):
        passed = max([usual, *(size[index] for size in left)])
        if all(images[image][index] > passed for image in gone):
            smaller.append(limit(name, passed))
    # As a limit, a count also holds for the images that are still to come.
    is_a_count = are_too_many or (gone == suspects[:1] and left and _has_lost_blocks(trials))
    count = limit("max_images", len(left)) if left else limit("images", False)
    for limits in (smaller, [count] if is_a_count and (left or suspects[2:]) else []):
        if (limited := (yield from trials.attempt("limit", limits, probe=True))).worked:
            return limited._replace(milder=cure.milder)
    return cure


def _any_attachment(trials: Trials) -> Attempt:
    return _fewest_blocks(trials, trials.fault.suspects.attachments, "guess")


def _unknown_types(trials: Trials) -> Attempt:
    """A host that refuses the oldest block of a type as well as the newest refuses the type."""
    blocks = trials.fault.suspects.unknown_blocks
    types = {remedy.name: remedy for remedy in blocks.values()}
    if not (types and (yield from _is_worth_guessing(trials))):
        return None
    if not (yield from trials.attempt("guess", list(types.values()), probe=True)).worked:
        return None
    cure, gone, _ = yield from halve(
        trials, "guess", list(types), lambda names: [types[name] for name in names]
    )
    suspects = [block for block, remedy in blocks.items() if remedy.name in gone]
    if len(suspects) <= len(gone):
        return cure
    for spared in (suspects[1:], suspects[:-1]):
        if (yield from trials.attempt("guess", without_blocks(spared), probe=True)).worked:
            return (yield from _fewest_blocks(trials, suspects, "guess"))
    return cure


# Size.


def on_grid(size: float) -> int:
    """Rounds down to a power of 2^(1/8), on which replicas that saw different requests still agree."""
    power: float = 2 ** (floor(log2(max(size, 1)) * 8) / 8)
    return floor(power)


def shrink(trials: Trials, proven: bool = False) -> Attempt:
    """Looks for a size that gets through: by the provider's figures, or else by ever deeper cuts."""
    if not trials.may_shrink:
        return None
    fault, lessons, refused = trials.fault, trials.lessons, trials.base
    budgets = [int(remedy.value) for remedy in lessons.worked_elsewhere if isinstance(remedy, Budget)]
    accepted = 0 if trials.request.is_stateful else max([lessons.largest_accepted, *budgets])
    stated, cut = fault.size, _FIRST_CUT
    # A budget that proves too high costs one refusal if the error is known, and a whole search if not.
    margin = _MARGIN if fault.size else _WIDE_MARGIN
    milder: list[Cure] = []
    for _ in range(5 if "overflow" in fault.topics else 3):
        stated = Overflow() if fault.counts_unseen or not stated else stated
        # A probe's refusal counts only the probe's output.
        output = stated.output and max(stated.output, trials.request.max_output)
        cost, room = refused.outcome.cost, stated.limit - output
        size, clue = (cost.bytes, 0) if stated.in_bytes else (cost.tokens, accepted)
        if stated.limit and room <= 0:
            return None
        if stated.used > room > 0:
            target = size * room / stated.used * _MARGIN
        elif 0 < room < size and clue <= max(room, size / 2):
            target = room * _MARGIN
        elif clue > size / 2:
            target, accepted = min(clue, size * margin), 0
        else:
            target, cut = size * cut, _LATER_CUTS
        rounded = on_grid(target)
        remedy = limit("max_request_bytes", rounded) if stated.in_bytes else Budget(str(output), str(rounded))
        remedies = [remedy, *_voiding(trials)]
        smaller = yield from trials.build(remedies)
        if smaller.body == refused.body:
            return None
        cure = yield from trials.attempt(
            "too_large" if stated.in_bytes else "overflow", remedies, proven=proven
        )
        if cure.worked or not cure.answer:
            return cure._replace(milder=milder if cure.is_unproven else ())
        refused, stated, milder = smaller, cure.answer.size, [cure]
    return None


def _stated_size(trials: Trials) -> Attempt:
    return (yield from shrink(trials)) if trials.fault.size else None


def _guessed_size(trials: Trials, if_hinted: bool = False) -> Attempt:
    """A cut also gets past any fault in the turns that it drops, so a bare history must be refused."""
    fault = trials.fault
    if fault.is_understood or not fault.may_be_too_large or (if_hinted and not fault.sounds_like_size):
        return None
    bare = yield from _probe(trials, _BARE)
    cure = None if bare.worked or not trials.may_probe else (yield from shrink(trials))
    return cure and cure._replace(milder=[*cure.milder, bare])


def _links(trials: Trials) -> Attempt:
    return _fewest_blocks(trials, trials.fault.suspects.links if trials.fault.counts_unseen else [])


class Step(NamedTuple):
    name: str
    # It runs for a refusal that has any of these topics.
    topics: str
    run: Callable[[Trials], Attempt]
    # One wording may stand for many faults, and some steps would get past a small one at a great loss.
    may_go_first: bool = True


# These always come first.
_CALLED_FOR = (
    Step("lessons", "named overflow", _lessons),
    Step("table", "named", _lossless_rules),
    Step("named-rules", "named", _named_rules_and_limits),
    Step(
        "named-fields", "named", lambda trials: first_of(trials, "field", trials.fault.suspects.named_fields)
    ),
    Step("tool-count", "tools", tool_steps.stated_count),
    Step("named-seals", "named", _named_seals),
)
# These go by loss, within what the wording speaks of and then within the guesses.
STEPS = (
    Step("elsewhere", "other", _what_worked_elsewhere),
    Step("tools", "tools", tool_steps.usual_rewrites),
    Step("spelling", "shape", partial(_guess, groups=["spelling"], always=True)),
    Step("lossy-table", "other", _lossy_table),
    Step("named-media-limits", "media", _named_media_limits),
    Step(
        "named-blocks",
        "other",
        lambda trials: first_of(trials, "block", trials.fault.suspects.named_blocks),
        False,
    ),
    Step(
        "named-attachments",
        "media",
        lambda trials: _fewest_blocks(trials, trials.fault.suspects.named_attachments),
    ),
    Step("links", "overflow", _links),
    Step("stated-size", "named overflow", _stated_size),
    Step("unedited", "other", _unedited),
    Step("size-alone", "size", partial(_guessed_size, if_hinted=True)),
    Step("order", "shape", partial(_guess, groups=["order"])),
    Step("ids", "other", partial(_guess, groups=["ids"])),
    Step("seals", "seals", partial(_guess, groups=["seals"])),
    Step("characters", "other", partial(_guess, groups=["characters"])),
    Step("attachments", "media", _any_attachment),
    Step("blocks", "other", _unknown_types),
    Step("rare", "other", partial(_guess, groups=["rare"])),
    Step("marks", "other", partial(_guess, groups=["marks"])),
    Step("system", "other", partial(_guess, groups=["system"])),
    # Several faults may hide behind one wording, so that no guess shows its worth alone.
    Step("together", "other", partial(_guess, groups=_SMALL)),
    Step("transcript", "other", partial(_guess, groups=["transcript"]), False),
    Step("bare", "other", _minimise_bare, False),
    Step("full", "other", partial(_guess, groups=["full"], always=True)),
    Step("plain-tools", "tools", tool_steps.plainer_rewrites),
    Step("tool-constraints", "tools", tool_steps.describe_constraints),
    Step("size", "size", _guessed_size),
    Step("fewer-tools", "tools", tool_steps.leave_out, False),
)


def in_order(trials: Trials) -> list[Step]:
    """The step that last cured this wording for this caller goes ahead of the other guesses."""
    fault = trials.fault
    cured_by = trials.lessons.cure_for(fault.wording) if fault.topics == EVERY_TOPIC else None
    steps = sorted(STEPS, key=lambda step: not (step.name == cured_by and step.may_go_first))
    return [step for step in (*_CALLED_FOR, *steps) if fault.topics & words(step.topics)]
