"""Schedules every timed fault, and injects those that act on a process: crash, wipe, pause and
partition.

Timed faults on streams and buckets are handed to `StorageFaults`. Faults on messages and handlers
are injected inside each process, by `shared.faults`.
"""

import asyncio
import math
import shutil
import signal
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from ...coordinator.cluster.lease import LeaseRecord
from ...shared.faults.board import Firing
from ...shared.faults.rules import STORAGE_FAULTS, Armed, Rule
from ...shared.host import wait, wait_while, wall_time
from ...shared.jetstream.broker import OUTAGE, Broker
from ...shared.jetstream.kv import KvValue
from ...shared.tracing.spans import now_us
from ..directory import LabDirectory
from ..processes.supervisor import Child, Supervisor
from .link import Link
from .storage_faults import StorageFaults
from .vocabulary import FOLLOWER

_POLL_S = 0.1
_IDLE_POLL_S = 0.5
_KILLING = ("crash", "wipe")


class ProcessFaults:
    def __init__(
        self,
        supervisor: Supervisor,
        directory: LabDirectory,
        links: dict[str, Link],
        broker: Broker,
        saga_types: Sequence[str],
    ) -> None:
        """In a rule, "coordinator" means the lease holder of the first saga type, and "broker"
        means the leader of that type's log.
        """
        self._supervisor = supervisor
        self._directory = directory
        self._board = directory.board()
        self._links = links
        self._broker = broker
        self._saga_type = saga_types[0]
        self.storage_faults = StorageFaults(
            broker, self._board, saga_types, self._is_in_force, self._last
        )
        self._tasks = asyncio.TaskGroup()
        self._rules: dict[int, Armed] = {}
        self._stamp: object = None
        self._scheduled: set[int] = set()
        self._crashes: dict[int, Firing] = {}
        # The number of active pauses for each pid. A process resumes when its last pause ends.
        self._pauses: Counter[int] = Counter()

    async def run(self) -> None:
        async with self._tasks:
            unwatched, self._supervisor.on_death = self._supervisor.on_death, self._on_death
            try:
                while True:
                    self._read_plan()
                    await asyncio.sleep(_POLL_S if self._rules else _IDLE_POLL_S)
            finally:
                self._supervisor.on_death = unwatched

    def _read_plan(self) -> None:
        if self._stamp == (stamp := self._board.plan_stamp()):
            return
        self._stamp, self._rules = stamp, self._board.plan().in_force()
        for number, armed in self._rules.items():
            if armed.rule.is_timed and armed.since and number not in self._scheduled:
                self._scheduled.add(number)
                self._tasks.create_task(self._inject(armed))

    async def _inject(self, armed: Armed) -> None:
        assert armed.since
        rule = armed.rule
        await wait(armed.since + rule.at - wall_time())
        if rule.do in STORAGE_FAULTS:
            return await self.storage_faults.inject(armed)
        # If the process is down, wait until it is back, so that a slow restart does not skip the
        # fault.
        while not ((target := await self._target(rule)) and target.pid):
            if not self._is_in_force(armed):
                return
            await asyncio.sleep(_POLL_S)
        if not self._is_in_force(armed):
            return
        firing = Firing(
            number=armed.number,
            do=rule.do,
            rule=str(rule),
            process=target.name,
            pid=target.pid,
            time_us=now_us(),
        )
        self._board.record(firing)
        if rule.do in _KILLING:
            return target.signal(signal.SIGKILL)
        with self._paused(target) if rule.do == "pause" else self._cut_off(target):
            await self._last(firing, math.inf if rule.lasts is None else rule.lasts)

    def _is_in_force(self, armed: Armed) -> bool:
        return armed.number in self._rules

    def _on_death(self, child: Child, pid: int) -> None:
        """Keep a process down if a fault killed it.

        Both timed crashes and crash points record their firing before the process dies, so it can
        be found here.
        """
        self._read_plan()
        firings = self._board.new_firings()
        self._crashes |= {f.pid: f for f in firings if f.do in _KILLING and not f.ended}
        if firing := self._crashes.pop(pid, None):
            child.may_restart.clear()
            self._tasks.create_task(self._keep_down(child, firing))

    async def _keep_down(self, target: Child, firing: Firing) -> None:
        if firing.do == "wipe":
            # An earlier wipe may have removed the directory already.
            with suppress(FileNotFoundError):
                shutil.rmtree(self._directory.path / target.name)
        armed = self._rules.get(firing.number)
        await self._last(firing, (armed and armed.rule.lasts) or 0)
        target.may_restart.set()

    async def _last(self, firing: Firing, lasts_s: float) -> None:
        """Wait until the time is up or the rule is released or cleared, then record the end."""
        armed = self._rules.get(firing.number)

        def stands() -> bool:
            now = self._rules.get(firing.number)
            return bool(armed and now and now.releases == armed.releases)

        how = "the lab stopped"
        try:
            await wait_while(stands, lasts_s, _POLL_S)
            how = "restarted" if firing.do in _KILLING else "healed"
        finally:
            self._board.record(firing.end(how))

    @contextmanager
    def _paused(self, target: Child) -> Iterator[None]:
        pid = target.pid or 0

        def count(change: int) -> None:
            self._pauses[pid] += change
            if target.pid == pid:
                target.paused = self._pauses[pid] > 0
                target.signal(signal.SIGSTOP if target.paused else signal.SIGCONT)
                self._supervisor.publish()

        count(+1)
        try:
            yield
        finally:
            count(-1)

    @contextmanager
    def _cut_off(self, target: Child) -> Iterator[None]:
        """Cut the process's link to the broker. If the target is a broker, cut every link."""
        own = self._links.get(target.name)
        links = [own] if own else list(self._links.values())
        for link in links:
            link.cut()
        try:
            yield
        finally:
            for link in links:
                link.mend()

    async def _target(self, rule: Rule) -> Child | None:
        children, process, name = self._supervisor.children, rule.process or "", None
        if process == FOLLOWER and process not in children:
            return await self._follower(rule.type or self._saga_type)
        if process in children:
            return children[process]
        candidates = [c for c in children.values() if c.name.rpartition("-")[0] == process]
        if len(candidates) > 1:
            with suppress(*OUTAGE):
                name = await (
                    self._log_leader() if process == "broker" else self._holder(self._saga_type)
                )
        return children.get(name or "") or max(candidates, key=lambda child: bool(child.pid))

    async def _follower(self, saga_type: str) -> Child | None:
        """A running follower.

        None while nobody holds the lease, because any node might then have the only complete store.
        """
        with suppress(*OUTAGE):
            if holder := await self._holder(saga_type):
                for name, child in self._supervisor.children.items():
                    if name.startswith("coordinator-") and name != holder and child.pid:
                        return child
        return None

    async def _holder(self, saga_type: str) -> str | None:
        _, value = await KvValue(self._broker, self._broker.names.lease(saga_type)).read()
        return LeaseRecord.model_validate_json(value or "{}").holder

    async def _log_leader(self) -> str | None:
        info = await self._broker.js.stream_info(self._broker.names.log(self._saga_type).stream)
        return info.cluster.leader if info.cluster else None
