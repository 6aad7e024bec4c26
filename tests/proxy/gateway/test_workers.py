"""`fairlead serve --workers`, as the real command."""

import asyncio
import os
import signal

import pytest
from yarl import URL

from tests.proxy.gateway.services import eventually, listening
from tests.proxy.gateway.support import answers, ask, is_ready, metric, open_stream
from tests.standin import Reply

PATH = "/v1/messages"


@pytest.fixture
def config(tmp_path):
    (path := tmp_path / "fairlead.toml").write_text("workers = 2\n")
    return path


@pytest.fixture
async def served(serve, config, tmp_path):
    served = serve("--config", config, env={"TMPDIR": str(tmp_path)})
    await eventually(lambda: len(workers(served)) == 2)
    for pid in workers(served):
        assert await from_worker(served, pid, is_ready(served.url))
    return served


def workers(served):
    return list({line["worker"]: line["pid"] for line in served.events("worker_started")}.values())


async def from_worker(served, pid, request):
    """The other workers are paused, so that this one must answer."""
    others = set(workers(served)) - {pid}
    for other in others:
        os.kill(other, signal.SIGSTOP)
    try:
        return await request
    finally:
        for other in others:
            os.kill(other, signal.SIGCONT)


async def kill_and_await_replacement(served):
    os.kill(victim := workers(served)[0], signal.SIGKILL)
    await eventually(lambda: victim not in workers(served))
    return workers(served)[0]


async def test_metrics_add_up_across_workers_and_outlive_one(served):
    async def counts():
        name = "fairlead_requests_total"
        return [await from_worker(served, pid, metric(served.url, name)) for pid in workers(served)]

    for pid, count in zip(workers(served), (3, 4), strict=True):
        for _ in range(count):
            assert await from_worker(served, pid, answers(200, served.url, "its-own", PATH))
    served.request_line(7)
    assert await counts() == [7, 7]

    replacement = await kill_and_await_replacement(served)
    assert await from_worker(served, replacement, answers(200, served.url, "its-own", PATH))
    served.request_line(8)
    assert await counts() == [8, 8]
    assert served.events("worker_died")[0]["exit_code"] == -signal.SIGKILL


async def test_sighup_reaches_every_worker_and_a_replacement_gets_the_last_good_config(served, config):
    config.write_text('workers = 2\naccess = "keys"\n')
    served.process.send_signal(signal.SIGHUP)
    await eventually(lambda: len(served.events("config_reloaded")) == 2)
    config.write_text("workers = = 2")
    served.process.send_signal(signal.SIGHUP)
    await eventually(lambda: len(served.events("config_not_reloaded")) == 2)
    await kill_and_await_replacement(served)
    for pid in workers(served):
        assert await from_worker(served, pid, answers(401, served.url, "its-own", PATH))


async def test_sigterm_lets_every_workers_streams_end(served, provider):
    provider.respond, provider.pace = lambda _: Reply("word " * 30), 0.05

    async def stream(opened):
        async with open_stream(served.url, "its-own", PATH) as response:
            opened.set()
            return await response.text()

    streams = []
    for pid in workers(served):
        streams.append(asyncio.create_task(stream(opened := asyncio.Event())))
        await from_worker(served, pid, opened.wait())
    served.process.terminate()
    await eventually(lambda: len(served.events("draining")) == 2)
    assert (await ask(served.url, path="/readyz", method="GET")).status == 503
    assert ["message_stop" in text for text in await asyncio.gather(*streams)] == [True, True]
    assert await asyncio.to_thread(served.process.wait) == 0
    assert len(served.events("request")) == len(served.events("worker_started")) == 2


async def test_workers_leave_when_their_parent_is_killed(served):
    served.process.kill()
    await eventually(lambda: not listening(URL(served.url).port))
    await eventually(lambda: len(served.events("draining")) == 2)
