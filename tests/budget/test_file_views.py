"""Which views of files are cleared first, and what becomes of a result that only points at another."""

import json

import pytest

from tests.budget.support import fit, numbers, seen_in, shrink, size_of, work
from tests.histories.long import prose, step
from tests.standin.wire import WIRES

A, C, R, G, B = WIRES.values()
UNCHANGED = (
    "File unchanged since last read. The content from the earlier Read tool_result in this conversation is"
    " still current — refer to that instead of re-reading."
)
WASTED = "Wasted call — file unchanged since your last Read. Refer to that earlier tool_result instead."
IN_CONTEXT = (
    '<system-reminder>This file is already in your context (see "Contents of a" above) and has not changed'
    " on disk. Use that content instead of re-reading.</system-reminder>"
)


def content(n, chars=2000):
    return f"<view {n}> {prose(chars, n)} <rest {n}>"


def read(wire, n, path, output=None, **lines):
    return wire.exchange(f"read_{n}", output or content(n), name="Read", input={"file_path": path, **lines})


def edit(wire, path, name="Edit"):
    return wire.exchange(f"edit_{path}", "ok", name=name, input={"file_path": path, "new_string": "b"})


def others(wire, count, first=0):
    return [step(wire, n, 2000) for n in range(first, first + count)]


def just_over(wire, *history, low_water=0.92):
    """What the provider sees when a small part of the history must go."""
    budget = size_of(wire, wire.user("go"), *history) - 1
    return seen_in(wire, fit(wire, wire.user("go"), *history, budget=budget, low_water=low_water))


def test_outdated_views_go_before_older_outputs(wire):
    history = read(wire, 1, "a"), read(wire, 2, "b", offset=5), read(wire, 3, "a"), edit(wire, "b", "Write")
    seen = just_over(wire, *others(wire, 3), *history, *others(wire, 1, 3))
    assert (numbers("view", seen.text), numbers("output", seen.text)) == (["3"], list("0123"))


@pytest.mark.parametrize(
    "later",
    [
        pytest.param(read(A, 2, "a", offset=5), id="a read of some lines"),
        pytest.param(read(A, 2, "b"), id="a read of another file"),
        pytest.param(
            A.assistant(A.call("r", "Read", {"file_path": "a"}))
            + A.user(A.result("r", content(2), error=True)),
            id="a read that failed",
        ),
    ],
)
def test_not_every_later_read_outdates_a_view(later):
    assert numbers("view", just_over(A, *others(A, 3), read(A, 1, "a"), later, *others(A, 1, 3)).text) == [
        "1",
        "2",
    ]


def test_calls_without_ids_are_matched_with_their_results_in_order():
    def both(n, *paths):
        calls = [G.call(None, "read_file", {"file_path": path}) for path in paths]
        return G.assistant(*calls) + G.user(
            *(G.result(None, content(n + at), name="read_file") for at in (0, 1))
        )

    seen = just_over(G, both(1, "a", "b"), both(3, "c", "d"), both(5, "d", "b"), *others(G, 1))
    whole = [text for text in seen.results if "cleared" not in text]
    assert numbers("view", "".join(whole)) == list("1356")


def test_the_newest_view_of_a_file_that_is_being_edited_goes_last(wire):
    reads = [wire.exchange(f"c{n}", content(n)) for n in range(2, 12)]
    seen = just_over(wire, read(wire, 1, "a"), edit(wire, "a"), *reads)
    assert content(1) in seen.results and content(2) not in seen.results


def test_when_its_step_is_dropped_that_view_moves_into_the_digest(wire):
    _, seen = shrink(wire, wire.user("go"), read(wire, 1, "a"), edit(wire, "a"), *work(wire, 60), budget=5000)
    assert f"--- a\n{content(1)}\n...\nb\n" in seen.said("user")


def test_once_steps_are_dropped_a_recent_view_outlasts_the_oldest_of_them():
    history = edit(A, "a"), *work(A, 40), read(A, 1, "b"), *others(A, 1), *work(A, 10, 40)
    _, seen = shrink(A, A.user("go"), *history, budget=4000)
    assert content(1) in seen.text and "<step 0>" not in seen.text


@pytest.mark.parametrize("stub", [UNCHANGED, WASTED, IN_CONTEXT], ids=["unchanged", "wasted", "in context"])
def test_a_stub_gets_the_text_of_a_cleared_read_and_the_cached_prefix_stays(wire, stub):
    history = wire.user("go"), read(wire, 1, "a"), read(wire, 2, "b"), *others(wire, 9)
    budget = size_of(wire, *history) - 1
    before, seen = shrink(wire, *history, budget=budget)
    assert content(1) not in seen.results

    after, seen = shrink(wire, *history, read(wire, 3, "a", stub), budget=budget)

    prefix, whole = (json.loads(each.body)[wire.history_key] for each in (before, after))
    assert seen.results[-1] == content(1) and whole[: len(prefix)] == prefix
    (change,) = [change for change in after.changes if change.rule == "restore-output"]
    assert (change.action, change.lossy, change.replacement) == ("repaired", False, content(1))


def test_a_stub_gets_the_text_of_a_dropped_read_and_keeps_the_agents_reminder():
    stub = read(A, 2, "a", f"{UNCHANGED}\n\n<system-reminder>Be kind.")
    _, seen = shrink(A, A.user("go"), read(A, 1, "a"), *work(A, 40), stub, budget=3000)
    assert seen.results[-1] == f"{content(1)}\n\n<system-reminder>Be kind."


def test_a_stub_does_not_repeat_the_reminders_of_its_read():
    first = read(A, 1, "a", f"{content(1)}\n\n<system-reminder>\nStop now.\n</system-reminder>")
    _, seen = shrink(A, A.user("go"), first, *work(A, 40), read(A, 2, "a", WASTED), budget=3000)
    assert seen.results[-1] == content(1)


def test_a_stub_gets_the_lines_that_it_asked_for():
    reads = read(A, 1, "a", offset=1, limit=9), read(A, 2, "a", offset=50)
    _, seen = shrink(
        A, A.user("go"), *reads, *others(A, 9), read(A, 3, "a", WASTED, offset=1, limit=9), budget=3000
    )
    assert seen.results[-1] == content(1)


def test_a_stub_stays_while_its_read_is_in_view():
    history = A.user("go"), *others(A, 12), read(A, 1, "a")
    _, seen = shrink(A, *history, read(A, 2, "a", UNCHANGED), budget=size_of(A, *history) - 1)
    assert seen.results[-2:] == [content(1), UNCHANGED]


def test_the_text_moves_to_the_stub_when_a_later_cut_takes_the_read():
    seen = just_over(A, *others(A, 2), read(A, 1, "a"), read(A, 2, "a", UNCHANGED), *others(A, 4, 2))
    assert "output cleared" in seen.results[2] and seen.results[3] == content(1)


@pytest.mark.parametrize("budget", [400, 1000, 3000])
def test_stubs_of_large_files_never_make_a_request_unfittable(budget):
    reads = [read(A, n, f"file_{n}", content(n, 20_000)) for n in range(3)]
    calls = [A.call(f"s{n}", "Read", {"file_path": f"file_{n}"}) for n in range(3)]
    stubs = A.assistant(*calls) + A.user(*(A.result(f"s{n}", WASTED) for n in range(3)))
    _, seen = shrink(A, A.user("go"), *reads, stubs, budget=budget)
    assert budget < 1000 or (
        seen.results[-3].startswith("<view 0>") and seen.results[-3].endswith("<rest 0>")
    )
