"""A real proxy in the test's event loop, in front of an upstream that follows a script."""

import asyncio
import contextlib
import os
from dataclasses import dataclass

import aiohttp
import pytest
from aiohttp import web
from multidict import CIMultiDictProxy
from yarl import URL

from fairlead.proxy.config.settings import Settings
from fairlead.proxy.runtime.app import SERVICES
from fairlead.proxy.runtime.ports import bind, origin_of
from fairlead.proxy.runtime.process import running
from tests.proxy.server.samples import HELLO


@dataclass
class Call:
    method: str
    path: str
    headers: CIMultiDictProxy
    body: bytes


class Upstream:
    """Answers each call with the next step of its script. The last step repeats."""

    def __init__(self):
        self.calls = []
        self.script = [lambda _: web.json_response({"ok": True})]
        self.url = ""

    def answers(self, *script):
        self.script = list(script)

    async def handle(self, request):
        self.calls.append(Call(request.method, request.raw_path, request.headers, await request.read()))
        step = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        answer = step(request)
        return await answer if asyncio.iscoroutine(answer) else answer

    @contextlib.asynccontextmanager
    async def listening(self, tls=None):
        app = web.Application(client_max_size=1 << 30, handler_args={"auto_decompress": False})
        app.router.add_route("*", r"/{path:[\s\S]*}", self.handle)
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.05)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls, backlog=1024).start()
        # A name, since cookie jars ignore bare addresses.
        self.url = f"{'https' if tls else 'http'}://localhost:{runner.addresses[0][1]}"
        try:
            yield self
        finally:
            await runner.cleanup()


class Proxy:
    def __init__(self, origin, services, client):
        self.origin, self.services, self.client = origin, services, client
        self.records = []
        services.recorder.sinks.append(lambda record, _: self.records.append(record))

    def request(self, method, path, **options):
        return self.client.request(
            method, URL(self.origin + path, encoded=True), allow_redirects=False, **options
        )

    def post(self, path="/v1/messages", data=HELLO, **options):
        return self.request("POST", path, data=data, **options)

    async def record(self, number=1):
        await until(lambda: len(self.records) >= number)
        return self.records[number - 1]

    @contextlib.asynccontextmanager
    async def raw(self, data):
        """A bare connection, for what no HTTP client would send."""
        reader, writer = await asyncio.open_connection("127.0.0.1", URL(self.origin).port)
        writer.write(data)
        try:
            async with asyncio.timeout(10):
                yield reader, writer
        finally:
            writer.close()


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.005)


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("FAIRLEAD_", "AWS_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture
async def upstream():
    async with Upstream().listening() as upstream:
        yield upstream


@pytest.fixture
async def client():
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=30),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("accept", "accept-encoding", "user-agent", "content-type"),
        auto_decompress=False,
    ) as session:
        yield session


@pytest.fixture
async def start(upstream, client, tmp_path):
    """Starts a proxy with these settings. Unless they say otherwise, everything goes to `upstream`."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(sockets=None, **values):
            sockets = sockets or bind("127.0.0.1", 0)
            settings = Settings(**{"upstream": upstream.url, "data_dir": tmp_path, **values})
            runner = await stack.enter_async_context(running(settings, sockets))
            return Proxy(origin_of(sockets[0]), runner.app[SERVICES], client)

        yield start


@pytest.fixture
async def proxy(start):
    return await start()
