"""An agent's program as it is started here: its arguments, its folders, its version and its answers."""

import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import ClassVar, NamedTuple

from fairlead.proxy.config.errors import UserError
from fairlead.sanitizers.jsonio import Json, text_at

_PATIENCE_SECONDS = 120
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")


class Option(NamedTuple):
    value: str
    # Where its words are among the arguments.
    span: slice


def options(arguments: Sequence[str], *names: str) -> Iterator[Option]:
    """Yields each `--name value`, `--name=value` or `-nvalue` before a `--`."""
    words = before_separator(arguments)
    for index, word in enumerate(words):
        for name in names:
            if word == name:
                if index + 1 < len(words):
                    yield Option(words[index + 1], slice(index, index + 2))
            elif word.startswith(name if len(name) == 2 else f"{name}="):
                yield Option(word.removeprefix(name).removeprefix("="), slice(index, index + 1))


def last_option(arguments: Sequence[str], *names: str, default: str = "") -> Option:
    """An option that is not given has its default value, and no words."""
    given = list(options(arguments, *names))
    return given[-1] if given else Option(default, slice(0))


def before_separator(arguments: Sequence[str]) -> list[str]:
    return list(takewhile(lambda word: word != "--", arguments))


class Program:
    # Its command, and what people call it.
    name: ClassVar[str]
    title: ClassVar[str]
    # The npm packages that Fairlead was tried with, as NAME@VERSION, one for each major version in order.
    tried: ClassVar[tuple[str, ...]] = ()
    # The variable that moves its own files, and their usual folder in the home.
    config_place: ClassVar[tuple[str, str]]

    def __init__(self, program: str, arguments: Sequence[str], env: Mapping[str, str], cwd: Path) -> None:
        """`program` is its path, or "" if it is not installed."""
        self.program, self.arguments, self.env, self.cwd = program, list(arguments), dict(env), cwd

    def starts_with(self, *commands: str) -> bool:
        return next(iter(self.arguments), None) in commands

    def has_flag(self, *names: str) -> bool:
        return any(word.partition("=")[0] in names for word in before_separator(self.arguments))

    def option(self, *names: str, default: str = "") -> str:
        return last_option(self.arguments, *names, default=default).value

    def ask(self, command: str, *extra: str, question: bytes = b"") -> str:
        """Returns what the program prints for this command. Raises UserError."""
        shown = f"`{self.name} {command}`"
        if not self.program:
            raise UserError(f"cannot run {shown}. Is {self.title} on the PATH?")
        try:
            return self._run([*command.split(), *extra], question)
        except (OSError, subprocess.SubprocessError) as error:
            raise self.error(f"{shown} failed: {error}") from None

    def setting(self, *keys: str) -> Json:
        """Returns the value that the program's own files give a setting, or None."""
        return None

    def error(self, cause: str) -> UserError:
        return UserError(f"{cause}\n{self.upgrade_advice()}".strip())

    def upgrade_advice(self) -> str:
        """Says what to do if the program is newer than the one that was tried, and is empty otherwise."""
        peers = [package for package in self.tried if _version_in(package)[:1] <= self.version[:1]]
        if not peers or self.version <= _version_in(peers[-1]):
            return ""
        return (
            f"{self.title} {'.'.join(map(str, self.version))} is newer than the one that this Fairlead was "
            f"tried with. Upgrade Fairlead, or go back with `npm install -g {peers[-1]}`."
        )

    @cached_property
    def version(self) -> tuple[int, ...]:
        """It is empty if the program does not tell."""
        with suppress(OSError, subprocess.SubprocessError):
            return _version_in(self._run(["--version"]))
        return ()

    def no_proxy(self) -> dict[str, str]:
        """A company's outbound proxy cannot reach this machine's loopback."""
        listed = text_at(self.env, "no_proxy", "NO_PROXY")
        if listed == "*" or not text_at(self.env, *_PROXY_VARIABLES):
            return {}
        return dict.fromkeys(("no_proxy", "NO_PROXY"), f"{listed},127.0.0.1".lstrip(","))

    @property
    def config_folder(self) -> Path:
        return self.folder(*self.config_place)

    def folder(self, variable: str, default: str) -> Path:
        return self.cwd / (self.env.get(variable) or self.home / default)

    @property
    def home(self) -> Path:
        return Path(self.env.get("HOME") or Path.home())

    @property
    def upwards(self) -> list[Path]:
        return [self.cwd, *self.cwd.parents]

    def _run(self, words: list[str], question: bytes = b"") -> str:
        # Into a pipe, long output may be cut short when the program exits.
        with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as output:
            done = subprocess.run(
                [self.program, *words],
                input=question,
                stdout=output,
                stderr=subprocess.PIPE,
                env=self.env,
                cwd=self.cwd,
                timeout=_PATIENCE_SECONDS,
            )
            if done.returncode:
                errors = done.stderr.decode(errors="replace").strip()
                raise subprocess.SubprocessError(errors[-500:] or f"exit status {done.returncode}")
            output.seek(0)
            return output.read()


def _version_in(text: str) -> tuple[int, ...]:
    found = re.search(r"(\d+)\.(\d+)\.(\d+)", text)
    return tuple(map(int, found.groups())) if found else ()
