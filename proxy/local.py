"""Servers that run models with small windows, and may cut a prompt or fall silent without saying so.

Some will say what a model's window is, and that becomes a budget. No request waits for the question. It goes
out fitted to the window that its model last had, and the server is asked meanwhile. It is asked again once it
has begun to answer, when the window is the one that this request met. The reply waits for that only if the
request had to load the model, or may be too large for it.
"""

import asyncio
import re
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from yarl import URL

from fairlead.proxy.lessons.outgoing import Outgoing, Version
from fairlead.proxy.records.record import EMPTY_REPLY, OVER_WINDOW, USAGE_BELOW_ESTIMATE, RequestRecord
from fairlead.proxy.recovery.probes import Probes
from fairlead.proxy.recovery.steps import on_grid
from fairlead.proxy.wire.errors import Rejection
from fairlead.sanitizers.apis import APIS, has_output
from fairlead.sanitizers.framing import Event, Observer
from fairlead.sanitizers.jsonio import Json, decode, objects_in, text_at

# It returns the document at an address, or raises Rejection.
Fetch = Callable[[str], Awaitable[bytes]]
# It stands for whichever model a request names, at a server that runs only one.
ANY_MODEL = "*"
_SMALLEST_WINDOW = 128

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


class ServerKind(NamedTuple):
    name: str
    # A pattern for its replies' headers, one `name: value` a line, and the start of their bodies.
    sign: str
    # Its usual port, unless other programs use that too.
    port: int | None
    path: str
    # The key that every answer at that path has.
    key: str
    # It returns the window of each loaded model, from that key's value.
    read: Callable[[Json], dict[str, Json]]
    # How a user raises the window.
    setting: str
    # Whether it may drop part of a long prompt and answer 200. The others refuse.
    cuts: bool


def _listed(name_key: str, window_key: str) -> Callable[[Json], dict[str, Json]]:
    return lambda models: {text_at(model, name_key): model.get(window_key) for model in objects_in(models)}


SERVER_KINDS = (
    ServerKind(
        "Ollama",
        # Only Chat Completions names the server. On the other two APIs the form of its ids gives it away.
        r'"fp_ollama"|"id":"(msg_[0-9a-f]{24}|resp_\d{4,6})"|(?i:no user query found in messages)',
        11434,
        "/api/ps",
        "models",
        _listed("name", "context_length"),
        "start Ollama with a larger OLLAMA_CONTEXT_LENGTH, or raise num_ctx in the model's Modelfile",
        cuts=True,
    ),
    ServerKind(
        "LM Studio",
        r'"stats": ?\{.{0,400}"system_fingerprint"',
        1234,
        "/api/v0/models",
        "data",
        _listed("id", "loaded_context_length"),
        "load the model with a larger --context-length",
        cuts=True,
    ),
    ServerKind(
        "llama.cpp",
        r"(?im:^server: llama\.cpp)",
        None,
        "/props",
        "default_generation_settings",
        lambda settings: {ANY_MODEL: settings.get("n_ctx") if isinstance(settings, dict) else None},
        "start llama-server with a larger --ctx-size",
        cuts=False,
    ),
    ServerKind(
        "vLLM",
        r'"system_fingerprint":"vllm-|"kv_transfer_params":|"prompt_token_ids":',
        None,
        "/v1/models",
        "data",
        _listed("id", "max_model_len"),
        "start vLLM with a larger --max-model-len",
        cuts=False,
    ),
)


def _kinds_shown(upstream: URL, headers: Mapping[str, str], start: bytes) -> list[ServerKind]:
    """Returns what a server may be, by its port and by the start of a reply."""
    reply = "".join(f"{name}: {value}\n" for name, value in headers.items()) + start[:2048].decode("latin-1")
    return [
        kind for kind in SERVER_KINDS if kind.port == upstream.port or re.search(kind.sign, reply, re.DOTALL)
    ]


def is_local(upstream: URL) -> bool:
    """Whether `doctor`, which has seen no reply, may take it for one of these servers."""
    return upstream.scheme == "http" or upstream.port in [kind.port for kind in SERVER_KINDS]


async def ask_windows(
    upstream: URL, kinds: Iterable[ServerKind], fetch: Fetch
) -> tuple[ServerKind, dict[str, int]] | None:
    """Returns the first of these kinds that the server answers as, and the window of each loaded model."""
    root = str(upstream).rstrip("/").removesuffix("/v1")
    for kind in kinds:
        with suppress(Rejection, ValueError, RecursionError):
            document = await fetch(root + kind.path)
            answer = decode(document)
            if isinstance(answer, dict) and kind.key in answer:
                windows = {
                    _model_key(model): window
                    for model, window in kind.read(answer[kind.key]).items()
                    if isinstance(window, int) and window >= _SMALLEST_WINDOW
                }
                # Any server may list its models, but these say how long a context they could take.
                if windows or answer[kind.key] == [] or b"context_length" in document:
                    return kind, windows
    return None


def _model_key(model: str) -> str:
    """Ollama ignores a name's case, and adds a tag if there is none."""
    return model.lower().removesuffix(":latest")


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
        self._server, self._model = windows.server(upstream), _model_key(record.model or "")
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
            server.suspected = _kinds_shown(self._upstream, headers, start) or server.suspected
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


class OutputObserver(Observer):
    """Notes a reply that ends with no output. It reads only as far as the first."""

    def __init__(self, record: RequestRecord) -> None:
        self._record, self._has_output, self._has_ended = record, False, False

    def wants(self, data: bytes) -> bool:
        return not self._has_output

    def see(self, event: Event) -> list[Event]:
        if not self._has_output and event.data.lstrip().startswith(b"{"):
            payload = event.decoded()
            # Of a long event only the ends are kept. A job in the background has its output later.
            self._has_output = payload is None or payload.get("background") is True or has_output(payload)
        return [event]

    def end(self) -> list[Event]:
        self._has_ended = True
        return []

    def notes(self) -> list[str]:
        is_empty = self._has_ended and not (self._has_output or self._record.stream_error)
        return [EMPTY_REPLY] if is_empty else []
