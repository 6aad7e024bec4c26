"""The service managers that a user can give a service to: systemd and launchd.

Both have the same members. `definition` is the file that runs a command at login, and again when it fails.
`start` replaces a service that runs, and `remove` also deletes the file. Those two raise UserError.
"""

import os
import plistlib
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from fairlead.proxy.config.errors import UserError

_PATIENCE_SECONDS = 60
# An open reply gets this long to finish when the service stops, so that a logout does not hang.
_STOP_SECONDS = 20


class _Program:
    """A manager's own command, through which it is asked and told."""

    program: ClassVar[str]

    def _call(self, *words: str) -> subprocess.CompletedProcess[str]:
        command = [self.program, *words]
        try:
            return subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                env=os.environ,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_PATIENCE_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return subprocess.CompletedProcess(command, 1, "", str(error))

    def _insist(self, *words: str) -> None:
        if (done := self._call(*words)).returncode:
            raise UserError(f"`{shlex.join(done.args)}` failed: {done.stderr.strip() or done.returncode}")


class Systemd(_Program):
    program = "systemctl"
    _UNIT = "fairlead.service"

    @property
    def file(self) -> Path:
        return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "systemd/user", self._UNIT)

    @property
    def logs(self) -> str:
        return "journalctl --user -u fairlead"

    def definition(self, command: Sequence[str], variables: Mapping[str, str]) -> bytes:
        # systemd expands $ in a command's arguments, but not in its program or in a variable.
        words = [command[0], *(word.replace("$", "$$") for word in command[1:])]
        lines = [
            "# Written by `fairlead service install`, which replaces it.",
            "[Unit]",
            "Description=Fairlead, a proxy for AI agents' requests",
            "",
            "[Service]",
            "Type=exec",
            *(f"Environment={_quoted(f'{name}={value}')}" for name, value in variables.items()),
            f"ExecStart={' '.join(map(_quoted, words))}",
            "ExecReload=kill -HUP $MAINPID",
            "Restart=on-failure",
            "RestartSec=3",
            "# SIGTERM goes to the parent alone, which passes it on.",
            "KillMode=mixed",
            f"TimeoutStopSec={_STOP_SECONDS}",
            "UMask=0077",
            "",
            "[Install]",
            "WantedBy=default.target",
        ]
        return os.fsencode("\n".join(lines) + "\n")

    def is_reachable(self) -> bool:
        return not self._call("--user", "show-environment").returncode

    def is_running(self) -> bool:
        return not self._call("--user", "is-active", "--quiet", self._UNIT).returncode

    def start(self) -> None:
        self._insist("--user", "daemon-reload")
        self._insist("--user", "enable", self._UNIT)
        self._insist("--user", "restart", self._UNIT)

    def remove(self) -> None:
        self._insist("--user", "disable", "--now", self._UNIT)
        self.file.unlink(missing_ok=True)
        self._insist("--user", "daemon-reload")


def _quoted(word: str) -> str:
    escapes = {"\\": "\\\\", '"': '\\"', "%": "%%"} | {chr(code): f"\\x{code:02x}" for code in range(32)}
    return f'"{word.translate(str.maketrans(escapes))}"'


class Launchd(_Program):
    program = "launchctl"
    _LABEL = "fairlead"

    @property
    def file(self) -> Path:
        return Path.home() / f"Library/LaunchAgents/{self._LABEL}.plist"

    @property
    def logs(self) -> str:
        return f"tail {shlex.quote(str(self._log))}"

    def definition(self, command: Sequence[str], variables: Mapping[str, str]) -> bytes:
        # launchd rotates no log, and the audit store has every request, so standard output is not kept.
        job = {
            "Label": self._LABEL,
            "ProgramArguments": list(command),
            "EnvironmentVariables": dict(variables),
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ExitTimeOut": _STOP_SECONDS,
            # Any other kind of job is throttled.
            "ProcessType": "Interactive",
            "Umask": 0o077,
            "StandardErrorPath": str(self._log),
        }
        try:
            return plistlib.dumps(job)
        except ValueError:
            raise UserError("launchd takes no control character in a path or a variable") from None

    def is_reachable(self) -> bool:
        return not self._call("print", self._domain).returncode

    def is_running(self) -> bool:
        return "state = running" in self._call("print", self._target).stdout

    def start(self) -> None:
        self._unload()
        self._insist("enable", self._target)
        self._insist("bootstrap", self._domain, str(self.file))

    def remove(self) -> None:
        self._unload()
        self.file.unlink(missing_ok=True)

    def _unload(self) -> None:
        """`bootout` may return before the job has gone, and until then `bootstrap` fails."""
        self._call("bootout", self._target)
        deadline = time.monotonic() + _STOP_SECONDS + 5
        while self.is_running():
            if time.monotonic() > deadline:
                raise UserError(f"`launchctl bootout {self._target}` did not stop the service")
            time.sleep(0.2)

    @property
    def _log(self) -> Path:
        return Path.home() / "Library/Logs/fairlead.log"

    @property
    def _domain(self) -> str:
        return f"gui/{os.getuid()}"

    @property
    def _target(self) -> str:
        return f"{self._domain}/{self._LABEL}"


Manager = Systemd | Launchd


def native_manager() -> Manager:
    """Returns the manager of this kind of system, whether or not it runs here."""
    return Launchd() if sys.platform == "darwin" else Systemd()


def running_manager() -> Manager:
    """Raises UserError where there is none."""
    manager = native_manager()
    if not shutil.which(manager.program):
        cause = "neither systemd nor launchd is installed"
    elif not manager.is_reachable():
        cause = f"{manager.program} reaches no session of this user's, as in a container or under sudo"
    else:
        return manager
    raise UserError(
        f"there is no service manager here: {cause}. Start `fairlead serve` from your login script, "
        "or use `fairlead run AGENT`, which needs no service."
    )
