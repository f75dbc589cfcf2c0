"""The decision core. From a saga and a record, it returns the next saga and the commands to send.

It does no I/O. The coordinator, `drill`, the test fixture and the explorer all run this code.
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from pydantic import BaseModel

from ...shared.values import check_id
from ...shared.wire.data import start_fingerprint
from ...shared.wire.envelope import Envelope
from ...shared.wire.messages import OPERATION_REJECTED, asks_for_start
from .context import Command, Context
from .definition import Definition, Handler
from .instance import Instance, Standing, Verdict
from .operator_messages import SKIPPED_RECORD, Resolve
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
    return check_id(str(getattr(handler.model.model_validate(message.data), handler.by)))


def decide(
    saga: type[Saga], saga_id: str, before: Instance | None, message: Envelope, time_us: int
) -> Decision:
    """Handle one message. Whatever a handler raises passes through, and `before` is untouched."""
    handler = saga.definition.handlers.get(message.type)
    if before and _acknowledges_skip(message):
        return _acknowledge_skip(before, Resolve.model_validate(message.data))
    if message.arming is not None:
        return _handle_deadline(saga, saga_id, before, message, time_us)
    if message.type == OPERATION_REJECTED and (
        decision := _handle_rejected_fence(saga, saga_id, before, message, time_us)
    ):
        return decision
    if handler is None:
        return Decision(Verdict.REJECTED, before, _why_unhandled(saga.definition, message))
    event = handler.model.model_validate(message.data)
    if before and (refusal := _refuse(before, handler, event)):
        return refusal
    if before and before.state is not None:
        state = saga.restore(saga_id, before.state, before.version)
    elif handler.starts:
        state = saga.create(event)
    else:
        return Decision(Verdict.ORPHAN, before, "its saga has not started")

    deadlines = dict(before.deadlines) if before else {}
    context = Context(saga.definition, saga_id, message, time_us, deadlines)
    verdict = getattr(state, handler.method)(event, context)
    starts = before.starts if before else {}
    if handler.starts and not handler.repeats:
        starts = {**starts, message.type: start_fingerprint(event)}
    return _conclude(state, before, context, verdict, starts)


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
    state = saga.restore(saga_id, before.state, before.version)
    deadlines = {name: times for name, times in before.deadlines.items() if name != message.type}
    context = Context(saga.definition, saga_id, message, time_us, deadlines)
    if declaration := saga.definition.deadlines.get(message.type):
        verdict = getattr(state, declaration.method)(context)
    else:
        verdict = context.reject("this version of the saga has no such deadline")
    return _conclude(state, before, context, verdict, before.starts)


def _handle_rejected_fence(
    saga: type[Saga], saga_id: str, before: Instance | None, message: Envelope, time_us: int
) -> Decision | None:
    """The hook is not a declared handler, so a saga can still declare one for other rejections."""
    if before is None or before.state is None:
        return None
    state = saga.restore(saga_id, before.state, before.version)
    context = Context(saga.definition, saga_id, message, time_us, dict(before.deadlines))
    verdict = state._on_fence_unsupported(context)
    return _conclude(state, before, context, verdict, before.starts) if verdict else None


def _refuse(before: Instance, handler: Handler, event: BaseModel) -> Decision | None:
    """The decision on a repeated start, or on a message for a saga that has ended."""
    if first := before.starts.get(handler.message_type):
        if first == start_fingerprint(event):
            return Decision(Verdict.DUPLICATE, before)
        return Decision(Verdict.REJECTED, before, "this id was already started with other data")
    if before.ended and (before.state is None or not handler.after_end):
        return Decision(Verdict.REJECTED, before, f"the saga has ended as {before.standing.status}")
    return None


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
    armings = dict(before.armings) if before else {}
    for name in sorted(context.armed):  # A set's order differs from process to process.
        armings[name] = armings.get(name, 0) + 1
    after = Instance(
        state=state.stored(),
        version=state.definition.version,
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
