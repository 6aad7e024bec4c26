"""Reads agents' settings files and command lines. The agent is the one to complain of a broken file."""

import json
import re
import shlex
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from fairlead.sanitizers.jsonio import Json, Object

_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return ""


def parse_json(text: str) -> Object:
    """Comments are allowed. {} if it is no object."""
    try:
        value = json.loads(_STRING_OR_COMMENT.sub(lambda found: found[1] or "", text))
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def read_json(path: Path) -> Object:
    return parse_json(_text(path))


def parse_toml(text: str) -> Object:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return {}


def read_toml(path: Path) -> Object:
    return parse_toml(_text(path))


def read_dotenv(path: Path) -> dict[str, str]:
    import io
    import logging

    from dotenv import dotenv_values

    logging.getLogger("dotenv.main").disabled = True
    values = dotenv_values(stream=io.StringIO(_text(path)), interpolate=False)
    return {name: value for name, value in values.items() if value}


def dig(node: Json, *keys: str) -> Json:
    for key in keys:
        node = node.get(key) if isinstance(node, dict) else None
    return node


def merged(base: Json, over: Json) -> Json:
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return base | {key: merged(base.get(key), value) for key, value in over.items()}


class Option(NamedTuple):
    value: str
    # Its place among the arguments.
    start: int
    end: int


def options(arguments: Sequence[str], *names: str) -> Iterator[Option]:
    """Each `--name value`, `--name=value` or `-nvalue` before a `--`."""
    for index, word in enumerate(arguments := before_separator(arguments)):
        for name in names:
            if word == name and index + 1 < len(arguments):
                yield Option(arguments[index + 1], index, index + 2)
            elif word.startswith(f"{name}=") or (len(name) == 2 and word.startswith(name) and word != name):
                yield Option(word.removeprefix(name).removeprefix("="), index, index + 1)


def last_option(arguments: Sequence[str], *names: str) -> Option | None:
    return next(reversed(list(options(arguments, *names))), None)


def has_flag(arguments: Sequence[str], *names: str) -> bool:
    return any(word.partition("=")[0] in names for word in before_separator(arguments))


def before_separator(arguments: Sequence[str]) -> Sequence[str]:
    return arguments[: arguments.index("--")] if "--" in arguments else arguments


def exports(variables: Mapping[str, str]) -> str:
    return "\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items())


def comment(text: str) -> str:
    return "\n".join(f"# {line}" for line in text.splitlines())
