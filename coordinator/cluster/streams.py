"""What a saga type needs on the broker."""

import asyncio
import logging
from collections.abc import Callable

from ...shared.errors import SagalabError
from ...shared.jetstream.broker import OUTAGE, Broker
from ...shared.jetstream.kv import KvValue
from ...shared.jetstream.registry import CHECK_S, Registry, Subscription, read_entries, register
from ..core.definition import Definition
from .snapshots import ensure_snapshots

log = logging.getLogger("sagalab.streams")


async def set_up(broker: Broker, definition: Definition) -> None:
    """Run at start and with each new lease, since a broker that lost its disk has lost all this."""
    names = broker.names
    await broker.ensure(names.log(definition.type))
    await KvValue(broker, names.lease(definition.type)).ensure()
    await ensure_snapshots(broker, definition.type)
    if definition.domain_events:
        await broker.ensure(names.live(definition.type))
    # Commands can then wait for a participant that has yet to start.
    for participant in _participants_of(definition):
        await broker.ensure(names.commands(participant))
        await broker.ensure(names.inquiries(participant))
    await _subscribe(broker, definition)


async def stay_registered(
    broker: Broker, definition: Definition, is_holder: Callable[[], bool]
) -> None:
    """Enter the saga type again when the registry has lost it. Publishers wait until then.

    Only the holder does so, because a standby may run code that handles other events.
    """
    logged = None
    while True:
        await asyncio.sleep(CHECK_S)
        try:
            if is_holder() and definition.type not in (await read_entries(broker)).sagas:
                await _subscribe(broker, definition)
                log.warning("%s: the registry had lost it, and has it again", definition.type)
        except SagalabError as error:
            if logged != (logged := str(error)):
                log.warning("cannot rebuild the registry: %s", error)
        except OUTAGE:
            pass  # The next round tries again.


def _participants_of(definition: Definition) -> set[str]:
    return {operation.participant for operation in definition.operations}


async def _subscribe(broker: Broker, definition: Definition) -> None:
    def subscribe(registry: Registry) -> None:
        registry.participants |= _participants_of(definition)
        registry.sagas[definition.type] = Subscription(
            events=[h.message_type for h in definition.domain_events if not h.is_reply],
            ordered=broker.settings.is_ordered(definition.type),
        )

    await register(broker, subscribe)
