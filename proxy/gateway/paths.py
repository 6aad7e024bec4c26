"""The paths that a route's own credential may be used on.

A provider's key also opens its files, batches, stored replies and admin API, which hold other teams' data.
So the list is of whole paths, never of endings, and a name in a path cannot span a slash.
"""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

_VERSION = r"(?:/v\d+(?:alpha|beta)?\d*)?"
_NAME = r"\w[\w.@-]*"
# A Bedrock model may be an ARN, whose colons and one slash arrive escaped.
_BEDROCK_MODEL = r"\w(?:[\w.:-]|%3[Aa])*(?:%2[Ff]\w(?:[\w.:-]|%3[Aa])*)?"
_VERTEX = rf"(?:/projects/{_NAME}/locations/{_NAME})?"
_PREFIX = rf"(?:/api|/anthropic|/openai(?:/deployments/{_NAME})?)?{_VERSION}(?:/openai)?"
_GOOGLE_VERBS = (
    "generateContent|streamGenerateContent|countTokens|embedContent|batchEmbedContents"
    "|rawPredict|streamRawPredict"
)
_CALLS = (
    "messages|messages/count_tokens|chat/completions|completions|embeddings"
    "|responses|responses/compact|responses/input_tokens"
)
_INFERENCE = re.compile(
    "|".join(
        (
            rf"POST {_PREFIX}/(?:{_CALLS})",
            rf"POST {_VERSION}{_VERTEX}(?:/publishers/{_NAME})?/models/{_NAME}:(?:{_GOOGLE_VERBS})",
            rf"POST {_VERSION}{_VERTEX}/endpoints/openapi/chat/completions",
            rf"POST /model/{_BEDROCK_MODEL}/"
            "(?:converse|converse-stream|invoke|invoke-with-response-stream|count-tokens)",
            rf"GET {_PREFIX}/models(?:/{_NAME})?",
        )
    ),
    re.ASCII,
)


def is_open(method: str, path: str, also: Iterable[str] = ()) -> bool:
    """`path` is below the route, as sent. `also` has shell-style patterns, such as "GET /v1/files/*"."""
    request = f"{method} {path}"
    return bool(_INFERENCE.fullmatch(request)) or any(
        fnmatchcase(path if pattern.startswith("/") else request, pattern) for pattern in also
    )
