"""Whether new saga code can carry on what older code has left. Nothing here does I/O.

Each check raises `StateMismatch`, which names the saga, the step or field, and the remedy.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial

from pydantic import BaseModel

from ...shared.errors import SagalabError, describe
from ...shared.values import Json
from ...shared.wire.aliases import wire_name
from ...shared.wire.compare import difference
from ..core.decide import open_engine
from ..core.definition import Definition, Handler, MessageUpgrade
from ..core.engine import Engine
from ..core.field_match import match_fields
from ..core.instance import BUSINESS_KEY, Instance
from ..core.message_shapes import Shape, breaking_changes, shape_of
from ..core.operator_messages import OPERATOR_MESSAGES
from ..core.reading import Reading, read_as_oldest, read_message
from ..core.saga import Saga, StateMismatch
from ..core.state import FIELDS, SagaState
from ..steps.call_table import stored_calls
from ..steps.calls import COURSE
from ..workflows.function import RESULT
from ..workflows.results import read_result
from ..workflows.stored_messages import stored_messages
from .metadata import PlannedStep, RecordedCode, RecordedPlan

Steps = Mapping[str, PlannedStep]

_CHILD_REMEDY = "Give the child's class an @upgrade(..., result=True) for that result"


def planned_steps(definition: Definition, version: int) -> dict[str, PlannedStep]:
    """The plan that this code gives to sagas that were started under a version."""
    steps = definition.steps_under(version)
    return {
        name: PlannedStep(
            participant=step.operation.participant,
            command=step.operation.name,
            undo=step.operation.undo,
            harmless=step.harmless,
            succeeded=step.operation.succeeded.message_type,
            after=sorted(other.name for other in steps.values() if name in other.later),
            point_of_no_return=step.point_of_no_return,
        )
        for name, step in steps.items()
    }


def describe_code(definition: Definition) -> RecordedCode:
    """What a store that has known no other code would record about this code."""
    version = definition.version
    return RecordedCode(
        plans=[RecordedPlan(version=version, steps=planned_steps(definition, version))],
        messages={
            kind: shape_of(handler.model)
            for kind, handler in definition.handlers.items()
            if handler.model not in OPERATOR_MESSAGES
        },
        starters=[handler.message_type for handler in definition.starters],
        workflow=definition.type if definition.is_workflow else None,
        result=shape_of(definition.result.model) if definition.result else None,
        upgrades={
            kind: [upgrade.from_version for upgrade in handler.upgrades]
            for kind, handler in (definition.handlers | definition.internal).items()
            if handler.upgrades
        },
        aliases={
            operation.name: aliases
            for operation in definition.operations
            if (aliases := _inspected_aliases(operation.command))
        },
    )


def check_sagas(
    saga: type[Saga],
    recorded: RecordedCode,
    old_version: int,
    stored: Iterable[tuple[str, SagaState, Steps]],
) -> None:
    """`stored` has each saga's id, its state, and the plan that it started with.

    Archived sagas are checked too, since they still answer events.
    """
    definition, has_results = saga.definition, False
    plan_under = cache(partial(planned_steps, definition))
    for saga_id, state, plan in stored:
        if not (state.has_started and (instance := state.instance)):
            continue
        if instance.standing.status == BUSINESS_KEY:
            # Its state is the engine's own, but the messages that wait in it are the application's.
            key = restore(saga, saga_id, state)
            _check_stored_messages(key, saga_id, instance.version, recorded)
            continue
        if definition.plans:
            check_plan(definition, saga_id, state, plan, plan_under(instance.plan_version))
        check_state(saga, saga_id, state, recorded)
        has_results |= RESULT.prefix in state.parts
        if not instance.ended:
            check_handlers(definition, recorded, old_version, saga_id)
    if has_results:
        check_result_shape(definition, recorded, old_version)


def check_messages(definition: Definition, recorded: RecordedCode, old_version: int) -> None:
    """Messages that the old code could read may still be in the log, or on their way to it."""
    starters = [handler.message_type for handler in definition.starters]
    if set(recorded.starters).isdisjoint(starters):
        raise StateMismatch(
            f"{definition.type} was started by {recorded.starters[0]}, which may still be in the "
            f"log, and this code starts only with {' or '.join(starters)}. Keep the message's "
            f'type, with `class ...(Message, type="{recorded.starters[0]}")`'
        )
    for kind, old in recorded.messages.items():
        if (handler := definition.handlers.get(kind)) is None:
            continue
        if changes := _changes_without_upgrade(handler, old, old_version):
            raise StateMismatch(
                f"{definition.type} cannot read {kind} as version {old_version} had it, and one "
                f"may still be in the log or on its way: {'; '.join(changes)}. "
                f"{_upgrade_remedy(handler, old_version)}"
            )


def check_result_shape(definition: Definition, recorded: RecordedCode, old_version: int) -> None:
    """For where the old code has returned results, or still may."""
    if not (definition.result and recorded.result):
        return
    if changes := _changes_without_upgrade(definition.result, recorded.result, old_version):
        raise StateMismatch(
            f"{definition.type} cannot read what `run` returned in version {old_version}: "
            f"{'; '.join(changes)}. {_result_remedy(old_version)}"
        )


def check_handlers(
    definition: Definition, recorded: RecordedCode, old_version: int, saga_id: str
) -> None:
    """An open saga may be waiting for a message that the new code would reject."""
    gone = [kind for kind in recorded.messages if kind not in definition.handlers]
    if gone and old_version == definition.version:
        raise StateMismatch(
            f"{definition.type} {saga_id} is open, and this code no longer handles {gone[0]}. Keep "
            f"the handler, or give the class a version above {old_version} to have it rejected"
        )


def check_waiting_message(
    definition: Definition, saga_id: str, kind: str, data: Json, old_version: int
) -> None:
    """A message that is stored and has not been handled yet, such as an orphan."""
    handler = definition.handlers.get(kind)
    if handler and (problem := _unreadable(handler, data, strictly=handler.is_request)):
        raise StateMismatch(
            f"{definition.type} {saga_id} has a waiting message, {kind}, that this code "
            f"cannot read: {problem}. {_upgrade_remedy(handler, old_version)}"
        )


def restore(saga: type[Saga], saga_id: str, state: SagaState) -> Engine:
    """The saga as this code reads it."""
    definition, version = saga.definition, _instance(state).version
    if definition.is_workflow:
        _check_is_workflow(definition, saga_id, state)
    try:
        engine = open_engine(saga, saga_id, state)
        engine.view()
    except StateMismatch:
        raise
    except Exception as error:  # An upgrade is the user's code.
        raise StateMismatch(
            f"{definition.type} {saga_id} cannot be upgraded from version {version}: "
            f"{describe(error)}. Correct the @upgrade"
        ) from error
    return engine


def check_state(saga: type[Saga], saga_id: str, state: SagaState, recorded: RecordedCode) -> None:
    """Whether this code reads the saga without losing anything."""
    engine, instance = restore(saga, saga_id, state), _instance(state)
    definition, version = saga.definition, instance.version
    data = json.loads(saga._upgraded_state(state.parts[FIELDS], version))
    if loss := match_fields(engine.view(), data).loss:
        raise saga._mismatch(saga_id, version, loss)
    steps = {} if instance.ended else definition.steps_under(instance.plan_version)
    for sent in stored_calls(state.parts) if steps else ():
        # Later steps and compensations may read the results that are stored with the saga.
        if sent.result is not None:
            handler = definition.handlers[steps[sent.key].operation.succeeded.message_type]
            if problem := _unreadable(handler, sent.result, strictly=version < definition.version):
                raise StateMismatch(
                    f"{definition.type} {saga_id} has a result of step {sent.key!r} that this code "
                    f"cannot read: {problem}. {_upgrade_remedy(handler, version)}"
                )
    _check_stored_messages(engine, saga_id, version, recorded)
    course, returned = COURSE.get(state.parts), RESULT.get(state.parts)
    if returned and definition.result and not (course and course.intends_to_cancel):
        _check_result(definition, saga_id, returned, version)


def check_plan(
    definition: Definition, saga_id: str, state: SagaState, old: Steps, new: Steps
) -> None:
    """An open saga keeps its whole plan. A settled one needs the steps that it sent.

    A late reply can dispute a settled saga, and an operator's ruling can then make it undo them.
    """
    instance = _instance(state)
    if instance.ended and not instance.escalated:
        check_sent_steps(definition, saga_id, state, old, new)
    elif problem := next(plan_changes(old, new, instance.plan_version, definition.version), None):
        raise StateMismatch(
            f"{definition.type} {saga_id} is open and must keep the plan that it started with, "
            f"but {problem}"
        )


def plan_changes(old: Steps, new: Steps, version: int, code_version: int) -> Iterator[str]:
    """Each difference between two plans for the sagas of a version, with its remedy."""
    next_version = version_for_change(version, code_version)
    for name in old:
        if name not in new:
            yield step_is_gone(name, next_version)
    for name in new:
        if name not in old:
            yield f"this code adds the step {name!r}. {since_remedy(next_version)}"
    for name, was in old.items():
        if now := new.get(name):
            change = _operation_change(was, now)
            if not change and was.after != now.after:
                change = "what it comes after"
            if not change and was.point_of_no_return != now.point_of_no_return:
                change = "point_of_no_return"
            if change:
                yield _changed(name, change, next_version)


def _inspected_aliases(command: type[BaseModel]) -> dict[str, str]:
    """The audit compares these fields with a ledger's, and has only the commands' data."""
    fields = [field for field in ("amount_cents", "quantity") if field in command.model_fields]
    return {field: key for field in fields if (key := wire_name(command, field)) != field}


def _instance(state: SagaState) -> Instance:
    assert state.instance and state.has_started, "a pruned saga has nothing to check"
    return state.instance


def _check_stored_messages(
    engine: Engine, saga_id: str, version: int, recorded: RecordedCode
) -> None:
    """A workflow keeps its answers as they came, so they need their upgrades while it runs."""
    definition = engine.view().definition
    for kind, data in stored_messages(engine):
        if (handler := definition.handler_for(kind)) is None:
            continue
        # A participant may have added one field and left out another, which was only a warning
        # when its reply came. So that counts as a loss only where an upgrade used to mend it.
        had = recorded.upgrades.get(kind, ())
        has_lost_upgrade = {*had} - {upgrade.from_version for upgrade in handler.upgrades}
        is_childs = kind in definition.internal
        strictly = bool(handler.is_request or is_childs or has_lost_upgrade)
        if problem := _unreadable(handler, data, strictly=strictly):
            remedy = _CHILD_REMEDY if is_childs else _upgrade_remedy(handler, version)
            raise StateMismatch(
                f"{definition.type} {saga_id} has a stored message, {kind}, that this code "
                f"cannot read: {problem}. {remedy}"
            )


def _check_result(definition: Definition, saga_id: str, returned: Json, version: int) -> None:
    """`version` is that of the code which last stored the saga, and could read its result."""
    assert definition.result
    try:
        reading = read_result(definition, saga_id, returned)
    except SagalabError as error:
        raise StateMismatch(
            f"{error}. {_result_remedy(version)}. Or prune the settled sagas first, with "
            "`sagalab archive prune`"
        ) from error
    # Readers tell a result's version from its fields. Here it is known, so a wrong guess shows.
    due = tuple(one for one in definition.result.upgrades if one.from_version >= version)
    if len(reading.earlier) < len(due) and _is_changed_by(due, returned, reading):
        raise StateMismatch(
            f"{definition.type} {saga_id} has a result of version {version} that also fits a later "
            f"version, so {due[0].method} would not be applied to it. Give the field whose meaning "
            "has changed a new name"
        )


def _is_changed_by(upgrades: Sequence[MessageUpgrade], data: Json, reading: Reading) -> bool:
    try:
        upgraded = read_as_oldest(upgrades, type(reading.event), data)
    except (ValueError, SagalabError):
        return False  # It is not of the old type after all.
    return difference(upgraded.event, reading.event) is not None


def _changes_without_upgrade(handler: Handler, old: Shape, old_version: int) -> list[str]:
    """Why the handler cannot read data of the old shape, unless one of its upgrades can."""
    is_upgraded = any(
        upgrade.from_version >= old_version
        and not any(breaking_changes(old, shape_of(upgrade.was)))
        for upgrade in handler.upgrades
    )
    return [] if is_upgraded else list(breaking_changes(old, shape_of(handler.model)))


def _check_is_workflow(definition: Definition, saga_id: str, state: SagaState) -> None:
    """A `StepSaga`'s steps would load, but no function has made those calls."""
    if any(sent.call.is_declared for sent in stored_calls(state.parts)):
        raise StateMismatch(
            f"{definition.type} {saga_id} was run by a StepSaga, and a workflow cannot carry it "
            "on. Give the workflow a type of its own, or let such sagas settle and prune them, "
            "with `sagalab archive prune`"
        )


def check_sent_steps(
    definition: Definition, saga_id: str, state: SagaState, old: Steps, new: Steps
) -> None:
    instance = _instance(state)
    next_version = version_for_change(instance.plan_version, definition.version)
    for name in sent_steps(state) if old else ():
        if name not in old:
            continue
        if name not in new:
            problem = step_is_gone(name, next_version)
        elif change := _operation_change(old[name], new[name]):
            problem = _changed(name, change, next_version)
        else:
            continue
        if instance.ended:
            problem += ". Or prune the settled sagas first, with `sagalab archive prune`"
        raise StateMismatch(
            f"{definition.type} {saga_id} has sent the step {name!r} and may have to undo it, "
            f"but {problem}"
        )


def sent_steps(state: SagaState) -> list[str]:
    return [sent.key for sent in stored_calls(state.parts)]


def _operation_change(was: PlannedStep, now: PlannedStep) -> str | None:
    if (was.participant, was.command) != (now.participant, now.command):
        return f"its operation, which was {was.command} of {was.participant}"
    if was.undo not in (None, now.undo):
        return f"its undo, which was {was.undo}"
    if was.succeeded not in (None, now.succeeded):
        return f"the type of its success, which was {was.succeeded}"
    return "harmless" if was.harmless != now.harmless else None


def version_for_change(version: int, code_version: int) -> int:
    """The version in which a change to the steps should take effect."""
    return max(version + 1, code_version)


def step_is_gone(name: str, version: int) -> str:
    return (
        f"this code has no step {name!r}. If its method was renamed, declare it with "
        f'@step(..., name="{name}"). To remove it, keep it with @step(..., removed_in={version}) '
        f"and give the class version={version}"
    )


def since_remedy(version: int) -> str:
    return f"Declare it with @step(..., since={version}) and give the class version={version}"


def _changed(name: str, change: str, version: int) -> str:
    return (
        f"this code changes the step {name!r}: {change}. Keep the old step with "
        f"@step(..., removed_in={version}), add one of another name with since={version}, "
        f"and give the class version={version}"
    )


def _unreadable(handler: Handler, data: Json, *, strictly: bool) -> str | None:
    try:
        loss = read_message(handler, data).match.loss
    except (ValueError, SagalabError) as error:
        return describe(error)
    return loss if strictly else None


def _result_remedy(version: int) -> str:
    return (
        f"Give the class a version above {version}, keep the old type under another name, and "
        f"declare @upgrade(from_version={version}, result=True, was=TheOldType)"
    )


def _upgrade_remedy(handler: Handler, version: int) -> str:
    message = "THE_OPERATION.its_reply" if handler.is_reply else handler.model.__name__
    return (
        f"Give the class a version above {version}, keep the old model under another name, and "
        f"declare @upgrade(from_version={version}, message={message}, was=TheOldModel)"
    )
