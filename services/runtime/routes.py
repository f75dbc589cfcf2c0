"""Where a participant's messages can go: who takes its events, and what has no stream."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from nats.js.errors import NotFoundError

from ...shared.jetstream.broker import OUTAGE, Broker
from ...shared.jetstream.registry import (
    CHECK_S,
    Registry,
    RegistryIncomplete,
    Subscriptions,
    read_registry,
)
from ...shared.sender import Sender
from ...shared.tracing.spans import now_us
from ..protocol.records import Complaint

# A coordinator that starts makes its log a moment before it registers. That is no problem yet.
_PATIENCE_S = 1.0
_RECHECK_S = 0.25
_COMPLAINTS_A_SUBJECT = 20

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
            now = time.monotonic()
            self._incomplete_since = self._incomplete_since or now
            if now >= self._incomplete_since + _PATIENCE_S and self.problem != str(error):
                self.problem = str(error)
                log.error("%s", error)
            raise
        self.problem = self._incomplete_since = None
        return registry

    async def watch(self, on_known: Callable[[], object]) -> None:
        """Notices a loss while no command comes, and the end of one while none is taken."""
        read_at = 0.0
        while self._subscriptions:
            await asyncio.sleep(_RECHECK_S)
            if not self.are_known or time.monotonic() >= read_at + CHECK_S:
                read_at = time.monotonic()
                with suppress(RegistryIncomplete, *OUTAGE):
                    await self.read()
                    on_known()


async def set_aside_strays(
    broker: Broker, sender: Sender, complain: Callable[[Complaint], object]
) -> None:
    """A `replyto` with no stream is its asker's mistake, and must not make this process unready.

    The reply keeps its outbox row, and is delivered if the stream appears.
    """
    while True:
        await asyncio.sleep(_PATIENCE_S)
        with suppress(*OUTAGE):
            for subject in sender.stuck_subjects:
                if not await _is_stray(broker, subject):
                    continue
                reason = (
                    f"no stream takes its replyto, {subject}; the command was handled, and its "
                    "reply is set aside until there is one"
                )
                for message in sender.set_aside(subject)[:_COMPLAINTS_A_SUBJECT]:
                    reply = message.envelope()
                    complain((now_us(), reply.subject, reply.type, reason))


async def _is_stray(broker: Broker, subject: str) -> bool:
    """A known saga type's stream that is missing is an outage instead."""
    with suppress(NotFoundError):
        await broker.js.find_stream_name_by_subject(subject)
        return False
    names = broker.names
    return not any(
        subject in (names.log(saga_type).subject, names.live(saga_type).subject)
        for saga_type in (await read_registry(broker)).sagas
    )
