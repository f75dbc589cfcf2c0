"""What a saga type needs on the broker."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence, Set

from ...shared.errors import SagalabError
from ...shared.host import monotonic
from ...shared.jetstream.broker import OUTAGE, Broker
from ...shared.jetstream.kv import KvValue
from ...shared.jetstream.registry import (
    CHECK_S,
    Registry,
    Subscription,
    read_entries,
    register,
    stream_names,
)
from ...shared.jetstream.stream_checks import check_keeps_messages, check_room
from ...shared.partitions import Partition
from ...shared.wire.subjects import Names
from ..core.definition import Definition
from ..journal.snapshots import ensure_snapshots
from .layout import Layout

_COUNT_CHECK_S = 0.25

log = logging.getLogger("sagalab.streams")


async def set_up(broker: Broker, definition: Definition, number: int = 0) -> None:
    """Run at start and with each new lease, since a broker that lost its disk has lost all this."""
    names, partition = broker.names, Partition(definition.type, number)
    await broker.ensure(names.log(*partition))
    await broker.ensure(names.journal(*partition))
    await KvValue(broker, names.lease(*partition)).ensure()
    snapshots = await ensure_snapshots(broker, partition)
    check_keeps_messages((await snapshots.status()).stream_info.config)
    if number:
        return
    if definition.domain_events:
        await broker.ensure(names.live(definition.type))
    # Commands can then wait for a participant that has yet to start.
    for participant in sorted(_participants_of(definition)):
        await broker.ensure(names.commands(participant))
        await broker.ensure(names.inquiries(participant))
    await subscribe(broker, definition)


async def check_room_for(broker: Broker, counts: Sequence[tuple[Definition, int]]) -> None:
    """Refuse saga types whose partitions would not fit, before any of their streams is made."""
    needed = {stream for pair in counts for stream in _streams_of(broker.names, *pair)}
    if broker.settings.create_schema and (missing := needed - {*await stream_names(broker)}):
        check_room(await broker.js.account_info(), broker.settings.replicas, len(missing))


def _streams_of(names: Names, definition: Definition, count: int) -> Iterator[str]:
    """What `set_up` makes for all the partitions."""
    yield f"KV_{names.registry}"
    for number in range(count):
        yield names.log(definition.type, number).stream
        yield names.journal(definition.type, number).stream
        yield f"KV_{names.lease(definition.type, number)}"
        yield f"OBJ_{names.snapshots(definition.type, number)}"
    if definition.domain_events:
        yield names.live(definition.type).stream
    for participant in _participants_of(definition):
        yield names.commands(participant).stream
        yield names.inquiries(participant).stream


async def stay_registered(
    broker: Broker, definition: Definition, layout: Layout, is_holder: Callable[[], bool]
) -> None:
    """Enter the saga type again when the registry has lost it, or when its partitions change.

    Only partition 0's holder does so, because a standby may run code that handles other events.
    """
    logged, count, begun, check_at = None, 1, set[int](), monotonic() + CHECK_S
    while True:
        await asyncio.sleep(_COUNT_CHECK_S)
        is_due = monotonic() >= check_at or (layout.is_settled and layout.count != count)
        if not ((is_due or not layout.begun <= begun) and is_holder()):
            continue
        check_at = monotonic() + CHECK_S
        count, begun = layout.count if layout.is_settled else count, layout.begun
        try:
            entry = (await read_entries(broker)).sagas.get(definition.type)
            is_recounted = not entry or (layout.is_settled and entry.partitions != count)
            if is_recounted or (entry and not begun <= entry.begun_partitions):
                await subscribe(broker, definition, count if is_recounted else None, begun)
            if not entry:
                log.warning("%s: the registry had lost it, and has it again", definition.type)
        except SagalabError as error:
            if logged != (logged := str(error)):
                log.warning("cannot rebuild the registry: %s", error)
        except OUTAGE:
            pass  # The next round tries again.


def _participants_of(definition: Definition) -> set[str]:
    return {operation.participant for operation in definition.operations}


async def subscribe(
    broker: Broker, definition: Definition, count: int | None = None, begun: Set[int] = frozenset()
) -> None:
    def enter(registry: Registry) -> None:
        known = registry.sagas.get(definition.type, Subscription(begun=[]))
        registry.participants |= _participants_of(definition)
        registry.sagas[definition.type] = Subscription(
            events=[h.message_type for h in definition.domain_events if not h.is_reply],
            ordered=broker.settings.is_ordered(definition.type),
            partitions=count or known.partitions,
            by={h.message_type: h.id_key for h in definition.domain_events if h.id_key},
            begun=sorted(known.begun_partitions | begun),
        )

    await register(broker, enter)
