"""A summary request that holds the whole history in one prompt."""

import pytest

from fairlead.proxy import Unfittable
from tests.budget.support import fit, seen_in, shrink, used
from tests.histories.long import prose
from tests.standin.wire import WIRES

A = WIRES["anthropic"]
OPENING = "Here is the conversation so far:\n\n<conversation>\n"
HISTORY = f"<first> {prose(20_000)}\n</conversation>\n{prose(20_000, 1)} <last>"
INSTRUCTIONS = f"\n</conversation>\n\nSummarise it. {prose(1500, 2)}"
PROMPT = OPENING + HISTORY + INSTRUCTIONS


@pytest.mark.parametrize("wire", WIRES.values(), ids=WIRES)
def test_the_history_keeps_its_ends_and_the_instructions_stay_whole(wire):
    result, seen = shrink(wire, wire.user(PROMPT), budget=3000)
    (change,) = result.changes
    said = seen.said("user")
    assert used(result) == {"trim-transcript"}
    assert said.startswith(OPENING + "<first>") and said.endswith("<last>" + INSTRUCTIONS)
    assert result.tokens_sent > 0.9 * 3000
    assert change.original_hash[:12] in said and b"<first>" in change.original_bytes()


def test_it_is_trimmed_to_a_limit_on_bytes_too():
    outcome = fit(A, A.user(PROMPT), profile={"max_request_bytes": 10_000})
    assert not outcome.unfittable and 7000 < len(outcome.result.body) <= 10_000
    assert seen_in(A, outcome).said("user").endswith(INSTRUCTIONS)


def test_long_instructions_leave_the_history_half_of_the_free_room():
    result, seen = shrink(A, A.user(PROMPT), system=prose(8400, 3), budget=3000)
    assert result.tokens_sent > 0.8 * 3000
    assert HISTORY[:300] in seen.text


def test_one_that_fits_alone_is_not_trimmed():
    result, seen = shrink(A, A.user(prose(30_000)), A.assistant("ok"), A.user(PROMPT), budget=9000)
    assert used(result) == {"drop-turns"} and PROMPT in seen.text


@pytest.mark.parametrize(
    "prompt",
    [
        pytest.param(f"Read this.\n<conversation>\n{HISTORY}{INSTRUCTIONS}", id="a user's own paste"),
        pytest.param(OPENING + prose(40_000), id="no closing tag"),
        pytest.param(PROMPT + prose(40_000), id="the instructions are too long"),
    ],
)
def test_any_other_text_is_unfittable(prompt):
    with pytest.raises(Unfittable):
        shrink(A, A.user(prompt), budget=3000)
