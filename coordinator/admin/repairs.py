"""What an operator can do to a running saga type, besides a reset. Each is recorded."""

import sqlite3
from collections.abc import Sequence
from typing import NotRequired

from typing_extensions import TypedDict

from ...shared.errors import SagalabError, suggest
from ...shared.outbox.table import Outgoing, store_outgoing
from ...shared.tracing.spans import now_us
from ...shared.wire.envelope import Envelope, new_message_id
from ..cluster.holder import Holder
from ..core.instance import BUSINESS_KEY
from ..core.operator_messages import Retry
from ..core.records import Checkpoint
from ..processing import unordered_events
from ..processing.log_reader import LogDamaged
from ..storage import parked
from ..storage.generations import raise_floor, record_action, record_skip
from ..storage.metadata import change_metadata
from ..storage.queries import merging
from ..storage.queries.answers import ParkedOn
from ..storage.queries.parking import parked as parked_query
from ..storage.schema import read_checkpoint, write_checkpoint
from .declaring import COMMANDS, one_of

Rebased = TypedDict("Rebased", {"from": int, "to": int, "asked_again": int})


class Skipped(TypedDict):
    position: int
    saga: str | None
    event: str | None


class Trimmed(TypedDict):
    removed: int
    # None for several partitions.
    first: int | None


class Pruned(TypedDict):
    pruned: int


class Unparked(TypedDict):
    skipped: NotRequired[Skipped]
    unparked: list[str]
    # The failure of each one that has not gone on.
    parked: dict[str, ParkedOn]


@one_of(COMMANDS, None)
async def skip(holder: Holder, *, at: int, who: str, reason: str) -> Skipped:
    async with holder.between_passes():
        stall, saga_type = holder.processor.stall, holder.store.partition
        if stall is None or stall.position is None:
            raise SagalabError(f"{saga_type} is not stalled on a record, so there is none to skip")
        if stall.position != at:
            raise SagalabError(f"{saga_type} is stalled at {stall.position}, not at {at}")
        record = Checkpoint(at, stall.time_us)
        await holder.commit_and_snapshot(
            lambda db: record_skip(db, record, stall.saga, stall.event, who, reason)
        )
        return {"position": at, "saga": stall.saga, "event": stall.event}


@one_of(COMMANDS, None)
async def hand_over(holder: Holder, *, to: str) -> str:
    """For a rebase: give the lease to the node with this name or store id. Returns that id."""
    saga_type = str(holder.store.partition)
    nodes = {
        node.duties[saga_type].store: node
        for node in reversed(holder.peers.everyone())
        if saga_type in node.duties and to in (node.node, node.duties[saga_type].store)
    }
    if not nodes:
        names = [node.node for node in holder.peers.everyone() if saga_type in node.duties]
        raise SagalabError(f"no coordinator {to!r} serves {saga_type}; {suggest(to, names)}")
    if len(nodes) > 1:
        stores = ", ".join(f"{store} (on {n.host}, in {n.dir})" for store, n in nodes.items())
        raise SagalabError(f"several coordinators are named {to}; give a store's id: {stores}")
    ((store, node),) = nodes.items()
    if store != holder.store.id:
        if not (node.duties[saga_type].lost_records or holder.stall):
            raise SagalabError("the log matches the checkpoint, so there is nothing to rebase")
        holder.successor = node.node, store
    return store


@one_of(COMMANDS, None)
async def rebase(
    holder: Holder, *, who: str, reason: str, chosen: bool = False, abandon: bool = False
) -> Rebased:
    """Keep the store, and move its checkpoint to fit a log that has lost records.

    `chosen`: the lease was handed to this node for the rebase, so its log may be intact.
    `abandon`: what only other nodes' stores know is given up.
    """
    async with holder.between_passes(even_if_behind=chosen or abandon):
        saga_type, before = holder.saga.definition.type, holder.store.checkpoint
        ahead = {store: its.time_us for store, (_, its) in holder.nodes_ahead.by_store().items()}
        abandoned = holder.store.metadata.abandoned | (ahead if abandon else {})
        resume = await _last_handled(holder)
        lacks_sagas = holder.repartitioning.stall is not None
        if resume is None and not (chosen or ahead or lacks_sagas):
            raise SagalabError("the log matches the checkpoint, so there is nothing to rebase")
        resume = resume or before
        subject = holder.process.broker.names.log(*holder.store.partition).subject
        asked: list[Outgoing] = []

        def move(db: sqlite3.Connection) -> None:
            write_checkpoint(db, resume)
            parked.rebase(db, resume.position)
            if lacks_sagas:
                holder.repartitioning.accept_loss(db)
            change_metadata(db, abandoned=abandoned)
            raise_floor(db, "the log was rebased")
            record_action(db, "rebase", resume, who, reason)
            if Retry.message_type in holder.saga.definition.handlers:
                for (saga,) in db.execute("SELECT id FROM sagas WHERE NOT archived"):
                    retry = Envelope(
                        id=new_message_id(),
                        source=f"coordinator/{saga_type}",
                        type=Retry.message_type,
                        subject=saga,
                        data={"by": who},
                    )
                    asked.append(Outgoing.of(retry, subject))
                store_outgoing(db, asked)

        await holder.commit_and_snapshot(move)
        holder.outbox.submit(asked)
        return {"from": before.position, "to": resume.position, "asked_again": len(asked)}


async def _last_handled(holder: Holder) -> Checkpoint | None:
    """Handled records are a prefix of what the log now holds, so bisect for its end.

    None if the log has lost nothing.
    """
    reader, db = holder.processor.reader, holder.store.reader
    try:
        await reader.verify()
    except LogDamaged:
        pass
    else:
        following = reader.checkpoint.position + 1
        state = await reader.extent()
        if state.last_seq < following or await reader.time_of(following):
            return None
        while following < state.last_seq and not await reader.time_of(following + 1):
            following += 1
        return Checkpoint(following, 0)  # Skip the records that were deleted from the middle.

    state, pruned_us = await reader.extent(), holder.store.metadata.pruned_us
    if holder.pipeline.generation.counts != [1]:
        pruned_us = reader.checkpoint.time_us  # No history shows a record that was forwarded.
    found = Checkpoint(state.first_seq - 1 if state.messages else state.last_seq, 0)
    low, high = found.position + 1, min(state.last_seq, reader.checkpoint.position)
    while low <= high:
        middle = (low + high) // 2
        time_us = await reader.time_of(middle) or 0
        query = (
            "SELECT 1 FROM history WHERE position = ?1 AND time_us = ?2"
            " UNION ALL SELECT 1 FROM parked_records WHERE position = ?1 AND time_us = ?2 LIMIT 1"
        )
        if time_us and (time_us <= pruned_us or db.execute(query, (middle, time_us)).fetchall()):
            found, low = Checkpoint(middle, time_us), middle + 1
        else:
            high = middle - 1
    return found


@one_of(COMMANDS, merging.trim)
async def trim(holder: Holder, *, who: str, reason: str) -> Trimmed:
    """Snapshot the store, then drop the records before the checkpoint's own."""
    async with holder.between_passes():
        checkpoint, broker = holder.store.checkpoint, holder.process.broker
        await holder.processor.reader.verify()
        _refuse_in_replay(holder)
        first = (await holder.processor.reader.extent()).first_seq

        def record(db: sqlite3.Connection) -> None:
            raise_floor(db, "the log was trimmed")
            record_action(db, "trim", checkpoint, who, reason)

        await holder.commit_and_snapshot(record)
        if checkpoint.position > 1:  # A purge up to 0 or 1 would be taken as a purge of all.
            stream = broker.names.log(*holder.store.partition).stream
            await broker.js.purge_stream(stream, seq=checkpoint.position)
        return {
            "removed": max(0, checkpoint.position - max(first, 1)),
            "first": checkpoint.position,
        }


@one_of(COMMANDS, merging.in_each)
async def prune(holder: Holder, *, older_than_s: float, who: str, reason: str) -> Pruned:
    """Of sagas settled long ago, keep only what stops them from starting again."""
    before_us = now_us() - int(1e6 * older_than_s)
    pruned: list[tuple[str, int]] = []

    def delete(db: sqlite3.Connection) -> None:
        pruned.extend(
            db.execute(
                "SELECT s.id, s.head FROM archive s JOIN history h ON h.id = s.head"
                " WHERE s.updated_us < ? AND NOT s.escalated AND h.state IS NOT NULL"
                " AND s.id NOT IN (SELECT saga FROM deadlines UNION SELECT saga FROM parked)"
                " AND s.status != ?",
                (before_us, BUSINESS_KEY),
            )
        )
        db.executemany("DELETE FROM history WHERE saga = ? AND id != ?", pruned)
        db.executemany(
            "UPDATE history SET packed_state = NULL, packed_message = NULL, packed_sent = NULL,"
            " facts = NULL, note = 'pruned' WHERE saga = ? AND id = ?",
            pruned,
        )
        db.executemany("DELETE FROM spans WHERE saga = ?", [row[:1] for row in pruned])
        db.execute("DELETE FROM publications WHERE status = 'done' AND time_us < ?", (before_us,))
        if pruned:
            raise_floor(db, "the archive was pruned")
            change_metadata(db, pruned_us=read_checkpoint(db).time_us)
        record_action(db, "prune", read_checkpoint(db), who, reason)

    async with holder.between_passes():
        _refuse_in_replay(holder)
        await holder.commit_and_snapshot(delete)
    return {"pruned": len(pruned)}


@one_of(COMMANDS, merging.in_each)
async def unpark(holder: Holder, *, ids: Sequence[str] | None) -> Unparked:
    """Try these parked sagas now, or all."""
    async with holder.between_passes():
        ids = _parked_ids(holder, ids)
    await holder.try_parked_now(ids)
    still = parked_query(holder.store.reader, ids=ids)
    return {"unparked": [saga for saga in ids if saga not in still], "parked": still}


@one_of(COMMANDS, merging.in_each)
async def skip_parked(holder: Holder, *, id: str, who: str, reason: str) -> Unparked:
    """Skip the record that a saga is parked on, and go on with its others."""
    async with holder.between_passes():
        if _parked_ids(holder, [id]) and id not in holder.pipeline.parked_on:
            raise SagalabError(
                f"{id} is parked in its function, so there is no record to skip: "
                f"deploy a fix, or undo it with `sagalab cancel {id}`"
            )
        record = holder.pipeline.parked_on[id]
        event = parked_query(holder.store.reader, ids=[id])[id]["event"]
        await holder.commit_and_snapshot(lambda db: record_skip(db, record, id, event, who, reason))
    holder.processor.parking.give_up_attempt(id)
    await holder.try_parked_now([id])
    still = parked_query(holder.store.reader, ids=[id])
    skipped: Skipped = {"position": record.position, "saga": id, "event": event}
    return {"skipped": skipped, "unparked": [] if still else [id], "parked": still}


def _parked_ids(holder: Holder, ids: Sequence[str] | None) -> list[str]:
    known = holder.pipeline.parked_on | holder.pipeline.parked_functions
    for saga in set(ids or ()) - known.keys():
        raise SagalabError(f"{saga} is not parked; `sagalab list --parked` shows those that are")
    return list(known if ids is None else dict.fromkeys(ids))


@one_of(COMMANDS, merging.in_first)
async def resubmit(holder: Holder, *, publications: Sequence[int] | None) -> list[int]:
    async with holder.between_passes():
        return await holder.store.write(lambda db: unordered_events.resubmit(db, publications))


def _refuse_in_replay(holder: Holder) -> None:
    if holder.store.checkpoint.position < holder.store.metadata.replay_until:
        raise SagalabError("a reset is still replaying; wait until it has caught up")
