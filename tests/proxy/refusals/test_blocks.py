"""Empty, foreign and misplaced content, and the order of roles."""

import pytest

from tests.proxy.refusals.rows import INVOKE, MARK, PROMPT, asking, hosted, past, refused, table, vertex
from tests.standin import media

UNKNOWN_TYPE = {
    "anthropic": "found using 'type' does not match any of the expected tags",
    "chat": "Supported values are: 'text', 'image_url', 'input_audio', 'refusal', 'audio', and 'file'",
    "responses": "Supported values are: 'input_text', 'input_image'",
    "gemini": "Cannot find field",
    "bedrock": "must set one of the following keys",
}
NO_PREFILL = "This model does not support assistant message prefill"
OPENCODE_FILE = {"type": "file", "mime": "image/png", "url": media.data_url(media.png()), "id": "prt_01"}


@refused(**UNKNOWN_TYPE | {"chat": "Missing required parameter"})
async def test_an_opencode_file_part(w, mend):
    assert (await mend(asking(w, OPENCODE_FILE))).images == [media.png()]


@refused(**dict.fromkeys(UNKNOWN_TYPE, ""))
async def test_an_opencode_file_part_in_a_result(w, mend):
    seen = await mend(past(w, w.exchange("c1", "Read it.", OPENCODE_FILE)))
    assert seen.images == [media.png()]
    assert "Read it." in seen.results[0]


@refused(**UNKNOWN_TYPE)
async def test_a_block_of_a_type_that_nobody_knows(w, mend):
    seen = await mend(asking(w, {"type": "step-start", "snapshot": "4f2a"}, "And this."))
    assert "And this." in seen.said("user")


@refused(
    **UNKNOWN_TYPE
    | {"responses": "Supported values are: 'output_text' and 'refusal'", "bedrock": "extraneous key"}
)
async def test_a_block_of_type_reasoning(w, mend):
    seen = await mend(past(w, w.assistant({"type": "reasoning", "text": "Hmm."}, "Hello.")))
    assert "Hello." in seen.said("assistant")


@table(
    "role part",
    codex_to_anthropic=(
        "anthropic",
        "Input tag 'input_text'",
        "user",
        {"type": "input_text", "text": "kept"},
    ),
    codex_to_chat=(
        "chat",
        "Invalid value: 'output_text'",
        "assistant",
        {"type": "output_text", "text": "kept"},
    ),
    chat_to_responses=("responses", "Invalid value: 'text'", "user", {"type": "text", "text": "kept"}),
    input_in_a_reply=(
        "responses",
        "Invalid value: 'input_text'. Supported values are: 'output_text' and 'refusal'.",
        "assistant",
        {"type": "input_text", "text": "kept"},
    ),
    to_gemini=("gemini", 'Unknown name "type"', "user", {"type": "text", "text": "kept"}),
    to_bedrock=("bedrock", "extraneous key [type]", "user", {"type": "text", "text": "kept"}),
    gemini_to_anthropic=("anthropic", "type: Field required", "user", {"text": "kept"}),
)
async def test_a_foreign_text_part(w, mend, role, part):
    assert "kept" in (await mend(past(w, w.message(role, part)))).said(role)


@pytest.mark.parametrize("key", ["id", "providerOptions", "a_key_that_nobody_knows"])
@refused(
    anthropic="Extra inputs are not permitted",
    chat="Unknown parameter",
    responses="Unknown parameter",
    gemini="Cannot find field",
    bedrock="extraneous key",
)
async def test_a_foreign_key_on_a_known_block(w, mend, key):
    assert "kept" in (await mend(asking(w, w.text("kept") | {key: "prt_01"}))).said("user")


@refused(
    anthropic="Extra inputs are not permitted", responses="Unknown parameter", gemini="Cannot find field"
)
async def test_a_foreign_key_on_a_message(w, mend):
    assert "kept" in (await mend(past(w, w.assistant("kept")[0] | {"timestamp": 1}))).said("assistant")


@refused(anthropic="Extra inputs are not permitted", bedrock="extraneous key")
async def test_a_whole_reply_saved_as_a_message(w, mend, provider):
    envelope = {"type": "message", "id": "msg_1", "model": w.model, "stop_reason": "end_turn", "usage": {}}
    assert (await mend(past(w, w.assistant("kept")[0] | envelope))).said("assistant") == "kept"


@refused(chat="Unknown parameter", responses="Unknown parameter")
async def test_a_cache_mark_on_a_developer_message(w, mend):
    body = w.request(w.message("developer", w.text("Be brief.") | {"cache_control": MARK}), w.user(PROMPT))
    assert (await mend(body)).said("system") == "Be brief."


@table(
    "text",
    empty=("anthropic", "text content blocks must be non-empty", ""),
    blank=("anthropic", "must contain non-whitespace text", " \n"),
    empty_on_bedrock=("bedrock", "is blank", ""),
    blank_on_bedrock=("bedrock", "is blank", "\n\n"),
)
async def test_blank_text(w, mend, text):
    seen = await mend(past(w, w.assistant(text, w.call("c1")), w.user(w.result("c1", "kept"), text)))
    assert seen.results == ["kept"]


@refused(anthropic="text content blocks must be non-empty")
async def test_empty_text_in_a_result(w, mend):
    assert len((await mend(past(w, w.exchange("c1", "")))).results) == 1


@refused(anthropic="text content blocks must be non-empty", bedrock="is blank")
async def test_empty_text_in_the_system_prompt(w, mend):
    body = asking(w) | {"system": [w.text("Be brief."), w.text("")]}
    assert (await mend(body)).said("system") == "Be brief."


@refused(
    anthropic="user messages must have non-empty content",
    chat="empty array",
    gemini="contents.parts must not be empty",
    bedrock="is empty",
)
async def test_an_empty_message(w, mend):
    seen = await mend(past(w, w.assistant("One."), w.user(), w.assistant("Two.")))
    assert seen.said("assistant") == "One.\nTwo."


@refused(gemini="it must include at least one parts field")
async def test_a_turn_with_no_parts_on_vertex(w, mend):
    assert "Begin." in (await mend(past(w, {"role": "model"}), path=vertex(w))).text


@refused(gemini="required oneof field 'data' must have one initialized field")
async def test_a_part_without_data(w, mend):
    assert "kept" in (await mend(asking(w, {}, "kept"))).text


@refused(gemini="it must have a text parameter")
async def test_a_prompt_with_no_text_on_older_vertex(w, error, provider, send):
    provider.set(needs_text=True)
    response = await send(w.request(w.user(w.image(media.png()))), path=vertex(w))
    assert error in provider.attempts[0].refusal.message
    assert (response.status, provider.seen.images) == (200, [media.png()])


@refused(chat="Invalid value for 'content': expected a string, got null")
async def test_null_content(w, mend):
    result = {"role": "tool", "tool_call_id": "c1", "content": None}
    assert len((await mend(past(w, w.assistant(w.call("c1")), result, w.assistant()))).results) == 1


@refused(chat="with role 'assistant' must not be empty")
async def test_aborted_turns_that_pile_up(w, mend):
    aborted = {"role": "assistant", "content": ""}
    seen = await mend(
        past(w, aborted, w.user("Again."), aborted, w.user("Once more."), aborted), server="moonshot"
    )
    assert "Begin.\nAgain.\nOnce more." in seen.said("user")


@refused(**dict.fromkeys(UNKNOWN_TYPE, "no low surrogate in string"))
async def test_a_lone_surrogate(w, mend):
    assert (await mend(past(w, w.exchange("c1", "\U0001f600 cut at \ud83d")))).results == [
        "\U0001f600 cut at \ufffd"
    ]


@refused(
    anthropic="'image' blocks are not permitted within assistant turns",
    chat="Image URLs are only allowed for messages with role 'user'",
    responses="Supported values are: 'output_text' and 'refusal'",
    bedrock="must set one of the following keys",
)
async def test_an_image_in_a_reply(w, mend):
    seen = await mend(past(w, w.assistant("I drew this.", w.image(media.png()))))
    assert "I drew this." in seen.said("assistant")
    assert seen.images == [media.png()]


@refused(chat="this message with role 'tool' contains an image URL")
async def test_images_in_chat_results(w, mend):
    results = w.user(*(w.result(f"c{n}", "Shot.", w.image(media.png(n))) for n in (1, 2)))
    seen = await mend(past(w, w.assistant(w.call("c1", "camera"), w.call("c2", "scanner")), results))
    assert seen.images == [media.png(1), media.png(2)]
    assert seen.said("user").index("camera") < seen.said("user").index("scanner")


@refused(chat="")
async def test_an_image_that_the_model_would_silently_miss(w, error, provider, send):
    provider.set(ignores_misplaced_images=True)
    await send(past(w, w.exchange("c1", "Shot.", w.image(media.png()))))
    assert provider.seen.images == [media.png()]


@refused(gemini="Multimodal function responses are not supported for this model")
async def test_an_image_in_a_response_to_gemini_2(w, mend):
    body = past(w, w.exchange("c1", "Shot.", w.image(media.png())))
    assert (await mend(body, path=w.path(model="gemini-2.5-pro"))).images == [media.png()]


@table(
    "role",
    anthropic=("anthropic", 'Unexpected role "developer"', "developer"),
    human=("anthropic", 'Unexpected role "human"', "human"),
    chat=("chat", "Invalid value: 'model'", "model"),
    responses=("responses", "Invalid value: 'human'", "human"),
    gemini=("gemini", "Please use a valid role: user, model.", "assistant"),
    gemini_system=("gemini", "Please use a valid role: user, model.", "system"),
    bedrock=("bedrock", "satisfy enum value set", "model"),
    made_up=("anthropic", 'Unexpected role "narrator"', "narrator"),
)
async def test_a_role_that_the_target_does_not_know(w, mend, role):
    assert "kept" in (await mend(past(w, w.message(role, "kept")))).text


@refused(anthropic="role 'system' must follow a 'user' message")
async def test_a_system_message_first(w, mend):
    assert "Be brief." in (await mend(w.request(w.message("system", "Be brief."), w.user(PROMPT)))).text


@refused(anthropic="role 'system' must follow a 'user' message")
async def test_a_system_message_between_call_and_result(w, mend):
    seen = await mend(
        past(w, w.assistant(w.call("c1")), w.message("system", "Be brief."), w.user(w.result("c1", "kept")))
    )
    assert "Be brief." in seen.text
    assert seen.results == ["kept"]


@refused(anthropic="role 'system' must precede an 'assistant' message or end the array")
async def test_a_system_message_between_user_messages(w, mend):
    assert "Be brief." in (await mend(past(w, w.message("system", "Be brief.")))).text


@refused(anthropic="role 'system' is not supported on this model", bedrock="satisfy enum value set")
async def test_a_system_message_on_an_older_model(w, mend):
    body = past(w, w.message("system", "Be brief."), w.assistant("Yes."))
    assert "Be brief." in (await mend(body, system_role=False)).text


@refused(
    anthropic=NO_PREFILL, bedrock=NO_PREFILL, gemini="Requests ending with a model turn are not supported"
)
async def test_a_half_streamed_reply_at_the_end(w, mend):
    seen = await mend(w.request(w.user(PROMPT), w.assistant("I think that")), prefill=False)
    assert seen.pieces[-1].role == "user"


@refused(gemini="Requests ending with a model turn are not supported")
async def test_text_after_a_response_in_the_last_turn_on_vertex(w, mend):
    body = w.request(w.user("Begin."), w.assistant(w.call("c1")), w.user(w.result("c1", "kept"), PROMPT))
    assert (await mend(body, path=vertex(w), prefill=False)).results == ["kept"]


@refused(
    **dict.fromkeys(("anthropic", "bedrock"), "final assistant content cannot end with trailing whitespace")
)
async def test_a_prefill_that_ends_in_whitespace(w, mend):
    assert (await mend(w.request(w.user(PROMPT), w.assistant("Answer: ")))).pieces[-1].text == "Answer:"


@refused(bedrock="A conversation must start with a user message")
async def test_a_greeting_first(w, mend):
    seen = await mend(w.request(w.assistant("Welcome."), w.user(PROMPT)), strict_order=True)
    assert seen.said("assistant") == "Welcome."


@refused(bedrock="A conversation must alternate between user and assistant roles")
async def test_a_run_of_one_role(w, mend):
    assert "Begin." in (await mend(past(w), strict_order=True)).said("user")


@refused(bedrock="Conversation blocks and tool result blocks cannot be provided in the same turn")
async def test_text_in_a_turn_of_results(w, mend):
    body = w.request(w.user("Begin."), w.assistant(w.call("c1")), w.user(w.result("c1", "kept"), PROMPT))
    assert (await mend(body, strict_order=True)).results == ["kept"]


@refused(chat="Unexpected role 'user' after role 'tool'")
async def test_a_prompt_right_after_a_result_at_mistral(w, mend):
    assert (await mend(past(w, w.exchange("abcdefghi", "kept")), server="mistral")).results == ["kept"]


@refused(chat="Not the same number of function calls and responses")
async def test_an_unanswered_call_at_mistral(w, mend):
    assert "unknown" in (await mend(past(w, w.assistant(w.call("abcdefghi"))), server="mistral")).results[0]


@refused(responses="compaction_trigger item must be the last")
async def test_a_compaction_trigger_that_stayed_in_the_history(w, mend):
    assert "Begin." in (await mend(past(w, {"type": "compaction_trigger"}))).text


def marked(w, text, ttl=None):
    mark = {"ttl": ttl} if ttl else {}
    if w.name == "bedrock":
        return text, {"cachePoint": {"type": "default", **mark}}
    return (w.text(text) | {"cache_control": MARK | mark},)


@refused(
    **dict.fromkeys(
        ("anthropic", "bedrock"), "A maximum of 4 blocks with cache_control may be provided. Found 5"
    )
)
async def test_five_cache_marks(w, mend):
    turns = [w.message(("user", "assistant")[n % 2], *marked(w, PROMPT)) for n in range(5)]
    seen = await mend(w.request(*turns))
    assert (len(seen.marks), seen.marks[-1]) == (4, len(seen.pieces))


@refused(anthropic="A maximum of 4 blocks with cache_control may be provided. Found 5")
async def test_a_top_level_mark_takes_a_slot(w, mend):
    assert len((await mend(asking(w, *marked(w, "a") * 4, "b", cache_control=MARK))).marks) == 4


@refused(
    **dict.fromkeys(("anthropic", "bedrock"), "a ttl='1h' cache_control block must not come after a ttl='5m'")
)
async def test_a_long_lived_mark_after_a_short_lived_one(w, mend):
    assert len((await mend(asking(w, *marked(w, "a"), *marked(w, "b", "1h")))).marks) == 2


@refused(anthropic="cache_control cannot be set for empty text blocks")
async def test_a_mark_on_empty_text(w, mend):
    assert len((await mend(asking(w, *marked(w, "")))).marks) == 1


@refused(anthropic="cache_control may not be specified within")
async def test_a_mark_inside_a_result(w, mend):
    seen = await mend(past(w, w.exchange("c1", *marked(w, "kept"))))
    assert (seen.results, len(seen.marks)) == (["kept"], 1)


@refused(anthropic="thinking.cache_control: Extra inputs are not permitted")
async def test_a_mark_on_thinking(w, mend):
    seen = await mend(past(w, w.assistant(w.thinking("Hmm.") | {"cache_control": MARK}, "Yes.")))
    assert seen.reasoning == ["Hmm."]


@refused(anthropic="cache_control: Extra inputs are not permitted")
async def test_a_top_level_mark_on_invoke_model(w, mend):
    assert len((await mend(hosted(asking(w, cache_control=MARK)), path=INVOKE)).marks) == 1
