"""The MCP server and its two read-only tools."""

from importlib.metadata import version
from pathlib import Path
from typing import Annotated

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ContentBlock, ToolAnnotations
from pydantic import Field

from fairlead.proxy.mcp.originals import Originals, parse_ref
from fairlead.proxy.mcp.pages import page_of
from fairlead.proxy.mcp.pictures import picture_block
from fairlead.proxy.mcp.workspace import read_file
from fairlead.sanitizers.media.jobs import Unusable

_READ_ONLY = ToolAnnotations(read_only_hint=True, idempotent_hint=True, open_world_hint=False)
_INSTRUCTIONS = (
    "Fairlead shortens long conversations and leaves notes such as [fairlead: ...; ref 0123456789ab]. "
    "Call recall with a note's ref when you need what stood there."
)


def create_server(originals: Originals, workspace: Path | None) -> MCPServer:
    server = MCPServer(
        "fairlead", instructions=_INSTRUCTIONS, version=version("fairlead"), log_level="WARNING"
    )

    @server.tool(annotations=_READ_ONLY, structured_output=False)
    def recall(
        ref: Annotated[str, Field(description="The 12 hexadecimal digits after 'ref' in the note.")],
        page: Annotated[int, Field(ge=1, description="Which page of a long output to return.")] = 1,
    ) -> list[ContentBlock]:
        """Get back the tool output, image or document that a [fairlead: ...; ref ...] note stands for."""
        ref = parse_ref(ref)
        original = originals.fetch(ref)
        if original is None:
            raise ToolError(f"Nothing is kept under {ref} for {originals.whose}. It may have expired.")
        return page_of(original, ref, page)

    @server.tool(annotations=_READ_ONLY, structured_output=False)
    def view_image(
        path: Annotated[str, Field(description="The file's path, relative to the workspace.")],
    ) -> list[ContentBlock]:
        """Look at an image in the workspace: PNG, JPEG, GIF, WebP, HEIC, AVIF, TIFF, BMP or SVG."""
        if workspace is None:
            raise ToolError("There is no workspace. Start `fairlead mcp` with --workspace DIR.")
        picture = picture_block(read_file(workspace, path))
        if isinstance(picture, Unusable):
            raise ToolError(f"{path} cannot be shown: {picture.why}.")
        return [picture]

    return server
