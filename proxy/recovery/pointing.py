"""Finds the block or the field that a refusal points at, in the request as it was sent."""

import re
from typing import NamedTuple

from fairlead.proxy.recovery.wordings import find, words
from fairlead.sanitizers.apis.dialect import Dialect
from fairlead.sanitizers.jsonio import Json
from fairlead.sanitizers.model.message import Message
from fairlead.sanitizers.model.parts import Attachment, Part, Text, ToolCall, ToolResult
from fairlead.sanitizers.rules.refused import plain, tag_of

_PATH = re.compile(
    r"\b(?:messages|input|contents)((?:\.?\[\d{1,9}\]|[./]\d{1,9})(?:\.?\[\d{1,9}\]|[./][\w-]+){0,20})"
)
_NAMED_FIELD = (
    r"""Unknown name \\?"([\w$-]+)\\?" at|property '([\w-]+)' is unsupported|unknown field `([\w-]+)`"""
    r"|extraneous key \[([\w-]+)\]"
)
_UNKNOWN_FIELD = r"extra inputs|unknown[ _]parameter|extra_forbidden|unknown field|not permitted|unexpected (field|key|property)|unsupported|not allowed"
# Bedrock's flag for a failed tool, which not all its models take.
RESULT_STATUS = "*/toolresult/status"
_CONTENT = words("text content input arguments args output response")
# Without these a block says nothing, or pairs with nothing. All are spelled as `plain` gives them.
_ESSENTIAL = words(
    "type role content parts text source data url imageurl file filedata inlinedata mimetype mediatype "
    "bytes format input arguments args output response function toolcalls toolcallid tooluseid callid "
    "functioncall functionresponse tooluse toolresult image document thinking signature encryptedcontent "
    "summary "
)
# These may go if a refusal names them, but never on a guess.
_MEANINGFUL = words(
    "id name iserror custom action actions operation fileid fileurl filename inputaudio thoughtsignature "
    "extracontent reasoning reasoningcontent reasoningdetails refusal audio "
)


class Pointer(NamedTuple):
    message: Message
    # The innermost part on the path, if there is one.
    part: Part | None
    # The keys that lead on from that part, or from the message.
    keys: tuple[str, ...]

    @property
    def is_at_content(self) -> bool:
        """At the block as a whole or at what it says, and not at its type, its id or a setting."""
        return not self.keys or not _CONTENT.isdisjoint(self.keys)

    @property
    def field(self) -> str | None:
        """As `Profile.refused_fields` names it. None if it may not be removed."""
        if not self.keys or any(key.isdigit() for key in self.keys):
            return None
        *outer, last = map(plain, self.keys)
        if last in _ESSENTIAL or {"input", "args", "response"} & set(outer):
            return None
        # A call needs its name, and its id unless another key pairs it with its result.
        if isinstance(self.part, ToolCall) and (
            last == "name" or (last == "id" and not outer and "call_id" not in self.part.node)
        ):
            return None
        return "/".join([tag_of(self.part.node) if self.part else "message", *outer, last])


def pointers(error: str, messages: list[Message], dialect: Dialect) -> list[Pointer]:
    named = find(_NAMED_FIELD, error)
    extra = [name for name in named.groups() if name] if named else []
    found = []
    for path in paths_in(error):
        index, *keys = re.findall(r"[\w-]+", path)
        places = [(int(index), keys + extra)]
        if dialect.merges_neighbours and not dialect.has_items:
            places += _in_merged_messages(messages, int(index), keys)
        found += [_follow(messages[place], rest) for place, rest in places if place < len(messages)]
    return found


def optional_fields(messages: list[Message]) -> list[str]:
    """Every field of a message or a block that the model can do without."""
    found: set[str | None] = set()
    for message in messages:
        holders: list[Part | None] = [part for part in message.leaves() if _is_a_known_block(part)]
        if all(part.origin is not message.origin for part in message.parts):
            holders.append(None)
        for part in holders:
            node = part.node if part else message.node
            keys = [key for key in node if plain(key) not in _MEANINGFUL] if isinstance(node, dict) else []
            found.update(Pointer(message, part, (key,)).field for key in keys)
            if isinstance(part, Attachment) and part.detail and "detail" not in node:
                found.add(Pointer(message, part, ("image_url", "detail")).field)
    if any(result.is_error for message in messages for result in message.results):
        found.add(RESULT_STATUS)
    return sorted(filter(None, found))


def _is_a_known_block(part: Part) -> bool:
    return isinstance(part, Attachment | ToolCall | ToolResult) or (
        isinstance(part, Text) and not part.is_data
    )


def paths_in(error: str) -> list[str]:
    return list(dict.fromkeys(_PATH.findall(error)))[:20]


def refuses_a_field(error: str) -> bool:
    return bool(find(f"{_NAMED_FIELD}|{_UNKNOWN_FIELD}", error))


def refused_type(error: str) -> str | None:
    """The block type that the provider says it does not know."""
    found = find(
        r"Input tag '([\w.-]+)' found|Invalid value: '([\w.-]+)'\. Supported values|unknown variant `([\w.-]+)`|Unknown part type: ([\w.-]+)",
        error,
    )
    return next(filter(None, found.groups())) if found else None


def _in_merged_messages(messages: list[Message], index: int, keys: list[str]) -> list[tuple[int, list[str]]]:
    """Anthropic numbers the messages after it has joined neighbours of one role."""
    if len(keys) < 2 or not keys[1].isdigit():
        return []
    run, block = -1, int(keys[1])
    for place, message in enumerate(messages):
        run += not place or messages[place - 1].role != message.role
        if run == index:
            if block < len(message.parts):
                return [(place, [keys[0], str(block), *keys[2:]])]
            block -= len(message.parts)
    return []


def _follow(message: Message, keys: list[str]) -> Pointer:
    """Validators put names of their own into a path, such as a block's type. Those are stepped over."""
    node: Json = message.node
    path, steps = message.origin.path, []
    for key in keys:
        if isinstance(node, list) and key.isdigit() and int(key) < len(node):
            node = node[int(key)]
        elif isinstance(node, dict) and (
            own := next((name for name in node if plain(name) == plain(key)), None)
        ):
            # "text" in "content.1.text.tone" is the block's type, though it is a key as well.
            if key == node.get("type") and key is not keys[-1] and not isinstance(node[own], dict):
                continue
            node, key = node[own], own
        else:
            continue
        steps.append(key)
    by_path = {part.origin.path: part for part in message.leaves() if isinstance(part.origin.value, dict)}
    for depth in range(len(steps), -1, -1):
        if part := by_path.get(".".join([path, *steps[:depth]])):
            return Pointer(message, part, tuple(steps[depth:]))
    return Pointer(message, None, tuple(steps))
