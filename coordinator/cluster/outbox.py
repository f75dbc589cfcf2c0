"""The holder's outbox: it sends committed messages, and deletes those that are acknowledged."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from ...shared.alarm import Alarm
from ...shared.host import monotonic
from ...shared.outbox.table import Outgoing, delete_sent, load_unsent
from ...shared.partitions import FORWARD_KEY
from ...shared.process import Process, together
from ...shared.sender import Sender
from ..storage.store import SagaStore

# How long the row of an acknowledged message may wait for another commit to delete it.
FLUSH_S = 0.05
_IDLE_S = 3600.0


class Outbox:
    def __init__(self, process: Process, store: SagaStore) -> None:
        self._sender = Sender(process.broker, process.injector, self._on_acked)
        self.status = self._sender.status
        self._store = store
        self._alarm = Alarm()
        self._acked: list[Outgoing] = []
        self._flush_at = 0.0
        # The holder's progress, and the messages that must leave before followers hear of it.
        self._awaited: tuple[dict[str, object], set[Outgoing]] | None = None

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
        self.submit(load_unsent(self._store.reader))

    async def run(self) -> None:
        await together(self._sender.run(), self._flush_when_due())

    async def flush(self) -> None:
        """Delete the rows of acknowledged messages now."""
        if self._acked:
            await self._store.write(lambda db: None)

    @contextmanager
    def deleting_acked(self) -> Iterator[Callable[[sqlite3.Connection], None]]:
        """The store wraps each transaction in this, so that deleting rows costs no commit."""
        acked, self._acked = self._acked, []
        try:
            yield lambda db: delete_sent(db, acked)
        except Exception:
            for message in acked:
                self._on_acked(message)
            raise

    def once_acked(self, progress: dict[str, object]) -> dict[str, object]:
        """The latest `progress` given whose commands are all acknowledged; empty if none is new.

        Under load some message is always unsent. So a call notes the messages that are unsent at
        that moment, and a later call returns its `progress` once all of those have left.
        """
        unsent, awaited = self._sender.unsent, self._awaited
        if not unsent:
            self._awaited = None
            return progress
        if awaited and not awaited[1].isdisjoint(unsent):
            return {}
        self._awaited = progress, set(unsent)
        return awaited[0] if awaited else {}

    def forget_progress(self) -> None:
        """After a reset or a rebase, the progress that was noted means nothing."""
        self._awaited = None

    def _on_acked(self, message: Outgoing) -> None:
        if not self._acked:
            self._flush_at = monotonic() + FLUSH_S
            self._alarm.ring()
        self._acked.append(message)

    async def _flush_when_due(self) -> None:
        while True:
            if not self._acked:
                await self._alarm.wait(_IDLE_S)
            elif (left_s := self._flush_at - monotonic()) > 0:
                await asyncio.sleep(left_s)
            else:
                with suppress(sqlite3.Error):  # The next record reports it, as a stall.
                    await self.flush()
