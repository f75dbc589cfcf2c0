"""What a saga's page and its saved pages say in Chromium, and the commands that say the same."""

import asyncio
import re
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest
from browsing import browsing, chromium, needs_chromium
from harness import REPOSITORY, until
from playwright.async_api import expect

from sagalab.coordinator import Cancel, Resolve
from sagalab.shared.contracts.purchase import PurchaseRequested

pytestmark = [needs_chromium, pytest.mark.timeout(400)]

EVIDENCE = "line 12 of the gateway's statement shows the charge"
TRIPS = """
app = "trip:app"
start = [
    {type = "trip", data = {card = "charges-then-500"}},
    {type = "trip", data = {card = "webhook"}},
]
timing = {timeout = "1m"}
"""


async def words(locator):
    return [" ".join(text.split()) for text in await locator.all_text_contents()]


async def start(lab, saga_id):
    await lab.client.start(
        lab.view.app.sagas["purchase"], PurchaseRequested(), id=saga_id, timeout_s=None
    )


async def test_pages_tell_what_became_of_their_sagas(lab, cli, tmp_path):
    lab = await lab(timing={"inquire_after": "1ms", "timeout": "1h", "escalate_after": "1h"})
    async with browsing(lab.view) as http, chromium(http.base_url) as page:
        await check_a_late_payment_in_both_orders(lab, page)
        await check_a_saga_that_keeps_inquiring(lab, page, tmp_path / "saved.html")
        await check_a_pruned_saga(lab, page)
        await check_a_stall(lab, page)
        await check_the_ledgers_times_and_a_webhook(cli, page, tmp_path)
        await check_a_report_of_two_runs(cli, page, tmp_path)


async def check_a_late_payment_in_both_orders(lab, page):
    await lab.fault("hold", on="payment.succeeded", until="cancel", saga="Late", times=1)
    await lab.fault("drop", on="inquire", saga="Late")
    await start(lab, "Late")
    await until(lab.view.firings)
    await lab.client.cancel("purchase", "Late")
    await lab.saga("Late", status="cancelled")

    def cancel_is_first(rows):
        cancel = next(n for n, row in enumerate(rows) if "process cancel" in row)
        late = next(n for n, row in enumerate(rows) if "process payment.succeeded" in row)
        return cancel < late

    await page.goto("/sagas/purchase/Late")
    assert not cancel_is_first(await words(page.locator(".span .name")))
    await page.get_by_role("link", name="Order by time").press("Enter")
    await expect(page.get_by_role("link", name="Order by cause")).to_be_visible()
    assert cancel_is_first(await words(page.locator(".span .name")))
    assert (await page.goto("/sagas/purchase/Late?order=tiem")).status == 400
    assert cancel_is_first((await lab.cli("trace", "Late", "--order", "time")).out.splitlines())


async def check_a_saga_that_keeps_inquiring(lab, page, saved):
    for reply in ("payment.succeeded", "refund.confirmed"):
        await lab.fault("drop", on=reply, saga="asks")
    await start(lab, "asks")
    await until(lambda: any(firing.saga == "asks" for firing in lab.view.firings()))
    await lab.client.cancel("purchase", "asks")

    async def has_rows(count):
        rows = len((await lab.view.find("asks"))["history"])
        return rows if rows >= count else None

    await until(lambda: has_rows(20))
    ruling = Resolve(step="payment", outcome="succeeded", evidence=EVIDENCE, by="ann")
    await lab.client.send(lab.view.app.sagas["purchase"], "asks", ruling, timeout_s=None)
    resolved = await has_rows(0)
    await until(lambda: has_rows(resolved + 40))
    await page.goto("/sagas/purchase/asks")
    await expect(page.locator("#drawing .note", has_text="unconfirmed")).to_contain_text(
        "refunded 25.00"
    )
    await lab.heal()
    await lab.settle()

    saved.write_text(await (await page.request.get("/sagas/purchase/asks/report")).text())
    await page.set_viewport_size({"width": 375, "height": 700})
    for address in (saved.as_uri(), "/sagas/purchase/asks"):
        await page.goto(address)
        history, spans = page.get_by_role("region", name="History"), page.locator(".span .name")
        evidence = await history.get_by_text(EVIDENCE).bounding_box()
        assert evidence["x"] >= 0 and evidence["x"] + evidence["width"] <= 375
        assert await history.locator("tr").count() < 50 and await spans.count() < 80
        assert "refund.confirmed" in await history.inner_text()
        assert {"resolve", "refund"} <= {*await words(page.locator(".sequence title"))}
        for name in ("process resolve", "call refund", "more like it"):
            assert await spans.filter(has_text=name).count(), name
        await expect(page.get_by_text("unconfirmed")).to_have_count(0)
    assert "sagalab trace asks --all --html FILE" in saved.read_text()
    await page.locator("#history").get_by_role("link", name="Show everything").press("Enter")
    await expect(page.locator("#history tbody tr")).to_have_count(await has_rows(0))
    shown = (await lab.cli("show", "asks")).out
    assert len(shown.splitlines()) < 100 and "line 12" in shown and "--all shows them" in shown


async def check_a_pruned_saga(lab, page):
    await lab.fault("duplicate", on="payment.succeeded", saga="twice")
    await start(lab, "twice")
    await lab.saga("twice", status="completed", duplicate=1)
    await lab.settle()

    async def listed(*flags):
        return {saga["id"] for saga in (await lab.cli("list", *flags, "--json")).json["sagas"]}

    assert await listed("--late") == {"Late"}
    assert await listed("--duplicate", "--search", "IC") == {"twice"}

    await lab.client.checkpoints("purchase").prune(timedelta(0), reason="")
    await page.goto("/sagas/purchase/twice")
    await expect(page.locator("#notices")).to_contain_text("Pruned.")
    await expect(page.locator(".sequence, #history tr")).to_have_count(0)
    shown = (await lab.cli("show", "twice")).out
    assert "It was pruned" in shown and "payment.succeeded" not in shown


async def check_a_stall(lab, page):
    await lab.fault("hold", on="payment.succeeded", saga="behind")
    await start(lab, "behind")
    await lab.saga("behind", waiting_for=["payment"])
    await lab.fault("raise", on="purchase.requested", saga="poison")
    # None of these gets its receipt until the stall is over.
    waiting = [asyncio.create_task(start(lab, "poison"))]
    await lab.status(when=lambda status: status["stall"])
    cancel = lab.client.send(lab.view.app.sagas["purchase"], "behind", Cancel(), timeout_s=None)
    waiting += map(asyncio.create_task, (cancel, start(lab, "queued")))
    await lab.status(when=lambda status: status["lag"] >= 3)

    for saga_id, queued in [
        ("behind", r"Queued, and not handled yet: cancel at record \d+"),
        ("queued", r"Its start is queued: purchase.requested at record \d+"),
    ]:
        await page.goto(f"/sagas/purchase/{saga_id}")
        notices = " ".join(await words(page.locator("#notices")))
        for said in (notices, (await lab.cli("show", saga_id)).out):
            assert re.search(r"purchase is stalled at record \d+ \(\S+ of poison\)", said)
            assert re.search(queued, said) and "sagalab checkpoint skip purchase" in said
    assert "1 saga, 25.00 at risk" in (await lab.cli("list", "--at-risk")).out
    poison = (await lab.cli("show", "poison", "--json")).json
    assert (poison["status"], len(poison["backlog"]["queued"])) == ("not started", 1)
    assert "there is no saga 'nobody';" in (await lab.cli("show", "nobody")).error

    await lab.heal()
    await asyncio.gather(*waiting)
    await lab.settle()
    await expect(page.locator("#heading")).to_contain_text("completed")
    await expect(page.locator("#notices")).to_be_hidden()


async def check_the_ledgers_times_and_a_webhook(cli, page, tmp_path):
    (tmp_path / "trips.toml").write_text(TRIPS)
    for package in ("trip", "card_provider"):
        (tmp_path / package).symlink_to(REPOSITORY / "examples" / package)
    assert (await cli("run", "trips.toml", "--dir", "run", "--report", "trips.html")).code == 0
    await page.goto((tmp_path / "trips.html").as_uri())
    names = await words(page.locator(".row[id] h1"))
    assert sorted(names) == ["trip-1", "trip-2"]
    failing, hooked = [
        await words(page.locator(f"#s{names.index(name) + 1}-steps tbody tr"))
        for name in sorted(names)
    ]
    charged = next(n for n, row in enumerate(failing) if "payment: pay 570.00" in row)
    assert charged < max(n for n, row in enumerate(failing) if "pay call" in row)
    assert "time not known" not in " ".join(failing + hooked)
    assert sum("pay webhook" in row for row in hooked) == 1
    assert not any("duplicate" in row for row in hooked)

    with closing(sqlite3.connect(tmp_path / "run" / "provider.db")) as db, db:
        db.execute("UPDATE entries SET time = NULL")
    await cli("trace", "trip-1", "--dir", "run", "--html", "untimed.html")
    await page.goto((tmp_path / "untimed.html").as_uri())
    bands = await words(page.locator(".band title"))
    assert bands[bands.index("time not known") + 1] == "pay 570.00 by now"


async def check_a_report_of_two_runs(cli, page, tmp_path):
    await cli("run", "late-payment", "--compare", "--report", "compared.html")
    await page.goto((tmp_path / "compared.html").as_uri())
    headings = await words(page.locator(".row[id] h1"))
    assert headings == ["Naive run:", "purchase p-1", "Careful run:", "purchase p-1"]
    naive = await words(page.locator("#s1 ~ .note:has(~ #s2)"))
    assert "charged 25.00, and the coordinator still has payment as failed" in naive[0]
    assert "1 charge" in await words(page.locator(".tiles .card div"))
