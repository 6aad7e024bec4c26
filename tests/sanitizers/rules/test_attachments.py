"""Files, links and their labels: what is converted, what is left alone, and what gives way to a note."""

import base64

import pytest

from fairlead.proxy.engine.engine import Conversions
from fairlead.sanitizers.media.jobs import CRASHED
from tests.sanitizers.media.samples import pdf
from tests.sanitizers.support import MARK, Note, fenced, marked, mend, mend_between, note
from tests.standin import media
from tests.standin.wire import WIRES

A, C, R, G, B = WIRES.values()
PNG, JPEG, PDF = media.png(), media.jpeg(), media.pdf()
LINK = "https://example.com/a"


def file(data, mime="", **keys):
    """As an agent stores one. A string is a link."""
    url = data if isinstance(data, str) else media.data_url(data, mime)
    return {"type": "file", "url": url, "mime": mime, **keys}


def source(kind, **keys):
    return {"type": kind, "source": keys}


def sent(wire, *parts, **options):
    """The parts that arrive beside the prompt."""
    (message,) = mend(wire, wire.user("look", *parts), **options).history
    return message["parts" if wire is G else "content"][1:]


def changes(wire, *parts, **options):
    found = mend(wire, wire.user("look", *parts), **options).result.changes
    return [change.rule + " lossy" * change.lossy for change in found]


HELD = [
    (A, source("image", type="file", file_id="file_1")),
    (A, source("document", type="file", file_id="file_1")),
    (C, {"type": "file", "file": {"file_id": "file-1"}}),
    (R, {"type": "input_image", "file_id": "file-1"}),
    (R, {"type": "input_file", "file_id": "file-1"}),
    (G, {"fileData": {"mimeType": "image/png", "fileUri": "https://generativelanguage.googleapis.com/f/1"}}),
    (G, {"file_data": {"mime_type": "application/pdf", "file_uri": "gs://bucket/a"}}),
    (B, {"image": {"format": "png", "source": {"s3Location": {"uri": "s3://bucket/a"}}}}),
    (B, {"document": {"format": "pdf", "name": "a", "source": {"s3Location": {"uri": "s3://bucket/a"}}}}),
]


@pytest.mark.parametrize(("wire", "part"), HELD, ids=lambda value: str(value)[:30])
def test_a_file_that_a_provider_holds_reaches_only_that_provider(wire, part):
    assert changes(wire, part) == []
    other, is_image = R if wire is A else A, "image" in str(part)
    assert changes(other, part) == ["unusable-attachment lossy"]
    blind, unlettered = {"images": False}, {"pdfs": False}
    assert changes(wire, part, profile=blind) == ["text-only-model lossy"] * is_image
    assert changes(wire, part, profile=unlettered) == ["pdf-as-text lossy"] * (not is_image)


@pytest.mark.parametrize(
    ("wire", "part"),
    [
        (A, source("document", type="text", media_type="text/plain", data="words")),
        (A, source("document", type="content", content="words")),
        (A, source("document", type="content", content=[A.text("words")])),
        (B, {"document": {"format": "txt", "name": "a", "source": {"text": "words"}}}),
        (B, {"document": {"format": "md", "name": "a", "source": {"bytes": media.b64(b"words")}}}),
        (G, G.image(b"words", "text/plain")),
        (R, {"type": "input_file", "filename": "a", "file_data": media.data_url(b"words", "text/csv")}),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_native_text_file_stays_a_file_and_elsewhere_becomes_text(wire, part):
    assert changes(wire, part) == []
    assert changes(C, part) == ["text-file"]
    assert "words" in fenced(sent(C, part)[0]["text"])


@pytest.mark.parametrize(
    ("data", "mime", "text"),
    [
        ("é".encode("utf-8-sig"), "text/plain", "é"),
        ("é".encode(), "", "é"),
        ("é".encode(), "application/octet-stream", "é"),
        ("é".encode(), "application/ld+json", "é"),
        ("é".encode(), "text/plain;charset=no-such", "é"),
        ("é".encode("utf-8-sig"), "text/plain;charset=utf-8", "é"),
        ("é".encode("utf-16"), "text/plain;charset=utf-8", "é"),
        ("é".encode("utf-32"), "text/plain", "é"),
        ("".encode("utf-16"), "text/plain", ""),
        ("a × b".encode(), "text/plain", "a × b"),
        ("é€".encode("cp1252"), "text/plain", "é€"),
        ("ж".encode("koi8-r"), "text/plain;charset=koi8-r", "ж"),
        (media.SVG, "text/xml", media.SVG.decode()),
    ],
)
def test_a_text_file_is_read_in_its_own_encoding(data, mime, text):
    assert fenced(sent(A, file(data, mime))[0]["text"]) == text


@pytest.mark.parametrize(
    ("data", "mime"),
    [
        (b"\xe9\xe8", ""),
        ("はい、".encode("shift-jis"), "text/plain"),
        (b"a\0b", "text/plain"),
        (b"abc", "application/zip"),
    ],
)
def test_other_bytes_are_not_passed_off_as_text(data, mime):
    assert sent(A, file(data, mime)) == [note(A, f"no {mime or 'untyped'} files")]


def test_the_parts_label_counts_only_where_the_url_has_none():
    url = media.data_url(b"\xe9", "application/octet-stream")
    assert fenced(sent(A, file(url, " Text/Plain ; x=y; z"))[0]["text"]) == "é"
    assert sent(A, file(media.data_url(b"a", "application/zip"), "text/plain")) == [note(A, "zip")]


@pytest.mark.parametrize(
    ("wire", "part", "words"),
    [
        (A, A.image("@@@"), "image omitted: its base64"),
        (A, A.document(""), "PDF omitted: it holds no data"),
        (A, file(b"", "image/png"), "image omitted: it holds no data"),
        (A, source("image", type="base64", data=7), "image omitted: it holds no data"),
        (A, A.image(b"words", "text/plain"), "not an image"),
        (A, file(b"words", "image/png"), "not an image"),
        (A, A.document(media.HTML), "not a PDF"),
        (C, C.image(b"words", ""), "not an image"),
        (R, {"type": "input_image"}, "image omitted: it holds no data"),
        (B, B.image(b"words"), "not an image"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_the_note_says_what_was_wrong_with_the_file(wire, part, words):
    assert sent(wire, part) == [note(wire, words)]
    assert changes(wire, part, mode="lossless") == []


@pytest.mark.parametrize(
    ("wire", "image", "document"),
    [
        (
            A,
            source("image", type="url", url=f"{LINK}.png"),
            source("document", type="url", url=f"{LINK}.pdf"),
        ),
        (C, {"type": "image_url", "image_url": {"url": f"{LINK}.png"}}, note(C, "no links")),
        (
            R,
            {"type": "input_image", "detail": "auto", "image_url": f"{LINK}.png"},
            {"type": "input_file", "file_url": f"{LINK}.pdf"},
        ),
        (G, note(G, "no links"), note(G, "no links")),
        (B, note(B, "no links"), note(B, "no links")),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_link_stays_a_link_where_the_provider_follows_it(wire, image, document):
    assert sent(wire, file(f"{LINK}.png"), file(f"{LINK}.pdf")) == [image, document]
    if wire in (A, R):
        other = R if wire is A else A
        assert changes(wire, image, document) == []
        assert mend(other, other.user(image, document)).seen.urls == [f"{LINK}.png", f"{LINK}.pdf"]


@pytest.mark.parametrize(
    "part",
    [
        file(f"{LINK}.PNG?v=1.2?x"),
        file(LINK, "image/png"),
        {"type": "image", "url": LINK},
        {"fileData": {"mimeType": "image/png", "fileUri": LINK}},
        {"file_data": {"mime_type": "image/png", "file_uri": LINK}},
    ],
    ids=str,
)
def test_a_link_is_known_for_an_image_by_its_ending_its_label_or_its_block(part):
    (image,) = sent(A, part)
    assert (image["type"], image["source"]["url"].startswith(LINK)) == ("image", True)


def test_a_link_that_is_not_https_is_left_only_to_a_provider_that_may_follow_it():
    own = {"type": "image_url", "image_url": {"url": "http://example.com/a.png"}}
    assert changes(C, own) == []
    assert sent(C, file("file:///a.png")) == [note(C, "not HTTPS")]


@pytest.mark.parametrize("wire", [A, B], ids=repr)
def test_claude_gets_the_label_that_the_bytes_have(wire):
    assert sent(wire, wire.image(JPEG)) == [wire.image(JPEG, "image/jpeg")]


@pytest.mark.parametrize("wire", [C, R, G], ids=repr)
def test_others_take_any_label_that_they_know(wire):
    assert changes(wire, wire.image(JPEG)) == []
    assert sent(wire, wire.image(JPEG, "image/pjpeg")) == [wire.image(JPEG, "image/jpeg")]


def test_a_file_in_the_wrong_kind_of_block_moves_to_the_right_one(wire):
    seen = mend(wire, wire.user("look", wire.image(PDF), wire.document(PNG))).seen
    assert (seen.documents, seen.images) == ([PDF], [PNG])


def test_wrapped_base64_is_written_plainly(wire):
    wrapped = [base64.encodebytes(data).decode() for data in (PNG, PDF)]
    assert sent(wire, wire.image(wrapped[0]), wire.document(wrapped[1])) == [
        wire.image(PNG),
        wire.document(PDF),
    ]


def test_only_gemini_takes_the_url_safe_alphabet():
    text = base64.urlsafe_b64encode(JPEG).decode()
    assert changes(G, G.image(text, "image/jpeg")) == []
    assert sent(A, A.image(text, "image/jpeg")) == [A.image(JPEG, "image/jpeg")]


@pytest.mark.parametrize(
    ("wire", "part"),
    [
        (A, A.image(media.data_url(PNG))),
        (A, source("image", type="url", url=media.data_url(PNG))),
        (G, G.image(media.data_url(PNG))),
        (C, {"type": "image_url", "image_url": {"url": media.b64(PNG)}}),
        (R, {"type": "input_image", "image_url": media.b64(PNG)}),
        (R, R.image(media.data_url(PNG))),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_each_api_gets_bare_base64_or_a_data_url_as_it_asks(wire, part):
    assert (sent(wire, part), changes(wire, part)) == ([wire.image(PNG)], ["media-label"])


def test_openai_needs_a_name_for_a_pdf():
    url, named = media.data_url(PDF, "application/pdf"), {"filename": "document.pdf"}
    assert sent(C, {"type": "file", "file": {"file_data": url}}) == [
        {"type": "file", "file": {"file_data": url, **named}}
    ]
    part = {"type": "input_file", "file_data": url}
    assert sent(R, part) == [part | named]
    assert sent(R, {"type": "input_file", "file_url": url}) == [part | named]


def test_a_document_over_the_limit_becomes_its_text_or_a_note():
    size, sheet = len(media.b64(PDF)), G.image(b"\0\1\2\3", "application/zip")
    assert changes(A, A.document(PDF), profile={"max_document_bytes": size}) == []
    assert fenced(sent(A, A.document(PDF), profile={"max_document_bytes": size - 1})[0]["text"]).endswith(
        "Page 1"
    )
    assert changes(G, sheet, G.image(PNG), profile={"max_document_bytes": 8}) == []
    assert sent(G, sheet, profile={"max_document_bytes": 7}) == [note(G, "larger")]


@pytest.mark.parametrize(
    ("data", "words"),
    [(media.pdf(password="x"), "password"), (media.pdf(0), "PDF omitted")],
    ids=["locked", "empty"],
)
def test_a_pdf_with_no_text_to_send_says_why(data, words):
    assert sent(C, C.document(data), profile={"pdfs": False}) == [note(C, words)]


def test_a_cut_pdf_leaves_room_for_images_and_its_mark_goes_after_it():
    mended = mend(A, A.user(marked(A.document(media.pdf(5)))), profile={"max_media": 4})
    document, words = mended.history[0]["content"]
    assert ("cache_control" in document, words) == (False, marked(note(A, "first 3 of the PDF's 5")))
    assert mended.changes == ["long-pdf trimmed messages.0.content.0 lossy"]
    assert sent(A, A.document(media.pdf(5)), profile={"max_media": 1})[1] == note(A, "first 1 of")


def test_an_image_at_the_byte_limit_stays_and_one_over_it_shrinks():
    noise = media.image(size=(64, 64), noise=True)
    size = len(media.b64(noise))
    assert changes(A, A.image(noise), profile={"max_image_bytes": size}) == []
    (image,) = sent(A, A.image(noise), profile={"max_image_bytes": size // 2})
    assert len(image["source"]["data"]) <= size // 2
    assert sent(A, A.image(noise), profile={"max_image_bytes": 10}) == [note(A, "over 10 bytes")]


def test_among_many_images_only_those_over_the_side_shrink():
    tight = {"many_images": 1, "many_images_side": 32}
    turns = A.user(A.image(PNG), A.document(PDF)), A.exchange("c1", A.image(media.png(size=(8, 64))))
    mended = mend(A, *turns, profile=tight)
    assert [media.size_of(image) for image in mended.seen.images] == [(32, 24), (4, 32)]
    assert mended.changes == ["many-images repaired messages.2.content.0.content.0 lossy"]
    assert mend(A, *turns, profile=tight, mode="lossless").changes == []


def test_an_image_leaves_an_error_result_with_its_tools_name_and_its_mark_stays():
    failed = A.result("c1", marked(A.image(PNG)), error=True)
    turns = A.assistant(A.call("c1", "grab"), A.call("c2")), A.user(failed), A.user(A.result("c2", "ok"))
    mended = mend_between(A, *turns)
    assert mended.history[2]["content"][0]["content"] == [{**note(A, "moved"), "cache_control": MARK}]
    assert mended.history[3:-1] == turns[2] + A.user(note(A, "tool grab, call c1"), A.image(PNG), note(A))
    assert mended.changes == ["misplaced-media moved messages.2.content.0.content.0"]


def test_an_image_leaves_a_reply_after_its_last_message():
    mended = mend_between(A, A.assistant(A.image(PNG)), A.assistant("said"))
    assert mended.history[1:-1] == A.assistant(note(A, "moved")) + A.assistant("said") + A.user(
        note(A, "assistant message"), A.image(PNG), note(A)
    )
    assert mend_between(G, G.assistant(G.image(PNG))).changes == []


def test_an_image_leaves_a_system_message_except_on_responses():
    assert mend(R, R.message("system", R.image(PNG)), R.user("ask")).changes == []
    seen = mend(C, C.message("system", C.image(PNG)), C.user("ask")).seen
    assert (seen.of("image", "user")[0].data, seen.said("user")) == (PNG, Note("system message"))


def test_a_gemini_result_with_no_id_is_named_by_its_tool():
    turns = G.exchange("", "shot", G.image(PNG), name="grab")
    seen = mend_between(G, turns, profile={"media_in_results": False}).seen
    assert seen.results[0].split("\n") == ["shot", Note("moved")]
    assert seen.of("text", "user")[1].text == Note("tool grab;")
    assert seen.of("image", "user")[0].data == PNG


def test_bedrocks_documents_get_distinct_names_that_it_allows():
    names = ["a.b", "a+b", "a b", "", "x" * 201, "x" * 202]
    sent_names = [each["document"]["name"] for each in sent(B, *(B.document(PDF, name) for name in names))]
    assert sent_names[:5] == ["a b", "a b (2)", "a b (3)", "document", "x" * 200]
    assert (len(sent_names[5]) <= 200, sent_names[5][-5:]) == (True, "x (2)")


def test_a_renamed_document_keeps_its_format_and_its_source():
    for held in ({"s3Location": {"uri": "s3://bucket/a"}}, {"bytes": "AAE="}):
        document = {"format": "xlsx", "name": "a.xlsx", "source": held}
        assert sent(B, B.image(PNG), {"document": document})[1] == {"document": document | {"name": "a xlsx"}}


def test_an_image_that_is_labelled_as_text_is_still_an_image():
    assert sent(A, file(PNG, "text/plain")) == [A.image(PNG)]


def test_a_labels_parameters_are_ignored():
    assert sent(A, {"type": "file", "data": "aGk=", "mime": "application/json; charset=utf-8"}) == [
        note(A, "content of a file")
    ]


def test_a_native_file_of_another_type_keeps_its_label():
    assert changes(G, G.image("AAE=", "audio/wav"), G.image(media.SVG, "text/xml")) == []


def test_a_pdf_with_blank_pages_leaves_a_note_and_no_empty_text():
    assert sent(C, C.document(pdf("")), profile={"pdfs": False}) == [note(C, "no text")]


def test_a_pdf_is_cut_where_only_pages_are_limited():
    assert sent(G, G.document(media.pdf(3)), profile={"max_pdf_pages": 2})[1] == note(G, "first 2 of")


def test_a_file_is_forwarded_when_our_own_decoder_fails(monkeypatch):
    class Crashing:
        inspect_pdf = check_image = staticmethod(lambda data: CRASHED)

    monkeypatch.setattr(Conversions, "converter", Crashing())
    assert changes(A, A.document(media.pdf(text="crash")), A.image(media.png(404)[:-9])) == []


def test_an_image_is_not_held_to_the_limit_for_documents():
    assert changes(A, A.image(PNG), profile={"max_document_bytes": 1}) == []
