"""What a replay found."""

import warnings
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from ...shared.values import Json

# The kinds of finding that a user may choose to ignore.
KINDS = ("state", "commands", "deadlines", "standing", "clock", "random")
# A report keeps this many differences, so that its size does not grow with the store.
KEPT_MAX = 100


class Finding(NamedTuple):
    # One of KINDS, or "routing", "error", "parked", "hung" or "nondeterministic".
    kind: str
    detail: str


@dataclass(frozen=True)
class Difference:
    """The first record at which a saga would differ from its stored history."""

    saga: str
    # The record's number within the saga's history, counted from 1.
    record: int
    # Its position in the log, or None if it came by the live path.
    position: int | None
    event: str
    findings: tuple[Finding, ...]

    def has(self, *kinds: str) -> bool:
        return any(finding.kind in kinds for finding in self.findings)

    def as_json(self) -> Json:
        return {**vars(self), "findings": [finding._asdict() for finding in self.findings]}

    def __str__(self) -> str:
        where = "by the live path" if self.position is None else f"at position {self.position}"
        lines = [f"  {kind}: {detail}" for kind, detail in self.findings]
        return "\n".join([f"{self.saga}: record {self.record}, {self.event} {where}", *lines])


@dataclass
class ReplayReport:
    type: str
    # The class that was run, as module:Class.
    code: str
    # The sagas, and their records, that were replayed.
    sagas: int = 0
    records: int = 0
    # How many of those sagas differ, and the first KEPT_MAX of the differences.
    differing: int = 0
    differences: list[Difference] = field(default_factory=list)
    # The sagas that could not be checked, because their records have been pruned.
    pruned: int = 0
    # The records that are in no history yet: parked, stalled, or waiting on the live path.
    unhandled_records: int = 0
    # Why a coordinator with this code would refuse to start on this store.
    refusal: str | None = None
    # Why the replay ended before it had read every history.
    stopped: str | None = None

    @property
    def passed(self) -> bool:
        return not (self.differing or self.problems())

    def problems(self) -> list[str]:
        """The reasons for failing, other than the differences."""
        problems = [f"A coordinator would refuse to start: {self.refusal}"] if self.refusal else []
        if self.stopped:
            problems.append(f"The replay stopped early: {self.stopped}.")
        elif not self.sagas:
            problems.append(f"Nothing was checked: the store has no {self.type} history to replay.")
        return problems

    def gaps(self) -> list[str]:
        """What the store holds that could not be checked."""
        gaps = {
            "sagas whose records have been pruned": self.pruned,
            "records that no handler has completed yet": self.unhandled_records,
        }
        return [f"Not checked: {what} ({count:,})." for what, count in gaps.items() if count]

    def summary(self) -> str:
        return (
            f"{self.differing:,} of {self.sagas:,} {self.type} sagas would differ under "
            f"{self.code} ({self.records:,} records read)."
        )

    def check(self) -> None:
        """Fail a test unless the replay passed. Warn of whatever could not be checked."""
        __tracebackhide__ = True
        if not self.passed:
            lines = [self.summary(), *map(str, self.differences), *self.problems(), *self.gaps()]
            raise AssertionError("\n".join(lines))
        for gap in self.gaps():
            warnings.warn(gap, stacklevel=2)

    def as_json(self) -> Json:
        differences = [difference.as_json() for difference in self.differences]
        return {**asdict(self), "passed": self.passed, "differences": differences}
