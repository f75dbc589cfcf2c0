"""What the holder of a saga type answers over NATS."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from ...shared.errors import OutcomeUnknown, SagalabError
from ...shared.jetstream.broker import OUTAGE, broker_says
from ..cluster.holder import Holder
from ..cluster.peers import Peers
from ..storage import queries
from ..storage.queries.totals import progress
from ..storage.store import naming_errors
from . import repairs
from .reset import reset

_COMMANDS: dict[str, Callable[..., Awaitable[Any]]] = {
    "skip": repairs.skip,
    "reset": reset,
    "rebase": repairs.rebase,
    "trim": repairs.trim,
    "prune": repairs.prune,
    "unpark": repairs.unpark,
    "skip_parked": repairs.skip_parked,
    "resubmit": repairs.resubmit,
    "rehearse": repairs.rehearse,
}


async def answer(holder: Holder, peers: Peers, question: str, arguments: dict[str, Any]) -> Any:
    try:
        if question in _COMMANDS:
            return await _COMMANDS[question](holder, **arguments)
        if question == "hand_over":
            return repairs.hand_over_for_rebase(holder, peers, **arguments)
        if question == "status":
            return await _status(holder, peers)
    except OUTAGE as error:
        problem = f"{question}: {broker_says(error)}"
        if question in _COMMANDS and not arguments.get("preview"):
            # A change is committed to the store before the broker is told of it.
            raise OutcomeUnknown(f"{problem}, so it may or may not have been done") from None
        raise SagalabError(problem) from None
    return await asyncio.to_thread(queries.run, holder.store.path, question, arguments)


async def _status(holder: Holder, peers: Peers) -> dict[str, Any]:
    saga_type = holder.saga.definition.type
    last = (await holder.processor.reader.extent()).last_seq
    with naming_errors(holder.store.path):
        stored, stall = progress(holder.store.reader), holder.stall
    sending = holder.outbox.status()
    return {
        **stored,
        **sending,
        "problem": holder.problem or sending["problem"],
        "store": holder.store.id,
        "holder": holder.process.name,
        "driving": holder.is_driving,
        "last": last,
        "lag": max(0, last - stored["checkpoint"]),
        "mark": holder.lease.record.acked_through.position,
        "stall": stall,
        "nodes": [
            {
                "node": peer.node,
                "host": peer.host,
                "pid": peer.pid,
                "dir": peer.dir,
                **dict(peer.duties[saga_type]),
            }
            for peer in peers.everyone()
            if saga_type in peer.duties
        ],
    }
