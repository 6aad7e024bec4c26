from tests.standin.replies.reply import sse
from tests.standin.seals import THOUGHT_SIGNATURE

STREAM_TYPE = "text/event-stream"


def _parts(answer, texts):
    thinking = answer.reply.thinking
    parts = [{"text": thinking, "thought": True}] if thinking else []
    parts += [{"text": text} for text in texts if text]
    for index, call in enumerate(answer.reply.calls):
        signed = {} if index else {"thoughtSignature": THOUGHT_SIGNATURE}
        parts.append({"functionCall": {"name": call.name, "args": call.input}, **signed})
    return parts


def _chunk(answer, parts, last=True):
    usage = answer.usage
    ending = {"finishReason": "STOP"} if last else {}
    return {
        "candidates": [{"content": {"role": "model", "parts": parts}, "index": 0, **ending}],
        "usageMetadata": {
            "promptTokenCount": usage.input,
            "cachedContentTokenCount": usage.read,
            "candidatesTokenCount": usage.output,
            "totalTokenCount": usage.input + usage.output,
        },
        "modelVersion": answer.model,
        "responseId": f"response-{answer.serial:04}",
    }


def whole(answer):
    return _chunk(answer, _parts(answer, [answer.reply.text]))


def stream(answer):
    parts = _parts(answer, answer.words)
    return [
        *(sse(_chunk(answer, [part], last=False)) for part in parts[:-1]),
        sse(_chunk(answer, parts[-1:])),
    ]


def failure(refusal):
    return [sse(refusal.payload("gemini"))]


def count(tokens):
    return {"totalTokens": tokens}
