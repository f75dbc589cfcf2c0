import asyncio

import pytest
from harness import PATIENCE_S
from tables import ledgers, states

from sagalab.coordinator import Cancel
from sagalab.coordinator.storage import queries
from sagalab.lab.scenarios.idle import wait_until_idle
from sagalab.shared import SagalabError


@pytest.mark.simulated
async def test_a_reset_gives_the_same_states_and_no_new_effect(lab):
    faults = [
        {"do": "hold", "on": "payment.succeeded", "until": "timeout", "probability": 0.3},
        {"do": "drop", "on": "reserve", "probability": 0.1},
    ]
    lab = await lab(timing={"timeout": "1s"}, fault=faults)
    await lab.client.send("purchase", "p-200", Cancel())  # An orphan, until its start.
    await lab.purchase(200)
    findings = await lab.settle()
    assert findings["ledgers"]["refunds"] >= 40 and findings["ledgers"]["fenced"] >= 10
    await lab.heal()
    store, checkpoints = lab.dir / "purchase.saga.db", lab.client.checkpoints("purchase")
    books, middle = ledgers(lab.dir), (await lab.status())["checkpoint"] // 2

    for position in (0, middle):
        sagas, history, _ = states(store)
        await checkpoints.reset(position, reason="test")
        assert (await lab.settle())["verdict"] == "pass"
        sagas_after, history_after, deadlines = states(store)
        assert history_after[: len(history)] == history
        # The answers to the commands sent again are all that is new, and they change nothing.
        assert {row[3] for row in history_after[len(history) :]} == {"duplicate"}
        assert [(*row[:5], row[7]) for row in sagas_after] == [(*row[:5], row[7]) for row in sagas]
        assert deadlines == []
        assert ledgers(lab.dir) == books
    assert lab.children["coordinator-1"].restarts == 0


@pytest.mark.simulated
async def test_a_reset_that_changes_an_ending_shows_it_and_needs_force(lab):
    lab = await lab()
    await lab.purchase(2)
    await lab.settle()
    with pytest.raises(SagalabError, match="checkpoint is only at 6"):
        await lab.client.checkpoints("purchase").reset(7, reason="")
    await lab.stop("coordinator-1")
    await lab.start("coordinator-1", policy="variants_of_purchase:CancelsEverything")
    await lab.status(when=lambda status: status["driving"])

    refused = await lab.cli("checkpoint", "reset", "purchase", "--to", 0, "--yes")
    assert refused.code == 2
    assert "2 settled sagas would end differently (p-1, p-2)" in refused.err
    assert ["p-1", "completed", "cancelled"] in [line.split() for line in refused.out.splitlines()]
    assert (await lab.counts())["completed"] == 2

    forced = await lab.cli("checkpoint", "reset", "purchase", "--to", 0, "--yes", "--force")
    assert forced.code == 0, forced
    recorded = (await lab.view.ask_saga("purchase", queries.actions()))[-1]
    assert recorded["reason"].startswith("(forced, although 2 settled sagas would end differently")
    assert (await lab.settle())["verdict"] == "fail", "the audit sees what the reset made up"


@pytest.mark.simulated
async def test_a_reset_does_not_repeat_a_refund_that_was_made_by_hand(lab):
    declines = [{"do": "decline", "on": command} for command in ("reserve", "refund")]
    lab = await lab(timing={"inquire_after": "1h"}, fault=declines)
    await lab.purchase()
    await lab.saga("p-1", due=["refund"], unknown=[])
    await asyncio.wait_for(wait_until_idle(lab.view, settled=False), PATIENCE_S)
    await lab.client.resolve("purchase", "p-1", "refund", "confirmed", evidence="bank transfer")
    await lab.saga("p-1", status="cancelled")
    await lab.heal()

    await lab.client.checkpoints("purchase").reset(0, reason="test")
    assert (await lab.settle())["ledgers"]["refunds"] == 0
