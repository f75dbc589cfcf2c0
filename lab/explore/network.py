"""The model of the network.

A message that was sent once may arrive at any later time, any number of times, or never. The
messages in flight are therefore a set that only grows. To keep states small and quick to compare,
each distinct message is given one bit, and a set of messages is an integer.
"""

from collections.abc import Iterator, Set
from enum import Enum, auto
from typing import NamedTuple

from ...shared.wire.messages import OperationId, action_id, saga_address
from ...shared.wire.messages import step_of as step_of


class TriggerKind(Enum):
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
    # A parent tells its child that it can no longer cancel, or that it is terminating.
    RELEASE = auto()


class Trigger(NamedTuple):
    """What causes a transition: a message arrives, a deadline fires or slow work finishes."""

    kind: TriggerKind
    type: str
    data: str = "{}"
    # For a reply, this is the id that it answers. Otherwise it is the id of the action.
    operation_id: str = ""
    operation: str = ""
    # The address of the saga that receives it. It is empty if a participant does.
    to: str = ""
    # Tells apart the messages of an example that is listed more than once. For a deadline, it is
    # 0 unless this is a late copy of a firing from an earlier round, and then that arming's number.
    number: int = 0
    # For the start of a child: its parent is past its point of no return.
    is_committed: bool = False

    @property
    def is_for_saga(self) -> bool:
        return bool(self.to)

    @property
    def action(self) -> str:
        """The id of the action that it is about, also if it answers the compensation."""
        return action_id(self.operation_id)


def owner_of(operation_id: str) -> str:
    """The address of the saga whose operation it is."""
    return saga_address(*OperationId.parse(operation_id)[:2])


class Network:
    """`included` names the optional replies that this saga is known to react to. None is all."""

    def __init__(self, included: Set[str] | None) -> None:
        self.triggers: dict[int, Trigger] = {}
        self.commands = self.inputs = self.operator_inputs = 0
        # By the id of an action, the bits of everything about it.
        self.about: dict[str, int] = {}
        self.omitted: dict[Trigger, None] = {}
        self._included = included
        self._bits: dict[Trigger, int] = {}
        self._sorted: dict[int, list[tuple[int, bool]]] = {}

    def bit(self, trigger: Trigger) -> int:
        if trigger not in self._bits:
            self._bits[trigger] = bit = 1 << len(self._bits)
            self.triggers[bit] = trigger
            if trigger.kind in (
                TriggerKind.ACTION,
                TriggerKind.UNDO,
                TriggerKind.UNDO_INQUIRY,
                TriggerKind.RELEASE,
            ):
                self.commands |= bit
            elif trigger.kind is TriggerKind.INPUT:
                self.inputs |= bit
            elif trigger.kind is TriggerKind.OPERATOR:
                self.operator_inputs |= bit
            if action := trigger.action:
                self.about[action] = self.about.get(action, 0) | bit
        return self._bits[trigger]

    def optional_reply(self, trigger: Trigger) -> int:
        """The bit of a reply such as `pending`, or 0 if the reply is left out of the search.

        Most sagas ignore these replies, and each one would double the number of states. After the
        search, the model checks that no state would have reacted to a reply that was left out.
        """
        if self._included is None or trigger.type in self._included:
            return self.bit(trigger)
        self.omitted[trigger] = None
        return 0

    def sort(self, triggers: int) -> list[tuple[int, bool]]:
        """The bits of a set in search order, each with whether a saga is its receiver."""
        if triggers not in self._sorted:
            bits = [bit for bit in self.triggers if bit & triggers]
            bits.sort(key=lambda bit: self.triggers[bit].kind.value)
            self._sorted[triggers] = [(bit, self.triggers[bit].is_for_saga) for bit in bits]
        return self._sorted[triggers]

    def members(self, triggers: int) -> Iterator[Trigger]:
        return (self.triggers[bit] for bit, _ in self.sort(triggers))
