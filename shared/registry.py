"""Which saga types and participants a namespace has, and where domain events must go."""

from collections.abc import Callable

from nats.js.errors import NotFoundError
from pydantic import BaseModel

from .broker import Broker
from .cell import Cell


class Subscription(BaseModel):
    """The domain events that a saga type handles, and whether it takes sourced ones in order."""

    events: list[str] = []
    ordered: bool = True


class Registry(BaseModel):
    sagas: dict[str, Subscription] = {}
    participants: set[str] = set()


async def read_registry(broker: Broker) -> Registry:
    try:
        _, value = await Cell(broker, broker.names.registry).read()
    except NotFoundError:
        return Registry()
    return Registry.model_validate_json(value or "{}")


async def register(broker: Broker, change: Callable[[Registry], object]) -> None:
    cell = Cell(broker, broker.names.registry)
    await cell.ensure()
    while True:  # Each lost round is another process's won one, so this ends.
        revision, before = await cell.read()
        registry = Registry.model_validate_json(before or "{}")
        change(registry)
        unchanged = registry == Registry.model_validate_json(before or "{}")
        if unchanged or await cell.swap(revision, registry.model_dump_json().encode()):
            return
