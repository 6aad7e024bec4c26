"""One word must neither end a search that would have helped, nor start one that cannot."""

import json

import pytest

from fairlead.proxy.recovery import refusal
from tests.histories.long import turns
from tests.standin import Refusal, media
from tests.standin.wire import WIRES

A, C, R, G, B = WIRES.values()
IMAGES = [media.png(seed) for seed in range(1, 5)]


def history(wire):
    reasoning = [wire.thinking("hm")] if wire in (A, R) else []
    opening = wire.user("Look.", *map(wire.image, IMAGES)) + wire.assistant(*reasoning, "Seen.")
    return opening + wire.user("Go on.") + wire.exchange("call_1", "ok") + wire.user("<last>")


async def refused_if(line, wire, fault, status, words, *earlier, **fields):
    line.known = False
    line.set(veto=lambda body, seen: Refusal(words, status) if fault(body, seen) else None)
    return await line.send(wire, *earlier, history(wire), **fields)


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (400, "Invalid PNG header"),
        (400, "image region out of bounds"),
        (400, "Não foi possível ler o anexo"),
        (400, "Images of this kind are prohibited here"),
        (400, "bad value [type=value_error, input_value='fix the billing rate limit', input_type=str]"),
        (
            400,
            "[{'type': 'value_error', 'loc': (), 'msg': 'no', 'input': [{'text': 'flagged temperature'}]}]",
        ),
        (403, "Bild nicht lesbar"),
        (404, "Kuvaa ei voitu lukea"),
        (502, "upstream said no"),
    ],
)
async def test_a_bad_image_costs_that_image(line, status, words):
    exchange = await refused_if(line, C, lambda _, seen: IMAGES[2] in seen.images, status, words, n=1)
    assert exchange.seen.images == [*IMAGES[:2], IMAGES[3]]


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (400, "Input tokens plus max_tokens exceed what this deployment can hold"),
        (400, "The request exceeds the per-request token quota"),
        (400, "The prompt is too long for your subscription"),
        (400, "输入令牌数超过模型上限"),
        (400, "请求负载过大"),
        (403, "Your plan allows fewer input tokens"),
    ],
)
async def test_a_request_that_is_too_large_is_shrunk(line, status, words):
    exchange = await refused_if(
        line, C, lambda _, seen: seen.tokens > 9000, status, words, turns(C, 12, chars=4000)
    )
    assert exchange.record.ladder and exchange.seen.tokens > 3000


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (401, "Encrypted item was issued to a different API key"),
        (400, "This reasoning item was made by another model version"),
        (502, "upstream said no"),
    ],
)
async def test_reasoning_from_elsewhere_costs_only_the_reasoning(line, status, words):
    exchange = await refused_if(line, R, lambda _, seen: seen.reasoning, status, words)
    assert (exchange.seen.images, exchange.seen.reasoning) == (IMAGES, [])


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (422, "Request body does not match the schema"),
        (400, "Roles are case-sensitive, and some are unbalanced"),
        (404, "keine Route nimmt diese Nachrichten"),
        (501, "nicht implementiert"),
    ],
)
async def test_another_spelling_loses_nothing(line, status, words):
    exchange = await refused_if(line, C, lambda body, _: '"content": null' in json.dumps(body), status, words)
    assert exchange.seen.images == IMAGES and not any(change.lossy for change in exchange.record.changes)


@pytest.mark.parametrize(
    ("status", "words", "sends"),
    [
        (400, "Inhalt verstößt gegen unsere Richtlinien", 1),
        (400, "コンテンツポリシーに違反しています", 1),
        (400, "El contenido infringe la política de uso", 1),
        (400, "Blocked: harmful image", 1),
        (400, "Неверный ключ API", 1),
        (400, "Budget has been exceeded! Current cost: 10.2, Max budget: 10", 1),
        (400, "The model has been decommissioned", 1),
        (400, "max_tokens must be less than the context length", 1),
        (400, "Schema is too complex for compilation.", 1),
        (400, "'n' must be 1", 1),
        (404, "This model version has reached the end of its life. See the documentation.", 1),
        (451, "no", 1),
        (524, "no", 1),
        (401, "Accès refusé", 1),
        (403, "Forbidden", 1),
        (403, "Zugriff verweigert", 4),
        (404, "Modell nicht gefunden", 4),
        (502, "upstream said no", 4),
    ],
)
async def test_a_refusal_of_something_else_stays_cheap(line, status, words, sends):
    exchange = await refused_if(line, C, lambda *_: True, status, words, turns(C, 12, chars=4000), n=1)
    assert (exchange.seen, len(exchange.sent)) == (None, sends)


@pytest.mark.parametrize("words", ["内容过长", "Too long.", "nein"])
def test_a_short_message_is_not_mistaken_for_its_code(wire, words):
    body = Refusal(words, code="a_long_code_of_some_kind", param="messages[0].content").payload(wire.name)
    assert refusal.Refusal(400, json.dumps(body).encode()).message == words


def replies(body):
    return [message for message in body["messages"] if message.get("tool_calls")]


@pytest.mark.parametrize(
    "fault",
    [
        lambda body, _: any("reasoning_content" not in reply for reply in replies(body)),
        lambda body, _: any("content" in reply for reply in replies(body)),
        lambda body, _: '"detail"' in json.dumps(body),
    ],
    ids=["no reasoning", "content beside calls", "detail"],
)
async def test_a_rarer_demand_in_unknown_words_costs_no_content(line, fault):
    image = {"type": "image_url", "image_url": {"url": media.data_url(media.png(9)), "detail": "original"}}
    step = C.assistant(C.call("a"), C.call("b")) + C.user(C.result("a", "one"), C.result("b", "two"))
    earlier = C.user("Both.", image) + step + C.assistant("Done.") + turns(C, 6, chars=4000)

    exchange = await refused_if(line, C, fault, 400, "Pyyntö ei kelpaa", earlier)

    assert (len(exchange.seen.images), exchange.seen.results[:2]) == (5, ["one", "two"])
    assert not exchange.record.ladder


@pytest.mark.parametrize(
    ("words", "fault"),
    [
        ("System role not supported", lambda body, _: body["messages"][0]["role"] == "system"),
        (
            "This model only supports single tool-calls at once!",
            lambda body, _: any(len(reply["tool_calls"]) > 1 for reply in replies(body)),
        ),
    ],
)
async def test_what_a_chat_template_lacks_is_written_another_way(line, words, fault):
    step = C.assistant(C.call("a"), C.call("b")) + C.user(C.result("a", "one"), C.result("b", "two"))
    earlier = C.user("Both.") + step + C.assistant("Done.")

    exchange = await refused_if(line, C, fault, 500, words, earlier, system="Be brief.")

    assert exchange.seen.results[:2] == ["one", "two"] and "Be brief." in exchange.seen.text
    assert not any(change.lossy for change in exchange.record.changes)


async def test_size_is_tried_however_many_smaller_guesses_there_were(line):
    thought = [{"role": "assistant", "content": "Seen.", "reasoning_content": "hm", "mood": "calm"}]
    line.set(novel=frozenset({"hologram", "mood", "reasoning_content"}))
    earlier = C.user("One.") + C.user("Two.", {"type": "hologram"}) + thought + turns(C, 12, chars=4000)
    exchange = await refused_if(line, C, lambda _, seen: seen.tokens > 9000, 400, "Ei kelpaa", earlier)
    assert exchange.seen and exchange.record.ladder


async def test_an_image_that_is_only_too_large_is_scaled_down(line):
    def too_wide(_, seen):
        return any(media.size_of(image)[0] > 2000 for image in seen.images)

    passing, refused = media.png(8, size=(1800, 20)), media.png(9, size=(2600, 20))
    earlier = A.user("Both.", A.image(passing), A.image(refused)) + A.assistant("Seen.")

    first, second, *rest = (await refused_if(line, A, too_wide, 400, "Ei kelpaa", earlier)).seen.images

    assert (first, media.size_of(second)[0], rest) == (passing, 1800, IMAGES)


@pytest.mark.parametrize(
    "words",
    [
        "Failed to fetch image: Connection refused",
        "Error while downloading the file: 401 Unauthorized",
        "Error while downloading the file: 429 Too Many Requests",
        "Bad link: https://files.test/moderation.png?X-Amz-Credential=x",
    ],
)
async def test_what_a_links_host_says_is_not_taken_for_the_providers_words(line, words):
    link = {"type": "image_url", "image_url": {"url": "https://files.test/moderation.png"}}
    earlier = C.user("This.", link) + C.assistant("Seen.")
    exchange = await refused_if(line, C, lambda body, _: "files.test" in str(body), 400, words, earlier)
    assert exchange.seen.images == IMAGES


@pytest.mark.parametrize("param", ["url", "image_url", "model"])
async def test_a_param_outside_the_history_does_not_hide_a_refused_image(line, param):
    error = Refusal("This image cannot be used.", param=param)
    line.set(veto=lambda _, seen: error if IMAGES[0] in seen.images else None)
    assert (await line.send(C, history(C))).seen.images == IMAGES[1:]
