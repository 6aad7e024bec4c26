"""What goes in comes out, on both databases."""

import hashlib
import json
import random
import time
from collections import Counter
from itertools import product

import msgspec
import pytest
from sqlalchemy import func, select

from fairlead.budget.report import LadderReport, RungReport
from fairlead.proxy.audit.db import tables
from fairlead.proxy.audit.reading import requests
from fairlead.proxy.audit.reading.filters import Filters
from fairlead.proxy.audit.reading.originals import read_original, recent_reads
from fairlead.proxy.audit.reading.stats import breakdown, stats
from fairlead.proxy.audit.stored import DAY, HOUR, Purge
from fairlead.proxy.audit.writing.purge import purge_database
from fairlead.proxy.audit.writing.retention import tidy
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.records.record import Attempt
from fairlead.sanitizers.apis.api import Usage
from fairlead.sanitizers.jsonio import decode
from tests.proxy.audit.support import change, record

LADDER = LadderReport(1000, 1500, 700, 6000, 2800, False, (RungReport("clear-outputs", 1, 800, 3200),))


async def test_a_record_comes_back_whole(store):
    attempts = [Attempt(status=400, refusal="overflow", lessons=["budget:tokens=1000"]), Attempt(status=200)]
    sent = record(change(), attempts=attempts, ladder=LADDER, usage=Usage(input_tokens=7), notes=["a note"])
    stored = store.show(await store.add(sent))
    expected = json.loads(msgspec.json.encode(sent))
    del expected["changes"], expected["teams"], expected["sent_body"]
    assert {name: stored[name] for name in expected} == expected
    assert stored["changes"][0].items() >= (change().to_dict() | {"new": True}).items()


async def test_each_request_lists_its_own_changes_as_new_or_repeated(store):
    dice, current, sent, first_seen = random.Random(1), [], [], {}
    for step in range(40):
        for n in range(dice.choice([0, 1, 30])):
            current.insert(dice.randint(0, len(current)), change(100 * step + n))
        current = [each for each in current if dice.random() > 0.01]
        sent.append(record(*current))
    await store.add(*sent[:20])
    await store.add(*sent[20:])
    for each in sent:
        expected = [(c.path, first_seen.setdefault(c.path, each.request_id)) for c in each.changes]
        listed = store.show(each.request_id)["changes"]
        assert [(c["path"], c["first_request_id"]) for c in listed] == expected
        assert all(c["new"] == (c["first_request_id"] == each.request_id) for c in listed)


async def test_storage_follows_distinct_changes(store):
    def list_bytes():
        with store.database.read() as connection:
            return connection.scalar(select(func.sum(func.length(tables.change_lists.c.members))))

    many = [change(n) for n in range(1000)]
    await store.add(record(*many))
    before = list_bytes()
    last = await store.add(*[record(*many) for _ in range(20)])
    assert (store.rows("changes"), store.rows("originals"), list_bytes()) == (1000, 1001, before)
    assert len(store.show(last)["changes"]) == 1000
    await store.add(*[record(*many[:500], change(1000 + n), *many[500:]) for n in range(5)])
    assert list_bytes() - before < 5 * 4000


async def test_replicas_store_a_change_once_and_agree_on_its_first_request(store, open_store):
    other = await open_store(database_url=store.settings.database_url)
    first, second = record(change(), time=time.time() - 1), record(change())
    await other.add(second)
    await store.add(first)
    assert [store.show(each.request_id)["new_count"] for each in (first, second)] == [1, 0]
    assert store.rows("changes") == stats(store.database, Filters())["changes"] == 1


async def test_originals_are_exact_once_per_caller_and_their_reads_are_logged(store):
    raw = '{"n":1.10,"big":123456789012345678901234567890,"text":"é\\u0000\\n😀"}'.encode()
    edit = change(original=decode(raw), shown="")
    await store.add(record(edit), record(edit, conversation="other"), record(edit, caller="bob"))
    assert store.rows("originals") == 2
    found = read_original(store.database, edit.original_hash[:12].upper(), caller="bob", reader="carol")
    assert found == (hashlib.sha256(raw).hexdigest(), "bob", raw)
    assert store.original(edit, caller="eve") is None
    reads = recent_reads(store.database, Filters(), 10)
    assert [(each["reader"], each["caller"], each["hash"]) for each in reads] == [
        ("carol", "bob", found.hash)
    ]
    for bad in ("", "abc", "%" * 12, "g" * 12):
        with pytest.raises(UserError, match="hexadecimal"):
            read_original(store.database, bad, caller=None, reader="carol")


async def test_postgresql_keeps_no_content_unless_asked(open_store, database_url):
    store = await open_store(database_url=database_url)
    await store.add(record(change()))
    assert (store.rows("changes"), store.rows("originals")) == (1, 0 if database_url else 2)


async def test_text_that_a_client_chose_is_stored_whatever_it_is(store):
    odd = "a\0b\udcff'\"%_" + random.Random(0).randbytes(5000).hex()
    stored = store.show(
        await store.add(record(change(shown=odd), model=odd, path=odd, conversation=odd, notes=[odd]))
    )
    assert stored["model"].startswith("a\ufffdb?'\"%_") and len(stored["changes"]) == 1
    assert store.ids(model=Filters.parse({"model": odd}).model) == [stored["request_id"]]


async def test_any_filter_pages_through_exactly_its_requests(store, monkeypatch):
    monkeypatch.setattr(requests, "_GLANCE", 30)  # So that both ways of finding a page are taken.
    dice, now = random.Random(2), int(time.time()) - 1
    kinds = [("a_b", "cleared", True), ("a-b", "repaired", False), ("a-b-c", "cleared", True)]
    sent = [
        record(
            *[change(n, None, *kind) for n, kind in enumerate(dice.sample(kinds, dice.randint(0, 2)))],
            time=now - dice.randrange(30) * 9000,  # Many share a time.
            caller=dice.choice("abc"),
            model=dice.choice(["gpt-a", "gpt-b", "claude"]),
            conversation=dice.choice("xy"),
            status=dice.choice([200, 200, 429]),
        )
        for _ in range(300)
    ]
    await store.add(*sent)
    choices = {
        "since": (now - 200_000, lambda r: r.time >= now - 200_000),
        "until": (now - 18_000, lambda r: r.time < now - 18_000),
        "caller": ("a", lambda r: r.caller == "a"),
        "model": ("gpt-*", lambda r: r.model != "claude"),
        "conversation": ("x", lambda r: r.conversation == "x"),
        "only": ("failed", lambda r: r.status == 429),
    }
    cases = [(["since", "until", "caller"][:n], None, None) for n in range(4)] + [
        (
            dice.sample(sorted(choices), n % 4),
            dice.choice([None, "a_b", "a-b"]),
            dice.choice([None, "cleared"]),
        )
        for n in range(16)
    ]
    for names, rule, action in cases:
        filters = Filters(rule=rule, action=action, **{name: choices[name][0] for name in names})
        matching = [
            each
            for each in sorted(sent, key=lambda each: each.time)
            if all(choices[name][1](each) for name in names)
            and (
                not (rule or action)
                or any(rule in (None, c.rule) and action in (None, c.action) for c in each.changes)
            )
        ]
        found, cursor = [], ""
        while cursor is not None:
            records, cursor = requests.newest(store.database, filters, 13, cursor)
            found += [each.request_id for each in records]
        assert found[::-1] == [each.request_id for each in matching], filters
        assert [each.request_id for each in requests.oldest_first(store.database, filters)] == found[::-1]
        totals = stats(store.database, filters)
        assert totals["requests"] == len(found)
        assert [point["requests"] for point in totals["series"]] == [
            sum(0 <= each.time - point["time"] < totals["step_seconds"] for each in matching)
            for point in totals["series"]
        ]
        assert sum(point["requests"] for point in totals["series"]) == len(found)


async def test_stats_add_up(store):
    usage = Usage(input_tokens=100, cache_read_tokens=75, output_tokens=5)
    await store.add(
        record(change(0), ladder=LADDER, usage=usage),
        record(change(0), change(1, rule="other"), ladder=LADDER, usage=usage),
        record(change(0), ladder=LADDER, mode="report"),
        record(caller="bob", outcome="upstream_broke"),
    )
    totals = stats(store.database, Filters())
    expected = {"requests": 4, "changed_requests": 3, "failed_requests": 1, "changes": 2, "tokens_cut": 1600}
    assert totals.items() >= (expected | {"cache_hit_rate": 0.75}).items()
    assert totals["rules"][0] == {"rule": "clear-outputs", "changes": 1, "requests": 3}
    assert stats(store.database, Filters(caller="bob")).items() >= {"requests": 1, "rules": []}.items()


async def test_originals_expire_before_records_and_a_live_conversation_keeps_its_own(store):
    now, idle, live = time.time(), change(1), change(2)
    old = await store.add(record(idle, conversation="idle"))
    await store.add(record(live), record(live, time=now + 6 * DAY))
    assert not tidy(store.database, store.settings, now + 7 * DAY + HOUR)
    assert store.original(idle) is None and store.original(live) == live.original_bytes()
    assert len(store.show(old)["changes"]) == 1

    tidy(store.database, store.settings, now + 92 * DAY)
    assert store.show(old) is None and len(store.show(store.ids()[0])["changes"]) == 1
    tidy(store.database, store.settings, now + 98 * DAY)
    names = ("requests", "facets", "changes", "change_lists", "originals", "totals", "reads")
    assert {name: store.rows(name) for name in names} == dict.fromkeys(names, 0)


async def test_the_size_cap_drops_the_oldest_originals(open_store, database_url):
    store = await open_store(database_url=database_url, keep_originals=True, originals_max_bytes=25_000)
    edits = [change(n, str(n) * 10_000, shown="") for n in range(4)]
    await store.add(*[record(edit, time=time.time() + n) for n, edit in enumerate(edits)])
    assert [store.original(edit) is not None for edit in edits] == [False, False, True, True]


async def test_following_yields_each_new_request_once(store):
    before = [record() for _ in range(3)]
    await store.add(*before)
    tail = requests.follow(store.database, Filters(caller="ann"), 2)
    assert [each.request_id for each in next(tail)] == [each.request_id for each in before[1:]]
    slow = await store.add(record(caller="bob"), record(change(), time=time.time() - 600))
    assert [(each.request_id, len(each.changes)) for each in next(tail)] == [(slow, 1)]
    assert next(tail) == []


async def test_totals_by_any_group_match_the_records_before_and_after_a_purge(store):
    dice, now = random.Random(3), time.time()
    names = {"caller": "ab", "team": [None, "t"], "model": ["m1", "m2"], "route": "rs"}
    sent = [
        record(
            time=now - dice.random() * 4 * DAY,
            usage=Usage(input_tokens=n),
            **{name: dice.choice(values) for name, values in names.items()},
        )
        for n in range(60)
    ]
    await store.add(*sent)
    for _ in range(2):
        for by, since in product([*names, "day"], (None, (now - 2.5 * DAY) // HOUR * HOUR)):
            expected = Counter()
            for each in sent:
                group = (
                    time.strftime("%Y-%m-%d", time.gmtime(each.time)) if by == "day" else getattr(each, by)
                )
                expected[group] += each.usage.input_tokens * (
                    each.time >= (since or 0) and each.model == "m1"
                )
            found = breakdown(store.database, Filters(since=since, model="m1"), by)
            assert +Counter({each[by]: each["input_tokens"] for each in found}) == +expected
        purge_database(store.database, Purge(now, "a"))
        # A team's totals stay, without the name.
        sent = [each for each in sent if each.caller != "a" or each.team]
        for each in sent:
            each.caller = None if each.caller == "a" else each.caller
    purge_database(store.database, Purge(time.time()), everything=True)
    assert [store.rows(name) for name in ("requests", "totals", "facets")] == [0] * 3
