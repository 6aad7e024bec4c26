"""What Fairlead knows of an API besides its dialect: paths, limits, credentials, errors and replies."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import ClassVar, NamedTuple

from msgspec import Struct

from fairlead.sanitizers.apis.dialect import Dialect
from fairlead.sanitizers.jsonio import Object, objects_in, text_at
from fairlead.sanitizers.profiles import DialectName, Profile, Provider

# In a path's pattern, the segment that names the model.
MODEL = r"(?P<model>[^/]+?)"
# The output that a probe asks for. The Responses API takes no less.
LEAST_OUTPUT = 16
_MAX_COUNT = 2**31 - 1


class ApiPath(NamedTuple):
    """A path that carries a history. Any prefix may stand before it."""

    # A regular expression. Its group `count` matches if the request only counts tokens.
    ending: str
    provider: Provider | None = None
    # Where it is served if no upstream is set, with {} for the matched ending.
    home: str | None = None
    # The API whose errors its clients read, if that is another.
    errors: DialectName | None = None
    # Where a path serves several formats, only a body with these bytes is in this API's.
    marker: bytes = b""


class Usage(Struct):
    """The provider's own figures. `input_tokens` includes cache reads and writes, on every API."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0


# A channel names one text of a streamed reply, from the general to the particular.
Channel = tuple[str, ...]


class Delta(NamedTuple):
    """`holder[key]` is the next piece of the channel's text."""

    channel: Channel
    holder: Object
    key: str
    # Whether the text is JSON, such as a call's arguments.
    is_json: bool


class End(NamedTuple):
    """No more text comes on any channel that starts like this one."""

    channel: Channel = ()

    def covers(self, channel: Channel) -> bool:
        return channel[: len(self.channel)] == self.channel


Deltas = Iterator[Delta | End]


class Api(ABC):
    """One API. Replies are known by their shape, since a gateway may answer in another API's."""

    dialect: ClassVar[Dialect]
    # What a sentence calls it.
    title: ClassVar[str]
    # The first match wins.
    paths: ClassVar[tuple[ApiPath, ...]]
    profile: ClassVar[Profile] = Profile()
    # The providers that the profile was written for, each with its own limits.
    hosts: ClassVar[Mapping[Provider, Profile]] = {}
    # Live providers have taken, or do not say that they refuse, what these rules mend. So they wait.
    sometimes_accepted: ClassVar[frozenset[str]] = frozenset()
    # Whether its prompt cache reaches only as far as a request's cache marks.
    caches_at_marks: ClassVar[bool] = False
    # Whether its usage leaves out the figure for cached tokens when there were none.
    omits_zero_counts: ClassVar[bool] = False
    # The settings whose change forfeits the prompt cache. One dot leads into an object.
    cache_settings: ClassVar[tuple[str, ...]] = ()
    # The header that takes an API key.
    key_header: ClassVar[str] = "authorization"
    # Headers that only its clients send.
    client_headers: ClassVar[tuple[str, ...]] = ()
    # Agents know an overflow by these words, which may name the tokens `{needed}` and their `{limit}`.
    overflow: ClassVar[str]
    # The server-sent events that may come before a refusal inside a 200. None if none comes that way.
    prelude: ClassVar[frozenset[str] | None] = None
    # Where a request limits its output: a field, or a field and its key. A probe with none gets the first.
    output_keys: ClassVar[tuple[tuple[str, ...], ...]] = (("max_tokens",),)
    # Where a reply, or an event of its stream, holds output. A dot leads into an object or a list of them.
    output_places: ClassVar[tuple[str, ...]] = ()
    # The least message, in each spelling that some host insists on.
    pings: ClassVar[tuple[Object, ...]] = (
        {"role": "user", "content": "Hi."},
        {"role": "user", "content": [{"type": "text", "text": "Hi."}]},
    )

    @abstractmethod
    def write_error(self, status: int, code: str, message: str) -> tuple[Object, dict[str, str]]:
        """Returns the body and the headers of an error, as the API's SDKs read them."""

    def write_stream_error(self, status: int, code: str, message: str) -> tuple[str, Object]:
        """Returns the name and the data of the event that ends a stream in an error."""
        return "", self.write_error(status, code, message)[0]

    @abstractmethod
    def read_usage(self, figures: Object) -> Usage | None:
        """Reads a reply's usage object. None if it is in another API's shape."""

    @abstractmethod
    def read_deltas(self, event: Object) -> Deltas:
        """Yields the pieces of text and of calls' arguments in a stream's event, but not of reasoning."""

    def make_inert(self, fields: Object, last_message: bytes) -> Object | None:
        """Returns a request's fields such that it stores and starts nothing, or None if they cannot be."""
        return None

    def is_hollow(self, event: Object) -> bool:
        """Whether the event is so empty that the API's clients take it for a fault."""
        return False


def without_hosted_tools(fields: Object, none: object) -> Object:
    """Sets `tool_choice` to `none` if the provider might run a tool itself. The tools stay, for the cache."""
    types = {text_at(tool, "type") for tool in objects_in(fields.get("tools"))}
    is_hosted = types - {"", "function", "custom"} or fields.get("mcp_servers")
    return {**fields, "tool_choice": none} if is_hosted else fields


def delta_at(channel: Channel, holder: Object, key: str, is_json: bool = False) -> Deltas:
    """Yields a delta if `holder[key]` is some text."""
    if text_at(holder, key):
        yield Delta(channel, holder, key, is_json)


def total(figures: Object, *names: str) -> int:
    """Adds up these figures, less any that is not a count."""
    values = map(figures.get, names)
    return sum([value for value in values if type(value) is int and 0 <= value <= _MAX_COUNT])


def status_name(names: Mapping[int, str], status: int) -> str:
    """Returns an API's name for this status or, failing that, for its class."""
    return names.get(status) or names[400 if status < 500 else 500]
