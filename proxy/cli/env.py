"""`fairlead env`."""

import argparse
import sys
from urllib.parse import urlsplit

from fairlead.proxy.agents.registry import AGENTS, installed
from fairlead.proxy.cli.options import settings_from
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.running.wiring import own_origin, shown


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("agent", choices=[*AGENTS, "sdk"], help="sdk: any program that uses a provider's SDK")
    parser.add_argument("--url", help="the proxy, or one of its routes (default: where `serve` would listen)")
    parser.add_argument("--config", metavar="FILE", help="the proxy's config, for its host and port")


def run(args: argparse.Namespace) -> int:
    settings = None if args.url else settings_from(args)
    origin = _bare(own_origin(settings) if settings else args.url)
    try:
        url = urlsplit(origin)
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        valid = False
    if not valid or not origin.isprintable():
        raise UserError("--url: it must be a URL that starts with http:// or https://, with a port above 0")
    print_settings(args.agent, origin, settings.upstream if settings else None)
    return 0


def print_settings(name: str, origin: str, upstream: str | None) -> None:
    """Prints what points an agent at this origin, and warns of each URL that it would no longer reach."""
    agent = installed(name).surveyed()
    print(agent.lasting(origin), flush=True)
    for outlet in agent.outlets:
        is_kept = f"{outlet.url}/".startswith(f"{origin}/") or _bare(outlet.url) == _bare(upstream or "")
        if outlet.source and not is_kept:
            print(
                f"fairlead: {outlet.setting} has so far led to {shown(outlet.url)} ({outlet.source}). "
                "To keep going there, give the proxy that URL as --upstream, or as a route.",
                file=sys.stderr,
            )


def _bare(url: str) -> str:
    return url.rstrip("/").removesuffix("/v1")
