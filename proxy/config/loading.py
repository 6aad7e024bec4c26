"""Adds up flags, variables and the config file, says what is wrong with them, and lists what is in force."""

import difflib
import json
import os
import re
import tomllib
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_origin
from urllib.parse import urlsplit

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import EnvSettingsSource, SettingsError

from fairlead.proxy.config.errors import VARIABLE_NAME, UserError, did_you_mean
from fairlead.proxy.config.files import read_text
from fairlead.proxy.config.settings import (
    Settings,
    given_values,
    is_table,
    marks_at,
    parts_at,
    variables_named,
)
from fairlead.proxy.config.values import Mark

_PREFIX = "FAIRLEAD_"
_NEVER_QUOTED = {Mark.SECRET, Mark.HIDDEN, Mark.UNQUOTED, Mark.VARIABLE}
_HIDDEN = "(hidden)"
# Some gateways have the key in their URL's path, so only a path of plain words is shown.
_PLAIN_PATH = re.compile(r"(/([A-Za-z-]{0,16}|v\d\w{0,7}))*")
_BARE_KEY = re.compile(r"[\w-]+", re.ASCII)


class SettingInForce(NamedTuple):
    # A dotted key of TOML, and a value that JSON can hold.
    key: str
    value: Any
    source: str


def load_settings(file: str | Path | None = None, /, **flags: Any) -> Settings:
    """Flags beat variables, which beat the file."""
    written = _read_toml(file) if file else {}
    try:
        settings = Settings(**written | _read_variables() | flags)
    except ValidationError as invalid:
        sources, problems = _sources(flags), []
        for error in invalid.errors():
            place = [str(step) for step in error["loc"] if step not in ("[key]", "[table]", "[list]")]
            key, *inner = place or ["settings"]
            source = ".".join([sources.get(key, f"{file}: {key}"), *inner])
            problems.append(f"{source}: {_explain(error, place)}")
        raise UserError("\n  ".join(problems)) from None
    _refuse_misspelt_variables(settings)
    return settings


def _sources(flags: Iterable[str]) -> dict[str, str]:
    """Names the flag or the variable of each setting that one gives."""
    return {key: _PREFIX + key.upper() for key in _read_variables()} | {key: flag_of(key) for key in flags}


def settings_in_force(file: str | None, flags: Mapping[str, object]) -> Iterator[SettingInForce]:
    """Lists every top-level setting and each key that a table was given, in a form that is safe to paste."""
    settings = load_settings(file, **flags)
    sources = dict.fromkeys(settings.model_fields_set, "file") | _sources(flags)
    for name, whole in sorted(settings):
        for place, value in list(given_values(whole, [name])) or [([name], None)]:
            key = ".".join(step if _BARE_KEY.fullmatch(step) else json.dumps(step) for step in place)
            yield SettingInForce(key, _shown(value, marks_at(*place)), sources.get(name, "default"))


def _shown(value: object, marks: set[Mark]) -> object:
    if isinstance(value, frozenset):
        value = sorted(value)
    if isinstance(value, tuple | list):
        return [_shown(item, marks) for item in value]
    if value is None or isinstance(value, int | float):
        return value
    text = str(value)
    if Mark.VARIABLE in marks:
        return text if VARIABLE_NAME.fullmatch(text) else _HIDDEN
    if marks & {Mark.SECRET, Mark.HIDDEN}:
        return _HIDDEN
    if "://" not in text:
        return text
    url = urlsplit(text)
    rest = url.path if _PLAIN_PATH.fullmatch(url.path) and not url.query else f"/{_HIDDEN}"
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{rest}"


def flag_of(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def _read_toml(file: str | Path) -> dict[str, Any]:
    text = re.sub(r"\r+\n?", "\n", read_text(file))
    try:
        written = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{file} is not valid TOML: {error}.{_unseen_cause(text, str(error))}") from None
    # pydantic-settings would take these for its own options, or let them compete with flags.
    if odd := next((key for key in written if key.startswith("_") or key != key.lower()), None):
        raise UserError(f"{file}: {odd}: unknown key.{_nearest_key([odd])}")
    anchored: dict[str, Any] = _anchor_paths(written, Path(file).expanduser().absolute().parent)
    return anchored


def _unseen_cause(text: str, message: str) -> str:
    """Text pasted from a page brings characters that look right and are not."""
    if at := re.search(r"line (\d+), column (\d+)", message):
        found = text.split("\n")[int(at[1]) - 1][int(at[2]) - 1 :][:1]
        if not found.isascii():
            return f" The character there is U+{ord(found):04X} {unicodedata.name(found, '')}."
    return ""


def _anchor_paths(value: Any, folder: Path, *place: str) -> Any:
    """A relative path in the file starts at the file's folder, wherever the command is run."""
    if isinstance(value, dict):
        return {key: _anchor_paths(inner, folder, *place, key) for key, inner in value.items()}
    if isinstance(value, str) and Mark.PATH in marks_at(*place):
        return str(folder / os.path.expanduser(value))
    return value


def _read_variables() -> dict[str, Any]:
    try:
        return EnvSettingsSource(Settings)()
    except SettingsError as error:
        raise UserError(f"{error}: a {_PREFIX}* variable for a table or a list must hold JSON") from None


def _refuse_misspelt_variables(settings: Settings) -> None:
    """Only near misses: Kubernetes and people's own scripts also set variables with our prefix."""
    known = {*Settings.model_fields, "config"}
    in_use = variables_named(settings)
    for name in os.environ:
        key = name.removeprefix(_PREFIX).lower()
        unknown = name.startswith(_PREFIX) and key not in known and name not in in_use
        if unknown and (near := difflib.get_close_matches(key, known, 1, 0.85)):
            raise UserError(f"{name}: unknown variable. Did you mean {_PREFIX}{near[0].upper()}?")


def _explain(error: ErrorDetails, place: list[str]) -> str:
    if error["type"] == "extra_forbidden":
        return f"unknown key.{_nearest_key(place)}"
    if error["type"] == "missing":
        return "this key is required."
    cause = error["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    if error["type"] in ("model_type", "dict_type"):
        cause = "it must be a table"
    elif error["type"] == "tuple_type":
        cause = "it must be a list, in [brackets]"
    value = error["input"]
    is_plain = isinstance(value, str | int | float) and "[key]" not in error["loc"]
    if is_plain and _NEVER_QUOTED.isdisjoint(marks_at(*place)):
        cause += f", not {value!r}"
    if error["type"] == "literal_error":
        return f"{cause}." + did_you_mean(str(value), re.findall(r"'(.+?)'", error["msg"]))
    return cause if cause.endswith((".", "?")) else f"{cause}."


def _nearest_key(place: list[str]) -> str:
    key = place[-1]
    *_, table = filter(is_table, parts_at(Settings, place[:-1]))
    keys = table.model_fields
    if close := did_you_mean(key, keys, 0.8):
        return close
    # The commonest slip in TOML is the right key under the wrong heading.
    if homes := [heading for heading, model in _tables(Settings) if key in model.model_fields]:
        nearby = [heading for heading in homes if f"[{place[0]}." in heading]
        return f" It belongs {(nearby or homes)[0]}."
    return did_you_mean(key, keys) or f" The keys here are: {', '.join(keys)}."


def _tables(model: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    yield f"under [{path[1:]}]" if path else "at the top of the file, before any [heading]", model
    for name, field in model.model_fields.items():
        inner, step = field.annotation, f".{name}"
        if get_origin(inner) is dict:
            inner, step = get_args(inner)[1], f"{step}.NAME"
        if is_table(inner):
            yield from _tables(inner, path + step)
