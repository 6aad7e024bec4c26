"""Reads a message in the target's dialect, and whatever has strayed into it from another."""

from msgspec.structs import replace

from fairlead.sanitizers.apis import APIS, library_parts
from fairlead.sanitizers.apis.dialect import Dialect
from fairlead.sanitizers.bounds import MAX_PARTS_IN_A_MESSAGE, check_count
from fairlead.sanitizers.jsonio import Json, Object, text_at, to_text, without
from fairlead.sanitizers.model.message import Message, Role
from fairlead.sanitizers.model.parts import Opaque, Origin, Part, Reasoning, Text, ToolCall, ToolResult

_ROLE_NAMES: dict[str, Role] = {
    **dict.fromkeys(("user", "human", "tool", "function"), "user"),
    **dict.fromkeys(("assistant", "model", "ai", "bot"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
}


class Reader:
    """It counts the parts of the message that it is at, so threads do not share one."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._others = [api.dialect for api in APIS.values() if api.dialect is not dialect]
        self.parts_read = 0

    def message(self, node: Json, path: str) -> Message:
        origin, self.parts_read = Origin(path, node), 0
        if isinstance(node, dict):
            if isinstance(calls := node.get("tool_calls"), list):
                self._count(calls)
            message = self._dialect.read_message(node, origin, self.content) or self._stray(node, origin)
            if message:
                return message
        return Message("other", [Opaque(origin=origin, node=node)], origin, node)

    def content(self, content: Json, path: str) -> list[Part]:
        if isinstance(content, list):
            self._count(content)
            return [self.part(node, f"{path}.{index}") for index, node in enumerate(content)]
        if content is None or content == "":
            return []
        if isinstance(content, str):
            return [Text(content, origin=Origin(path, content), node=content)]
        # No API takes a bare value here, but tools return them.
        part = self.part(content, path)
        if isinstance(part, Opaque):
            part = Text(to_text(content), origin=part.origin, node=content)
        return [replace(part, foreign=True)]

    def part(self, node: Json, path: str) -> Part:
        if isinstance(node, str):
            return Text(node, origin=Origin(path, node), node=node, foreign=True)
        if not isinstance(node, dict):
            return Opaque(origin=Origin(path, node), node=node)
        key = self._dialect.mark_key
        if key and (mark := node.get(key)) is not None:
            return self.part(without(node, key), path).with_mark(mark)
        origin = Origin(path, node)
        if part := self._dialect.read_part(node, origin, self.content):
            return part
        for reader in (*(other.read_part for other in self._others), library_parts.read_part):
            if part := reader(node, origin, self.content):
                return _as_foreign(part)
        return Opaque(origin=origin, node=node)

    def _count(self, parts: list[Json]) -> None:
        self.parts_read += len(parts)
        check_count(self.parts_read, MAX_PARTS_IN_A_MESSAGE, "parts", "a message")

    def _stray(self, node: Object, origin: Origin) -> Message | None:
        """A message in another dialect's shape, or under another name for its role."""
        named = text_at(node, "role").lower()
        for other in self._others:
            message = other.read_message(node, origin, self.content)
            # An item that nobody knows may be a new one of the target's own.
            if message and message.role != "other" and (named or _is_known(message)):
                parts = [_as_foreign(part) if _is_framing(part, origin) else part for part in message.parts]
                return Message(message.role, parts, origin, node, foreign=True)
        if role := _ROLE_NAMES.get(named):
            key = "parts" if "parts" in node else "content"
            return Message(
                role, self.content(node.get(key), f"{origin.path}.{key}"), origin, node, foreign=True
            )
        return None


def _as_foreign(part: Part) -> Part:
    """A tool's JSON is no block of any dialect, so it is foreign whenever its result is."""
    if isinstance(part, ToolResult):
        inner = (
            _as_foreign(leaf) if isinstance(leaf, Text) and leaf.is_data else leaf for leaf in part.parts
        )
        part = replace(part, parts=tuple(inner))
    return replace(part, foreign=True)


def _is_known(message: Message) -> bool:
    return bool(message.parts) and not isinstance(message.parts[0], Opaque)


def _is_framing(part: Part, origin: Origin) -> bool:
    """Whether the other dialect made this part of the message's own keys."""
    return (
        part.origin is origin
        or isinstance(part, ToolCall | ToolResult)
        or (isinstance(part, Reasoning) and part.is_field)
    )
