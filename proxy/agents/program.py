"""An agent's program as it is installed here: its folders, its version, and what it answers when asked."""

import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from fairlead.proxy.config.errors import UserError
from fairlead.sanitizers.jsonio import Json

_PATIENCE_SECONDS = 120
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")


class Program:
    # Its command, and what people call it.
    name: ClassVar[str]
    title: ClassVar[str]
    # The npm packages that Fairlead was tried with, as NAME@VERSION, one for each major version in order.
    tried: ClassVar[tuple[str, ...]] = ()

    def __init__(self, program: str, arguments: Sequence[str], env: Mapping[str, str], cwd: Path) -> None:
        """`program` is its path, or "" if it is not installed."""
        self.program, self.arguments, self.env, self.cwd = program, list(arguments), dict(env), cwd

    def ask(self, command: str, *extra: str, cwd: Path | None = None, question: bytes = b"") -> str:
        """Returns what the program prints for this command. Raises UserError."""
        shown = f"`{self.name} {command}`"
        if not self.program:
            raise UserError(f"cannot run {shown}. Is {self.title} on the PATH?")
        status, output, errors = self._run([*command.split(), *extra], cwd, question)
        if status:
            raise self.error(f"{shown} failed: {errors.strip()[-500:] or f'exit status {status}'}")
        return output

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
        return _version_in(self._run(["--version"])[1]) if self.program else ()

    def starts_with(self, *commands: str) -> bool:
        return bool(self.arguments) and self.arguments[0] in commands

    def no_proxy(self) -> dict[str, str]:
        """A company's outbound proxy cannot reach this machine's loopback."""
        if not any(self.env.get(name) or self.env.get(name.upper()) for name in _PROXY_VARIABLES):
            return {}
        listed = self.env.get("no_proxy") or self.env.get("NO_PROXY") or ""
        if listed == "*":
            return {}
        return dict.fromkeys(("no_proxy", "NO_PROXY"), f"{listed},127.0.0.1".lstrip(","))

    def folder(self, variable: str, default: str) -> Path:
        return self.cwd / (self.env.get(variable) or self.home / default)

    @property
    def home(self) -> Path:
        return Path(self.env.get("HOME") or Path.home())

    @property
    def upwards(self) -> list[Path]:
        return [self.cwd, *self.cwd.parents]

    def _run(self, words: list[str], cwd: Path | None = None, question: bytes = b"") -> tuple[int, str, str]:
        # Into a pipe, long output may be cut short when the program exits.
        with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as output:
            try:
                done = subprocess.run(
                    [self.program, *words],
                    input=question,
                    stdout=output,
                    stderr=subprocess.PIPE,
                    env=self.env,
                    cwd=cwd or self.cwd,
                    timeout=_PATIENCE_SECONDS,
                )
            except (OSError, subprocess.SubprocessError) as error:
                return 1, "", str(error)
            output.seek(0)
            return done.returncode, output.read(), done.stderr.decode(errors="replace")


def _version_in(text: str) -> tuple[int, ...]:
    found = re.search(r"(\d+)\.(\d+)\.(\d+)", text)
    return tuple(map(int, found.groups())) if found else ()
