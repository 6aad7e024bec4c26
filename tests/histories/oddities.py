"""What looks broken, or is rare, and yet is valid. Each entry takes the author and makes one instance."""

import re

from tests.standin import media, seals
from tests.standin.wire import Entry

NOVEL_FIELD, NOVEL_TYPE = "added_next_month", "hologram"
NOVEL = frozenset({NOVEL_FIELD, NOVEL_TYPE})
URL = "https://example.com/a.png"
WAV = media.b64(b"RIFF\0\0\0\0WAVEfmt ")


def novel_part(w):
    return {NOVEL_TYPE: {"depth": 3}} if w.name in ("gemini", "bedrock") else {"type": NOVEL_TYPE, "depth": 3}


def with_mark(w, parts, **ttl):
    *earlier, last = w.parts(parts)
    if w.name == "bedrock":
        return [*earlier, last, {"cachePoint": {"type": "default", **ttl}}]
    return [*earlier, last | {"cache_control": {"type": "ephemeral", **ttl}}]


def respelled(w, entry):
    """The same entry in another form that the API takes."""
    if w.name == "gemini" and "parts" in entry:
        entry = entry | {"parts": [_snake_case(part, depth=2) for part in entry["parts"]]}
        return {key: value for key, value in entry.items() if (key, value) != ("role", "user")}
    content = entry.get("content")
    if (
        w.name != "bedrock"
        and isinstance(content, list)
        and [set(part) for part in content] == [{"type", "text"}]
    ):
        return {key: value for key, value in entry.items() if key != "type"} | {"content": content[0]["text"]}
    return entry


def _snake_case(value, depth):
    if not depth or not isinstance(value, dict) or "reasoningContent" in value:
        return value
    return {
        re.sub("([A-Z])", r"_\1", key).lower(): _snake_case(inner, depth - 1) for key, inner in value.items()
    }


def search(a):
    """A server tool's call and its result."""
    id = a.name("srvtoolu_")
    found = {"type": "web_search_result", "url": URL, "title": "A", "encrypted_content": seals.CLAUDE_BLOB}
    return [
        {"type": "server_tool_use", "id": id, "name": "web_search", "input": {"query": "tides"}},
        {"type": "web_search_tool_result", "tool_use_id": id, "content": [found]},
    ]


def _search_result(a):
    return {"type": "search_result", "source": URL, "title": "A", "content": [a.w.text(a.words("found"))]}


def _url_safe_image(a):
    return a.w.image(media.b64(a.picture("JPEG")).replace("+", "-").replace("/", "_"), "image/jpeg")


def _stored_state(a, **fields):
    """The call is in the part of the history that the provider holds."""
    a.history.fields |= fields
    return a.w.user(a.w.result(a.name("stored"), a.output()))


def _pending_search(a):
    (call, found), id = search(a), a.name("call")
    waiting = a.w.assistant(call, a.w.call(id)) + a.w.user(a.w.result(id, a.output()))
    return waiting + a.w.assistant(found, a.w.call(f"{id}b")) + a.w.user(a.w.result(f"{id}b", a.output()))


def _running_call(a):
    id, wait = a.name("call"), a.name("wait")
    started = a.w.assistant(a.w.call(id)) + a.w.user(a.w.result(id, a.output()) | {"status": "running"})
    return (
        started
        + a.w.assistant(a.w.call(wait, "wait"))
        + a.w.user(*(a.w.result(i, a.output()) for i in (wait, id)))
    )


def _toolset_call(a):
    id, toolset = a.name("call"), {"toolset_name": "browser"}
    return a.w.assistant(a.w.call(id) | toolset) + a.w.user(a.w.result(id, a.output()) | toolset)


def _chat_step(a, call, **fields):
    return [
        {"role": "assistant", "content": "", "tool_calls": [call], **fields},
        a.w.result(call["id"], a.output()),
    ]


def _item_pair(a, kind, call, output):
    id = a.name("call")
    return [{"type": kind, "call_id": id, **call}, {"type": f"{kind}_output", "call_id": id, **output}]


def _screenshot(a):
    shot = {"type": "computer_screenshot", "image_url": media.data_url(a.picture())}
    return _item_pair(a, "computer_call", {"action": {"type": "screenshot"}}, {"output": shot})


def _distant_output(a):
    id = a.name("call")
    return a.w.assistant(a.w.call(id), "Meanwhile.") + a.w.user(a.users_text(), a.w.result(id, a.output()))


def _gemini_batch(a, signature):
    """No ids, and only the first call is signed."""
    calls = a.w.call(None, signature=signature), a.w.call(None, signature=None)
    return a.w.assistant(*calls) + a.w.user(
        a.w.result(None, a.output()), a.w.result(None, a.output()), a.image()
    )


def _greeting(a):
    return a.w.assistant("Welcome.")


def _system(a):
    return a.w.message("system", a.words("reminder"))


OPENINGS = {
    "anthropic": (
        _greeting,
        lambda a: _stored_state(a, thread={"type": "continue", "id": "thread_1"}),
        lambda a: a.w.assistant({"type": "compaction", "content": "A summary."}),
    ),
    "chat": (_greeting, lambda a: a.w.message("developer", "Be kind.")),
    "responses": (
        _greeting,
        lambda a: _stored_state(a, previous_response_id="resp_1", store=True),
        lambda a: _stored_state(a, conversation="conv_1", store=True),
        lambda a: [{"type": "additional_tools", "role": "developer", "tools": [a.w.tool("exec")]}],
        lambda a: [{"type": "compaction", "encrypted_content": seals.encrypt_item()}],
    ),
    "gemini": (_greeting,),
    "bedrock": (_greeting,),
}
PROMPT_PARTS = {
    "anthropic": (
        lambda a: {"type": "image", "source": {"type": "url", "url": URL}},
        lambda a: {"type": "image", "source": {"type": "file", "file_id": "file_1"}},
        lambda a: {
            "type": "document",
            "source": {"type": "text", "media_type": "text/plain", "data": "Notes."},
        },
        lambda a: {"type": "container_upload", "file_id": "file_1"},
        _search_result,
    ),
    "chat": (
        lambda a: {"type": "image_url", "image_url": {"url": URL, "detail": "low"}},
        lambda a: {"type": "input_audio", "input_audio": {"data": WAV, "format": "wav"}},
        lambda a: {"type": "file", "file": {"file_id": "file-1"}},
        lambda a: a.w.image(a.picture("JPEG"), "image/png"),
        lambda a: a.w.text(""),
    ),
    "responses": (
        lambda a: {"type": "input_image", "file_id": "file-1", "detail": "auto"},
        lambda a: {"type": "input_file", "file_url": "https://example.com/a.pdf"},
        lambda a: {
            "type": "input_file",
            "filename": "a.csv",
            "file_data": media.data_url(b"a,b", "text/csv"),
        },
        lambda a: a.w.text("Cached.") | {"prompt_cache_breakpoint": {"mode": "explicit"}},
        lambda a: a.w.image(a.picture("JPEG"), "image/png"),
    ),
    "gemini": (
        lambda a: {
            "fileData": {"mimeType": "video/mp4", "fileUri": "gs://bucket/a.mp4"},
            "videoMetadata": {},
        },
        lambda a: a.w.image(WAV, "audio/wav"),
        lambda a: a.w.image(b"Notes.", "text/plain"),
        _url_safe_image,
    ),
    "bedrock": (
        lambda a: {"image": {"format": "png", "source": {"s3Location": {"uri": "s3://bucket/a.png"}}}},
        lambda a: {"guardContent": {"text": {"text": "Guarded."}}},
        lambda a: {"video": {"format": "mp4", "source": {"s3Location": {"uri": "s3://bucket/a.mp4"}}}},
    ),
}
AFTER_PROMPTS = {
    "anthropic": (_system, lambda a: [_system(a)[0] | {"output_config": {"effort": "low"}}]),
    "chat": (_system,),
    "responses": (
        _system,
        lambda a: [{"type": "function_call_output", "name": "notify", "output": a.output()}],
        lambda a: [{"type": "configuration_update", "reasoning": {"effort": "low"}}],
    ),
    "bedrock": (_system,),
}
REPLY_PARTS = {
    "anthropic": (
        search,
        lambda a: [a.w.thinking("")],
        lambda a: [{"type": "redacted_thinking", "data": seals.CLAUDE_BLOB}],
        lambda a: [{"type": "connector_text", "connector_text": "Aside."}],
    ),
    "chat": (lambda a: [{"type": "refusal", "refusal": "Not that."}],),
    "responses": (
        lambda a: [Entry(type="web_search_call", id=a.name("ws_"), status="completed")],
        lambda a: [Entry(role="assistant", content="Working.", phase="commentary", id=a.name("msg_"))],
        lambda a: [{"type": "refusal", "refusal": "Not that."}],
    ),
    "gemini": (
        lambda a: [{"text": "", "thoughtSignature": seals.THOUGHT_SIGNATURE}],
        lambda a: [
            {"executableCode": {"language": "PYTHON", "code": "1"}},
            {"codeExecutionResult": {"output": "1"}},
        ],
        lambda a: [a.image()],
    ),
    "bedrock": (lambda a: [{"reasoningContent": {"redactedContent": seals.CLAUDE_BLOB}}],),
}
AFTER_REPLIES = {
    "anthropic": (_greeting, lambda a: [{"role": "assistant", "content": []}]),
    "chat": (_greeting, lambda a: [{"role": "assistant", "content": "", "name": "helper"}]),
    "responses": (_greeting,),
    "gemini": (_greeting,),
}
RESULT_PARTS = {
    "anthropic": (_search_result, lambda a: {"type": "tool_reference", "tool_name": "read"}),
    "bedrock": (lambda a: {"json": {"rows": [1, 2]}}, lambda a: {"text": " "}),
}
STEPS = {
    "anthropic": (_pending_search, _running_call, _toolset_call),
    "chat": (
        lambda a: _chat_step(a, a.w.call("functions.read:0"), reasoning_content=""),
        lambda a: _chat_step(a, a.w.call(a.name("call"), input='{"cut off')),
        lambda a: _chat_step(
            a, {"id": a.name("call"), "type": "custom", "custom": {"name": "exec", "input": "ls"}}
        ),
        lambda a: _chat_step(
            a, a.w.call(a.name("call")) | {"extra_content": {"google": {"thought_signature": "eA=="}}}
        ),
        lambda a: [
            {"role": "assistant", "content": None, "function_call": {"name": "read", "arguments": "{}"}},
            {"role": "function", "name": "read", "content": a.output()},
        ],
    ),
    "responses": (
        lambda a: _item_pair(
            a, "custom_tool_call", {"name": "exec", "input": "ls()"}, {"output": a.output()}
        ),
        lambda a: _item_pair(
            a, "shell_call", {"action": {"commands": ["ls"]}}, {"output": [{"stdout": "a"}]}
        ),
        _screenshot,
        _distant_output,
    ),
    "gemini": (
        lambda a: _gemini_batch(a, seals.THOUGHT_SIGNATURE),
        lambda a: _gemini_batch(a, "skip_thought_signature_validator"),
    ),
}
