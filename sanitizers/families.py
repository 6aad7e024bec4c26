"""Model families, which differ in what things cost and not in what is allowed."""

import re
from typing import Literal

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
