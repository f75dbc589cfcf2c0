"""Which log a client sends a message to. After a wrong guess, that log forwards it."""

import asyncio
from contextlib import suppress

from ...shared.errors import SagalabError
from ...shared.host import wall_time
from ...shared.jetstream.broker import OUTAGE, Broker, patiently
from ...shared.jetstream.registry import CHECK_S, Registry, read_entries, read_registry
from ...shared.partitions import partition_of

_FIRST_READ_S_MAX = 0.5


class ServedTypes:
    """The saga types that have a log."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._known: set[str] = set()

    async def check(self, saga_type: str) -> None:
        if saga_type not in self._known:
            registry = await patiently("read the registry", lambda: read_registry(self._broker))
            self._known = set(registry.sagas)
        if saga_type not in self._known:
            raise SagalabError(f"no coordinator has served {saga_type} here yet; start one first")


class Routes:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._registry = Registry()
        self._first_read: asyncio.Task[None] | None = None
        self._reading: asyncio.Task[None] | None = None
        self._read_at = 0.0

    async def log_of(self, saga_type: str, saga_id: str) -> str:
        """Only the first messages after a quiet spell wait for the registry, and not for long.

        What the client knew before it may be hours old, and a forwarded message can be overtaken.
        """
        # The monotonic clock stands still while a machine is suspended, or a simulation leaps.
        if (age_s := abs(wall_time() - self._read_at)) >= CHECK_S:
            self._read_at = wall_time()
            self._reading = asyncio.create_task(self._read())
            if age_s > 2 * CHECK_S:
                self._first_read = self._reading
        if self._first_read and not self._first_read.done():
            await asyncio.wait([self._first_read])
        known = self._registry.sagas.get(saga_type)
        number = partition_of(saga_id, known.partitions) if known else 0
        return self._broker.names.log(saga_type, number).subject

    def close(self) -> None:
        if self._reading:
            self._reading.cancel()

    async def _read(self) -> None:
        with suppress(*OUTAGE):
            async with asyncio.timeout(_FIRST_READ_S_MAX):
                self._registry = await read_entries(self._broker)
