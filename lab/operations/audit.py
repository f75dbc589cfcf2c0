"""Compares what the coordinator claims with what the participants' own ledgers show.

It shares no logic with the sagas: it counts effects.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ...services import Effect
from ...shared.jetstream.rpc import NoAnswer
from ...shared.values import Json, format_amount
from ...shared.wire.messages import START, split_operation_id
from .child_audit import against_children, against_parent, child_types
from .event_audit import EventFindings, audit_events
from .view import LabView

SagaKey = tuple[str, str]

# The shipped effects have plural names in results. Any other goes by its command.
LEDGER_NAMES = {
    "charge": "charges",
    "refund": "refunds",
    "reserve": "reservations",
    "release": "releases",
}


class Violation(NamedTuple):
    saga: str | None
    rule: str
    detail: str
    amount_cents: int = 0


class Ledgers:
    """The ledgers of all participants, indexed by saga and operation."""

    def __init__(self, by_participant: dict[str, Json]) -> None:
        self.audited = {name for name, b in by_participant.items() if b["effects"] is not None}
        self.done: dict[SagaKey, dict[str, list[Effect]]] = defaultdict(dict)
        self.undone: dict[SagaKey, dict[str, list[Effect]]] = defaultdict(dict)
        self.states: dict[str, str] = {}
        # The kinds of effect that some compensation undoes.
        self.reversible = {kind for b in by_participant.values() for kind in b["undoes"].values()}
        self.counts = Counter(dict.fromkeys([*LEDGER_NAMES.values(), "fenced"], 0))
        self.broken = [
            Violation(None, "books do not add up", f"{name}: {text}")
            for name, ledger in by_participant.items()
            for text in ledger["broken"]
        ]
        for ledger in by_participant.values():
            for effect in map(Effect._make, ledger["effects"] or ()):
                side = self.undone if effect.kind in ledger["undoes"] else self.done
                key = split_operation_id(effect.operation_id)[:2]
                side[key].setdefault(effect.operation_id, []).append(effect)
                self.counts[LEDGER_NAMES.get(effect.kind, effect.kind)] += 1
            self.states |= {key: record[1] for key, record in ledger["operations"].items()}
        self.counts["fenced"] = sum(state == "fenced" for state in self.states.values())

    def in_effect(self, saga: SagaKey) -> list[Effect]:
        undone = self.undone.get(saga, {})
        return [
            effect
            for operation, effects in self.done.get(saga, {}).items()
            for effect in effects[len(undone.get(operation, ())) :]
        ]


async def audit(view: LabView) -> Json:
    """Read the sagas' states ("claims"), then the ledgers, then the states again.

    Only sagas that did not change between the two readings are judged.
    """
    accepted = view.directory.accepted()
    before = {name: await view.ask_saga(name, "claims") for name in view.saga_types}
    ledgers, lacking = {}, {}
    for name in view.participants:
        try:
            ledgers[name] = await view.ask_participant(name, "books")
        except NoAnswer as error:
            lacking[name] = str(error)
    after = {t: await view.ask_saga(t, "claims", with_commands=False) for t in view.saga_types}
    publishers = [name for name, ledger in ledgers.items() if ledger.get("publishes")]
    events = await audit_events(view, publishers)
    return judge(before, Ledgers(ledgers), after, accepted, lacking, events)


def judge(
    before: dict[str, Json],
    ledgers: Ledgers,
    after: dict[str, Json],
    accepted: set[SagaKey],
    lacking: dict[str, str],
    events: EventFindings | None = None,
) -> Json:
    events = events or EventFindings()
    lacking = events.lacking | lacking
    violations, unjudged, exposure = list(ledgers.broken), 0, 0
    violations += [Violation(saga, "a domain event was lost", what) for saga, what in events.lost]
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
            continue
        for saga_id, claim in claims["sagas"].items():
            key, first = (saga_type, saga_id), earlier["sagas"].get(saga_id)
            violations += _repeats(key, ledgers)
            same = first and first["settled"] and first["status"] == claim["status"]
            steps = _plan_of(first, earlier) if same else {}
            found: list[Violation] = []
            if same and earlier.get("is_workflow") and "steps" not in first:
                pruned_workflows += key in ledgers.done
                found += _against_pruned_workflow(key, first, ledgers)
            elif same:
                found += _against_claim(key, first, steps, ledgers)
                mismatches = against_children(key, first, steps, steady)
                found += [Violation(saga_id, *mismatch) for mismatch in mismatches]
            violations += [Violation(saga_id, *one) for one in against_parent(first or {}, steady)]
            # A saga that handled a record meanwhile may have reopened, so a mismatch proves
            # nothing.
            if same and claim["settled"] and (first["head"] == claim["head"] or not found):
                violations += found
                if _by_hand(first) & {effect.operation_id for effect in ledgers.in_effect(key)}:
                    lacking[saga_id] = "an operator undid an effect by hand, and no ledger shows it"
                for name in _to_audit(first, steps) - ledgers.audited:
                    lacking.setdefault(name, f"{name} does not list its effects")
                for name in child_types(steps) - after.keys():
                    lacking[name] = f"{saga_type} has children of type {name}, which is not running"
            else:
                unjudged += 1
                exposure += sum(effect.amount_cents or 0 for effect in ledgers.in_effect(key))
        violations += _without_saga(saga_type, claims["sagas"], accepted, ledgers)

    exposure += sum(violation.amount_cents for violation in violations)
    is_open = unjudged or events.counts["on_their_way"]
    verdict = "undecided" if is_open else "not audited" if lacking else "pass"
    return {
        "verdict": "fail" if violations else verdict,
        "violations": [
            {"saga": saga, "rule": rule, "amount": format_amount(cents), "detail": detail}
            for saga, rule, detail, cents in violations
        ],
        "exposure": format_amount(exposure),
        "open": unjudged,
        "not_audited": lacking,
        # Their plans are gone, so a missing effect would not be noticed.
        **({"pruned_workflows": pruned_workflows} if pruned_workflows else {}),
        "domain_events": events.counts,
        "ledgers": dict(ledgers.counts),
    }


def _plan_of(claim: Json, claims: Json) -> Json:
    """A workflow's own plan, or else the plan of the version that the saga started under."""
    default = claims["plans"][claim["plan"]] if "plan" in claim else claims["steps"]
    steps: Json = claim.get("steps", default)
    return steps


def _to_audit(claim: Json, steps: Json) -> set[str]:
    """The participants in which the saga may have had an effect."""
    if not claim["commands"] and "steps" not in claim:  # A pruned saga no longer says what it sent.
        return {step["participant"] for step in steps.values() if not step["harmless"]}
    return {c["to"] for operation, c in claim["commands"].items() if _matters(operation, steps)}


def _by_hand(claim: Json) -> set[str]:
    """The actions that an operator has undone."""
    return {action for action, is_so in claim.get("undone_by_hand", {}).items() if is_so}


def _matters(operation: str, steps: Json) -> bool:
    return not steps.get(_step_of(operation), {}).get("harmless")


def _repeats(key: SagaKey, ledgers: Ledgers) -> Iterator[Violation]:
    done, undone = ledgers.done.get(key, {}), ledgers.undone.get(key, {})
    for effects in (*done.values(), *undone.values()):
        if len(effects) > 1:
            detail = f"{effects[0].kind} took place {len(effects)} times"
            yield Violation(key[1], "an effect happened twice", detail, _cents(effects[1:]))
    for operation in undone.keys() - done.keys():
        detail = f"{undone[operation][0].kind} with nothing to undo"
        yield Violation(key[1], "undone but never done", detail, _cents(undone[operation]))


def _against_claim(key: SagaKey, claim: Json, steps: Json, ledgers: Ledgers) -> Iterator[Violation]:
    # Repeated effects are reported separately, so here each operation counts once.
    in_effect = list({effect.operation_id: effect for effect in ledgers.in_effect(key)}.values())
    for effect in [effect for effect in in_effect if _is_stray(effect, claim, steps)]:
        in_effect.remove(effect)
        detail = f"{effect.kind} stands under {effect.operation_id}"
        yield Violation(key[1], "an effect belongs to no step", detail, _cents([effect]))
    for effect in in_effect:
        sent = claim["commands"].get(effect.operation_id, {}).get("data", {})
        for field in ("amount_cents", "quantity"):
            found = getattr(effect, field)
            if found is not None and sent.get(field, found) != found:
                detail = f"{effect.kind}: {field} is {found}, not {sent[field]}"
                yield Violation(
                    key[1], "an effect differs from its command", detail, _cents([effect])
                )
    if claim["status"] == "completed":
        yield from _against_completed(key[1], claim, in_effect, steps, ledgers)
    elif claim["status"] == "cancelled":
        by_hand = _by_hand(claim)
        left = [effect for effect in in_effect if effect.operation_id not in by_hand]
        yield from _against_cancelled(key[1], claim, left, steps, ledgers)
        for action, undos in ledgers.undone.get(key, {}).items():
            if action in by_hand and claim.get("disputed"):
                detail = f"{undos[0].kind} was confirmed by an operator, and its participant ran it"
                yield Violation(key[1], "undone by hand and again", detail, _cents(undos[:1]))


def _against_completed(
    saga: str, claim: Json, in_effect: list[Effect], steps: Json, ledgers: Ledgers
) -> Iterator[Violation]:
    by_step = defaultdict(list)
    for effect in in_effect:
        by_step[_step_of(effect.operation_id)].append(effect)
    sent = {_step_of(operation): operation for operation in claim["commands"]}
    for name, step in steps.items():
        if step["participant"] not in ledgers.audited or step["harmless"] or "child" in step:
            continue
        its = by_step[name]
        if step.get("refused"):
            for effect in its:
                if effect.operation_id not in _by_hand(claim):
                    detail = f"{name} was refused, and {effect.kind} stands"
                    yield Violation(saga, "a refused step has an effect", detail, _cents([effect]))
            if not its:
                rule = "a refused step can still happen"
                yield from _unfenced(saga, rule, sent[name], claim, ledgers)
            continue
        # A saga is not expected to have run a step that was added after it started.
        expected = claim["since_us"] > step["since_us"] or name in sent
        if len(its) > 1 or (expected and not its):
            detail = f"{len(its)} {step['command']} stand" + (
                f" for {name}" if "steps" in claim else ""
            )
            rule = "completed without exactly one of each effect"
            yield Violation(saga, rule, detail, _cents(its[1:] or in_effect))


def _against_pruned_workflow(key: SagaKey, claim: Json, ledgers: Ledgers) -> Iterator[Violation]:
    """With no plan, only what has a compensation can be told from a notification."""
    if claim["status"] == "completed":
        for undos in ledgers.undone.get(key, {}).values():
            detail = f"{undos[0].kind} took place"
            yield Violation(key[1], "completed, but an effect was undone", detail, _cents(undos))
        return
    for effect in ledgers.in_effect(key):
        if effect.kind in ledgers.reversible or effect.amount_cents:
            detail = f"{effect.kind} stands"
            yield Violation(key[1], "cancelled, but an effect stands", detail, _cents([effect]))


def _is_stray(effect: Effect, claim: Json, steps: Json) -> bool:
    """Whether neither the saga's plan nor its own handlers account for an effect."""
    if _step_of(effect.operation_id) in (START, *steps):
        return False
    if "steps" in claim:  # A workflow sends nothing that is not in its plan.
        return True
    sent = claim["commands"].get(effect.operation_id)
    # A step's command under a name that no step has is what a renamed step leaves behind.
    if (sent["type"] if sent else effect.kind) in [step["command"] for step in steps.values()]:
        return True
    return bool(claim["commands"]) and not sent  # A pruned saga no longer says what it sent.


def _against_cancelled(
    saga: str, claim: Json, in_effect: list[Effect], steps: Json, ledgers: Ledgers
) -> Iterator[Violation]:
    for effect in in_effect:
        if _matters(effect.operation_id, steps):
            detail = f"{effect.kind} stands"
            yield Violation(saga, "cancelled, but an effect stands", detail, _cents([effect]))
    for operation in claim["commands"]:
        if _matters(operation, steps):
            rule = "cancelled, but an effect can still happen"
            yield from _unfenced(saga, rule, operation, claim, ledgers)


def _unfenced(
    saga: str, rule: str, operation: str, claim: Json, ledgers: Ledgers
) -> Iterator[Violation]:
    command, state = claim["commands"][operation], ledgers.states.get(operation, "unseen")
    if command["to"] in ledgers.audited and state in ("unseen", "under way"):
        detail = f"{command['type']} is {state}, and no fence stops it"
        yield Violation(saga, rule, detail, command["data"].get("amount_cents", 0))


def _without_saga(
    saga_type: str, sagas: Json, accepted: set[SagaKey], ledgers: Ledgers
) -> Iterator[Violation]:
    for key, operations in ledgers.done.items():
        if key[0] == saga_type and key[1] not in sagas:
            detail = " and ".join(effects[0].kind for effects in operations.values())
            yield Violation(
                key[1], "an effect without a saga", detail, _cents(ledgers.in_effect(key))
            )
    for key in sorted(accepted):
        if key[0] == saga_type and key[1] not in sagas:
            yield Violation(
                key[1], "accepted, but there is no saga", "the client was told it began"
            )


def _step_of(operation: str) -> str:
    return split_operation_id(operation)[2].partition("~")[0]


def _cents(effects: list[Effect]) -> int:
    return sum(effect.amount_cents or 0 for effect in effects)
