"""Tracks which saga types subscribe to a participant's events, and which replies have no stream."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from nats.js.errors import NotFoundError

from ...shared.host import monotonic
from ...shared.jetstream.broker import OUTAGE, Broker
from ...shared.jetstream.registry import (
    CHECK_S,
    Registry,
    RegistryIncomplete,
    Subscriptions,
    read_registry,
)
from ...shared.outbox.relay import Relay
from ...shared.tracing.spans import now_us
from ..protocol.records import MessageProblem

# A coordinator that starts makes its log a moment before it registers. That is no problem yet.
_PATIENCE_S = 1.0
_RECHECK_S = 0.25
_PROBLEMS_PER_SUBJECT = 20

log = logging.getLogger("sagalab.participant")


class Subscribers:
    """Reads the registry for a participant that publishes events, and says when it cannot."""

    def __init__(self, broker: Broker, *, publishes: bool) -> None:
        self.problem: str | None = None
        self._subscriptions = Subscriptions(broker) if publishes else None
        self._incomplete_since: float | None = None

    @property
    def are_known(self) -> bool:
        return self._incomplete_since is None

    async def read(self) -> Registry:
        """Raises `RegistryIncomplete`."""
        if self._subscriptions is None:
            return Registry()
        try:
            registry = await self._subscriptions.read()
        except RegistryIncomplete as error:
            now = monotonic()
            self._incomplete_since = self._incomplete_since or now
            if now >= self._incomplete_since + _PATIENCE_S and self.problem != str(error):
                self.problem = str(error)
                log.error("%s", error)
            raise
        self.problem = self._incomplete_since = None
        return registry

    async def watch(self, on_known: Callable[[], object]) -> None:
        """Keep checking the registry, so that its loss and its recovery are noticed while idle."""
        read_at = 0.0
        while self._subscriptions:
            await asyncio.sleep(_RECHECK_S)
            if not self.are_known or monotonic() >= read_at + CHECK_S:
                read_at = monotonic()
                with suppress(RegistryIncomplete, *OUTAGE):
                    await self.read()
                    on_known()


async def set_aside_unroutable(
    broker: Broker, relay: Relay, on_problem: Callable[[MessageProblem], object]
) -> None:
    """Set aside replies whose `replyto` has no stream.

    That is the sender's mistake, so it must not make this process unready. The reply keeps its
    outbox row, and is delivered if the stream appears.
    """
    while True:
        await asyncio.sleep(_PATIENCE_S)
        with suppress(*OUTAGE):
            for subject in relay.stuck_subjects:
                if not await _is_unroutable(broker, subject):
                    continue
                reason = (
                    f"no stream takes its replyto, {subject}; the command was handled, and its "
                    "reply is set aside until there is one"
                )
                for message in relay.set_aside(subject)[:_PROBLEMS_PER_SUBJECT]:
                    reply = message.envelope()
                    on_problem((now_us(), reply.subject, reply.type, reason))


async def _is_unroutable(broker: Broker, subject: str) -> bool:
    """Whether the subject has no stream and should have none.

    If a known saga type's stream is missing, that is an outage.
    """
    with suppress(NotFoundError):
        await broker.js.find_stream_name_by_subject(subject)
        return False
    return broker.names.saga_type_at(subject) not in (await read_registry(broker)).sagas
