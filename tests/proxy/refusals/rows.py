"""The form of a row."""

import pytest

from tests.standin.wire import WIRES

PROMPT = "What do you make of it?"
MARK = {"type": "ephemeral"}


def refused(**errors):
    """Runs a test on each named dialect, whose provider must refuse it with these words."""
    rows = [pytest.param(WIRES[dialect], error, id=dialect) for dialect, error in errors.items()]
    return pytest.mark.parametrize(("w", "error"), rows)


def table(names, **rows):
    """Runs a test on each named row. A row starts with the dialect and the words of its refusal."""
    params = [pytest.param(WIRES[dialect], *rest, id=name) for name, (dialect, *rest) in rows.items()]
    return pytest.mark.parametrize(("w", "error", *names.split()), params)


def past(w, *turns, **fields):
    """A request with these turns between the opening prompt and the newest."""
    return w.request(w.user("Begin."), *turns, w.user(PROMPT), **fields)


def asking(w, *parts, **fields):
    """A request whose one prompt holds these parts."""
    return w.request(w.user(PROMPT, *parts), **fields)


def vertex(w):
    if w.name == "anthropic":
        return f"/v1/projects/p/locations/global/publishers/anthropic/models/{w.model}:rawPredict"
    return f"/v1/projects/p/locations/global/publishers/google/models/{w.model}:generateContent"


def azure(w):
    return {
        "chat": "/openai/deployments/prod/chat/completions?api-version=2026-06-01",
        "responses": "/openai/v1/responses",
    }[w.name]


INVOKE = "/model/anthropic.claude-opus-5-5/invoke"


def hosted(body):
    """A Messages body as Vertex and Bedrock take it."""
    return {"anthropic_version": "2023-05-31"} | {key: value for key, value in body.items() if key != "model"}
