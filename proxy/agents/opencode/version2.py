"""OpenCode 2's exports, in which each message has a `type` of its own."""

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
    SEALED,
    SEARCHES,
    attachments_in,
    carried,
    new_call,
    new_turn,
    note,
    quoted,
    read_content,
    summary,
    text_of,
    unknown,
)
from fairlead.proxy.config.foreign import dig
from fairlead.sanitizers.jsonio import Object, object_at, text_at, without
from fairlead.sanitizers.media.attachments import data_url
from fairlead.sanitizers.model.message import Message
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
        return self.index_of.get(dig_text(self.messages[summary], "metadata", "keepID"), summary)

    def sent(self, message: Object) -> list[Message]:
        return [new_turn("assistant" if message.get("type") == "assistant" else "user", _content(message))]

    def changed(self, old: Object, turns: list[Message]) -> list[Object]:
        made: list[Object] = self.new_document(turns, self.model, "", created(old))["messages"]
        if heir := next((new for new in reversed(made) if new["type"] == old.get("type")), None):
            if "content" in heir:
                heir["content"][:0] = [
                    item for item in dig_objects(old, "content") if not carried(_item(item))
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
    def renamed(messages: list[Object], session: str, ids: NewIds) -> Iterator[Object]:
        for message in messages:
            new = message | {"id": ids.instead_of(message, "msg")}
            if kept := dig_text(message, "metadata", "keepID"):
                # In a flat copy the kept messages follow the summary, so it names none.
                new["metadata"] = message["metadata"] | {"keepID": ids.get(kept)}
            yield new


def _is_summary(message: Object) -> bool:
    """A provider's own compaction is of use to that model alone, so it does not count."""
    match message:
        case {"type": "compaction", "status": "completed"}:
            return not dig(message, "native", "messages")
    return False


def _content(message: Object) -> Iterator[Part]:
    text = text_at(message, "text")
    match text_at(message, "type"):
        case "user":
            yield Text(text)
            if message.get("skills"):
                yield INJECTED
            for file in dig_objects(message, "files"):
                # A folder is saved as its listing.
                mime = text_at(file, "mime").replace("application/x-directory", "text/plain")
                yield from read_content([without(file, "source") | {"type": "file", "mime": mime}])
        case "assistant":
            for item in dig_objects(message, "content"):
                yield from _item(item)
        case "compaction" if _is_summary(message):
            yield summary(
                f"{text_at(message, 'summary')}\n\n{dig_text(message, 'metadata', 'recent')}".strip()
            )
        case "compaction":
            if message.get("status") == "completed":
                yield SEALED
        case "shell":
            output = dig_text(message, "output", "output")
            yield quoted("what OpenCode reported", f"$ {text_at(message, 'command')}\n{output}")
        case "synthetic" if not text.startswith(_INSTRUCTIONS):
            # The reports of subagents and of commands in the background come so.
            yield quoted("what OpenCode reported", text)
        case "synthetic" | "system" | "skill":
            yield INJECTED
        case kind if kind not in _BOOKKEEPING:
            yield unknown("messages", kind)


def _item(item: Object) -> list[Part]:
    match item.get("type"):
        case "reasoning":
            return [REASONING]
        case "tool" if item.get("executed"):
            return [SEARCHES]
        case "tool":
            state = object_at(item, "state")
            call = new_call(text_at(item, "id"), text_at(item, "name"), state.get("input"))
            content = read_content(
                [node | {"url": node.get("uri")} for node in dig_objects(state, "content")]
            )
            if failed := state.get("status") != "completed":
                content.insert(0, Text(dig_text(state, "error", "message") or INTERRUPTED))
            return [call, ToolResult(call.id, tuple(content), call.name, failed)]
    return read_content([item])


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
