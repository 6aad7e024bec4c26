"""Turns the settings on secrets into what the finder needs: values, patterns and a place for its rules."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from io import StringIO
from pathlib import Path

from fairlead.proxy.config.errors import UserError, variable_named
from fairlead.proxy.config.files import read_text
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.policy import SecretSources
from fairlead.sanitizers.masking.placeholders import kind_named

_EXTRA = ("kingfisher_sdk", "re2", "ahocorasick_rs")
_SETTING = re.compile(r"(export\s+)?[A-Za-z_][\w.-]*\s*=\s*[^\s=]")


def looks_for_secrets(settings: Settings) -> bool:
    """Whether any route or team does."""
    modes = {settings.secrets, *(route.secrets for route in settings.routes.values())}
    modes |= {team.secrets for team in settings.teams.values() if team.secrets}
    return modes != {"off"}


def require_extra() -> None:
    if not all(map(find_spec, _EXTRA)):
        raise UserError(
            'finding secrets needs an extra. Run `pip install "fairlead[secrets]"` in Fairlead\'s '
            'environment, or `uv tool install ".[secrets]"` in its checkout.'
        )


def secret_sources(settings: Settings) -> SecretSources:
    """Reads the listed variables and the file. Raises UserError."""
    if not looks_for_secrets(settings):
        return SecretSources()
    require_extra()
    from fairlead.proxy.masking.linear import linear
    from fairlead.proxy.masking.looks import SHORTEST
    from fairlead.proxy.masking.scanner import key_lines

    known: dict[bytes, str] = {}
    for source, name, value in _listed(settings):
        if len(data := value.strip().encode(errors="replace")) < SHORTEST:
            fault = (
                f"is shorter than {SHORTEST} characters, and would garble other text"
                if data
                else "is empty or not set"
            )
            raise UserError(f"{source} {fault}.")
        for each in list(key_lines(data)) or [data]:
            known.setdefault(each, kind_named(name))
    for kind, pattern in settings.secret_patterns.items():
        try:
            linear(pattern.encode())
        except ValueError as error:
            raise UserError(f"secret_patterns.{kind}: RE2 does not take it: {error}.") from None
    patterns = tuple((kind_named(kind), pattern) for kind, pattern in settings.secret_patterns.items())
    allowed = frozenset(
        each for value in settings.allowed_secrets for each in (value.encode(), *key_lines(value.encode()))
    )
    version = hashlib.sha256(repr((known, patterns, sorted(allowed))).encode()).digest()
    return SecretSources(
        tuple(known.items()), patterns, allowed, _rules_cache(settings), int.from_bytes(version[:8])
    )


def master_key(settings: Settings, salt: str) -> str:
    """By default the salt of callers' fingerprints, which outlives a restart and is shared by replicas."""
    return settings.secrets_key.get_secret_value() if settings.secrets_key else salt


def secrets_among(environment: Mapping[str, str], settings: Settings) -> dict[str, str]:
    """The variables that look like secrets, if these settings look for any."""
    if not looks_for_secrets(settings):
        return {}
    require_extra()
    from fairlead.proxy.masking.looks import kind_of_setting

    return {
        name: value
        for name, value in sorted(environment.items())
        if kind_of_setting(name.encode(errors="replace"), value.strip().encode(errors="replace"))
    }


def _listed(settings: Settings) -> Iterator[tuple[str, str, str]]:
    """Each value, after where it is from and what it is called."""
    for name in settings.secret_variables:
        yield f"secret_variables: {variable_named(name)}", name, os.environ.get(name, "")
    if file := settings.secrets_file:
        yield from _in_file(file)


def _in_file(file: Path) -> Iterator[tuple[str, str, str]]:
    """A line is a value, or NAME=value as in a .env file."""
    from dotenv.parser import parse_stream

    lines, number = re.split(r"\r+\n?|\n", read_text(file)), 0
    while number < len(lines):
        line, source = lines[number].strip(), f"secrets_file: {file}: line {number + 1}"
        if line.startswith("-----BEGIN"):
            value = "\n".join(lines[number:]).partition("-----END")[0]
            yield source, "private-key", value
            number += value.count("\n")
        elif _SETTING.match(line):
            setting = next(parse_stream(StringIO("\n".join([line, *lines[number + 1 : number + 500]]))))
            if setting.error:
                raise UserError(f"{source} has a quote that is not closed, or text after one.")
            yield source, setting.key or "", setting.value or ""
            number += setting.original.string.rstrip("\n").count("\n")
        elif line and not line.startswith("#") and not re.fullmatch(r"(export\s+)?[A-Z_]+\s*=", line):
            yield source, "listed-value", line
        number += 1


def _rules_cache(settings: Settings) -> str:
    """The user's cache, unless that cannot be written to, as in a container."""
    if chosen := os.environ.get("KF_RULE_CACHE_DIR"):
        return os.path.abspath(chosen)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    is_usable = os.access(cache if cache.exists() else cache.parent, os.W_OK)
    return os.path.abspath((cache / "fairlead" if is_usable else settings.data_dir) / "scanner")
