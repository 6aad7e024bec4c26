"""The store says what the provider got."""

import hashlib
import json
import random
import time

import aiohttp
import pytest

from fairlead.proxy.audit.reading import requests
from fairlead.proxy.audit.reading.filters import Filters
from fairlead.proxy.audit.reading.sent import NotKept, Sent
from fairlead.proxy.audit.reading.stats import stats
from fairlead.proxy.audit.stored import DAY, HOUR, Purge
from fairlead.proxy.audit.web.places import places_of
from fairlead.proxy.audit.writing.purge import purge_database
from fairlead.proxy.audit.writing.retention import tidy
from fairlead.proxy.engine.outcome import BodyEdits
from tests.histories.faults import ForeignAuthor
from tests.histories.long import turns
from tests.proxy.audit.support import as_json, change, eventually, record, typed
from tests.proxy.audit.test_web import image_part
from tests.sanitizers.media.samples import encode, flag
from tests.standin.wire import WIRES

A = WIRES["anthropic"]


def patched(raw, patch):
    """RFC 6902's add and remove."""
    root = {"": json.loads(raw)}
    for step in json.loads(patch):
        *way, last = (key.replace("~1", "/").replace("~0", "~") for key in step["path"].split("/"))
        node = root
        for key in way:
            node = node[key]
        if step["op"] == "remove":
            del node[int(last) if isinstance(node, list) else last]
        elif isinstance(node, list):
            assert int(last) <= len(node)
            node.insert(int(last), step["value"])
        else:
            node[last] = step["value"]
    return root[""]


async def post(proxy, wire, raw, path=None, **headers):
    raw = raw if isinstance(raw, bytes) else json.dumps(raw).encode()
    url, headers = proxy.url + (path or wire.path()), dict(wire.headers) | headers
    async with aiohttp.request("POST", url, data=raw, headers=headers) as reply:
        await reply.read()
        return reply.headers["x-fairlead-request-id"]


async def stored(proxy, request_id):
    return as_json(await eventually(lambda: requests.one(proxy.services.audit.database, request_id)))


async def test_for_any_history_the_stored_patch_gives_the_body_that_the_provider_got(start_proxy, provider):
    known = {
        wire.name: {"upstream": provider.url, "provider": name, "budget_tokens": 2500}
        for wire, name in zip(
            WIRES.values(), ("anthropic", "openai", "openai", "gemini", "bedrock"), strict=True
        )
    }
    proxy, sends = start_proxy(routes=known, sent_bodies_days=1, hash_bodies=True), []
    provider.set(window=3000)
    for seed in range(20):
        wire = list(WIRES.values())[seed % 5]
        history = ForeignAuthor(random.Random(seed).randrange, wire, turns=5, bulky=True).write()
        for end in [*history.ends[-4:], None]:
            path = f"/{wire.name}" * (seed % 2) + wire.path()
            request_id = await post(proxy, wire, raw := history.raw(end), path)
            sends.append((request_id, raw, provider.attempts[-1].raw))

    await stored(proxy, sends[-1][0])
    met = set()
    for request_id, raw, got in sends:
        found = await stored(proxy, request_id)
        if not found["attempts"]:
            continue
        sent = Sent(proxy.services.audit.database, typed(found), "test")
        assert patched(raw, sent.json_patch()) == json.loads(got)
        assert sent.body(1) == got
        digests = [hashlib.sha256(body).hexdigest() for body in (raw, got)]
        assert [found["received_sha256"], found["sent_sha256"]] == digests
        met |= {(each["new"], len(found["attempts"]) > 1) for each in found["changes"]}
        met |= {each["action"] for each in found["changes"]}
    assert met >= {(new, retried) for new in (True, False) for retried in (True, False)}
    assert met >= {"repaired", "moved", "inserted", "cleared", "dropped"}


async def keep(store, sent, edits=None, **fields):
    kept = record(*[change()] * bool(edits), **fields)
    store.writer.bodies.keep(kept, sent, edits)
    return Sent(store.database, typed(store.show(await store.add(kept))), "test")


def with_second_message(text):
    """A body, and the edits that made it of a body with any other second message."""
    sent = json.dumps({"messages": ["kept", text]}).encode()
    return sent, BodyEdits([], ("messages",), [(1, 2, [json.dumps(text).encode()])])


async def test_a_body_of_any_shape_is_kept(open_store):
    store = await open_store(sent_bodies_days=1)
    spaced = b' {\r\n"messages" : [ %b ] , "\\u00e9\xc3\xa9" : 1.10 }\n' % b",".join([b"{}"] * 999)
    for body in (spaced, spaced[:-4], b"\xff not JSON", b""):
        assert (await keep(store, body)).body(1) == body


async def test_the_next_request_stores_only_what_is_new(open_store):
    store, history = await open_store(sent_bodies_days=1), turns(A, 100, chars=600)
    first, second = (json.dumps(A.request(history[:end])).encode() for end in (-2, None))
    await keep(store, first)
    for body in (second, second.replace(b"<prompt 3>", b"<prompt X>")):
        before = store.rows("pieces")
        assert (await keep(store, body)).body(1) == body
        assert store.rows("pieces") - before <= 4


@pytest.mark.parametrize("indent", [None, 1])
async def test_a_patch_names_only_what_was_written(start_proxy, provider, indent):
    proxy = start_proxy(budget_tokens=2000)
    raw = json.dumps(A.request(turns(A, 300, chars=200)), indent=indent).encode()
    found, got = await stored(proxy, await post(proxy, A, raw)), json.loads(provider.attempts[-1].raw)
    patch = Sent(proxy.services.audit.database, typed(found), "test").json_patch()
    assert patched(raw, patch) == got
    assert b"<prompt 299>" not in patch


async def test_a_patch_is_stored_again_only_when_what_was_written_differs(open_store):
    store, rows = await open_store(), []
    for text in ("b", "b", "b marked", "b marked", "b"):
        sent, edits = with_second_message(text)
        patch = (await keep(store, sent, edits)).json_patch()
        assert patched(b'{"messages":["kept","a"]}', patch) == json.loads(sent)
        rows.append(store.rows("pieces"))
    assert rows == [3, 3, 6, 6, 6]


async def test_pieces_of_any_size_expire_by_their_own_setting_and_go_with_a_purge(open_store, database_url):
    store = await open_store(database_url=database_url, keep_originals=True, sent_bodies_days=1)
    received, (sent, edits) = b'{"messages":["kept","a"]}', with_second_message("b" * 2_500_000)
    found, other = await keep(store, sent, edits), await keep(store, sent, edits, conversation="other")
    assert found.body(1) == sent and store.rows("reads") == 1
    tidy(store.database, store.settings, time.time() + DAY + 2 * HOUR)
    with pytest.raises(NotKept):
        found.body(1)
    purge_database(store.database, Purge(time.time(), conversation="other"))
    assert other.differences() is None and patched(received, found.json_patch()) == json.loads(sent)
    tidy(store.database, store.settings, time.time() + 8 * DAY)
    assert store.rows("pieces") == 0


async def test_a_large_original_is_stored_whole_and_once(store):
    edit = change(0, random.Random(0).randbytes(1_300_000).hex())
    await store.add(record(edit))
    await store.add(record(edit, conversation="other"))
    assert store.original(edit) == edit.original_bytes()


async def test_a_team_that_keeps_no_originals_keeps_no_whole_bodies(open_store):
    store = await open_store(sent_bodies_days=1, teams={"legal": {"keep_originals": False}})
    body = b'{"messages":[1]}'
    await keep(store, body, teams=("legal",))
    assert store.rows("pieces") == 0
    assert (await keep(store, body, team="search")).body(1) == body


async def test_nothing_of_a_body_is_kept_unless_asked(open_store):
    store = await open_store(keep_originals=False)
    with pytest.raises(NotKept):
        (await keep(store, *with_second_message("b"))).json_patch()
    assert store.rows("pieces") == 0


async def test_each_place_of_a_shrunk_history_leads_to_its_own_message(start_proxy, provider, wire):
    proxy = start_proxy(budget_tokens=2500)
    found = await stored(
        proxy,
        await post(
            proxy, wire, wire.request(turns(wire, 12, 2, 1500, 200), turns(wire, 1, 8, 1500, first=12)[:-1])
        ),
    )
    sent = Sent(proxy.services.audit.database, typed(found), "test")
    places, got = (
        places_of(typed(found).changes, sent.differences()),
        provider.attempts[-1].body[wire.history_key],
    )
    assert {"dropped", "cleared"} <= {place.action for place in places}
    assert [place.message for place in places] == sorted(place.message for place in places)
    for place in places:
        bodies = list(sent.pieces(place.result.sent).values())
        assert all(json.loads(body) in got for body in bodies)
        if place.action == "cleared":
            assert len(bodies) == 1 and place.original_hash[:12].encode() in bodies[0]


async def test_the_note_on_a_placeholder_is_not_shown_as_the_steps_dropped_beside_it(start_proxy, provider):
    proxy = start_proxy(budget_tokens=2500, secrets="mask")
    history = A.user("Use ghp_" + "aB3dE5fG7hJ9kL1mN3pQ5rS7tU9vW1xY3zA5") + turns(A, 12, 2, 1500, 200)[1:]
    found = typed(await stored(proxy, await post(proxy, A, A.request(history + A.user("Go on.")))))
    places = places_of(found.changes, Sent(proxy.services.audit.database, found, "test").differences())
    results = {place.telling.rule: place.result for place in places if place.message < 2}
    assert results["drop-steps"] and results["secret-note"] is None


@pytest.mark.parametrize("secrets", ["mask", "report"])
async def test_a_secret_is_in_no_body_that_is_kept(start_proxy, provider, secrets):
    proxy, token = (
        start_proxy(secrets=secrets, sent_bodies_days=1),
        "ghp_" + random.Random(0).randbytes(18).hex(),
    )
    body = A.request(A.user(f"Use {token}.", image_part(encode(flag()), "image/png")))
    found, database = await stored(proxy, await post(proxy, A, body)), proxy.services.audit.database
    [row] = stats(database, Filters())["secrets"]
    assert (row["caller"], row["sent_unmasked"]) == (found["caller"], secrets == "report")
    assert (token.encode() in provider.attempts[-1].raw) == (secrets == "report")
    if secrets == "mask":
        assert Sent(database, typed(found), "test").body(1) == provider.attempts[-1].raw
    assert not any(token.encode() in file.read_bytes() for file in database.file.parent.glob("fairlead.db*"))
