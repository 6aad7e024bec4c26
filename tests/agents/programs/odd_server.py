"""An MCP server, made with the official SDK. Its one tool has an odd schema, and the name that is passed."""

import json
import sys

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

SCHEMA = {
    "type": "object",
    "properties": {
        "filter.name": {"type": "string"},
        "limit": {"type": "integer", "exclusiveMinimum": 0},
        "shelf": {"$ref": "#/$defs/Shelf"},
    },
    "required": ["filter.name"],
    "$defs": {"Shelf": {"type": "string", "enum": ["top", "low"]}},
}


async def list_tools(context, params):
    hints = types.ToolAnnotations(read_only_hint=True)
    tool = types.Tool(name=sys.argv[1], description="Lists the rows.", input_schema=SCHEMA, annotations=hints)
    return types.ListToolsResult(tools=[tool])


async def call_tool(context, params):
    text = f"The server got {params.name} {json.dumps(params.arguments, sort_keys=True)}"
    return types.CallToolResult(content=[types.TextContent(type="text", text=text)])


async def main():
    server = Server("warehouse", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(main)
