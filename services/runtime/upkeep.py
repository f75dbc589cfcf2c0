"""What a participant does between batches: take on abandoned work, and drop old records."""

from collections.abc import Iterable

from ...shared.host import monotonic
from ...shared.outbox.table import Outgoing
from ...shared.sender import Sender
from ...shared.settings import Settings
from ...shared.tracing.spans import now_us
from ..storage.base import ParticipantStore
from .application import Application
from .external_calls import ExternalCalls

EXPIRY_S = 10.0
_SCRUB_S = 1.0


class Upkeep:
    def __init__(
        self,
        store: ParticipantStore,
        sender: Sender,
        calls: ExternalCalls,
        application: Application,
        settings: Settings,
    ) -> None:
        self._store = store
        self._sender = sender
        self._calls = calls
        self._application = application
        self._span_retention_us = int(1e6 * settings.span_retention)
        self._retention_s = settings.retention
        # The last process may have died between a prune and its scrub.
        self._scrub_at: float | None = 0.0
        self._adopt_at: float | None = 0.0
        self._expire_at = 0.0

    async def do_what_is_due(self, sent: Iterable[Outgoing]) -> None:
        """`sent` are the messages that are acknowledged, and whose rows are not yet deleted."""
        now = monotonic()
        if self._adopt_at is not None and now >= self._adopt_at:
            await self._adopt(sent)
            self._adopt_at = self._store.adopt_every_s and now + self._store.adopt_every_s
        if now >= self._expire_at:
            before_us = now_us() - self._span_retention_us
            more = await self._store.transaction(lambda tx: tx.expire(before_us))
            self._expire_at = now + (0 if more else EXPIRY_S)
            if self._retention_s and not more:
                await self._application.drop_rejected(now_us() - int(1e6 * self._retention_s))
                self.after_prune()  # Outboxes and kept events have deleted their rows too.
        if self._scrub_at is not None and now >= self._scrub_at:
            self._scrub_at = None if await self._store.scrub() else now + _SCRUB_S

    def after_prune(self) -> None:
        """A prune comes in many messages, and one scrub does for all."""
        self._scrub_at = self._scrub_at or monotonic() + _SCRUB_S

    def after_outage(self) -> None:
        """Look for work to adopt now, since a commit with an unknown outcome may have left some."""
        if self._store.adopt_every_s:
            self._adopt_at = 0.0

    async def _adopt(self, sent: Iterable[Outgoing]) -> None:
        under_way, unsent = await self._store.transaction(lambda tx: tx.adopt())
        if unsent:
            # After a lost connection, a process also adopts rows that it is already sending.
            in_hand = {message.row for message in (*self._sender.unsent, *sent)}
            self._sender.submit([message for message in unsent if message.row not in in_hand])
        for record in under_way:
            self._calls.adopt(record)
