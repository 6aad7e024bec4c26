"""Counts, cuts and reads PDFs with PDFium, which runs no script. Only a decoder process imports this."""

import io
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager

import pypdfium2 as pdfium

from fairlead.sanitizers.media.jobs import DAMAGED, LOCKED, NO_PAGES, PdfFacts, Picture, UnusableFile

# More than any model reads.
_MAX_TEXT_CHARS = 8_000_000
_MAX_PICTURES, _PICTURE_SIDE = 20, 1600
_LOCKS = (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY)
# PDFium stamps a new file with the time and a random id.
_CREATED = re.compile(rb"/CreationDate\s*\(D:[^)]{0,32}\)(?=\s*/Creator\s*\(PDFium\))")
_FILE_ID = re.compile(rb"/ID\s*\[\s*<[0-9A-Fa-f]*>\s*<[0-9A-Fa-f]*>\s*\]")


def inspect_pdf(data: bytes) -> PdfFacts:
    with _opened(data) as pdf:
        return PdfFacts(len(pdf), encrypted=pdfium.raw.FPDF_GetSecurityHandlerRevision(pdf) != -1)


def first_pages(data: bytes, pages: int) -> bytes:
    if pages < 1:
        raise UnusableFile(NO_PAGES)
    out = io.BytesIO()
    with _opened(data) as pdf, closing(pdfium.PdfDocument.new()) as cut:
        cut.import_pages(pdf, list(range(min(pages, len(pdf)))))
        cut.save(out)
    # Blanks of the same length leave the table of offsets true.
    body, keyword, trailer = _CREATED.sub(_blank, out.getvalue(), count=1).rpartition(b"trailer")
    return body + keyword + _FILE_ID.sub(_blank, trailer)


def pdf_text(data: bytes) -> str:
    """Returns each page's text under its number, or "" if no page has any, as in a scan."""
    texts, size = [], 0
    with _opened(data) as pdf:
        for index in range(len(pdf)):
            if size > _MAX_TEXT_CHARS:
                texts.append(f"[Pages {index + 1} to {len(pdf)} are left out]")
                break
            with closing(pdf[index]) as page:
                text = _text_of(page)
            if text:
                texts.append(f"[Page {index + 1}]\n{text}" if len(pdf) > 1 else text)
                size += len(text)
    return "\n\n".join(texts)


def pdf_pages(data: bytes) -> list[str | Picture | None]:
    pages: list[str | Picture | None] = []
    pictures = 0
    with _opened(data) as pdf:
        for page in pdf:
            with closing(page):
                if text := _text_of(page):
                    pages.append(text)
                else:
                    pictures += 1
                    pages.append(_picture_of(page) if pictures <= _MAX_PICTURES else None)
    return pages


def _text_of(page: pdfium.PdfPage) -> str:
    with closing(page.get_textpage()) as layer:
        text: str = layer.get_text_bounded()
    return text.replace("\r\n", "\n").replace("\x02", "-").strip()


def _picture_of(page: pdfium.PdfPage) -> Picture:
    image = page.render(scale=_PICTURE_SIDE / max(page.get_size())).to_pil()
    out = io.BytesIO()
    image.save(out, "PNG")
    return Picture(out.getvalue(), "image/png", image.width, image.height, lossy=True)


def _blank(found: re.Match[bytes]) -> bytes:
    return b" " * len(found[0])


@contextmanager
def _opened(data: bytes) -> Iterator[pdfium.PdfDocument]:
    # Through the raw call, since the wrapper takes a file without pages for the previous file's error.
    handle = pdfium.raw.FPDF_LoadMemDocument64(data, len(data), None)
    if not handle:
        raise UnusableFile(LOCKED if pdfium.raw.FPDF_GetLastError() in _LOCKS else DAMAGED)
    try:
        with closing(pdfium.PdfDocument(handle)) as pdf:
            if len(pdf) < 1:
                raise UnusableFile(NO_PAGES)
            yield pdf
    except pdfium.PdfiumError as error:
        raise UnusableFile(DAMAGED) from error
