"""Two ways to run Fairlead in a test: in a thread of this process, or as the real command."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from structlog.testing import capture_logs

PATIENCE_SECONDS = 30


def wait_for(look, what):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := look()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return found


@dataclass
class InProcess:
    url: str
    services: object
    log: list
    records: list = field(default_factory=list)

    def record(self, number=1):
        """The RequestRecord of the nth request. It is written a moment after the reply."""
        return wait_for(lambda: self.records[number - 1 : number], f"record {number}")[0]


@contextlib.contextmanager
def in_process(**settings):
    """Keywords are settings. It has a thread of its own, so that blocking clients can call it."""
    from fairlead.proxy.config.settings import Settings
    from fairlead.proxy.runtime.app import SERVICES
    from fairlead.proxy.runtime.ports import bind, origin_of
    from fairlead.proxy.runtime.process import running

    loop, stack = asyncio.new_event_loop(), contextlib.AsyncExitStack()
    thread = threading.Thread(target=loop.run_forever, name="fairlead", daemon=True)
    thread.start()

    def run(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    try:
        log, sockets = stack.enter_context(capture_logs()), bind("127.0.0.1", 0)
        runner = run(stack.enter_async_context(running(Settings(**settings), sockets)))
        proxy = InProcess(origin_of(sockets[0]), runner.app[SERVICES], log)
        proxy.services.recorder.sinks.append(lambda record, _: proxy.records.append(record))
        yield proxy
    finally:
        run(stack.aclose())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@dataclass
class Served:
    process: subprocess.Popen
    stdout: Path
    stderr: Path
    url: str = ""

    def events(self, name):
        """The log's lines for this event, so far."""
        lines = map(json.loads, self.stdout.read_text().split("\n")[:-1])
        return [line for line in lines if line["event"] == name]

    def request_line(self, number=1):
        return wait_for(lambda: self.events("request")[number - 1 : number], f"log line {number}")[0]


@contextlib.contextmanager
def serving(folder, *arguments, env=None):
    """`fairlead serve` on a free port, with its data and its log in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    stdout, stderr = folder / "stdout.log", folder / "stderr.log"
    command = [
        Path(sys.executable).with_name("fairlead"),
        "serve",
        "--port",
        "0",
        "--data-dir",
        folder / "data",
    ]
    with stdout.open("wb") as out, stderr.open("wb") as err:
        process = subprocess.Popen(
            [*command, *arguments], stdout=out, stderr=err, env=os.environ | (env or {})
        )
    served = Served(process, stdout, stderr)

    def listening():
        assert process.poll() is None, stderr.read_text()
        return served.events("listening")

    try:
        served.url = wait_for(listening, "the server to start")[0]["url"]
        yield served
    finally:
        process.send_signal(signal.SIGINT)
        try:
            process.wait(PATIENCE_SECONDS)
        finally:
            process.kill()
