"""`fairlead status`. Agents run it after every message, so it loads as little as it can."""

import argparse
import contextlib
import io
import json
import os
import select
import sys
from dataclasses import replace
from pathlib import Path

from fairlead.proxy.audit.db.database import Database, StoreError
from fairlead.proxy.audit.reading.latest import latest_records
from fairlead.proxy.cli.options import add_config_options, settings_from
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.files import default_data_dir, read_text
from fairlead.proxy.running.status import Asker, current_request, facts_of

# A pipe that has said nothing by then is somebody else's.
_STDIN_SECONDS = 0.2


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--json", action="store_true", help="print the figures as JSON, even if nothing was lost"
    )
    parser.add_argument(
        "--session", metavar="ID", help="the agent's session (default: from stdin, or the newest)"
    )
    add_config_options(parser)


def run(args: argparse.Namespace) -> int:
    asker = _asker()
    database = _database(args)
    try:
        records = latest_records(database)
    except StoreError as error:
        raise UserError(str(error)) from None
    finally:
        database.close()
    facts = facts_of(current_request(records, replace(asker, session=args.session or asker.session)), records)
    if args.json:
        print(json.dumps(facts))
    elif facts["line"]:
        if isinstance(sys.stdout, io.TextIOWrapper):
            # Agents read UTF-8, whatever the locale is.
            sys.stdout.reconfigure(encoding="utf-8")
        print(facts["line"])
    return 0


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


def _database(args: argparse.Namespace) -> Database:
    """The settings take longer to load than all the rest, so they are read only if they move the store."""
    variables = {name.upper(): value for name, value in os.environ.items() if value}
    written = read_text(args.config) if args.config else ""
    if "data_dir" in written or "database_url" in written or "FAIRLEAD_DATABASE_URL" in variables:
        settings = settings_from(args)
        url = settings.database_url
        return Database(settings.data_dir, url.get_secret_value() if url else None)
    chosen = args.data_dir or variables.get("FAIRLEAD_DATA_DIR")
    return Database(Path(chosen).expanduser() if chosen else default_data_dir())
