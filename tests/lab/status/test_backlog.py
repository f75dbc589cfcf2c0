"""Which stall a saga is behind, and which of its records are queued, with several partitions."""

import asyncio
import itertools

from sagalab.lab.status.backlog import THOROUGH, find_with_backlog
from sagalab.shared.contracts.purchase import PurchaseRequested
from sagalab.shared.partitions import partition_of
from sagalab.shared.wire.envelope import Envelope


def ids_in(partition):
    return (f"p-{n}" for n in itertools.count() if partition_of(f"p-{n}", 2) == partition)


async def test_a_stall_holds_up_only_the_sagas_whose_records_are_behind_it(lab):
    lab = await lab(processes={"partitions": 2}, fault=[{"do": "hold", "on": "payment.succeeded"}])
    (behind, poison, queued), (free, misplaced) = (
        itertools.islice(ids_in(partition), count) for partition, count in ((0, 3), (1, 2))
    )

    def start(saga_id):
        saga = lab.view.app.sagas["purchase"]
        started = lab.client.start(saga, PurchaseRequested(), id=saga_id, timeout_s=None)
        return asyncio.create_task(started)

    for saga_id in (behind, free):
        await start(saga_id)
        await lab.saga(saga_id, waiting_for=["payment"])
    await lab.fault("raise", on="purchase.requested", saga=poison)
    waiting = [start(poison)]
    await lab.status(when=lambda status: status["stall"])
    waiting.append(start(queued))
    # A sender that knows nothing of partitions writes to the first.
    old = Envelope(id="old", source="client", type="purchase.requested", subject=misplaced)
    await lab.broker.js.publish(lab.broker.names.log("purchase").subject, old.encode())
    await lab.status(when=lambda status: status["lag"] >= 3)

    found = {}
    for saga_id in (behind, poison, queued, free, misplaced):
        _, backlog = await find_with_backlog(lab.view, saga_id, None, THOROUGH)
        stalls = [stall["saga"] for stall in backlog.stalls.values()]
        found[saga_id] = stalls, [(one["partition"], one["starts"]) for one in backlog.queued]
    assert found == {
        behind: ([poison], []),
        free: ([], []),
        **dict.fromkeys((poison, queued, misplaced), ([poison], [(0, True)])),
    }
    await lab.heal()
    await asyncio.gather(*waiting)
