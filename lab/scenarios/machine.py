"""Where a lab's processes run. lab/simulation has the other kind of machine."""

from collections.abc import Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    nullcontext,
)

from ..directory import LabDirectory
from ..faults.link import Link, TcpLink
from ..processes.brokers import Brokers, BrokerSet
from ..processes.supervisor import Supervisor, supervising
from ..reading.view import LabView


class Machine:
    is_simulated = False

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
