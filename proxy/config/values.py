"""The kinds of value that settings take, and the marks that say how each setting is handled.

A mark goes in a field's `Annotated[...]`, and holds for everything inside that field. Nothing else lists
the settings that are paths, secrets or flags, or that need a restart.
"""

import enum
import ipaddress
import re
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    SecretStr,
    TypeAdapter,
    WithJsonSchema,
)

from fairlead.proxy.config.errors import did_you_mean
from fairlead.proxy.config.files import POSTGRES_SCHEMES

# A route of such a name would hide Fairlead's own paths, or those of an API.
_RESERVED = ("healthz", "readyz", "metrics", "default", "v1", "v1beta", "model", "backend-api")


class Mark(enum.Enum):
    # A relative one starts at the config file's folder.
    PATH = enum.auto()
    # A credential, which is never shown, quoted or written to a service's file.
    SECRET = enum.auto()
    # It may hold a secret, so `config show` hides it and no error quotes it.
    HIDDEN = enum.auto()
    # People paste secrets here by mistake, so no error quotes it.
    UNQUOTED = enum.auto()
    # It names an environment variable that holds a secret.
    VARIABLE = enum.auto()
    # A reload cannot change it, because sockets, connections or files were opened with it.
    RESTART = enum.auto()


FlagGroup = Literal["policy", "proxy", "address", "server"]


@dataclass(frozen=True)
class Flag:
    """Makes a top-level setting a flag of the commands that take this group. Its docstring is the help."""

    group: FlagGroup
    # A setting with fixed choices shows those instead.
    metavar: str = ""


def _matching(pattern: str, advice: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(advice)
        return text

    return AfterValidator(check)


def _name_of(owner: str, reserved: Container[str]) -> AfterValidator:
    def check(name: str) -> str:
        if not re.fullmatch("[A-Za-z0-9][A-Za-z0-9._-]*", name):
            raise ValueError(f"{owner}'s name takes only letters, digits, '.', '_' and '-'")
        if name in reserved:
            raise ValueError("this name is reserved")
        return name

    return AfterValidator(check)


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    return value


def _bytes(value: object) -> object:
    if not isinstance(value, str):
        return _not_boolean(value)
    if not re.fullmatch(r"\s*\d+(\.\d+)?\s*([kmg]i?b|b)?\s*", value, re.IGNORECASE):
        raise ValueError('it must be a number of bytes, or a size such as "20MB" or "20MiB"')
    return int(TypeAdapter(ByteSize).validate_python(value.strip()))


def _upstream(value: str) -> str:
    value = value.strip()
    url = urlsplit(value)
    if url.scheme not in ("http", "https") or not url.hostname:
        raise ValueError("it must be a URL that starts with https:// or http://")
    if url.username is not None or url.query or url.fragment:
        raise ValueError("it must be a base URL, with no password, query or fragment")
    if url.port == 0 or not re.fullmatch(r"[^\s\\]+", value):
        raise ValueError("it is not a valid URL")
    return value.rstrip("/")


def _rule_name(name: str) -> str:
    from fairlead.sanitizers.rules import RULE_NAMES

    if name not in RULE_NAMES:
        raise ValueError(
            f"there is no such rule.{did_you_mean(name, RULE_NAMES)} `fairlead rules` lists them"
        )
    return name


def _postgres_url(url: SecretStr) -> SecretStr:
    if url and not url.get_secret_value().startswith(POSTGRES_SCHEMES):
        raise ValueError("it must start with postgresql://. Leave it out to use SQLite")
    return url


def _valkey_url(url: SecretStr) -> SecretStr:
    server = r"(redis|valkey)s?://([^@/?#\s]*@)?([\w.-]+|\[[0-9a-fA-F:]+\])(:[0-9]{1,5})?(/[0-9]*)?(\?\S*)?"
    if not re.fullmatch(rf"{server}|unix:///\S+", url.get_secret_value()):
        raise ValueError("it must look like redis://:PASSWORD@HOST:6379/0, with the password percent-encoded")
    if urlsplit(url.get_secret_value()).port == 0:  # Reading the port also checks its range.
        raise ValueError("its port cannot be 0")
    return url


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_safe_to_fetch(address: str) -> bool:
    """Tells whether nobody on the network can change what is read from this URL."""
    url = urlsplit(address)
    host = url.hostname or ""
    return bool(host) and (url.scheme == "https" or (url.scheme == "http" and is_loopback(host)))


def _trusted_url(value: str) -> str:
    if not is_safe_to_fetch(value):
        raise ValueError("it must be a URL that starts with https://, or with http:// on loopback")
    return value


def _network(value: str) -> str:
    try:
        network = ipaddress.ip_network(value.strip(), strict=False)
    except ValueError:
        raise ValueError('it must be an IP address, or a range such as "10.0.8.0/24"') from None
    if not network.prefixlen:
        raise ValueError(
            "it would let anyone name any caller or address. List only the proxy's own addresses"
        )
    return str(network)


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, defer_build=True)

    def _allow_one_of(self, *keys: str) -> Self:
        given = [key for key in keys if getattr(self, key)]
        if len(given) > 1:
            raise ValueError(f"{' and '.join(given)} exclude each other")
        return self


Whole = Annotated[int, Field(ge=0), BeforeValidator(_not_boolean)]
Count = Annotated[int, Field(gt=0), BeforeValidator(_not_boolean)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_not_boolean)]
Days = Annotated[float, Field(gt=0, le=36_500), Mark.RESTART]
Size = Annotated[
    int,
    Field(gt=0),
    BeforeValidator(_bytes),
    WithJsonSchema({"type": ["integer", "string"], "minimum": 1, "examples": ["20MB", "20MiB"]}),
]
FilePath = Annotated[Path, AfterValidator(lambda path: Path.expanduser(path)), Mark.PATH]
Secret = Annotated[SecretStr, Mark.SECRET]
Variable = Annotated[str, Field(min_length=1), Mark.VARIABLE]
Upstream = Annotated[str, AfterValidator(_upstream), Mark.UNQUOTED]
PostgresUrl = Annotated[Secret, AfterValidator(_postgres_url)]
ValkeyUrl = Annotated[Secret, AfterValidator(_valkey_url)]
PathPattern = Annotated[
    str,
    _matching(
        r"((GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS) )?/\S*",
        'it must be a path below the route, such as "/v1/audio/*" or "GET /v1/files/*"',
    ),
]
RouteName = Annotated[str, _name_of("a route", _RESERVED)]
RuleName = Annotated[str, AfterValidator(_rule_name)]
# Events name their actors "cli:..." and "signal:...".
SourceName = Annotated[str, _name_of("a source", ("cli", "signal"))]
HeaderName = Annotated[
    str,
    _matching("[A-Za-z0-9_.-]+", "a header's name takes only letters, digits, '-', '_' and '.'"),
    AfterValidator(str.lower),
]
HeaderPattern = Annotated[
    str,
    _matching(
        "[A-Za-z0-9_.*-]+", 'it must be a header\'s name, in which * stands for any text, such as "x-corp-*"'
    ),
    AfterValidator(str.lower),
]
TrustedUrl = Annotated[str, AfterValidator(_trusted_url), Mark.UNQUOTED]
Network = Annotated[str, AfterValidator(_network)]
Text = Annotated[str, Field(min_length=1)]
