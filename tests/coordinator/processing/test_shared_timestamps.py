"""On three replicas, all the records of an atomic batch have one timestamp."""

import pytest
from harness import until
from tables import rows

from sagalab.shared.wire.envelope import Envelope


async def append_at_once(lab, subject, messages):
    """One atomic batch, as a busy client or participant sends it."""
    for number, message in enumerate(messages, 1):
        headers = {"Nats-Batch-Id": messages[0].id, "Nats-Batch-Sequence": str(number)}
        if number < len(messages):
            await lab.broker.client.publish(subject, message.encode(), headers=headers)
        else:
            headers["Nats-Batch-Commit"] = "1"
            await lab.broker.js.publish(subject, message.encode(), headers=headers, timeout=30)


def to(saga_id, kind, id, **data):
    return Envelope(id=id, source="test", type=kind, subject=saga_id, data=data)


@pytest.mark.broker("newest")
async def test_records_with_one_timestamp_are_told_apart(lab):
    lab = await lab(
        {"poll_interval": "100ms", "atomic_batches": True},
        app="poisoned_loans:poisoned",
        start=[{"type": "loan"}],
        timing={"timeout": "1h"},
        processes={"brokers": 3, "coordinators": 2, "stores": "separate"},
    )
    log = lab.broker.names.log("loan").subject
    titles = {f"l-{n}": "breaks the start" if n in (3, 7) else "Emma" for n in range(1, 21)}
    starts = [to(saga, "loan.requested", saga, title=title) for saga, title in titles.items()]
    await append_at_once(lab, log, starts)

    stores = list(lab.dir.rglob("loan.saga.db"))
    assert len(stores) == 2
    for store in stores:  # The follower's too.
        await until(lambda store=store: rows(store, "SELECT count(*) FROM archive") == [(18,)])
        assert rows(store, "SELECT saga FROM parked ORDER BY saga") == [("l-3",), ("l-7",)]
    started = "SELECT count(DISTINCT time_us) FROM history WHERE event = 'loan.requested'"
    assert rows(stores[0], started) == [(1,)], "the broker no longer repeats timestamps"
    assert sum(lab.log(f"coordinator-{n}").count(" parks ") for n in (1, 2)) == 2

    loans = lab.client.checkpoints("loan")
    for saga in ("l-3", "l-7"):
        await loans.skip_parked(saga, reason="no such shelf")
    skips = [action for action in (await loans.show())["actions"] if action["kind"] == "skip"]
    assert [skip["saga"] for skip in skips] == ["l-3", "l-7"]

    # With partitions the coordinator itself drops a message that comes twice.
    await loans.repartition(2, reason="test")
    twice = [to("l-1", "remark", "same-id", text="once")] * 2
    await append_at_once(lab, log, [*twice, to("l-1", "remark", "last", text="last")])

    async def remarks():
        found = (await lab.saga("l-1"))["state"]["remarks"]
        return "last" in found and found

    assert await until(remarks) == ["once", "last"]


@pytest.mark.broker("newest")
async def test_live_events_with_one_timestamp_are_told_apart(lab):
    lab = await lab(
        {"atomic_batches": True, "park": ["delivery"]},
        app="parcels:deliveries",
        start=[{"type": "delivery"}],
        processes={"brokers": 3},
    )
    await lab.stop("depot")
    await lab.fault("raise", on="ParcelScanned", saga="b")
    orders = [to(parcel, "ParcelOrdered", f"order-{parcel}") for parcel in "abc"]
    await append_at_once(lab, lab.broker.names.log("delivery").subject, orders)
    await lab.saga("c", status="open")
    scans = [to("scanner", "ParcelScanned", f"scan-{parcel}", parcel=parcel) for parcel in "abc"]
    await append_at_once(lab, lab.broker.names.live("delivery").subject, scans)
    for parcel in "ac":
        await lab.saga(parcel, status="delivered")
    assert lab.log("coordinator-1").count(" parks ") == 1
