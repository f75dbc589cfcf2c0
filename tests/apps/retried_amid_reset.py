"""The poisoned loan, with a coordinator in which a reset falls amid an attempt on a parked saga.

Once the file `hold` exists, the next attempt takes its records and waits for a reset. It loads the
saga after the rewind and before the replay, and commits only once the file `replayed` exists.
"""

import asyncio

from poisoned_loans import poisoned

from sagalab.coordinator.cluster.holder import Holder
from sagalab.coordinator.processing.pipeline import Pipeline

decide, commit = Pipeline.decide, Holder.commit
waiting_for_rewind = []


async def decide_amid_reset(pipeline, *arguments, unparking=None):
    lab = pipeline.process.settings.faults.parent
    if not (unparking and (lab / "hold").exists()):
        return await decide(pipeline, *arguments, unparking=unparking)
    rewound = asyncio.Event()
    waiting_for_rewind.append(rewound)
    (lab / "hold").rename(lab / "held")
    await rewound.wait()
    decided = await decide(pipeline, *arguments, unparking=unparking)
    while not (lab / "replayed").exists():
        await asyncio.sleep(0.01)
    return decided


async def commit_and_tell(holder, *arguments):
    await commit(holder, *arguments)
    while waiting_for_rewind:
        waiting_for_rewind.pop().set()
    await asyncio.sleep(0)


Pipeline.decide = decide_amid_reset
Holder.commit = commit_and_tell
app = poisoned
