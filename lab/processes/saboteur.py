"""The faults that strike a whole process: crash, pause and partition."""

import asyncio
import signal
import time
from contextlib import suppress

from ...coordinator.lease import Tenure
from ...shared.broker import OUTAGE, Broker
from ...shared.cell import Cell
from ...shared.faults.board import Board, Firing
from ...shared.faults.rules import Armed
from ...shared.spans import now_us
from .link import Link
from .supervisor import Child, Supervisor

_POLL_S = 0.25


class Saboteur:
    def __init__(
        self,
        supervisor: Supervisor,
        board: Board,
        links: dict[str, Link],
        broker: Broker,
        saga_type: str,
    ) -> None:
        """`saga_type` is the one whose holder is "coordinator", and whose log's leader "broker"."""
        self._supervisor = supervisor
        self._board = board
        self._links = links
        self._broker = broker
        self._saga_type = saga_type
        self._rules: dict[int, Armed] = {}
        self._strikes: dict[int, asyncio.Task[None]] = {}
        supervisor.on_death = self._keep_down

    async def run(self) -> None:
        stamp = None
        async with asyncio.TaskGroup() as tasks:
            while True:
                if stamp != (stamp := self._board.plan_stamp()):
                    self._rules = {armed.number: armed for armed in self._board.plan().rules}
                    for number, armed in self._rules.items():
                        if armed.rule.is_timed and armed.since and number not in self._strikes:
                            self._strikes[number] = tasks.create_task(self._strike(armed))
                await asyncio.sleep(_POLL_S)

    def _keep_down(self, child: Child, pid: int) -> None:
        """A process that kills itself at a crash point has recorded the firing first."""
        rules = {armed.number: armed.rule for armed in self._board.plan().rules}
        for firing in self._board.new_firings():
            if firing.do == "crash" and firing.number in rules:
                victim = self._supervisor.children.get(firing.process)
                if victim and victim.process and victim.process.pid == firing.pid:
                    lasts_s = rules[firing.number].lasts or 0
                    victim.down_until = time.monotonic() + lasts_s

    async def _strike(self, armed: Armed) -> None:
        assert armed.since
        rule = armed.rule
        await asyncio.sleep(armed.since + rule.at - time.time())
        if not (armed_now := self._rules.get(armed.number)):
            return
        victim = await self._victim(rule.process or "")
        if not victim.pid:
            return  # It is down already, so the rule is reported as never fired.
        firing = Firing(
            number=armed.number,
            do=rule.do,
            rule=str(rule),
            process=victim.name,
            pid=victim.pid,
            time_us=now_us(),
        )
        self._board.record(firing)
        if rule.do == "crash":
            return victim.signal(signal.SIGKILL)
        links = [self._links[victim.name]] if victim.name in self._links else self._links.values()
        self._set(victim, list(links) if rule.do == "partition" else None, struck=True)
        ends_at = time.monotonic() + (float("inf") if rule.lasts is None else rule.lasts)
        while time.monotonic() < ends_at and self._rules.get(armed.number) == armed_now:
            await asyncio.sleep(min(0.05, ends_at - time.monotonic()))
        self._set(victim, list(links) if rule.do == "partition" else None, struck=False)
        self._board.record(firing.model_copy(update={"ended": "healed", "time_us": now_us()}))

    def _set(self, victim: Child, links: list[Link] | None, *, struck: bool) -> None:
        if links is None:
            victim.signal(signal.SIGSTOP if struck else signal.SIGCONT)
            victim.paused = struck
            self._supervisor.publish()
        for link in links or ():
            link.cut() if struck else link.mend()

    async def _victim(self, process: str) -> Child:
        children, name = self._supervisor.children, None
        candidates = [
            c for c in children.values() if process in (c.name, c.name.rpartition("-")[0])
        ]
        if len(candidates) > 1:
            with suppress(*OUTAGE):
                name = await (self._log_leader() if process == "broker" else self._holder())
        return children.get(name or process) or max(candidates, key=lambda child: bool(child.pid))

    async def _holder(self) -> str | None:
        _, value = await Cell(self._broker, self._broker.names.lease(self._saga_type)).read()
        return Tenure.model_validate_json(value or "{}").holder

    async def _log_leader(self) -> str | None:
        info = await self._broker.js.stream_info(self._broker.names.log(self._saga_type).stream)
        return info.cluster.leader if info.cluster else None
