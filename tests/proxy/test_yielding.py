import asyncio
import itertools
import json

from fairlead.proxy import repair, yielding
from tests.standin.wire import WIRES


async def test_work_in_a_thread_waits_for_the_loop_between_its_steps(monkeypatch):
    # A clock on which every step uses up its slice.
    monkeypatch.setattr(yielding, "perf_counter", itertools.count().__next__)
    loop, wire, turns = asyncio.get_running_loop(), WIRES["chat"], []
    post = loop.call_soon_threadsafe
    monkeypatch.setattr(loop, "call_soon_threadsafe", lambda *a, **k: turns.append(post(*a, **k)))
    body = json.dumps(wire.request(*(wire.user(f"Wait {number}.") for number in range(50)))).encode()

    result = await loop.run_in_executor(None, yielding.yielding(lambda: repair(body, "chat")))
    assert result.body is body
    assert len(turns) > 50


def test_it_finishes_though_the_loop_has_gone(monkeypatch):
    async def prepare():
        return yielding.yielding(lambda: repair({"messages": [{"role": "user", "content": "Gone."}]}, "chat"))

    monkeypatch.setattr(yielding, "perf_counter", itertools.count().__next__)
    assert asyncio.run(prepare())().changes == ()
