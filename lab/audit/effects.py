"""The rules about one saga and its effects. They share no logic with the sagas: they count.

A step that stands has exactly one effect, and any other has none. The saga's status says which
steps stand, except for those that it has committed, and for those of a saga that is still open.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ...coordinator.storage.queries.answers import Claim, StepReport
from ...services import Effect
from ...shared.wire.messages import START, OperationId, operation_id, step_of
from .exposure import (
    AmountAtStake,
    at_risk,
    data_sent,
    intended,
    is_pruned,
    stake_of,
    standing_under,
    undone_too_often,
)
from .tables import Ledgers, SagaKey

STOPPED = ("cancelled", "terminated")


class AuditViolation(NamedTuple):
    saga: str | None
    rule: str
    detail: str
    stakes: Sequence[AmountAtStake] = ()


def committed_steps(claim: Claim) -> dict[str, bool]:
    return claim["outcomes"]["committed"] if "outcomes" in claim else {}


def listed_as_kept(claim: Claim) -> list[str]:
    return claim["outcomes"]["listed"] if "outcomes" in claim else []


def is_at_rest(
    key: SagaKey, first: Claim, later: Claim, steps: dict[str, StepReport], ledgers: Ledgers
) -> bool:
    """Whether an open saga has left nothing for a later audit to decide."""
    is_so = "outcomes" in first and first["outcomes"]["is_at_rest"] and later["status"] == "pending"
    return is_so and not any(matters(one.operation, steps) for one in at_risk(key, first, ledgers))


def unseen_of(
    key: SagaKey, claim: Claim, steps: dict[str, StepReport], ledgers: Ledgers
) -> dict[str, str]:
    """What the ledgers cannot show of a saga, by the name of that saga or of a participant."""
    unseen = {
        name: f"{name} does not list its effects"
        for name in _to_audit(claim, steps) - ledgers.audited
    }
    if _by_hand(claim) & {effect.operation_id for effect in ledgers.in_effect(key)}:
        unseen[key[1]] = "an operator undid an effect by hand, and no ledger shows it"
    if any(matters(operation_id(*key, name), steps) for name in claim.get("done_by_hand", ())):
        unseen[key[1]] = "an operator did a step by hand, and no ledger shows it"
    return unseen


def _to_audit(claim: Claim, steps: dict[str, StepReport]) -> set[str]:
    """The participants in which the saga may have had an effect."""
    if not claim["commands"] and "steps" not in claim:  # A pruned saga no longer says what it sent.
        return {step["participant"] for step in steps.values() if not step["harmless"]}
    return {c["to"] for operation, c in claim["commands"].items() if matters(operation, steps)}


def _by_hand(claim: Claim) -> set[str]:
    """The actions that an operator has undone."""
    return {action for action, is_so in claim.get("undone_by_hand", {}).items() if is_so}


def matters(operation: str, steps: dict[str, StepReport]) -> bool:
    step = steps.get(step_of(operation))
    return not (step and step["harmless"])


def repeats(key: SagaKey, ledgers: Ledgers) -> Iterator[AuditViolation]:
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


def latest_attempts(claim: Claim) -> dict[str, str]:
    """The id of the operation that each step sent last."""
    return {step_of(operation): operation for operation in claim["commands"]}


def against_open(
    key: SagaKey, first: Claim, later: Claim, steps: dict[str, StepReport], ledgers: Ledgers
) -> Iterator[AuditViolation]:
    """An effect precedes its reply, so the ledgers have every success of the first reading.

    They may also have what the saga has sent since, of which that reading knows nothing.
    """
    if (outcomes := first.get("outcomes")) is None:
        return
    may_have_undone = first["head"] != later["head"] and later["status"] not in (
        "pending",
        "completed",
    )
    succeeded = () if may_have_undone else outcomes["succeeded"]
    stands = {name: True for name in succeeded if name in steps and not steps[name].get("refused")}
    known = stands | outcomes["committed"]
    in_effect = []
    for effect in _judged_effects(key, first, ledgers):
        made = OperationId.parse(effect.operation_id)
        if made.step in known:
            in_effect.append(effect)
        elif made.round < first.get("round", 1) and _is_stray(effect, first, steps):
            yield _stray(key, effect)
    yield from _against_commands(key, first, in_effect)
    yield from _against_outcomes(key, first, known, in_effect, steps, ledgers)


def against_settled(
    key: SagaKey, claim: Claim, steps: dict[str, StepReport], ledgers: Ledgers
) -> Iterator[AuditViolation]:
    in_effect, committed = [], committed_steps(claim)
    for effect in _judged_effects(key, claim, ledgers):
        if _is_stray(effect, claim, steps):
            yield _stray(key, effect)
        else:
            in_effect.append(effect)
    yield from _against_commands(key, claim, in_effect)
    if claim["status"] == "completed":
        known = {name: not step.get("refused") for name, step in steps.items()} | committed
        yield from _against_outcomes(key, claim, known, in_effect, steps, ledgers)
    elif claim["status"] in STOPPED:
        yield from _against_outcomes(key, claim, committed, in_effect, steps, ledgers)
        yield from _against_stopped(key, claim, in_effect, steps, ledgers)
        yield from _against_list(key, claim)


def _judged_effects(key: SagaKey, claim: Claim, ledgers: Ledgers) -> list[Effect]:
    in_effect = _each_once(ledgers.in_effect(key))
    return [effect for effect in in_effect if not is_pruned(effect.operation_id, claim)]


def _stray(key: SagaKey, effect: Effect) -> AuditViolation:
    detail = f"{effect.kind} stands under {effect.operation_id}"
    return AuditViolation(key[1], "an effect belongs to no step", detail, [stake_of(effect)])


def _against_commands(
    key: SagaKey, claim: Claim, in_effect: list[Effect]
) -> Iterator[AuditViolation]:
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


def _against_outcomes(
    key: SagaKey,
    claim: Claim,
    known: Mapping[str, bool],
    in_effect: list[Effect],
    steps: dict[str, StepReport],
    ledgers: Ledgers,
) -> Iterator[AuditViolation]:
    """`known` has the steps to judge, each with whether it stands."""
    saga, by_step = key[1], defaultdict(list)
    for effect in in_effect:
        by_step[step_of(effect.operation_id)].append(effect)
    sent, audited = latest_attempts(claim), ledgers.audited
    for name, step in steps.items():
        is_in_a_ledger = step["participant"] in audited and not (
            step["harmless"] or "child" in step
        )
        if name not in known or not is_in_a_ledger:
            continue
        its = by_step[name]
        if not known[name]:
            for effect in its:
                if effect.operation_id not in _by_hand(claim):
                    detail = f"{name} was refused, and {effect.kind} stands"
                    yield AuditViolation(
                        saga, "a refused step has an effect", detail, [stake_of(effect)]
                    )
            if not its and name in sent:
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
            if claim["status"] == "completed":
                rule = "completed without exactly one of each effect"
            else:
                how = "is kept" if name in committed_steps(claim) else "has succeeded"
                rule = f"a step {how} without exactly one effect"
            stakes = [stake_of(effect) for effect in its[1:]]
            if not its:
                operation = sent.get(name) or operation_id(*key, name)
                stakes = [intended(key, operation, claim, ledgers)]
            yield AuditViolation(saga, rule, detail, stakes)


def against_pruned_workflow(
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
    if "has_kept" in claim:  # Nothing says any longer which effects it has kept.
        return
    for effect in _each_once(ledgers.in_effect(key)):
        if effect.kind in ledgers.reversible or effect.amount_cents:
            detail = f"{effect.kind} stands"
            rule = f"{claim['status']}, but an effect stands"
            yield AuditViolation(key[1], rule, detail, [stake_of(effect)])


def _is_stray(effect: Effect, claim: Claim, steps: dict[str, StepReport]) -> bool:
    """Whether neither the saga's plan nor its own handlers account for an effect."""
    if (name := step_of(effect.operation_id)) == START or name in steps:
        return False
    if "steps" in claim:  # A workflow sends nothing that is not in its plan.
        return True
    sent = claim["commands"].get(effect.operation_id)
    # A step's command under a name that no step has is what a renamed step leaves behind.
    if (sent["type"] if sent else effect.kind) in [step["command"] for step in steps.values()]:
        return True
    return bool(claim["commands"]) and not sent  # A pruned saga no longer says what it sent.


def _against_stopped(
    key: SagaKey,
    claim: Claim,
    in_effect: list[Effect],
    steps: dict[str, StepReport],
    ledgers: Ledgers,
) -> Iterator[AuditViolation]:
    """Of what a cancelled or terminated saga has not committed, nothing may be left."""
    saga, status, by_hand, committed = (
        key[1],
        claim["status"],
        _by_hand(claim),
        committed_steps(claim),
    )

    def must_be_gone(operation: str) -> bool:
        is_final = step_of(operation) in committed or is_pruned(operation, claim)
        return matters(operation, steps) and not is_final

    for effect in in_effect:
        if must_be_gone(effect.operation_id) and effect.operation_id not in by_hand:
            rule = f"{status}, but an effect stands"
            yield AuditViolation(saga, rule, f"{effect.kind} stands", [stake_of(effect)])
    for operation in filter(must_be_gone, claim["commands"]):
        rule = f"{status}, but an effect can still happen"
        yield from _unfenced(key, rule, operation, claim, ledgers)
    for action, undos in ledgers.undone(key).items():
        if action in by_hand and claim.get("disputed"):
            detail = f"{undos[0].kind} was confirmed by an operator, and its participant ran it"
            yield AuditViolation(saga, "undone by hand and again", detail, [stake_of(undos[0], -1)])


def _against_list(key: SagaKey, claim: Claim) -> Iterator[AuditViolation]:
    """The steps that it tells its users it has kept must be those that it is judged by."""
    listed = listed_as_kept(claim)
    is_cut = bool(listed) and listed[0].startswith("+")
    own = (name for name in listed[is_cut:] if "/" not in name)  # A child answers for the others.
    named = {name for name in own if not is_pruned(operation_id(*key, name), claim)}
    kept = {name for name, stands in committed_steps(claim).items() if stands}
    if wrong := named - kept if is_cut else named ^ kept:
        detail = f"it is wrong about {', '.join(sorted(wrong))}"
        yield AuditViolation(key[1], "its list of kept steps is wrong", detail)


def _unfenced(
    key: SagaKey, rule: str, operation: str, claim: Claim, ledgers: Ledgers
) -> Iterator[AuditViolation]:
    command, state = claim["commands"][operation], ledgers.state(operation)
    if command["to"] in ledgers.audited and state in ("unseen", "under way"):
        detail = f"{command['type']} is {state}, and no fence stops it"
        yield AuditViolation(key[1], rule, detail, [intended(key, operation, claim, ledgers)])


def _each_once(effects: list[Effect]) -> list[Effect]:
    """One effect for each operation, since repeats are reported separately."""
    return list({effect.operation_id: effect for effect in effects}.values())
