"""Where a lab's processes run. lab/simulation has the other kind of machine."""

from collections.abc import Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    nullcontext,
)

from ...shared.faults.rules import Rule
from ..directory import LabDirectory
from ..faults.link import Link, TcpLink
from ..processes.brokers import Brokers, BrokerSet
from ..processes.supervisor import Supervisor, supervising
from ..reading.view import LabView
from .scenario import Simulation


class Machine:
    is_simulated = False

    def tune(self, simulation: Simulation) -> None:
        raise AssertionError("a spec for real processes has no [simulation]")

    def struck(self, rule: Rule, name: str) -> AbstractContextManager[None]:
        """Bring about a fault that needs a simulation, for as long as the block lasts."""
        raise AssertionError(f"nothing brings about the fault {rule.do} on real processes")

    def brokers(
        self, count: int, stack: AsyncExitStack, *, sync_each_write: bool | None
    ) -> BrokerSet:
        return Brokers(count, stack, sync_each_write=sync_each_write)

    def supervising(self, directory: LabDirectory) -> AbstractAsyncContextManager[Supervisor]:
        return supervising(directory)

    async def link(self, name: str, broker_ports: Sequence[int]) -> Link:
        link = TcpLink()
        await link.open(list(broker_ports))
        return link

    def skipping_idle_time(self, view: LabView) -> AbstractContextManager[None]:
        return nullcontext()

    def skipping_nothing(self) -> AbstractContextManager[None]:
        """For work that paces itself, so that the lab looks idle between its steps."""
        return nullcontext()
