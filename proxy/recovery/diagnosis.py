"""From a refusal that is not about size to the lessons that might cure it, narrowest first."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fairlead.proxy.recovery import pointing
from fairlead.proxy.recovery.guesses import blind_guesses, suspect_attachments
from fairlead.proxy.recovery.limits import tighter_limits
from fairlead.proxy.recovery.refusal import Refusal
from fairlead.sanitizers.parts import (
    Attachment,
    Compaction,
    Opaque,
    Part,
    Reasoning,
    ServerTool,
    Text,
    ToolCall,
    ToolResult,
)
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
    fields = [Remedy("field", "field", field) for pointer in found if (field := pointer.field)]
    blocks = [remedy for pointer in found for remedy in _at(pointer, parts)]
    yield from fields + blocks if pointing.refuses_a_field(refusal) else blocks + fields
    if not any(pointer.part for pointer in found):
        yield from (_blocks("block", suspects) for suspects in suspect_attachments(refusal, attachments))
    if not found:
        yield from (_blocks("guess", guess) for guess in blind_guesses(refusal, sent))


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


def _at(pointer: pointing.Pointer, parts: list[Part]) -> Iterator[Remedy]:
    """Whatever it points at, unless that is a user's text."""
    part, message = pointer.part, pointer.message
    if isinstance(part, Reasoning):
        yield _blocks("reasoning", (each for each in parts if isinstance(each, Reasoning)))
    elif isinstance(part, ServerTool):
        yield _blocks(
            "block", (each for each in parts if isinstance(each, ServerTool) and each.id == part.id)
        )
    elif isinstance(part, Text | ToolCall | ToolResult) and not pointer.is_at_content:
        return
    elif isinstance(part, ToolResult):
        yield _blocks("block", (each for each in part.parts if not isinstance(each, Text)))
        yield _blocks("block", part.parts)
    elif part is None:
        yield _blocks("block", (each for each in message.leaves() if isinstance(each, Attachment | Opaque)))
    elif not isinstance(part, Text) or message.role == "assistant" or part not in message.parts:
        yield _blocks("block", [part])


def _is_malformed(part: Attachment) -> bool:
    return part.kind == "image" and (bool(part.problem) or not part.tidy or part.foreign)


def _blocks(code: str, parts: Iterable[Part]) -> Remedy:
    return _fingerprints(code, (part.fingerprint for part in parts))


def _fingerprints(code: str, fingerprints: Iterable[str]) -> Remedy:
    return Remedy(code, "blocks", "refused", " ".join(sorted(set(filter(None, fingerprints)))), local=True)
