"""Bedrock Converse."""

from dataclasses import replace
from typing import ClassVar

from fairlead.sanitizers.apis.anthropic import CLAUDE_ON_BEDROCK, with_least_thinking
from fairlead.sanitizers.apis.api import (
    Api,
    ApiPath,
    Deltas,
    End,
    Usage,
    delta_at,
    status_name,
    total,
)
from fairlead.sanitizers.apis.bedrock.dialect import Bedrock
from fairlead.sanitizers.jsonio import Object, object_at, objects_in
from fairlead.sanitizers.profiles import PLAIN_CHARACTERS

_EXCEPTIONS = {
    400: "ValidationException",
    401: "UnrecognizedClientException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "ModelTimeoutException",
    429: "ThrottlingException",
    500: "InternalServerException",
    502: "ServiceUnavailableException",
    503: "ServiceUnavailableException",
    504: "ModelTimeoutException",
}


class BedrockApi(Api):
    dialect = Bedrock()
    title = "Bedrock's Converse API"
    # A model may be an ARN, and not every client escapes its slash.
    paths = (ApiPath(r"/model/(?P<model>.+)/(converse|converse-stream|(?P<count>count-tokens))", "bedrock"),)
    profile = replace(
        CLAUDE_ON_BEDROCK,
        max_tool_id_chars=64,
        max_tool_name_chars=64,
        other_files=True,
        tool_id_characters="a-zA-Z0-9_.:-",
        tool_name_characters=PLAIN_CHARACTERS,
        system_before_reply=False,
        results_together=True,
    )
    hosts: ClassVar = {"bedrock": profile}
    sometimes_accepted = frozenset({"blank-text"})
    client_headers = ("x-amz-date",)
    caches_at_marks = True
    omits_zero_counts = True
    cache_settings = ("toolConfig.toolChoice", "additionalModelRequestFields", "outputConfig")
    output_keys = (("inferenceConfig", "maxTokens"),)
    pings = ({"role": "user", "content": [{"text": "Hi."}]},)
    overflow = "Input is too long for requested model"

    def write_error(self, status: int, code: str, message: str) -> tuple[Object, dict[str, str]]:
        return {"message": message}, {"x-amzn-errortype": status_name(_EXCEPTIONS, status)}

    def make_inert(self, fields: Object, last_message: bytes) -> Object | None:
        # Converse has no way to forbid a tool that Bedrock runs.
        if any("systemTool" in tool for tool in objects_in(object_at(fields, "toolConfig").get("tools"))):
            return None
        extra = object_at(fields, "additionalModelRequestFields")
        return {**fields, "additionalModelRequestFields": with_least_thinking(extra)} if extra else fields

    def read_usage(self, figures: Object) -> Usage | None:
        if "inputTokens" not in figures:
            return None
        read, written = total(figures, "cacheReadInputTokens"), total(figures, "cacheWriteInputTokens")
        return Usage(
            total(figures, "inputTokens") + read + written, total(figures, "outputTokens"), read, written
        )

    def read_deltas(self, event: Object) -> Deltas:
        if "stopReason" in event:
            yield End()
        elif "contentBlockIndex" in event and "start" not in event:
            channel, delta = (str(event["contentBlockIndex"]),), object_at(event, "delta")
            yield from delta_at(channel, delta, "text")
            yield from delta_at(channel, object_at(delta, "toolUse"), "input", is_json=True)
            if not delta:
                yield End(channel)
