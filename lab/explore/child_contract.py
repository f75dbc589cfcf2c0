"""Checks a parent and its children one at a time, so that their states add up and do not multiply.

The parent is checked against a participant in the child's place. The child's real code is checked
under a stand-in: a workflow that starts it, and then cancels at any moment or completes at any
moment after the child has returned.

This is sound because the two meet only in the messages about one step.

- The stand-in sends whatever a parent can: the start, an inquiry at any time, and after the child's
  success either a cancel or a release. If the real parent sends anything else, rules.py notices,
  and the search starts again with the whole family.
- If no rule is broken under the stand-in, the child behaves like a participant. It answers each
  repeated message, is fenced by an inquiry, and says "failed" or confirms a cancel only when it has
  settled with nothing standing. The participant then gives each result and each reason that the
  child was seen to give.

A child is checked once for each request, under the first id that it has with that request.
"""

import json
from collections.abc import Callable
from typing import NamedTuple

from ...coordinator import Flow, Saga, Workflow
from ...coordinator.workflows.running import RunningWorkflow
from ...shared.wire.data import from_data
from ...shared.wire.messages import Message, OperationId
from .network import TriggerKind, step_of
from .participant_model import ChildAnswers, StoredOperation
from .saga_model import Role
from .search import Exploration


class StandInStarted(Message, type="parent.started"):
    pass


class ChildCheck(NamedTuple):
    child: type[Workflow]
    request: str
    exploration: Exploration
    answers: ChildAnswers


class ChildChecks:
    """`explore` runs the searches of one saga, given its class, id and role."""

    def __init__(self, explore: Callable[[type[Saga], str, Role], Exploration]) -> None:
        self.done: dict[object, ChildCheck] = {}
        self._explore = explore

    def answers(self, parent: type[Saga], action: str, record: StoredOperation) -> ChildAnswers:
        children = parent.definition.children.values()
        child = next(one for one in children if one._as_child.name == record.operation)
        key = (child, record.data, record.is_committed)
        if key not in self.done:
            role = Role.COMMITTED_STAND_IN if record.is_committed else Role.STAND_IN
            stand_in = _stand_in(child, action, record)
            exploration = self._explore(stand_in, OperationId.parse(action).saga_id, role)
            # Past the point of no return, the parent's function is never told of a failure.
            failures = [] if record.is_committed else _failures(exploration)
            answers = ChildAnswers(_results(child, exploration), failures)
            self.done[key] = ChildCheck(child, record.data, exploration, answers)
        return self.done[key].answers


def _stand_in(child: type[Workflow], action: str, record: StoredOperation) -> type[Workflow]:
    key = step_of(action)
    request = from_data(child._as_child.command, json.loads(record.data))

    class StandIn(Workflow, type=OperationId.parse(action).saga_type):
        request: StandInStarted
        children = (child,)

        async def run(self, flow: Flow) -> None:
            await flow.child(key, child, request)
            if not record.is_committed:
                await flow.sleep("other-work" if key != "other-work" else "more-work", "1s")

    return StandIn


def _results(child: type[Workflow], exploration: Exploration) -> list[str]:
    model, succeeded = exploration.model, child._as_child.succeeded.message_type
    return [
        trigger.data
        for trigger in model.network.triggers.values()
        if (trigger.type, trigger.to) == (succeeded, model.family.root.address)
    ]


def _failures(exploration: Exploration) -> list[str]:
    """The reasons for which it gives up by itself. A parent that stops it does not read why."""
    model = exploration.model
    reasons: dict[str, None] = {}
    for member in model.family.members.values():
        if member.role is not Role.CHILD_OF_STAND_IN:
            continue
        for (number, bit), transition in member.transitions.items():
            was, now = (member.states[n].workflow for n in (number, transition.saga_state))
            is_own = model.network.triggers[bit].kind not in (TriggerKind.INQUIRY, TriggerKind.UNDO)
            if is_own and _is_cancelling(now) and not _is_cancelling(was):
                reasons[member.workflow_after(number, transition).protocol.course.reason] = None
    return [json.dumps({"reason": reason}) for reason in reasons]


def _is_cancelling(workflow: RunningWorkflow | None) -> bool:
    return workflow is not None and workflow.protocol.course.intends_to_cancel
