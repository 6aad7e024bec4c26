"""Histories that are one thing over and over. Each function gives about `n` messages or parts."""

from tests.sanitizers.support import MARK
from tests.standin import media

PNG = media.png()


def turns(w, n):
    return [w.user(f"Question {i}.") + w.assistant("Answer.") for i in range(n // 2)]


def steps(w, n):
    return [w.user("Go."), *(w.exchange(f"c{i}", "output " * 20) for i in range(n // 2))]


def steps_after_a_huge_prompt(w, n):
    return [w.user("word " * 5000), *steps(w, n)[1:]]


def prompts(w, n):
    return [w.user(f"Question {i}.") for i in range(n)]


def opening_system_messages(w, n):
    return [*(w.message("system", f"Rule {i}.") for i in range(n)), w.user("Go.")]


def later_system_messages(w, n):
    return [w.user("Go."), *opening_system_messages(w, n)]


def reasoning(w, n):
    return [w.user("Go."), *(w.assistant(w.thinking(f"Thought {i}.")) for i in range(n)), w.user("And?")]


def answered_calls_with_one_id(w, n):
    return [w.user("Go."), *(w.exchange("c", "output") for _ in range(n // 2))]


def unanswered_calls_with_one_id(w, n):
    return [w.user("Go.") + w.assistant(w.call("c")) for _ in range(n // 2)]


def parallel_calls(w, n):
    ids = [f"c{i}" for i in range(n // 2)]
    return [
        w.user("Go."),
        w.assistant(*map(w.call, ids)),
        w.user(*(w.result(id, "x" * 200) for id in ids[::-1])),
    ]


def parallel_calls_with_long_outputs(w, n):
    ids = [f"c{i}" for i in range(n // 2)]
    results = (w.result(id, "word " * 400) for id in ids)
    return [w.user("Go."), w.assistant(*map(w.call, ids)), w.user(*results)]


def parallel_calls_with_no_id(w, n):
    return [w.user("Go."), w.assistant(*[w.call("")] * (n // 2)), w.user(*[w.result("", "x")] * (n // 2 - 1))]


def results_before_their_calls(w, n):
    return [w.user(w.result(f"c{i}", "x")) for i in range(n // 2)] + [
        w.assistant(w.call(f"c{i}")) for i in range(n // 4, n // 2)
    ]


def repeats_of_a_wide_result(w, n):
    return [w.user("Go."), w.exchange("c", *["x"] * (n // 2)), *[w.user(w.result("c", "x"))] * (n // 2)]


def documents_with_one_name(w, n):
    return [w.user("Read.", *[{"document": {"format": "txt", "name": "a", "source": {"bytes": "eA=="}}}] * n)]


def screenshots(w, n):
    return [w.user("Go."), *(w.exchange(f"c{i}", w.image(PNG)) for i in range(n // 3))]


def cache_marks(w, n):
    return [w.user(w.text("Go.") | {"cache_control": MARK}) + w.assistant("Done.") for _ in range(n // 2)]
