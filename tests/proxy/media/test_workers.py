import json
import os
import signal
import socket
import subprocess
import sys
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from fairlead.proxy.engine.engine import Engine
from fairlead.proxy.engine.plan import Plan
from fairlead.sanitizers.apis import profile_for
from fairlead.sanitizers.media import jobs
from fairlead.sanitizers.media.jobs import ImageLimits
from fairlead.sanitizers.profiles import WEB_IMAGES
from tests.running import run
from tests.sanitizers.media.samples import MIMES, blank_png, encode, flag, noise, pdf, svg
from tests.standin.wire import WIRES

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc and relies on Linux's limits")

SOUND = encode(flag())
SMALL = ImageLimits(WEB_IMAGES, 100, 6000)
# Minutes of work in a few kilobytes.
SLOW = svg(
    '<filter id="f"><feTurbulence baseFrequency="0.9" numOctaves="9"/></filter>'
    + '<rect width="2000" height="2000" filter="url(#f)"/>' * 500,
    2000,
    2000,
)


@pytest.fixture
def started(monkeypatch):
    """The processes that this test starts."""
    processes, start = [], subprocess.Popen

    def watch(*arguments, **options):
        processes.append(start(*arguments, **options))
        return processes[-1]

    monkeypatch.setattr(subprocess, "Popen", watch)
    return processes


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def python(code, *arguments):
    return subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True, check=True
    ).stdout


def test_two_processes_make_the_same_bytes(converter, new_converter):
    def everything(converter):
        files = [*(encode(noise(), kind) for kind in MIMES), svg('<text y="30">Hello</text>')]
        return [
            *(converter.fit_image(data, SMALL).data for data in files),
            converter.first_pages(pdf("a", "b"), 1),
        ]

    assert everything(converter) == everything(new_converter())


def test_decoders_work_where_the_packages_lie_outside_pythons_own_folder(
    new_converter, tmp_path, monkeypatch
):
    """As they do after `pip install --user`."""
    venv.create(tmp_path, symlinks=True)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "bin" / "python"))
    converter = new_converter()
    assert all(converter.fit_image(encode(noise(), kind), SMALL).data for kind in MIMES)


def test_a_job_is_done_once(new_converter):
    converter = new_converter()
    assert converter.fit_image(SOUND, SMALL) is converter.fit_image(SOUND, SMALL)
    assert converter.fit_image(SOUND, replace(SMALL, max_side=50)).width == 50


def test_a_worker_has_no_credentials_and_a_low_priority(new_converter, started, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-key")
    assert new_converter().check_image(SOUND) is None
    assert b"made-up-key" not in Path(f"/proc/{started[0].pid}/environ").read_bytes()
    assert os.getpriority(os.PRIO_PROCESS, started[0].pid) >= min(19, os.getpriority(os.PRIO_PROCESS, 0) + 1)


def test_a_locked_down_process_reaches_no_file_and_no_port(tmp_path):
    (tmp_path / "key").write_text("made-up-key")
    code = """
import socket, sys
from fairlead.proxy.media.worker import lock_down
key, port = sys.argv[1:]
connect = lambda: socket.socket().connect(("127.0.0.1", int(port)))
if lock_down():
    for attempt in lambda: open(key), lambda: open(key, "w"), connect:
        try:
            print(attempt() and "allowed")
        except PermissionError:
            print("denied")
"""
    with socket.create_server(("127.0.0.1", 0)) as server:
        outcomes = python(code, tmp_path / "key", str(server.getsockname()[1])).split()
    if not outcomes:
        pytest.skip("this kernel has no Landlock")
    has_network_rules = tuple(map(int, os.uname().release.split(".")[:2])) >= (6, 7)
    assert outcomes[:2] == ["denied", "denied"]
    assert outcomes[2] == "denied" or not has_network_rules


def test_a_crash_costs_one_file_once(new_converter, started):
    converter = new_converter()
    with ThreadPoolExecutor() as threads:
        doomed = threads.submit(converter.check_image, SLOW)
        until(lambda: started)
        assert converter.check_image(SOUND) is None
        started[0].send_signal(signal.SIGSEGV)
        assert doomed.result() == jobs.CRASHED
    assert converter.check_image(SLOW) == jobs.CRASHED


def test_a_worker_that_died_while_idle_costs_nothing(new_converter, started):
    converter = new_converter()
    converter.check_image(SOUND)
    started[0].kill()
    assert converter.fit_image(SOUND, SMALL).width == 100


@pytest.mark.parametrize("limit", ["cpu_seconds", "wall_seconds"])
def test_time_is_limited(new_converter, started, limit):
    assert new_converter(**{limit: 0.3}).check_image(SLOW) == jobs.TOO_SLOW
    assert started[0].returncode == -(signal.SIGPROF if limit == "cpu_seconds" else signal.SIGKILL)


def test_memory_is_limited(new_converter):
    converter = new_converter(memory_bytes=250 << 20)
    assert converter.fit_image(blank_png(10_000, 10_000, 8, 6, interlaced=1, rows=1), SMALL).our_fault
    assert converter.check_image(SOUND) is None


def test_an_idle_worker_ends(new_converter, started):
    converter = new_converter(idle_seconds=0.05)
    converter.check_image(SOUND)
    until(lambda: started[0].returncode is not None)
    assert converter.fit_image(SOUND, SMALL).width == 100


def test_a_failure_of_ours_is_one_callers_and_does_not_last(monkeypatch, tmp_path):
    wire, engine, now = WIRES["chat"], Engine(), time.time()
    raw = json.dumps(wire.request(wire.user("look", wire.image(encode(flag(), "BMP"), "image/bmp")))).encode()

    def action_for(caller):
        return run(raw, "chat", Plan(profile_for("chat")), caller, engine).result.changes[0].action

    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", str(tmp_path / "missing"))
        assert action_for("ann") == "cleared"
    assert (action_for("ann"), action_for("bob")) == ("cleared", "repaired")
    monkeypatch.setattr(time, "time", lambda: now + 600)
    assert action_for("ann") == "repaired"
    engine.close()


def test_the_proxy_loads_no_decoder():
    code = """
import sys
from fairlead.proxy.engine.library import default_engine
print(default_engine().converter().check_image(bytes.fromhex(sys.argv[1])))
print(*{"pyvips", "PIL", "pypdfium2", "aiohttp"} & {*sys.modules})
"""
    assert python(code, SOUND.hex()).split() == ["None"]


def test_no_other_loader_is_enabled():
    code = """
import sys, pyvips, fairlead.sanitizers.media.image_decoder
try:
    pyvips.Image.csvload_source(pyvips.Source.new_from_memory(b"1,2"))
except pyvips.Error as error:
    print(error)
"""
    assert "blocked" in python(code)
