"""The audit finds a domain event that never reached a subscriber, and raises no false alarm."""

from datetime import timedelta

import pytest
from harness import until

from sagalab.coordinator.sagas import Transfer
from sagalab.lab.audit.rules import audit
from sagalab.lab.reading.view import LabView
from sagalab.shared.contracts.transfer import TransferRequested

BANKING = {"app": "parcels:banking", "timing": {"timeout": "1m"}}


async def transfer(lab, number):
    assert await lab.client.run(Transfer, TransferRequested(transfer_id=f"t-{number}"))


def fates(findings):
    return {fate: count for fate, count in findings["domain_events"].items() if count}


async def finds(lab, **wanted):
    async def matches():
        findings = await audit(lab.view)
        return findings if fates(findings) == wanted else None

    return await until(matches)


@pytest.mark.simulated
async def test_events_in_flight_replayed_dropped_or_pruned_are_not_lost(lab):
    lab = await lab(**BANKING)
    await lab.fault("raise", on="CreditConfirmed", saga="t-1")
    await lab.client.start(Transfer, TransferRequested(transfer_id="t-1"))
    waiting = await finds(lab, arrived=4, on_their_way=2)
    assert (waiting["verdict"], waiting["violations"]) == ("undecided", [])
    await lab.heal()
    assert fates(await lab.settle()) == {"arrived": 6}

    await lab.fault("raise", on="DebitConfirmed")
    await lab.client.checkpoints("statement").reset(0, reason="", force=True)
    assert not (await finds(lab, arrived=4, on_their_way=2))["violations"]
    await lab.heal()
    assert (await lab.settle())["verdict"] == "pass"

    # Both copies go. The client asks again, and only transfer is told a second time.
    await lab.fault("drop", on="TransferRequested", times=2)
    await transfer(lab, 2)
    findings = await lab.settle()
    assert (findings["verdict"], findings["domain_events"]["dropped"]) == ("pass", 1)

    await lab.client.checkpoints("transfer").prune(timedelta(0), reason="")
    findings = await lab.settle()
    assert findings["verdict"] == "pass" and findings["domain_events"]["pruned"]


@pytest.mark.parametrize("path", ["log", "live"])
@pytest.mark.simulated
async def test_an_event_that_its_stream_has_lost_fails_the_audit(lab, path):
    lab = await lab({"unordered": ["statement"] if path == "live" else []}, **BANKING)
    await transfer(lab, 1)
    assert (await lab.settle())["verdict"] == "pass"

    await lab.stop("coordinator-1")
    await lab.client.start(Transfer, TransferRequested(transfer_id="t-2"), timeout_s=0.2)
    stream = getattr(lab.broker.names, path)("statement").stream

    async def last():
        return (await lab.broker.js.stream_info(stream)).state.last_seq == 4

    await until(last)
    assert not (await audit(lab.view))["violations"]
    await lab.broker.js.delete_msg(stream, 4)
    await lab.start("coordinator-1")
    if path == "log":
        await lab.status("statement", when=lambda status: status["stall"])
        await lab.client.checkpoints("statement").rebase(reason="")
    await lab.client.wait(Transfer, "t-2")

    async def verdict_is_fail():
        findings = await audit(lab.view)
        return findings if findings["verdict"] == "fail" else None

    findings = await until(verdict_is_fail)
    (violation,) = findings["violations"]
    assert (violation["saga"], violation["rule"]) == ("t-2", "a domain event was lost")
    assert violation["detail"] == "bank published TransferRequested, and statement never got it"
    if path == "log":  # The files alone show it too.
        view = lab.view
        files = LabView(view.directory, view.settings, None, view.saga_types, view.participants)
        assert (await audit(files))["violations"] == [violation]
