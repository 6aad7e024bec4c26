"""What a dialect is: how one wire format reads as the view, and how edits are written back."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple, Protocol

from fairlead.sanitizers.jsonio import Json, Object
from fairlead.sanitizers.model.message import Message, Role
from fairlead.sanitizers.model.parts import Origin, Part, Text, ToolCall, ToolResult
from fairlead.sanitizers.profiles import DialectName


class ContentReader(Protocol):
    def __call__(self, content: Json, path: str) -> list[Part]:
        """Read a string or a list of blocks, whichever dialect each is in."""


class UnreadHalf(NamedTuple):
    """An entry that we forward unread, and that may be a tool's call or its result."""

    # None if only the provider knows it.
    call_id: str | None
    is_result: bool = False


class Dialect(ABC):
    name: ClassVar[DialectName]
    history_key: ClassVar[str] = "messages"
    # The other top-level fields that the model reads.
    preamble_keys: ClassVar[tuple[str, ...]]
    # The paths at which a body may nest the real request, as counting requests do.
    nestings: ClassVar[tuple[tuple[str, ...], ...]] = ()
    mark_key: ClassVar[str | None] = None
    tools_key: ClassVar[str] = "tools"
    # The spellings of the system prompt's field, the usual one first. Empty if it opens the history.
    system_keys: ClassVar[tuple[str, ...]] = ()

    # Messages.
    has_system_role: ClassVar[bool] = True
    roles_that_may_be_empty: ClassVar[tuple[Role, ...]] = ()
    # Calls and reasoning are fields beside a message's content, which may then be null.
    has_fields_beside_content: ClassVar[bool] = False
    # Each call and each piece of reasoning is an entry of its own, tied to its neighbours by an id.
    has_items: ClassVar[bool] = False
    # Whether the provider reads neighbours of one role as a single message.
    merges_neighbours: ClassVar[bool] = True
    # Further names for the role of a message of results, which not every model takes.
    result_roles: ClassVar[tuple[str, ...]] = ()
    # A block or an item of reasoning that says nothing, as open models' servers write one.
    blank_reasoning: ClassVar[Json] = None

    # Calls, results and files.
    arguments_are_text: ClassVar[bool] = False
    results_are_messages: ClassVar[bool] = False
    # A result may hold blocks of JSON, each of which must be an object.
    has_json_blocks: ClassVar[bool] = False
    refuses_blank_text_in_results: ClassVar[bool] = False
    refuses_whitespace_beside_text: ClassVar[bool] = False
    text_after_results_is_prefill: ClassVar[bool] = False
    files_need_names: ClassVar[bool] = False

    # Keys of other APIs and of agents that this one refuses, on a text or an attachment and on a message.
    foreign_part_keys: ClassVar[frozenset[str]] = frozenset()
    foreign_message_keys: ClassVar[frozenset[str]] = frozenset()
    # Whether it refuses the id, usage and the like of a reply that was put into the history as it came.
    refuses_whole_replies: ClassVar[bool] = False

    @abstractmethod
    def read_message(self, node: Object, origin: Origin, read: ContentReader) -> Message | None:
        """None if it is not a message of this dialect."""

    @abstractmethod
    def read_part(self, node: Object, origin: Origin, read: ContentReader) -> Part | None:
        """None if it is not a block of this dialect that we model."""

    @abstractmethod
    def write_message(self, message: Message) -> list[Json]:
        """Some dialects need several entries for one message of the view."""

    @abstractmethod
    def write_edited(self, part: Part, node: Object, role: Role) -> Json:
        """Put the part's fields into `node`: its own JSON, or {} if it has none in this dialect."""

    def result_node(self, call: ToolCall) -> Object | None:
        """The JSON that a result we make for this call starts from. None if we cannot make one."""
        return {}

    def continues_stored(self, fields: Mapping[str, Json]) -> bool:
        """Whether the provider holds the start of this history."""
        return False

    def unread_half(self, message: Message) -> UnreadHalf | None:
        """What the message may be to a call or a result, if we don't read it as either."""
        return None

    def keys_read_as_parts(self, message: Message) -> tuple[str, ...]:
        """The message's own keys that the view presents as parts of it."""
        return ()

    def lacks_response_object(self, result: ToolResult) -> bool:
        """Whether the API wants the whole of a result in one object, and this result has none."""
        return False

    def with_signature(self, call: Object, signature: str) -> Object:
        """A call's JSON with this thought signature, if the format has a place for one."""
        return call

    def write_system(self, blocks: list[Json]) -> Json:
        """The value of the system prompt's field."""
        return blocks

    def write_part(self, part: Part, role: Role) -> Json:
        node = part.node
        if part.edited or (isinstance(node, str) and isinstance(part, Text)):
            node = self.write_edited(part, own_node(part), role)
        if part.mark is not None and self.mark_key and isinstance(node, dict):
            return {**node, self.mark_key: part.mark}
        return node

    def write_parts(self, parts: Sequence[Part], role: Role) -> list[Json]:
        return [self.write_part(part, role) for part in parts]

    def write_content(self, parts: Sequence[Part], role: Role, was: Json) -> Json:
        """A lone text stays a string, unless it `was` a list."""
        only = parts[0] if len(parts) == 1 and not isinstance(was, list) else None
        if isinstance(only, Text) and only.mark is None and (only.edited or isinstance(only.node, str)):
            return only.text
        return self.write_parts(parts, role)


def own_node(holder: Message | Part) -> Object:
    """Returns the JSON object of a message or a part, or {} if it has none in the target's dialect."""
    return holder.node if isinstance(holder.node, dict) and not holder.foreign else {}
