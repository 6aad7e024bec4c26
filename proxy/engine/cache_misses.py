"""Says why a provider's prompt cache missed, by comparing a request with its conversation's previous one.

The usage figures alone decide whether there was a miss. The cause is the first thing that differs, in the
order in which providers read a prompt. Only hashes are kept, for a conversation's last few requests.
"""

from itertools import zip_longest
from typing import NamedTuple

from fairlead.proxy.engine.summary import Place, PromptHashes
from fairlead.proxy.engine.workspace import Lru
from fairlead.proxy.records.record import CacheMiss, MissCause, RequestRecord, was_made
from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.apis.api import Usage
from fairlead.sanitizers.model.changes import SECRET

# Most models cache no less than this. A smaller shortfall is reported only if it has a cause.
_LEAST_CACHED = 1024
# Caches work in blocks of tokens, so a hit may fall this much short.
_ROUNDING = 256
_LIFETIME_SECONDS, _TIMED_LIFETIME_SECONDS = 300, 3600
# Side requests come between a conversation's own, so the newest is not always the previous one.
_RECENT = 4
_REQUEST_BYTES, _MESSAGE_BYTES, _EDIT_BYTES = 1500, 8, 100

# For what stands before the first prompt. Codex sends its tools there, as an item with no role.
_CAUSE_BY_ROLE: dict[str, MissCause] = {"system": "system", "other": "tools"}

Cause = tuple[MissCause, str | None]


class _Answered(NamedTuple):
    """What is kept of a request that the provider answered."""

    time: float
    model: str | None
    usage: Usage
    prompt: PromptHashes
    # The path of each edit of ours, by a hash of it. Masking's stand apart, as they come before the hashing.
    edits: dict[int, str]
    maskings: dict[int, str]
    # The hash of its last message, or of that of a later request which got no answer.
    reaches: int

    @property
    def weight(self) -> int:
        edits = len(self.edits) + len(self.maskings)
        return _REQUEST_BYTES + _MESSAGE_BYTES * len(self.prompt.messages) + _EDIT_BYTES * edits


def find_cache_miss(
    record: RequestRecord, prompt: PromptHashes, cache: Lru, is_counted: bool
) -> CacheMiss | None:
    """Call it once for each finished request, since it also remembers the request for the next.

    `is_counted` says whether the reply's usage has a figure for cached tokens.
    """
    if not prompt.openings:
        return None
    usage = record.usage or Usage()
    now = _Answered(record.time, record.model, usage, prompt, *_edits_of(record), prompt.messages[-1])
    keys = [("answered", record.caller, record.route, record.session, opening) for opening in prompt.openings]
    recent: list[_Answered] = cache.get(keys[0]) or cache.get(keys[-1]) or []
    previous = _previous(now, recent) if prompt.reply_start else None
    # After a request that got no answer, the provider's cache is as the previous one left it.
    newest = now if usage.input_tokens else previous and previous._replace(reaches=now.reaches)
    if newest:
        kept = [newest, *recent[: _RECENT - 1]]
        for key in keys:
            cache.put(key, kept, sum([request.weight for request in kept]) // len(keys))
    if not usage.input_tokens or not prompt.reply_start:
        return None
    # Some hosts leave the figure out on a miss. Others, such as local servers, never give it.
    has_hit = any(request.usage.cache_read_tokens for request in recent)
    if not (is_counted or has_hit or (record.dialect and APIS[record.dialect].omits_zero_counts)):
        return None
    if previous is None:
        return _unexplained(now, recent)
    earlier = min(previous.usage.input_tokens, usage.input_tokens)
    missed = earlier - usage.cache_read_tokens
    if earlier < _LEAST_CACHED or missed <= _ROUNDING:
        return None
    cause, path = _cause(previous, now, idle=now.time - max(request.time for request in recent))
    return CacheMiss(cause, path, missed) if cause != "unknown" or missed >= _LEAST_CACHED else None


def _unexplained(now: _Answered, recent: list[_Answered]) -> CacheMiss | None:
    """Judges a request whose previous one was not seen here. An older one may tell how much was cached."""
    prompt, read = now.prompt, now.usage.cache_read_tokens
    older = [request.usage.input_tokens for request in recent if request.reaches in prompt.messages]
    earlier = now.usage.input_tokens - prompt.new_tokens
    least = max(_LEAST_CACHED, prompt.new_tokens)
    if older and read <= max(older) + _ROUNDING:
        # Nothing shows that any request came in between.
        earlier, least = min(max(older), now.usage.input_tokens), _LEAST_CACHED
    return CacheMiss("unknown", None, earlier - read) if earlier - read >= least else None


def _edits_of(record: RequestRecord) -> tuple[dict[int, str], dict[int, str]]:
    edits, maskings = {}, {}
    for change in record.changes:
        if change.rule == SECRET:
            maskings[change.id] = change.path
        elif "cache-mark" not in change.rule:
            # Unlike its id, this stays the same if the agent changes what the edit took out.
            edits[hash((change.rule, change.path, change.bytes_after))] = change.path
    mode, notes = record.mode, record.notes
    return edits if was_made("", mode, notes) else {}, maskings if was_made(SECRET, mode, notes) else {}


def _previous(now: _Answered, recent: list[_Answered]) -> _Answered | None:
    """Finds the request that the newest reply answered, or an earlier try of this one."""
    messages, start = now.prompt.messages, now.prompt.reply_start
    matches = [request for request in recent if request.reaches in messages[start - 1 :]]
    if not matches:
        # Some agents rewrite the newest message once it is old.
        matches = [
            request
            for request in recent
            if len(request.prompt.messages) == start
            and request.prompt.messages[-2:-1] == messages[: start - 1][-1:]
        ]
    # A side request may hold the same messages under another prompt.
    return max(
        matches,
        key=lambda request: (len(request.prompt.messages), not _before_the_history(request, now)),
        default=None,
    )


def _cause(previous: _Answered, now: _Answered, idle: float) -> Cause:
    was = previous.prompt
    lifetime = _TIMED_LIFETIME_SECONDS if was.has_timed_mark else _LIFETIME_SECONDS
    # Only a cache that works by marks is sure to expire on time, whatever else has changed.
    if was.needs_marks and was.is_marked and idle > lifetime:
        return "idle", None
    if difference := _before_the_history(previous, now) or _in_the_history(previous, now):
        return difference
    cached = previous.usage.cache_read_tokens + previous.usage.cache_write_tokens
    is_marked = was.is_marked and now.prompt.is_marked
    if was.needs_marks and (not is_marked or 0 < cached <= now.usage.cache_read_tokens):
        return "no_marks", None
    return "idle" if idle > lifetime else "unknown", None


def _before_the_history(previous: _Answered, now: _Answered) -> Cause | None:
    was, prompt = previous.prompt, now.prompt
    if previous.model != now.model:
        return "model", "model"
    ours = [path for path in _changed(previous.edits, now.edits) if _index(path, prompt) is None]
    masked = [path for path in _changed(previous.maskings, now.maskings) if _index(path, prompt) is None]
    if path := _first_difference(was.tools, prompt.tools):
        return "fairlead" if _is_among(path, masked) else "tools", path
    if path := _first_difference(was.system, prompt.system):
        return "fairlead" if _is_among(path, masked) else "system", path
    for path in was.settings | prompt.settings:
        if was.settings.get(path) != prompt.settings.get(path):
            return "settings", path
    return ("fairlead", min(ours)) if ours else None


def _in_the_history(previous: _Answered, now: _Answered) -> Cause | None:
    old, prompt = previous.prompt.messages, now.prompt
    pairs = enumerate(zip(old, prompt.messages, strict=False))
    agents = next((index for index, (was, is_now) in pairs if was != is_now), len(old))
    # Where the agent's message differs, so do our edits of it. But a masked one differs because of us.
    candidates = [(path, agents - 1) for path in _changed(previous.edits, now.edits)]
    candidates += [(path, min(agents, len(old) - 1)) for path in _changed(previous.maskings, now.maskings)]
    ours = []
    for path, last in candidates:
        index = _index(path, prompt)
        if index is not None and index <= last:
            ours.append((index, path))
    if ours:
        return "fairlead", min(ours)[1]
    if agents == len(old):
        return None
    path = f"{prompt.history_key}.{agents}"
    if agents < len(prompt.lead):
        return _CAUSE_BY_ROLE.get(prompt.lead[agents], "history"), path
    return "history", path


def _first_difference(old: list[Place], new: list[Place]) -> str | None:
    for (old_path, was), (path, now) in zip_longest(old, new, fillvalue=("", 0)):
        if was != now:
            return path or old_path
    return None


def _changed(old: dict[int, str], new: dict[int, str]) -> list[str]:
    """Returns the paths of the edits that only one of two requests has."""
    return [old.get(key) or new.get(key, "") for key in old.keys() ^ new.keys()]


def _is_among(place: str, paths: list[str]) -> bool:
    return any(f"{path}.".startswith(f"{place}.") for path in paths)


def _index(path: str, prompt: PromptHashes) -> int | None:
    """Returns the index of the message that a path leads into, or None if it leads to another field."""
    key, index, *_ = f"{path}.".split(".")
    return int(index) if key == prompt.history_key and index.isdecimal() else None
