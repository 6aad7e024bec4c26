"""The refusals of docs/out-of-reach.md reach the agent in the provider's own words."""

from tests.proxy.refusals.rows import asking, table
from tests.standin import media
from tests.standin.client import post
from tests.standin.wire import WIRES

CLAUDE, CHAT, RESPONSES, GEMINI = (WIRES[name] for name in ("anthropic", "chat", "responses", "gemini"))


@table(
    "body quirks",
    no_messages=("anthropic", "at least one message is required", CLAUDE.request(), {}),
    forced_choice=(
        "anthropic",
        'type "tool" and "any" are not supported',
        asking(CLAUDE, tool_choice={"type": "any"}),
        {"forced_tool_choice": False},
    ),
    binding_without_its_beta=(
        "anthropic",
        "block_binding: Extra inputs are not permitted",
        asking(CLAUDE, thinking={"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "error"}}),
        {},
    ),
    image_in_the_system_prompt=(
        "gemini",
        "Request contains an invalid argument",
        asking(GEMINI, systemInstruction={"parts": [GEMINI.image(media.png())]}),
        {},
    ),
    stale_chain=(
        "responses",
        "Previous response with id 'resp_1' not found",
        asking(RESPONSES, previous_response_id="resp_1"),
        {"stored": frozenset()},
    ),
)
async def test_it_is_relayed_verbatim_and_at_once(w, error, provider, send, body, quirks):
    provider.set(**quirks)
    direct = await post(provider.url, w, body)
    assert error in provider.attempts[0].refusal.message
    relayed = await send(body)
    assert (relayed.status, relayed.body) == (direct.status, direct.body)
    # An error that points into the history is searched for first.
    assert len(provider.attempts) == 2 or "messages.1.content" in provider.attempts[0].refusal.message
