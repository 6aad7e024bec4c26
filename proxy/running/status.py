"""Picks the conversation that a status line is about, and says what it has lost."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from fairlead.proxy.audit.stored import StoredRecord
from fairlead.proxy.audit.wording import counted, masking_in_words, note_in_words, short
from fairlead.proxy.config.foreign import dig
from fairlead.proxy.records.record import TOOLS_LEFT_OUT, WARNINGS

# What a rule edits, by a word in its name.
_NOUNS = {
    "output|result": "output",
    "attachment": "attachment",
    "image|gif|text-only": "image",
    "pdf": "PDF",
    "input|arguments": "tool input",
    "reasoning|thinking|signature": "reasoning block",
    "drop-steps": "tool sequence",
    "refused-tool|tool-count": "tool",
    "refused-block": "refused part",
    "schema|keyword|tool-options": "tool list",
    "drop-turns": "turn",
}
_INPUT_KEYS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


@dataclass(frozen=True, slots=True)
class Asker:
    """What an agent has told its status line."""

    session: str = ""
    model: str = ""
    # The provider's count for the last request of the main conversation.
    input_tokens: int = 0

    @classmethod
    def from_claude_code(cls, told: Any) -> "Asker":
        usage = dig(told, "context_window", "current_usage")
        tokens = sum(count for key in _INPUT_KEYS if isinstance(count := dig(usage, key), int))
        # A suffix such as "[1m]" does not go to the provider.
        model = str(dig(told, "model", "id") or "").partition("[")[0]
        return cls(str(dig(told, "session_id") or ""), model, tokens)


def current_request(records: Sequence[StoredRecord], asker: Asker) -> StoredRecord | None:
    """The newest accepted request of the asker's conversation. `records` has the newest first.

    A session also holds subagents and side requests, which the count and the model tell from the main one.
    """
    accepted = [record for record in records if record.accepted and asker.session in ("", record.session)]
    same_count = [
        record
        for record in accepted
        if record.usage and record.usage.input_tokens == (asker.input_tokens or -1)
    ]
    likeliest = same_count or [record for record in accepted if record.model == asker.model] or accepted
    return next((record for record in accepted if record.conversation == likeliest[0].conversation), None)


def facts_of(record: StoredRecord | None, records: Sequence[StoredRecord] = ()) -> dict[str, Any]:
    """What `status --json` prints. In report mode nothing was really lost.

    What became of secrets is told of all the `records` of the same session, subagents included.
    """
    if record is None:
        return {"conversation": None, "lost": 0, "line": ""}
    lost = 0 if record.reported else record.lossy_count
    ladder = record.ladder if lost else None
    whose = attrgetter("caller", "conversation") if record.session is None else attrgetter("session")
    notes = [note for other in records if whose(other) == whose(record) for note in other.notes]
    facts = [*(_losses(record) if lost else ()), *masking_in_words(record.secrets_masked, notes)]
    facts += [note_in_words(note) for note in record.notes if note.startswith(WARNINGS)]
    return {name: getattr(record, name) for name in ("conversation", "request_id", "time", "model")} | {
        "tokens_before": ladder and ladder.tokens_before,
        "tokens_after": ladder and ladder.tokens_after,
        "lost": lost,
        "rules": record.rules,
        "secrets_masked": record.secrets_masked,
        "line": "fairlead: " + ", ".join(facts) if facts else "",
    }


def _losses(record: StoredRecord) -> list[str]:
    ladder = record.ladder
    facts = [f"{short(ladder.tokens_before)} → {short(ladder.tokens_after)} tokens"] if ladder else []
    losses = Counter[tuple[str, str]]()
    for edit, count in record.losses.items():
        rule, _, action = edit.partition(":")
        noun = next((noun for words, noun in _NOUNS.items() if re.search(words, rule)), None)
        if action == "repaired":
            action = {"image": "scaled down or converted", "PDF": "reduced"}.get(noun or "", "rewritten")
        losses[(noun, action) if noun else ("part", f"{action} by {rule}")] += count
    if any(note.startswith(TOOLS_LEFT_OUT) for note in record.notes):
        del losses["tool", "dropped"]  # The note names them.
    facts += [f"{counted(count, noun)} {verb}" for (noun, verb), count in losses.most_common()]
    return facts if record.losses else [*facts, counted(record.lossy_count, "lossy change")]
