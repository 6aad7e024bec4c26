"""Each official client behind one method: `ask(body, stream)` returns the reply as a user would read it."""

import base64
import json
from functools import cache
from typing import NamedTuple

from tests.standin.wire import WIRES

REGION = "us-east-1"


class Said(NamedTuple):
    text: str
    # The name and the input of each tool call.
    calls: list
    input_tokens: int


class Anthropic:
    wire = WIRES["anthropic"]

    def __init__(self, url):
        import anthropic

        self.error = anthropic.BadRequestError
        self.client = self.connect(anthropic, url)

    def connect(self, anthropic, url):
        return anthropic.Anthropic(base_url=url, api_key="sk-ant-made-up", max_retries=0)

    def ask(self, body, stream):
        if stream:
            with self.client.messages.stream(**body) as events:
                message = events.get_final_message()
        else:
            message = self.client.messages.create(**body)
        text = "".join(block.text for block in message.content if block.type == "text")
        calls = [(block.name, block.input) for block in message.content if block.type == "tool_use"]
        return Said(text, calls, message.usage.input_tokens)

    def count(self, body):
        return self.client.messages.count_tokens(model=body["model"], messages=body["messages"]).input_tokens


class AnthropicOnVertex(Anthropic):
    def connect(self, anthropic, url):
        return anthropic.AnthropicVertex(
            base_url=f"{url}/v1", region="global", project_id="p", access_token="made-up", max_retries=0
        )


class AnthropicOnBedrock(Anthropic):
    def connect(self, anthropic, url):
        return anthropic.AnthropicBedrock(base_url=url, aws_region=REGION, api_key="made-up", max_retries=0)


class Chat:
    wire = WIRES["chat"]

    def __init__(self, url):
        import openai

        self.error = openai.BadRequestError
        self.client = self.connect(openai, url)

    def connect(self, openai, url):
        return openai.OpenAI(base_url=f"{url}/v1", api_key="sk-made-up", max_retries=0)

    def ask(self, body, stream):
        if stream:
            from openai.lib.streaming.chat import ChatCompletionStreamState

            state = ChatCompletionStreamState()
            options = {"stream": True, "stream_options": {"include_usage": True}}
            for chunk in self.client.chat.completions.create(**body, **options):
                state.handle_chunk(chunk)
            completion = state.get_final_completion()
        else:
            completion = self.client.chat.completions.create(**body)
        message = completion.choices[0].message
        calls = [
            (call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or ()
        ]
        return Said(message.content, calls, completion.usage.prompt_tokens)


class Responses(Chat):
    wire = WIRES["responses"]

    def ask(self, body, stream):
        if stream:
            with self.client.responses.stream(**body) as events:
                response = events.get_final_response()
        else:
            response = self.client.responses.create(**body)
        calls = [
            (item.name, json.loads(item.arguments))
            for item in response.output
            if item.type == "function_call"
        ]
        return Said(response.output_text, calls, response.usage.input_tokens)

    def count(self, body):
        return self.client.responses.input_tokens.count(model=body["model"], input=body["input"]).input_tokens


class OnAzure:
    def connect(self, openai, url):
        return openai.AzureOpenAI(
            azure_endpoint=url, api_key="made-up", api_version="2026-06-01", max_retries=0
        )


class ChatOnAzure(OnAzure, Chat):
    pass


class ResponsesOnAzure(OnAzure, Responses):
    pass


class Gemini:
    wire = WIRES["gemini"]
    vertex = False

    def __init__(self, url):
        from google import genai

        self.error = genai.errors.ClientError
        self.client = genai.Client(
            vertexai=self.vertex, api_key="AIza-made-up", http_options={"base_url": url}
        )

    def contents(self, body):
        from google.genai.types import Content

        return [Content.model_validate_json(json.dumps(content)) for content in body["contents"]]

    def ask(self, body, stream):
        models = self.client.models
        request = {
            "model": self.wire.model,
            "contents": self.contents(body),
            "config": {"tools": body["tools"]},
        }
        chunks = (
            list(models.generate_content_stream(**request))
            if stream
            else [models.generate_content(**request)]
        )
        parts = [part for chunk in chunks for part in chunk.parts if not part.thought]
        calls = [(part.function_call.name, part.function_call.args) for part in parts if part.function_call]
        return Said(
            "".join(part.text or "" for part in parts), calls, chunks[-1].usage_metadata.prompt_token_count
        )

    def count(self, body):
        return self.client.models.count_tokens(
            model=self.wire.model, contents=self.contents(body)
        ).total_tokens


class GeminiOnVertex(Gemini):
    vertex = True


class Bedrock:
    """It signs with the given credentials, or else sends a Bedrock API key."""

    wire = WIRES["bedrock"]

    def __init__(self, url, **credentials):
        from botocore import UNSIGNED
        from botocore.config import Config

        config = Config(
            retries={"total_max_attempts": 1}, signature_version="v4" if credentials else UNSIGNED
        )
        self.client = _aws_session(**credentials).client("bedrock-runtime", endpoint_url=url, config=config)
        self.error = self.client.exceptions.ValidationException
        if not credentials:
            # botocore sends AWS_BEARER_TOKEN_BEDROCK over HTTPS only, so here the key is a plain header.
            self.client.meta.events.register(
                "before-send", lambda request, **_: request.headers.update(self.wire.headers)
            )

    def ask(self, body, stream):
        request = {"modelId": self.wire.model, **_with_bytes(body)}
        if stream:
            return self.gather(list(self.client.converse_stream(**request)["stream"]))
        response = self.client.converse(**request)
        content = response["output"]["message"]["content"]
        calls = [(call["name"], call["input"]) for call in _all(content, "toolUse")]
        return Said("".join(_all(content, "text")), calls, response["usage"]["inputTokens"])

    def gather(self, events):
        deltas = _all(_all(events, "contentBlockDelta"), "delta")
        names = [start["start"]["toolUse"]["name"] for start in _all(events, "contentBlockStart")]
        calls = [
            (name, json.loads(call["input"]))
            for name, call in zip(names, _all(deltas, "toolUse"), strict=True)
        ]
        return Said("".join(_all(deltas, "text")), calls, events[-1]["metadata"]["usage"]["inputTokens"])

    def count(self, body):
        request = {"converse": _with_bytes(body)}
        return self.client.count_tokens(modelId=self.wire.model, input=request)["inputTokens"]


@cache
def _aws_session(**credentials):
    """Each new session would parse megabytes of service descriptions."""
    import boto3

    return boto3.Session(region_name=REGION, **credentials)


def _all(values, key):
    return [value[key] for value in values if key in value]


def _with_bytes(body):
    """boto3 takes raw bytes, and does the base64 itself."""

    def decode(value):
        return {key: base64.b64decode(inner) if key == "bytes" else inner for key, inner in value.items()}

    return json.loads(json.dumps(body), object_hook=decode)


CLIENTS = (
    *(Anthropic, AnthropicOnVertex, AnthropicOnBedrock),
    *(Chat, Responses, ChatOnAzure, ResponsesOnAzure),
    *(Gemini, GeminiOnVertex, Bedrock),
)
