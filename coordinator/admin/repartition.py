"""The operator's command that begins a change in the number of partitions."""

from typing_extensions import TypedDict

from ...shared.errors import SagalabError
from ...shared.jetstream.rpc import NoAnswer
from ...shared.partitions import PARTITIONS_MAX
from ..cluster import streams
from ..cluster.holder import Holder
from ..storage import changes
from ..storage.queries import merging
from .declaring import COMMANDS, one_of
from .whole_type import WholeType

Repartitioned = TypedDict("Repartitioned", {"from": int, "to": int})


@one_of(COMMANDS, merging.in_first)
async def repartition(holder: Holder, *, count: int, who: str, reason: str) -> Repartitioned:
    """A client that has lost its answer asks again, perhaps while its first request still runs.

    Requests take turns, so that the second finds the change announced and is not refused.
    """
    async with holder.repartitioning.request_lock:
        return await _begin(holder, count, who, reason)


async def _begin(holder: Holder, count: int, who: str, reason: str) -> Repartitioned:
    """Once announced, a change cannot be taken back, so all that could stop it is checked first."""
    if not (isinstance(count, int) and 1 <= count <= PARTITIONS_MAX):
        raise SagalabError(f"the number of partitions is from 1 to {PARTITIONS_MAX}, not {count!r}")
    layout, definition = holder.layout, holder.saga.definition
    if not holder.is_driving:
        raise NoAnswer(f"{holder.process.name} has the lease but is still starting")
    layout.refresh()
    counts = layout.counts
    if count == counts[-1]:  # Asking again, after a lost answer, is no error.
        return {"from": layout.count, "to": count}
    _check_nodes(holder)
    await _check_stalls(holder)
    await streams.check_room_for(holder.process.broker, [(definition, count)])
    for number in range(max(counts), count):
        await streams.set_up(holder.process.broker, definition, number)

    what = f"from {counts[-1]} to {count} partitions: {reason}".strip(": ")
    async with holder.between_passes():
        if layout.is_changing or holder.store.metadata.setup.announced_counts != counts:
            raise SagalabError(f"{definition.type} is still being repartitioned")
        noted = changes.action("repartition", holder.store.checkpoint, who, what)
        await holder.commit([changes.setup(next_count=count), noted])
    layout.refresh()
    return {"from": counts[-1], "to": count}


async def _check_stalls(holder: Holder) -> None:
    """A partition that cannot do its part would keep the others frozen. A failing record moves."""
    status = await WholeType(holder).status()
    for part in status["partitions"]:
        stall = part["stall"] if part["holder"] else None
        if stall and (stall["position"] is None or part["replaying"]):
            raise SagalabError(
                f"partition {part['partition']} of {holder.saga.definition.type} is stalled: "
                f"{stall['error']}; mend that first"
            )


def _check_nodes(holder: Holder) -> None:
    definition = holder.saga.definition
    for node, duty in holder.peers.serving(definition.type):
        if duty.version != definition.version:
            raise SagalabError(
                f"{node.node} (on {node.host}) runs saga version {duty.version}, and "
                f"{holder.process.name} runs {definition.version}: finish the deploy first"
            )
