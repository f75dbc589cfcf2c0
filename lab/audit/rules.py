"""Compares what the coordinator claims with what the participants' own ledgers show."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NotRequired

from typing_extensions import TypedDict

from ...coordinator.storage.queries.answers import Claim, StepReport, TypeClaims
from ...shared.errors import SagalabError
from ...shared.jetstream.rpc import NoAnswer
from ...shared.values import format_amount
from ..reading.view import LabView
from .children import Mismatch, against_children, against_parent, child_types
from .effects import (
    STOPPED,
    AuditViolation,
    against_open,
    against_pruned_workflow,
    against_settled,
    committed_steps,
    is_at_rest,
    latest_attempts,
    listed_as_kept,
    matters,
    repeats,
    unseen_of,
)
from .events import EventFindings, audit_events
from .exposure import (
    AmountAtStake,
    at_risk,
    family,
    intended,
    standing,
)
from .reading import read_books, read_claims, read_scheduled
from .tables import LEDGER_NAMES as LEDGER_NAMES
from .tables import Exposure, SagaKey, SagaKeys
from .tables import Ledgers as Ledgers

KEEPING_LISTED_MAX = 1000


class ReportedViolation(TypedDict):
    saga: str | None
    rule: str
    amount: str
    detail: str


class AuditResult(TypedDict):
    verdict: str
    violations: list[ReportedViolation]
    exposure: str
    open: int
    # How many of the open sagas have committed all that they have done, and so are judged in full.
    committed: int
    # How many cancelled or terminated sagas leave steps standing, and the first of them by id.
    keeping: int
    kept: dict[str, list[str]]
    # What could not be checked, and why.
    not_audited: dict[str, str]
    domain_events: dict[str, int]
    ledgers: dict[str, int]
    # Their plans are gone, so a missing effect would not be noticed.
    pruned_workflows: NotRequired[int]


async def audit(view: LabView) -> AuditResult:
    """Read the sagas' states ("claims"), then the ledgers, then the states again.

    A saga is held only to what it claimed at first, and cannot have taken back since.
    """
    try:
        accepted = SagaKeys(chain(view.directory.each_accepted(), await read_scheduled(view)))
        before = {
            name: await read_claims(view, name, with_commands=True) for name in view.saga_types
        }
        ledgers, lacking = Ledgers({}), {}
        for name in view.participants:
            try:
                await read_books(view, name, ledgers)
            except NoAnswer as error:
                lacking[name] = str(error)
        after = {
            name: await read_claims(view, name, with_commands=False) for name in view.saga_types
        }
        events = await audit_events(view, ledgers.publishers)
        return judge(before, ledgers, after, accepted, lacking, events)
    except sqlite3.OperationalError as error:  # Errors of the stores come as `SagalabError`.
        raise SagalabError(
            f"the audit cannot use its temporary files: {error}; TMPDIR says where they go"
        ) from None


def judge(
    before: dict[str, TypeClaims],
    ledgers: Ledgers,
    after: dict[str, TypeClaims],
    accepted: Iterable[SagaKey],
    lacking: dict[str, str],
    events: EventFindings | None = None,
) -> AuditResult:
    events = events or EventFindings()
    lacking = events.lacking | lacking
    unjudged, exposure = 0, Exposure()
    violations = [AuditViolation(None, "books do not add up", text) for text in ledgers.broken]
    violations += [
        AuditViolation(saga, "a domain event was lost", what) for saga, what in events.lost
    ]
    # The types that were not reset between the two readings.
    steady = {
        saga_type: claims["sagas"]
        for saga_type, claims in after.items()
        if not before[saga_type]["replaying"]
        and before[saga_type]["generation"] == claims["generation"]
    }
    pruned_workflows, at_rest, keeping, kept = 0, 0, 0, dict[str, list[str]]()
    for saga_type, claims in after.items():
        earlier = before[saga_type]
        if saga_type not in steady:
            unjudged += max(1, len(claims["sagas"]))
            for key in ledgers.sagas_with_effects(saga_type):
                exposure.add(standing(key, ledgers))
            continue
        for saga_id, claim in claims["sagas"].items():
            key, first = (saga_type, saga_id), earlier["sagas"].get(saga_id)
            violations += repeats(key, ledgers)
            if first is None:
                unjudged += 1
                exposure.add(standing(key, ledgers))
                continue
            orphans = against_parent(key, first, steady)
            steps, found = _plan_of(first, earlier), list[AuditViolation]()
            is_unchanged = first["head"] == claim["head"]
            if not first["settled"]:
                violations += against_open(key, first, claim, steps, ledgers)
                final = {name: steps[name] for name in committed_steps(first) if name in steps}
                mismatches = against_children(key, first, final, steady)
                violations += [_in_family(saga_id, one, before, ledgers) for one in mismatches]
                is_decided = is_at_rest(key, first, claim, steps, ledgers)
                at_rest += is_decided
            elif first["status"] != claim["status"]:
                is_decided = False
            else:
                if _has_lost_its_plan(first, earlier):
                    pruned_workflows += bool(ledgers.done(key))
                    found += against_pruned_workflow(key, first, ledgers)
                else:
                    found += against_settled(key, first, steps, ledgers)
                    mismatches = against_children(key, first, steps, steady)
                    found += [_in_family(saga_id, one, before, ledgers) for one in mismatches]
                # A saga that handled a record meanwhile may have reopened, so a mismatch proves
                # nothing.
                is_decided = claim["settled"] and (is_unchanged or not found)
            violations += [_in_family(saga_id, one, before, ledgers) for one in orphans]
            if not is_decided:
                unjudged += 1
                exposure.add(at_risk(key, first, ledgers))
                continue
            if found and "has_handwork" in first:
                lacking[saga_id] = "an operator did a part by hand, and which one has been pruned"
            else:
                violations += found
            for name, why in unseen_of(key, first, steps, ledgers).items():
                lacking.setdefault(name, why)
            for name in child_types(steps) - after.keys():
                lacking[name] = f"{saga_type} has children of type {name}, which is not running"
            if first["status"] in STOPPED and (listed := listed_as_kept(first)):
                keeping += 1
                if len(kept) < KEEPING_LISTED_MAX:
                    kept[saga_id] = listed
        violations += _without_saga(saga_type, claims["sagas"], accepted, ledgers)

    exposure.add(stake for violation in violations for stake in violation.stakes)
    is_open = unjudged or events.counts["on_their_way"]
    verdict = "undecided" if is_open else "not audited" if lacking else "pass"
    result: AuditResult = {
        "verdict": "fail" if violations else verdict,
        "violations": [
            {"saga": saga, "rule": rule, "amount": _amount(stakes), "detail": detail}
            for saga, rule, detail, stakes in violations
        ],
        "exposure": format_amount(exposure.cents()),
        "open": unjudged + at_rest,
        "committed": at_rest,
        "keeping": keeping,
        "kept": kept,
        "not_audited": lacking,
        "domain_events": events.counts,
        "ledgers": ledgers.counts(),
    }
    return result | {"pruned_workflows": pruned_workflows} if pruned_workflows else result


def _plan_of(claim: Claim, claims: TypeClaims) -> dict[str, StepReport]:
    """A workflow's own plan, or else the plan of the version that the saga started under."""
    default = claims["plans"][claim["plan"]] if "plan" in claim else claims["steps"]
    return claim.get("steps", default)


def _has_lost_its_plan(claim: Claim, claims: TypeClaims) -> bool:
    is_pruned_workflow = claims.get("is_workflow") and "steps" not in claim
    return is_pruned_workflow or ("has_kept" in claim and "outcomes" not in claim)


def _in_family(
    saga: str, mismatch: Mismatch, claims: dict[str, TypeClaims], ledgers: Ledgers
) -> AuditViolation:
    """What is at stake is the money of the child and of its own children."""
    stakes: list[AmountAtStake] = []
    for key, claim in family(mismatch.child, claims) if mismatch.child else ():
        if not mismatch.is_owed:
            stakes += standing(key, ledgers)
        elif claim:
            steps = claim.get("steps", {})
            for name, operation in latest_attempts(claim).items():
                if matters(operation, steps) and not (name in steps and steps[name].get("refused")):
                    stakes.append(intended(key, operation, claim, ledgers))
    return AuditViolation(saga, mismatch.rule, mismatch.detail, stakes)


def _without_saga(
    saga_type: str, sagas: Mapping[str, Claim], accepted: Iterable[SagaKey], ledgers: Ledgers
) -> Iterator[AuditViolation]:
    for key in ledgers.sagas_with_effects(saga_type):
        if key[1] not in sagas:
            detail = " and ".join(effects[0].kind for effects in ledgers.done(key).values())
            yield AuditViolation(
                key[1], "an effect without a saga", detail, [*standing(key, ledgers)]
            )
    for saga_id in sorted(
        id for its_type, id in accepted if its_type == saga_type and id not in sagas
    ):
        yield AuditViolation(
            saga_id, "accepted, but there is no saga", "the client was told it began"
        )


def _amount(stakes: Sequence[AmountAtStake]) -> str:
    return format_amount(sum(stake.cents for stake in stakes))
