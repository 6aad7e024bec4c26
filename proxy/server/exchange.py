"""What is known about one request, shared by the steps that handle it."""

import random
import time
from typing import TYPE_CHECKING, NamedTuple

from aiohttp import web
from multidict import CIMultiDict

from fairlead.proxy.engine.pipeline import Pipeline
from fairlead.proxy.engine.summary import PromptHashes
from fairlead.proxy.masking.stage import Masking
from fairlead.proxy.records.record import RequestRecord
from fairlead.proxy.server.headers import note_client, request_headers
from fairlead.proxy.wire.endpoints import endpoint_at
from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.framing import Observer
from fairlead.sanitizers.profiles import DialectName

if TYPE_CHECKING:
    from fairlead.proxy.tracing.spans import RequestTrace


class Body(NamedTuple):
    raw: bytes
    # Decompressed, unless `undecodable` says why that failed.
    plain: bytes
    undecodable: str = ""
    # That of `plain`, if masking has begun to read it.
    pipeline: Pipeline | None = None


class Exchange:
    def __init__(self, request: web.Request, last_on_connection: bool = False) -> None:
        self._started = time.perf_counter()
        self.request = request
        self.last_on_connection = last_on_connection
        # As they were sent, escapes included.
        self.path, _, self.query = request.raw_path.partition("?")
        # `query` and `headers` go upstream as the steps leave them.
        self.headers: CIMultiDict[str] = request_headers(request.headers)
        # Whether it carries the key of another Fairlead gateway.
        self.has_foreign_key = False
        # What the route lent to this request, which the client must not see.
        self.secrets: tuple[str, ...] = ()
        # The body, from when the gate had to read it until the step that sends it takes it.
        self.early_body: Body | None = None
        self.masking = Masking()
        # These see the events of an accepted reply, in this order.
        self.observers: list[Observer] = []
        # The request in hashes, once it has been read.
        self.prompt: PromptHashes | None = None
        # Whether the reply's usage has a figure for cached tokens.
        self.usage_counts_cache = False
        # Whether the record gets the SHA-256 of the body.
        self.hashes_bodies = False
        # None unless traces are exported.
        self.trace: RequestTrace | None = None
        # Set once the client has been sent anything. From then on there is no way back.
        self.response: web.StreamResponse | None = None
        self.record = RequestRecord(
            request_id=f"req_{random.getrandbits(96):024x}",
            time=time.time(),
            method=request.method,
            path=request.rel_url.raw_path.encode(errors="replace").decode()[:512],
        )
        note_client(self.record, request.headers)

    @property
    def elapsed_ms(self) -> float:
        return round((time.perf_counter() - self._started) * 1000, 2)

    @property
    def wants_websocket(self) -> bool:
        return self.request.method == "GET" and self.request.headers.get("upgrade", "").lower() == "websocket"

    @property
    def api(self) -> DialectName:
        """Names the API that the client speaks, by the path or failing that by the headers."""
        if endpoint := endpoint_at(self.path):
            return endpoint.errors
        for name, api in APIS.items():
            if any(header in self.request.headers for header in api.client_headers):
                return name
        if "key" in self.request.query:
            return "gemini"
        return "bedrock" if "/model/" in self.path else "chat"

    def stamp(self, response: web.StreamResponse) -> None:
        """Notes the response's status in the record, and the record's figures in its headers."""
        record, headers = self.record, response.headers
        record.status = response.status
        if self.last_on_connection:
            response.force_close()
        headers["x-fairlead-request-id"] = record.request_id
        headers["x-fairlead-changes"] = str(len(record.changes))
        made = () if record.mode == "report" else record.changes
        headers["x-fairlead-lossy"] = str(sum([change.lossy for change in made]))
