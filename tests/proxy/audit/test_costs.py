"""What requests and cache misses cost, and what is counted by conversation."""

import random
import time
from datetime import UTC, datetime

import genai_prices
import pytest
from msgspec.structs import asdict

from fairlead.budget.report import LadderReport, RungReport
from fairlead.proxy.audit.prices import add_costs
from fairlead.proxy.audit.reading.filters import Filters
from fairlead.proxy.audit.reading.stats import breakdown, conversations, stats
from fairlead.proxy.audit.stored import DAY, HOUR, StoredRecord
from fairlead.proxy.engine.workspace import Lru
from fairlead.proxy.records.novelty import Novelty
from fairlead.proxy.records.record import OVERFLOW_PASSED, Attempt, CacheMiss
from fairlead.proxy.running.summary import Summary
from fairlead.sanitizers.apis.api import Usage
from tests.proxy.audit.support import change, record

# A million of its tokens cost $1 in, $5 out, $0.10 read from the cache and $1.25 written to it.
HAIKU = "claude-haiku-4-5"
REWRITTEN = Usage(input_tokens=100_000, cache_write_tokens=100_000)


def cut(tokens):
    return LadderReport(
        150_000, 100_000 + tokens, 100_000, 0, 0, False, (RungReport("clear-outputs", 1, tokens, 0),)
    )


@pytest.mark.parametrize(
    ("model", "provider"),
    [
        ("claude-sonnet-4-5-20250929", "anthropic"),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "aws"),
        ("anthropic/claude-sonnet-4.5", "openrouter"),
        ("gpt-5", "openai"),
        ("text-embedding-3-small", "openai"),
        ("gemini-2.5-pro", "google"),
        ("deepseek-chat", "deepseek"),
    ],
)
def test_a_cost_is_what_the_price_library_makes_it_in_every_tier_and_hour(model, provider):
    dice = random.Random(0)
    for total in (0, 900, 200_000, 200_001, 700_000):
        usage = Usage(total, dice.randrange(9000), dice.randint(0, total // 2), dice.randint(0, total // 2))
        hour = int(time.time() // HOUR) - dice.randrange(48)
        add_costs(priced := StoredRecord(time=hour * HOUR, model=model, usage=usage))
        expected = genai_prices.calc_price(
            genai_prices.Usage(**asdict(usage)),
            model,
            provider_id=provider,
            genai_request_timestamp=datetime.fromtimestamp(hour * HOUR, UTC),
        )
        assert priced.cost_usd == pytest.approx(float(expected.total_price), abs=1e-8)


async def test_discarded_sends_are_paid_for_and_what_has_no_price_is_counted(store):
    probe = Attempt(status=200, refusal="control", usage=Usage(input_tokens=500_000))
    await store.add(
        record(model=HAIKU, usage=Usage(output_tokens=1_000_000), attempts=[probe, Attempt(status=200)]),
        record(model=HAIKU, status=400, attempts=[probe, Attempt(status=400)], caller="bob"),
        record(model="llama3.2", usage=Usage(input_tokens=9), caller="local"),
        record(model=HAIKU, caller="local"),
        record(model=HAIKU, status=429, caller="local"),
        record(model=HAIKU, path="/v1/messages/count_tokens", caller="local"),
    )
    totals = stats(store.database, Filters())
    assert (totals["cost_usd"], totals["unpriced_requests"], totals["input_tokens"]) == (6, 2, 1_000_009)
    by_caller = breakdown(store.database, Filters(), "caller")
    assert [(row["caller"], row["cost_usd"]) for row in by_caller] == [
        ("ann", 5.5),
        ("bob", 0.5),
        ("local", 0),
    ]


async def test_misses_come_by_cause_and_our_own_are_taken_off_the_saving(store):
    def shrunk(**fields):
        return record(change(), model=HAIKU, ladder=cut(50_000), **fields)

    ours = await store.add(shrunk(usage=REWRITTEN, cache_miss=CacheMiss("fairlead", "messages.2", 80_000)))
    await store.add(shrunk(usage=Usage(input_tokens=100_000, cache_read_tokens=100_000)))
    await store.add(
        record(
            model=HAIKU, usage=Usage(input_tokens=30_000), cache_miss=CacheMiss("tools", "tools.3", 20_000)
        )
    )
    totals = stats(store.database, Filters())
    assert [(row["cause"], row["tokens"], row["cost_usd"]) for row in totals["cache_miss_causes"]] == [
        ("fairlead", 80_000, 0.092),
        ("tools", 20_000, 0.018),
    ]
    assert totals["shrink_saving_usd"] == pytest.approx(2 * 0.005 - 0.092)
    assert store.ids(cause="fairlead") == [ours] and len(store.ids(only="cache_miss")) == 2


async def test_an_unknown_miss_is_taken_off_the_saving_only_at_a_new_cut(store):
    fields = {"model": HAIKU, "usage": REWRITTEN, "cache_miss": CacheMiss("unknown", None, 80_000)}
    for _ in range(2):
        await store.add(record(change(), ladder=cut(50_000), **fields))
    assert stats(store.database, Filters())["shrink_saving_usd"] == pytest.approx(2 * 0.005 - 0.092)


async def test_a_conversation_counts_once_in_any_span(store):
    now, repair = time.time(), change(9, rule="orphan-result", action="repaired", lossy=False)
    retried = [Attempt(status=400, refusal="overflow"), Attempt(status=200)]
    await store.add(
        *[record(change(), ladder=cut(90_000 - 1000 * n), time=now - n * 7 * HOUR) for n in range(12)],
        *[record(repair, conversation="repaired", time=now - 2 * DAY) for _ in range(3)],
        record(change(), ladder=cut(500), conversation="refused", attempts=retried),
        record(repair, change(), conversation="never accepted", status=400),
        record(repair, conversation="only counted", path="/v1/messages/count_tokens"),
        record(repair, conversation="only reported", mode="report"),
        record(change(rule="secret", action="repaired", lossy=False), conversation="only masked"),
        record(conversation="our own fault", attempts=retried, notes=["edit_refused"]),
        record(conversation="moved", attempts=[Attempt(status=404), Attempt(status=200)]),
    )
    for filters, rescued, lossy, tokens in [
        (Filters(), ["repaired", "refused"], 2, 90_500),
        (Filters(since=now - DAY - 100), ["refused"], 2, 90_500),
        (Filters(until=now - DAY), ["repaired"], 1, 86_000),
        (Filters(rule="clear-outputs"), ["refused"], 2, 90_500),
    ]:
        totals = stats(store.database, filters)
        names = ("rescued_conversations", "lossy_conversations", "tokens_out_of_view")
        assert [totals[name] for name in names] == [len(rescued), lossy, tokens]
        rows, count = conversations(store.database, filters, "rescued", limit=1)
        assert ([row["conversation"] for row in rows], count) == (rescued[:1], len(rescued))


async def test_an_error_that_was_given_on_purpose_is_neither_failed_nor_recovered(store):
    refused = [Attempt(status=400, refusal="overflow")] * 2
    await store.add(record(status=426, outcome="rejected", notes=["use_http"]))
    failed = await store.add(
        record(status=400, attempts=refused, notes=[OVERFLOW_PASSED]), record(status=400)
    )
    assert (store.ids(only="failed"), store.ids(only="recovered")) == ([failed], [])
    assert stats(store.database, Filters())["failed_requests"] == 1


def test_a_runs_summary_counts_a_broken_reply_as_failed():
    summary, broken = Summary(), record(dialect="anthropic", outcome="upstream_broke")
    summary.add(broken, Novelty(Lru(1 << 20)).tally(broken))
    assert summary.lines(reporting=False) == ["1 request, none changed, 1 failed."]


def test_a_runs_summary_prices_its_misses_and_takes_a_passed_overflow_for_no_error():
    summary, novelty = Summary(), Novelty(Lru(1 << 20))
    for fields in (
        {"usage": REWRITTEN, "cache_miss": CacheMiss("idle", None, 10_000)},
        {"usage": REWRITTEN, "cache_miss": CacheMiss("tools", "tools.3", 90_000)},
        {"usage": REWRITTEN, "cache_miss": CacheMiss("tools", "tools.4", 110_000)},
        {"status": 400, "notes": [OVERFLOW_PASSED]},
    ):
        finished = record(dialect="anthropic", model=HAIKU, **fields)
        summary.add(finished, novelty.tally(finished))
    first, tools, advice, idle, _ = summary.lines(reporting=False)
    assert first == "4 requests, none changed, 1 overflow passed on for the agent to summarise."
    assert tools.startswith("2 cache misses (tools): 200,000 tokens, about $0.23.") and "same order" in advice
    assert idle.startswith("1 cache miss (idle): 10,000 tokens")
