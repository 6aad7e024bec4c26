"""Finds the conversation that Claude Code would send if it resumed a transcript."""

import json
from dataclasses import dataclass
from itertools import groupby

from fairlead.sanitizers.jsonio import Object, object_at, text_at


@dataclass(eq=False, slots=True)
class Row:
    number: int
    text: str
    # Empty on a line that is no JSON object. Claude Code skips those.
    fields: Object

    @property
    def uuid(self) -> str:
        return text_at(self.fields, "uuid")

    @property
    def message(self) -> Object:
        return object_at(self.fields, "message")

    @property
    def role(self) -> str:
        """Empty unless the provider gets this row as a message."""
        kind = text_at(self.fields, "type")
        sent = "content" in self.message and not self.fields.get("isApiErrorMessage")
        return kind if sent and kind in ("user", "assistant") else ""

    @property
    def reply_id(self) -> str:
        """A reply is written as one row for each of its blocks."""
        return text_at(self.message, "id") if self.role == "assistant" else ""

    @property
    def holds_results(self) -> bool:
        content = self.message.get("content")
        return isinstance(content, list) and any(text_at(each, "type") == "tool_result" for each in content)


def read_rows(text: str) -> list[Row] | None:
    """None if the text is no transcript."""
    if '"parentUuid"' not in text:
        return None
    # Not splitlines: JSON strings may hold U+2028.
    rows = [
        Row(number, line, _fields(line)) for number, line in enumerate(text.split("\n"), 1) if line.strip()
    ]
    return rows if any(row.uuid and "parentUuid" in row.fields for row in rows) else None


def _fields(line: str) -> Object:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def conversation(rows: list[Row]) -> list[Row]:
    """The messages in the order of the request. Branches that were left, and what was compacted, stay out."""
    linked = [row for row in rows if row.uuid and "parentUuid" in row.fields]
    # A subagent's own file has nothing but side chains.
    linked = [row for row in linked if not row.fields.get("isSidechain")] or linked
    by_uuid = {row.uuid: row for row in linked}
    parents = _parents(by_uuid)
    chain: list[Row] = []
    seen, uuid = set(), linked[-1].uuid
    while uuid in by_uuid and uuid not in seen:
        seen.add(uuid)
        chain.append(by_uuid[uuid])
        uuid = parents[uuid]
    return _results_first(_with_parallel_calls(chain[::-1], list(by_uuid.values())))


def _parents(rows: dict[str, Row]) -> dict[str, str]:
    """A compaction keeps the newest messages where they are, and says that they now follow its summary."""
    parents = {uuid: text_at(row.fields, "parentUuid") for uuid, row in rows.items()}
    for row in rows.values():
        segment = object_at(row.fields.get("compactMetadata"), "preservedSegment")
        head, anchor, tail = (text_at(segment, f"{end}Uuid") for end in ("head", "anchor", "tail"))
        if head in rows and anchor in rows and tail in rows:
            parents = {uuid: tail if parent == anchor else parent for uuid, parent in parents.items()}
            parents[head] = anchor
    return parents


def _with_parallel_calls(chain: list[Row], rows: list[Row]) -> list[Row]:
    """Each result hangs from its own call, so a chain passes through only some of a reply's rows."""
    replies: dict[str, list[Row]] = {}
    answers: dict[str, list[Row]] = {}
    for row in rows:
        if row.reply_id:
            replies.setdefault(row.reply_id, []).append(row)
        elif row.role == "user" and row.holds_results:
            answers.setdefault(text_at(row.fields, "parentUuid"), []).append(row)
    messages: dict[Row, None] = {}
    for row in chain:
        if row.role and row not in messages:
            reply = replies.get(row.reply_id, [])
            results = [answer for each in reply for answer in answers.get(each.uuid, ())]
            messages |= dict.fromkeys(reply + results or [row])
    return list(messages)


def _results_first(messages: list[Row]) -> list[Row]:
    """Claude Code joins a run of the user's rows into one message, which opens with the tool results."""
    runs = (list(run) for _, run in groupby(messages, lambda row: row.role))
    return [row for run in runs for row in sorted(run, key=lambda row: not row.holds_results)]
