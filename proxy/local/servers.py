"""The local servers that will say what a model's window is: how each shows itself, and how it is asked."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from yarl import URL

from fairlead.proxy.wire.errors import Rejection
from fairlead.sanitizers.jsonio import Json, decode, objects_in, text_at

# It returns the document at an address, or raises Rejection.
Fetch = Callable[[str], Awaitable[bytes]]
# It stands for whichever model a request names, at a server that runs only one.
ANY_MODEL = "*"
_SMALLEST_WINDOW = 128


class ServerKind(NamedTuple):
    name: str
    # A pattern for its replies' headers, one `name: value` a line, and the start of their bodies.
    sign: str
    # Its usual port, unless other programs use that too.
    port: int | None
    path: str
    # The key that every answer at that path has.
    key: str
    # It returns the window of each loaded model, from that key's value.
    read: Callable[[Json], dict[str, Json]]
    # How a user raises the window.
    setting: str
    # Whether it may drop part of a long prompt and answer 200. The others refuse.
    cuts: bool


def _listed(name_key: str, window_key: str) -> Callable[[Json], dict[str, Json]]:
    return lambda models: {text_at(model, name_key): model.get(window_key) for model in objects_in(models)}


SERVER_KINDS = (
    ServerKind(
        "Ollama",
        # Only Chat Completions names the server. On the other two APIs the form of its ids gives it away.
        r'"fp_ollama"|"id":"(msg_[0-9a-f]{24}|resp_\d{4,6})"|(?i:no user query found in messages)',
        11434,
        "/api/ps",
        "models",
        _listed("name", "context_length"),
        "start Ollama with a larger OLLAMA_CONTEXT_LENGTH, or raise num_ctx in the model's Modelfile",
        cuts=True,
    ),
    ServerKind(
        "LM Studio",
        r'"stats": ?\{.{0,400}"system_fingerprint"',
        1234,
        "/api/v0/models",
        "data",
        _listed("id", "loaded_context_length"),
        "load the model with a larger --context-length",
        cuts=True,
    ),
    ServerKind(
        "llama.cpp",
        r"(?im:^server: llama\.cpp)",
        None,
        "/props",
        "default_generation_settings",
        lambda settings: {ANY_MODEL: settings.get("n_ctx") if isinstance(settings, dict) else None},
        "start llama-server with a larger --ctx-size",
        cuts=False,
    ),
    ServerKind(
        "vLLM",
        r'"system_fingerprint":"vllm-|"kv_transfer_params":|"prompt_token_ids":',
        None,
        "/v1/models",
        "data",
        _listed("id", "max_model_len"),
        "start vLLM with a larger --max-model-len",
        cuts=False,
    ),
)


def kinds_shown(upstream: URL, headers: Mapping[str, str], start: bytes) -> list[ServerKind]:
    """Returns what a server may be, by its port and by the start of a reply."""
    reply = "".join(f"{name}: {value}\n" for name, value in headers.items()) + start[:2048].decode("latin-1")
    return [
        kind for kind in SERVER_KINDS if kind.port == upstream.port or re.search(kind.sign, reply, re.DOTALL)
    ]


def is_local(upstream: URL) -> bool:
    """Whether `doctor`, which has seen no reply, may take it for one of these servers."""
    return upstream.scheme == "http" or upstream.port in [kind.port for kind in SERVER_KINDS]


async def ask_windows(
    upstream: URL, kinds: Iterable[ServerKind], fetch: Fetch
) -> tuple[ServerKind, dict[str, int]] | None:
    """Returns the first of these kinds that the server answers as, and the window of each loaded model."""
    root = str(upstream).rstrip("/").removesuffix("/v1")
    for kind in kinds:
        with suppress(Rejection, ValueError, RecursionError):
            document = await fetch(root + kind.path)
            answer = decode(document)
            if isinstance(answer, dict) and kind.key in answer:
                windows = {
                    model_key(model): window
                    for model, window in kind.read(answer[kind.key]).items()
                    if isinstance(window, int) and window >= _SMALLEST_WINDOW
                }
                # Any server may list its models, but these say how long a context they could take.
                if windows or answer[kind.key] == [] or b"context_length" in document:
                    return kind, windows
    return None


def model_key(model: str) -> str:
    """Ollama ignores a name's case, and adds a tag if there is none."""
    return model.lower().removesuffix(":latest")
