"""`fairlead mcp`: an MCP server on standard input and output."""

import argparse
import os
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from fairlead.proxy.cli.options import add_config_options, settings_from
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.mcp.protocol import McpTool, ToolError
from fairlead.proxy.mcp.server import create_server, recall_tool, view_image_tool

if TYPE_CHECKING:
    from fairlead.proxy.mcp.originals import Originals

_KEY = "FAIRLEAD_KEY"
# Only ever fingerprinted, on this machine. A gateway is sent FAIRLEAD_KEY alone.
_AGENTS_KEYS = (
    *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "OPENAI_API_KEY"),
    *("CODEX_API_KEY", "AZURE_OPENAI_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY"),
    *("AWS_BEARER_TOKEN_BEDROCK", "AWS_ACCESS_KEY_ID"),
)


def configure(parser: argparse.ArgumentParser) -> None:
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
    whose.add_argument("--run", metavar="TICKET", help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    create_server(_tools(args)).serve(sys.stdin.buffer, sys.stdout.buffer)
    return 0


def _tools(args: argparse.Namespace) -> list[McpTool]:
    if args.run is not None:
        # Gemini CLI also starts it in sessions that belong to no run.
        return [recall_tool(partial(_of_run, Path(args.run)))] if os.path.isfile(args.run) else []
    view_image = view_image_tool(_workspace(args.workspace))
    if args.gateway is not None:
        return [recall_tool(partial(_at_gateway, args.gateway, _gateway_key(args.gateway))), view_image]
    if args.config:
        # Settings are slow to load, so only a file that was named is checked before the first call.
        settings_from(args)
    return [recall_tool(partial(_local, args)), view_image]


def _workspace(chosen: str | None) -> Path | None:
    folder = Path(chosen or ".").expanduser().resolve()
    if not folder.is_dir():
        raise UserError(f"--workspace: {folder} is not a directory")
    # Desktop apps start their servers in the root, which nobody means as a workspace.
    return folder if chosen or folder != folder.parent else None


def _of_run(ticket: Path) -> "Originals":
    from fairlead.proxy.mcp.originals import LocalOriginals
    from fairlead.proxy.mcp.ticket import Ticket

    return LocalOriginals.of_run(Ticket(ticket))


def _local(args: argparse.Namespace) -> "Originals":
    from fairlead.proxy.audit.service import database_of
    from fairlead.proxy.mcp.originals import LocalOriginals
    from fairlead.proxy.records.caller import Fingerprints

    try:
        settings = settings_from(args)
    except UserError as error:
        raise ToolError(f"Fairlead's settings cannot be read: {error}") from None
    if args.caller or args.any_caller:
        return LocalOriginals.of_caller(database_of(settings), args.caller)
    names = [_KEY] if os.environ.get(_KEY) else _AGENTS_KEYS
    keys = [key for name in names if (key := os.environ.get(name, "").strip())]
    return LocalOriginals.of_keys(database_of(settings), Fingerprints(settings.data_dir), keys)


def _at_gateway(url: str, key: str) -> "Originals":
    from fairlead.proxy.mcp.originals import GatewayOriginals

    return GatewayOriginals(url, key)


def _gateway_key(url: str) -> str:
    key = os.environ.get(_KEY, "").strip()
    try:
        address = urlsplit(url)
        plain = address.hostname and address.port != 0 and not (address.username or address.query)
    except ValueError:
        plain = False
    if not plain or address.scheme not in ("http", "https"):
        raise UserError("--gateway takes the proxy's address, such as https://fairlead.example.com")
    if not (key and key.isascii() and key.isprintable()):
        raise UserError(f"--gateway needs {_KEY}: the key that the agent's requests carry")
    return key
