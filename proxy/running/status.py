"""Picks the conversation that a status line is about, and says what it has lost."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fairlead.proxy.audit.entries import Record
from fairlead.proxy.config.foreign import dig

# What each of the ladder's rules is called, in the order in which the line names them.
_LOSSES = {
    "clear-outputs": "output{s} cleared",
    "trim-outputs": "output{s} trimmed",
    "clear-attachments": "attachment{s} cleared",
    "drop-turns": "turn{s} or step{s} dropped",
}
_INPUT_KEYS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_COUNTING = re.compile(r"(count[-_]?tokens|input_tokens)$", re.IGNORECASE)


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


def current_request(records: Sequence[Record], asker: Asker) -> Record | None:
    """The newest accepted request of the asker's conversation. `records` has the newest first.

    A session also holds subagents and side requests, which the count and the model tell from the main one.
    """
    accepted = [
        each for each in records if 0 < (each["status"] or 0) < 400 and not _COUNTING.search(each["path"])
    ]
    if asker.session:
        # A record from before sessions were recorded may belong to any.
        accepted = [each for each in accepted if each.get("session", asker.session) == asker.session]
    counted = [each for each in accepted if dig(each, "usage", "input_tokens") == (asker.input_tokens or -1)]
    likeliest = counted or [each for each in accepted if each["model"] == asker.model] or accepted
    return next((each for each in accepted if each["conversation"] == likeliest[0]["conversation"]), None)


def facts_of(record: Record | None) -> dict[str, Any]:
    """What `status --json` prints. In report mode nothing was really lost."""
    if record is None:
        return {"conversation": None, "lost": 0, "line": ""}
    lost = record["lossy_count"] if record["mode"] != "report" else 0
    ladder = record["ladder"] if lost else None
    named = ("conversation", "request_id", "time", "model")
    return {name: record[name] for name in named} | {
        "tokens_before": ladder["tokens_before"] if ladder else None,
        "tokens_after": ladder["tokens_after"] if ladder else None,
        "lost": lost,
        "rules": record["rules"],
        "line": _line(ladder, lost, record["rules"]) if lost else "",
    }


def _line(ladder: dict[str, Any] | None, lost: int, rules: dict[str, int]) -> str:
    facts = [f"{_short(ladder['tokens_before'])} → {_short(ladder['tokens_after'])} tokens"] if ladder else []
    counts = {words: rules[rule] for rule, words in _LOSSES.items() if rule in rules}
    if (others := lost - sum(counts.values())) > 0:
        counts["other " * bool(counts) + "part{s} altered"] = others
    facts += [f"{count} {words.format(s='s' * (count != 1))}" for words, count in counts.items()]
    return "fairlead: " + ", ".join(facts)


def _short(tokens: int) -> str:
    if tokens >= 999_500:
        return f"{tokens / 1e6:.2f}M"
    return str(tokens) if tokens < 1000 else f"{tokens / 1000:.{1 if tokens < 9950 else 0}f}k"
