"""Looks through a refused history for what could be at fault, and for what the refusal points at."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fairlead.proxy.lessons.remedy import DropField, DropType, Remedy, limit, without_blocks
from fairlead.proxy.recovery import wordings
from fairlead.proxy.recovery.wordings import find, words
from fairlead.sanitizers.apis.dialect import Dialect
from fairlead.sanitizers.jsonio import Json, objects_in, text_at
from fairlead.sanitizers.model.message import Message
from fairlead.sanitizers.model.parts import (
    Attachment,
    Compaction,
    Opaque,
    Part,
    Reasoning,
    ServerTool,
    Text,
    ToolCall,
    ToolResult,
)
from fairlead.sanitizers.rules.reasoning import item_fingerprint, signature_fingerprint, signature_of
from fairlead.sanitizers.rules.refused import plain, tag_of

_PATH = re.compile(
    r"\b(?:messages|input|contents)((?:\.?\[\d{1,9}\]|[./]\d{1,9})(?:\.?\[\d{1,9}\]|[./][\w-]+){0,20})"
)
_NAMED_FIELD = (
    r"""Unknown name \\?"([\w$-]+)\\?" at|property '([\w-]+)' is unsupported|unknown field `([\w-]+)`"""
    r"|extraneous key \[([\w-]+)\]"
)
_UNKNOWN_FIELD = (
    r"extra inputs|unknown[ _]parameter|extra_forbidden|unknown field|not permitted"
    r"|unexpected (field|key|property)|unsupported|not allowed"
)
_UNKNOWN_TYPE = (
    r"Input tag '([\w.-]+)' found|Invalid value: '([\w.-]+)'\. Supported values|unknown variant `([\w.-]+)`"
    r"|Unknown part type: ([\w.-]+)"
)
# Bedrock's flag for a failed tool, which not all its models take.
_RESULT_STATUS = "*/toolresult/status"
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


class _Pointer(NamedTuple):
    message: Message
    # The innermost part on the path, if there is one.
    part: Part | None
    # The keys that lead on from that part, or from the message.
    keys: tuple[str, ...]

    @property
    def is_at_content(self) -> bool:
        """Tells whether it is at the block as a whole or at what it says, and not at its id or a setting."""
        return not self.keys or not _CONTENT.isdisjoint(self.keys)

    @property
    def field(self) -> str | None:
        """Names its field as `Profile.refused_fields` does. It is None if the field may not be removed."""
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


class Suspects:
    """Blocks are named by fingerprint, oldest first. A list of remedies has the narrowest first."""

    def __init__(self, messages: list[Message], dialect: Dialect, error: str, own_words: str) -> None:
        """`own_words` is the error less what it quotes. The whole `error` may name an id or a link."""
        parts = [part for message in messages for part in message.leaves()]
        attachments = [part for part in parts if isinstance(part, Attachment)]
        images = [part for part in attachments if part.kind == "image"]
        thoughts = [part for part in parts if isinstance(part, Reasoning)]
        # An item that holds for the whole conversation, such as a list of tools, is no part of its history.
        unknown = [
            part
            for message in messages
            for part in message.leaves()
            if isinstance(part, Compaction)
            or (isinstance(part, Opaque | ServerTool) and message.role != "system")
        ]
        signatures = [signature_fingerprint(part) for part in parts if signature_of(part)]
        item_ids = list(map(item_fingerprint, messages))

        # What the request holds, whatever the refusal says.
        self.optional_fields: list[Remedy] = list(map(DropField, _optional_fields(messages)))
        self.seals = without_blocks(_names(thoughts) + signatures + item_ids) + _plain_reasoning(messages)
        # These take out reasoning that is still to come as well.
        self.all_reasoning = list(dict.fromkeys(map(_of_its_kind, thoughts)))
        self.attachments = _names(attachments)
        self.has_a_broken_file = any(part.problem for part in attachments)
        self.links = _names(part for part in attachments if part.data is None and part.text is None)
        # Each image's longer side, and its bytes as base64.
        self.images = {
            part.fingerprint: (max(part.width, part.height), len(part.data or "")) for part in images
        }
        self.malformed_images = _without(
            part for part in images if part.problem or not part.tidy or part.foreign
        )
        # Each comes with the remedy that takes out its type.
        self.unknown_blocks = {part.fingerprint: _of_its_kind(part) for part in unknown}

        # What the refusal points at or speaks of.
        pointers = _pointers(error, messages, dialect)
        self.has_a_path = bool(pointers)
        self.named_fields, blocks = _fields_and_blocks(pointers, parts, error)
        if find(r"support.{0,40}\bstatus\b", own_words):
            self.named_fields.append(DropField(_RESULT_STATUS))
        # A type with an underscore is no everyday word, so an error in any language that has it means it.
        said = set(re.findall(r"\w+", own_words, re.ASCII))
        kinds = map(_of_its_kind, [*thoughts, *unknown])
        blocks += [kind for kind in kinds if "_" in kind.name and kind.name in said]
        self.named_blocks = [*_stated_lengths(own_words, pointers), *blocks]
        self.named_attachments = _names(_named_attachments(error, own_words, attachments))

        # Finding each bad sealed item would cost a request, so all of a kind go.
        self.named_seals: list[Remedy] = []
        ids = set(re.findall(r"[\w-]+", error))
        if find(wordings.REASONING, own_words):
            compactions = [part for part in parts if isinstance(part, Compaction) and part.seal]
            named = [part for part in compactions if text_at(part.node, "id") in ids]
            self.named_seals += _without(named) + _without(thoughts) + _without(compactions)
        if find(wordings.SIGNATURES, own_words):
            self.named_seals += without_blocks(signatures)
        if find(wordings.STALE_ITEMS, own_words):
            self.named_seals += without_blocks(_names(part for part in thoughts if not part.seal) + item_ids)
        # The id of a reasoning item is as good as a path.
        names_an_item = self.named_seals and any(text_at(part.node, "id") in ids for part in thoughts)
        # What the refusal points at is in the request.
        self.is_found = bool(pointers or self.named_blocks or names_an_item)


def _fields_and_blocks(
    pointers: list[_Pointer], parts: list[Part], error: str
) -> tuple[list[Remedy], list[Remedy]]:
    """Returns ways to take out what the paths lead to. A field goes first only if the error refuses one."""
    fields: list[Remedy] = [DropField(pointer.field) for pointer in pointers if pointer.field]
    blocks = [remedy for pointer in pointers for remedy in _pointed_at(pointer, parts)]
    tag = _name_in(error, _UNKNOWN_TYPE)
    if not tag and find(f"{_NAMED_FIELD}|{_UNKNOWN_FIELD}", error):
        return fields, blocks
    if tag and any(tag_of(part.node) == tag and not isinstance(part, Attachment) for part in parts):
        blocks.insert(0, DropType(tag))
    return [], blocks + fields


def _plain_reasoning(messages: list[Message]) -> list[Remedy]:
    """Reasoning that is only text is never refused for whose it is, so its field goes for good."""
    nodes = objects_in([message.node for message in messages])
    return [
        DropField(f"message/{plain(key)}")
        for key in ("reasoning_content", "reasoning")
        if any(isinstance(node.get(key), str) for node in nodes)
    ]


def _pointed_at(pointer: _Pointer, parts: list[Part]) -> list[Remedy]:
    """Returns ways to take out whatever the pointer is at, unless that is a user's text."""
    part, message = pointer.part, pointer.message
    if isinstance(part, Reasoning):
        return _without(other for other in parts if isinstance(other, Reasoning))
    if isinstance(part, ServerTool):
        return _without(other for other in parts if isinstance(other, ServerTool) and other.id == part.id)
    if isinstance(part, Text | ToolCall | ToolResult) and not pointer.is_at_content:
        return []
    if isinstance(part, ToolResult):
        return _without(inner for inner in part.parts if not isinstance(inner, Text)) + _without(part.parts)
    if part is None:
        # Among several, the one at fault is found by halving.
        blocks = [leaf for leaf in message.leaves() if isinstance(leaf, Attachment | Opaque)]
        return _without(blocks) if len(blocks) == 1 else []
    is_the_users = isinstance(part, Text) and message.role != "assistant" and part in message.parts
    return [] if is_the_users else _without([part])


def _named_attachments(error: str, own_words: str, attachments: list[Attachment]) -> list[Attachment]:
    """The refusal says what kind of attachment, but not which."""
    links = [part for part in attachments if part.url]
    if links and find(wordings.LINKS, own_words):
        return [part for part in links if str(part.url) in error] or links
    if find(wordings.STORED_FILES, own_words):
        return [part for part in attachments if part.stored and part.text is None]
    if not find(wordings.MEDIA, own_words):
        return []
    of_its_type = [
        part
        for part in attachments
        if part.mime and find(f"unsupported.{{0,200}}{re.escape(part.mime)}", error)
    ]
    return of_its_type or [part for part in attachments if find(rf"\b{part.noun}", own_words)] or attachments


def _stated_lengths(own_words: str, pointers: list[_Pointer]) -> Iterator[Remedy]:
    """An output that is longer than a number in the refusal may keep its head and tail."""
    for pointer in pointers:
        outputs = pointer.part.parts if isinstance(pointer.part, ToolResult) else ()
        longest = max((len(part.text) for part in outputs if isinstance(part, Text)), default=0)
        if stated := [number for number in wordings.numbers_in(own_words) if 1000 <= number < longest]:
            yield limit("max_text_chars", max(stated))


def _of_its_kind(part: Part) -> Remedy:
    """Returns the remedy that takes out every part of this one's kind."""
    tag = tag_of(part.node)
    return (
        DropField(f"message/{plain(tag)}") if isinstance(part, Reasoning) and part.is_field else DropType(tag)
    )


def _names(parts: Iterable[Part]) -> list[str]:
    return list(dict.fromkeys(part.fingerprint for part in parts))


def _without(parts: Iterable[Part]) -> list[Remedy]:
    return without_blocks(_names(parts))


def _pointers(error: str, messages: list[Message], dialect: Dialect) -> list[_Pointer]:
    extra = _name_in(error, _NAMED_FIELD).split()
    found = []
    for path in paths_in(error):
        index, *keys = re.findall(r"[\w-]+", path)
        places = [(int(index), keys + extra)]
        if dialect.merges_neighbours and not dialect.has_items:
            places += _in_merged_messages(messages, int(index), keys)
        found += [_follow(messages[place], rest) for place, rest in places if place < len(messages)]
    return found


def _optional_fields(messages: list[Message]) -> list[str]:
    """Lists every field of a message or a block that the model can do without."""
    found: set[str | None] = set()
    for message in messages:
        holders: list[Part | None] = [part for part in message.leaves() if _is_a_known_block(part)]
        if all(part.origin is not message.origin for part in message.parts):
            holders.append(None)
        for part in holders:
            node = part.node if part else message.node
            keys = [key for key in node if plain(key) not in _MEANINGFUL] if isinstance(node, dict) else []
            found.update(_Pointer(message, part, (key,)).field for key in keys)
            if isinstance(part, Attachment) and part.detail and "detail" not in node:
                found.add(_Pointer(message, part, ("image_url", "detail")).field)
    if any(result.is_error for message in messages for result in message.results):
        found.add(_RESULT_STATUS)
    return sorted(filter(None, found))


def _is_a_known_block(part: Part) -> bool:
    return isinstance(part, Attachment | ToolCall | ToolResult) or (
        isinstance(part, Text) and not part.is_data
    )


def paths_in(error: str) -> list[str]:
    return list(dict.fromkeys(_PATH.findall(error)))[:20]


def _name_in(error: str, pattern: str) -> str:
    """Returns what the pattern's group caught, or "". Each of its alternatives has one."""
    found = find(pattern, error)
    return "".join(found.groups("")) if found else ""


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


def _follow(message: Message, keys: list[str]) -> _Pointer:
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
            return _Pointer(message, part, tuple(steps[depth:]))
    return _Pointer(message, None, tuple(steps))
