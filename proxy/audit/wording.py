"""How the pages and the commands put things: rules, notes, cache misses and amounts, and tables as CSV."""

import codecs
import csv
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any, NamedTuple

from fairlead.proxy.audit.stored import StoredRecord
from fairlead.proxy.records.readable import printable
from fairlead.proxy.records.record import (
    API_NOT_SERVED,
    EDIT_REFUSED,
    SECRET_GIVEN,
    SECRET_SENT,
    SECRETS_NOT_LOADED,
    SECRETS_NOT_MASKED,
    UNKNOWN_PLACEHOLDER,
    WOULD_NOT_FIT,
    was_made,
)
from fairlead.sanitizers.model.changes import SECRET


class MissAdvice(NamedTuple):
    meaning: str
    advice: str


MISS_ADVICE = {
    "tools": MissAdvice(
        "The list of tools changed.",
        "Keep the same tools in the same order, and connect MCP servers before the session starts.",
    ),
    "system": MissAdvice(
        "The system prompt changed.",
        "Move whatever varies, such as the time, from the system prompt to the newest message.",
    ),
    "history": MissAdvice(
        "The agent changed an earlier message.",
        "Only add to the history, or let the agent prune it seldom and in large steps.",
    ),
    "model": MissAdvice(
        "The model changed.", "Each model has its own cache, so switch models between sessions."
    ),
    "settings": MissAdvice(
        "A setting of the request changed.",
        "Keep the thinking, effort and tool choice the same within a session.",
    ),
    "fairlead": MissAdvice(
        "Fairlead cut, repaired or masked something that was already cached.",
        "If cuts are frequent, raise budget_tokens, or let the agent compact sooner.",
    ),
    "idle": MissAdvice(
        "The cache expired during a pause.",
        "Ask the provider for a longer cache lifetime, or start a new session after a long break.",
    ),
    "no_marks": MissAdvice(
        "The request had no cache marks.",
        "Turn on prompt caching in the agent: this provider caches only what is marked.",
    ),
    "unknown": MissAdvice(
        "No difference was found, or this process had not seen the previous request.",
        "If it is frequent, send each session to one replica, and to one backend of the provider.",
    ),
}

_MEANINGS = {
    "strip-compaction": "Removes a compaction entry in another provider's form, which this one cannot read.",
    "clear-outputs": "Replaces the text of an old tool result with a placeholder, to fit the budget.",
    "clear-attachments": "Replaces an old image, document or unknown block with a placeholder.",
    "trim-inputs": "Cuts the middle out of the longest strings in a long tool input, to fit the budget.",
    "drop-steps": "Drops an old turn's calls and results, and keeps its prompt and final reply.",
    "drop-turns": "Drops old turns to fit the budget, and leaves a note of what they held.",
    "trim-outputs": "Keeps the head and the tail of a new tool output that cannot fit whole.",
    "trim-transcript": "Keeps the head and the tail of a history that an agent pasted into one prompt.",
    "void-reasoning": "Removes reasoning whose signature an earlier cut has made invalid.",
    "restore-output": "Gives a result the text of the earlier one that it points at, once that is gone.",
    "secret": "Puts a placeholder where a secret stood. The secret itself is stored only sealed.",
    "secret-note": "Tells the model, beside the first placeholder, that it stands for a real value.",
}
NOT_SCANNED = "Masking is off, so nothing is scanned for secrets."
_WORDS = {
    SECRETS_NOT_MASKED: "Its secrets were only reported, so the provider got them",
    WOULD_NOT_FIT: "Enforcing would have refused it, since it cannot be shrunk to its budget",
    API_NOT_SERVED: "The upstream does not serve this API, and Fairlead does not translate",
    "not_scanned": NOT_SCANNED,
    SECRETS_NOT_LOADED: "The store did not answer, so only the secrets in memory were known",
    SECRET_SENT: "The provider got this secret before it was recognised, or where it cannot be masked",
    SECRET_GIVEN: "A call was given a real value",
    UNKNOWN_PLACEHOLDER: "The reply held a placeholder of no known secret",
    EDIT_REFUSED: "The provider refused Fairlead's version, and took the agent's own",
    "tools_left_out": "Tools left out",
    "over_window": "Over the window",
    "usage_below_estimate": "The server may have cut the prompt, for it counted",
    "empty_reply": "The reply was empty",
    "upstream_cut": "The provider broke off its reply",
    "upstream_silent": "The provider fell silent in its reply",
    "upstream_undecodable": "The reply could not be searched for secrets, so it was broken off",
}
# Why Fairlead answered a request itself. The code stays in view, since the manual lists errors by it.
_CAUSES = {
    "key_required key_unknown key_expired key_revoked key_in_path": "it had no usable key",
    "token_expired token_invalid identity_invalid": "single sign-on did not vouch for its caller",
    "group_forbidden route_forbidden model_forbidden path_forbidden": "its caller may not make that call",
    "caller_blocked": "its caller is blocked",
    "cross_site": "another site's page sent it",
    "rate_limit_exceeded": "its caller or its team was at a limit",
    "keys_unavailable issuer_unavailable": "its caller could not be checked at the time",
    "reply_stopped": "the reply held a placeholder that could not be restored",
    "window_too_small": "the model's window cannot hold its system prompt, tools and newest prompt",
    "cannot_mask": "it could not be masked",
    "context_length_exceeded request_too_large": "it was too large, and could not be shrunk enough",
    "bad_path broken_request bad_handshake slow_request": "it did not arrive as a sound request",
    "no_upstream no_route wrong_provider loop": "it had no provider to go to",
    "use_http": "it asked for a WebSocket",
    "upstream_unreachable": "the provider could not be reached",
    "over_capacity aws_credentials internal_error": "something failed on Fairlead's side",
}
_WORDS |= {
    code: f"Fairlead answered with an error of its own, because {cause} ({code})"
    for codes, cause in _CAUSES.items()
    for code in codes.split()
}


def rule_meanings() -> dict[str, str]:
    """Returns what each name that a change can bear means: the rules, the ladder's rungs, and masking."""
    from fairlead.sanitizers.rules import reference

    return _MEANINGS | {entry.name: entry.summary for entry in reference.entries()}


def note_in_words(note: str) -> str:
    """A note that is not a known code is returned as it is."""
    code, colon, rest = note.partition(":")
    return _WORDS.get(code, code) + colon + rest


def masking_in_words(masked: int, notes: Iterable[str]) -> list[str]:
    """Says how many secrets were masked, and what some requests' notes tell of secrets."""
    told = defaultdict(list)
    for code, _, rest in (note.partition(": ") for note in notes):
        told[code].append(rest)
    facts = [f"{counted(masked, 'secret')} masked"] if masked else []
    for code, words in ((SECRET_GIVEN, "real values given"), (SECRET_SENT, "the provider has")):
        if names := list(dict.fromkeys(told[code])):
            more = f" and {len(names) - 5} more" if names[5:] else ""
            facts.append(f"{words}: {', '.join(names[:5])}{more}")
    if stopped := len(told[UNKNOWN_PLACEHOLDER]):
        facts.append(f"{stopped} {'reply' if stopped == 1 else 'replies'} stopped for an unknown placeholder")
    return facts


def how_forwarded(record: StoredRecord) -> str:
    """Says what became of a request in `report` mode, which does not govern masking."""
    was_masked = SECRET in record.rules and was_made(SECRET, record.mode, record.notes)
    return "forwarded with only its secrets masked" if was_masked else "forwarded as it came"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def dollars(amount: float | None) -> str:
    """Small amounts keep more digits, so that they do not pass for nothing."""
    if amount is None:
        return "no price"
    digits = 4 if 0 < abs(amount) < 0.01 else 2
    return f"{'-' if amount < 0 else ''}${abs(amount):,.{digits}f}"


def short(count: float) -> str:
    for unit in ("", "k", "M", "B"):
        if count < 999.5:
            return f"{count:.3g}{unit}"
        count /= 1000
    return f"{count:,.0f}T"


# Where a formula could start. Some spreadsheets split at semicolons, and some take the full-width signs.
_FORMULA = re.compile(r"""(?:^|(?<=;))(?=[\s"]*[-=+@＝＋－＠])""")


def write_csv(file: IO[bytes], columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """A client's text stays text in a spreadsheet."""
    writer = csv.writer(codecs.getwriter("utf-8")(file))
    writer.writerow(columns)
    writer.writerows([_cell(row.get(name)) for name in columns] for row in rows)


def _cell(value: Any) -> Any:
    return _FORMULA.sub("'", printable(value)) if isinstance(value, str) else value
