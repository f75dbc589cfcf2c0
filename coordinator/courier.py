"""Gets a client's messages committed: it sends, hears the coordinator's news, asks and resends."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nats.aio.msg import Msg
from pydantic_core import from_json

from ..shared.broker import Broker
from ..shared.envelope import Envelope, new_message_id
from ..shared.errors import SagalabError
from ..shared.faults.injector import Injector
from ..shared.outbox import Outgoing
from ..shared.process import together
from ..shared.pull import Alarm
from ..shared.questions import ask
from ..shared.sender import Sender
from .instance import Verdict

QUEUED = "queued"
ASK_S = 0.5
BUSY_ASK_S = 3.0
RESEND_S_MAX = 60.0
_ASKED_AT_ONCE = 1000


class Receipt(NamedTuple):
    """What came of a message: the saga's verdict, or "queued" if it has yet to handle it."""

    id: str
    verdict: str
    status: str | None = None
    note: str = ""

    @property
    def accepted(self) -> bool:
        return self.verdict in (Verdict.APPLIED, Verdict.DUPLICATE)


@dataclass(eq=False)
class Letter:
    saga_type: str
    subject: str
    message: Envelope

    message_ids: list[str] = field(default_factory=list)
    # When the broker stored the latest sending.
    stored_at: float | None = None
    # The log's end when first seen after that. Once the checkpoint is past it, the letter is lost.
    horizon: int | None = None
    trouble: str = "the coordinator has not handled it yet"
    waits_out_stalls: bool = False
    receipt: asyncio.Future[Receipt] = field(default_factory=asyncio.Future)

    @property
    def is_due_again(self) -> bool:
        """Backs off, or a start that waits for a service would flood that service's queue."""
        wait_s = min(ASK_S * 2 ** min(len(self.message_ids), 10), RESEND_S_MAX)
        return self.stored_at is not None and time.monotonic() >= self.stored_at + wait_s

    def settle(self, verdict: str, status: str | None, note: str, saga_id: str = "") -> None:
        if not self.receipt.done():
            self.receipt.set_result(Receipt(saga_id or self.message.subject, verdict, status, note))


class Courier:
    def __init__(self, broker: Broker, injector: Injector) -> None:
        self.sender = Sender(broker, injector, self._on_stored, self._on_refused)
        self._broker = broker
        self._letters: dict[str, Letter] = {}
        self._ends: dict[tuple[str, str], list[asyncio.Future[str]]] = {}
        self._listening: set[str] = set()
        self._alarm = Alarm()
        self._has_work = asyncio.Event()
        self._heard_at = 0.0

    async def run(self) -> None:
        try:
            await together(self.sender.run(), self._keep_asking(), self._broker.wait_closed())
        except Exception as error:  # Nothing will be heard any more, so nobody may go on waiting.
            waiters: list[asyncio.Future[Any]] = [x.receipt for x in self._letters.values()]
            waiters += [ended for ends in self._ends.values() for ended in ends]
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_exception(error)

    async def deliver(self, letter: Letter, timeout_s: float | None) -> Receipt:
        if self._broker.closed.is_set():
            await self._broker.wait_closed()
        await self._listen(letter.saga_type)
        letter.waits_out_stalls = timeout_s is None
        try:
            self._send(letter, letter.message)
            if timeout_s is None:
                return await letter.receipt
            await asyncio.wait([letter.receipt], timeout=timeout_s)
        finally:
            for message_id in letter.message_ids:
                self._letters.pop(message_id, None)
        if letter.stored_at is None and not letter.receipt.done():
            problem = self.sender.status()["problem"] or "the broker has not acknowledged it"
            raise SagalabError(
                f"{letter.message.type} for {letter.message.subject} may or may not arrive: "
                f"{problem}. It is safe to send it again"
            )
        letter.settle(QUEUED, None, letter.trouble)
        return letter.receipt.result()

    @contextmanager
    def awaiting_end(
        self, saga_type: str, saga_id: str, *, ask_now: bool = False
    ) -> Iterator[asyncio.Future[str]]:
        ended: asyncio.Future[str] = asyncio.Future()
        waiters = self._ends.setdefault((saga_type, saga_id), [])
        waiters.append(ended)
        self._has_work.set()
        if ask_now:
            self._alarm.ring()
        try:
            yield ended
        finally:
            waiters.remove(ended)
            if not waiters:
                del self._ends[saga_type, saga_id]

    def _send(self, letter: Letter, message: Envelope) -> None:
        outgoing = Outgoing.of(message, letter.subject)
        letter.message_ids.append(message.id)
        letter.stored_at = letter.horizon = None
        self._letters[message.id] = letter
        self._has_work.set()
        self.sender.submit([outgoing])

    def _on_stored(self, message: Outgoing) -> None:
        if letter := self._letters.get(message.message_id):
            letter.stored_at = time.monotonic()

    def _on_refused(self, message: Outgoing, reason: str) -> bool:
        letter = self._letters.get(message.message_id)
        if letter and ("maximum" in reason or "insufficient" in reason):
            problem = f"{letter.message.subject} is refused: {letter.subject} is full ({reason})"
            if not letter.receipt.done():
                letter.receipt.set_exception(SagalabError(problem))
            return False
        return letter is not None

    async def _listen(self, saga_type: str) -> None:
        async def hear(news: Msg) -> None:
            self._heard_at = time.monotonic()
            for saga_id, message_id, verdict, status, ended, note in from_json(news.data):
                if letter := self._letters.get(message_id):
                    letter.settle(verdict, status, note, saga_id)
                if ended:
                    self._end(saga_type, saga_id, status)

        if saga_type not in self._listening:
            self._listening.add(saga_type)
            await self._broker.client.subscribe(self._broker.names.news(saga_type), cb=hear)

    def _end(self, saga_type: str, saga_id: str, status: str) -> None:
        for ended in self._ends.get((saga_type, saga_id), ()):
            if not ended.done():
                ended.set_result(status)

    async def _keep_asking(self) -> None:
        """News is not stored, so what it has not settled for a while is asked about."""
        waited_for: set[tuple[str, str]] = set()
        asked_at = time.monotonic()
        while True:
            began = time.monotonic()
            if not (self._letters or self._ends):
                await self._has_work.wait()
                self._has_work.clear()
                continue
            await self._alarm.wait(ASK_S)
            woken = time.monotonic() - began < ASK_S
            # While news keeps coming, the coordinator is only busy, and questions would slow it.
            if not woken and self._heard_at > began and began < asked_at + BUSY_ASK_S:
                continue
            asked_at = time.monotonic()
            stale_at = time.monotonic() - ASK_S
            letters: dict[str, list[Letter]] = defaultdict(list)
            for letter in set(self._letters.values()):
                if letter.stored_at and letter.stored_at < stale_at:
                    letters[letter.saga_type].append(letter)
            ends: dict[str, list[str]] = defaultdict(list)
            for saga_type, saga_id in (
                self._ends.keys() if woken else self._ends.keys() & waited_for
            ):
                ends[saga_type].append(saga_id)
            waited_for = set(self._ends)
            for saga_type in letters.keys() | ends.keys():
                await self._listen(saga_type)
                try:
                    await self._ask(saga_type, letters[saga_type], ends[saga_type])
                except SagalabError as error:
                    for letter in letters[saga_type]:
                        letter.trouble = str(error)

    async def _ask(self, saga_type: str, letters: list[Letter], ends: list[str]) -> None:
        subject = self._broker.names.ask_saga(saga_type)
        status = await ask(self._broker, subject, "status", timeout_s=2)
        for start in range(0, max(len(letters), len(ends)), _ASKED_AT_ONCE):
            some: Sequence[Letter] = letters[start : start + _ASKED_AT_ONCE]
            sagas = {*ends[start : start + _ASKED_AT_ONCE], *(x.message.subject for x in some)}
            messages = [message_id for letter in some for message_id in letter.message_ids]
            found = await ask(
                self._broker, subject, "receipts", timeout_s=2, sagas=sagas, messages=messages
            )
            for letter in some:
                self._judge(letter, found, status)
            for saga_id, saga in found["sagas"].items():
                if saga["ended"]:
                    self._end(saga_type, saga_id, saga["status"])

    def _judge(self, letter: Letter, found: dict[str, Any], status: dict[str, Any]) -> None:
        saga = found["sagas"].get(letter.message.subject, {})
        for message_id in letter.message_ids:
            with suppress(KeyError):
                verdict, note = found["messages"][message_id]
                letter.settle(verdict, saga.get("status"), note)
        if letter.receipt.done() or letter.message_ids[-1] not in self._letters:
            return
        if stall := status["stall"]:
            letter.trouble = f"{letter.saga_type} is stalled: {stall['error']}"
            if not letter.waits_out_stalls:
                letter.settle(QUEUED, saga.get("status"), letter.trouble)
        elif letter.horizon is None:
            letter.horizon = status["last"]
        elif letter.is_due_again and found["checkpoint"] >= min(letter.horizon, status["last"]):
            self._send(letter, letter.message.model_copy(update={"id": new_message_id()}))
