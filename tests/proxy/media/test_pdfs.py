import io

import pytest
from pypdf import PdfReader

from fairlead.sanitizers.media import jobs
from fairlead.sanitizers.media.jobs import PdfFacts
from tests.sanitizers.media.samples import pdf


def test_facts(converter):
    assert converter.inspect_pdf(pdf("a", "b", "c")) == PdfFacts(3)
    assert converter.inspect_pdf(pdf("a", password="")) == PdfFacts(1, encrypted=True)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", jobs.EMPTY),
        (b"<html>404</html>", jobs.NO_PDF),
        (pdf("a")[:200], jobs.DAMAGED),
        (pdf("a", password="secret"), jobs.LOCKED),
        (pdf(), jobs.NO_PAGES),
    ],
    ids=["empty", "html", "truncated", "locked", "no pages"],
)
def test_an_unusable_pdf_says_why(converter, data, reason):
    assert converter.inspect_pdf(data) == converter.first_pages(data, 1) == converter.pdf_text(data) == reason


@pytest.mark.parametrize("password", [None, ""])
@pytest.mark.parametrize(("pages", "kept"), [(2, ["one", "two"]), (9, ["one", "two", "three"])])
def test_first_pages_are_a_sound_unencrypted_pdf(converter, password, pages, kept):
    cut = converter.first_pages(pdf("one", "two", "three", password=password), pages)
    reader = PdfReader(io.BytesIO(cut), strict=True)
    assert not reader.is_encrypted
    assert [page.extract_text() for page in reader.pages] == kept
    assert b"CreationDate" not in cut


def test_text(converter):
    assert converter.pdf_text(pdf("one", "", "three")) == "[Page 1]\none\n\n[Page 3]\nthree"
    assert converter.pdf_text(pdf("alone")) == "alone"
    assert converter.pdf_text(pdf("", "")) == ""


def test_a_page_with_no_text_is_drawn_until_there_are_too_many_pictures(converter):
    text, *pictures, last = converter.pdf_pages(pdf("words", *[""] * 21))
    assert (text, last) == ("words", None)
    assert {(picture.data[:4], max(picture.width, picture.height)) for picture in pictures} == {
        (b"\x89PNG", 1600)
    }
