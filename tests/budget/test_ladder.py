"""What one cut keeps and what it gives up, seen as the model sees it."""

import json
import re

import pytest

from fairlead.proxy import Unfittable, repair
from tests.budget.support import SHOT, markers, numbers, shrink, size_of, used
from tests.histories.long import prose, step, turns
from tests.standin import check, media, seals
from tests.standin.wire import WIRES

A, C, R, G, B = WIRES.values()


def test_a_request_exactly_at_the_budget_is_untouched(wire):
    history = turns(wire, 8) + wire.user("<last>")
    size = size_of(wire, history)
    assert shrink(wire, history, budget=size)[0].changes == ()
    assert shrink(wire, history, budget=size - 1)[0].changes != ()


def test_outputs_go_first_and_oldest_first(wire):
    result, seen = shrink(
        wire, wire.user("<picture>", wire.image(SHOT)), turns(wire, 20), wire.user("<last>"), budget=10_000
    )
    kept = numbers("output", seen.text)
    assert used(result) == {"clear-outputs"}
    assert 3 <= len(kept) < 20
    assert kept == [f"{n}_0" for n in range(20 - len(kept), 20)]
    assert (len(seen.calls), len(numbers("prompt", seen.text)), seen.images) == (20, 20, [SHOT])
    assert result.tokens_sent > 7000
    assert not result.ladder.lifted


def test_a_cleared_output_keeps_its_id_its_flag_and_its_length():
    failed = A.assistant(A.call("c1")) + A.user(A.result("c1", "e" * 9000, error=True))
    result, _ = shrink(A, A.user("go"), failed, turns(A, 4, chars=10), A.user("<last>"), budget=1000)
    (block,) = json.loads(result.body)["messages"][2]["content"]
    (change,) = result.changes
    assert (block["tool_use_id"], block["is_error"]) == ("c1", True)
    assert "9000" in block["content"][0]["text"]
    assert change.original_hash[:12] in block["content"][0]["text"]
    assert (change.action, change.path) == ("cleared", "messages.2.content.0")
    assert json.loads(change.original_bytes()) == failed[1]["content"][0]
    assert change.bytes_before > 9000 > change.bytes_after > 0


def test_an_output_of_several_blocks_keeps_its_attachments_and_its_last_cache_mark():
    icon, mark = A.image(media.png(size=(8, 8))), {"type": "ephemeral"}
    output = A.exchange("c0", prose(2000), icon, {**A.text(prose(2000)), "cache_control": mark}, "end")
    result = repair(A.request(A.user("go"), output, step(A, 1, 1000)), budget_tokens=1000)
    note, kept = json.loads(result.body)["messages"][2]["content"][0]["content"]
    assert (note["cache_control"], kept) == (mark, icon)


def test_the_model_is_told_what_kind_of_attachment_was_cleared():
    unknown = {"type": "search_result", "source": "a", "title": "A", "content": [A.text(prose(3000))]}
    prompt = A.user("go", A.image(SHOT), A.document(media.pdf()), unknown)
    _, seen = shrink(A, prompt, A.assistant("ok"), A.user("<last>"), budget=500)
    assert re.findall(r"(\w+) cleared", seen.text)[:2] == ["image", "PDF"]
    assert seen.text.count("; ref ") == 3


def test_an_edit_that_saves_nothing_is_not_made(wire):
    tiny = (
        wire.user("<icon>", wire.image(media.png(size=(8, 8))))
        + wire.exchange("c0", "ok")
        + wire.assistant("done")
    )
    pictures = [wire.user(f"<picture {n}>", wire.image(SHOT)) + wire.assistant("seen") for n in range(8)]
    result, seen = shrink(wire, tiny, *pictures, wire.user("<last>"), budget=8000)
    assert used(result) == {"clear-attachments"}
    assert (seen.results, media.size_of(seen.images[0])) == (["ok"], (8, 8))
    assert len(numbers("picture", seen.text)) == 8


def test_attachments_are_cleared_inside_results_too(wire):
    history = [
        wire.user(f"<prompt {n}>")
        + step(wire, n, 10, wire.image(media.png(n, (1400, 1000))))
        + wire.assistant("ok")
        for n in range(8)
    ]
    result, seen = shrink(wire, *history, wire.user("<last>"), budget=8000)
    assert used(result) == {"clear-attachments"}
    assert seen.images == [media.png(n, (1400, 1000)) for n in range(8 - len(seen.images), 8)]
    assert len(seen.images) >= 2
    assert len(numbers("output", seen.text)) == 8


def test_an_image_costs_its_pixels_not_its_bytes(wire):
    noisy = media.image(size=(600, 600), noise=True)
    assert shrink(wire, wire.user("<last>", wire.image(noisy)), budget=1000)[0].changes == ()


def test_long_inputs_keep_every_key(wire):
    written = {"path": "a.py", "edits": [{"old": prose(30_000, 1), "new": prose(3000, 2)}], "mode": 1.5}
    history = (
        wire.user("go")
        + step(wire, "w", 10, input=written)
        + wire.assistant("done")
        + turns(wire, 3, chars=10)
    )
    result, seen = shrink(wire, history, wire.user("<last>"), budget=6000)
    trimmed = json.loads(seen.calls[0].text)
    assert used(result) == {"trim-inputs"}
    assert 7000 < len(seen.calls[0].text) < 8100
    assert trimmed | {"edits": 0} == written | {"edits": 0}
    assert trimmed["edits"][0]["new"] == written["edits"][0]["new"]
    assert trimmed["edits"][0]["old"][:1000] == written["edits"][0]["old"][:1000]
    assert trimmed["edits"][0]["old"][-1000:] == written["edits"][0]["old"][-1000:]


def test_an_unreadable_compaction_goes_before_any_output():
    sealed = {"type": "compaction", "id": "cmp_1", "encrypted_content": "g" * 30_000}
    summary = {"type": "compaction", "summary": "<summary>"}
    result, seen = shrink(A, A.user("go", sealed, summary), turns(A, 4), A.user("<last>"), budget=5000)
    assert used(result) == {"strip-compaction"}
    assert "<summary>" in seen.text


def test_where_the_dialogue_is_too_large_the_oldest_replies_go_and_no_prompt(wire):
    history = wire.user("<standing>"), wire.assistant("ok"), turns(wire, 60, steps=0, reply=2000)
    result, seen = shrink(wire, *history, wire.user("<last>"), budget=8000)
    (marker,) = markers(seen)
    replies = numbers("reply", seen.said("assistant"))
    assert used(result) == {"drop-turns"} and marker.startswith("[fairlead: earlier replies")
    assert replies == [str(n) for n in range(60 - len(replies), 60)] and len(replies) > 5
    assert numbers("prompt", seen.text.replace(marker, "")) == [str(n) for n in range(60)]
    assert seen.of("text", "user")[0].text == "<standing>"


def test_standing_instructions_move_into_the_digest_if_they_take_a_quarter_of_the_budget():
    history = (
        A.user(f"{prose(10_000)} <standing>")
        + A.assistant("ok")
        + turns(A, 30, chars=10, reply=2000)
        + A.user("<last>")
    )
    assert "<standing>" not in "".join(markers(shrink(A, history, budget=10_000)[1]))
    assert "<standing>" in "".join(markers(shrink(A, history, budget=6000)[1]))


@pytest.mark.parametrize("wire", [A, C, R], ids=repr)
def test_system_messages_outlive_their_turns(wire):
    history = [
        wire.user(f"<prompt {n}>") + wire.message("system", f"<rule {n}>") + wire.assistant(prose(2000, n))
        for n in range(20)
    ]
    result, seen = shrink(wire, *history, wire.user("<last>"), budget=4000)
    assert numbers("rule", seen.said("system")) == [str(n) for n in range(20)]
    assert {change.rule for change in result.changes} == {"drop-turns"}


def test_endless_reminders_do_not_crowd_out_the_conversation():
    history = [
        A.user(f"<prompt {n}>")
        + A.message("system", f"<rule {n}> {prose(400, n)}")
        + A.assistant(f"<reply {n}> {prose(400)}")
        for n in range(200)
    ]
    _, seen = shrink(A, *history, A.user("<last>"), budget=4000)
    assert numbers("rule", seen.said("system"))[-10:] == [str(n) for n in range(190, 200)]
    assert len(numbers("reply", seen.text)) >= 2


def test_the_marker_carries_a_summary():
    summary = A.assistant({"type": "compaction", "content": "<summary>"}, "ok")
    _, seen = shrink(
        A, A.user("go"), summary, turns(A, 20, chars=10, reply=2000), A.user("<last>"), budget=4000
    )
    assert "<summary>" in seen.said("user")


def test_what_precedes_the_providers_own_compaction_costs_nothing():
    summary = A.assistant({"type": "compaction", "content": "<summary>"}, "ok")
    body = A.request(turns(A, 20), A.user("go"), summary, A.user("<last>"))
    assert repair(body, budget_tokens=2000).changes == ()


@pytest.mark.parametrize(("count", "spared"), [(2, 1), (3, 1), (4, 3), (6, 3)])
def test_the_last_turns_are_protected(count, spared):
    """The last turn tips it over. Each earlier output is too small to clear, so steps go."""
    older = turns(A, count - spared, steps=60 // (count - spared), chars=10)
    newer = turns(A, spared, steps=2, chars=3000 // spared, first=count - spared)[:-1]
    result, seen = shrink(A, older, newer, budget=size_of(A, older, newer) - 100)
    assert not result.ladder.lifted
    kept = numbers("output", seen.text)[-2 * spared :]
    assert kept == [f"{n}_{m}" for n in range(count - spared, count) for m in (0, 1)]


def test_protection_is_lifted_rather_than_drop_turns_in_vain(wire):
    result, seen = shrink(
        wire, turns(wire, 5, chars=10), turns(wire, 1, steps=12, chars=4000, first=5)[:-1], budget=8000
    )
    assert result.ladder.lifted
    assert used(result) == {"clear-outputs"}
    assert numbers("reply", seen.text) == list("01234")
    assert numbers("output", seen.text)[-3:] == ["5_9", "5_10", "5_11"]


def test_a_lift_uses_only_the_rungs_that_it_needs():
    """Clearing the outputs would not be enough, and once the pictures are cleared it is not needed."""
    pictures = (
        A.user("<pictures>", *[A.image(SHOT)] * 4)
        + step(A, "1_0", 400)
        + step(A, "1_1", 400)
        + step(A, "1_2", 8000)
    )
    result, seen = shrink(A, turns(A, 1, chars=10), pictures, budget=7000)
    assert (result.ladder.lifted, used(result)) == (True, {"clear-attachments"})
    assert numbers("output", seen.text) == ["0_0", "1_0", "1_1", "1_2"]
    assert len(seen.images) == 2


def test_one_prompt_and_two_thousand_calls(wire):
    result, seen = shrink(wire, turns(wire, 1, steps=2000, chars=300)[:-1], budget=20_000)
    kept = [int(call.id.rpartition("_")[2]) for call in seen.calls]
    assert kept == list(range(2000 - len(kept), 2000))
    assert len(kept) > 150
    assert "<prompt 0>" in seen.text
    assert "<end 0_1999>" in seen.text
    assert not result.ladder.lifted


def test_words_beside_a_result_outlast_the_other_steps():
    interrupted = A.assistant(A.call("c0")) + A.user(A.result("c0", "stopped"), "<do this instead>")
    _, seen = shrink(A, A.user("go"), interrupted, *(step(A, n, 10) for n in range(300)), budget=3000)
    assert "<do this instead>" in seen.said("user")
    assert seen.calls[0].id == "c0"


def test_an_output_larger_than_the_budget_keeps_its_ends(wire):
    result, seen = shrink(
        wire, turns(wire, 4, chars=200), wire.user("<last>"), step(wire, 9, 400_000), budget=10_000
    )
    assert used(result) == {"trim-outputs"}
    assert seen.results[-1].startswith("<output 9>")
    assert seen.results[-1].endswith("<end 9>")
    assert numbers("reply", seen.text) == list("0123")
    assert result.tokens_sent > 7000


def test_of_several_newest_outputs_the_longest_are_trimmed():
    sizes = {"a": 100_000, "b": 2000, "c": 60_000}
    results = A.user(*(A.result(id, f"<{id}>{prose(size, id)}</{id}>") for id, size in sizes.items()))
    _, seen = shrink(A, A.user("go"), A.assistant(*map(A.call, sizes)), results, budget=8000)
    first, second, third = seen.results
    assert second == f"<b>{prose(2000, 'b')}</b>"
    assert abs(len(first) - len(third)) < 10
    assert (first[:3], third[-4:]) == ("<a>", "</c>")


def test_a_newest_output_that_fits_the_budget_stays_whole():
    result, seen = shrink(A, turns(A, 4), A.user("<last>"), step(A, 9, 35_000), budget=10_000)
    assert result.tokens_sent > 8000
    assert seen.results[-1] == f"<output 9> {prose(35_000, 9)} <end 9>"


def test_everything_gives_way_to_the_newest_prompts_text(wire):
    prompt = prose(20_000)
    budget = size_of(wire, wire.user(prompt))
    history = turns(wire, 3) + wire.user(prompt)
    assert shrink(wire, history, budget=budget)[1].said("user") == prompt
    with pytest.raises(Unfittable) as raised:
        shrink(wire, history, budget=budget - 1)
    assert (raised.value.needed, raised.value.limit, raised.value.unit) == (budget, budget - 1, "tokens")
    assert (
        prompt
        in shrink(
            wire,
            turns(wire, 3),
            wire.user(prompt, wire.image(SHOT)),
            wire.assistant(prose(9000)),
            budget=budget + 100,
        )[1].text
    )


def test_a_prompt_that_could_never_fit_does_not_doom_the_next():
    _, seen = shrink(A, turns(A, 3), A.user(prose(100_000)), A.user("<last>"), budget=5000)
    assert seen.text.endswith("<last>")


def test_results_of_stored_calls_are_never_dropped():
    tail = R.user(R.result("stored", prose(40_000))) + turns(R, 10, chars=10, reply=2000) + R.user("<last>")
    result = repair(R.request(tail, previous_response_id="resp_1"), budget_tokens=3000)
    assert json.loads(result.body)["input"][0]["call_id"] == "stored"


def test_the_recorded_conversation():
    """1,100 entries, a foreign screenshot two turns back, and a new one with the last prompt."""

    def screenshot(seed, base64_length):
        return media.image(size=(400, (base64_length * 3 // 4 - 600) // 1201), seed=seed, noise=True)

    foreign = {
        "type": "file",
        "mime": "image/png",
        "url": media.data_url(screenshot(1, 713_997)),
        "id": "prt_1",
    }
    newest = screenshot(2, 549_526)
    old = turns(A, 13, steps=40, chars=1950) + turns(A, 1, steps=7, chars=1950, first=13)
    recent = (
        A.user("What is this?", foreign)
        + A.assistant("I cannot see it.")
        + turns(A, 1, steps=6, chars=4000, first=14)
    )
    history = old + recent + A.user("This [Image #1]", A.image(newest))
    assert (len(history), round(len(json.dumps(history)) / 1e6, 1)) == (1099, 2.5)
    result, seen = shrink(A, history, budget=72_000)
    assert result.tokens_sent >= 0.45 * 72_000
    assert (seen.of("text", "user")[-1].text, seen.images[-1]) == ("This [Image #1]", newest)
    assert numbers("end", seen.text)[-6:] == [f"14_{n}" for n in range(6)]
    assert b"prt_1" not in result.body


def test_the_byte_limit_costs_old_images_not_text():
    big = [A.image(media.image(size=(1000, 1000), seed=n % 2, noise=True)) for n in range(7)]
    history = [
        A.user(f"<prompt {n}>", image) + step(A, n, 1000) + A.assistant("ok") for n, image in enumerate(big)
    ]
    result = repair(A.request(*history, A.user("<last>")), provider="bedrock")
    sent = json.loads(result.body)["messages"]
    assert 16_000_000 < len(result.body) <= 25_000_000
    assert (used(result), result.ladder.budget) == ({"clear-attachments"}, None)
    assert sent[-5]["content"][1] == big[-1]
    assert abs(result.ladder.bytes_after - len(result.body)) < 2000


def test_the_count_of_images_costs_the_oldest():
    history = [C.user(f"<prompt {n}>", C.image(media.png(n))) + C.assistant("ok") for n in range(70)]
    seen = check("chat", repair(C.request(*history, C.user("<last>")), provider="azure").body)
    assert 40 <= len(seen.images) <= 50
    assert seen.images == [media.png(n) for n in range(70 - len(seen.images), 70)]


def test_lossless_mode_never_shrinks_and_report_mode_only_says_so():
    body = json.dumps(A.request(turns(A, 10), A.user("<last>"))).encode()
    assert repair(body, budget_tokens=2000, mode="lossless").changes == ()
    reported = repair(body, budget_tokens=2000, mode="report")
    assert reported.body is body
    assert reported.ladder == repair(body, budget_tokens=2000).ladder
    assert repair(body, budget_tokens=5, mode="report").body is body


def test_the_targets_own_compaction_is_not_stripped():
    sealed = {"type": "compaction", "encrypted_content": seals.encrypt_item() + "A" * 3000}
    body = R.request(R.user("go"), [sealed], turns(R, 4, chars=1000), R.user("<last>"))
    assert sealed in json.loads(repair(body, budget_tokens=1500).body)["input"]


def test_a_first_prompt_before_the_providers_own_compaction_costs_nothing():
    body = A.request(A.user(prose(9000)), A.assistant({"type": "compaction", "content": "<summary>"}))
    assert repair(body, budget_tokens=500).changes == ()


def test_empty_messages_are_no_obstacle():
    history = turns(R, 2), R.user(), R.assistant(), R.user("<last>")
    assert used(shrink(R, *history, budget=700)[0]) == {"clear-outputs"}
