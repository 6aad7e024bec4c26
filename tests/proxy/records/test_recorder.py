import random
from collections import Counter

from structlog.testing import capture_logs

from fairlead.proxy.engine.workspace import Lru
from fairlead.proxy.records.novelty import Novelty
from fairlead.proxy.records.recorder import Recorder
from tests.proxy.audit.support import change, record


def test_new_changes_are_listed_and_repeats_are_counted():
    recorder, first, second = (
        Recorder(Novelty(Lru(1 << 20))),
        change(0, "PRIVATE", shown="PRIVATE"),
        change(1, rule="other"),
    )
    with capture_logs() as log:
        recorder.submit(record(first))
        recorder.submit(record(first, second))
        recorder.submit(record(first, caller="bob"))
        recorder.submit(record(first, conversation="another"))
    assert [(line["changes"], line["repeated"]) for line in log] == [
        ([first.to_dict() | {"new": True}], {}),
        ([second.to_dict() | {"new": True}], {"clear-outputs": 1}),
        *[([first.to_dict() | {"new": True}], {})] * 2,
    ]
    assert "PRIVATE" not in repr(log)


def test_the_tally_is_right_whether_or_not_repeats_are_the_same_objects():
    dice, novelty, current, seen = random.Random(0), Novelty(Lru(1 << 20)), [], set()
    for _ in range(500):
        at, n = dice.randint(0, len(current)), dice.randrange(60)
        current[at : at + dice.choice([0, 0, 1, 3])] = [change(n, rule=f"r{n % 3}")] * dice.randint(0, 2)
        tally = novelty.tally(record(*current))
        assert list(tally.new) == [each for each in current if each.key not in seen]
        assert tally.repeated == Counter(each.rule for each in current if each.key in seen)
        assert tally.kinds == Counter((each.rule, each.action, each.lossy) for each in current)
        assert list(tally.ids) == [each.id for each in current]
        seen |= {each.key for each in current}


def test_memory_is_bounded_by_forgetting_the_idlest_conversation():
    novelty = Novelty(Lru(10_000))
    for n in range(50):
        assert novelty.tally(record(change(), conversation=f"passing-{n}")).new
        assert bool(novelty.tally(record(change(), conversation="busy")).new) == (n == 0)
    assert novelty.tally(record(change(), conversation="passing-0")).new


def test_a_failing_sink_does_not_stop_the_others():
    taken = []
    with capture_logs() as log:
        Recorder(Novelty(Lru(1 << 20)), [lambda *_: 1 / 0, lambda each, _: taken.append(each)]).submit(
            sent := record()
        )
    assert taken == [sent]
    assert [line["event"] for line in log] == ["request", "record_sink_failed"]
