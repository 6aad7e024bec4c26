"""Real programs that the gateway's tests run on loopback."""

import asyncio
import inspect
import os
import shutil
import socket
import subprocess
import time

import pytest


def program(*names):
    for name in names:
        if path := shutil.which(name, path=os.environ["PATH"] + os.pathsep + "/usr/sbin"):
            return path
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return give_up(f"needs {' or '.join(names)} on PATH")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


async def eventually(check, seconds=30):
    """The first true result of `check`, which may be a coroutine function."""
    deadline = time.monotonic() + seconds
    while True:
        result = check()
        if result := (await result if inspect.isawaitable(result) else result):
            return result
        assert time.monotonic() < deadline, "it never happened"
        await asyncio.sleep(0.05)


class Valkey:
    def __init__(self, folder):
        self.port = free_port()
        self.url = f"redis://:valkey-password@127.0.0.1:{self.port}/0"
        self.command = [program("valkey-server", "redis-server"), "--bind", "127.0.0.1", "--save", ""]
        self.command += ["--port", str(self.port), "--dir", str(folder), "--requirepass", "valkey-password"]

    async def start(self):
        self.process = subprocess.Popen(self.command, stdout=subprocess.DEVNULL)
        await eventually(lambda: listening(self.port))

    def stop(self):
        self.process.kill()
        self.process.wait()
