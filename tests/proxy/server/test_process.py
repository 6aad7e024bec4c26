"""`fairlead serve` as a process of its own."""

import asyncio
import contextlib
import json
import re
import signal
import sys
from pathlib import Path

import aiohttp
import pytest

from tests.proxy.server.conftest import Upstream
from tests.proxy.server.samples import HELLO, event, stream, wait_for

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
PING = event("ping")


class Served:
    def __init__(self, process, banner):
        self.process, self.banner = process, banner
        self.origin = re.search(r"listening on (\S+)", banner)[1]

    async def logged(self, name):
        async with asyncio.timeout(20):
            while (line := json.loads(await self.process.stdout.readline()))["event"] != name:
                pass
        return line


@pytest.fixture
async def serve(tmp_path, upstream):
    started = []

    async def serve(config=""):
        (tmp_path / "fairlead.toml").write_text(f'upstream = "{upstream.url}"\n{config}')
        options = ["--port", "0", "--config", tmp_path / "fairlead.toml", "--data-dir", tmp_path]
        command, pipe = Path(sys.executable).with_name("fairlead"), asyncio.subprocess.PIPE
        started.append(
            await asyncio.create_subprocess_exec(command, "serve", *options, stdout=pipe, stderr=pipe)
        )
        banner = await asyncio.wait_for(started[-1].stderr.readuntil(b"GEMINI_BASE_URL"), 60)
        return Served(started[-1], banner.decode())

    yield serve
    for process in started:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.communicate()


async def test_sigterm_turns_readyz_red_and_finishes_open_streams(serve, upstream, client):
    served, go_on = await serve(), asyncio.Event()
    assert upstream.url in served.banner
    assert f"ANTHROPIC_BASE_URL={served.origin}\n" in served.banner
    upstream.answers(stream(PING, wait_for(go_on), PING))
    async with client.post(f"{served.origin}/v1/messages", data=HELLO) as response:
        served.process.send_signal(signal.SIGTERM)
        await served.logged("draining")
        for path, status in (("/readyz", 503), ("/healthz", 200)):
            async with client.get(served.origin + path) as probe:
                assert probe.status == status
        go_on.set()
        assert await response.read() == PING * 2
    assert (await served.logged("request"))["outcome"] == "relayed"
    assert await asyncio.wait_for(served.process.wait(), 20) == 0


@pytest.mark.parametrize(("number", "grace"), [(signal.SIGTERM, 0.2), (signal.SIGINT, 600)])
async def test_stream_that_outlasts_the_stop_is_broken_and_recorded(serve, upstream, client, number, grace):
    served = await serve(f"grace_seconds = {grace}")
    upstream.answers(stream(PING, wait_for(asyncio.Event())))
    async with client.post(f"{served.origin}/v1/messages", data=HELLO) as response:
        served.process.send_signal(number)
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()
    assert "open when Fairlead stopped" in (await served.logged("request"))["notes"]
    assert await asyncio.wait_for(served.process.wait(), 20) == 0


async def test_sighup_reloads_under_an_open_stream_and_survives_a_bad_file(serve, upstream, client, tmp_path):
    served, go_on = await serve(), asyncio.Event()
    upstream.answers(stream(PING, wait_for(go_on), PING))

    async def reload(config, expected):
        (tmp_path / "fairlead.toml").write_text(config)
        served.process.send_signal(signal.SIGHUP)
        line = await served.logged(expected)
        async with client.post(f"{served.origin}/v1/messages", data=HELLO) as response:
            assert await response.json() == {"ok": True}
        return line

    async with (
        Upstream().listening() as other,
        client.post(f"{served.origin}/v1/messages", data=HELLO) as held,
    ):
        line = await reload(f'upstream = "{other.url}"\nclient_timeout_seconds = 9', "config_reloaded")
        assert line["needs_restart"] == ["client_timeout_seconds"]
        line = await reload(f'upstream = "{upstream.url}"\nmoode = "report"', "config_not_reloaded")
        assert "Did you mean 'mode'?" in line["cause"]
        assert len(other.calls) == 2
        go_on.set()
        assert await held.read() == PING * 2


async def test_sighup_on_a_file_that_is_being_written_keeps_the_config(serve, client, tmp_path):
    served = await serve()
    (tmp_path / "fairlead.toml").write_text("")
    served.process.send_signal(signal.SIGHUP)
    assert "is empty" in (await served.logged("config_not_reloaded"))["cause"]
    async with client.post(f"{served.origin}/v1/messages", data=HELLO) as response:
        assert await response.json() == {"ok": True}
