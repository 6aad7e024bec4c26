"""`fairlead run`."""

import contextlib
import os
import shlex
import shutil
import tempfile
from argparse import REMAINDER, ArgumentParser, Namespace
from pathlib import Path

from fairlead.proxy.agents import AGENTS, kind_of
from fairlead.proxy.agents.agent import Agent, Launch, NoRecall, Redirect
from fairlead.proxy.cli.options import add_proxy_options, flags_again, settings_from
from fairlead.proxy.cli.output import tell
from fairlead.proxy.config.errors import UserError, did_you_mean
from fairlead.proxy.config.files import config_in_force
from fairlead.proxy.config.secrets import looks_for_secrets
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.masking.looks import secrets_among
from fairlead.proxy.mcp import Ticket
from fairlead.proxy.running.processes import Sidecar, end_like, run_child
from fairlead.proxy.running.wiring import Wiring, offer_recall, outbound_variables, private_settings, wire

# As shells have them.
_CANNOT_RUN, _NOT_FOUND = 126, 127


def configure_run(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] AGENT [ARGS...]\n       %(prog)s [OPTIONS] -- COMMAND [ARGS...]"
    parser.add_argument(
        "--upstream", metavar="URL", help="send everything here, and not where it went before"
    )
    add_proxy_options(parser)
    parser.add_argument("--quiet", action="store_true", help="print no summary at the end")
    parser.add_argument("--no-recall", action="store_true", help="do not give the agent the recall tool")
    parser.add_argument(
        "words",
        nargs=REMAINDER,
        metavar="AGENT",
        help=f"{', '.join(AGENTS)}, or any program that uses a provider's SDK. What follows is its own",
    )


def run_run(args: Namespace) -> int:
    words = args.words[1:] if args.words[:1] == ["--"] else args.words
    if not words:
        raise UserError(f"name what to run: {', '.join(AGENTS)}, or `-- COMMAND`")
    name, *arguments = words
    # A file that cannot be run gets the error of trying to.
    program = name if os.sep in name and os.path.exists(name) else shutil.which(name)
    if not program:
        _say(f"{name}: command not found.{'' if name in AGENTS else did_you_mean(name, AGENTS)}")
        return _NOT_FOUND

    settings = settings_from(args)
    agent = kind_of(name)(program, arguments, os.environ, Path.cwd()).surveyed()
    wiring = wire(agent.outlets, settings.upstream)
    secrets = secrets_among(agent.env) if looks_for_secrets(settings) else {}
    settings.secret_variables += tuple(secrets)
    _tell_of_detours(agent, wiring, settings)

    with contextlib.ExitStack() as cleanup:
        scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="fairlead-")))
        ticket, url = Ticket(scratch / "ticket"), settings.database_url
        ticket.issue(settings.data_dir, url.get_secret_value() if url else None)
        sidecar = Sidecar(
            private_settings(settings, wiring, agent.env), outbound_variables(agent.env) | secrets, ticket
        )
        try:
            urls = {setting: sidecar.origin + path for setting, path in wiring.paths.items()}
            launch = Launch(arguments, {})
            if urls:
                launch = agent.launch(Redirect(urls, scratch, settings.upstream))
            if urls and not args.no_recall:
                try:
                    offer_recall(agent, launch, settings, ticket.file, cleanup)
                except NoRecall as cause:
                    if not args.quiet:
                        _say(f"no recall tool in this run: {cause}.")
            status = run_child([program, *launch.arguments], os.environ | launch.variables)
        except OSError as error:
            _say(f"cannot run {name}: {error.strerror}.")
            return _CANNOT_RUN
        finally:
            summary = sidecar.stop()
    if not args.quiet and (agent.asks_a_model or summary):
        _say(*_farewell(summary, agent, settings, args, sidecar.log))
    return end_like(status)


def _tell_of_detours(agent: Agent, wiring: Wiring, settings: Settings) -> None:
    """Names what will not go through the proxy. Under masking, that stops the run."""
    detours = [*agent.notes, *wiring.notes]
    if settings.secrets == "mask" and agent.asks_a_model and (detours or not wiring.paths):
        why = ". ".join(detours) or "It has no provider that Fairlead can stand in front of"
        raise UserError(
            f"{agent.title} was not started, because it could send secrets round the mask: {why}."
        )
    for note in detours:
        _say(f"not through Fairlead: {note}.")


def _farewell(
    summary: list[str] | None, agent: Agent, settings: Settings, args: Namespace, log: Path
) -> list[str]:
    if summary is None:
        return [f"the proxy stopped before {agent.title} did. See {log}"]
    if not summary:
        return [
            f"no request for a model came through. If {agent.title} made any, they went round Fairlead.",
            f"{agent.detour_advice} {agent.upgrade_advice()}".strip(),
        ]
    command = ["fairlead", "audit", "open"]
    if args.config != config_in_force():
        command += ["--config", args.config]
    if args.data_dir or "FAIRLEAD_DATA_DIR" in os.environ:
        command += ["--data-dir", str(settings.data_dir)]
    if settings.secrets == "mask" and agent.store and (session := agent.newest_session()):
        resume = agent.store(agent).resume(session, None)
        # The agent's own hint for resuming leaves Fairlead out.
        args.secrets = "mask"
        again = ["fairlead", "run", *flags_again(args)]
        if args.no_recall:
            again.append("--no-recall")
        summary.append(f"To resume with secrets masked: {shlex.join(again)} {resume}")
    return [*summary, f"See more with `{shlex.join(command)}`, or in {log}"]


def _say(*lines: str) -> None:
    """The terminal may be gone by now."""
    with contextlib.suppress(OSError):
        tell("fairlead: " + "\n  ".join(lines))
