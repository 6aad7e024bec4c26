"""The stand-in as an HTTP server on loopback, in a thread of its own so that blocking clients can call it."""

import asyncio
import json
import re
import threading
from collections import deque
from dataclasses import dataclass, replace
from functools import cached_property

from aiohttp import web

from tests.standin.cache import PromptCache, Usage
from tests.standin.checks import check
from tests.standin.quirks import Quirks
from tests.standin.refusal import Refusal
from tests.standin.replies import anthropic, bedrock, chat, code_assist, gemini, invoke, responses
from tests.standin.replies.reply import Answer, Reply
from tests.standin.seen import Seen

_MODEL = "(?P<model>.+)"
# The end of a path, with its dialect, its host and the shape of its replies. The first match wins.
_ROUTES = (
    (r"/v1/messages(/count_tokens)?", "anthropic", None, anthropic),
    (rf"/models/{_MODEL}:(rawPredict|streamRawPredict)", "anthropic", "vertex", anthropic),
    (rf"/model/{_MODEL}/invoke(-with-response-stream)?", "anthropic", "bedrock", invoke),
    (rf"/model/{_MODEL}/(converse|converse-stream|count-tokens)", "bedrock", "bedrock", bedrock),
    (r"^/openai/.*chat/completions", "chat", "azure", chat),
    (r"/chat/completions", "chat", None, chat),
    (r"^/openai/.*responses(/input_tokens|/compact)?", "responses", "azure", responses),
    (r"/responses(/input_tokens|/compact)?", "responses", None, responses),
    (rf"/publishers/google/models/{_MODEL}:(\w+Content|countTokens)", "gemini", "vertex", gemini),
    (rf"/models/{_MODEL}:(\w+Content|countTokens)", "gemini", None, gemini),
    (r"/v1internal:(\w+Content|countTokens)", "gemini", None, code_assist),
)
_COUNTING = re.compile(r"count[-_]?tokens|input_tokens", re.IGNORECASE)
_STREAMING = re.compile(r"(:streamGenerateContent|-stream)$")
DEFAULT_REPLY = Reply("Hello from the stand-in.")


@dataclass
class Attempt:
    """One request as it arrived. `dialect` is None on a path that belongs to no API."""

    method: str
    path: str
    query: str
    headers: dict
    raw: bytes
    dialect: str | None = None
    model: str = ""
    counting: bool = False
    status: int = 200
    refusal: Refusal | None = None
    seen: Seen | None = None
    usage: Usage | None = None

    @cached_property
    def body(self):
        return json.loads(self.raw)

    def __repr__(self):
        return f"<{self.method} {self.path} {len(self.raw)} bytes: {self.refusal or self.status}>"


class Provider:
    """Use it in a `with` block. Keyword arguments are quirks."""

    def __init__(self, **quirks):
        self.reset()
        self.set(**quirks)

    def reset(self):
        self.quirks = Quirks()
        self.attempts = []
        # Once the script has run out, respond(attempt) returns the Reply, or a Refusal.
        self.respond = lambda attempt: DEFAULT_REPLY
        # Seconds between the events of a stream.
        self.pace = 0
        # The JSON at other paths, such as those that a login needs.
        self.pages = {}
        self._script = deque()
        self.cache = PromptCache()

    def set(self, **quirks):
        self.quirks = replace(self.quirks, **quirks)

    def script(self, *replies):
        """The answers to the next acceptable requests: each a Reply, or a Refusal such as an overload."""
        self._script.extend(replies)

    @property
    def accepted(self):
        return [attempt for attempt in self.attempts if attempt.seen and not attempt.refusal]

    @property
    def refused(self):
        return [attempt for attempt in self.attempts if attempt.refusal]

    @property
    def seen(self):
        """What the model saw of the last request that it answered."""
        assert self.accepted, f"no request was accepted: {self.attempts}"
        return self.accepted[-1].seen

    def __enter__(self):
        app = web.Application(client_max_size=1 << 30)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._loop = asyncio.new_event_loop()
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        self._thread = threading.Thread(target=self._loop.run_forever, name="stand-in", daemon=True)
        self._thread.start()
        self._run(self._runner.setup())
        self._run(self._listen())
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    def __exit__(self, *_):
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _listen(self):
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()

    async def _handle(self, request):
        if request.path in ("/api/ps", "/api/v0/models"):
            raise web.HTTPNotFound  # It is no local server, and a question about its window is no attempt.
        raw = await request.read()
        attempt = Attempt(request.method, request.path, request.query_string, request.headers.copy(), raw)
        self.attempts.append(attempt)
        for pattern, dialect, host, shape in _ROUTES:
            if request.method == "POST" and (match := re.search(f"{pattern}$", request.path)):
                attempt.dialect, attempt.model = dialect, match.groupdict().get("model", "")
                attempt.counting = bool(_COUNTING.search(request.path))
                return await self._answer(request, attempt, self.quirks.host or host, shape)
        if request.headers.get("upgrade", "").lower() == "websocket":
            attempt.status = 426
        elif request.path in self.pages:
            return web.json_response(self.pages[request.path])
        elif request.path.endswith("/models"):
            return web.json_response({"object": "list", "data": [{"id": "stand-in", "object": "model"}]})
        else:
            attempt.status = 404
        return web.json_response(
            {"error": {"message": f"No route for {request.path}"}}, status=attempt.status
        )

    async def _answer(self, request, attempt, host, shape):
        try:
            attempt.seen = check(
                attempt.dialect,
                json.dumps(attempt.body["request"]).encode() if shape is code_assist else attempt.raw,
                replace(self.quirks, host=host),
                model=attempt.model,
                counting=attempt.counting,
                betas=request.headers.get("anthropic-beta", ""),
            )
            attempt.model = attempt.model or attempt.body.get("model", "")
            if attempt.counting:
                return web.json_response(shape.count(attempt.seen.tokens))
            reply = self._script.popleft() if self._script else self.respond(attempt)
            if isinstance(reply, Refusal):
                raise reply
        except Refusal as refusal:
            return await self._refuse(request, attempt, shape, refusal)
        attempt.usage = self.cache.use(attempt.dialect, attempt.seen, attempt.model, attempt.body)
        answer = Answer(reply, attempt.seen, attempt.usage, attempt.model, len(self.attempts))
        if _streams(attempt):
            return await self._stream(request, shape, shape.stream(answer))
        return web.json_response(shape.whole(answer))

    async def _refuse(self, request, attempt, shape, refusal):
        attempt.refusal = refusal
        if refusal.in_stream and _streams(attempt):
            return await self._stream(request, shape, shape.failure(refusal))
        attempt.status = refusal.status
        if shape in (bedrock, invoke):
            kind = "ThrottlingException" if refusal.status == 429 else "ValidationException"
            headers = {"x-amzn-errortype": kind}
            return web.json_response(refusal.payload("bedrock"), status=refusal.status, headers=headers)
        return web.json_response(refusal.payload(attempt.dialect), status=refusal.status)

    async def _stream(self, request, shape, chunks):
        response = web.StreamResponse(headers={"content-type": shape.STREAM_TYPE})
        try:
            await response.prepare(request)
            for chunk in chunks:
                await response.write(chunk)
                await asyncio.sleep(self.pace)
            await response.write_eof()
        except ConnectionError:
            pass  # A client may leave once it has seen an error event.
        return response


def _streams(attempt):
    return bool(_STREAMING.search(attempt.path) or attempt.body.get("stream"))
