"""What a saga type needs on the broker."""

from ..shared.broker import Broker
from ..shared.cell import Cell
from ..shared.registry import Registry, Subscription, register
from .definition import Definition
from .generations import ensure_snapshots


async def set_up(broker: Broker, definition: Definition) -> None:
    """Run at start and with each new lease, since a broker that lost its disk has lost all this."""
    names = broker.names
    await broker.ensure(names.log(definition.type))
    await Cell(broker, names.lease(definition.type)).ensure()
    await ensure_snapshots(broker, definition.type)
    if definition.domain_events:
        await broker.ensure(names.live(definition.type))
    # Commands can then wait for a participant that has yet to start.
    participants = {operation.participant for operation in definition.operations}
    for participant in participants:
        await broker.ensure(names.commands(participant))
        await broker.ensure(names.inquiries(participant))

    def subscribe(registry: Registry) -> None:
        registry.participants |= participants
        registry.sagas[definition.type] = Subscription(
            events=[h.message_type for h in definition.domain_events if not h.is_reply],
            ordered=broker.settings.is_ordered(definition.type),
        )

    await register(broker, subscribe)
