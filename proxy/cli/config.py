"""`fairlead config`."""

import argparse
import json

from fairlead.proxy.cli.options import add_proxy_options, given_flags
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.files import user_config
from fairlead.proxy.config.loading import load_settings, settings_in_force
from fairlead.proxy.config.settings import json_schema


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    show = actions.add_parser("show", help="print each setting in force, and where it came from")
    add_proxy_options(show)
    show.add_argument("--json", action="store_true", help="print JSON")
    check = actions.add_parser("check", help="load the config as `serve` would, and show its routes")
    check.add_argument("file", nargs="?", metavar="FILE", help="default: the file that `serve` would read")
    check.add_argument("--config", metavar="FILE", help="the same as FILE")
    actions.add_parser("schema", help="print the config file's JSON Schema")


def run(args: argparse.Namespace) -> int:
    print({"show": _show, "check": _check, "schema": _schema}[args.action](args))
    return 0


def _show(args: argparse.Namespace) -> str:
    from fairlead.proxy.cli.report import printable, table

    found = settings_in_force(args.config, given_flags(args))
    if args.json:
        return json.dumps(
            {"file": args.config, "settings": [setting._asdict() for setting in found]}, indent=2
        )
    rows = [
        (key, source, "-" if value is None else json.dumps(value, ensure_ascii=False))
        for key, value, source in found
    ]
    title = f"The config file is {args.config}." if args.config else _no_file()
    return f"{printable(title)}\n\n{table(('SETTING', 'FROM', 'VALUE'), rows)}"


def _check(args: argparse.Namespace) -> str:
    from fairlead.proxy.config.routes import build_routes
    from fairlead.proxy.runtime.banner import describe_routes
    from fairlead.proxy.server.network import trusted_authorities

    if not (file := args.file or args.config):
        raise UserError(f"name the file to check. {_no_file()}")
    settings = load_settings(file)
    routes = build_routes(settings)
    trusted_authorities(settings.ca_bundle)
    return f"{file} is valid.\n\n{describe_routes(routes)}"


def _schema(_: argparse.Namespace) -> str:
    return json.dumps(json_schema(), indent=2)


def _no_file() -> str:
    own = user_config()
    return f"There is no config file{f' at {own}' if own else ''}."
