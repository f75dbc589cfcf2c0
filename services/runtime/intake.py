"""Takes commands and inquiries from their queues, inquiries first."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from pydantic import ValidationError

from ...shared.errors import describe
from ...shared.jetstream.broker import OUTAGE, Broker, patiently
from ...shared.jetstream.nats_client import Incoming
from ...shared.jetstream.pull import Delivery
from ...shared.jetstream.work_queue import WorkQueue, work_queue
from ...shared.tracing.spans import now_us
from ...shared.wire.envelope import MESSAGE_BYTES_MAX, Envelope
from ...shared.wire.subjects import Names

# A command that has waited this long may have been overtaken by an inquiry about it.
STALE_US = 250_000
# How long stale commands wait for inquiries that the broker has handed out, but are not here.
PATIENCE_US = 2_000_000
RETRY_AFTER = b'-NAK {"delay":1000000000}'
_HAND_BACK = b"-NAK"


class Intake:
    def __init__(
        self, commands: WorkQueue, inquiries: WorkQueue, names: Names, pulls: AsyncExitStack
    ) -> None:
        self.commands = commands
        self.inquiries = inquiries
        self._reply_prefix = f"{names.namespace}."
        self._pulls = pulls
        self._is_closed = False
        self._inquiries_checked_us = 0
        self._patient_until_us = 0

    async def take(self, count: int, *, commands_too: bool) -> list[Incoming]:
        if self._is_closed:
            return []
        taken = self.inquiries.take(count)
        if commands_too and self.commands.buffer and not await self._must_wait_for_inquiries():
            taken += self.commands.take(count - len(taken))
        await self.inquiries.ask()
        await self.commands.ask()
        if self._is_closed:  # It was closed while this call waited for the broker.
            await self.commands.answer(taken, _HAND_BACK)
            return []
        return taken

    async def close(self) -> None:
        """Stop taking messages, and hand the prefetched ones back so that another process gets
        them.
        """
        self._is_closed = True
        await self._pulls.aclose()
        for queue in (self.inquiries, self.commands):
            await queue.answer(queue.take(len(queue.buffer)), _HAND_BACK)

    def decode(self, message: Incoming) -> Envelope | str:
        """The envelope, or why there is none."""
        if (size := len(message.data)) > MESSAGE_BYTES_MAX:
            return f"it is {size:,} bytes; the limit is {MESSAGE_BYTES_MAX // 1024} KiB"
        try:
            envelope = Envelope.model_validate_json(message.data)
        except ValidationError as error:
            return describe(error)
        if envelope.replyto and not envelope.replyto.startswith(self._reply_prefix):
            return f"replyto {envelope.replyto} is outside the namespace"
        return envelope

    async def _must_wait_for_inquiries(self) -> bool:
        """Whether commands must wait for inquiries to be handled first.

        After an outage, an inquiry should fence a stale charge before it runs and has to be
        refunded.
        """
        moment = now_us()
        is_stale = moment - Delivery.of(self.commands.buffer[0]).time_us > STALE_US
        if not is_stale:
            self._patient_until_us = 0
        elif moment - self._inquiries_checked_us > STALE_US:
            self._patient_until_us = self._patient_until_us or moment + PATIENCE_US
            with suppress(*OUTAGE):
                if await self.inquiries.undelivered():
                    self._patient_until_us = moment + PATIENCE_US
                    return True
                is_patient = moment < self._patient_until_us
                if self.inquiries.buffer or (is_patient and await self.inquiries.unacknowledged()):
                    return True
            self._inquiries_checked_us = moment
        return bool(self.inquiries.buffer)


@asynccontextmanager
async def open_intake(
    broker: Broker, participant: str, on_arrival: Callable[[], object]
) -> AsyncIterator[Intake]:
    names = broker.names
    async with AsyncExitStack() as pulls:
        commands, inquiries = [
            await pulls.enter_async_context(work_queue(broker, channel, on_arrival))
            for channel in (names.commands(participant), names.inquiries(participant))
        ]
        for queue in (commands, inquiries):
            await patiently(f"set up the queues of {participant}", queue.ensure)
        yield Intake(commands, inquiries, names, pulls)
