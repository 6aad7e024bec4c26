"""Reads agents' own settings files. The agent is the one to complain of a broken file."""

import io
import logging
import tomllib
from pathlib import Path

import jsonc  # type: ignore[import-untyped]

from fairlead.sanitizers.jsonio import Json, Object


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return ""


def parse_json(text: str) -> Object:
    """Takes comments and trailing commas. Returns {} if the text is no object."""
    try:
        value = jsonc.loads(f"{text}\n")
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
