"""The `deploy` fault: the coordinators are restarted one by one, with other code."""

import asyncio
import signal
from collections.abc import Sequence

from ...shared.faults.board import Board
from ..processes.supervisor import Child

# Long enough for a node to be back before the next one goes.
_BETWEEN_NODES_S = 1.0


async def deploy(nodes: Sequence[Child], board: Board, next_app: str | None) -> None:
    """With no `next_app`, they run the same code under the next version."""
    if next_app:
        for node in nodes:
            assert node.settings
            node.settings = node.settings.model_copy(update={"app": next_app})
            node.environment = {**node.environment, "SAGALAB_APP": next_app}
    else:
        with board.editing() as plan:
            plan.versions_raised += 1
    for node, process in [(node, node.process) for node in nodes]:
        if process and node.process is process:  # Otherwise it has restarted meanwhile.
            node.signal(signal.SIGTERM)
            await process.wait()
        if node is not nodes[-1]:
            await asyncio.sleep(_BETWEEN_NODES_S)
