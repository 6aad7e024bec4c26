"""A request's body leaves memory when the request ends, and does not wait for the garbage collector."""

import gc

import aiohttp
import pytest

from fairlead.proxy.engine.pipeline import Pipeline
from fairlead.proxy.server.exchange import Body
from tests.histories.long import prose, turns
from tests.standin.wire import WIRES

A = WIRES["anthropic"]


@pytest.mark.parametrize(
    ("history", "settings", "status"),
    [
        pytest.param(A.user("hello"), {}, 200, id="untouched"),
        pytest.param(turns(A, 9, chars=2000) + A.user("on"), {"budget_tokens": 2000}, 200, id="shrunk"),
        pytest.param(A.user("go") + A.assistant(A.call("c1")) + A.user("on"), {}, 200, id="recovered"),
        pytest.param(A.user(prose(20_000)), {"budget_tokens": 1000}, 400, id="unfittable"),
    ],
)
async def test_no_cycle_holds_a_body(start_proxy, history, settings, status):
    proxy = start_proxy(**settings)
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        url, body = proxy.url + A.path(), A.request(history)
        async with aiohttp.request("POST", url, json=body, headers=dict(A.headers)) as reply:
            assert reply.status == status
        proxy.record()
        gc.collect()
        assert not [each for each in gc.garbage if isinstance(each, Body | Pipeline)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
