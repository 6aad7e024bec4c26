import asyncio
import contextlib
import itertools
from collections import Counter

import psycopg
import pytest

from tests.deploy.cluster import ADMIN_TOKEN, Cluster
from tests.postgres import postgres  # noqa: F401
from tests.proxy.gateway.conftest import valkey  # noqa: F401
from tests.proxy.gateway.services import eventually
from tests.proxy.gateway.support import CLAUDE, HELD_KEY, HELLO, answers
from tests.standin import Reply

STREAM = HELLO | {"stream": True}
# The second of the steps to enforce, as deploy/fairlead.toml gives it.
PILOT = '[teams.pilot]\nmode = "enforce"\nkeep_originals = true\n'


@pytest.fixture
async def cluster(tmp_path, provider, postgres, valkey):  # noqa: F811
    async with Cluster(tmp_path, provider.url, postgres.new_database(), valkey.url, PILOT) as cluster:
        await cluster.start()
        yield cluster


async def send(cluster, key, body=HELLO):
    async with cluster.post(key, body) as response:
        await response.read()
    return response


async def test_a_rolling_restart_breaks_no_stream_and_leaves_one_record_for_each(cluster, provider):
    key, done, finished = cluster.keys("create", "load", "--requests-per-minute", "0"), asyncio.Event(), []
    provider.pace = 0.1

    def respond(attempt):
        return Reply("word " * attempt.body["max_tokens"])

    async def agent(words):
        while not done.is_set():
            response = await send(cluster, key, STREAM | {"max_tokens": words})
            text = await response.text()
            assert (response.status, text.count("word"), "message_stop" in text) == (200, words, True)
            finished.append(response.headers["x-fairlead-request-id"])

    provider.respond = respond
    async with asyncio.TaskGroup() as load:
        for words in [1, 2, 5, 10, 20] * 3:
            load.create_task(agent(words))
        await eventually(lambda: len(finished) > 20)
        for port in cluster.ports:
            await cluster.restart(port)
        await eventually(lambda: cluster.history[-1].events("request"))
        done.set()
    for port in cluster.ports:
        await cluster.stop(port)

    assert all(replica.events("draining")[0]["open"] for replica in cluster.history[:2])
    with psycopg.connect(cluster.database_url) as database:
        stored = [row[0] for row in database.execute("SELECT request_id FROM requests")]
    assert sorted(stored) == sorted(finished)
    assert len(provider.attempts) == len(finished)


async def test_keys_and_their_limits_hold_across_replicas(cluster, provider):
    hasty = cluster.keys("create", "hasty", "--requests-per-minute", "10")
    burst = await asyncio.gather(*(send(cluster, hasty) for _ in range(40)))
    assert Counter(response.status for response in burst) == {200: 10, 429: 30}
    assert len(set(await cluster.answered_by(burst))) == 2

    greedy = cluster.keys("create", "greedy", "--concurrent-streams", "3")
    provider.respond, provider.pace = lambda _: Reply("word " * 1000), 0.1
    async with contextlib.AsyncExitStack() as held:
        streams = [await held.enter_async_context(cluster.post(greedy, STREAM)) for _ in range(6)]
        assert [stream.status for stream in streams] == [200] * 3 + [429] * 3
        # The provider is still far from done, so nginx did not wait for a buffer to fill.
        assert b"message_stop" not in await streams[0].content.readany()
    assert len(set(await cluster.answered_by(streams[:3]))) == 2

    async def records_seen_with(token):
        headers = {"authorization": f"Bearer {token}"}
        async with cluster.client.get("/_fairlead/api/requests?limit=100", headers=headers) as response:
            return Counter(record["caller"] for record in (await response.json())["requests"])

    async def all_are_stored():
        return await records_seen_with(ADMIN_TOKEN) == {"hasty": 40, "greedy": 6}

    await eventually(all_are_stored)
    assert await records_seen_with(greedy) == {"greedy": 6}

    cluster.keys("revoke", "greedy")
    for replica in cluster.replicas.values():
        await eventually(lambda url=replica.url: answers(401, url, greedy, "/anthropic/v1/messages"))

    async with cluster.client.get(f"/metrics?key={hasty}") as response:
        assert response.status == 404
    logs = "".join(path.read_text() for path in cluster.folder.rglob("*.log"))
    assert '"/metrics" 404' in logs
    assert not any(secret in logs for secret in (hasty, greedy, HELD_KEY, ADMIN_TOKEN, "valkey-password"))


async def test_a_conversation_that_alternates_under_a_learned_budget_keeps_its_cache(cluster, provider):
    provider.set(window=(window := 30_000))
    key, history, responses = (
        cluster.keys("create", "agent", "--team", "pilot"),
        CLAUDE.user("Read every file."),
        [],
    )
    for step in range(160):
        history += CLAUDE.exchange(f"toolu_{step}", f"The file number {step} says this. " * 75)
        if step % 10 == 9:
            history += CLAUDE.assistant("Shall I go on?") + CLAUDE.user("Go on.")
        *earlier, last = history
        marked = last["content"][-1] | {"cache_control": {"type": "ephemeral"}}
        body = CLAUDE.request(earlier, last | {"content": [*last["content"][:-1], marked]})
        responses.append(await send(cluster, key, body))

    assert {response.status for response in responses} == {200}
    assert all(one != other for one, other in itertools.pairwise(await cluster.answered_by(responses)))
    assert 1 <= len(provider.refused) <= 3
    first_refusal = provider.attempts.index(provider.refused[0])
    shrunk = [attempt.usage for attempt in provider.attempts[first_refusal:] if attempt.usage]
    assert len(shrunk) > 100
    assert sum(usage.input for usage in shrunk) > 0.6 * window * len(shrunk)
    assert sum(usage.read for usage in shrunk) > 0.8 * sum(usage.input for usage in shrunk)
