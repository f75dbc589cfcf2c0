"""The faults that strike a message on its way out: delay, hold, drop, duplicate, contradict."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from ..alarm import Alarm
from ..errors import SagalabError
from ..jetstream.broker import Broker, patiently
from ..jetstream.registry import read_registry
from ..jetstream.rpc import ask
from ..outbox.relay import Relay
from ..outbox.table import Outgoing
from ..partitions import FORWARD_KEY
from ..questions import Question
from ..wire.envelope import Envelope, new_message_id
from ..wire.messages import OperationId
from .injector import Hit, Injector

HOLD_POLL_S = 0.03


class _Hold(NamedTuple):
    hit: Hit
    # The type and id of each saga whose `until` event frees it.
    watched: set[tuple[str, str]]
    freed: asyncio.Future[str]


class Interceptor:
    """An intercepted message keeps its outbox row, so a crash in the meantime loses nothing."""

    def __init__(
        self, broker: Broker, injector: Injector, relay: Relay, on_lost: Callable[[Outgoing], None]
    ) -> None:
        self._broker = broker
        self._injector = injector
        self._relay = relay
        self._on_lost = on_lost
        self._tasks: set[asyncio.Task[None]] = set()
        self._holds: list[_Hold] = []
        # Whether the broker has stored each diverted message, once that is known.
        self._acks: dict[Outgoing, asyncio.Future[bool]] = {}
        self._alarm = Alarm()

    @property
    def held(self) -> int:
        return len(self._holds)

    @property
    def delayed(self) -> int:
        return len(self._tasks) - len(self._holds)

    def takes(self, outgoing: Outgoing) -> bool:
        if outgoing.key.endswith(FORWARD_KEY):
            return False  # The faults had their chance when it was first sent.
        message, outgoing.subject = outgoing.envelope(), self._injector.detour(outgoing.subject)
        hits = self._injector.hits(("drop",), message)
        if hits:
            self._on_lost(outgoing)
            return True
        hits = self._injector.hits(("delay", "hold", "duplicate"), message)
        if message.type in self._injector.opposites:
            hits += self._injector.hits(("contradict",), message)
        waits = [hit for hit in hits if hit.rule.do in ("delay", "hold")]
        if hits:
            self._acks[outgoing] = asyncio.get_running_loop().create_future()
            task = asyncio.create_task(self._divert(outgoing, message, hits, waits))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        return bool(waits)  # A message that is only copied keeps its place in the order.

    def answered(self, outgoing: Outgoing, *, is_stored: bool) -> None:
        """The broker has stored the message, or has refused it and the sender has given up."""
        if (ack := self._acks.get(outgoing)) and not ack.done():
            ack.set_result(is_stored)

    async def run(self) -> None:
        try:
            while True:
                await self._alarm.wait(HOLD_POLL_S if self._holds else 3600)
                await self._free_holds()
        finally:
            for task in self._tasks:
                task.cancel()

    async def _divert(
        self, outgoing: Outgoing, message: Envelope, hits: list[Hit], waits: list[Hit]
    ) -> None:
        for hit in waits:
            if hit.rule.do == "delay":
                await self._injector.wait_out(hit)
            else:
                self._injector.conclude(hit, await self._hold(hit, outgoing, message))
        if waits:
            self._relay.submit([outgoing])
        is_stored = await self._acks[outgoing]
        del self._acks[outgoing]
        for hit in hits:
            if is_stored and hit not in waits:
                await asyncio.sleep(hit.wait_s)
                self._relay.submit(self._extra_copies(hit, outgoing, message))

    def _extra_copies(self, hit: Hit, outgoing: Outgoing, message: Envelope) -> list[Outgoing]:
        if hit.rule.ids == "same":
            # The broker gets another id, as if its duplicate window had passed.
            ids = (new_message_id() for _ in range(hit.rule.copies))
            return [replace(outgoing, message_id=one, row=0, sequence=None) for one in ids]
        changes: list[dict[str, object]] = [{}] * hit.rule.copies
        if hit.rule.do == "contradict":
            # Several operations can share a failure type. Unless the step's name says which one
            # this is, the opposite of each is sent, and the saga rejects those that it never asked
            # for.
            known = self._injector.opposites[message.type]
            step = OperationId.parse(message.operationid).step
            opposites = [known[step]] if step in known else list(known.values())
            changes = [{"type": kind, "data": data} for kind, data in opposites]
        copies = (message.sent_again(**change) for change in changes)
        return [Outgoing.of(copy, outgoing.subject, outgoing.key) for copy in copies]

    async def _hold(self, hit: Hit, outgoing: Outgoing, message: Envelope) -> str:
        asker = OperationId.parse(message.operationid)[:2]
        saga_type = self._broker.names.saga_type_at(outgoing.subject) or asker[0]
        watched = {(saga_type, hit.rule.until_saga or message.subject)}
        if hit.rule.until_saga:  # It may be a parent or a child, and so of another type.
            watched |= {(other, hit.rule.until_saga) for other in await self._saga_types()}
        elif message.source.startswith("coordinator/"):
            watched.add(asker)  # A command to a child or to a business key has two sagas.
        hold = _Hold(hit, watched, asyncio.get_running_loop().create_future())
        self._holds.append(hold)
        self._alarm.ring()
        return await hold.freed

    async def _saga_types(self) -> list[str]:
        registry = await patiently("read the registry", lambda: read_registry(self._broker))
        return list(registry.sagas)

    async def _free_holds(self) -> None:
        waiting: dict[tuple[str, str], list[tuple[str, _Hold]]] = defaultdict(list)
        for hold in self._holds:
            if self._injector.is_released(hold.hit):
                hold.freed.set_result("released")
            elif until := hold.hit.rule.until:
                for saga_type, saga in hold.watched:
                    if saga_type:
                        waiting[saga_type, until].append((saga, hold))
        for (saga_type, until), holds in waiting.items():
            # No coordinator has the lease now. The next round asks again.
            with suppress(SagalabError):
                subject, sagas = self._broker.names.ask_saga(saga_type), [one for one, _ in holds]
                question = Question("seen", list[str], {"sagas": sagas, "kind": until})
                seen = await ask(self._broker, subject, question, timeout_s=1)
                for saga, hold in holds:
                    if saga in seen and not hold.freed.done():
                        hold.freed.set_result(f"saw {until}")
        self._holds = [hold for hold in self._holds if not hold.freed.done()]
