"""Finds a workflow whose commands or result depend on the order in which its answers arrive.

The function is run again with the same answers in every order that its branches allow. This is
done each time that it gets a new answer, so a variable that was filled in arrival order is caught
when it first makes a difference, however much later that is.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ...coordinator import Abort, StepRefused, Workflow
from ...coordinator.workflows.calls import CallKind
from ...coordinator.workflows.errors import WorkflowError
from ...coordinator.workflows.execution import Execution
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

    def difference(self, workflow: Workflow, saga_id: str) -> str | None:
        """A sentence on an order under which the function does something else, if there is one."""
        calls = [
            (key, replace(c, order=bool(c.order))) for key, c in sorted(workflow.calls.items())
        ]
        key = repr((saga_id, workflow.request, calls))
        if key not in self._differences:
            self._differences[key] = self._compare(workflow, saga_id)
        return self._differences[key]

    def _compare(self, workflow: Workflow, saga_id: str) -> str | None:
        calls = workflow.calls
        arrived = sorted((key for key in calls if calls[key].order), key=lambda k: calls[k].order)
        # With its answers taken off, `_replay` only starts the function.
        unanswered = {key: replace(call, order=0) for key, call in calls.items()}
        blank = workflow.model_copy(update={"calls": unanswered})
        first = _run(blank, saga_id, arrived, [])
        to_try = first.others
        for _ in range(ORDERS_MAX):
            if not to_try:
                return None
            run = _run(blank, saga_id, arrived, to_try.pop())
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


def _run(
    workflow: Workflow, saga_id: str, answers: Sequence[str], beginning: list[str]
) -> _Playthrough:
    """Give the answers of `beginning`, and then always the oldest that the function waits for."""
    order: list[str] = []
    others = []
    with workflow._trial() as execution:
        try:
            workflow._replay(execution, saga_id)
            while possible := _possible(workflow, execution, answers):
                if len(order) < len(beginning):
                    key = beginning[len(order)]
                else:
                    key = possible[0]
                    others += [[*order, other] for other in possible[1:]]
                order.append(key)
                execution.deliver(key, workflow.calls[key])
            execution.check_all_reached()
            outcome = _outcome(workflow, execution)
        except WorkflowError as error:
            outcome = str(error).partition(". New code")[0]
    return _Playthrough(order, outcome, others)


def _possible(workflow: Workflow, execution: Execution, answers: Sequence[str]) -> list[str]:
    """`latest` and `now` are answered in the record that makes them, so nothing overtakes them."""
    waiting = [key for key in execution.waiting_keys() if key in answers]
    at_once = [
        key for key in waiting if workflow.calls[key].kind in (CallKind.LATEST, CallKind.NOW)
    ]
    return at_once[:1] or sorted(waiting, key=answers.index)


def _outcome(workflow: Workflow, execution: Execution) -> str:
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
        result = workflow._as_result(execution.result)["value"]
        new.append(f"returns {json.dumps(result, sort_keys=True)}")
    return f"it {' and '.join(new) or 'goes on waiting'}"
