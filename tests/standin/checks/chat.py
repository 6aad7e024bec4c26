"""Chat Completions, at OpenAI, on Azure and on compatible servers."""

import itertools
import re

from tests.standin.checks.base import repeated
from tests.standin.checks.openai import OpenAICheck
from tests.standin.refusal import require

_PART_TYPES = ("text", "image_url", "input_audio", "refusal", "audio", "file")
_PARTS = {
    "system": ("text",),
    "developer": ("text",),
    "user": ("text", "image_url", "input_audio", "file"),
    "assistant": ("text", "refusal"),
    "tool": ("text",),
    "function": ("text",),
}


class Check(OpenAICheck):
    BAD_IMAGE = (
        "You uploaded an unsupported image. Please make sure your image has of one the following formats: "
        "['png', 'jpeg', 'gif', 'webp']."
    )
    BAD_IMAGE_CODE = "invalid_image_format"

    def run(self):
        for index, tool in enumerate(self.array("tools", self.body.get("tools") or [], 128)):
            name = tool[tool["type"]]["name"]
            self.tool_name(f"tools[{index}].function.name", name)
            self.seen.add("system", "tools", tool, name=name)
        messages = self.array("messages", self.body.get("messages"), empty=False)
        for index, message in enumerate(messages):
            self.message(index, message)
        if self.quirks.server == "mistral":
            self.mistral(messages)
        self.pairs(messages)
        self.image_total()

    def message(self, index, message):
        path = f"messages[{index}]"
        self.typed(path, message, dict, "an object")
        role, content = message.get("role"), message.get("content")
        if self.is_novel(role, "user", message):
            return
        self.one_of(f"{path}.role", role, tuple(_PARTS))
        calls = message.get("tool_calls")
        if calls is not None:
            self.array(f"{path}.tool_calls", calls, empty=False)
        acts = role == "assistant" and any(
            map(message.get, ("tool_calls", "function_call", "audio", "refusal"))
        )
        require(
            content is not None or acts,
            "Invalid value for 'content': expected a string, got null.",
            param=f"messages.[{index}].content",
        )
        if role == "assistant":
            self.assistant(index, message, acts)
        call_id = ""
        if role in ("tool", "function"):
            if role == "tool":
                require("tool_call_id" in message, f"Missing required parameter: '{path}.tool_call_id'.")
                call_id = self.string(
                    f"{path}.tool_call_id", message["tool_call_id"], self.quirks.max_call_id
                )
            self.seen.add("tool", "result", id=call_id)
        if isinstance(content, str):
            self.text(f"{path}.content", role, content, call_id)
        elif content is not None:
            for position, part in enumerate(self.array(f"{path}.content", content, empty=False)):
                self.part(f"{path}.content[{position}]", role, part, call_id)
        for position, call in enumerate(calls or ()):
            self.call(f"{path}.tool_calls[{position}]", call)

    def assistant(self, index, message, acts):
        server = self.quirks.server
        require(
            server != "moonshot" or acts or message.get("content"),
            f"Invalid request: the message at position {index} with role 'assistant' must not be empty",
        )
        require(
            server != "deepseek"
            or not message.get("tool_calls")
            or message.get("reasoning_content") is not None,
            "The `reasoning_content` in the thinking mode must be passed back to the API.",
        )
        if message.get("reasoning_content"):
            self.seen.add("assistant", "reasoning", message["reasoning_content"])

    def text(self, path, role, text, call_id):
        role = {"developer": "system", "function": "tool"}.get(role, role)
        self.seen.add(role, "text", self.string(path, text), id=call_id)

    def part(self, path, role, part, call_id):
        self.typed(path, part, dict, "an object")
        kind = part.get("type")
        if self.is_novel(kind, role, part):
            return
        self.one_of(f"{path}.type", kind, _PART_TYPES)
        if kind == "image_url" and role != "user":
            require(
                self.quirks.ignores_misplaced_images,
                f"Invalid '{path.partition('.')[0]}'. Image URLs are only allowed for messages with role 'user', "
                f"but this message with role '{role}' contains an image URL.",
                code="invalid_value",
                param=path.partition(".")[0],
            )
            return
        self.one_of(f"{path}.type", kind, _PARTS[role])
        self.fields(
            path, part, f"type {kind}", "prompt_cache_breakpoint" + " cache_control" * (role != "developer")
        )
        if kind in ("text", "refusal"):
            self.text(f"{path}.{kind}", role, part[kind], call_id)
            return
        self.typed(f"{path}.{kind}", part[kind], dict, "an object")
        if kind == "image_url":
            self.fields(f"{path}.image_url", part[kind], "url", "detail")
            self.image(f"{path}.image_url.url", role, part[kind]["url"])
        elif kind == "file":
            self.fields(f"{path}.file", part[kind], "", "file_data file_id filename")
            self.file(f"{path}.file", role, part[kind], only_pdf=True)
        else:
            self.seen.add(role, "other", part, name=kind)

    def call(self, path, call):
        kind = "custom" if call.get("type") == "custom" else "function"
        self.fields(path, call, f"id type {kind}", "index extra_content")
        self.string(f"{path}.id", call["id"], self.quirks.max_call_id, empty=False)
        field = "input" if kind == "custom" else "arguments"
        self.fields(f"{path}.{kind}", call[kind], f"name {field}")
        self.tool_name(f"{path}.{kind}.name", call[kind]["name"])
        (self.string if kind == "custom" else self.arguments)(f"{path}.{kind}.{field}", call[kind][field])
        self.seen.add("assistant", "call", call[kind][field], id=call["id"], name=call[kind]["name"])

    def pairs(self, messages):
        calls, awaited = [], []
        for index, message in enumerate([*messages, {"role": "end"}]):
            if message["role"] == "tool":
                call_id = message["tool_call_id"]
                preceding = "preceding" if self.quirks.server == "deepseek" else "preceeding"
                require(
                    calls,
                    f"Invalid parameter: messages with role 'tool' must be a response to a {preceding} message "
                    "with 'tool_calls'.",
                    param=f"messages.[{index}].role",
                )
                require(
                    call_id in awaited,
                    f"Invalid parameter: Duplicate value for 'tool_call_id' of '{call_id}'."
                    if call_id in calls
                    else f"Invalid parameter: 'tool_call_id' of '{call_id}' not found in 'tool_calls' of previous "
                    "message.",
                    param=f"messages.[{index}].tool_call_id",
                )
                awaited.remove(call_id)
                continue
            require(
                not awaited,
                "An assistant message with 'tool_calls' must be followed by tool messages responding to each "
                f"'tool_call_id'. The following tool_call_ids did not have response messages: {', '.join(awaited)}",
                param=f"messages.[{index}].role",
            )
            calls = [call["id"] for call in message.get("tool_calls") or ()]
            require(not repeated(calls), f"Invalid parameter: Duplicate tool call id in messages[{index}].")
            awaited = list(calls)

    def mistral(self, messages):
        for piece in self.seen.calls + self.seen.of("result"):
            require(
                not piece.id or re.fullmatch("[a-zA-Z0-9]{9}", piece.id),
                f"Tool call id was {piece.id} but must be a-z, A-Z, 0-9, with a length of 9.",
            )
        require(
            len(self.seen.calls) == sum(message["role"] == "tool" for message in messages),
            "Not the same number of function calls and responses",
        )
        for before, message in itertools.pairwise(messages):
            require(
                before["role"] != "tool" or message["role"] in ("tool", "assistant"),
                f"Unexpected role '{message['role']}' after role 'tool'",
            )
