"""How a lab's processes, saga types and participants are doing."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from ..shared import SagalabError
from ..shared.broker import OUTAGE, Broker
from ..shared.names import Channel
from ..shared.pull import QUEUE_CONSUMER
from ..shared.questions import ask
from .view import LabView

Json = dict[str, Any]

_ANSWER_S = 1.0


async def status(view: LabView) -> Json:
    """What cannot be known, because something is down, is None."""
    sagas, participants = await asyncio.gather(
        asyncio.gather(*(saga_status(view, name) for name in view.saga_types)),
        asyncio.gather(*(participant_status(view, name) for name in view.participants)),
    )
    is_up = view.directory.is_up if view.manifest else view.is_connected
    processes = view.directory.processes()
    if not is_up:
        processes = {name: {**p, "pid": None, "state": "down"} for name, p in processes.items()}
    return {
        "dir": str(view.directory.path) if view.manifest else None,
        "up": is_up,
        "inspector": view.manifest.inspector if view.manifest and is_up else None,
        "processes": processes,
        "sagas": dict(zip(view.saga_types, sagas, strict=True)),
        "participants": dict(zip(view.participants, participants, strict=True)),
    }


async def saga_status(view: LabView, saga_type: str) -> Json:
    found: Json = dict.fromkeys(("holder", "checkpoint", "last", "lag", "stall", "summary"))
    with suppress(SagalabError):
        found |= await view.ask_saga(saga_type, "progress")
        found["summary"] = await view.ask_saga(saga_type, "summary")
    if view.is_connected:
        broker = view.client.broker
        try:
            found |= await holder_status(broker, saga_type)
        except SagalabError:
            with suppress(*OUTAGE):
                log = await broker.js.stream_info(broker.names.log(saga_type).stream)
                found["last"] = log.state.last_seq
                if found["checkpoint"] is not None:
                    found["lag"] = max(0, found["last"] - found["checkpoint"])
    if stall := found["stall"]:
        stall["age_s"] = round(time.time() - stall["since_us"] / 1e6, 1)
        stall["mend"] = _mend(saga_type, stall)
    return found


async def participant_status(view: LabView, name: str) -> Json:
    found: Json = {"answers": False, "backlog": None, "last_reply": None, "complaints": []}
    with suppress(SagalabError):
        found |= await view.ask_participant(name, "activity")
    if view.is_connected:
        broker = view.client.broker
        with suppress(*OUTAGE):
            queues = (broker.names.commands(name), broker.names.inquiries(name))
            found["backlog"] = sum([(await queue_depth(broker, queue))[0] for queue in queues])
        with suppress(SagalabError):
            live = await process_status(broker, name)
            found |= {
                **live,
                "answers": True,
                "last_reply": live["last_reply"] or found["last_reply"],
            }
    return found


async def holder_status(broker: Broker, saga_type: str, timeout_s: float = _ANSWER_S) -> Json:
    return dict(await ask(broker, broker.names.ask_saga(saga_type), "status", timeout_s=timeout_s))


async def process_status(broker: Broker, participant: str) -> Json:
    subject = broker.names.ask_participant(participant)
    return dict(await ask(broker, subject, "status", timeout_s=_ANSWER_S))


async def queue_depth(broker: Broker, queue: Channel) -> tuple[int, int]:
    """The messages that are not yet acknowledged, and the deliveries so far."""
    info = await broker.js.consumer_info(queue.stream, QUEUE_CONSUMER)
    delivered = info.delivered.consumer_seq if info.delivered else 0
    return (info.num_pending or 0) + (info.num_ack_pending or 0), delivered


def _mend(saga_type: str, stall: Json) -> str:
    skip = f"sagalab checkpoint skip {saga_type} --at {stall['position']} --reason TEXT"
    return {
        "handler": f"restart with the handler fixed, or: {skip}",
        "record": skip,
        "log": f"sagalab checkpoint rebase {saga_type} --reason TEXT",
        "store": "free the disk, or end the process that has the store locked; it then goes on",
    }[stall["kind"]]
