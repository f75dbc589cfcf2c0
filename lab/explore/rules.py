"""What must hold in every state. The rules compare the saga's claims with what really happened."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ...coordinator import Progress, Saga, Standing, Workflow
from ...coordinator.core.decide import open_engine
from ...coordinator.steps.calls import KEPT, KeptSteps
from ...coordinator.steps.saga_of_steps import SagaOfSteps
from ...coordinator.workflows.workflow import running
from ...services.protocol.admission import ActionState, UndoState
from ...shared.errors import describe
from ...shared.wire.messages import INQUIRE
from . import workflow_rules
from .answer_order import OrderCheck
from .facts import Facts, facts_of
from .model import Model, State
from .network import TriggerKind, step_of
from .reductions import HIDDEN, NotReducible, hiding
from .saga_model import Role, SagaModel

S = TypeVar("S", bound=Saga)

RULES = {
    "settled-with-unknown-outcome": "it never settles while an outcome is unknown",
    "success-not-compensated": "it is never cancelled while a success stands",
    "completed-without-effect": "it completes only with every step done and none undone",
    "compensation-without-success": "it compensates only what has succeeded",
    "effect-twice": "no step takes effect twice",
    "terminated-unlisted": "once terminated, it lists exactly the steps that stand",
    "settlement-changed": "once it has settled, it stays so",
    "handler-error": "no handler raises",
    "cannot-settle": "from every state it can still settle",
    "completion-unreachable": "some ordering completes it",
}

# These are checked as well if the saga is a workflow.
WORKFLOW_RULES = {
    "function-parked": "its function raises nothing but Abort and StepRefused",
    "fallback-too-early": "it goes on without a step only once that step cannot take effect",
    "order-dependent": "its commands and its result do not depend on the order of its answers",
    "child-outlives-parent": "it is never cancelled while a child runs or stands",
    "irreversible-child": "no child has a point of no return while its parent can still cancel",
    "ambiguous-wait": "no two of its waits can take each other's messages",
    "kept-step-undone": "it never compensates a step that a commit has kept",
    "earlier-timer": "a timer of an earlier round changes nothing",
    "key-not-released": "once it has settled, it releases its business keys",
}

# The name of a broken rule, and a sentence on how it was broken.
Finding = tuple[str, str]


@dataclass(frozen=True)
class Snapshot(Generic[S]):
    """The view of one state that is passed to an invariant."""

    saga: S
    standing: Standing
    ended: bool
    # The steps whose effects stand at their participants, whether or not the saga knows it.
    effects: frozenset[str]
    # The names of all actions and compensations that the saga has sent so far.
    sent: frozenset[str]


# An invariant holds unless it returns False or raises.
Invariant = Callable[[Snapshot[Any]], bool | None]


def name_of(invariant: object) -> str:
    return getattr(invariant, "__name__", repr(invariant))


class RuleChecker:
    """Checks states and transitions against the safety rules and the user's invariants."""

    def __init__(
        self, model: Model, invariants: Sequence[Invariant], ignore: Collection[str]
    ) -> None:
        self.orders = None if "order-dependent" in ignore else OrderCheck(model.reductions)
        self._model = model
        self._invariants = invariants
        self._hidden = {name for one in model.reductions for name in HIDDEN.get(one, ())}
        self._of_states: dict[State, list[Finding]] = {}
        self._of_transitions: dict[tuple[int, int], list[Finding]] = {}

    def of_transition(self, family_state: int, bit: int) -> list[Finding]:
        family, address = self._model.family, self._model.network.triggers[bit].to
        key = (family.states[family_state].members.get(address, 0), bit)
        if (findings := self._of_transitions.get(key)) is None:
            member = family.members[address]
            findings = self._of_transitions[key] = _about(member, self._check_move(member, *key))
        return findings

    def of_state(self, state: State) -> list[Finding]:
        key = (state[0], state[1], state[2] & self._model.network.commands)
        if key not in self._of_states:
            self._of_states[key] = [
                finding
                for facts in facts_of(self._model, key)
                for finding in _about(facts.member, self._check(facts))
            ]
        return self._of_states[key]

    def _check_move(self, member: SagaModel, saga_state: int, bit: int) -> Iterator[Finding]:
        transition = member.transition(saga_state, bit)
        if transition.error:
            yield "handler-error", transition.error
            return
        before = member.states[saga_state].instance
        after = member.states[transition.saga_state].instance
        if before and after and before.ended:
            was, now = before.standing.status, after.standing.status
            if not after.ended or was != now:
                yield "settlement-changed", f"it had settled as {was}, and now it is {now}"
        if member.is_workflow:
            yield from workflow_rules.of_move(self._model, member, saga_state, bit, self.orders)

    def _check(self, facts: Facts) -> Iterator[Finding]:
        for trigger in facts.sent:
            state = facts.record(trigger.operation_id).action
            if trigger.kind is TriggerKind.UNDO and state is not ActionState.SUCCEEDED:
                detail = f"{trigger.type} is sent while {facts.name(trigger)} is {state}"
                yield "compensation-without-success", detail
            if trigger.kind is TriggerKind.UNDO and facts.is_kept(trigger.operation_id):
                detail = f"{trigger.type} is sent, although a commit has kept {facts.name(trigger)}"
                yield "kept-step-undone", detail
        for step, count in Counter(map(step_of, facts.standing_actions())).items():
            if count > 1:
                yield "effect-twice", f"{step} has taken effect {count} times"
        if facts.instance.ended:
            yield from _check_settled(facts)
        if facts.workflow:
            yield from workflow_rules.of_state(facts, facts.workflow)
        if self._invariants and facts.member.role is Role.ROOT:
            yield from self._check_own(self._snapshot(facts))

    def _snapshot(self, facts: Facts) -> Snapshot[Any]:
        member, instance = facts.member, facts.instance
        engine = open_engine(member.saga, member.saga_id, facts.stored)
        saga, standing = engine.view(), instance.standing.model_copy()
        if isinstance(saga, Workflow):
            # What a reduction hides is taken away, so that an invariant cannot read it unnoticed.
            workflow = running(engine)
            for name in self._hidden:
                vars(standing).pop(name, None)
                vars(workflow.inbox).pop(name, None)
                for progress in workflow.calls.all.values() if hasattr(Progress, name) else ():
                    delattr(progress, name)
        names = frozenset(trigger.type for trigger in facts.sent if trigger.type != INQUIRE)
        effects = frozenset(map(step_of, facts.standing_actions()))
        return Snapshot(saga, standing, instance.ended, effects, names)

    def _check_own(self, snapshot: Snapshot[Any]) -> Iterator[Finding]:
        for invariant in self._invariants:
            try:
                held = invariant(snapshot)
            except Exception as error:
                if isinstance(error, AttributeError) and error.name in self._hidden:
                    raise NotReducible(hiding([str(error.name)])) from None
                yield name_of(invariant), describe(error).partition("\n")[0]
            else:
                if held is not None and not held:
                    yield name_of(invariant), "the invariant does not hold"


def _check_settled(facts: Facts) -> Iterator[Finding]:
    standing, sent = facts.instance.standing, facts.sent
    status = standing.status
    undecided = [
        facts.name(trigger)
        for trigger in sent
        if trigger.kind is TriggerKind.ACTION
        and facts.matters(trigger.operation_id)
        and facts.is_undecided(trigger.operation_id)
        and not (facts.is_child(trigger.operation_id) and status == "cancelled")
    ]
    if undecided:
        detail = f"it is {status}, but {' and '.join(undecided)} can still take effect"
        yield "settled-with-unknown-outcome", detail
    elif standing.unknown:
        detail = f"it is {status} with no outcome for {' and '.join(standing.unknown)}"
        yield "settled-with-unknown-outcome", detail
    if status == "cancelled":
        # A saga withdraws a compensation when an operator reports having made it by
        # hand. The model trusts that report.
        by_hand = {
            trigger.operation_id for trigger in sent if trigger.kind is TriggerKind.UNDO_INQUIRY
        }
        for trigger in sent:
            action = trigger.operation_id
            if (
                trigger.kind is not TriggerKind.ACTION
                or action in by_hand
                or not facts.matters(action)
                or facts.is_kept(action)
            ):
                continue
            if not facts.is_child(action):
                if facts.record(action).stands:
                    detail = f"it is cancelled, but {facts.name(trigger)} stands"
                    yield "success-not-compensated", detail
            elif facts.record(action).stands or facts.is_undecided(action):
                how = "is not undone" if facts.record(action).stands else "can still run"
                detail = f"it is cancelled, but its child {step_of(action)} {how}"
                yield "child-outlives-parent", detail
    elif status == "terminated" and issubclass(facts.member.saga, SagaOfSteps):
        yield from _check_terminated(facts)
    elif status == "completed":
        undone = {trigger.operation_id for trigger in sent if trigger.kind is TriggerKind.UNDO}
        undone |= facts.cancelling_children()
        lasting = {step_of(action) for action in facts.standing_actions() if action not in undone}
        for name, step in facts.steps.items():
            is_passed_over = facts.workflow and facts.calls[name].passed_over
            if name not in lasting and not (step.harmless or is_passed_over):
                what = name if facts.workflow else step.name
                yield "completed-without-effect", f"it is completed, but no {what} stands for good"


def _check_terminated(facts: Facts) -> Iterator[Finding]:
    for undo in (trigger for trigger in facts.sent if trigger.kind is TriggerKind.UNDO):
        record = facts.record(undo.operation_id)
        if record.undo is UndoState.NONE and not undo.is_for_saga:
            detail = f"it is terminated, but {undo.type} can still take effect"
            yield "settled-with-unknown-outcome", detail
    standing = {step_of(action) for action in facts.standing_actions() if facts.matters(action)}
    kept = KEPT.get(facts.stored.parts) or KeptSteps()
    own = [name for name in kept.steps if "/" not in name]  # A child answers for the others.
    own_count = kept.count - len(kept.steps) + len(own)
    if own_count != len(standing) or not standing.issuperset(own):
        listed, real = (", ".join(sorted(steps)) or "nothing" for steps in (own, standing))
        yield "terminated-unlisted", f"it lists {listed} as standing, and what stands is {real}"


def _about(member: SagaModel, findings: Iterator[Finding]) -> list[Finding]:
    where = f"in {member.title}, " if member.role.is_child else ""
    return [(rule, where + detail) for rule, detail in findings]
