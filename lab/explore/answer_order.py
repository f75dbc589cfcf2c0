"""Finds a workflow whose commands or result depend on the order in which its answers arrive.

The function is run again with the same answers in every order that its branches allow. This is
done each time that it gets a new answer, so a variable that was filled in arrival order is caught
when it first makes a difference, however much later that is.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

from ...coordinator import Abort, StepRefused
from ...coordinator.steps.calls import CallKind, Told
from ...coordinator.workflows.errors import WorkflowError
from ...coordinator.workflows.execution import Execution
from ...coordinator.workflows.running import RunningWorkflow
from ...shared.errors import describe
from .reductions import NotReducible, Reduction

ORDERS_MAX = 5040


class _Playthrough(NamedTuple):
    order: list[str]
    # What the function has done that is not among the stored calls, in words.
    outcome: str
    # The beginnings of the orders that branch off from this one.
    others: list[list[str]]


class OrderCheck:
    def __init__(self, reductions: frozenset[Reduction]) -> None:
        self.gave_up = False
        self._reductions = reductions
        self._differences: dict[str, str | None] = {}

    def difference(self, workflow: RunningWorkflow) -> str | None:
        """A sentence on an order under which the function does something else, if there is one."""
        fields = workflow.protocol.fields
        calls = [
            (key, one.call.name, one.call.data, one.told, one.told is Told.NOTHING or one.given)
            for key, one in sorted(workflow.calls.all.items())
        ]
        key = repr((fields.saga_id, fields.copy(), calls))
        if key not in self._differences:
            self._differences[key] = self._compare(workflow)
        return self._differences[key]

    def _compare(self, workflow: RunningWorkflow) -> str | None:
        arrived = [one.key for one in workflow.function.told()]
        first = _run(workflow, arrived, [])
        to_try = first.others
        for _ in range(ORDERS_MAX):
            if not to_try:
                return None
            run = _run(workflow, arrived, to_try.pop())
            if run.outcome != first.outcome:
                return (
                    f"its answers came in the order {', '.join(arrived)}; in the order "
                    f"{', '.join(run.order)}, {run.outcome}"
                )
            to_try += run.others
        if Reduction.ANSWER_ORDER in self._reductions:
            raise NotReducible([Reduction.ANSWER_ORDER])
        self.gave_up = True
        return None


def _run(workflow: RunningWorkflow, answers: Sequence[str], beginning: list[str]) -> _Playthrough:
    """Give the answers of `beginning`, and then always the oldest that the function waits for."""
    order: list[str] = []
    others = []
    with workflow.function.trial() as execution:
        try:
            workflow.function.start(execution)
            while possible := _possible(workflow, execution, answers):
                if len(order) < len(beginning):
                    key = beginning[len(order)]
                else:
                    key = possible[0]
                    others += [[*order, other] for other in possible[1:]]
                order.append(key)
                told = workflow.calls.all[key]
                execution.deliver(key, told.given, is_refusal=told.passed_over)
            execution.check_all_reached()
            outcome = _outcome(workflow, execution)
        except WorkflowError as error:
            outcome = str(error).partition(". New code")[0]
    return _Playthrough(order, outcome, others)


def _possible(workflow: RunningWorkflow, execution: Execution, answers: Sequence[str]) -> list[str]:
    """`latest` and `now` are answered in the record that makes them, so nothing overtakes them."""
    waiting = [key for key in execution.waiting_keys() if key in answers]
    at_once = [
        key
        for key in waiting
        if workflow.calls.all[key].call.kind in (CallKind.LATEST, CallKind.NOW)
    ]
    return at_once[:1] or sorted(waiting, key=answers.index)


def _outcome(workflow: RunningWorkflow, execution: Execution) -> str:
    if execution.raised and not isinstance(execution.raised, Abort | StepRefused):
        return f"it raises {describe(execution.raised)}"
    new = sorted(
        f"calls {one.key!r} with {json.dumps(one.call.data)}"
        for one in execution.new
        if not execution.raised or one.call.kind is CallKind.NOTIFY
    )
    if execution.raised:
        new.append("cancels")
    elif execution.has_returned:
        result = workflow.function.as_result(execution.result)["value"]
        new.append(f"returns {json.dumps(result, sort_keys=True)}")
    return f"it {' and '.join(new) or 'goes on waiting'}"
