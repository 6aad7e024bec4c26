"""The two read-only tools. What a call needs is imported by the call, so that the server starts at once."""

import os
import stat
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from fairlead.proxy.mcp.protocol import Block, McpTool, ToolError

if TYPE_CHECKING:
    from fairlead.proxy.mcp.recall import Originals

MAX_FILE_BYTES = 256 << 20
# Don't wait on a pipe, or follow a link that has appeared since the check.
_CAREFULLY = getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0)


def recall_tool(open_originals: Callable[[], "Originals"]) -> McpTool:
    """Its words are part of every request, so a change to them costs resumed sessions their reasoning."""
    originals = cache(open_originals)

    def call(ref: str = "", query: str = "", page: int = 1) -> list[Block]:
        from fairlead.proxy.mcp.recall import recall

        return recall(originals(), ref, query, page)

    return McpTool(
        "recall",
        "Get back what was removed from this conversation to make room. A note such as "
        "[fairlead: ...; ref 0123456789ab] marks each place. With ref alone, returns the turns, tool output, "
        "image or document that stood there. "
        "With query and the ref of any note, searches all that was removed.",
        {
            "ref": {"type": "string", "description": "The 12 hexadecimal digits after 'ref' in a note."},
            "query": {"type": "string", "description": "Words, a name or a path to look for."},
            "page": {"type": "integer", "minimum": 1, "description": "Which page of a long original."},
        },
        call,
    )


def view_image_tool(workspace: Path | None) -> McpTool:
    def call(path: str) -> list[Block]:
        from fairlead.proxy.mcp.pages import picture_block
        from fairlead.sanitizers.media.jobs import Unusable

        if workspace is None:
            raise ToolError("There is no workspace. Start `fairlead mcp` with --workspace DIR.")
        picture = picture_block(_read_file(workspace, path))
        if isinstance(picture, Unusable):
            raise ToolError(f"{path} cannot be shown: {picture.why}.")
        return [picture]

    return McpTool(
        "view_image",
        "Look at an image in the workspace: PNG, JPEG, GIF, WebP, HEIC, AVIF, TIFF, BMP or SVG.",
        {"path": {"type": "string", "description": "The file's path, relative to the workspace."}},
        call,
        required=["path"],
    )


def _read_file(workspace: Path, path: str) -> bytes:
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
