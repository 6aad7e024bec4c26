"""Tells in words what happened: to one refused request, and along a conversation."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from fairlead.proxy.audit.stored import FullRecord, StoredRecord
from fairlead.proxy.audit.wording import MISS_ADVICE, counted, dollars
from fairlead.proxy.lessons.remedy import RunRule, VoidReasoning, read_remedy
from fairlead.proxy.records.record import OVERFLOW_PASSED, Attempt

_CAUSES = {"overflow": " as too long for the model", "too_large": " as too large"}
_OPENINGS = {"guess": "As a guess, Fairlead", "lesson": "As it had learned earlier, Fairlead"}
# What the next send was, where it tried no remedy.
_CHECKS = {
    "ping": "Fairlead sent a greeting in its place, to ask whether the host was up.",
    "window": "The model's window was not the one expected, so Fairlead fitted the request anew.",
    "control": "Fairlead sent a version that loses less, to see whether that was still refused.",
}


class Line(NamedTuple):
    text: str
    # The provider's own words.
    quote: str = ""
    # The rules that the sentence speaks of.
    rules: tuple[str, ...] = ()


def story_of(record: FullRecord) -> list[Line]:
    """The story is empty for a request that was accepted at once."""
    attempts = record.attempts
    if len(attempts) < 2 and not any(map(_was_refused, attempts)) and not record.stream_error:
        return []
    lines = [_answer(attempts[0], None, len(attempts) == 1)]
    retries = [
        (_tried(record, before, attempt), _answer(attempt, before, attempt is attempts[-1]))
        for before, attempt in pairwise(attempts)
    ]
    for (tried, answer), alike in groupby(retries):
        times = len(list(alike))
        lines += [
            tried,
            answer if times == 1 else answer._replace(text=f"{answer.text[:-1]}, {times} times."),
        ]
    return [*lines, *_losses(record), _ending(record)]


def timeline_of(record: StoredRecord, was_cut: bool) -> Iterator[tuple[str, Line]]:
    """Yields what a request adds to its conversation's timeline: a refusal, a cut and a cache miss."""
    refused = next(filter(_was_refused, record.attempts), None)
    if refused:
        line = _answer(refused, None, True)
        end = "Fairlead recovered." if record.recovered else _ending(record).text
        yield "refusal", Line(f"{line.text[:-1]}. {end}", line.quote)
    if was_cut and record.ladder:
        ladder, verb = record.ladder, "would have cut" if record.reported else "cut"
        why = f"a budget of {ladder.budget:,}" if ladder.budget else "a limit on bytes or files"
        text = (
            f"Fairlead {verb} it from {ladder.tokens_before:,} tokens to {ladder.tokens_after:,}, for {why}:"
        )
        yield "cut", Line(text, rules=tuple(report.rung for report in ladder.rungs if report.count))
    if record.cache_miss:
        yield "cache miss", Line(miss_in_words(record))


def miss_in_words(record: StoredRecord) -> str:
    miss = record.cache_miss
    if miss is None:
        return ""
    where = f" The first difference is at {miss.path}." if miss.path else ""
    cost = "" if record.cache_miss_usd is None else f", for about {dollars(record.cache_miss_usd)} more"
    return (
        f"{miss.tokens:,} tokens were not read from the cache{cost}. {MISS_ADVICE[miss.cause].meaning}{where}"
    )


def _was_refused(attempt: Attempt) -> bool:
    return (attempt.status or 0) >= 400 or bool(attempt.refusal or attempt.message)


def _answer(attempt: Attempt, before: Attempt | None, is_last: bool) -> Line:
    what, status, words = "that" if before else "the request", attempt.status, attempt.message or ""
    if status is None:
        return Line(f"The provider did not answer {what}.")
    if not _was_refused(attempt):
        probe = "" if is_last else " It was only a test, so its reply was discarded."
        return Line(f"The provider accepted {what}.{probe}")
    if before and words and (words, status) == (before.message, before.status):
        return Line("The provider refused that in the same words.")
    cause = _CAUSES.get(attempt.refusal or "", "")
    how = f"with status {status}" if status >= 400 else "at the start of its stream"
    return Line(f"The provider refused {what}{cause}, {how}{':' if words else '.'}", words)


def _tried(record: StoredRecord, attempt: Attempt, following: Attempt) -> Line:
    if attempt.status == 404 and attempt.refusal is None:
        return Line("Fairlead sent it again with the API's usual version in its path.")
    if attempt.refusal in _CHECKS:
        return Line(_CHECKS[attempt.refusal])
    if attempt.lessons:
        opening = _OPENINGS.get(attempt.refusal or "", "Fairlead")
        return _remedies(record, f"{opening} sent it again", attempt.lessons)
    if not _was_refused(attempt):
        return Line("Fairlead sent a version that had been refused, to see whether it still was.")
    if attempt.refusal in ("resend", None) or following.bytes_sent == attempt.bytes_sent:
        return Line(
            "Fairlead sent it again without a new change, in case the refusal had been a passing one."
        )
    return Line("Fairlead sent it again, with what had been learned so far.")


def _remedies(record: StoredRecord, opening: str, lessons: Sequence[str]) -> Line:
    rules, ways = [], []
    for remedy in map(read_remedy, lessons):
        if isinstance(remedy, RunRule):
            rules.append(remedy.name)
        # This lesson goes with every cut, whether or not the request has any reasoning.
        elif not isinstance(remedy, VoidReasoning) or "void-reasoning" in record.rules:
            ways.append(remedy.describe())
    if rules:
        ways.append("repaired by this rule" if len(rules) == 1 else "repaired by these rules")
    how = " and ".join(dict.fromkeys(ways)) or "changed"
    return Line(f"{opening} {how}{':' if rules else '.'}", rules=tuple(rules))


def _losses(record: FullRecord) -> Iterator[Line]:
    lost = Counter(change.rule for change in record.changes if change.lossy)
    losses = counted(lost.total(), "change")
    if would_try := record.would_try:
        opening = "In report mode nothing is tried. Otherwise Fairlead would have"
        if would_try.remedy == "unasked":
            yield Line(f"{opening} made the changes below before it sent the request.")
        else:
            yield _remedies(record, f"{opening} sent it again", would_try.lessons)
        yield Line(
            f"{losses} would have lost something:" if lost else "That would have lost nothing.",
            rules=tuple(lost),
        )
        for number, lessons in enumerate(would_try.then):
            opening = "After that," if number else "Had that been refused too, it would have sent it"
            yield _remedies(record, opening, lessons)
    elif record.recovered:
        yield Line(f"{losses} lost something:" if lost else "Nothing was lost.", rules=tuple(lost))


def _ending(record: StoredRecord) -> Line:
    was_refused = _was_refused(record.attempts[-1])
    if record.stream_error and not was_refused:
        return Line(
            "The provider then ended its reply with an error, which the agent got:", record.stream_error
        )
    if record.outcome == "client_left":
        return Line("The agent left before the end.")
    if not record.got_an_error:
        return Line("The agent got the reply, and never saw the refusal.")
    if not was_refused and (record.status or 0) < 400:
        return Line("The reply then broke off.")
    if OVERFLOW_PASSED in record.notes:
        return Line("Fairlead passed that on, so that the agent would write a summary.")
    if len(record.attempts) > 1:
        # A search goes past its greeting only if that is accepted.
        was_greeted = any(attempt.refusal == "ping" for attempt in record.attempts)
        is_down = was_greeted and all(map(_was_refused, record.attempts))
        why = "Even a greeting was refused, so the history was not the cause" if is_down else "Nothing helped"
        changes = " The changes are those of the last send." if record.change_count else ""
        return Line(f"{why}. The agent got an error with status {record.status}.{changes}")
    return Line("The agent got that error as it came.")
