"""Looks through a refused request for what could be at fault, and for what the refusal points at."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fairlead.proxy.lessons.remedy import DropField, DropType, Remedy, limit, without_blocks
from fairlead.proxy.recovery import pointing, wordings
from fairlead.proxy.recovery.pointing import Pointer
from fairlead.proxy.recovery.wordings import find
from fairlead.sanitizers.jsonio import text_at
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


class Suspects(NamedTuple):
    """Blocks are named by fingerprint, oldest first."""

    # What the refusal points at or speaks of. Each list holds alternatives, the narrowest first.
    named_fields: list[Remedy]
    named_seals: list[Remedy]
    named_blocks: list[Remedy]
    named_attachments: list[str]
    # It gives the id of a reasoning item of the request, which is as good as a path.
    points_at_a_seal: bool
    # What the request holds, whatever the refusal says.
    optional_fields: list[Remedy]
    seals: list[Remedy]
    # These take out reasoning that is still to come as well.
    all_reasoning: list[Remedy]
    attachments: list[str]
    has_a_broken_file: bool
    links: list[str]
    # Each image's longer side, and its bytes as base64.
    images: dict[str, tuple[int, int]]
    malformed_images: list[Remedy]
    # Each with the remedy that takes out its type.
    unknown_blocks: dict[str, Remedy]


def find_suspects(messages: list[Message], pointers: list[Pointer], error: str, own_words: str) -> Suspects:
    """`own_words` is the error less what it quotes. The whole `error` may name a block, an id or a link."""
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

    fields: list[Remedy] = [DropField(field) for pointer in pointers if (field := pointer.field)]
    blocks = [remedy for pointer in pointers for remedy in _pointed_at(pointer, parts)]
    tag = pointing.refused_type(error)
    if any(tag_of(part.node) == tag and not isinstance(part, Attachment) for part in parts):
        blocks.insert(0, DropType(str(tag)))
    if tag or not pointing.refuses_a_field(error):
        fields, blocks = [], blocks + fields
    if find(r"support.{0,40}\bstatus\b", own_words):
        fields.append(DropField(pointing.RESULT_STATUS))
    # A type with an underscore is no everyday word, so an error in any language that has it means it.
    types = [_of_its_kind(part) for part in (*thoughts, *unknown)]
    blocks += [
        kind
        for kind in types
        if isinstance(kind, DropType)
        and "_" in kind.name
        and kind.name in re.findall(r"\w+", own_words, re.ASCII)
    ]

    # Finding each bad sealed item would cost a request, so all of a kind go.
    named_seals: list[Remedy] = []
    ids = set(re.findall(r"[\w-]+", error))
    if find(wordings.REASONING, own_words):
        compactions = [part for part in parts if isinstance(part, Compaction) and part.seal]
        named = [part for part in compactions if text_at(part.node, "id") in ids]
        named_seals += _without(named) + _without(thoughts) + _without(compactions)
    if find(wordings.SIGNATURES, own_words):
        named_seals += without_blocks(signatures)
    if find(wordings.STALE_ITEMS, own_words):
        named_seals += without_blocks([*_names(part for part in thoughts if not part.seal), *item_ids])
    # Reasoning that is only text is never refused for whose it is, so the field goes for good.
    plain_reasoning = [
        DropField(f"message/{plain(key)}")
        for key in ("reasoning_content", "reasoning")
        if any(
            isinstance(message.node, dict) and isinstance(message.node.get(key), str) for message in messages
        )
    ]
    return Suspects(
        named_fields=fields,
        named_seals=named_seals,
        named_blocks=[*_stated_lengths(own_words, pointers), *blocks],
        named_attachments=_names(_named_attachments(error, own_words, attachments)),
        points_at_a_seal=bool(named_seals) and any(text_at(part.node, "id") in ids for part in thoughts),
        optional_fields=list(map(DropField, pointing.optional_fields(messages))),
        seals=[*without_blocks([*_names(thoughts), *signatures, *item_ids]), *plain_reasoning],
        all_reasoning=list(dict.fromkeys(map(_of_its_kind, thoughts))),
        attachments=_names(attachments),
        has_a_broken_file=any(part.problem for part in attachments),
        links=_names(part for part in attachments if part.data is None and part.text is None),
        images={part.fingerprint: (max(part.width, part.height), len(part.data or "")) for part in images},
        malformed_images=_without(part for part in images if part.problem or not part.tidy or part.foreign),
        unknown_blocks={part.fingerprint: _of_its_kind(part) for part in unknown},
    )


def _pointed_at(pointer: Pointer, parts: list[Part]) -> list[Remedy]:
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
    return (
        [
            part
            for part in attachments
            if part.mime and find(f"unsupported.{{0,200}}{re.escape(part.mime)}", error)
        ]
        or [part for part in attachments if find(rf"\b{part.noun}", own_words)]
        or attachments
    )


def _stated_lengths(own_words: str, pointers: list[Pointer]) -> Iterator[Remedy]:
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
