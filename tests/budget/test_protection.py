"""The last turns, the newest exchange, and the order in which they give way."""

import pytest

from tests.budget.support import SHOT, chat, markers, numbers, shrink, size_of, used, work
from tests.histories.long import prose, step
from tests.standin.wire import WIRES

A, C, R, G, B = WIRES.values()
PROMPT = prose(4000, "prompt")


@pytest.mark.parametrize(
    ("history", "lifted"),
    [
        pytest.param([chat(A, 8), A.user("<last>")], False, id="older turns go"),
        pytest.param(
            [chat(A, 2, 10), chat(A, 2, 1600, first=2), A.user("<last>")], True, id="the third last goes"
        ),
        pytest.param([chat(A, 1, 10), A.user("<last>"), *work(A, 7)], True, id="steps of the last go"),
        pytest.param(
            [chat(A, 1, 10), A.user("<last>"), step(A, 0, 5000)], True, id="the newest output is cut"
        ),
        pytest.param([A.user("<last>"), step(A, 0, 5000)], False, id="a single turn has no protection"),
        pytest.param(
            [chat(A, 1, 3000), A.user("<last>"), A.assistant(prose(4000))], True, id="the newest reply goes"
        ),
        pytest.param([chat(A, 1, 3000), A.user(prose(2900))], False, id="all but a long prompt goes"),
    ],
)
def test_lifted_says_whether_protected_turns_lost_something(history, lifted):
    assert shrink(A, *history, budget=700)[0].ladder.lifted is lifted


def test_lifted_stays_set_while_that_cut_is_part_of_what_is_sent():
    history = (
        chat(A, 1, 10),
        A.user("go"),
        step(A, 0, 5000),
        A.assistant("ok"),
        chat(A, 12, 200),
        A.user("<last>"),
    )
    assert shrink(A, *history, budget=700)[0].ladder.lifted


def test_a_lift_drops_only_the_steps_that_clearing_cannot_save():
    last = A.user("<last>"), step(A, 7, 3600), step(A, 8, 4000)
    result, seen = shrink(A, A.user("go"), *work(A, 8), A.assistant("<reply 1>"), *last, budget=2000)
    assert used(result) == {"drop-steps", "clear-outputs"} and "<step 7>" in seen.text
    assert (numbers("reply", seen.text), numbers("output", seen.text)) == (["1"], ["8"])


def test_a_lift_prefers_the_cheaper_of_two_rungs_that_would_each_suffice():
    last = A.user("<last>", A.image(SHOT)), step(A, "a", 6000), step(A, "b", 2000)
    result, seen = shrink(A, chat(A, 1, 10), *last, budget=3200)
    assert (used(result), seen.images) == ({"clear-outputs"}, [SHOT])


def test_a_newest_image_stays_if_trimming_the_output_beside_it_is_enough():
    result, seen = shrink(A, A.user("go"), step(A, 0, 9000, A.image(SHOT)), budget=2500)
    assert (used(result), seen.images) == ({"trim-outputs"}, [SHOT])


def test_a_newest_image_that_cannot_fit_goes_and_the_rest_stays():
    result, seen = shrink(A, chat(A, 2), A.user("go"), step(A, 0, 1000, A.image(SHOT)), budget=1400)
    assert used(result) == {"clear-attachments"}
    assert (numbers("reply", seen.text), numbers("end", seen.text)) == (["0", "1"], ["0"])


def test_a_newest_output_that_is_trimmed_shares_the_room_with_the_history():
    _, seen = shrink(A, chat(A, 12), A.user("go"), step(A, 0, 20_000), budget=1500)
    assert 1500 / 5 < len(seen.results[0]) / 4 < 1500 / 2
    assert len(numbers("reply", seen.text)) >= 3


@pytest.mark.parametrize(
    "before",
    [
        pytest.param([C.user(prose(2000))], id="its prompt"),
        pytest.param([C.user("go"), C.message("system", prose(2000))], id="a system message"),
        pytest.param([C.user(prose(1000)), C.assistant("ok"), C.user(prose(1000, 1))], id="standing text"),
    ],
)
def test_a_newest_output_is_trimmed_to_fit_beside_what_must_stay(before):
    result, seen = shrink(C, *before, step(C, 0, 3500), budget=1100)
    assert used(result) == {"trim-outputs"}
    assert numbers("output", seen.text) == numbers("end", seen.text) == ["0"]


def test_a_trimmed_output_can_be_recalled_by_the_ref_in_its_middle():
    result, seen = shrink(A, A.user("go"), step(A, 0, 9000), budget=700)
    (change,) = result.changes
    assert (change.action, change.path, change.replacement) == (
        "trimmed",
        "messages.2.content.0",
        seen.results[0],
    )
    assert change.original_hash[:12] in seen.results[0]
    assert prose(9000).encode() in change.original_bytes()


def test_an_output_whose_ends_are_denser_than_its_middle_is_still_only_trimmed():
    dense = "港口已经很安静了" * 200
    result, seen = shrink(A, A.user("go"), A.exchange("c0", dense + prose(20_000) + dense), budget=1500)
    assert used(result) == {"trim-outputs"}
    assert 0.7 * 1500 < result.tokens_sent <= 0.8 * 1500
    assert seen.results[0].startswith(dense[:100])


def test_as_the_room_beside_the_prompt_shrinks_things_go_in_order():
    history = (
        C.user("<standing> " + prose(200)),
        C.assistant("ok"),
        C.user("<listed>"),
        C.message("system", "<rule> " + prose(200)),
        C.assistant(prose(400)),
        chat(C, 1, 3000),
        C.user(PROMPT),
    )
    order = ["<listed>", "<standing>", "<rule>", "[fairlead: earlier"]
    stages, least = [], size_of(C, C.user(PROMPT))
    for room in range(0, 420, 20):
        text = shrink(C, *history, budget=least + room)[1].text
        assert text.endswith(PROMPT)
        stages.append([each for each in order if each in text])
    assert stages == sorted(stages, key=len)
    assert {tuple(stage) for stage in stages} == {tuple(order[count:]) for count in range(5)}


def test_a_marker_gives_up_its_list_before_the_newest_reply_goes():
    past = (
        A.user("a"),
        A.assistant("ok"),
        *(A.user(prose(200, n)) + A.assistant(prose(3000)) for n in range(3)),
    )
    newest = A.user(PROMPT), A.assistant("<newest>")
    _, seen = shrink(A, *past, *newest, budget=size_of(A, *newest) + 60)
    assert "<newest>" in seen.text
    assert [len(marker.splitlines()) for marker in markers(seen)] == [1]


def test_losing_only_the_marker_is_no_loss_of_protection():
    result, seen = shrink(A, chat(A, 2), A.user(PROMPT), budget=size_of(A, A.user(PROMPT)))
    assert (seen.said("user"), result.ladder.lifted) == (PROMPT, False)


def test_a_step_in_which_the_user_spoke_goes_before_the_newest_exchange():
    spoken = A.assistant(prose(3200), A.call("s")) + A.user(A.result("s", "stopped"), "<said>")
    _, seen = shrink(A, A.user("go"), spoken, step(A, 0, 1000), budget=700)
    assert ([call.id for call in seen.calls], numbers("end", seen.text)) == (["call_0"], ["0"])


def test_outputs_too_short_to_trim_do_not_save_an_image_that_cannot_fit():
    ids = [f"c{n}" for n in range(10)]
    results = A.user(*(A.result(id, prose(230, id)) for id in ids), A.image(SHOT))
    history = A.user("go"), A.assistant(*map(A.call, ids)), results
    result, _ = shrink(A, *history, budget=size_of(A, *history) - 100)
    assert used(result) == {"clear-attachments"}
