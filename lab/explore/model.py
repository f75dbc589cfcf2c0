"""The state space: the sagas, their participants, the network between them, and all their moves."""

from collections.abc import Iterator, Set

from ...coordinator import Saga
from ...coordinator.steps.calls import STEP_KINDS
from .family import FamilyModel
from .network import Network, Trigger, TriggerKind, step_of
from .participant_model import ChildContract, Choice, ParticipantModel
from .reductions import Reduction
from .rounds import RoundStarts
from .rounds import State as State
from .saga_model import Role

# The bit of a trigger, and the participant's reaction to it. That is None if a saga receives it.
Move = tuple[int, Choice | None]
# The moves from one state of the search to the next. Only the last of them can be a saga's.
Edge = tuple[Move, ...]


class Model:
    def __init__(
        self,
        saga: type[Saga],
        saga_id: str,
        role: Role,
        *,
        refusals: int,
        rounds: int,
        reductions: frozenset[Reduction],
        included: Set[str],
        child_contract: ChildContract,
    ) -> None:
        self.reductions = reductions
        self.network = Network(included if Reduction.IGNORED_REPLIES in reductions else None)
        self.family = FamilyModel(saga, saga_id, role, self.network, reductions, refusals)
        self.participants = ParticipantModel(self.family, self.network, refusals, child_contract)
        self.round_starts = RoundStarts(self.family, self.participants, self.network, rounds)
        self.first: State = (0, 0, self.family.root.inputs)
        self._forgets_failures = Reduction.FAILURE_DETAILS in reductions

    def possible(self, state: State) -> list[tuple[int, bool]]:
        """The bit of each trigger that can happen, and whether a saga is its receiver."""
        family_state, participant_state, triggers = state
        return self.network.sort(
            triggers
            | self.family.states[family_state].deadlines
            | self.participants.states[participant_state].work
        )

    def moves(self, state: State) -> Iterator[tuple[Edge, State]]:
        family_state, participant_state, triggers = state
        for bit, is_for_saga in self.possible(state):
            if is_for_saga:
                yield ((bit, None),), self.deliver(state, bit)
            else:
                for choice in self.participants.choices(participant_state, bit):
                    after = (family_state, choice.participant_state, triggers | choice.sent)
                    yield ((bit, choice),), after

    def deliver(self, state: State, bit: int) -> State:
        family_state, participant_state, triggers = state
        transition = self.family.transition(family_state, bit)
        after = (transition.saga_state, participant_state, triggers | transition.sent)
        if self._forgets_failures and transition.saga_state != family_state:
            return self._without_failure_details(after, bit)
        return after

    def begins_round(self, state: State, edge: Edge) -> bool:
        bit, choice = edge[-1]
        return choice is None and self.family.transition(state[0], bit).begins_round

    def _without_failure_details(self, state: State, bit: int) -> State:
        """Once a workflow has heard that a step failed, forget how it failed.

        What the function needs is in the workflow's state by now. From here on the participant
        only repeats the failure, whether it refused the command or fenced it, and the protocol
        takes a repeat for a duplicate whatever its data is.
        """
        reply, (family_state, participant_state, triggers) = self.network.triggers[bit], state
        if reply.kind is not TriggerKind.REPLY or not reply.operation:
            return state
        if reply.type != self.participants.operation_of(reply).failed.message_type:
            return state
        workflow = self.family.state_of(family_state, self.family.members[reply.to]).workflow
        progress = workflow.calls.by_step.get(step_of(reply.action)) if workflow else None
        if not (
            workflow
            and progress
            and progress.call.kind in STEP_KINDS
            and progress.outcome == "failed"
        ):
            return state
        participant_state, plain = self.participants.plain_failure(
            participant_state, reply, is_retried=workflow.protocol.course.is_past_return
        )
        return family_state, participant_state, triggers & ~bit | plain

    def has_several_examples(self, trigger: Trigger) -> bool:
        """Whether the saga can get this message with other data too."""
        return trigger.is_for_saga and any(
            other.data != trigger.data and other._replace(data=trigger.data) == trigger
            for other in self.network.triggers.values()
        )

    def wrongly_omitted(self) -> set[str]:
        """The types of the omitted replies to which some state of their saga does react."""
        included = set()
        for trigger in list(self.network.omitted):
            member, step = self.family.members[trigger.to], step_of(trigger.operation_id)
            bit = self.network.bit(trigger)
            for number, state in enumerate(list(member.states)):
                if not state.instance or (
                    state.workflow and step not in state.workflow.calls.by_step
                ):
                    continue
                transition = member.transition(number, bit)
                if transition.saga_state != number or transition.sent or transition.error:
                    included.add(trigger.type)
                    break
        return included
