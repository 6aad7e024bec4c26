"""Refusals that no rule foresaw: how narrow the lesson is, and what is never touched."""

import json

import pytest

from fairlead.proxy.lessons.book import Lesson, Scope
from fairlead.proxy.policy import Policy
from fairlead.proxy.recovery.refusal import RequestText
from tests.histories.long import turns
from tests.sanitizers.support import MARK
from tests.standin import Refusal, media, seals
from tests.standin.wire import WIRES

A, C, R, G, B = WIRES.values()
ONE, TWO, THREE = (media.png(seed) for seed in (1, 2, 3))
HOLOGRAM = {"type": "hologram", "scene": "x"}


def refusing(test, *args, **details):
    return lambda body, seen: Refusal(*args, **details) if test(seen) else None


def rich(wire, opening="look"):
    return (
        wire.user(opening, wire.image(ONE))
        + wire.assistant(wire.thinking("hm"), "seen")
        + wire.user("<last>")
    )


async def test_a_refused_type_is_remembered_for_continuations_alone(line):
    opening = A.user("a") + A.assistant("b")
    assert (await line.send(A, opening, A.user("c", HOLOGRAM))).refusals == 1
    more = A.assistant("d") + A.user({**HOLOGRAM, "scene": "y", "text": "<words>"})
    later = await line.send(A, opening, A.user({**A.text("c"), "cache_control": MARK}, HOLOGRAM), more)
    assert (later.refusals, "<words>" in later.seen.text) == (0, True)
    line.set(novel=frozenset({"hologram"}))
    assert (await line.send(A, opening, A.user("twin", HOLOGRAM))).record.changes == ()


async def test_lessons_of_the_last_release_edit_nothing_unasked(line):
    scope = Scope("default", C.model, "ann")
    line.lessons.keep([Lesson(scope, "limit", "images", "0"), Lesson(scope, "rule", "nine-character-ids")])
    history = C.user("look", C.image(ONE)) + C.exchange("call_1", "ok")
    assert (await line.send(C, history)).record.changes == ()
    line.set(veto=lambda body, _: Refusal("nein") if "call_1" in str(body) else None)
    exchange = await line.send(C, history)
    assert (exchange.seen.images, len(exchange.sent)) == ([ONE], 4)


async def test_one_refused_image_costs_that_image_in_that_conversation(line):
    line.set(
        veto=refusing(lambda seen: TWO in seen.images, "messages.0.content.2.image: a rule from next year")
    )
    history = A.user("look", A.image(ONE), A.image(TWO), A.image(THREE))
    assert (await line.send(A, history)).seen.images == [ONE, THREE]
    line.set(veto=None)
    assert (await line.send(A, history, A.assistant("ok"), A.user("more"))).seen.images == [ONE, THREE]
    assert (await line.send(A, A.user("another", A.image(TWO)))).seen.images == [TWO]


@pytest.mark.parametrize(
    ("path", "lost"),
    [
        ("messages.1.content.0", "<said>"),
        ("messages.1.content.1.tool_use.input", "<input>"),
        ("messages.2.content.0", "<output>"),
    ],
)
async def test_a_refused_reply_input_or_output_gives_way_to_a_placeholder(line, path, lost):
    line.set(
        veto=refusing(
            lambda seen: any(lost in piece.text for piece in seen.pieces), f"{path}: a rule from next year"
        )
    )
    step = A.assistant("<said>", A.call("c1", input={"a": "<input>"})) + A.user(A.result("c1", "<output>"))
    exchange = await line.send(A, A.user("<ask>"), step)
    assert {
        word for word in ("<ask>", "<said>", "<input>", "<output>") if word.encode() not in exchange.sent[-1]
    } == {lost}
    assert (exchange.refusals, len(exchange.seen.results)) == (2, 1)


async def test_a_path_is_one_into_the_request_as_it_was_sent(line):
    line.set(veto=refusing(lambda seen: TWO in seen.images, "Invalid.", param="messages[3].content[1]"))
    exchange = await line.send(C, C.user("look", C.image(ONE)), C.exchange("c1", "shot", C.image(TWO)))
    assert exchange.seen.images == [ONE]
    assert "messages.2.content.1" in {
        change.path for change in exchange.record.changes if change.rule == "refused-block"
    }


async def test_anthropics_paths_may_count_merged_messages(line):
    line.set(veto=refusing(lambda seen: TWO in seen.images, "messages.2.content.1: a rule from next year"))
    history = A.user("a") + A.user("b") + A.assistant("c") + A.user(A.image(ONE)) + A.user(A.image(TWO))
    assert (await line.send(A, history)).seen.images == [ONE]


@pytest.mark.parametrize(
    ("bad", "left"),
    [(THREE, [ONE, TWO]), (TWO, [ONE, THREE]), (ONE, [TWO, THREE])],
    ids=["newest", "middle", "oldest"],
)
async def test_an_image_that_is_not_named_is_looked_for_newest_first(line, bad, left):
    line.set(veto=refusing(lambda seen: bad in seen.images, "Could not process image"))
    assert (
        await line.send(A, A.user("look", A.image(ONE), A.image(TWO), A.image(THREE)))
    ).seen.images == left
    assert (await line.send(A, A.user("another", A.image(media.png(9))))).record.changes == ()


@pytest.mark.parametrize("words", ["Could not process image", "nein"])
@pytest.mark.parametrize("bad", [[0], [7], [18], [3, 11]], ids=str)
async def test_bad_images_among_many_are_found_by_halving(line, bad, words):
    images = [media.png(seed) for seed in range(1, 20)]
    line.set(veto=refusing(lambda seen: any(images[each] in seen.images for each in bad), words))
    history = A.user("look", *map(A.image, images))
    exchange = await line.send(A, history)
    lost = [index for index, image in enumerate(images) if image not in exchange.seen.images]
    assert (lost, len(exchange.sent) <= 13 * len(bad)) == (bad, True)
    assert (await line.send(A, history)).sent == exchange.sent[-1:]


async def test_a_limit_on_images_is_found_and_holds_for_those_to_come(line):
    line.set(veto=refusing(lambda seen: len(seen.images) > 5, "nein"))
    history = C.user("look", *(C.image(media.png(seed)) for seed in range(10, 18)))
    assert (await line.send(C, history)).seen.images[-3:] == [media.png(seed) for seed in (15, 16, 17)]
    later = await line.send(C, history, C.assistant("ok"), C.user("and", C.image(ONE), C.image(TWO)))
    assert (later.refusals, later.seen.images[-2:]) == (1, [ONE, TWO])


@pytest.mark.parametrize(
    "error",
    [
        Refusal("Timeout while downloading https://example.com/a.png"),
        Refusal("", 413),
        Refusal("nein"),
        Refusal("", 500),
    ],
    ids=lambda error: f"{error.status} {error.message[:10]}",
)
async def test_a_refusal_that_passes_costs_nothing(line, error):
    errors, line.known = [error], False
    line.set(veto=lambda *_: errors.pop() if errors else None)
    link = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
    history = rich(A) + turns(A, 3) + A.user("and", link)
    exchange = await line.send(A, history)
    assert (exchange.record.changes, exchange.sent[1:]) == ((), exchange.sent[:1])
    assert (await line.send(A, history)).record.changes == ()


@pytest.mark.parametrize(("status", "code"), [(401, None), (400, "invalid_prompt"), (404, None)])
async def test_sealed_items_are_tried_under_any_status(line, status, code):
    line.set(veto=refusing(lambda seen: seen.reasoning, "不属于此连接", status, code=code))
    assert (await line.send(R, rich(R))).seen.images == [ONE]


@pytest.mark.parametrize("path", ["messages.0.content.0.text", "messages.0.content.0"])
async def test_a_users_text_is_never_removed(line, path):
    line.set(veto=lambda *_: Refusal(f"{path}: a rule from next year"))
    exchange = await line.send(A, rich(A))
    codes = [None, *(attempt.refusal for attempt in exchange.record.attempts[:-1])]
    assert all(b'"look"' in body for body, code in zip(exchange.sent, codes, strict=True) if code != "ping")


@pytest.mark.parametrize(
    "error",
    [
        Refusal("<!DOCTYPE html><body>image too large, developer</body>", 500),
        Refusal("Incorrect API key provided.", 400),
        Refusal("prompt is too long", 429),
        Refusal("temperature: Extra inputs are not permitted"),
        Refusal("max_tokens: 100 > 64, which is the maximum allowed number of output tokens"),
        Refusal("Unsupported value: 'top_p' does not support 0.5 with this model.", param="top_p"),
        Refusal("messages.0.content.1: the image was flagged by our content policy"),
        Refusal("Your input image may contain content that is not allowed by our safety system."),
        Refusal("Your credit balance is too low to process this image."),
        Refusal("model: claude-vision-image was not found", 404),
        Refusal("Invalid API key for image input", 401),
        Refusal("Rate limit reached for input images per minute.", 429),
        Refusal("Overloaded", 529),
        Refusal("Internal server error", 500),
        Refusal("", 503),
    ],
    ids=lambda error: f"{error.status} {error.message[:40]}",
)
async def test_any_other_error_is_not_retried(line, error):
    line.set(veto=lambda *_: error)
    exchange = await line.send(A, rich(A))
    assert (len(exchange.sent), exchange.record.attempts[0].refusal) == (1, None)


VAGUE = [
    "Request contains an invalid argument.",
    "Bad Request",
    "",
    "Something is wrong with this request.",
    "nope (ref 4f2a)",
]


@pytest.mark.parametrize("words", VAGUE)
@pytest.mark.parametrize(
    ("dislikes", "reasoning", "images", "refusals"),
    [
        (lambda seen: seen.reasoning, [], [ONE], 4),
        (lambda seen: seen.images, ["hm"], [], 5),
        (lambda seen: seen.images or seen.reasoning, [], [], 7),
    ],
)
async def test_a_400_that_names_nothing_keeps_only_the_guess_that_worked(
    line, words, dislikes, reasoning, images, refusals
):
    line.set(veto=refusing(dislikes, words))
    exchange = await line.send(A, rich(A))
    assert (exchange.seen.reasoning, exchange.seen.images, exchange.refusals) == (reasoning, images, refusals)
    assert (await line.send(A, rich(A))).sent == exchange.sent[-1:]
    line.set(veto=None)
    assert (await line.send(A, rich(A, "another conversation"))).record.changes == ()


async def test_guesses_that_all_fail_leave_no_trace(line, wire):
    line.set(veto=lambda *_: Refusal("Bad Request"))
    assert 4 <= len((await line.send(wire, rich(wire))).sent) <= 8
    assert len((await line.send(wire, wire.user("only text"))).sent) <= 4
    line.set(veto=None)
    assert (await line.send(wire, rich(wire))).record.changes == ()


async def test_reasoning_made_after_a_refusal_stays(line):
    history = A.user("go") + A.assistant(A.thinking("foreign", "Zm9yZWlnbg=="), "a") + A.user("on")
    await line.send(A, history)
    later = await line.send(A, history, A.assistant(A.thinking("own"), "b"), A.user("<last>"))
    assert (later.refusals, later.seen.reasoning) == (0, ["own"])


async def test_thinking_that_the_agent_voided_goes_and_later_thinking_stays(line):
    line.set(bound_thinking=True)
    seen = (await line.send(A, A.user("go"), system="old")).seen
    history = A.user("go") + A.assistant(A.thinking("a", seals.sign_thinking("a", seen)), "a") + A.user("on")
    seen = (await line.send(A, history, system="new")).seen
    history += A.assistant(A.thinking("b", seals.sign_thinking("b", seen)), "b") + A.user("<last>")
    later = await line.send(A, history, system="new")
    assert (seen.reasoning, later.refusals, later.seen.reasoning) == ([], 0, ["b"])


async def test_lossless_mode_learns_only_what_loses_nothing(line):
    line.policy = Policy(mode="lossless")
    assert (await line.send(A, A.user("a", HOLOGRAM))).seen is None
    line.set(server="mistral")
    assert (await line.send(C, C.user("a"), C.exchange("call_1", "ok"))).seen


async def test_a_rule_that_is_off_stays_off(line):
    line.policy = Policy(rules_off=frozenset({"no-prefill"}))
    line.set(prefill=False)
    assert len((await line.send(A, A.user("a"), A.assistant("Half"))).sent) == 1


@pytest.mark.parametrize(
    ("said", "kept"),
    [
        ("messages.0.content.1: cannot read <private>", "messages.0.content.1: cannot read"),
        ("Invalid value: 'private'. Supported values are: 'text' and 'image'.", "'text' and 'image'"),
        ("failed near my private plan for the launch, sorry", "failed near"),
        ('Base64 decoding failed for "private words\\nand more', "Base64 decoding failed"),
        ("Incorrect API key provided: privatekey. Or sk-priv***ate.", "Incorrect API key provided"),
        ("无法解析 私密计划内容 这一段", "无法解析"),
    ],
)
def test_the_providers_message_is_kept_less_content_and_credentials(said, kept):
    body = json.dumps(A.request(A.user("<private>", "my private plan for the launch", "私密计划内容")))
    for padding in ("", " " * 3_000_000):
        message = RequestText((body + padding).encode()).loggable(said, ["privatekey"])
        assert "priv" not in message and "私密" not in message
        assert kept in message or padding


async def test_a_refused_item_keeps_its_words(line):
    sealed = {"type": "encrypted_content", "encrypted_content": "two tests fail"}
    line.set(
        novel=frozenset({"note"}), veto=lambda body, _: Refusal("nein") if "'note'" in str(body) else None
    )
    exchange = await line.send(R, R.user("go"), {"type": "note", "content": [sealed]}, R.user("on"))
    assert "two tests fail" in exchange.seen.text


async def test_a_gemini_that_refuses_a_reply_in_chunks_gets_it_joined(line):
    error = Refusal("Please ensure that function call turn comes immediately after a user turn.")
    line.set(veto=lambda body, _: error if len(body["contents"]) > 3 else None)
    exchange = await line.send(G, G.user("go"), G.assistant("Let me see."), G.exchange("c1", "kept"))
    assert (exchange.refusals, exchange.seen.said("assistant")) == (1, "Let me see.")


async def test_what_a_provider_sometimes_takes_is_sent_as_it_is_first(line):
    history = A.user("go"), A.exchange("c1", "one"), A.exchange("c1", "two")
    exchange = await line.send(A, *history)
    assert json.loads(exchange.sent[0]) == json.loads(json.dumps(A.request(*history)))
    assert exchange.seen.results == ["one", "two"]
