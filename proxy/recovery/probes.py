"""Writes the sends whose replies are discarded. They start nothing, and ask for the least output."""

from collections.abc import Collection

from msgspec import Raw

from fairlead.sanitizers.apis.api import LEAST_OUTPUT, Api
from fairlead.sanitizers.jsonio import (
    Object,
    decode,
    encode,
    mend_surrogates,
    object_at,
    objects_in,
    split_array,
    split_object,
    without,
)

# A ping keeps only the fields that say where it goes and how it is answered.
_ADDRESS = ("model", "stream", "anthropic_version", "provider")


class Probes:
    """The probes of one body. It is taken apart only as far as its top-level fields."""

    def __init__(self, body: bytes, api: Api) -> None:
        self._api, history_key = api, api.dialect.history_key
        raw = split_object(mend_surrogates(body))
        nestings = [path for path in api.dialect.nestings if path[0] in raw and history_key not in raw]
        # The objects around the request, innermost first, each with the key that leads further in.
        self._wrappers: list[tuple[str, dict[str, Raw]]] = []
        for key in next(iter(nestings), ()):
            self._wrappers.insert(0, (key, raw))
            raw = split_object(raw[key])
        self._history = raw.pop(history_key)
        self._fields = {name: decode(value) for name, value in raw.items()}
        messages = split_array(self._history) if bytes(memoryview(self._history)[:1]) == b"[" else []
        self._inert = api.make_inert(self._fields, b"".join(messages[-1:]))
        self.are_possible = self._inert is not None
        has_mcp = any(tool.get("type") == "mcp" for tool in objects_in(self._fields.get("tools")))
        is_a_job = self._fields.get("background") or self._fields.get("mcp_servers") or has_mcp
        # The request itself may start something that lasts, even if the server then fails.
        self.has_effects = bool(is_a_job) or not self.are_possible

    def inert(self, unknown: Collection[str]) -> bytes:
        """`unknown` names keys that the host does not take, which are not added."""
        return self._write(self._inert or {}, self._history, unknown)

    def ping(self, number: int, unknown: Collection[str]) -> bytes:
        """Returns the least request there is. A host may take only one of its spellings."""
        fields = {name: self._fields[name] for name in _ADDRESS if name in self._fields}
        hello = self._api.pings[number % len(self._api.pings)]
        return self._write(self._api.make_inert(fields, b"") or {}, [hello], unknown)

    def _write(self, fields: Object, history: object, unknown: Collection[str]) -> bytes:
        paths = self._api.output_keys
        *outer, key = next((path for path in paths if path[0] in self._fields), paths[0])
        holder = object_at(fields, *outer) if outer else fields
        # Thinking has a least budget, which must fit inside the output.
        thinking = object_at(object_at(fields, "additionalModelRequestFields") or fields, "thinking")
        limited = (
            holder if key in unknown else {**holder, key: LEAST_OUTPUT + thinking.get("budget_tokens", 0)}
        )
        fields = {**fields, outer[0]: limited} if outer else limited
        body = encode(
            {**without(fields, *set(unknown) - self._fields.keys()), self._api.dialect.history_key: history}
        )
        for key, wrapper in self._wrappers:
            body = encode({**wrapper, key: Raw(body)})
        return body
