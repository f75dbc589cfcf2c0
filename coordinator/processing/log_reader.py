"""Reads a log or a journal in order from a checkpoint, and notices if it is not the same."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from nats.js import api
from nats.js.errors import APIError

from ...shared.errors import SagalabError
from ...shared.host import monotonic
from ...shared.jetstream.broker import OUTAGE, Broker, broker_says
from ...shared.jetstream.pull import RENEW_S, Delivery, Pull
from ...shared.wire.subjects import Channel
from ..core.records import Checkpoint, Record

_EPOCH = datetime.fromtimestamp(0, UTC)
_CONSUMER_IDLE_S = 5 * RENEW_S
_DELETION_S_MAX = 0.5


class LogDamaged(SagalabError):
    """The log was recreated, shortened or purged past the checkpoint."""


async def stored_us(broker: Broker, stream: str, sequence: int) -> int | None:
    """The broker's timestamp on a message, or None if it has no such message."""
    found = await broker.js.find_msg(stream, seq=sequence)
    return (found.time - _EPOCH) // timedelta(microseconds=1) if found and found.time else None


class LogReader:
    """Its methods raise `LogDamaged`, and whatever the broker's outage raises."""

    def __init__(
        self,
        broker: Broker,
        channel: Channel,
        checkpoint: Checkpoint,
        on_arrival: Callable[[], object],
        batch_size: int,
    ) -> None:
        self.checkpoint = checkpoint
        # The last record that a reset has taken back. Until it is read, the log must keep it too.
        self.replay_end = Checkpoint()
        # By the monotonic clock: the last moment at which nothing in the log was left to read.
        self.caught_up_at = -math.inf
        # How often an idle log is compared with the checkpoint.
        self.idle_check_s = broker.settings.poll_interval
        # Why the broker delivers no records, if it refuses to.
        self.problem: str | None = None
        self._broker = broker
        self._channel = channel
        self._batch_size = batch_size
        self._on_arrival = on_arrival
        self._records: list[Record] = []
        self._pull: Pull | None = None
        self._consumer = ""
        self._reconnects = 0
        self._check_at = 0.0
        self._was_behind = False
        self._tail: tuple[int, float] = (-1, -math.inf)

    async def peek(self, count: int) -> list[Record]:
        """Up to `count` records after the checkpoint, without waiting for any."""
        if self._reconnects != self._broker.reconnects:
            await self.close()
        pull = self._pull or await self._open()
        while pull.buffer and len(self._records) < count:
            message = pull.buffer.popleft()
            delivery = Delivery.of(message)
            expected = self.checkpoint.position + len(self._records) + 1
            if delivery.sequence != expected:
                if self._records:  # Those before the gap are handled first.
                    pull.buffer.appendleft(message)
                    break
                await self.close()
                if delivery.consumer_sequence == 1:
                    raise LogDamaged(f"record {expected} is missing from the log")
                return await self.peek(count)  # A delivery was lost on the way.
            self._records.append(Record(delivery.sequence, delivery.time_us, message.data))
            if not (delivery.pending or pull.buffer):  # It may have waited there for long.
                self._tail = delivery.sequence, monotonic()
        await pull.ask(self._channel.stream, self._consumer)
        if pull.problem or self._records:  # A new consumer has yet to be refused.
            self.problem = pull.problem
        if not self._records and monotonic() >= self._check_at:
            await self._check_idle()
        return self._records[:count]

    def advance(self, count: int) -> None:
        if count:
            self.checkpoint = self._records[count - 1].checkpoint
            del self._records[:count]
            self._check_at = monotonic() + self.idle_check_s
            self._was_behind = False
            if self._tail[0] <= self.checkpoint.position:
                self.caught_up_at = max(self.caught_up_at, self._tail[1])

    async def close(self) -> None:
        """The next `peek` starts afresh from the checkpoint."""
        pull, self._pull, self._records, self._was_behind = self._pull, None, [], False
        if pull:
            await pull.close()
        await self._delete_consumer()

    async def _delete_consumer(self) -> None:
        """If this fails, the server drops it once idle. Until then it counts against its limits."""
        if self._consumer and self._broker.client.is_connected:
            consumer, self._consumer = self._consumer, ""
            with suppress(*OUTAGE):
                async with asyncio.timeout(_DELETION_S_MAX):
                    await self._broker.js.delete_consumer(self._channel.stream, consumer)

    async def extent(self) -> api.StreamState:
        return (await self._broker.info(self._channel)).state

    async def time_of(self, position: int) -> int | None:
        return await stored_us(self._broker, self._channel.stream, position)

    async def verify(self) -> int:
        """Returns the log's last position."""
        (position, time_us), state = self.checkpoint, await self.extent()
        if state.last_seq < position:
            raise LogDamaged(
                f"the log ends at {state.last_seq}, before the checkpoint {position}: "
                "it was recreated or has lost records"
            )
        if state.first_seq > position + (0 if time_us else 1):
            raise LogDamaged(
                f"the log starts at {state.first_seq}: it was purged past the checkpoint {position}"
            )
        if time_us and await self.time_of(position) != time_us:
            raise LogDamaged(
                f"record {position} is not the one that was handled: "
                "the log was recreated or has lost records"
            )
        end, end_us = self.replay_end
        if end > position and (state.last_seq < end or end_us not in (0, await self.time_of(end))):
            raise LogDamaged(
                f"the log has lost records that a reset has yet to replay, up to {end}, "
                "and what was decided on them is gone"
            )
        return state.last_seq

    async def _open(self) -> Pull:
        self._reconnects = self._broker.reconnects
        await self._delete_consumer()  # It is still there if the reader was closed in an outage.
        await self.verify()
        config = api.ConsumerConfig(
            deliver_policy=api.DeliverPolicy.BY_START_SEQUENCE,
            opt_start_seq=self.checkpoint.position + 1,
            ack_policy=api.AckPolicy.NONE,
            inactive_threshold=_CONSUMER_IDLE_S,
            mem_storage=True,
            num_replicas=1,
        )
        try:
            self._consumer = (await self._broker.js.add_consumer(self._channel.stream, config)).name
        except APIError as error:
            self.problem = f"cannot read {self._channel.stream}: {broker_says(error)}"
            raise
        self._pull = Pull(self._broker, 2 * self._batch_size, self._on_arrival)
        await self._pull.open()
        self._check_at = monotonic() + self.idle_check_s
        return self._pull

    async def _check_idle(self) -> None:
        asked_at = monotonic()
        try:
            last = await self.verify()
        except LogDamaged:
            await self.close()
            raise
        self._check_at = monotonic() + 0.9 * self.idle_check_s
        behind = last > self.checkpoint.position and not (self._pull and self._pull.buffer)
        if last == self.checkpoint.position:
            self.caught_up_at = asked_at
            self.problem = self._pull.problem if self._pull else None
        if (behind and self._was_behind) or (self._pull and self._pull.is_consumer_missing):
            await self.close()  # On 2.9 a lost consumer looks the same as an idle one.
            self._on_arrival()
        else:
            self._was_behind = behind
