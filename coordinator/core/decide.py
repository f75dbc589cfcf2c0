"""The decision core. From a saga and a record, it makes the next saga and the commands to send.

It does no I/O. The coordinator, `drill`, the test fixture and the explorer all run this code.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...shared.values import check_id
from ...shared.wire.data import start_fingerprint
from ...shared.wire.envelope import Envelope
from ...shared.wire.labels import read_labels, write_labels
from ...shared.wire.messages import OPERATION_REJECTED, asks_for_start
from ..migrations.start_fingerprints import same_start
from . import money, scheduled_runs
from .context import Command, Context
from .definition import Definition, Handler
from .engine import Engine
from .fields import Fields
from .instance import Instance, Standing, Verdict
from .operator_messages import SKIPPED_RECORD, Resolve
from .reading import Reading, read_message
from .saga import Saga
from .schedule_saga import schedule_saga_of
from .state import FIELDS, LABELS, TIMERS, Arming, Changes, SagaState


class Decision(NamedTuple):
    verdict: Verdict
    instance: Instance | None
    note: str = ""
    commands: Sequence[Command] = ()
    facts: Mapping[str, str] = {}
    changes: Mapping[str, str | None] = {}
    # Each deadline that it arms, and None for each that it disarms.
    deadlines: Mapping[str, Arming | None] = {}


def associate(definition: Definition, message: Envelope) -> str:
    """The id of the saga that a message is for."""
    handler = definition.handlers.get(message.type)
    if handler is None or handler.by is None:
        return message.subject
    return check_id(str(getattr(read_message(handler, message.data).event, handler.by)))


def decide(
    saga: type[Saga],
    saga_id: str,
    state: SagaState,
    message: Envelope,
    time_us: int,
    started_under: int | None = None,
) -> Decision:
    """Handle one message, and move `state` on.

    Whatever a handler raises passes through, and `state` is then as it was. `started_under` is the
    version for a saga or a round that this message begins, if that is not the code's.
    """
    before, start = state.instance, scheduled_runs.start_in(message)
    if start and before and before.scheduled_by == start:
        decision = Decision(Verdict.DUPLICATE, before)
    else:
        saga = class_for(saga, saga_id)
        decision = _decide(saga, saga_id, state, message, time_us, started_under)
    if start or (before and before.scheduled_by):
        decision = _tell_schedule(saga_id, start, before, decision, time_us)
    state.apply(decision.instance, decision.changes)
    return decision


def class_for(saga: type[Saga], saga_id: str) -> type[Saga]:
    """A type's log also has the small sagas of its schedules and its business keys."""
    if saga_id.startswith(scheduled_runs.SCHEDULE_PREFIX):
        return schedule_saga_of(saga.definition.type, saga.definition.version)
    return saga._class_for(saga_id)


def skip(definition: Definition, state: SagaState, message: Envelope) -> Decision:
    """Pass a record without its handler. The saga has missed something, so it is escalated."""
    unstarted = Instance(version=definition.version, standing=Standing(status="unstarted"))
    after, changes = replace(state.instance or unstarted, skipped=True), Changes()
    after.scheduled_by = after.scheduled_by or scheduled_runs.start_in(message)
    # A deadline that stayed armed would fire again, and fail again.
    fired = {message.type: None} if _is_armed(state, message) else {}
    deadlines = _set_deadlines(definition, state, after, fired, changes)
    state.apply(after, changes)
    note = "an operator skipped it"
    return Decision(Verdict.SKIPPED, after, note, changes=changes, deadlines=deadlines)


def open_engine(saga: type[Saga], saga_id: str, state: SagaState) -> Engine:
    """A new engine for a saga that has started. Raises `StateMismatch` if the code does not fit."""
    saga, instance = class_for(saga, saga_id), state.instance
    assert instance and state.has_started, "it has not started, or it is pruned"
    fields = Fields(saga, saga_id, state.parts[FIELDS], instance.version)
    return saga._engine(fields, state, instance.plan_version)


def _decide(
    saga: type[Saga],
    saga_id: str,
    state: SagaState,
    message: Envelope,
    time_us: int,
    started_under: int | None,
) -> Decision:
    definition, before = saga.definition, state.instance
    handler = definition.handler_for(message.type)
    if before and _acknowledges_skip(message):
        return _acknowledge_skip(state, before, Resolve.model_validate(message.data))
    ctx = Context(definition, saga_id, message, time_us, state, started_under or definition.version)
    if message.arming is not None:
        return _handle_deadline(saga, state, ctx)
    if message.type == OPERATION_REJECTED and state.has_started:
        engine = _take_engine(saga, saga_id, state)
        if verdict := engine.on_rejected(ctx):
            return _conclude(definition, state, engine, ctx, verdict)
        state.engine = engine
    if handler is None:
        return _reject_unhandled(saga, state, ctx)
    if not state.has_started and (replies := saga._stateless_replies(message, before)):
        return _fence(definition, before, replies)
    reading = read_message(handler, message.data)
    event, loss = reading.event, reading.match.loss
    if loss and handler.is_request:
        return Decision(Verdict.REJECTED, before, loss)
    if refusal := _refuse(saga, saga_id, state, handler, reading):
        return refusal
    if reading.earlier:
        ctx.message = message.model_copy(update={"data": reading.data})
    start = (
        {message.type: start_fingerprint(event)} if handler.starts and not handler.repeats else {}
    )
    if state.has_started:
        engine = _take_engine(saga, saga_id, state)
    elif handler.starts:
        if message.labels:
            try:
                labels = write_labels(read_labels(message.labels))
            except ValueError as error:
                return Decision(Verdict.REJECTED, before, f"its labels cannot be used: {error}")
            ctx.message = ctx.message.model_copy(update={"labels": labels})
        fields = Fields.of_new(saga.create(event), saga_id)
        engine = saga._engine(fields, state, ctx._version)
    else:
        return Decision(Verdict.ORPHAN, before, "its saga has not started")

    verdict = engine.handle(handler, event, ctx)
    if loss:
        # A reply or an event reports a fact, so it cannot be rejected for having a new field.
        ctx.note = "; ".join(filter(None, [ctx.note, f"warning: {loss}"]))
    return _conclude(definition, state, engine, ctx, verdict, start)


def _tell_schedule(
    saga_id: str, start: str | None, before: Instance | None, decision: Decision, time_us: int
) -> Decision:
    if (after := decision.instance) and before:
        after.scheduled_by = before.scheduled_by
    if start:
        told = scheduled_runs.answer_start(start, saga_id, after, decision.verdict, decision.note)
    elif after and before and after.ended and not before.ended:
        told = scheduled_runs.report(saga_id, after, ended_s=time_us // 1_000_000)
    else:
        return decision
    return decision._replace(commands=[*decision.commands, told])


def _take_engine(saga: type[Saga], saga_id: str, state: SagaState) -> Engine:
    """An engine that fails is left half changed, so the state gets it back only at the end."""
    engine, state.engine = state.engine, None
    return engine or open_engine(saga, saga_id, state)


def _is_armed(state: SagaState, message: Envelope) -> bool:
    arming = state.arming_of(message.type)
    return arming is not None and arming.number == message.arming


def _handle_deadline(saga: type[Saga], state: SagaState, ctx: Context) -> Decision:
    name = ctx.message.type
    if not (state.has_started and _is_armed(state, ctx.message)):
        return Decision(Verdict.REJECTED, state.instance, "the deadline is no longer armed")
    engine = _take_engine(saga, ctx.saga_id, state)
    ctx.deadlines[name] = None
    if declared := saga.definition.deadlines.get(name):
        verdict = engine.handle(declared, ctx)
    else:
        verdict = engine.on_keyed_deadline(name, ctx)
    return _conclude(saga.definition, state, engine, ctx, verdict)


def _reject_unhandled(saga: type[Saga], state: SagaState, ctx: Context) -> Decision:
    message, before = ctx.message, state.instance
    is_known_start = asks_for_start(message.operationid) and message.data.get("succeeded") is True
    if is_known_start and before and before.starts:  # Its participant has pruned the result.
        return Decision(Verdict.DUPLICATE, before)
    ctx.note = f"{saga.definition.type} has no handler for {message.type}"
    if message.type == OPERATION_REJECTED or asks_for_start(message.operationid):
        ctx.note = f"{message.source} did not run the command: {message.data.get('reason')}"
    if not (before and before.at_stake_cents) or before.ended:
        return Decision(Verdict.REJECTED, before, ctx.note)
    # A reply still shows what became of a plain saga's money.
    engine = _take_engine(saga, ctx.saga_id, state)
    return _conclude(saga.definition, state, engine, ctx, Verdict.REJECTED)


def _fence(definition: Definition, before: Instance | None, replies: list[Command]) -> Decision:
    if before and before.ended:
        return Decision(Verdict.DUPLICATE, before, commands=replies)
    fenced = Instance(version=definition.version, standing=Standing(status="cancelled"), ended=True)
    return Decision(Verdict.APPLIED, fenced, "its parent gave up before it started", replies)


def _refuse(
    saga: type[Saga], saga_id: str, state: SagaState, handler: Handler, reading: Reading
) -> Decision | None:
    """The decision on a repeated start, or on a message for a saga that has ended."""
    if (before := state.instance) is None:
        return None
    if first := before.starts.get(handler.message_type):
        return _answer_repeated_start(saga, saga_id, state, first, reading)
    if before.ended and not (state.has_started and handler.after_end):
        return Decision(Verdict.REJECTED, before, f"the saga has ended as {before.standing.status}")
    return None


def _answer_repeated_start(
    saga: type[Saga], saga_id: str, state: SagaState, first: str, reading: Reading
) -> Decision:
    """`first` is the fingerprint of the start as the code of that time read it."""
    before = state.instance
    matches = [same_start(first, form) for form in (reading.event, *reading.earlier)]
    if not any(matches) and before and state.has_started:
        # The sender may have been upgraded too, and now writes the same start in its new shape.
        stored = saga.restore(saga_id, state.parts[FIELDS], before.version)._starting_message()
        if isinstance(stored, type(reading.event)):
            matches = [start_fingerprint(stored) == start_fingerprint(reading.event)]
    if any(matches):
        return Decision(Verdict.DUPLICATE, before)
    if None in matches:
        note = "this id was already started, and it cannot be told whether with the same data"
        return Decision(Verdict.REJECTED, before, note)
    return Decision(Verdict.REJECTED, before, "this id was already started with other data")


def _acknowledges_skip(message: Envelope) -> bool:
    return message.type == Resolve.message_type and message.data.get("step") == SKIPPED_RECORD


def _acknowledge_skip(state: SagaState, before: Instance, resolution: Resolve) -> Decision:
    if not before.skipped:
        return Decision(Verdict.DUPLICATE, before, "no skipped record is waiting for an operator")
    after = replace(before, skipped=False)
    if not (state.has_started or before.ended):
        # Its start never ran, so nothing was sent and nothing is left to undo.
        after = replace(after, ended=True, standing=Standing(status="cancelled"))
    return Decision(Verdict.APPLIED, after, resolution.evidence, facts={"skip": "acknowledged"})


def _conclude(
    definition: Definition,
    state: SagaState,
    engine: Engine,
    ctx: Context,
    verdict: Verdict | None,
    start: Mapping[str, str] = {},
) -> Decision:
    standing, written, failure, at_stake_cents, new_round, has_kept = engine.conclude(ctx)
    changes = {name: text for name, text in written.items() if state.differs(name, text)}
    if ctx.message.labels and not state.has_started:
        changes[LABELS] = ctx.message.labels
    version = definition.version
    before = state.instance or Instance(version=version, standing=standing)
    started_under = before.plan_version if state.has_started and not new_round else ctx._version
    ending = ctx.ending
    if ending is None and before.ended and not ctx.reopened:
        ending = before.standing.status
    if ending is None:
        standing = money.with_money(standing, at_stake_cents)
    elif ending != standing.status:
        standing = standing.model_copy(update={"status": ending})
    after = Instance(
        version=version,
        started_under=started_under if started_under != version else None,
        round=new_round or before.round,
        has_kept=has_kept,
        standing=standing,
        ended=ending is not None,
        deadlines=before.deadlines,
        armings=before.armings,
        starts={**before.starts, **start} if start else before.starts,
        skipped=before.skipped and ctx.ending is None,
        marks=before.marks,
        failure=failure,
        at_stake_cents=at_stake_cents,
    )
    deadlines = _set_deadlines(definition, state, after, ctx.deadlines, changes, ctx.untils)
    verdict = verdict if isinstance(verdict, Verdict) else Verdict(verdict or Verdict.APPLIED)
    state.engine = engine
    return Decision(verdict, after, ctx.note, ctx.commands, ctx.facts, changes, deadlines)


def _set_deadlines(
    definition: Definition,
    state: SagaState,
    after: Instance,
    wanted: Mapping[str, float | None],
    changes: Changes,
    untils: Container[str] = (),
) -> dict[str, Arming | None]:
    """Write them to `after` and `changes`. Returns those that change."""
    done: dict[str, Arming | None] = {}
    if wanted:
        after.deadlines, after.armings = dict(after.deadlines), dict(after.armings)
    for name, times in wanted.items():
        earlier = state.arming_of(name)
        if times is None and earlier is None:
            continue
        if definition.key_of(name) and name not in after.deadlines:
            # A key is used once in a round, so its armings need not be counted after it is gone.
            number = max(after.round, earlier.number + 1 if earlier else 1)
            done[name] = None if times is None else Arming(times, number, name in untils)
            TIMERS.put(changes, name, done[name])
        elif times is None:
            done[name] = None
            del after.deadlines[name]
        else:
            after.deadlines[name], after.armings[name] = times, after.armings.get(name, 0) + 1
            done[name] = Arming(times, after.armings[name])
    return done
