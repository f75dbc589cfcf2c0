"""The festival, with coordinators that die once at each step of a change in partitions.

Each dies after committing the step and before its lease names it, and again just after that. In a
lab with separate stores, it takes its directory with it, and nobody waits for its leases to lapse.
"""

import os
import shutil
import signal

from workflows import Act, Festival, hall

from sagalab.coordinator.cluster.holder import Holder
from sagalab.coordinator.cluster.lease import Lease
from sagalab.coordinator.cluster.snapshots import Snapshots

publish, drop_superseded = Holder._publish_generation, Snapshots.drop_superseded
is_vacant = Lease.is_vacant
holders = {}


def die_once(holder, when):
    settings, generation = holder.process.settings, holder.store.metadata.generation
    if holder.store.partition.type != "festival" or not generation.announced_counts[1:]:
        return
    lab = settings.faults.parent
    step = f"{generation.counts} {generation.next_count} {generation.is_frozen}"
    try:
        (lab / f"died {holder.store.partition} {step} {when}").touch(exist_ok=False)
    except FileExistsError:
        return
    if settings.dir != lab:
        for store in holder.layout.stores.values():
            (lab / f"gone {store.id}").touch()
        shutil.rmtree(settings.dir)
    os.kill(os.getpid(), signal.SIGKILL)


async def die_and_publish(holder):
    holders[holder.store.partition] = holder
    if holder.store.metadata.generation != holder.lease.record.generation:
        die_once(holder, "before")
    await publish(holder)


async def die_and_drop_superseded(snapshots):
    """This follows the lease's write with no wait, so no next step can kill the process first."""
    die_once(holders[snapshots._store.partition], "after")
    await drop_superseded(snapshots)


def is_vacant_or_gone(lease, **arguments):
    gone = lease._broker.settings.faults.parent / f"gone {lease.record.store}"
    return gone.exists() or is_vacant(lease, **arguments)


Holder._publish_generation = die_and_publish
Snapshots.drop_superseded = die_and_drop_superseded
Lease.is_vacant = is_vacant_or_gone
app = [Festival, Act, hall]
