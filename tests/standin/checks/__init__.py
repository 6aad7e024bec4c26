"""Each API's rules. A check returns what the model would see, or raises the provider's refusal."""

import json
import re

from tests.standin.checks import anthropic, bedrock, chat, gemini, responses
from tests.standin.checks.files import MIB
from tests.standin.quirks import Quirks
from tests.standin.refusal import Refusal, require
from tests.standin.seen import Seen
from tests.standin.wordings import COUNTS_OUTPUT, OVERFLOW, TEXT_ONLY

_CHECKS = {
    "anthropic": anthropic.Check,
    "chat": chat.Check,
    "responses": responses.Check,
    "gemini": gemini.Check,
    "bedrock": bedrock.Check,
}
_BODY_MIB = {
    ("anthropic", None): 128,
    ("anthropic", "vertex"): 30,
    ("anthropic", "bedrock"): 20,
    ("bedrock", None): 20,
    ("bedrock", "bedrock"): 20,
    ("gemini", None): 100,
}
_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")


def check(dialect, body, quirks=None, *, model=None, counting=False, betas=""):
    """`body` is bytes or a dict. `model` is for the APIs that name it in the path."""
    quirks = quirks or Quirks()
    raw = body if isinstance(body, bytes) else json.dumps(body).encode()
    _check_size(dialect, len(raw), quirks)
    body = _parse(raw)
    seen = Seen(quirks.bytes_per_token)
    try:
        _CHECKS[dialect](body, quirks, seen, model or body.get("model") or "", counting, betas).run()
    except (AttributeError, KeyError, TypeError) as error:
        raise Refusal(f"The request is malformed: {error!r}") from error
    if quirks.text_only and (seen.images or seen.urls):
        raise Refusal(*TEXT_ONLY[quirks.text_only])
    require(quirks.pdfs or not seen.documents, "This model does not support PDF input.")
    if quirks.window and not counting:
        _check_window(dialect, body, seen.tokens, quirks)
    if quirks.veto and (refusal := quirks.veto(body, seen)):
        raise refusal
    return seen


def refusal_of(dialect, body, quirks=None, **options):
    """The message that this request is refused with, or None."""
    try:
        check(dialect, body, quirks, **options)
    except Refusal as refusal:
        return refusal.message
    return None


def _parse(raw):
    try:
        body = json.loads(raw.decode())
        if _SURROGATE_ESCAPE.search(raw):
            json.dumps(body, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise Refusal("The request body is not valid JSON: no low surrogate in string") from None
    except (ValueError, RecursionError) as error:
        raise Refusal(f"The request body is not valid JSON: {error}") from None
    require(isinstance(body, dict), "The request body must be a JSON object")
    return body


def _check_size(dialect, size, quirks):
    limit = quirks.max_body_bytes or _BODY_MIB.get((dialect, quirks.host), 500) * MIB
    if dialect == "gemini":
        require(size <= limit, f"Request payload size exceeds the limit: {limit} bytes.")
    require(size <= limit, "Request exceeds the maximum size", 413)


def _check_window(dialect, body, tokens, quirks):
    wording = quirks.overflow or (quirks.server if quirks.server in OVERFLOW else dialect)
    output = 0
    if quirks.output_counts or wording in COUNTS_OUTPUT:
        settings = {**body, **body.get("inferenceConfig", {})}
        names = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxTokens")
        output = next((settings[name] for name in names if settings.get(name)), 0)
    if tokens + output > quirks.window:
        refusal = OVERFLOW[wording](tokens, quirks.window, output)
        refusal.in_stream = quirks.overflow_in_stream
        raise refusal
