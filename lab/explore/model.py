"""A saga, its participants and the network between them, and every move that they can make."""

from collections.abc import Iterator, Set

from ...coordinator import Saga
from .network import Post
from .participant_model import Deed, Participants
from .saga_model import SagaSide

# The saga's node, the participants' books, and the letters that can arrive.
State = tuple[int, int, int]
# The letter that arrives, and what its participant does with it; None if it is for the saga.
Move = tuple[int, Deed | None]


class World:
    def __init__(self, saga: type[Saga], refusals: int, heeded: Set[str]) -> None:
        self.post = Post(heeded)
        self.saga = SagaSide(saga, self.post)
        self.participants = Participants(saga, self.saga.saga_id, self.post, refusals)
        self.first: State = (0, 0, self.saga.inputs | self.saga.operator_inputs)

    def moves(self, state: State) -> Iterator[tuple[Move, State]]:
        node, books, letters = state
        saga, participants = self.saga, self.participants
        possible = letters | saga.nodes[node].deadlines | participants.books[books].work
        for bit, is_for_saga in self.post.sort(possible):
            if is_for_saga:
                turn = saga.turn(node, bit)
                yield (bit, None), (turn.node, books, letters | turn.sent)
            else:
                for after, sent, deed in participants.choices(books, bit):
                    yield (bit, deed), (node, after, letters | sent)

    def muted_in_error(self) -> set[str]:
        """The types of the side notes that some state of the saga does react to."""
        started = [number for number, node in enumerate(self.saga.nodes) if node.instance]
        heeded = set()
        for letter in list(self.post.muted):
            for node in started:
                turn = self.saga.turn(node, self.post.bit(letter))
                if turn.node != node or turn.sent or turn.error:
                    heeded.add(letter.type)
                    break
        return heeded
