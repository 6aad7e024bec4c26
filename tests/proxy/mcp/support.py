import asyncio
import base64
import io
import json

from PIL import Image

from fairlead.proxy.mcp.protocol import Server


async def call(tool, **arguments):
    """One call, in this process. The SDK checks the shape of its result."""
    # The SDK takes seconds to import, which only the workers that run these tests should pay.
    from mcp.types import CallToolResult

    request = {"id": 1, "method": "tools/call", "params": {"name": tool.name, "arguments": arguments}}
    answer = await asyncio.to_thread(Server([tool]).answer, json.dumps(request).encode())
    return CallToolResult.model_validate(answer["result"])


def text_of(result):
    assert not result.is_error, result.content
    return result.content[0].text


def error_of(result):
    assert result.is_error, result.content
    return result.content[0].text


def images_of(result):
    assert not result.is_error, result.content
    blocks = [block for block in result.content if block.type == "image"]
    images = [Image.open(io.BytesIO(base64.b64decode(block.data))) for block in blocks]
    assert [image.get_format_mimetype() for image in images] == [block.mime_type for block in blocks]
    return images
