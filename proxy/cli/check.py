"""`fairlead check`: the proxy's repairs, offline, on a saved request or an agent's saved session."""

import argparse
import json
import sys
from typing import get_args

from fairlead.proxy import Result, Unfittable, UnreadableRequest
from fairlead.proxy.agents.files import refuse_overwrite, syntax_error, write
from fairlead.proxy.cli.choosing import add_session_arguments, chosen
from fairlead.proxy.cli.options import add_config_option, add_policy_options, settings_from
from fairlead.proxy.cli.report import outcome, print_copy, print_report
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.sessions.copying import repaired, save
from fairlead.proxy.sessions.finding import Saved, known_agents
from fairlead.proxy.sessions.fitting import RepairOptions, options_from
from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.profiles import Provider


def configure(parser: argparse.ArgumentParser) -> None:
    add_session_arguments(parser, "a request's JSON body, a saved session")
    parser.add_argument("--dialect", choices=APIS, help="its API (default: guessed)")
    parser.add_argument("--provider", choices=get_args(Provider), help="whose limits apply")
    parser.add_argument("--model", help="for the APIs that name the model in the path")
    add_config_option(parser)
    add_policy_options(parser)
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument(
        "--output", metavar="FILE", help="write the repaired copy here; - for standard output"
    )


def run(args: argparse.Namespace) -> int:
    saved, settings = chosen(args), settings_from(args)
    if isinstance(saved, Saved) and settings.secrets == "mask":
        print(
            "fairlead: a session's secrets are listed and not masked, since its agent needs them.",
            file=sys.stderr,
        )
        settings = settings.model_copy(update={"secrets": "report"})
    elif settings.secrets == "report" and args.output:
        print("fairlead: secrets are listed and not masked, so the copy holds them.", file=sys.stderr)
    options = options_from(settings)
    if args.budget_tokens:
        options = options.with_budget(settings.budget_tokens)
    try:
        if isinstance(saved, Saved):
            _check_session(saved, options, args)
        else:
            _check_request(saved, options, args)
    except UnreadableRequest as error:
        raise UserError(f"{args.session or '--last'}: {error}") from None
    except Unfittable as error:
        print(f"fairlead: {args.session or 'the session'} cannot be made to fit: {error}.", file=sys.stderr)
        return 1
    return 0


def _check_request(text: str, options: RepairOptions, args: argparse.Namespace) -> None:
    unknown = f"{args.session}: this is neither a request nor a session of {known_agents()}"
    refuse_overwrite(args.session, args.output)
    try:
        result = options.repair(text.encode(), args.dialect, args.model)
    except UnreadableRequest as error:
        if cause := syntax_error(text):
            raise UserError(f"{args.session}: {cause}") from None
        # A file of several JSON values, such as a log, is not malformed.
        raise UserError(unknown if "trailing characters" in str(error) else f"{unknown} ({error})") from None
    if not args.dialect and _is_other_data(text):
        raise UserError(f"{unknown}. If it is a request, name its --dialect.")
    if args.output:
        write(args.output, result.body)
    title = f"{args.session}: {result.dialect} request, {result.model}".removesuffix(", ")
    print_report(args, title, result, _summary(result, "request", args.output), {})


def _summary(result: Result, kind: str, file: str | None) -> str:
    advice = f" Add --output FILE to save the repaired {kind}." if result.changes and not file else ""
    return outcome(result, file) + advice


def _is_other_data(text: str) -> bool:
    """Many files have a list called "messages". A request's has a role or parts in it."""
    body = json.loads(text)
    history = body.get("messages", body.get("contents"))
    if not history or not isinstance(history, list):
        return False
    return not any(
        isinstance(item, dict) and ("role" in item or item.keys() == {"parts"}) for item in history
    )


def _check_session(saved: Saved, options: RepairOptions, args: argparse.Namespace) -> None:
    for number in saved.skipped:
        print(f"fairlead: line {number} is cut short or not a JSON object, and is skipped.", file=sys.stderr)
    if not saved.session.is_resumable:
        print("fairlead: this is the log of a side task, which no provider gets again.", file=sys.stderr)
    copy = repaired(saved, options, args.output)
    file = save(copy, saved, args.output) if args.output else None
    resume = copy.store.resume(copy.id, file) if file not in (None, "-") else None
    print_copy(args, saved, copy, _summary(copy.result, "session", file), file, resume)
