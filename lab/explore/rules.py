"""What must hold in every state. The rules compare the saga's claims with what really happened."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ...coordinator import Saga, Standing
from ...coordinator.core.instance import Instance
from ...services.protocol.admission import ActionState
from ...shared.errors import describe
from ...shared.wire.messages import INQUIRE
from .model import Model, State
from .network import Kind, Trigger
from .participant_model import OperationRecord, step_of
from .saga_model import Transition

S = TypeVar("S", bound=Saga)

RULES = {
    "settled-with-unknown-outcome": "it never settles while an outcome is unknown",
    "success-not-compensated": "it is never cancelled while a success stands",
    "completed-without-effect": "it completes only with every step done and none undone",
    "compensation-without-success": "it compensates only what has succeeded",
    "effect-twice": "no step takes effect twice",
    "settlement-changed": "once it has settled, it stays so",
    "handler-error": "no handler raises",
    "cannot-settle": "from every state it can still settle",
    "completion-unreachable": "some ordering completes it",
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


class Checker:
    """Checks states and transitions against the safety rules and the user's invariants."""

    def __init__(self, model: Model, invariants: Sequence[Invariant]) -> None:
        self._model = model
        self._steps = model.saga.saga.definition.steps
        self._invariants = invariants
        self._findings: dict[State, list[Finding]] = {}

    def of_transition(self, saga_state: int, transition: Transition) -> list[Finding]:
        if transition.error:
            return [("handler-error", transition.error)]
        states = self._model.saga.states
        before, after = states[saga_state].instance, states[transition.saga_state].instance
        if before and after and before.ended:
            was, now = before.standing.status, after.standing.status
            if not after.ended or was != now:
                return [("settlement-changed", f"it had settled as {was}, and now it is {now}")]
        return []

    def of_state(self, state: State) -> list[Finding]:
        key = (state[0], state[1], state[2] & self._model.network.commands)
        if key not in self._findings:
            instance = self._model.saga.states[state[0]].instance
            records = self._model.participants.states[state[1]].records
            sent = list(self._model.network.members(key[2]))
            self._findings[key] = list(self._check(instance, records, sent)) if instance else []
        return self._findings[key]

    def _check(
        self, instance: Instance, records: dict[str, OperationRecord], sent: list[Trigger]
    ) -> Iterator[Finding]:
        for trigger in sent:
            state = _state_of(trigger, records)
            if trigger.kind is Kind.UNDO and state is not ActionState.SUCCEEDED:
                detail = f"{trigger.type} is sent while {trigger.operation} is {state}"
                yield "compensation-without-success", detail
        effects = Counter(step_of(action) for action, record in records.items() if record.stands)
        for step, count in effects.items():
            if count > 1:
                yield "effect-twice", f"{step} has taken effect {count} times"
        if instance.ended:
            yield from self._check_settled(instance.standing, records, sent)
        if self._invariants:
            saga_model = self._model.saga
            saga = saga_model.saga.restore(
                saga_model.saga_id, instance.state or "", instance.version
            )
            names = frozenset(trigger.type for trigger in sent if trigger.type != INQUIRE)
            snapshot = Snapshot(saga, instance.standing, instance.ended, frozenset(effects), names)
            yield from _check_own(self._invariants, snapshot)

    def _check_settled(
        self, standing: Standing, records: dict[str, OperationRecord], sent: list[Trigger]
    ) -> Iterator[Finding]:
        status = standing.status
        undecided = [
            trigger.type
            for trigger in sent
            if trigger.kind is Kind.ACTION
            and self._matters(trigger.operation_id)
            and _state_of(trigger, records) in (ActionState.UNSEEN, ActionState.UNDER_WAY)
        ]
        if undecided:
            detail = f"it is {status}, but {' and '.join(undecided)} can still take effect"
            yield "settled-with-unknown-outcome", detail
        elif standing.unknown:
            detail = f"it is {status} with no outcome for {' and '.join(standing.unknown)}"
            yield "settled-with-unknown-outcome", detail
        stand = {action: record for action, record in records.items() if record.stands}
        if status == "cancelled":
            # A saga withdraws a compensation when an operator reports having made it by
            # hand. The model trusts that report.
            by_hand = {
                trigger.operation_id for trigger in sent if trigger.kind is Kind.UNDO_INQUIRY
            }
            for action, record in stand.items():
                if self._matters(action) and action not in by_hand:
                    detail = f"it is cancelled, but {record.operation} stands"
                    yield "success-not-compensated", detail
        elif status == "completed":
            undone = {trigger.operation_id for trigger in sent if trigger.kind is Kind.UNDO}
            lasting = {step_of(action) for action in stand.keys() - undone}
            for name, step in self._steps.items():
                if name not in lasting and not step.harmless:
                    detail = f"it is completed, but no {step.operation.name} stands for good"
                    yield "completed-without-effect", detail

    def _matters(self, action: str) -> bool:
        step = self._steps.get(step_of(action))
        return not (step and step.harmless)


def _state_of(trigger: Trigger, records: dict[str, OperationRecord]) -> ActionState:
    record = records.get(trigger.operation_id)
    return record.action if record else ActionState.UNSEEN


def _check_own(invariants: Sequence[Invariant], snapshot: Snapshot[Any]) -> Iterator[Finding]:
    for invariant in invariants:
        try:
            held = invariant(snapshot)
        except Exception as error:
            yield name_of(invariant), describe(error).partition("\n")[0]
        else:
            if held is not None and not held:
                yield name_of(invariant), "the invariant does not hold"
