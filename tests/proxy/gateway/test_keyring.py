import asyncio

from fairlead.proxy.gateway.key_store import KeyStore
from tests.postgres import Postgres
from tests.proxy.gateway.services import eventually
from tests.proxy.gateway.support import answers, ask, is_ready, metric


async def test_a_new_key_works_at_once_and_a_revoked_one_stops_everywhere(
    start_gateway, keys, database_url, monkeypatch
):
    monkeypatch.setenv("FAIRLEAD_DATABASE_URL", database_url or "")
    replicas = [start_gateway(access="keys") for _ in range(2)]
    made = []
    for name in ("first", "second"):
        made.append(keys("create", name))
        assert [await answers(200, replica.url, made[-1]) for replica in replicas] == [True, True]
    keys("revoke", "first")
    for replica in replicas:
        await eventually(lambda url=replica.url: answers(401, url, made[0]))
        assert "is revoked" in (await ask(replica.url, made[0])).text
        assert await answers(200, replica.url, made[1])


async def test_known_keys_work_while_the_database_is_down_even_after_a_restart(
    start_gateway, keys, monkeypatch, tmp_path
):
    with Postgres() as postgres:
        monkeypatch.setenv("FAIRLEAD_DATABASE_URL", postgres.new_database())
        known, revoked = keys("create", "known"), keys("create", "revoked")
        keys("revoke", "revoked")
        running = start_gateway()
        assert await answers(200, running.url, known)

        postgres.stop()
        await eventually(lambda: metric(running.url, "fairlead_audit_store_down"))
        restarted = start_gateway(access="keys")
        newcomer = start_gateway(access="keys", data_dir=tmp_path / "empty")
        for gateway in (running, restarted):
            assert await answers(503, gateway.url, "flk_" + "0" * 48)
            assert await answers(200, gateway.url, known)
            assert await answers(401, gateway.url, revoked)
        assert await answers(503, newcomer.url, known)
        assert (await is_ready(restarted.url), await is_ready(newcomer.url)) == (True, False)

        postgres.start()
        await eventually(lambda: is_ready(newcomer.url))
        keys("revoke", "known")
        for gateway in (running, restarted):
            await eventually(lambda url=gateway.url: answers(401, url, known))


async def test_many_unknown_keys_make_few_queries(gateway, monkeypatch):
    queries, version = [], KeyStore.version
    monkeypatch.setattr(KeyStore, "version", lambda store: queries.append(1) or version(store))
    assert all(await asyncio.gather(*(answers(401, gateway.url, f"flk_{n:048x}") for n in range(100))))
    assert 1 <= len(queries) <= 20
