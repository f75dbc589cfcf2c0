"""The messages that a workflow has had, as plain data."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from ...shared.values import Json
from ..core.state import EARLIER, Changes, PartKind
from ..steps.calls import CallKind, Progress, Told


@dataclass(slots=True)
class Kept:
    """Once it neither waits nor is the latest, its data goes. The rest tells a repeat."""

    # Counts from 1, in the order of arrival.
    number: int
    type: str = ""
    data: Json | None = None
    # The step that claimed the business key by which it came.
    claim: str = ""
    # No `receive` has taken it yet.
    is_waiting: bool = False
    # For a question: {"value": what the function has replied}.
    answer: Json | None = None
    # The round that took it, once that round has finished.
    round: int = 0
    # It still waits, and `latest` has returned it in a finished round.
    is_looked_at: bool = False


# By the message's identity.
MESSAGES = PartKind("message", Kept)
EARLIER_MESSAGES = PartKind(f"{EARLIER}message", Kept)
# By type and claim: the identity of the latest such message.
LATEST = PartKind("latest", tuple[str])
# The types of which old messages have left a full inbox, since only `latest` read them.
SUPERSEDED = PartKind("superseded", tuple[()])
# By type: the kinds of call with which finished rounds have read it.
READ_WITH = PartKind("readers", tuple[CallKind, ...])


class Mailbox:
    def __init__(self, parts: Mapping[str, str]) -> None:
        self.all = dict(sorted(MESSAGES.all_in(parts), key=lambda pair: pair[1].number))
        # Oldest first.
        self.waiting = {name: one for name, one in self.all.items() if one.is_waiting}
        self.counts: dict[str, int] = defaultdict(int)
        for message in self.waiting.values():
            self.counts[message.type] += 1
        self.superseded = {message_type for message_type, _ in SUPERSEDED.all_in(parts)}
        self.read_with = dict(READ_WITH.all_in(parts))
        # By type and then by claim, oldest first.
        self._latest: dict[str, dict[str, str]] = {}
        identities = (identity for _, (identity,) in LATEST.all_in(parts))
        for identity in sorted(identities, key=lambda identity: self.all[identity].number):
            message = self.all[identity]
            self._latest.setdefault(message.type, {})[message.claim] = identity
        self._changes: Changes = {}

    def add(self, identity: str, message_type: str, data: Json, claim: str, *, waits: bool) -> None:
        """A message to the saga's id is the latest for every branch, and one to a key for some."""
        number = next(reversed(self.all.values())).number + 1 if self.all else 1
        message = self.all[identity] = Kept(number, message_type, data, claim, waits)
        MESSAGES.put(self._changes, identity, message)
        if waits:
            self.waiting[identity] = message
            self.counts[message_type] += 1
        latest = self._latest.setdefault(message_type, {})
        for replaced in [*latest] if not claim else [claim] if claim in latest else []:
            LATEST.put(self._changes, f"{message_type} {replaced}", None)
            self._shrink_if_spent(latest.pop(replaced))
        latest[claim] = identity
        LATEST.put(self._changes, f"{message_type} {claim}", (identity,))

    def take(self, identity: str) -> tuple[str, Json]:
        message = self.waiting.pop(identity)
        taken, message.is_waiting = (message.type, message.data or {}), False
        self.counts[message.type] -= 1
        MESSAGES.put(self._changes, identity, message)
        self._shrink_if_spent(identity)
        return taken

    def supersede_oldest(self, message_type: str) -> None:
        self.take(next(name for name, one in self.waiting.items() if one.type == message_type))
        self.superseded.add(message_type)
        SUPERSEDED.put(self._changes, message_type, ())

    def answer(self, identity: str, answer: Json) -> None:
        """The first answer stands."""
        if (question := self.all[identity]).answer is None:
            question.answer = answer
            MESSAGES.put(self._changes, identity, question)

    def note_readers(self, message_type: str, kinds: tuple[CallKind, ...]) -> None:
        self.read_with[message_type] = kinds
        READ_WITH.put(self._changes, message_type, kinds or None)

    def forget_claim(self, claim: str) -> None:
        """What came by a released key is no longer the latest, and any wait may take it."""
        for message_type, latest in self._latest.items():
            if identity := latest.pop(claim, None):
                LATEST.put(self._changes, f"{message_type} {claim}", None)
                self._shrink_if_spent(identity)
        for identity, message in self.waiting.items():
            if message.claim == claim:
                message.claim = ""
                MESSAGES.put(self._changes, identity, message)

    def finish_round(self, number: int, calls: Iterable[Progress]) -> None:
        """Only the messages that wait, and the latest of each type, go along into the next."""
        looked_at = [message for _, message in _answers(calls, CallKind.LATEST)]
        for identity, message in [*self.all.items()]:
            if message.is_waiting and (message.type, message.data) in looked_at:
                message.is_looked_at = True
                MESSAGES.put(self._changes, identity, message)
            message.round = 0 if message.is_waiting else message.round or number
            if message.data is None:
                del self.all[identity]
                EARLIER_MESSAGES.put(self._changes, identity, message)
                MESSAGES.put(self._changes, identity, None)
            elif message.round == number:
                MESSAGES.put(self._changes, identity, message)

    def latest(self, message_type: str) -> Iterator[Kept]:
        """Newest first: those that came by a business key, and then the one to the saga's id."""
        return (self.all[name] for name in reversed(self._latest.get(message_type, {}).values()))

    def never_read(self, calls: Collection[Progress]) -> list[tuple[str, Json]]:
        """The type and data of what it has accepted, and its finished function has not had.

        What `latest` has returned counts as read, and so does all that this message superseded.
        """
        looked_at = [message for _, message in _answers(calls, CallKind.LATEST)]
        unread: list[tuple[str, Json]] = []
        for kept in self.waiting.values():
            unread.append((kept.type, kept.data or {}))
            if kept.is_looked_at or unread[-1] in looked_at:
                unread = [one for one in unread if one[0] != kept.type]
        received = _answers(calls, CallKind.RECEIVE)
        untold = (message for one, message in received if one.told is Told.NOTHING)
        return [*untold, *unread]

    def write(self, changes: Changes) -> None:
        changes |= self._changes
        self._changes = {}

    def _shrink_if_spent(self, identity: str) -> None:
        message = self.all[identity]
        is_latest = self._latest.get(message.type, {}).get(message.claim) == identity
        if not (message.is_waiting or is_latest):
            self.all[identity] = Kept(message.number, answer=message.answer, round=message.round)
            MESSAGES.put(self._changes, identity, self.all[identity])


def _answers(calls: Iterable[Progress], kind: CallKind) -> list[tuple[Progress, tuple[str, Json]]]:
    """Each call of this kind that has got a message, with that message's type and data."""
    return [
        (one, one.call.message_in(one.result))
        for one in calls
        if one.call.kind is kind and one.result is not None
    ]
