"""`fairlead service`, which gives the proxy to systemd or launchd."""

import contextlib
import os
import plistlib
import re
import shlex
import shutil
import subprocess
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from fairlead.proxy.agents import AGENTS
from fairlead.proxy.cli.options import absolute, add_proxy_options, flags_again, settings_from
from fairlead.proxy.cli.output import tell
from fairlead.proxy.cli.serving import print_settings
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.routes import build_routes
from fairlead.proxy.config.settings import Settings, marks_at, variables_named
from fairlead.proxy.config.values import Mark
from fairlead.proxy.doctor import check_port
from fairlead.proxy.records.private import write_private
from fairlead.proxy.runtime.ports import origin_at, who_answers

START_SECONDS = 8
_PATIENCE_SECONDS = 60
# An open reply gets this long to finish when the service stops, so that a logout does not hang.
_STOP_SECONDS = 20
_UNIT = "fairlead.service"
# Besides the settings, these variables decide how the proxy runs.
_PLACES = ("FAIRLEAD_CONFIG", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "SSL_CERT_FILE", "SSL_CERT_DIR")
_OUTBOUND = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_PASSWORD = re.compile(r"[^/@]+@")


class Manager:
    """A service manager, which is asked and told through its own command.

    `definition` is the file that runs a command at login, and again when it fails. `start` replaces a service
    that runs, and `remove` also deletes the file. Those two raise UserError.
    """

    command: tuple[str, ...]

    def _call(self, *words: str) -> subprocess.CompletedProcess[str]:
        command = [*self.command, *words]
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
        done = self._call(*words)
        if done.returncode:
            raise UserError(f"`{shlex.join(done.args)}` failed: {done.stderr.strip() or done.returncode}")


class Systemd(Manager):
    command = ("systemctl", "--user")
    logs = "journalctl --user -u fairlead"

    def __init__(self) -> None:
        self.file = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "systemd/user", _UNIT)

    def definition(self, command: Sequence[str], variables: Mapping[str, str]) -> bytes:
        # systemd expands $ in a command's arguments, but not in its program or in a variable.
        words = [command[0], *(word.replace("$", "$$") for word in command[1:])]
        environment = "".join(
            f"Environment={_quoted(f'{name}={value}')}\n" for name, value in variables.items()
        )
        return os.fsencode(f"""\
# Written by `fairlead service install`, which replaces it.
[Unit]
Description=Fairlead, a proxy for AI agents' requests

[Service]
Type=exec
{environment}ExecStart={" ".join(map(_quoted, words))}
ExecReload=kill -HUP $MAINPID
Restart=on-failure
RestartSec=3
# SIGTERM goes to the parent alone, which passes it on.
KillMode=mixed
TimeoutStopSec={_STOP_SECONDS}
UMask=0077

[Install]
WantedBy=default.target
""")

    def is_reachable(self) -> bool:
        return not self._call("show-environment").returncode

    def is_running(self) -> bool:
        return not self._call("is-active", "--quiet", _UNIT).returncode

    def start(self) -> None:
        self._insist("daemon-reload")
        self._insist("enable", _UNIT)
        self._insist("restart", _UNIT)

    def remove(self) -> None:
        self._insist("disable", "--now", _UNIT)
        self.file.unlink(missing_ok=True)
        self._insist("daemon-reload")


def _quoted(word: str) -> str:
    escapes = {"\\": "\\\\", '"': '\\"', "%": "%%"} | {chr(code): f"\\x{code:02x}" for code in range(32)}
    return f'"{word.translate(str.maketrans(escapes))}"'


class Launchd(Manager):
    command = ("launchctl",)

    def __init__(self) -> None:
        self.file = Path.home() / "Library/LaunchAgents/fairlead.plist"
        self._log = str(Path.home() / "Library/Logs/fairlead.log")
        self.logs = f"tail {shlex.quote(self._log)}"
        self._domain = f"gui/{os.getuid()}"
        self._target = f"{self._domain}/fairlead"

    def definition(self, command: Sequence[str], variables: Mapping[str, str]) -> bytes:
        # launchd rotates no log, and the audit store has every request, so standard output is not kept.
        job = {
            "Label": "fairlead",
            "ProgramArguments": list(command),
            "EnvironmentVariables": dict(variables),
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ExitTimeOut": _STOP_SECONDS,
            # Any other kind of job is throttled.
            "ProcessType": "Interactive",
            "Umask": 0o077,
            "StandardErrorPath": self._log,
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
        if not _wait_until(lambda: not self.is_running(), _STOP_SECONDS + 5):
            raise UserError(f"`launchctl bootout {self._target}` did not stop the service")


def configure_service(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    install = actions.add_parser("install", help="start the proxy now and at each login")
    add_proxy_options(install, "address")
    install.add_argument("--print", action="store_true", help="print the unit or plist, and install nothing")
    actions.add_parser("status", help="say whether the service runs; exits with 1 if it does not")
    actions.add_parser("uninstall", help="stop the service and remove it; the data stays")


def run_service(args: Namespace) -> int:
    manager = Launchd() if sys.platform == "darwin" else Systemd()
    if args.action == "install":
        _install(args, manager)
        return 0
    _require(manager)
    if not manager.file.exists():
        print("The service is not installed. `fairlead service install` installs it.")
        return int(args.action == "status")
    if args.action == "uninstall":
        manager.remove()
        print(f"Stopped the service and removed {manager.file}. Its data is kept.")
        print("An agent that still points at it cannot connect. `fairlead doctor` names any that does.")
        return 0
    running = manager.is_running()
    print(f"The service is {'running' if running else 'installed, but not running'} ({manager.file}).")
    print(f"Its log: {manager.logs}")
    return int(not running)


def _require(manager: Systemd | Launchd) -> None:
    program = manager.command[0]
    if not shutil.which(program):
        cause = "neither systemd nor launchd is installed"
    elif not manager.is_reachable():
        cause = f"{program} reaches no session of this user's, as in a container or under sudo"
    else:
        return
    raise UserError(
        f"there is no service manager here: {cause}. Start `fairlead serve` from your login script, "
        "or use `fairlead run AGENT`, which needs no service."
    )


def _install(args: Namespace, manager: Systemd | Launchd) -> None:
    settings = settings_from(args)
    _refuse_what_cannot_last(settings)
    if not args.print:
        _require(manager)
    command = [sys.executable, "-P", "-m", "fairlead.proxy.cli", "serve", *flags_again(args)]
    definition = manager.definition(command, _carried_variables())
    if args.print:
        sys.stdout.buffer.write(definition)
        return
    origin = origin_at(settings.host, settings.port)
    if not manager.is_running():
        _refuse_a_taken_port(settings, origin)
    try:
        write_private(manager.file, definition)
    except OSError as error:
        raise UserError(f"cannot write {manager.file}: {error.strerror}") from None
    manager.start()
    print(f"Installed {manager.file}. Fairlead starts at each login, at {origin}.")
    if not _wait_until(lambda: who_answers(origin) == "Fairlead", START_SECONDS):
        tell(f"fairlead: it does not answer yet. See `{manager.logs}`.")
    print("No agent's files were changed. To point an agent at it:")
    for name in (*filter(shutil.which, AGENTS), "sdk"):
        print(f"\n# fairlead env {name} --url {origin}")
        # The command above explains an agent whose settings cannot be read.
        with contextlib.suppress(UserError):
            print_settings(name, origin, settings.upstream)


def _carried_variables() -> dict[str, str]:
    """Returns the variables that the service takes from this shell, and names the secret ones."""
    known = {f"FAIRLEAD_{key.upper()}": marks_at(key) for key in Settings.model_fields}
    known |= {name: {Mark.PATH} for name in _PLACES} | {name: set() for name in _OUTBOUND}
    carried = {}
    for name, value in sorted(os.environ.items()):
        marks = known.get(name.upper())
        if not value or marks is None:
            continue
        if Mark.PATH in marks:
            carried[name] = absolute(value)
        elif Mark.SECRET in marks or _PASSWORD.search(value):
            tell(f"fairlead: the service does not get {name}, which may hold a secret.")
        else:
            carried[name] = value
    return carried


def _refuse_what_cannot_last(settings: Settings) -> None:
    if not settings.port:
        raise UserError("a service needs a port that stays the same, so the port cannot be 0")
    if keys := list(variables_named(settings).values()):
        advice = {
            "api_key_env": "api_key_file",
            "secret_env": "secret_file",
            "secret_variables": "secrets_file",
        }
        instead = advice.get(keys[0].rpartition(".")[2], "value")
        raise UserError(f"{keys[0]}: a service has no such variable. Use {instead}.")
    build_routes(settings)


def _refuse_a_taken_port(settings: Settings, origin: str) -> None:
    finding = check_port(settings)
    if finding.level == "FAIL":
        raise UserError(f"{finding.text}. Stop what uses it, or choose another --port.")
    if who_answers(origin):
        raise UserError(f"Fairlead is already running at {origin}. Stop it, or choose another --port.")


def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    """Returns False if the time ran out first."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.2)
    return True
