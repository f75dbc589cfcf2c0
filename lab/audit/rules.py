"""Compares what the coordinator claims with what the participants' own ledgers show.

It shares no logic with the sagas: it counts effects.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple, NotRequired

from typing_extensions import TypedDict

from ...coordinator.storage.queries.answers import Claim, StepReport, TypeClaims
from ...services import Effect
from ...shared.errors import SagalabError
from ...shared.jetstream.rpc import NoAnswer
from ...shared.values import format_amount
from ...shared.wire.messages import START, operation_id, step_of
from ..reading.view import LabView
from .children import Mismatch, against_children, against_parent, child_types
from .events import EventFindings, audit_events
from .exposure import (
    AmountAtStake,
    data_sent,
    family,
    intended,
    stake_of,
    standing,
    standing_under,
    undone_too_often,
)
from .reading import read_books, read_claims, read_scheduled
from .tables import LEDGER_NAMES as LEDGER_NAMES
from .tables import Exposure, SagaKey, SagaKeys
from .tables import Ledgers as Ledgers


class AuditViolation(NamedTuple):
    saga: str | None
    rule: str
    detail: str
    stakes: Sequence[AmountAtStake] = ()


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
    # What could not be checked, and why.
    not_audited: dict[str, str]
    domain_events: dict[str, int]
    ledgers: dict[str, int]
    # Their plans are gone, so a missing effect would not be noticed.
    pruned_workflows: NotRequired[int]


async def audit(view: LabView) -> AuditResult:
    """Read the sagas' states ("claims"), then the ledgers, then the states again.

    Only sagas that did not change between the two readings are judged.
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
    pruned_workflows = 0
    for saga_type, claims in after.items():
        earlier = before[saga_type]
        if saga_type not in steady:
            unjudged += max(1, len(claims["sagas"]))
            for key in ledgers.sagas_with_effects(saga_type):
                exposure.add(standing(key, ledgers))
            continue
        for saga_id, claim in claims["sagas"].items():
            key, first = (saga_type, saga_id), earlier["sagas"].get(saga_id)
            violations += _repeats(key, ledgers)
            # The first reading, if the saga had then settled as it is now.
            same = (
                first if first and first["settled"] and first["status"] == claim["status"] else None
            )
            steps = _plan_of(same, earlier) if same else {}
            found: list[AuditViolation] = []
            if same and earlier.get("is_workflow") and "steps" not in same:
                pruned_workflows += bool(ledgers.done(key))
                found += _against_pruned_workflow(key, same, ledgers)
            elif same:
                found += _against_claim(key, same, steps, ledgers)
                mismatches = against_children(key, same, steps, steady)
                found += [_in_family(saga_id, one, before, ledgers) for one in mismatches]
            orphans = against_parent(key, first, steady) if first else ()
            violations += [_in_family(saga_id, one, before, ledgers) for one in orphans]
            # A saga that handled a record meanwhile may have reopened, so a mismatch proves
            # nothing.
            if same and claim["settled"] and (same["head"] == claim["head"] or not found):
                violations += found
                if _by_hand(same) & {effect.operation_id for effect in ledgers.in_effect(key)}:
                    lacking[saga_id] = "an operator undid an effect by hand, and no ledger shows it"
                done_by_hand = (operation_id(*key, name) for name in same.get("done_by_hand", ()))
                if any(_matters(operation, steps) for operation in done_by_hand):
                    lacking[saga_id] = "an operator did a step by hand, and no ledger shows it"
                for name in _to_audit(same, steps) - ledgers.audited:
                    lacking.setdefault(name, f"{name} does not list its effects")
                for name in child_types(steps) - after.keys():
                    lacking[name] = f"{saga_type} has children of type {name}, which is not running"
            else:
                unjudged += 1
                exposure.add(standing(key, ledgers))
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
        "open": unjudged,
        "not_audited": lacking,
        "domain_events": events.counts,
        "ledgers": ledgers.counts(),
    }
    return result | {"pruned_workflows": pruned_workflows} if pruned_workflows else result


def _plan_of(claim: Claim, claims: TypeClaims) -> dict[str, StepReport]:
    """A workflow's own plan, or else the plan of the version that the saga started under."""
    default = claims["plans"][claim["plan"]] if "plan" in claim else claims["steps"]
    return claim.get("steps", default)


def _to_audit(claim: Claim, steps: dict[str, StepReport]) -> set[str]:
    """The participants in which the saga may have had an effect."""
    if not claim["commands"] and "steps" not in claim:  # A pruned saga no longer says what it sent.
        return {step["participant"] for step in steps.values() if not step["harmless"]}
    return {c["to"] for operation, c in claim["commands"].items() if _matters(operation, steps)}


def _by_hand(claim: Claim) -> set[str]:
    """The actions that an operator has undone."""
    return {action for action, is_so in claim.get("undone_by_hand", {}).items() if is_so}


def _matters(operation: str, steps: dict[str, StepReport]) -> bool:
    step = steps.get(step_of(operation))
    return not (step and step["harmless"])


def _repeats(key: SagaKey, ledgers: Ledgers) -> Iterator[AuditViolation]:
    done, undone = ledgers.done(key), ledgers.undone(key)
    for operation, effects in done.items():
        if len(effects) > 1:
            yield _twice(key, effects, standing_under(key, operation, ledgers)[1:])
    for operation, undos in undone.items():
        stakes = undone_too_often(key, operation, ledgers)
        if len(undos) > 1:
            yield _twice(key, undos, stakes)
        if operation not in done:
            detail = f"{undos[0].kind} with nothing to undo"
            yield AuditViolation(key[1], "undone but never done", detail, stakes)


def _twice(key: SagaKey, effects: list[Effect], stakes: list[AmountAtStake]) -> AuditViolation:
    detail = f"{effects[0].kind} took place {len(effects)} times"
    return AuditViolation(key[1], "an effect happened twice", detail, stakes)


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
            for name, operation in _latest_attempts(claim).items():
                if _matters(operation, steps) and not (
                    name in steps and steps[name].get("refused")
                ):
                    stakes.append(intended(key, operation, claim, ledgers))
    return AuditViolation(saga, mismatch.rule, mismatch.detail, stakes)


def _latest_attempts(claim: Claim) -> dict[str, str]:
    """The id of the operation that each step sent last."""
    return {step_of(operation): operation for operation in claim["commands"]}


def _against_claim(
    key: SagaKey, claim: Claim, steps: dict[str, StepReport], ledgers: Ledgers
) -> Iterator[AuditViolation]:
    in_effect = _each_once(ledgers.in_effect(key))
    for effect in [effect for effect in in_effect if _is_stray(effect, claim, steps)]:
        in_effect.remove(effect)
        detail = f"{effect.kind} stands under {effect.operation_id}"
        yield AuditViolation(key[1], "an effect belongs to no step", detail, [stake_of(effect)])
    for effect in in_effect:
        sent = data_sent(claim, effect.operation_id)
        for field in ("amount_cents", "quantity"):
            found = getattr(effect, field)
            if found is not None and sent.get(field, found) != found:
                detail = f"{effect.kind}: {field} is {found}, not {sent[field]}"
                stake = stake_of(effect)
                if field == "amount_cents" and isinstance(sent[field], int):
                    stake = stake._replace(cents=abs(found - sent[field]))
                yield AuditViolation(key[1], "an effect differs from its command", detail, [stake])
    if claim["status"] == "completed":
        yield from _against_completed(key, claim, in_effect, steps, ledgers)
    elif claim["status"] == "cancelled":
        by_hand = _by_hand(claim)
        left = [effect for effect in in_effect if effect.operation_id not in by_hand]
        yield from _against_cancelled(key, claim, left, steps, ledgers)
        for action, undos in ledgers.undone(key).items():
            if action in by_hand and claim.get("disputed"):
                detail = f"{undos[0].kind} was confirmed by an operator, and its participant ran it"
                yield AuditViolation(
                    key[1], "undone by hand and again", detail, [stake_of(undos[0], -1)]
                )


def _against_completed(
    key: SagaKey,
    claim: Claim,
    in_effect: list[Effect],
    steps: dict[str, StepReport],
    ledgers: Ledgers,
) -> Iterator[AuditViolation]:
    saga, by_step = key[1], defaultdict(list)
    for effect in in_effect:
        by_step[step_of(effect.operation_id)].append(effect)
    sent = _latest_attempts(claim)
    for name, step in steps.items():
        if step["participant"] not in ledgers.audited or step["harmless"] or "child" in step:
            continue
        its = by_step[name]
        if step.get("refused"):
            for effect in its:
                if effect.operation_id not in _by_hand(claim):
                    detail = f"{name} was refused, and {effect.kind} stands"
                    yield AuditViolation(
                        saga, "a refused step has an effect", detail, [stake_of(effect)]
                    )
            if not its:
                rule = "a refused step can still happen"
                yield from _unfenced(key, rule, sent[name], claim, ledgers)
            continue
        if name in claim.get("done_by_hand", ()):
            for effect in its:
                detail = f"{name} was done by an operator, and {effect.kind} stands"
                yield AuditViolation(saga, "done by hand and again", detail, [stake_of(effect)])
            continue
        # A saga is not expected to have run a step that was added after it started.
        expected = claim["since_us"] > step["since_us"] or name in sent
        if len(its) > 1 or (expected and not its):
            detail = f"{len(its)} {step['command']} stand" + (
                f" for {name}" if "steps" in claim else ""
            )
            rule = "completed without exactly one of each effect"
            stakes = [stake_of(effect) for effect in its[1:]]
            if not its:
                operation = sent.get(name) or operation_id(*key, name)
                stakes = [intended(key, operation, claim, ledgers)]
            yield AuditViolation(saga, rule, detail, stakes)


def _against_pruned_workflow(
    key: SagaKey, claim: Claim, ledgers: Ledgers
) -> Iterator[AuditViolation]:
    """With no plan, only what has a compensation can be told from a notification."""
    if claim["status"] == "completed":
        for undos in ledgers.undone(key).values():
            detail = f"{undos[0].kind} took place"
            yield AuditViolation(
                key[1], "completed, but an effect was undone", detail, [stake_of(undos[0])]
            )
        return
    for effect in _each_once(ledgers.in_effect(key)):
        if effect.kind in ledgers.reversible or effect.amount_cents:
            detail = f"{effect.kind} stands"
            yield AuditViolation(
                key[1], "cancelled, but an effect stands", detail, [stake_of(effect)]
            )


def _is_stray(effect: Effect, claim: Claim, steps: dict[str, StepReport]) -> bool:
    """Whether neither the saga's plan nor its own handlers account for an effect."""
    if step_of(effect.operation_id) in (START, *steps):
        return False
    if "steps" in claim:  # A workflow sends nothing that is not in its plan.
        return True
    sent = claim["commands"].get(effect.operation_id)
    # A step's command under a name that no step has is what a renamed step leaves behind.
    if (sent["type"] if sent else effect.kind) in [step["command"] for step in steps.values()]:
        return True
    return bool(claim["commands"]) and not sent  # A pruned saga no longer says what it sent.


def _against_cancelled(
    key: SagaKey,
    claim: Claim,
    in_effect: list[Effect],
    steps: dict[str, StepReport],
    ledgers: Ledgers,
) -> Iterator[AuditViolation]:
    for effect in in_effect:
        if _matters(effect.operation_id, steps):
            detail = f"{effect.kind} stands"
            yield AuditViolation(
                key[1], "cancelled, but an effect stands", detail, [stake_of(effect)]
            )
    for operation in claim["commands"]:
        if _matters(operation, steps):
            rule = "cancelled, but an effect can still happen"
            yield from _unfenced(key, rule, operation, claim, ledgers)


def _unfenced(
    key: SagaKey, rule: str, operation: str, claim: Claim, ledgers: Ledgers
) -> Iterator[AuditViolation]:
    command, state = claim["commands"][operation], ledgers.state(operation)
    if command["to"] in ledgers.audited and state in ("unseen", "under way"):
        detail = f"{command['type']} is {state}, and no fence stops it"
        yield AuditViolation(key[1], rule, detail, [intended(key, operation, claim, ledgers)])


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


def _each_once(effects: list[Effect]) -> list[Effect]:
    """One effect for each operation, since repeats are reported separately."""
    return list({effect.operation_id: effect for effect in effects}.values())


def _amount(stakes: Sequence[AmountAtStake]) -> str:
    return format_amount(sum(stake.cents for stake in stakes))
