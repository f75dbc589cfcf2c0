"""A log that is not the one that was read stalls loudly, and `rebase` mends it."""

import shutil

import pytest

from sagalab.coordinator import Cancel
from sagalab.shared import SagalabError

QUICK = {"poll_interval": "100ms"}


def stalled_on(words):
    return lambda status: status["stall"] and words in status["stall"]["error"]


@pytest.mark.broker
async def test_a_recreated_log_stalls_with_fewer_and_with_more_records(lab):
    lab = await lab(QUICK)
    checkpoints, log = lab.client.checkpoints("purchase"), lab.broker.names.log("purchase")
    await lab.purchase(2)
    await lab.settle()
    with pytest.raises(SagalabError, match="nothing to rebase"):
        await checkpoints.rebase(reason="")

    await lab.broker.js.delete_stream(log.stream)
    await lab.status(when=stalled_on("the log ends at 0, before the checkpoint 6"))
    assert {receipt.verdict for receipt in await lab.purchase(2, timeout_s=60)} == {"queued"}
    await lab.status(when=stalled_on("the log ends at 2"))
    await lab.purchase(8, timeout_s=60)
    status = await lab.status(when=stalled_on("record 6 is not the one that was handled"))
    assert status["stall"]["mend"].startswith("sagalab checkpoint rebase purchase")
    assert status["summary"]["started"] == 2

    assert (await checkpoints.rebase(reason="recreated"))["to"] == 0
    assert (await lab.settle())["verdict"] == "pass"
    assert (await lab.counts())["completed"] == 12

    await lab.stop("coordinator-1")
    await lab.client.send("purchase", "p-1", Cancel(), timeout_s=1)
    await lab.broker.js.purge_stream(log.stream)
    await lab.start("coordinator-1")
    await lab.status(when=stalled_on("purged past the checkpoint"))
    assert (await lab.cli("checkpoint", "rebase", "purchase", "--yes")).code == 0
    await lab.purchase()
    assert (await lab.settle())["verdict"] == "pass"
    with pytest.raises(SagalabError, match="the log was rebased"):
        await checkpoints.reset(0, reason="")


async def test_after_an_older_copy_of_the_broker_is_restored_rebase_asks_again(lab, tmp_path):
    lab = await lab(QUICK, timing={"inquire_after": "1h"})
    await lab.purchase(3)
    await lab.settle()
    await lab.stop("broker")
    shutil.copytree(lab.dir / "broker", tmp_path / "older")
    await lab.start("broker")

    await lab.fault("drop", on="payment.succeeded", times=1)
    for receipt in await lab.purchase(3):
        await lab.saga(receipt.id, waiting_for=["payment"])
        await lab.client.cancel("purchase", receipt.id)
        await lab.saga(receipt.id, waiting_for=["payment"], status="cancelling")
    await lab.stop("broker")
    shutil.rmtree(lab.dir / "broker")
    shutil.copytree(tmp_path / "older", lab.dir / "broker")
    await lab.start("broker")

    await lab.status(when=lambda status: status["driving"] and stalled_on("has lost entry")(status))
    done = await lab.client.checkpoints("purchase").rebase(reason="restored")
    assert (done["to"], done["asked_again"]) == (9, 3)
    findings = await lab.settle()
    assert (findings["verdict"], findings["ledgers"]["refunds"]) == ("pass", 3)
