"""The part of MCP that a server of tools needs: JSON-RPC, one message a line, on stdin and stdout.

The official SDK takes seconds to import, and an agent starts its first turn without a server that is slow.
"""

import json
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import IO, Any

# These open with a handshake, and the newest is last. In the later one, each request names its revision.
_HANDSHAKE_REVISIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
_STATELESS_REVISION = "2026-07-28"
_REVISION_KEY, _SERVER_KEY = "io.modelcontextprotocol/protocolVersion", "io.modelcontextprotocol/serverInfo"
_UNPARSABLE, _INVALID, _NO_SUCH_METHOD, _BAD_PARAMETERS = -32700, -32600, -32601, -32602
_UNSUPPORTED_REVISION = -32022
_READ_ONLY = {"readOnlyHint": True, "destructiveHint": False, "idempotentHint": True, "openWorldHint": False}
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
    parameters: Mapping[str, Mapping[str, Any]]
    call: Callable[..., list[Block]]
    required: Sequence[str] = ()

    def listing(self) -> dict[str, Any]:
        schema = {"type": "object", "properties": self.parameters, "required": list(self.required)}
        return {
            "name": self.name,
            "description": self.description,
            "inputSchema": schema,
            "annotations": _READ_ONLY,
        }

    def result(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return {"content": self.call(**self._checked(arguments))}
        except ToolError as error:
            cause = str(error)
        except Exception as error:
            # The error's own text may quote what was read.
            cause = f"{self.name} failed with {type(error).__name__}."
        return {"content": [text_block(cause)], "isError": True}

    def _checked(self, arguments: Mapping[str, Any]) -> dict[str, str | int]:
        checked: dict[str, str | int] = {}
        for name, schema in self.parameters.items():
            # Models send null for what they leave out, and sometimes a number as a string.
            if (value := arguments.get(name)) is None:
                if name in self.required:
                    raise ToolError(f"{name} is required.")
            elif schema["type"] == "integer":
                if not (str(value).isdecimal() and len(str(value)) < 10 and int(value) >= schema["minimum"]):
                    raise ToolError(f"{name} must be a whole number from {schema['minimum']}.")
                checked[name] = int(value)
            elif isinstance(value, str):
                checked[name] = value
            else:
                raise ToolError(f"{name} must be a string.")
        return checked


@dataclass(frozen=True)
class Server:
    name: str
    version: str
    tools: Sequence[McpTool]

    def serve(self, lines: Iterable[bytes], output: IO[bytes]) -> None:
        """Answer until the input ends. A slow call holds up no other."""
        writing = threading.Lock()

        def reply(line: bytes) -> None:
            if answer := self.answer(line):
                with writing:
                    output.write(json.dumps(answer).encode() + b"\n")
                    output.flush()

        with ThreadPoolExecutor(_CALLS_AT_ONCE) as threads:
            for line in filter(bytes.strip, lines):
                threads.submit(reply, line)

    def answer(self, line: bytes) -> dict[str, Any] | list[dict[str, Any]] | None:
        """A notification gets no answer. A batch, which 2025-03-26 allows, gets a batch."""
        try:
            message = json.loads(line)
        except (ValueError, RecursionError):
            return {"jsonrpc": "2.0", "id": None, **_error(_UNPARSABLE, "The line is not JSON.")}
        if message and isinstance(message, list):
            return list(filter(None, map(self._answer_one, message)))
        return self._answer_one(message)

    def _answer_one(self, message: object) -> dict[str, Any] | None:
        if not isinstance(message, dict):
            return {"jsonrpc": "2.0", "id": None, **_error(_INVALID, "A message must be an object.")}
        if "id" not in message or "method" not in message:
            return None
        method, parameters = message["method"], _object(message.get("params"))
        revision = _object(parameters.get("_meta")).get(_REVISION_KEY)
        if revision is None or method == "initialize":
            outcome = self._outcome(method, parameters)
        else:
            outcome = self._stateless_outcome(method, parameters, revision)
        return {"jsonrpc": "2.0", "id": message["id"], **outcome}

    def _stateless_outcome(
        self, method: object, parameters: dict[str, Any], revision: object
    ) -> dict[str, Any]:
        if revision != _STATELESS_REVISION:
            versions = {"supported": [_STATELESS_REVISION], "requested": revision}
            return _error(_UNSUPPORTED_REVISION, "Unsupported protocol version", data=versions)
        outcome: dict[str, Any]
        if method == "server/discover":
            outcome = {"result": {"supportedVersions": [_STATELESS_REVISION], "capabilities": {"tools": {}}}}
        else:
            outcome = self._outcome(method, parameters)
        if "result" in outcome:
            outcome["result"] |= {"resultType": "complete", "_meta": {_SERVER_KEY: self._identity()}}
            if method in ("server/discover", "tools/list"):
                outcome["result"] |= {"ttlMs": 0, "cacheScope": "private"}
        return outcome

    def _identity(self) -> dict[str, str]:
        return {"name": self.name, "version": self.version}

    def _outcome(self, method: object, parameters: dict[str, Any]) -> dict[str, Any]:
        match method:
            case "initialize":
                asked = parameters.get("protocolVersion")
                greeting: dict[str, object] = {
                    "protocolVersion": asked if asked in _HANDSHAKE_REVISIONS else _HANDSHAKE_REVISIONS[-1],
                    "capabilities": {"tools": {}},
                    "serverInfo": self._identity(),
                }
                return {"result": greeting}
            case "ping":
                return {"result": {}}
            case "tools/list":
                return {"result": {"tools": [tool.listing() for tool in self.tools]}}
            case "tools/call":
                for tool in self.tools:
                    if tool.name == parameters.get("name"):
                        return {"result": tool.result(_object(parameters.get("arguments")))}
                return _error(_BAD_PARAMETERS, "There is no such tool.")
        return _error(_NO_SUCH_METHOD, "Method not found")


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _error(code: int, message: str, **more: object) -> dict[str, Any]:
    return {"error": {"code": code, "message": message, **more}}
