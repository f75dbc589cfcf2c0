"""Where a lab's processes run. lab/simulation has the other kind of machine."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack

from ..directory import LabDirectory
from ..faults.link import Link
from ..processes.brokers import Brokers
from ..processes.supervisor import Supervisor, supervising


class Machine:
    is_simulated = False

    def brokers(
        self, count: int, stack: AsyncExitStack, *, sync_each_write: bool | None
    ) -> Brokers:
        return Brokers(count, stack, sync_each_write=sync_each_write)

    def supervising(self, directory: LabDirectory) -> AbstractAsyncContextManager[Supervisor]:
        return supervising(directory)

    async def link(self, name: str, broker_ports: Sequence[int]) -> Link:
        link = Link()
        await link.open(list(broker_ports))
        return link
