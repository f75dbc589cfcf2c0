"""A coordinator process: its saga types, and its share of their partitions."""

import asyncio
import itertools
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager

from ..shared.errors import SagalabError, suggest
from ..shared.host import this_host
from ..shared.jetstream.broker import connect, patiently
from ..shared.locks import file_lock
from ..shared.process import open_process
from ..shared.settings import Settings
from .admin.endpoints import answer
from .cluster import streams
from .cluster.balance import moves
from .cluster.layout import Layout
from .cluster.peers import HEARTBEAT_S, Peers, Presence
from .cluster.served_type import ServedType
from .core.deadline_names import check_deadline_names
from .core.family import with_children
from .core.saga import Saga
from .core.schedule import Schedule, with_scheduled


async def run_coordinator(sagas: Sequence[type[Saga] | Schedule], settings: Settings) -> None:
    """Serve these saga types and schedules, and the children of workflows, until cancelled."""
    schedules = [one for one in sagas if isinstance(one, Schedule)]
    classes = [one for one in sagas if not isinstance(one, Schedule)]
    await _serve(with_children(with_scheduled(classes, schedules)), schedules, settings)


async def _serve(
    sagas: Sequence[type[Saga]], schedules: Sequence[Schedule], settings: Settings
) -> None:
    check_settings(sagas, settings)
    served: list[ServedType] = []
    layouts: dict[str, Layout] = {}
    layouts |= {saga.definition.type: Layout(layouts) for saga in sagas}
    async with AsyncExitStack() as stack:
        async with connect(settings):  # A wrong address must leave no directory behind.
            name = stack.enter_context(_node_name(settings))
        process = await stack.enter_async_context(open_process(settings, "coordinator", name))

        def presence() -> Presence:
            duties = {runner.name: runner.duty() for one in served for runner in one.runners}
            return Presence(
                node=name, host=this_host().name(), pid=this_host().pid(), duties=duties
            )

        peers = Peers(process.broker, presence)
        served += [
            ServedType(process, saga, schedules, layouts, peers, answer, stack) for saga in sagas
        ]
        counts = [await patiently("read the leases", one.first_count) for one in served]
        wanted = [(saga.definition, count) for saga, count in zip(sagas, counts, strict=True)]
        await patiently(
            "set up the streams", lambda: streams.check_room_for(process.broker, wanted)
        )
        for one, count in zip(served, counts, strict=True):
            await one.open()
            await one.set_up_partitions(count)
        await process.run(peers.run(), _keep_balanced(served, peers), *(s.run() for s in served))


async def _keep_balanced(served: Sequence[ServedType], peers: Peers) -> None:
    """Spread each type's partitions evenly over the nodes, and likewise the types that have one."""
    while True:
        await asyncio.sleep(HEARTBEAT_S)
        nodes = peers.everyone() if peers.others() else []
        whole = [one.runners[0].name for one in served if one.layout.counts[-1] == 1]
        planned = moves(nodes, whole, alone=False)
        for one in served:
            if one.layout.counts[-1] > 1 and one.layout.is_settled:
                planned |= moves(nodes, [runner.name for runner in one.active], alone=True)
        for one in served:
            for runner in one.runners:
                runner.offer(planned.get(runner.name))


def check_settings(sagas: Sequence[type[Saga]], settings: Settings) -> None:
    """A name that matches nothing is a typing mistake, and would silently change nothing."""
    types = [saga.definition.type for saga in sagas]
    if len(set(types)) < len(types):
        raise SagalabError(f"two sagas have the type {max(types, key=types.count)!r}")
    named = {
        "unordered": settings.unordered,
        "park": settings.park,
        "partitions": [name for name in settings.partitions if name != "*"],
    }
    for setting, names in named.items():
        for name in set(names) - set(types):
            raise SagalabError(f"{setting}: there is no saga type {name!r}; {suggest(name, types)}")
    check_deadline_names(sagas, settings.deadlines)


@contextmanager
def _node_name(settings: Settings) -> Iterator[str]:
    """Locked while the node lives, so a namesake may take its leases without waiting."""
    numbered = (f"coordinator-{number}" for number in itertools.count(1))
    for name in [settings.node] if settings.node else numbered:
        with file_lock(settings.dir / f"{name}.lock") as had:
            if had:
                yield name
                return
    raise SagalabError(f"a coordinator named {settings.node} is already running in {settings.dir}")
