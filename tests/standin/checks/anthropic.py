"""The Messages API, at Anthropic, on Vertex and through Bedrock's InvokeModel."""

import re

from tests.standin import seals
from tests.standin.checks.anthropic_history import Turn, check_history
from tests.standin.checks.anthropic_shapes import FIELDS, PLACES, SOURCES, THINKING, UNMARKABLE
from tests.standin.checks.base import without
from tests.standin.checks.claude import ClaudeCheck
from tests.standin.refusal import require

EXTRA = "Extra inputs are not permitted"


class Check(ClaudeCheck):
    def run(self):
        self.parameters()
        self.tools()
        for index, block in enumerate(_blocks(self.body.get("system") or [])):
            self.shape(f"system.{index}", "system", block)
            self.block(f"system.{index}", "system", block)
        turns = self.turns()
        check_history(turns, self.body, self.quirks)
        for turn in turns:
            for path, block in turn.blocks:
                self.block(path, turn.role, block, turn.merged_path(block))
        if turns[-1].role == "assistant":
            last = turns[-1].blocks[-1][1] if turns[-1].blocks else {}
            if last.get("type") not in ("server_tool_use", "compaction"):
                self.prefill(last.get("text", ""))
        if self.body.get("cache_control"):
            self.mark("request", self.body["cache_control"].get("ttl"))
        self.mark_total()
        self.media_totals()

    def parameters(self):
        body = self.body
        refused = ["max_tokens", "metadata", "stream"] if self.counting and not self.on_bedrock else []
        refused += ["model", "stream", "cache_control"] if self.on_bedrock else []
        for name in refused:
            require(name not in body, f"{name}: {EXTRA}")
        require(self.counting or "max_tokens" in body, "max_tokens: Field required")
        thinking = body.get("thinking") or {}
        if "block_binding" in thinking:
            betas = self.betas + " ".join(body.get("anthropic_beta", ()))
            allowed = "thinking-binding-controls" in betas and thinking.get("type") != "disabled"
            require(allowed, f"thinking.block_binding: {EXTRA}")
        self.drops_unbound = thinking.get("block_binding", {}).get("prefix_mismatch_behavior") == "drop_block"
        require(
            self.quirks.forced_tool_choice
            or (body.get("tool_choice") or {}).get("type") not in ("tool", "any"),
            'tool_choice: type "tool" and "any" are not supported for this model.',
        )

    def tools(self):
        tools = self.body.get("tools") or []
        self.declared = [tool["name"] for tool in tools if "name" in tool]
        self.tool_names(self.declared)
        for index, tool in enumerate(tools):
            if tool.get("type") in (None, "custom"):
                require("input_schema" in tool, f"tools.{index}.custom.input_schema: Field required")
                self.schema(index, tool["input_schema"], tool.get("strict"))
            self.seen.add("system", "tools", without(tool, "cache_control"), name=tool.get("name", ""))
            if tool.get("cache_control"):
                self.mark(f"tools.{index}", tool["cache_control"].get("ttl"))

    def turns(self):
        """Checks each message's shape, and merges runs of one role."""
        messages = self.body.get("messages")
        require(isinstance(messages, list), "messages: Field required")
        require(messages, "messages: at least one message is required")
        require(len(messages) <= 100_000, "messages: List should have at most 100000 items")
        turns = []
        for index, message in enumerate(messages):
            path = f"messages.{index}"
            require(isinstance(message, dict), f"{path}: Input should be a valid dictionary")
            role, content = message.get("role"), message.get("content")
            if self.is_novel(role, "user", message):
                continue
            require(
                role in ("user", "assistant", "system"),
                f'messages: Unexpected role "{role}". Allowed roles are "user" or "assistant"',
            )
            fields = ("role", "content", *(("clear_at", "output_config") if role == "system" else ()))
            for key in self.unknown_keys(message, fields):
                require(False, f"{path}.{key}: {EXTRA}")
            require(isinstance(content, str | list), f"{path}.content: Input should be a valid list")
            require(content or role != "user", f"{path}: user messages must have non-empty content")
            if not turns or turns[-1].role != role:
                turns.append(Turn(role, index, len(turns), []))
            for position, block in enumerate(_blocks(content)):
                self.shape(f"{path}.content.{position}", role, block)
                turns[-1].blocks.append((f"{path}.content.{position}", block))
            self.note_words(f"{path}.content", content)
        return turns

    def note_words(self, path, content):
        blocks = _blocks(content)
        if any(block["type"] == "text" and str(block["text"]).strip() for block in blocks):
            self.beside_words.update(f"{path}.{index}" for index in range(len(blocks)))

    def shape(self, path, role, block):
        require(isinstance(block, dict), f"{path}: Input should be a valid dictionary")
        require("type" in block, f"{path}.type: Field required")
        kind = block["type"]
        if kind in self.quirks.novel:
            return
        require(
            kind in PLACES["tool"] if role == "tool" else kind in FIELDS,
            f"{path}: Input tag '{kind}' found using 'type' does not match any of the expected tags: "
            + ", ".join(f"'{tag}'" for tag in sorted(PLACES[role])),
        )
        require(kind in PLACES[role], f"{path}: '{kind}' blocks are not permitted within {role} turns")
        if FIELDS[kind] is None:
            return
        required, optional = (names.split() for names in FIELDS[kind])
        for name in required:
            require(name in block, f"{path}.{kind}.{name}: Field required")
        marks = [] if kind in UNMARKABLE else ["cache_control"]
        for key in self.unknown_keys(block, ["type", *required, *optional, *marks]):
            require(False, f"{path}.{kind}.{key}: {EXTRA}")
        if kind == "tool_result":
            content = block.get("content") or []
            require(
                isinstance(content, str | list), f"{path}.tool_result.content: Input should be a valid list"
            )
            for index, inner in enumerate(_blocks(content)):
                self.shape(f"{path}.tool_result.content.{index}", "tool", inner)
            self.note_words(f"{path}.content", content)

    def block(self, path, role, block, merged_path=None, call_id=""):
        kind = block["type"]
        if kind == "text":
            require(
                block["text"] or not block.get("cache_control"),
                f"{path}.text: cache_control cannot be set for empty text blocks",
            )
            for citation in block.get("citations") or ():
                valid = citation.get("encrypted_index", seals.CLAUDE_BLOB) == seals.CLAUDE_BLOB
                require(valid, f"{path}: Invalid `encrypted_index` in `text` block")
            self.text(path, role, block["text"], call_id)
        elif kind in ("image", "document"):
            self.attachment(path, role, kind, block["source"], call_id)
        elif kind == "tool_use":
            self.call(path, block)
        elif kind == "tool_result":
            self.result(path, block)
        elif kind == "thinking":
            self.thinking(merged_path, block["thinking"], block["signature"], self.drops_unbound)
        elif kind in THINKING:
            self.redacted_thinking(merged_path, block["data"])
        else:
            self.other(path, kind, block)
            self.seen.add(role, "other", without(block, "cache_control"), id=call_id, name=kind)
        if block.get("cache_control"):
            self.mark(path, block["cache_control"].get("ttl"))

    def other(self, path, kind, block):
        if kind == "server_tool_use":
            pattern = "^srvtoolu_[a-zA-Z0-9_]+$"
            valid = re.fullmatch(pattern, block["id"])
            require(valid, f"{path}.server_tool_use.id: String should match pattern '{pattern}'")
        elif kind == "web_search_tool_result" and isinstance(block["content"], list):
            valid = all(found.get("encrypted_content") == seals.CLAUDE_BLOB for found in block["content"])
            require(valid, f"{path}: Invalid `encrypted_content` in `search_result` block")
        elif kind == "tool_addition":
            self.declared.append(block["tool"].get("name"))
        elif kind == "tool_reference":
            name = block["tool_name"]
            require(name in self.declared, f"Tool reference '{name}' not found in available tools")

    def attachment(self, path, role, kind, source, call_id):
        where, form = f"{path}.{kind}.source", source.get("type")
        forms = {"base64", *(("text", "content") if kind == "document" else ())}
        forms |= set() if self.quirks.host else {"url", "file"}
        require(
            form in forms,
            f"{where}: Input tag '{form}' found using 'type' does not match any of the expected tags",
        )
        for name in sorted(SOURCES[form]):
            require(name in source, f"{where}.{form}.{name}: Field required")
        for key in self.unknown_keys(source, {"type", *SOURCES[form]}):
            require(False, f"{where}.{form}.{key}: {EXTRA}")
        if form == "url":
            require(source["url"].lower().startswith("https://"), "Only HTTPS URLs are supported.")
            require("unreachable" not in source["url"], "Unable to download the file. Please verify the URL.")
            self.seen.add(role, "url", source["url"], id=call_id)
        elif form == "file":
            require("expired" not in source["file_id"], f"File not found: {source['file_id']}", 404)
            self.seen.add(role, "url", source["file_id"], id=call_id)
        elif kind == "image":
            self.image(path, role, source["media_type"], source["data"], call_id)
        elif form == "content":
            for block in _blocks(source["content"]):
                self.block(path, role, block, call_id=call_id)
        else:
            mime = "text/plain" if form == "text" else "application/pdf"
            require(source["media_type"] == mime, f"{where}.{form}.media_type: Input should be '{mime}'")
            (self.text if form == "text" else self.pdf)(path, role, source["data"], call_id)

    def call(self, path, block):
        _check_id(f"{path}.tool_use.id", block["id"])
        require(isinstance(block["input"], dict), f"{path}.tool_use.input: Input should be an object")
        require(block["name"], f"{path}.tool_use.name: String should have at least 1 character")
        require(len(block["name"]) <= 200, f"{path}.tool_use.name: String should have at most 200 characters")
        self.seen.add("assistant", "call", block["input"], id=block["id"], name=block["name"])

    def result(self, path, block):
        call_id, content = block["tool_use_id"], block.get("content") or []
        _check_id(f"{path}.tool_result.tool_use_id", call_id)
        require(
            "status" not in block or "is_error" not in block,
            f"{path}.tool_result: `status` and `is_error` cannot both be set",
        )
        if block.get("is_error"):
            require(content, f"{path}.tool_result: content cannot be empty if `is_error` is true")
            require(
                all(inner["type"] == "text" for inner in _blocks(content)),
                f"{path}.tool_result: all content must be type `text` if `is_error` is true",
            )
        self.seen.add("tool", "result", "error" if block.get("is_error") else "", id=call_id)
        if isinstance(content, str):
            self.seen.add("tool", "text", content, id=call_id)
            return
        for index, inner in enumerate(content):
            where = f"{path}.tool_result.content.{index}"
            require(
                not inner.get("cache_control"),
                f"{where}: cache_control may not be specified within `tool_result.content`. Instead, place it "
                "directly on `tool_result`",
            )
            self.block(where, "tool", inner, call_id=call_id)


def _blocks(content):
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return content


def _check_id(path, value):
    pattern = "^[a-zA-Z0-9_-]+$"
    require(isinstance(value, str), f"{path}: Input should be a valid string")
    require(re.fullmatch(pattern, value), f"{path}: String should match pattern '{pattern}'")
