"""The pages and the API over HTTP."""

import base64
import hashlib
import html
import json
import re
import time
from datetime import date
from functools import partial
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web
from msgspec.structs import replace
from structlog.testing import capture_logs

from fairlead.budget.report import LadderReport
from fairlead.budget.rungs import REPORTED
from fairlead.proxy.audit.access import Login, Viewer, Visitors, login_link
from fairlead.proxy.audit.reading.previews import excerpt_of
from fairlead.proxy.audit.web.site import Site
from fairlead.proxy.engine.outcome import BodyEdits
from fairlead.proxy.records.record import Attempt, CacheMiss
from fairlead.sanitizers.apis.api import Usage
from fairlead.sanitizers.model.changes import Original
from tests.proxy.audit.support import change, record
from tests.sanitizers.media.samples import encode, flag
from tests.standin.wire import WIRES

ADMIN, BOB = ({"authorization": f"Bearer {secret}"} for secret in ("admin-secret", "bobs-key"))


def image_part(data, mime):
    return {"type": "file", "mime": mime, "url": f"data:{mime};base64,{base64.b64encode(data).decode()}"}


@pytest.fixture
async def store(open_store):
    return await open_store(admin_token="admin-secret")


@pytest.fixture
def keys():
    return {"bobs-key": "bob"}


@pytest.fixture
async def client(store, keys, aiohttp_client):
    class KeyHolders(Visitors):
        async def log_in(self, secret):
            return (viewer := await self.resume({"key": secret})) and Login(viewer, {"key": secret})

        async def resume(self, proof):
            return (name := keys.get(proof["key"])) and Viewer(name)

    Site(store.settings, store.database, KeyHolders()).mount(app := web.Application())
    return await aiohttp_client(app)


@pytest.fixture
def get(client):
    async def get(path, headers=ADMIN, status=200, **options):
        reply = await client.get(f"/_fairlead/{path}", headers=headers, **options)
        reply.data = await reply.read()
        assert reply.status == status, (path, reply.data[-300:])
        assert "default-src 'none'" in reply.headers["content-security-policy"]
        return reply

    return get


async def private_paths(store):
    request_id = await store.add(record(edit := change(0, "SECRET-WORDS")))
    shared = [f"requests/{request_id}", "conversations/talk", "requests?caller=ann"]
    shared.append(f"originals/{edit.original_hash[:12]}")
    return [
        "?caller=ann",
        "api/stats?caller=ann",
        "conversations?caller=ann",
        "conversations/ta",
        *shared,
        *(f"api/{path}" for path in shared),
    ]


async def test_everything_needs_the_token_even_on_loopback(store, get):
    for path in await private_paths(store):
        await get(path)
        for wrong in (None, "Bearer ", "Bearer admin", "Basic admin-secret", "Bearer é.ü"):
            await get(path, {"authorization": wrong} if wrong else {}, 401)
    await get("api/stats?token=admin-secret", {}, 401)


async def test_a_key_sees_only_its_own_records(store, get):
    for path in await private_paths(store):
        await get(path, BOB, 404)
    own = await store.add(record(edit := change(1), caller="bob"))
    for path in ("api/requests", "api/requests?caller=%20", "api/conversations/talk"):
        assert [each["request_id"] for each in (await (await get(path, BOB)).json())["requests"]] == [own]
    assert (await (await get("api/stats", BOB)).json())["requests"] == 1
    assert (await get(f"api/originals/{edit.original_hash}", BOB)).data == edit.original_bytes()


async def test_an_overview_of_nobody_does_not_say_that_the_store_is_empty(store, get):
    await store.add(record())
    await store.add(record(team="search"))
    assert "Did you mean &#39;search&#39;?" in await (await get("?team=serach", status=400)).text()


async def test_each_of_fairleads_own_errors_is_told_in_words(store, get):
    docs = "".join(
        (Path(__file__).parents[3] / f"docs/{name}.md").read_text() for name in ("relay", "gateway")
    )
    codes = re.findall(r"`(\w+)`", "".join(re.findall(r"(?m)^\| \d{3}[^|]*\|([^|]*)", docs)))
    request_id = await store.add(record(notes=codes, attempts=[]))
    page = (await get(f"requests/{request_id}")).data.decode()
    assert page.count("an error of its own, because") == len(codes) > 20 and "Nothing was sent" in page


async def test_maskings_leave_a_pages_open_places_to_the_other_changes(store, get):
    masking = partial(Original.of("").change, "secret", "repaired", False)
    maskings = [masking(f"messages.{number}.content", "jwt") for number in range(20)]
    request_id = await store.add(record(*maskings, change(30, "OTHER-WORDS")))
    assert b"OTHER-WORDS" in (await get(f"requests/{request_id}")).data


async def test_a_link_is_traded_for_a_cookie_until_it_expires(store, client, get):
    expired, live = (login_link(store.settings, "", seconds).split("/")[-1] for seconds in (-1, 60))
    assert "admin-secret" not in live
    await get(expired, {}, 401)
    [cookie] = (await get(live, {}, 303, allow_redirects=False)).cookies.values()
    assert cookie["httponly"] and cookie["path"] == "/_fairlead" and "admin-secret" not in cookie.value
    await get("api/stats", {})
    await client.post("/_fairlead/logout")
    await get("api/stats", {}, 401)
    await get(f"?token={cookie.value}", {}, 401)


async def test_a_keys_session_ends_with_the_key_and_logging_in_leads_nowhere_else(client, get, keys):
    form = {"token": "bobs-key", "next": "//elsewhere.invalid/"}
    reply = await client.post("/_fairlead/login", data=form, allow_redirects=False)
    assert reply.headers["location"] == "/_fairlead/"
    await get("", {})
    keys.clear()
    await get("", {}, 401)


async def test_an_empty_store_says_how_to_point_an_agent_here(client, get):
    assert f"ANTHROPIC_BASE_URL=http://127.0.0.1:{client.port}<" in await (await get("")).text()


async def test_stored_text_is_never_markup(store, get):
    text = "<script>x</script>\"'><img src=x>"
    edit = change(0, {text: text}, rule=text, shown=text)
    request_id = await store.add(record(edit, model=text, caller=text, path=text, notes=[text]))
    pages = [
        "",
        "conversations",
        "requests",
        f"requests/{request_id}",
        "conversations/talk",
        f"requests?model={text}",
    ]
    for path in [*pages, f"originals/{edit.original_hash}"]:
        page = await (await get(path)).text()
        assert text in html.unescape(page) and "<script" not in page and "<img src=x" not in page


async def test_only_a_raster_image_is_shown_and_its_bytes_decide(store, get):
    png, svg = encode(flag()), b'<svg xmlns="http://www.w3.org/2000/svg"><script>x</script></svg>'
    files = [(png, "text/html"), (svg, "image/svg+xml"), (b"<html><script>x</script>", "image/png")]
    edit = change(0, [image_part(*file) for file in files])
    page = await (await get(f"requests/{await store.add(record(edit))}")).text()
    assert re.findall(r'<img src="[^"]*/files/(\d)', page) == ["0"]
    replies = [await get(f"api/originals/{edit.original_hash}/files/{n}") for n in range(3)]
    assert [reply.data for reply in replies] == [data for data, _ in files]
    assert [reply.content_type for reply in replies] == ["image/png", *["application/octet-stream"] * 2]
    assert all(reply.headers["content-disposition"].startswith("attachment") for reply in replies[1:])
    await get(f"api/originals/{edit.original_hash}/files/3", status=404)


async def test_each_read_of_an_original_is_logged(store, get):
    request_id = await store.add(record(edit := change(shown="")))
    with capture_logs() as log:
        await get(f"requests/{request_id}")
        await get(f"api/originals/{edit.original_hash}")
        await get(f"api/requests/{request_id}")
    assert [(line["event"], line["reader"], line["hash"]) for line in log] == [
        ("original_read", "admin", edit.original_hash)
    ] * 2
    assert store.rows("reads") == 2


async def test_a_page_lists_all_of_many_changes_and_opens_any(store, get):
    many = [change(n) for n in range(300)]
    request_id = await store.add(record(*many[:-1]), record(*many))
    page = await (await get(f"requests/{request_id}")).text()
    assert re.findall(r">(messages[.\w]+)<", page) == [each.path for each in many[-1:] + many[:-1]]
    assert (page.count(">new<"), page.count(">repeated<")) == (1, 299)
    assert "output 198" in await (await get(f"requests/{request_id}?from=200")).text()


async def test_a_conversation_marks_where_the_cut_moved(store, get):
    sizes = [(500, 500), (1100, 800), (1200, 900), (1400, 790), (1450, 840)]
    for before, after in sizes:
        ladder = LadderReport(1000, before, after, 0, 0, False, ()) if after < before else None
        await store.add(record(tokens_in=before, tokens_sent=after, budget=1000, ladder=ladder))
    found = (await (await get("api/conversations/talk")).json())["requests"]
    assert [each["shrink"] for each in reversed(found)] == [False, True, False, True, False]
    assert (await get("conversations/talk")).data.count(b"<circle") == 2

    compacted = LadderReport(1000, 1050, 800, 0, 0, False, ())
    await store.add(record(change(), tokens_in=1050, tokens_sent=800, budget=1000, ladder=compacted))
    assert (await (await get("api/conversations/talk")).json())["requests"][0]["shrink"]


@pytest.mark.parametrize(
    "query",
    [
        "since=soon",
        "until=9999-01-01",
        "action=zap",
        "limit=0",
        "limit=²",
        "before=nan_1",
        "before=x",
        "since=1h&until=2h",
    ],
)
async def test_a_bad_parameter_is_named(get, query):
    reply = await (await get(f"api/requests?{query}", status=400)).json()
    assert reply["error"]["message"].startswith(query.partition("=")[0])


async def test_stats_are_by_whole_hours(store, get):
    await store.add(record())
    totals = await (await get("api/stats?since=1m&until=0s")).json()
    assert (totals["requests"], totals["since"] % 3600, totals["until"] % 3600) == (1, 0, 0)
    await get("api/stats?only=lossy", status=400)


async def test_a_store_that_is_down_is_a_503(store, get):
    await store.audit.close()
    for file in store.settings.data_dir.glob("fairlead.db*"):
        file.unlink()
    store.database.file.mkdir()
    assert b"unavailable" in (await get("", status=503)).data


@pytest.mark.parametrize(
    ("path", "hint"),
    [
        ("api/requests?modle=x", "'model'"),
        ("requests?modle=x", "&#39;model&#39;"),
        ("api/requests?rule=clear-output", "'clear-outputs'"),
        ("api/requests?action=droped", "'dropped'"),
        ("api/stats?by=teams", "'team'"),
        ("api/events?acter=x", "'actor'"),
        ("api/requests?route=defualt", "'default'"),
        ("api/requests?cause=tool", "'tools'"),
    ],
)
async def test_what_does_not_exist_is_refused_with_the_nearest_spelling(get, path, hint):
    assert f"Did you mean {hint}?" in await (await get(path, status=400)).text()


async def test_every_rung_is_explained(get):
    page = await (await get("rules")).text()
    assert all(f'id="{rung}"' in page for rung in REPORTED)


async def test_a_rule_of_an_earlier_release_is_found_and_now_is_a_time(store, get):
    await store.add(record(change(rule="retired-rule")))
    assert len((await (await get("api/requests?rule=retired-rule&until=now")).json())["requests"]) == 1
    page = await (await get("rules")).text()
    assert all(f'id="{name}"' in page for name in ("retired-rule", "drop-turns", "secret", "orphan-result"))


async def test_stats_come_by_group_as_json_and_csv_within_the_viewers_own(store, get):
    await store.add(record(model="=a"), record(model="=a", status=500), record(caller="bob", model="b"))
    groups = (await (await get("api/stats?by=model")).json())["groups"]
    assert [(each["model"], each["requests"], each["failed_requests"]) for each in groups] == [
        ("=a", 2, 1),
        ("b", 1, 0),
    ]
    assert (await get("api/stats?by=model&format=csv&since=1h")).data.splitlines()[1].startswith(b"'=a,2,")
    assert [each["caller"] for each in (await (await get("api/stats?by=caller", BOB)).json())["groups"]] == [
        "bob"
    ]


async def test_the_overview_says_which_secrets_came_from_whom(store, get):
    def masking(n, kind, name):
        return Original.of(None).change("secret", "repaired", False, f"messages.{n}", kind, 9, name)

    aws = [masking(0, "aws", "ONE"), masking(1, "aws", "ONE"), masking(2, "aws", "TWO")]
    await store.add(
        record(*aws),
        record(*aws),
        record(masking(0, "github", "X"), caller="bob", notes=["secrets_not_masked"]),
    )
    found = (await (await get("api/stats")).json())["secrets"]
    assert [(each["kind"], each["caller"], each["secrets"], each["sent_unmasked"]) for each in found] == [
        ("github", "bob", 1, True),
        ("aws", "ann", 2, False),
    ]
    page = await (await get("", BOB)).text()
    assert ">github<" in page and ">aws<" not in page


@pytest.mark.parametrize(
    ("notes", "words"),
    [([], "with only its secrets masked"), (["secrets_not_masked"], "so the provider got them")],
)
async def test_a_page_of_report_mode_says_what_became_of_each_secret(store, get, notes, words):
    names = ["FLSECRET_one", "FLSECRET_two"]
    maskings = [Original.of(None).change("secret", "repaired", False, "system", "aws", 9, n) for n in names]
    request_id = await store.add(record(*maskings, mode="report", notes=notes))
    page = await (await get(f"requests/{request_id}")).text()
    assert all(each in page for each in (words, *names)) and ("as it came" in page) == bool(notes)


async def test_a_conversation_lists_in_order_what_its_last_answered_request_lost(store, get):
    lost = [change(10), change(2), change(3, lossy=False, action="repaired")]
    await store.add(
        record(*lost, tokens_in=900, tokens_sent=777),
        record(change(5), tokens_in=901, tokens_sent=555, status=400),
        record(tokens_in=902, tokens_sent=902, path="/v1/messages/count_tokens"),
    )
    page = await (await get("conversations/talk")).text()
    assert "The model saw</dt><dd><b>777" in page
    assert re.findall(r">(output \d+)<", page) == ["output 2", "output 10"]


async def test_each_tool_that_was_left_out_is_a_loss_even_if_the_rest_were_rewritten(store, get):
    left_out = [
        replace(change(n, rule="tool-count", action="dropped"), path="tools", reason=f"left out: t{n}")
        for n in range(3)
    ]
    rewritten = replace(change(9, rule="tool-options", action="repaired"), path="tools")
    await store.add(record(*left_out, rewritten))
    page = await (await get("conversations/talk")).text()
    assert re.findall(r"left out: (t\d)", page) == ["t0", "t1", "t2"] and "reduced form" in page


async def test_a_conversation_tells_of_placeholders_and_of_a_server_that_may_have_cut(store, get):
    masked = change(rule="secret", action="repaired", lossy=False)
    await store.add(record(masked, usage=Usage(input_tokens=4096), notes=["usage_below_estimate: 4,096"]))
    page = await (await get("conversations/talk")).text()
    for words in ("gets placeholders", "may have cut the prompt", "the provider counted 4,096"):
        assert words in page


@pytest.mark.parametrize(
    ("original", "sent", "excerpt"),
    [
        (
            [{"role": "user", "content": "Fix it."}, {"text": "It was\nthe cache."}],
            "asked: Fix it.",
            "It was the cache.",
        ),
        ({"id": "toolu_1", "input": {"script": "echo gone"}}, "", "echo gone"),
        ({"content": "kept " * 20 + "LOST end"}, "kept " * 20 + "[cut] end", "…LOST end"),
        ({"content": "all of it"}, "a digest: all of it", "None: the model still gets them elsewhere."),
        ({"type": "image", "data": "QUJD" * 99}, "", ""),
        ({"media_type": "image/png", "data": "QUJD" * 99}, "", "‹image/png›"),
        ({"file_data": "data:application/pdf;base64," + "QUJD" * 99}, "", "‹application/pdf›"),
    ],
)
def test_an_excerpt_is_of_words_that_the_model_no_longer_gets(original, sent, excerpt):
    assert excerpt_of(json.dumps(original).encode()[:-2], sent) == excerpt


async def test_only_its_caller_reads_what_was_sent(store, get):
    edits = BodyEdits([], ("messages",), [(0, 1, [b'"PRIVATE"'])])
    store.writer.bodies.keep(sent := record(change()), b'{"messages":["PRIVATE"]}', edits)
    await store.add(sent)
    piece = f"requests/{sent.request_id}/sent/" + hashlib.sha256(b'"PRIVATE"').hexdigest()
    for path in (piece, f"api/{piece}", f"api/requests/{sent.request_id}/patch"):
        assert b"PRIVATE" in (await get(path)).data
        await get(path, BOB, 404)
    await get(f"api/requests/{sent.request_id}/sent", status=404)
    assert store.rows("reads") == 3


async def test_an_empty_gateway_shows_only_addresses_that_it_serves(start_proxy, provider):
    routes = {"claude": {"upstream": provider.url, "provider": "anthropic"}}
    proxy = start_proxy(upstream=None, routes=routes, default_route=False, admin_token="admin-secret")
    async with aiohttp.request("GET", f"{proxy.url}/_fairlead/", headers=ADMIN) as reply:
        [address] = re.findall(r"export \w+=([^<\s]+)", await reply.text())
    wire = WIRES["anthropic"]
    async with aiohttp.request(
        "POST", address + wire.path(), json=wire.request(wire.user("Hi.")), headers=wire.headers
    ) as reply:
        assert reply.status == 200


async def test_a_bad_filter_is_named_beside_the_form_which_keeps_the_others(store, get):
    await store.add(record(team="search"))
    for bad, words in {
        "caller=anne": "Did you mean 'ann'?",
        "since=soon": "must be a time",
        "x=1": "not a parameter",
    }.items():
        page = html.unescape(await (await get(f"requests?{bad}&team=search&only=lossy", status=400)).text())
        assert words in page and 'name="team" value="search"' in page and "<option selected>lossy" in page


async def test_no_name_from_outside_a_viewers_records_is_confirmed_or_suggested(store, get):
    await store.add(record(team="search", route="private"), record(caller="bob", conversation="own"))
    for name, real in {"team": "search", "route": "private", "conversation": "talk"}.items():
        for asked in (real, real[:-1]):
            message = (await (await get(f"api/requests?{name}={asked}", BOB, 400)).json())["error"]["message"]
            assert message.startswith("there is no") and "Did you mean" not in message


async def test_today_and_yesterday_are_times_and_a_list_has_a_count(store, get, monkeypatch):
    midnight = time.mktime(date.today().timetuple())
    await store.add(*[record(time=midnight + seconds) for seconds in (-100_000, -7200, -7100, 0)])
    for query, count in {"since=Today": 1, "since=yesterday&until=today": 2, "until=yesterday": 1}.items():
        assert (await (await get(f"api/requests?{query}&limit=1")).json())["count"] == count
    assert b'"Requests: 2"' in (await get("?span=yesterday")).data
    assert b"<h2>4 requests" in (await get("requests")).data
    monkeypatch.setattr("fairlead.proxy.audit.web.visit.Visit.most_counted", 3)
    assert b"<h2>More than 3 requests" in (await get("requests")).data


async def test_the_start_of_a_conversations_id_finds_it(store, get):
    wanted = await store.add(record(conversation="0123abcd99"), record(conversation="0123abce00"))
    for path in ("api/conversations/0123abce", "api/requests?conversation=0123abce"):
        assert [found["request_id"] for found in (await (await get(path)).json())["requests"]] == [wanted]
    assert b"Several conversations" in (await get("conversations/0123", status=400)).data
    await get("conversations/0124", status=404)


async def test_a_timeline_tells_the_refusal_that_began_the_cuts_and_each_miss(store, get):
    refused = Attempt(
        400, refusal="overflow", message="TOO-LONG", lessons=["limit:max_image_side=8000", "muted:=3"]
    )
    ladder, miss = LadderReport(1000, 1500, 700, 0, 0, False, ()), CacheMiss("tools", "tools.3", 4000)
    retried = await store.add(record(change(), attempts=[refused, Attempt(200)], ladder=ladder))
    await store.add(*[record(change(), ladder=ladder, cache_miss=miss) for _ in range(2)])
    page = await (await get("conversations/talk")).text()
    assert re.findall(r">(refusal|cut|cache miss)</span>", page) == [
        "refusal",
        "cut",
        "cache miss",
        "cache miss",
    ]
    assert "TOO-LONG" in page and "tools.3" in page and page.count("same order") == 1
    story = await (await get(f"requests/{retried}")).text()
    assert "8,000 pixels" in story and "max_image_side" not in story and "reasoning" not in story


async def test_a_list_says_in_words_which_requests_lost_something(store, get):
    await store.add(record(change()), record(change(lossy=False)), record(change(), mode="report"))
    tags = re.findall(r'class="tag \w+">([\w ]*loss\w+)<', await (await get("requests")).text())
    assert tags == ["would be lossy", "lossless", "lossy"]


async def test_each_tab_of_the_conversations_lists_its_own_kind(store, get):
    await store.add(
        record(change(), conversation="lost"), record(change(), conversation="kept", mode="report")
    )
    tabs = re.findall(
        r'href="[^"]*(conversations\?[^"]*only=\w+)"', await (await get("conversations")).text()
    )
    pages = {tab.rpartition("=")[2]: await (await get(html.unescape(tab))).text() for tab in tabs}
    listed = {kind: set(re.findall(r"conversations/(\w+)", page)) for kind, page in pages.items()}
    assert listed == {"rescued": {"lost"}, "lossy": {"lost"}, "reported_lossy": {"kept"}}


async def test_two_proxies_on_one_host_keep_their_viewers(store, open_store, aiohttp_server):
    origins = []
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as browser:
        for own in (store, await open_store("other", admin_token="admin-secret")):
            Site(own.settings, own.database).mount(app := web.Application())
            origins.append(str((await aiohttp_server(app)).make_url("")))
            await browser.get(login_link(own.settings, origins[-1], 60))
        assert [(await browser.get(f"{origin}/_fairlead/")).status for origin in origins] == [200, 200]


async def test_an_empty_site_says_where_the_gateway_key_goes(open_store, aiohttp_client, get):
    assert b"x-fairlead-key" in (await get("", BOB)).data
    routes = {"claude": {"upstream": "http://127.0.0.1:1", "provider": "anthropic", "api_key_env": "HELD"}}
    gateway = await open_store("other", admin_token="admin-secret", routes=routes)
    Site(gateway.settings, gateway.database).mount(app := web.Application())
    reply = await (await aiohttp_client(app)).get("/_fairlead/", headers=ADMIN)
    assert "export ANTHROPIC_API_KEY=flk_" in await reply.text()
