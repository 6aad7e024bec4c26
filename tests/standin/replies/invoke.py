"""Anthropic's replies as Bedrock's InvokeModel wraps them."""

import base64
import json

from tests.standin.replies import anthropic, bedrock

STREAM_TYPE = bedrock.STREAM_TYPE
whole = anthropic.whole
failure = bedrock.failure
count = bedrock.count


def stream(answer):
    events = (event for event in anthropic.events(answer) if event["type"] != "ping")
    return [
        bedrock.frame("chunk", {"bytes": base64.b64encode(json.dumps(e).encode()).decode()}) for e in events
    ]
