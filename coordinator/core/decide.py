"""The decision core. From a saga and a record, it returns the next saga and the commands to send.

It does no I/O. The coordinator, `drill`, the test fixture and the explorer all run this code.
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from ...shared.values import check_id
from ...shared.wire.data import start_fingerprint
from ...shared.wire.envelope import Envelope
from ...shared.wire.messages import OPERATION_REJECTED, asks_for_start
from ..migrations.start_fingerprints import same_start
from . import money
from .context import Command, Context
from .definition import Definition, Handler
from .instance import Instance, Stake, Standing, Verdict
from .operator_messages import SKIPPED_RECORD, Resolve
from .reading import Reading, read_message
from .saga import Saga


class Decision(NamedTuple):
    verdict: Verdict
    instance: Instance | None
    note: str = ""
    commands: Sequence[Command] = ()
    armed: Set[str] = frozenset()
    facts: Mapping[str, str] = {}


def associate(definition: Definition, message: Envelope) -> str:
    """The id of the saga that a message is for."""
    handler = definition.handlers.get(message.type)
    if handler is None or handler.by is None:
        return message.subject
    return check_id(str(getattr(read_message(handler, message.data).event, handler.by)))


def decide(
    saga: type[Saga],
    saga_id: str,
    before: Instance | None,
    message: Envelope,
    time_us: int,
    started_under: int | None = None,
) -> Decision:
    """Handle one message. Whatever a handler raises passes through, and `before` is untouched.

    `started_under` is for a start that runs again after a reset.
    """
    saga = saga._class_for(saga_id)
    handler = saga.definition.handler_for(message.type)
    if before and _acknowledges_skip(message):
        return _acknowledge_skip(before, Resolve.model_validate(message.data))
    if message.arming is not None:
        return _handle_deadline(saga, saga_id, before, message, time_us)
    if message.type == OPERATION_REJECTED and (
        decision := _handle_rejected_fence(saga, saga_id, before, message, time_us)
    ):
        return decision
    if handler is None:
        after = _with_evidence(saga, saga_id, before, message)
        return Decision(Verdict.REJECTED, after, _why_unhandled(saga.definition, message))
    if (before is None or before.state is None) and (
        replies := saga._fence_unstarted(message, before)
    ):
        return _fence(saga.definition, before, replies)
    reading = read_message(handler, message.data)
    event, loss = reading.event, reading.match.loss
    if loss and handler.is_request:
        return Decision(Verdict.REJECTED, before, loss)
    if before and (refusal := _refuse(saga, saga_id, before, handler, reading)):
        return refusal
    if reading.earlier:
        message = message.model_copy(update={"data": reading.data})
    if before and before.state is not None:
        state = saga._from_instance(saga_id, before)
    elif handler.starts:
        state = saga.create(event)
        if started_under:
            unstarted = Instance(version=started_under, standing=Standing(status="unstarted"))
            before = replace(before or unstarted, started_under=started_under)
        if before and before.started_under:
            state._resume(saga_id, before)  # A replay runs the start under its original version.
    else:
        return Decision(Verdict.ORPHAN, before, "its saga has not started")

    context = _context(saga, saga_id, before, message, time_us)
    verdict = getattr(state, handler.method)(event, context)
    if loss:
        # A reply or an event reports a fact, so it cannot be rejected for having a new field.
        context.note = "; ".join(filter(None, [context.note, f"warning: {loss}"]))
    starts = before.starts if before else {}
    if handler.starts and not handler.repeats:
        starts = {**starts, message.type: start_fingerprint(event)}
    return _conclude(state, before, context, verdict, starts)


def _with_evidence(
    saga: type[Saga], saga_id: str, before: Instance | None, message: Envelope
) -> Instance | None:
    """A reply that the saga has no handler for still shows what became of the money."""
    if not (before and before.stakes) or before.ended:
        return before
    stakes = money.stakes_after(saga.definition, before.stakes, message, ())
    if stakes == before.stakes:
        return before
    standing = money.with_money(saga._from_instance(saga_id, before).standing(), stakes)
    return replace(before, stakes=stakes, standing=standing)


def _fence(definition: Definition, before: Instance | None, replies: list[Command]) -> Decision:
    if before and before.ended:
        return Decision(Verdict.DUPLICATE, before, commands=replies)
    fenced = Instance(version=definition.version, standing=Standing(status="cancelled"), ended=True)
    return Decision(Verdict.APPLIED, fenced, "its parent gave up before it started", replies)


def _context(
    saga: type[Saga], saga_id: str, before: Instance | None, message: Envelope, time_us: int
) -> Context:
    deadlines = dict(before.deadlines) if before else {}
    context = Context(saga.definition, saga_id, message, time_us, deadlines)
    context.failure = before.failure if before else None
    return context


def skip(definition: Definition, before: Instance | None, message: Envelope) -> Decision:
    """Pass a record without its handler. The saga has missed something, so it is escalated."""
    saga = before or Instance(version=definition.version, standing=Standing(status="unstarted"))
    deadlines = dict(saga.deadlines)
    if _is_armed(saga, message):
        del deadlines[message.type]  # Otherwise it would fire again, and fail again.
    after = replace(saga, skipped=True, deadlines=deadlines)
    return Decision(Verdict.SKIPPED, after, "an operator skipped it")


def _is_armed(instance: Instance, message: Envelope) -> bool:
    return message.type in instance.deadlines and instance.armings[message.type] == message.arming


def _handle_deadline(
    saga: type[Saga], saga_id: str, before: Instance | None, message: Envelope, time_us: int
) -> Decision:
    if before is None or before.state is None or not _is_armed(before, message):
        return Decision(Verdict.REJECTED, before, "the deadline is no longer armed")
    state = saga._from_instance(saga_id, before)
    context = _context(saga, saga_id, before, message, time_us)
    del context.deadlines[message.type]
    if declaration := saga.definition.deadlines.get(message.type):
        verdict = getattr(state, declaration.method)(context)
    else:
        verdict = state._on_keyed_deadline(message.type, context)
    return _conclude(state, before, context, verdict, before.starts)


def _handle_rejected_fence(
    saga: type[Saga], saga_id: str, before: Instance | None, message: Envelope, time_us: int
) -> Decision | None:
    """The hook is not a declared handler, so a saga can still declare one for other rejections."""
    if before is None or before.state is None:
        return None
    state = saga._from_instance(saga_id, before)
    context = _context(saga, saga_id, before, message, time_us)
    verdict = state._on_fence_unsupported(context)
    return _conclude(state, before, context, verdict, before.starts) if verdict else None


def _refuse(
    saga: type[Saga], saga_id: str, before: Instance, handler: Handler, reading: Reading
) -> Decision | None:
    """The decision on a repeated start, or on a message for a saga that has ended."""
    if first := before.starts.get(handler.message_type):
        return _answer_repeated_start(saga, saga_id, before, first, reading)
    if before.ended and (before.state is None or not handler.after_end):
        return Decision(Verdict.REJECTED, before, f"the saga has ended as {before.standing.status}")
    return None


def _answer_repeated_start(
    saga: type[Saga], saga_id: str, before: Instance, first: str, reading: Reading
) -> Decision:
    """`first` is the fingerprint of the start as the code of that time read it."""
    matches = [same_start(first, form) for form in (reading.event, *reading.earlier)]
    if not any(matches) and before.state is not None:
        # The sender may have been upgraded too, and now writes the same start in its new shape.
        stored = saga._from_instance(saga_id, before)._starting_message()
        if isinstance(stored, type(reading.event)):
            matches = [start_fingerprint(stored) == start_fingerprint(reading.event)]
    if any(matches):
        return Decision(Verdict.DUPLICATE, before)
    if None in matches:
        note = "this id was already started, and it cannot be told whether with the same data"
        return Decision(Verdict.REJECTED, before, note)
    return Decision(Verdict.REJECTED, before, "this id was already started with other data")


def _why_unhandled(definition: Definition, message: Envelope) -> str:
    if message.type == OPERATION_REJECTED or asks_for_start(message.operationid):
        return f"{message.source} did not run the command: {message.data.get('reason')}"
    return f"{definition.type} has no handler for {message.type}"


def _acknowledges_skip(message: Envelope) -> bool:
    return message.type == Resolve.message_type and message.data.get("step") == SKIPPED_RECORD


def _acknowledge_skip(before: Instance, resolution: Resolve) -> Decision:
    if not before.skipped:
        return Decision(Verdict.DUPLICATE, before, "no skipped record is waiting for an operator")
    after = replace(before, skipped=False)
    if before.state is None and not before.ended:
        # Its start never ran, so nothing was sent and nothing is left to undo.
        after = replace(after, ended=True, standing=Standing(status="cancelled"))
    return Decision(Verdict.APPLIED, after, resolution.evidence, facts={"skip": "acknowledged"})


def _stakes(
    definition: Definition, before: Instance | None, context: Context
) -> dict[str, Stake] | None:
    """None if they are not counted, or if the count has missed the saga's earlier records."""
    stakes = before.stakes if before and before.state is not None else {}
    if stakes is None or not money.is_counted(definition):
        return None
    return money.stakes_after(definition, stakes, context.message, context.commands)


def _conclude(
    state: Saga,
    before: Instance | None,
    context: Context,
    verdict: Verdict | None,
    starts: dict[str, str],
) -> Decision:
    standing = state.standing()
    ending = context.ending
    if ending is None and before and before.ended and not context.reopened:
        ending = before.standing.status
    if ending is not None and ending != standing.status:
        standing = standing.model_copy(update={"status": ending})
    stakes = _stakes(state.definition, before, context)
    if ending is None and money.is_counted(state.definition):
        if stakes is not None:
            standing = money.with_money(standing, stakes)
        elif not money.has_own_figure(standing):
            context.note = "; ".join(filter(None, [context.note, money.UNCOUNTED]))
    armings = dict(before.armings) if before else {}
    for name in sorted(context.armed):  # A set's order differs from process to process.
        armings[name] = armings.get(name, 0) + 1
    for name in armings.keys() - context.deadlines.keys() - state.definition.deadlines.keys():
        if state.definition.key_of(name):  # Each key is used once, so these must not pile up.
            del armings[name]
    version = state.definition.version
    has_started = before and (before.state is not None or before.started_under)
    started_under = before.plan_version if before and has_started else version
    after = Instance(
        state=state.stored(),
        in_memory=state._in_memory(),
        failure=context.failure,
        stakes=stakes,
        version=version,
        started_under=started_under if started_under != version else None,
        standing=standing,
        ended=ending is not None,
        deadlines=context.deadlines,
        armings=armings,
        starts=starts,
        skipped=bool(before and before.skipped and context.ending is None),
        marks=before.marks if before else {},
    )
    return Decision(
        verdict if isinstance(verdict, Verdict) else Verdict(verdict or Verdict.APPLIED),
        after,
        context.note,
        context.commands,
        context.armed,
        context.facts,
    )
