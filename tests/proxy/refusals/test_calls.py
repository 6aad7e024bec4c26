"""Ids, names and arguments of calls that pair up well."""

import itertools

import pytest

from tests.proxy.refusals.rows import past, refused, table, vertex
from tests.standin import media
from tests.standin.wire import DIALECTS, WIRES, Entry

TOO_LONG = "string too long. Expected a string with maximum length"
PLAIN = "String should match pattern '^[a-zA-Z0-9_-]+$'"


@table(
    "call_id quirks",
    kimi_to_claude=("anthropic", PLAIN, "functions.read:0", {}),
    kimi_to_claude_on_bedrock=("bedrock", PLAIN, "functions.read:0", {}),
    empty_to_claude=("anthropic", PLAIN, "", {}),
    bar_to_bedrock=("bedrock", "satisfy regular expression pattern", "call_1|fc_1", {}),
    long_to_bedrock=("bedrock", "have length less than or equal to 64", "c" * 65, {}),
    gemini_to_responses=("responses", f"{TOO_LONG} 64", "c" * 391, {}),
    gemini_to_chat=("chat", f"{TOO_LONG} 64", "c" * 391, {}),
    to_older_chat=("chat", f"{TOO_LONG} 40", "c" * 50, {"max_call_id": 40}),
    empty_to_responses=("responses", "empty string. Expected a string with minimum length 1", "", {}),
    empty_to_chat=("chat", "empty string. Expected a string with minimum length 1", "", {}),
    to_mistral=("chat", "must be a-z, A-Z, 0-9, with a length of 9", "call_abc123", {"server": "mistral"}),
)
async def test_a_bad_id(w, mend, call_id, quirks):
    seen = await mend(past(w, w.exchange(call_id, "kept"), w.assistant("Done.")), **quirks)
    assert seen.results == ["kept"]
    assert seen.calls[0].id == seen.of("result")[0].id


@refused(gemini="Unknown name \"id\" at 'contents[1].parts[0].function_call'")
async def test_ids_on_a_vertex_route_that_takes_none(w, mend):
    seen = await mend(past(w, w.exchange("c1", "kept")), path=vertex(w), call_ids=False)
    assert seen.results == ["kept"]


@table(
    "name",
    chat=("chat", "string does not match pattern", "multi_tool_use.parallel"),
    responses=("responses", "string does not match pattern", "read file"),
    bedrock=("bedrock", "satisfy regular expression pattern: [a-zA-Z0-9_-]+", "$READ<|channel|>"),
    long_on_bedrock=("bedrock", "have length less than or equal to 64", "r" * 65),
    long_on_anthropic=("anthropic", "String should have at most 200 characters", "r" * 201),
    empty_on_anthropic=("anthropic", "String should have at least 1 character", ""),
    empty_on_chat=("chat", "empty string", ""),
    empty_on_gemini=("gemini", "Name cannot be empty", ""),
)
async def test_a_name_that_the_model_invented(w, mend, name):
    assert (await mend(past(w, w.exchange("c1", "no such tool", name=name)))).results == ["no such tool"]


@refused(gemini="function_response.name: Name cannot be empty")
async def test_a_response_with_no_name(w, mend):
    seen = await mend(past(w, w.assistant(w.call("c1")), w.user(w.result("c1", "kept", name=""))))
    assert (seen.results, seen.of("result")[0].name) == (["kept"], "read")


@pytest.mark.parametrize("arguments", ['{"path": "notes.txt"}', '{"path": "notes.txt', ["notes.txt"]])
@refused(
    anthropic="Input should be an object", gemini="google.protobuf.Struct", bedrock="Provide a json object"
)
async def test_arguments_that_are_not_an_object(w, mend, arguments):
    seen = await mend(past(w, w.exchange("c1", "kept", input=arguments)))
    assert "notes.txt" in seen.calls[0].text


@table(
    "server",
    vllm=("chat", "Unterminated string starting at", "vllm"),
    llama_cpp=("chat", "Failed to parse tool call arguments as JSON", "llama.cpp"),
    llama_cpp_responses=("responses", "Failed to parse tool call arguments as JSON", "llama.cpp"),
)
async def test_arguments_cut_off_in_mid_stream(w, mend, server):
    seen = await mend(past(w, w.exchange("c1", "kept", input='{"path": "notes.txt')), server=server)
    assert "notes.txt" in seen.calls[0].text


@refused(chat="expected a string", responses="expected a string")
async def test_arguments_saved_as_an_object(w, mend):
    call = w.call("c1")
    call.get("function", call)["arguments"] = {"path": "notes.txt"}
    seen = await mend(past(w, w.assistant(call), w.user(w.result("c1", "kept"))))
    assert "notes.txt" in seen.calls[0].text


@refused(responses=f"{TOO_LONG} 1048576")
async def test_arguments_over_the_length_limit(w, mend):
    seen = await mend(past(w, w.exchange("c1", "kept", input={"path": "a.txt", "text": "x" * 1_100_000})))
    assert "a.txt" in seen.calls[0].text


@refused(chat=f"{TOO_LONG} 10485760", responses=f"{TOO_LONG} 10485760")
async def test_an_output_over_the_length_limit(w, mend):
    (output,) = (await mend(past(w, w.exchange("c1", f"HEAD{'x' * 10_485_760}TAIL")))).results
    assert (output[:4], output[-4:]) == ("HEAD", "TAIL")


@refused(chat="tool_calls': empty array. Expected an array with minimum length 1")
async def test_an_empty_list_of_calls(w, mend):
    assert (
        "Hello." in (await mend(past(w, {"role": "assistant", "content": "Hello.", "tool_calls": []}))).text
    )


@refused(
    anthropic="content cannot be empty if `is_error` is true",
    bedrock="cannot be empty when status value is error",
)
async def test_an_empty_error_result(w, mend):
    results = w.user(w.result("c1", error=True), w.result("c2", "", error=True))
    seen = await mend(past(w, w.assistant(w.call("c1"), w.call("c2")), results))
    assert [result.text for result in seen.of("result")] == ["error", "error"]


@refused(**dict.fromkeys(("anthropic", "bedrock"), "all content must be type `text` if `is_error` is true"))
async def test_an_image_in_an_error_result(w, mend):
    result = w.result("c1", "it failed", w.image(media.png()), error=True)
    seen = await mend(past(w, w.assistant(w.call("c1")), w.user(result)))
    assert (seen.images, seen.of("result")[0].text) == ([media.png()], "error")


@table(
    "result",
    bedrock=(
        "bedrock",
        "Provide a json object for the field",
        {"toolResult": {"toolUseId": "c1", "content": [{"json": ["kept"]}]}},
    ),
    gemini=("gemini", "google.protobuf.Struct", {"functionResponse": {"name": "read", "response": ["kept"]}}),
    gemini_string=(
        "gemini",
        "google.protobuf.Struct",
        {"functionResponse": {"name": "read", "response": "kept"}},
    ),
    gemini_ref=(
        "gemini",
        "does not match to a display_name",
        {"functionResponse": {"name": "read", "response": {"schema": {"$ref": "#/$defs/kept"}}}},
    ),
    responses=(
        "responses",
        "Invalid type for 'input[2].output'",
        Entry(type="function_call_output", call_id="c1", output={"status": "kept"}),
    ),
    chat=("chat", "Invalid type for", Entry(role="tool", tool_call_id="c1", content={"status": "kept"})),
    anthropic=(
        "anthropic",
        "Input should be a valid list",
        {"type": "tool_result", "tool_use_id": "c1", "content": {"status": "kept"}},
    ),
)
async def test_a_result_of_the_wrong_json_type(w, mend, result):
    assert "kept" in (await mend(past(w, w.assistant(w.call("c1")), w.user(result)))).results[0]


@table(
    "item",
    wrong_prefix=("responses", "Expected an ID that begins with 'fc'", {"id": "toolu_01"}),
    characters=("responses", "contains letters, numbers, underscores, or dashes", {"id": "fc_a+b/c"}),
    trailing_underscore=("responses", "contains letters, numbers, underscores, or dashes", {"id": "fc_abc_"}),
    too_long=("responses", f"{TOO_LONG} 64", {"id": "fc_" + "a" * 400}),
)
async def test_a_bad_item_id(w, mend, item):
    assert (await mend(past(w, [w.call("c1") | item], w.user(w.result("c1", "kept"))))).results == ["kept"]


@refused(responses="Expected an ID that begins with 'ctc'")
async def test_a_custom_call_with_a_function_calls_id(w, mend):
    call = {"type": "custom_tool_call", "id": "fc_1", "call_id": "c1", "name": "exec", "input": "ls()"}
    seen = await mend(past(w, call, {"type": "custom_tool_call_output", "call_id": "c1", "output": "kept"}))
    assert (seen.calls[0].text, seen.results) == ("ls()", ["kept"])


@refused(responses="Duplicate item found with id msg_1")
async def test_one_item_id_twice(w, mend):
    one, two = (w.assistant(text)[0] | {"id": "msg_1"} for text in ("One.", "Two."))
    assert (await mend(past(w, one, w.user("More."), two))).said("assistant") == "One.\nTwo."


@pytest.mark.parametrize(
    ("w", "source", "error"),
    [(WIRES[target], WIRES[source], "") for target, source in itertools.permutations(DIALECTS, 2)],
    ids=str,
)
async def test_a_whole_exchange_in_another_dialects_shape(w, mend, source):
    seen = await mend(past(w, source.exchange("c1", "kept", input={"path": "notes.txt"})))
    assert (seen.calls[0].name, seen.calls[0].text.replace(" ", "")) == ("read", '{"path":"notes.txt"}')
    assert "kept" in seen.results[0]
