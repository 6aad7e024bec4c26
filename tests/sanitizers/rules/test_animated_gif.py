import base64
import re

import pytest

from tests.sanitizers.media.samples import encode, flag, noise
from tests.standin.client import post
from tests.standin.refusal import Refusal
from tests.standin.wire import WIRES


@pytest.mark.parametrize("dialect", ["chat", "responses"])
async def test_a_refused_animation_becomes_its_first_frame_and_a_still_gif_stays(proxy, provider, dialect):
    wire = WIRES[dialect]
    gifs = encode(flag(), "GIF"), encode(flag(), "GIF", save_all=True, append_images=[noise()])
    body = wire.request(wire.user("look", *(wire.image(gif, "image/gif") for gif in gifs)))
    refusal = Refusal("You uploaded an unsupported image.", code="invalid_image_format")
    provider.set(veto=lambda _, seen: refusal if gifs[1] in seen.images else None)
    assert (await post(proxy.url, wire, body)).status == 200

    first, *_, second = (
        re.findall(r'data:image/(\w+);base64,([^"]+)', a.raw.decode()) for a in provider.attempts
    )
    assert [base64.b64decode(data) for _, data in first] == list(gifs)
    assert second[0] == first[0] and second[1][0] == "png"
    assert [(change.rule, change.lossy) for change in proxy.record().changes] == [("animated-gif", True)]
