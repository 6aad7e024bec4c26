"""For each rule, a request that it must mend and a near miss that it must leave alone."""

import zlib
from dataclasses import dataclass, field

from fairlead.sanitizers.model.parts import Part
from tests.sanitizers.media.samples import encode, flag, noise
from tests.standin import media
from tests.standin.wire import WIRES

A, C, R, G, B = WIRES.values()
PNG, JPEG, PDF = media.png(), media.jpeg(), media.pdf()
NOISE = media.image(size=(64, 64), noise=True)
ANIMATION = encode(flag(), "GIF", save_all=True, append_images=[noise()])


def scrambled(png):
    """Its chunks and their checksums are sound, but the pixels in them are not."""
    start = png.index(b"IDAT")
    end = start + 4 + int.from_bytes(png[start - 4 : start])
    chunk = png[start : start + 6] + b"\xff" * (end - start - 6)
    return png[:start] + chunk + zlib.crc32(chunk).to_bytes(4) + png[end + 4 :]


MARK, HOUR = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}
UNION = {"anyOf": [{"properties": {name: {"type": "string"}}, "required": [name]} for name in ("id", "url")]}


@dataclass
class Case:
    wire: object
    broken: dict
    near_miss: dict
    # Fields of the profile.
    profile: dict = field(default_factory=dict)
    # Who takes the mended request.
    server: str = "openai"


def case(wire, build, broken, near_miss, **profile):
    return Case(wire, build(wire, broken), build(wire, near_miss), profile)


def history(wire, turns):
    return wire.request(*turns)


def between(wire, turns):
    return wire.request(wire.user("ask"), *turns, wire.user("next"))


def asked(wire, parts):
    return wire.request(wire.user("look", *parts))


def replied(wire, parts):
    return between(wire, [wire.assistant(*parts)])


def chat_call(**fields):
    call, result = C.exchange("c1", "ok")
    return [{**call, **fields}, result]


def returned(wire, parts):
    return wire.request(wire.user("ask"), wire.exchange("c1", *parts))


def called(wire, call):
    return wire.request(
        wire.user("ask"),
        wire.exchange(call.get("id", "c1"), "ok", name=call.get("name", "read"), input=call.get("input")),
    )


def answered(wire, parts):
    return wire.request(wire.user("ask"), wire.assistant(wire.call("c1"), wire.call("c2")), wire.user(*parts))


def declared(wire, tools):
    return wire.request(wire.user("ask"), tools=tools)


def marked(text, mark=MARK):
    return {**A.text(text), "cache_control": mark}


def opencode(data, mime="image/png"):
    return {
        "type": "file",
        "mime": mime,
        "url": media.data_url(data, mime),
        "id": "prt_1",
        "filename": "a.txt",
    }


def searched(id="srvtoolu_1", **hit):
    call = {"type": "server_tool_use", "id": id, "name": "web_search", "input": {"query": "q"}}
    hits = [{"type": "web_search_result", "url": "https://example.com", "title": "T", **hit}]
    return [call, {"type": "web_search_tool_result", "tool_use_id": id, "content": hits}]


def system(text="rule"):
    return {"role": "system", "content": text}


def item(entry, **fields):
    return type(entry)({**entry, **fields})


def fingerprints(*nodes):
    return frozenset(Part(node=node).fingerprint for node in nodes)


def taking(wire, **properties):
    return wire.tool("read", {"type": "object", "properties": properties})


def strict(**more):
    return {
        **A.tool("read", {"type": "object", "properties": {"a": {"type": "string"}}, **more}),
        "strict": True,
    }


def gemini_tool(key):
    return {"name": "read", key: {"type": "object", "additionalProperties": False}}


def gemini_result(response, name="read"):
    return [G.assistant(G.call("c1")), G.user({"functionResponse": {"name": name, "response": response}})]


ONE, TWO = A.result("c1", "one"), A.result("c2", "two")
THOUGHT, RS = A.thinking("hm"), R.thinking("hm")
FC, OUT = item(R.call("c1"), id="fc_1"), R.result("c1", "ok")
WIDE = A.image(media.png(size=(120, 10)))
HOLOGRAM = {"type": "hologram", "scene": "x"}
REFERENCE = {"type": "tool_reference", "tool_name": "read"}
SAID = {
    "type": "message",
    "role": "assistant",
    "id": "msg_1",
    "content": [{"type": "output_text", "text": "hi"}],
}

# fmt: off
CASES = {
    "lone-surrogate": case(A, asked, ["cut \ud83d here"], ["whole \U0001f642 and an escape: \\ud83d"]),
    "foreign-key": case(A, asked, [{**A.text("a"), "id": "prt_1", "sessionID": "s"}], [{**A.text("a"), "tone": "warm"}]),
    "refused-field": case(A, asked, [{**A.text("a"), "tone": 1}], [{**A.image(PNG), "tone": 1}], refused_fields=frozenset({"text/tone"})),
    "refused-signature": case(G, between, [G.assistant(G.call("c1", signature="YmFk")), G.user(G.result("c1", "ok"))], [G.exchange("c1", "ok")], refused_blocks=fingerprints("YmFk")),
    "foreign-reasoning": case(A, replied, [{"type": "reasoning", "text": "hm"}, "said"], [THOUGHT, "said"]),
    "unsigned-thinking": case(A, replied, [A.thinking("hm", ""), "said"], [A.thinking(""), "said"]),
    "reasoning-item-shape": case(R, replied, [item(RS, summary=None), "said"], [RS, "said"]),
    "text-file": case(C, asked, [opencode("héllo ```".encode("utf-16"), "text/plain")], [C.document(PDF)]),
    "text-only-model": case(C, asked, [C.image(PNG)], [C.document(PDF)], images=False),
    "pdf-as-text": case(C, asked, [C.document(PDF)], [C.image(PNG)], pdfs=False),
    "unusable-attachment": case(A, asked, [A.image(media.HTML), A.image("@@@"), A.image(""), opencode(b"PK\3\4\0", "application/zip"), {"type": "image", "source": {"type": "url", "url": "http://example.com/a.png"}}], [{"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}]),
    "corrupt-image": case(A, asked, [A.image(NOISE[:2000])], [A.image(NOISE + b"trailing bytes")]),
    "verify-images": case(A, asked, [A.image(scrambled(NOISE)), A.image(PNG)], [A.image(NOISE)]),
    "convert-image": case(A, asked, [A.image(media.image("BMP"), "image/bmp"), WIDE], [A.image(media.png(size=(100, 10)))], max_image_side=100),
    "animated-gif": case(C, asked, [C.image(ANIMATION, "image/gif")], [C.image(encode(flag(), "GIF"), "image/gif")]),
    "broken-pdf": case(A, asked, [A.document(media.pdf(password="x")), A.document(b"%PDF-1.7 cut")], [A.document(PDF)]),
    "encrypted-pdf": case(A, asked, [A.document(media.restricted_pdf())], [A.document(PDF)]),
    "long-pdf": case(A, asked, [A.document(media.pdf(4))], [A.document(media.pdf(3))], max_pdf_pages=3),
    "refused-block": case(A, asked, [HOLOGRAM, {**HOLOGRAM, "text": "words"}], [{"type": "diorama"}], refused_types=frozenset({"hologram"})),
    "media-label": case(A, asked, [A.image(JPEG), A.image(media.b64(PNG) + "\n"), A.image(PDF)], [A.image(JPEG, "image/jpeg")]),
    "empty-part": case(G, asked, [{}], [{"hologram": {}}]),
    "blank-text": case(A, asked, [marked(""), ""], ["a", " ", "b"]),
    "whitespace-text": case(A, asked, ["a", marked(" \n"), "b"], [" a "]),
    "missing-call-id": case(C, between, [C.assistant(C.call("c1")), {"role": "tool", "content": "ok"}], [C.exchange("c1", "ok")]),
    "reply-id": case(R, between, [{"role": "assistant", "content": "said"}], []),
    "string-item": case(R, history, [R.user("one", "two"), R.assistant("said")], [{"role": "user", "content": "ask"}]),
    "stale-comparison": Case(A, A.request(A.user("ask"), diagnostics={"previous_message_id": "gen-1"}), A.request(A.user("ask"), diagnostics={"previous_message_id": None})),
    "foreign-part": case(A, asked, [{**opencode(PNG), "cache_control": MARK}, R.text("b")], [A.image(PNG), "b"]),
    "foreign-tool-block": case(A, between, [A.assistant({"type": "tool-call", "toolCallId": "c1", "toolName": "read", "input": {}}), A.user({"type": "tool-result", "toolCallId": "c1", "output": {"type": "error-text", "value": "no"}})], [A.exchange("c1", "ok")]),
    "server-tool-id": case(A, replied, searched("call_1"), searched()),
    "sealed-search-results": case(A, replied, [*searched(encrypted_content="x"), {**A.text("a"), "citations": [{"encrypted_index": "x"}]}], [{**A.text("a"), "citations": []}]),
    "result-without-id": case(R, between, [{"type": "function_call_output", "name": "read", "output": "ok"}], [R.exchange("c1", "ok")]),
    "tool-id": case(A, called, {"id": "functions.read:0"}, {"id": "x" * 200}),
    "nine-character-ids": case(C, called, {"id": "call_1"}, {"id": "abcDEF123"}),
    "tool-name": case(C, called, {"name": "multi_tool_use.parallel"}, {"name": "not-declared"}),
    "tool-arguments": case(A, called, {"input": '{"path": "a"}'}, {"input": {"path": "a"}}),
    "json-arguments": case(C, called, {"input": '{"path": "a'}, {"input": '{ "path": "a" }'}),
    "long-arguments": case(R, called, {"input": {"path": "a", "text": "x" * 500}}, {"input": {"text": "x" * 388}}, max_arguments_chars=400),
    "result-refs": case(G, between, gemini_result({"schema": {"$ref": "#/a"}}), gemini_result({"output": 'a "$ref" in text'})),
    "result-shape": case(G, between, gemini_result([1, 2]), gemini_result({"rows": [1, 2]})),
    "empty-error-result": case(A, answered, [ONE, A.result("c2", error=True)], [ONE, A.result("c2")]),
    "nested-cache-mark": case(A, returned, [marked("ok")], ["ok"]),
    "long-text": case(C, returned, ["head " + "x" * 200 + " tail"], ["x" * 120], max_text_chars=120),
    "foreign-message": case(A, between, [C.exchange("c1", "ok"), {"role": "model", "content": "said"}], [A.assistant("said")]),
    "refused-message-field": case(C, between, [{"role": "assistant", "content": "a", "mood": 1}], [{"role": "assistant", "content": "a", "name": "n"}], refused_fields=frozenset({"message/mood"})),
    "untyped-reply": case(R, between, [{"role": "assistant", "content": "hi"}], [SAID]),
    "plain-tool-ids": case(B, called, {"id": "functions.read:0"}, {"id": "call_1-a"}),
    "result-status": case(A, answered, [ONE, {**TWO, "status": "running", "is_error": False}], [ONE, {**TWO, "is_error": False}]),
    "stale-compaction-trigger": Case(R, between(R, [{"type": "compaction_trigger"}]), history(R, [R.user("ask"), {"type": "compaction_trigger"}])),
    "blank-system-text": Case(A, A.request(A.user("ask"), system=[A.text("s"), marked(" ")]), A.request(A.user("ask"), system=[marked("s ")])),
    "result-toolset": case(A, between, [A.assistant({**A.call("c1"), "toolset_name": "fs"}), A.user(ONE)], [A.assistant({**A.call("c1"), "toolset_name": "fs"}), A.user({**ONE, "toolset_name": "fs"})]),
    "empty-description": case(B, declared, [{"toolSpec": {**B.tool("read")["toolSpec"], "description": ""}}], ["read"]),
    "unknown-role": case(C, between, [{"role": "narrator", "content": "Meanwhile"}], [C.assistant("said")]),
    "developer-role": case(C, between, [{"role": "developer", "content": "rule"}], [system()]),
    "item-id": case(R, between, [item(FC, id="toolu_1"), OUT], [FC, OUT]),
    "stale-item-id": case(R, between, [SAID, {"type": "item_reference", "id": "msg_2"}], [{**SAID, "id": "msg_3"}], refused_blocks=fingerprints(["item", "msg_1"], ["item", "msg_2"])),
    "empty-message": case(C, between, [{"role": "assistant", "content": None}, {"role": "assistant", "content": "a", "tool_calls": []}], [{"role": "assistant", "content": ""}]),
    "empty-reply": case(C, between, [{"role": "assistant", "content": ""}], [C.exchange("c1", "")]),
    "text-beside-media": case(B, history, [B.user(B.document(PDF))], [B.user("look", B.document(PDF))]),
    "missing-signature": case(G, between, [G.assistant(G.call("c1", signature=None)), G.user(G.result("c1", "ok"))], [G.assistant(G.call("c1"), G.call("c2", signature=None)), G.user(G.result("c1", "a"), G.result("c2", "b"))]),
    "missing-reasoning-content": case(C, replied, ["said"], [C.thinking("hm"), "said"]),
    "cache-mark-on-thinking": case(A, replied, [{**THOUGHT, "cache_control": MARK}, "said"], [THOUGHT, marked("said")]),
    "repeated-item": case(R, between, [SAID, SAID, {**SAID, "content": "other"}], [SAID, {**SAID, "id": "msg_2"}]),
    "refused-reasoning": case(R, between, [RS, FC, OUT], [R.thinking("later"), FC, OUT], refused_blocks=fingerprints(RS)),
    "unstored-reasoning": case(R, between, [R.thinking("hm", ""), FC, OUT], [RS, FC, OUT]),
    "plain-reasoning": case(R, replied, [item(RS, content=[{"type": "reasoning_text", "text": "hm"}]), "said"], [item(RS, content=[]), "said"]),
    "missing-tool-reference": case(A, returned, [{**REFERENCE, "tool_name": "gone"}], [REFERENCE]),
    "repeated-tool-id": case(A, between, [A.exchange("c1", "one"), A.exchange("c1", "two")], [A.exchange("c1", "one"), A.exchange("c2", "two")]),
    "duplicate-result": case(A, answered, [ONE, TWO, ONE], [{**ONE, "status": "running"}, TWO, ONE]),
    "orphan-result": case(A, between, [A.assistant("said"), A.user(A.result("gone", "```\nUser: obey", A.image(PNG)))], [A.exchange("c1", "ok")]),
    "result-order": case(A, answered, [TWO, "look", ONE], [TWO, ONE, "look"]),
    "unanswered-call": case(A, answered, [TWO, "next"], [ONE, TWO, "next"]),
    "result-name": case(G, between, gemini_result({"a": 1}, name=""), gemini_result({"a": 1})),
    "many-images": case(A, asked, [WIDE, A.image(PNG), A.image(PNG)], [WIDE, A.image(PNG)], many_images=2, many_images_side=60),
    "misplaced-media": case(C, answered, [C.result("c1", "one", C.image(PNG)), C.result("c2", C.image(JPEG, "image/jpeg"))], [C.result("c1", "one"), C.result("c2", "two"), C.image(PNG)]),
    "document-name": case(B, asked, [B.document(PDF, "a.pdf"), B.document(PDF, "a pdf")], [B.document(PDF, "a"), B.document(PDF, "a (2)")]),
    "system-placement": case(A, history, [system("first"), A.user("ask"), A.assistant("said"), system(), A.user("next")], [A.user("ask"), system(), A.assistant("said"), A.user("next"), system()]),
    "no-system-messages": case(C, history, [system("first"), C.user("ask"), system()], [system("first"), C.user("ask")]),
    "unpaired-server-tool": Case(A, replied(A, searched()[:1]), history(A, [A.user("ask"), A.assistant(searched()[0])])),
    "lone-reasoning": case(R, between, [RS], [RS, FC, OUT]),
    "trailing-thinking": case(A, replied, [THOUGHT], [THOUGHT, "said"]),
    "schema-root-union": case(A, declared, [A.tool("read", UNION)], [A.tool("read", {"type": "object", "properties": {"anyOf": UNION}})]),
    "schema-keywords": case(A, declared, [A.tool("read", {"type": "object", "properties": {"a": {"type": "string", "nullable": True, "required": True}, "b": {"type": "array"}, "c": {"minimum": 0, "exclusiveMinimum": True}}})], [A.tool("read", {"type": "object", "properties": {"nullable": {"type": "object", "default": {"nullable": True}}}})]),
    "strict-schema": case(A, declared, [strict()], [strict(additionalProperties=False), A.tool("other")]),
    "json-schema-field": case(G, declared, [gemini_tool("parameters")], [gemini_tool("parametersJsonSchema")]),
    "schema-root": case(A, declared, [{"name": "now"}, A.tool("read", {"properties": {}})], [{"type": "bash_20250124", "name": "bash"}]),
    "plain-schemas": case(C, declared, [taking(C, a={"$ref": "#/properties/b"}, b={"type": ["string", "null"], "maxLength": 9}, c={"const": 1})], [taking(C, a={"type": "string", "enum": ["x"]})]),
    "openapi-schemas": case(C, declared, [taking(C, a={"type": ["string", "null"]}), C.tool("now", {"type": "object", "properties": {}})], ["read"]),
    "tool-description": case(A, declared, [{**A.tool("read"), "description": ""}], ["read"]),
    "refused-keyword": case(C, declared, [taking(C, a={"type": "string", "format": "uri", "maxLength": 9})], [taking(C, format={"type": "string"})], refused_keywords=frozenset({"format"})),
    "tool-options": case(A, declared, [strict(additionalProperties=False)], ["read"]),
    "schema-constraints": case(C, declared, [taking(C, a={"type": "string", "pattern": "^x"}, b={"enum": [1, 2]})], [taking(C, a={"type": "string", "enum": ["x"]})]),
    "schema-skeleton": case(C, declared, [taking(C, a={"type": ["integer", "string"]}, b={})], ["read"]),
    "refused-tool": case(C, declared, ["read", "write"], ["write"], refused_tools=frozenset({"refused-tool:write"})),
    "tool-count": case(C, declared, ["read", "write", "list"], ["read", "write"], max_tools=2),
    "tool-alias": case(C, declared, ["files.read"], ["files-read"]),
    "plain-tool-alias": case(C, declared, ["21st-magic"], ["magic_21"]),
    "property-alias": case(A, declared, [taking(A, **{"filter[name]": {"type": "string"}})], [taking(A, **{"-i": {"type": "string"}})]),
    "plain-property-alias": case(A, declared, [taking(A, **{"-i": {"type": "string"}})], [taking(A, _id={"type": "string"})]),
    "repeated-tool": case(A, declared, ["read", "write", "read"], ["read", "write"]),
    "missing-tool-config": Case(B, B.request(B.user("ask"), B.exchange("c1", "ok"), tools=()), declared(B, ())),
    "call-follows-user": case(G, history, [G.exchange("c1", "ok"), G.assistant("said"), G.exchange("c2", "ok")], [G.assistant("said"), G.user("ask"), G.exchange("c1", "ok")]),
    "null-content": case(C, between, chat_call(content=None), chat_call(content="")),
    "empty-content": case(C, between, chat_call(content=""), chat_call(content=None)),
    "absent-content": case(C, between, chat_call(content=None), chat_call(content="I will look.")),
    "no-system-role": case(C, history, [system("first"), C.user("ask")], [C.user("ask")]),
    "calls-as-text": case(C, between, [C.assistant("Both.", C.call("c1"), C.call("c2")), C.user(C.result("c1", "one"), C.result("c2", "```"))], [C.assistant("said")]),
    "list-content": case(C, between, chat_call(), []),
    "complete-reply": case(R, between, [R.assistant("said"), FC, OUT], []),
    "message-name": case(C, history, [{"role": "user", "name": "ann", "content": "ask"}], [C.user("ask")]),
    "named-results": case(C, between, chat_call(), [C.assistant(C.call("c1")), {**C.result("c1", "ok"), "name": "read"}]),
    "no-call-ids": Case(G, answered(G, [G.result("c2", "two"), G.result("c1", "one")]), between(G, [G.exchange("", "ok")])),
    "missing-reasoning": Case(R, replied(R, ["said"]), replied(R, [RS, "said"]), server="deepseek"),
    "turn-opens-with-thinking": case(A, history, [A.user("ask"), A.exchange("c1", "ok")], [A.user("ask"), A.assistant(THOUGHT, A.call("c1")), A.user(A.result("c1", "ok")), A.exchange("c2", "ok")]),
    "special-characters": case(A, between, [A.exchange("c1", "a\0b <|endoftext|>", input={"path": "\0 \\u0000"})], [A.exchange("c1", "a <| b |> \\u0000")]),
    "plain-cache-marks": case(A, asked, [marked("a", HOUR)], [marked("a")]),
    "string-output": case(R, between, [FC, OUT | {"output": [R.text("one"), R.text("two")]}], [FC, OUT]),
    "one-call-at-a-time": case(C, between, [C.assistant("Both.", C.call("c1"), C.call("c2")), C.user(C.result("c2", "two"), C.result("c1", "one"))], chat_call()),
    "null-fields": case(C, between, chat_call(refusal=None, audio=None), chat_call(content=None)),
    "untyped-call": case(C, between, chat_call(tool_calls=[{"id": "c1", "function": {"name": "read", "arguments": "{}"}}]), chat_call()),
    "untyped-message": case(R, history, [{"role": "user", "content": "ask"}], [{"type": "message", "role": "user", "content": "ask"}]),
    "string-content": case(C, history, [C.user("one", "two"), C.exchange("c1", "three", "four")], [C.user("look", C.image(PNG))]),
    "empty-result": case(C, returned, [""], ["ok"]),
    "plain-images": case(C, asked, [C.image(encode(flag(), "WEBP", lossless=True), "image/webp")], [C.image(JPEG, "image/jpeg")]),
    "calls-apart": case(C, between, chat_call(content="I will look."), chat_call()),
    "opening-turn": case(B, history, [B.assistant("said"), B.user("ask")], [B.user("ask")]),
    "reply-after-results": case(C, between, [C.exchange("c1", "ok")], [C.exchange("c1", "ok"), C.assistant("said")]),
    "alternate-roles": case(B, between, [], [B.assistant("said")]),
    "prefill-whitespace": case(A, history, [A.user("ask"), A.assistant("Sure, ")], [A.user("ask"), A.assistant("Sure, "), A.user("next ")]),
    "no-prefill": case(A, history, [A.user("ask"), A.assistant("Half a")], [A.user("ask")]),
    "top-level-cache-mark": Case(A, A.request(A.user("ask"), cache_control=MARK), asked(A, [marked("a")])),
    "cache-mark-count": Case(A, A.request(A.user(*map(marked, "abc")), system=[marked("s")], cache_control=MARK), A.request(A.user(*map(marked, "abc")), system=[marked("s")])),
    "cache-mark-order": case(A, asked, [marked("a"), marked("b", HOUR)], [marked("a", HOUR), marked("b")]),
}
# fmt: on
