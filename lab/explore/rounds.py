"""Keeps the search finite for a workflow that continues.

When a round begins, each step of the rounds before has its final outcome, or is carried along. The
function starts afresh, and sees only its request and its messages. So two states in which a round
begins with the same of these have the same future, however the earlier rounds went, and the search
goes on from the first that it found. That state still has the old messages and timers in flight, so
the protocol's answer to those is checked too.

Where the function never reads its round's number, that number is no difference either, and a loop
that comes back to the same request is exhausted. Any other loop is followed for `limit` rounds.
"""

from ...shared.wire.messages import OperationId
from .family import FamilyModel
from .identity import identity
from .network import Network, owner_of
from .participant_model import ParticipantModel
from .reductions import Reduction
from .saga_model import SagaModel

# The numbers of the sagas' state and the participants' state, and the set of messages in flight.
State = tuple[int, int, int]


class RoundStarts:
    def __init__(
        self, family: FamilyModel, participants: ParticipantModel, network: Network, limit: int
    ) -> None:
        # Whether the limit has kept a round from being searched.
        self.is_limited = False
        self._family = family
        self._participants = participants
        self._network = network
        self._limit = limit
        self._first: dict[object, State] = {}

    def stand_in_for(self, state: State, member: SagaModel) -> State | None:
        """For a state in which this member has just begun a round. None if that is one too many."""
        instance = self._family.state_of(state[0], member).instance
        assert instance
        is_merged = Reduction.FINISHED_ROUNDS in self._family.reductions
        key = self._key(state, member) if is_merged else state
        # A loop that never waits is parked in a late round, and a rule has to see that.
        if key not in self._first and instance.round > self._limit and not instance.failure:
            self.is_limited = True
            return None
        return self._first.setdefault(key, state)

    def _key(self, state: State, member: SagaModel) -> object:
        family, own = self._family, self._family.state_of(state[0], member)
        assert own.workflow
        number = own.workflow.rounds.number
        steps = (progress.step for progress in own.workflow.calls.all.values())
        carried = {step for step in steps if OperationId("", "", step).round < number}

        def matters(action: str) -> bool:
            """The new round's own commands are left out too, since its calls determine them."""
            return owner_of(action) != member.address or OperationId.parse(action).step in carried

        others = family.states[state[0]].members.items()
        records = self._participants.states[state[1]].records.items()
        return (
            None if Reduction.EQUAL_ROUNDS in family.reductions else number,
            member.address,
            identity(own.stored, own.workflow, family.reductions, tells_reason=True),
            frozenset(pair for pair in others if pair[0] != member.address),
            frozenset(pair for pair in records if matters(pair[0])),
            frozenset(one for one in self._network.members(state[2]) if matters(one.operation_id)),
        )
