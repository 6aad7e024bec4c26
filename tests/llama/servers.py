"""Runs the real servers that `prepare.py` has installed, and makes up text to fill their windows."""

import os
import random
import shutil
import socket
import subprocess
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.serving import wait_for

FOLDER = Path(os.environ.get("TEST_LLAMA_DIR", ""))
opted_in = pytest.mark.skipif(
    not os.environ.get("TEST_LLAMA_DIR"), reason="opt in with TEST_LLAMA_DIR: see tests/llama/prepare.py"
)
CONTEXT = 2048
WORDS = "the harbour pilot checked each mooring line before the tide turned and logged its length"


def program(name):
    found = shutil.which(name, path=FOLDER / name / "bin") or shutil.which(name)
    assert found, f"{name} is neither in {FOLDER} nor on the PATH: run tests/llama/prepare.py"
    return found


def spare_port():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


@contextmanager
def running(command, environment, log, health):
    with log.open("wb") as out:
        process = subprocess.Popen(command, stdout=out, stderr=out, env=environment)

    def ready():
        assert process.poll() is None, log.read_text()
        with suppress(OSError), urllib.request.urlopen(health):
            return True

    try:
        wait_for(ready, command[0])
        yield
    finally:
        process.terminate()  # Ollama then stops its own children.
        process.wait()


def prose(seed, words):
    return " ".join(random.Random(seed).choices(WORDS.split(), k=words))


def table(seed, rows):
    rng, words = random.Random(seed), WORDS.split()
    return "\n".join(f"berth_{rng.randrange(99)},{rng.choice(words)},{rng.random():.3f}" for _ in range(rows))
