"""Every page answers, and tells the truth, in every state of a lab with and without partitions."""

import asyncio
import re
from contextlib import AsyncExitStack

import pytest
from browsing import browsing, chromium, needs_chromium, press
from harness import LabStarter, until
from playwright.async_api import expect

from sagalab.coordinator.storage import queries
from sagalab.lab.reading.view import open_view
from sagalab.shared import SagalabError, Settings
from sagalab.shared.contracts.purchase import PurchaseRequested
from sagalab.shared.partitions import partition_of

pytestmark = pytest.mark.timeout(600)

SUMMARIES = ("/", "/operate")
PAGES = (*SUMMARIES, "/sagas", "/sagas/purchase/p-1", "/sagas/purchase/p-1/report")
# After this long the page's script gives up, and says that the inspector does not answer.
GIVES_UP_S = 15


async def pages(http, state, *, readable=PAGES, problem=""):
    """Each page's text. Those that are not `readable` may say that they cannot be shown."""

    async def has_state():
        text = (await http.get("/operate", timeout=GIVES_UP_S)).text
        return f">{state}</span></span>" in text and problem in text

    await until(has_state)
    answers = await asyncio.gather(*(http.get(path, timeout=GIVES_UP_S) for path in PAGES))
    for path, answer in zip(PAGES, answers, strict=True):
        assert answer.status_code in ((200,) if path in readable else (200, 503)), path
        assert state == "live" or ">live</span>" not in answer.text, path
    return {path: answer.text for path, answer in zip(PAGES, answers, strict=True)}


def through_the_broker(lab):
    own = lab.running.settings
    return open_view(Settings(nats_url=own.nats_url, nats_token=own.nats_token))


async def start(lab, saga_id, timeout_s=None):
    saga = lab.view.app.sagas["purchase"]
    await lab.client.start(saga, PurchaseRequested(), id=saga_id, timeout_s=timeout_s)


@pytest.mark.parametrize("partitions", [1, 2])
async def test_every_page_answers_in_every_outage(tmp_path, partitions):
    async with AsyncExitStack() as stack:
        starter = LabStarter(tmp_path, stack)
        lab = await starter(settings={"partitions": {"purchase": partitions}})
        await lab.purchase(4)
        await lab.settle()
        async with (
            browsing(lab.view) as local,
            through_the_broker(lab) as deployment,
            browsing(deployment) as remote,
        ):
            for http in (local, remote):
                assert "cannot move" not in "".join((await pages(http, "live")).values())

            await lab.fault("pause", process="payment")
            await until(lambda: lab.children["payment"].paused)
            for path in PAGES:
                assert (await remote.get(path, timeout=GIVES_UP_S)).status_code == 200
            await lab.heal()

            await lab.fault("pause", process="coordinator-1")
            await check_without_a_coordinator(local, remote, partitions)
            await lab.heal()
            await lab.stop("coordinator-1")
            await start(lab, "unhandled", timeout_s=0.5)
            shown = await check_without_a_coordinator(local, remote, partitions)
            assert "1 record waits in its log" in shown["/"]

            await lab.fault("pause", process="broker")
            await check_without_a_broker(local, remote, partitions)
            await lab.heal()
            await lab.stop("broker")
            await check_without_a_broker(local, remote, partitions)
    async with open_view(Settings(dir=lab.dir)) as stopped, browsing(stopped) as http:
        shown = await pages(http, "not running")
        assert "4 completed" in shown["/"] and ("partition 1" in shown["/"]) == (partitions > 1)


async def check_without_a_coordinator(local, remote, partitions):
    shown = await pages(local, "held up")
    assert "4 completed" in shown["/"] and ("partition 1" in shown["/"]) == (partitions > 1)
    assert 'class="figure good"' not in shown["/"]
    through_broker = await pages(remote, "held up", readable=SUMMARIES)
    assert "? open" in through_broker["/"] and "None." not in through_broker["/operate"]
    for path in PAGES[:-1]:
        for text in (shown[path], through_broker[path]):
            assert "no coordinator answers as its holder" in text, path
    return shown


async def check_without_a_broker(local, remote, partitions):
    shown = await pages(local, "no broker")
    assert "4 completed" in shown["/"] and ("partition 1" in shown["/"]) == (partitions > 1)
    for text in (await pages(remote, "no broker", readable=())).values():
        assert "the broker does not answer" in text


@needs_chromium
async def test_a_reset_a_repartition_and_a_frozen_coordinator_in_the_browser(lab):
    lab = await lab({"dispatch_timeout": "1h"})
    holder = lab.client.checkpoints("purchase")
    await lab.purchase(8)
    await lab.settle()

    async def latencies():
        handled = await lab.view.ask_saga("purchase", queries.handled(last=1000))
        return sorted(seconds for _, seconds, _ in handled["settled"])

    before = await latencies()
    await holder.reset(0, reason="")
    await lab.settle()
    await holder.repartition(2, reason="")
    assert all(now <= then for now, then in zip(await latencies(), before, strict=True))

    async with (
        browsing(lab.view) as local,
        through_the_broker(lab) as deployment,
        browsing(deployment) as remote,
        chromium(local.base_url) as page,
    ):
        await page.goto("/")
        armed = await lab.fault("pause", process="coordinator-1")
        await expect(page.locator("#state")).to_contain_text("held up")
        await expect(page.locator("#problems")).to_contain_text("partition 1: no coordinator")
        await press(page, f"Release fault {armed.number}")
        await expect(page.locator("#state")).to_contain_text("live")

        # Partition 1 cannot give its sagas away while a handler hangs, so the change stops halfway.
        slow = next(saga for n in range(99) if partition_of(saga := f"s-{n}", 2) == 1)
        await lab.fault("hang", on="purchase.requested", saga=slow)
        starting = asyncio.create_task(start(lab, slow))
        await until(lambda: any(firing.saga == slow for firing in lab.view.firings()))
        await holder.repartition(3, reason="", wait=False)

        async def is_halfway():
            try:
                await lab.view.impatient().ask_saga("purchase", queries.summary())
            except SagalabError as error:
                return "being repartitioned" in str(error)

        await until(is_halfway)
        for http in (local, remote):
            going = "purchase is going to 3 partitions"
            shown = await pages(http, "held up", readable=SUMMARIES, problem=going)
            assert "being repartitioned" in shown["/sagas"] and "? open" in shown["/"]
        await expect(page.locator("#problems")).to_contain_text("going to 3 partitions")
        await expect(page.locator("header")).not_to_contain_text(re.compile("inspector"))
        await lab.heal()
        await starting
        await expect(page.locator('a.figure[href="/sagas"]')).to_have_text("9")
