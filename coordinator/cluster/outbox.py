"""The holder's outbox: messages are committed with their cause, sent, and then deleted.

A forwarded record stays until its partition has handled it. The broker may lose it before that, and
its first sender, who finds it in this partition's log, would never send it again.
"""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from ...shared.alarm import Alarm
from ...shared.host import monotonic
from ...shared.outbox.table import KEEP_S, Outgoing, load_unsent
from ...shared.partitions import FORWARD_KEY, PARTITIONS_MAX, Partition
from ...shared.process import Process, together
from ...shared.sender import Sender
from ..journal.recorder import Recorder
from ..processing.pipeline import CommitRefused
from ..storage import changes
from ..storage.changes import Change
from ..storage.store import SagaStore
from .peers import HEARTBEAT_S, Peers

# How long the row of an acknowledged message may wait for another commit to delete it.
FLUSH_S = 0.05
_IDLE_S = 3600.0


class Outbox:
    def __init__(
        self, process: Process, store: SagaStore, recorder: Recorder, peers: Peers
    ) -> None:
        self._sender = Sender(process.broker, process.injector, self._on_acked)
        self.status = self._sender.status
        self._broker = process.broker
        self._store = store
        self._peers = peers
        self._recorder = recorder
        self._retry_s = process.settings.poll_interval
        self._alarm = Alarm()
        self._last_row = 0
        self._acked: list[int] = []
        self._flush_at = 0.0
        # The forwards that are acknowledged and may not be handled yet, with when each is synced.
        self._forwarded: dict[Outgoing, float] = {}
        self._has_forwarded = Alarm()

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
        try:
            await together(self._sender.run(), self._flush_when_due(), self._watch_forwards())
        finally:
            self._broker.on_reconnect.pop(self._forward_again, None)

    async def flush(self) -> None:
        """Delete the rows of acknowledged messages now."""
        self._let_forwards_go()
        if self._acked:
            await self.commit([], is_routine=True)

    def _on_acked(self, message: Outgoing) -> None:
        if message.key.endswith(FORWARD_KEY):
            self._forwarded[message] = monotonic() + KEEP_S
            self._has_forwarded.ring()
            # It comes after the relay's own callback, which takes back what is still in flight.
            self._broker.on_reconnect[self._forward_again] = None
        else:
            self._delete_soon(message)

    async def _watch_forwards(self) -> None:
        while True:
            if not self._forwarded:
                await self._has_forwarded.wait(_IDLE_S)
            await asyncio.sleep(HEARTBEAT_S)
            self._let_forwards_go()

    def _let_forwards_go(self) -> None:
        if not (self._forwarded and self._broker.client.is_connected):
            return
        now, handled = monotonic(), self._checkpoints()
        for message, synced_at in [*self._forwarded.items()]:
            if now > synced_at or (message.sequence or 0) <= handled.get(message.subject, 0):
                del self._forwarded[message]
                self._delete_soon(message)

    def _checkpoints(self) -> dict[str, int]:
        """By the subject of each of this type's logs: how far its holder has come."""
        held = {name: node.duties[name] for node in self._peers.everyone() for name in node.held}
        partitions = (Partition(self._store.partition.type, n) for n in range(PARTITIONS_MAX))
        log = self._broker.names.log
        return {log(*p).subject: held[str(p)].checkpoint for p in partitions if str(p) in held}

    def _forward_again(self) -> None:
        """After a reconnection. The broker or the partition drops a copy that was not needed."""
        in_order = defaultdict(list)
        for message in self._forwarded:
            in_order[message.subject, message.key].append(message)
        self._forwarded = {}
        for (subject, key), messages in in_order.items():
            self._sender.resume(subject, key, messages)

    def _delete_soon(self, message: Outgoing) -> None:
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
