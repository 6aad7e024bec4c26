"""`fairlead mcp`: an MCP server on standard input and output."""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from fairlead.proxy.cli.options import add_config_options, settings_from
from fairlead.proxy.config.errors import UserError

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


def run(args: argparse.Namespace) -> int:
    workspace = _workspace(args.workspace)
    originals = _local(args) if args.gateway is None else _gateway(args.gateway)
    from fairlead.proxy.mcp.server import create_server

    create_server(originals, workspace).run()
    return 0


def _workspace(chosen: str | None) -> Path | None:
    folder = Path(chosen or ".").expanduser().resolve()
    if not folder.is_dir():
        raise UserError(f"--workspace: {folder} is not a directory")
    # Desktop apps start their servers in the root, which nobody means as a workspace.
    return folder if chosen or folder != folder.parent else None


def _local(args: argparse.Namespace) -> "Originals":
    from fairlead.proxy.audit.service import database_of
    from fairlead.proxy.mcp.originals import LocalOriginals
    from fairlead.proxy.records.caller import Fingerprints

    settings = settings_from(args)
    names = [_KEY] if os.environ.get(_KEY) else _AGENTS_KEYS
    credentials = [key for name in names if (key := os.environ.get(name, "").strip())]
    callers = [args.caller] if args.caller or args.any_caller else []
    return LocalOriginals(database_of(settings), Fingerprints(settings.data_dir), credentials, callers)


def _gateway(url: str) -> "Originals":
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
    from fairlead.proxy.mcp.originals import GatewayOriginals

    return GatewayOriginals(url, key)
