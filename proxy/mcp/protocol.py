"""The part of MCP that a server of tools needs: JSON-RPC, one message a line, on stdin and stdout.

The official SDK takes seconds to import, and an agent starts its first turn without a server that is slow.
"""

import json
import re
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.metadata import version
from typing import IO

from fairlead.sanitizers.jsonio import Json, Object, object_at, text_at

# These open with a handshake, and the newest is last. In the later one, each request names its revision.
_HANDSHAKE_REVISIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
_STATELESS_REVISION = "2026-07-28"
_REVISION_KEY = "io.modelcontextprotocol/protocolVersion"
_UNPARSABLE, _INVALID, _NO_SUCH_METHOD, _BAD_PARAMETERS = -32700, -32600, -32601, -32602
_UNSUPPORTED_REVISION = -32022
_READ_ONLY = {"readOnlyHint": True, "destructiveHint": False, "idempotentHint": True, "openWorldHint": False}
_CAPABILITIES: Object = {"tools": {}}
_CALLS_AT_ONCE = 8

# One piece of a tool's result, as MCP writes it.
Block = dict[str, str]


class ToolError(Exception):
    """The model reads its message in place of a result."""


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


@dataclass(frozen=True)
class McpTool:
    """A read-only tool. `parameters` holds the JSON Schema of each of `call`'s keyword arguments."""

    name: str
    description: str
    parameters: Object
    call: Callable[..., list[Block]]
    required: Sequence[str] = ()

    def listing(self) -> Object:
        return {
            "name": self.name,
            "description": self.description,
            "inputSchema": {"type": "object", "properties": self.parameters, "required": list(self.required)},
            "annotations": _READ_ONLY,
        }

    def result(self, arguments: Object) -> Object:
        try:
            return {"content": self.call(**self._checked(arguments))}
        except ToolError as error:
            cause = str(error)
        except Exception as error:
            # The error's own text may quote what was read.
            cause = f"{self.name} failed with {type(error).__name__}."
        return {"content": [text_block(cause)], "isError": True}

    def _checked(self, arguments: Object) -> Object:
        checked: Object = {}
        for name, schema in self.parameters.items():
            # Models send null for what they leave out, and sometimes a number as a string.
            match arguments.get(name), schema:
                case None, _:
                    if name in self.required:
                        raise ToolError(f"{name} is required.")
                case value, {"type": "integer", "minimum": least}:
                    if not re.fullmatch(r"\d{1,9}", str(value)) or int(value) < least:
                        raise ToolError(f"{name} must be a whole number from {least}.")
                    checked[name] = int(value)
                case str(value), _:
                    checked[name] = value
                case _:
                    raise ToolError(f"{name} must be a string.")
        return checked


class Server:
    def __init__(self, tools: Iterable[McpTool]) -> None:
        self._tools = {tool.name: tool for tool in tools}
        self._identity = {"name": "fairlead", "version": version("fairlead")}

    def serve(self, lines: Iterable[bytes], output: IO[bytes]) -> None:
        """Answers until the input ends. A slow call holds up no other."""
        writing = threading.Lock()

        def reply(line: bytes) -> None:
            if answer := self.answer(line):
                with writing:
                    output.write(json.dumps(answer).encode() + b"\n")
                    output.flush()

        with ThreadPoolExecutor(_CALLS_AT_ONCE) as threads:
            for line in filter(bytes.strip, lines):
                threads.submit(reply, line)

    def answer(self, line: bytes) -> Json:
        """A notification gets no answer. A batch, which 2025-03-26 allows, gets a batch."""
        try:
            message = json.loads(line)
        except (ValueError, RecursionError):
            return _error(_UNPARSABLE, "The line is not JSON.")
        if message and isinstance(message, list):
            return list(filter(None, map(self._answer_one, message)))
        return self._answer_one(message)

    def _answer_one(self, message: Json) -> Object | None:
        match message:
            case {"id": id, "method": method}:
                return self._response(method, object_at(message, "params")) | {"id": id}
            case {}:
                return None
        return _error(_INVALID, "A message must be an object.")

    def _response(self, method: Json, parameters: Object) -> Object:
        revision = None if method == "initialize" else object_at(parameters, "_meta").get(_REVISION_KEY)
        if revision not in (None, _STATELESS_REVISION):
            versions = {"supported": [_STATELESS_REVISION], "requested": revision}
            return _error(_UNSUPPORTED_REVISION, "Unsupported protocol version", data=versions)
        result: Object
        match method:
            case "initialize":
                asked = parameters.get("protocolVersion")
                result = {
                    "protocolVersion": asked if asked in _HANDSHAKE_REVISIONS else _HANDSHAKE_REVISIONS[-1],
                    "capabilities": _CAPABILITIES,
                    "serverInfo": self._identity,
                }
            case "server/discover" if revision:
                result = {"supportedVersions": [_STATELESS_REVISION], "capabilities": _CAPABILITIES}
            case "ping":
                result = {}
            case "tools/list":
                result = {"tools": [tool.listing() for tool in self._tools.values()]}
            case "tools/call" if tool := self._tools.get(text_at(parameters, "name")):
                result = tool.result(object_at(parameters, "arguments"))
            case "tools/call":
                return _error(_BAD_PARAMETERS, "There is no such tool.")
            case _:
                return _error(_NO_SUCH_METHOD, "Method not found")
        if revision:
            server = {"io.modelcontextprotocol/serverInfo": self._identity}
            result |= {"resultType": "complete", "_meta": server}
            if method in ("server/discover", "tools/list"):
                result |= {"ttlMs": 0, "cacheScope": "private"}
        return {"jsonrpc": "2.0", "result": result}


def _error(code: int, message: str, **more: Json) -> Object:
    return {"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": message, **more}}
