"""What one run's proxy did, in a few lines."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import starmap

from fairlead.proxy.audit.prices import add_costs
from fairlead.proxy.audit.stored import StoredRecord
from fairlead.proxy.audit.wording import MISS_ADVICE, counted, dollars, masking_in_words, note_in_words
from fairlead.proxy.audit.writing.packer import stored_form
from fairlead.proxy.records.novelty import Tally
from fairlead.proxy.records.record import (
    API_NOT_SERVED,
    OVERFLOW_PASSED,
    SECRETS_NOT_MASKED,
    WARNINGS,
    RequestRecord,
)
from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.model.changes import SECRET, SECRET_NOTE

_RULES_SHOWN = 6
ADVICE = (
    "use an agent that speaks the server's API, or put a translator such as LiteLLM in front of the server"
)


def not_translated(dialect: str) -> str:
    return (
        f"The server answered 404 to {APIS[dialect].title}. It may speak only another API, "
        "and Fairlead does not translate between APIs."
    )


@dataclass(slots=True)
class Summary:
    requests: int = 0
    changed: int = 0
    # Refused at first and accepted in the end, and refused for good or broken off.
    recovered: int = 0
    failed: int = 0
    # The requests that missed the cache, by cause. They are priced at the end, away from the event loop.
    misses: dict[str, list[StoredRecord]] = field(default_factory=dict)
    # A change that every later request repeats counts once.
    rules: Counter[str] = field(default_factory=Counter)
    lossy: Counter[str] = field(default_factory=Counter)
    placeholders: set[str] = field(default_factory=set)
    notes: Counter[str] = field(default_factory=Counter)
    unreachable: str = ""
    # The newest note of each kind in `WARNINGS`.
    warnings: dict[str, str] = field(default_factory=dict)
    # The APIs on which a request got a 404, and those on which one was accepted.
    missing: set[str] = field(default_factory=set)
    served: set[str] = field(default_factory=set)

    def add(self, record: RequestRecord, tally: Tally) -> None:
        if record.outcome == "upstream_unreachable" and record.notes:
            self.unreachable = record.notes[-1]
        if record.dialect is None or record.method != "POST":
            return
        accepted = record.status is not None and record.status < 400
        if accepted:
            self.served.add(record.dialect)
        elif API_NOT_SERVED in record.notes:
            self.missing.add(record.dialect)
        self.requests += 1
        self.changed += bool(record.changes)
        self.recovered += accepted and any(attempt.refusal for attempt in record.attempts[:-1])
        self.failed += record.failed
        if record.cache_miss:
            self.misses.setdefault(record.cache_miss.cause, []).append(stored_form(record, tally))
        self.notes.update(record.notes)
        self.warnings |= {note.partition(":")[0]: note for note in record.notes if note.startswith(WARNINGS)}
        for change in tally.new:
            self.lossy[change.rule] += change.lossy
            if record.secrets != "mask" or change.rule not in (SECRET, SECRET_NOTE):
                self.rules[change.rule] += 1
            elif change.rule == SECRET:
                self.placeholders.add(change.replacement)

    def lines(self, reporting: bool) -> list[str]:
        verb = "would have been changed" if reporting else "changed"
        facts = [counted(self.requests, "request"), f"{self.changed or 'none'} {verb}"]
        if self.recovered:
            facts.append(f"{self.recovered} recovered after a refusal")
        if passed := self.notes[OVERFLOW_PASSED]:
            facts.append(f"{counted(passed, 'overflow')} passed on for the agent to summarise")
        if self.failed:
            facts.append(f"{self.failed} failed")
        lines = [", ".join(facts) + "."]
        for rule, count in self.rules.most_common(_RULES_SHOWN):
            lost = self.lossy[rule]
            loss = "lossless" if not lost else "lossy" if lost == count else f"{lost} lossy"
            lines.append(f"{count:>5}  {rule} ({loss})")
        if len(self.rules) > _RULES_SHOWN:
            lines.append(f"       and {len(self.rules) - _RULES_SHOWN} more")
        for _, text in sorted(starmap(_misses_in_words, self.misses.items()), reverse=True):
            lines += text
        lines += [
            f"{fact[0].upper()}{fact[1:]}."
            for fact in masking_in_words(len(self.placeholders), self.notes.elements())
        ]
        lines += [f"{note_in_words(note)}." for note in self.warnings.values()]
        if SECRETS_NOT_MASKED in self.notes:
            lines.append("The secrets were only reported, so the provider got them.")
        for dialect in sorted(self.missing - self.served):
            lines += [not_translated(dialect), f"If so, {ADVICE}."]
        return [*lines, self.unreachable] if self.unreachable else lines


def _misses_in_words(cause: str, records: list[StoredRecord]) -> tuple[float, list[str]]:
    """Returns what the cache misses of one cause cost, and the lines that tell of them."""
    for record in records:
        add_costs(record)
    cost = sum(record.cache_miss_usd or 0 for record in records)
    tokens = sum(record.cache_miss.tokens for record in records if record.cache_miss)
    figures = f"{tokens:,} tokens" + (f", about {dollars(cost)}" if cost else "")
    meaning, advice = MISS_ADVICE[cause]
    line = f"{counted(len(records), 'cache miss')} ({cause}): {figures}. {meaning}"
    # The advice for an unknown cause is about replicas, which a run does not have.
    return cost, [line] if cause == "unknown" else [line, f"  {advice}"]
