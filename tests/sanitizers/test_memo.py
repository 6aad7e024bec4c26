"""A memo stays within its bytes, and keeps what is in use."""

from fairlead.sanitizers.memo import Memo


def filled(*keys):
    memo = Memo(40)
    for key in keys:
        memo.put(key, key, 10)
    return memo


def test_it_holds_its_capacity_and_then_forgets_the_oldest():
    assert filled(*"abcd").get("a") == "a"
    assert filled(*"abcde").get_all("eab") == ["e", None, None]


def test_what_is_used_stays_and_still_counts():
    memo = filled(*"abc")
    memo.get("a")
    memo.put("d", "d", 10)
    assert memo.get_all("ba") == [None, "a"]


def test_an_entry_that_is_put_again_counts_once():
    assert filled(*"abbbbcd").get("a") == "a"


def test_an_entry_too_large_to_keep_pushes_nothing_out():
    memo = filled(*"abc")
    memo.put("huge", "huge", 21)
    assert memo.get_all(["huge", "a"]) == [None, "a"]


def test_an_entry_that_grows_counts_for_more():
    memo = filled(*"abc")
    memo.charge("c", 10)
    memo.put("d", "d", 10)
    assert memo.get("a") is None
    memo.get("c")
    memo.put("e", "e", 10)
    assert memo.get("d") is None
