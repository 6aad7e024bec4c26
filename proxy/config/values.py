"""The kinds of value that settings take."""

import re
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, SecretStr, TypeAdapter, WithJsonSchema

from fairlead.proxy.config.errors import did_you_mean

# A route of such a name would hide Fairlead's own paths, or those of an API.
_RESERVED = frozenset({"healthz", "readyz", "metrics", "default", "v1", "v1beta", "model", "backend-api"})
_ROUTE_NAME = "^[A-Za-z0-9][A-Za-z0-9._-]*$"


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
    url = urlsplit(value := value.strip())
    if url.scheme not in ("http", "https") or not url.hostname:
        raise ValueError("it must be a URL that starts with https:// or http://")
    if url.username is not None or url.query or url.fragment:
        raise ValueError("it must be a base URL, with no password, query or fragment")
    if url.port == 0 or not re.fullmatch(r"[^\s\\]+", value):
        raise ValueError("it is not a valid URL")
    return value.rstrip("/")


def _route_name(name: str) -> str:
    if not re.fullmatch(_ROUTE_NAME, name):
        raise ValueError("a route's name takes only letters, digits, '.', '_' and '-'")
    if name in _RESERVED:
        raise ValueError("this name is reserved")
    return name


def _rule_name(name: str) -> str:
    from fairlead.sanitizers.rules import RULE_NAMES

    if name not in RULE_NAMES:
        raise ValueError(
            f"there is no such rule.{did_you_mean(name, RULE_NAMES)} `fairlead rules` lists them"
        )
    return name


def _path_pattern(pattern: str) -> str:
    if not re.fullmatch(r"((GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS) )?/\S*", pattern):
        raise ValueError('it must be a path below the route, such as "/v1/audio/*" or "GET /v1/files/*"')
    return pattern


def _valkey_url(url: SecretStr) -> SecretStr:
    server = r"(redis|valkey)s?://([^@/?#\s]*@)?([\w.-]+|\[[0-9a-fA-F:]+\])(:[0-9]{1,5})?(/[0-9]*)?(\?\S*)?"
    if not re.fullmatch(rf"{server}|unix:///\S+", url.get_secret_value()):
        raise ValueError("it must look like redis://:PASSWORD@HOST:6379/0, with the password percent-encoded")
    if urlsplit(url.get_secret_value()).port == 0:  # Reading the port also checks its range.
        raise ValueError("its port cannot be 0")
    return url


Whole = Annotated[int, Field(ge=0), BeforeValidator(_not_boolean)]
Count = Annotated[int, Field(gt=0), BeforeValidator(_not_boolean)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_not_boolean)]
Size = Annotated[
    int,
    Field(gt=0),
    BeforeValidator(_bytes),
    WithJsonSchema({"type": ["integer", "string"], "minimum": 1, "examples": ["20MB", "20MiB"]}),
]
FilePath = Annotated[Path, AfterValidator(lambda path: Path.expanduser(path))]
Upstream = Annotated[str, AfterValidator(_upstream)]
ValkeyUrl = Annotated[SecretStr, AfterValidator(_valkey_url)]
PathPattern = Annotated[str, AfterValidator(_path_pattern)]
RouteName = Annotated[str, AfterValidator(_route_name)]
RuleName = Annotated[str, AfterValidator(_rule_name)]
