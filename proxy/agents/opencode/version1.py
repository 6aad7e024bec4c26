"""OpenCode 1's exports, in which a message is its `info` and its `parts`."""

from collections.abc import Iterator

from fairlead.proxy.agents.files import dig_objects, dig_text
from fairlead.proxy.agents.opencode.export import (
    INTERRUPTED,
    NO_USAGE,
    Export,
    NewIds,
    created,
    provider_and_name,
    with_results,
)
from fairlead.proxy.agents.turns import (
    INJECTED,
    REASONING,
    attachments_in,
    carried,
    new_call,
    new_turn,
    quoted,
    read_content,
    summary,
    text_of,
    unknown,
)
from fairlead.proxy.config.foreign import dig
from fairlead.sanitizers.jsonio import Json, Object, object_at, text_at, without
from fairlead.sanitizers.media.attachments import data_url
from fairlead.sanitizers.model.message import Message
from fairlead.sanitizers.model.parts import Attachment, Part, Text, ToolCall, ToolResult

_BOOKKEEPING = ("step-start", "step-finish", "snapshot", "patch", "agent", "retry", "subtask", "compaction")
_NOT_SENT = ("text/plain", "application/x-directory")
_READ = "Called the Read tool with the following input"


class Export1(Export):
    exporting, importing = "export", "import"
    table = "session"
    listing = """
        select id, time_updated / 1000.0,
            (select coalesce(sum(length(cast(data as blob))), 0) from part where session_id = session.id),
            (select json_extract(data, '$.text') from part
             where session_id = session.id and json_extract(data, '$.type') = 'text'
                and not coalesce(json_extract(data, '$.synthetic'), 0) order by message_id, id limit 1)
        from session where directory = ? and parent_id is null
    """
    last_model = "select data from message order by time_created desc limit 1"

    @staticmethod
    def info(message: Object) -> Object:
        return _info(message)

    def live_indexes(self, end: int) -> list[int]:
        """They are the last compaction's request and summary, the older messages it kept, and the rest."""
        messages, index_of = self.messages, self.index_of
        order = list(range(end))
        for index in reversed(range(end)):
            start = index_of.get(dig_text(messages[index], "info", "parentID"), index)
            if _is_summary(messages[index]) and (marks := _parts(messages[start], "compaction")):
                tail = index_of.get(text_at(marks[0], "tail_start_id"), start)
                order = [*range(start, index + 1), *range(tail, start), *range(index + 1, end)]
                break
        return [index for index in order if not _has_failed(messages[index])]

    def compaction_bounds(self) -> Iterator[int]:
        for index, message in enumerate(self.messages):
            if _is_summary(message):
                yield index
            for mark in _parts(message, "compaction"):
                yield from (index, self.index_of.get(text_at(mark, "tail_start_id"), index))

    def carried(self, message: Object) -> list[Message]:
        if _is_summary(message):
            text = "\n".join(text_at(part, "text") for part in _parts(message, "text"))
            return [new_turn("user", [summary(text)])]
        # OpenCode marks its own text as synthetic. It attaches a file as a note of a read, and the content.
        parts, injected = [], []
        follows_read = False
        for part in _parts(message):
            text = text_at(part, "text") if part.get("synthetic") else ""
            if not text:
                if part.get("type") != "compaction":
                    parts.append(part)
            elif follows_read and not text.endswith(" read successfully"):
                parts.append(_node(quoted("an attached file", text)))
            else:
                injected.append(INJECTED)
            follows_read = text.startswith(_READ)
        return [new_turn("user", injected), *self.sent(message | {"parts": parts})]

    def sent(self, message: Object) -> list[Message]:
        role = _info(message).get("role")
        if role not in ("user", "assistant"):
            return [new_turn("user", [unknown("messages", str(role))])]
        steps: list[list[Part]] = [[]]
        for part in _parts(message):
            if part.get("type") == "step-start":
                steps.append([])
            steps[-1] += _content(part)
        if _parts(message, "compaction"):
            steps[-1].append(Text("What did we do so far?"))
        return [new_turn(role, step) for step in steps]

    def changed(self, old: Object, turns: list[Message]) -> list[Object]:
        info = _info(old)
        folder = dig_text(info, "path", "cwd")
        made: list[Object] = self.new_document(turns, self.model, folder, created(info))["messages"]
        if heir := next((new for new in reversed(made) if new["info"]["role"] == info.get("role")), None):
            tools = {text_at(part, "callID"): part for part in _parts(old, "tool")}
            content = [_with_fields(part, tools.get(part.get("callID"))) for part in heir["parts"]]
            others = [part for part in _parts(old) if not carried(_content(part))]
            last = [part for part in others if part.get("type") in ("step-finish", "patch")]
            heir |= old | {"parts": [part for part in others if part not in last] + content + last}
        return made

    @staticmethod
    def new_document(turns: list[Message], model: str, folder: str, now: int) -> Object:
        provider, name = provider_and_name(model)
        ids = {"providerID": provider, "modelID": name}
        user = {"role": "user", "time": {"created": now}, "agent": "build", "model": ids}
        reply = {
            "role": "assistant",
            "time": {"created": now, "completed": now},
            **ids,
            "agent": "build",
            "mode": "build",
            "path": {"cwd": folder, "root": folder},
            "finish": "stop",
            **NO_USAGE,
        }
        messages = []
        for turn, results in with_results(turns):
            parts = [
                _tool(part, results.get(part.id), now) if isinstance(part, ToolCall) else _node(part)
                for part in turn.parts
            ]
            messages.append({"info": user if turn.role == "user" else reply, "parts": parts})
        info = {"slug": "converted", "projectID": "global", "directory": folder, "version": "0.0.0"}
        return {"info": info, "messages": messages}

    @staticmethod
    def renamed(messages: list[Object], session: str, ids: NewIds) -> Iterator[Object]:
        prompt, latest = "", 0
        for message in messages:
            info = _info(message)
            id, latest = ids.instead_of(info, "msg"), max(latest, created(info))
            info = info | {
                "id": id,
                "sessionID": session,
                "time": object_at(info, "time") | {"created": latest},
            }
            if info.get("role") == "assistant":
                info["parentID"] = ids.get(text_at(info, "parentID"), prompt or id)
            else:
                prompt = id
            owner = {"sessionID": session, "messageID": id}
            yield message | {"info": info, "parts": [_renamed(part, owner, ids) for part in _parts(message)]}


def _renamed(old: Object, owner: Object, ids: NewIds) -> Object:
    part = without(old, "tail_start_id") | owner | {"id": ids.instead_of(old, "prt")}
    # In a flat copy the kept messages follow the summary, so it names none.
    if tail := ids.get(text_at(old, "tail_start_id")):
        part["tail_start_id"] = tail
    if files := dig_objects(old, "state", "attachments"):
        part["state"] = old["state"] | {"attachments": [_renamed(file, owner, ids) for file in files]}
    return part


def _info(message: Json) -> Object:
    return object_at(message, "info")


def _parts(message: Object, kind: str = "") -> list[Object]:
    return [part for part in dig_objects(message, "parts") if kind in ("", part.get("type"))]


def _is_summary(message: Object) -> bool:
    info = _info(message)
    return info.get("summary") is True and bool(info.get("finish")) and not info.get("error")


def _has_failed(message: Object) -> bool:
    """A reply that ended in an error is not sent, unless the user stopped it."""
    error = object_at(_info(message), "error")
    return bool(error) and error.get("name") != "MessageAbortedError"


def _content(part: Object) -> list[Part]:
    match text_at(part, "type"):
        case "tool":
            state = object_at(part, "state")
            call = new_call(text_at(part, "callID"), text_at(part, "tool"), state.get("input"))
            return [call, ToolResult(call.id, _output(state), call.name, state.get("status") != "completed")]
        case "reasoning":
            return [REASONING]
        case kind if kind in _BOOKKEEPING or part.get("ignored") or part.get("mime") in _NOT_SENT:
            return []
        case "file":
            return read_content([without(part, "source")])
    return read_content([part])


def _output(state: Object) -> tuple[Part, ...]:
    if state.get("status") != "completed":
        so_far = dig_text(state, "metadata", "output") if dig(state, "metadata", "interrupted") else ""
        return (Text(so_far or text_at(state, "error") or INTERRUPTED),)
    if dig(state, "time", "compacted"):
        return (Text("[Old tool result content cleared]"),)
    texts = [Text(text)] if (text := text_at(state, "output")) else []
    return (*texts, *read_content(state.get("attachments")))


def _node(part: Part) -> Object:
    if not isinstance(part, Attachment):
        return {"type": "text", "text": text_of([part])}
    name = {"filename": part.name} if part.name else {}
    return {"type": "file", "mime": part.mime, "url": part.url or data_url(part), **name}


def _tool(call: ToolCall, result: ToolResult | None, now: int) -> Object:
    state: Object = {"status": "pending", "input": call.input, "raw": ""}
    if result:
        text, files = text_of(result.parts), list(map(_node, attachments_in(result.parts)))
        state = {"input": call.input, "time": {"start": now, "end": now}}
        # A failed call has no place for attachments.
        if result.is_error and not files:
            state |= {"status": "error", "error": text}
        else:
            state |= {"status": "completed", "output": text, "title": "", "metadata": {}}
        if files:
            state["attachments"] = files
    return {"type": "tool", "tool": call.name, "callID": call.id, "state": state}


def _with_fields(new: Object, old: Object | None) -> Object:
    """Gives a tool part what the one that it replaces had for the screen."""
    if not old:
        return new
    if dig(old, "state", "status") != new["state"]["status"]:
        return old | new
    kept = without(old["state"], "attachments") | without(new["state"], "title", "metadata", "time")
    return old | new | {"state": kept}
