"""Flags that several commands share. Most are derived from the settings that carry a `Flag`."""

import argparse
from typing import TYPE_CHECKING, Any, get_args

if TYPE_CHECKING:
    from fairlead.proxy.config.settings import Settings
    from fairlead.proxy.config.values import FlagGroup


def add_config_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE", help="a TOML file of settings and routes")


def add_config_options(parser: argparse.ArgumentParser) -> None:
    add_config_option(parser)
    # This one is written out, because `status` has no time to load the settings.
    parser.add_argument("--data-dir", metavar="DIR", help="where records and lessons are kept")


def add_policy_options(parser: argparse.ArgumentParser) -> None:
    _add_flags(parser, "policy")


def add_proxy_options(parser: argparse.ArgumentParser, *more: "FlagGroup") -> None:
    add_config_options(parser)
    _add_flags(parser, "policy", "proxy", *more)


def _add_flags(parser: argparse.ArgumentParser, *groups: "FlagGroup") -> None:
    from fairlead.proxy.config.loading import flag_of
    from fairlead.proxy.config.settings import Settings
    from fairlead.proxy.config.values import Flag

    for name, field in Settings.model_fields.items():
        for flag in field.metadata:
            if isinstance(flag, Flag) and flag.group in groups:
                default = "" if field.default is None else f" Default: {field.default}."
                metavar = flag.metavar or "|".join(get_args(field.annotation))
                parser.add_argument(flag_of(name), metavar=metavar, help=f"{field.description}{default}")


def given_flags(args: argparse.Namespace) -> dict[str, Any]:
    """Returns the settings that were given as flags."""
    from fairlead.proxy.config.settings import Settings

    return {
        key: value for key, value in vars(args).items() if key in Settings.model_fields and value is not None
    }


def settings_from(args: argparse.Namespace) -> "Settings":
    """Returns the settings that these flags, the environment and the config file add up to."""
    from fairlead.proxy.config.loading import load_settings

    return load_settings(getattr(args, "config", None), **given_flags(args))
