"""What to try when a refusal does not say where the trouble is."""

import re
from collections.abc import Iterator

from fairlead.proxy.recovery.refusal import EXPIRED_FILE, Refusal
from fairlead.sanitizers.parts import Attachment, Opaque, Part, Reasoning
from fairlead.sanitizers.request import Request
from fairlead.sanitizers.rules.refused import plain

_LINKS = (
    r"(unable|failed) to download|(error|timeout) while downloading|invalid_image_url|media_download_failed|"
    r"fetch content from|robots\.txt"
)
_STORED_FILES = r"file.{0,80}(not found|not exist|expired)|" + EXPIRED_FILE
_MEDIA = r"\bimage|\bpdf\b|\bdocument|\bmime\b|media_processing"
# Each costs a request, so only this many attachments are tried one by one.
_SUSPECTS = 3
# A request may be refused for these though it does not hold them.
_SETTINGS = (
    r"temperature|top.?[pk]\b|max.?\w*tokens|penalty|tool.?(choice|config)|schema|\bheader|\bbeta\b|version|"
    r"\bregion|\bdeployment|not valid JSON|^param: (?!messages|input|contents)|^model\b|"
    r"(invalid|unknown|unsupported|no such) model|model\b.{0,80}(not found|not exist|is invalid|deprecated)"
)


def suspect_attachments(refusal: Refusal, attachments: list[Attachment]) -> Iterator[list[Attachment]]:
    """The refusal says what kind of attachment, but not which."""
    if refusal.search(_LINKS):
        links = [part for part in attachments if part.url]
        named = [part for part in links if part.url and part.url in refusal.text]
        yield from [named] if named else _newest_first(links)
    if refusal.search(_STORED_FILES):
        yield from _newest_first([part for part in attachments if part.stored and part.text is None])
    if refusal.status in (200, 400, 415, 422, 500) and refusal.search(_MEDIA):
        types = {part.mime for part in attachments if part.mime}
        refused = {mime for mime in types if refusal.search(f"unsupported.{{0,200}}{re.escape(mime)}")}
        yield [part for part in attachments if part.mime in refused]
        kind = "image" if refusal.search(r"\bimage") else "document"
        yield from _newest_first([part for part in attachments if part.kind == kind])


def _newest_first(suspects: list[Attachment]) -> Iterator[list[Attachment]]:
    """A conversation that worked until now most likely choked on what is new in it."""
    yield from ([part] for part in suspects[: -_SUSPECTS - 1 : -1])
    yield suspects


def blind_guesses(refusal: Refusal, sent: Request) -> list[list[Part]]:
    """For a 400 that names nothing: reasoning, then attachments, then both and every unknown block."""
    if refusal.status not in (400, 422) or _names_a_setting(refusal, sent):
        return []
    parts = [part for message in sent.messages if message.role != "system" for part in message.leaves()]
    kinds = (Reasoning, Attachment, (Reasoning, Attachment, Opaque))
    return [[part for part in parts if isinstance(part, kind)] for kind in kinds]


def _names_a_setting(refusal: Refusal, sent: Request) -> bool:
    nested = [key for field in sent.fields.values() if isinstance(field.value, dict) for key in field.value]
    words = {plain(word) for word in re.findall(r"\w+", refusal.text)}
    # These are everyday words of an error too.
    names = {plain(name) for name in (*sent.fields, *nested)} - {"model", "type", "user", "text", "format"}
    return bool(words & names or re.search(_SETTINGS, refusal.text, re.IGNORECASE | re.MULTILINE))
