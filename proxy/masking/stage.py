"""What masking leaves with one request: a restorer for its reply, and a redactor for its record."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from fairlead.proxy.engine.pipeline import Pipeline
from fairlead.proxy.masking.documents import escaped
from fairlead.proxy.masking.known import Known, Search, Secret
from fairlead.proxy.masking.masker import Masked
from fairlead.proxy.masking.restoring import Restorer
from fairlead.proxy.records.record import SECRET_SENT, SECRETS_NOT_MASKED, RequestRecord
from fairlead.sanitizers.jsonio import edited
from fairlead.sanitizers.model.changes import SECRET, SECRET_NOTE, Change, Span

if TYPE_CHECKING:
    from fairlead.proxy.masking.vault import Owner, Vault

_MOST_NOTES = 20

# A trim may cut a secret in two. This much of one is withheld.
_FRAGMENT = 8


class Redactor:
    """Keeps secrets out of the records of a request that still holds some, as it does under `report`."""

    def __init__(self, secrets: Sequence[Secret], edits: Iterable[tuple[bytes, bytes]] = ()) -> None:
        """`edits` pairs the request's own bytes with their masks, for secrets that are spelt in rare ways."""
        self._secrets, self._edits = secrets, edits

    def in_change(self, change: Change) -> Change:
        """Returns the change with placeholders. Its hash is still that of the original."""
        if change.rule in (SECRET, SECRET_NOTE):
            return change
        if not change.has_its_original:  # An earlier request of the conversation has recorded it.
            return _without_content(change)
        original = change.original_bytes()
        pieces = () if original is None else (self.in_json(original),)
        return replace(change, pieces=pieces, replacement=self.in_excerpt(change.replacement))

    def in_excerpt(self, text: str) -> str:
        """Also takes out what is left of a secret that was cut."""
        data = self.in_json(text.encode(errors="replace"))
        cuts = [(start, end, "…".encode()) for _, start, end in self._fragments.within(data)]
        return edited(data, cuts).decode(errors="replace")

    def in_json(self, data: bytes) -> bytes:
        masks, search = self._masks
        return edited(data, [(start, end, masks[value]) for value, start, end in search.within(data)])

    @cached_property
    def _masks(self) -> tuple[dict[bytes, bytes], Search]:
        masks = {old: new for old, new in self._edits if old}
        for secret in self._secrets:
            for spelt, placeholder in secret.placeholders.items():
                masks.setdefault(spelt, placeholder)
                masks.setdefault(escaped(spelt), placeholder)
        return masks, Search(masks)

    @cached_property
    def _fragments(self) -> Search:
        values = [secret.value for secret in self._secrets]
        return Search(
            {value[at : at + _FRAGMENT] for value in values for at in range(len(value) - _FRAGMENT + 1)}
        )


def _without_content(change: Change) -> Change:
    return replace(change, pieces=(Span(0, 0, 0),) if change.pieces else (), replacement="")


class Masking:
    """Does nothing until `apply` is called, which is never if masking is off."""

    restorer: Restorer | None = None
    # Whether the body that goes on may hold a secret, so that the store must not keep it.
    holds_secrets = False
    # The secrets that it holds, which a provider's error may quote.
    values: Sequence[str] = ()
    changes: tuple[Change, ...] = ()
    _redactor: Redactor | None = None
    _remember: Callable[[], "asyncio.Task[None] | None"] | None = None
    _saving: "asyncio.Task[None] | None" = None

    def apply(self, pipeline: Pipeline, masked: Masked, known: Known, is_masking: bool) -> Pipeline:
        """Returns the pipeline of the body that goes on. Under `report`, that is the one that came."""
        self._masked, self._known, self._is_masking = masked, known.plus(masked.new), is_masking
        # Recall reads the store, so the model may have been given placeholders under `report` too.
        if is_masking or masked.quoted:
            self.restorer = Restorer(self._known, masked.quoted, pipeline.dialect)
        if is_masking:
            self.changes = tuple(masked.changes)
            self._withhold(masked.staying, ())
            return pipeline.edited(masked.edits)
        # Under another id, it is news even where the conversation's earlier requests had it masked.
        self.changes = tuple(replace(found, id=~found.id) for found in masked.changes if found.rule == SECRET)
        self._withhold(masked.used, [(pipeline.body[start:end], new) for start, end, new in masked.edits])
        return pipeline

    def note_in(self, record: RequestRecord, vault: "Vault", owner: "Owner") -> None:
        """Says in the record what the provider has of the secrets, and has them remembered by `finish`."""
        masked, record.changes = self._masked, self.changes
        sent = masked.late | masked.staying if self._is_masking else masked.used
        if self._is_masking:
            record.secrets_masked = len(
                {change.replacement for change in self.changes if change.rule == SECRET}
            )
            labels = sorted({secret.label for secret in self._secrets(sent)})
            record.notes += [f"{SECRET_SENT}: {label}" for label in labels[:_MOST_NOTES]]
        elif masked.edits:
            record.notes.append(SECRETS_NOT_MASKED)
        for values, is_sure in ((masked.late, True), (masked.replayed - masked.late, False)):
            if secrets := self._secrets(values):
                vault.redact_stored(record, secrets, Redactor(secrets).in_json, is_sure)
        secrets = self._secrets(masked.used.union(secret.value for secret in masked.new))
        self._remember = partial(vault.remember, owner, record, secrets, sent)

    def redacted(self, changes: tuple[Change, ...]) -> tuple[Change, ...]:
        if not self.holds_secrets:
            return changes
        # With no redactor the scan has failed, and a secret may be anywhere.
        return tuple(map(self._redactor.in_change if self._redactor else _without_content, changes))

    def finish(self, record: RequestRecord) -> None:
        """Comes when the last version has been sent, and the record has its changes and its conversation."""
        record.changes = self.redacted(record.changes)
        if self._remember:
            self._saving = self._remember()
            # An open stream must not hold what was read of the body.
            self._remember = self._redactor = None
            del self._masked

    async def remembered(self) -> None:
        """Waits until any process could restore the placeholders that the reply may hold."""
        if self._saving:
            await asyncio.shield(self._saving)

    def _withhold(self, values: set[bytes], edits: Iterable[tuple[bytes, bytes]]) -> None:
        if values:
            self.holds_secrets, self._redactor = True, Redactor(self._secrets(values), edits)
            self.values = [value.decode(errors="replace") for value in values]

    def _secrets(self, values: Iterable[bytes]) -> list[Secret]:
        return [self._known.secrets[value] for value in values]
