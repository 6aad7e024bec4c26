"""Images as tool results, in a form that every provider takes, and the workspace that holds them."""

import os
import stat
from pathlib import Path

import pybase64

from fairlead.proxy.engine.library import default_engine
from fairlead.proxy.mcp.protocol import Block, ToolError
from fairlead.sanitizers.media.jobs import ImageLimits, Unusable
from fairlead.sanitizers.media.probe import probe

_TYPES = frozenset({"image/png", "image/jpeg", "image/webp"})
_MAX_SIDE = 2000
_MAX_BYTES = 3 << 19


def picture_block(data: bytes) -> Block | Unusable:
    header, converter = probe(data), default_engine().converter()
    fits = len(data) <= _MAX_BYTES and max(header.width, header.height) <= _MAX_SIDE
    # Models ignore EXIF, so a picture that has some may have to be turned.
    if header.mime in _TYPES and fits and b"exif" not in data[:65_536].lower():
        return converter.check_image(data) or _block(data, header.mime)
    picture = converter.fit_image(data, ImageLimits(_TYPES, _MAX_SIDE, _MAX_BYTES * 4 // 3))
    return picture if isinstance(picture, Unusable) else _block(picture.data, picture.mime)


def _block(data: bytes, mime: str) -> Block:
    return {"type": "image", "data": pybase64.b64encode_as_string(data), "mimeType": mime}


MAX_FILE_BYTES = 256 << 20
# Don't wait on a pipe, or follow a link that has appeared since the check.
_CAREFULLY = getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0)


def read_file(workspace: Path, path: str) -> bytes:
    """Reads a file of the workspace, and no other."""
    try:
        # The first pass keeps the answer from telling what exists outside. Only the second is exact:
        # without `strict`, links that come after a loop of links are left unresolved.
        for strict in (False, True):
            target = Path(os.path.realpath(workspace / path, strict=strict))
            if not target.is_relative_to(workspace.resolve()):
                raise ToolError(f"{path} is outside the workspace, {workspace}.")
        with open(target, "rb", opener=lambda name, flags: os.open(name, flags | _CAREFULLY)) as file:
            facts = os.fstat(file.fileno())
            if not stat.S_ISREG(facts.st_mode):
                raise ToolError(f"{path} is not a regular file.")
            if facts.st_size > MAX_FILE_BYTES:
                raise ToolError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB.")
            return file.read(facts.st_size)
    except FileNotFoundError:
        raise ToolError(f"There is no file {path} in the workspace, {workspace}.") from None
    except OSError as error:
        raise ToolError(f"{path} cannot be read: {error.strerror}.") from None
    except ValueError:
        raise ToolError(f"{path!a} is not a valid path.") from None
