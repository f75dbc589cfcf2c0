"""What a page shows is current and agrees with its form, or says how old it is and why."""

import re

import pytest
from browsing import browsing, chromium, needs_chromium, press, said
from harness import until
from playwright.async_api import expect

from sagalab.coordinator.storage import queries
from sagalab.lab.reading.view import open_view
from sagalab.shared import Settings
from sagalab.shared.contracts.purchase import PurchaseRequested

pytestmark = [needs_chromium, pytest.mark.timeout(400)]

LONG_ID = "Order-" + 100 * "x"
TOKEN = "sixteen+letters/and&more=%41"


async def start(lab, saga_id):
    await lab.client.start(lab.view.app.sagas["purchase"], PurchaseRequested(), id=saga_id)


async def test_pages_stay_current_or_say_why_not(lab):
    lab = await lab(timing={"timeout": "1h", "inquire_after": "1h"})
    async with browsing(lab.view) as http, chromium(http.base_url) as page:
        await check_a_selection_holds_nothing_back(lab, page)
        await check_a_replay(lab, page)
        await check_the_list(lab, page)
        await check_back(lab, page)
        await check_a_silent_inspector(lab, page)
        await check_a_frozen_broker(lab, page)


async def check_a_selection_holds_nothing_back(lab, page):
    await lab.fault("hold", on="payment.succeeded")
    await start(lab, "selected")
    await page.goto("/sagas/purchase/selected")
    await expect(page.get_by_role("button", name="Cancel…")).to_be_visible()
    await page.locator("h1").select_text()
    await lab.heal()
    await expect(page.locator("#heading")).to_contain_text("completed")
    await expect(page.get_by_role("button", name="Cancel…")).to_have_count(0)
    assert "selected" in await page.evaluate("String(getSelection())")


async def check_a_replay(lab, page):
    await start(lab, "replayed")
    await lab.settle()
    before = (await lab.view.ask_saga("purchase", queries.handled(last=100)))["settled"]
    await page.goto("/sagas/purchase/replayed")
    await lab.fault("hang", on="purchase.requested")
    await lab.client.checkpoints("purchase").reset(0, reason="")
    await expect(page.locator("main")).to_contain_text("purchase is replaying after a reset")
    await page.goto("/")
    notice = page.get_by_text(re.compile("replaying after a reset, and has got to record 0 of"))
    await expect(notice).to_be_visible()
    assert "purchase is replaying after a reset" in (await lab.cli("status")).out
    await lab.heal()
    await expect(notice).to_have_count(0)
    await lab.settle()
    after = (await lab.view.ask_saga("purchase", queries.handled(last=100)))["settled"]
    for (was_at, was_s, _), (at, seconds, _) in zip(before, after, strict=True):
        assert at <= was_at and 0 < seconds <= was_s, "the plots have the replay's times"


async def check_the_list(lab, page):
    await lab.fault("contradict", on="payment.succeeded", saga="Order-*")
    await start(lab, LONG_ID)
    await lab.saga(LONG_ID, disputed=True)
    await lab.heal()
    await page.set_viewport_size({"width": 900, "height": 700})
    await page.goto("/")
    await page.locator(".card", has_text="Money at risk").locator("a.figure").click()
    await expect(page.locator("#found h2")).to_contain_text("1 found 25.00 at risk")
    await expect(page.locator("#found tbody a")).to_have_text([LONG_ID])
    assert await page.locator("#found .scroll").evaluate("e => e.scrollWidth <= e.clientWidth")
    await page.goto("/sagas?search=oRDER")
    await expect(page.locator("#found tbody a")).to_have_text([LONG_ID])


async def check_back(lab, page):
    await page.goto("/sagas?late=on")
    await page.get_by_label("late", exact=True).uncheck()
    await page.get_by_label("escalated").check()
    await press(page, "Filter")
    await page.wait_for_url(re.compile("escalated=on"))
    await page.go_back()
    await page.wait_for_function("() => document.readyState === 'complete'")
    await expect(page.get_by_label("late", exact=True)).to_be_checked()
    await expect(page.get_by_label("escalated")).not_to_be_checked()
    await expect(page.locator("#found h2")).to_contain_text("filtered by late")


async def check_a_silent_inspector(lab, page):
    await page.goto("/operate")
    live, waiting = page.locator("header").get_by_text("live", exact=True), []
    await page.route("/operate", lambda route: waiting.append(route))
    await expect(page.locator("header")).to_contain_text(re.compile(r"as of \d+ s ago"))
    await expect(live).to_be_hidden()
    await until(lambda: waiting)
    await waiting[-1].abort()
    await expect(page.locator("header")).to_contain_text("the inspector does not answer")
    await page.unroute("/operate")
    await expect(live).to_be_visible()
    await expect(page.get_by_text("not updating")).to_be_hidden()


async def check_a_frozen_broker(lab, page):
    await page.goto("/")
    armed = await lab.fault("pause", process="broker")
    await expect(page.locator("#state")).to_contain_text("no broker")
    await expect(page.locator("#process-broker")).to_contain_text("paused")
    await expect(page.locator("#faults")).to_contain_text("holding broker frozen")
    await page.evaluate("document.querySelector('#purchases [name=amount]').value = '7.00'")
    await press(page, f"Release fault {armed.number}")
    await expect(page.locator("#state")).to_contain_text("live")
    await expect(page.locator("#faults")).to_contain_text("spent")
    await expect(page.locator("#purchases").get_by_label("Amount")).to_have_value("7.00")


async def test_a_separate_inspector_follows_the_lab_and_keeps_its_token(cli, tmp_path):
    up = ("up", "--detach", "--no-inspector")
    await cli(*up)
    try:
        async with (
            open_view(Settings(dir=tmp_path / ".sagalab")) as view,
            browsing(view, token=TOKEN) as http,
            chromium(http.base_url) as page,
        ):
            await page.goto(f"/?token={TOKEN}")
            await cli("down")
            await expect(page.locator("#state")).to_contain_text("not running")
            await expect(page.get_by_role("button", name="Purchase")).to_have_count(0)

            await cli(*up)
            await expect(page.locator("#state")).to_contain_text("live")

            async with browsing(view, token="the-token-of-another-inspector") as other:
                tab = await page.context.new_page()
                await tab.goto(f"{other.base_url}?token=the-token-of-another-inspector")
                await tab.close()
            await press(page, "Purchase")
            await said(page, "Done: p-1: applied")

            await page.context.clear_cookies()
            await press(page, "Purchase")
            await said(page, "Not done: This inspector needs its token")
    finally:
        await cli("down")
