"""The many ways to say "too long" and "no images"."""

from tests.standin.refusal import Refusal

_EXCEEDED = "context_length_exceeded"


def _maximum(limit):
    return f"This model's maximum context length is {limit} tokens."


def _mistral(message):
    return Refusal(message, body={"object": "error", "message": message, "type": "invalid_request_error"})


def _wrapped(inner):
    raw = f'{{"error": {{"message": "{inner}"}}}}'
    return Refusal("Provider returned error", code=400, metadata={"raw": raw, "provider_name": "Anthropic"})


# Each takes the input tokens, the limit and the output tokens that count against it.
OVERFLOW = {
    "anthropic": lambda n, limit, out: Refusal(
        f"prompt is too long: {n} tokens > {limit} maximum"
        if n > limit
        else f"input length and `max_tokens` exceed context limit: {n} + {out} > {limit}, "
        "decrease input length or `max_tokens` and try again"
    ),
    "vertex-claude": lambda *_: Refusal("Prompt is too long", 413, type="invalid_request_error"),
    "bedrock": lambda *_: Refusal("Input is too long for requested model."),
    "bedrock-claude": lambda n, limit, out: Refusal(
        f"The model returned the following errors: prompt is too long: {n} tokens > {limit} maximum"
    ),
    "bedrock-bytes": lambda *_: Refusal("The model returned the following errors: too many total text bytes"),
    "gateway": lambda *_: Refusal("capability_rejected: prompt_too_long"),
    "responses": lambda *_: Refusal(
        "Your input exceeds the context window of this model. Please adjust your input and try again.",
        code=_EXCEEDED,
        param="input",
    ),
    "chat": lambda n, limit, out: Refusal(
        f"Input tokens exceed the configured limit of {limit} tokens. Your messages resulted in {n} tokens.",
        code=_EXCEEDED,
        param="messages",
    ),
    "chat-older": lambda n, limit, out: Refusal(
        f"{_maximum(limit)} However, your messages resulted in {n} tokens.", code=_EXCEEDED, param="messages"
    ),
    "tokens-per-minute": lambda n, limit, out: Refusal(
        f"Request too large for gpt-5.5 in organization org-x on tokens per min (TPM): Limit {limit}, "
        f"Requested {n}.",
        429,
        code="rate_limit_exceeded",
        type="tokens",
    ),
    "deepseek": lambda n, limit, out: Refusal(
        f"{_maximum(limit)} However, you requested {n + out} tokens ({n} in the messages, {out} in the "
        "completion)."
    ),
    "vllm": lambda n, limit, out: Refusal(
        f"{_maximum(limit)} However, you requested {out} output tokens and your prompt contains at least "
        f"{limit - out + 1} input tokens, for a total of at least {limit + 1} tokens."
    ),
    "vllm-characters": lambda n, limit, out: Refusal(
        f"{_maximum(limit)} However, you requested {out} output tokens and your prompt contains {n * 4} "
        "characters."
    ),
    "vllm-older": lambda n, limit, out: Refusal(
        f"'max_tokens' or 'max_completion_tokens' is too large: {out}. This model's maximum context length "
        f"is {limit} tokens and your request has {n} input tokens ({out} > {limit} - {n})."
    ),
    "llama.cpp": lambda n, limit, out: Refusal(
        f"request ({n} tokens) exceeds the available context size ({limit} tokens), try increasing it",
        code=400,
        type="exceed_context_size_error",
        n_prompt_tokens=n,
        n_ctx=limit,
    ),
    "ollama": lambda *_: Refusal("prompt too long; exceeded max context length"),
    "openrouter": lambda n, limit, out: Refusal(
        f"This endpoint's maximum context length is {limit} tokens. However, you requested about {n + out} "
        "tokens."
    ),
    "openrouter-wrapped": lambda n, limit, out: _wrapped(f"prompt is too long: {n} tokens > {limit} maximum"),
    "groq": lambda *_: Refusal("Please reduce the length of the messages or completion.", param="messages"),
    "mistral": lambda n, limit, out: _mistral(
        f"Prompt contains {n} tokens and 0 draft tokens, too large for model with {limit} maximum context "
        "length"
    ),
    "xai": lambda n, limit, out: Refusal(
        f"This model's maximum prompt length is {limit} but the request contains {n} tokens."
    ),
    "copilot": lambda n, limit, out: Refusal(f"prompt token count of {n} exceeds the limit of {limit}"),
    "gemini": lambda n, limit, out: Refusal(
        f"The input token count exceeds the maximum number of tokens allowed {limit}."
    ),
    "gemini-older": lambda n, limit, out: Refusal(
        f"The input token count ({n}) exceeds the maximum number of tokens allowed ({limit})."
    ),
    "vertex-gemini": lambda n, limit, out: Refusal(
        f"Unable to submit request because the input token count is {n} but model only supports up to {limit}."
    ),
}
# These servers always count the requested output.
COUNTS_OUTPUT = frozenset({"deepseek", "vllm", "vllm-characters", "vllm-older", "openrouter"})

# The message and its status.
TEXT_ONLY = {
    "openai": ("Invalid content type. image_url is only supported by certain models.", 400),
    "gpt-3.5": ("Invalid content type. image_url is only supported by certain models.", 500),
    "deepseek": (
        "Failed to deserialize the JSON body into the target type: messages[0]: unknown variant `image_url`, "
        "expected `text` at line 1 column 90",
        400,
    ),
    "openrouter": ("No endpoints found that support image input", 404),
    "vllm": ("stand-in is not a multimodal model", 400),
    "llama.cpp": ("image input is not supported - hint: if this is unexpected, provide the mmproj", 500),
    "groq": ("messages[0].content must be a string", 400),
    "other": ("The model does not support image input but some images are present in the request.", 400),
    "gemini": ("Image input modality is not enabled for models/stand-in", 400),
}
