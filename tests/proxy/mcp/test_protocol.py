"""The server's own JSON-RPC. Other tests talk to it with the SDK's client."""

import io
import json
import subprocess
import sys

import pytest

from fairlead.proxy import repair
from fairlead.proxy.mcp.protocol import McpTool, Server
from fairlead.proxy.mcp.server import recall_tool, view_image_tool
from tests.histories.long import turns
from tests.proxy.mcp.support import call, error_of
from tests.standin.wire import WIRES

A = WIRES["anthropic"]


def test_a_bad_line_costs_nothing_but_itself():
    lines = [
        b"{nonsense",
        b"\r\n",
        b'{"jsonrpc": "2.0", "method": "notifications/initialized"}',
        b'{"id": 1, "method": "server/discover"}',
        b'{"id": 2, "method": "initialize", "params": {"protocolVersion": "2025-03-26"}}',
        b'{"id": 3, "method": "initialize", "params": {"protocolVersion": "2099-01-01"}}',
        b'{"id": 4, "method": "tools/call", "params": []}',
    ]
    Server([]).serve(lines, output := io.BytesIO())

    answers = {each["id"]: each for each in map(json.loads, output.getvalue().splitlines())}
    assert len(answers) == 5
    assert [answers[key]["error"]["code"] for key in (None, 1, 4)] == [-32700, -32601, -32602]
    assert [answers[key]["result"]["protocolVersion"] for key in (2, 3)] == ["2025-03-26", "2025-11-25"]


def test_a_batch_gets_a_batch():
    batch = [
        {"id": 1, "method": "ping"},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/list"},
    ]
    answer = Server([]).answer
    assert [reply["result"] for reply in answer(json.dumps(batch).encode())] == [{}, {"tools": []}]
    assert not answer(json.dumps(batch[1:2]).encode()) and answer(b"[]")["error"]["code"] == -32600


async def test_the_sdk_speaks_the_newest_revision_with_it(connect):
    from mcp.types import PROTOCOL_VERSION_META_KEY, UNSUPPORTED_PROTOCOL_VERSION

    async with connect() as client:
        assert client.protocol_version == "2026-07-28"
        assert [tool.name for tool in (await client.list_tools()).tools] == ["recall", "view_image"]
    asked = {"id": 1, "method": "tools/list", "params": {"_meta": {PROTOCOL_VERSION_META_KEY: "2099-01-01"}}}
    error = Server([]).answer(json.dumps(asked).encode())["error"]
    assert (error["code"], error["data"]["supported"]) == (UNSUPPORTED_PROTOCOL_VERSION, ["2026-07-28"])


@pytest.mark.parametrize(
    ("tool", "arguments", "words"),
    [
        (recall_tool(object), {"page": 0}, "page must be a whole number from 1"),
        (recall_tool(object), {"ref": ["a"]}, "ref must be a string"),
        (recall_tool(object), {"ref": None, "page": "2"}, "Give a query, or a ref"),
        (recall_tool(object), {"query": "x" * 501}, "at most 500 characters"),
        (view_image_tool(None), {}, "path is required"),
        (McpTool("broken", "", {}, lambda: {}["secret"]), {}, "broken failed with KeyError."),
    ],
)
async def test_a_bad_call_is_explained_to_the_model(tool, arguments, words):
    assert words in error_of(await call(tool, **arguments))


def test_it_lists_its_tools_before_it_loads_anything_heavy(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "fairlead.proxy.cli", "mcp"]
    asked = '{"id": 1, "method": "tools/list"}\n'
    done = subprocess.run(command, input=asked, capture_output=True, text=True, cwd=tmp_path, env={})

    assert [tool["name"] for tool in json.loads(done.stdout)["result"]["tools"]] == ["recall", "view_image"]
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "argparse" in loaded and not loaded & {"mcp", "pydantic", "sqlalchemy", "aiohttp", "httpx2"}


def test_the_digest_knows_the_tool_under_a_server_of_any_name():
    listing = recall_tool(object).listing()
    tool = {
        "name": "mcp__mine__recall",
        "description": listing["description"],
        "input_schema": {"type": "object"},
    }
    request = A.request(turns(A, 6), A.user("On.")) | {"tools": [tool]}
    assert b"call the tool mcp__mine__recall with" in repair(request, budget_tokens=3000).body
