"""Runs the decision core over a batch of records, in memory, on a handler thread."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field

from ...shared.host import monotonic
from ...shared.outbox.table import Outgoing
from ...shared.partitions import Partition, partition_of
from ...shared.tracing.spans import now_us
from ...shared.wire.envelope import Envelope, new_message_id
from ...shared.wire.messages import INQUIRE
from ...shared.wire.subjects import Names
from ..core.decide import Decision, associate, decide, skip
from ..core.definition import Definition
from ..core.instance import STATE, Verdict
from ..core.records import (
    RETENTION,
    Checkpoint,
    Entry,
    HandlingFailure,
    Item,
    LoadedSagas,
    Record,
    Waiting,
)
from ..core.saga import Saga
from ..core.state import SagaState
from .forwarding import Sorting, forwarded
from .record_spans import RecordSpans


def decode(definition: Definition, record: Record) -> Item:
    message = None
    try:
        message = Envelope.model_validate_json(record.body)
        return Item(record, associate(definition, message), message)
    except Exception as error:  # Associating runs the user's validators.
        return Item(record, message.subject if message else "", message, error)


class Addresser:
    """Puts a decision's commands into envelopes."""

    def __init__(self, names: Names, partition: Partition, count_of: Callable[[str], int]) -> None:
        """`count_of` gives a saga type's number of partitions."""
        self._names = names
        self._saga_type = partition.type
        self._count_of = count_of
        self._source = f"coordinator/{partition.type}"
        self._reply_to = names.log(*partition).subject
        self._withheld: Set[tuple[str, str]] = frozenset()
        self._withheld_until = 0

    def withhold(self, commands: Set[tuple[str, str]], *, until: int) -> None:
        """Do not send these (saga, command) pairs for records up to that position."""
        self._withheld, self._withheld_until = commands, until

    def forward(self, item: Item, owner: int) -> Outgoing | None:
        """None in the replay after a reset, since the record was forwarded the first time."""
        if self._is_replay(item) and not item.record.arrived:
            return None
        return forwarded(item, self._names.log(self._saga_type, owner).subject)

    def _is_replay(self, item: Item) -> bool:
        return 0 < (item.record.position or 0) <= self._withheld_until

    def address(self, item: Item, decision: Decision, trace: str | None) -> list[Outgoing]:
        assert item.message, "only a handler sends commands"
        outgoing = []
        is_replay = self._is_replay(item)
        for command in decision.commands:
            if is_replay and (item.saga, command.type) in self._withheld:
                continue
            if to_saga := command.to_saga:
                saga_type, saga_id = to_saga
                partition = partition_of(saga_id, self._count_of(saga_type))
                channel = self._names.log(saga_type, partition)
            elif command.type == INQUIRE:
                channel = self._names.inquiries(command.participant)
            else:
                channel = self._names.commands(command.participant)
            message = command.envelope(
                item.saga,
                id=new_message_id(),
                source=self._source,
                causationid=item.message.id,
                replyto=self._reply_to,
                sentus=(command.sent_us or item.record.time_us) if to_saga else None,
                traceparent=trace,
                tracestate=decision.instance.marks.get(STATE) if decision.instance else None,
            )
            outgoing.append(Outgoing.of(message, channel.subject))
        return outgoing


@dataclass
class Batch:
    """`done` only ever grows by whole records, so it can be read while a handler hangs."""

    saga: type[Saga]
    items: Sequence[Item]
    known: LoadedSagas
    skips: Set[Checkpoint]
    spans: RecordSpans | None = None
    # None for a preview, which sends nothing.
    addresser: Addresser | None = None
    before_handler: Callable[[Envelope], None] | None = None
    # The sagas whose records only join their queue.
    parked: set[str] = field(default_factory=set)
    # The records that are not handled, but park their saga.
    to_park: Mapping[Checkpoint, HandlingFailure] = field(default_factory=dict)
    # Records whose handlers must not be run again just now, and the error to give instead.
    refused: Mapping[Checkpoint, Exception] = field(default_factory=dict)
    # None while the saga type has always had one partition.
    sorting: Sorting | None = None

    done: list[list[Entry]] = field(default_factory=list)
    # Each with the index of the item that brought it.
    waiting: list[tuple[int, Waiting]] = field(default_factory=list)
    forwards: list[tuple[int, Outgoing]] = field(default_factory=list)
    # What is being handled: one of the `items`, or an orphan that it has released.
    current: Item | None = None
    began_at: float = field(default_factory=monotonic)
    abandoned: bool = False

    def run(self) -> None:
        for item in self.items:
            if self.abandoned:
                return
            entries = self._handle(item)
            if self.abandoned:
                return
            self.done.append(entries)

    def _handle(self, item: Item) -> list[Entry]:
        known = self.known
        if item.saga == RETENTION or (self.sorting and self._is_passed_over(item, self.sorting)):
            return []
        state = known.states.get(item.saga) or SagaState()
        if item.saga in known.orphans:
            state = state.copy()  # A start counts only together with the orphans that it releases.
        if not (entry := self._take(item, state)):
            return []
        entries = [entry]
        if entry.decision.verdict is Verdict.ORPHAN:
            known.orphans.setdefault(item.saga, []).append(item.record)
        elif state.has_started and item.saga in known.orphans:
            for early in known.orphans[item.saga]:
                record = item.record._replace(body=early.body, arrived=early.identity)
                orphan = decode(self.saga.definition, record)._replace(saga=item.saga)
                if released := self._take(orphan, state):
                    entries.append(released)
            del known.orphans[item.saga]
        if state.instance:
            known.states[item.saga] = state
        return entries

    def _is_passed_over(self, item: Item, sorting: Sorting) -> bool:
        owner = sorting.other_owner(item)
        if owner is None:
            return sorting.is_repeat(item)
        if self.addresser and (forward := self.addresser.forward(item, owner)):
            self.forwards.append((len(self.done), forward))
        return True

    def _take(self, item: Item, state: SagaState) -> Entry | None:
        """None if the record has to wait with a parked saga."""
        self.current, self.began_at = item, monotonic()
        if self.parked or self.to_park or self.skips or self.refused:
            identity = item.record.identity
            # A record that names no saga is parked alone, under a name that no saga can have.
            prefix = self.sorting.nameless_prefix if self.sorting else "@"
            saga = item.saga or f"{prefix}{identity.position or identity.time_us}"
            if saga in self.parked:
                self.waiting.append((len(self.done), Waiting(saga, item)))
                return None
            if identity in self.skips:
                return self._skip(item, state)
            if failure := self.to_park.get(identity):
                self.parked.add(saga)
                self.waiting.append((len(self.done), Waiting(saga, item, failure)))
                return None
            if identity in self.refused:
                raise self.refused[identity]
        if item.error:
            raise item.error
        return self._decide(item, state)

    def _skip(self, item: Item, state: SagaState) -> Entry:
        if item.message is None:
            return Entry(item, None, Decision(Verdict.SKIPPED, None, "it does not decode"))
        before, decision = state.instance, skip(self.saga.definition, state, item.message)
        span = self.spans.of(item, before, decision, now_us())[0] if self.spans else None
        return Entry(item, before, decision, span=span)

    def _decide(self, item: Item, state: SagaState) -> Entry:
        assert item.message, "an item that does not decode has raised its error"
        before, start_us = state.instance, now_us()
        if self.before_handler:
            self.before_handler(item.message.model_copy(update={"subject": item.saga}))
        version = self.known.version_to_begin(item.saga, state)
        decision = decide(self.saga, item.saga, state, item.message, item.record.time_us, version)
        span, trace = None, None
        if self.spans:
            span, trace = self.spans.of(item, before, decision, start_us)
        outgoing: Sequence[Outgoing] = ()
        if self.addresser and decision.commands:
            outgoing = self.addresser.address(item, decision, trace)
        return Entry(item, before, decision, outgoing, span, trace)
