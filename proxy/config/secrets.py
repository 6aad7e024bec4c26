"""Turns the settings on secrets into what masking needs: values, patterns and a place for rules."""

import hashlib
import os
import re
from collections.abc import Iterator
from importlib.util import find_spec
from io import StringIO
from pathlib import Path

from fairlead.proxy.config.errors import UserError, variable_named
from fairlead.proxy.config.files import read_text
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.policy import SHORTEST_SECRET, SecretSources

_EXTRA = ("kingfisher_sdk", "re2", "ahocorasick_rs")
# This file in the data directory changes whenever the sealed secrets do.
CHANGED_FILE = "secrets-changed"

# A value in base64 may end in "=", so only capitals or snake case make a name that is given nothing.
_SETTING = re.compile(
    r"(export\s+)?([A-Za-z_][\w.-]*\s*=\s*[^\s=]|([A-Z][A-Z0-9]*(_[A-Z0-9_]*)?|[a-z]+(_[a-z]+)+)\s*=\s*$)"
)
# Without quotes: other kinds of quote, a reference, and the punctuation of another format.
_UNCLEAR_VALUE = re.compile(r"""^[`“”„‘’«»]|["'`“”‘’«»,;\\]$|\$[{(]|^\$[A-Z_]+$|^>\s|\s(//|;|\w+=)""")
_UNCLEAR_LINE = re.compile(_UNCLEAR_VALUE.pattern + r"|\s|^[A-Za-z_][\w.-]*[:,](?!//)|^[\[{].*[\]}]$")
# In double quotes, shells and env libraries differ on these escapes.
_UNCLEAR_ESCAPE = re.compile(r'"(?:[^"\\]|\\[nr"\\])*+\\.')
_MOST_LINES_A_VALUE = 500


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
    known: dict[bytes, str] = {}
    for source, name, value in _listed(settings):
        data = value.strip().encode(errors="replace")
        if not data:
            raise UserError(f"{source} is empty or not set.")
        if len(data) < SHORTEST_SECRET:
            raise UserError(
                f"{source} is shorter than {SHORTEST_SECRET} characters, and would garble other text."
            )
        known.setdefault(data, name)
    for kind, pattern in settings.secret_patterns.items():
        _check_pattern(kind, pattern)
    patterns = tuple(settings.secret_patterns.items())
    allowed = frozenset(value.encode() for value in settings.allowed_secrets)
    version = hashlib.sha256(repr((known, patterns, sorted(allowed))).encode()).digest()
    return SecretSources(
        tuple(known.items()), patterns, allowed, _rules_cache(settings), int.from_bytes(version[:8])
    )


def _check_pattern(kind: str, pattern: str) -> None:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        re2.compile(pattern.encode(), options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise UserError(f"secret_patterns.{kind}: RE2 does not take it: {cause}.") from None


def _listed(settings: Settings) -> Iterator[tuple[str, str, str]]:
    """Yields each value, after where it is from and what it is called."""
    for name in settings.secret_variables:
        yield f"secret_variables: {variable_named(name)}", name, os.environ.get(name, "")
    if file := settings.secrets_file:
        if not (values := list(_in_file(file))):
            raise UserError(f"secrets_file: {file} lists no secret.")
        yield from values


def _in_file(file: Path) -> Iterator[tuple[str, str, str]]:
    """Reads an env file, in which a line may also be a value alone or the start of a private key."""
    from dotenv.parser import parse_stream

    lines, number = re.split(r"\r+\n?|\n", read_text(file)), 0
    while number < len(lines):
        line, source = lines[number].strip(), f"secrets_file: {file}: line {number + 1}"
        if line.startswith("-----BEGIN"):
            value = "\n".join(lines[number:]).partition("-----END")[0]
            yield source, "", value
            number += value.count("\n")
        elif line and not line.startswith("#"):
            is_named = _SETTING.match(line)
            rest = lines[number + 1 : number + _MOST_LINES_A_VALUE]
            setting = next(parse_stream(StringIO("\n".join([line if is_named else f"_={line}", *rest]))))
            if setting.error:
                raise UserError(f"{source} has a quote that is not closed, or text after one.")
            written = line.partition("=")[2].lstrip() if is_named else line
            doubt = _UNCLEAR_VALUE if is_named else _UNCLEAR_LINE
            is_quoted = written.startswith(("'", '"'))
            if _UNCLEAR_ESCAPE.match(written) if is_quoted else doubt.search(setting.value or ""):
                raise UserError(f"{source} could be read in more than one way. Write it as NAME='value'.")
            if setting.value:
                yield source, (is_named and setting.key) or "", setting.value
            number += setting.original.string.rstrip("\n").count("\n")
        number += 1


def _rules_cache(settings: Settings) -> str:
    """The user's cache, unless that cannot be written to, as in a container."""
    if chosen := os.environ.get("KF_RULE_CACHE_DIR"):
        return os.path.abspath(chosen)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    is_usable = os.access(cache if cache.exists() else cache.parent, os.W_OK)
    return os.path.abspath((cache / "fairlead" if is_usable else settings.data_dir) / "scanner")
