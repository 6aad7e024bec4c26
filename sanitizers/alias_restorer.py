"""Gives a reply the agent's own names for its tools and their properties, whether it is whole or streamed."""

import re
from collections.abc import Mapping

from fairlead.sanitizers.apis.api import Delta
from fairlead.sanitizers.deltas import DeltaRewriter
from fairlead.sanitizers.jsonio import Json, decode, encode, to_text
from fairlead.sanitizers.rules.aliases import NAME_KEYS

# Under these keys a string may be an alias. Responses repeats the declarations, with their `required`.
_PLACES = NAME_KEYS | {"input", "args", "required"}


class AliasRestorer(DeltaRewriter):
    """Text and reasoning stay as the model wrote them, since they may be signed."""

    def __init__(self, names: Mapping[str, str]) -> None:
        """`names` are the agent's, by alias."""
        super().__init__()
        self._names = names
        aliases = "|".join(names)
        self._quoted, self._any = re.compile(f'"({aliases})"'), re.compile(aliases.encode())

    def may_matter(self, data: bytes) -> bool:
        return True

    def is_unfinished(self, ending: str, is_json: bool) -> bool:
        if not is_json:
            return any(alias.startswith(ending) and alias != ending for alias in self._names)
        _, quote, start = ending.rpartition('"')
        return bool(quote) and any(alias.startswith(start) for alias in self._names)

    def in_text(self, text: str, delta: Delta) -> str:
        if delta.key == "name":
            return self._names.get(text, text)
        return self._in_arguments(text) if delta.is_json else text

    def in_json(self, raw: bytes) -> bytes:
        if not self._any.search(raw):
            return raw
        try:
            value = decode(raw)
            restored = self._restored(value)
        except (ValueError, RecursionError):
            return raw
        return raw if restored == value else encode(restored)

    def _in_arguments(self, text: str) -> str:
        return self._quoted.sub(lambda found: to_text(self._names[found[1]]), text)

    def _restored(self, value: Json, key: str = "", is_in_a_place: bool = False) -> Json:
        if isinstance(value, list):
            return [self._restored(entry, key, is_in_a_place) for entry in value]
        if isinstance(value, dict):
            return {
                self._names.get(name, name): self._restored(inner, name, is_in_a_place or name in _PLACES)
                for name, inner in value.items()
            }
        if not isinstance(value, str):
            return value
        if key == "jsonPath":  # Vertex streams each argument under its path.
            return re.sub(r"\.(\w+)", self._in_path, value)
        if is_in_a_place:
            return self._names.get(value, value)
        return self._in_arguments(value) if key == "arguments" else value

    def _in_path(self, step: re.Match[str]) -> str:
        return f"[{to_text(self._names[step[1]])}]" if step[1] in self._names else step[0]
