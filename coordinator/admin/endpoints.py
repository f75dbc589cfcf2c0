"""What the holder of a partition answers over NATS."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from ...shared.errors import OutcomeUnknown, SagalabError
from ...shared.jetstream.broker import OUTAGE, broker_says
from ..cluster.holder import Holder
from ..cluster.peers import Peers
from ..storage import queries
from ..storage.queries.totals import progress
from ..storage.store import naming_errors
from . import repairs
from .repartition import repartition
from .reset import reset
from .whole_type import WholeType

_DRAIN_S_MAX, _DRAIN_LOOK_S = 0.5, 0.01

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
    """A question without a `partition` is about the saga type as a whole."""
    number, counts = arguments.pop("partition", None), arguments.pop("counts", None)
    holder.layout.refresh()
    try:
        if number is None and holder.layout.is_partitioned:
            return await WholeType(holder, peers).answer(question, arguments)
        if number is None and holder.store.partition.number:
            number = 0  # Partition 0 has forgotten the others, and its stall says so.
        if number not in (None, holder.store.partition.number):
            return await WholeType(holder, peers).ask_one(number, question, arguments)
        if counts and question in ("drain", "rehearse"):
            queries.check_counts(holder.pipeline.generation, counts)
        if question in _COMMANDS:
            return await _COMMANDS[question](holder, **arguments)
        if question == "hand_over":
            return repairs.hand_over_for_rebase(holder, peers, **arguments)
        if question == "repartition":
            return await repartition(holder, peers, **arguments)
        if question == "status":
            return await _status(holder, peers)
        if question == "drain":
            return await _drain(holder)
    except OUTAGE as error:
        problem = f"{question}: {broker_says(error)}"
        if question in _COMMANDS and not arguments.get("preview"):
            # A change is committed to the store before the broker is told of it.
            raise OutcomeUnknown(f"{problem}, so it may or may not have been done") from None
        raise SagalabError(problem) from None
    try:
        asked = holder.store.path, question, arguments, counts if number is not None else [1]
        found = await asyncio.to_thread(queries.run, *asked)
    except queries.Repartitioning:
        if number is not None:
            raise
        return await WholeType(holder, peers).answer(question, arguments)  # It has just begun.
    if question == "receipts" and (stall := holder.stall):
        found["stalled"] = dict.fromkeys(arguments["sagas"], stall.error)
    return found


async def _drain(holder: Holder) -> bool:
    """Whether the records that are in the log now get handled or forwarded within a moment."""
    if not holder.is_driving:
        return False  # It has not read the forwards that the last holder left unsent.
    reader, outbox = holder.processor.reader, holder.outbox
    last = (await reader.extent()).last_seq
    with suppress(TimeoutError):
        async with asyncio.timeout(_DRAIN_S_MAX):
            while reader.checkpoint.position < last:
                await asyncio.sleep(_DRAIN_LOOK_S)
            if progress(holder.store.reader)["live_pending"]:
                return False
            forwards = outbox.unsent_forwards
            while forwards and not forwards.isdisjoint(outbox.unsent_forwards):
                await asyncio.sleep(_DRAIN_LOOK_S)
            return not (holder.stall and holder.stall.kind == "log")
    return False


async def _status(holder: Holder, peers: Peers) -> dict[str, Any]:
    name = str(holder.store.partition)
    last = (await holder.processor.reader.extent()).last_seq
    with naming_errors(holder.store.path):
        stored, stall = progress(holder.store.reader), holder.stall
    sending = holder.outbox.status()
    partitioning = queries.partitioning(holder.lease.record.generation)
    # This node refuses some commands until it has seen every partition finish the change.
    partitioning["repartitioning"] |= holder.layout.is_changing
    return {
        **stored,
        **sending,
        "problem": holder.problem or sending["problem"],
        "store": holder.store.id,
        "holder": holder.process.name,
        "driving": holder.is_driving,
        "last": last,
        "lag": max(0, last - stored["checkpoint"]),
        "stall": stall,
        **partitioning,
        "nodes": [peer.describe(name) for peer in peers.everyone() if name in peer.duties],
    }
