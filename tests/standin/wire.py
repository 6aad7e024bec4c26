"""Builders of native requests, with the same methods for every dialect.

    w = WIRES["chat"]
    body = w.request(
        w.user("What is this?", w.image(media.png())),
        w.assistant("Let me look.", w.call("c1", "read", {"path": "a.txt"})),
        w.user(w.result("c1", "the file's text")),
    )
    post(w.path(), json=body)

A part is a string, or a dict that goes in as it is. `user` and `assistant` return lists, because one turn
is several entries on OpenAI's APIs. Data is bytes, or a string that stands where the base64 would.
"""

import json

from tests.standin import seals
from tests.standin.media import b64, data_url

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
PDF = "application/pdf"


class Entry(dict):
    """A part that this dialect keeps outside a message's content."""


class Wire:
    history_key = "messages"
    assistant_role = "assistant"

    def __repr__(self):
        return self.name

    def parts(self, parts):
        return [self.text(part) if isinstance(part, str) else part for part in parts]

    def text(self, text):
        return {"type": "text", "text": text}

    def message(self, role, *parts):
        return [{"role": role, "content": self.parts(parts)}]

    def user(self, *parts):
        return self.message("user", *parts)

    def assistant(self, *parts):
        return self.message(self.assistant_role, *parts)

    def exchange(self, call_id, *output, name="read", input=None):
        """A call and its result."""
        return self.assistant(self.call(call_id, name, input)) + self.user(
            self.result(call_id, *output, name=name)
        )

    def request(self, *turns, system=None, tools=("read",), **fields):
        """`tools` holds names or native definitions. Other keywords become fields of the body."""
        history = [entry for turn in turns for entry in (turn if isinstance(turn, list) else [turn])]
        tools = [self.tool(tool) if isinstance(tool, str) else tool for tool in tools]
        return self.envelope(history, system, tools) | fields

    def streamed(self, body):
        """The path and the body that ask for this request's reply as a stream."""
        return self.path(stream=True), body | {"stream": True}


class Anthropic(Wire):
    name, model = "anthropic", "claude-opus-5-5"
    headers = (("x-api-key", "sk-ant-made-up"), ("anthropic-version", "2023-06-01"))

    def path(self, stream=False, model=None):
        return "/v1/messages"

    def envelope(self, history, system, tools):
        return _present(model=self.model, max_tokens=100, system=system, tools=tools) | {"messages": history}

    def tool(self, name, schema=SCHEMA):
        return {"name": name, "description": "A tool.", "input_schema": schema}

    def image(self, data, mime="image/png"):
        return {"type": "image", "source": {"type": "base64", "media_type": mime, "data": b64(data)}}

    def document(self, data, name="report"):
        return {"type": "document", "source": {"type": "base64", "media_type": PDF, "data": b64(data)}}

    def thinking(self, text, signature=None):
        signature = seals.sign_thinking(text) if signature is None else signature
        return {"type": "thinking", "thinking": text, "signature": signature}

    def call(self, id, name="read", input=None):
        return {"type": "tool_use", "id": id, "name": name, "input": {} if input is None else input}

    def result(self, id, *parts, name="read", error=False):
        return {
            "type": "tool_result",
            "tool_use_id": id,
            "content": self.parts(parts),
            **_present(is_error=error),
        }

    def replay(self, response):
        """A whole reply, as the entries that an agent adds to its history."""
        return self.assistant(*response["content"])


class Chat(Wire):
    name, model = "chat", "gpt-5.5"
    headers = (("authorization", "Bearer sk-made-up"),)

    def path(self, stream=False, model=None):
        return "/v1/chat/completions"

    def envelope(self, history, system, tools):
        first = [{"role": "system", "content": system}] if system else []
        return _present(model=self.model, tools=tools) | {"messages": first + history}

    def tool(self, name, schema=SCHEMA):
        return {
            "type": "function",
            "function": {"name": name, "description": "A tool.", "parameters": schema},
        }

    def user(self, *parts):
        content = [part for part in parts if not isinstance(part, Entry)]
        results = [part for part in parts if isinstance(part, Entry)]
        return results + (self.message("user", *content) if content or not results else [])

    def assistant(self, *parts):
        content = self.parts(part for part in parts if not isinstance(part, Entry))
        message = {"role": "assistant", "content": content or None}
        for part in parts:
            if isinstance(part, Entry) and "reasoning_content" in part:
                message |= part
            elif isinstance(part, Entry):
                message.setdefault("tool_calls", []).append(part)
        return [message]

    def image(self, data, mime="image/png"):
        return {"type": "image_url", "image_url": {"url": data_url(data, mime)}}

    def document(self, data, name="report"):
        return {"type": "file", "file": {"filename": f"{name}.pdf", "file_data": data_url(data, PDF)}}

    def thinking(self, text, signature=None):
        return Entry(reasoning_content=text)

    def call(self, id, name="read", input=None):
        return Entry(id=id, type="function", function={"name": name, "arguments": _arguments(input)})

    def result(self, id, *parts, name="read", error=False):
        return Entry(role="tool", tool_call_id=id, content=_string_or(parts, self.parts))

    def replay(self, response):
        return [response["choices"][0]["message"]]


class Responses(Wire):
    name, model, history_key = "responses", "gpt-5.5", "input"
    headers = Chat.headers

    def path(self, stream=False, model=None):
        return "/v1/responses"

    def envelope(self, history, system, tools):
        return _present(model=self.model, instructions=system, tools=tools) | {
            "store": False,
            "input": history,
        }

    def tool(self, name, schema=SCHEMA):
        return {"type": "function", "name": name, "description": "A tool.", "parameters": schema}

    def text(self, text):
        return {"type": "input_text", "text": text}

    def message(self, role, *parts):
        items = [] if parts else [{"type": "message", "role": role, "content": []}]
        for part in parts:
            if isinstance(part, Entry):
                items.append(part)
                continue
            if not items or isinstance(items[-1], Entry):
                items.append({"type": "message", "role": role, "content": []})
            if isinstance(part, str):
                part = {"type": "output_text" if role == "assistant" else "input_text", "text": part}
            items[-1]["content"].append(part)
        return items

    def image(self, data, mime="image/png"):
        return {"type": "input_image", "image_url": data_url(data, mime)}

    def document(self, data, name="report"):
        return {"type": "input_file", "filename": f"{name}.pdf", "file_data": data_url(data, PDF)}

    def thinking(self, text, signature=None):
        id = f"rs_{seals.digest(text)}"
        blob = seals.encrypt_item(id) if signature is None else signature
        summary = [{"type": "summary_text", "text": text}]
        return Entry(type="reasoning", id=id, summary=summary, **_present(encrypted_content=blob))

    def call(self, id, name="read", input=None):
        return Entry(type="function_call", call_id=id, name=name, arguments=_arguments(input))

    def result(self, id, *parts, name="read", error=False):
        return Entry(type="function_call_output", call_id=id, output=_string_or(parts, self.parts))

    def replay(self, response):
        return response["output"]


class Gemini(Wire):
    name, model, history_key, assistant_role = "gemini", "gemini-3.1-pro", "contents", "model"
    headers = (("x-goog-api-key", "AIza-made-up"),)

    def path(self, stream=False, model=None):
        method = "streamGenerateContent?alt=sse" if stream else "generateContent"
        return f"/v1beta/models/{model or self.model}:{method}"

    def streamed(self, body):
        return self.path(stream=True), body

    def envelope(self, history, system, tools):
        system, tools = system and {"parts": [{"text": system}]}, tools and [{"functionDeclarations": tools}]
        return _present(systemInstruction=system, tools=tools) | {"contents": history}

    def tool(self, name, schema=SCHEMA):
        return {"name": name, "description": "A tool.", "parametersJsonSchema": schema}

    def text(self, text):
        return {"text": text}

    def message(self, role, *parts):
        return [{"role": role, "parts": self.parts(parts)}]

    def image(self, data, mime="image/png"):
        return {"inlineData": {"mimeType": mime, "data": b64(data)}}

    def document(self, data, name="report"):
        return self.image(data, PDF)

    def thinking(self, text, signature=None):
        return {"text": text, "thought": True, **_present(thoughtSignature=signature)}

    def call(self, id, name="read", input=None, signature=seals.THOUGHT_SIGNATURE):
        call = {**_present(id=id), "name": name, "args": {} if input is None else input}
        return {"functionCall": call, **_present(thoughtSignature=signature)}

    def result(self, id, *parts, name="read", error=False):
        response = {
            "error" if error else "output": "\n".join(part for part in parts if isinstance(part, str))
        }
        others = [part for part in parts if not isinstance(part, str)]
        return {
            "functionResponse": {
                **_present(id=id),
                "name": name,
                "response": response,
                **_present(parts=others),
            }
        }

    def replay(self, response):
        return [response["candidates"][0]["content"]]


class Bedrock(Wire):
    name, model = "bedrock", "anthropic.claude-opus-5-5"
    headers = (("authorization", "Bearer bedrock-api-key-made-up"),)

    def path(self, stream=False, model=None):
        return f"/model/{model or self.model}/converse{'-stream' * stream}"

    def streamed(self, body):
        return self.path(stream=True), body

    def envelope(self, history, system, tools):
        fields = _present(system=system and [{"text": system}], toolConfig=tools and {"tools": tools})
        return fields | {"messages": history}

    def tool(self, name, schema=SCHEMA):
        return {"toolSpec": {"name": name, "description": "A tool.", "inputSchema": {"json": schema}}}

    def text(self, text):
        return {"text": text}

    def image(self, data, mime="image/png"):
        return {"image": {"format": mime.partition("/")[2], "source": {"bytes": b64(data)}}}

    def document(self, data, name="report"):
        return {"document": {"format": "pdf", "name": name, "source": {"bytes": b64(data)}}}

    def thinking(self, text, signature=None):
        signature = seals.sign_thinking(text) if signature is None else signature
        return {"reasoningContent": {"reasoningText": {"text": text, **_present(signature=signature)}}}

    def call(self, id, name="read", input=None):
        return {"toolUse": {"toolUseId": id, "name": name, "input": {} if input is None else input}}

    def result(self, id, *parts, name="read", error=False):
        return {
            "toolResult": {
                "toolUseId": id,
                "content": self.parts(parts),
                **_present(status=error and "error"),
            }
        }

    def replay(self, response):
        return [response["output"]["message"]]


def _present(**fields):
    return {name: value for name, value in fields.items() if value}


def _arguments(input):
    return input if isinstance(input, str) else json.dumps({} if input is None else input)


def _string_or(parts, convert):
    return (
        "".join(parts) if len(parts) < 2 and all(isinstance(part, str) for part in parts) else convert(parts)
    )


WIRES = {wire.name: wire for wire in (Anthropic(), Chat(), Responses(), Gemini(), Bedrock())}
DIALECTS = tuple(WIRES)
