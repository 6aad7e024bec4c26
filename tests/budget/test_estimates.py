"""What images, PDFs, tools and the system prompt add to an estimate."""

import pytest

from fairlead.proxy import repair
from tests.histories.long import prose
from tests.standin import media
from tests.standin.wire import WIRES

A, C, R, G, B = WIRES.values()


def added(wire, model, *parts, **fields):
    def estimate(body):
        return repair(body, wire.name, model=model).tokens_in

    return estimate(wire.request(wire.user("a", *parts), **fields)) - estimate(wire.request(wire.user("a")))


@pytest.mark.parametrize(
    ("wire", "model", "size", "tokens"),
    [
        (A, "claude-sonnet-4-5", (280, 281), 10 * 11),
        (A, "claude-sonnet-4-5", (3136, 56), 56 * 1),
        (A, "claude-sonnet-4-5", (2000, 2000), 1568),
        (A, "claude-opus-4-7", (1400, 1400), 50 * 50),
        (B, "us.anthropic.claude-opus-5-5", (3000, 3000), 4784),
        (C, "gpt-4o", (512, 512), 85 + 170),
        (C, "gpt-4o", (2048, 4096), 85 + 170 * 6),
        (R, "gpt-5", (1024, 1024), 85 + 170 * 4),
        (R, "gpt-5.5", (1600, 1600), 3000),
        (G, "gemini-2.5-pro", (769, 300), 258 * 2),
        (G, "gemini-3.1-pro", (64, 64), 1120),
    ],
)
def test_an_image_is_priced_by_its_pixels(wire, model, size, tokens):
    assert added(wire, model, wire.image(media.png(size=size))) == tokens


@pytest.mark.parametrize(
    ("model", "detail", "tokens"), [("gpt-4o", "low", 85), ("gpt-5.5", "low", 308), ("gpt-5.5", "high", 3000)]
)
def test_detail_lowers_the_price(model, detail, tokens):
    assert added(R, model, {**R.image(media.png(size=(3000, 3000))), "detail": detail}) == tokens


@pytest.mark.parametrize(("wire", "page"), [(A, 3000), (C, 1200), (G, 560)])
def test_a_pdf_is_priced_by_its_pages(wire, page):
    assert added(wire, wire.model, wire.document(media.pdf(7))) == 7 * page


def test_a_linked_image_is_not_free():
    assert added(R, "gpt-5.5", {"type": "input_image", "image_url": "https://example.com/a.png"}) > 1000


def test_the_system_prompt_and_the_tools_count(wire):
    schema = {"type": "object", "description": prose(8000)}
    assert 1500 < added(wire, "gpt-5.5", system=prose(8000)) < 2300
    assert 1500 < added(wire, "gpt-5.5", tools=[wire.tool("read", schema)]) < 2300


def test_a_deferred_tool_costs_nothing():
    deferred = {**A.tool("rare", {"type": "object", "description": prose(8000)}), "defer_loading": True}
    assert added(A, A.model, tools=["read", deferred]) == 0


def test_sealed_and_binary_content_is_not_priced_as_text():
    blob = media.b64(media.image(size=(100, 100), noise=True))
    assert (
        added(C, C.model, {"type": "input_audio", "input_audio": {"data": blob, "format": "wav"}})
        < len(blob) / 50
    )
    assert len(blob) / 8 < added(R, R.model, R.thinking("", blob)) < len(blob) / 4


def test_sealed_content_in_an_unknown_block_is_priced_as_the_text_that_it_hides():
    blob = media.b64(media.image(size=(100, 100), noise=True))
    assert len(blob) / 8 < added(A, A.model, {"type": "hologram", "encrypted_content": blob}) < len(blob) / 4
    assert 0 < added(A, A.model, {"type": "hologram", "data": blob}) < len(blob) / 50
