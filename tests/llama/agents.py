"""A conversation with one tool, kept as each official SDK's users keep it. No SDK retries."""

MODEL, MAX_TOKENS = "smollm2", 3
SYSTEM = "You keep a harbour's log. Answer briefly."
TOOL = {"name": "read_log", "description": "Read the log."}
SCHEMA = {"type": "object", "properties": {}}


class Agent:
    def __init__(self, url):
        # Not at the top, where every run of the suite would take seconds to load them.
        import anthropic
        import openai

        self.history = []
        self.errors = anthropic.APIError, openai.APIError
        self.bad_requests = anthropic.BadRequestError, openai.BadRequestError
        options = {"api_key": "made-up", "max_retries": 0, "timeout": 600}
        self.anthropic = anthropic.Anthropic(base_url=url, **options)
        self.openai = openai.OpenAI(base_url=f"{url}/v1", **options)

    def say(self, text):
        self.history.append({"role": "user", "content": text})

    def ask(self, stream):
        """The reply's text, and the server's count of the tokens that it read."""
        text, input_tokens = self._request(stream)
        self.history.append({"role": "assistant", "content": text})
        return text, input_tokens


class Anthropic(Agent):
    def use_tool(self, id, output):
        self.history += [
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": id, "name": "read_log", "input": {}}],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": output}]},
        ]

    def _request(self, stream):
        request = {"model": MODEL, "max_tokens": MAX_TOKENS, "system": SYSTEM, "messages": self.history}
        request["tools"] = [{**TOOL, "input_schema": SCHEMA}]
        if stream:
            with self.anthropic.messages.stream(**request) as events:
                reply = events.get_final_message()
        else:
            reply = self.anthropic.messages.create(**request)
        text = "".join(block.text for block in reply.content if block.type == "text")
        return text, reply.usage.input_tokens + (reply.usage.cache_read_input_tokens or 0)


class Chat(Agent):
    def use_tool(self, id, output):
        call = {"id": id, "type": "function", "function": {"name": "read_log", "arguments": "{}"}}
        self.history += [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": id, "content": output},
        ]

    def _request(self, stream):
        request = {"model": MODEL, "max_tokens": MAX_TOKENS}
        request["messages"] = [{"role": "system", "content": SYSTEM}, *self.history]
        request["tools"] = [{"type": "function", "function": {**TOOL, "parameters": SCHEMA}}]
        create = self.openai.chat.completions.create
        if not stream:
            reply = create(**request)
            return reply.choices[0].message.content, reply.usage.prompt_tokens
        chunks = list(create(**request, stream=True, stream_options={"include_usage": True}))
        text = "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)
        return text, chunks[-1].usage.prompt_tokens


class Responses(Agent):
    def use_tool(self, id, output):
        self.history += [
            {"type": "function_call", "call_id": id, "name": "read_log", "arguments": "{}"},
            {"type": "function_call_output", "call_id": id, "output": output},
        ]

    def _request(self, stream):
        request = {"model": MODEL, "max_output_tokens": MAX_TOKENS, "instructions": SYSTEM}
        request |= {"input": self.history, "tools": [{"type": "function", **TOOL, "parameters": SCHEMA}]}
        reply = self.openai.responses.create(**request, stream=stream)
        if stream:
            reply = list(reply)[-1].response
        return reply.output_text, reply.usage.input_tokens


AGENTS = {"anthropic": Anthropic, "chat": Chat, "responses": Responses}
