"""Taking a saga type back to an earlier position, and what would come of it."""

import json
import sqlite3
from typing import Any

from ...shared.errors import SagalabError, describe
from ...shared.jetstream.pull import RENEW_S, Alarm
from ..cluster.holder import Holder
from ..core.instance import Instance
from ..core.records import Checkpoint, LoadedSagas
from ..processing.batch import Batch, decode
from ..processing.handler_thread import HandlerThread
from ..processing.log_reader import LogReader
from ..storage import history
from ..storage.generations import record_action
from ..storage.metadata import change_metadata, read_metadata
from ..storage.schema import write_checkpoint

_LISTED_MAX = 200
_CONFIRMED_BY_HAND = """
    SELECT saga, fact.key FROM history, json_each(facts) fact
    WHERE history.id > ? AND event = 'resolve' AND fact.value = 'confirmed'
"""
_Sent = set[tuple[str, str, str, str]]


async def reset(
    holder: Holder, *, to: int, who: str, reason: str, force: bool = False, preview: bool = False
) -> dict[str, Any]:
    async with holder.between_passes():
        current = holder.store.checkpoint
        target, history_id = _locate(holder, to)
        difference = await _replay_in_memory(holder, target, history_id)
        if preview:
            return difference
        if not difference["safe"] and not force:
            raise SagalabError(f"reset refused: {'; '.join(difference['objections'])}; see --force")

        def rewind(db: sqlite3.Connection) -> None:
            metadata = read_metadata(db)
            # A compensation that an operator made by hand must not be sent again by the replay.
            by_hand = metadata.undone_by_hand | set(db.execute(_CONFIRMED_BY_HAND, (history_id,)))
            history.rewind(db, history_id, holder.processor.due_times)
            write_checkpoint(db, target)
            replay_until = max(current.position, metadata.replay_until)
            change_metadata(db, replay_until=replay_until, undone_by_hand=by_hand)
            record_action(db, "reset", target, who, reason)

        await holder.commit_and_snapshot(rewind)
        return difference


def _locate(holder: Holder, position: int) -> tuple[Checkpoint, int]:
    """The checkpoint at a position, and the last row of the history up to it."""
    store, definition = holder.store, holder.saga.definition
    metadata, last = store.metadata, store.checkpoint.position
    live = definition.live_events(ordered=holder.process.settings.is_ordered(definition.type))
    if live or metadata.took_live:
        what = f"takes {', '.join(live)}" if live else "has taken events"
        raise SagalabError(
            f"{definition.type} cannot be reset: it {what} from the live path, "
            "and a replay of the log would lose them"
        )
    if last < metadata.replay_until and not holder.processor.stall:
        raise SagalabError(f"{definition.type} is still replaying after its last reset")
    floor = metadata.floor
    if position < floor.checkpoint.position:
        raise SagalabError(
            f"cannot reset to {position}: {floor.why or 'the log starts'} "
            f"at {floor.checkpoint.position}, and no reset goes back past that"
        )
    if position > last:
        raise SagalabError(f"cannot reset to {position}: the checkpoint is only at {last}")
    if position == floor.checkpoint.position:
        return floor.checkpoint, floor.history_id
    history_id, time_us = store.reader.execute(
        "SELECT max(id), time_us FROM history WHERE id > ? AND position = ?",
        (floor.history_id, position),
    ).fetchone()
    return Checkpoint(position, time_us), history_id


async def _replay_in_memory(holder: Holder, target: Checkpoint, history_id: int) -> dict[str, Any]:
    db, last = holder.store.reader, holder.store.checkpoint.position
    known = history.load_as_of(db, history_id)
    sent_again, failure = await _replay(holder, known, target, last)

    rows = db.execute("SELECT saga, sent FROM history WHERE id > ?", (history_id,)).fetchall()
    sent_before = {
        _identity(saga, command["type"], command["operation_id"], command["data"])
        for saga, commands in rows
        for command in json.loads(commands or "[]")
    }
    present = history.load(db, {saga for saga, _ in rows}).instances
    changed = [
        {"id": saga, "now": _status(now), "then": _status(then), "settled": now.ended}
        for saga, now in sorted(present.items())
        if _status(now) != _status(then := known.instances.get(saga))
    ]
    dropped, added = sorted(sent_before - sent_again), sorted(sent_again - sent_before)
    unsettled = sum(bool(change["settled"]) for change in changed)
    objections = [failure] if failure else []
    if unsettled:
        objections.append(f"{unsettled} settled sagas would end differently")
    if dropped:
        objections.append(f"{len(dropped)} commands already sent would not be sent again")
    return {
        "from": last,
        "to": target.position,
        "records": last - target.position,
        "sagas": len(present),
        "commands": len(sent_again),
        "changed": changed[:_LISTED_MAX],
        "not_sent_again": [{"saga": c[0], "command": c[1]} for c in dropped[:_LISTED_MAX]],
        "newly_sent": [{"saga": c[0], "command": c[1]} for c in added[:_LISTED_MAX]],
        "objections": objections,
        "safe": not objections,
    }


async def _replay(
    holder: Holder, known: LoadedSagas, start: Checkpoint, last: int
) -> tuple[_Sent, str | None]:
    """Moves `known` on to `last`. Returns the commands sent on the way, and any failure."""
    settings, definition, alarm = holder.process.settings, holder.saga.definition, Alarm()
    reader = LogReader(holder.process.broker, definition.type, start, alarm.ring)
    handler_thread, sent = HandlerThread(settings.dispatch_timeout), _Sent()
    try:
        await holder.processor.reader.verify()
        while (left := last - reader.checkpoint.position) > 0:
            if not (records := await reader.peek(min(left, settings.batch_size))):
                await alarm.wait(RENEW_S)
                continue
            items = [decode(definition, record) for record in records]
            result = await handler_thread.run(
                Batch(holder.saga, items, known, holder.processor.skips)
            )
            sent |= {
                _identity(entry.item.saga, command.type, command.operation_id, command.data)
                for entry in result.entries
                for command in entry.decision.commands
            }
            if result.failed and result.error:
                position = result.failed.record.position
                return sent, f"record {position} would stall: {describe(result.error)}"
            reader.advance(result.handled)
    finally:
        handler_thread.close()
        await reader.close()
    return sent, None


def _identity(saga: str, kind: str, operation: str, data: object) -> tuple[str, str, str, str]:
    return saga, kind, operation, json.dumps(data, sort_keys=True)


def _status(instance: Instance | None) -> str:
    return instance.standing.status if instance else "not started"
