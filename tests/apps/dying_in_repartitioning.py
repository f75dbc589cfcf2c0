"""The festival, with coordinators that die once at each step of a change in partitions.

Each dies after committing the step and before its lease names it, and again just after that. In a
lab with separate stores, it takes its directory with it.
"""

import os
import shutil
import signal

from workflows import Act, Festival, hall

from sagalab.coordinator.cluster.holder import Holder

publish = Holder._publish_generation


def die_once(holder, step):
    settings = holder.process.settings
    try:
        (settings.faults.parent / f"died {holder.store.partition} {step}").touch(exist_ok=False)
    except FileExistsError:
        return
    if settings.dir != settings.faults.parent:
        shutil.rmtree(settings.dir)
    os.kill(os.getpid(), signal.SIGKILL)


async def publish_and_die(holder):
    generation = holder.store.metadata.generation
    is_step = generation != holder.lease.record.generation and generation.announced_counts[1:]
    if not is_step or holder.store.partition.type != "festival":
        return await publish(holder)
    step = f"{generation.counts} {generation.next_count} {generation.is_frozen}"
    die_once(holder, f"{step} before")
    await publish(holder)
    die_once(holder, f"{step} after")


Holder._publish_generation = publish_and_die
app = [Festival, Act, hall]
