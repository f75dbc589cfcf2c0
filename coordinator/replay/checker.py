"""Replays stored rows through the decision core, and finds where each saga first differs.

A saga is replayed from its first record, each record on the state that the replay has reached.
Where that state is not the stored one, for instance because it has a new field, the record is also
run on the stored state. That is what happens to a saga that is open during the deploy.

An open workflow's function is also run on the answers that it has stored, whether or not a record
would run it. Its next record will, and must not park it.
"""

import time
import traceback
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from itertools import groupby, takewhile
from operator import attrgetter

from ...shared.errors import describe
from ..core.decide import Decision, class_for, decide, skip
from ..core.instance import Instance, Verdict
from ..core.records import Record
from ..core.saga import Saga
from ..core.state import REREAD_PARTS_MAX, SagaState
from ..migrations.uncounted_money import is_counted, with_money_counted
from ..processing.batch import decode
from ..steps.resending import REMIND_AFTER
from ..workflows.open_function import why_it_would_park
from . import impurity
from .compare import code_changed_between, compare, is_stored_alike
from .report import Difference, Finding
from .rows import Row

# Watching for impure calls, and a second run on the stored state, are too slow for every record.
# They are done for this many records of each kind: event, verdict and status before and after.
SAMPLES = 200
_KINDS_MAX = 10_000
HUNG_MAX = 3


class HandlerHung(BaseException):
    """Raised inside a handler that has run too long. `except Exception` does not catch it."""


@dataclass
class Tally:
    """The result of replaying some histories."""

    sagas: int = 0
    records: int = 0
    pruned: int = 0
    differences: list[Difference] = field(default_factory=list)
    refusal: str | None = None
    gave_up: bool = False


@dataclass
class _Position:
    """How far the replay of one saga has got."""

    replayed: SagaState = field(default_factory=SagaState)
    # The saga as its rows so far have it.
    stored: SagaState = field(default_factory=SagaState)


class Checker:
    def __init__(self, saga: type[Saga], ignore: Collection[str] = ()) -> None:
        # When the saga's code was called, if it is running. A watchdog reads this.
        self.running_since: float | None = None
        self._saga = saga
        self._ignore = ignore
        self._samples = Counter[object]()
        self._impure_events: set[str] = set()

    def check(self, rows: Iterable[Row]) -> Tally:
        """`rows` are whole histories, one after the other."""
        tally, hung = Tally(), 0
        for _, grouped in groupby(rows, attrgetter("saga")):
            history = list(grouped)
            is_pruned = history[0].message is None and history[0].changes is None
            # If it was pruned between two pages, its emptied row is not the first.
            if is_pruned or any(row.message is None for row in history[1:]):
                tally.pruned += 1
                continue
            tally.sagas += not self._is_unlisted(history[0].saga)
            tally.records += len(history)
            if difference := self._first_difference(self._as_converted(history)):
                tally.differences.append(difference)
                hung += difference.has("hung")
                if hung >= HUNG_MAX:
                    tally.gave_up = True
                    break
        return tally

    def _as_converted(self, history: list[Row]) -> list[Row]:
        """A store that no node has driven since its migration still lacks what needs the code."""
        if not is_counted(self._saga.definition):
            return history
        counted = with_money_counted(self._saga, history[0].saga, [row[5:] for row in history])
        return [
            row._replace(instance=instance, changes=changes)
            for row, (instance, changes) in zip(history, counted, strict=True)
        ]

    def _first_difference(self, history: list[Row]) -> Difference | None:
        at = _Position()
        first: Difference | None = None
        for number, row in enumerate(history, 1):
            if row.message is None:  # Earlier rounds are pruned, and this row has their outcome.
                row.apply_to(at.stored)
                row.apply_to(at.replayed)
            elif first:
                row.apply_to(at.stored)
            elif findings := self._findings(at, row):
                first = Difference(row.saga, number, row.position, row.event, tuple(findings))
        has_failed = first and first.has("parked", "hung", "error")
        if not has_failed and (found := self._if_open(row.saga, at.stored)):
            first = first or Difference(row.saga, number, row.position, row.event, ())
            return replace(first, findings=(*first.findings, found))
        return first

    def _is_unlisted(self, saga_id: str) -> bool:
        return class_for(self._saga, saga_id) is not self._saga

    def _if_open(self, saga_id: str, stored: SagaState) -> Finding | None:
        """What the function of a workflow that is open now would run into."""
        is_open = stored.has_started and stored.instance and not stored.instance.ended
        if not (is_open and self._saga.definition.is_workflow):
            return None
        try:
            self.running_since = time.monotonic()
            try:
                why = why_it_would_park(self._saga, saga_id, stored)
            finally:
                self.running_since = None
        except HandlerHung as error:
            return Finding("hung", f"{error} ({_place_of(error)})")
        except (Exception, SystemExit) as error:
            return Finding("error", describe(error))
        return Finding("parked", f"it is open, and its function would park: {why}") if why else None

    def _findings(self, at: _Position, row: Row) -> list[Finding]:
        """Moves both states on. A large saga is not copied, so it gets no second attempt."""
        if row.event == REMIND_AFTER:
            _number_reminders_alike(at)
        is_small = len(at.stored.parts) + len(at.stored.earlier) < REREAD_PARTS_MAX
        before, previous = (at.replayed.copy(), at.stored.copy()) if is_small else (None, None)
        instance_before = at.replayed.instance
        row.apply_to(at.stored)
        stored = at.stored
        if stored.instance and stored.instance.failure:
            # The function was parked here. Code that mends it goes on from the stored state.
            at.replayed = stored.copy()
            return []
        is_sample = self._is_sample(row, instance_before, stored.instance)
        at.replayed = before.copy() if before else at.replayed
        findings = self._attempt(row, at.replayed, stored, watch=is_sample)
        is_hung = any(finding.kind == "hung" for finding in findings)
        if not (before and previous) or is_hung:
            pass
        elif (findings or is_sample) and not is_stored_alike(previous, before):
            resumed = previous.copy()
            resumed_findings = self._attempt(row, resumed, stored, watch=is_sample)
            if not findings:
                note = "if the saga is open when the code is deployed, "
                findings = [Finding(kind, note + detail) for kind, detail in resumed_findings]
            elif not resumed_findings and self._was_deployed_before(row, previous, stored):
                # The real saga went on from its stored state here, so the replay does too.
                at.replayed, findings = resumed, []
        elif findings and not is_sample:
            findings = self._attempt(row, before, stored, watch=True) or findings
        if any(finding.kind in ("clock", "random") for finding in findings):
            self._impure_events.add(row.event)
        return findings

    def _is_sample(self, row: Row, before: Instance | None, stored: Instance | None) -> bool:
        """Once a handler is known to be impure, all its records are watched to name each saga."""
        kind = (
            row.event,
            row.verdict,
            before and before.standing.status,
            stored and (stored.standing.status, stored.version),
        )
        if kind not in self._samples and len(self._samples) >= _KINDS_MAX:
            kind = (row.event, row.verdict, None, None)  # Statuses may hold ids or amounts.
        self._samples[kind] += 1
        return self._samples[kind] <= SAMPLES or row.event in self._impure_events

    def _was_deployed_before(self, row: Row, old: SagaState, new: SagaState) -> bool:
        try:
            return code_changed_between(self._saga, row.saga, old, new)
        except Exception:  # A state does not load, so the difference that was found stands.
            return False

    def _attempt(
        self, row: Row, state: SagaState, stored: SagaState, *, watch: bool
    ) -> list[Finding]:
        """Run one record on `state`. Returns how that differs from `stored`, which is after it."""
        impurities = list[Finding]()
        try:
            self.running_since = time.monotonic()
            try:
                if watch:
                    is_workflow = self._saga.definition.is_workflow
                    with impurity.watching(is_workflow=is_workflow) as impurities:
                        decision = self._decide(row, state, stored)
                else:
                    decision = self._decide(row, state, stored)
                findings = compare(self._saga, row, stored, state, decision)
            finally:
                self.running_since = None
        except _Misrouted as error:
            findings = [Finding("routing", str(error))]
        except HandlerHung as error:
            findings = [Finding("hung", f"{error} ({_place_of(error)})")]
        except (Exception, SystemExit) as error:
            findings = [Finding("error", f"{describe(error)} ({_place_of(error)})")]
        return [one for one in (*impurities, *findings) if one.kind not in self._ignore]

    def _decide(self, row: Row, state: SagaState, stored: SagaState) -> Decision:
        """An orphan has a row of its own where it is released, so each row is one decision."""
        assert row.message is not None, "only the first row of a pruned saga has no message"
        definition = self._saga.definition
        item = decode(definition, Record(row.position, row.time_us, row.message.encode()))
        if row.verdict == Verdict.SKIPPED and item.message:
            return skip(definition, state, item.message)
        if item.error:
            raise item.error
        if item.saga != row.saga:
            raise _Misrouted(f"the record would go to the saga {item.saga}")
        assert item.message, "a record that does not decode has an error"
        # A saga or a round that an older version began gets that version when it begins again.
        version = min(stored.instance.plan_version, definition.version) if stored.instance else None
        return decide(self._saga, row.saga, state, item.message, row.time_us, version)


def _number_reminders_alike(at: _Position) -> None:
    """A saga from before there were reminders has had fewer armings of them than its replay."""
    replayed, stored = at.replayed.instance, at.stored.instance
    if replayed and stored and REMIND_AFTER in stored.armings:
        armings = replayed.armings | {REMIND_AFTER: stored.armings[REMIND_AFTER]}
        at.replayed.instance = replace(replayed, armings=armings)


class _Misrouted(Exception):
    pass


def _place_of(error: BaseException) -> str:
    """Where the handler was. The watchdog and the watch for impure calls run on top of it."""
    frames: list[traceback.FrameSummary] = traceback.extract_tb(error.__traceback__)
    if isinstance(error, HandlerHung):
        frames.pop()
    *_, frame = takewhile(lambda frame: frame.filename != impurity.__file__, frames)
    return f"in {frame.name}, {frame.filename}, line {frame.lineno}"
