"""OpenCode 2's exports, in which each message has a `type` of its own."""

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
    SEALED,
    SEARCHES,
    Omissions,
    attachments_in,
    joined,
    new_call,
    note,
    quoted,
    read_content,
    summary,
    text_of,
)
from fairlead.proxy.config.foreign import dig
from fairlead.sanitizers.jsonio import Object, object_at, text_at, without
from fairlead.sanitizers.media.attachments import data_url
from fairlead.sanitizers.model.message import Message, Role
from fairlead.sanitizers.model.parts import Attachment, Part, Text, ToolCall, ToolResult

_BOOKKEEPING = ("idle", "agent-switched", "model-switched", "location-switched")
_INSTRUCTIONS = ("<system-reminder>", "Instructions from")


class Export2(Export):
    # Without the flag, it would leave its background server running.
    exporting, importing = "session export --standalone", "session import --standalone"
    table = "session_v2"
    listing = """
        select id, time_updated / 1000.0,
            (select coalesce(sum(length(cast(data as blob))), 0) from session_message where session_id = s.id)
            + (select coalesce(sum(length(cast(data as blob))), 0) from session_part where session_id = s.id),
            (select json_extract(data, '$.text') from session_message
             where session_id = s.id and type = 'user' order by seq limit 1)
        from session_v2 as s where directory = ? and parent_id is null
    """
    last_model = (
        "select data from session_message where type = 'assistant' order by time_created desc limit 1"
    )

    def live_indexes(self, end: int) -> list[int]:
        """They are the last summary, the older messages that it kept, and the rest."""
        for index in reversed(range(end)):
            if _is_summary(self.messages[index]):
                kept = (
                    older
                    for older in range(self._first_kept(index), index)
                    if self.messages[older].get("type") != "compaction"
                )
                return [index, *kept, *range(index + 1, end)]
        return list(range(end))

    def compaction_bounds(self) -> Iterator[int]:
        for index, message in enumerate(self.messages):
            if _is_summary(message):
                yield from (index, self._first_kept(index))

    def _first_kept(self, summary: int) -> int:
        kept = text_at(self.messages[summary].get("metadata"), "keepID")
        return self.index_of.get(kept, summary)

    def turns(self, omissions: Omissions) -> Iterator[Message]:
        for index in self.live:
            yield from self.sent(self.messages[index], f"messages.{index}", omissions)

    def sent(self, message: Object, place: str, omissions: Omissions) -> list[Message]:
        role: Role = "assistant" if message.get("type") == "assistant" else "user"
        return joined(split_results(role, list(_content(message, place, omissions)), place))

    def changed(self, old: Object, turns: list[Message]) -> list[Object]:
        made: list[Object] = self.new_document(turns, self.model, "", created(old))["messages"]
        if heir := next((new for new in reversed(made) if new["type"] == old.get("type")), None):
            if "content" in heir:
                heir["content"][:0] = [
                    item for item in objects_at(old, "content") if not list(_item(item, "", Omissions()))
                ]
            heir |= without(old, "text", "files", "content")
        return made

    @staticmethod
    def new_document(turns: list[Message], model: str, folder: str, now: int) -> Object:
        provider, name = provider_and_name(model)
        chosen = {"agent": "build", "model": {"id": name, "providerID": provider}}
        time = {"created": now, "completed": now}
        messages: list[Object] = []
        for turn, results in with_results(turns):
            if turn.role == "user":
                files = [_file(part) for part in turn.attachments if not part.url]
                links = [Text(part.url) for part in turn.attachments if part.url]
                text = text_of([*turn.parts, *links])
                messages.append({"type": "user", "time": {"created": now}, "text": text, "files": files})
                continue
            content = []
            for part in turn.parts:
                if isinstance(part, ToolCall):
                    content.append(_tool(part, results.get(part.id)) | {"time": time})
                else:
                    # A reply has no place for an attachment.
                    content.append(
                        _node(part if isinstance(part, Text) else note("an attachment was left out"))
                    )
            messages.append(
                {"type": "assistant", "time": time, **chosen, "content": content, "finish": "stop"}
            )
        info = {"projectID": "global", **chosen, **NO_USAGE, "location": {"directory": folder}}
        return {"info": info, "messages": messages}

    @staticmethod
    def renamed(document: Object, session: str) -> Object:
        ids = new_ids(len(document["messages"]))
        renamed, messages = {}, []
        for message in document["messages"]:
            new = message | {"id": f"msg_{next(ids)}"}
            renamed[text_at(message, "id")] = new["id"]
            if kept := text_at(message.get("metadata"), "keepID"):
                # In a flat copy the kept messages follow the summary, so it names none.
                new["metadata"] = message["metadata"] | {"keepID": renamed.get(kept)}
            messages.append(new)
        info = without(document["info"], "revert", "fork") | {"id": session}
        revert = object_at(document["info"], "revert")
        if revert and (reverted := renamed.get(text_at(revert, "messageID"))):
            info["revert"] = revert | {"messageID": reverted}
        return document | {"info": info, "messages": messages}


def _is_summary(message: Object) -> bool:
    """A provider's own compaction is of use to that model alone, so it does not count."""
    is_complete = message.get("type") == "compaction" and message.get("status") == "completed"
    return is_complete and not dig(message, "native", "messages")


def _content(message: Object, place: str, omissions: Omissions) -> Iterator[Part]:
    text = text_at(message, "text")
    match text_at(message, "type"):
        case "user":
            yield Text(text)
            if message.get("skills"):
                omissions.add(INJECTED, place)
            for file in objects_at(message, "files"):
                # A folder is saved as its listing.
                mime = text_at(file, "mime").replace("application/x-directory", "text/plain")
                yield from read_content(
                    [without(file, "source") | {"type": "file", "mime": mime}], place, omissions
                )
        case "assistant":
            for item in objects_at(message, "content"):
                yield from _item(item, place, omissions)
        case "compaction" if _is_summary(message):
            yield summary(
                f"{text_at(message, 'summary')}\n\n{text_at(message.get('metadata'), 'recent')}".strip()
            )
        case "compaction":
            if message.get("status") == "completed":
                omissions.add(SEALED, place)
        case "shell":
            output = text_at(message.get("output"), "output")
            yield quoted("what OpenCode reported", f"$ {text_at(message, 'command')}\n{output}")
        case "synthetic" if not text.startswith(_INSTRUCTIONS):
            # The reports of subagents and of commands in the background come so.
            yield quoted("what OpenCode reported", text)
        case "synthetic" | "system" | "skill":
            omissions.add(INJECTED, place)
        case kind if kind not in _BOOKKEEPING:
            omissions.unknown("messages", kind, place)


def _item(item: Object, place: str, omissions: Omissions) -> Iterator[Part]:
    if item.get("type") == "reasoning":
        omissions.add(REASONING, place)
    elif item.get("type") != "tool":
        yield from read_content([item], place, omissions)
    elif item.get("executed"):
        omissions.add(SEARCHES, place)
    else:
        state = object_at(item, "state")
        call = new_call(text_at(item, "id"), text_at(item, "name"), state.get("input"))
        nodes = [node | {"url": node.get("uri")} for node in objects_at(state, "content")]
        content, failed = read_content(nodes, place, omissions), state.get("status") != "completed"
        if failed:
            content.insert(0, Text(text_at(state.get("error"), "message") or INTERRUPTED))
        yield call
        yield ToolResult(call.id, tuple(content), call.name, failed)


def _file(part: Attachment) -> Object:
    name = {"name": part.name} if part.name else {}
    return {"data": part.data, "mime": part.mime, "source": {"type": "inline"}, **name}


def _node(part: Part) -> Object:
    if isinstance(part, Attachment):
        return {"type": "file", "uri": part.url or data_url(part), "mime": part.mime}
    return {"type": "text", "text": text_of([part])}


def _tool(call: ToolCall, result: ToolResult | None) -> Object:
    parts = result.parts if result else (Text(INTERRUPTED),)
    state: Object = {"status": "completed", "content": list(map(_node, parts or [Text("")]))}
    # It would send a failed call's attachments as JSON.
    if not result or (result.is_error and not attachments_in(parts)):
        state = {"status": "error", "error": {"type": "tool.execution", "message": text_of(parts)}}
    return {"type": "tool", "id": call.id, "name": call.name, "state": state | {"input": call.input}}
