"""Looks through a refused request for what could be at fault, and for what the refusal points at."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from fairlead.proxy.engine.pipeline import Pipeline
from fairlead.proxy.lessons.remedy import FIELD, TYPE, Remedy, limit, without_blocks
from fairlead.proxy.recovery import pointing
from fairlead.proxy.recovery.overflow import numbers_in
from fairlead.proxy.recovery.pointing import Sent
from fairlead.proxy.recovery.refusal import Refusal
from fairlead.proxy.recovery.subjects import EXPIRED_FILE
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

_REASONING = (
    r"invalid `?(signature|data)`? in|thinking.{0,60}cannot be modified|encrypted.content|reasoningContent|"
    r"signature: Field required|Item with id '?rs_|authenticated continuation|different Azure OpenAI resource"
)
_SIGNATURES = (
    r"(corrupted|invalid) thought.signature|thought.signature is not valid|thought_signature'? \(TYPE_BYTES"
)
_STALE_ITEMS = r"Item with id .{0,200}not found|without its required '?reasoning|different Azure OpenAI resource|authenticated continuation|item id\b"
_LINKS = (
    r"(unable|failed) to download|(error|timeout) while downloading|invalid_image_url|media_download_failed|"
    r"fetch content from|robots\.txt|cannot make GET"
)
_STORED_FILES = r"file.{0,80}(not found|not exist|expired)|" + EXPIRED_FILE
_MEDIA = (
    r"image|\bpdf\b|\bdocuments?\b|\bmime\b|media_processing|\bvideo|\baudio|file (type|data)|attachment|"
    r"\b(png|jpe?g|gif|webp)\b|图片|图像|画像"
)
# A request may be refused for these though it does not hold them.
_SETTINGS = (
    r"temperature|top.?[pk]\b|penalty|tool.?(choice|config)|logprobs|effort|not valid JSON|^model:|"
    r"\btools(\.\d|\[|'| param)|strict tools|function_declarations|tool_use_failed|previous.response|"
    r"(invalid|unknown|unsupported|no such) model|model.not.found|supported API model|valid model|"
    r"model\b.{0,80}(not found|not exist|is invalid|deprecated|decommissioned|retired|isn.t supported)|模型.{0,20}不存在"
)
# These mostly name a setting, but a picture has a header too, and a request's body a schema.
_LIKELY_SETTINGS = r"max.?\w{0,20}tokens|schema|\bheader|\bbeta\b|\bversion|_version|\bregion|\bdeployment|^model\b|^param: (?!messages|input|contents)"
# It keeps "n'est" and "não" whole, so that neither names the parameter `n`.
_WORD = re.compile(r"[0-9A-Za-z_À-ɏ]+(?:['’][A-Za-zÀ-ɏ]{2,})?")
# These are fields of a request, but everyday words of an error about its history too.
_EVERYDAY = frozenset(
    {
        "model",
        "type",
        "user",
        "text",
        "format",
        "system",
        "tools",
        "thinking",
        "reasoning",
        "input",
        "include",
    }
)


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """Each list of remedies holds alternatives, narrowest first. Blocks are named by fingerprint, oldest first."""

    names_a_setting: bool
    may_name_a_setting: bool
    # What the refusal points at or speaks of.
    named_fields: list[Remedy]
    named_seals: list[Remedy]
    named_blocks: list[Remedy]
    named_attachments: list[str]
    # What the request holds, whatever the refusal says.
    optional_fields: list[Remedy]
    seals: list[Remedy]
    # These take out reasoning that is still to come as well.
    all_reasoning: list[Remedy]
    attachments: list[str]
    links: list[str]
    images: list[str]
    # Each image's longer side, and its bytes as base64.
    image_sizes: dict[str, tuple[int, int]]
    malformed_images: list[str]
    # Each with its type.
    unknown_blocks: dict[str, str]


def diagnose(pipeline: Pipeline, refusal: Refusal) -> Diagnosis:
    request, messages = pipeline.view()
    sent = Sent(request.dialect, request.fields, [message.opened_once() for message in messages])
    pointers = pointing.pointers(refusal, sent)
    parts = [part for message in sent.messages for part in message.leaves()]
    attachments = [part for part in parts if isinstance(part, Attachment)]
    images = [part for part in attachments if part.kind == "image"]
    fields = [Remedy(FIELD, field) for pointer in pointers if (field := pointer.field)]
    blocks = [*_named_type(refusal, parts), *(each for pointer in pointers for each in _at(pointer, parts))]
    if not pointing.refuses_a_field(refusal) or pointing.refused_type(refusal):
        fields, blocks = [], blocks + fields
    if refusal.search(r"support.{0,40}\bstatus\b"):
        fields.append(Remedy(FIELD, pointing.RESULT_STATUS))
    # An item that holds for the whole conversation, such as a list of tools, is no part of its history.
    unknown = [
        part
        for message in sent.messages
        for part in message.leaves()
        if isinstance(part, Compaction)
        or (isinstance(part, Opaque | ServerTool) and message.role != "system")
    ]
    thoughts = [part for part in parts if isinstance(part, Reasoning)]
    sealed = [*_names(thoughts), *_signatures(parts), *map(item_fingerprint, sent.messages)]
    return Diagnosis(
        names_a_setting=not pointers
        and bool(re.search(_SETTINGS, refusal.text, re.IGNORECASE | re.MULTILINE)),
        may_name_a_setting=not pointers and _may_name_a_setting(refusal, sent),
        named_fields=_useful(fields),
        named_seals=_useful(_named_seals(refusal, sent, parts)),
        named_blocks=_useful(
            [*_stated_length(refusal, pointers), *blocks, *_mentioned_types(refusal, [*thoughts, *unknown])]
        ),
        named_attachments=_names(_named_attachments(refusal, attachments)),
        optional_fields=[Remedy(FIELD, field) for field in pointing.optional_fields(sent)],
        seals=_useful([without_blocks(sealed), *_plain_reasoning(sent)]),
        all_reasoning=_kinds(thoughts),
        attachments=_names(attachments),
        links=_names(part for part in attachments if part.data is None and part.text is None),
        images=_names(images),
        image_sizes={
            part.fingerprint: (max(part.width, part.height), len(part.data or "")) for part in images
        },
        malformed_images=_names(part for part in images if part.problem or not part.tidy or part.foreign),
        unknown_blocks={part.fingerprint: tag_of(part.node) for part in unknown},
    )


def _named_type(refusal: Refusal, parts: list[Part]) -> Iterator[Remedy]:
    tag = pointing.refused_type(refusal)
    if tag and any(tag_of(part.node) == tag and not isinstance(part, Attachment) for part in parts):
        yield Remedy(TYPE, tag)


def _mentioned_types(refusal: Refusal, parts: list[Part]) -> list[Remedy]:
    """A type with an underscore is no everyday word, so an error in any language that has it means it."""
    tags = {tag_of(part.node) for part in parts if not (isinstance(part, Reasoning) and part.is_field)}
    return [Remedy(TYPE, word) for word in _WORD.findall(refusal.message) if "_" in word and word in tags]


def _named_seals(refusal: Refusal, sent: Sent, parts: list[Part]) -> Iterator[Remedy]:
    """What only the provider can read or find. Finding each bad item would cost a request, so all go."""
    if refusal.search(_REASONING):
        compactions = [part for part in parts if isinstance(part, Compaction) and part.seal]
        named = [
            part for part in compactions if isinstance(id := part.node.get("id"), str) and id in refusal.text
        ]
        yield from (_blocks([part]) for part in named)
        yield without_blocks(_reasoning(parts))
        yield _blocks(compactions)
    if refusal.search(_SIGNATURES):
        yield without_blocks(_signatures(parts))
    if refusal.search(_STALE_ITEMS):
        unsealed = [part for part in parts if isinstance(part, Reasoning) and not part.seal]
        yield without_blocks([*_names(unsealed), *map(item_fingerprint, sent.messages)])


def _at(pointer: pointing.Pointer, parts: list[Part]) -> Iterator[Remedy]:
    """Whatever it points at, unless that is a user's text."""
    part, message = pointer.part, pointer.message
    if isinstance(part, Reasoning):
        yield without_blocks(_reasoning(parts))
    elif isinstance(part, ServerTool):
        yield _blocks(each for each in parts if isinstance(each, ServerTool) and each.id == part.id)
    elif isinstance(part, Text | ToolCall | ToolResult) and not pointer.is_at_content:
        return
    elif isinstance(part, ToolResult):
        yield _blocks(each for each in part.parts if not isinstance(each, Text))
        yield _blocks(part.parts)
    elif part is None:
        suspects = [each for each in message.leaves() if isinstance(each, Attachment | Opaque)]
        # Among several, the one at fault is found by halving.
        yield _blocks(suspects if len(suspects) == 1 else ())
    elif not isinstance(part, Text) or message.role == "assistant" or part not in message.parts:
        yield _blocks([part])


def _named_attachments(refusal: Refusal, attachments: list[Attachment]) -> list[Attachment]:
    """The refusal says what kind of attachment, but not which."""
    if refusal.search(_LINKS) and (links := [part for part in attachments if part.url]):
        return [part for part in links if part.url and part.url in refusal.text] or links
    if refusal.search(_STORED_FILES):
        return [part for part in attachments if part.stored and part.text is None]
    if not refusal.search(_MEDIA):
        return []
    types = {part.mime for part in attachments if part.mime}
    refused = {mime for mime in types if refusal.search(f"unsupported.{{0,200}}{re.escape(mime)}")}
    return (
        [part for part in attachments if part.mime in refused]
        or [part for part in attachments if refusal.search(rf"\b{part.noun}")]
        or attachments
    )


def _may_name_a_setting(refusal: Refusal, sent: Sent) -> bool:
    nested = [key for field in sent.fields.values() if isinstance(field.value, dict) for key in field.value]
    words = {plain(word) for word in _WORD.findall(refusal.message)}
    names = {plain(name) for name in (*sent.fields, *nested)} - _EVERYDAY
    return bool(words & names or re.search(_LIKELY_SETTINGS, refusal.text, re.IGNORECASE | re.MULTILINE))


def _reasoning(parts: list[Part]) -> list[str]:
    return _names(part for part in parts if isinstance(part, Reasoning))


def _plain_reasoning(sent: Sent) -> Iterator[Remedy]:
    """Reasoning that is only text is never refused for whose it is, so the field goes for good."""
    for key in ("reasoning_content", "reasoning"):
        if any(isinstance(each.node, dict) and isinstance(each.node.get(key), str) for each in sent.messages):
            yield Remedy(FIELD, f"message/{plain(key)}")


def _stated_length(refusal: Refusal, pointers: list[pointing.Pointer]) -> Iterator[Remedy]:
    """An output that is longer than a number in the refusal may keep its head and tail."""
    for result in (each.part for each in pointers if isinstance(each.part, ToolResult)):
        longest = max((len(each.text) for each in result.parts if isinstance(each, Text)), default=0)
        if most := max((each for each in numbers_in(refusal) if 1000 <= each < longest), default=0):
            yield limit("max_text_chars", most)


def _kinds(reasoning: Iterable[Reasoning]) -> list[Remedy]:
    return _useful(
        Remedy(FIELD, f"message/{plain(tag_of(part.node))}")
        if part.is_field
        else Remedy(TYPE, tag_of(part.node))
        for part in reasoning
    )


def _signatures(parts: list[Part]) -> list[str]:
    return [signature_fingerprint(part) for part in parts if signature_of(part)]


def _names(parts: Iterable[Part]) -> list[str]:
    return [part.fingerprint for part in parts]


def _blocks(parts: Iterable[Part]) -> Remedy:
    return without_blocks(_names(parts))


def _useful(remedies: Iterable[Remedy]) -> list[Remedy]:
    return [each for each in dict.fromkeys(remedies) if each != without_blocks(())]
