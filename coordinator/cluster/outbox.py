"""The holder's outbox: messages are committed with their cause, sent, and then deleted."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from ...shared.alarm import Alarm
from ...shared.host import monotonic
from ...shared.outbox.table import Outgoing, load_unsent
from ...shared.partitions import FORWARD_KEY
from ...shared.process import Process, together
from ...shared.sender import Sender
from ..journal.recorder import Recorder
from ..processing.pipeline import CommitRefused
from ..storage import changes
from ..storage.changes import Change
from ..storage.store import SagaStore

# How long the row of an acknowledged message may wait for another commit to delete it.
FLUSH_S = 0.05
_IDLE_S = 3600.0


class Outbox:
    def __init__(self, process: Process, store: SagaStore, recorder: Recorder) -> None:
        self._sender = Sender(process.broker, process.injector, self._on_acked)
        self.status = self._sender.status
        self._store = store
        self._recorder = recorder
        self._retry_s = process.settings.poll_interval
        self._alarm = Alarm()
        self._last_row = 0
        self._acked: list[int] = []
        self._flush_at = 0.0

    @property
    def is_full(self) -> bool:
        return self._sender.is_full

    @property
    def unsent_forwards(self) -> set[Outgoing]:
        return {message for message in self._sender.unsent if message.key.endswith(FORWARD_KEY)}

    def submit(self, committed: Sequence[Outgoing]) -> None:
        self._sender.submit(committed)

    def resume(self) -> None:
        """Send what an earlier holder committed and may not have sent."""
        unsent = load_unsent(self._store.reader)
        self._last_row = max((message.row for message in unsent), default=0)
        self.submit(unsent)

    async def commit(
        self, made: Sequence[Change], outgoing: Sequence[Outgoing] = (), *, is_routine: bool = False
    ) -> None:
        """The caller then submits `outgoing`. Each commit also deletes what is acknowledged."""
        acked, self._acked, rows = self._acked, [], []
        for one in outgoing:
            one.row = self._last_row = self._last_row + 1
            body = one.body.decode("latin-1")
            rows.append((one.row, one.key, one.subject, one.message_id, one.traceparent, body))
        made = [*made, changes.add_outgoing(rows)] if rows else made
        made = [*made, changes.delete_outgoing(acked)] if acked else made
        try:
            await self._recorder.commit(made, is_routine=is_routine)
        except CommitRefused:
            self._acked += acked
            self._flush_at = monotonic() + self._retry_s
            self._alarm.ring()
            raise

    async def run(self) -> None:
        await together(self._sender.run(), self._flush_when_due())

    async def flush(self) -> None:
        """Delete the rows of acknowledged messages now."""
        if self._acked:
            await self.commit([], is_routine=True)

    def _on_acked(self, message: Outgoing) -> None:
        if not self._acked:
            self._flush_at = monotonic() + FLUSH_S
            self._alarm.ring()
        self._acked.append(message.row)

    async def _flush_when_due(self) -> None:
        while True:
            if not self._acked:
                await self._alarm.wait(_IDLE_S)
            elif (left_s := self._flush_at - monotonic()) > 0:
                await asyncio.sleep(left_s)
            else:
                with suppress(CommitRefused):
                    await self.flush()
