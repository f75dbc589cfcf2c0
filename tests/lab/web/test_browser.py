"""The inspector that `up` starts, in Chromium."""

import re
from contextlib import asynccontextmanager

import pytest
from browsing import chromium, needs_chromium, press, said
from playwright.async_api import expect

pytestmark = [needs_chromium, pytest.mark.timeout(400)]

MARKUP = '<img src=x onerror="document.title=1"></svg> & "quoted"'


@asynccontextmanager
async def inspector(cli, *flags):
    address = (await cli("up", "--detach", "--json", *flags)).json["inspector"]
    try:
        async with chromium(address) as page:
            await page.goto("/")
            yield page
    finally:
        await cli("down")


async def add_fault(page, do, **keys):
    await page.locator("#fault-do").select_option(do)
    for key, value in keys.items():
        await page.locator(f"form.fields [name={key}]").fill(value)
    await press(page, "Add fault")
    await said(page, f"{do} {keys['on']}")


async def test_a_delayed_payment_is_watched_found_and_another_resolved(cli):
    async with inspector(
        cli, "--deadline", "escalate_after=1s", "--deadline", "timeout=4s"
    ) as page:
        await add_fault(page, "delay", on="payment.succeeded", by="1h")
        await press(page, "Purchase")
        row = page.locator("#recent tbody tr")
        await expect(row).to_contain_text("cancelling")
        await press(page, "Release fault 1")
        await expect(row).to_contain_text("cancelled")
        await expect(page.get_by_role("button", name="Release fault 1")).to_be_focused()
        await expect(page.locator("#audit .figure")).to_have_text("pass")

        await page.get_by_role("link", name="p-1").press("Enter")
        await expect(page.locator("#drawing .note").last).to_contain_text("charged 25.00")
        await expect(page.locator(".sequence")).to_contain_text("delayed")
        late = page.locator(".span", has=page.locator(".tag", has_text="late"), has_text="payment")
        await late.locator("summary").press("Enter")
        await late.get_by_role("link", name="process timeout").press("Enter")
        await expect(page.locator(".span[open]:target")).to_contain_text("saga.deadline.arming")

        await page.set_viewport_size({"width": 375, "height": 700})
        for path in ("/sagas/purchase/p-1", "/sagas", "/operate", "/"):
            await page.goto(path)
            assert await page.evaluate("document.documentElement.scrollWidth") == 375, path

        await press(page, "Purchase")
        await expect(page.locator("#recent tr", has_text="p-2")).to_contain_text("escalated")
        await page.goto("/sagas")
        await page.get_by_label("escalated").press("Space")
        await press(page, "Filter")
        await expect(page.locator("#found tbody a")).to_have_text(["p-2"])
        await page.get_by_role("link", name="p-2").press("Enter")
        await expect(page.locator("#drawing")).to_contain_text("still has payment as unknown")
        await expect(page.get_by_label("Finding").locator("option")).to_have_count(3)
        await page.get_by_label("Finding").select_option("payment succeeded")
        await page.get_by_label("Evidence").fill(MARKUP)
        await press(page, "Resolve…")
        await expect(page.get_by_role("dialog")).to_contain_text(MARKUP)
        await page.keyboard.press("Escape")
        shown = (await cli("show", "p-2", "--json")).json
        assert shown["unknown"] == ["payment"], "declining the question sends nothing"

        await press(page, "Resolve…")
        await press(page, "Go ahead")
        await expect(page.locator("#heading")).to_contain_text("cancelled")
        await expect(page.locator("#history")).to_contain_text(MARKUP)
        await expect(page.locator("img")).to_have_count(0)

        await page.goto("/")
        await press(page, "Kill payment")
        await press(page, "Go ahead")
        await expect(page.locator("#process-payment")).to_contain_text(re.compile(r"running\s*1"))


async def test_purchases_are_charged_once_through_a_double_click_and_an_outage(cli):
    async with inspector(cli, "--deadline", "timeout=1m") as page:
        button = page.get_by_role("button", name="Purchase")
        await page.locator("#purchases").get_by_label("How many").fill("3")
        # The second click comes after the first has been answered.
        await button.click()
        await said(page, "p-1 to p-3: 3 applied")
        await page.mouse.down(click_count=2)
        await page.mouse.up(click_count=2)

        await cli("fault", "add", "crash", "--process", "broker", "--for", "1h")
        await expect(page.locator("#process-broker")).to_contain_text("down")
        await button.click()
        await said(page, "Outcome unknown: the outcome of p-4 to p-6 is unknown")
        await cli("fault", "clear")
        await page.reload()
        await expect(page.locator("#purchases .unknown-batch")).to_contain_text("p-4 to p-6")

        # This time it is the inspector's answer that is lost.
        async def lose_answer(route):
            await route.fetch()
            await route.abort()

        await page.route("/do/purchase", lose_answer, times=1)
        await button.click()
        await said(page, "Outcome unknown: the inspector gave no answer")
        await button.click()
        await said(page, "Nothing new: p-4 to p-6: 3 had been started already")
        await expect(page.locator("#purchases .unknown-batch")).to_be_hidden()
        assert (await cli("list", "--json")).json["total"] == 6
        await button.click()
        await said(page, "p-7 to p-9: 3 applied")
