"""`fairlead mcp`: an MCP server on standard input and output."""

import os
import sys
from argparse import SUPPRESS, ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from fairlead.proxy.cli.options import add_config_options, http_url, settings_from
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.mcp.protocol import McpTool, Server, ToolError
from fairlead.proxy.mcp.server import recall_tool, view_image_tool

if TYPE_CHECKING:
    from fairlead.proxy.mcp.recall import Originals

_KEY = "FAIRLEAD_KEY"
# Only ever fingerprinted, on this machine. A gateway is sent FAIRLEAD_KEY alone.
_AGENTS_KEYS = (
    "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "OPENAI_API_KEY", "CODEX_API_KEY",
    "AZURE_OPENAI_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY",
    "AWS_BEARER_TOKEN_BEDROCK", "AWS_ACCESS_KEY_ID",
)  # fmt: skip


def configure_mcp(parser: ArgumentParser) -> None:
    add_config_options(parser)
    parser.add_argument("--workspace", metavar="DIR", help="where view_image may read (default: here)")
    whose = parser.add_mutually_exclusive_group()
    whose.add_argument("--gateway", metavar="URL", help=f"recall from this proxy, with the key in {_KEY}")
    whose.add_argument("--caller", metavar="NAME", help="recall this caller's originals from the local store")
    whose.add_argument(
        "--any-caller",
        action="store_true",
        help="recall anything in the local store, for an agent that logs in without a key",
    )
    # `fairlead run` starts the server with this flag.
    whose.add_argument("--run", metavar="TICKET", help=SUPPRESS)


def run_mcp(args: Namespace) -> None:
    Server(_tools(args)).serve(sys.stdin.buffer, sys.stdout.buffer)


def _tools(args: Namespace) -> list[McpTool]:
    recall = recall_tool(lambda: _originals(args))
    if args.run is not None:
        # Gemini CLI also starts it in sessions that belong to no run.
        return [recall] if os.path.isfile(args.run) else []
    view_image = view_image_tool(_workspace(args.workspace))
    if args.gateway is not None:
        _check_gateway(args.gateway)
    elif args.config:
        # Settings are slow to load, so only a file that was named is checked before the first call.
        settings_from(args)
    return [recall, view_image]


def _workspace(chosen: str | None) -> Path | None:
    folder = Path(chosen or ".").expanduser().resolve()
    if not folder.is_dir():
        raise UserError(f"--workspace: {folder} is not a directory")
    # Desktop apps start their servers in the root, which nobody means as a workspace.
    return folder if chosen or folder != folder.parent else None


def _check_gateway(address: str) -> None:
    url, key = http_url(address), _key_in(_KEY)
    if not url or url.username or url.query:
        raise UserError("--gateway takes the proxy's address, such as https://fairlead.example.com")
    if not (key and key.isascii() and key.isprintable()):
        raise UserError(f"--gateway needs {_KEY}: the key that the agent's requests carry")


def _key_in(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def _originals(args: Namespace) -> "Originals":
    """The first call of `recall` opens them, so that the server starts at once."""
    from fairlead.proxy.mcp import Ticket
    from fairlead.proxy.mcp.recall import GatewayOriginals, LocalOriginals
    from fairlead.proxy.records.caller import Fingerprints

    if args.run is not None:
        return LocalOriginals.of_run(Ticket(Path(args.run)))
    if args.gateway is not None:
        return GatewayOriginals(args.gateway, _key_in(_KEY))
    from fairlead.proxy.audit.service import database_of

    try:
        settings = settings_from(args)
    except UserError as error:
        raise ToolError(f"Fairlead's settings cannot be read: {error}") from None
    if args.caller or args.any_caller:
        return LocalOriginals.of_caller(database_of(settings), args.caller)
    variables = [_KEY] if os.environ.get(_KEY) else _AGENTS_KEYS
    keys = list(filter(None, map(_key_in, variables)))
    return LocalOriginals.of_keys(database_of(settings), Fingerprints(settings.data_dir), keys)
