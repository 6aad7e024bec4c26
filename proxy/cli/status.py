"""`fairlead status`. Agents run it after every message, so it loads as little as it can."""

import contextlib
import json
import os
import select
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from fairlead.proxy.audit.db.database import Database
from fairlead.proxy.audit.reading.latest import latest_records
from fairlead.proxy.cli.options import add_config_options, settings_from
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.files import default_data_dir, read_text
from fairlead.proxy.running.status import Asker, current_request, facts_of

# A pipe that has said nothing by then is somebody else's.
_STDIN_SECONDS = 0.2


def configure_status(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--json", action="store_true", help="print the figures as JSON, even if nothing was lost"
    )
    parser.add_argument(
        "--session", metavar="ID", help="the agent's session (default: from stdin, or the newest)"
    )
    add_config_options(parser)


def run_status(args: Namespace) -> None:
    asker = _asker()
    with contextlib.closing(_database(args)) as database:
        records = latest_records(database)
    facts = facts_of(current_request(records, replace(asker, session=args.session or asker.session)), records)
    if args.json:
        print(json.dumps(facts))
    elif facts["line"]:
        # Agents read UTF-8, whatever the locale is.
        sys.stdout.buffer.write(f"{facts['line']}\n".encode())


def _asker() -> Asker:
    if sys.stdin is None or sys.stdin.isatty():
        return Asker()
    with contextlib.suppress(OSError):  # Windows cannot wait on a pipe.
        if not select.select([sys.stdin], [], [], _STDIN_SECONDS)[0]:
            return Asker()
    text = read_text("-")
    try:
        return Asker.from_claude_code(json.loads(text.strip() or "{}"))
    except (ValueError, RecursionError):
        raise UserError(
            "standard input must be empty, or the JSON that Claude Code gives a status line"
        ) from None


def _database(args: Namespace) -> Database:
    """The settings take longer to load than all the rest, so they are read only if they move the store."""
    variables = {name.upper(): value for name, value in os.environ.items() if value}
    written = read_text(args.config) if args.config else ""
    if "data_dir" in written or "database_url" in written or "FAIRLEAD_DATABASE_URL" in variables:
        from fairlead.proxy.audit.service import database_of

        return database_of(settings_from(args))
    chosen = args.data_dir or variables.get("FAIRLEAD_DATA_DIR")
    return Database(Path(chosen).expanduser() if chosen else default_data_dir())
