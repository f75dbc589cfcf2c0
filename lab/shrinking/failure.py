"""In which way a run has failed, so that two runs can be said to fail in the same way."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from ...coordinator.storage import queries
from ...shared import Settings
from ...shared.values import Json
from ..audit.checks import FAILED_CHECKS
from ..reading.view import ListedSaga, open_view

_UNMET = re.compile(r"(.*): expected (.*), got (.*)")


class RunFailure(NamedTuple):
    kind: Literal["violation", "check", "stall", "open", "too many", "too few", "verdict"]
    # The audit's rule, the check, the stalled type, how the open saga stands, the count's key, or
    # the verdict.
    subject: str

    def __str__(self) -> str:
        return {
            "violation": f'the audit finds "{self.subject}"',
            "check": self.subject,
            "stall": f"{self.subject} stays stalled",
            "open": f"a saga stays open: {self.subject}",
            "too many": f"`{self.subject}` is higher than expected",
            "too few": f"`{self.subject}` is lower than expected",
            "verdict": f'the audit says "{self.subject}"',
        }[self.kind]


# Each way in which a run has failed, with the ids of the sagas that show it. Causes come before
# what follows from them, so the first is the one to report and to keep while shrinking.
Failures = dict[RunFailure, list[str]]


async def read_failures(result: Json) -> Failures:
    """The result does not list the open sagas, so they are read from the run's directory."""
    open_sagas: list[ListedSaga] = []
    if result["unmet"] and result["sagas"]["open"]:
        async with open_view(Settings(dir=Path(result["dir"]))) as view:
            open_sagas = (await view.sagas(queries.sagas(status="open")))["sagas"]
    return failures_of(result, open_sagas)


def failures_of(result: Json, open_sagas: Sequence[ListedSaga]) -> Failures:
    """Empty if the run is as its scenario expects."""
    missed, findings = list(_missed(result["unmet"])), result["audit"]
    failures: Failures = {}
    if RunFailure("verdict", "fail") in missed:
        failures |= _commonest_first(
            [(RunFailure("violation", one["rule"]), one["saga"]) for one in findings["violations"]]
        )
    if (any_check := RunFailure("too many", FAILED_CHECKS)) in missed:
        missed.remove(any_check)
        failures |= _commonest_first(
            [(RunFailure("check", one["check"]), one["saga"]) for one in result["checks"]]
        )
    if {RunFailure("verdict", "undecided"), RunFailure("too many", "open")} & set(missed):
        failures |= {RunFailure("stall", saga_type): [] for saga_type in result["stalls"]}
        failures |= _commonest_first(
            [(RunFailure("open", _standing(saga)), saga["id"]) for saga in open_sagas]
        )
    return failures | {failure: [] for failure in missed}


def _missed(unmet: Sequence[str]) -> Iterator[RunFailure]:
    for line in unmet:
        parts = _UNMET.fullmatch(line)
        assert parts, "every line of `unmet` has this form"
        key, wanted, got = parts.groups()
        if wanted.isdigit():
            yield RunFailure("too many" if float(got) > int(wanted) else "too few", key)
        else:
            yield RunFailure("verdict", got)


def _standing(saga: ListedSaga) -> str:
    waits = f", waiting for {' and '.join(saga['waiting_for'])}" if saga["waiting_for"] else ""
    return f"{saga['type']} is {'parked' if saga['parked'] else saga['status']}{waits}"


def _commonest_first(found: Sequence[tuple[RunFailure, str | None]]) -> Failures:
    sagas = defaultdict[RunFailure, list[str | None]](list)
    for failure, saga in found:
        sagas[failure].append(saga)
    ordered = sorted(sagas, key=lambda failure: -len(sagas[failure]))
    return {failure: [saga for saga in sagas[failure] if saga] for failure in ordered}
