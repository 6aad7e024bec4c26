import json

from tests.standin.replies.reply import sse
from tests.standin.seals import encrypt_item, seal

STREAM_TYPE = "text/event-stream"
_OPENING = {"object": "response", "created_at": 1, "status": "in_progress", "output": [], "usage": None}
_EMPTY = {"message": {"content": []}, "function_call": {"arguments": ""}, "custom_tool_call": {"input": ""}}


def whole(answer):
    usage = answer.usage
    return _OPENING | {
        "id": f"resp_{answer.serial:04}",
        "status": "completed",
        "model": answer.model,
        "output": list(_items(answer)),
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": usage.input,
            "input_tokens_details": {"cached_tokens": usage.read},
            "output_tokens": usage.output,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage.input + usage.output,
        },
    }


def _items(answer):
    reply, after = answer.reply, ""
    if answer.seen.pieces and answer.seen.pieces[-1].name == "compaction_trigger":
        item_id = f"cmp_{answer.serial:04}"
        yield {"type": "compaction", "id": item_id, "encrypted_content": seal("openai", item_id, reply.text)}
        return
    if reply.thinking is not None:
        item_id = f"rs_{answer.serial:04}"
        after = f"_after_{item_id}"
        summary = [{"type": "summary_text", "text": reply.thinking}]
        yield {
            "type": "reasoning",
            "id": item_id,
            "summary": summary,
            "encrypted_content": encrypt_item(item_id),
        }
    done = {"status": "completed"}
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        item_id = f"msg_{answer.serial:04}{after}"
        yield {"type": "message", "id": item_id, "role": "assistant", "content": content, **done}
    for call_id, call in answer.calls("call_"):
        named = {"call_id": call_id, "name": call.name, **done, **call.more}
        named |= {"namespace": call.namespace} if call.namespace else {}
        if isinstance(call.input, str):
            yield {"type": "custom_tool_call", "id": f"ctc_{call_id}{after}", "input": call.input, **named}
        else:
            arguments = json.dumps(call.input)
            yield {"type": "function_call", "id": f"fc_{call_id}{after}", "arguments": arguments, **named}


def _events(answer):
    response = whole(answer)
    yield "created", {"response": response | _OPENING}
    yield "in_progress", {"response": response | _OPENING}
    for index, item in enumerate(response["output"]):
        place = {"item_id": item["id"], "output_index": index}
        empty = _EMPTY.get(item["type"], {})
        yield "output_item.added", {"output_index": index, "item": item | empty}
        if item["type"] == "message":
            (part,) = item["content"]
            place["content_index"] = 0
            yield "content_part.added", {**place, "part": part | {"text": ""}}
            for word in answer.words:
                yield "output_text.delta", {**place, "delta": word, "logprobs": []}
            yield "output_text.done", {**place, "text": part["text"], "logprobs": []}
            yield "content_part.done", {**place, "part": part}
        elif item["type"] == "function_call":
            for piece in answer.pieces(item["arguments"]):
                yield "function_call_arguments.delta", {**place, "delta": piece}
            yield (
                "function_call_arguments.done",
                {**place, "name": item["name"], "arguments": item["arguments"]},
            )
        elif item["type"] == "custom_tool_call":
            for piece in answer.pieces(item["input"]):
                yield "custom_tool_call_input.delta", {**place, "delta": piece}
            yield "custom_tool_call_input.done", {**place, "input": item["input"]}
        yield "output_item.done", {"output_index": index, "item": item}
    yield "completed", {"response": response}


def _numbered(events):
    return [
        sse({"type": name if name == "error" else f"response.{name}", "sequence_number": n, **fields}, True)
        for n, (name, fields) in enumerate(events)
    ]


def stream(answer):
    return _numbered(_events(answer))


def failure(refusal):
    response = {"id": "resp_failed", **_OPENING}
    error = {"code": refusal.code, "message": refusal.message}
    return _numbered(
        [
            ("created", {"response": response}),
            ("in_progress", {"response": response}),
            ("error", refusal.payload("responses")),
            ("failed", {"response": response | {"status": "failed", "error": error}}),
        ]
    )


def count(tokens):
    return {"object": "response.input_tokens", "input_tokens": tokens}
