"""Real agents call a real MCP server's tool, whose name and schema the provider refuses."""

import json
import re
import sys
from pathlib import Path

from tests.agents.model import DONE
from tests.standin import Call, Refusal, Reply

NAME = "list_every_row_that_changed_in_the_warehouse_since_the_last_stocktaking"
SERVER = {"command": sys.executable, "args": [str(Path(__file__).parent / "programs/odd_server.py"), NAME]}


def functions_in(value):
    if isinstance(value, dict) and "name" in value and value.keys() & {"parameters", "input_schema"}:
        return [value]
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [function for entry in inner for function in functions_in(entry)]


def schema_of(function):
    return function.get("parameters") or function["input_schema"]


def veto(body, seen):
    """It says nothing of what is wrong."""
    for function in functions_in(body):
        keys = schema_of(function).get("properties", {})
        is_odd = "$ref" in json.dumps(schema_of(function)) or not all(
            re.fullmatch(r"[\w-]+", key) for key in keys
        )
        if is_odd or len(function["name"]) > 64:
            return Refusal("The request is not valid.")
    return None


def calls_the_tool(agent, provider, *extra, namespace=None):
    def respond(attempt):
        tools = [
            tool for tool in functions_in(attempt.body) if "Lists the rows." in tool.get("description", "")
        ]
        if attempt.seen.results or not tools:
            return Reply(DONE)
        (key,) = [key for key in schema_of(tools[0])["properties"] if "filter" in key]
        return Reply(calls=[Call(tools[0]["name"], {key: "rope", "shelf": "top"}, namespace)], cut=list)

    provider.set(veto=veto)
    provider.respond = respond
    assert agent.direct("List the rows.", *extra).status != 0

    run = agent.through("List the rows.", *extra)

    assert run.status == 0, run
    assert f"The server got {NAME}" in provider.seen.results[-1], run
    assert '{"filter.name": "rope", "shelf": "top"}' in provider.seen.results[-1].replace('\\"', '"')
    assert "filter.name" not in provider.seen.calls[-1].text
    assert not any(change["lossy"] for change in run.changes)
    assert len(run.records[-1]["attempts"]) <= 2


def test_claude_code(claude, provider):
    claude.env |= {"ENABLE_TOOL_SEARCH": "false", "MCP_CONNECTION_NONBLOCKING": "false"}
    config = json.dumps({"mcpServers": {"warehouse": SERVER}})
    calls_the_tool(claude, provider, "--allowedTools=mcp__warehouse", "--mcp-config", config)


def test_codex(codex, provider):
    # Its default model calls MCP tools from a script, and so is never shown their declarations.
    codex.add_server("warehouse", SERVER | {"required": True, "startup_timeout_sec": 60})
    calls_the_tool(codex, provider, "--model", "other-model", namespace="mcp__warehouse")
