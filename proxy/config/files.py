"""Where Fairlead's files are, and how a user's text file is read. `status` needs this to load fast."""

import codecs
import json
import os
import sys
from pathlib import Path

import platformdirs

from fairlead.proxy.config.errors import UserError

POSTGRES_SCHEMES = ("postgresql://", "postgres://", "postgresql+psycopg://")


def read_text(file: str | Path, may_be_cut: bool = False) -> str:
    """Returns the text of a UTF-8, UTF-16 or UTF-32 file, less any byte order mark. "-" is standard input."""
    try:
        raw = sys.stdin.buffer.read() if file == "-" else Path(file).expanduser().read_bytes()
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}") from None
    try:
        # A crash may have cut the last character of an agent's log in two.
        decoder = codecs.getincrementaldecoder(json.detect_encoding(raw))()
        return decoder.decode(raw, final=not may_be_cut).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding).lstrip("\ufeff")
        line, column = before.count("\n") + 1, len(before) - before.rfind("\n")
        raise UserError(
            f"{file}: line {line}, column {column}: byte 0x{error.object[error.start]:02x} is not valid "
            f"{error.encoding.upper()}. Save the file as UTF-8."
        ) from None


def user_config() -> Path | None:
    """Returns where the user's config file is, or would be. A container's user may have no home."""
    try:
        return platformdirs.user_config_path("fairlead", appauthor=False) / "fairlead.toml"
    except RuntimeError:
        return None


def config_in_force(named: str | None = None) -> str | None:
    """Returns the file that a flag or FAIRLEAD_CONFIG names, or else the user's, if there is one."""
    if named := named or os.environ.get("FAIRLEAD_CONFIG"):
        return named
    # A link that leads nowhere counts, so that it gets an error and is not taken for no config.
    own = user_config()
    return str(own) if own and os.path.lexists(own) else None


def default_data_dir() -> Path:
    # Stores exist here already. platformdirs would move some of them, such as those under WSL.
    if base := os.environ.get("XDG_DATA_HOME") or os.environ.get("LOCALAPPDATA"):
        return Path(base, "fairlead")
    inside = "Library/Application Support" if sys.platform == "darwin" else ".local/share"
    return Path.home() / inside / "fairlead"
