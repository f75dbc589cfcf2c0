"""The sagas of one search: the first one, and the children and business keys that run beside it.

With `child-contract` and `key-contract`, a participant takes the place of each of these, and the
family has one member.

A key is sound to replace because it is a participant with one operation: it grants a claim, refuses
it or fences it, and repeats its answer. The participant may also refuse, as a key does that another
saga holds. A message that a key forwards, or sends along with its answer, is taken in just like one
that was sent straight to the workflow at that moment, and those can arrive at any moment. Where
branches have keys of their own, saga_model.py adds each message once more for each key.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ...coordinator import Command, Saga
from ...coordinator.workflows.business_keys import CLAIM
from ...shared.wire.messages import Operation, OperationId
from .network import Network, TriggerKind
from .reductions import Reduction
from .saga_model import MemberState, Role, SagaModel, Transition


class FamilyState(NamedTuple):
    # By address, the number of each member's state. One that nothing has reached is left out.
    members: dict[str, int]
    deadlines: int
    has_started: bool
    # Every member that has started has ended.
    ended: bool


class FamilyModel:
    def __init__(
        self,
        saga: type[Saga],
        saga_id: str,
        role: Role,
        network: Network,
        reductions: frozenset[Reduction],
        refusals: int,
    ) -> None:
        self.reductions = reductions
        self.root = SagaModel(saga, saga_id, role, network, reductions, self._relative)
        self.members = {self.root.address: self.root}
        self.states: list[FamilyState] = []
        # The states in which the bound on refusals has kept a child from being tried again.
        self.at_bound: set[int] = set()
        self._network = network
        self._refusals = refusals
        self._numbers: dict[object, int] = {}
        self._transitions: dict[tuple[int, int], Transition] = {}
        self._number({})

    def state_of(self, family_state: int, member: SagaModel) -> MemberState:
        return member.states[self.states[family_state].members.get(member.address, 0)]

    def started(self, family_state: int) -> Iterator[tuple[SagaModel, MemberState]]:
        for address, number in self.states[family_state].members.items():
            member = self.members[address]
            if member.states[number].instance:
                yield member, member.states[number]

    def transition(self, family_state: int, bit: int) -> Transition:
        """The receiver's transition, with the family's next state as its `saga_state`."""
        if (transition := self._transitions.get((family_state, bit))) is None:
            numbers, address = self.states[family_state].members, self._network.triggers[bit].to
            before = numbers.get(address, 0)
            own = self.members[address].transition(before, bit)
            if self._tries_child_too_often(own):
                self.at_bound.add(family_state)
                transition = Transition(family_state)
            elif own.saga_state == before:
                transition = own._replace(saga_state=family_state)
            else:
                after = self._number({**numbers, address: own.saga_state})
                transition = own._replace(saga_state=after)
            self._transitions[family_state, bit] = transition
        return transition

    def _tries_child_too_often(self, transition: Transition) -> bool:
        return len(self.members) > 1 and any(
            trigger.kind is TriggerKind.ACTION
            and trigger.is_for_saga
            and OperationId.parse(trigger.operation_id).attempt > self._refusals + 1
            for trigger in self._network.members(transition.sent)
        )

    def _relative(
        self, sender: SagaModel, operation: Operation[Any, Any], command: Command
    ) -> SagaModel | None:
        address = command.to_saga
        assert address
        if operation is CLAIM:
            if Reduction.KEY_CONTRACT in self.reductions:
                return None
            saga, role = sender.saga, Role.KEY
        else:
            saga = sender.saga.definition.children[address[0]]
            role = Role.CHILD_OF_STAND_IN if sender.role.is_stand_in else Role.CHILD
            if role is Role.CHILD and Reduction.CHILD_CONTRACT in self.reductions:
                return None
        if command.participant not in self.members:
            self.members[command.participant] = SagaModel(
                saga, address[1], role, self._network, self.reductions, self._relative
            )
        return self.members[command.participant]

    def _number(self, numbers: dict[str, int]) -> int:
        key = frozenset(numbers.items())
        if key not in self._numbers:
            self._numbers[key] = len(self.states)
            states = [self.members[address].states[number] for address, number in numbers.items()]
            started = [state for state in states if state.instance]
            deadlines = sum(state.deadlines for state in states)
            ended = bool(started) and all(state.ended for state in started)
            self.states.append(FamilyState(numbers, deadlines, bool(started), ended))
        return self._numbers[key]
