"""One real `fairlead serve` for all rows. Each row is a caller of its own, so none gets another's lessons."""

import uuid

import pytest

from tests.proxy.refusals.rows import PROMPT
from tests.serving import serving
from tests.standin import Provider
from tests.standin.client import post


@pytest.fixture(scope="package")
def pair(tmp_path_factory):
    with (
        Provider() as provider,
        serving(tmp_path_factory.mktemp("rows"), "--upstream", provider.url) as proxy,
    ):
        yield provider, proxy


@pytest.fixture
def provider(pair):
    pair[0].reset()
    return pair[0]


@pytest.fixture
def send(pair, provider, w):
    """Sends a request through Fairlead."""
    key_header, key = w.headers[0]
    caller = {key_header: f"{key}-{uuid.uuid4().hex}"}

    async def send(body, headers=None, **options):
        return await post(pair[1].url, w, body, headers=caller | (headers or {}), **options)

    return send


@pytest.fixture
def mend(provider, send, w, error):
    """Returns what the model saw of a request that the provider refuses. Other keywords are its quirks."""

    async def mend(body, path=None, stream=False, headers=None, **quirks):
        provider.set(**quirks)
        options = {"path": path, "stream": stream, "headers": headers}
        await post(provider.url, w, body, **options)
        (direct,) = provider.attempts
        assert direct.refusal, "the provider takes this request as it is"
        assert error in f"{direct.refusal.message} {direct.refusal.extra}"

        provider.attempts.clear()
        response = await send(body, **options)
        assert (response.status, provider.attempts[-1].refusal) == (200, None), provider.attempts
        assert int(response.headers["x-fairlead-changes"]) > 0
        mended = provider.attempts[-1]
        assert PROMPT in mended.seen.said("user")

        # Whatever it took, the next request is right the first time, and the same.
        provider.attempts.clear()
        await send(body, **options)
        assert [attempt.raw for attempt in provider.attempts] == [mended.raw], provider.attempts
        return mended.seen

    return mend
