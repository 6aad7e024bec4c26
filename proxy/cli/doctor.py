"""`fairlead doctor`."""

import argparse
import asyncio

from fairlead.proxy.cli.options import add_config_options, settings_from
from fairlead.proxy.doctor import examine


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", help="as for `serve`")
    parser.add_argument("--port", help="as for `serve`")
    parser.add_argument("--upstream", metavar="URL", help="as for `serve`")
    add_config_options(parser)
    parser.add_argument("--offline", action="store_true", help="do not try to reach the upstreams")
    parser.epilog = "Exits with 1 if a check fails."


def run(args: argparse.Namespace) -> int:
    findings = asyncio.run(examine(lambda: settings_from(args), args.config, args.offline))
    print(*findings, sep="\n")
    return int(any(finding.level == "FAIL" for finding in findings))
