"""Reads agents' command lines, and writes lines for a shell."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple


class Option(NamedTuple):
    value: str
    # Its place among the arguments.
    start: int
    end: int


def options(arguments: Sequence[str], *names: str) -> Iterator[Option]:
    """Yields each `--name value`, `--name=value` or `-nvalue` before a `--`."""
    arguments = before_separator(arguments)
    for index, word in enumerate(arguments):
        for name in names:
            if word == name and index + 1 < len(arguments):
                yield Option(arguments[index + 1], index, index + 2)
            elif word.startswith(f"{name}=") or (len(name) == 2 and word.startswith(name) and word != name):
                yield Option(word.removeprefix(name).removeprefix("="), index, index + 1)


def last_option(arguments: Sequence[str], *names: str) -> Option | None:
    return [None, *options(arguments, *names)][-1]


def has_flag(arguments: Sequence[str], *names: str) -> bool:
    return any(word.partition("=")[0] in names for word in before_separator(arguments))


def before_separator(arguments: Sequence[str]) -> Sequence[str]:
    return arguments[: arguments.index("--")] if "--" in arguments else arguments


def exports(variables: Mapping[str, str]) -> str:
    return "\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items())


def comment(text: str) -> str:
    return "\n".join(f"# {line}" for line in text.splitlines())


def json_to_merge(file: Path, settings: object) -> str:
    where = f"// Merge into {file}. Any other provider needs a route in Fairlead's config."
    return f"{where}\n{json.dumps(settings, indent=2)}"
