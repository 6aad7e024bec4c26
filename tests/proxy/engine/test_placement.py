"""Where work runs, and that the place changes nothing."""

import asyncio
import contextlib
import gc
import json
import operator
import subprocess
import sys
import weakref
from functools import partial
from pathlib import Path

import pytest

from fairlead.budget.ladder import Ladder
from fairlead.budget.prices import price_of
from fairlead.proxy import UnreadableRequest
from fairlead.proxy.engine import placement as placing
from fairlead.proxy.engine import shrinking
from fairlead.proxy.engine.engine import Engine
from fairlead.proxy.engine.library import result_of
from fairlead.proxy.engine.pipeline import Pipeline
from fairlead.proxy.engine.plan import Plan
from fairlead.proxy.engine.workspace import OverAllowance
from fairlead.sanitizers.apis import profile_for
from tests.histories.long import step, turns
from tests.proxy.audit.support import eventually
from tests.proxy.media.test_workers import SLOW
from tests.running import run
from tests.sanitizers.media.samples import encode, flag
from tests.standin.wire import WIRES

A = WIRES["anthropic"]
PLAN = Plan(profile_for("anthropic"), budget=60_000)
LONG = turns(A, 150, chars=4000) + A.user("on")


@pytest.fixture
def placement():
    placement = placing.Placement(Engine())
    yield placement
    placement.close()


@pytest.fixture
def workers_used(monkeypatch):
    """The worker that each task was sent to."""
    workers, run_on = [], placing._WorkerJob._run_on
    monkeypatch.setattr(
        placing._WorkerJob, "_run_on", lambda self, to: workers.append(to) or run_on(self, to)
    )
    return workers


def body_of(*history):
    return json.dumps(A.request(*history), separators=(",", ":")).encode()


async def result_for(placement, raw, tenant=""):
    pipeline = placement.engine.pipeline(raw, "anthropic", tenant)
    return result_of(pipeline, PLAN, await placement.run(pipeline, partial(Pipeline.run, plan=PLAN)))


async def test_only_a_request_with_much_that_is_new_goes_to_a_worker(placement, workers_used):
    history, trips = LONG, []
    for number in range(25):
        result = await result_for(placement, raw := body_of(history))
        trips.append(len(workers_used))
        if number % 12 == 0:
            cold = run(raw, "anthropic", PLAN, engine=Engine()).result
            assert (result.body, result.ladder) == (cold.body, cold.ladder)
            assert [each.original_bytes() for each in result.changes] == [
                each.original_bytes() for each in cold.changes
            ]
        history = history + step(A, f"new{number}", 4000)
    assert trips == [1] * 25
    await result_for(placement, raw, tenant="another")
    assert workers_used == [workers_used[0]] * 2


async def test_a_worker_is_given_the_split_that_the_loop_found(placement, workers_used):
    pipeline = placement.engine.pipeline(body_of(LONG), "anthropic")
    found = pipeline.split()
    given = await placement.run(pipeline, Pipeline.summary, operator.attrgetter("known_split.digests"))
    assert workers_used and given == found.digests


def test_the_loop_gives_up_a_huge_new_body_before_it_hashes_it(monkeypatch):
    pipeline, hashed = Engine().pipeline(body_of(A.user("words " * 2_000_000)), "anthropic"), []
    monkeypatch.setattr(pipeline.space, "hash", lambda data: hashed.append(len(data)) or len(hashed))
    pipeline.space.allowance = placing.LOOP_ALLOWANCE
    with pytest.raises(OverAllowance):
        pipeline.split()
    assert sum(hashed) < len(pipeline.body) / 10


@pytest.mark.parametrize(("budget", "is_priced"), [(None, False), (60_000, False), (1000, True)])
def test_cuts_are_priced_only_in_a_request_that_is_over_a_limit(monkeypatch, budget, is_priced):
    priced = []
    monkeypatch.setattr(shrinking, "price_of", lambda *what: priced.append(what) or price_of(*what))
    plan = Plan(profile_for("anthropic"), budget=budget)
    outcome = Engine().pipeline(body_of(turns(A, 5), A.user("on")), "anthropic").run(plan)
    assert outcome.before.tokens > 1000 and not outcome.failures
    assert bool(priced) == bool(outcome.changes) == is_priced


FAULTS = {
    "orphan-result": lambda wire: wire.user(wire.result("lost", "output")),
    "unanswered-call": lambda wire: wire.assistant(wire.call("open")),
    "duplicate-result": lambda wire: wire.exchange("twice", "one") + wire.user(wire.result("twice", "two")),
    "repeated-tool-id": lambda wire: (
        wire.assistant(wire.call("same"), wire.call("same"))
        + wire.user(wire.result("same", "one"), wire.result("same", "two"))
    ),
}


@pytest.mark.parametrize("rule", FAULTS)
def test_one_fault_does_not_keep_a_long_history_off_the_loop(wire, rule):
    history = wire.user("ask") + FAULTS[rule](wire) + turns(wire, 40, steps=12, chars=20)
    engine, plan = Engine(), Plan(profile_for(wire.name))
    first = engine.pipeline(json.dumps(wire.request(history)).encode(), wire.name).run(plan)
    later = engine.pipeline(json.dumps(wire.request(history, wire.user("on"))).encode(), wire.name)
    later.space.allowance = placing.LOOP_ALLOWANCE / 2
    assert [change.id for change in later.run(plan).changes] == [change.id for change in first.changes]
    assert first.changes or (wire.name, rule) == ("gemini", "repeated-tool-id")


async def test_a_file_is_converted_in_a_worker_once(placement, workers_used):
    history = A.user("look", A.image(encode(flag(), "BMP"), "image/bmp"))
    for more in ([], A.assistant("ok") + A.user("on")):
        assert [each.rule for each in (await result_for(placement, body_of(history, more))).changes] == [
            "convert-image"
        ]
    assert len(workers_used) == 1


async def test_a_large_body_that_cannot_be_read_says_why(placement, workers_used):
    with pytest.raises(UnreadableRequest, match="not valid JSON"):
        await result_for(placement, body_of(LONG * 2)[:-1])
    assert workers_used


async def test_a_worker_that_died_while_idle_costs_nothing(placement, workers_used):
    await result_for(placement, body_of(LONG))
    workers_used[0].kill()
    assert (await result_for(placement, body_of(LONG), "another")).ladder


@pytest.mark.parametrize("deaths", [1, 2])
async def test_a_worker_that_dies_as_it_starts_is_replaced_once(placement, monkeypatch, deaths):
    started, start = [], placing._new_worker

    def doomed():
        started.append(start())
        if len(started) <= deaths:
            started[-1].kill()
        return started[-1]

    monkeypatch.setattr(placing, "_new_worker", doomed)
    with pytest.raises((OSError, EOFError)) if deaths == 2 else contextlib.nullcontext():
        assert (await result_for(placement, body_of(LONG))).ladder
    assert len(started) == 2


def children_of(pid):
    return [
        each for listed in Path(f"/proc/{pid}/task").glob("*/children") for each in listed.read_text().split()
    ]


def is_running(pid):
    try:
        return " Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


KILLED_PROXY = """
import asyncio, functools, sys
from fairlead.proxy.engine import engine, pipeline, placement
from fairlead.proxy.policy import Policy, Target
target = Target("anthropic", "anthropic", vouched=True)
task = functools.partial(pipeline.repair_and_summarise, policy=Policy(), target=target)
owner = engine.Engine()
asyncio.run(placement.Placement(owner).run(owner.pipeline(sys.stdin.buffer.read(), "anthropic"), task))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
async def test_a_proxy_that_is_killed_takes_its_busy_worker_and_decoder_with_it():
    with subprocess.Popen([sys.executable, "-c", KILLED_PROXY], stdin=subprocess.PIPE) as proxy:
        try:
            proxy.stdin.write(body_of(A.user("look", A.image(SLOW, "image/svg+xml"))))
            proxy.stdin.close()
            (worker,) = await eventually(lambda: children_of(proxy.pid))
            (decoder,) = await eventually(lambda: children_of(worker))
        finally:
            proxy.kill()
    await eventually(lambda: not is_running(worker) and not is_running(decoder))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
async def test_clients_that_leave_take_their_work_with_them(placement, workers_used):
    raw = body_of(A.user("look", A.image(SLOW, "image/svg+xml")))
    abandoned = [asyncio.create_task(result_for(placement, raw, str(number))) for number in range(16)]
    (decoder,) = await eventually(lambda: workers_used and children_of(workers_used[0].process.pid))
    for task in abandoned:
        task.cancel()
    assert (await result_for(placement, body_of(LONG))).ladder
    assert len(workers_used) <= placing.WORKERS + 1
    await eventually(lambda: not is_running(decoder))


async def test_an_unreadable_body_is_let_go_without_a_collection(placement):
    async def read(pipeline):
        with contextlib.suppress(UnreadableRequest):
            await placement.run(pipeline, Pipeline.summary)
        return weakref.ref(pipeline)

    gc.disable()
    try:
        held = await read(placement.engine.pipeline(body_of(LONG * 2)[:-1], "anthropic"))
        await eventually(lambda: held() is None)
    finally:
        gc.enable()


async def test_a_history_whose_rules_open_every_message_stays_off_the_loop(placement, workers_used):
    raw = body_of(*(A.user("go") + A.assistant(A.call(f"unanswered{number}")) for number in range(900)))
    for _ in range(3):
        await result_for(placement, raw)
    assert len(workers_used) == 3


async def test_the_loop_resumes_from_the_cuts_that_a_worker_planned(placement, workers_used, monkeypatch):
    first = await result_for(placement, raw := body_of(LONG))
    monkeypatch.setattr(Ladder, "cut", None)
    again = await result_for(placement, raw)
    assert (again.body, again.failures, len(workers_used)) == (first.body, (), 1)
