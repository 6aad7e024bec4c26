"""`fairlead check`: the proxy's repairs, offline, on a saved request or a Claude Code transcript."""

import argparse
import json
import os
import re
import shlex
import sys
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from fairlead.proxy.cli.options import add_policy_options, settings_from
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.files import read_text
from fairlead.sanitizers.profiles import DialectName, Provider

if TYPE_CHECKING:
    from fairlead.proxy import Result
    from fairlead.proxy.agents.transcript.reading import Row


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="a request's JSON body or a Claude Code transcript; - for standard input"
    )
    parser.add_argument("--dialect", choices=get_args(DialectName), help="its API (default: guessed)")
    parser.add_argument("--provider", choices=get_args(Provider), help="whose limits apply")
    parser.add_argument("--model", help="for the APIs that name the model in the path")
    add_policy_options(parser)
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument(
        "--output", metavar="FILE", help="write the repaired copy here; - for standard output"
    )


def run(args: argparse.Namespace) -> int:
    from fairlead.proxy import Unfittable
    from fairlead.proxy.agents.transcript.reading import read_rows
    from fairlead.proxy.cli.report import as_json, as_text, printable

    _refuse_overwrite(args.file, args.output)
    text = read_text(args.file)
    rows = read_rows(text)
    try:
        result = _repair_transcript(rows, args) if rows else _repair(text, args)
    except Unfittable as error:
        print(f"fairlead: {args.file} cannot be made to fit: {error}.", file=sys.stderr)
        return 1
    if args.output:
        _write(args.output, result.body)
    report = as_text(result, args.file, args.output, "transcript" if rows else "request")
    if rows and args.output not in (None, "-"):
        report += printable(f" Go on with `claude --resume {shlex.quote(args.output)}`.")
    if args.json:
        report = json.dumps(as_json(result), indent=2)
    print(report, file=sys.stderr if args.output == "-" else sys.stdout)
    return 0


def _repair(text: str, args: argparse.Namespace) -> "Result":
    from fairlead.proxy import UnreadableRequest, repair

    settings = settings_from(args)
    try:
        return repair(
            text.encode(),
            args.dialect,
            budget_tokens=settings.budget_tokens,
            mode=settings.mode,
            model=args.model,
            provider=settings.provider,
        )
    except UnreadableRequest as error:
        raise UserError(f"{args.file}: {_syntax_error(text) or error}") from None


def _repair_transcript(rows: "list[Row]", args: argparse.Namespace) -> "Result":
    from fairlead.proxy import UnreadableRequest
    from fairlead.proxy.agents.transcript.repairing import repair_transcript

    # Claude Code goes on writing to the file that a session's id names, so the copy needs an id of its own.
    try:
        session = str(uuid.UUID(Path(args.output or "").stem))
    except ValueError:
        session = str(uuid.uuid4())
    if args.output and os.path.isdir(args.output):
        args.output = os.path.join(args.output, f"{session}.jsonl")
        _refuse_overwrite(args.file, args.output)
    for row in rows:
        if not row.fields:
            print(f"fairlead: line {row.number} is not a JSON object, and is left as it is.", file=sys.stderr)
    settings = settings_from(args)
    try:
        return repair_transcript(rows, session, settings.budget_tokens, settings.mode, settings.provider)
    except UnreadableRequest as error:
        raise UserError(f"{args.file}: {error}") from None


def _syntax_error(text: str) -> str | None:
    """The standard library's parser is the one that gives line and column."""
    if not text.strip():
        return "the file is empty"
    try:
        # It would take NaN and Infinity, which JSON does not have. Strings are skipped.
        json.loads(re.sub(r'("[^"\\]*(?:\\.[^"\\]*)*")|NaN|Infinity', lambda found: found[1] or "?", text))
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        return f"line {error.lineno}, column {error.colno}: not valid JSON ({cause[0].lower()}{cause[1:]})"
    except (ValueError, RecursionError):
        pass
    return None


def _refuse_overwrite(file: str, output: str | None) -> None:
    if output and os.path.exists(file) and os.path.exists(output) and os.path.samefile(file, output):
        raise UserError(f"--output would overwrite {file}. Name another file.")


def _write(output: str, body: bytes) -> None:
    if output == "-":
        sys.stdout.buffer.write(body)
        return
    try:
        # A conversation is as private as the file that it came from may have been.
        with open(output, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(body)
    except OSError as error:
        raise UserError(f"cannot write {output}: {error.strerror}") from None
