"""Tells in words what happened: to one refused request, and along a conversation."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fairlead.proxy.audit.stored import FullRecord, StoredRecord
from fairlead.proxy.audit.wording import MISS_ADVICE, counted, dollars
from fairlead.proxy.lessons.remedy import BLOCKS, BUDGET, FIELD, LIMIT, RULE, TYPE, VOID_REASONING
from fairlead.proxy.records.readable import size
from fairlead.proxy.records.record import OVERFLOW_PASSED, Attempt

_CAUSES = {"overflow": " as too long for the model", "too_large": " as too large"}
# What each limit of a profile means. Its value fills in `number`, or `size` if it is in bytes.
_LIMITS = {
    "images": "without its images",
    "pdfs": "with its PDFs as text",
    "media_in_results": "with attachments moved out of tool results",
    "image_urls": "without links to images",
    "document_urls": "without links to documents",
    "image_types": "with its images converted to a type that the provider takes",
    "max_request_bytes": "shrunk to {size}",
    "max_image_bytes": "with each image reduced to {size} at most",
    "max_document_bytes": "with no document over {size}",
    "max_image_side": "with its images scaled down to at most {number:,} pixels a side",
    "many_images_side": "with its images scaled down to at most {number:,} pixels a side",
    "many_images": "with smaller images, since it has more than {number:,}",
    "max_images": "with at most {number:,} images",
    "max_media": "with at most {number:,} attachments",
    "max_documents": "with at most {number:,} documents",
    "max_messages": "with at most {number:,} messages",
    "max_cache_marks": "with at most {number:,} cache marks",
    "max_pdf_pages": "with at most {number:,} pages of each PDF",
    "max_text_chars": "with each text trimmed to {number:,} characters at most",
    "max_arguments_chars": "with each call's arguments trimmed to {number:,} characters at most",
    "max_tool_id_chars": "with call ids of at most {number:,} characters",
    "max_tool_name_chars": "with tool names of at most {number:,} characters",
}
_REMEDIES = {
    BUDGET: "shrunk to at most {number:,} tokens by its own estimate",
    FIELD: "without the field “{name}”",
    TYPE: "without blocks of the type “{name}”",
    BLOCKS: "without the blocks under suspicion",
    VOID_REASONING: "without the reasoning that the cut voids",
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
    lines: list[Line] = []
    for number, attempt in enumerate(attempts):
        is_last = number == len(attempts) - 1
        lines.append(_answer(attempt, attempts[number - 1] if number else None, is_last))
        if not is_last:
            lines.append(_tried(record, attempt, attempts[number + 1]))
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
    if attempt.lessons:
        opening = "As a guess, Fairlead" if attempt.refusal == "guess" else "Fairlead"
        return _remedies(record, f"{opening} sent it again", attempt.lessons)
    if attempt.refusal in ("resend", None) or following.bytes_sent == attempt.bytes_sent:
        return Line(
            "Fairlead sent it again without a new change, in case the refusal had been a passing one."
        )
    return Line("Fairlead sent it again, with what had been learned so far.")


def _remedies(record: StoredRecord, opening: str, lessons: Sequence[str]) -> Line:
    rules, ways = [], []
    for lesson in lessons:
        kind, _, rest = lesson.partition(":")
        name, _, value = rest.partition("=")
        number = int(value) if value.isdecimal() else 0
        if kind == RULE:
            rules.append(rest)
        # This lesson goes with every cut, whether or not the request has any reasoning.
        elif kind != VOID_REASONING or "void-reasoning" in record.rules:
            words = _LIMITS.get(name) if kind == LIMIT else _REMEDIES.get(kind)
            ways.append((words or "with another change").format(name=name, number=number, size=size(number)))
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
    if not record.failed:
        return Line("The agent got the reply, and never saw the refusal.")
    if not was_refused and (record.status or 0) < 400:
        return Line("The reply then broke off.")
    if OVERFLOW_PASSED in record.notes:
        return Line("Fairlead passed that on, so that the agent would write a summary.")
    if len(record.attempts) > 1:
        return Line(
            f"Nothing helped, and the agent got an error with status {record.status}. "
            "The changes are those of the last send."
        )
    return Line("The agent got that error as it came.")
