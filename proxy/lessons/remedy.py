"""A remedy is one thing to try after a refusal. Each kind applies itself to a plan, and describes itself."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from fairlead.proxy.engine.plan import Plan
from fairlead.proxy.records.readable import size

# What each limit of a profile means. Its value fills in `number`, or `size` if it is in bytes.
_LIMITS = {
    "images": "without its images",
    "pdfs": "with its PDFs as text",
    "media_in_results": "with attachments moved out of tool results",
    "image_urls": "without links to images",
    "max_request_bytes": "shrunk to {size}",
    "max_image_bytes": "with each image reduced to {size} at most",
    "max_document_bytes": "with no document over {size}",
    "max_image_side": "with its images scaled down to at most {number:,} pixels a side",
    "many_images_side": "with its images scaled down to at most {number:,} pixels a side",
    "many_images": "with smaller images, since it has more than {number:,}",
    "max_images": "with at most {number:,} images",
    "max_media": "with at most {number:,} attachments",
    "max_documents": "with at most {number:,} documents",
    "max_messages": "with at most {number:,} messages",
    "max_tools": "with at most {number:,} tools",
    "max_cache_marks": "with at most {number:,} cache marks",
    "max_pdf_pages": "with at most {number:,} pages of each PDF",
    "max_text_chars": "with each text trimmed to {number:,} characters at most",
    "max_arguments_chars": "with each call's arguments trimmed to {number:,} characters at most",
    "max_tool_id_chars": "with call ids of at most {number:,} characters",
    "max_tool_name_chars": "with tool names of at most {number:,} characters",
}


@dataclass(frozen=True)
class Remedy:
    """The base class adds `name` to a set in the profile. Stored lessons hold a kind, a name and a value."""

    kind: ClassVar[str] = ""
    profile_field: ClassVar[str]
    # How a sentence says that a request was sent with it.
    phrase: ClassVar[str] = "with another change"

    name: str
    value: str = ""

    @classmethod
    def listing(cls, entries: Iterable[str]) -> list["Remedy"]:
        """Returns the remedy whose value lists these, or nothing if there are none."""
        value = " ".join(sorted(set(filter(None, entries))))
        # Such lists add up, so each has a name of its own.
        return [cls(hashlib.sha256(value.encode()).hexdigest()[:8], value)] if value else []

    def apply(self, plan: Plan, max_output: int) -> Plan:
        members = getattr(plan.profile, self.profile_field).union(self.value.split() or [self.name])
        return _with_profile(plan, {self.profile_field: members})

    def describe(self) -> str:
        phrase = _LIMITS.get(self.name, self.phrase) if isinstance(self, Limit) else self.phrase
        number = int(self.value) if self.value.isdecimal() else 0
        return phrase.format(name=self.name, number=number, size=size(number))

    @property
    def is_about_size(self) -> bool:
        return isinstance(self, Budget) or self.name == "max_request_bytes"

    def __str__(self) -> str:
        return f"{self.kind}:{self.name}" + (f"={self.value}" if 0 < len(self.value) <= 24 else "")


class RunRule(Remedy):
    kind, profile_field, phrase = "rule", "rules_on", "repaired by the rule {name}"


class DropType(Remedy):
    kind, profile_field, phrase = "type", "refused_types", "without blocks of the type “{name}”"


class DropField(Remedy):
    kind, profile_field, phrase = "field", "refused_fields", "without the field “{name}”"


class DropBlocks(Remedy):
    """Its value lists fingerprints."""

    kind, profile_field = "blocks", "refused_blocks"
    phrase = "without the blocks under suspicion"


class DropKeyword(Remedy):
    kind, profile_field = "keyword", "refused_keywords"
    phrase = "with the keyword “{name}” of its tools' schemas in their descriptions"


class EditTools(Remedy):
    """Its value lists tools, each after the rule that is to edit it or leave it out."""

    kind, profile_field, phrase = "tools", "refused_tools", "with some tools simplified or left out"


class Limit(Remedy):
    """Its name is a field of the profile."""

    kind = "limit"

    def apply(self, plan: Plan, max_output: int) -> Plan:
        profile, value = plan.profile, int(self.value)
        current = getattr(profile, self.name)
        if isinstance(current, bool):
            value = bool(value)
        elif current is not None and (self.name in profile.told or not profile.asks_first):
            value = min(current, value)
        return _with_profile(plan, {self.name: value, "told": profile.told | {self.name}})


class Budget(Remedy):
    """Its value is a number of tokens. Its name is the output that shared the window with them, or 0."""

    kind, phrase = "budget", "shrunk to at most {number:,} tokens by its own estimate"

    def apply(self, plan: Plan, max_output: int) -> Plan:
        if int(self.name) > max_output:
            return plan
        return replace(plan, budget=min(int(self.value), plan.budget or int(self.value)))


class VoidReasoning(Remedy):
    """Its value is the number of messages whose reasoning is void."""

    kind, phrase = "muted", "without the reasoning that the cut voids"

    def apply(self, plan: Plan, max_output: int) -> Plan:
        return replace(plan, void_before=max(plan.void_before, int(self.value)))


class Unedited(Remedy):
    """It takes back all of Fairlead's edits but masking. It is never kept as a lesson."""

    kind, phrase = "unedited", "as the agent had written it"

    def apply(self, plan: Plan, max_output: int) -> Plan:
        return replace(plan, mode="report")


def remedy_of(kind: str, name: str, value: str) -> Remedy:
    kinds = {remedy.kind: remedy for remedy in Remedy.__subclasses__()}
    return kinds.get(kind, Remedy)(name, value)


def read_remedy(text: str) -> Remedy:
    """Reads a remedy as a record spells it."""
    kind, _, rest = text.partition(":")
    name, _, value = rest.partition("=")
    return remedy_of(kind, name, value)


without_blocks = DropBlocks.listing


def limit(name: str, value: int) -> Remedy:
    return Limit(name, str(int(value)))


def _with_profile(plan: Plan, fields: dict[str, Any]) -> Plan:
    return replace(plan, profile=replace(plan.profile, **fields))
