"""One conversation in the shapes that each real agent saves. tests/agents uses the agents themselves."""

import json

from tests.agents.drivers import PICTURE
from tests.standin import media

ID = "5b28480a-e4d6-4594-9918-e6cdb6676356"
KNOT = media.jpeg()
PROMPTS = ["/etc/hosts: what is this?", "Now wait."]


def lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def text(words, kind="text"):
    return {"type": kind, "text": words}


def image(data, mime="image/png"):
    return {"type": "image", "source": {"type": "base64", "media_type": mime, "data": media.b64(data)}}


def transcript(*messages):
    """Each is a role and its content, and may add a row's further fields."""
    return [
        {"type": role, "uuid": f"u{n}", "parentUuid": f"u{n - 1}" if n else None, "sessionId": ID}
        | ({"message": {"role": role, "content": content}} if content else {})
        | dict(*more)
        for n, (role, content, *more) in enumerate(messages)
    ]


def claude():
    def call(id):
        return {"type": "tool_use", "id": id, "name": "Read", "input": {"path": id}}

    def result(id, content):
        return {"type": "tool_result", "tool_use_id": id, "content": content}

    reminder = "<system-reminder>\nINJECTED\n</system-reminder>"
    thinking = {"type": "thinking", "thinking": "THOUGHT", "signature": "c2ln"}
    return transcript(
        ("user", [text(reminder), text(PROMPTS[0]), image(PICTURE)]),
        ("user", "INJECTED", {"isMeta": True}),
        ("assistant", [thinking, text("Reading."), call("a"), call("b")]),
        ("user", [result("b", [image(KNOT, "image/jpeg")]), result("a", f"Ropes é.\n\n{reminder}")]),
        ("assistant", [text("Done.")]),
        ("attachment", None, {"attachment": {"type": "queued_command", "prompt": PROMPTS[1]}}),
        ("assistant", [call("c")]),
    )


def item(payload):
    return {"type": "response_item", "payload": payload}


def said(role, *content):
    kind = "output_text" if role == "assistant" else "input_text"
    content = [text(part, kind) if isinstance(part, str) else part for part in content]
    return {"type": "message", "role": role, "content": content}


def codex():
    def picture(data, mime):
        return {"type": "input_image", "image_url": media.data_url(data, mime)}

    items = [
        said("developer", "INJECTED"),
        said("user", "<environment_context>INJECTED</environment_context>"),
        said("user", "<image name=[Image #1]>", picture(PICTURE, "image/png"), "</image>", PROMPTS[0]),
        {"type": "reasoning", "summary": [text("THOUGHT", "summary_text")], "encrypted_content": "c2ln"},
        said("assistant", "Reading."),
        {"type": "custom_tool_call", "call_id": "a", "name": "exec", "input": "cat a"},
        {"type": "function_call", "call_id": "b", "name": "view_image", "arguments": '{"path": "b"}'},
        {"type": "custom_tool_call_output", "call_id": "a", "output": "Ropes é."},
        {"type": "function_call_output", "call_id": "b", "output": [picture(KNOT, "image/jpeg")]},
        said("assistant", "Done."),
        said("user", PROMPTS[1]),
        {"type": "function_call", "call_id": "c", "name": "wait", "arguments": "{}"},
    ]
    return [{"type": "session_meta", "payload": {"id": ID}}, *map(item, items)]


def message(id, role, *parts, **info):
    model = {"providerID": "anthropic", "modelID": "claude-opus-5-5"}
    info |= {"id": id, "role": role, "time": {"created": 1}} | ({"model": model} if role == "user" else model)
    return {"info": info, "parts": list(parts)}


def opencode():
    def file(data, mime):
        return {"type": "file", "mime": mime, "url": media.data_url(data, mime)}

    def tool(id, status, **state):
        return {
            "type": "tool",
            "tool": "read",
            "callID": id,
            "state": {"status": status, "input": {}, **state},
        }

    messages = [
        message(
            "m1", "user", text("INJECTED") | {"synthetic": True}, file(PICTURE, "image/png"), text(PROMPTS[0])
        ),
        message(
            *("m2", "assistant", {"type": "step-start"}, text("THOUGHT", "reasoning"), text("Reading.")),
            tool("a", "completed", output="Ropes é."),
            tool("b", "completed", output="", attachments=[file(KNOT, "image/jpeg")]),
        ),
        message("m3", "assistant", text("Done.")),
        message("m4", "user", text(PROMPTS[1])),
        message("m5", "assistant", tool("c", "running")),
    ]
    return [{"info": {"id": "ses_1"}, "messages": messages}]


def opencode2():
    def tool(id, status, *content):
        return {
            "type": "tool",
            "id": id,
            "name": "read",
            "state": {"status": status, "input": {}, "content": content},
        }

    def reply(*content):
        return {
            "type": "assistant",
            "model": {"providerID": "anthropic", "id": "claude-opus-5-5"},
            "content": content,
        }

    knot = {"type": "file", "mime": "image/jpeg", "uri": media.data_url(KNOT, "image/jpeg")}
    picture = {"data": media.b64(PICTURE), "mime": "image/png", "source": {"type": "inline"}}
    messages = [
        {"type": "user", "text": PROMPTS[0], "files": [picture]},
        {"type": "system", "text": "INJECTED"},
        reply(
            text("THOUGHT", "reasoning"),
            text("Reading."),
            tool("a", "completed", text("Ropes é.")),
            tool("b", "completed", knot),
        ),
        reply(text("Done.")),
        {"type": "idle", "outcome": "succeeded"},
        {"type": "user", "text": PROMPTS[1]},
        reply(tool("c", "running")),
    ]
    messages = [{"id": f"m{number}", **fields} for number, fields in enumerate(messages)]
    return json.loads(json.dumps([{"info": {"id": "ses_2"}, "messages": messages}]))


def gemini():
    def blob(data, mime):
        return {"inlineData": {"mimeType": mime, "data": media.b64(data)}}

    def call(id, output=None, **more):
        answer = {"functionResponse": {"id": id, "name": "read", "response": {"output": output}, **more}}
        return {"id": id, "name": "read", "args": {}} | ({} if output is None else {"result": [answer]})

    calls = [call("a", "Ropes é."), call("b", "", parts=[blob(KNOT, "image/jpeg")])]
    reply = {"id": "2", "type": "gemini", "content": "Reading.", "thoughts": [{"description": "THOUGHT"}]}
    return [
        {"sessionId": ID, "projectHash": "0"},
        {"id": "0", "type": "user", "content": [{"text": "<session_context>INJECTED"}]},
        {"id": "1", "type": "user", "content": [blob(PICTURE, "image/png"), {"text": PROMPTS[0]}]},
        reply,
        reply | {"toolCalls": calls},
        {"id": "3", "type": "gemini", "content": "A draft."},
        {"$patch": {"updates": [{"id": "3", "content": [{"text": "Done."}]}]}},
        {"id": "4", "type": "user", "content": "INJECTED, and rewound."},
        {"$rewindTo": "4"},
        {"id": "5", "type": "user", "content": PROMPTS[1]},
        {"id": "6", "type": "gemini", "content": "", "toolCalls": [call("c")]},
    ]


SAMPLES = {"claude": claude, "codex": codex, "opencode": opencode, "gemini": gemini}
