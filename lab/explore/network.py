"""The model of the network.

A message that was sent once may arrive at any later time, any number of times, or never. The
messages in flight are therefore a set that only grows. To keep states small and quick to compare,
each distinct message is given one bit, and a set of messages is an integer.
"""

from collections.abc import Iterator, Set
from enum import Enum, auto
from typing import NamedTuple


class Kind(Enum):
    """The search tries kinds in this order, which breaks ties between equally short traces."""

    DEADLINE = auto()
    INPUT = auto()
    REPLY = auto()
    ACTION = auto()
    INQUIRY = auto()
    UNDO = auto()
    UNDO_INQUIRY = auto()
    # This is not a message: a participant finishes work that it has under way.
    WORK = auto()
    OPERATOR = auto()


_FOR_SAGA = (Kind.DEADLINE, Kind.INPUT, Kind.REPLY, Kind.OPERATOR)


class Trigger(NamedTuple):
    """What causes a transition: a message arrives, a deadline fires or slow work finishes."""

    kind: Kind
    type: str
    data: str = "{}"
    # For a reply, this is the id that it answers. Otherwise it is the id of the action.
    operation_id: str = ""
    operation: str = ""

    @property
    def is_for_saga(self) -> bool:
        return self.kind in _FOR_SAGA


class Network:
    """`included` names the optional replies that this saga is known to react to."""

    def __init__(self, included: Set[str]) -> None:
        self.triggers: dict[int, Trigger] = {}
        self.commands = 0
        self.omitted: dict[Trigger, None] = {}
        self._included = included
        self._bits: dict[Trigger, int] = {}
        self._sorted: dict[int, list[tuple[int, bool]]] = {}

    def bit(self, trigger: Trigger) -> int:
        if trigger not in self._bits:
            self._bits[trigger] = bit = 1 << len(self._bits)
            self.triggers[bit] = trigger
            if trigger.kind in (Kind.ACTION, Kind.UNDO, Kind.UNDO_INQUIRY):
                self.commands |= bit
        return self._bits[trigger]

    def optional_reply(self, trigger: Trigger) -> int:
        """The bit of a reply such as `pending`, or 0 if the reply is left out of the search.

        Most sagas ignore these replies, and each one would double the number of states. After the
        search, the model checks that no state would have reacted to a reply that was left out.
        """
        if trigger.type in self._included:
            return self.bit(trigger)
        self.omitted[trigger] = None
        return 0

    def sort(self, triggers: int) -> list[tuple[int, bool]]:
        """The bits of a set in search order, each with whether the saga is its receiver."""
        if triggers not in self._sorted:
            bits = [bit for bit in self.triggers if bit & triggers]
            bits.sort(key=lambda bit: self.triggers[bit].kind.value)
            self._sorted[triggers] = [(bit, self.triggers[bit].is_for_saga) for bit in bits]
        return self._sorted[triggers]

    def members(self, triggers: int) -> Iterator[Trigger]:
        return (self.triggers[bit] for bit, _ in self.sort(triggers))
