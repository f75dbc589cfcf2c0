"""A simulated lab's broker, or its cluster of three.

A cluster is one server that keeps its streams whatever befalls a node. In a real cluster each node
leads some of the streams, so the loss of any node costs an election, and the loss of two lasts
until one is back. That is all that clients can tell, and all that is modelled.
"""

import asyncio
import signal
from pathlib import Path

from ..processes.brokers import broker_names
from ..processes.supervisor import Running
from .jetstream import NatsServer
from .world import World

# As measured on real clusters.
_ELECTION_S = (4.0, 9.0)


class SimulatedBrokers:
    def __init__(
        self, world: World, server: NatsServer, count: int, *, syncs_each_write: bool
    ) -> None:
        self.names = broker_names(count)
        self.ports = [server.port]
        self.token = "simulated"
        self.syncs_each_write = syncs_each_write
        self._world = world
        self._server = server
        self._dice = world.scheduler.dice("elections")
        self._down: set[str] = set()
        self._elections = 0
        if count > 1:
            server.act_as_cluster(count)
            world.spawn("cluster", server.serve)

    def command(self, name: str, lab: Path) -> list[str]:
        return []

    async def wait_listening(self) -> None:
        """The server listens from its first turn on."""
        await asyncio.sleep(0.01)

    def start(self, name: str) -> Running:
        if len(self.names) == 1:
            return self._world.spawn(name, self._server.serve)
        self.note(name, is_up=True)
        return _Node(self, self._world, name)

    def note(self, name: str, *, is_up: bool) -> None:
        if is_up == (name not in self._down):
            return
        self._down ^= {name}
        if is_up and not self._down:
            return  # The other two have a leader, or are electing one.
        self._server.lose_leader()
        self._elections += 1
        if len(self._down) == 1:
            scheduler = self._world.scheduler
            ends_us = scheduler.now_us + round(1e6 * self._dice.uniform(*_ELECTION_S))
            scheduler.at(ends_us, self._end_election, self._elections)

    def _end_election(self, number: int) -> None:
        if number == self._elections:
            self._server.elect_leader()


class _Node:
    """A process that does nothing, but whose fate the cluster hears of."""

    def __init__(self, brokers: SimulatedBrokers, world: World, name: str) -> None:
        self._brokers = brokers
        self._network = world.network
        self._process = world.spawn(name, asyncio.Event().wait)
        self.pid = self._process.pid

    @property
    def returncode(self) -> int | None:
        return self._process.returncode

    async def wait(self) -> int:
        return await self._process.wait()

    def send_signal(self, number: int) -> None:
        self._process.send_signal(number)
        self._brokers.note(self._process.name, is_up=number == signal.SIGCONT)
        if number == signal.SIGKILL:  # Its clients connect again, to another node.
            self._network.cut("cluster")
            self._network.mend("cluster")
