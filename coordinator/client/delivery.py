"""Gets a client's messages committed: it sends, hears the coordinator's news, asks and resends."""

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from nats.aio.msg import Msg
from pydantic_core import from_json

from ...shared.errors import OutcomeUnknown, SagalabError, StreamFull, describe
from ...shared.faults.injector import Injector
from ...shared.jetstream.broker import Broker
from ...shared.jetstream.rpc import ask
from ...shared.outbox.table import Outgoing
from ...shared.process import together
from ...shared.sender import Sender
from ...shared.wire.envelope import Envelope, new_message_id
from ..core.instance import Verdict
from .polling import ANSWER_S_MAX, ASK_S, Findings, Pace, ask_for_receipts, in_parts

T = TypeVar("T")

QUEUED = "queued"
RESEND_S_MAX = 60.0
# Earlier sendings of a letter have been asked about many times, and were found to be lost.
_SENDINGS_ASKED_ABOUT = 10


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
    # Whether the message itself may name another saga than the one that it is addressed to.
    may_be_redirected: bool = False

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

    def is_for(self, saga_type: str, saga_id: str) -> bool:
        """A receipt for any other saga is someone else's, whatever message id it bears."""
        named = map(str, self.message.data.values()) if self.may_be_redirected else ()
        return saga_type == self.saga_type and saga_id in (self.message.subject, *named)

    def unknown(self, cause: str) -> OutcomeUnknown:
        kind, saga_id = self.message.type, self.message.subject
        problem = f"{kind} for {saga_id} may or may not arrive: {cause}"
        return OutcomeUnknown(problem, saga_id)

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
        self._pace = Pace(lambda: bool(self._letters or self._ends))
        self._pid = os.getpid()
        # Once nothing will be heard any more, this has the cause.
        self._stopped: asyncio.Future[str] = asyncio.Future()

    async def run(self) -> None:
        try:
            await together(self.sender.run(), self._keep_asking(), self._broker.wait_closed())
        except Exception as error:
            self._stopped.set_result(describe(error))
        finally:
            if not self._stopped.done():
                self._stopped.set_result("this client is closed")
            self._fail_waiters(self._stopped.result())

    def check_open(self) -> None:
        if os.getpid() != self._pid:
            raise SagalabError("this client was connected before a fork: connect in each worker")
        if self._stopped.done():
            raise SagalabError(self._stopped.result())
        if self._broker.client.is_closed:
            raise SagalabError("the connection to the broker is closed")

    async def while_open(self, call: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """The call's result, unless the connection closes for good first."""
        self.check_open()
        task = asyncio.create_task(call())
        try:
            either: list[asyncio.Future[Any]] = [task, self._stopped]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not task.done():
                self.check_open()
            return task.result()
        finally:
            task.cancel()

    async def deliver(self, letter: Letter, timeout_s: float | None) -> Receipt:
        self.check_open()
        await self._listen(letter.saga_type)
        self.check_open()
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
            raise letter.unknown(str(problem))
        letter.settle(QUEUED, None, letter.trouble)
        return letter.receipt.result()

    @contextmanager
    def awaiting_end(
        self, saga_type: str, saga_id: str, *, ask_now: bool = False
    ) -> Iterator[asyncio.Future[str]]:
        self.check_open()
        ended: asyncio.Future[str] = asyncio.Future()
        waiters = self._ends.setdefault((saga_type, saga_id), [])
        waiters.append(ended)
        self._pace.expect_news(urgently=ask_now)
        try:
            yield ended
        finally:
            if not (ended.cancel() or ended.cancelled()):
                ended.exception()  # Or asyncio would log one that the caller had no use for.
            waiters.remove(ended)
            if not waiters:
                del self._ends[saga_type, saga_id]

    def _fail_waiters(self, cause: str) -> None:
        for letter in self._letters.values():
            if not letter.receipt.done():
                letter.receipt.set_exception(letter.unknown(cause))
        for (_, saga_id), waiters in self._ends.items():
            for ended in waiters:
                if not ended.done():
                    problem = f"the outcome of {saga_id} is unknown: {cause}"
                    ended.set_exception(OutcomeUnknown(problem, saga_id))

    def _send(self, letter: Letter, message: Envelope) -> None:
        outgoing = Outgoing.of(message, letter.subject)
        letter.message_ids.append(message.id)
        letter.stored_at = letter.horizon = None
        self._letters[message.id] = letter
        self._pace.expect_news()
        self.sender.submit([outgoing])

    def _on_stored(self, message: Outgoing) -> None:
        if letter := self._letters.get(message.message_id):
            letter.stored_at = time.monotonic()

    def _on_refused(self, message: Outgoing, reason: str) -> bool:
        letter = self._letters.get(message.message_id)
        if letter is None:
            return False
        refused = f"{letter.message.subject} is refused"
        if "max_payload" in reason or "message size" in reason:
            error = SagalabError(f"{refused}: {reason}")
        elif "maximum" in reason or "insufficient" in reason:
            error = StreamFull(f"{refused}: {letter.subject} is full ({reason})")
        else:
            return True
        if len(letter.message_ids) > 1:
            return True  # An earlier sending was stored and may yet take effect.
        if not letter.receipt.done():
            letter.receipt.set_exception(error)
        return False

    async def _listen(self, saga_type: str) -> None:
        async def hear(news: Msg) -> None:
            self._pace.note_news()
            for saga_id, message_id, verdict, status, ended, note in from_json(news.data):
                letter = self._letters.get(message_id)
                if letter and letter.is_for(saga_type, saga_id):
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
        awaited_before: set[tuple[str, str]] = set()
        while True:
            is_urgent = await self._pace.next_round()
            awaited = set(self._ends)
            # An end that has been awaited for less than a round will most likely be in the news.
            await self._ask_about_overdue(awaited if is_urgent else awaited & awaited_before)
            awaited_before = awaited

    async def _ask_about_overdue(self, awaited: set[tuple[str, str]]) -> None:
        """Ask about these sagas, and about the letters that the broker has had for a while."""
        overdue: dict[str, dict[str, list[Letter]]] = defaultdict(dict)
        for saga_type, saga_id in awaited:
            overdue[saga_type][saga_id] = []
        stale_at = time.monotonic() - ASK_S
        for letter in set(self._letters.values()):
            if letter.stored_at and letter.stored_at < stale_at:
                overdue[letter.saga_type].setdefault(letter.message.subject, []).append(letter)
        for saga_type, by_saga in overdue.items():
            await self._listen(saga_type)
            try:
                await self._ask(saga_type, by_saga)
            except SagalabError as error:
                for letters in by_saga.values():
                    for letter in letters:
                        letter.trouble = str(error)

    async def _ask(self, saga_type: str, by_saga: dict[str, list[Letter]]) -> None:
        subject = self._broker.names.ask_saga(saga_type)
        status = await ask(self._broker, subject, "status", timeout_s=ANSWER_S_MAX)
        wanted = {
            saga_id: [one for x in letters for one in x.message_ids[-_SENDINGS_ASKED_ABOUT:]]
            for saga_id, letters in by_saga.items()
        }
        for part in in_parts(wanted):
            found = await ask_for_receipts(self._broker, saga_type, part)
            for saga_id in part:
                for letter in by_saga[saga_id]:
                    self._judge(letter, found, status)
            for saga_id, saga in found.sagas.items():
                if saga["ended"]:
                    self._end(saga_type, saga_id, saga["status"])

    def _judge(self, letter: Letter, found: Findings, status: dict[str, Any]) -> None:
        saga = found.sagas.get(letter.message.subject, {})
        for message_id in letter.message_ids:
            if handled := found.verdicts.get((letter.message.subject, message_id)):
                verdict, note = handled
                letter.settle(verdict, saga.get("status"), note)
        if letter.receipt.done() or letter.message_ids[-1] not in self._letters:
            return
        if stall := status["stall"]:
            letter.trouble = f"{letter.saga_type} is stalled: {stall['error']}"
            if not letter.waits_out_stalls:
                letter.settle(QUEUED, saga.get("status"), letter.trouble)
        elif letter.horizon is None:
            letter.horizon = status["last"]
        elif letter.is_due_again and found.checkpoint >= min(letter.horizon, status["last"]):
            self._send(letter, letter.message.model_copy(update={"id": new_message_id()}))
