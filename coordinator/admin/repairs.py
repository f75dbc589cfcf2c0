"""What an operator can do to a running saga type, besides a reset. Each is recorded."""

from collections.abc import Sequence
from typing import NotRequired

from typing_extensions import TypedDict

from ...shared.errors import SagalabError, suggest
from ...shared.outbox.table import Outgoing
from ...shared.wire.envelope import Envelope, new_message_id
from ..cluster.holder import Holder
from ..cluster.retention import Pruned
from ..core.operator_messages import Retry
from ..core.records import Checkpoint
from ..processing import unordered_events
from ..processing.log_reader import LogDamaged
from ..storage import changes, parked
from ..storage.marks import UNJOURNALLED
from ..storage.queries import merging
from ..storage.queries.answers import ParkedOn
from ..storage.queries.parking import parked as parked_query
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
        await holder.commit([changes.action("skip", record, who, reason, stall.saga, stall.event)])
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
        if not holder.stall:
            raise SagalabError("the log matches the checkpoint, so there is nothing to rebase")
        holder.successor = node.node, store
    return store


@one_of(COMMANDS, None)
async def rebase(
    holder: Holder, *, who: str, reason: str, chosen: bool = False, abandon: bool = False
) -> Rebased:
    """Keep the store, and go on from it with a log or a journal that has lost something.

    `chosen`: the lease was handed to this node for the rebase, so its log may be intact.
    `abandon`: what only other nodes' stores know is given up.
    """
    async with holder.between_passes(even_if_lost=True, even_if_frozen=True):
        ahead, was_lost = holder.losses.nodes_ahead(), not holder.has_begun_term
        if ahead and not (chosen or abandon) and (stall := holder.losses.stall()):
            raise SagalabError(f"{stall.error}; run `sagalab checkpoint rebase` again")
        if was_lost:
            _check_code_for_unjournalled(holder)
            await holder.begin_term()
        before, resume = holder.store.checkpoint, await _last_handled(holder)
        lacks_sagas = holder.repartitioning.notice_loss()
        if resume is None and not (was_lost or chosen or ahead or lacks_sagas):
            raise SagalabError("the log matches the checkpoint, so there is nothing to rebase")
        resume = resume or before
        given_up = [mark for _, mark in ahead.values()] if abandon else []
        made = [changes.move_checkpoint(*resume), changes.rebase_waiting()]
        made += holder.repartitioning.accept_loss() if lacks_sagas else []
        made += [
            changes.metadata(abandoned=holder.store.metadata.abandoned + given_up),
            changes.raise_floor("the log was rebased"),
            changes.action("rebase", resume, who, reason),
        ]
        asked = _retries(holder, who)
        await holder.commit(made, asked)
        holder.repartitioning.notice_loss()
    if was_lost or given_up:  # No other node can go on without it.
        await holder.compaction.compact()
    return {"from": before.position, "to": resume.position, "asked_again": len(asked)}


def _check_code_for_unjournalled(holder: Holder) -> None:
    """Records that are decided again would start their sagas under this code's version."""
    record, version = holder.lease.record, holder.saga.definition.version
    is_decided_again = record.decided.term == UNJOURNALLED and holder.losses.lacks_entries
    if is_decided_again and record.setup.version != version:
        raise SagalabError(
            f"version {record.setup.version} last handled this log, and this code is version "
            f"{version}: rebase under the saga code that last ran, and deploy this afterwards"
        )


def _retries(holder: Holder, who: str) -> list[Outgoing]:
    """The replies that open sagas wait for may have been lost too."""
    definition = holder.saga.definition
    if Retry.message_type not in definition.handlers:
        return []
    subject = holder.process.broker.names.log(*holder.store.partition).subject
    retries = (
        Envelope(
            id=new_message_id(),
            source=f"coordinator/{definition.type}",
            type=Retry.message_type,
            subject=saga,
            data={"by": who},
        )
        for (saga,) in holder.store.reader.execute("SELECT id FROM sagas WHERE NOT archived")
    )
    return [Outgoing.of(retry, subject) for retry in retries]


async def _last_handled(holder: Holder) -> Checkpoint | None:
    """Handled records are a prefix of what the log now holds, so bisect for its end.

    None if the log has lost nothing.
    """
    reader = holder.processor.reader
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

    state = await reader.extent()
    found = Checkpoint(state.first_seq - 1 if state.messages else state.last_seq, 0)
    low, high = found.position + 1, min(state.last_seq, reader.checkpoint.position)
    while low <= high:
        middle = (low + high) // 2
        known, time_us = holder.store.first_known_from(middle), await reader.time_of(middle)
        if await reader.time_of(known.position) == known.time_us:
            found, low = known, known.position + 1
        elif time_us and middle < known.position and time_us <= known.time_us:
            # It was forwarded, dropped as a repeat or pruned, and so has left no row.
            found, low = Checkpoint(middle, time_us), middle + 1
        else:
            high = middle - 1
    return found


@one_of(COMMANDS, merging.trim)
async def trim(holder: Holder, *, who: str, reason: str) -> Trimmed:
    """Drop the log's records before the checkpoint's own, and the journal behind a snapshot."""
    first = max((await holder.processor.reader.extent()).first_seq, 1)
    if holder.recorder.stall and not holder.has_begun_term:
        kept = await _handled_up_to(holder)  # Its term may be waiting for room on the broker.
    else:
        async with holder.between_passes():
            kept = await _handled_up_to(holder)
            noted = changes.action("trim", holder.store.checkpoint, who, reason)
            made = [changes.raise_floor("the log was trimmed"), noted]
            # The entry comes first if there is room for it. A purge can arrive late, as from a
            # frozen holder, and no reset may have gone back to its records by then.
            try:
                await holder.commit(made)
            except SagalabError:
                if not holder.recorder.stall:
                    raise
                await _purge_log(holder, kept)
                await holder.commit(made)
    await _purge_log(holder, kept)
    await holder.compaction.compact()
    return {"removed": max(0, kept - first), "first": kept}


async def _handled_up_to(holder: Holder) -> int:
    await holder.processor.reader.verify()
    holder.refuse_in_replay()
    return holder.store.checkpoint.position


async def _purge_log(holder: Holder, kept: int) -> None:
    broker, state = holder.process.broker, await holder.processor.reader.extent()
    # A purge up to 0 or 1, or in a log that was made anew, would be a purge of all.
    if max(state.first_seq, 1) < kept <= state.last_seq:
        await broker.js.purge_stream(broker.names.log(*holder.store.partition).stream, seq=kept)


@one_of(COMMANDS, merging.in_each)
async def prune(holder: Holder, *, older_than_s: float, who: str, reason: str) -> Pruned:
    """Do at once what a retention of this length would."""
    noted = changes.action("prune", holder.store.checkpoint, who, reason)
    return await holder.retention.sweep(older_than_s, noted)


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
        await holder.commit([changes.action("skip", record, who, reason, id, event)])
    holder.processor.parking.give_up_attempt(id)
    await holder.try_parked_now([id])
    still = parked_query(holder.store.reader, ids=[id])
    skipped: Skipped = {"position": record.position, "saga": id, "event": event}
    return {"skipped": skipped, "unparked": [] if still else [id], "parked": still}


def _parked_ids(holder: Holder, ids: Sequence[str] | None) -> list[str]:
    known = [*holder.pipeline.parked_on, *sorted(parked.functions(holder.store.reader))]
    for saga in set(ids or ()).difference(known):
        raise SagalabError(f"{saga} is not parked; `sagalab list --parked` shows those that are")
    return [*dict.fromkeys(known if ids is None else ids)]


@one_of(COMMANDS, merging.in_first)
async def resubmit(holder: Holder, *, publications: Sequence[int] | None) -> list[int]:
    async with holder.between_passes():
        failed = unordered_events.failed_among(holder.store.reader, publications)
        await holder.pipeline.record([changes.mark_publications(failed, "pending", None)])
        return failed
