"""Reasoning that the target cannot verify, or cannot do without."""

import json

import pytest

from tests.proxy.refusals.rows import PROMPT, azure, past, refused, table, vertex
from tests.standin import Refusal, Reply, seals
from tests.standin.client import post

BAD_SIGNATURE = "Invalid `signature` in `thinking` block"
MODIFIED = "blocks in the latest assistant message cannot be modified"
FOREIGN = "Zm9yZWlnbiBzaWduYXR1cmU="


def on_claude(error):
    return refused(anthropic=error, bedrock=error)


@refused(
    anthropic=BAD_SIGNATURE,
    bedrock=BAD_SIGNATURE,
    responses="could not be verified. Reason: Encrypted content could not be decrypted or parsed",
    gemini="Corrupted thought signature",
)
async def test_reasoning_signed_by_another_provider(w, mend):
    seen = await mend(
        past(
            w, w.assistant(w.thinking("Hmm.", FOREIGN), "Yes.", w.call("c1")), w.user(w.result("c1", "kept"))
        )
    )
    assert "Yes." in seen.said("assistant")
    assert seen.results == ["kept"]


@refused(responses="could not be verified", gemini="Corrupted thought signature")
async def test_a_known_wording_with_no_path_needs_no_resend_and_no_ping(w, provider, send, error):
    turn = w.assistant(w.thinking("Hmm.", FOREIGN), w.call("c1"))
    await send(past(w, turn, w.user(w.result("c1", "kept"))))
    assert error in provider.refused[0].refusal.message
    # An item's id is as good as a path. With neither, a probe and two controls prove the loss.
    statuses = [400, 200] if w.name == "responses" else [400, 200, 400, 400, 200]
    assert [attempt.status for attempt in provider.attempts] == statuses


@refused(anthropic=BAD_SIGNATURE, bedrock="signature: Field required", responses="Items are not persisted")
async def test_reasoning_saved_unsigned(w, mend):
    assert "Yes." in (await mend(past(w, w.assistant(w.thinking("Hmm.", ""), "Yes.")))).said("assistant")


@refused(anthropic="signature: Field required")
async def test_thinking_with_no_signature_field(w, mend):
    assert "Yes." in (await mend(past(w, w.assistant({"type": "thinking", "thinking": "Hmm."}, "Yes.")))).text


@on_claude("Invalid `data` in `redacted_thinking` block")
async def test_foreign_redacted_thinking(w, mend):
    block = {
        "anthropic": {"type": "redacted_thinking", "data": FOREIGN},
        "bedrock": {"reasoningContent": {"redactedContent": FOREIGN}},
    }[w.name]
    assert (await mend(past(w, w.assistant(block, "Yes.")))).said("assistant") == "Yes."


@on_claude(MODIFIED)
async def test_thinking_that_the_agent_altered(w, mend):
    seen = await mend(past(w, w.assistant(w.thinking("Hmm", seals.sign_thinking("Hmm.")), "Yes.")))
    assert (seen.reasoning, seen.said("assistant")) == ([], "Yes.")


@refused(anthropic=MODIFIED)
async def test_thinking_saved_twice(w, mend):
    assert "Yes." in (await mend(past(w, w.assistant(w.thinking("Hmm."), w.thinking("Hmm."), "Yes.")))).text


@refused(anthropic="no low surrogate in string")
async def test_a_lone_surrogate_inside_signed_thinking(w, mend):
    assert (await mend(past(w, w.assistant(w.thinking("Hmm \ud83d"), "Yes.")))).said("assistant") == "Yes."


@refused(
    anthropic="The final block in an assistant message cannot be `thinking`",
    bedrock="The final block in an assistant message cannot be `thinking`",
    responses="of type 'reasoning' was provided without its required following item",
)
async def test_a_reply_cut_off_while_thinking(w, mend):
    earlier = w.assistant(w.thinking("Kept."), "Yes.")
    assert (await mend(past(w, earlier, w.user("Go on."), w.assistant(w.thinking("Hmm."))))).reasoning[
        0
    ] == "Kept."


@on_claude("The block is bound to a different conversation")
async def test_thinking_after_an_edited_message(w, mend, provider):
    provider.script(Reply("Yes.", thinking="Hmm."))
    reply = w.replay((await post(provider.url, w, w.request(w.user("Before the edit.")))).json)
    provider.attempts.clear()
    seen = await mend(past(w, reply), bound_thinking=True)
    assert (seen.reasoning, seen.said("assistant")) == ([], "Yes.")


@table(
    "field",
    signature=("bedrock", "doesn't support the reasoningContent.reasoningText.signature field", "signature"),
    text=("bedrock", "doesn't support the reasoningContent.reasoningText.text field", "text"),
)
async def test_claudes_reasoning_sent_to_another_model_on_bedrock(w, mend, field):
    body = past(w, w.assistant(w.thinking("Hmm."), "Yes."))
    seen = await mend(body, path=w.path(model="amazon.nova-pro-v1:0"), reasoning=field != "text")
    assert "Yes." in seen.said("assistant")


@table(
    "change",
    id_changed=("responses", "item_id did not match the target item id", {"id": "rs_other"}),
    status_replayed=("responses", "Unknown parameter: 'input[1].status'", {"status": "completed"}),
    content_of_another_server=(
        "responses",
        "Expected an array with maximum length 0",
        {"content": [{"type": "reasoning_text", "text": "Hmm."}]},
    ),
    foreign_id=("responses", "Expected an ID that begins with 'rs'", {"id": "thinking_0"}),
    named_by_its_blob=(
        "responses",
        "for item Zm9y...cmU= could not",
        {"id": None, "encrypted_content": FOREIGN},
    ),
)
async def test_a_reasoning_item_that_was_tampered_with(w, mend, change):
    seen = await mend(past(w, [w.thinking("Hmm.") | change], w.assistant("Yes.")))
    assert "Yes." in seen.said("assistant")


@refused(responses="Missing required parameter: 'input[1].summary'")
async def test_a_reasoning_item_with_no_summary(w, mend):
    item = w.thinking("Hmm.")
    del item["summary"]
    assert "Yes." in (await mend(past(w, w.assistant(item, "Yes.")))).text


@refused(responses="of type 'reasoning' was provided without its required following item")
async def test_stored_reasoning_whose_next_item_lost_its_id(w, mend):
    assert "Yes." in (await mend(past(w, w.assistant(w.thinking("Hmm.", ""), "Yes."), store=True))).text


@refused(responses="was provided without its required 'reasoning' item: 'rs_1'")
async def test_a_call_whose_reasoning_was_cut(w, mend):
    call = w.call("c1") | {"id": "fc_1_after_rs_1"}
    assert (await mend(past(w, call, w.user(w.result("c1", "kept"))))).results == ["kept"]


@refused(responses="'web_search_call' was provided without its required 'reasoning' item")
async def test_a_search_whose_reasoning_was_cut(w, mend):
    search = {"type": "web_search_call", "id": "ws_1_after_rs_1", "status": "completed"}
    assert "Found." in (await mend(past(w, search, w.assistant("Found.")))).text


@refused(responses="could not be verified")
async def test_dropping_reasoning_does_not_strand_the_call_after_it(w, mend):
    item, call = w.thinking("Hmm.", FOREIGN) | {"id": "rs_1"}, w.call("c1") | {"id": "fc_1_after_rs_1"}
    assert (await mend(past(w, item, call, w.user(w.result("c1", "kept"))))).results == ["kept"]


@pytest.mark.parametrize("store", [False, True])
@refused(responses="Item with id 'msg_1' not found")
async def test_a_reference_to_an_item_that_is_not_stored(w, mend, store):
    body = past(w, {"type": "item_reference", "id": "msg_1"}, store=store)
    assert "Begin." in (await mend(body, stored=frozenset())).text


@refused(responses="Item with id 'rs_")
async def test_reasoning_that_has_expired_from_the_store(w, mend):
    body = past(w, w.assistant(w.thinking("Hmm.", "")), w.assistant("Yes.")[0] | {"id": "msg_1"}, store=True)
    assert "Yes." in (await mend(body, stored=frozenset())).text


@refused(responses="The encrypted content for item cmp_1 could not be verified")
async def test_a_compaction_made_by_another_account(w, mend):
    body = past(w, {"type": "compaction", "id": "cmp_1", "encrypted_content": FOREIGN}, w.assistant("Yes."))
    assert "Yes." in (await mend(body)).text


@table(
    "",
    resource=("responses", "The requested item was created under a different Azure OpenAI resource."),
    identities=("responses", "Conflicting authenticated continuation identities."),
)
async def test_reasoning_from_another_azure_resource(w, error, mend):
    def veto(body, seen):
        return Refusal(error) if seen.reasoning else None

    assert (
        "Yes."
        in (await mend(past(w, w.assistant(w.thinking("Hmm."), "Yes.")), path=azure(w), veto=veto)).text
    )


@refused(chat="The `reasoning_content` in the thinking mode must be passed back to the API")
async def test_calls_without_reasoning_content_at_deepseek(w, mend):
    kept = w.assistant(w.thinking("Hmm."), w.call("c2")) + w.user(w.result("c2", "two"))
    seen = await mend(past(w, w.exchange("c1", "one"), kept), server="deepseek")
    assert (seen.results, seen.reasoning) == (["one", "two"], [" ", "Hmm."])


@refused(anthropic="Expected `thinking` or `redacted_thinking`, but found")
async def test_a_tool_loop_that_began_without_thinking(w, mend, send, provider):
    loop, on = [w.user(PROMPT), w.exchange("c1", "one")], {"thinking": {"type": "enabled"}}
    assert (await mend(w.request(*loop, **on), thinking_in_tool_loops=True)).results == ["one"]
    step = w.assistant(w.thinking("Hmm."), w.call("c2")) + w.user(w.result("c2", "two"))
    await send(w.request(*loop, step, **on))
    before, _retest, after = (json.loads(attempt.raw)["messages"] for attempt in provider.attempts)
    assert after == before + step


@pytest.mark.parametrize("on_vertex", [False, True])
@table(
    "signature",
    missing=("gemini", "Function call is missing a thought_signature in functionCall parts", None),
    claudes=("gemini", "Corrupted thought signature", seals.sign_thinking("Hmm.")),
    not_base64=("gemini", "(TYPE_BYTES), Base64 decoding failed", "not base64!"),
)
async def test_a_call_in_the_current_turn_without_geminis_signature(w, mend, signature, on_vertex):
    steps = [w.assistant(w.call(id, signature=signature)) + w.user(w.result(id, id)) for id in ("c1", "c2")]
    seen = await mend(w.request(w.user(PROMPT), *steps), path=vertex(w) if on_vertex else None)
    assert seen.results == ["c1", "c2"]


@table(
    "",
    invalid=("gemini", "Invalid thought signature."),
    vertex=("gemini", "Unable to submit request because Thought signature is not valid."),
)
async def test_a_signature_from_the_other_gemini_host(w, error, mend):
    def veto(body, seen):
        return Refusal(error) if seals.THOUGHT_SIGNATURE in str(body) else None

    assert (await mend(w.request(w.user(PROMPT), w.exchange("c1", "kept")), veto=veto)).results == ["kept"]


@refused(chat="Function call is missing a thought_signature")
async def test_an_unsigned_call_on_geminis_openai_compatible_route(w, error, mend):
    def veto(body, seen):
        call = body["messages"][1]["tool_calls"][0]
        if not call.get("extra_content", {}).get("google", {}).get("thought_signature"):
            message = f"{error} in functionCall parts."
            return Refusal(message, body=[Refusal(message).payload("gemini")])
        return None

    body = w.request(w.user(PROMPT), w.exchange("c1", "kept"), model="gemini-3.1-pro")
    assert (await mend(body, path="/v1beta/openai/chat/completions", veto=veto)).results == ["kept"]
