"""A secret is put in every string of requests that are built, at random, from the SDKs' own types."""

import collections.abc
import json
import random
import re
import types
import typing
from functools import cache, partial

import pydantic
import pytest
import typing_extensions

from tests.made_up import MadeUp
from tests.proxy.masking.support import masked
from tests.standin.wire import DIALECTS

# It has no format, so only the mark in another field gives it away.
SECRET = MadeUp(7).letters(20)
TEXT = f"Use {SECRET}."
# The paths at which it may stay: ids, seals and what they sign, media, and credentials for the provider.
OPAQUE = re.compile(
    r"(\bid|_ids?|Ids?|[sS]ignature|encrypted_\w+|redactedContent)$|<signed>"
    r"|\.(authorization(_token)?|headers|auth_?[cC]onfig|api_?[kK]ey|domain_secrets)(\.|$)"
)
SEALS = {"signature", "encrypted_content", "thoughtSignature", "data"}


@cache
def fields_of(kind):
    if isinstance(kind, type) and issubclass(kind, pydantic.BaseModel):
        return {field.alias or name: field.annotation for name, field in kind.model_fields.items()}
    return typing_extensions.get_type_hints(kind) if typing_extensions.is_typeddict(kind) else None


def build(kind, dice, depth=0):
    kind = getattr(kind, "__value__", kind)
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Literal:
        return dice.choice(inner)
    if origin in (typing.Union, types.UnionType):
        return build(dice.choice([one for one in inner if one is not types.NoneType]), dice, depth)
    if origin in (dict, collections.abc.Mapping):
        return {"any": build(inner[1], dice, depth + 1)}
    if origin:
        return [build(inner[0], dice, depth + 1) for _ in range(0 if depth > 7 else 6 if depth < 2 else 1)]
    if fields := depth < 9 and fields_of(kind):
        # A type that holds itself would never end.
        return {
            name: build(one, dice, depth + 1)
            for name, one in fields.items()
            if depth < 5 or dice.random() < 0.4
        }
    return TEXT if kind in (str, object, typing.Any) else None


def build_shape(shape, dice, depth=0):
    if shape.type_name == "structure" and not shape.is_document_type:
        names = [dice.choice(list(shape.members))] if shape.is_tagged_union else shape.members
        return {name: build_shape(shape.members[name], dice, depth + 1) for name in names}
    if shape.type_name == "list":
        return [build_shape(shape.member, dice, depth + 1) for _ in range(3)]
    if shape.type_name == "map":
        return {"any": build_shape(shape.value, dice, depth + 1)}
    return {"string": TEXT, "structure": {"any": TEXT}}.get(shape.type_name)


@cache
def builder_for(dialect):
    """Each SDK takes seconds to import, so only the test that needs it does."""
    if dialect == "anthropic":
        from anthropic.types.beta.message_create_params import MessageCreateParamsNonStreaming

        return partial(build, MessageCreateParamsNonStreaming)
    if dialect == "chat":
        from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming

        return partial(build, CompletionCreateParamsNonStreaming)
    if dialect == "responses":
        from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming

        return partial(build, ResponseCreateParamsNonStreaming)
    if dialect == "gemini":
        from google.genai.types import Content, GenerationConfig, Tool, ToolConfig

        fields = {"contents": list[Content], "systemInstruction": Content, "tools": list[Tool]}
        fields |= {"toolConfig": ToolConfig, "generationConfig": GenerationConfig}
        return lambda dice: {name: build(kind, dice, 1) for name, kind in fields.items()}
    import botocore.session

    converse = botocore.session.Session().get_service_model("bedrock-runtime").operation_model("Converse")
    return partial(build_shape, converse.input_shape)


def strings_in(node, path=""):
    if isinstance(node, dict):
        is_a_thought = re.search("think|reasoning|compaction", f"{node.get('type')} {path}")
        mark = "<signed>" if is_a_thought and any(map(node.get, SEALS)) else ""
        for key, value in node.items():
            yield from strings_in(value, f"{path}{mark}.{key}")
    elif isinstance(node, list):
        for value in node:
            yield from strings_in(value, path)
    elif isinstance(node, str):
        yield path, node


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_secret_stays_only_in_what_is_opaque(dialect):
    places = set()
    for seed in range(12):
        body = builder_for(dialect)(random.Random(seed)) | {"novel": f"DB_PASSWORD={SECRET}"}
        sent = json.loads(masked(body, dialect).body)
        before, after = list(strings_in(body)), list(strings_in(sent))
        assert [path for path, _ in before] == [path for path, _ in after]
        assert not {path for path, text in after if SECRET in text and not OPAQUE.search(path)}
        places.update(path for path, text in after if "FLSECRET_password_" in text)
    assert len(places) > 30
