"""What Fairlead reads from a reply's events: its usage, and an error before or after its output."""

import json
import re
from collections.abc import Collection
from functools import cached_property

from fairlead.proxy.records.record import RequestRecord
from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.apis.anthropic import uncounted_steps
from fairlead.sanitizers.apis.api import Usage, total
from fairlead.sanitizers.framing import Event, Framer, Observer, event_name
from fairlead.sanitizers.jsonio import Object, encode, object_at, text_at

# Inside a string the quotes are escaped, so the model's own words never match.
_USAGE = re.compile(rb'"usage(?:Metadata)?"\s*:\s*(?=\{)')
# Titan's embeddings and Ollama's own API have counts, and no usage object.
_USAGE_OR_COUNT = re.compile(_USAGE.pattern + rb'|"(inputTextTokenCount|(?:prompt_)?eval_count)"\s*:\s*')
# Paths that carry no history, but are billed. A stored reply that is fetched again has figures too.
_BILLED = re.compile(r"(?i)(/embeddings|/completions|embedContents?|/api/(embed|generate|chat))/?$")
_MODEL = re.compile(rb'"model"\s*:\s*"([\w.:/@+-]{1,200})"')
_CODE = re.compile(r"[\w.-]{1,60}", re.ASCII)
_FAILURES = ("error", "response.failed")
_decode_at = json.JSONDecoder().raw_decode


def is_billed(record: RequestRecord) -> bool:
    return bool(record.dialect or (record.method == "POST" and _BILLED.search(record.path)))


class UsageObserver(Observer):
    """Keeps the first event with figures, which counts the input, and the last two, which have totals."""

    def __init__(self) -> None:
        self._events: list[bytes] = []

    def wants(self, data: bytes) -> bool:
        return _pattern_for(data).search(data) is not None

    def see(self, event: Event) -> list[Event]:
        if self.wants(event.data):
            self._events.append(event.data)
            del self._events[1:-2]
        return [event]

    @cached_property
    def _figures(self) -> Object:
        """The figures of the whole reply, once it has ended."""
        figures: Object = {}
        for data in self._events:
            found = _figures_in(data)
            if uncounted_steps(found) and found.get("input_tokens") is not None:
                # A stream that compacts opens with the compaction's figures, which this list repeats.
                figures = {}
            figures |= {name: value for name, value in found.items() if value or name not in figures}
        return figures

    def usage(self) -> Usage | None:
        return _read_usage(self._figures)

    def counts_cache(self) -> bool:
        """Says whether the figures count cached tokens at all, if only as none."""
        return "cache" in str(self._figures).lower()

    def model(self) -> str | None:
        """Returns the model that the reply names beside its figures."""
        named = _MODEL.search(b"".join(self._events))
        return named[1].decode() if named else None


def _pattern_for(data: bytes) -> re.Pattern[bytes]:
    """The pattern with the counts is many times slower, since it stops at every quote."""
    return _USAGE_OR_COUNT if b"eval_count" in data or b"inputTextTokenCount" in data else _USAGE


def _figures_in(data: bytes) -> Object:
    """Returns an event's last usage object. A tool's arguments may have an earlier key of that name."""
    figures: Object = {}
    text, position, pattern = data.decode("latin-1"), 0, _pattern_for(data)
    while key := pattern.search(data, position):
        try:
            value, position = _decode_at(text, key.end())
        except (ValueError, RecursionError):
            break
        if key.lastindex:
            figures[key[1].decode()] = value
        elif _read_usage(value) or not figures:
            figures = value
    return figures


def _read_usage(figures: Object) -> Usage | None:
    for api in APIS.values():
        if usage := api.read_usage(figures):
            return usage
    # Voyage's and Jina's embeddings give only a total.
    input_names = ("inputTextTokenCount", "prompt_eval_count", "total_tokens")
    if figures.keys() & {*input_names, "eval_count"}:
        return Usage(total(figures, *input_names), total(figures, "eval_count"))
    return None


def error_in(event: Event) -> Object | None:
    """Returns the error that an event holds, in whichever shape its server gives one."""
    payload = event.decoded() or {}
    kind = text_at(payload, "type") or event.name
    if kind == "response.failed":
        # The event repeats the request's instructions and tools, which could pass for an error's words.
        return {"error": object_at(object_at(payload, "response"), "error")}
    if event.is_error and event.name not in ("", "error"):
        return {"__type": event.name, **payload}
    if event.is_error:
        return payload or {"message": event.data.decode(errors="replace")}
    if "error" in (kind, payload.get("object")) or payload.get("error"):
        return payload
    if kind or payload.keys() & {"role", "done"} or payload.get("choices"):
        return None
    # A chunk with no output may name its error in other ways: `error_message`, `detail`, `base_resp`.
    has_error_key = any(key.lower().startswith("err") and value for key, value in payload.items())
    has_message = text_at(payload, "message", "detail", "msg") and "usage" not in payload
    has_status = object_at(payload, "base_resp").get("status_code")
    return payload if has_error_key or has_message or has_status else None


class ErrorObserver(Observer):
    """Finds the error with which a provider gave up on a reply that it had begun with a 200."""

    # The error's code or type, and never its message, which may quote the request.
    code: str | None = None

    def wants(self, data: bytes) -> bool:
        return b"error" in data or b"response.failed" in data

    def see(self, event: Event) -> list[Event]:
        if event.is_error or event.name in _FAILURES or self.wants(event.data):
            found = error_in(event)
            if found is not None:
                code = text_at(
                    object_at(found, "error") or found, "__type", "code", "status", "type", "error_type"
                )
                self.code = code if _CODE.fullmatch(code) else event.name or "error"
        return [event]


class Opening(Observer):
    """Reads the start of a 200 stream, to tell whether it brings output or a refusal."""

    def __init__(self, prelude: Collection[str], content_type: str) -> None:
        # The error's JSON, if the stream turned out to be a refusal.
        self.error: bytes | None = None
        self._prelude, self._is_settled = prelude, False
        self._framer = Framer(content_type, [self])

    def see(self, event: Event) -> list[Event]:
        if not self._is_settled and (event.data.strip() or event.is_error):
            found = error_in(event)
            self.error = None if found is None else encode(found)
            kind = text_at(event.decoded(), "type") or event.name
            self._is_settled = found is not None or kind not in self._prelude
        return [event]

    def feed(self, data: bytes) -> bool:
        """Takes the next bytes, and returns whether it is known how the stream begins."""
        self._framer.feed(data)
        # Output is let through on its event's name alone, without waiting for the rest of the event.
        return self._is_settled or event_name(self._framer.pending) not in ("", *self._prelude, *_FAILURES)

    def finish(self) -> None:
        """Reads the last event of a stream that has ended without a blank line."""
        self._framer.end()
