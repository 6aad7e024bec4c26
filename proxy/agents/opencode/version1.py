"""OpenCode 1's exports, in which a message is its `info` and its `parts`."""

from collections.abc import Iterator

from fairlead.proxy.agents.files import objects_at
from fairlead.proxy.agents.opencode.export import (
    INTERRUPTED,
    NO_USAGE,
    Export,
    created,
    new_ids,
    provider_and_name,
    split_results,
    with_results,
)
from fairlead.proxy.agents.turns import (
    INJECTED,
    REASONING,
    Omissions,
    attachments_in,
    joined,
    new_call,
    new_turn,
    quoted,
    read_content,
    summary,
    text_of,
)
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
            start = index_of.get(text_at(_info(messages[index]), "parentID"), index)
            if _is_summary(messages[index]) and (marks := _parts(messages[start], "compaction")):
                tail = index_of.get(text_at(marks[0], "tail_start_id"), start)
                order = [*range(start, index + 1), *range(tail, start), *range(index + 1, end)]
                break
        return [index for index in order if not _has_failed(messages[index])]

    def compaction_bounds(self) -> Iterator[int]:
        marks = (part for message in self.messages for part in _parts(message, "compaction"))
        tails = {text_at(mark, "tail_start_id") for mark in marks}
        for index, message in enumerate(self.messages):
            if (
                _is_summary(message)
                or _parts(message, "compaction")
                or text_at(_info(message), "id") in tails
            ):
                yield index

    def turns(self, omissions: Omissions) -> Iterator[Message]:
        for index in self.live:
            message, place = self.messages[index], f"messages.{index}"
            if _is_summary(message):
                text = "\n".join(text_at(part, "text") for part in _parts(message, "text"))
                yield new_turn("user", [summary(text)], place)
            else:
                yield from self.sent(_without_injected(message, place, omissions), place, omissions)

    def sent(self, message: Object, place: str, omissions: Omissions) -> list[Message]:
        role = _info(message).get("role")
        if role not in ("user", "assistant"):
            omissions.unknown("messages", str(role), place)
            return []
        steps: list[list[Part]] = [[]]
        for part in _parts(message):
            if part.get("type") == "step-start":
                steps.append([])
            steps[-1] += _content(part, place, omissions)
        if _parts(message, "compaction"):
            steps[-1].append(Text("What did we do so far?"))
        return joined(turn for step in steps for turn in split_results(role, step, place))

    def changed(self, old: Object, turns: list[Message]) -> list[Object]:
        info = _info(old)
        folder = text_at(info.get("path"), "cwd")
        made: list[Object] = self.new_document(turns, self.model, folder, created(info))["messages"]
        if heir := next((new for new in reversed(made) if new["info"]["role"] == info.get("role")), None):
            tools = {text_at(part, "callID"): part for part in _parts(old, "tool")}
            content = [_with_fields(part, tools.get(text_at(part, "callID"), {})) for part in heir["parts"]]
            others = [part for part in _parts(old) if not _content(part, "", Omissions())]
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
    def renamed(document: Object, session: str) -> Object:
        ids = new_ids(8 * sum(1 + len(_parts(message)) for message in document["messages"]))
        renamed: dict[str, str] = {}
        messages, prompt, latest = [], "", 0
        for message in document["messages"]:
            info, id = _info(message), f"msg_{next(ids)}"
            renamed[text_at(info, "id") or id] = id
            latest = max(latest, created(info))
            info = info | {
                "id": id,
                "sessionID": session,
                "time": object_at(info, "time") | {"created": latest},
            }
            if info.get("role") == "assistant":
                info["parentID"] = renamed.get(text_at(info, "parentID"), prompt or id)
            else:
                prompt = id
            owner = {"sessionID": session, "messageID": id}
            parts = []
            for old in _parts(message):
                part: Object = without(old, "tail_start_id") | owner | {"id": f"prt_{next(ids)}"}
                renamed[text_at(old, "id") or part["id"]] = part["id"]
                # In a flat copy the kept messages follow the summary, so it names none.
                if tail := renamed.get(text_at(old, "tail_start_id")):
                    part["tail_start_id"] = tail
                if files := objects_at(part.get("state"), "attachments"):
                    files = [file | owner | {"id": f"prt_{next(ids)}"} for file in files]
                    part["state"] = part["state"] | {"attachments": files}
                parts.append(part)
            messages.append(message | {"info": info, "parts": parts})
        info = without(document["info"], "share", "revert") | {"id": session}
        revert = object_at(document["info"], "revert")
        links = {key: renamed.get(text_at(revert, key)) for key in ("messageID", "partID")}
        if links["messageID"]:
            info["revert"] = revert | {key: link for key, link in links.items() if link}
        return document | {"info": info, "messages": messages}


def _info(message: Json) -> Object:
    return object_at(message, "info")


def _parts(message: Object, kind: str = "") -> list[Object]:
    return [part for part in objects_at(message, "parts") if kind in ("", part.get("type"))]


def _is_summary(message: Object) -> bool:
    info = _info(message)
    return info.get("summary") is True and bool(info.get("finish")) and not info.get("error")


def _has_failed(message: Object) -> bool:
    """A reply that ended in an error is not sent, unless the user stopped it."""
    error = object_at(_info(message), "error")
    return bool(error) and error.get("name") != "MessageAbortedError"


def _content(part: Object, place: str, omissions: Omissions) -> list[Part]:
    kind = text_at(part, "type")
    if kind == "tool":
        state = object_at(part, "state")
        call = new_call(text_at(part, "callID"), text_at(part, "tool"), state.get("input"))
        failed = state.get("status") != "completed"
        return [call, ToolResult(call.id, tuple(_output(state, place, omissions)), call.name, failed)]
    if kind == "reasoning":
        omissions.add(REASONING, place)
    elif kind not in _BOOKKEEPING and not part.get("ignored") and part.get("mime") not in _NOT_SENT:
        return read_content([without(part, "source") if kind == "file" else part], place, omissions)
    return []


def _output(state: Object, place: str, omissions: Omissions) -> list[Part]:
    if state.get("status") != "completed":
        metadata = object_at(state, "metadata")
        so_far = text_at(metadata, "output") if metadata.get("interrupted") else ""
        return [Text(so_far or text_at(state, "error") or INTERRUPTED)]
    if object_at(state, "time").get("compacted"):
        return [Text("[Old tool result content cleared]")]
    texts = [Text(text)] if (text := text_at(state, "output")) else []
    return [*texts, *read_content(state.get("attachments"), place, omissions)]


def _without_injected(message: Object, place: str, omissions: Omissions) -> Object:
    """OpenCode marks its own text as synthetic. It attaches a file as a note of a read, and the content."""
    parts: list[Object] = []
    follows_read = False
    for part in _parts(message):
        text = text_at(part, "text")
        if part.get("type") == "compaction":
            continue
        if not (part.get("synthetic") and text):
            parts.append(part)
        elif follows_read and not text.endswith(" read successfully"):
            parts.append(_node(quoted("an attached file", text)))
        else:
            omissions.add(INJECTED, place)
        follows_read = bool(part.get("synthetic")) and text.startswith(_READ)
    return message | {"parts": parts}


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


def _with_fields(new: Object, old: Object) -> Object:
    """Gives a tool part what the one that it replaces had for the screen."""
    state = object_at(old, "state")
    if new["type"] != "tool":
        return new
    if state.get("status") != new["state"]["status"]:
        return old | new
    kept = without(state, "attachments") | without(new["state"], "title", "metadata", "time")
    return old | new | {"state": kept}
