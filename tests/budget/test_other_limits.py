"""Limits on bytes, and on the count of images, pages, documents and messages."""

import json

import pytest

from tests.budget.support import chat, fit, numbers, seen_in, used
from tests.histories.long import prose, step, turns
from tests.standin import media
from tests.standin.wire import WIRES

A, C, R, G, B = WIRES.values()
AUDIO = G.image(b"RIFF\0\0\0\0WAVEfmt ", "audio/wav")
LINKED_PDF = {"type": "document", "source": {"type": "url", "url": "https://example.com/a.pdf"}}


def showing(wire, parts):
    return [
        wire.user(f"<prompt {n}>", part) + step(wire, n, 300) + wire.assistant("ok")
        for n, part in enumerate(parts)
    ]


@pytest.mark.parametrize(
    ("wire", "part", "limit", "each"),
    [
        (A, A.image(media.png()), "max_images", 1),
        (A, A.image(media.png()), "max_media", 1),
        (A, A.document(media.pdf(3)), "max_media", 3),
        (A, LINKED_PDF, "max_media", 1),
        (A, A.document(media.pdf(3)), "max_documents", 1),
        (G, AUDIO, "max_documents", 1),
    ],
)
def test_one_attachment_too_many_costs_the_oldest_and_no_text(wire, part, limit, each):
    history = showing(wire, [part] * 5)
    assert fit(wire, *history, profile={limit: 5 * each}).result.changes == ()
    result = fit(wire, *history, profile={limit: 5 * each - 1}).result
    assert used(result) == {"clear-attachments"}
    assert [change.path.split(".")[1] for change in result.changes] in (["0"], ["0", "4"])
    assert result.ladder.budget is None


@pytest.mark.parametrize(
    ("wire", "part", "limit"),
    [
        (A, A.image(media.png()), "max_documents"),
        (A, A.document(media.pdf()), "max_images"),
        (G, AUDIO, "max_media"),
    ],
)
def test_an_attachment_counts_only_towards_its_own_limits(wire, part, limit):
    assert fit(wire, *showing(wire, [part] * 2), profile={limit: 1}).result.changes == ()


def test_a_count_that_is_exactly_at_its_limit_costs_nothing_when_another_is_over():
    parts = [A.document(media.pdf())] + [A.image(media.png(n)) for n in range(5)]
    seen = seen_in(A, fit(A, *showing(A, parts), profile={"max_documents": 1, "max_images": 4}))
    assert (len(seen.documents), len(seen.images)) == (1, 3)


def test_too_many_messages_cost_whole_messages_and_nothing_else():
    history = turns(A, 10, chars=300) + A.user("<last>")
    assert fit(A, history, profile={"max_messages": 41}).result.changes == ()
    outcome = fit(A, history, profile={"max_messages": 40})
    assert used(outcome.result) <= {"drop-steps", "drop-turns"}
    assert 24 < len(json.loads(outcome.result.body)["messages"]) <= 32


def test_attachments_go_first_for_bytes_and_outputs_go_first_for_tokens():
    history = showing(A, [A.image(media.image(size=(20, 20), seed=n, noise=True)) for n in range(6)])
    history = turns(A, 2, chars=5000, first=10), *history
    whole = fit(A, *history).cost
    bulky = {"max_request_bytes": whole.bytes - 1}
    assert used(fit(A, *history, profile=bulky, low_water=0.9).result) == {"clear-attachments"}
    assert used(fit(A, *history, budget=whole.tokens - 1, low_water=0.9).result) == {"clear-outputs"}


def test_what_is_sent_is_within_the_byte_limit_and_reported_closely(wire):
    outcome = fit(
        wire,
        turns(wire, 12, chars=1000, reply=1000),
        wire.user("<last>"),
        profile={"max_request_bytes": 12_000},
    )
    sent = json.dumps(json.loads(outcome.result.body), separators=(",", ":"))
    assert 7000 < len(outcome.result.body) <= 12_000
    assert len(sent) <= outcome.result.ladder.bytes_after <= 1.1 * len(outcome.result.body)
    assert len(numbers("prompt", seen_in(wire, outcome).text)) == 12


def test_a_newest_output_over_the_byte_limit_keeps_its_ends():
    outcome = fit(A, A.user("go"), step(A, 0, 30_000), profile={"max_request_bytes": 10_000})
    assert used(outcome.result) == {"trim-outputs"}
    assert 7000 < len(outcome.result.body) <= 8000
    assert numbers("output", seen_in(A, outcome).text) == numbers("end", seen_in(A, outcome).text) == ["0"]


@pytest.mark.parametrize("past", [[], chat(A, 2)], ids=["alone", "after other turns"])
def test_a_prompt_over_the_byte_limit_is_unfittable_in_bytes(past):
    prompt = A.user(prose(5000))
    size = fit(A, prompt).cost.bytes
    assert fit(A, past, prompt, profile={"max_request_bytes": size}).unfittable is None
    error = fit(A, past, prompt, profile={"max_request_bytes": size - 1}).unfittable
    assert (error.needed, error.limit, error.unit) == (size, size - 1, "bytes")
    assert f"{size} bytes" in str(error)


def test_what_precedes_a_compaction_still_counts_in_bytes():
    history = turns(A, 6), A.user("go"), A.assistant({"type": "compaction", "content": "<summary>"}, "ok")
    assert fit(A, *history, budget=500).result.changes == ()
    assert len(fit(A, *history, budget=500, profile={"max_request_bytes": 9000}).result.body) <= 9000


def test_the_bytes_that_clearing_saves_include_the_escapes():
    history = A.user("go"), A.exchange("c0", 'a "b"\n' * 400), step(A, 1, 1500)
    result = fit(A, *history, profile={"max_request_bytes": 5000}).result
    assert used(result) == {"clear-outputs"}
    assert result.ladder.bytes_after == pytest.approx(len(result.body), rel=0.1)


def test_the_bytes_that_a_tools_own_json_takes_are_not_overstated():
    def exchange(n):
        rows = {"rows": [{"a": "1", "b": "2"}] * 100}
        return G.assistant(G.call(f"c{n}")) + G.user(
            {"functionResponse": {"id": f"c{n}", "name": "read", "response": rows}}
        )

    outcome = fit(G, G.user("go"), *map(exchange, range(12)), profile={"max_request_bytes": 20_000})
    assert used(outcome.result) == {"clear-outputs"} and len(outcome.result.body) <= outcome.cost.bytes * 1.02
