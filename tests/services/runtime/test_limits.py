"""Calls keep to a provider's rate and concurrency, and waiting for a turn is no trouble."""

import asyncio
import signal
from datetime import timedelta
from email.utils import formatdate
from itertools import pairwise

import pytest
from cashier import CHARGE, Bill, Billing
from harness import until

from sagalab.coordinator.storage import queries
from sagalab.services import NotNow, Participant, Pending
from sagalab.shared import SagalabError, wall_time


async def charge_300(lab):
    shop = await lab(
        app="cashier:app", start=[{"type": "billing", "count": 0}], timing={"timeout": "1h"}
    )
    ids = [f"b-{number}" for number in range(300)]
    await asyncio.gather(*(shop.client.start(Billing, Bill(), id=id) for id in ids))
    await asyncio.gather(*(shop.client.result(Billing, id) for id in ids))
    assert (await shop.settle())["verdict"] == "pass"
    assert 300 <= len((shop.dir / "requests").read_text().splitlines()) <= 330
    assert (await shop.view.ask_saga("billing", queries.summary()))["open"] == 0
    events = [row["event"] for id in ids for row in (await shop.view.find(id))["history"]]
    assert "cashier.pending" in events, "some have waited long enough to be reminded"
    assert not [event for event in events if "escalate" in event]


@pytest.mark.simulated
async def test_300_charges_at_10_a_second_escalate_none(lab):
    await charge_300(lab)


@pytest.mark.slow
async def test_300_charges_at_10_a_second_on_real_processes(lab):
    await charge_300(lab)


async def test_processes_on_postgres_share_one_limit_and_stop_each_others_calls(
    open_depot, postgres
):
    depot = await open_depot(postgres.new_database(), app="metered_depot:app")
    for node in ("first", "second"):
        await depot.start(node)

    async def ship(saga, **order):
        sent = await depot.send("ship", saga, **order)
        await depot.drained()
        return sent

    # Quick calls show the rate, and slow ones the concurrency.
    sent = [await ship(f"s{n}", size=1 if n < 20 else 120) for n in range(26)]
    for message in sent:
        assert (await depot.reply_to(message)).type == "shipping.succeeded"
    calls = sorted((float(a), float(b)) for n in range(26) for a, b, _ in depot.calls(f"s{n}"))
    assert len(calls) == 26
    assert all(one[1] <= following[0] for one, following in pairwise(calls))
    assert calls[19][0] - calls[0][0] > 17 * 0.05

    # Either process can take an inquiry, but only one has the call, which is asleep for an hour.
    caller = (await depot.reply_to(await ship("who"))).id.partition("-")[0]
    undecided = [await ship(f"u{n}", how="undecided") for n in range(6)]
    await until(lambda: all(depot.calls(f"u{n}") for n in range(6)))
    for n, message in enumerate(undecided):
        inquiry = depot.caller.inquiry(depot.operations["ship"], f"u{n}", abandon=True)
        await depot.caller.send("depot", inquiry)
        assert (await depot.reply_to(message)).data == {"reason": "abandoned"}

    depot.supervisor.children[caller].signal(signal.SIGKILL)
    assert (await depot.ask("ship", "afterwards"))[0] == "shipping.succeeded"


async def test_a_compensation_that_the_provider_has_not_taken_can_be_fenced(open_depot):
    depot = await open_depot(app="metered_depot:app")
    await depot.start()
    await depot.ask("ship", "s")
    undo = await depot.send("recall", "s")
    await until(lambda: depot.state("s", "ship")[1] == "under way")
    await depot.caller.send("depot", depot.caller.undo_inquiry(depot.operations["ship"], "s"))
    await until(lambda: depot.state("s", "ship")[1] == "fenced")
    assert await depot.ask("recall", undo.subject) == ("recall.fenced", {})


@pytest.mark.parametrize(
    ("limit", "cause"),
    [
        ({"rate": 10}, "is not a rate"),
        ({"rate": "0/s"}, "is not a rate"),
        ({"rate": "10/fortnight"}, "is not a rate"),
        ({"concurrency": 0}, "above 0"),
        ({"abandon": lambda bill, call: None}, "abandon must be async"),
    ],
)
def test_a_wrong_limit_is_refused(limit, cause):
    with pytest.raises(SagalabError, match=cause):
        Participant("cashier").external(CHARGE, **limit)


def test_retry_after_takes_what_providers_send():
    for wait in (90, "90", "1m30s", timedelta(seconds=90)):
        assert NotNow(retry_after=wait).retry_after_s == 90
    assert 80 < NotNow(formatdate(wall_time() + 90, usegmt=True)).retry_after_s <= 90
    assert (Pending(retry_after=-3).retry_after_s, Pending().retry_after_s) == (0, None)
    with pytest.raises(ValueError, match="not a duration"):
        Pending(retry_after="soon")
