"""Schedules every timed fault, and injects those that act on a process.

Timed faults on streams and buckets are handed to `StorageFaults`. Faults on messages and handlers
are injected inside each process, by `shared.faults`.
"""

import asyncio
import math
import shutil
import signal
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import (
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
    nullcontext,
    suppress,
)
from pathlib import Path

from ...coordinator.cluster.lease import LeaseRecord
from ...shared.faults.board import Firing
from ...shared.faults.rules import STORAGE_FAULTS, Armed, Rule
from ...shared.host import wait, wait_while, wall_time
from ...shared.jetstream.broker import OUTAGE
from ...shared.jetstream.kv import KvValue
from ...shared.tracing.spans import now_us
from ..processes.supervisor import Child, Supervisor
from ..reading.view import LabView
from .backups import back_up, replace_stores
from .deploys import deploy
from .link import Link
from .storage_faults import StorageFaults
from .vocabulary import FOLLOWER

_POLL_S = 0.1
_IDLE_POLL_S = 0.5
_KILLING = ("crash", "wipe", "restore", "lose-tail")
# Python's exit status after a traceback.
_UNCAUGHT = 1


class ProcessFaults:
    def __init__(
        self,
        supervisor: Supervisor,
        view: LabView,
        links: dict[str, Link],
        struck: Callable[[Rule, str], AbstractContextManager[None]],
        next_app: str | None,
    ) -> None:
        """In a rule, "coordinator" means the lease holder of the first saga type, and "broker"
        means the leader of that type's log. `struck` is for the faults that need a simulation.
        """
        self._supervisor = supervisor
        self._directory = view.directory
        self._board = view.directory.board()
        self._links = links
        self._struck = struck
        self._next_app = next_app
        # Each process that has ended on an exception, with the last line of its log.
        self.tracebacks: list[tuple[str, str]] = []
        self._broker = view.client.broker
        self._saga_type = view.saga_types[0]
        self.storage_faults = StorageFaults(view, self._board, self._is_in_force, self._last)
        self._board.new_firings()  # Those of an earlier start of the lab are over.
        self._tasks = asyncio.TaskGroup()
        self._rules: dict[int, Armed] = {}
        self._stamp: object = None
        self._scheduled: set[int] = set()
        self._crashes: dict[int, Firing] = {}
        # The number of active pauses for each pid. A process resumes when its last pause ends.
        self._pauses: Counter[int] = Counter()
        # Likewise, by name, the number of faults that keep a process down.
        self._downs: Counter[str] = Counter()
        self._has_pause_points = False

    async def run(self) -> None:
        async with self._tasks:
            unwatched, self._supervisor.on_death = self._supervisor.on_death, self._on_death
            try:
                while True:
                    self._read_plan()
                    if self._has_pause_points:
                        self._read_firings()
                    await asyncio.sleep(_POLL_S if self._rules else _IDLE_POLL_S)
            finally:
                self._supervisor.on_death = unwatched

    def _read_plan(self) -> None:
        if self._stamp == (stamp := self._board.plan_stamp()):
            return
        self._stamp, self._rules = stamp, self._board.plan().in_force()
        for number, armed in self._rules.items():
            self._has_pause_points |= armed.rule.do == "pause" and not armed.rule.is_timed
            if armed.rule.is_timed and armed.since and number not in self._scheduled:
                self._scheduled.add(number)
                self._tasks.create_task(self._inject(armed))

    async def _inject(self, armed: Armed) -> None:
        assert armed.since
        rule, at_s = armed.rule, armed.since + armed.rule.at
        await wait(at_s - (rule.by if rule.do == "restore" else 0) - wall_time())
        if rule.do in STORAGE_FAULTS:
            return await self.storage_faults.inject(armed)
        if rule.do == "deploy":
            return await self._deploy(armed)
        if not (target := await self._running_target(armed)):
            return
        if rule.do == "restore":
            return await self._restore(armed, target, at_s)
        firing = self._fire(armed, target)
        if rule.do == "crash":
            target.signal(signal.SIGKILL)
        elif rule.do == "wipe":
            await self._replace_stores(target, firing, None)
        elif rule.do == "lose-tail":
            async with self._down([target]):
                with self._struck(rule, target.name):
                    await self._last(firing, rule.lasts or 0)
            await self.storage_faults.rebase_stalled_logs(f"after fault {armed.number}: {rule}")
        else:
            with self._striking(rule, target):
                for_ever = 0 if rule.do == "lose-ack" else math.inf
                await self._last(firing, for_ever if rule.lasts is None else rule.lasts)

    async def _running_target(self, armed: Armed) -> Child | None:
        """If the process is down, wait until it is back, so that a slow restart does not skip the
        fault.
        """
        rule = armed.rule
        while self._is_in_force(armed):
            target = await self._target(rule.process or "broker", rule.type)
            if target and target.pid and self._is_in_force(armed):
                return target
            await asyncio.sleep(_POLL_S)
        return None

    def _fire(self, armed: Armed, target: Child) -> Firing:
        firing = Firing(
            number=armed.number,
            do=armed.rule.do,
            rule=str(armed.rule),
            process=target.name,
            pid=target.pid or 0,
            time_us=now_us(),
        )
        self._board.record(firing)
        return firing

    def _is_in_force(self, armed: Armed) -> bool:
        return armed.number in self._rules

    def _striking(self, rule: Rule, target: Child) -> AbstractContextManager[None]:
        match rule.do:
            case "pause":
                return self._paused(target)
            case "partition":
                return self._cut_off(target)
            case "fail-disk" if rule.fails_reads:
                return self._failing_reads(target, rule.probability)
            case "fail-disk":
                return self._failing_disk(target)
        return self._struck(rule, target.name)

    def _coordinators(self) -> list[Child]:
        return [one for one in self._supervisor.children.values() if one.role == "coordinator"]

    async def _deploy(self, armed: Armed) -> None:
        """Any order must work, so the holder goes first or last, by the rule's number.

        A deploy may bring a fix, so it is not given up if the faults heal before the broker says
        who that is.
        """
        if self._is_in_force(armed) and (holder := await self._target("coordinator")):
            firing = self._fire(armed, holder)
            nodes = sorted(
                self._coordinators(), key=lambda node: (node is holder) == armed.number % 2
            )
            await deploy(nodes, self._board, self._next_app)
            self._board.record(firing.end("deployed"))

    async def _restore(self, armed: Armed, target: Child, at_s: float) -> None:
        """A follower gets the holder's backup, as it would where only the holder is backed up."""
        holder = await self._target("coordinator") if armed.rule.process == FOLLOWER else None
        with tempfile.TemporaryDirectory() as copies:
            back_up(_directory_of(holder or target), Path(copies))
            await wait(at_s - wall_time())
            if self._is_in_force(armed):
                await self._replace_stores(target, self._fire(armed, target), Path(copies))

    async def _replace_stores(self, target: Child, firing: Firing, copies: Path | None) -> None:
        directory = _directory_of(target)
        nodes = [node for node in self._coordinators() if _directory_of(node) == directory]
        async with self._down(nodes):
            if firing.do == "wipe" and directory != self._directory.path.resolve():
                with suppress(FileNotFoundError):  # An earlier wipe may have removed it.
                    shutil.rmtree(directory)
            else:
                replace_stores(directory, copies)
            await self._last(firing, self._down_s(firing))

    def _read_firings(self) -> None:
        """A process records the firing of a point before it dies or freezes."""
        for firing in self._board.new_firings():
            if firing.ended:
                continue
            if firing.do == "crash":
                self._crashes[firing.pid] = firing
            elif firing.do == "pause" and firing.message:
                self._tasks.create_task(self._keep_frozen(firing))

    async def _keep_frozen(self, firing: Firing) -> None:
        armed = self._rules.get(firing.number)
        lasts_s = armed.rule.lasts if armed else 0
        target = self._supervisor.children[firing.process]
        with self._paused(target) if target.pid == firing.pid else nullcontext():
            await self._last(firing, math.inf if lasts_s is None else lasts_s)

    def _on_death(self, child: Child, pid: int) -> None:
        self._read_plan()
        self._read_firings()
        if child.role and child.process and child.process.returncode == _UNCAUGHT:
            self.tracebacks.append((child.name, self._supervisor.last_words(child)))
        if firing := self._crashes.pop(pid, None):
            self._count_down(child, +1)
            self._tasks.create_task(self._keep_down(child, firing))
        self._count_down(child, 0)

    async def _keep_down(self, target: Child, firing: Firing) -> None:
        await self._last(firing, self._down_s(firing))
        self._count_down(target, -1)

    def _down_s(self, firing: Firing) -> float:
        armed = self._rules.get(firing.number)
        return (armed and armed.rule.lasts) or 0

    def _count_down(self, child: Child, change: int) -> None:
        self._downs[child.name] += change
        if self._downs[child.name]:
            child.may_restart.clear()
        else:
            child.may_restart.set()

    @asynccontextmanager
    async def _down(self, targets: Sequence[Child]) -> AsyncIterator[None]:
        """Kill the processes, and keep them down for as long as the block lasts."""
        for target in targets:
            self._count_down(target, +1)
        while True:
            for target in targets:
                target.signal(signal.SIGKILL)
            await asyncio.sleep(_POLL_S)  # One may have been about to start.
            if not any(target.pid for target in targets):
                break
        yield
        for target in targets:
            self._count_down(target, -1)

    @contextmanager
    def _failing_disk(self, target: Child) -> Iterator[None]:
        with self._board.editing() as plan:
            plan.failing_disks.append(target.name)
        try:
            yield
        finally:
            with self._board.editing() as plan:
                plan.failing_disks.remove(target.name)

    @contextmanager
    def _failing_reads(self, target: Child, share: float) -> Iterator[None]:
        with self._board.editing() as plan:
            plan.failing_reads.append((target.name, share))
        try:
            yield
        finally:
            with self._board.editing() as plan:
                plan.failing_reads.remove((target.name, share))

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

    async def _target(self, process: str, saga_type: str | None = None) -> Child | None:
        children, name = self._supervisor.children, None
        if process == FOLLOWER and process not in children:
            return await self._follower(saga_type or self._saga_type)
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


def _directory_of(node: Child) -> Path:
    assert node.settings
    return node.settings.dir
