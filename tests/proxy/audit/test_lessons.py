from fairlead.proxy.audit.lessons import forget_lessons
from fairlead.proxy.lessons.book import Lesson, Scope
from tests.proxy.audit.support import eventually
from tests.serving import in_process
from tests.standin import media
from tests.standin.client import post
from tests.standin.wire import WIRES

SCOPE = Scope("default", "claude-x", "ann")
LESSON = Lesson(SCOPE, "budget", "tokens", "1000")


async def test_a_lesson_reaches_other_workers_unasked_and_outlives_them(store, open_store):
    other = await open_store(database_url=store.settings.database_url)
    store.book.keep([LESSON])
    await eventually(lambda: other.book.recall(SCOPE) == [LESSON])

    other.book.keep([lower := Lesson(SCOPE, "budget", "tokens", "500")])
    await other.audit.close()
    await store.audit.close()
    restarted = await open_store(database_url=store.settings.database_url)
    await eventually(lambda: restarted.book.recall(SCOPE) == [lower])


async def test_refresh_fetches_at_once(open_store, database_url, monkeypatch):
    monkeypatch.setattr("fairlead.proxy.audit.service._POLL_SECONDS", 3600)
    monkeypatch.setattr("fairlead.proxy.audit.service._REFRESH_SECONDS", 30)
    monkeypatch.setattr("fairlead.proxy.audit.service._FIRST_REFRESH_SECONDS", 30)
    one, other = [await open_store(database_url=database_url) for _ in range(2)]
    await other.book.refresh()
    one.book.keep([LESSON])
    await one.book.refresh()
    assert other.book.recall(SCOPE) == []
    await other.book.refresh()
    assert other.book.recall(SCOPE) == [LESSON]


async def test_forgetting_reaches_running_proxies(store):
    store.book.keep([LESSON])
    await eventually(lambda: store.rows("lessons"))
    with store.database.write() as connection:
        assert forget_lessons(connection) == 1
    await eventually(lambda: not store.book.recall(SCOPE))


async def test_lessons_wait_for_a_database_that_is_down(open_store, tmp_path):
    (blocked := tmp_path / "data" / "fairlead.db").mkdir(parents=True)
    store = await open_store()
    store.book.keep([LESSON])
    await store.book.refresh()
    assert store.book.recall(SCOPE) == [LESSON]
    blocked.rmdir()
    await eventually(lambda: store.rows("lessons") == 1)


async def test_replicas_on_one_database_name_a_caller_alike(open_store, postgres):
    url = postgres.new_database()
    replicas = [await open_store(folder, database_url=url) for folder in ("one", "two")]
    await eventually(lambda: len({each.fingerprints.of("key") for each in replicas}) == 1)
    elsewhere = await open_store("three")
    assert elsewhere.fingerprints.of("key") != replicas[0].fingerprints.of("key")


async def test_a_new_process_applies_stored_lessons_to_its_first_request(provider, tmp_path):
    wire = WIRES["chat"]
    provider.set(text_only="openai")
    body = wire.request(wire.user("look", wire.image(media.png())))
    for sends in (5, 1):
        provider.attempts.clear()
        with in_process(upstream=provider.url, data_dir=tmp_path / "data") as proxy:
            assert (await post(proxy.url, wire, body)).status == 200
        assert len(provider.attempts) == sends
