"""Flags that several commands share. Most are derived from the settings that carry a `Flag`.

The settings are slow to import, so each function imports what it needs of them.
"""

import contextlib
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Container
from typing import TYPE_CHECKING, Any, get_args
from urllib.parse import SplitResult, urlsplit

from fairlead.proxy.config.files import config_in_force

if TYPE_CHECKING:
    from fairlead.proxy.config.settings import Settings
    from fairlead.proxy.config.values import FlagGroup


def add_config_option(parser: ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE", help="a TOML file of settings and routes")


def add_config_options(parser: ArgumentParser) -> None:
    add_config_option(parser)
    # This one is written out, because `status` has no time to load the settings.
    parser.add_argument("--data-dir", metavar="DIR", help="where records and lessons are kept")


def add_proxy_options(parser: ArgumentParser, *more: "FlagGroup") -> None:
    add_config_options(parser)
    add_flags(parser, "policy", "proxy", *more)


def add_flags(parser: ArgumentParser, *groups: "FlagGroup") -> None:
    from fairlead.proxy.config.loading import flag_of
    from fairlead.proxy.config.settings import Settings
    from fairlead.proxy.config.values import Flag

    for name, field in Settings.model_fields.items():
        for flag in field.metadata:
            if isinstance(flag, Flag) and flag.group in groups:
                default = "" if field.default is None else f" Default: {field.default}."
                metavar = flag.metavar or "|".join(get_args(field.annotation))
                parser.add_argument(flag_of(name), metavar=metavar, help=f"{field.description}{default}")


def given(args: Namespace, names: Container[str]) -> dict[str, Any]:
    """Returns the values of those of the named flags that were given."""
    return {name: value for name, value in vars(args).items() if name in names and value is not None}


def settings_from(args: Namespace) -> "Settings":
    """Returns the settings that these flags, the environment and the config file add up to."""
    from fairlead.proxy.config.loading import load_settings
    from fairlead.proxy.config.settings import Settings

    return load_settings(args.config, **given(args, Settings.model_fields))


def flags_again(args: Namespace) -> list[str]:
    """Spells the flags that give another command the same settings, from any folder."""
    from fairlead.proxy.config.loading import flag_of
    from fairlead.proxy.config.settings import Settings, marks_at
    from fairlead.proxy.config.values import Mark

    flags = [f"--config={absolute(args.config)}"] if args.config != config_in_force() else []
    for key, value in given(args, Settings.model_fields).items():
        flags.append(f"{flag_of(key)}={absolute(value) if Mark.PATH in marks_at(key) else value}")
    return flags


def absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def http_url(text: str) -> SplitResult | None:
    """Returns the parts of an http:// or https:// URL, or None if the text is not one."""
    with contextlib.suppress(ValueError):
        url = urlsplit(text)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url
    return None
