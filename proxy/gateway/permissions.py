"""What a request may ask for: the paths that a route's credential opens, and the allowed models."""

import json
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import parse_qsl, unquote

from fairlead.proxy.config.routes import Route
from fairlead.proxy.gateway.callers import Caller
from fairlead.proxy.wire.errors import Rejection
from fairlead.sanitizers.bounds import check_values

# A provider's key also opens its files, batches, stored replies and admin API, which hold other teams' data.
# So the list is of whole paths, never of endings, and a name in a path cannot span a slash.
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
    "|responses|responses/compact|responses/input_tokens|alpha/search"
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

_IN_PATH = re.compile(
    r"/(?:models|tunedModels)/([^/:]+):|/endpoints/([^/:]+):|/(?:deployments|engines)/([^/]+)/|/model/(.+)/[\w-]+/?$"
)
# Such as a tool's `model`, OpenRouter's `models` and `analysis_models`, and LiteLLM's `fallbacks`.
_MODEL_FIELD_ENDINGS = ("model", "models", "model_id", "modelid", "fallbacks")
# These hold the agent's own data, in which "model" is just a word: calls, results, labels and schemas.
# A tool's `parameters` may be a schema or a hosted tool's settings, so a schema's keywords are listed too.
_DATA_FIELD = re.compile(
    r"args|arguments|output|response|json|structuredcontent|.*metadata|labels|variables"
    r"|.*schemas?|.*properties|\$?defs|definitions|default|.*examples?|const|enum|x-.*"
)
_LONGEST = 2048


class _Fields(list[tuple[str, Any]]):
    """A JSON object. A field that is given twice is seen twice, since servers differ in which they take."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        # Being Python, this also lets other threads run while a large body is parsed.
        super().__init__(pairs)


def is_open(method: str, path: str, also: Iterable[str] = ()) -> bool:
    """`path` is below the route, as sent. `also` has shell-style patterns, such as "GET /v1/files/*"."""
    request = f"{method} {path}"
    return bool(_INFERENCE.fullmatch(request)) or any(
        fnmatchcase(path if pattern.startswith("/") else request, pattern) for pattern in also
    )


def is_restricted(route: Route, caller: Caller | None) -> bool:
    return route.allowed_models is not None or (caller is not None and caller.models is not None)


def models_named(path: str, query: str, body: bytes) -> list[str]:
    """Returns every model that a request names, the main one first. Returns none if it has no main one."""
    main = [name for groups in _IN_PATH.findall(unquote(path[:_LONGEST])) for name in groups if name]
    # Vertex counts Claude's tokens under this name, with the model in the body.
    main = [name for name in main if name != "count-tokens"]
    in_query = [value for name, value in parse_qsl(query) if name == "model"]
    if not body:
        return main + in_query
    try:
        check_values(body)
        fields = json.loads(body, object_pairs_hook=_Fields)
        if not isinstance(fields, _Fields):
            return []
        # At the top, no field is the agent's own data but its labels.
        inputs = [value for name, value in fields if name.lower() == "input" and isinstance(value, _Fields)]
        further = [*in_query, *_models_in([fields, *inputs])]
        main += _models_in(_Fields([field for field in fields if field[0].lower() in ("model", "models")]))
    except (ValueError, RecursionError):
        # An upload's model may be in its path. In anything else, a laxer parser may find what we cannot.
        return main + in_query if main and body.startswith(b"--") else []
    return main + further if main else []


def _models_in(value: Any, is_model: bool = False) -> Iterator[str]:
    """`is_model` says that a string here is a model's name."""
    if isinstance(value, _Fields):
        # An entry of `fallbacks` is either a request with a `model`, or a table of models.
        is_table = is_model and not any(name == "model" for name, _ in value)
        for name, inner in value:
            name = name.lower()
            # `input` is a call's arguments if it is an object, and the history if it is a list.
            is_data = isinstance(inner, _Fields) if name == "input" else _DATA_FIELD.fullmatch(name)
            if is_table or not is_data:
                yield from _models_in(inner, is_table or name.endswith(_MODEL_FIELD_ENDINGS))
    elif isinstance(value, list):
        for item in value:
            yield from _models_in(item, is_model)
    elif is_model and isinstance(value, str):
        yield value.removeprefix("models/")


def check_models(models: list[str], route: Route, caller: Caller | None) -> None:
    """Raises Rejection, also for a request that names no model, since the provider would then choose."""
    lists = {
        f"The route {route.name!r}": route.allowed_models,
        str(caller): caller.models if caller else None,
    }
    for who, allowed in lists.items():
        if allowed is None:
            continue
        choices = f"It may use: {', '.join(allowed) or 'none'}."
        if not models:
            raise Rejection(403, "model_forbidden", f"{who} needs valid JSON that names its model. {choices}")
        for name in dict.fromkeys(models):
            if not any(fnmatchcase(name[:_LONGEST], pattern) for pattern in allowed):
                raise Rejection(
                    403, "model_forbidden", f"{who} may not use the model {name[:200]!r}. {choices}"
                )
