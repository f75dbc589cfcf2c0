"""What is really so about one saga in one state, in the terms that the rules use."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from ...coordinator.core.instance import Instance
from ...coordinator.core.state import FIELDS, SagaState
from ...coordinator.steps.calls import COMMIT_KINDS, STEP_KINDS, Call, CallKind, Progress
from ...coordinator.workflows.rounds import EARLIER_STEPS
from ...coordinator.workflows.running import RunningWorkflow
from ...services.protocol.admission import ActionState, UndoState
from ...shared.wire.messages import OperationId
from .model import Model, State
from .network import Trigger, TriggerKind, owner_of, step_of
from .participant_model import StoredOperation
from .saga_model import MemberState, Role, SagaModel

_UNSEEN = StoredOperation("")


@dataclass(frozen=True)
class Facts:
    member: SagaModel
    stored: SagaState
    instance: Instance
    workflow: RunningWorkflow | None
    # The commands that it has sent, except for inquiries about actions.
    sent: list[Trigger]
    # By the id of each of its actions: what the participant, the child or the key has made of it.
    records: dict[str, StoredOperation]
    # Likewise, the state of each child that runs in this search.
    children: dict[str, MemberState]

    @cached_property
    def calls(self) -> Mapping[str, Progress]:
        """Those of a workflow in all its rounds, by their parts of operation ids."""
        calls = {}
        for step, earlier in EARLIER_STEPS.all_in(self.stored.earlier):
            calls[step] = replace(earlier.progress, call=earlier.call, key=step)
        current = self.workflow.calls.all.values() if self.workflow else ()
        return calls | {progress.step: progress for progress in current}

    @cached_property
    def steps(self) -> Mapping[str, Call]:
        """A workflow is judged by its own stored plan."""
        if self.workflow:
            calls = self.calls.items()
            return {step: one.call for step, one in calls if one.call.kind in STEP_KINDS}
        declared = self.member.saga.definition.steps.values()
        return {one.name: Call(name=one.operation.name, harmless=one.harmless) for one in declared}

    def record(self, action: str) -> StoredOperation:
        return self.records.get(action, _UNSEEN)

    def name(self, trigger: Trigger) -> str:
        return step_of(trigger.operation_id) if self.workflow else trigger.operation

    def kind_of(self, action: str) -> CallKind:
        made = self.calls.get(step_of(action))
        return made.call.kind if made else CallKind.STEP

    def is_child(self, action: str) -> bool:
        return self.kind_of(action) is CallKind.CHILD

    def matters(self, action: str) -> bool:
        step = self.steps.get(step_of(action))
        return not (step and step.harmless) and self.kind_of(action) is not CallKind.NOTIFY

    def is_kept(self, action: str) -> bool:
        """Whether the function has committed since it made this step, whatever its state says."""
        made = self.calls.get(step_of(action))
        if made is None or made.passed_over or made.call.kind is CallKind.CORRELATE:
            return False
        return OperationId.parse(action).round < self.instance.round or any(
            one.call.kind in COMMIT_KINDS and one.call.number > made.call.number
            for one in self.calls.values()
        )

    def is_undecided(self, action: str) -> bool:
        return self.record(action).action in (ActionState.UNSEEN, ActionState.UNDER_WAY)

    def standing_actions(self) -> list[str]:
        """A notification is best effort and a claim only routes messages, so neither counts."""
        return [
            action
            for action, record in self.records.items()
            if record.stands and self.kind_of(action) in (CallKind.STEP, CallKind.CHILD)
        ]

    def cancelling_children(self) -> set[str]:
        return {
            action
            for action, child in self.children.items()
            if child.workflow and child.workflow.protocol.course.intends_to_cancel
        }


def facts_of(model: Model, state: State) -> Iterator[Facts]:
    """The facts about each saga that has started."""
    family, commands = model.family, list(model.network.members(state[2]))
    all_records = model.participants.states[state[1]].records
    for member, saga_state in family.started(state[0]):
        instance = saga_state.instance
        if member.role is Role.KEY or not instance or not saga_state.stored.has_started:
            continue
        sent, records, children = commands, all_records, {}
        if len(family.members) > 1:
            sent = [one for one in commands if owner_of(one.operation_id) == member.address]
            records = {a: r for a, r in all_records.items() if owner_of(a) == member.address}
            for start in (
                one for one in sent if one.kind is TriggerKind.ACTION and one.is_for_saga
            ):
                relative = family.members[start.to]
                its_state = family.state_of(state[0], relative)
                if relative.role is Role.KEY:
                    records[start.operation_id] = _record_of_key(start, its_state)
                else:
                    records[start.operation_id] = _record_of_child(start, its_state)
                    children[start.operation_id] = its_state
        yield Facts(
            member, saga_state.stored, instance, saga_state.workflow, sent, records, children
        )


def _record_of_child(start: Trigger, child: MemberState) -> StoredOperation:
    if not child.instance:
        return _UNSEEN
    ending = child.instance.standing.status if child.ended else None
    is_cancelled = ending == "cancelled"
    if ending == "terminated" or (
        child.workflow and child.workflow.protocol.course.has_given_result
    ):
        undo = UndoState.DONE if is_cancelled else UndoState.NONE
        return StoredOperation(start.operation, ActionState.SUCCEEDED, undo)
    action = ActionState.FAILED if is_cancelled else ActionState.UNDER_WAY
    return StoredOperation(start.operation, action)


def _record_of_key(claim: Trigger, key: MemberState) -> StoredOperation:
    state = json.loads(key.stored.parts[FIELDS]) if key.instance else {"owner": None, "closed": {}}
    if state["owner"] == claim.operation_id:
        return StoredOperation(claim.operation, ActionState.SUCCEEDED)
    if claim.operation_id not in state["closed"]:
        return _UNSEEN
    if state["closed"][claim.operation_id]:
        return StoredOperation(claim.operation, ActionState.FAILED)
    return StoredOperation(claim.operation, ActionState.SUCCEEDED, UndoState.DONE)
