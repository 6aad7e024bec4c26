"""Keeps secrets out of the records of a request that still holds some, as it does under `report`."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from msgspec.structs import replace

from fairlead.proxy.masking.documents import escaped
from fairlead.proxy.masking.known import Search, Secret
from fairlead.sanitizers.jsonio import edited
from fairlead.sanitizers.model.changes import SECRET, SECRET_NOTE, Change, Span

# A trim may cut a secret in two. This much of one is withheld.
_FRAGMENT = 8


class Redactor:
    def __init__(self, secrets: Sequence[Secret], edits: Iterable[tuple[bytes, bytes]] = ()) -> None:
        """`edits` pairs the request's own bytes with their masks, for secrets that are spelt in rare ways."""
        self.secrets, self._edits = secrets, edits

    def in_change(self, change: Change) -> Change:
        """Returns the change with placeholders. Its hash is still that of the original."""
        if change.rule in (SECRET, SECRET_NOTE):
            return change
        if not change.has_its_original:  # An earlier request of the conversation has recorded it.
            return without_content(change)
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
        for secret in self.secrets:
            for spelt, placeholder in secret.placeholders.items():
                masks.setdefault(spelt, placeholder)
                masks.setdefault(escaped(spelt), placeholder)
        return masks, Search(masks)

    @cached_property
    def _fragments(self) -> Search:
        values = [secret.value for secret in self.secrets]
        return Search(
            {value[at : at + _FRAGMENT] for value in values for at in range(len(value) - _FRAGMENT + 1)}
        )


def without_content(change: Change) -> Change:
    return replace(change, pieces=(Span(0, 0, 0),) if change.pieces else (), replacement="")
