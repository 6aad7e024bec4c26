"""From a refusal that is not about size to the lessons that might cure it, narrowest first."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fairlead.proxy.recovery import pointing
from fairlead.proxy.recovery.limits import tighter_limits
from fairlead.proxy.recovery.refusal import EXPIRED_FILE, Refusal
from fairlead.sanitizers.parts import Attachment, Compaction, Opaque, Part, Reasoning, ServerTool
from fairlead.sanitizers.profiles import Profile
from fairlead.sanitizers.request import Request
from fairlead.sanitizers.rules import RULES
from fairlead.sanitizers.rules.item_ids import item_fingerprint
from fairlead.sanitizers.rules.refused import tag_of
from fairlead.sanitizers.rules.signatures import signature_fingerprint, signature_of

BOUND_ELSEWHERE = r"bound to a different conversation"
_REASONING = (
    r"invalid `?(signature|data)`? in|thinking.{0,60}cannot be modified|encrypted.content|reasoningContent|"
    r"signature: Field required|Item with id '?rs_|authenticated continuation|different Azure OpenAI resource"
)
_SIGNATURES = (
    r"(corrupted|invalid) thought.signature|thought.signature is not valid|thought_signature'? \(TYPE_BYTES"
)
_STALE_ITEMS = r"Item with id .{0,200}not found|without its required '?reasoning|different Azure OpenAI resource|authenticated continuation"
_LINKS = r"(unable|failed) to download|error while downloading|timeout while downloading|invalid_image_url|media_download_failed|fetch content from|robots\.txt"
_STORED_FILES = r"file.{0,80}(not found|not exist|expired)|" + EXPIRED_FILE
_MEDIA = r"\bimage|\bpdf\b|\bdocument|\bmime\b|media_processing"
# An error that says no more than this names nothing. Any other names a parameter, and guesses won't help.
_SAYS_NOTHING = (
    r"\A(?:[\s.:!,-]|error|invalid[_ ](?:request(?:[_ ]error| body| data)?|argument|input|params?|parameters?)|bad[_ ]?request(?:error)?|"
    r"(?:the )?request (?:contains an invalid argument|(?:is|was) (?:invalid|malformed|rejected)|could not be processed|failed|rejected|validation failed)|"
    r"provider returned error|improperly formed request|malformed request|something went wrong|an error occurred|unknown|"
    r"validation[_ ]?(?:exception|error|failed)|upstream|there was an issue with your request|\w+=\d+|400|422)*+\Z"
)


class Remedy(NamedTuple):
    """One thing to try. `code` goes into the record; the rest makes a lesson."""

    code: str
    kind: str
    name: str
    value: str = ""
    # Whether it says something of this conversation alone, or of the model as this caller meets it.
    local: bool = False


def remedies(refusal: Refusal, sent: Request, profile: Profile) -> list[Remedy]:
    """The caller takes the first that changes the request."""
    found = dict.fromkeys(_remedies(refusal, sent, profile))
    return [remedy for remedy in found if remedy.kind != "blocks" or remedy.value]


def _remedies(refusal: Refusal, sent: Request, profile: Profile) -> Iterator[Remedy]:
    found = pointing.pointers(refusal, sent)
    parts = [part for message in sent.messages for part in message.leaves()]
    attachments = [part for part in parts if isinstance(part, Attachment)]
    for rule in RULES:
        if rule.on_refusal and rule.name not in profile.rules_on and refusal.search(rule.on_refusal):
            yield Remedy("rule", "rule", rule.name, local=rule.name == "verify-images")
    for name, value in tighter_limits(refusal, profile):
        # One bad image does not make a model text-only.
        if name != "images" or not (spoiled := [part for part in attachments if _is_malformed(part)]):
            yield Remedy("limit", "limit", name, str(int(value)))
        else:
            yield _blocks("block", spoiled)
    yield from _sealed(refusal, sent, parts)
    if refusal.status in (429, 503, 529):
        return

    tag = pointing.refused_type(refusal)
    if tag and any(tag_of(part.node) == tag and not isinstance(part, Attachment) for part in parts):
        yield Remedy("block", "type", tag)
    if pointing.refuses_a_field(refusal):
        yield from (Remedy("field", "field", field) for pointer in found if (field := pointer.field))
    for pointer in found:
        if isinstance(pointer.part, Reasoning):
            yield _blocks("reasoning", (part for part in parts if isinstance(part, Reasoning)))
        elif isinstance(pointer.part, ServerTool):
            yield _blocks(
                "block",
                (part for part in parts if isinstance(part, ServerTool) and part.id == pointer.part.id),
            )
        elif isinstance(pointer.part, Attachment | Opaque | Compaction):
            yield _blocks("block", [pointer.part])
    yield from (Remedy("field", "field", field) for pointer in found if (field := pointer.field))
    yield from _unplaced_media(refusal, attachments) if not any(pointer.part for pointer in found) else ()
    if refusal.status in (400, 422) and not found and refusal.search(_SAYS_NOTHING):
        reasoning = [part for part in parts if isinstance(part, Reasoning)]
        unknown = [
            part
            for message in sent.messages
            if message.role != "system"
            for part in message.leaves()
            if isinstance(part, Opaque)
        ]
        for guess in (reasoning, attachments, [*reasoning, *attachments, *unknown]):
            yield _blocks("guess", guess)


def _sealed(refusal: Refusal, sent: Request, parts: list[Part]) -> Iterator[Remedy]:
    """What only the provider can read or find. Finding each bad item would cost a request, so all go."""
    reasoning = [part.fingerprint for part in parts if isinstance(part, Reasoning)]
    if refusal.search(_REASONING):
        compactions = [part for part in parts if isinstance(part, Compaction) and part.seal]
        named = [
            part for part in compactions if isinstance(id := part.node.get("id"), str) and id in refusal.text
        ]
        yield from (_blocks("block", [part]) for part in named)
        yield _fingerprints("reasoning", reasoning)
        yield _blocks("block", compactions)
    if refusal.search(_SIGNATURES):
        yield _fingerprints(
            "reasoning", (signature_fingerprint(part) for part in parts if signature_of(part))
        )
    if refusal.search(_STALE_ITEMS):
        unsealed = [part.fingerprint for part in parts if isinstance(part, Reasoning) and not part.seal]
        yield _fingerprints("item", [*unsealed, *map(item_fingerprint, sent.messages)])


def _unplaced_media(refusal: Refusal, attachments: list[Attachment]) -> Iterator[Remedy]:
    """The refusal says what kind of attachment, but not which."""
    if refusal.search(_LINKS):
        links = [part for part in attachments if part.url]
        yield _blocks("block", [part for part in links if part.url and part.url in refusal.text] or links)
    if refusal.search(_STORED_FILES):
        yield _blocks("block", (part for part in attachments if part.stored and part.text is None))
    if refusal.status in (200, 400, 415, 422, 500) and refusal.search(_MEDIA):
        typed = [
            part
            for part in attachments
            if part.mime and refusal.search(f"unsupported.*{re.escape(part.mime)}")
        ]
        kind = "image" if refusal.search(r"\bimage") else "document"
        same_kind = typed or [part for part in attachments if part.kind == kind]
        # A conversation that worked until now most likely choked on its newest attachment.
        yield _blocks("block", same_kind if typed else same_kind[-1:])
        yield _blocks("block", same_kind)


def _is_malformed(part: Attachment) -> bool:
    return part.kind == "image" and (bool(part.problem) or not part.tidy or part.foreign)


def _blocks(code: str, parts: Iterable[Part]) -> Remedy:
    return _fingerprints(code, (part.fingerprint for part in parts))


def _fingerprints(code: str, fingerprints: Iterable[str]) -> Remedy:
    return Remedy(code, "blocks", "refused", " ".join(sorted(set(filter(None, fingerprints)))), local=True)
