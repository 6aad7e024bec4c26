"""Works out the edits that put placeholders in the place of a body's secrets.

A body is cut into units: its messages, and its other fields. The first pass recognises each unit's secrets.
The second masks, in each unit, all the secrets that are known for the caller. Both are remembered by unit,
so the next request of a conversation reads only its new messages.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from fairlead.proxy.engine.pipeline import Pipeline
from fairlead.proxy.engine.splitting import FIELD_OPENING, Split, split
from fairlead.proxy.engine.workspace import Workspace
from fairlead.proxy.masking.documents import Document, JsonString, step_for
from fairlead.proxy.masking.known import MAX_SECRETS, PLACEHOLDER, Hit, Known, Secret
from fairlead.proxy.policy import SecretSources
from fairlead.sanitizers import bounds
from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.bounds import UnreadableRequest
from fairlead.sanitizers.jsonio import Splice, edited, mend_surrogates
from fairlead.sanitizers.model.changes import SECRET, Change, Original
from fairlead.sanitizers.model.notes import ABOUT_PLACEHOLDERS, about_placeholders_at

if TYPE_CHECKING:
    from fairlead.proxy.masking.finder import Finder
    from fairlead.proxy.masking.looks import Finding

# These come before the history for the model, wherever they stand in the body.
_SYSTEM_FIELDS = ("system", "instructions", "systemInstruction", "system_instruction")
# Counting requests and Code Assist nest the real request under these.
_NESTING_FIELDS = ("generateContentRequest", "request", "input", "converse")
# The note may follow a string under one of these keys, a tool's data or a file, and not a name or a type.
_PROSE_KEYS = ("", "text", "content", "output", "stdout", "stderr", "input", *_SYSTEM_FIELDS)
_NOTE = f"\n\n{ABOUT_PLACEHOLDERS}".encode()
_HISTORY_END, _BODY_END = re.compile(rb"\s*+\]"), re.compile(rb"[\s{]*+\}\s*+\Z")
# Places in a history, besides its indexes.
_BEFORE_THE_HISTORY, _NEVER = -1, -2
# In the units of `Workspace.charge`.
_SCANNED_BYTE, _SEARCHED_BYTE, _CLOSE_LOOK, _EACH_HIT = 4, 1 / 4, 3000, 300


@dataclass(slots=True)
class Masked:
    """How one body is masked. Its sets hold secrets' values."""

    # Applied to the body, they give the masked body.
    edits: list[Splice] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    # The secrets that were not known before.
    new: list[Secret] = field(default_factory=list, repr=False)
    # The secrets that stand in the body, and those of them that have to stay, as in signed reasoning.
    used: set[bytes] = field(default_factory=set, repr=False)
    staying: set[bytes] = field(default_factory=set, repr=False)
    # The new secrets that the provider got in earlier requests, before anything marked them.
    late: set[bytes] = field(default_factory=set, repr=False)
    # The new secrets that stand before the model's last reply, so that an earlier request held them.
    replayed: set[bytes] = field(default_factory=set, repr=False)
    # Texts of a placeholder's shape that the agent itself sent.
    quoted: set[bytes] = field(default_factory=set)


class _Found(msgspec.Struct, frozen=True):
    """What the first pass makes of a unit."""

    # Each comes with the index of its text.
    findings: "list[tuple[int, Finding]]"
    quoted: list[bytes]
    is_the_models: bool


class _Edited(msgspec.Struct, frozen=True):
    """What the second pass makes of a unit."""

    edits: list[Splice]
    changes: list[Change]
    used: list[bytes]
    staying: list[bytes]
    quoted: list[bytes]
    can_take_the_note: bool


class _Units(NamedTuple):
    """A history's messages, or one other field. Unit i starts at `offset + starts[i]` in the body."""

    name: str
    is_history: bool
    # Whether the model reads it as part of the conversation.
    is_said: bool
    offset: int
    starts: Sequence[int]
    ends: Sequence[int]
    digests: Sequence[int]


def mask(pipeline: Pipeline, sources: SecretSources, known: Known, key: bytes) -> Masked:
    """Is a task for `Placement.run`. `key` is that of new secrets. Raises `UnreadableRequest`."""
    body, space, history_key = pipeline.body, pipeline.space, APIS[pipeline.dialect].dialect.history_key
    try:
        try:
            return _Masker(pipeline.split(), history_key, space, sources).run(known, key)
        except (msgspec.DecodeError, UnicodeDecodeError):
            space.charge(len(body))
            # Mending moves nothing, so the edits fit the body as it came.
            mended = split(mend_surrogates(body), history_key, space)
            return _Masker(mended, history_key, space, sources).run(known, key)
    except msgspec.ValidationError:
        raise UnreadableRequest("the body is not a JSON object") from None
    except (msgspec.DecodeError, json.JSONDecodeError, UnicodeDecodeError):
        raise UnreadableRequest("the body is not valid JSON") from None
    except RecursionError:
        raise bounds.too_deep() from None


def first_secret(pipeline: Pipeline, sources: SecretSources, known: Known) -> str | None:
    """Is a task for a body of no API that Fairlead reads, JSON or not. Returns the kind of a secret in it."""
    try:
        return next((change.reason for change in mask(pipeline, sources, known, b"").changes), None)
    except UnreadableRequest:
        body, space, finder = pipeline.body, pipeline.space, _finder(sources)
    space.charge(len(body) * _SCANNED_BYTE)
    hunted = [known.hunted[spelt] for spelt, _, _ in known.search.within(body)]
    found: list[Finding | Secret] = [
        *finder.secrets_in(body, "", partial(space.charge, _CLOSE_LOOK)),
        *hunted,
    ]
    return next((secret.kind for secret in found if secret.value not in finder.allowed), None)


def _finder(sources: SecretSources) -> "Finder":
    from fairlead.proxy.masking.finder import finder_for  # It needs the `secrets` extra.

    return finder_for(sources)


class _Masker:
    def __init__(self, source: Split, history_key: str, space: Workspace, sources: SecretSources) -> None:
        self._body, self._space, self._finder = memoryview(source.data), space, _finder(sources)
        self._salt = space.hash(b"secrets", sources.version)
        self._groups = sorted(_units_in(source, history_key, space), key=lambda units: units.is_history)

    def run(self, known: Known, key: bytes) -> Masked:
        masked = Masked()
        replied_before: dict[bytes, int] = {}
        last_reply, is_told = _NEVER, False
        try:
            results = self._second_pass(known)
        except _NewSecret:
            masked.new, replied_before, last_reply = self._first_pass(known, key)
            known = known.plus(masked.new)
            results = self._second_pass(known, is_complete=True)
        for units, index, result in results:
            self._space.charge((1 + len(result.edits)) * _EACH_HIT / 10)
            if result.can_take_the_note and not is_told:
                with_note = partial(self._edit, known, True, units, index, with_note=True)
                noted = self._space.memo(("note", units.digests[index], self._salt, known.version), with_note)
                result, is_told = noted or result, True
            at = units.offset + units.starts[index]
            masked.edits += [(at + start, at + end, new) for start, end, new in result.edits]
            masked.changes += result.changes
            masked.used.update(result.used)
            masked.staying.update(result.staying)
            masked.quoted.update(result.quoted)
            place = index if units.is_history else _BEFORE_THE_HISTORY
            for value in replied_before.keys() & result.used:
                if place <= replied_before[value]:
                    masked.late.add(value)
                if place <= last_reply:
                    masked.replayed.add(value)
        masked.edits.sort()
        return masked

    def _first_pass(self, known: Known, key: bytes) -> tuple[list[Secret], dict[bytes, int], int]:
        """Returns the new secrets, the model's last message before each was marked, and its very last."""
        new: dict[bytes, Secret] = {}
        composed: set[bytes] = set()
        replied_before: dict[bytes, int] = {}
        last_reply = _NEVER
        for units in self._groups:
            everything = self._space.memo_all(self._salt, units.digests, partial(self._find, units))
            for index, found in enumerate(everything):
                last_reply = index if found.is_the_models and units.is_history else last_reply
                for _, (value, kind, name, word_at) in found.findings:
                    self._space.charge(_EACH_HIT)
                    if old := new.get(value) or known.secrets.get(value):
                        is_word = old.is_word and word_at is not None
                        if is_word != old.is_word or (name and not old.name and value in new):
                            new[value] = Secret(value, old.kind, old.name or name, is_word, old.key)
                    elif value in composed or (found.is_the_models and self._holds(value, known, new)):
                        # The model wrote "user:PLACEHOLDER". To mask the whole would change what it said.
                        composed.add(value)
                    else:
                        new[value] = Secret(value, kind, name, word_at is not None, key)
                        replied_before[value] = last_reply
                bounds.check_count(len(new), MAX_SECRETS, "different secrets")
        return list(new.values()), replied_before, last_reply

    def _holds(self, value: bytes, known: Known, new: dict[bytes, Secret]) -> bool:
        self._space.charge(len(new) * _EACH_HIT / 10)
        hunted = (secret.value for secret in new.values() if not secret.is_word)
        return bool(known.search.within(value)) or any(map(value.__contains__, hunted))

    def _second_pass(self, known: Known, is_complete: bool = False) -> list[tuple[_Units, int, _Edited]]:
        """Raises `_NewSecret` on meeting a secret that is not known, unless the first pass has run."""
        salt, results = self._space.hash(known.version, self._salt), []
        for units in self._groups:
            edits = self._space.memo_all(salt, units.digests, partial(self._edit, known, is_complete, units))
            results += [(units, index, result) for index, result in enumerate(edits) if result]
        return results

    def _find(self, units: _Units, index: int) -> _Found:
        document, texts = self._read(units, index)
        findings, quoted = list[tuple[int, "Finding"]](), list[bytes]()
        for number, text in enumerate(texts):
            if text.zone == "api" and self._finder.passes_over(text.data):
                continue
            findings += [(number, finding) for finding in self._secrets_in(text)]
            if text.zone != "thought":
                quoted += PLACEHOLDER.findall(text.data)
        return _Found(findings, quoted, document.is_the_models)

    def _secrets_in(self, text: JsonString) -> "list[Finding]":
        """Remembers by text, since a message whose cache mark has moved has no new one."""
        key = text.key if text.zone == "data" else ""
        scan = partial(self._finder.secrets_in, text.data, key, partial(self._space.charge, _CLOSE_LOOK))
        return self._space.memo(
            (self._space.hash(text.data, self._salt), key), scan, len(text.data) * _SCANNED_BYTE + _CLOSE_LOOK
        )

    def _edit(
        self, known: Known, is_complete: bool, units: _Units, index: int, with_note: bool = False
    ) -> _Edited | None:
        found = self._space.memo(units.digests[index] ^ self._salt, partial(self._find, units, index))
        words: dict[int, list[Hit]] = {}
        for number, (value, _, _, word_at) in found.findings:
            secret = known.secrets.get(value)
            if not is_complete and (not secret or (secret.is_word and word_at is None)):
                raise _NewSecret
            if secret and secret.is_word and word_at is not None:
                words.setdefault(number, []).append((value, word_at, word_at + len(value)))
        raw = self._raw(units, index)
        self._space.charge(len(raw) * _SEARCHED_BYTE)
        if not words and not found.quoted and not known.may_be_in(bytes(raw)):
            return None

        document, texts = self._read(units, index)
        edits, changes, used = list[Splice](), dict[tuple[str, bytes], Change](), list[bytes]()
        can_take_the_note = False
        for number, text in enumerate(texts):
            if text.zone == "key":
                continue
            wanted: list[Splice] = []
            marked = words.get(number, []) + known.words_in(text.data)
            for spelt, start, end in self._hits(known, text.data, marked):
                secret = known.hunted.get(spelt) or known.secrets[spelt]
                shown = secret.placeholders[spelt]
                wanted.append((start, end, shown))
                used.append(secret.value)
                if (text.path, spelt) not in changes:
                    changes[text.path, spelt] = Original((), len(spelt), None).change(
                        SECRET, "repaired", False, text.path, secret.kind, len(shown), shown.decode()
                    )
            is_prose = text.key in _PROSE_KEYS or text.zone == "data" or text.file
            if wanted and is_prose and units.is_said and not found.is_the_models and not can_take_the_note:
                can_take_the_note = True
                if with_note:
                    wanted.append((len(text.data), len(text.data), _NOTE))
                    changes[text.path, b""] = about_placeholders_at(text.path)
            edits += text.edits(wanted)
        left = self._hits(known, edited(document.raw, edits), [])
        staying = [known.hunted[spelt].value for spelt, _, _ in left]
        if not (edits or staying or found.quoted):
            return None
        return _Edited(
            edits, list(changes.values()), used + staying, staying, found.quoted, can_take_the_note
        )

    def _hits(self, known: Known, text: bytes, words: list[Hit]) -> Iterator[Hit]:
        """Yields the hunted secrets in a text and its marked words, in order and with no overlap."""
        allowed = self._finder.allowed
        hits = [hit for hit in known.search.within(text) if known.hunted[hit[0]].value not in allowed]
        hits += [hit for hit in words if hit[0] not in allowed]
        self._space.charge(len(hits) * _EACH_HIT)
        position = 0
        for hit in sorted(hits, key=lambda hit: (hit[1], -hit[2])):
            if hit[1] >= position:
                position = hit[2]
                yield hit

    def _raw(self, units: _Units, index: int) -> memoryview:
        return self._body[units.offset :][units.starts[index] : units.ends[index]]

    def _read(self, units: _Units, index: int) -> tuple[Document, list[JsonString]]:
        raw, step = self._raw(units, index), step_for(units.name)
        self._space.charge(len(raw) + _CLOSE_LOOK)
        document = Document(bytes(raw))
        texts = document.texts(f"{step}.{index}") if units.is_history else document.texts(step, units.name)
        return document, texts


class _NewSecret(Exception):
    """A unit holds a secret that is not known yet, so the request needs the first pass."""


def _units_in(
    source: Split, history_key: str, space: Workspace, offset: int = 0, depth: int = 0
) -> Iterator[_Units]:
    """Yields an object's units in order. `offset` is where it stands in the request."""
    body = source.data
    bounds.check_count(len(source.fields), bounds.MAX_FIELDS, "top-level fields")
    for name, start, end in _fields_of(source, history_key):
        if name == history_key and source.has_history:
            yield _Units(name, True, True, offset + start, source.starts, source.ends, source.digests)
        elif name in _NESTING_FIELDS and body.startswith(b"{", start) and depth < 2:
            inner = split(body[start:end], history_key, space)
            yield from _units_in(inner, history_key, space, offset + start, depth + 1)
        elif body[start] in b'"[{':
            digest = space.hash(memoryview(body)[start:end], space.hash(name.encode()))
            yield _Units(
                name, False, name in (history_key, *_SYSTEM_FIELDS), offset, [start], [end], [digest]
            )


def _fields_of(source: Split, history_key: str) -> Iterator[tuple[str, int, int]]:
    """Yields each field with the span of its value. Every byte is accounted for, so none passes unscanned."""
    body, position, twice = source.data, 0, UnreadableRequest("the body has one of its fields twice")
    for name, raw in source.fields.items():
        if not (key := FIELD_OPENING.match(body, position)):
            raise twice
        start = key.end()
        if name == history_key and source.has_history:
            closing = _HISTORY_END.match(body, start + (source.ends[-1] if source.ends else 1))
            if not closing or (
                start != source.offset and not body.startswith(source.array[: closing.end() - start], start)
            ):
                raise twice
            position = closing.end()
        elif body.startswith(raw, start):
            position = start + len(raw)
        else:
            raise twice
        yield name, start, position
    if not _BODY_END.match(body, position):
        raise twice
