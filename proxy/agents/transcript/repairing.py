"""Repairs a transcript's conversation as a request, and writes the result back into its rows."""

import json
import re
import uuid
from dataclasses import replace

import msgspec

from fairlead.proxy import Result, UnreadableRequest, repair
from fairlead.proxy.agents.transcript.reading import Row, conversation
from fairlead.sanitizers.changes import Change, Mode
from fairlead.sanitizers.jsonio import Json, Object, text_at
from fairlead.sanitizers.profiles import Provider

# Fields that Fairlead does not know pass through it, so each message can carry its line number.
_LINE = "transcript_line"
# A resumed conversation ends with a prompt, and the rules for a request's end must see one.
_NEXT_PROMPT = {"role": "user", "content": "Continue.", _LINE: 0}
_INHERITED = ("isSidechain", "userType", "cwd", "sessionId", "version", "gitBranch", "timestamp")
_LINKS = ("parentUuid", "leafUuid", "logicalParentUuid")


def repair_transcript(
    rows: list[Row], session: str, budget_tokens: int | None, mode: Mode, provider: Provider | None
) -> Result:
    """The result's body is the transcript of a new session, and its changes' paths start with a line."""
    if not (live := conversation(rows)):
        raise UnreadableRequest("the transcript has no messages")
    models = (text_at(row.message, "model") for row in reversed(live))
    request = {
        "model": next((model for model in models if model and model != "<synthetic>"), "claude"),
        "messages": [{"role": row.role, "content": row.message["content"], _LINE: row.number} for row in live]
        + [_NEXT_PROMPT],
    }
    result = repair(request, "anthropic", budget_tokens=budget_tokens, mode=mode, provider=provider)
    if result.changes:
        rows = _rewritten(rows, live, json.loads(result.body)["messages"])
    changes = tuple(_located(change, live) for change in result.changes)
    return replace(result, body=b"".join(_line(row, session) for row in rows), changes=changes)


def _located(change: Change, live: list[Row]) -> Change:
    if not (found := re.fullmatch(r"messages\.(\d+)(.*)", change.path)):
        return change
    row = live[min(int(found[1]), len(live) - 1)]
    return msgspec.structs.replace(change, path=f"line {row.number}: message{found[2]}")


def _rewritten(rows: list[Row], live: list[Row], messages: list[Object]) -> list[Row]:
    """Rules also insert, split and drop messages. Every other row stays, and every link holds."""
    unclaimed = {row.number: row for row in live}
    # Each message goes into its own row, or else after the row of the message before it.
    contents: dict[Row, list[Object]] = {}
    opening: list[Object] = []
    current = opening
    for message in messages:
        if row := unclaimed.pop(message.get(_LINE, 0), None):
            current = contents[row] = []
        if message.get(_LINE) != 0:
            current.append(message)
    contents[live[0]] = opening + contents.get(live[0], [])

    # What stands for each message's row now: the last of those that were made of it, or its parent.
    successors: dict[str, Json] = {}
    written, is_live = [], set(live)
    for row in rows:
        links = {key: successors[link] for key in _LINKS if (link := text_at(row.fields, key)) in successors}
        made = [row.fields | links]
        if row in is_live:
            parent = made[0]["parentUuid"]
            made = _rows_for(made[0], row.number, contents.get(row, []))
            successors[row.uuid] = made[-1]["uuid"] if made else parent
        written += [Row(row.number, row.text, fields) for fields in made]
    return written


def _rows_for(own: Object, number: int, messages: list[Object]) -> list[Object]:
    made: list[Object] = []
    for message in messages:
        role, content = message["role"], message["content"]
        if made and made[-1]["type"] == role == "user":
            # A row of its own could end up on a branch that Claude Code does not follow.
            made[-1]["message"]["content"] = _blocks(made[-1]["message"]["content"]) + _blocks(content)
            continue
        if not made and message.get(_LINE) == number:
            fields = own | {"message": own["message"] | {"content": content}}
        else:
            fields = {key: own[key] for key in (*_INHERITED, "uuid", "parentUuid") if key in own}
            reply = {"id": f"msg_{uuid.uuid4().hex}", "model": "<synthetic>"} if role == "assistant" else {}
            fields |= {"type": role, "message": {"role": role, "content": content, **reply}}
        made.append(fields | ({"uuid": str(uuid.uuid4()), "parentUuid": made[-1]["uuid"]} if made else {}))
    return made


def _blocks(content: Json) -> list[Json]:
    return content if isinstance(content, list) else [{"type": "text", "text": content}]


def _line(row: Row, session: str) -> bytes:
    fields = row.fields | ({"sessionId": session} if "sessionId" in row.fields else {})
    text = json.dumps(fields, ensure_ascii=False, separators=(",", ":")) if fields else row.text
    # Outside the conversation, half a character stays the escape that it was.
    return text.encode(errors="backslashreplace") + b"\n"
