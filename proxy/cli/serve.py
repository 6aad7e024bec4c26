"""`fairlead serve`."""

import argparse
from functools import partial

from fairlead.proxy.cli.options import (
    add_config_options,
    add_overflow_option,
    add_policy_options,
    settings_from,
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", help="the address to listen on (default: 127.0.0.1)")
    parser.add_argument("--port", help="the port to listen on (default: 8787; 0 picks a free one)")
    parser.add_argument("--upstream", metavar="URL", help="send everything here, whatever its path")
    add_config_options(parser)
    add_policy_options(parser)
    add_overflow_option(parser)
    parser.add_argument("--workers", metavar="N", help="how many processes serve the port (default: 1)")
    parser.add_argument(
        "--access",
        metavar="auto|keys|open",
        help="whether every caller needs a Fairlead key (default: auto, which means only beyond loopback)",
    )
    parser.epilog = "Every flag is also a FAIRLEAD_* variable and a key in the config file."


def run(args: argparse.Namespace) -> int:
    from fairlead.proxy.server.process import serve

    return serve(settings_from(args), reread=partial(settings_from, args))
