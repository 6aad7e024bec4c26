"""`fairlead keys`."""

import argparse
from collections.abc import Callable
from typing import Any

from fairlead.proxy.cli.keys import terms
from fairlead.proxy.cli.options import add_config_options, settings_from
from fairlead.proxy.config.errors import UserError


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    create = actions.add_parser(
        "create", help="make a key, or one for action row of a file, and show it once"
    )
    which = create.add_mutually_exclusive_group(required=True)
    which.add_argument(
        "name", nargs="?", type=_flag(terms.name), metavar="NAME", help="names the caller in the records"
    )
    which.add_argument(
        "--from", dest="file", metavar="FILE", help="a CSV file; the flags fill its empty cells"
    )
    listing = actions.add_parser("list", help="show every key and its last use, without its secret")
    edit = actions.add_parser("edit", help="change what a key may do, on every replica")
    edit.add_argument(
        "--clear",
        action="append",
        choices=terms.BY_FLAG,
        metavar="FLAG",
        help="put a flag back to its default",
    )
    rotate = actions.add_parser("rotate", help="give a key a new secret, and show it once")
    rotate.add_argument(
        "--overlap",
        type=_flag(terms.span),
        default="24h",
        metavar="SPAN",
        help="how long the old secret goes on working; 0 ends it now (default: 24h)",
    )
    revoke = actions.add_parser("revoke", help="end a key, on every replica")
    block = actions.add_parser("block", help="refuse a person who uses single sign-on, on every replica")
    unblock = actions.add_parser("unblock", help="let a blocked person in again")
    for action in (block, unblock):
        action.add_argument("name", metavar="CALLER", help="as the records name them: SOURCE:NAME")
    for action in (edit, rotate, revoke):
        action.add_argument("name", metavar="NAME", help="its name, or the key itself")
    for action, flags in ((create, terms.BY_FLAG), (edit, terms.BY_FLAG), (rotate, ["expires"])):
        for flag in flags:
            term = terms.BY_FLAG[flag]
            action.add_argument(
                f"--{flag}",
                dest=f"key_{term.field}",  # Apart from the settings of the same name.
                action="extend" if term.repeats else "store",
                type=_flag(term.read),
                metavar=term.metavar,
                help=term.help,
            )
    for action in (create, listing, edit, rotate):
        action.add_argument("--json", action="store_true", help="print JSON")
    for action in (create, listing, edit, rotate, revoke, block, unblock):
        add_config_options(action)


def run(args: argparse.Namespace) -> int:
    from fairlead.proxy.audit.db.database import StoreError
    from fairlead.proxy.audit.events import command_line_actor
    from fairlead.proxy.audit.service import database_of
    from fairlead.proxy.cli.keys.commands import BY_NAME
    from fairlead.proxy.gateway.key_store import KeyStore

    settings = settings_from(args)
    try:
        database = database_of(settings)
        try:
            BY_NAME[args.action](args, settings, KeyStore(database, command_line_actor()))
        finally:
            database.close()
    except StoreError as error:
        raise UserError(str(error)) from None
    return 0


def _flag(read: Callable[[str], Any]) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        try:
            return read(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert
