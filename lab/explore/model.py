"""The state space: a saga, its participants, the network between them, and all their moves."""

from collections.abc import Iterator, Set

from ...coordinator import Saga
from .network import Network, Trigger
from .participant_model import Choice, ParticipantModel
from .saga_model import SagaModel

# The numbers of the saga's state and the participants' state, and the set of messages in flight.
State = tuple[int, int, int]
# The bit of a trigger, and the participant's reaction to it. That is None if the saga receives it.
Move = tuple[int, Choice | None]


class Model:
    def __init__(self, saga: type[Saga], refusals: int, included: Set[str]) -> None:
        self.network = Network(included)
        self.saga = SagaModel(saga, self.network)
        self.participants = ParticipantModel(saga, self.saga.saga_id, self.network, refusals)
        self.first: State = (0, 0, self.saga.inputs | self.saga.operator_inputs)

    def moves(self, state: State) -> Iterator[tuple[Move, State]]:
        saga_state, participant_state, triggers = state
        saga, participants = self.saga, self.participants
        possible = (
            triggers
            | saga.states[saga_state].deadlines
            | participants.states[participant_state].work
        )
        for bit, is_for_saga in self.network.sort(possible):
            if is_for_saga:
                transition = saga.transition(saga_state, bit)
                yield (
                    (bit, None),
                    (transition.saga_state, participant_state, triggers | transition.sent),
                )
            else:
                for choice in participants.choices(participant_state, bit):
                    after = (saga_state, choice.participant_state, triggers | choice.sent)
                    yield (bit, choice), after

    def has_several_examples(self, trigger: Trigger) -> bool:
        """Whether the saga can get this message with other data too."""
        return trigger.is_for_saga and any(
            other.data != trigger.data and other._replace(data=trigger.data) == trigger
            for other in self.network.triggers.values()
        )

    def wrongly_omitted(self) -> set[str]:
        """The types of the omitted replies to which some state of the saga does react."""
        started = [
            number for number, saga_state in enumerate(self.saga.states) if saga_state.instance
        ]
        included = set()
        for trigger in list(self.network.omitted):
            for saga_state in started:
                transition = self.saga.transition(saga_state, self.network.bit(trigger))
                if transition.saga_state != saga_state or transition.sent or transition.error:
                    included.add(trigger.type)
                    break
        return included
