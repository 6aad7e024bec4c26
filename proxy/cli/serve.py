"""`fairlead serve`."""

import argparse
import contextlib
import gc
import sys
from collections.abc import Iterator
from functools import partial

from fairlead.proxy.cli.options import add_proxy_options, settings_from
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.files import read_text
from fairlead.proxy.config.settings import Settings


def configure(parser: argparse.ArgumentParser) -> None:
    add_proxy_options(parser, "address", "server")
    parser.epilog = "Every flag is also a FAIRLEAD_* variable and a key in the config file."


def run(args: argparse.Namespace) -> int:
    with _quick_imports():
        from fairlead.proxy.runtime.process import serve

    return serve(settings_from(args), reread=partial(_reread, args))


@contextlib.contextmanager
def _quick_imports() -> Iterator[None]:
    """Imports are most of the time to start, and they leave no garbage to collect."""
    gc.disable()
    # Where rich is installed, structlog would load it for a renderer that we never use.
    sys.modules.setdefault("rich", None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if sys.modules["rich"] is None:
            del sys.modules["rich"]
        gc.freeze()
        gc.enable()


def _reread(args: argparse.Namespace) -> Settings:
    """A file that is caught while it is being written is empty, and would drop every route and guard."""
    if args.config and not read_text(args.config).strip():
        raise UserError(f"{args.config} is empty. To go back to the defaults, put a comment in it.")
    return settings_from(args)
