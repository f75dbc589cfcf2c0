"""What came of a run, and whether it is what the scenario expects."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ...coordinator.core.deadline_names import deadline_names, names_in_settings
from ...coordinator.storage import queries
from ...services.runtime import queries as participant_queries
from ...services.runtime.queries import Complaint
from ...shared import Operation
from ...shared.jetstream.rpc import NoAnswer
from ...shared.values import Json
from ..audit.checks import FAILED_CHECKS
from ..audit.rules import LEDGER_NAMES, audit
from ..reading.view import LabView
from .scenario import Expect

SAGA_COUNTS = (
    *("started", "completed", "cancelled", "terminated"),
    *("open", "escalated", "disputed", "parked"),
)
EVENT_COUNTS = ("late", "duplicate", "rejected", "conflict")


def count_names(operations: Iterable[Operation[Any, Any]]) -> set[str]:
    """The keys that `[expect]` can have."""
    commands = [command for operation in operations for command in operation.commands]
    effects = {LEDGER_NAMES.get(command, command) for command in commands}
    return {
        *SAGA_COUNTS,
        *EVENT_COUNTS,
        *LEDGER_NAMES.values(),
        *effects,
        "fenced",
        "faults_fired",
        FAILED_CHECKS,
    }


async def tally(view: LabView) -> Json:
    """The counts over all saga types."""
    counts, statuses, events = Counter[str](), Counter[str](), Counter[str]()
    for saga_type in view.saga_types:
        summary = await view.ask_saga(saga_type, queries.summary())
        counts.update({key: n for key, n in summary.items() if isinstance(n, int)})
        statuses.update(summary["statuses"])
        events.update(summary["events"])
    return {
        "sagas": {key: counts[key] if key in counts else statuses[key] for key in SAGA_COUNTS},
        "statuses": dict(statuses),
        "events": {key: events[key] for key in EVENT_COUNTS},
        "at_risk_cents": counts["at_risk_cents"],
    }


def fault_report(view: LabView) -> list[Json]:
    """Each rule in force, with how often it has fired, or why it could not."""
    firings = view.firings()
    fired = Counter(firing.number for firing in firings if not firing.ended)
    failures = {firing.number: firing.ended for firing in firings if firing.failed}
    return [
        {"number": armed.number, "rule": str(armed.rule), "fired": fired[armed.number]}
        | {"healed": armed.healed, "failure": failures.get(armed.number)}
        | armed.rule.as_table()
        for armed in view.board().plan().rules
    ]


async def conclude(view: LabView, expect: Expect, facts: Json) -> Json:
    """The JSON of `run` and `chaos`. `facts` are what only the run itself knows."""
    findings, faults = await audit(view), fault_report(view)
    if facts["not_accepted"] and findings["verdict"] != "fail":
        # Some sagas never started, and the ledgers cannot show that.
        findings["verdict"] = "undecided"
    stalls = {t: (await view.ask_saga(t, queries.progress()))["stall"] for t in view.saga_types}
    result = {
        "dir": str(view.directory.path),
        **facts,
        "faults_fired": sum(not firing.ended for firing in view.firings()),
        "faults": faults,
        "never_fired": [fault["rule"] for fault in faults if not fault["fired"]],
        "never_armed": await _never_armed(view),
        "stalls": {saga_type: stall for saga_type, stall in stalls.items() if stall},
        "complaints": await _latest_complaints(view),
        **await tally(view),
        "ledgers": findings["ledgers"],
        "audit": {key: value for key, value in findings.items() if key != "ledgers"},
    }
    return result | {"unmet": unmet(expect, result)}


async def _never_armed(view: LabView) -> list[str]:
    """The names in the setting `deadlines` that were taken for keys of calls, and changed nothing.

    A misspelt key cannot be refused at the start, since only running a workflow shows its keys.
    """
    sagas = [view.app.sagas[saga_type] for saga_type in view.saga_types]
    names = view.settings.deadlines.keys() - deadline_names(sagas)
    return sorted(names - await armed_deadlines(view)) if names else []


async def armed_deadlines(view: LabView) -> set[str]:
    """Each name in `[timing]` that stands for a deadline which some saga has armed."""
    return {
        name
        for saga_type in view.saga_types
        for deadline in await view.ask_saga(saga_type, queries.deadlines_ever_armed())
        for name in names_in_settings(view.app.sagas[saga_type].definition, deadline)
    }


async def _latest_complaints(view: LabView) -> dict[str, Complaint]:
    """The latest error of each participant.

    A handler that keeps raising ends in a fence and a clean audit, so without this the error would
    go unnoticed.
    """
    latest = {}
    for name in view.participants:
        with suppress(NoAnswer):
            if complaints := (await view.ask_participant(name, participant_queries.activity()))[
                "complaints"
            ]:
                latest[name] = complaints[0]
    return latest


def unmet(expect: Expect, result: Json) -> list[str]:
    found = {**result["ledgers"], **result["events"], **result["sagas"], **result}
    checks = [
        (key, wanted, found.get(key, 0)) for key, wanted in (expect.model_extra or {}).items()
    ]
    checks += [(key, n, result["statuses"].get(key, 0)) for key, n in expect.statuses.items()]
    verdict, unseen = result["audit"]["verdict"], result["audit"].get("not_audited", ())
    # No ledger shows what the fault `resolve` has done by hand.
    is_explained = verdict == "not audited" and {*unseen} <= {*result.get("resolved", ())}
    if not (expect.audit == "pass" and unseen and is_explained):
        checks.append(("audit", expect.audit, verdict))
    return [f"{key}: expected {wanted}, got {got}" for key, wanted, got in checks if wanted != got]
