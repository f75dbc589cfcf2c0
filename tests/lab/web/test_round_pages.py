"""A workflow of several rounds in Chromium."""

import pytest
from apps.clubs import CLUBS, Club, Joined, Renew
from browsing import browsing, chromium, do, needs_chromium, press, said
from playwright.async_api import expect


@needs_chromium
@pytest.mark.timeout(300)
async def test_an_operator_asks_turns_to_earlier_rounds_and_terminates(lab):
    lab = await lab(**CLUBS, timing={"timeout": "1m"})
    await lab.client.start(Club, Joined(card="7"), id="c-1")
    await lab.client.send(Club, "c-1", Renew())
    await lab.saga("c-1", round=2, waiting_for=["news"])
    async with browsing(lab.view) as http, chromium(http.base_url) as page:
        await page.goto("/sagas/club/c-1")
        await page.locator("#send select").select_option("change-plan")
        await press(page, "Send")
        await said(page, 'c-1 answers: {"amount_cents": 4000}')
        await expect(page.locator("#round")).to_have_text("round 3")
        await expect(page.locator("#notices")).to_contain_text("Kept: fee, fee@r2, fee@r3")
        await expect(page.locator("#drawing")).to_contain_text("bill 40.00")
        await expect(page.locator("#drawing")).not_to_contain_text("bill 15.00")

        await page.get_by_role("link", name="Earlier round").press("Enter")
        await expect(page.locator("#round")).to_have_text("round 2 of 3")
        await expect(page.locator("#calls")).to_contain_text('replied {"amount_cents": 4000}')
        await expect(page.locator("#drawing")).to_contain_text("bill 15.00")
        await expect(page.get_by_role("button", name="Terminate")).to_have_count(0)
        assert (await http.get("/sagas/club/c-1?round=9")).status_code == 400
        stale = {"ruling": "fee succeeded", "evidence": "seen", "round": 2}
        refused = await do(http, "resolve", type="club", id="c-1", **stale)
        assert refused["error"] == "c-1 has gone on to round 3 meanwhile"

        await page.get_by_role("link", name="Current round").press("Enter")
        await press(page, "Terminate")
        await expect(page.locator("#details")).to_contain_text("Nothing is undone")
        await page.locator("#reason").fill("in court")
        await press(page, "Go ahead")
        await expect(page.locator("#heading")).to_contain_text("terminated")
        await expect(page.locator("#notices")).to_contain_text("Left standing: fee, fee@r2, fee@r3")
        await expect(page.locator("#calls")).to_contain_text("in court")
