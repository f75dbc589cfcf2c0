"""The state of a `StepSaga`, and what can be read from it. Nothing here changes it."""

from typing import Any, TypeVar

from pydantic import BaseModel, Field

from ...shared.errors import suggest
from ...shared.wire.messages import Operation
from ..core.instance import Standing
from ..core.saga import Saga
from .progress import Fence, Outcome, Progress, Undo

R = TypeVar("R", bound=BaseModel)


class StepFacts(Saga):
    request: Any
    steps: dict[str, Progress] = Field(default_factory=dict)
    cancelling: bool = False
    # Past the point of no return: a step has timed out or failed, and is being retried.
    retrying: bool = False
    escalated: bool = False
    backoff_times: int = 1
    settled: str | None = None

    def result(self, operation: Operation[Any, R], step: str | None = None) -> R:
        """What an earlier step answered. Name the `step` if several use the operation."""
        using = [name for name, one in self.definition.steps.items() if one.operation is operation]
        names = [name for name in using if step in (None, name)]
        if len(names) != 1:
            raise LookupError(f"name one `step` that sends {operation.name}; {suggest('', using)}")
        progress = self.steps.get(names[0])
        if progress is None or (progress.result is None and progress.outcome != Outcome.SUCCEEDED):
            raise LookupError(f"{names[0]} has no result yet; put it in this step's `after`")
        return operation.succeeded.model.model_validate(progress.result or {})

    @property
    def past_return(self) -> bool:
        progress = self.steps.get(self.definition.point_of_no_return or "")
        return bool(progress and progress.outcome is Outcome.SUCCEEDED and not self.cancelling)

    def settlement(self) -> str | None:
        """The status that the evidence allows, if any. Nothing due is not nothing unresolved."""
        if self.cancelling:
            return "cancelled" if all(self.is_clear(step) for step in self.steps) else None
        return "completed" if all(self._is_done(step) for step in self.definition.steps) else None

    def is_clear(self, step: str) -> bool:
        """Whether it is certain that the step has left nothing behind, and will not."""
        progress = self.steps.get(step)
        if progress is None:
            return True
        if progress.disputed or progress.outcome is Outcome.UNKNOWN:
            return False
        return not progress.stands or self.definition.steps[step].harmless

    def needs_undo(self, step: str) -> bool:
        """Given the intent: a success is undone, once the steps that built on it are clear."""
        planned = self.definition.steps[step]
        return (
            self.steps[step].outcome is Outcome.SUCCEEDED
            and planned.operation.undo is not None
            and not planned.harmless
            and all(self.is_clear(later) for later in planned.later)
        )

    def standing(self) -> Standing:
        unknown, failed, due, disputed = [], [], [], []
        for name, progress in sorted(self.steps.items()):
            if progress.outcome is Outcome.UNKNOWN:
                unknown.append(name)
            elif self.retrying and progress.outcome is Outcome.FAILED:
                failed.append(name)
            if progress.undo is Undo.DUE:
                due.append(self._undo_name(name))
            if progress.disputed:
                disputed.append(name)
            if progress.fence is Fence.TOO_LATE:
                disputed.append(self._undo_name(name))
        due.sort()
        needs_operator = disputed or (self.cancelling and any(map(self._is_stranded, self.steps)))
        return Standing(
            status=self.settled or ("cancelling" if self.cancelling else "pending"),
            unknown=tuple(unknown),
            due=tuple(due),
            disputed=tuple(disputed),
            waiting_for=(*unknown, *failed, *due, *(["operator"] if needs_operator else [])),
            escalated=self.escalated or bool(needs_operator),
            at_risk_cents=self.at_risk_cents(),
        )

    def at_risk_cents(self) -> int:
        """Money that has or may have moved, and that no settlement accounts for."""
        return sum(
            progress.amount_cents
            for progress in self.steps.values()
            if progress.disputed
            or progress.fence is Fence.TOO_LATE
            or (progress.stands and not self.settled)
        )

    def _is_intact(self) -> bool:
        return all(p.stands and p.undo is Undo.NOT_DUE for p in self.steps.values())

    def _is_stranded(self, step: str) -> bool:
        """A ruling has left a success that cannot be undone in a saga that must cancel."""
        planned, progress = self.definition.steps[step], self.steps[step]
        irreversible = not (planned.operation.undo or planned.harmless)
        succeeded = progress.outcome is Outcome.SUCCEEDED
        return self.cancelling and irreversible and succeeded and progress.stands

    def _can_do_without_result(self, step: str) -> bool:
        """Whether all that is left to do with this step's success is to undo it, with no data."""
        planned = self.definition.steps[step]
        return self.cancelling and not (planned.undo_method or planned.point_of_no_return)

    def _is_done(self, step: str) -> bool:
        progress = self.steps.get(step)
        return bool(progress and progress.outcome is Outcome.SUCCEEDED and not progress.disputed)

    def _is_retried(self, progress: Progress) -> bool:
        return self.past_return and not (progress.outcome is Outcome.SUCCEEDED or progress.disputed)

    def _to_follow_up(self) -> list[str]:
        return [
            name
            for name, progress in self.steps.items()
            if progress.attested
            or progress.fence is Fence.ASKED
            or progress.undo is Undo.DUE
            or (self.cancelling and progress.outcome is Outcome.UNKNOWN)
            or (self.retrying and self._is_retried(progress))
        ]

    def _undo_name(self, step: str) -> str:
        return self.definition.steps[step].operation.undo or step
