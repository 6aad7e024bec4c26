"""Gives a request's messages. Only those that were never seen are decoded; the others come closed."""

from collections.abc import Callable
from itertools import count, repeat

import xxhash
from msgspec import Struct

from fairlead.proxy.engine.request import Request
from fairlead.proxy.engine.workspace import Workspace
from fairlead.sanitizers import bounds
from fairlead.sanitizers.apis.reader import Reader
from fairlead.sanitizers.jsonio import encode
from fairlead.sanitizers.model.message import Content, Facts, Message
from fairlead.sanitizers.model.parts import Attachment, Reasoning, Text, ToolCall, ToolResult

# The whole pipeline's work on a new message and on each of its parts, however short they are.
MESSAGE_WORK, _PART_WORK = 2000, 200
# The newest messages stay open up to this much work, so that few are decoded twice.
# The body's size comes off it, since a large body leaves less memory to spare.
_OPEN_WORK = 23 << 20
# The older ones are worked on in batches of this much.
_BATCH_WORK = 1 << 19
GIST_BYTES = 8
_LONE_TEXT_WRAPPING = len('[{"type":"text","text":}]')


class _Seen(Struct, frozen=True, gc=False, array_like=True):
    """What is kept of a message as the agent sent it."""

    facts: Facts
    # Its parts, at any depth.
    breadth: int
    # A hash of what it says, which is alike in every process.
    gist: bytes


class MessageDecoder:
    """Decodes one request's messages, for the first time or again."""

    def __init__(self, request: Request, space: Workspace) -> None:
        self._source, self._history_key, self._space = request.source, request.dialect.history_key, space
        self._reader = Reader(request.dialect)

    def all_messages(self, on_new: Callable[[list[Message]], None] | None) -> tuple[list[Message], bytes]:
        """Returns the messages, and their gists.

        When too many new messages are open, `on_new` does all the work on them, and they are closed.
        """
        source, new, batch = self._source, dict[int, Message](), list[Message]()
        room = max(_OPEN_WORK - len(source.data), _BATCH_WORK)
        new_parts = batch_work = 0

        def read(index: int) -> _Seen:
            nonlocal new_parts, batch_work
            message = new[index] = self._decode(index)
            breadth = self._reader.parts_read or 1
            seen = _Seen(message.facts, breadth, _gist(message))
            self._space.charge(breadth * _PART_WORK)
            new_parts += breadth
            bounds.check_count(new_parts, bounds.MAX_PARTS, "parts")
            batch.append(message)
            batch_work += size_of(index) + MESSAGE_WORK + breadth * _PART_WORK
            work_left = source.ends[-1] - source.ends[index] + (len(source.ends) - index) * MESSAGE_WORK
            if on_new and batch_work > _BATCH_WORK and batch_work + work_left > room:
                on_new(batch)
                while batch:
                    batch.pop().close()
                batch_work = 0
            return seen

        def size_of(index: int) -> int:
            return source.ends[index] - source.starts[index]

        seen = self._space.memo_all(0, source.digests, read, size_of)
        bounds.check_count(sum([known.breadth for known in seen]), bounds.MAX_PARTS, "parts")
        facts = [known.facts for known in seen]
        roles = [of_one.role for of_one in facts]
        messages = list(map(Message, roles, facts, source.digests, count(), repeat(self.open)))
        for index, message in new.items():
            messages[index] = message
        return messages, b"".join([known.gist for known in seen])

    def open(self, message: Message, keep: bool) -> Content:
        index = message.position
        assert index is not None
        size = len(self._source.raw(index)) / 2
        return opened(message, keep, lambda: self._decode(index).content, size, self._space)

    def _decode(self, index: int) -> Message:
        raw = self._source.raw(index)
        message = self._reader.message(bounds.decode_within_depth(raw), f"{self._history_key}.{index}")
        message.as_sent(index, self._source.digests[index], len(raw) - _incidental_bytes(message), self.open)
        return message


def opened(
    message: Message, keep: bool, decode: Callable[[], Content], size: float, space: Workspace
) -> Content:
    """Returns a message's content. That of a message which the rules open on every request is cached."""
    # Whoever opens a message goes on to read its parts, even where they come from the cache.
    space.charge(MESSAGE_WORK / 4 + message.facts.parts * _PART_WORK)
    if keep:
        return space.memo(("open", message.key), decode, size, portable=False)
    space.charge(size)
    return decode()


def _incidental_bytes(message: Message) -> int:
    """Counts the bytes of cache marks, and of the list that agents wrap a lone text in to carry one."""
    if not message.facts.marks:
        return 0
    marks = sum(
        len(encode({"cache_control": part.mark})) - 1 for part in message.leaves() if part.mark is not None
    )
    lone_text = len(message.parts) == 1 and isinstance(message.parts[0], Text)
    return marks + _LONE_TEXT_WRAPPING if lone_text else marks


def _gist(message: Message) -> bytes:
    """Hashes what a message says, without its cache marks, its signatures or how its text is wrapped."""
    said: list[object] = []
    for part in message.leaves():
        if isinstance(part, (Text, Reasoning)):
            said.append(part.text)
        elif isinstance(part, ToolCall):
            said += (part.id, part.name, part.input)
        elif isinstance(part, ToolResult):
            said.append(part.call_id)
        else:
            said.append((isinstance(part, Attachment) and (part.data or part.url)) or part.node)
    return xxhash.xxh3_64_digest(encode(said))
