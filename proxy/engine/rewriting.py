"""Remembers what each piece of work made of a message, so that it is done once and not once a request."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from fairlead.proxy.engine.reading import opened
from fairlead.proxy.engine.request import Request
from fairlead.proxy.engine.workspace import Workspace
from fairlead.sanitizers.jsonio import Json, encode
from fairlead.sanitizers.model.changes import Change, Span
from fairlead.sanitizers.model.fields import Field
from fairlead.sanitizers.model.message import Content, Facts, Message, Rewritten

T = TypeVar("T")
Work = Callable[[Message], Rewritten]


class _Written(Struct, frozen=True, gc=False):
    facts: Facts
    key: int
    position: int | None
    wire: bytes | None


class _Rewrite(Struct, frozen=True, gc=False):
    # None if the message stays as it is.
    messages: tuple[_Written, ...] | None
    changes: tuple[Change, ...]
    failures: tuple[str, ...]


class Rewriter:
    """The rules' `Recall`, for one request. `salt` stands for the rules and the profile in force."""

    def __init__(self, request: Request, space: Workspace, salt: int) -> None:
        self._request, self._space, self._salt = request, space, salt
        # The messages that this request has made, by key. They are still open.
        self._made: dict[int, Message] = {}

    def each(self, messages: list[Message], work: Work) -> Rewritten:
        """Does the work on every message in turn. Most stay as they are, and those cost a look-up."""
        keys = [message.key for message in messages]
        rewrites = self._space.memo_all(self._salt, keys, lambda index: self._do(messages[index], work))
        if not any(rewrites):
            return Rewritten(messages)
        mended, changes, failures = list[Message](), list[Change](), list[str]()
        for message, rewrite in zip(messages, rewrites, strict=True):
            if rewrite is None:
                mended.append(message)
            else:
                mended += self._messages_of(rewrite, message, work)
                changes += rewrite.changes
                failures += rewrite.failures
        return Rewritten(mended, changes, failures)

    def rewritten(self, message: Message, name: Hashable, work: Work) -> Rewritten:
        rewrite = self._space.memo(self._key_for(message, name), partial(self._do, message, work))
        return self._result_of(rewrite, message, work)

    def all_rewritten(self, jobs: Sequence[tuple[Message, Hashable, Work]]) -> Iterator[Rewritten]:
        """Each job is a message, a name for some work on it, and that work."""
        keys = [self._key_for(message, name) for message, name, _ in jobs]
        for (message, name, work), known in zip(jobs, self._space.peek_all(keys), strict=True):
            yield self._result_of(known, message, work) if known else self.rewritten(message, name, work)

    def of_field(self, field: Field, name: str, work: Callable[[Json], T]) -> T:
        field.key = field.key or self._space.hash(field.raw, salt=-1)
        return self._space.memo((field.key ^ self._salt, name), partial(work, field.value), portable=False)

    def key_of(self, message: Message) -> int:
        """Returns a message's key. That of one which a rule made covers all that a change would quote."""
        if not message.key:
            self._space.charge(message.size)
            origins = {message.origin, *(part.origin for part in message.leaves())}
            quoted = sorted((origin.path, encode(origin.value)) for origin in origins)
            message.key = self._space.hash(
                self._request.wire(message), self._space.hash(repr(quoted).encode())
            )
        return message.key

    def _key_for(self, message: Message, name: Hashable) -> Hashable:
        return self.key_of(message) ^ self._salt, name

    def _result_of(self, rewrite: _Rewrite | None, message: Message, work: Work) -> Rewritten:
        if rewrite is None:
            return Rewritten([message])
        return Rewritten(self._messages_of(rewrite, message, work), rewrite.changes, rewrite.failures)

    def _do(self, message: Message, work: Work) -> _Rewrite | None:
        """Returns None if the work comes to nothing, as most does."""
        whole = message.opened_once()
        done = work(whole)
        written = None
        if len(done.messages) != 1 or done.messages[0] is not whole:
            written = tuple([self._written(message, *made) for made in enumerate(done.messages)])
        elif not done.changes and not done.failures:
            return None
        return _Rewrite(written, self._with_spans(done.changes), tuple(done.failures))

    def _messages_of(self, rewrite: _Rewrite, source: Message, work: Work) -> list[Message]:
        if rewrite.messages is None:
            return [source]
        messages = []
        for index, new in enumerate(rewrite.messages):
            opener = partial(self._open, source, work, index)
            message = self._made.pop(new.key, None)
            if message is None:
                message = Message(new.facts.role, new.facts, new.key, new.position, wire=new.wire)
            message.opener = opener
            messages.append(message)
        return messages

    def _written(self, source: Message, index: int, new: Message) -> _Written:
        """Gives a message that the work has made its key."""
        wire = b"" if new.position is not None else self._request.wire(new)
        new.key = self._space.hash(b"%x %d %b %b" % (source.key, index, encode(new.facts), wire), self._salt)
        self._made[new.key] = new
        return _Written(new.facts, new.key, new.position, new.wire)

    def _open(self, source: Message, work: Work, index: int, message: Message, keep: bool) -> Content:
        return opened(
            message, keep, lambda: work(source.opened_once()).messages[index].content, 0, self._space
        )

    def _with_spans(self, changes: Sequence[Change]) -> tuple[Change, ...]:
        """Replaces each original that stands in the request byte for byte by its place there."""
        source, spanned, after, misses = self._request.source, [], 0, 0
        for change in changes:
            head, index, *_ = f"{change.path}..".split(".")
            # A request that is written with spaces has none, and is not searched again and again.
            if change.pieces and head == self._request.dialect.history_key and index.isdigit() and misses < 3:
                start = source.offset + source.starts[int(index)]
                end = source.offset + source.ends[int(index)]
                (raw,) = change.pieces
                assert isinstance(raw, bytes)
                found = _find(raw, source.data, max(start, after), end)
                if found < 0:
                    misses += 1
                    found = _find(raw, source.data, start, end)
                if found >= 0:
                    after = found
                    change = replace(
                        change, pieces=(Span(int(index), found - start, found - start + len(raw)),)
                    )
            spanned.append(change)
        return tuple(spanned)


def _find(raw: bytes, data: bytes, start: int, end: int) -> int:
    """Finds `raw` by its first bytes where it can, since a search for a long text is slow to set up."""
    found = data.find(raw[:80], start, end)
    return found if found < 0 or data.startswith(raw, found, end) else data.find(raw, found, end)
