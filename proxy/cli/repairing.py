"""`fairlead check` and `fairlead convert`: the proxy's repairs, offline, on a saved request or session."""

import json
import re
import shlex
import sys
from argparse import ArgumentParser, Namespace
from typing import get_args

from fairlead.proxy import LadderReport, Result, Unfittable, UnreadableRequest
from fairlead.proxy.agents.files import refuse_overwrite, syntax_error, write
from fairlead.proxy.cli.options import add_config_option, add_flags, settings_from
from fairlead.proxy.cli.output import as_json, paragraphs, rung_table, table, tell
from fairlead.proxy.cli.sessions import add_session_arguments, chosen
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.routes import policy_of
from fairlead.proxy.policy import SecretSources
from fairlead.proxy.records.readable import printable
from fairlead.proxy.sessions import Saved, agent_names, known_agents, not_a_session, stores
from fairlead.proxy.sessions.copying import Copy, RepairOptions, converted, options_from, repaired, save
from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.profiles import Provider


def configure_check(parser: ArgumentParser) -> None:
    add_session_arguments(parser, "a request's JSON body, a saved session")
    parser.add_argument("--dialect", choices=APIS, help="its API (default: guessed)")
    parser.add_argument("--provider", choices=get_args(Provider), help="whose limits apply")
    parser.add_argument("--model", help="for the APIs that name the model in the path")
    add_config_option(parser)
    add_flags(parser, "policy")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument(
        "--output", metavar="FILE", help="write the repaired copy here; - for standard output"
    )


def configure_convert(parser: ArgumentParser) -> None:
    add_session_arguments(parser, "a saved session")
    parser.add_argument(
        "--to", required=True, type=str.lower, choices=agent_names(), help="the agent to go on with"
    )
    parser.add_argument("--model", help="the model to go on with, whose window the session must fit")
    parser.add_argument("--budget-tokens", metavar="N", help="shrink the history to at most N tokens instead")
    add_config_option(parser)
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument(
        "--output", metavar="PATH", help="write it here, not where the agent looks; - for standard output"
    )


def run_check(args: Namespace) -> int:
    saved, settings = chosen(args), settings_from(args)
    if isinstance(saved, Saved) and settings.secrets == "mask":
        tell("fairlead: a session's secrets are listed and not masked, since its agent needs them.")
        settings.secrets = "report"
    elif settings.secrets == "report" and args.output:
        tell("fairlead: secrets are listed and not masked, so the copy holds them.")
    options = options_from(settings)
    if args.budget_tokens:
        options = options.with_budget(settings.budget_tokens)
    try:
        if isinstance(saved, Saved):
            _check_session(args, saved, options)
        else:
            _check_request(args, saved, options)
    except (UnreadableRequest, Unfittable) as error:
        return _failed(args.session or "the session", error)
    return 0


def _failed(name: str, error: Exception) -> int:
    """Says why the request or session could not be repaired, and returns the exit status."""
    if isinstance(error, UnreadableRequest):
        raise UserError(f"{name}: {error}")
    tell(f"fairlead: {name} cannot be made to fit: {error}.")
    return 1


def _check_request(args: Namespace, text: str, options: RepairOptions) -> None:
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
    _print_report(args, title, result, [_summary(result, args.output, "request")])


def _is_other_data(text: str) -> bool:
    """Many files have a list called "messages". A request's has a role or parts in it."""
    body = json.loads(text)
    history = body.get("messages", body.get("contents"))
    if not history or not isinstance(history, list):
        return False
    return not any(
        isinstance(item, dict) and ("role" in item or item.keys() == {"parts"}) for item in history
    )


def _check_session(args: Namespace, saved: Saved, options: RepairOptions) -> None:
    for number in saved.skipped:
        tell(f"fairlead: line {number} is cut short or not a JSON object, and is skipped.")
    if not saved.session.is_resumable:
        tell("fairlead: this is the log of a side task, which no provider gets again.")
    copy = repaired(saved, options, args.output)
    file = save(copy, saved, args.output) if args.output else None
    resume = copy.store.resume(copy.id, file) if file not in (None, "-") else None
    _print_copy(args, saved, copy, _summary(copy.result, file, "session"), file, resume)


def run_convert(args: Namespace) -> int:
    settings = settings_from(args)
    # The target resumes with no proxy, so every repair is made, and nothing would restore a masked secret.
    settings.mode, settings.secrets = "enforce", "off"
    options = RepairOptions(policy_of(settings, SecretSources()))
    budget = settings.budget_tokens if args.budget_tokens else None
    saved, target = chosen(args), stores(args.to)[0]
    if isinstance(saved, str):
        raise UserError(f"{args.session}: {not_a_session(saved)}")
    try:
        copy = converted(saved, target, args.model, budget, options, args.output)
    except (UnreadableRequest, Unfittable) as error:
        return _failed(saved.name, error)
    result = copy.result
    written = save(copy, saved, args.output) if args.output else target.install(result.body, copy.id)
    file = str(written) if written else None
    resume = None if file == "-" else target.resume(copy.id, file if args.output else None)
    if resume and args.model:
        resume += f" --model {shlex.quote(result.model)}"
    summary = f"About {result.tokens_sent:,} tokens, of a budget of {result.budget:,}. "
    summary += _outcome(result, file)
    if not file:
        summary += f" Imported it as {copy.id}."
    _print_copy(args, saved, copy, summary, file, resume, f", for {target.agent.title}")
    return 0


def _summary(result: Result, file: str | None, kind: str) -> str:
    advice = f" Add --output FILE to save the repaired {kind}." if result.changes and not file else ""
    return _outcome(result, file) + advice


def _outcome(result: Result, file: str | None) -> str:
    """Says how much was changed, and where that was written."""
    count, lossy = len(result.changes), sum(change.lossy for change in result.changes)
    counted = (
        f"{count} {'change' if count == 1 else 'changes'}, {lossy} lossy." if count else "Nothing to repair."
    )
    return f"{counted} Wrote {printable(file)}." if file and file != "-" else counted


def _print_copy(
    args: Namespace,
    saved: Saved,
    copy: Copy,
    summary: str,
    file: str | None,
    resume: str | None,
    purpose: str = "",
) -> None:
    agent, left_out = copy.store.agent, copy.omissions.items()
    title = f"{saved.name}: {saved.agent.title} session{purpose}"
    # With no model named, the agent's name stands for its usual one.
    if copy.result.model not in ("", agent.name):
        title += f", {copy.result.model}"
    if copy.pruning:
        summary += f"\nOn resuming, {agent.title} itself will {copy.pruning}."
    if resume:
        summary += f"\nGo on with `{printable(resume)}`."
    rows = [(what, f"{len(places):,}", places[0]) for what, places in left_out]
    fields = {
        "from": saved.agent.name,
        "to": agent.name,
        "id": copy.id if file or resume else None,
        "output": file,
        "resume": resume,
        "budget": copy.result.budget,
        "skipped_lines": saved.skipped,
        "left_out": [{"what": what, "count": len(places), "places": places} for what, places in left_out],
        "agent_will": copy.pruning or None,
    }
    _print_report(
        args, title, copy.result, [table(("LEFT OUT", "COUNT", "FIRST AT"), rows), summary], **fields
    )


def _print_report(args: Namespace, title: str, result: Result, ending: list[str], **fields: object) -> None:
    """Prints the report as text with this ending, or as JSON with these further fields."""
    if args.json:
        report = {
            "dialect": result.dialect,
            "model": result.model,
            "tokens_in": result.tokens_in,
            "tokens_sent": result.tokens_sent,
            "changes": [change.to_dict() | _place(change.path) for change in result.changes],
            "ladder": result.ladder,
            "failures": result.failures,
        }
        text = as_json(report | fields)
    else:
        rows = [
            (change.path, change.rule, change.action, "lossy" if change.lossy else "lossless", change.reason)
            for change in result.changes
        ]
        text = paragraphs(
            printable(title),
            table(("WHERE", "RULE", "ACTION", "LOSS", "WHY"), rows),
            result.ladder and _ladder(result.ladder),
            result.failures and f"These steps failed and were skipped: {', '.join(result.failures)}",
            *ending,
        )
    print(text, file=sys.stderr if args.output == "-" else sys.stdout)


def _place(path: str) -> dict[str, object]:
    """In a session of lines, a path starts with its line."""
    found = re.fullmatch(r"line (\d+)(?:: )?(.*)", path)
    return {"line": int(found[1]), "path": found[2]} if found else {}


def _ladder(report: LadderReport) -> str:
    line = f"Shrunk from about {report.tokens_before:,} tokens to {report.tokens_after:,}"
    line += f", for a budget of {report.budget:,}." if report.budget else "."
    if report.lifted:
        line += " The newest turns had to be cut too."
    return f"{line}\n{rung_table(report.rungs, '{:,}'.format)}"
