"""The pages in a real Chromium."""

import asyncio
import base64
import json
import re
import shutil

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from fairlead.proxy.audit.access import login_link
from fairlead.proxy.audit.reading import requests
from fairlead.proxy.audit.wording import dollars
from tests.histories.long import step, turns
from tests.postgres import require
from tests.proxy.audit.support import eventually
from tests.proxy.audit.test_sent import A, post, stored
from tests.proxy.audit.test_serving import send
from tests.proxy.audit.test_web import image_part
from tests.sanitizers.media.samples import encode, flag

# The tests share one browser, and so one event loop.
pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    executable = require(found, "Chromium")
    async with async_playwright() as playwright:
        launched = await playwright.chromium.launch(executable_path=executable, args=["--disable-gpu"])
        yield launched
        await launched.close()


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser):
    async with await browser.new_context() as context:
        yield await context.new_page()


async def press_on(page, link):
    """Reach a link with the Tab key alone, and follow it."""
    for _ in range(60):
        await page.keyboard.press("Tab")
        if await link.evaluate("link => link === document.activeElement"):
            async with page.expect_navigation():
                return await page.keyboard.press("Enter")
    pytest.fail("the keyboard never reached the link")


async def test_from_the_login_link_to_a_repaired_image_by_keyboard(proxy, page):
    request_id = await send(proxy.url)
    await eventually(lambda: requests.one(proxy.services.audit.database, request_id))
    complaints, fetched = [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda request: fetched.append(request.url))

    await page.goto(login_link(proxy.services.settings, proxy.url, 600))
    assert page.url == f"{proxy.url}/_fairlead/"
    await press_on(page, page.locator("tbody a").first)
    picture = page.locator(".side img").first
    await picture.scroll_into_view_if_needed()
    await expect(picture).to_have_js_property("naturalWidth", 120, timeout=30_000)
    before, after = await asyncio.gather(*(page.locator(".side").nth(n).bounding_box() for n in (0, 1)))
    assert before["y"] == after["y"] and before["x"] + before["width"] <= after["x"]
    await press_on(page, page.locator("a[href*='conversations/']"))
    await expect(page.get_by_role("heading", name="Tokens in each request")).to_be_visible()

    backgrounds = set()
    for scheme in ("light", "dark"):
        await page.emulate_media(color_scheme=scheme)
        backgrounds.add(await page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2

    await page.set_viewport_size({"width": 375, "height": 700})
    for path in ("", "requests", f"requests/{request_id}"):
        await page.goto(f"{proxy.url}/_fairlead/{path}")
        assert await page.evaluate("document.documentElement.scrollWidth") <= 375
    assert complaints == []
    assert all(url.startswith(f"{proxy.url}/_fairlead/") for url in fetched)

    await page.get_by_role("button", name="Log out").click()
    await page.goto(f"{proxy.url}/_fairlead/requests")
    await page.get_by_label("Admin token").fill(
        (proxy.services.settings.data_dir / "admin-token").read_text()
    )
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("heading", name="Requests")).to_be_visible(timeout=30_000)


async def test_each_after_is_what_the_provider_got_on_a_phone_and_by_keyboard(start_proxy, provider, page):
    routes = {"own": {"upstream": provider.url, "provider": "anthropic", "budget_tokens": 6000}}
    routes["own"]["models"] = {"*": {"profile": {"max_images": 1}}}
    proxy, bitmap = start_proxy(routes=routes), image_part(encode(flag(), "BMP"), "image/bmp")
    history = A.user("Look.") + step(A, "old", 9000, bitmap) + turns(A, 3, chars=300)
    history += A.user("And this?", bitmap) + step(A, "huge", 90_000)
    found = await stored(proxy, await post(proxy, A, A.request(history), "/own/v1/messages"))
    got = provider.attempts[-1].body["messages"]
    await page.set_viewport_size({"width": 390, "height": 800})
    await page.goto(login_link(proxy.services.settings, proxy.url, 600))
    await page.goto(f"{proxy.url}/_fairlead/requests/{found['request_id']}")

    trimmed = got[-1]["content"][0]["content"][0]["text"]
    for piece in await page.locator(".after .piece").all():
        address = await piece.get_by_text("Open or download").get_attribute("href")
        message = await (
            await page.request.get(proxy.url + address.replace("/requests", "/api/requests"))
        ).json()
        assert message in got
        shown = await piece.locator("pre").text_content()
        assert all(text in shown for text in values_of(message, "text"))
    assert len(trimmed) > 4000 and trimmed in await page.locator(".after").last.text_content()
    delivered = page.locator(".pictures .side:nth-child(2) img")
    sources = [await image.get_attribute("src") for image in await delivered.all()]
    pictures = [await (await page.request.get(proxy.url + source)).body() for source in sources]
    beside = page.locator(".pictures", has=page.locator(".side:nth-child(2) img")).locator("img")
    tops = [(await image.bounding_box())["y"] for image in await beside.all()]
    assert len(tops) > 1 and max(tops) - min(tops) < 400
    # The old picture was converted and then lost, and the new one was converted and delivered.
    assert pictures == list(map(base64.b64decode, values_of(got, "data"))) and len(pictures) == 1
    await expect(page.locator(".place", has_text="messages.2.content.0.content.1")).to_contain_text(
        re.compile(r"lossy.*convert-image.*then", re.S)
    )

    for _ in range(50):
        last = await post(proxy, A, A.request(A.user("Hello.")))
    await stored(proxy, last)
    for path in (
        "",
        "conversations",
        "requests",
        "rules",
        f"requests/{found['request_id']}",
        f"conversations/{found['conversation']}",
    ):
        await page.goto(f"{proxy.url}/_fairlead/{path}")
        assert await page.evaluate(TOO_WIDE) == [], path
        assert await tabs_to_cross(page) <= 35, path


async def test_the_overview_and_the_loss_table_agree_with_what_the_provider_got(start_proxy, provider, page):
    route = {"upstream": provider.url, "provider": "anthropic", "profile": {"max_image_side": 100}}
    proxy = start_proxy(routes={"own": route})
    provider.set(window=4000)

    async def ask(history):
        body = A.request(history, cache_control={"type": "ephemeral"}) | {"model": "claude-haiku-4-5"}
        return await post(proxy, A, body, "/own/v1/messages")

    await ask(A.user("Nothing is wrong with this."))
    for more in range(2):
        await ask(
            A.user("This is repaired.", image_part(encode(flag().resize((9, 9))), "image/png"))
            + turns(A, more)
        )
    history = A.user("This overflows.") + turns(A, 16, 2, 1500) + A.user("Look.", A.image(encode(flag())))
    await ask(history)
    history += step(A, "huge", 40_000)
    last = await stored(proxy, await ask(history))
    await page.goto(login_link(proxy.services.settings, proxy.url, 600))

    def tile(label):
        return page.locator(".tile", has_text=label).locator("b a")

    assert [await tile(label).text_content() for label in ("rescued", "lost something")] == ["2", "1"]
    usages = [attempt.usage for attempt in provider.accepted]
    cost = (
        sum(u.input - u.read - u.written + 0.1 * u.read + 1.25 * u.written + 5 * u.output for u in usages)
        / 1e6
    )
    assert await tile("list prices").text_content() == dollars(cost)
    # Our count is an estimate, and so is this one.
    gone = len(json.dumps(history)) / 4 - usages[-1].input
    assert 0.6 < float((await tile("out of view").text_content())[:-1]) * 1000 / gone < 1.5
    await press_on(page, tile("rescued"))
    await expect(page.locator("tbody tr")).to_have_count(2)
    await press_on(page, page.get_by_role("link", name="lost something"))
    await press_on(page, page.locator("tbody a"))

    await expect(page.locator("#timeline tbody tr").first).to_contain_text("prompt is too long")
    got = " ".join(" ".join(piece.text for piece in provider.seen.pieces).split())
    rows = [
        await row.locator("td").all_text_contents() for row in await page.locator("#unseen tbody tr").all()
    ]
    quotes = [row[2].strip("…") for row in rows]
    assert len(provider.seen.images) == 1 and "convert-image" in last["rules"]
    assert {row[4] for row in rows} >= {"trim-outputs"} and "convert-image" not in {row[4] for row in rows}
    assert all(quote in json.dumps(history) and quote not in got for quote in quotes), quotes
    assert len(rows) > 2 and "<prompt 0>" in got and "<output 0_0>" not in got
    assert any(quote.startswith("<output 0_0>") for quote in quotes)
    await press_on(page, page.locator("#unseen tbody a").first)
    assert last["request_id"] in page.url


TOO_WIDE = """() => [document.documentElement, ...document.querySelectorAll(".scroll, tbody, td")]
    .filter(each => each.scrollWidth > each.clientWidth + 1).map(each => each.outerHTML.slice(0, 80))"""


async def tabs_to_cross(page):
    """It follows the links that skip a table."""
    for count in range(70):
        await page.keyboard.press("Tab")
        focus = await page.evaluate(
            "document.activeElement === document.body ? null : document.activeElement.textContent"
        )
        if focus is None or (count and focus == "Skip to the content"):
            return count
        if focus == "Skip the table":
            await page.keyboard.press("Enter")
    pytest.fail("the keyboard never left the page")


def values_of(node, key):
    if isinstance(node, dict):
        return [node[key]] if key in node else values_of(list(node.values()), key)
    return [value for each in node for value in values_of(each, key)] if isinstance(node, list) else []
