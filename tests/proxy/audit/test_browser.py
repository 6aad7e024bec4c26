"""The pages in a real Chromium."""

import asyncio
import shutil

import pytest
from playwright.async_api import async_playwright, expect

from fairlead.proxy.audit.reading import requests
from fairlead.proxy.audit.web.access import login_link
from tests.postgres import require
from tests.proxy.audit.support import eventually
from tests.proxy.audit.test_serving import send


@pytest.fixture
async def page():
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    executable = require(found, "Chromium")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=executable)
        yield await browser.new_page()
        await browser.close()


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
    await press_on(page, page.locator("a[href*=conversations]"))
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
