"""What a provider takes, as data. Rules ask a profile; they never match a host or a model name.

Where a provider's sources disagree, the looser limit stands, and the tighter one is learned from
its refusal.
"""

import re
from dataclasses import dataclass
from typing import Literal

# Model families differ in what things cost, and not in what is allowed.
# Models that share a vocabulary and a chat template. "openai" is any other on OpenAI's APIs.
Tokenizer = Literal[
    "openai",
    "gpt-4",
    "gpt-5",
    "gpt-oss",
    "claude",
    "claude-5",
    "gemini",
    "gemini-3",
    "gemini-3-vertex",
    "deepseek",
    "grok",
    "llama",
    "mistral",
    "nova",
    "qwen",
]
# It decides the price of PDFs, audio and video too.
ImagePricing = Literal[
    "claude",
    "claude-large",
    "openai-tiles",
    "openai-patches",
    "gemini-crops",
    "gemini-tiles",
    "gemini",
    "llama",
    "mistral",
]

# The first match wins.
_FAMILIES: tuple[tuple[re.Pattern[str], Tokenizer, ImagePricing], ...] = (
    (re.compile(r"claude-(3|v2|\w{1,12}-4(?![-.][7-9]\b)|4(?![-.][7-9]\b))"), "claude", "claude"),
    (re.compile(r"claude"), "claude-5", "claude-large"),
    (re.compile(r"gpt-oss"), "gpt-oss", "openai-patches"),
    (re.compile(r"gpt-4\.1-[mn]"), "gpt-4", "openai-patches"),
    (re.compile(r"gpt-[34]"), "gpt-4", "openai-tiles"),
    (re.compile(r"gpt-5(\.1)?(?![.\d]|(-codex)?-(mini|nano))"), "gpt-5", "openai-tiles"),
    (re.compile(r"gpt-[5-9]|(^|/)o[134]\b"), "gpt-5", "openai-patches"),
    (re.compile(r"gemini-2\.0"), "gemini", "gemini-crops"),
    (re.compile(r"gemini-[12]"), "gemini", "gemini-tiles"),
    (re.compile(r"gemini"), "gemini-3", "gemini"),
    (re.compile(r"deepseek"), "deepseek", "openai-patches"),
    (re.compile(r"grok"), "grok", "openai-patches"),
    (re.compile(r"qwen"), "qwen", "openai-patches"),
    (re.compile(r"(mi[sx]|mini?s|magis|devs|codes|pix|vox)tral"), "mistral", "mistral"),
    (re.compile(r"(?<!o)llama-?\d"), "llama", "llama"),
    (re.compile(r"\bnova-"), "nova", "openai-patches"),
)

# A key of `APIS`.
DialectName = str
Provider = Literal["anthropic", "openai", "azure", "gemini", "vertex", "bedrock"]

MIB = 1 << 20
PLAIN_CHARACTERS = "a-zA-Z0-9_-"
WEB_IMAGES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})


def family_of(model: str, provider: str | None = None) -> tuple[Tokenizer, ImagePricing] | None:
    """Says how this model counts text and media, if its name tells."""
    name = model.lower()
    for pattern, tokenizer, pricing in _FAMILIES:
        if pattern.search(name):
            # Vertex does not count the thoughts that come back in signatures.
            if tokenizer == "gemini-3" and provider == "vertex":
                return "gemini-3-vertex", pricing
            return tokenizer, pricing
    return None


@dataclass(frozen=True, slots=True)
class Profile:
    # Limits, which a route may override.
    max_request_bytes: int | None = None
    # Images and PDF pages together, and images alone.
    max_media: int | None = None
    max_images: int | None = None
    max_documents: int | None = None
    max_messages: int | None = None
    # Of base64, which is what providers measure.
    max_image_bytes: int | None = None
    max_document_bytes: int | None = None
    max_image_side: int | None = None
    # With more than `many_images` in a request, no side may pass `many_images_side`.
    many_images: int = 20
    many_images_side: int | None = None
    max_pdf_pages: int | None = None
    max_text_chars: int | None = None
    max_arguments_chars: int | None = None
    max_tool_id_chars: int | None = None
    max_tool_name_chars: int | None = None
    max_cache_marks: int | None = None
    image_types: frozenset[str] = WEB_IMAGES
    images: bool = True
    pdfs: bool = True
    image_urls: bool = True
    document_urls: bool = True
    media_in_results: bool = True

    # Facts of the API.
    media_in_error_results: bool = True
    media_in_system: bool = False
    media_in_replies: bool = False
    # It takes more kinds of file than images and PDFs, so a native part of any type is left to it.
    other_files: bool = False
    # Prefixes of the further types that a foreign part is converted for.
    other_types: tuple[str, ...] = ()
    https_only: bool = False
    checks_media_labels: bool = False
    tool_id_characters: str | None = None
    tool_name_characters: str | None = None
    # A regular expression for the name of a tool that is declared.
    declared_tool_name: str = f"[{PLAIN_CHARACTERS}]+"
    checks_property_keys: bool = False
    unique_tool_ids: bool = False
    adjacent_results: bool = True
    # The results of one reply must all stand in one message.
    results_together: bool = False
    # Results are paired with calls by their order.
    results_by_position: bool = False
    blank_text: bool = True
    # A system message inside the history must stand between a user's message and the reply.
    system_before_reply: bool = False
    # Reasoning is signed together with everything before it.
    binds_reasoning: bool = False
    tokenizer: Tokenizer = "openai"
    image_pricing: ImagePricing = "openai-patches"

    # This table was not written for the host, so its rules and limits wait for a refusal.
    asks_first: bool = False
    # Rules of this table that wait for a refusal even at its own providers.
    waiting: frozenset[str] = frozenset()

    # Set by the operator or by lessons. `told` names the fields above that they have set.
    told: frozenset[str] = frozenset()
    rules_on: frozenset[str] = frozenset()
    rules_off: frozenset[str] = frozenset()
    refused_blocks: frozenset[str] = frozenset()
    refused_types: frozenset[str] = frozenset()
    refused_fields: frozenset[str] = frozenset()
    refused_keywords: frozenset[str] = frozenset()
    # Each names a rule, and a tool that the provider refuses without that rule.
    refused_tools: frozenset[str] = frozenset()
    max_tools: int | None = None
