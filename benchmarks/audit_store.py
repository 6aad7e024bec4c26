"""How fast the audit pages answer with a million requests stored, and what recording a request costs.

    uv run python benchmarks/audit_store.py [--requests N] [--data-dir DIR] [--database-url URL]

It fills the store through the product's own writer code, with 90 days of conversations from 200 callers,
and times each page over HTTP. It also times a store of 2,000 requests, for the ratio.
Give it an empty PostgreSQL database, never one in use. A store that it has filled before is reused.
"""

import argparse
import asyncio
import json
import os
import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer
from tqdm import tqdm

from fairlead.budget.report import LadderReport, RungReport
from fairlead.proxy.audit.access import admin_token
from fairlead.proxy.audit.reading import requests
from fairlead.proxy.audit.reading.filters import Filters
from fairlead.proxy.audit.service import Audit, database_of
from fairlead.proxy.audit.stored import DAY
from fairlead.proxy.audit.web.site import Site
from fairlead.proxy.audit.writing.delivery import insert_entries
from fairlead.proxy.audit.writing.packer import pack
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.engine.engine import Engine
from fairlead.proxy.engine.outcome import BodyEdits
from fairlead.proxy.lessons.book import LessonBook
from fairlead.proxy.records.caller import Fingerprints
from fairlead.proxy.records.log import configure_logging
from fairlead.proxy.records.novelty import Novelty
from fairlead.proxy.records.record import Attempt, CacheMiss, RequestRecord
from fairlead.proxy.records.recorder import Recorder
from fairlead.sanitizers.apis.api import Usage
from fairlead.sanitizers.model.changes import Change, Original

SMALL = 2000
MODELS = ("gpt-5", "claude-sonnet-4-5", "claude-haiku-4-5", "gemini-2.5-pro")
LADDER = LadderReport(
    72_000, 90_000, 57_000, 400_000, 250_000, False, (RungReport("clear", 9, 33_000, 150_000),)
)


def change(n: int, rule: str = "clear-outputs", size: int = 20) -> Change:
    original = Original.of(f"output {n} " * size)
    return original.change(
        rule, "cleared", True, f"messages.{n}.content.0", "over the budget", 9, "[cleared]"
    )


def record(
    when: float, caller: str, conversation: str, model: str, changes: tuple[Change, ...]
) -> RequestRecord:
    return RequestRecord(
        request_id=os.urandom(12).hex(),
        time=when,
        method="POST",
        path="/v1/messages",
        route="default",
        caller=caller,
        team=f"team-{caller[-1]}",
        model=model,
        conversation=conversation,
        status=200,
        tokens_in=90_000,
        tokens_sent=57_000 if changes else 90_000,
        budget=72_000,
        attempts=[Attempt(status=200, bytes_sent=250_000, duration_ms=900)],
        changes=changes,
        cache_miss=CacheMiss("idle", None, 50_000) if int(when) % 20 == 0 else None,
        ladder=LADDER if changes else None,
        usage=Usage(input_tokens=57_000, output_tokens=300, cache_read_tokens=55_000, cache_write_tokens=900),
    )


def traffic(count: int) -> Iterator[RequestRecord]:
    """Twenty conversations at a time. One caller makes a third of the requests, and never uses gpt-5."""
    dice, now = random.Random(0), time.time()
    live: dict[int, tuple[str, str, str, tuple[Change, ...]]] = {}
    # A filter on a rule that the store has never seen is refused, so even a small store has them all.
    yield record(now - 89 * DAY, "busy", "first", MODELS[1], tuple(change(n, f"rule-{n}") for n in range(20)))
    for n in range(count - 2):
        slot = dice.randrange(20)
        if slot == 0:
            live[slot] = "busy", "endless", MODELS[1], ()
        elif slot not in live or dice.random() < 0.02:
            busy = dice.random() < 0.3
            caller = "busy" if busy else f"caller-{dice.randrange(199)}"
            live[slot] = caller, f"talk-{n}", MODELS[dice.randrange(busy, 4)], ()
        elif slot % 2 and dice.random() < 0.1:
            rule = f"rule-{min(int(dice.expovariate(0.5)), 19)}"
            live[slot] = *live[slot][:3], (*live[slot][3], change(n, rule))
        yield record(now - 89 * DAY * (1 - n / count), *live[slot])
    yield record(now, "busy", "heavy", MODELS[1], tuple(change(n, size=400) for n in range(1000)))


def fill(settings: Settings, count: int) -> None:
    database = database_of(settings)
    if stored := requests.count(database, Filters()):
        if stored != count or not requests.count(database, Filters(conversation="heavy")):
            raise SystemExit(f"{database} holds {stored:,} requests from elsewhere. Give it an empty store.")
        return
    novelty = Novelty(Engine().cache)
    records = tqdm(traffic(count), "filling", count, leave=False, disable=None)
    entries = (pack(made, novelty.tally(made), True) for made in records)
    while batch := list(islice(entries, 5000)):
        with database.write() as connection:
            insert_entries(connection, batch)
    if settings.database_url:
        with database.write() as connection:
            connection.exec_driver_sql("ANALYZE")  # As autovacuum would have done over 90 days.


async def time_pages(settings: Settings) -> dict[str, list[float]]:
    database, app = database_of(settings), web.Application()
    heavy = requests.newest(database, Filters(conversation="heavy"), 1).records[0].request_id
    pages = {
        "overview, 24 hours": "",
        "overview, 90 days": "?span=90d",
        "overview, 90 days of one caller": "?span=90d&caller=busy",
        "rules, 90 days": "rules?span=90d",
        "totals by model, 90 days": "api/stats?by=model",
        "conversations, 90 days": "conversations?span=90d",
        "requests": "requests",
        "requests, shrunk": "requests?only=shrunk",
        "requests, recovered, no match": "requests?only=recovered",
        "requests, 80 days back": f"requests?before={time.time() - 80 * DAY}_0",
        "requests of a model": "requests?model=claude-*",
        "requests, changed": "requests?only=changed&until=45d",
        "requests, a rare rule": "requests?rule=rule-15&action=cleared",
        "requests, a rule and a model": "requests?rule=rule-2&model=gpt-5",
        "requests, two common filters, no match": "requests?caller=busy&model=gpt-5",
        "requests of a long conversation, no match": "requests?conversation=endless&only=changed",
        "a request with 1,000 changes": f"requests/{heavy}",
        "what that conversation lost": "conversations/heavy",
        "a conversation with 5% of all requests": "conversations/endless?caller=busy",
    }
    Site(settings, database).mount(app)
    # SQLite works in this process, so its CPU time is all there is, and is steady on a busy machine.
    clock = time.perf_counter if settings.database_url else time.process_time
    headers, times = {"authorization": f"Bearer {admin_token(settings)}"}, {}
    async with (
        TestServer(app) as server,
        aiohttp.ClientSession(headers=headers, raise_for_status=True) as client,
    ):
        for name, path in pages.items():
            times[name] = []
            for _ in range(11):
                start = clock()
                async with client.get(f"{server.make_url('/_fairlead/')}{path}") as reply:
                    await reply.read()
                times[name].append(1000 * (clock() - start))
    # The first loads code and templates.
    return {name: samples[1:] for name, samples in times.items()}


async def time_recording(folder: Path) -> None:
    settings = Settings(data_dir=folder, database_url=None)
    audit = Audit(settings, LessonBook(), Fingerprints(folder), novelty := Novelty(Engine().cache))
    recorder, many = Recorder(novelty, [audit.writer.submit]), tuple(map(change, range(2000)))
    cases = {
        "no changes": lambda n: (),
        "1,000 repeated changes": lambda n: many[:1000],
        "1,000 or more repeated, and 1 new": lambda n: many[: 1000 + n // 10] + many[-n - 1 :][:1],
    }
    body = json.dumps([{"role": "user", "content": "some words " * 95}] * 300)
    start = time.process_time()
    for _ in range(200):
        json.loads(body)
    yardstick = (time.process_time() - start) / 200
    print("\n| recording a request, 200 to a batch | CPU, ms | against json.loads of 320 KB |\n|---|---|---|")
    for name, changes in cases.items():
        records = [record(time.time(), "one", name, MODELS[1], changes(n)) for n in range(801)]
        recorder.submit(records.pop(0))
        await audit.writer.flush()
        start = time.process_time()
        for n, made in enumerate(records, 1):
            recorder.submit(made)
            if n % 200 == 0:
                await audit.writer.flush()
        cost = (time.process_time() - start) / len(records)
        print(f"| {name} | {1000 * cost:.3f} | {cost / yardstick:.2f} |")

    print("\n| keeping what was sent of 2.5 MB | CPU, ms | against its json.loads |\n|---|---|---|")
    for name, days, is_new in (
        ("next request", 0, False),
        ("next, whole", 1, False),
        ("never seen", 0, True),
    ):
        audit.writer.configure(settings.model_copy(update={"sent_bodies_days": days}))
        costs, parses = [], []
        for n in range(21):
            received, sent, edits = bodies(1100 + 2 * n)
            made = record(time.time(), "one", name + str(n * is_new), "model", ())
            start = time.process_time()
            audit.writer.bodies.keep(made, sent, edits)
            await audit.writer.bodies.settled()
            costs.append((parsing := time.process_time()) - start)
            json.loads(received)
            parses.append(time.process_time() - parsing)
        cost = statistics.median(costs)
        print(f"| {name} | {1000 * cost:.2f} | {cost / statistics.median(parses):.2f} |")
    await audit.close()


def bodies(count: int) -> tuple[bytes, bytes, BodyEdits]:
    """A history, and the same with its oldest 700 messages dropped and the next 150 results cleared."""
    history = [{"role": "user", "content": f"line {n}\n" * (500 if n % 2 else 10)} for n in range(count)]
    cleared = [
        {"role": "user", "content": f"[cleared {n}]"} if n % 2 else history[n] for n in range(700, 1000)
    ]
    received, sent = (json.dumps({"messages": each}).encode() for each in (history, cleared + history[1000:]))
    written = [(n, n + 1, [json.dumps(cleared[n - 700]).encode()]) for n in range(701, 1000, 2)]
    return received, sent, BodyEdits([], ("messages",), [(0, 700, []), *written])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--requests", type=int, default=1_000_000)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--database-url")
    args = parser.parse_args()
    configure_logging(os.open(os.devnull, os.O_WRONLY))
    with tempfile.TemporaryDirectory() as folder:
        small = Settings(data_dir=Path(folder, "small"), database_url=None)
        large = Settings(data_dir=args.data_dir or Path(folder, "large"), database_url=args.database_url)
        fill(small, SMALL)
        fill(large, args.requests)
        base, times = asyncio.run(time_pages(small)), asyncio.run(time_pages(large))
        print(
            f"| page, {args.requests:,} requests | median, ms | slowest of 10 | against {SMALL:,} on SQLite |"
        )
        print("|---|---|---|---|")
        for name, samples in times.items():
            median = statistics.median(samples)
            print(
                f"| {name} | {median:.0f} | {max(samples):.0f} "
                f"| {median / statistics.median(base[name]):.1f} |"
            )
        if file := database_of(large).file:
            print(f"\nThe file holds {file.stat().st_size / args.requests:,.0f} bytes for each request.")
        asyncio.run(time_recording(Path(folder, "recording")))


if __name__ == "__main__":
    main()
