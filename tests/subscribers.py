"""Logs that subscribe to the depot's events, with no coordinator behind them."""

from harness import until

from sagalab.shared.jetstream.registry import Subscription, register
from sagalab.shared.wire.envelope import Envelope


async def subscribe(broker, *saga_types):
    subscriptions = dict.fromkeys(saga_types, Subscription(events=["Counted"]))
    await register(broker, lambda registry: registry.sagas.update(subscriptions))
    for saga_type in saga_types:
        await broker.ensure(broker.names.log(saga_type))


async def numbers(broker, saga_type, count):
    """The numbers of the events in a log, once it has that many."""
    stream = broker.names.log(saga_type).stream

    async def has_all():
        return (await broker.js.stream_info(stream)).state.last_seq >= count

    await until(has_all)
    stored = [await broker.js.get_msg(stream, place + 1) for place in range(count)]
    return [Envelope.model_validate_json(message.data).data["number"] for message in stored]
