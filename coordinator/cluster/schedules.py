"""Gives a partition's schedules what only the app's code knows: their timetables and requests.

Both go in as records, and core/schedule_saga.py decides on them. So nothing here has to happen only
once: whatever the stored schedule still lacks is simply appended again.
"""

import asyncio
import logging
import sqlite3
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing, suppress

from ...shared.alarm import Alarm
from ...shared.blocking import Worker
from ...shared.errors import describe
from ...shared.host import monotonic
from ...shared.outbox.table import Outgoing
from ...shared.partitions import partition_of
from ...shared.process import Process, together
from ...shared.values import as_unicode
from ...shared.wire.envelope import Envelope, new_message_id
from ...shared.wire.messages import Message
from ..core.records import Entry
from ..core.schedule import Schedule, run_id
from ..core.schedule_saga import Declare, Unprepared
from ..core.scheduled_runs import SCHEDULE_PREFIX
from ..processing.pipeline import CommitRefused
from ..storage.queries.scheduling import stored_schedules
from ..storage.store import SagaStore
from .outbox import Outbox

# A reset or a repartitioning changes the stored schedules without a record of theirs.
_LOOK_S = 5.0
# After this long, a record that has not turned up is taken to be lost.
_REPEAT_S = 30.0
_ERROR_LENGTH_MAX = 500
# Each call that hangs keeps a thread.
_HUNG_MAX = 10
_REMOVAL = Declare(timetable=None)

log = logging.getLogger("sagalab.schedules")


class Schedules:
    def __init__(
        self,
        process: Process,
        declared: Sequence[Schedule],
        store: SagaStore,
        outbox: Outbox,
        is_held: Callable[[], bool],
    ) -> None:
        self._settings = process.settings
        self._subject = process.broker.names.log(*store.partition).subject
        self._declared = {schedule.name: schedule for schedule in declared}
        self._store = store
        self._outbox = outbox
        self._is_held = is_held
        # Each schedule has a task, so that a slow request holds up no other. None is for removals.
        self._alarms: dict[str | None, Alarm] = {name: Alarm() for name in (*self._declared, None)}
        # By name: what was last supplied, while the store does not show it, and when.
        self._supplied: dict[str, tuple[Declare | int, float]] = {}
        # By name: the calls of its `request` that have not returned.
        self._calls = Counter[str]()

    def on_commit(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            if entry.item.saga.startswith(SCHEDULE_PREFIX):
                name = entry.item.saga.removeprefix(SCHEDULE_PREFIX)
                self._alarms.get(name, self._alarms[None]).ring()

    async def run(self) -> None:
        await together(*map(self._keep, self._alarms))

    async def _keep(self, name: str | None) -> None:
        while True:
            with suppress(CommitRefused, sqlite3.Error):  # Either shows as a stall.
                await (self._supply(self._declared[name]) if name else self._remove_undeclared())
            await self._alarms[name].wait(_LOOK_S)

    async def _supply(self, schedule: Schedule) -> None:
        name, declaration = schedule.name, schedule.declaration
        if not self._may_append(name):
            return
        stored = stored_schedules(self._store.reader).get(name)
        if stored is None or stored.declaration != declaration:
            if self._is_new(name, declaration):
                await self._append(name, declaration)
        elif (due_s := stored.wanted) is None:
            self._supplied.pop(name, None)
        elif self._is_new(name, due_s):
            await self._append(name, await self._prepare(schedule, due_s))

    async def _remove_undeclared(self) -> None:
        for name, stored in stored_schedules(self._store.reader).items():
            is_left_over = name not in self._declared and stored.declaration != _REMOVAL
            if is_left_over and self._may_append(name) and self._is_new(name, _REMOVAL):
                await self._append(name, _REMOVAL)

    def _may_append(self, name: str) -> bool:
        """During a replay the store shows the past, and the log already holds what came next."""
        store = self._store
        owner = partition_of(SCHEDULE_PREFIX + name, store.metadata.setup.counts[-1])
        return owner == store.partition.number and not (store.is_replaying or self._is_held())

    def _is_new(self, name: str, lacking: Declare | int) -> bool:
        """False while the record that supplies it may be on its way."""
        last, at = self._supplied.get(name, (None, 0.0))
        if last == lacking and monotonic() < at + _REPEAT_S:
            return False
        self._supplied[name] = lacking, monotonic()
        return True

    async def _prepare(self, schedule: Schedule, due_s: int) -> Message:
        def prepare() -> Message:
            try:
                return schedule.prepare(due_s)
            except (Exception, SystemExit) as error:
                return failed(f"`request` failed: {describe(error)}", error)
            finally:
                self._calls[schedule.name] -= 1

        def failed(why: str, error: BaseException | None = None) -> Unprepared:
            log.error("%s is not started: %s", run_id(schedule.name, due_s), why, exc_info=error)
            return Unprepared(due=due_s, error=as_unicode(why[:_ERROR_LENGTH_MAX]))

        if self._calls[schedule.name] >= _HUNG_MAX:
            return failed(f"{_HUNG_MAX} earlier calls of `request` have still not returned")
        self._calls[schedule.name] += 1
        limit_s = self._settings.dispatch_timeout
        with closing(Worker(f"schedule {schedule.name}")) as worker:
            try:
                async with asyncio.timeout(limit_s):
                    return await worker.run(prepare)
            except TimeoutError:
                return failed(f"`request` did not return within {limit_s:g} s")

    async def _append(self, name: str, message: Message) -> None:
        envelope = Envelope(
            id=new_message_id(),
            source=f"coordinator/{self._store.partition.type}",
            type=message.message_type,
            subject=SCHEDULE_PREFIX + name,
            data=message.model_dump(),
        )
        outgoing = [Outgoing.of(envelope, self._subject)]
        await self._outbox.commit([], outgoing, is_routine=True)
        self._outbox.submit(outgoing)
