"""Publishes committed messages until the broker has stored them.

Messages with the same key and subject go in order. All others are pipelined, and each subject has
its own window and its own retries, so a stream that is full or missing holds up no other.

With the setting `atomic_batches`, many messages for one subject first go as one batch, which a
broker that syncs each write stores with a few syncs. Unless the broker confirms the whole batch,
its messages are sent again one by one, under the same ids.
"""

import asyncio
import itertools
import logging
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from nats.aio.msg import Msg

from ..alarm import Alarm
from ..host import lowered, monotonic
from ..ids import random_hex
from ..jetstream.broker import OUTAGE, Broker
from ..jetstream.nats_client import encode_headers
from . import acks
from .table import Outgoing

ACK_TIMEOUT_S = 2.0
RETRY_S = 0.2
SET_ASIDE_RETRY_S = 3.0
# After this long, a sending that went unanswered is no longer being replicated.
REPLICATION_S_MAX = 10.0
# These two limits apply to each subject separately.
IN_FLIGHT_MAX = 1024
RETRIED_AT_ONCE = 32
# Past this many unsent messages, a process takes on no new work.
BACKLOG_MAX = 20_000
# Messages for a stuck subject count only against this limit, which bounds the memory.
STUCK_MAX = 200_000
_PROBLEMS_SHOWN = 3
# A batch costs the broker as much as about 25 single synced writes. By default it takes 1,000.
BATCH_MESSAGES_MIN, BATCH_MESSAGES_MAX = 32, 512
# A large message goes alone, so that a batch holds at most 8 MB.
_BATCHED_BYTES_MAX = 16 * 1024
# For this long after a batch has failed, its subject gets single messages.
NO_BATCHES_S = 10.0

log = logging.getLogger("sagalab.relay")


@dataclass(slots=True, eq=False)
class _Sending:
    """The oldest unsent message of one key and subject."""

    message: Outgoing
    # How many `Nats-Msg-Id` values have become unusable; see `Relay._on_unstored_duplicate`.
    spoiled_ids: int = 0
    # The time after which no earlier attempt can still be stored, or None if that is not known.
    settled_at: float | None = None

    def headers(self) -> dict[str, str]:
        suffix = f"~{self.spoiled_ids}" if self.spoiled_ids else ""
        headers = {"Nats-Msg-Id": self.message.message_id + suffix}
        if self.message.traceparent:
            headers["traceparent"] = self.message.traceparent
            # Few messages have one, so the outbox has no column for it.
            if b'"tracestate":' in self.message.body and (
                state := self.message.envelope().tracestate
            ):
                headers["tracestate"] = state
        return headers


@dataclass(slots=True, eq=False)
class _Flight:
    """What one answer from the broker is about: a single sending, or a batch for one subject."""

    sendings: list[_Sending]
    sent_at: float


@dataclass(slots=True, eq=False)
class _Destination:
    """What is still to be sent to one subject."""

    subject: str
    count: int = 0
    in_flight: int = 0
    by_key: dict[str, deque[Outgoing]] = field(default_factory=dict)
    ready: deque[_Sending] = field(default_factory=deque)
    to_retry: deque[_Sending] = field(default_factory=deque)
    # By key: the sendings that `may_send` has held back.
    waiting: dict[str, _Sending] = field(default_factory=dict)
    retry_timer: asyncio.TimerHandle | None = None
    # The sendings whose latest attempt failed, each with the cause and the remedy.
    failures: dict[_Sending, str] = field(default_factory=dict)
    logged: set[str] = field(default_factory=set)
    is_set_aside: bool = False


class Relay:
    def __init__(
        self,
        broker: Broker,
        on_acked: Callable[[Outgoing], object],
        on_refused: Callable[[Outgoing, acks.Refusal], bool] = lambda message, refusal: True,
        may_send: Callable[[Outgoing], bool] = lambda message: True,
    ) -> None:
        """`on_refused` is told why the broker refused a message, and returns whether to retry.

        `may_send` is asked before each attempt. After a no, the message waits for `resume`.
        """
        self._may_send = may_send
        self._broker = broker
        self._on_acked = on_acked
        self._on_refused = on_refused
        self._count = 0
        self._destinations: dict[str, _Destination] = {}
        # The destinations that may have something to publish, and those that have failures.
        self._due: dict[str, _Destination] = {}
        self._stuck: dict[str, _Destination] = {}
        # By reply subject, oldest first.
        self._in_flight: dict[str, _Flight] = {}
        # By subject: when a batch last failed, and why.
        self._failed_batches: dict[str, tuple[float, str]] = {}
        self._alarm = Alarm()

    @property
    def backlog(self) -> int:
        """The unsent messages, without those that are set aside."""
        return self._count - self.set_aside_count

    @property
    def set_aside_count(self) -> int:
        return sum(stuck.count for stuck in self._stuck.values() if stuck.is_set_aside)

    @property
    def moving(self) -> int:
        """The unsent messages for subjects with which nothing is known to be wrong."""
        return self._count - sum(stuck.count for stuck in self._stuck.values())

    @property
    def is_full(self) -> bool:
        if self._count < BACKLOG_MAX:
            return False
        return self._count >= STUCK_MAX or self.moving >= BACKLOG_MAX

    @property
    def stuck_subjects(self) -> list[str]:
        """The subjects that have failures and are not set aside."""
        return [subject for subject, stuck in self._stuck.items() if not stuck.is_set_aside]

    @property
    def problem(self) -> str | None:
        """Why messages do not leave, with the remedy."""
        if self.backlog and not self._broker.client.is_connected:
            return acks.DISCONNECTED
        is_blocked = self._count >= STUCK_MAX
        subjects = list(self._stuck) if is_blocked else self.stuck_subjects
        problems = [
            next(iter(self._stuck[subject].failures.values()))
            for subject in subjects[:_PROBLEMS_SHOWN]
        ]
        if more := len(subjects) - len(problems):
            problems.append(f"messages for {more:,} more subjects wait too")
        if problems and is_blocked:
            problems.append(f"no new work is taken while {self._count:,} messages wait")
        return "; also, ".join(problems) or None

    def submit(self, messages: Iterable[Outgoing]) -> None:
        for message in messages:
            if not (destination := self._destinations.get(message.subject)):
                destination = self._destinations[message.subject] = _Destination(message.subject)
            self._count += 1
            destination.count += 1
            if queue := destination.by_key.get(message.key):
                queue.append(message)
            else:
                destination.by_key[message.key] = deque((message,))
                destination.ready.append(_Sending(message))
                self._wake(destination)

    def resume(self, subject: str, key: str, first: Sequence[Outgoing]) -> None:
        """Go on with this key's messages, with `first` ahead of all that have not left yet."""
        destination = self._destinations.get(subject)
        if not (destination and (queue := destination.by_key.get(key))):
            return self.submit(first)
        self._count += len(first)
        destination.count += len(first)
        if waiting := destination.waiting.pop(key, None):
            destination.ready.append(waiting)
            self._wake(destination)
        if not first:
            return
        grounded = (*destination.ready, *destination.to_retry)
        if sending := next((one for one in grounded if one.message is queue[0]), None):
            sending.message, sending.spoiled_ids, sending.settled_at = first[0], 0, None
            queue.extendleft(reversed(first))
        else:
            in_flight = queue.popleft()
            queue.extendleft(reversed([in_flight, *first]))

    def fail_waiting(self, subject: str, key: str, problem: str) -> None:
        """If a message of this key waits, report the problem and ask `may_send` again later."""
        destination = self._destinations.get(subject)
        if destination and (sending := destination.waiting.pop(key, None)):
            self._fail(sending, problem)

    def set_aside(self, subject: str) -> list[Outgoing]:
        """Retry a stuck subject rarely, and stop reporting it, until it accepts a message.

        Returns the messages that wait for it.
        """
        if not (destination := self._stuck.get(subject)):
            return []
        destination.is_set_aside = True
        return [message for queue in destination.by_key.values() for message in queue]

    async def run(self) -> None:
        client = self._broker.client
        inbox = client.new_inbox()
        replies = (f"{inbox}.{number}" for number in itertools.count())
        unsubscribe = await client.listen(f"{inbox}.*", self._on_answer)
        self._broker.on_reconnect[self._resend_all] = None
        try:
            while True:
                await self._alarm.wait(RETRY_S if self._in_flight or self._due else 3600)
                if client.is_connected:
                    self._give_up_on_unanswered()
                while self._due and client.is_connected:
                    destination = self._due.pop(next(iter(self._due)))
                    for _ in range(IN_FLIGHT_MAX):  # Then it is another subject's turn.
                        has_room = destination.in_flight < lowered(IN_FLIGHT_MAX)
                        if not (has_room and destination.ready and client.is_connected):
                            break  # An answer or a reconnection wakes it again.
                        if batch := self._next_batch(destination):
                            self._publish_batch(destination, batch, next(replies))
                        else:
                            self._publish(destination, next(replies))
                        await client.keep_up()
        finally:
            self._broker.on_reconnect.pop(self._resend_all, None)
            with suppress(*OUTAGE):
                await unsubscribe()

    def _publish(self, destination: _Destination, reply: str) -> None:
        client, sending = self._broker.client, destination.ready.popleft()
        if not self._may_send(sending.message):
            destination.waiting[sending.message.key] = sending
            return
        message, headers = sending.message, encode_headers(sending.headers())
        if refusal := acks.check_size(message, headers, client.max_payload):
            return self._on_refusal(sending, refusal)
        self._in_flight[reply] = _Flight([sending], monotonic())
        destination.in_flight += 1
        client.send(message.subject, message.body, reply, headers)

    def _next_batch(self, destination: _Destination) -> list[_Sending]:
        """Take the sendings that are next, if they are worth a batch."""
        ready = destination.ready
        if len(ready) < BATCH_MESSAGES_MIN or not self._broker.uses_atomic_batches:
            return []
        failed = self._failed_batches.get(destination.subject)
        if destination.failures or (failed and monotonic() < failed[0] + NO_BATCHES_S):
            return []
        # Half of the broker's limit leaves room for any headers.
        size_max = min(_BATCHED_BYTES_MAX, self._broker.client.max_payload // 2 - 512)
        fitting = itertools.takewhile(
            lambda one: len(one.message.body) <= size_max and self._may_send(one.message), ready
        )
        count = len(list(itertools.islice(fitting, BATCH_MESSAGES_MAX)))
        return [ready.popleft() for _ in range(count)] if count >= BATCH_MESSAGES_MIN else []

    def _publish_batch(self, destination: _Destination, batch: list[_Sending], reply: str) -> None:
        self._in_flight[reply] = _Flight(batch, monotonic())
        destination.in_flight += len(batch)
        batch_id = random_hex(12)
        for number, sending in enumerate(batch, 1):
            headers = sending.headers()
            headers |= {"Nats-Batch-Id": batch_id, "Nats-Batch-Sequence": str(number)}
            if is_last := number == len(batch):
                headers["Nats-Batch-Commit"] = "1"
            body, answer_to = sending.message.body, reply if is_last else ""
            self._broker.client.send(destination.subject, body, answer_to, encode_headers(headers))

    def _wake(self, destination: _Destination) -> None:
        if destination.ready:
            self._due[destination.subject] = destination
            self._alarm.ring()

    def _take_in_flight(self, reply: str) -> tuple[_Destination, list[_Sending]]:
        sendings = self._in_flight.pop(reply).sendings
        destination = self._destinations[sendings[0].message.subject]
        destination.in_flight -= len(sendings)
        self._wake(destination)
        return destination, sendings

    def _resend_all(self) -> None:
        for reply in list(self._in_flight):
            self._resend(*self._take_in_flight(reply))
        for destination in self._destinations.values():
            self._retry(destination, len(destination.to_retry))

    def _resend(self, destination: _Destination, sendings: list[_Sending]) -> None:
        for sending in sendings:
            sending.settled_at = None
        destination.ready += sendings
        self._wake(destination)

    def _give_up_on_unanswered(self) -> None:
        """Without an ack, a message may or may not be stored.

        It is sent again under the same id, so that the broker drops a second copy.
        """
        before = monotonic() - ACK_TIMEOUT_S
        overdue = itertools.takewhile(lambda i: i[1].sent_at <= before, self._in_flight.items())
        for reply, _ in list(overdue):
            destination, sendings = self._take_in_flight(reply)
            if len(sendings) > 1:
                self._on_failed_batch(destination, sendings, "it does not answer")
            else:
                sendings[0].settled_at = None
                self._fail(sendings[0], acks.unanswered(destination.subject))

    def _on_answer(self, answer: Msg) -> None:
        if answer.subject not in self._in_flight:
            return
        destination, sendings = self._take_in_flight(answer.subject)
        if len(sendings) > 1:
            if isinstance(first := acks.read_batch(answer.data, len(sendings)), str):
                return self._on_failed_batch(destination, sendings, first)
            for sequence, sending in enumerate(sendings, first):
                self._on_stored(destination, sending, sequence)
            return
        sending, ack = sendings[0], acks.read(destination.subject, answer.data)
        if isinstance(ack, acks.Refusal):
            sending.settled_at = monotonic() if ack.is_final else None
            self._on_refusal(sending, ack)
        elif ack == 0:
            self._on_unstored_duplicate(sending)
        else:
            self._on_stored(destination, sending, ack)

    def _on_stored(self, destination: _Destination, sending: _Sending, sequence: int) -> None:
        sending.message.sequence = sequence
        destination.is_set_aside = False
        # The other failed messages are likely to succeed now too.
        if sending in destination.failures:
            self._retry(destination, len(destination.to_retry))
        self._advance(sending)
        self._on_acked(sending.message)

    def _on_failed_batch(self, destination: _Destination, batch: list[_Sending], why: str) -> None:
        """One duplicate is enough for the broker to refuse a whole batch."""
        subject = destination.subject
        if subject not in self._failed_batches or self._failed_batches[subject][1] != why:
            log.info("messages for %s go singly, since the broker took no batch: %s", subject, why)
        self._failed_batches[subject] = monotonic(), why
        self._resend(destination, batch)

    def _on_refusal(self, sending: _Sending, refusal: acks.Refusal) -> None:
        if self._on_refused(sending.message, refusal):
            self._fail(sending, refusal.problem)
        else:
            self._advance(sending)

    def _on_unstored_duplicate(self, sending: _Sending) -> None:
        """A replicated stream on 2.10 notes a message's id before it has stored the message.

        It answers that id with "duplicate" and sequence 0 while it replicates the message, and
        for its whole duplicate window if it then refused it. Only another id gets past that. The
        ids follow a fixed series, so a restarted process comes to the one that was stored.
        """
        now, destination = monotonic(), self._destinations[sending.message.subject]
        if sending.settled_at is None:
            sending.settled_at = now + REPLICATION_S_MAX
        if now < sending.settled_at:
            return self._fail(sending, acks.unanswered(destination.subject))
        sending.spoiled_ids += 1
        destination.ready.append(sending)
        self._wake(destination)

    def _fail(self, sending: _Sending, problem: str) -> None:
        destination = self._destinations[sending.message.subject]
        if problem not in destination.logged:
            destination.logged.add(problem)
            log.warning("%s", problem)
        destination.failures[sending] = problem
        destination.to_retry.append(sending)
        self._stuck[destination.subject] = destination
        self._retry_later(destination)

    def _retry_later(self, destination: _Destination) -> None:
        def retry_some() -> None:
            destination.retry_timer = None
            self._retry(destination, RETRIED_AT_ONCE)
            self._retry_later(destination)

        if destination.to_retry and not destination.retry_timer:
            wait_s = SET_ASIDE_RETRY_S if destination.is_set_aside else RETRY_S
            destination.retry_timer = asyncio.get_running_loop().call_later(wait_s, retry_some)

    def _retry(self, destination: _Destination, count: int) -> None:
        for _ in range(min(count, len(destination.to_retry))):
            destination.ready.append(destination.to_retry.popleft())
        self._wake(destination)

    def _advance(self, sending: _Sending) -> None:
        """Go on to the next message of this key and subject."""
        key, subject = sending.message.key, sending.message.subject
        destination = self._destinations[subject]
        self._count -= 1
        destination.count -= 1
        if destination.failures.pop(sending, None) and not destination.failures:
            del self._stuck[subject]
            destination.logged.clear()
        queue = destination.by_key[key]
        queue.popleft()
        if queue:
            destination.ready.append(_Sending(queue[0]))
            self._wake(destination)
        else:
            del destination.by_key[key]
        if not destination.count:
            del self._destinations[subject]
            self._due.pop(subject, None)
