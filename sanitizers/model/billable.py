"""Finds what a provider charges for in JSON that the conversation model leaves unread."""

import re
from collections.abc import Iterator
from dataclasses import replace

from fairlead.sanitizers.jsonio import Json, Object, object_at, text_at, to_text
from fairlead.sanitizers.media.attachments import decode_base64
from fairlead.sanitizers.media.clips import Clip, linked_clip, read_clip
from fairlead.sanitizers.model.parts import Attachment

TOOL_FIELDS = ("tools", "functions", "toolConfig")
FORMAT_FIELDS = ("response_format", "text")

_CLIP_BLOCKS = {
    name: kind
    for kind in ("audio", "video")
    for name in (kind, f"input_{kind}", f"{kind}_url", f"input_{kind}_reference")
}
_DATA_URL = re.compile(r"data:([^;,]{0,64})[^,]{0,256},")
_SECONDS = re.compile(r"(\d{1,6}(?:\.\d{1,9})?)s")


def instructions_in(value: Json) -> str:
    """Returns the text of a system prompt, whether it is a string, a list of blocks or Gemini's content."""
    if isinstance(value, dict):
        if "cachePoint" in value:
            return ""
        value = value.get("parts", value.get("text", value))
    if isinstance(value, list):
        return "\n".join(filter(None, map(instructions_in, value)))
    return value if isinstance(value, str) else "" if value is None else to_text(value)


def tools_in(value: Json) -> Iterator[Object]:
    """Yields each tool that the model is shown. A deferred tool costs nothing until it is searched for."""
    if isinstance(value, list):
        for item in value:
            yield from tools_in(item)
    elif isinstance(value, dict) and value and not value.get("defer_loading") and "cachePoint" not in value:
        groups = [value.get(key) for key in ("tools", "functionDeclarations", "function_declarations")]
        yield from tools_in(groups) if any(groups) else [object_at(value, "function", "toolSpec") or value]


def schema_in(format: Json) -> Json:
    """Returns the schema that the reply must follow, or None."""
    return object_at(format, "json_schema", "format").get("schema")


def descriptions_in(schema: Json) -> str:
    """Returns the prose in a tool or a schema, which reaches the model whatever becomes of the JSON."""
    found, waiting = [], [schema]
    while waiting:
        node = waiting.pop()
        if isinstance(node, dict):
            if description := text_at(node, "description"):
                found.append(description)
            waiting += node.values()
        elif isinstance(node, list):
            waiting += node
    return "\n".join(found)


def signature_on(node: Json) -> str:
    """Returns the sealed thoughts that Gemini attaches to a call."""
    return text_at(node, "thoughtSignature", "thought_signature") or text_at(
        object_at(object_at(node, "extra_content"), "google"), "thought_signature"
    )


def clip_of(part: Attachment) -> Clip | None:
    """Returns the audio or video in an attachment, cut to what Gemini's `videoMetadata` asks for."""
    clip = part.clip if part.data else linked_clip(part.mime)
    if clip is None or not (asked := object_at(part.node, "videoMetadata", "video_metadata")):
        return clip
    start, end = (
        float(found[1]) if (found := _SECONDS.fullmatch(text_at(asked, f"{n}Offset", f"{n}_offset"))) else 0
        for n in ("start", "end")
    )
    if part.data:
        return replace(clip, seconds=max(min(end or clip.seconds, clip.seconds) - start, 0))
    return replace(clip, seconds=end - start) if end > start else clip


def clip_in(block: Json) -> Clip | None:
    """Returns the audio or video in a block that is forwarded unread, such as `input_audio`."""
    if not isinstance(block, dict):
        return None
    name = text_at(block, "type") or next(iter(block), "")
    if not (kind := _CLIP_BLOCKS.get(name)):
        return None
    holder = object_at(block, name) or block
    holder, format = object_at(holder, "source") or holder, text_at(holder, "format")
    payload = text_at(holder, "data", "bytes", "url", name, f"{kind}_url")
    if head := _DATA_URL.match(payload):
        payload, format = payload[head.end() :], head[1]
    elif not payload or ":" in payload[:32]:
        return linked_clip(f"{kind}/")
    # Undoing percent escapes is slow, and no provider does it.
    data = None if "%" in payload else decode_base64(payload)[0]
    return read_clip(data, f"{kind}/{format}") if data else None
