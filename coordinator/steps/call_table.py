"""A saga's calls, with its steps grouped by how they stand.

The protocol asks after each record which steps are unknown, due or disputed. The groups are kept up
as steps change, so the answer costs the same however many steps there are.
"""

from bisect import bisect_left, insort
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ..core.state import Changes
from .calls import CALLS, JOINS, PROGRESS, STEP_KINDS, Call, CallKind, Outcome, Progress, Told, Undo
from .moves import TABLES, Fence, Hold, StepState, Word, moved
from .undo_order import UndoOrder

# The keys of some steps. It is sorted, so that every process goes through it in the same order.
Group = list[str]
# The fields of `Progress` on which no group depends.
_UNGROUPED = frozenset({"result", "answer", "turn", "ruling", "undo_evidence", "question"})


def stored_calls(parts: Mapping[str, str]) -> list[Progress]:
    """In the order in which they were made."""
    found = []
    for key, call in sorted(CALLS.all_in(parts), key=lambda pair: pair[1].number):
        progress = PROGRESS.get(parts, key) or Progress(call=call)
        progress.key, progress.call = key, call
        found.append(progress)
    return found


class CallTable:
    def __init__(self, calls: Iterable[Progress], joins: Iterable[tuple[str, tuple[str, ...]]]):
        # By key, in the order in which they were made.
        self.all: dict[str, Progress] = {}
        self.steps: dict[str, Progress] = {}
        # The same calls, by their part of their operation ids.
        self.by_step: dict[str, Progress] = {}
        self.joins = dict(joins)
        self.point_of_no_return: Progress | None = None
        # It is kept up only while the saga is cancelling.
        self.undo_order: UndoOrder | None = None

        self.unknown: Group = []
        # Of those: children and business keys, the others that are in time, and any that is not.
        self.unanswered_sagas: Group = []
        self.awaited: Group = []
        self.overdue: Group = []
        self.overdue_at_participants: Group = []
        self.silent: Group = []
        # Those that a saga which stops must learn the outcome of, and those that are no children.
        self.undecided: Group = []
        self.undecided_at_participants: Group = []
        # By deadline, the unknown steps that it watches.
        self.watched: dict[str, Group] = {}
        # Without these the saga cannot complete, and with these it cannot end as cancelled.
        self.unfinished: Group = []
        self.unclear: Group = []
        self.failed: Group = []
        # Past the point of no return, these are sent again.
        self.to_retry: Group = []
        self.undo_due: Group = []
        # The names of those compensations.
        self.due_names: list[str] = []
        self.fencing: Group = []
        self.attested: Group = []
        self.disputed: Group = []
        # Those of them that no commit has put behind the saga.
        self.doubted: Group = []
        self.undo_disputed: Group = []
        # Successes that no command can undo, and those that the function went on without.
        self.irreversible: Group = []
        self.unwanted: Group = []
        # The outcomes that the next commit puts behind the saga.
        self.uncommitted: Group = []
        # The keys and children that have yet to confirm that they are let go, and those of them
        # whose outcome is known.
        self.releasing: Group = []
        self.releasing_known: Group = []
        self.contested_cents = 0
        self.uncontested_cents = 0

        self._changes: Changes = {}
        self._changed: dict[str, Progress] = {}
        for progress in calls:
            self._enter(progress)

    @classmethod
    def stored(cls, parts: Mapping[str, str]) -> "CallTable":
        return cls(stored_calls(parts), JOINS.all_in(parts))

    def add(self, key: str, call: Call, so_far: Progress | None = None) -> Progress:
        """`so_far` is for a call that has been in the table under another key."""
        call.number = next(reversed(self.all.values())).call.number + 1 if self.all else 0
        CALLS.put(self._changes, key, call)
        progress = Progress(key, call)
        if so_far:
            progress = self._changed[key] = replace(so_far, key=key, call=call)
        self._enter(progress)
        return progress

    def remove(self, progress: Progress) -> None:
        key = progress.key
        if self.steps.pop(key, None):
            self._count(progress, _standing_of(progress), -1)
        del self.all[key], self.by_step[progress.step]
        self._changed.pop(key, None)
        CALLS.put(self._changes, key, None)
        PROGRESS.put(self._changes, key, None)
        self.undo_order = None

    def remove_joins(self) -> None:
        for name in self.joins:
            JOINS.put(self._changes, name, None)
        self.joins.clear()

    def add_join(self, name: str, after: tuple[str, ...]) -> None:
        self.joins[name] = after
        JOINS.put(self._changes, name, after)

    def change(self, progress: Progress, **values: Any) -> None:
        is_regrouped = progress.key in self.steps and not _UNGROUPED.issuperset(values)
        before = _standing_of(progress) if is_regrouped else None
        if before:
            self._count(progress, before, -1)
        for name, value in values.items():
            if type(value) in TABLES:
                moved(getattr(progress, name), value)
            setattr(progress, name, value)
        if "call" in values:
            CALLS.put(self._changes, progress.key, progress.call)
        self._changed[progress.key] = progress
        if before:
            self._count(progress, _standing_of(progress), 1)
            if self.undo_order:
                self.undo_order.update(progress.key)

    def set_result(self, step: Progress, result: dict[str, Any] | None) -> None:
        if result == step.result:
            return
        if step.told is Told.RESULT and step.answer is None:
            self.change(step, answer=step.result or {})
        self.change(step, result=result)

    def take_changes(self) -> Changes:
        changes, self._changes = self._changes, {}
        for key, progress in self._changed.items():
            PROGRESS.put(changes, key, progress)
        self._changed = {}
        return changes

    def _enter(self, progress: Progress) -> None:
        self.all[progress.key] = self.by_step[progress.step] = progress
        if progress.call.kind in STEP_KINDS:
            self.steps[progress.key] = progress
            self._count(progress, _standing_of(progress), 1)
            is_behind = progress.is_committed or progress.passed_over
            if progress.call.point_of_no_return and not is_behind:
                self.point_of_no_return = progress

    def _count(self, step: Progress, standing: "_Standing", sign: int) -> None:
        """Put the step into the groups and sums of this standing, or take it out of them."""
        key, call, put = step.key, step.call, insort if sign > 0 else _remove
        for name in standing.groups:
            put(getattr(self, name), key)
        if standing.is_watched and call.deadline:
            put(self.watched.setdefault(call.deadline, []), key)
        if standing.is_due:
            put(self.due_names, step.undo_name)
        if standing.is_contested:
            self.contested_cents += sign * call.amount_cents
        elif standing.is_at_risk:
            self.uncontested_cents += sign * call.amount_cents


class _Standing(NamedTuple):
    # The names of attributes of `CallTable`.
    groups: tuple[str, ...]
    is_watched: bool
    is_due: bool
    is_contested: bool
    is_at_risk: bool


_standings: dict[object, _Standing] = {}


def _standing_of(step: Progress) -> _Standing:
    """Steps stand in few ways, so each is worked out once."""
    call = step.call
    way = (
        *(step.state, step.word, step.fence, step.overdue, step.silent, step.told, step.hold),
        *(call.kind, call.harmless, call.point_of_no_return, not call.undo),
    )
    if (standing := _standings.get(way)) is None:
        standing = _standings[way] = _Standing(
            groups=tuple(name for name, is_in in _memberships(step).items() if is_in),
            is_watched=step.outcome is Outcome.UNKNOWN and not step.overdue,
            is_due=step.undo is Undo.DUE,
            is_contested=step.disputed or step.fence is Fence.TOO_LATE,
            is_at_risk=step.stands and not step.is_committed,
        )
    return standing


def _memberships(step: Progress) -> dict[str, bool]:
    call, is_needed = step.call, not (step.passed_over or step.is_committed)
    is_unwanted = step.passed_over and step.stands and not step.is_committed
    is_unknown, has_succeeded = step.outcome is Outcome.UNKNOWN, step.outcome is Outcome.SUCCEEDED
    is_undecided = is_unknown and not call.can_be_left_unknown
    is_overdue = step.overdue and not step.disputed
    return {
        "unknown": is_unknown,
        "unanswered_sagas": is_unknown and call.is_to_saga,
        "awaited": is_unknown and not (call.is_to_saga or is_overdue),
        "overdue": is_unknown and is_overdue,
        "overdue_at_participants": is_unknown and is_overdue and not call.is_to_saga,
        "silent": is_unknown and step.silent,
        "undecided": is_undecided,
        "undecided_at_participants": is_undecided and call.kind is not CallKind.CHILD,
        "unfinished": step.disputed or is_unwanted or (is_needed and not has_succeeded),
        "unclear": not step.is_clear,
        "failed": is_needed and step.outcome is Outcome.FAILED,
        "to_retry": is_needed and is_overdue and not has_succeeded,
        "undo_due": step.undo is Undo.DUE,
        "fencing": step.fence is Fence.ASKED,
        "attested": step.word is Word.ATTESTED,
        "disputed": step.disputed,
        "doubted": step.disputed and not step.is_committed,
        "undo_disputed": step.is_undo_disputed,
        "irreversible": step.state is StepState.SUCCEEDED and not (call.undo or call.harmless),
        "unwanted": is_unwanted,
        "uncommitted": step.state in (StepState.SUCCEEDED, StepState.FAILED) and not is_unwanted,
        "releasing": step.hold is Hold.RELEASING,
        "releasing_known": step.hold is Hold.RELEASING and not is_unknown,
    }


def _remove(group: Group, key: str) -> None:
    del group[bisect_left(group, key)]
