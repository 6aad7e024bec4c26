"""`fairlead audit` and `fairlead lessons`."""

import csv
import io
import json
import time

import pytest

from fairlead.proxy.cli import main
from fairlead.proxy.lessons.book import Lesson, Scope
from fairlead.proxy.records.record import CacheMiss
from fairlead.sanitizers.apis.api import Usage
from tests.proxy.audit.support import change, eventually, record
from tests.proxy.audit.test_web import image_part
from tests.sanitizers.media.samples import encode, flag


@pytest.fixture
async def store(open_store):
    return await open_store()


@pytest.fixture
def fairlead(store, capsysbinary):
    def run(*words, status=0):
        capsysbinary.readouterr()
        assert main([*map(str, words), "--data-dir", str(store.settings.data_dir)]) == status
        output = capsysbinary.readouterr()
        return (output.err if status else output.out).decode()

    return run


async def test_list_show_and_stats(store, fairlead):
    old = record(change(0), time=time.time() - 7200, model="a\x1b[2J")
    latest = await store.add(old, record(change(0), change(1, rule="other")))
    for filters, expected in {
        (): [latest, old.request_id],
        ("--since", "1h"): [latest],
        ("--until", "1h"): [old.request_id],
        ("--rule", "other"): [latest],
        ("--action", "dropped"): [],
    }.items():
        assert [
            each["request_id"] for each in json.loads(fairlead("audit", "list", "--json", *filters))
        ] == expected
    listing = fairlead("audit", "list")
    assert "1 new, 1 repeated" in listing and "\x1b" not in listing
    rows = [
        line.split()[:2] for line in fairlead("audit", "show", latest[:8]).splitlines() if "messages." in line
    ]
    assert rows == [["repeated", "messages.0.content.0"], ["new", "messages.1.content.0"]]
    assert "2 requests, by 2 distinct changes" in fairlead("audit", "stats")


async def test_an_original_comes_back_byte_for_byte_and_the_read_is_recorded(store, fairlead, tmp_path):
    await store.add(record(edit := change(0, image_part(png := encode(flag()), "image/png"))))
    assert fairlead("audit", "original", edit.original_hash[:12]).encode() == edit.original_bytes()
    fairlead("audit", "original", edit.original_hash, "--file", "--output", tmp_path / "out.png")
    assert (tmp_path / "out.png").read_bytes() == png
    assert fairlead("audit", "reads").count(edit.original_hash[:12]) == 2


async def test_exports(store, fairlead, tmp_path):
    formulas = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "＝1"]
    models = [*formulas, "\t=1", "a\n=1", "a;=1", 'plain, "quoted"']
    await store.add(*[record(change(), model=model) for model in models])
    lines = list(map(json.loads, fairlead("audit", "export").splitlines()))
    assert [line["model"] for line in lines] == models
    assert [len(line["changes"]) for line in lines] == [1] + [0] * 9

    fairlead("audit", "export", "--output", tmp_path / "out.csv")
    cells = [row["model"] for row in csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text("utf-8")))]
    assert cells == [*(f"'{each}" for each in formulas), r"\t=1", r"a\n=1", "a;'=1", models[-1]]
    by_change = csv.DictReader(io.StringIO(fairlead("audit", "export", "--format", "csv", "--changes")))
    assert [row["path"] for row in by_change] == ["messages.0.content.0"]


async def test_purge_takes_lessons_too(store, fairlead):
    store.book.keep([Lesson(scope := Scope("default", "m", "ann"), "rule", "x")])
    kept = await store.add(record(change()), record(caller="bob"))
    await eventually(lambda: store.rows("lessons"))
    assert "Removed 1 request, 1 change, 2 originals, 1 lesson," in fairlead(
        "audit", "purge", "--caller", "ann"
    )
    assert store.ids() == [kept]
    await eventually(lambda: not store.book.recall(scope))


async def test_a_purge_takes_the_short_id_that_the_pages_show_but_no_shorter(store, fairlead):
    kept = await store.add(record(conversation="0123abcd99"), record(conversation="4567abcd99"))
    assert "Nothing matched" in fairlead("audit", "purge", "--conversation", "4")
    fairlead("audit", "purge", "--conversation", "0123abcd")
    assert store.ids() == [kept]


async def test_stats_give_costs_and_misses_with_what_to_do(store, fairlead):
    usage, miss = Usage(input_tokens=1_000_000), CacheMiss("no_marks", None, 500_000)
    await store.add(
        record(conversation="cheap"), record(model="claude-haiku-4-5", usage=usage, cache_miss=miss)
    )
    text = fairlead("audit", "stats", "--since", "yesterday")
    assert all(
        words in text for words in ("$1.00, an estimate", "1 request with no usage", "$0.45", "Turn on")
    )
    assert json.loads(fairlead("audit", "stats", "--json"))["cost_usd"] == 1
    rows = fairlead("audit", "stats", "--by", "conversation").splitlines()[1:]
    assert [row.split()[0] for row in rows] == ["talk", "cheap"]
    assert "Turn on" in fairlead("audit", "show", store.ids()[0])


async def test_a_sent_body_comes_back_byte_for_byte_until_all_is_purged(open_store, store, fairlead):
    keeping, body = await open_store(sent_bodies_days=1), '{ "messages": ["é" ,\n1.10] }'
    keeping.writer.bodies.keep(sent := record(team="search"), body.encode())
    unkept = await keeping.add(sent, record(change(), caller="bob"))
    assert fairlead("audit", "sent", sent.request_id[:8]) == body
    assert "sent_bodies_days" in fairlead("audit", "sent", unkept, status=2)
    rows = csv.DictReader(io.StringIO(fairlead("audit", "stats", "--by", "team", "--csv")))
    assert [(row["team"], row["changed_requests"]) for row in rows] == [("", "1"), ("search", "0")]
    assert fairlead("audit", "stats", "--by", "caller").splitlines()[1].split()[:2] == ["ann", "1"]
    assert "Removed 2 requests" in fairlead("audit", "purge", "--all", "--yes")
    assert [store.rows(name) for name in ("requests", "pieces", "originals", "changes")] == [0] * 4


async def test_a_lesson_of_one_history_is_found_by_its_kind(store, fairlead):
    scope = Scope("default", "m", "ann", "talk")
    store.book.keep([Lesson(scope, "rule", "x", "", "7:abc"), Lesson(scope, "budget", "0", "1000")])
    await eventually(lambda: store.rows("lessons") == 2)
    [_, line] = fairlead("lessons", "list", "--kind", "rule").splitlines()
    assert "a history of 7 messages" in line


async def test_lessons_list_and_forget(store, fairlead):
    scopes = [Scope("default", model, "ann") for model in ("one", "two")]
    store.book.keep([Lesson(scope, "budget", "tokens", "1000") for scope in scopes])
    await eventually(lambda: store.rows("lessons") == 2)
    short_id, lesson, *_ = fairlead("lessons", "list", "--model", "one").splitlines()[1].split()
    assert lesson == "budget:tokens=1000"
    assert fairlead("lessons", "forget", short_id) == "Forgot 1 lesson.\n"
    assert [each["model"] for each in json.loads(fairlead("lessons", "list", "--json"))] == ["two"]
    await eventually(lambda: [len(store.book.recall(scope)) for scope in scopes] == [0, 1])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("audit", "show", "nothing"), "no request 'nothing'"),
        (("audit", "list", "--since", "yesterday-ish"), "since must be a time"),
        (("audit", "original", "0" * 12), "no original"),
        (("audit", "export", "--output", "/"), "cannot write /"),
        (("audit", "purge"), "say whose data"),
        (("audit", "purge", "--caller", "ann", "--conversation", ""), "not empty"),
        (("audit", "purge", "--all"), "Add --yes"),
        (("audit", "purge", "--all", "--caller", "ann", "-y"), "say whose data"),
        (("audit", "list", "--rule", "drop-turn"), "Did you mean 'drop-turns'?"),
        (("audit", "stats", "--caller", "anne"), "Did you mean 'ann'?"),
        (("audit", "list", "--since", "today", "--until", "yesterday"), "since must be before until"),
        (("audit", "stats", "--csv"), "--csv needs --by"),
        (("lessons", "forget"), "say which"),
        (("lessons", "forget", ""), "no lesson starts"),
    ],
)
async def test_a_mistake_is_named_and_costs_nothing(store, fairlead, words, cause):
    kept = await store.add(record())
    assert cause in fairlead(*words, status=2)
    assert store.ids() == [kept]


def test_a_mistyped_data_directory_is_not_created(tmp_path, capsys):
    assert main(["audit", "list", "--data-dir", str(tmp_path / "typo")]) == 2
    assert main(["audit", "open", "--data-dir", str(tmp_path / "typo")]) == 2
    assert "there is no store" in capsys.readouterr().err and not (tmp_path / "typo").exists()
