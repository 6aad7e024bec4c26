"""What differs between models, accounts and hosts that speak the same API."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Quirks:
    # "vertex", "bedrock" or "azure". Over HTTP the path sets it.
    host: str | None = None
    # On Chat and Responses: "openai", "mistral", "deepseek", "moonshot", "vllm" or "llama.cpp".
    server: str = "openai"

    window: int | None = None
    # A key of wordings.OVERFLOW. By default the API's own.
    overflow: str | None = None
    # Whether the output that a request asks for counts against the window.
    output_counts: bool = False
    # Whether a streamed request hears of its overflow inside a 200.
    overflow_in_stream: bool = False
    bytes_per_token: float = 4

    # None stands for the limit that the host documents.
    max_body_bytes: int | None = None
    max_image_bytes: int | None = None
    max_images: int | None = None
    max_pdf_pages: int | None = None
    many_images_side: int = 3000
    max_call_id: int = 64
    max_tool_name: int = 128

    # A key of wordings.TEXT_ONLY: the model takes no attachments, and says so in these words.
    text_only: str | None = None
    pdfs: bool = True
    prefill: bool = True
    system_role: bool = True
    forced_tool_choice: bool = True
    # Claude: a thinking block is valid only after the very history that it was made for.
    bound_thinking: bool = False
    # Older Claude: with thinking on, a tool loop must open with a thinking block.
    thinking_in_tool_loops: bool = False
    # Claude 5.6: strict tools take only standard keywords.
    standard_keywords: bool = False
    # Converse: the user starts, roles alternate, and results share no turn with text.
    strict_order: bool = False
    # Converse: whether the model takes reasoning back.
    reasoning: bool = True
    # Chat: an image in a tool message gets a 200, and the model never sees it.
    ignores_misplaced_images: bool = False
    # Gemini 3 and later want the calls of the current turn signed.
    thought_signatures: bool = True
    # Some Vertex routes: no `id` on calls, and a text part is required.
    call_ids: bool = True
    needs_text: bool = False
    # Responses: the ids of the responses and items that the provider has stored. None: whatever is named.
    stored: frozenset[str] | None = None

    # Block types, fields and roles that the provider has added since these checks were written.
    novel: frozenset[str] = frozenset()
    # A rule of your own, run last: veto(body, seen) returns a Refusal or None.
    veto: Callable | None = None
