"""The network. Whatever was sent once may arrive at any later time, any number of times, or never.

So the network is a set that only grows, and each letter is one bit of an integer.
"""

from collections.abc import Iterator, Set
from enum import Enum, auto
from typing import NamedTuple


class Kind(Enum):
    """The search tries them in this order, which decides between equally short stories."""

    DEADLINE = auto()
    INPUT = auto()
    REPLY = auto()
    ACTION = auto()
    INQUIRY = auto()
    UNDO = auto()
    UNDO_INQUIRY = auto()
    # Not a message: work that a participant has under way comes to its end.
    WORK = auto()
    OPERATOR = auto()


_FOR_SAGA = (Kind.DEADLINE, Kind.INPUT, Kind.REPLY, Kind.OPERATOR)


class Letter(NamedTuple):
    kind: Kind
    type: str
    data: str = "{}"
    # A reply has the id that it answers; every other letter about an operation has its action's.
    operation_id: str = ""
    operation: str = ""

    @property
    def is_for_saga(self) -> bool:
        return self.kind in _FOR_SAGA


class Post:
    """`heeded` are the types of the side notes that this saga is known to react to."""

    def __init__(self, heeded: Set[str]) -> None:
        self.letters: dict[int, Letter] = {}
        self.commands = 0
        self.muted: dict[Letter, None] = {}
        self._heeded = heeded
        self._bits: dict[Letter, int] = {}
        self._sorted: dict[int, list[tuple[int, bool]]] = {}

    def bit(self, letter: Letter) -> int:
        if letter not in self._bits:
            self._bits[letter] = bit = 1 << len(self._bits)
            self.letters[bit] = letter
            if letter.kind in (Kind.ACTION, Kind.UNDO, Kind.UNDO_INQUIRY):
                self.commands |= bit
        return self._bits[letter]

    def side_note(self, letter: Letter) -> int:
        """A reply such as `pending`, which most sagas ignore but which would double the states.

        It is left out, and the search checks afterwards that no state would have reacted to it.
        """
        if letter.type in self._heeded:
            return self.bit(letter)
        self.muted[letter] = None
        return 0

    def sort(self, letters: int) -> list[tuple[int, bool]]:
        """Each bit, and whether it is for the saga."""
        if letters not in self._sorted:
            bits = [bit for bit in self.letters if bit & letters]
            bits.sort(key=lambda bit: self.letters[bit].kind.value)
            self._sorted[letters] = [(bit, self.letters[bit].is_for_saga) for bit in bits]
        return self._sorted[letters]

    def open(self, letters: int) -> Iterator[Letter]:
        return (self.letters[bit] for bit, _ in self.sort(letters))
