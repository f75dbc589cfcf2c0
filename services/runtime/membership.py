"""Keeps a participant in the registry, and keeps a second store from serving it.

Two stores of one participant would share its queues, and each would know only some of the
outcomes and fences. So the registry names one store, by compare-and-set, and that store's processes
answer on a subject of their own. Another store takes over only when nobody listens there.
"""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import nats.errors
from nats.aio.msg import Msg

from ...shared.alarm import Alarm
from ...shared.errors import SagalabError
from ...shared.host import this_host
from ...shared.ids import random_hex
from ...shared.jetstream.broker import OUTAGE, Broker
from ...shared.jetstream.registry import CHECK_S, Registry, StoreClaim, read_entries, register
from ...shared.jetstream.rpc import ask
from ...shared.questions import PROCESS_STATUS
from ..storage.base import ParticipantStore

_ANSWER_S = 1.0

log = logging.getLogger("sagalab.participant")


class RivalStore(SagalabError):
    """Another deployment serves this participant in this namespace."""


class Membership:
    def __init__(self, broker: Broker, name: str, store: ParticipantStore) -> None:
        self._broker = broker
        self._name = name
        self._store = store
        self._claim = StoreClaim(identity=store.identity, start=random_hex(12))

    @asynccontextmanager
    async def answering_liveness_checks(self) -> AsyncIterator[None]:
        """Answer other stores' liveness checks.

        Enter it before `join`, so that the claim is never seen without a live process behind it.
        """

        async def say_where(question: Msg) -> None:
            with suppress(*OUTAGE):
                where = f"process {this_host().pid()} on {this_host().name()}"
                await self._broker.client.publish(question.reply, where.encode())

        subject = self._broker.names.store(self._name, self._store.identity)
        subscription = await self._broker.client.subscribe(subject, cb=say_where)
        try:
            yield
        finally:
            with suppress(*OUTAGE):
                await subscription.unsubscribe()

    async def join(self) -> None:
        """Raises `RivalStore`."""
        await self._check_who_answers()
        await self._enter()

    async def keep(self) -> None:
        """Raises `RivalStore` if another store took over while this one was cut off."""
        alarm, logged = Alarm(), None
        self._broker.on_reconnect[alarm.ring] = None
        try:
            while True:
                await alarm.wait(CHECK_S)
                try:
                    claim = (await read_entries(self._broker)).stores.get(self._name)
                    if not (claim and claim.identity == self._store.identity):
                        await self._enter()
                except RivalStore:
                    raise
                except SagalabError as error:
                    if logged != (logged := str(error)):
                        log.warning("cannot rebuild the registry: %s", error)
                except OUTAGE:
                    pass  # The next round tries again.
        finally:
            self._broker.on_reconnect.pop(alarm.ring, None)

    async def _enter(self) -> None:
        while True:
            found = (await read_entries(self._broker)).stores.get(self._name)
            if found and found.identity != self._store.identity:
                await self._check_has_stopped(found.identity)
            if await self._replace(found):
                return

    async def _replace(self, checked: StoreClaim | None) -> bool:
        """False if another claim has come since `checked` was read."""
        is_replaced = False

        def claim(registry: Registry) -> None:
            nonlocal is_replaced
            if is_replaced := registry.stores.get(self._name) == checked:
                registry.participants.add(self._name)
                registry.stores[self._name] = self._claim

        await register(self._broker, claim)
        return is_replaced

    async def _check_has_stopped(self, identity: str) -> None:
        subject = self._broker.names.store(self._name, identity)
        try:
            answer = await self._broker.client.request(subject, timeout=_ANSWER_S)
        except nats.errors.NoRespondersError:
            return
        except TimeoutError:
            await self._broker.client.flush(int(_ANSWER_S))  # Fails if it is we who are cut off.
            raise self._refusal("a process that is connected, but does not answer") from None
        raise self._refusal(answer.data.decode(errors="replace"))

    async def _check_who_answers(self) -> None:
        """Find another store that has no claim, as when the registry was lost."""
        subject = self._broker.names.ask_participant(self._name)
        try:
            status = await ask(self._broker, subject, PROCESS_STATUS, timeout_s=_ANSWER_S)
        except SagalabError:
            return
        # This process has its SQLite file to itself, so whoever answers has another, or a copy.
        is_shared = self._store.adopt_every_s is not None
        identity = status["store"]
        if identity is None or (identity == self._store.identity and not is_shared):
            raise self._refusal("a running process")
        if identity != self._store.identity:
            await self._check_has_stopped(identity)

    def _refusal(self, who: str) -> RivalStore:
        return RivalStore(
            f"{self._name} is already served from another store in namespace "
            f"{self._broker.names.namespace}, by {who}: give this deployment a --namespace of "
            "its own, or stop the other"
        )
