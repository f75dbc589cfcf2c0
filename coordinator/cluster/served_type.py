"""One saga type on one node: a runner for each of its partitions, however many there are now."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial

from ...shared.database import DisturbedReader
from ...shared.jetstream.broker import OUTAGE, patiently
from ...shared.partitions import Partition
from ...shared.process import Process, together
from ..core.saga import Saga
from ..core.schedule import Schedule
from ..migrations.first_start import converted_metadata
from ..storage.store import SagaStore, naming_errors, open_store
from ..storage.versions import check_against_holder, check_stored_states
from . import new_programs, streams
from .layout import Layout
from .lease import Lease, LeaseRecord, read_lease
from .peers import Peers
from .repartitioning import LOOK_S
from .runner import Endpoints, Runner

_SETTLED_LOOK_S = 0.25
_OPENED_AT_ONCE = 16

log = logging.getLogger("sagalab.runner")


class ServedType:
    def __init__(
        self,
        process: Process,
        saga: type[Saga],
        schedules: Sequence[Schedule],
        layouts: Mapping[str, Layout],
        peers: Peers,
        answer: Endpoints,
        stores: AsyncExitStack,
    ) -> None:
        self.layout = layouts[saga.definition.type]
        self.runners: list[Runner] = []
        self._process = process
        self._saga = saga
        self._schedules = [s for s in schedules if s.saga.definition.type == saga.definition.type]
        self._peers = peers
        self._answer = answer
        self._stores = stores

    @property
    def active(self) -> list[Runner]:
        """Without the retired partitions, which have next to nothing to do."""
        return self.runners[: self.layout.counts[-1]]

    async def first_count(self) -> int:
        """How many partitions the setting gives a type that no node has driven; otherwise 1."""
        broker, saga_type = self._process.broker, self._saga.definition.type
        count = broker.settings.partitions_for(saga_type) or 1
        return 1 if count == 1 or (await read_lease(broker, saga_type)).has_setup else count

    async def set_up_partitions(self, count: int) -> None:
        """A count that a holder has recorded cannot be taken back, so its streams come first."""
        if self.layout.stores[0].metadata.setup.version:
            return  # The store has a count already, and only the lease was lost.
        for first in range(1, count, _OPENED_AT_ONCE):
            await together(*map(self._set_up, range(first, count)[:_OPENED_AT_ONCE]))

    async def open(self) -> None:
        """Open the partitions that this node does not have yet."""
        while missing := self.layout.numbers[len(self.runners) :][:_OPENED_AT_ONCE]:
            await together(*(self._open(Partition(self._saga.definition.type, n)) for n in missing))
            parts = self._process, self._saga, self._schedules, self.layout
            self.runners += [
                Runner(*parts, self.layout.stores[n], self._peers, self._answer) for n in missing
            ]
            self._refresh()

    async def run(self) -> None:
        broker, definition, started = self._process.broker, self._saga.definition, 0
        self._warn_of_other_count()

        def is_holder() -> bool:
            return self.runners[0].is_holder

        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(
                    streams.stay_registered(broker, definition, self.layout, is_holder)
                )
                while True:
                    for runner in self.runners[started:]:
                        tasks.create_task(runner.run())
                    started = len(self.runners)
                    await asyncio.sleep(_SETTLED_LOOK_S if self.layout.is_settled else LOOK_S)
                    self._refresh()
                    await self.open()
                    if len(self.runners) > started and is_holder():
                        # Or else a new type's first messages are forwarded, and can be overtaken.
                        with suppress(*OUTAGE):
                            await streams.subscribe(broker, definition, self.layout.count)
        except ExceptionGroup as group:
            raise group.exceptions[0] from None

    def _refresh(self) -> None:
        with naming_errors(self.layout.stores[0].path):
            self.layout.refresh()

    async def _set_up(self, number: int) -> None:
        definition = self._saga.definition
        set_up = partial(streams.set_up, self._process.broker, definition, number)
        await patiently(f"set up the streams of {Partition(definition.type, number)}", set_up)

    async def _open(self, partition: Partition) -> None:
        process, definition = self._process, self._saga.definition
        # The streams come first, so that a start which they refuse has not migrated the store.
        await self._set_up(partition.number)
        opening = open_store(definition, process.settings, partition.number)
        store = await self._stores.enter_async_context(opening)
        store.database.disturb = process.injector.disturb_disk
        if isinstance(store.reader, DisturbedReader):
            store.reader.disturb = process.injector.disturb_read
        lease = Lease(process.broker, partition.type, process.name, store.id, partition.number)
        record = await patiently(f"read the lease of {partition}", lease.look)
        with naming_errors(store.path):
            _check_code(self._saga, store, record)
            await new_programs.check_at_start(process, self._saga, store, record)
        self.layout.leases[partition.number], self.layout.stores[partition.number] = lease, store

    def _warn_of_other_count(self) -> None:
        saga_type, count = self._saga.definition.type, self.layout.counts[-1]
        wanted = self._process.settings.partitions_for(saga_type) or count
        if wanted != count and self.layout.leases[0].record.has_setup:
            log.warning(
                "the number of partitions of %s is %d. The setting, %d, applies only to a new saga "
                "type; to change this one, run `sagalab checkpoint repartition %s --count %d`",
                *(saga_type, count, wanted, saga_type, wanted),
            )


def _check_code(saga: type[Saga], store: SagaStore, lease: LeaseRecord) -> None:
    """Refuse code that cannot carry on the stored sagas. A takeover checks the store again."""
    is_held_elsewhere = lease.holder and lease.store != store.id
    if is_held_elsewhere:
        check_against_holder(saga, lease.setup)
    # A store that is behind may have open sagas that have long been settled.
    is_in_step = is_held_elsewhere and lease.setup == store.metadata.setup
    if not (is_in_step or store.has_applied(lease.decided)):
        return
    # Older code can follow, and waits without taking over.
    if not (is_held_elsewhere and lease.setup.version > saga.definition.version):
        check_stored_states(store.reader, saga, converted_metadata(store.reader, saga))
