"""What OpenCode knows of models and settings. Versions 1 and 2 share a command, and little else."""

import re
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from copy import copy
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

from fairlead.proxy.agents.files import dig_objects, dig_text
from fairlead.proxy.agents.program import Program
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.foreign import dig, merged, parse_json, read_json
from fairlead.sanitizers.jsonio import Json, Object, text_at

_LISTED_MODEL = re.compile(r"^\{\n.*?^\}$", re.MULTILINE | re.DOTALL)
_RETRIES = 5
INLINE_CONFIG = "OPENCODE_CONFIG_CONTENT"


@dataclass(frozen=True, slots=True)
class Model:
    provider: str
    id: str
    # The SDK that calls it, and the base URL, if that is not the SDK's own.
    package: str
    url: str
    limits: Json


def is_version_2(opencode: Program) -> bool:
    return opencode.version >= (2,)


def models(opencode: Program, *flags: str) -> Iterator[Model]:
    """Asks for the models of the connected providers, since many files, servers and plugins have a say."""
    if is_version_2(opencode):
        found = dig_objects(parse_json(_ask_own_server(opencode)), "data")
    else:
        found = list(map(parse_json, _LISTED_MODEL.findall(opencode.ask("models --verbose", *flags))))
    for model in found:
        package = text_at(model, "package") or dig_text(model, "api", "npm")
        url = dig_text(model, "settings", "baseURL") or dig_text(model, "api", "url")
        yield Model(text_at(model, "providerID"), text_at(model, "id"), package, url, model.get("limit"))


def _ask_own_server(opencode: Program) -> str:
    """Asks a private server of version 2 for its models. On a slow machine, it first answers 503."""
    client = copy(opencode)
    client.env = opencode.env | opencode.no_proxy() | {"OPENCODE_PASSWORD": secrets.token_urlsafe()}
    command = [client.program, "serve", "--stdio", "--port", "0"]
    with Popen(
        command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=client.env, cwd=client.cwd, text=True
    ) as server:
        try:
            assert server.stdout
            if not (url := text_at(parse_json(server.stdout.readline()), "url")):
                raise opencode.error("`opencode serve --stdio` did not start")
            ask = partial(client.ask, "api get /api/model", "--server", url)
            for _ in range(_RETRIES):
                with suppress(UserError):
                    return ask()
            return ask()
        finally:
            server.terminate()


def read_config(opencode: Program, project: Path) -> Object:
    """Merges its files, the weakest first, and then the variable that overrides them all."""

    def files_in(*folders: Path) -> list[Path]:
        return [folder / name for folder in folders for name in ("opencode.json", "opencode.jsonc")]

    files = files_in(opencode.config_folder / "opencode")
    if file := opencode.env.get("OPENCODE_CONFIG"):
        files.append(opencode.cwd / file)
    folders = [*reversed(project.parents), project]
    files += files_in(*folders, *(folder / ".opencode" for folder in (opencode.home, *folders)))
    if folder := opencode.env.get("OPENCODE_CONFIG_DIR"):
        files += files_in(opencode.cwd / folder)
    return reduce(merged, [*map(read_json, files), parse_json(opencode.env.get(INLINE_CONFIG, ""))])


def provider_in(config: Object, name: str) -> Json:
    return dig(config, "providers", name) or dig(config, "provider", name)


def data_folder(opencode: Program) -> Path:
    return opencode.folder("XDG_DATA_HOME", ".local/share") / "opencode"


def query(opencode: Program, statement: str, *values: str) -> list[tuple[Json, ...]]:
    """Reads its database. Its own commands take seconds, and tell neither a session's size nor its prompt."""
    file = data_folder(opencode) / (opencode.env.get("OPENCODE_DB") or "opencode.db")
    if not file.exists():
        return []
    try:
        with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as database:
            return database.execute(statement, values).fetchall()
    except sqlite3.Error as error:
        raise opencode.error(f"cannot read {file}: {error}") from None
