"""What the request itself bears out needs no proof, and what is no request gets none."""

import pytest

from tests.standin.wire import WIRES


@pytest.mark.parametrize("w", [WIRES[name] for name in ("anthropic", "chat", "gemini")], ids=str)
async def test_a_file_that_is_no_image_goes_at_the_second_send(w, send, provider):
    response = await send(w.request(w.user("Look.", w.image(b"<html>Not found</html>"))))
    assert (response.status, len(provider.attempts)) == (200, 2)


@pytest.mark.parametrize("content", [[7], [], None, 3.5])
@pytest.mark.parametrize("w", [WIRES["anthropic"]], ids=str)
async def test_an_entry_with_no_role_and_no_text_is_not_made_a_prompt(w, send, content):
    assert (await send(w.request() | {"messages": [{"content": content}]})).status == 400
