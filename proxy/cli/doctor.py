"""`fairlead doctor`."""

import argparse
import asyncio

from fairlead.proxy.agents.addresses import own_origin
from fairlead.proxy.agents.doctor.finding import Finding
from fairlead.proxy.agents.doctor.history import check_history
from fairlead.proxy.agents.doctor.installed import check_agent
from fairlead.proxy.agents.doctor.machine import check_data_dir, check_media
from fairlead.proxy.agents.doctor.network import check_port, check_upstream, upstreams
from fairlead.proxy.agents.registry import AGENTS
from fairlead.proxy.cli.options import add_config_options, settings_from
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.routes import build_routes
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.server.network import trusted_authorities
from fairlead.proxy.server.upstream import Upstream


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", help="as for `serve`")
    parser.add_argument("--port", help="as for `serve`")
    parser.add_argument("--upstream", metavar="URL", help="as for `serve`")
    add_config_options(parser)
    parser.add_argument("--offline", action="store_true", help="do not try to reach the upstreams")
    parser.epilog = "Exits with 1 if a check fails."


def run(args: argparse.Namespace) -> int:
    findings = asyncio.run(_examine(args))
    print(*findings, sep="\n")
    return int(any(finding.level == "FAIL" for finding in findings))


async def _examine(args: argparse.Namespace) -> list[Finding]:
    settings, findings = _check_config(args)
    origin = own_origin(settings) if settings else ""
    media = asyncio.create_task(asyncio.to_thread(check_media))
    agents = asyncio.gather(*(check_agent(name, origin) for name in AGENTS))
    if settings:
        findings += await _check_proxy(settings, args.offline)
    return [*findings, await media, *(finding for each in await agents for finding in each)]


def _check_config(args: argparse.Namespace) -> tuple[Settings | None, list[Finding]]:
    try:
        settings = settings_from(args)
        build_routes(settings)
        trusted_authorities(settings.ca_bundle)
    except UserError as error:
        return None, [Finding("FAIL", "config", str(error), "correct it, and the other checks can run")]
    file = args.config
    return settings, [Finding("ok", "config", f"{file} is valid" if file else "valid, with no file")]


async def _check_proxy(settings: Settings, offline: bool) -> list[Finding]:
    findings = [check_data_dir(settings.data_dir), await check_port(settings)]
    if not (offline and settings.database_url):
        findings += await asyncio.to_thread(check_history, settings)
    client, urls = Upstream(settings), [] if offline else upstreams(build_routes(settings))
    try:
        return findings + await asyncio.gather(*(check_upstream(client, url) for url in urls))
    finally:
        await client.close()
