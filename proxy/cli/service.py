"""`fairlead service`."""

import argparse
import asyncio
import contextlib
import os
import re
import shutil
import sys
import time

from fairlead.proxy.agents.registry import AGENTS
from fairlead.proxy.cli.env import print_settings
from fairlead.proxy.cli.options import add_proxy_options, given_flags, settings_from
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.files import config_in_force
from fairlead.proxy.config.loading import flag_of
from fairlead.proxy.config.routes import build_routes
from fairlead.proxy.config.settings import Settings, marks_at, variables_named
from fairlead.proxy.config.values import Mark
from fairlead.proxy.doctor import check_port, who_answers
from fairlead.proxy.records.private import write_private
from fairlead.proxy.running.wiring import own_origin
from fairlead.proxy.runtime.service_managers import Manager, native_manager, running_manager

START_SECONDS = 8
# Besides the settings, these variables decide how the proxy runs.
_PLACES = ("FAIRLEAD_CONFIG", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "SSL_CERT_FILE", "SSL_CERT_DIR")
_OUTBOUND = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_PASSWORD = re.compile(r"[^/@]+@")


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    install = actions.add_parser("install", help="start the proxy now and at each login")
    add_proxy_options(install, "address")
    install.add_argument("--print", action="store_true", help="print the unit or plist, and install nothing")
    actions.add_parser("status", help="say whether the service runs; exits with 1 if it does not")
    actions.add_parser("uninstall", help="stop the service and remove it; the data stays")


def run(args: argparse.Namespace) -> int:
    if args.action == "install":
        return _install(args)
    manager = running_manager()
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


def _install(args: argparse.Namespace) -> int:
    settings = settings_from(args)
    _refuse_what_cannot_last(settings)
    variables, withheld = _carried_variables()
    manager = native_manager() if args.print else running_manager()
    definition = manager.definition(_command(args), variables)
    for name in withheld:
        _warn(f"the service does not get {name}, which may hold a secret.")
    if args.print:
        sys.stdout.buffer.write(definition)
        return 0
    if not manager.is_running():
        _refuse_a_taken_port(settings)
    try:
        write_private(manager.file, definition)
    except OSError as error:
        raise UserError(f"cannot write {manager.file}: {error.strerror}") from None
    manager.start()
    origin = own_origin(settings)
    print(f"Installed {manager.file}. Fairlead starts at each login, at {origin}.")
    _await_answer(origin, manager)
    print("No agent's files were changed. To point an agent at it:")
    _print_agents_settings(origin, settings.upstream)
    return 0


def _command(args: argparse.Namespace) -> list[str]:
    command = [sys.executable, "-P", "-m", "fairlead.proxy.cli", "serve"]
    # The service finds the default file by itself, and so still starts once that is deleted.
    if args.config != config_in_force(None):
        command.append(f"--config={_absolute(args.config)}")
    for key, value in given_flags(args).items():
        command.append(f"{flag_of(key)}={_absolute(value) if Mark.PATH in marks_at(key) else value}")
    return command


def _carried_variables() -> tuple[dict[str, str], list[str]]:
    """Returns the variables that the service takes from this shell, and the names of the secret ones."""
    known = {f"FAIRLEAD_{key.upper()}": marks_at(key) for key in Settings.model_fields}
    known |= {name: {Mark.PATH} for name in _PLACES} | {name: set() for name in _OUTBOUND}
    carried, withheld = {}, []
    for name, value in sorted(os.environ.items()):
        marks = known.get(name.upper())
        if not value or marks is None:
            continue
        if Mark.PATH in marks:
            carried[name] = _absolute(value)
        elif Mark.SECRET in marks or _PASSWORD.search(value):
            withheld.append(name)
        else:
            carried[name] = value
    return carried, withheld


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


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


def _refuse_a_taken_port(settings: Settings) -> None:
    if (finding := asyncio.run(check_port(settings))).level == "FAIL":
        raise UserError(f"{finding.text}. Stop what uses it, or choose another --port.")
    if asyncio.run(who_answers(origin := own_origin(settings))):
        raise UserError(f"Fairlead is already running at {origin}. Stop it, or choose another --port.")


def _await_answer(origin: str, manager: Manager) -> None:
    deadline = time.monotonic() + START_SECONDS
    while asyncio.run(who_answers(origin)) != "Fairlead":
        if time.monotonic() > deadline:
            _warn(f"it does not answer yet. See `{manager.logs}`.")
            return
        time.sleep(0.2)


def _print_agents_settings(origin: str, upstream: str | None) -> None:
    for name in (*filter(shutil.which, AGENTS), "sdk"):
        print(f"\n# fairlead env {name} --url {origin}")
        # The command above explains an agent whose settings cannot be read.
        with contextlib.suppress(UserError):
            print_settings(name, origin, upstream)


def _warn(text: str) -> None:
    print(f"fairlead: {text}", file=sys.stderr)
