"""An operator refunds by hand while payment's own refund is queued or under way."""

from datetime import timedelta

import pytest
from harness import until

from sagalab.services.runtime import queries as participant_queries

BY_HAND = ("--step", "refund", "--outcome", "confirmed", "--evidence")


async def fence(lab, saga_id, wanted):
    async def is_known():
        known = (await lab.view.find(saga_id))["known"]
        return ("refund fence", wanted) in [(fact["fact"], fact["value"]) for fact in known]

    await until(is_known)


@pytest.mark.simulated
async def test_a_queued_refund_is_fenced_and_stays_so_through_a_reset(lab):
    lab = await lab(fault=[{"do": "hold", "on": "reserve"}, {"do": "decline", "on": "reserve"}])
    await lab.purchase()
    await lab.saga("p-1", unknown=["reservation"])
    await lab.stop("payment")
    await lab.heal(1)
    await lab.saga("p-1", due=["refund"])
    assert (await lab.cli("resolve", "p-1", *BY_HAND, "bank transfer")).code == 0
    assert "the participant to set the refund fence" in (await lab.cli("show", "p-1")).out

    await lab.start("payment")
    assert (await lab.settle())["ledgers"]["refunds"] == 0
    await fence(lab, "p-1", "set")
    findings = await lab.settle()
    assert (findings["verdict"], list(findings["not_audited"])) == ("not audited", ["p-1"])
    books = await lab.view.ask_participant("payment", participant_queries.books())
    assert books["operations"]["purchase/p-1/payment"][2] == "fenced"
    await lab.client.checkpoints("purchase").reset(0, reason="test")
    assert (await lab.settle())["ledgers"]["refunds"] == 0
    await lab.saga("p-1", status="cancelled", escalated=False, deadlines=[])

    assert (await lab.client.checkpoints("purchase").prune(timedelta(0), reason="test"))["pruned"]
    findings = await lab.settle()
    assert (findings["verdict"], list(findings["not_audited"])) == ("not audited", ["p-1"])


@pytest.mark.simulated
async def test_a_refund_that_had_run_is_a_dispute_that_an_operator_closes(lab):
    faults = [{"do": "hold", "on": "refund.confirmed"}, {"do": "decline", "on": "reserve"}]
    lab = await lab(fault=faults)
    await lab.purchase()
    await until(lambda: "refund.confirmed" in [firing.message for firing in lab.view.firings()])
    await lab.client.resolve("purchase", "p-1", "refund", "confirmed", evidence="bank transfer")
    await lab.heal(1)
    await lab.saga("p-1", disputes=["refund"], disputed=True, escalated=True, at_risk_cents=2500)
    assert [v["rule"] for v in (await lab.settle())["violations"]] == ["undone by hand and again"]
    assert "the dispute about refund" in (await lab.cli("show", "p-1")).out
    assert (await lab.cli("trace", "p-1", "--html", "page.html")).code == 0

    assert (await lab.cli("resolve", "p-1", *BY_HAND, "the transfer was recalled")).code == 0
    await lab.saga("p-1", status="cancelled", disputes=[], escalated=False)
    assert (await lab.settle())["verdict"] == "pass"
