"""The rules about a workflow's function, its children and its business keys."""

from collections.abc import Iterator
from itertools import combinations

from ...coordinator.steps.calls import CallKind
from ...coordinator.steps.moves import Phase
from ...coordinator.workflows.branches import Branches
from ...coordinator.workflows.children import ChildOperation
from ...coordinator.workflows.running import RESEND_AFTER, RunningWorkflow
from ...services.protocol.admission import ActionState
from .answer_order import OrderCheck
from .facts import Facts
from .model import Model
from .network import TriggerKind, step_of
from .places import with_place
from .reductions import NotReducible, Reduction
from .saga_model import Role, SagaModel


def of_move(
    model: Model, member: SagaModel, saga_state: int, bit: int, orders: OrderCheck | None
) -> Iterator[tuple[str, str]]:
    transition, trigger = member.transition(saga_state, bit), model.network.triggers[bit]
    if trigger.kind is TriggerKind.DEADLINE and trigger.number and not transition.changes_nothing:
        yield "earlier-timer", f"an earlier round's {trigger.type} is taken for this round's"
    # The state that the search goes on from may have had its answers in another order.
    after = transition.entries[-1].decision.instance if transition.resumes else None
    if orders and after and not after.failure:
        difference = orders.difference(member.workflow_after(saga_state, transition))
        if difference:
            yield "order-dependent", difference
    workflow = member.states[saga_state].workflow
    sent = list(model.network.members(transition.sent))
    for inquiry in (one for one in sent if one.kind is TriggerKind.INQUIRY and not one.is_for_saga):
        is_to_child = isinstance(member.operations[inquiry.operation], ChildOperation)
        if is_to_child and workflow and workflow.protocol.course.cannot_cancel:
            raise NotReducible([Reduction.CHILD_CONTRACT])  # The stand-in would not inquire.
    is_from_participant = trigger.kind is TriggerKind.REPLY and trigger.operation
    if workflow and workflow.protocol.course.phase is Phase.COMPLETED and is_from_participant:
        # A child that has returned repeats its result until it is released. The participant in its
        # place does not wait for that, so the search for a way to settle cannot see it.
        key = step_of(trigger.operation_id)
        is_result = trigger.type == member.operations[trigger.operation].succeeded.message_type
        kinds = {one.kind for one in sent}
        step = workflow.calls.by_step.get(key)
        is_child = step and step.call.kind is CallKind.CHILD and not step.is_committed
        if is_result and is_child and TriggerKind.RELEASE not in kinds:
            yield "cannot-settle", f"it is completed, but does not release its child {key}"


def of_state(facts: Facts, workflow: RunningWorkflow) -> Iterator[tuple[str, str]]:
    _check_assumptions_of_children(facts)
    if failure := facts.instance.failure:
        yield "function-parked", with_place(failure.error, failure.traceback)
    yield from _of_waits(workflow)
    steps, branches = workflow.calls.steps, Branches(workflow.calls)
    for key, progress in steps.items():
        call, action = progress.call, f"{facts.member.address}/{progress.label}"
        record = facts.record(action)
        if progress.passed_over and not record.has_failed:
            later = next((name for name in steps if branches.came_after(name, key)), None)
            if later:
                how = "can still take effect" if facts.is_undecided(action) else "has succeeded"
                yield "fallback-too-early", f"{later} is sent in place of {key}, which {how}"
        if call.kind is CallKind.CORRELATE and facts.instance.ended and record.stands:
            is_releasing = (
                key in workflow.calls.releasing and RESEND_AFTER in facts.instance.deadlines
            )
            if not is_releasing:
                status = facts.instance.standing.status
                detail = f"it is {status}, and keeps the key that it claimed as {key}"
                yield "key-not-released", detail
    is_final = workflow.protocol.course.cannot_cancel or workflow.protocol.course.is_terminating
    if not (is_final or facts.member.role is Role.COMMITTED_STAND_IN):
        for action, child in facts.children.items():
            if facts.is_kept(action):
                continue
            if child.workflow and (point := child.workflow.calls.point_of_no_return):
                detail = (
                    f"its child {step_of(action)} sends {point.key}, a point of no return, while "
                    "the parent can still cancel; start the child after the parent's own"
                )
                yield "irreversible-child", detail
            elif (
                child.workflow
                and child.workflow.protocol.kept.count
                and facts.record(action).stands
            ):
                detail = (
                    f"its child {step_of(action)} commits and then returns, while the parent can "
                    "still cancel; start the child after the parent's point of no return"
                )
                yield "irreversible-child", detail


def _of_waits(workflow: RunningWorkflow) -> Iterator[tuple[str, str]]:
    if workflow.protocol.course.intends_to_cancel:
        return
    branches, waits = Branches(workflow.calls), workflow.inbox.waits
    for one, other in combinations(waits, 2):
        shared = {*waits[one].call.message_types} & {*waits[other].call.message_types}
        if shared and not branches.are_apart(one, other):
            detail = (
                f"{one} and {other} both wait for {min(shared)}, and either may get the one that "
                "is meant for the other; let each branch claim a business key, or wait in turn"
            )
            yield "ambiguous-wait", detail


def _check_assumptions_of_children(facts: Facts) -> None:
    """A child's own check holds only if its parent sends nothing that the stand-in does not."""
    to_children = [t for t in facts.sent if not t.is_for_saga and facts.is_child(t.operation_id)]
    released = {one.operation_id for one in to_children if one.kind is TriggerKind.RELEASE}
    committed = {one.operation_id for one in to_children if one.is_committed}
    for trigger in to_children:
        action = trigger.operation_id
        has_succeeded = facts.record(action).action is ActionState.SUCCEEDED
        if (
            trigger.kind is TriggerKind.UNDO_INQUIRY
            or (trigger.kind is TriggerKind.UNDO and action in released | committed)
            # A release with data asks for an answer, as at a commit or a termination.
            or (trigger.kind is TriggerKind.RELEASE and (trigger.data != "{}" or not has_succeeded))
        ):
            raise NotReducible([Reduction.CHILD_CONTRACT])
