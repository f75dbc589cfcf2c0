"""Sends domain events again that the broker has acknowledged, and then lost.

Theory of operation

A broker that acknowledges before it syncs loses the end of each stream in a power cut. A saga
asks again for a lost reply, but nobody knows to ask for an event. So each event is kept, with its
sequence in the stream, until a check has found it there `KEEP_S` after it was stored.

A subject's events are stored one after another, so those that are lost are always the last ones.
A check walks back from the newest until it finds one, and sends the rest again, under their ids.
A saga type drops an event whose id it has had, so sending too many does no harm.

A new event must not overtake lost ones. It goes to a log only if that log had the one before it a
moment ago, on this connection. Otherwise it waits for a check.
"""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from nats.js.errors import NotFoundError

from ...shared.alarm import Alarm
from ...shared.errors import describe
from ...shared.host import monotonic
from ...shared.jetstream.broker import OUTAGE, Broker
from ...shared.outbox import acks
from ...shared.outbox.table import KEEP_S, Outgoing
from ...shared.sender import Sender
from ...shared.tracing.spans import now_us
from ...shared.wire.subjects import Channel, Names
from ..protocol.records import EVENTS_KEY
from ..storage.base import ParticipantStore, StoreUnavailable

CHECK_S = 5.0
# No broker loses power and is back in so short a time.
_TRUSTED_S = 1.0

log = logging.getLogger("sagalab.participant")


@dataclass
class _Subject:
    channel: Channel
    is_being_checked: bool = False
    # This process has started or reconnected, so the broker may have restarted unseen.
    is_after_break: bool = False
    # The connection on which, and the time at which, its stream was last known to lack nothing.
    connection: int | None = None
    whole_at: float = 0.0
    # By message id: those that are being sent again, and those whose sending is not yet committed.
    resending: set[str] = field(default_factory=set)
    unrecorded: dict[str, Outgoing] = field(default_factory=dict)


class EventKeeper:
    def __init__(self, broker: Broker, store: ParticipantStore, *, publishes: bool) -> None:
        """For a participant that declares no events, this does nothing."""
        self._publishes = publishes
        self._broker = broker
        self._store = store
        self._subjects: dict[str, _Subject] = {}
        self._due: set[str] = set()
        self._alarm = Alarm()

    def keeps(self, message: Outgoing) -> bool:
        """One that a `drop` fault took has no sequence, and is meant to stay lost."""
        return message.sequence is not None and self._subject_of(message) is not None

    def may_send(self, message: Outgoing) -> bool:
        subject = self._subject_of(message)
        if subject is None or subject.channel.is_queue:  # The live path has no order to keep.
            return True
        is_recent = monotonic() < subject.whole_at + _TRUSTED_S
        if is_recent and subject.connection == self._broker.reconnects:
            return True
        self._due.add(message.subject)
        self._alarm.ring()
        return False

    def sent(self, message: Outgoing) -> None:
        if message.sequence is not None and (subject := self._subject_of(message)):
            subject.whole_at = monotonic()
            subject.resending.discard(message.message_id)
            subject.unrecorded[message.message_id] = message

    def recorded(self, messages: Iterable[Outgoing]) -> None:
        for message in messages:
            unrecorded = self._subjects[message.subject].unrecorded
            if unrecorded.get(message.message_id) is message:
                del unrecorded[message.message_id]

    async def run(self, sender: Sender) -> None:
        if not self._publishes:
            return
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._check_regularly())
            while True:
                await self._alarm.wait(CHECK_S)
                while self._due:
                    self._due.remove(name := min(self._due))
                    subject = self._subject_named(name)
                    if subject and not subject.is_being_checked:
                        subject.is_being_checked = True
                        tasks.create_task(self._check(subject, sender))

    async def _check_regularly(self) -> None:
        """The subjects come from the store, since another process may have left events there."""
        alarm, connection = Alarm(), None
        self._broker.on_reconnect[alarm.ring] = None
        try:
            while True:
                with suppress(StoreUnavailable):
                    names = await self._store.transaction(lambda tx: tx.kept_subjects())
                    for subject in filter(None, map(self._subject_named, names)):
                        subject.is_after_break |= connection != self._broker.reconnects
                    connection = self._broker.reconnects
                    self._due.update(names)
                    self._alarm.ring()
                await alarm.wait(CHECK_S)
        finally:
            self._broker.on_reconnect.pop(alarm.ring, None)

    async def _check(self, subject: _Subject, sender: Sender) -> None:
        name, connection = subject.channel.subject, self._broker.reconnects
        synced_before_us = now_us() - int(1e6 * KEEP_S)
        try:
            lost = await self._lost(subject)
            if not (lost or subject.resending):
                await self._store.transaction(lambda tx: tx.forget_events(name, synced_before_us))
        except NotFoundError:
            return sender.relay.fail_waiting(name, EVENTS_KEY, acks.no_stream(name).problem)
        except (StoreUnavailable, *OUTAGE) as error:
            problem = f"cannot tell whether {name} has its earlier events: {describe(error)}"
            return sender.relay.fail_waiting(name, EVENTS_KEY, problem)
        finally:
            subject.is_being_checked = False
        if lost:
            log.warning("%s may have lost %d events, which are sent again", name, len(lost))
        subject.connection, subject.whole_at = connection, monotonic()
        subject.resending.update(event.message_id for event in lost)
        sender.resume(name, EVENTS_KEY, [replace(event, row=0, sequence=None) for event in lost])

    async def _lost(self, subject: _Subject) -> list[Outgoing]:
        """The events to send again, oldest first."""
        channel = subject.channel
        if channel.is_queue and subject.is_after_break:
            # A queue deletes what it has delivered, so it cannot show what it has lost.
            kept = await self._kept(subject)
            subject.is_after_break = False
            return kept
        if not subject.resending:
            newest = [*subject.unrecorded.values()][-1:] or await self._kept(subject, limit=1)
            if not newest or await self._has(channel, newest[-1]):
                return []
        kept, lost = await self._kept(subject), []
        while kept and not await self._has(channel, kept[-1]):
            lost.append(kept.pop())
        return lost[::-1]

    async def _kept(self, subject: _Subject, limit: int | None = None) -> list[Outgoing]:
        # These are copied first, so that a commit during the reading cannot hide any of them.
        name, unrecorded = subject.channel.subject, dict(subject.unrecorded)
        stored = await self._store.transaction(lambda tx: tx.kept_events(name, limit))
        events = {event.message_id: event for event in stored} | unrecorded
        return [event for id, event in events.items() if id not in subject.resending]

    async def _has(self, channel: Channel, event: Outgoing) -> bool:
        """Whether the stream has the event, or had it until it was delivered or trimmed.

        A stream that is missing altogether raises, as an outage does.
        """
        assert event.sequence, "only what the broker has stored is kept"
        js = self._broker.js
        if found := await js.find_msg(channel.stream, seq=event.sequence):
            return found.data == event.body
        return event.sequence <= (await js.stream_info(channel.stream)).state.last_seq

    def _subject_of(self, message: Outgoing) -> _Subject | None:
        is_event = message.key == EVENTS_KEY and self._publishes
        return self._subject_named(message.subject) if is_event else None

    def _subject_named(self, name: str) -> _Subject | None:
        """None if it is no saga type's. Whoever listens there has asked, and can ask again."""
        if name not in self._subjects and (channel := _channel_at(self._broker.names, name)):
            self._subjects[name] = _Subject(channel)
        return self._subjects.get(name)


def _channel_at(names: Names, subject: str) -> Channel | None:
    if saga_type := names.saga_type_at(subject):
        last = subject.rpartition(".")[2]
        number = int(last) if last.isdecimal() else 0
        for channel in (names.live(saga_type), names.log(saga_type, number)):
            if channel.subject == subject:
                return channel
    return None
