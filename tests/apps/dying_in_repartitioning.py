"""The festival, with coordinators that die once at each step of a change in partitions.

Each dies after committing the step and before its lease names it, and again just after that. In a
lab with separate stores, it takes its directory with it, and nobody waits for its leases to lapse.
"""

import os
import shutil
import signal

from workflows import Act, Festival, hall

from sagalab.coordinator.cluster.lease import Lease
from sagalab.coordinator.cluster.role import Tenure

renew, tenure = Lease.renew, Lease.tenure


def die_once(holder, when):
    settings, setup = holder.process.settings, holder.store.metadata.setup
    if holder.store.partition.type != "festival" or not setup.announced_counts[1:]:
        return
    lab = settings.faults.parent
    step = f"{setup.counts} {setup.next_count} {setup.is_frozen}"
    try:
        (lab / f"died {holder.store.partition} {step} {when}").touch(exist_ok=False)
    except FileExistsError:
        return
    if settings.dir != lab:
        for store in holder.layout.stores.values():
            (lab / f"gone {store.id}").touch()
        shutil.rmtree(settings.dir)
    os.kill(os.getpid(), signal.SIGKILL)


async def die_around_renewal(lease, lease_changes):
    """Nothing waits between the lease's write and the second death, so no next step comes first."""
    holder = lease_changes.__self__
    is_news = holder.has_begun_term and holder.store.metadata.setup != lease.record.setup
    if is_news:
        die_once(holder, "before")
    await renew(lease, lease_changes)
    if is_news:
        die_once(holder, "after")


def tenure_unless_gone(lease, node_id):
    gone = lease._broker.settings.faults.parent / f"gone {lease.record.store}"
    return Tenure.NOBODY_FOR_LONG if gone.exists() else tenure(lease, node_id)


Lease.renew = die_around_renewal
Lease.tenure = tenure_unless_gone
app = [Festival, Act, hall]
