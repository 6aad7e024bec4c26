"""Turns a body into the same body with placeholders, before the pipeline reads it.

The first pass finds each message's secrets. The second finds where any of the request's secrets stands in
each message. Both are cached by message, and the cache holds places and placeholders, never a secret.
"""

import json
import re
from dataclasses import dataclass, field
from functools import cached_property, partial

import msgspec

from fairlead.proxy.engine.pipeline import Pipeline
from fairlead.proxy.engine.splitting import Split, split
from fairlead.proxy.engine.units import Result, Units, units_in
from fairlead.proxy.engine.workspace import NOTHING, Workspace
from fairlead.proxy.masking.finder import Finder, Search, finder_for
from fairlead.proxy.masking.withholding import Withholder
from fairlead.proxy.policy import SecretSources
from fairlead.sanitizers import bounds
from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.bounds import UnreadableRequest
from fairlead.sanitizers.masking.placeholders import RULE, placeholder
from fairlead.sanitizers.masking.texts import (
    Document,
    Edit,
    Place,
    Text,
    edited,
    giveaway,
    may_hide,
    spellings,
    values_at,
)
from fairlead.sanitizers.model.changes import Change, Original
from fairlead.sanitizers.surrogates import mend_surrogates

MAX_SECRETS = 10_000

_ANY_HISTORY = re.compile(rb'"(?:messages|contents|input|items)"\s*+:\s*+\[\s*+\{')
_AN_OBJECT = re.compile(rb"\s*+\{")
# In the units of `Workspace.spend`.
_SCANNED_BYTE, _SEARCHED_BYTE, _NEW_UNIT, _EACH_SECRET = 2, 1 / 4, 3000, 300
_PLACE_BYTES = 600
_KEPT_OPEN, _KEPT_OPEN_BYTES = 32, 128 << 10


@dataclass(frozen=True, slots=True)
class Masking:
    """How one request is masked."""

    # Applied to the body, they give the masked body.
    edits: list[tuple[int, int, bytes]] = field(default_factory=list)
    changes: tuple[Change, ...] = ()
    # By placeholder.
    secrets: dict[bytes, bytes] = field(default_factory=dict, repr=False)
    # Whether a secret also stands where it has to stay, as in signed reasoning or an MCP server's token.
    leaves_some: bool = False

    def withholder(self, body: bytes, is_applied: bool) -> Withholder | None:
        """None if the body that goes on holds none of the secrets, so that no record can."""
        if is_applied:
            return Withholder(self.secrets, ()) if self.leaves_some else None
        return (
            Withholder(self.secrets, ((body[start:end], new) for start, end, new in self.edits))
            if self.edits
            else None
        )


class _Found(Result, frozen=True):
    """The secrets that were recognised in one unit."""

    places: tuple[Place, ...]
    kinds: tuple[str, ...]
    is_the_models: bool

    @property
    def weight(self) -> int:
        return _PLACE_BYTES * len(self.places)


class _Masked(Result, frozen=True):
    """What becomes of one unit, given all the request's secrets."""

    edits: tuple[Edit, ...]
    changes: tuple[Change, ...]
    leaves_some: bool

    @property
    def weight(self) -> int:
        return sum([_PLACE_BYTES + len(edit.new) for edit in self.edits])


class _Secrets:
    """All the secrets of one request."""

    def __init__(self, kinds: dict[bytes, str], key: bytes) -> None:
        self.kinds, self.search = kinds, Search(kinds)
        self.placeholders = {value: placeholder(value, kind, key) for value, kind in kinds.items()}

    def may_be_in(self, raw: bytes) -> bool:
        """It decodes nothing, so that one more secret does not cost a reading of the whole history."""
        return not self._giveaways or may_hide(raw) or bool(self._giveaways.within(raw))

    @cached_property
    def _giveaways(self) -> Search | None:
        parts = set(map(giveaway, self.kinds))
        return Search(parts) if all(parts) else None


def mask(pipeline: Pipeline, sources: SecretSources, key: bytes) -> Masking:
    """A task for `Placement.run`. Raises `UnreadableRequest`."""
    body, space, history_key = pipeline.body, pipeline.space, APIS[pipeline.dialect].dialect.history_key
    try:
        try:
            return _Masker(pipeline.split(), history_key, space).run(sources, key)
        except (msgspec.DecodeError, UnicodeDecodeError):
            space.spend(len(body))
            # Mending moves nothing, so the edits fit the body as it came.
            mended = split(mend_surrogates(body), history_key, space)
            return _Masker(mended, history_key, space).run(sources, key)
    except msgspec.ValidationError:
        raise UnreadableRequest("the body is not a JSON object") from None
    except (msgspec.DecodeError, json.JSONDecodeError, UnicodeDecodeError):
        raise UnreadableRequest("the body is not valid JSON") from None
    except RecursionError:
        raise bounds.too_deep() from None


def holds_a_prompts_secret(pipeline: Pipeline, sources: SecretSources) -> bool:
    """A task for a body on a path of no API that we read. Raises `UnreadableRequest` if it has a history."""
    pipeline.space.spend(len(pipeline.body) / 2)
    if _ANY_HISTORY.search(pipeline.body):
        raise UnreadableRequest("it holds a conversation, on a path that Fairlead does not read")
    return bool(_AN_OBJECT.match(pipeline.body) and mask(pipeline, sources, b"").edits)


class _Masker:
    def __init__(self, source: Split, history_key: str, space: Workspace) -> None:
        self._body, self._space = memoryview(source.data), space
        self._units = list(units_in(source, history_key, space))
        self._opened: dict[int, tuple[Document, list[Text]]] = {}

    def run(self, sources: SecretSources, key: bytes) -> Masking:
        if not (kinds := self._secrets(sources)):
            return Masking()
        known = _Secrets(kinds, key)
        secrets = {name: value for value, name in known.placeholders.items()}
        salt = self._space.hash(b"".join(sorted(secrets)), salt=-2)
        work = partial(self._mask, known)
        edits, changes, leaves_some = list[tuple[int, int, bytes]](), list[Change](), False
        for units in self._units:
            for index, masked in units.results(work, salt, self._space):
                self._space.spend((1 + len(masked.edits)) * _EACH_SECRET / 10)
                at = units.offset + units.starts[index]
                edits += [(at + start, at + end, new) for start, end, new in masked.edits]
                changes += masked.changes
                leaves_some |= masked.leaves_some
        return Masking(edits, tuple(changes), secrets, leaves_some)

    def _secrets(self, sources: SecretSources) -> dict[bytes, str]:
        """The kind of each of the request's secrets, as it was first recognised."""
        kinds: dict[bytes, str] = {}
        composed: set[bytes] = set()
        salt = self._space.hash(b"found", sources.version)
        work = partial(self._find, finder_for(sources), salt)
        # The system prompt may follow the history in the body, but it is there from the first request on.
        for units in sorted(self._units, key=lambda units: units.is_history):
            for index, found in units.results(work, salt, self._space):
                self._space.spend(sum([_EACH_SECRET + (each.end - each.start) / 16 for each in found.places]))
                values = zip(
                    values_at(self._body[units.span_of(index)], found.places), found.kinds, strict=True
                )
                new = {value: kind for value, kind in values if value not in kinds and value not in composed}
                if found.is_the_models and new and kinds:
                    # The model wrote "user:PLACEHOLDER". To mask the whole would change what it said.
                    self._space.spend(len(kinds) * _EACH_SECRET)
                    composed.update(filter(Search(kinds).within, new))
                kinds |= {value: kind for value, kind in new.items() if value not in composed}
                bounds.check_count(len(kinds), MAX_SECRETS, "different secrets")
        # Inside JSON that a tool printed, a secret has another spelling. That gets its own placeholder.
        return {spelt: kind for value, kind in kinds.items() for spelt in spellings(value)} | kinds

    def _find(self, finder: Finder, salt: int, units: Units, index: int) -> _Found | None:
        document, texts = self._read(units, index)
        found: dict[bytes, tuple[Place, str]] = {}
        for text in texts:
            if text.zone == "signed" or not (kinds := self._secrets_in(text, finder, salt)):
                continue
            for value, start, end in Search(kinds).within(text.data):
                if value not in found:
                    self._space.spend(_NEW_UNIT)
                    found[value] = text.place(start, end), kinds[value]
        if not found:
            return None
        places, names = zip(*found.values(), strict=True)
        return _Found(places, names, document.is_the_models)

    def _secrets_in(self, text: Text, finder: Finder, salt: int) -> dict[bytes, str]:
        """Arguments' names recur, and a message whose cache mark has moved has no new text."""
        name = text.key if text.zone == "data" else ""
        key = not name and self._space.hash(text.data, salt)
        if key and self._space.get(key):
            return {}
        self._space.spend(len(text.data) * _SCANNED_BYTE + _NEW_UNIT)
        kinds = finder.secrets_in(text.data, name, partial(self._space.spend, _NEW_UNIT))
        if key and not kinds:
            self._space.put(key, NOTHING, 0)
        return kinds

    def _mask(self, known: _Secrets, units: Units, index: int) -> _Masked | None:
        if units.digests[index] not in self._opened:
            self._space.spend(len(raw := self._body[units.span_of(index)]) * _SEARCHED_BYTE + _EACH_SECRET)
            if not known.may_be_in(bytes(raw)):
                return None
        edits, changes, leaves_some = list[Edit](), dict[tuple[str, bytes], Change](), False
        document, texts = self._read(units, index)
        for text in texts:
            if not (hits := known.search.within(text.data)):
                continue
            if text.zone == "signed":
                leaves_some = True
                continue
            self._space.spend(len(hits) * _EACH_SECRET)
            edits += text.edits([Edit(start, end, known.placeholders[value]) for value, start, end in hits])
            for value in dict.fromkeys(value for value, _, _ in hits):
                shown = known.placeholders[value].decode()
                changes[text.path, value] = Original((), len(value), None).change(
                    RULE, "repaired", False, text.path, known.kinds[value], len(shown), shown
                )
        leaves_some = leaves_some or bool(known.search.within(edited(document.raw, edits)))
        return _Masked(tuple(edits), tuple(changes.values()), leaves_some) if edits or leaves_some else None

    def _read(self, units: Units, index: int) -> tuple[Document, list[Text]]:
        """The first few units stay open for the second pass."""
        if opened := self._opened.get(units.digests[index]):
            return opened
        self._space.spend(len(raw := self._body[units.span_of(index)]) + _NEW_UNIT)
        document = Document(bytes(raw))
        opened = document, document.texts(units.path_of(index), units.zone)
        if len(self._opened) < _KEPT_OPEN and len(document.raw) <= _KEPT_OPEN_BYTES:
            self._opened[units.digests[index]] = opened
        return opened
