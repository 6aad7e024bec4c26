"""The two read-only tools. What a call needs is imported by the call, so that the server starts at once."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from fairlead.proxy.mcp.protocol import Block, McpTool, Server, ToolError

if TYPE_CHECKING:
    from fairlead.proxy.mcp.originals import Originals


def create_server(tools: Sequence[McpTool]) -> Server:
    return Server("fairlead", version("fairlead"), tools)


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
    return McpTool(
        "view_image",
        "Look at an image in the workspace: PNG, JPEG, GIF, WebP, HEIC, AVIF, TIFF, BMP or SVG.",
        {"path": {"type": "string", "description": "The file's path, relative to the workspace."}},
        partial(_view_image, workspace),
        required=["path"],
    )


def _view_image(workspace: Path | None, path: str) -> list[Block]:
    from fairlead.proxy.mcp.pictures import picture_block, read_file
    from fairlead.sanitizers.media.jobs import Unusable

    if workspace is None:
        raise ToolError("There is no workspace. Start `fairlead mcp` with --workspace DIR.")
    picture = picture_block(read_file(workspace, path))
    if isinstance(picture, Unusable):
        raise ToolError(f"{path} cannot be shown: {picture.why}.")
    return [picture]
