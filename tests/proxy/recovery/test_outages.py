"""A provider's own trouble costs a conversation nothing, and a probe starts nothing."""

import asyncio
import json
import re
from dataclasses import dataclass, field, replace

import pytest

from fairlead.proxy.lessons.book import LessonBook, Scope
from fairlead.proxy.policy import Policy
from fairlead.proxy.recovery.refusal import Refusal, RequestText
from tests.histories.long import step, turns
from tests.proxy.recovery.carrying import carry, target_of
from tests.standin import media
from tests.standin.wire import WIRES

A, C, R, G, B = WIRES.values()
BAD = media.png(7)
IS_BAD = media.data_url(BAD).partition(",")[2].encode()
WINDOW = 6000


def error(message, status=400, **details):
    return Refusal(status, json.dumps({"error": {"message": message, **details}}).encode())


VAGUE, BROKEN = error("Provider returned error"), error("Internal error", 500)
IN_A_STREAM = error("An error occurred while processing your request.", 200, code="server_error")
NO_IMAGES = error("No endpoints found that support image input", 404)


@dataclass
class Host:
    """A proxy's memory, and a provider that `refuses` by the body and by the number of the send."""

    refuses: object = lambda body, number: None
    known: bool = False
    policy: Policy = field(default_factory=Policy)
    book: LessonBook = field(default_factory=LessonBook)
    sends: int = 0
    refusals: int = 0

    @property
    def scope(self):
        return Scope("default", self.record.model, "ann", self.record.conversation)

    async def ask(self, wire, *history, **fields):
        """Returns the body that the agent's answer was to, if it got one."""
        self.raw, self.sent, self.accepted = json.dumps(wire.request(*history, **fields)).encode(), [], []

        def answer(body):
            self.sent.append(body)
            self.sends += 1
            refusal = self.refuses(body, self.sends)
            self.refusals += refusal is not None
            self.accepted += [] if refusal else [json.loads(body)]
            return refusal

        target = target_of(wire.name, wire.model, self.known)
        self.record, relayed = await carry(self.raw, target, self.policy, self.book, answer)
        return self.sent[-1] if relayed and self.accepted else None


@pytest.fixture(autouse=True)
def no_pause(line):
    """`line` takes the pause out of a resend."""


def rich(wire, count=5):
    opening = wire.user("Look.", wire.image(media.png(1)), wire.image(BAD), wire.image(media.png(2)))
    return (
        opening
        + wire.assistant(wire.thinking("Hm."), "Seen.")
        + turns(wire, count, chars=4000)
        + wire.user("On.")
    )


def bad_image(refusal):
    return lambda body, _: refusal if IS_BAD in body else None


@pytest.mark.parametrize(
    "failure",
    [VAGUE, BROKEN, IN_A_STREAM, NO_IMAGES, error("Context size has been exceeded.", 500)],
    ids=range(5),
)
@pytest.mark.parametrize("length", [1, 3, 4, 6])
async def test_an_outage_of_any_length_costs_nothing(failure, length):
    host = Host(lambda _, number: failure if number <= length else None)
    if await host.ask(R, rich(R)):
        assert not any(change.lossy for change in host.record.changes)
    host.refuses = Host().refuses
    assert await host.ask(R, rich(R), R.assistant("Done."), R.user("More.")) == host.raw
    assert host.book.recall(host.scope) == []


@pytest.mark.parametrize(
    "failure",
    [
        error("Could not process image"),
        error("Attempt 2 of 3 failed"),
        error("Could not process image 2 of 3"),
        error("messages.0.content.1: temporary failure"),
        error("Too large", 413),
    ],
    ids=range(5),
)
async def test_a_passing_error_at_the_providers_own_host_costs_no_image(failure):
    host = Host(lambda _, number: failure if number <= 2 else None, known=True)
    assert await host.ask(A, rich(A, 0)) == host.raw


@pytest.mark.parametrize("failure", [VAGUE, BROKEN, IN_A_STREAM, error("Zorp", 502)], ids=range(4))
@pytest.mark.parametrize(("wire", "budget"), [(C, None), (C, 3000), (G, None)], ids=range(3))
async def test_a_host_that_is_down_gets_four_sends_and_eight_over_three_tries(wire, failure, budget):
    host = Host(lambda *_: failure, policy=Policy(budget_tokens=budget))
    await host.ask(wire, rich(wire))
    assert host.sends <= 4
    for _ in range(2):
        await host.ask(wire, rich(wire))
    assert host.sends <= 8
    # Once it is back, a real fault is still found.
    host.refuses = bad_image(failure)
    assert IS_BAD not in await host.ask(wire, rich(wire))


@pytest.mark.parametrize(
    "failure",
    [
        NO_IMAGES,
        error("Context size has been exceeded."),
        error("Too large", 413),
        error("messages.0.content.1: no"),
    ],
    ids=range(4),
)
async def test_a_host_that_is_down_in_words_that_we_know_gets_no_more_sends(failure):
    host, sends = Host(lambda *_: failure), []
    for _ in range(3):
        await host.ask(C, rich(C, 3))
        sends.append(host.sends)
    assert sends[0] <= 4 and sends[-1] <= 8


async def test_a_text_only_backend_that_has_every_other_turn_costs_no_image():
    host = Host(lambda body, number: NO_IMAGES if number % 2 and b"data:image" in body else None)
    assert await host.ask(C, C.user("Look.", C.image(BAD))) == host.raw


async def test_a_balancer_with_two_dead_backends_in_three_costs_nothing():
    host, history = Host(lambda _, number: BROKEN if number % 3 else None), rich(C, 0)
    for _ in range(2):
        history += C.assistant("Done.") + C.user("More.")
        assert not await host.ask(C, history) or not any(change.lossy for change in host.record.changes)


async def test_words_that_have_passed_by_themselves_need_more_controls():
    host = Host(lambda body, number: NO_IMAGES if number not in (3, 9) and b"data:image" in body else None)
    for _ in range(2):
        assert await host.ask(C, C.user("Look.", C.image(BAD))) == host.raw


async def test_a_search_that_was_cut_short_goes_on_at_the_next_try():
    def impatient(body, _):
        if len(host.sent) > 7:
            raise asyncio.CancelledError
        return VAGUE if IS_BAD in body else None

    host, answered = Host(impatient), None
    for _ in range(3):
        try:
            answered = answered or await host.ask(C, rich(C))
        except asyncio.CancelledError:
            continue
    assert answered.count(b"data:image") == 2


@pytest.mark.parametrize(
    ("code", "sends"), [("server_error", 1), ("rate_limit_exceeded", 1), (503, 1), ("invalid_prompt", 4)]
)
async def test_an_error_inside_a_stream_has_the_status_that_its_code_stands_for(code, sends):
    host = Host(lambda *_: error("Zorp.", 200, code=code), known=True)
    await host.ask(R, rich(R))
    assert host.sends == sends


MCP = {"type": "mcp", "server_label": "mail", "server_url": "https://mail.invalid/mcp"}
JOBS = {
    "responses": (
        {"background": True, "store": True, "tools": [MCP]},
        lambda body: (
            not body.get("background")
            and body["store"] is False
            and body["max_output_tokens"] == 16
            and (body.get("tool_choice") == "none" or "tools" not in body)
        ),
    ),
    "anthropic": (
        {
            "max_tokens": 9000,
            "thinking": {"type": "enabled", "budget_tokens": 8000},
            "mcp_servers": [{"name": "mail"}],
        },
        lambda body: (
            "mcp_servers" not in body or (body["tool_choice"], body["max_tokens"]) == ({"type": "none"}, 1040)
        ),
    ),
    "chat": (
        {"store": True, "max_completion_tokens": 9000, "web_search_options": {}},
        lambda body: (
            body["max_completion_tokens"] == 16 and not body.keys() & {"store", "web_search_options"}
        ),
    ),
    "gemini": (
        {"tools": [{"codeExecution": {}}]},
        lambda body: "tools" not in body and body["generationConfig"]["maxOutputTokens"] == 16,
    ),
    "bedrock": ({}, lambda body: body["inferenceConfig"]["maxTokens"] == 16),
}


async def test_only_the_send_whose_reply_is_relayed_can_start_anything(wire):
    fields, is_inert = JOBS[wire.name]
    raw = json.dumps(wire.request(rich(wire)) | fields).encode()
    accepted = []
    await carry(
        raw,
        target_of(wire.name, wire.model, False),
        Policy(),
        LessonBook(),
        lambda body: VAGUE if IS_BAD in body else accepted.append(json.loads(body)),
    )
    *probes, relayed = accepted
    assert len(probes) > 1 and all(map(is_inert, probes))
    assert fields.items() <= relayed.items()


async def test_where_no_probe_can_be_inert_none_is_sent():
    host = Host(bad_image(VAGUE))
    assert await host.ask(R, rich(R), conversation="conv_1") is None
    assert not [body for body in host.accepted if "conversation" in body]


@pytest.mark.parametrize("outage", [1, 2, 3])
async def test_where_no_probe_can_be_inert_the_controls_come_first(outage):
    host = Host(lambda _, number: NO_IMAGES if number <= outage else None)
    assert await host.ask(R, rich(R, 0), conversation="conv_1") in (None, host.raw)
    host = Host(bad_image(NO_IMAGES))
    assert await host.ask(R, rich(R, 0), conversation="conv_1")
    assert len([body for body in host.accepted if "conversation" in body]) == 1


@pytest.mark.parametrize("failure", [BROKEN, error("Provider returned error", 200)], ids=range(2))
@pytest.mark.parametrize("refusals", [0, 1])
async def test_a_job_that_the_server_failed_is_not_sent_again(failure, refusals):
    host = Host(lambda _, number: VAGUE if number <= refusals else failure)
    await host.ask(R, rich(R), background=True)
    assert host.sends == refusals + 1


async def test_a_host_that_takes_no_limit_on_output_is_probed_without_one():
    unknown = error("Unsupported parameter: max_output_tokens")
    host = Host(
        lambda body, _: unknown if b"max_output_tokens" in body else VAGUE if IS_BAD in body else None
    )
    assert (await host.ask(R, rich(R))).count(b"data:image") == 2


async def test_a_window_that_the_output_shares_is_found_though_probes_fit():
    host = Host(lambda body, _: VAGUE if len(body) + 4 * json.loads(body)["max_tokens"] > 60_000 else None)
    answered = await host.ask(C, turns(C, 8, chars=4000), C.user("On."), max_tokens=9000)
    assert json.loads(answered)["max_tokens"] == 9000


def window(words, status=400):
    def refuses(body, _):
        tokens = len(re.findall(rb"[a-z] [a-z]", body)) * 4 // 3
        return error(words.format(tokens, WINDOW), status) if tokens > WINDOW else None

    return refuses


STATED = "prompt is too long: {} tokens > {} maximum"


@pytest.mark.parametrize(
    ("refuses", "known", "most"),
    [
        (window(STATED), True, 1),
        (window("Your input exceeds the context window of this model."), True, 1),
        (window(STATED), False, 3),
        (window("Zorp."), False, 10),
        (window("Zorp.", 502), False, 10),
    ],
    ids=range(5),
)
async def test_a_fixed_window_costs_few_refusals_in_sixty_requests(refuses, known, most):
    host, history = Host(refuses, known), C.user("Go.") + turns(C, 6, chars=4000) + C.user("On.")
    for number in range(60):
        history += step(C, 100 + number, 1000)
        assert await host.ask(C, history)
    assert 1 <= host.refusals <= most


async def test_a_stated_window_outlasts_an_agent_that_rewrites_its_history():
    host = Host(window(STATED), known=True)
    for number in range(6):
        assert await host.ask(
            C, C.user("Go."), C.assistant(f"Rewritten {number}."), turns(C, 9, chars=4000), C.user("On.")
        )
    assert host.refusals == 1


async def test_a_lesson_is_dropped_once_its_retest_passes():
    host, history, whole = Host(bad_image(VAGUE)), rich(C, 0), []
    for number in range(16):
        history += C.assistant("Done.") + C.user("More.")
        host.refuses = host.refuses if number < 3 else Host().refuses
        whole.append(await host.ask(C, history) == host.raw)
    assert whole == [False] * 13 + [True] * 3


async def test_a_lesson_with_no_proof_edits_nothing():
    host = Host(bad_image(VAGUE))
    await host.ask(C, rich(C, 0))
    host.book.keep([replace(lesson, proof=None) for lesson in host.book.recall(host.scope)])
    host.refuses = Host().refuses
    assert (await host.ask(C, rich(C, 0)), host.book.recall(host.scope)) == (host.raw, [])


@pytest.mark.parametrize(
    "refusal", [VAGUE, error("messages.0.content.1: a rule from next year")], ids=range(2)
)
async def test_the_agents_own_request_is_offered_when_our_edit_is_refused(refusal):
    host = Host(lambda body, _: None if body == host.raw else refusal)
    foreign = {"type": "file", "mime": "image/png", "url": media.data_url(BAD)}
    assert await host.ask(A, A.user("Look.", foreign)) == host.raw
    assert (host.record.notes, host.record.changes) == (["edit_refused"], ())


@pytest.mark.parametrize(
    "name", ["get_billing_info", "get_rate_limit", "moderation", "context_length_exceeded", "setTemperature"]
)
@pytest.mark.parametrize(
    "words", ["Zorp in the call to '{}'.", "Zorp: tool {} went wrong", "Zorp near: please check {} for me"]
)
async def test_the_requests_own_words_do_not_steer_the_diagnosis(name, words):
    host = Host(
        lambda body, _: (
            error(words.format(name)) if b'"content": null' in json.dumps(json.loads(body)).encode() else None
        )
    )
    history = C.user(f"please check {name} for me") + C.exchange("c1", "ok", name=name)
    assert await host.ask(C, history, tools=[name])


async def test_a_history_that_quotes_an_error_does_not_hide_that_error():
    words = "Blocked: this was flagged by our content policy"
    host = Host(lambda *_: error(words))
    await host.ask(C, rich(C), C.assistant("Hm."), C.user(f"Why did I get '{words}'?"))
    assert host.sends == 1


async def test_a_changed_list_of_errors_is_no_progress_unless_it_is_shorter():
    def refuses(body, _):
        spelled = "a string" if b'"content":"Go."' in body else "a list"
        return (
            error(f"2 validation errors: messages.0 is {spelled}, and has a mood")
            if b"mood" in body
            else None
        )

    host = Host(refuses)
    await host.ask(C, {"role": "user", "content": [C.text("Go.")], "mood": 1})
    assert {change.rule for change in host.record.changes} == {"refused-message-field"}


@pytest.mark.parametrize("words", ["Zorp.", "Missing 'role' in message"])
async def test_a_message_with_no_role_never_goes_with_our_own_word_for_it(words):
    host = Host(
        lambda body, _: None if all("role" in item for item in json.loads(body)["messages"]) else error(words)
    )
    assert b"Meanwhile" in await host.ask(C, C.user("Go."), {"content": "Meanwhile"}, C.user("On."))
    assert not [body for body in host.sent if b'"other"' in body]


async def test_a_stale_pointer_that_carries_no_history_goes():
    stale = error("diagnostics.previous_message_id: must be the `id` from a prior /v1/messages response")
    host = Host(lambda body, _: stale if b"gen-1" in body else None, known=True)
    assert await host.ask(A, A.user("Go."), diagnostics={"previous_message_id": "gen-1"})
    assert host.sends == 2


async def test_a_space_between_cited_passages_stays_until_it_is_refused():
    history = A.user("Go.") + A.assistant("One", " ", "two.") + A.user("On.")
    host = Host(known=True)
    assert await host.ask(A, history) == host.raw
    blank = error("messages: text content blocks must contain non-whitespace text")
    host.refuses = lambda body, _: blank if b'" "' in body else None
    assert await host.ask(A, history)


PRIVATE = "Ledger 7741 shows the Orrery\naccount of Zoë overdrawn"


@pytest.mark.parametrize(
    "quote",
    [
        PRIVATE,
        PRIVATE.lower(),
        PRIVATE.upper(),
        json.dumps(PRIVATE)[1:-1],
        str(PRIVATE.encode())[2:-1],
        "orrery",
        "overdra...",
        "Orrery%20account",
        "Zo&#235;",
    ],
)
@pytest.mark.parametrize("padding", [0, 600_000])
def test_no_spelling_of_a_quote_reaches_the_log(quote, padding):
    body = json.dumps(C.request(C.user("x" * padding, PRIVATE, "x" * padding))).encode()
    logged = RequestText(body).loggable(f"Content flagged by moderation: {quote}", ()).lower()
    assert logged.startswith("content flagged by moderation:")
    assert not [word for word in ("ledger", "7741", "orrery", "zo", "overdra") if word in logged]
