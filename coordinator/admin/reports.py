"""What a holder tells of its partition that the store alone cannot. None of it changes anything."""

import asyncio
from contextlib import closing, suppress

from pydantic_core import to_json
from typing_extensions import TypedDict

from ...shared.errors import SagalabError, describe
from ...shared.questions import validated
from ...shared.tracing.spans import now_us
from ...shared.values import Json
from ..cluster.holder import Holder
from ..core.records import Record
from ..processing.batch import Batch, decode
from ..processing.handler_thread import HandlerThread
from ..storage import history, queries
from ..storage.queries import merging
from ..storage.queries.answers import HolderStatus, SentCommand
from .declaring import REPORTS, one_of

_DRAIN_S_MAX, _DRAIN_LOOK_S = 0.5, 0.01


class Previewed(TypedDict):
    id: str
    verdict: str
    status: str | None
    note: str
    sent: list[SentCommand]


@one_of(REPORTS, merging.status)
async def status(holder: Holder) -> HolderStatus:
    name, setup = str(holder.store.partition), holder.lease.record.setup
    last = (await holder.processor.reader.extent()).last_seq
    stored, stall = queries.read(holder.store.reader, queries.progress()), holder.stall
    sending = holder.outbox.status()
    found = {
        **stored,
        **sending,
        "problem": holder.problem or sending["problem"],
        "store": holder.store.id,
        "holder": holder.process.name,
        "driving": holder.is_driving,
        "last": last,
        "lag": max(0, last - stored["checkpoint"]),
        "stall": stall and dict(stall),
        "counts": setup.announced_counts,
        # This node refuses some commands until it has seen every partition finish the change.
        "repartitioning": setup.is_changing or holder.layout.is_changing,
        "nodes": [peer.describe(name) for peer in holder.peers.everyone() if name in peer.duties],
    }
    return validated(HolderStatus, found)


@one_of(REPORTS, None)
async def drain(holder: Holder) -> bool:
    """Whether the records that are in the log now get handled or forwarded within a moment."""
    if not holder.is_driving:
        return False  # It has not read the forwards that the last holder left unsent.
    reader, outbox = holder.processor.reader, holder.outbox
    last = (await reader.extent()).last_seq
    with suppress(TimeoutError):
        async with asyncio.timeout(_DRAIN_S_MAX):
            while reader.checkpoint.position < last:
                await asyncio.sleep(_DRAIN_LOOK_S)
            if queries.read(holder.store.reader, queries.progress())["live_pending"]:
                return False
            forwards = outbox.unsent_forwards
            while forwards and not forwards.isdisjoint(outbox.unsent_forwards):
                await asyncio.sleep(_DRAIN_LOOK_S)
            return not (holder.stall and holder.stall.kind == "log")
    return False


@one_of(REPORTS, merging.by_message)
async def preview(holder: Holder, *, messages: list[Json]) -> list[Previewed]:
    """What these messages would come to if they were next in the log. Nothing is kept or sent."""
    definition = holder.saga.definition
    items = [decode(definition, Record(None, now_us(), to_json(message))) for message in messages]
    sagas = {item.saga for item in items}
    if waiting := sagas & holder.pipeline.parked_on.keys():
        raise SagalabError(f"{min(waiting)} is parked, so a message would only wait for it")
    known = history.load(holder.store.reader, sagas)
    history.load_earlier(holder.store.reader, holder.saga, known, items)
    with closing(HandlerThread(holder.process.settings.dispatch_timeout)) as handler_thread:
        result = await handler_thread.run(Batch(holder.saga, items, known, frozenset()))
    if result.failed and result.error:
        raise SagalabError(f"{result.failed.saga} would fail: {describe(result.error)}")
    return [
        {
            "id": item.saga,
            "verdict": decision.verdict,
            "status": decision.instance.standing.status if decision.instance else None,
            "note": str(decision.note),
            "sent": [
                SentCommand(type=c.type, to=c.participant, operation_id=c.operation_id, data=c.data)
                for c in decision.commands
            ],
        }
        for item, _, decision, *_ in result.entries
    ]
