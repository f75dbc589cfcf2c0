"""What a node does next about one partition, from what it has seen. There is no I/O here."""

from enum import Enum, auto
from typing import NamedTuple

# Two obstacles that pass once the node is offered the lease.
CATCHING_UP, NOT_FOLLOWING = "catching up", "another node follows this partition"
NEEDS_SNAPSHOT = "the journal does not go on from its store, and no snapshot has all that it has"


class Tenure(Enum):
    """Who has the lease."""

    SAME_STORE = auto()
    OTHER_STORE = auto()
    NOBODY = auto()
    # Nobody, and for a whole lease period no better node has wanted it.
    NOBODY_FOR_LONG = auto()


class Readiness(Enum):
    """How this node's store stands."""

    CURRENT = auto()
    BEHIND = auto()
    # The journal does not go on from it, and a snapshot has yet to be tried.
    CUT_OFF = auto()
    # Nothing on the broker can bring it up to date.
    STRANDED = auto()


class Action(Enum):
    WAIT = auto()
    FOLLOW = auto()
    LOAD_SNAPSHOT = auto()
    TAKE_LEASE = auto()


class Seen(NamedTuple):
    tenure: Tenure
    readiness: Readiness
    # This node's code is version `version`, and the newest that has driven is `stored_version`.
    version: int = 1
    stored_version: int = 1
    # With partitions, only one node follows each.
    is_chosen_to_follow: bool = True
    # No other store is known to have driven since this one, so none is likely to have more.
    has_last_word: bool = False
    # The lease is new or was lost. The journal may have been lost with it.
    is_lease_blank: bool = False
    # It has just handed the lease over.
    is_yielding: bool = False


class Move(NamedTuple):
    action: Action
    # Why this node could not take over now, if it could not.
    obstacle: str | None = None


def next_move(seen: Seen) -> Move:
    """For a node without the lease."""
    too_old = None
    if seen.stored_version > seen.version:
        too_old = (
            f"the holder runs saga version {seen.stored_version}, "
            f"and this code is version {seen.version}"
        )
    if seen.tenure is Tenure.SAME_STORE:
        return Move(Action.WAIT, too_old)
    is_vacant = seen.tenure is not Tenure.OTHER_STORE
    if not (is_vacant or seen.is_chosen_to_follow):
        is_current = seen.readiness is Readiness.CURRENT
        return Move(Action.WAIT, too_old or (None if is_current else NOT_FOLLOWING))

    may_take = is_vacant and not (too_old or seen.is_yielding)
    has_waited = seen.has_last_word or seen.tenure is Tenure.NOBODY_FOR_LONG
    match seen.readiness:
        case Readiness.BEHIND:
            return Move(Action.FOLLOW, too_old or CATCHING_UP)
        case Readiness.CUT_OFF:
            return Move(Action.LOAD_SNAPSHOT, too_old or CATCHING_UP)
        case Readiness.CURRENT if may_take and (has_waited or not seen.is_lease_blank):
            return Move(Action.TAKE_LEASE)
        case Readiness.CURRENT:
            return Move(Action.FOLLOW, too_old)
        case Readiness.STRANDED:
            # As the holder it says what is lost, and takes the operator's command that mends it.
            action = Action.TAKE_LEASE if may_take and has_waited else Action.WAIT
            return Move(action, too_old or NEEDS_SNAPSHOT)


class Holding(NamedTuple):
    """What a holder has seen that may make it give the lease up."""

    is_store_failing: bool = False
    # It cannot begin its term, because its store lacks entries.
    lacks_entries: bool = False
    # A node with another store could take over now.
    is_other_store_ready: bool = False
    # A node with less to do is ready for the lease.
    is_offer_taken: bool = False
    # The broker has lost something, and an operator has yet to choose a store to go on from.
    has_loss: bool = False


class Successor(Enum):
    WORKING_STORE = "a node whose store works"
    COMPLETE_STORE = "a node whose store is complete"
    LESS_BUSY = "a node with less to do"


def successor(seen: Holding) -> Successor | None:
    if seen.is_other_store_ready and seen.is_store_failing:
        return Successor.WORKING_STORE
    if seen.is_other_store_ready and seen.lacks_entries:
        return Successor.COMPLETE_STORE
    if seen.is_offer_taken and not seen.has_loss:
        return Successor.LESS_BUSY
    return None
