"""The little that lessons and recovery need to know of a request."""

from array import array
from collections.abc import Mapping
from dataclasses import dataclass

import xxhash

from fairlead.proxy.engine.prompt import PromptHashes, prompt_of
from fairlead.proxy.engine.reading import GIST_BYTES
from fairlead.proxy.engine.request import Request
from fairlead.proxy.engine.workspace import Workspace
from fairlead.sanitizers.jsonio import Json
from fairlead.sanitizers.model.message import Message

_OUTPUT_KEYS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "maxTokens")


@dataclass(frozen=True, slots=True)
class Summary:
    model: str
    # A hash of how the conversation starts, less its system prompt. It is alike in every process.
    opening: str
    # Those of system messages are blank, since agents rewrite them as they go.
    gists: bytes
    # Whether the provider holds the start of this history.
    is_stateful: bool
    offers_tools: bool
    max_output: int
    # The beta features that the body names, as it does on Bedrock.
    betas: tuple[str, ...]
    prompt: PromptHashes

    @property
    def length(self) -> int:
        return len(self.gists) // GIST_BYTES

    def hash_of_first(self, count: int) -> str:
        """Hashes what that many messages say."""
        return xxhash.xxh3_128_hexdigest(self.gists[: count * GIST_BYTES])


def summarise(request: Request, messages: list[Message], gists: bytes, space: Workspace) -> Summary:
    values, hashes = request.values, array("Q", gists)
    prompt = prompt_of(request, messages, hashes[:], space)
    for index in [index for index, message in enumerate(messages) if message.role == "system"]:
        hashes[index] = 0
    gists = hashes.tobytes()
    first = next((at for at, message in enumerate(messages) if message.role != "system"), len(messages))
    extra = values.get("additionalModelRequestFields")
    betas = (extra if isinstance(extra, dict) else values).get("anthropic_beta")
    return Summary(
        request.model,
        gists[first * GIST_BYTES : (first + 1) * GIST_BYTES].hex(),
        gists,
        request.is_stateful,
        bool(values.get(request.dialect.tools_key)),
        _max_output(values),
        tuple(str(beta)[:200] for beta in betas[:200]) if isinstance(betas, list) else (),
        prompt,
    )


def _max_output(values: Mapping[str, Json]) -> int:
    nested = [values.get(key) for key in ("generationConfig", "generation_config", "inferenceConfig")]
    for holder in (values, *(config for config in nested if isinstance(config, dict))):
        for key in _OUTPUT_KEYS:
            if isinstance(value := holder.get(key), int):
                return max(value, 0)
    return 0
