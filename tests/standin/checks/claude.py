"""The rules of Claude itself, which hold on the Messages API and on Converse."""

import math
import re

from tests.standin import seals
from tests.standin.checks import files
from tests.standin.checks.base import BaseCheck, repeated
from tests.standin.refusal import require

NO_PREFILL = (
    "This model does not support assistant message prefill. The conversation must end with a user message."
)
MODIFIED = (
    "`thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified. These "
    "blocks must remain as they were in the original response."
)
_JSON_TYPES = {"object", "array", "string", "number", "integer", "boolean", "null"}


class ClaudeCheck(BaseCheck):
    def __post_init__(self):
        self.pictures = []
        self.pages = 0
        self.ttls = []
        # The paths of blocks that stand beside some text. Whitespace is taken there.
        self.beside_words = set()

    def text(self, path, role, text, call_id=""):
        require(isinstance(text, str), f"{path}.text: Input should be a valid string")
        require(text, f"{path}: text content blocks must be non-empty")
        is_taken = text.strip() or path in self.beside_words
        require(is_taken, f"{path}: text content blocks must contain non-whitespace text")
        self.seen.add(role, "text", text, id=call_id)

    def image(self, path, role, mime, encoded, call_id=""):
        require(
            mime in files.WEB_IMAGES,
            f"{path}.image.source.base64.media_type: Input should be 'image/jpeg', 'image/png', 'image/gif' or "
            "'image/webp'",
        )
        where = f"{path}.image.source.base64"
        limit = self.quirks.max_image_bytes or (5 if self.on_bedrock else 10) * files.MIB
        require(encoded, f"{where}: image cannot be empty")
        require(
            len(encoded) <= limit,
            f"{where}: image exceeds {limit // files.MIB} MB maximum: {len(encoded)} bytes > {limit} bytes",
        )
        data = files.decode(encoded)
        require(data, f"{where}: invalid base64 data")
        picture = files.picture(data)
        require(picture and picture.mime in files.WEB_IMAGES, "Could not process image")
        require(
            picture.mime == mime,
            f"{where}: The image was specified using the {mime} media type, but the image appears to be a "
            f"{picture.mime} image",
        )
        require(
            picture.side <= 8000,
            f"{where}.data: At least one of the image dimensions exceed max allowed size: 8000 pixels",
        )
        self.pictures.append((where, picture))
        tokens = picture.patches(28 * max(1, picture.side / 2576))
        self.seen.add(role, "image", data=data, id=call_id, tokens=min(math.ceil(tokens), 4784))

    def pdf(self, path, role, encoded, call_id=""):
        where = f"{path}.pdf.source.base64.data"
        data = files.decode(encoded)
        require(data is not None, f"{where}: invalid base64 data")
        pages = files.pdf_pages(data)
        limit = self.quirks.max_pdf_pages or 600
        require(pages is not None, f"{where}: The PDF specified is password protected.")
        require(pages, f"{where}: The PDF specified was not valid.")
        require(pages <= limit, f"{where}: A maximum of {limit} PDF pages may be provided.")
        self.pages += pages
        self.seen.add(role, "document", data=data, id=call_id, tokens=pages * files.PAGE_TOKENS)

    @property
    def on_bedrock(self):
        return self.quirks.host == "bedrock"

    def media_totals(self):
        images, limit = len(self.pictures), self.quirks.max_images or 600
        require(
            images + self.pages <= limit,
            f"Too much media: {self.pages} document pages + {images} images > {limit}",
        )
        hosted = self.on_bedrock or self.quirks.host == "vertex"
        if images + hosted * len(self.seen.documents) > 20:
            side = self.quirks.many_images_side
            for where, picture in self.pictures:
                require(
                    picture.side <= side,
                    f"{where}.data: At least one of the image dimensions exceed max allowed size for "
                    f"many-image requests: {side} pixels",
                )

    def mark(self, path, ttl):
        require(
            ttl != "1h" or "5m" not in self.ttls,
            f"{path}.cache_control.ttl: a ttl='1h' cache_control block must not come after a ttl='5m' "
            "cache_control block.",
        )
        self.ttls.append(ttl or "5m")
        self.seen.mark()

    def mark_total(self):
        found = len(self.ttls)
        require(found <= 4, f"A maximum of 4 blocks with cache_control may be provided. Found {found}.")

    def thinking(self, path, text, signature, drops_unbound=False):
        invalid = f"{path}: Invalid `signature` in `thinking` block"
        facts = seals.unseal(signature)
        require(facts and facts[0] == "claude", invalid)
        _, digest, history, previous = facts
        require(digest == seals.digest(text), f"{path}: {MODIFIED}")
        if self.quirks.bound_thinking and history:
            bound = history == self.seen.fingerprint and seals.last_thought(self.seen) in ("", previous)
            if not bound and drops_unbound:
                return
            require(bound, f"{invalid}. The block is bound to a different conversation.")
        self.seen.add("assistant", "reasoning", text)

    def redacted_thinking(self, path, data):
        require(data == seals.CLAUDE_BLOB, f"{path}: Invalid `data` in `redacted_thinking` block")
        self.seen.add("assistant", "reasoning", data)

    def prefill(self, last_text):
        require(self.quirks.prefill or self.counting, NO_PREFILL)
        require(
            last_text == last_text.rstrip(),
            "messages: final assistant content cannot end with trailing whitespace",
        )

    def tool_names(self, names):
        pattern = f"^[a-zA-Z0-9_-]{{1,{self.quirks.max_tool_name}}}$"
        for index, name in enumerate(names):
            require(
                re.fullmatch(pattern, name),
                f"tools.{index}.custom.name: String should match pattern '{pattern}'",
            )
        require(not repeated(names), "tools: Tool names must be unique.")

    def schema(self, index, schema, strict=False):
        path = f"tools.{index}.custom.input_schema"
        require(
            not {"oneOf", "allOf", "anyOf"} & set(schema),
            f"{path}: input_schema does not support oneOf, allOf, or anyOf at the top level",
        )
        require("type" in schema, f"{path}.type: Field required")
        require(schema["type"] == "object", f"{path}.type: Input should be 'object'")
        keys = "^[a-zA-Z0-9_.-]{1,64}$"
        require(
            all(re.fullmatch(keys, key) for key in schema.get("properties") or ()),
            f"{path}.properties: Property keys should match pattern '{keys}'",
        )
        for node in _subschemas(schema):
            require(
                _is_draft_2020(node),
                f"{path}: JSON schema is invalid. It must match JSON Schema draft 2020-12",
            )
            if strict:
                require(
                    node.get("type") != "object" or node.get("additionalProperties") is False,
                    f"tools.{index}.custom: For 'object' type, 'additionalProperties' must be explicitly set to "
                    "false",
                )
                require(
                    not (self.quirks.standard_keywords and "nullable" in node),
                    f"tools.{index}.custom: For '{node.get('type')}' type, property 'nullable' is not supported",
                )


def _subschemas(schema):
    if not isinstance(schema, dict):
        return
    yield schema
    for key in ("properties", "$defs", "definitions"):
        if isinstance(schema.get(key), dict):
            for inner in schema[key].values():
                yield from _subschemas(inner)
    for key in ("oneOf", "allOf", "anyOf", "prefixItems"):
        for inner in schema.get(key) or ():
            yield from _subschemas(inner)
    for key in ("items", "additionalProperties", "not"):
        yield from _subschemas(schema.get(key))


def _is_draft_2020(node):
    """Only the ways in which older drafts and OpenAPI differ from it."""
    types = node.get("type", [])
    return (
        set([types] if isinstance(types, str) else types) <= _JSON_TYPES
        and isinstance(node.get("required", []), list)
        and isinstance(node.get("properties", {}), dict)
        and not isinstance(node.get("items"), list)
        and not any(isinstance(node.get(key), bool) for key in ("exclusiveMinimum", "exclusiveMaximum"))
    )
