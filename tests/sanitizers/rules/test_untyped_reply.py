from tests.standin.client import post
from tests.standin.refusal import Refusal
from tests.standin.wire import WIRES

RESPONSES = WIRES["responses"]


async def test_a_short_reply_is_spelled_out_once_llama_cpp_has_refused_it(proxy, provider):
    hello, again = {"role": "user", "content": "Hello"}, {"role": "user", "content": "Again"}
    body = {**RESPONSES.request(), "input": [hello, {"role": "assistant", "content": "Hi"}, again]}
    provider.script(Refusal("Cannot determine type of 'item'"))
    assert [(await post(proxy.url, RESPONSES, body)).status for _ in range(2)] == [200, 200]

    typed = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hi"}]}
    sent = [attempt.body["input"] for attempt in provider.attempts]
    assert sent == [body["input"], [hello, typed, again], [hello, typed, again]]
