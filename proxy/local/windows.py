"""Keeps track of local models' windows, and turns each into a budget.

No request waits for a question to be sent. It goes out fitted to the window that its model last had, and the
server is asked meanwhile. It is asked again once it has begun to answer, when the window is the one that this
request met. The reply waits for that only if the request had to load the model, or may be too large for it.
"""

import asyncio
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from yarl import URL

from fairlead.proxy.lessons.outgoing import Outgoing, Version
from fairlead.proxy.local.servers import (
    ANY_MODEL,
    SERVER_KINDS,
    Fetch,
    ServerKind,
    ask_windows,
    kinds_shown,
    model_key,
)
from fairlead.proxy.records.record import OVER_WINDOW, USAGE_BELOW_ESTIMATE
from fairlead.proxy.recovery.probes import Probes
from fairlead.proxy.recovery.steps import on_grid
from fairlead.proxy.wire.errors import Rejection
from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.framing import Observer

# How long a reply may wait for the window of a model that has just been loaded.
_WAIT_SECONDS = 0.25
# How long a server is left alone after it did not know the question, and one that refuses aloud after it did.
_UNKNOWN_SECONDS, _KNOWN_SECONDS = 600, 10
# Below this many tokens, a request fits any window, and its count is mostly the template's.
_SMALL = 400
_FAR_BELOW = 0.5
# No server is set to cut a request as small as this.
_SMALLEST_CUT = 1500
# A count that is lower than this share of our estimate may have left out what was cached or cut.
_LEAST_RATIO = 0.8
_COUNTS_KEPT = 32
_LEAST_OUTPUT = 512


@dataclass(slots=True)
class _Server:
    # What it has shown itself to be. Once it has answered as one of them, that is `kind`.
    suspected: list[ServerKind] = field(default_factory=list)
    kind: ServerKind | None = None
    windows: dict[str, int] = field(default_factory=dict)
    quiet_until: float = 0
    is_slow: bool = False


class Windows:
    """What one process knows of its upstreams' windows."""

    def __init__(self) -> None:
        self.server = lru_cache(1024)(lambda upstream: _Server())
        # The server's recent counts as multiples of our estimates, by upstream, model and caller.
        self.ratios = lru_cache(4096)(lambda *key: deque[float](maxlen=_COUNTS_KEPT))
        # The loop holds its tasks only weakly.
        self.questions: set[asyncio.Task[int | None]] = set()


class WindowWatch(Observer):
    """Fits one request to its model's window, and learns from the reply. It does not hold the body."""

    def __init__(self, windows: Windows, upstream: URL, outgoing: Outgoing, fetch: Fetch) -> None:
        record = outgoing.record
        self._windows, self._upstream, self._record, self._fetch = windows, upstream, record, fetch
        self._server, self._model = windows.server(upstream), model_key(record.model or "")
        self._ratios = windows.ratios(upstream, self._model, record.caller)
        self._meanwhile = self._ask(is_binding=False)
        self._window_at_first = self.window

    @property
    def window(self) -> int | None:
        return self._window_in(self._server.windows)

    async def fitted(self, outgoing: Outgoing, version: Version) -> Version:
        """Returns the version that fits the window and leaves room for the output."""
        if self.window is None or not outgoing.may_shrink:
            return version
        # Agents ask for more output than a small window holds, and the room also absorbs our errors.
        wanted = max(outgoing.summary.max_output, self.window // 8, _LEAST_OUTPUT)
        room = self.window - min(wanted, self.window // 4)
        outgoing.window_budget = budget = on_grid(room / max(self._ratios, default=1))
        if version.outcome.before.tokens <= budget and not version.outcome.ladder:
            return version
        return await outgoing.version(())

    async def refitted(
        self, outgoing: Outgoing, sent: Version, headers: Mapping[str, str], start: bytes, is_refused: bool
    ) -> Version | None:
        """Takes the start of the first reply, and returns a version to send instead if it met another window.

        Raises Rejection if no version fits. That waits until now, since the user may have raised the window.
        """
        await self._look_again(headers, start, is_too_large=self._overflows(sent.outcome.cost.tokens))
        kind, window = self._server.kind, self.window
        if not (kind and window and outgoing.may_shrink):
            return None
        version = sent if window == self._window_at_first else await self.fitted(outgoing, sent)
        needed = version.outcome.cost.tokens
        was_read_whole = not (kind.cuts or is_refused)
        if not was_read_whole and version.outcome.unfittable and needed * self._lowest_ratio > window:
            message = f"The system prompt, the tools and the newest prompt need {self._advice(needed)}."
            raise Rejection(400, "window_too_small", message)
        was_cut = not was_read_whole and self._overflows(sent.outcome.cost.tokens)
        lost_needlessly = needed > sent.outcome.cost.tokens
        if version.body == sent.body or not (was_cut or lost_needlessly):
            return None
        may_have_run = not is_refused and Probes(sent.body, APIS[outgoing.target.dialect]).has_effects
        return None if may_have_run else version

    def wants(self, data: bytes) -> bool:
        return False

    def notes(self) -> list[str]:
        """Learns from the server's count, and says if the server may have cut the request."""
        record, notes = self._record, list[str]()
        estimate, counted = record.tokens_sent or 0, record.usage.input_tokens if record.usage else 0
        if self._overflows(estimate) and counted < estimate * _LEAST_RATIO:
            notes.append(f"{OVER_WINDOW}: the request needs {self._advice(estimate)}")
        if estimate <= _SMALL or not counted:
            return notes
        if counted < estimate * _FAR_BELOW:
            if estimate < _SMALLEST_CUT:
                return notes
            notes.append(f"{USAGE_BELOW_ESTIMATE}: {counted} of about {estimate} tokens")
            if not self._server.suspected:
                self._server.suspected = [kind for kind in SERVER_KINDS if kind.cuts]
                self._ask(is_binding=True)
        elif self.window and (counted >= estimate or estimate < self.window / 2):
            # A large request may have been cut, and its low count must not make room for a larger one.
            self._ratios.append(max(counted / estimate, _LEAST_RATIO))
        return notes

    @property
    def _lowest_ratio(self) -> float:
        return min(self._ratios, default=_LEAST_RATIO)

    def _overflows(self, tokens: int) -> bool:
        return self.window is not None and tokens * max(self._ratios, default=1) > self.window

    def _advice(self, tokens: int) -> str:
        kind = self._server.kind
        assert kind
        tokens = round(tokens * max([1, *self._ratios]))
        return (
            f"about {tokens} tokens, but the model's window in {kind.name} is {self.window}: {kind.setting}"
        )

    async def _look_again(self, headers: Mapping[str, str], start: bytes, is_too_large: bool) -> None:
        server, meanwhile = self._server, self._meanwhile
        if server.kind is None:
            server.suspected = kinds_shown(self._upstream, headers, start) or server.suspected
        if meanwhile:
            await self._wait_for(meanwhile)
        is_unchanged = self.window and meanwhile and meanwhile.done() and meanwhile.result() == self.window
        # Even so, this request may have made Ollama load the model anew, after a Modelfile changed.
        question = self._ask(is_binding=True)
        if question and (is_too_large or not is_unchanged):
            await self._wait_for(question)

    async def _wait_for(self, question: asyncio.Task[int | None]) -> None:
        """A server that has let one reply wait in vain holds up no other, until it answers quickly again."""
        if not (question.done() or self._server.is_slow) and (self._record.tokens_in or 0) > _SMALL:
            await asyncio.wait([question], timeout=_WAIT_SECONDS)
            self._server.is_slow = not question.done()

    def _window_in(self, windows: Mapping[str, int]) -> int | None:
        return windows.get(self._model) or windows.get(ANY_MODEL)

    def _ask(self, is_binding: bool) -> asyncio.Task[int | None] | None:
        """Starts a question, unless the server is to be left alone. Only a binding answer is kept."""
        if not self._server.suspected or time.monotonic() < self._server.quiet_until:
            return None
        question = asyncio.create_task(self._question(is_binding))
        self._windows.questions.add(question)
        question.add_done_callback(self._windows.questions.discard)
        return question

    async def _question(self, is_binding: bool) -> int | None:
        server, began = self._server, time.monotonic()
        answer = await ask_windows(self._upstream, server.suspected, self._fetch)
        server.is_slow = time.monotonic() - began > _WAIT_SECONDS
        if answer is None:
            if server.kind is None:
                server.suspected, server.quiet_until = [], time.monotonic() + _UNKNOWN_SECONDS
            return self.window
        server.kind, windows = answer
        server.suspected = [server.kind]
        if is_binding or not server.kind.cuts:
            # Another model may have been loaded by a client that chose a window of its own.
            server.windows = windows | server.windows
            server.windows |= {key: windows[key] for key in windows.keys() & {self._model, ANY_MODEL}}
        if not server.kind.cuts:
            server.quiet_until = time.monotonic() + _KNOWN_SECONDS
        return self._window_in(windows)
