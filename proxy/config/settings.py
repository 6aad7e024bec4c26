"""Every setting, with its type, its marks, its default and a line on what it does."""

from collections.abc import Iterator, Sequence
from ipaddress import ip_network
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, Field, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from fairlead.proxy.config.errors import did_you_mean
from fairlead.proxy.config.files import default_data_dir
from fairlead.proxy.config.people import AuthProxySettings, IssuerSettings, TeamSettings
from fairlead.proxy.config.values import (
    Count,
    Days,
    FilePath,
    Flag,
    HeaderName,
    HeaderPattern,
    Mark,
    Network,
    PathPattern,
    PostgresUrl,
    RouteName,
    RuleName,
    Seconds,
    Secret,
    Size,
    SourceName,
    Table,
    Text,
    Upstream,
    ValkeyUrl,
    Variable,
    Whole,
)
from fairlead.proxy.policy import OnOverflow
from fairlead.sanitizers.model.changes import Mode, SecretsMode
from fairlead.sanitizers.profiles import MIB, Provider


class ProfileSettings(Table):
    """Limits that replace those of the provider's built-in profile."""

    max_request_bytes: Size | None = None
    max_media: Whole | None = None
    max_images: Whole | None = None
    max_documents: Whole | None = None
    max_messages: Count | None = None
    max_image_bytes: Size | None = None
    max_document_bytes: Size | None = None
    max_image_side: Count | None = None
    many_images: Whole | None = None
    many_images_side: Count | None = None
    max_pdf_pages: Count | None = None
    max_text_chars: Count | None = None
    max_arguments_chars: Count | None = None
    max_tool_id_chars: Count | None = None
    max_tool_name_chars: Count | None = None
    max_cache_marks: Whole | None = None
    image_types: frozenset[Annotated[str, Field(pattern=r"^image/[a-z0-9.+-]+$")]] | None = None
    images: bool | None = None
    pdfs: bool | None = None
    image_urls: bool | None = None
    document_urls: bool | None = None
    media_in_results: bool | None = None


class ModelSettings(Table):
    """What applies to the models that match one pattern."""

    budget_tokens: Annotated[Count | None, Flag("policy", "N")] = None
    """Shrink each request to at most this many input tokens."""
    profile: ProfileSettings = Field(default_factory=ProfileSettings)


class SharedSettings(ModelSettings):
    """What the top level sets for every route, and a route may set for itself."""

    mode: Annotated[Mode, Flag("policy")] = "enforce"
    """Make every repair, only those that lose nothing, or only record what would change."""
    secrets: Annotated[SecretsMode, Flag("policy"), Mark.UNQUOTED] = "off"
    """Leave secrets alone, record them, or mask them in the request and restore them in the reply."""
    on_overflow: Annotated[OnOverflow, Flag("proxy")] = "auto"
    """When the provider says that a request is too long: shrink it, or let the agent see the error."""
    low_water: float | None = Field(None, ge=0.1, le=1)
    """The share of the budget that a shrink aims at. Lower keeps the prompt cache for longer."""
    rules: dict[RuleName, bool] = Field(default_factory=dict)
    """Rules to switch on (true) or off (false), by name."""
    models: dict[str, ModelSettings] = Field(default_factory=dict)
    """Budgets and limits by shell-style model pattern. The first match applies."""
    responses_websocket: Literal["refuse", "relay"] = "refuse"
    """Refuse a WebSocket on the Responses path, so that the agent uses HTTP, or relay it unrepaired."""
    allowed_models: tuple[Text, ...] | None = None
    """Shell-style patterns of the models that may be asked for. Without it, all."""
    remove_headers: tuple[HeaderPattern, ...] = ()
    """The client's headers that do not go upstream. A * stands for any text."""
    keep_headers: tuple[HeaderPattern, ...] = ()
    """Cookies and identity headers that do go upstream, where they would be removed by default."""


class AddedHeader(Table):
    """A header's value. A plain string stands for `value`."""

    value: str | None = None
    """The text itself."""
    env: Variable | None = None
    """The variable that holds it. It is then guarded as a credential is."""
    prefix: str = ""
    """What goes before it, such as "Bearer "."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.value is None) == (self.env is None):
            raise ValueError("it takes either value or env")
        return self


HeaderValue = Annotated[
    AddedHeader,
    BeforeValidator(
        lambda given: {"value": given} if isinstance(given, str) else given,
        json_schema_input_type=str | AddedHeader,
    ),
]


class RouteSettings(SharedSettings):
    """An upstream that is reached under /NAME/."""

    upstream: Upstream
    """The base URL that requests go to."""
    provider: Provider | None = None
    """Whose limits apply. By default the upstream's host tells."""
    api_key_env: Annotated[str | None, Mark.VARIABLE] = None
    """The variable that holds the provider's key."""
    api_key_file: FilePath | None = None
    """The file that holds the provider's key."""
    aws_sign: bool = False
    """Sign requests with this machine's AWS credentials."""
    aws_region: str | None = None
    """The region to sign for. By default the upstream's host tells."""
    open_paths: tuple[PathPattern, ...] = ()
    """Paths besides inference that this route's credential may be used on, such as "GET /v1/files/*"."""
    add_headers: Annotated[dict[HeaderName, HeaderValue], Mark.HIDDEN] = Field(default_factory=dict)
    """Headers to send upstream, in place of any that the client sent under those names."""

    @model_validator(mode="after")
    def _one_credential(self) -> Self:
        return self._allow_one_of("api_key_env", "api_key_file", "aws_sign")


class Settings(BaseSettings, SharedSettings):
    """Fairlead's settings. Each key is also a FAIRLEAD_* variable."""

    model_config = SettingsConfigDict(
        title="Fairlead", env_prefix="FAIRLEAD_", env_ignore_empty=True, extra="forbid"
    )

    host: Annotated[str, Flag("server", "HOST"), Mark.RESTART] = Field("127.0.0.1", min_length=1)
    """The address to listen on."""
    port: Annotated[Whole, Field(le=65535), Flag("address", "PORT"), Mark.RESTART] = 8787
    """The port to listen on. 0 picks a free one."""
    upstream: Annotated[Upstream | None, Flag("address", "URL")] = None
    """Where everything outside a named route goes. Without it, the path picks the provider."""
    provider: Provider | None = None
    """Whose limits apply to `upstream`. By default its host tells."""
    routes: dict[RouteName, RouteSettings] = Field(default_factory=dict)
    """Named routes, each reached under /NAME/."""
    default_route: bool = True
    """Whether paths outside the named routes are served."""
    data_dir: Annotated[FilePath, Mark.RESTART] = Field(default_factory=default_data_dir)
    """Where records and lessons are kept."""
    database_url: Annotated[PostgresUrl | None, Mark.RESTART] = None
    """A postgresql:// URL. Without it, the database is SQLite in `data_dir`."""
    keep_originals: Annotated[bool | None, Mark.RESTART] = None
    """Keep the originals of what was changed. By default on with SQLite, and off with PostgreSQL."""
    originals_days: Days = 7
    """How long an original is kept after a request last held it."""
    originals_max_bytes: Annotated[Size, Mark.RESTART] = 1024 * MIB
    """The size of all originals together. Past it, those unused for longest go."""
    hash_bodies: bool = False
    """Record the SHA-256 of each body, as it came and as it last went."""
    sent_bodies_days: Annotated[float, Mark.RESTART] = Field(0, ge=0, le=36_500)
    """How long whole bodies are kept as they were sent. 0 keeps none."""
    records_days: Annotated[Count, Mark.RESTART] = Field(90, le=36_500)
    """How long requests' records are kept."""
    spool_max_bytes: Annotated[Size, Mark.RESTART] = 512 * MIB
    """How much may wait on disk while the database can't be written to."""
    admin_token: Annotated[Secret | None, Mark.RESTART] = None
    """Opens the pages and the API under /_fairlead/. By default one is made in `data_dir`."""
    secret_variables: tuple[Variable, ...] = ()
    """The variables whose values are secrets, wherever they stand."""
    secrets_file: FilePath | None = None
    """A file of further secrets: one on each line, bare or as NAME=value."""
    secret_patterns: Annotated[dict[Text, Text], Mark.HIDDEN] = Field(default_factory=dict)
    """RE2 patterns of further secrets, by kind. If one has groups, the first is the secret."""
    allowed_secrets: Annotated[tuple[Text, ...], Mark.HIDDEN] = ()
    """Values that are never taken for secrets."""
    secrets_key: Annotated[Secret, Field(min_length=16)] | None = None
    """The key that seals remembered secrets and makes placeholders. By default one is made in `data_dir`."""
    secrets_days: Days = 30
    """How long a masked secret is remembered after its last use."""
    ca_bundle: Annotated[FilePath | None, Mark.RESTART] = None
    """A PEM file of certificate authorities to trust, besides the system's."""
    max_body_bytes: Size = 256 * MIB
    """The largest history that is read, before and after decompression."""
    max_bytes_in_flight: Size = 512 * MIB
    """How many bytes of request bodies one process holds at once."""
    cache_bytes: Annotated[Size, Mark.RESTART] = 256 * MIB
    """How much one process remembers of the conversations that it has seen."""
    queue_timeout_seconds: Seconds = 30
    """How long a request waits for room under `max_bytes_in_flight` before it gets a 503."""
    client_timeout_seconds: Annotated[Seconds, Mark.RESTART] = 75
    """How long a client may be silent while it sends a request, or between requests."""
    upstream_timeout_seconds: Annotated[Seconds, Mark.RESTART] = 900
    """How long the provider may be silent. A reply's whole length has no limit."""
    hold_seconds: Seconds = 3
    """How long a stream's opening events are held, on the APIs that put refusals after them."""
    grace_seconds: Seconds = 120
    """How long open requests may go on after SIGTERM."""
    workers: Annotated[Count, Field(le=256), Flag("server", "N"), Mark.RESTART] = 1
    """How many processes serve the port."""
    access: Annotated[Literal["auto", "keys", "open"], Flag("server")] = "auto"
    """Whether every caller needs a Fairlead key. "auto" means "open" on loopback, and "keys" beyond it."""
    requests_per_minute: Whole = 0
    """The limit for each key that has none of its own. 0 is no limit."""
    concurrent_streams: Whole = 0
    """How many requests a key may have open, unless it has a limit of its own. 0 is no limit."""
    valkey_url: Annotated[ValkeyUrl | None, Mark.RESTART] = None
    """A Valkey or Redis server, through which workers and replicas share the keys' limits."""
    issuers: dict[SourceName, IssuerSettings] = Field(default_factory=dict)
    """Issuers whose JWTs stand in for a key. Their callers are called NAME:CLAIM."""
    auth_proxies: dict[SourceName, AuthProxySettings] = Field(default_factory=dict)
    """Authenticating proxies whose headers are believed. Their callers are called NAME:VALUE."""
    trusted_proxies: tuple[Network, ...] = ()
    """The addresses or ranges of proxies in front, whose X-Forwarded-For gives the client's address."""
    teams: dict[Text, TeamSettings] = Field(default_factory=dict)
    """Teams' shared limits, and the settings that they have their own value of."""

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if not self.default_route and (self.upstream or not self.routes):
            raise ValueError("default_route = false needs a [routes.NAME], and no top-level upstream")
        if twice := self.issuers.keys() & self.auth_proxies.keys():
            raise ValueError(f"{min(twice)!r} names both an issuer and an auth proxy")
        if len({(issuer.issuer, issuer.audience) for issuer in self.issuers.values()}) < len(self.issuers):
            raise ValueError("two of [issuers] have the same issuer and audience")
        routes = ["default", *self.routes]
        for name, source in self.sources.items():
            if unknown := [route for route in source.allowed_routes or () if route not in routes]:
                cause = f"there is no route {unknown[0]!r}. The routes are: {', '.join(routes)}"
                raise ValueError(f"allowed_routes of {name!r}: {cause}")
        return self

    @model_validator(mode="after")
    def _readers_are_unambiguous(self) -> Self:
        for name, source in self.sources.items():
            groups = source.team_reader_groups
            if not (groups and source.teams_are_groups):
                continue
            if isinstance(groups, tuple) and len(self.teams) > 1:
                raise ValueError(
                    f"team_reader_groups of {name!r}: a person may be in several teams, so a list does not "
                    "say whose records a group reads. Name each team: "
                    'team_reader_groups = { TEAM = ["GROUP"] }'
                )
            if isinstance(groups, dict) and (missing := min(groups.keys() - self.teams.keys(), default=None)):
                raise ValueError(
                    f"team_reader_groups of {name!r}: there is no table [teams.{missing}], so nobody's "
                    f"groups put them in that team.{did_you_mean(missing, self.teams)}"
                )
        return self

    @model_validator(mode="after")
    def _shared_addresses_have_secrets(self) -> Self:
        shared = list(map(ip_network, ("127.0.0.0/8", "::1", *self.trusted_proxies)))
        for name, proxy in self.auth_proxies.items():
            is_shared = any(ip_network(own).overlaps(other) for own in proxy.addresses for other in shared)
            if is_shared and not (proxy.secret_env or proxy.secret_file):
                raise ValueError(
                    f"auth_proxies.{name}: other programs connect from its address too, and could pass for "
                    "anyone. Set secret_env or secret_file, and have the proxy send that secret in the "
                    "header x-fairlead-proxy-secret, or as oauth2-proxy's basic_auth_password"
                )
        return self

    @property
    def sources(self) -> dict[str, IssuerSettings | AuthProxySettings]:
        return {**self.issuers, **self.auth_proxies}

    @property
    def has_single_sign_on(self) -> bool:
        return bool(self.issuers or self.auth_proxies)

    @property
    def keeps_originals(self) -> bool:
        return not self.database_url if self.keep_originals is None else self.keep_originals

    def keeps_originals_of(self, teams: Sequence[str]) -> bool:
        """Tells whether a member of these teams has originals kept. The strictest team decides."""
        own = self._keep_originals_of(teams) or [None]
        return all(self.keeps_originals if keeps is None else keeps for keeps in own)

    def keeps_sent_bodies_of(self, teams: Sequence[str]) -> bool:
        return self.sent_bodies_days > 0 and False not in self._keep_originals_of(teams)

    def _keep_originals_of(self, teams: Sequence[str]) -> list[bool | None]:
        return [self.teams[team].keep_originals for team in teams if team in self.teams]


def parts_at(annotation: Any, place: Sequence[str]) -> Iterator[Any]:
    """Yields the types and marks on the way to a dotted key."""
    yield annotation
    if get_origin(annotation) is dict:
        if place:
            yield from parts_at(get_args(annotation)[1], place[1:])
    elif is_table(annotation):
        if place and place[0] in annotation.model_fields:
            yield from parts_at(annotation.model_fields[place[0]].rebuild_annotation(), place[1:])
    else:
        for inner in get_args(annotation):
            yield from parts_at(inner, place)


def is_table(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Table)


def marks_at(*place: str) -> set[Mark]:
    """Returns the marks of the setting at this dotted key, those of the tables round it included."""
    return {part for part in parts_at(Settings, place) if isinstance(part, Mark)}


def given_values(value: object, place: Sequence[str] = ()) -> Iterator[tuple[Sequence[str], Any]]:
    """Yields each value that was given in these settings, after its dotted key."""
    if isinstance(value, BaseModel):
        value = {name: inner for name, inner in value if name in value.model_fields_set}
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from given_values(inner, (*place, name))
    else:
        yield place, value


def variables_named(settings: Settings) -> dict[str, str]:
    """Returns the environment variables that the settings read secrets from, each with its dotted key."""
    return {
        name: ".".join(place)
        for place, value in given_values(settings)
        if value and Mark.VARIABLE in marks_at(*place)
        for name in (value if isinstance(value, tuple) else [value])
    }


def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Settings.model_json_schema()}
