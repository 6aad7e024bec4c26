"""The settings that say who callers are: the sources of single sign-on, and teams."""

from typing import Annotated, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from fairlead.proxy.config.values import (
    Count,
    FilePath,
    HeaderName,
    Network,
    Table,
    Text,
    TrustedUrl,
    Variable,
    Whole,
)
from fairlead.sanitizers.model.changes import Mode, SecretsMode

# Only those with a public key. With a shared secret, whoever can check a token can also make one.
Algorithm = Literal["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
# The discriminator keeps a mistake from being reported once for each form.
ReaderGroups = Annotated[
    Annotated[dict[Text, tuple[Text, ...]], Tag("[table]")] | Annotated[tuple[Text, ...], Tag("[list]")],
    Discriminator(lambda given: "[table]" if isinstance(given, dict) else "[list]"),
]


def canonical_name(caller: str) -> str:
    """Returns a caller's name with its e-mail address, if it is one, in lower case."""
    source, colon, name = caller.partition(":") if ":" in caller else ("", "", caller)
    # Only ASCII letters, since Unicode would make the Kelvin sign a "k", and so one person another.
    lowered = name.encode(errors="surrogatepass").lower().decode(errors="surrogatepass")
    return source + colon + lowered if "@" in name else caller


class SourceSettings(Table):
    """What the people whom one source vouches for may do."""

    allowed_groups: tuple[Text, ...] | None = None
    """The groups whose members are let in. Without it, everyone whom the source vouches for is."""
    allowed_routes: tuple[Text, ...] | None = None
    """The routes that they may use. Without it, all."""
    team_reader_groups: ReaderGroups = ()
    """For each team, the groups whose members may read its records. A plain list grants one's only team."""
    admin_groups: tuple[Text, ...] = ()
    """The groups whose members may read every record, and the events."""


class IssuerSettings(SourceSettings):
    """An issuer whose JWTs stand in for a Fairlead key."""

    issuer: TrustedUrl
    """The `iss` claim of its tokens, exactly."""
    audience: Text
    """What the `aud` claim must hold."""
    algorithms: tuple[Algorithm, ...] = Field(("RS256",), min_length=1)
    """The algorithms that a token may be signed with."""
    jwks_url: TrustedUrl | None = None
    """Where its signing keys are. By default OpenID Connect discovery tells."""
    token_header: HeaderName | None = None
    """A further header that carries the token, such as cf-access-jwt-assertion."""
    caller_claim: Text = "sub"
    """The claim that names the caller."""
    team_claim: Text | None = None
    """The claim that names the team. Of a list, those of `[teams]` that are in it count."""
    groups_claim: Text = "groups"
    """The claim that lists the caller's groups."""
    max_token_seconds: Count = 86_400
    """The longest that a token may be valid for."""

    @property
    def teams_are_groups(self) -> bool:
        return self.team_claim == self.groups_claim


class AuthProxySettings(SourceSettings):
    """An authenticating proxy, whose headers say who is calling."""

    addresses: tuple[Network, ...] = Field(min_length=1)
    """The addresses or ranges that the proxy connects from. Nobody else's headers are believed."""
    caller_header: HeaderName
    """The header that names the caller."""
    team_header: HeaderName | None = None
    """The header that names the team. If it is `groups_header`, those of `[teams]` in it count."""
    groups_header: HeaderName | None = None
    """The header that lists the caller's groups, with commas between them."""
    secret_env: Variable | None = None
    """The variable that holds the secret with which the proxy proves itself."""
    secret_file: FilePath | None = None
    """The file that holds that secret."""

    @model_validator(mode="after")
    def _one_secret(self) -> Self:
        return self._allow_one_of("secret_env", "secret_file")

    @property
    def teams_are_groups(self) -> bool:
        return self.team_header is not None and self.team_header == self.groups_header


class TeamSettings(Table):
    """What applies to the callers of one team."""

    mode: Mode | None = None
    """The mode of the team's requests, on every route."""
    secrets: SecretsMode | None = None
    """What is done about secrets in the team's requests, on every route."""
    keep_originals: bool | None = None
    """Whether the originals of the team's requests are kept. If false, neither are their sent bodies."""
    requests_per_minute: Whole = 0
    """The limit for the whole team together. 0 is no limit."""
    concurrent_streams: Whole = 0
    """How many requests the whole team may have open. 0 is no limit."""
