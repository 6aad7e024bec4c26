"""Reads recorded exchanges with live providers. docs/tokens.md describes the files."""

import hashlib
import json
import lzma
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from fairlead.proxy import UnreadableRequest
from fairlead.proxy.engine.library import default_engine
from fairlead.sanitizers.apis import profile_for
from fairlead.sanitizers.apis.dialect import Dialect
from fairlead.sanitizers.model import billable
from fairlead.sanitizers.model.fields import Field
from fairlead.sanitizers.model.message import Message
from fairlead.sanitizers.model.parts import Attachment, Part, Reasoning, Text, ToolCall, ToolResult
from fairlead.sanitizers.profiles import DialectName, Profile

_PATHS: dict[DialectName, str] = {
    "anthropic": r"/messages$|awPredict$|/invoke$",
    "chat": r"/chat/completions$",
    "responses": r"/responses$",
    "gemini": r"enerateContent$",
    "bedrock": r"/converse",
}
_MODEL_IN_PATH = re.compile(r"models?/(.*?)(:[a-zA-Z]+|/converse.*|/invoke)$")
_STATE_FIELDS = (
    "previous_response_id",
    "conversation",
    "cachedContent",
    "prompt",
    "mcp_servers",
    "container",
)
_SEARCH_FIELDS = ("web_search_options", "search_settings")


class Request(NamedTuple):
    body: bytes
    dialect: Dialect
    fields: dict[str, Field]
    messages: list[Message]


@dataclass(frozen=True)
class Recording:
    provider: str
    model: str
    profile: Profile
    request: Request
    # The provider's count of the input.
    tokens: int
    kind: str
    held_out: bool


def recordings(folder: Path) -> list[Recording]:
    """Every accepted request with a count, once."""
    found: dict[tuple[str, str], Recording] = {}
    for file in sorted(folder.glob("*.jsonl.xz")):
        with lzma.open(file) as lines:
            for exchange in map(json.loads, lines):
                accepted = exchange["status"] == 200 and not exchange["failed"] and exchange["input_tokens"]
                if accepted and (recording := _read(exchange)):
                    found.setdefault((exchange["url"], exchange["body"]), recording)
    if not found:
        raise SystemExit(f"{folder} holds no *.jsonl.xz file with an accepted request")
    return list(found.values())


def _read(exchange: dict) -> Recording | None:
    url = urlsplit(unquote(exchange["url"]))
    dialect = next((name for name, path in _PATHS.items() if re.search(path, url.path)), None)
    if dialect is None:
        return None
    try:
        read, messages = default_engine().pipeline(body := exchange["body"].encode(), dialect).view()
    except UnreadableRequest:
        return None
    request = Request(body, read.dialect, read.fields, messages)
    model = read.model or (found[1] if (found := _MODEL_IN_PATH.search(url.path)) else "")
    # A folder of cassettes holds variants of one test, so a whole folder goes to one side of the split.
    test = exchange["source"].partition("#")[0]
    group = test.rpartition("/")[0].split("/", 4)[-1] if "rig:" in test else test
    held_out = hashlib.sha256(group.encode()).digest()[0] % 3 == 0
    provider = _provider(url.hostname)
    profile = profile_for(dialect, "vertex" if provider == "vertex" else None, model)
    return Recording(provider, model, profile, request, exchange["input_tokens"], _kind(request), held_out)


def _provider(host: str) -> str:
    if "googleapis" in host:
        return "vertex" if "aiplatform" in host else "gemini"
    name = host.split(".")[-2] if "." in host else host
    return "bedrock" if "bedrock" in host else name


def _kind(request: Request) -> str:
    fields, parts = json.loads(request.body), list(leaves(request))
    tools = list(
        billable.tools_in([v for name, v in preamble(request).items() if name in billable.TOOL_FIELDS])
    )
    files = [part for part in parts if isinstance(part, Attachment) and part.text is None]
    others = [part for part in parts if not isinstance(part, Text | ToolCall | Reasoning | Attachment)]
    clips = [billable.clip_in(part.node) for part in others]
    if (
        any(fields.get(name) for name in _STATE_FIELDS + _SEARCH_FIELDS)
        or any("name" not in tool or tool.get("type") not in (None, "function", "custom") for tool in tools)
        or any(not part.data for part in files)
        or not all(clips)
    ):
        return "Unseen content"
    if clips or any(part.clip for part in files):
        return "Audio and video"
    if files:
        return "Images" if all(part.kind == "image" for part in files) else "PDFs and other files"
    if any(isinstance(part, Reasoning) for part in parts):
        return "Reasoning"
    if any(_is_padding(text) for text in texts(request)):
        return "Repeated sentences"
    return "Tools" if tools or any(isinstance(part, ToolCall) for part in parts) else "Text"


def _is_padding(text: str) -> bool:
    words = text.split()
    return len(words) > 100 and len(words) > 8 * len(set(words))


def leaves(request: Request) -> Iterator[Part]:
    for message in request.messages:
        for part in message.parts:
            yield from part.parts if isinstance(part, ToolResult) else [part]


def preamble(request: Request) -> dict[str, object]:
    return {
        name: request.fields[name].value for name in request.dialect.preamble_keys if name in request.fields
    }


def texts(request: Request) -> list[str]:
    others = billable.TOOL_FIELDS + billable.FORMAT_FIELDS
    prompts = [
        billable.instructions_in(value) for name, value in preamble(request).items() if name not in others
    ]
    return prompts + [part.text for part in leaves(request) if isinstance(part, Text)]
