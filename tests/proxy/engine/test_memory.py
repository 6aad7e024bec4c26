"""What an engine remembers only saves time, and stays within its limit."""

import copy
import gc
import hashlib
import json
import random
import re
import time
import tracemalloc

import pytest
from hypothesis import strategies as st

from fairlead.proxy import repair
from fairlead.proxy.engine import reading
from fairlead.proxy.engine.engine import Engine
from fairlead.proxy.engine.library import default_engine
from fairlead.proxy.engine.plan import Plan
from fairlead.proxy.engine.workspace import Lru, OverAllowance
from fairlead.proxy.lessons.book import LIFETIME_SECONDS, Lesson, LessonBook, Scope
from fairlead.sanitizers.apis import profile_for
from tests.histories.long import prose, turns
from tests.properties.promises import for_any
from tests.properties.test_budgets import budgets, bulky
from tests.running import run
from tests.standin.wire import WIRES

A = WIRES["anthropic"]


def engine_of(cache_bytes=1 << 26):
    return Engine(cache_bytes, default_engine().decoders)


def sent(raw, wire, budget, engine):
    result = run(raw, wire.name, Plan(profile_for(wire.name), budget=budget), engine=engine).result
    assert not result.failures
    changes = [(each.to_dict(), each.original_bytes(), each.replacement) for each in result.changes]
    return result.body, changes, result.ladder


def held_after(work):
    tracemalloc.start()
    try:
        work()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def twins(history, choose):
    """The history, one that differs in a key that a rule strips, and one that differs in a word."""
    marked, reworded = copy.deepcopy(history), copy.deepcopy(history)
    at = choose(len(history.entries))
    marked.entries[at] = type(marked.entries[at])(marked.entries[at] | {"sessionID": "other"})
    text = json.dumps(reworded.entries[at]).replace("more words", "less words", 1)
    reworded.entries[at] = type(reworded.entries[at])(json.loads(text))
    return history, marked, reworded


@for_any(7)
def test_warm_tiny_and_fresh_engines_send_the_same_bytes_for_interleaved_twins(wire, data):
    history, budget = data.draw(bulky(wire, turns=4)), data.draw(st.none() | budgets())
    warm, tiny = engine_of(), engine_of(30_000)
    talks = twins(history, lambda count: data.draw(st.integers(0, count - 1)))
    for raw in (talk.raw(end) for end in history.ends for talk in talks):
        assert (
            sent(raw, wire, budget, warm)
            == sent(raw, wire, budget, tiny)
            == sent(raw, wire, budget, engine_of())
        )
    assert tiny.cache.used <= 30_000


@pytest.mark.parametrize("budget", [None, 20_000])
def test_a_long_conversation_that_grows_forks_and_changes_its_fields_is_sent_as_by_a_fresh_engine(budget):
    history = A.user("go") + A.assistant(A.call("unanswered")) + turns(A, 40, chars=1500)
    fork = json.loads(json.dumps(history).replace("unanswered", "unanswereD"))
    warm, tight = engine_of(), engine_of(400_000)
    for end in range(len(history) - 40, len(history), 8):
        changing = {"metadata": {"messages": [end % 16]}}
        for talk, fields in (history, {}), (fork, {}), (history[1:], {}), (history, changing):
            raw = json.dumps(A.request(talk[:end], A.user("on")) | fields).encode()
            fresh = sent(raw, A, budget, engine_of())
            assert sent(raw, A, budget, warm) == sent(raw, A, budget, tight) == fresh


@pytest.mark.parametrize("separators", [(",", ":"), (" , ", " : ")])
@pytest.mark.parametrize("seed", range(10))
def test_an_edited_body_is_split_as_if_it_had_come_that_way(separators, seed):
    dice, body = random.Random(seed), A.request(*[A.user("a secret, a secret")] * 9, system="a secret")
    raw = json.dumps(body, separators=separators).encode()
    places = sorted(dice.sample([found.span() for found in re.finditer(b"secret", raw)], 5))
    engine = engine_of()
    first = engine.pipeline(raw, "anthropic")
    first.split()
    edited = first.edited([(start, end, b"x" * dice.randrange(20)) for start, end in places])
    assert edited.split()[1:] == engine.pipeline(edited.body, "anthropic").split()[1:]
    assert edited.view()[0].values["system"] == json.loads(edited.body)["system"]


def test_conversations_that_differ_in_a_stripped_key_keep_their_own_originals():
    engine = engine_of()
    for session in ("one", "two"):
        result = A.result("c1", prose(4000)) | {"sessionID": session}
        history = A.user("go") + A.assistant(A.call("c1")) + A.user(result) + turns(A, 5, chars=600)
        raw = json.dumps(A.request(history, A.user("on"), tools=())).encode()
        assert sent(raw, A, 1500, engine) == sent(raw, A, 1500, engine_of())
        assert any(
            rule["rule"] == "clear-outputs" and session.encode() in was
            for rule, was, _ in sent(raw, A, 1500, engine)[1]
        )


def test_a_caller_cannot_change_what_is_remembered_through_an_original():
    body = A.request(A.user("ask", {"type": "input_text", "text": "kept"}))
    repair(body).changes[0].original["text"] = "spoilt"
    assert repair(body).changes[0].original["text"] == "kept"


def test_the_least_recently_used_entry_goes_first():
    cache = Lru(4 * 1250)
    for key in "abcd":
        cache.put(key, key, 1000)
    cache.get_all(["a", "missing"])
    cache.put("e", "e", 1000)
    assert cache.get_all(list("abcde")) == ["a", None, "c", "d", "e"]


def test_work_is_done_once_even_if_it_comes_to_nothing():
    space, done = engine_of().pipeline(b"", "chat").space, []
    for _ in range(2):
        assert space.memo("key", lambda: done.append("one")) is None
        assert space.memo_all(1, [10, 20], done.append) == [None, None]
    assert done == ["one", 0, 1]


def test_work_that_is_over_the_allowance_is_not_begun_unless_it_is_known():
    space, done = engine_of().pipeline(b"", "chat").space, []
    space.memo("known", lambda: "value", 10**6)
    space.allowance = 50_000
    assert space.memo("known", list, 10**6) == "value"
    with pytest.raises(OverAllowance):
        space.memo_all(1, [10, 20], done.append, lambda index: 30_000)
    assert not done


def test_what_rests_on_a_passing_failure_is_computed_again():
    space, done = engine_of().pipeline(b"", "chat").space, []
    for _ in range(2):
        space.memo("outer", lambda: done.append(space.memo("inner", space.note_fault)))
    assert len(done) == 2


@pytest.mark.parametrize(
    "value", ["[]", '{"a":1}', '"ab"', "1.5", '"\U0001f600' + "a" * 99 + '"', "[[[[]]]]"]
)
def test_no_shape_of_json_holds_much_more_than_it_weighs(value):
    engine, raw = engine_of(), b'{"messages":[],"metadata":[%b]}' % ",".join([value] * 3000).encode()
    assert held_after(lambda: engine.pipeline(raw, "anthropic").summary()) < 2 * engine.cache.used


def test_a_cache_that_is_a_little_too_small_still_mostly_hits():
    cache, dice, hits = Lru(100 * 1250), random.Random(0), 0
    for turn in range(125 * 20):
        if cache.get(key := turn % 125):
            hits += 1
        else:
            cache.put(key, "value", 1000, insist=dice.random() < 0.25)
    assert hits > 0.6 * 125 * 20


def test_a_body_that_is_read_in_batches_comes_out_the_same(monkeypatch):
    history = A.user("go") + A.assistant(A.call("unanswered")) + turns(A, 40, chars=3000)
    raw = json.dumps(A.request(history, A.user("on"))).encode()
    at_once = sent(raw, A, 9000, engine_of())
    monkeypatch.setattr(reading, "_OPEN_WORK", 20_000)
    monkeypatch.setattr(reading, "_BATCH_WORK", 20_000)
    assert sent(raw, A, 9000, engine_of()) == sent(raw, A, 9000, engine_of(30_000)) == at_once


def test_the_cache_weighs_about_what_it_holds():
    engine = engine_of()
    first, second = (json.dumps(A.request(A.user(word), turns(A, 60, chars=1500))).encode() for word in "ab")
    sent(first, A, 12_000, engine_of())
    held = held_after(lambda: sent(second, A, 12_000, engine))
    assert 0.8 * held < engine.cache.used < 2 * held


def test_a_lesson_that_has_expired_leaves_memory():
    book, old = LessonBook(), Scope("route", "model", "caller", "old")
    book.adopt(Lesson(old, "rule", name := "".join(["some", "-rule"])), time.time() - LIFETIME_SECONDS - 1)
    book.keep([Lesson(old._replace(conversation="new"), "rule", "another")])
    assert not any(isinstance(each, Lesson) for each in gc.get_referrers(name))
    assert book.recall(old._replace(conversation="new"))


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": ")])
def test_the_original_of_dropped_messages_is_the_bytes_that_were_hashed(separators):
    raw = json.dumps(A.request(turns(A, 30, chars=600), A.user("on"), tools=()), separators=separators)
    _, changes, _ = sent(raw.encode(), A, 1500, engine_of())
    drops = [(change, original) for change, original, _ in changes if change["action"] == "dropped"]
    assert any(len(json.loads(original)) > 1 for _, original in drops)
    assert all(hashlib.sha256(original).hexdigest() == change["original_hash"] for change, original in drops)
