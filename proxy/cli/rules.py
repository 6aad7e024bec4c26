"""`fairlead rules`."""

import argparse
import json
import shutil
import textwrap

from fairlead.proxy.config.errors import UserError
from fairlead.sanitizers.rules import reference


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "text", nargs="?", default="", help="only the rules for this name, or this error of a provider's"
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print a JSON list")
    form.add_argument("--markdown", action="store_true", help="print the whole reference page")


def run(args: argparse.Namespace) -> int:
    if args.markdown:
        print(reference.markdown(), end="")
        return 0
    wanted = args.text.lower()
    entries = [
        entry
        for entry in reference.entries()
        if wanted in "\n".join((entry.name, entry.summary, *entry.errors)).lower()
    ]
    if not entries:
        # A whole error has its own ids and numbers in it.
        quoting = reference.rules_that_quote(args.text)
        entries = [entry for entry in reference.entries() if entry.name in quoting]
    if not entries:
        raise UserError(f"no rule mentions {args.text!r}. Try a few words of the provider's error.")
    if args.json:
        print(json.dumps([entry._asdict() for entry in entries], indent=2))
        return 0
    width = max(40, min(shutil.get_terminal_size().columns, 110))
    for entry in entries:
        print(f"{entry.name}  ({entry.when}; {', '.join(entry.dialects)})")
        print(textwrap.fill(entry.summary, width, initial_indent="    ", subsequent_indent="    "))
        for error in entry.errors if wanted else ():
            print(f"    > {error}")
    return 0
