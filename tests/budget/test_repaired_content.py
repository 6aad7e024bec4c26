"""What a repair puts into a user message is not taken for the user's own words."""

import pytest

from fairlead.proxy import repair
from tests.standin import check, media
from tests.standin.wire import WIRES

BULK = "some more words " * 2000


def fitted(w, body):
    return check(w.name, repair(body, w.name, budget_tokens=1000).body)


@pytest.mark.parametrize("kind", ["orphan", "text file"])
def test_bulk_beside_the_newest_prompt_does_not_make_it_unfittable(wire, kind):
    file = {"type": "file", "mime": "text/plain", "url": media.data_url(BULK.encode(), "text/plain")}
    bulk = wire.result("gone", BULK) if kind == "orphan" else file
    seen = fitted(wire, wire.request(wire.user("Begin."), wire.assistant("Yes."), wire.user(bulk, "Go on.")))
    assert seen.said("assistant") == "Yes."
    assert "Go on." in seen.said("user")


def test_a_system_message_that_became_a_users_starts_no_turn():
    w = WIRES["gemini"]
    prompt = "Do this. " * 150
    steps = [
        w.assistant("Working. " * 100, w.call(f"c{n}")) + w.user(w.result(f"c{n}", "ok")) for n in range(8)
    ]
    body = w.request(w.user(prompt), *steps[:4], w.message("system", "Be kind."), *steps[4:])
    assert prompt in fitted(w, body).said("user")
    assert "Be kind." in fitted(w, body).text
