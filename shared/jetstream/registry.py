"""Which saga types and participants a namespace has, and where domain events must go.

The registry is a copy of what its members know. If its bucket is lost, each running member enters
itself again. The streams tell who is still missing, since every saga type has a log.
"""

from collections.abc import Callable
from typing import Annotated

from nats.js.errors import APIError, NotFoundError
from pydantic import BaseModel, PlainSerializer
from pydantic_core import from_json, to_json

from ..errors import SagalabError
from ..ids import random_hex
from .broker import REQUEST_TIMEOUT_S, Broker
from .kv import KvValue

# How often a member checks that the registry still has it.
CHECK_S = 2.0


class Subscription(BaseModel):
    """The domain events that a saga type handles, and whether it takes sourced ones in order."""

    events: list[str] = []
    ordered: bool = True
    # Senders use these two to choose a log. Where they are missing, partition 0 forwards.
    partitions: int = 1
    # For each event whose saga is named by one of its fields: that field.
    by: dict[str, str] = {}
    # The partitions that have had an entry in their journal. None stands for all of them.
    begun: list[int] | None = None

    @property
    def begun_partitions(self) -> set[int]:
        return {*(range(self.partitions) if self.begun is None else self.begun)}


class StoreClaim(BaseModel):
    """The store that last served a participant."""

    identity: str
    # This changes at each start, so another store notices a restart between its check and its
    # claim.
    start: str


class Registry(BaseModel):
    sagas: dict[str, Subscription] = {}
    participants: Annotated[set[str], PlainSerializer(sorted)] = set()
    stores: dict[str, StoreClaim] = {}
    # This changes at each write. The revision would not do, since a new bucket counts from 1 again.
    stamp: str = ""


class RegistryIncomplete(SagalabError):
    """Some saga type's subscription is unknown, so no domain event can be addressed."""


class Subscriptions:
    """Reads the registry for a publisher of domain events, which must know every subscriber."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._complete_stamp: str | None = None

    async def read(self) -> Registry:
        """Raises `RegistryIncomplete`."""
        broker = self._broker
        registry = await read_entries(broker)
        if not (registry.sagas or registry.participants):
            how = "the running processes rebuild it"
            if not broker.settings.create_schema:
                how = "start a process with create_schema on to rebuild it"
            raise RegistryIncomplete(
                f"commands wait, because the bucket {broker.names.registry} is lost; {how}"
            )
        if registry.stamp != self._complete_stamp:
            unknown = await _types_with_log(broker) - registry.sagas.keys()
            if missing := [name for name in sorted(unknown) if await self._may_subscribe(name)]:
                raise RegistryIncomplete(
                    f"commands wait, because the registry does not say which events go to "
                    f"{', '.join(missing)}; start or restart a coordinator of each such saga "
                    "type, or delete the log of one that is retired"
                )
            self._complete_stamp = registry.stamp
        return registry

    async def _may_subscribe(self, saga_type: str) -> bool:
        """With create_schema off, an operator may have made a log long before its first use."""
        broker = self._broker
        if broker.settings.create_schema:
            return True
        try:
            return (await KvValue(broker, broker.names.lease(saga_type)).read())[0] > 0
        except NotFoundError:
            log = await broker.js.stream_info(broker.names.log(saga_type).stream)
            return log.state.last_seq > 0


async def read_entries(broker: Broker) -> Registry:
    """Only the entries in the bucket. After the bucket was lost, some or all may be missing."""
    try:
        _, value = await KvValue(broker, broker.names.registry).read()
    except NotFoundError:
        return Registry()
    return Registry.model_validate_json(value or "{}")


async def read_registry(broker: Broker) -> Registry:
    """Every saga type and participant, also those that have yet to enter a rebuilt registry.

    The subscriptions of those are blank here. To address events, use `Subscriptions`.
    """
    registry = await read_entries(broker)
    for saga_type in await _types_with_log(broker):
        registry.sagas.setdefault(saga_type, Subscription())
    registry.participants |= await _owners(broker, *broker.names.commands("*")[:2])
    return registry


async def register(broker: Broker, change: Callable[[Registry], object]) -> None:
    stored = KvValue(broker, broker.names.registry)
    await stored.ensure()
    while True:  # A write fails only when another process's write succeeds, so this loop ends.
        revision, before = await stored.read()
        registry = Registry.model_validate_json(before or "{}")
        change(registry)
        if registry == Registry.model_validate_json(before or "{}"):
            return
        registry.stamp = random_hex(16)
        if await stored.swap(revision, registry.model_dump_json().encode()):
            return


async def _types_with_log(broker: Broker) -> set[str]:
    return await _owners(broker, *broker.names.log("*")[:2])


async def _owners(broker: Broker, stream_pattern: str, subject_pattern: str) -> set[str]:
    """The part that matches `*` in the name of each stream that fits both patterns."""
    prefix, streams = stream_pattern.removesuffix("*"), await stream_names(broker, subject_pattern)
    return {name.removeprefix(prefix) for name in streams if name.startswith(prefix)}


async def stream_names(broker: Broker, subject_pattern: str = "") -> list[str]:
    """The account's streams: those that take such a subject, or else all."""
    streams: list[str] = []
    while True:
        # nats-py has no call that lists the streams of a subject.
        request = to_json({"subject": subject_pattern, "offset": len(streams)})
        answer = await broker.client.request("$JS.API.STREAM.NAMES", request, REQUEST_TIMEOUT_S)
        page = from_json(answer.data)
        if "error" in page:
            APIError.from_error(page["error"])
        streams += page["streams"] or ()
        if not page["streams"] or len(streams) >= page["total"]:
            return streams
