"""An action does what its preview said, and the page tells truly what came of it."""

import asyncio
import getpass
import os
import re
import subprocess
from contextlib import asynccontextmanager

import pytest
from browsing import browsing, chromium, do, needs_chromium, press, said
from harness import PATIENCE_S, SAGALAB, until
from playwright.async_api import expect

from sagalab.coordinator import Cancel
from sagalab.coordinator.storage import queries
from sagalab.lab.scenarios.idle import wait_until_idle
from sagalab.shared import SagalabError
from sagalab.shared.contracts.purchase import PurchaseRequested
from sagalab.shared.faults.rules import KEYS, SIMULATED_FAULTS
from sagalab.shared.partitions import partition_of

# Each of the nine cases that fails may wait for as long as the tests' patience lasts.
pytestmark = [needs_chromium, pytest.mark.timeout(400 + 9 * PATIENCE_S)]


async def start(lab, saga_id):
    await lab.client.start(lab.view.app.sagas["purchase"], PurchaseRequested(), id=saga_id)


async def start_unanswered(lab, saga_id):
    """A purchase whose steps have both happened, and whose replies are held."""
    await lab.fault("hold", on="*.succeeded", saga=saga_id)
    await start(lab, saga_id)
    await until(lambda: sum(firing.saga == saga_id for firing in lab.view.firings()) >= 2)


async def events(lab, saga_id):
    return [row["event"] for row in (await lab.saga(saga_id))["history"]]


async def test_actions_do_what_their_previews_said(lab, subtests):
    """Subtests, so that the cases share a lab and a browser on whichever worker runs them."""
    lab = await lab(timing={"timeout": "1h", "inquire_after": "1h", "escalate_after": "1h"})
    async with browsing(lab.view) as http, chromium(http.base_url) as page:
        for check in (
            # These two wait for every saga to settle, so they go before any that leaves one open.
            check_a_reset_after_more_records,
            check_a_reset_in_a_terminal,
            check_a_reset_that_erases_a_dispute,
            check_a_skip,
            check_cancel_and_retry,
            check_two_operators_resolve,
            check_the_fault_form,
            check_partitions,
            check_a_retry_without_a_broker,
        ):
            with subtests.test(check.__name__):
                await check(lab, page, http)
            await lab.heal()


@asynccontextmanager
async def under_the_naive_policy(lab):
    async def restart(policy):
        await lab.stop("coordinator-1")
        await lab.start("coordinator-1", policy=policy)
        await lab.status(when=lambda status: status["driving"])

    try:
        await restart("naive")
        yield
    finally:
        await restart("careful")


async def check_a_reset_after_more_records(lab, page, http):
    dialog, at = page.get_by_role("dialog"), (await lab.status())["checkpoint"]
    await page.goto("/operate")
    await page.get_by_label("Last position to keep").fill(str(at))
    await press(page, "Preview…")
    await expect(dialog).to_contain_text("0 records of 0 sagas")
    await lab.purchase()
    await lab.settle()
    await page.get_by_label("Why").fill("a drill")
    await press(page, "Go ahead")
    await expect(dialog).to_contain_text(re.compile("Nothing was done.*3 records of 1 saga", re.S))
    assert await lab.view.ask_saga("purchase", queries.actions()) == []

    # A log that keeps growing must not make a reset impossible, and the new preview says so.
    await expect(dialog).to_contain_text("Records that arrive before you go ahead")
    await lab.purchase()
    await page.get_by_label("Why").press("Enter")
    await said(page, f"Done: purchase is back at {at}")
    await expect(page.locator("#records")).to_contain_text("a drill")
    await lab.settle()


async def check_a_reset_in_a_terminal(lab, page, http):
    at = (await lab.status())["checkpoint"]
    keyboard, terminal = os.openpty()
    command = [*SAGALAB, "checkpoint", "reset", "purchase", "--to", str(at), "--dir", lab.dir]
    pipes = {"stdin": terminal, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    process = await asyncio.create_subprocess_exec(*command, **pipes)
    try:
        assert b"0 records of 0 sagas" in await process.stdout.readuntil(b"[y/N]")
        await lab.purchase()
        os.write(keyboard, b"y\n")
        assert b"Nothing was done" in await process.stdout.readuntil(b"[y/N]")
        os.write(keyboard, b"y\n")
        assert f"back at {at}".encode() in await process.stdout.read()
    finally:
        os.close(keyboard)
        os.close(terminal)
        await process.wait()
    await lab.settle()
    with pytest.raises(SagalabError, match="no longer do what its preview said"):
        await lab.client.checkpoints("purchase").reset(at, reason="", expected={"from": at})


async def check_a_reset_that_erases_a_dispute(lab, page, http):
    at = (await lab.status())["checkpoint"]
    await lab.fault("contradict", on="payment.succeeded", saga="disputed")
    await start(lab, "disputed")
    await lab.saga("disputed", disputed=True)
    await lab.heal()
    async with under_the_naive_policy(lab):
        await page.goto("/operate")
        await page.get_by_label("Last position to keep").fill(str(at))
        await press(page, "Preview…")
        await said(page, "Not done: reset refused: 1 open dispute would be erased")
        await page.get_by_label("even if").check()
        await press(page, "Preview…")
        await expect(page.get_by_role("dialog")).to_contain_text(
            "payment disputed, 25.00 at risk, and"
        )
        await press(page, "Leave it")
        await said(page, "nothing was sent")
        shown = await lab.cli("checkpoint", "reset", "purchase", "--to", at, "--dry-run")
        assert shown.code == 1 and "same status" not in shown.out


async def check_a_skip(lab, page, http):
    await lab.fault("raise", on="payment.succeeded", saga="stalling")
    await start(lab, "stalling")
    await lab.status(when=lambda status: status["stall"])
    await page.goto("/sagas/purchase/stalling")
    await press(page, "Cancel…")
    await expect(page.get_by_role("dialog")).to_contain_text("purchase is stalled")
    await press(page, "Go ahead")
    await said(page, "Queued: stalling: queued, not applied yet")
    await page.goto("/operate")
    await press(page, "Skip record")
    await expect(page.get_by_role("dialog")).to_contain_text("payment.succeeded for stalling")
    await page.get_by_label("Why").press("Enter")
    await expect(page.locator("#records")).to_contain_text("payment.succeeded of stalling")


async def check_cancel_and_retry(lab, page, http):
    await start_unanswered(lab, "cancelled")
    await page.goto("/sagas/purchase/cancelled")
    await press(page, "Cancel…")
    await page.get_by_label("Why").fill("the customer rang")
    await page.get_by_label("Why").press("Enter")
    await said(page, "Done: cancelled: applied, now cancelling")
    await press(page, "Retry now")
    for words in (
        "the customer rang",
        *(f"{e} by {getpass.getuser()}" for e in ("cancel", "retry")),
    ):
        await expect(page.locator("#history")).to_contain_text(words)


async def check_two_operators_resolve(lab, page, http):
    await start_unanswered(lab, "r-1")
    await lab.client.cancel("purchase", "r-1")
    await page.goto("/sagas/purchase/r-1")
    dialog, finding, evidence = (
        page.get_by_role("dialog"),
        *map(page.get_by_label, ("Finding", "Evidence")),
    )
    await finding.select_option("reservation failed")
    await evidence.fill("the shelf is full")
    await finding.select_option("payment failed")
    await expect(evidence).to_have_value("")
    await evidence.fill("not on the statement")
    await press(page, "Resolve…")
    await expect(dialog).to_contain_text("contradicts this: it has the charge of 25.00")

    await lab.fault("hold", on="refund", saga="r-1")
    ruling = ("r-1", "--step", "payment", "--outcome", "succeeded", "--evidence", "the bank rang")
    assert (
        "It sends refund of 25.00 to payment"
        in (await lab.cli("resolve", *ruling, "--dry-run")).out
    )
    await lab.client.resolve("purchase", "r-1", "payment", "succeeded", evidence="the bank rang")
    await press(page, "Go ahead")
    await expect(dialog).to_contain_text("earlier ruling, that payment succeeded: the bank rang")
    assert (await events(lab, "r-1")).count("resolve") == 1
    await press(page, "Leave it")

    await finding.select_option(label="payment failed (a correction)")
    await evidence.fill("it was another customer's")
    await press(page, "Resolve…")
    await press(page, "Go ahead")
    await said(page, "Done: r-1: applied")
    await expect(evidence).to_have_value("")
    assert (await lab.saga("r-1"))["progress"]["payment"]["outcome"] == "failed"


async def check_the_fault_form(lab, page, http):
    await page.goto("/")
    form = page.locator("form", has=page.locator("#fault-do"))
    for kind, (needs, takes) in KEYS.items():
        if kind in SIMULATED_FAULTS:
            continue
        await page.locator("#fault-do").select_option(kind)
        fields = await form.evaluate("form => Object.fromEntries(new FormData(form))")
        assert fields.keys() == {"do", *needs, *takes}
        if await form.evaluate("form => form.checkValidity()"):
            assert "error" not in await do(http, "add-fault", **fields), fields
    assert len(lab.view.board().plan().rules) == 9, "each fault on messages works as it is filled"
    await lab.heal()

    await page.locator("#fault-do").select_option("hold")
    for key in ("saga", "until", "times"):
        field = form.locator(f"[name={key}]")
        await field.fill(await field.get_attribute("placeholder"))
    await press(page, "Add fault")
    await said(page, re.compile(r"Fault \d+: hold payment.succeeded$"))
    await expect(page.locator("#faults")).to_contain_text("in force")
    await start(lab, "held")
    await expect(page.locator("#faults")).to_contain_text("holding 1 message")
    assert (await lab.cli("fault", "list", "--json")).json["faults"][0]["state"] == "holding"


async def check_partitions(lab, page, http):
    total = (await lab.counts())["started"]
    await page.goto("/operate")
    await page.get_by_label("Number of partitions").fill("2")
    await press(page, "Repartition…")
    await expect(page.get_by_role("dialog")).to_contain_text("It has 1 partition now")
    await press(page, "Go ahead")
    await said(page, "Begun: purchase is going from 1 to 2 partitions")
    await lab.status(when=lambda status: "partitions" in status and status["driving"])

    stalling = next(saga for n in range(99) if partition_of(saga := f"s-{n}", 2) == 1)
    await lab.fault("raise", on="payment.succeeded", saga=stalling)
    await start(lab, stalling)
    await page.goto("/")
    first, second = (page.locator("tr", has_text=f"partition {n}") for n in (0, 1))
    await expect(second).to_contain_text(re.compile("coordinator-1.*stalled", re.S))
    await expect(first).not_to_contain_text("stalled")
    await expect(page.locator('a.figure[href="/sagas"]')).to_have_text(str(total + 1))
    await press(page, "Skip record")
    await expect(page.get_by_role("dialog")).to_contain_text("of purchase, partition 1?")
    await press(page, "Go ahead")
    await said(page, f"{stalling} is escalated")
    await lab.heal()

    await page.goto("/operate")
    skipped = page.locator("#records tr", has_text=f"payment.succeeded of {stalling}")
    await expect(skipped).to_contain_text("purchase, partition 1")
    await asyncio.wait_for(wait_until_idle(lab.view, settled=False), PATIENCE_S)
    floor = (await lab.status())["partitions"][1]["floor"]
    await page.get_by_label("Last position to keep").fill(str(floor))
    await press(page, "Preview…")
    await said(page, "Not done: purchase has partitions")
    await page.get_by_label("Partition, if it has several").fill("1")
    await lab.fault("hang", on="purchase.requested", saga=stalling)
    await press(page, "Preview…")
    await press(page, "Go ahead")
    await expect(page.get_by_text("purchase, partition 1 is replaying")).to_be_visible()
    await expect(skipped).to_be_visible()  # The history no longer has that record.


async def check_a_retry_without_a_broker(lab, page, http):
    await start_unanswered(lab, "retried")
    await lab.client.cancel("purchase", "retried")
    await page.goto("/sagas/purchase/retried")
    armed = await lab.fault("crash", process="broker", lasts="1h")
    await until(lambda: not lab.broker.client.is_connected)
    await press(page, "Retry now")
    await said(page, "Not done: the broker does not answer, so nothing was sent")
    await lab.heal(armed.number)
    # This goes the same way as a retry would have, so it arrives after one.
    await lab.client.send("purchase", "retried", Cancel(), timeout_s=None)
    assert "retry" not in await events(lab, "retried")
