"""Sends a process's committed messages: first through any injected faults, then the relay."""

import asyncio
from collections.abc import Callable, Sequence

from .faults.injector import Injector
from .faults.interceptor import Interceptor
from .jetstream.broker import Broker
from .outbox.acks import Refusal
from .outbox.relay import Relay
from .outbox.table import Outgoing
from .questions import SenderStatus


class Sender:
    def __init__(
        self,
        broker: Broker,
        injector: Injector,
        on_sent: Callable[[Outgoing], object],
        on_refused: Callable[[Outgoing, Refusal], bool] = lambda message, refusal: True,
        may_send: Callable[[Outgoing], bool] = lambda message: True,
    ) -> None:
        """`on_sent` is called once for each message, when it does not have to be sent again."""
        self.unsent: set[Outgoing] = set()
        self._broker = broker
        self._injector = injector
        self._on_sent = on_sent
        self._on_refused = on_refused
        self.relay = Relay(broker, self._acked, self._refused, may_send)
        self._interceptor = Interceptor(broker, injector, self.relay, self._sent)

    @property
    def is_full(self) -> bool:
        return self.relay.is_full

    @property
    def is_moving(self) -> bool:
        """Whether there are messages that the broker can be expected to store in a moment."""
        return self._broker.client.is_connected and self.relay.moving > 0

    def submit(self, messages: Sequence[Outgoing]) -> None:
        self.unsent.update(messages)
        if self._injector.rules:
            messages = [message for message in messages if not self._interceptor.takes(message)]
        self.relay.submit(messages)

    def resume(self, subject: str, key: str, first: Sequence[Outgoing]) -> None:
        """`first` have been sent before, so the faults have had their turn at them."""
        self.unsent.update(first)
        self.relay.resume(subject, key, first)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.relay.run())
            tasks.create_task(self._interceptor.run())

    def status(self) -> SenderStatus:
        return {
            "unsent": self.relay.backlog + self._interceptor.delayed,
            "held": self._interceptor.held,
            "set_aside": self.relay.set_aside_count,
            "problem": self.relay.problem,
        }

    def _acked(self, message: Outgoing) -> None:
        if self._injector.rules:
            self._injector.crash_point("after-publish", (message.envelope(),))
        if message in self.unsent:  # A duplicate that a fault made has no outbox row to clear.
            self._sent(message)
        self._interceptor.answered(message, is_stored=True)

    def _refused(self, message: Outgoing, refusal: Refusal) -> bool:
        again = self._on_refused(message, refusal)
        if not again:
            self.unsent.discard(message)
            self._interceptor.answered(message, is_stored=False)
        return again

    def _sent(self, message: Outgoing) -> None:
        self.unsent.discard(message)
        self._on_sent(message)
