"""`fairlead serve` starts a proxy, `env` points an agent at it, and `doctor` checks both."""

import gc
from argparse import ArgumentParser, Namespace

from fairlead.proxy.cli.options import add_config_options, add_proxy_options, http_url, settings_from
from fairlead.proxy.cli.output import tell
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.files import read_text
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.runtime.ports import origin_at


def configure_serve(parser: ArgumentParser) -> None:
    add_proxy_options(parser, "address", "server")
    parser.epilog = "Every flag is also a FAIRLEAD_* variable and a key in the config file."


def run_serve(args: Namespace) -> int:
    # What the imports make lives for good, so the collector need never walk it.
    gc.disable()
    from fairlead.proxy.runtime.process import serve

    gc.freeze()
    gc.enable()

    def reread() -> Settings:
        """A file that is caught while it is being written is empty, and would drop every route and guard."""
        if args.config and not read_text(args.config).strip():
            raise UserError(f"{args.config} is empty. To go back to the defaults, put a comment in it.")
        return settings_from(args)

    return serve(settings_from(args), reread)


def configure_env(parser: ArgumentParser) -> None:
    from fairlead.proxy.agents import AGENTS

    parser.add_argument("agent", choices=[*AGENTS, "sdk"], help="sdk: any program that uses a provider's SDK")
    parser.add_argument("--url", help="the proxy, or one of its routes (default: where `serve` would listen)")
    parser.add_argument("--config", metavar="FILE", help="the proxy's config, for its host and port")


def run_env(args: Namespace) -> None:
    settings = None if args.url else settings_from(args)
    origin = _bare(origin_at(settings.host, settings.port) if settings else args.url)
    if not (http_url(origin) and origin.isprintable()):
        raise UserError("--url: it must be a URL that starts with http:// or https://, with a port above 0")
    print_settings(args.agent, origin, settings.upstream if settings else None)


def print_settings(name: str, origin: str, upstream: str | None) -> None:
    """Prints what points an agent at this origin, and warns of each URL that it would no longer reach."""
    from fairlead.proxy.agents import installed

    agent = installed(name).surveyed()
    print(agent.lasting(origin), flush=True)
    for outlet in agent.outlets:
        is_kept = f"{outlet.url}/".startswith(f"{origin}/") or _bare(outlet.url) == _bare(upstream or "")
        if outlet.source and not is_kept:
            tell(
                f"fairlead: {outlet.setting} has so far led to {outlet.shown_url} ({outlet.source}). "
                "To keep going there, give the proxy that URL as --upstream, or as a route."
            )


def _bare(url: str) -> str:
    return url.rstrip("/").removesuffix("/v1")


def configure_doctor(parser: ArgumentParser) -> None:
    parser.add_argument("--host", help="as for `serve`")
    parser.add_argument("--port", help="as for `serve`")
    parser.add_argument("--upstream", metavar="URL", help="as for `serve`")
    add_config_options(parser)
    parser.add_argument("--offline", action="store_true", help="do not try to reach the upstreams")
    parser.epilog = "Exits with 1 if a check fails."


def run_doctor(args: Namespace) -> int:
    import asyncio

    from fairlead.proxy.doctor import examine

    findings = asyncio.run(examine(lambda: settings_from(args), args.config, args.offline))
    print(*findings, sep="\n")
    return int(any(finding.level == "FAIL" for finding in findings))
