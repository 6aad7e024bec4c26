"""Tools that the provider runs itself."""

import json
from string import ascii_lowercase

import pytest

from tests.sanitizers.support import Note, fenced, mend, mend_between
from tests.standin.wire import WIRES

A, C, R, G, B = WIRES.values()
CALL = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
HIT = {"type": "web_search_result", "title": "T"}


def found(*hits):
    return {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": list(hits)}


SEALED = found(HIT | {"encrypted_content": "x"})


def test_a_result_with_no_call_becomes_text_and_is_a_loss_only_if_it_was_sealed():
    for result, lossy in ((found(HIT), ""), (SEALED, " lossy")):
        mended = mend(A, A.user("ask"), A.assistant(result))
        assert json.loads(fenced(mended.seen.said("assistant"))) == found(HIT)
        assert mended.changes == [f"unpaired-server-tool repaired messages.1.content.0{lossy}"]
    kept = mend(A, A.user("ask", " "), A.assistant(SEALED), mode="lossless")
    assert kept.history[1:] == A.assistant(SEALED)


def test_a_result_may_answer_a_call_that_the_provider_holds():
    assert mend_between(A, A.assistant(SEALED), thread={"type": "continue"}).changes == []


def test_a_call_stays_open_until_the_user_speaks():
    assert mend(A, A.assistant(CALL)).changes == []
    reply = A.assistant(CALL, A.call("c1"))
    assert mend(A, A.user("ask"), reply, A.user(A.result("c1", "ok")), A.assistant("hm")).changes == []
    mended = mend(A, A.user("ask"), reply, A.user(A.result("c1", "ok"), "stop"))
    assert mended.changes == ["unpaired-server-tool repaired messages.1.content.0"]


def test_bedrocks_server_tools_pair_within_the_reply():
    call = {"toolUse": {"toolUseId": "s1", "name": "search", "input": {}, "type": "server_tool_use"}}
    result = {"toolResult": {"toolUseId": "s1", "content": [], "type": "search_result"}}
    assert mend_between(B, B.assistant(call, result)).changes == []
    assert mend_between(B, B.assistant(call)).changes == [
        "unpaired-server-tool repaired messages.1.content.0"
    ]
    own = {"toolUse": call["toolUse"] | {"type": "tool_use"}}
    assert mend_between(B, B.assistant(own)).seen.results == [Note("unknown")]


def test_an_mcp_tool_has_ids_of_its_own():
    call = {"type": "mcp_tool_use", "id": "mcptoolu_1", "name": "read", "server_name": "s", "input": {}}
    result = {"type": "mcp_tool_result", "tool_use_id": "mcptoolu_1", "content": []}
    assert mend_between(A, A.assistant(call, result), on=["server-tool-id"]).changes == []


@pytest.mark.parametrize("tools", [(), ("read",)])
def test_a_search_that_found_tools_which_are_gone_is_cleared_once_and_always_alike(tools):
    references = [{"type": "tool_reference", "tool_name": name} for name in ascii_lowercase]
    result = found() | {"type": "tool_search_tool_result", "content": {"tool_references": references}}
    turns = A.assistant(CALL, result)
    mended = mend_between(A, turns, on=["missing-tool-reference"], tools=tools)
    assert mended.seen.of("text", "assistant")[-1].text == Note("tool a ")
    assert mended.changes == [
        "missing-tool-reference cleared messages.1.content.1 lossy",
        "unpaired-server-tool repaired messages.1.content.0",
    ]
    assert mend_between(A, turns, on=["missing-tool-reference"], tools=ascii_lowercase).changes == []
