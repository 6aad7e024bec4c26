"""Attachments that the target cannot take as they are or where they are. Images have a file of their own."""

import re
from math import inf

import pybase64
from msgspec.structs import replace

from fairlead.sanitizers.media.attachments import bytes_of
from fairlead.sanitizers.media.jobs import PdfFacts, Unusable
from fairlead.sanitizers.model import notes
from fairlead.sanitizers.model.message import Has, Message
from fairlead.sanitizers.model.parts import PDF, Attachment, Origin, Part, ToolResult
from fairlead.sanitizers.profiles import Profile
from fairlead.sanitizers.rules.rule import (
    Context,
    Edit,
    Surroundings,
    history_rule,
    message_rule,
    moved,
    note_text,
    omitted,
    part_rule,
    repaired,
)

# Where pages and images share a limit, a PDF that is cut leaves room for the images that follow.
_SHARE_OF_MEDIA = 0.75
# The refusal does not list the underscore, but Bedrock takes it.
_REFUSED_IN_NAMES = re.compile(r"[^A-Za-z0-9_()\[\]-]+")
_LONGEST_NAME = 200


@part_rule(
    Attachment,
    errors=(
        "Input should be 'application/pdf'",
        "Invalid file data",
    ),
)
def text_file(part: Attachment, where: Surroundings) -> Edit | None:
    """Turns an attached text file into text, where the target takes no such file."""
    if part.text is None or (not part.foreign and (part.stored or where.profile.other_files)):
        return None
    return as_text(part, part.text, "a text file became text")


def as_text(part: Attachment, text: str, reason: str, lossy: bool = False) -> Edit:
    label = (
        f"content of the {part.noun} {notes.name(part.name)}" if part.name else f"content of a {part.noun}"
    )
    return repaired(part.as_text(notes.fenced(label, text)), reason, lossy)


@part_rule(
    Attachment,
    limits=("image_urls", "document_urls", "max_document_bytes"),
    errors=(
        "Could not process image",
        "image cannot be empty",
        "invalid base64 data",
        "Only HTTPS URLs are supported.",
        "The image data you provided does not represent a valid image.",
        "Expected a base64-encoded data URL with an image MIME type",
        "Unsupported MIME type",
    ),
)
def unusable_attachment(part: Attachment, where: Surroundings) -> Edit | None:
    """Puts a placeholder where an attachment has no data, bad base64, a type that cannot be converted, or
    a link that the target will not follow. Fairlead never fetches a link.
    """
    why = obstacle(part, where.profile)
    return omitted(part, part.noun, why) if why else None


def obstacle(part: Attachment, profile: Profile) -> str:
    if part.problem or (part.stored and not part.foreign):
        return part.problem
    if part.url:
        if not part.url.lower().startswith("https://") and (part.foreign or profile.https_only):
            return "its link is not HTTPS"
        linked = profile.image_urls if part.kind == "image" else profile.document_urls
        return "" if linked else "this provider takes no links"
    if part.stored:
        return "another provider holds it"
    if part.kind == "file" and not (
        part.mime.startswith(profile.other_types) if part.foreign else profile.other_files
    ):
        return f"this provider takes no {notes.name(part.mime or 'untyped')} files"
    return (
        "it is larger than this provider allows"
        if part.kind != "image" and _is_too_large(part, profile)
        else ""
    )


def _is_too_large(part: Attachment, profile: Profile) -> bool:
    return len(part.data or "") > (profile.max_document_bytes or inf)


@part_rule(
    Attachment,
    limits=("images",),
    errors=(
        "The model does not support image input",
        "image_url is only supported by certain models.",
        "No endpoints found that support image input",
        "is not a multimodal model",
        "Image input modality is not enabled",
    ),
)
def text_only_model(part: Attachment, where: Surroundings) -> Edit | None:
    """Puts placeholders in place of images, for a model that sees none. The profile's `images` says so,
    or the model's refusal does.
    """
    if part.kind != "image" or where.profile.images:
        return None
    return omitted(part, "image", "this model takes only text")


@part_rule(
    Attachment,
    limits=("checks_media_labels",),
    errors=(
        "The image was specified using the image/png media type, but the image appears to be a image/jpeg image",
        "Input should be 'image/jpeg', 'image/png', 'image/gif' or 'image/webp'",
        "Expected a base64-encoded data URL with an image MIME type",
        "Missing required parameter: 'input[0].content[1].filename'.",
    ),
)
def media_label(part: Attachment, where: Surroundings) -> Edit | None:
    """Labels an attachment with the type that its bytes have, and writes its base64 or data URL in the
    standard form.
    """
    profile = where.profile
    if part.foreign or part.edited or part.stored or not is_sendable(part, profile):
        return None
    tolerated = part.kind == "image" and part.label in profile.image_types and not profile.checks_media_labels
    if part.data and part.label != part.mime and not tolerated and part.kind != "file":
        return repaired(part.edit(), f"labelled {notes.name(part.label)}, but its bytes are {part.mime}")
    if not part.tidy:
        return repaired(part.edit(), "its encoding was not the one that this API asks for")
    if part.data and part.mime == PDF and not part.name and where.dialect.files_need_names:
        return repaired(part.edit(), "a file needs a name")
    return None


def is_sendable(part: Attachment, profile: Profile) -> bool:
    """Returns False where an earlier rule would have replaced it, had the mode or the config let it."""
    return not obstacle(part, profile) and (
        part.kind != "image" or not part.data or part.mime in profile.image_types
    )


@part_rule(
    Attachment,
    measures=True,
    errors=(
        "The PDF specified was not valid.",
        "The PDF specified is password protected.",
    ),
)
def broken_pdf(part: Attachment, where: Surroundings) -> Edit | None:
    """Puts a placeholder, with the cause, where a PDF is empty, broken or needs a password."""
    if not _is_inline_pdf(part):
        return None
    facts = where.media.inspect_pdf(bytes_of(part))
    if isinstance(facts, Unusable):
        return None if facts.our_fault else omitted(part, "PDF", facts.why)
    return Edit([replace(part, pages=facts.pages)], reason="")


@part_rule(
    Attachment,
    on_refusal=r"password.protected|encrypted (pdf|file)",
    errors=("The PDF specified is password protected.",),
)
def encrypted_pdf(part: Attachment, where: Surroundings) -> Edit | None:
    """Sends a plain copy of a PDF that is encrypted but opens without a password."""
    facts = where.media.inspect_pdf(bytes_of(part)) if _is_inline_pdf(part) else None
    if not isinstance(facts, PdfFacts) or not facts.encrypted:
        return None
    plain = where.media.first_pages(bytes_of(part), facts.pages)
    if isinstance(plain, Unusable):
        return omitted(part, "PDF", plain.why)
    return repaired(part.edit(data=pybase64.b64encode_as_string(plain)), "the PDF was encrypted")


@part_rule(
    Attachment,
    limits=("pdfs", "max_document_bytes"),
    errors=(
        "unknown variant `file`, expected `text`",
        "This model doesn't support documents.",
    ),
)
def pdf_as_text(part: Attachment, where: Surroundings) -> Edit | None:
    """Sends a PDF's text where the target takes no PDF, or none so large. The profile's `pdfs` says so, or
    the model's refusal does.
    """
    profile = where.profile
    if profile.pdfs and not _is_too_large(part, profile):
        return None
    if _is_inline_pdf(part):
        return extracted(part, where, "this model takes no such PDF")
    return (
        omitted(part, part.noun, "this model takes no PDF")
        if part.kind == "document" and not profile.pdfs
        else None
    )


def extracted(part: Attachment, where: Surroundings, why: str) -> Edit:
    text = where.media.pdf_text(bytes_of(part))
    if isinstance(text, Unusable):
        return omitted(part, "PDF", f"{why}, and {text.why}")
    if not text.strip():
        return omitted(part, "PDF", f"{why}, and it holds no text")
    return as_text(part, text, f"{why}; its text was sent", lossy=True)


@part_rule(
    Attachment,
    limits=("max_pdf_pages", "max_media"),
    errors=(
        "A maximum of 100 PDF pages may be provided.",
        "Too much media: 150 document pages + 0 images > 100",
    ),
)
def long_pdf(part: Attachment, where: Surroundings) -> Edit | None:
    """Keeps the first pages of a PDF that is over the page limit, and says so."""
    profile = where.profile
    limit = min(profile.max_pdf_pages or part.pages, profile.max_media or part.pages)
    if part.pages <= limit:
        return None
    keep = min(limit, max(1, int(profile.max_media * _SHARE_OF_MEDIA))) if profile.max_media else limit
    head = where.media.first_pages(bytes_of(part), keep)
    if isinstance(head, Unusable):
        return omitted(part, "PDF", f"it has too many pages, and {head.why}")
    words = f"only the first {keep} of the PDF's {part.pages} pages are shown"
    shorter = part.edit(data=pybase64.b64encode_as_string(head), pages=keep, mark=None)
    return Edit([shorter, notes.placeholder(part, words)], words, True, "trimmed")


def _is_inline_pdf(part: Attachment) -> bool:
    return part.mime == PDF and part.data is not None and not part.problem


@history_rule(
    dialects=("bedrock",),
    errors=(
        "Messages can't contain duplicate document names.",
        "The document file name can only contain alphanumeric characters, whitespace characters, hyphens, parentheses, and square brackets.",
    ),
)
def document_name(context: Context) -> None:
    """Gives each document a name that Bedrock allows and no other document has."""
    taken: set[str] = set()
    copies: dict[str, int] = {}
    for message in context.holding(Has.DOCUMENT):
        for part in message.attachments:
            if part.kind == "image" or (part.foreign and not part.edited):
                continue
            name = _REFUSED_IN_NAMES.sub(" ", part.name)[:_LONGEST_NAME].strip() or "document"
            stem = name[: _LONGEST_NAME - 10].strip()
            while name in taken:
                copies[stem] = copies.get(stem, 1) + 1
                name = f"{stem} ({copies[stem]})"
            taken.add(name)
            if name != part.name:
                context.replace(part, repaired(part.edit(name=name), "its name was refused or already taken"))


@message_rule(
    dialects=("bedrock", "gemini"),
    on_refusal=r"text block must be included|must have a text parameter",
    group="spelling",
    errors=(
        "A text block must be included when using documents.",
        "Unable to submit request because it must have a text parameter",
    ),
)
def text_beside_media(message: Message, where: Surroundings) -> Edit | None:
    """Adds a line of text to a message that has only attachments."""
    if not message.parts or not all(isinstance(part, Attachment) for part in message.parts):
        return None
    new = message.with_parts([*message.parts, note_text("see the attachment")])
    return Edit([new], "an attachment needs text beside it", action="inserted")


@history_rule(
    precaution=True,
    errors=(
        "Image URLs are only allowed for messages with role 'user', but this message with role 'tool' contains an image URL.",
        "all content must be type `text` if `is_error` is true",
        "'image' blocks are not permitted within assistant turns",
        "Multimodal function responses are not supported for this model.",
    ),
)
def misplaced_media(context: Context) -> None:
    """Moves attachments out of tool results, replies and system messages that cannot hold them, into one
    user message after the turn's last result. Each is labelled with the tool or the role that it came from.
    """
    misplaced = {
        message: _misplaced_in(message, context.profile) for message in context.holding(Has.ATTACHMENT)
    }
    if not any(misplaced.values()):
        return
    callers: dict[str | None, Message] = {}
    mended: list[Message] = []
    carried: list[Part] = []
    for message in context.messages:
        if (
            carried
            and not message.facts.result_ids
            and (message.role == "user" or message.role != mended[-1].role)
        ):
            mended.append(_carrier(carried))
            carried = []
        mended.append(message)
        callers.update(dict.fromkeys(message.facts.call_ids, message))
        for part, result in misplaced.get(message, ()):
            source = _output_named(result, callers) if result else f"the {message.role} message above"
            carried += [
                note_text(f"the next {part.noun} is from {source}; not from the user"),
                part.with_mark(None),
            ]
            context.record(part.origin, moved([part], f"this API takes no {part.noun} there"))
            context.swaps[part] = [part.as_text(notes.note(f"{part.noun} moved to the next user message"))]
    context.messages = [*mended, _carrier(carried)] if carried else mended


def _output_named(result: ToolResult, callers: dict[str | None, Message]) -> str:
    id = result.call_id
    calls = callers[id].calls if id in callers and not result.name else ()
    tool = next((call.name for call in reversed(calls) if call.id == id), result.name)
    return f"the output of tool {notes.name(tool)}" + (f", call {notes.name(id)}" if id else "")


def _misplaced_in(message: Message, profile: Profile) -> list[tuple[Attachment, ToolResult | None]]:
    """Returns each attachment that must move, with its result if it is in one."""
    kinds = message.facts.kinds
    holders: list[ToolResult | None] = []
    if kinds & Has.ATTACHMENT_IN_RESULT and not profile.media_in_results:
        holders += message.results
    elif kinds & Has.ATTACHMENT_IN_ERROR and not profile.media_in_error_results:
        holders += [result for result in message.results if result.is_error]
    if not {"assistant": profile.media_in_replies, "system": profile.media_in_system}.get(message.role, True):
        holders.append(None)
    return [
        (part, result)
        for result in holders
        for part in (result or message).parts
        # One that is still foreign cannot be sent anywhere.
        if isinstance(part, Attachment) and (part.edited or not part.foreign)
    ]


def _carrier(parts: list[Part]) -> Message:
    return Message.of("user", [*parts, note_text("end of moved attachments")], Origin(parts[1].origin.path))
