"""The search mends tool definitions whatever the refusal's words, and the agent gets its own names back."""

import json
import re

import pytest

from fairlead.proxy.audit.writing.packer import stored_form
from fairlead.proxy.running.status import facts_of
from fairlead.proxy.running.summary import Summary
from fairlead.sanitizers.framing import Framer
from fairlead.sanitizers.rules.aliases import AliasRestorer, aliases_for
from tests.proxy.refusals.rows import asking, past
from tests.standin import Call, Refusal, Reply
from tests.standin.client import post
from tests.standin.wire import WIRES

STRING = {"type": "string"}
LONG = "mcp__warehouse_inventory_service__list_every_row_that_changed_since_"
CHAT = WIRES["chat"]
every_api = pytest.mark.parametrize("w", WIRES.values(), ids=repr)


def taking(**properties):
    return {"type": "object", "properties": properties}


def declared(seen):
    return {tool.name: tool.text for tool in seen.of("tools")}


def refusing(pattern, words):
    """Refuses the first tool whose declaration matches."""

    def veto(body, seen):
        found = [
            (n, name) for n, (name, text) in enumerate(declared(seen).items()) if re.search(pattern, text)
        ]
        return Refusal(words.format(*found[0])) if found else None

    return veto


# What the provider refuses, a schema that has it, and whether mending it loses anything.
FAULTS = {
    "foreign type": (r'"int"', taking(KEY={"type": "int"}), False),
    "no items": (r'\{"type": "array"\}', taking(KEY={"type": "array"}), False),
    "reference": (r"\$ref", {**taking(KEY={"$ref": "#/$defs/A"}), "$defs": {"A": STRING}}, False),
    "const": (r'"const"', taking(KEY={"const": "a"}), False),
    "list of types": (r'"type": \[', taking(KEY={"type": ["string", "null"]}), False),
    "null": (r'"null"', taking(KEY={"anyOf": [STRING, {"type": "null"}]}), False),
    "odd key": (r'"\$top": ', taking(KEY=STRING, **{"$top": STRING}), False),
    "format": (r'"format": ', taking(KEY={**STRING, "format": "uri"}), True),
    "recursion": (r'"\$ref": ', taking(KEY={"$ref": "#"}), True),
    "union": (r'"anyOf": ', taking(KEY={"anyOf": [STRING, {"type": "integer"}]}), True),
    "no type": (r'"KEY": \{\}', taking(KEY={}), True),
}


@pytest.mark.parametrize(
    "words", ["Invalid 'tools[{0}]': it is no good.", "Fehler 1210"], ids=["pointing", "vague"]
)
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("w", [CHAT], ids=repr)
async def test_an_odd_schema_is_mended_with_the_least_loss(w, provider, send, fault, words):
    pattern, schema, is_lossy = FAULTS[fault]
    provider.set(veto=refusing(pattern, words))
    response = await send(past(w, w.exchange("c1", "ok"), tools=["read", w.tool("odd", schema)]))
    assert response.status == 200, provider.attempts
    tools = declared(provider.seen)
    assert json.loads(tools["read"]) in (w.tool("read"), w.tool("read")["function"]) and "KEY" in tools["odd"]
    assert (response.headers["x-fairlead-lossy"] != "0") == is_lossy
    # After a vague refusal, a loss is proven by up to three controls.
    assert len(provider.attempts) <= (5 if "tools" in words else 13), provider.attempts


@pytest.mark.parametrize("w", [CHAT], ids=repr)
async def test_only_what_the_refusal_names_moves_into_a_description(w, provider, send):
    short = {**STRING, "maxLength": 9}
    tools = [w.tool("read", taking(a=short)), w.tool("odd", taking(b={**short, "format": "uri"}))]
    provider.set(
        veto=refusing('"format": ', "Invalid schema for function '{1}': 'uri' is not a valid format.")
    )
    await send(asking(w, tools=tools))
    described = {**short, "description": 'Schema: {"format":"uri"}'}
    assert provider.accepted[-1].body["tools"] == [tools[0], w.tool("odd", taking(b=described))]


@pytest.mark.parametrize("words", ["tools.{0}: no good", "Fehler 1210"], ids=["pointing", "vague"])
@pytest.mark.parametrize("bad", ["a", "d"])
@pytest.mark.parametrize("w", [WIRES["anthropic"]], ids=repr)
async def test_the_one_tool_that_nothing_mends_is_left_out(w, provider, send, bad, words):
    provider.set(veto=refusing(f'"{bad}"', words))
    assert (await send(asking(w, tools="abcde"))).status == 200, provider.attempts
    assert list(declared(provider.seen)) == [name for name in "abcde" if name != bad]


@pytest.mark.parametrize("words", ["At most 5 tools are allowed.", "Fehler 1210"], ids=["stated", "vague"])
@pytest.mark.parametrize("w", [CHAT], ids=repr)
async def test_the_tools_over_the_count_are_left_out(w, provider, send, words):
    provider.set(veto=lambda body, seen: Refusal(words) if len(declared(seen)) > 5 else None)
    assert (await send(past(w, w.exchange("c1", "ok", name="h"), tools="abcdefgh"))).status == 200
    assert "".join(declared(provider.seen)) == "abcdh"


@pytest.mark.parametrize("w", [CHAT], ids=repr)
async def test_a_lower_count_is_found_behind_one_that_was_stated(w, provider, send):
    def veto(body, seen):
        count = len(declared(seen))
        return Refusal("At most 6 tools are allowed." if count > 6 else "Fehler 1210") if count > 3 else None

    provider.set(veto=veto)
    assert (await send(asking(w, tools="abcdefghijkl"))).status == 200, provider.attempts
    assert "".join(declared(provider.seen)) == "abc"


@pytest.mark.parametrize("w", [CHAT], ids=repr)
async def test_a_short_alias_is_tried_before_a_tool_is_left_out(w, provider, send):
    provider.set(veto=refusing(r'"name": "\w{41}', "Fehler 1210"))
    response = await send(asking(w, tools=["read", LONG[:50]]))
    assert (response.headers["x-fairlead-lossy"], len(declared(provider.seen))) == ("0", 2)


@pytest.mark.parametrize("w", [CHAT], ids=repr)
async def test_a_model_that_takes_no_tools_is_not_answered_without_them(w, provider, send):
    provider.set(veto=refusing(".", "This model does not support tools"))
    assert (await send(asking(w, tools="abc"))).status == 400


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@every_api
async def test_the_model_knows_only_aliases_and_the_agent_only_its_own_names(w, provider, send, stream):
    name, arguments = LONG + "midnight", {"filter[name]": "rope", "page": {'$"top': 5}}
    schema = taking(**{"filter[name]": STRING, "page": taking(**{'$"top': {"type": "integer"}})})
    tools = [w.tool(LONG + "noon"), w.tool(name, {**schema, "required": ["filter[name]"]})]

    def respond(attempt):
        if not declared(attempt.seen):
            return Reply("Hello.")
        alias, text = list(declared(attempt.seen).items())[1]
        first, second = (re.search(rf'"({stem}_\w{{8}})"', text)[1] for stem in ("filter_name", "top"))
        return Reply("Looking.", [Call(alias, {first: "rope", "page": {second: 5}})], cut=list)

    provider.set(veto=refusing(r'"name": "\w{65}|\]": ', "Fehler 1210"))
    provider.respond = respond
    response = await send(asking(w, tools=tools), stream=stream)
    assert response.status == 200, provider.attempts
    aliases = list(declared(provider.seen))
    assert f'"{name}"' in response.text and aliases[1] not in response.text
    assert arguments in [json.loads(text) for text in arguments_in(w, response, stream)]

    history = w.exchange("c1", "ok", name=name, input=arguments)
    assert (await send(w.request(asking(w)[w.history_key], history, tools=tools))).status == 200
    assert list(declared(provider.seen)) == aliases and len(set(aliases)) == 2
    (call,) = provider.seen.calls
    assert call.name == aliases[1] and json.loads(call.text) == respond(provider.accepted[-1]).calls[0].input
    assert f'"{name}"' not in json.dumps(provider.accepted[-1].body[w.history_key])


def arguments_in(w, response, stream):
    """Every object in the reply, and the text that its deltas of arguments add up to, as JSON."""
    decoder, found = json.JSONDecoder(), []
    for start in re.finditer(r"\{", response.text):
        try:
            found.append(json.dumps(decoder.raw_decode(response.text, start.start())[0]))
        except ValueError:
            continue
    key = {"anthropic": "partial_json", "bedrock": "input", "responses": "delta" if stream else "arguments"}
    pieces = re.findall(rf'"{key.get(w.name, "arguments")}": ?("(?:[^"\\]|\\.)*")', response.text)
    joined = "".join(map(json.loads, pieces)).removeprefix("Looking.")
    return [*found, joined] if joined else found


async def test_a_providers_own_host_gets_the_alias_at_once_also_in_tool_choice(provider, start_proxy):
    proxy = start_proxy(provider="openai")
    choice = {"type": "function", "function": {"name": "files.read"}}
    body = past(CHAT, CHAT.exchange("c1", "ok", name="files.read"), tools=["files.read"], tool_choice=choice)
    await post(proxy.url, CHAT, body)
    (attempt,) = provider.attempts
    (alias,) = declared(attempt.seen)
    assert attempt.body["tool_choice"]["function"]["name"] == attempt.seen.calls[0].name == alias


def test_a_name_that_is_streamed_in_pieces_is_given_back():
    pieces = [{"name": "files_re"}, {"name": "ad_d60418c5"}, {"arguments": "{}"}]
    chunks = [{"choices": [{"delta": {"tool_calls": [{"index": 0, "function": piece}]}}]} for piece in pieces]
    framer = Framer("text/event-stream", [AliasRestorer({"files_read_d60418c5": "files.read"})])
    relayed = b"".join(framer.feed(f"data: {json.dumps(chunk)}\n\n".encode()) for chunk in chunks)
    assert b"".join(re.findall(rb'"name": ?"(.*?)"', relayed + framer.end())) == b"files.read"


def test_an_alias_is_never_another_tools_name():
    (alias,) = aliases_for(["files.read"], r"\w+").values()
    aliases = aliases_for(["files.read", "files/read", alias], r"\w+")
    assert len({alias, *aliases.values()}) == 3


async def test_the_record_status_and_the_summary_name_what_was_left_out(provider, start_proxy):
    proxy, summary, stored = start_proxy(), Summary(), []
    proxy.services.recorder.sinks[:0] = [summary.add, lambda *told: stored.append(stored_form(*told))]
    await post(proxy.url, CHAT, asking(CHAT, tools=[f"tool_{n}" for n in range(130)]))
    assert proxy.record().notes == ["tools_left_out: tool_128, tool_129"]
    assert "Tools left out: tool_128, tool_129" in facts_of(stored[0])["line"]
    assert "Tools left out: tool_128, tool_129." in summary.lines(reporting=False)
