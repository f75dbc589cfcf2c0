"""Taking a saga type back to an earlier position, and what would come of it."""

import json
from typing import Any

from typing_extensions import TypedDict

from ...shared.alarm import Alarm
from ...shared.errors import SagalabError, describe
from ...shared.jetstream.pull import RENEW_S
from ...shared.values import format_amount
from ...shared.wire.messages import INQUIRE
from ..cluster.holder import Holder
from ..core.instance import Instance
from ..core.records import Checkpoint, HandlingFailure, LoadedSagas
from ..core.state import SagaState
from ..processing.batch import Batch, decode
from ..processing.handler_thread import HandlerThread, TooManyHung
from ..processing.log_reader import LogReader
from ..processing.pipeline import failure_of
from ..storage import changes, history, parked, rewinding
from .declaring import COMMANDS, one_of

_LISTED_MAX = 200
_CONFIRMED_BY_HAND = """
    SELECT saga, fact.key FROM history, json_each(facts) fact
    WHERE {later} AND event = 'resolve' AND fact.value = 'confirmed'
"""
_Sent = set[tuple[str, str, str, str]]


class ChangedSaga(TypedDict):
    id: str
    settled: bool
    # Its status as it is, and as it would be.
    now: str
    then: str
    # The same, with its disputes, escalation and money at risk.
    before: str
    after: str


class ChangedCommand(TypedDict):
    saga: str
    command: str


_Positions = TypedDict("_Positions", {"from": int, "to": int})


class ResetPreview(_Positions):
    records: int
    sagas: int
    commands: int
    changed: list[ChangedSaga]
    changed_total: int
    not_sent_again: list[ChangedCommand]
    newly_sent: list[ChangedCommand]
    objections: list[str]
    safe: bool


@one_of(COMMANDS, None)
async def reset(
    holder: Holder,
    *,
    to: int,
    who: str,
    reason: str,
    force: bool = False,
    preview: bool = False,
    expected: dict[str, Any] | None = None,
) -> ResetPreview:
    """`expected` holds the keys of an earlier preview that must not have changed."""
    async with holder.between_passes():
        current = holder.store.checkpoint
        target, cut = await _locate(holder, to)
        difference = await _replay_in_memory(holder, target, cut)
        if preview:
            return difference
        if any(difference.get(key) != value for key, value in (expected or {}).items()):
            raise SagalabError("reset refused: it would no longer do what its preview said")
        if not difference["safe"] and not force:
            raise SagalabError(f"reset refused: {'; '.join(difference['objections'])}; see --force")

        why = reason
        if force:
            overruled = "; ".join(difference["objections"]) or "nothing stood against it"
            why = f"{reason} (forced, although {overruled})".lstrip()

        db, metadata = holder.store.reader, holder.store.metadata
        # A compensation that an operator made by hand must not be sent again by the replay.
        by_hand = {
            *metadata.undone_by_hand,
            *db.execute(_CONFIRMED_BY_HAND.format(later=cut.later)),
        }
        end = max(current, metadata.replay_end)
        await holder.commit(
            [
                changes.rewind(to, rewinding.plan(db, cut, holder.pipeline.due_times)),
                changes.move_checkpoint(*target),
                changes.metadata(replay_until=end.position, replay_until_us=end.time_us),
                changes.metadata(undone_by_hand=sorted(by_hand)),
                changes.action("reset", target, who, why),
            ]
        )
        return difference


async def _locate(holder: Holder, position: int) -> tuple[Checkpoint, rewinding.Cut]:
    """The checkpoint at a position, and where that cuts the history."""
    store, definition = holder.store, holder.saga.definition
    metadata, last = store.metadata, store.checkpoint.position
    live = definition.live_events(ordered=holder.process.settings.is_ordered(definition.type))
    if live or metadata.took_live:
        what = f"takes {', '.join(live)}" if live else "has taken events"
        raise SagalabError(
            f"{definition.type} cannot be reset: it {what} from the live path, "
            "and a replay of the log would lose them"
        )
    if store.is_replaying and not holder.processor.stall:
        raise SagalabError(f"{definition.type} is still replaying after its last reset")
    floor = metadata.floor
    if position < floor.checkpoint.position:
        raise SagalabError(
            f"cannot reset to {position}: {floor.why or 'the log starts'} "
            f"at {floor.checkpoint.position}, and no reset goes back past that"
        )
    if position > last:
        raise SagalabError(f"cannot reset to {position}: the checkpoint is only at {last}")
    cut = rewinding.Cut(floor.history_id, position)
    if position == floor.checkpoint.position:
        return floor.checkpoint, cut
    if not (time_us := await holder.processor.reader.time_of(position)):
        raise SagalabError(f"cannot reset to {position}: the log no longer has that record")
    return Checkpoint(position, time_us), cut


def _objection(sagas: list[str], noun: str, fate: str) -> str:
    """`sagas` has the saga of each thing that is counted."""
    ids = [*dict.fromkeys(sagas)]
    named = ", ".join(ids[:3]) + (" and others" if ids[3:] else "")
    return f"{len(sagas):,} {noun}{'s' if sagas[1:] else ''} {fate} ({named})"


async def _replay_in_memory(holder: Holder, target: Checkpoint, cut: rewinding.Cut) -> ResetPreview:
    db, last = holder.store.reader, holder.store.checkpoint.position
    known, waiting = rewinding.load_as_of(db, cut), parked.as_of(db, cut.position)
    sent_again, failure = await _replay(holder, known, waiting, target, last)

    rows = db.execute(f"SELECT saga, sent FROM history WHERE {cut.later}").fetchall()
    sent_before = {
        _identity(saga, command["type"], command["operation_id"], command["data"])
        for saga, commands in rows
        for command in json.loads(commands or "[]")
    }
    present = history.load(db, {saga for saga, _ in rows}).states
    pairs = {
        saga: (now.instance, known.states.get(saga, SagaState()).instance)
        for saga, now in sorted(present.items())
        if now.instance
    }
    changed: list[ChangedSaga] = [
        {
            "id": saga,
            "now": _status(now),
            "then": _status(then),
            "settled": now.ended,
            "before": before,
            "after": after,
        }
        for saga, (now, then) in pairs.items()
        if (before := _in_words(now)) != (after := _in_words(then))
    ]
    dropped, added = sorted(sent_before - sent_again), sorted(sent_again - sent_before)
    objections = [failure] if failure else []
    unsettled = [
        saga for saga, (now, then) in pairs.items() if now.ended and _status(now) != _status(then)
    ]
    erased = [saga for saga, (now, then) in pairs.items() for _ in _disputes(now) - _disputes(then)]
    for sagas, noun, fate in (
        (sorted(waiting - holder.pipeline.parked_on.keys()), "more saga", "would be parked"),
        (unsettled, "settled saga", "would end differently"),
        (erased, "open dispute", "would be erased without a ruling"),
        ([sent[0] for sent in dropped], "command", "already sent would not be sent again"),
    ):
        if sagas:
            objections.append(_objection(sagas, noun, fate))
    return {
        "from": last,
        "to": target.position,
        "records": last - target.position,
        "sagas": len(present),
        "commands": len(sent_again),
        "changed": changed[:_LISTED_MAX],
        "changed_total": len(changed),
        "not_sent_again": [{"saga": c[0], "command": c[1]} for c in dropped[:_LISTED_MAX]],
        "newly_sent": [{"saga": c[0], "command": c[1]} for c in added[:_LISTED_MAX]],
        "objections": objections,
        "safe": not objections,
    }


async def _replay(
    holder: Holder, known: LoadedSagas, waiting: set[str], start: Checkpoint, last: int
) -> tuple[_Sent, str | None]:
    """Moves `known` and the parked sagas, `waiting`, on to `last`.

    Returns the commands sent on the way, and the failure that would stall the saga type.
    """
    settings, definition, alarm = holder.process.settings, holder.saga.definition, Alarm()
    log = holder.process.broker.names.log(*holder.store.partition)
    reader = LogReader(holder.process.broker, log, start, alarm.ring, settings.batch_size)
    handler_thread, sent = HandlerThread(settings.dispatch_timeout), _Sent()
    to_park: dict[Checkpoint, HandlingFailure] = {}
    now_parked = holder.pipeline.parked_on
    try:
        await holder.processor.reader.verify()
        while (left := last - reader.checkpoint.position) > 0:
            if not (records := await reader.peek(min(left, settings.batch_size))):
                await alarm.wait(RENEW_S)
                continue
            items = [decode(definition, record) for record in records]
            # A batch that fails has already changed what it was given, so it gets copies.
            sagas = {item.saga for item in items}
            batch = Batch(holder.saga, items, _copy_of(known, sagas), holder.pipeline.skips)
            batch.parked, batch.to_park = waiting & sagas, to_park
            batch.sorting = holder.pipeline.sorting(items)
            result = await handler_thread.run(batch)
            if result.failed and result.error:
                is_parked = holder.processor.parking.is_on or result.failed.saga in now_parked
                if not is_parked or isinstance(result.error, TooManyHung):
                    position = result.failed.record.identity.position
                    return sent, f"record {position} would stall: {describe(result.error)}"
                to_park[result.failed.record.identity] = failure_of(result)
                continue
            _replace_in(known, sagas, batch.known)
            waiting |= batch.parked
            sent |= {
                _identity(entry.item.saga, command.type, command.operation_id, command.data)
                for entry in result.entries
                for command in entry.decision.commands
            }
            reader.advance(result.handled)
    finally:
        handler_thread.close()
        await reader.close()
    return sent, None


def _copy_of(known: LoadedSagas, sagas: set[str]) -> LoadedSagas:
    return LoadedSagas(
        {saga: known.states[saga].copy() for saga in sagas & known.states.keys()},
        {saga: [*known.orphans[saga]] for saga in sagas & known.orphans.keys()},
        known.versions,
    )


def _replace_in(known: LoadedSagas, sagas: set[str], newer: LoadedSagas) -> None:
    for saga in sagas:
        known.orphans.pop(saga, None)
    known.states |= newer.states
    known.orphans |= newer.orphans


def _identity(saga: str, kind: str, operation: str, data: object) -> tuple[str, str, str, str]:
    """The engine writes an inquiry's data, so that shows no change of the saga's code."""
    return saga, kind, operation, "" if kind == INQUIRE else json.dumps(data, sort_keys=True)


def _status(instance: Instance | None) -> str:
    return instance.standing.status if instance else "not started"


def _disputes(instance: Instance | None) -> set[str]:
    return set(instance.standing.disputed if instance else ())


def _in_words(instance: Instance | None) -> str:
    """All that an operator must be told of if a reset changes it."""
    words = [_status(instance), *(f"{step} disputed" for step in sorted(_disputes(instance)))]
    if instance and instance.escalated and not instance.standing.disputed:
        words.append("escalated")
    if instance and instance.standing.at_risk_cents:
        words.append(f"{format_amount(instance.standing.at_risk_cents)} at risk")
    return ", ".join(words)
