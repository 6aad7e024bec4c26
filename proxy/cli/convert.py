"""`fairlead convert`: carries a saved session over to another agent."""

import argparse
import shlex
import sys

from fairlead.proxy import Unfittable, UnreadableRequest
from fairlead.proxy.cli.choosing import add_session_arguments, chosen_session
from fairlead.proxy.cli.options import add_config_option, settings_from
from fairlead.proxy.cli.report import outcome, print_copy
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.routes import policy_of
from fairlead.proxy.policy import SecretSources
from fairlead.proxy.sessions.copying import converted, save
from fairlead.proxy.sessions.finding import agent_names, stores
from fairlead.proxy.sessions.fitting import RepairOptions


def configure(parser: argparse.ArgumentParser) -> None:
    add_session_arguments(parser)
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


def run(args: argparse.Namespace) -> int:
    # The target resumes with no proxy, so every repair is made, and nothing would restore a masked secret.
    settings = settings_from(args).model_copy(update={"mode": "enforce", "secrets": "off"})
    options = RepairOptions(policy_of(settings, SecretSources()))
    budget = settings.budget_tokens if args.budget_tokens else None
    saved, target = chosen_session(args), stores(args.to)[0]
    try:
        copy = converted(saved, target, args.model, budget, options, args.output)
    except UnreadableRequest as error:
        raise UserError(f"{saved.name}: {error}") from None
    except Unfittable as error:
        print(f"fairlead: {saved.name} cannot be made to fit: {error}.", file=sys.stderr)
        return 1
    written = save(copy, saved, args.output) if args.output else target.install(copy.result.body, copy.id)
    file = str(written) if written else None
    resume = None if file == "-" else target.resume(copy.id, file if args.output else None)
    if resume and args.model:
        resume += f" --model {shlex.quote(copy.result.model)}"
    result = copy.result
    summary = (
        f"About {result.tokens_sent:,} tokens, of a budget of {result.budget:,}. {outcome(result, file)}"
    )
    if not file:
        summary += f" Imported it as {copy.id}."
    print_copy(args, saved, copy, summary, file, resume, f"for {target.agent.title}")
    return 0
