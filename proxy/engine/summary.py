"""What is known of a request without its content, for lessons, recovery and the causes of cache misses."""

from array import array
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice

import xxhash
from msgspec import Struct

from fairlead.proxy.engine.reading import GIST_BYTES
from fairlead.proxy.engine.request import Request
from fairlead.proxy.engine.workspace import Workspace
from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.jsonio import Json, encode, text_at, without
from fairlead.sanitizers.model.message import Has, Message, Role

# A path in the request, and a hash of what stands there.
Place = tuple[str, int]

_MARK_KEYS = ("cache_control", "cachePoint", "prompt_cache_breakpoint")
# The keys under which a field holds its tools or its blocks.
_LIST_KEYS = frozenset({"tools", "functionDeclarations", "function_declarations", "parts"})
_MOST_PLACES = 1000
# Claude Code changes this block of its system prompt as it goes, and Claude's cache leaves it out.
_BILLING_BLOCK = "x-anthropic-billing-header:"
# Text seldom takes fewer bytes than this for a token. A file takes tokens even if it is only a link.
_BYTES_A_TOKEN, _FILE_TOKENS = 3, 5000

_OUTPUT_KEYS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "maxTokens")


class PromptHashes(Struct, frozen=True):
    """A request as a provider's prompt cache sees it. Cache marks do not change it."""

    tools: list[Place]
    system: list[Place]
    # Only those that the API's cache depends on.
    settings: dict[str, int]
    history_key: str
    messages: "array[int]"
    # The roles of the messages that stand before the user's first.
    lead: list[str]
    # The hashes of the first prompt and the first reply. Either tells the conversation, if the other changes.
    openings: list[int]
    # Where the newest reply starts, which is where the previous request ended. 0 if there is no reply.
    reply_start: int
    # An estimate, on the high side, of all from there on.
    new_tokens: int
    # Whether the API caches only up to a mark, and whether a mark covers the history.
    needs_marks: bool
    is_marked: bool
    has_timed_mark: bool


def prompt_of(
    request: Request, messages: list[Message], roles: list[Role], hashes: "array[int]", space: Workspace
) -> PromptHashes:
    """Hashes the fields that a cache depends on. `roles` and `hashes` are those of the messages."""
    dialect, values, api = request.dialect, request.values, APIS[request.dialect.name]

    def places_in(*names: str) -> list[Place]:
        places = []
        for name in filter(request.fields.__contains__, names):
            field = request.fields[name]
            work = partial(_places_in, field.value, name, "claude" in request.model or not request.model)
            key = "places", name, request.model, field.key or space.hash(field.raw)
            places += space.memo(key, work, len(field.raw) / 4)
        return places

    settings = {}
    for path in api.cache_settings:
        name, _, inner = path.partition(".")
        value = values.get(name)
        if inner:
            value = value.get(inner) if isinstance(value, dict) else None
        if value is not None:
            settings[path] = _hash(value)

    first = roles.index("user") if "user" in roles else 0
    reply_start = _newest_reply(roles)
    openings = list(hashes[first : first + 1])
    if reply_start:
        openings.append(hashes[roles.index("assistant")])
    automatic_mark = values.get("cache_control")
    marks = [message.facts.kinds for message in messages if message.facts.marks]
    return PromptHashes(
        places_in(dialect.tools_key, "functions"),
        places_in(*dialect.system_keys, "instructions"),
        settings,
        dialect.history_key,
        hashes,
        list(roles[:first]),
        openings,
        reply_start,
        _tokens_from(reply_start, messages, request),
        api.caches_at_marks,
        bool(marks or automatic_mark),
        bool(text_at(automatic_mark, "ttl")) or any(kinds & Has.TIMED_MARK for kinds in marks),
    )


def _newest_reply(roles: list[Role]) -> int:
    """Finds where the newest reply starts. One that nothing follows is a prefill, and does not count."""
    for index in range(len(roles) - 1, 0, -1):
        if roles[index - 1] == "assistant" and roles[index] != "assistant":
            start = index - 1
            while start and roles[start - 1] == "assistant":
                start -= 1
            return start
    return 0


def _tokens_from(start: int, messages: list[Message], request: Request) -> int:
    if not start:
        return 0
    size = request.source.ends[-1] - request.source.starts[start]
    files = sum([bool(message.facts.kinds & Has.ATTACHMENT) for message in messages[start:]])
    return size // _BYTES_A_TOKEN + files * _FILE_TOKENS


def _places_in(value: Json, path: str, is_claude: bool) -> list[Place]:
    """Lists a field's tools or blocks. A lone text is the same as a string and as a block."""
    places = []
    for place, item in islice(_items(value, path), _MOST_PLACES):
        content = text_at(item, "text") or (without(item, *_MARK_KEYS) if isinstance(item, dict) else item)
        if content and not (is_claude and isinstance(content, str) and content.startswith(_BILLING_BLOCK)):
            places.append((place, _hash(content)))
    return places


def _items(value: Json, path: str) -> Iterator[tuple[str, Json]]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _items(item, f"{path}.{index}")
    elif isinstance(value, dict) and "type" not in value and not _LIST_KEYS.isdisjoint(value):
        for key in sorted(_LIST_KEYS.intersection(value)):
            yield from _items(value[key], f"{path}.{key}")
    else:
        yield path, value


def _hash(value: Json) -> int:
    return xxhash.xxh3_64_intdigest(encode(value))


@dataclass(frozen=True, slots=True)
class RequestSummary:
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


def summarise(request: Request, messages: list[Message], gists: bytes, space: Workspace) -> RequestSummary:
    values, hashes = request.values, array("Q", gists)
    roles = [message.role for message in messages]
    prompt = prompt_of(request, messages, roles, hashes[:], space)
    if "system" in roles:
        for index in [index for index, role in enumerate(roles) if role == "system"]:
            hashes[index] = 0
        gists = hashes.tobytes()
    first = next((index for index, role in enumerate(roles) if role != "system"), len(roles))
    extra = values.get("additionalModelRequestFields")
    betas = (extra if isinstance(extra, dict) else values).get("anthropic_beta")
    return RequestSummary(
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
