"""Follows a client's messages until the coordinator has committed them.

The client publishes each message and listens for the coordinator's notifications. If none comes, it
polls the coordinator, and resends a message that was lost.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from nats.aio.msg import Msg
from pydantic_core import from_json

from ...shared.errors import OutcomeUnknown, SagalabError, StreamFull, describe
from ...shared.faults.injector import Injector
from ...shared.host import monotonic
from ...shared.jetstream.broker import Broker, NotPermitted
from ...shared.jetstream.rpc import ask
from ...shared.outbox.acks import Limit, Refusal
from ...shared.outbox.table import Outgoing
from ...shared.process import together
from ...shared.sender import Sender
from ...shared.wire.envelope import Envelope
from ..admin import reports
from ..core.instance import Verdict
from ..storage.queries.answers import HolderStatus, Receipts
from ..workflows.inbox import IN_INBOX
from .polling import (
    ANSWER_S_MAX,
    ASK_S,
    PollTimer,
    ask_for_receipts,
    ask_for_sendings,
    in_parts,
)
from .routes import Routes

T = TypeVar("T")

QUEUED, WAITING = "queued", "waiting"
RESEND_S_MAX = 60.0
# Only the latest attempts are polled for. Earlier ones have repeatedly been found to be lost.
_ATTEMPTS_POLLED = 10


class Receipt(NamedTuple):
    """The saga's verdict on a message, or "queued" if the saga has not handled it yet.

    A message for a business key that no saga has claimed is "waiting": the key has stored it.
    """

    id: str
    verdict: str
    status: str | None = None
    note: str = ""

    @property
    def accepted(self) -> bool:
        return self.verdict in (Verdict.APPLIED, Verdict.DUPLICATE, WAITING)

    @property
    def read(self) -> bool:
        """Whether the saga's code has got the message. It may never get one that only waits."""
        return self.accepted and self.verdict != WAITING and not self.note.startswith(IN_INBOX)


@dataclass(eq=False)
class PendingSend:
    """A message that the client has sent, and for which it awaits a receipt."""

    saga_type: str
    message: Envelope
    # The queue of the service that it goes through. Otherwise it goes to its saga's log.
    through: str | None = None
    # Whether the message itself may name another saga than the one that it is addressed to.
    may_be_redirected: bool = False

    subject: str = ""
    message_ids: list[str] = field(default_factory=list)
    # When the broker stored the latest attempt.
    stored_at: float | None = None
    # The end of the log, as first seen after that. If the checkpoint passes it and there is still
    # no verdict, the message was lost.
    log_end: int | None = None
    queued_reason: str = "the coordinator has not handled it yet"
    waits_out_stalls: bool = False
    receipt: asyncio.Future[Receipt] = field(default_factory=asyncio.Future)

    @property
    def polled_ids(self) -> list[str]:
        return [*dict.fromkeys([self.message.first_id, *self.message_ids[-_ATTEMPTS_POLLED:]])]

    @property
    def is_due_again(self) -> bool:
        """Resends back off, or else a start that waits for a service would flood that service's
        queue.
        """
        wait_s = min(ASK_S * 2 ** min(len(self.message_ids), 10), RESEND_S_MAX)
        return self.stored_at is not None and monotonic() >= self.stored_at + wait_s

    def is_for(self, saga_type: str, saga_id: str) -> bool:
        """A receipt for another saga is not for this message, even if the message id matches."""
        named = map(str, self.message.data.values()) if self.may_be_redirected else ()
        return saga_type == self.saga_type and saga_id in (self.message.subject, *named)

    def unknown(self, cause: str) -> OutcomeUnknown:
        kind, saga_id = self.message.type, self.message.subject
        problem = f"{kind} for {saga_id} may or may not arrive: {cause}"
        return OutcomeUnknown(problem, saga_id)

    def settle(self, verdict: str, status: str | None, note: str, saga_id: str = "") -> None:
        if not self.receipt.done():
            self.receipt.set_result(Receipt(saga_id or self.message.subject, verdict, status, note))


class DeliveryTracker:
    def __init__(self, broker: Broker, injector: Injector) -> None:
        self.sender = Sender(broker, injector, self._on_stored, self._on_refused)
        self._broker = broker
        self._routes = Routes(broker)
        self._sends: dict[str, PendingSend] = {}
        self._ends: dict[tuple[str, str], list[asyncio.Future[str]]] = {}
        self._listening: set[str] = set()
        self._poll_timer = PollTimer(lambda: bool(self._sends or self._ends))
        # This is set to the cause when the client stops for good.
        self._stopped: asyncio.Future[str] = asyncio.Future()

    async def run(self) -> None:
        self._broker.client.denials.listeners.add(self._on_denied)
        try:
            await together(self.sender.run(), self._keep_polling(), self._broker.wait_closed())
        except Exception as error:
            self._stopped.set_result(describe(error))
        finally:
            self._routes.close()
            if not self._stopped.done():
                self._stopped.set_result("this client is closed")
            self._fail_waiters(self._stopped.result())

    def check_open(self) -> None:
        self._broker.check_caller()
        self.check_not_closed()

    def check_not_closed(self) -> None:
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

    async def deliver(self, send: PendingSend, timeout_s: float | None) -> Receipt:
        receipt = await self._await_receipt(send, timeout_s)
        if receipt.verdict == Verdict.DUPLICATE and len(send.message_ids) > 1:
            # It may only be the duplicate of another of these sendings, whose receipt was missed.
            found = await ask_for_sendings(
                self._broker, send.saga_type, receipt.id, send.polled_ids
            )
            for sending in found.sendings:
                if sending.verdict == Verdict.APPLIED and sending.id in send.message_ids:
                    return receipt._replace(verdict=sending.verdict, note=sending.note)
        return receipt

    async def _await_receipt(self, send: PendingSend, timeout_s: float | None) -> Receipt:
        self.check_open()
        await self._listen(send.saga_type)
        log = await self._routes.log_of(send.saga_type, send.message.subject)
        self.check_open()
        send.subject = send.through or log
        if send.through:
            send.message.replyto = log
        send.waits_out_stalls = timeout_s is None
        try:
            self._send(send, send.message)
            if timeout_s is None:
                return await send.receipt
            await asyncio.wait([send.receipt], timeout=timeout_s)
        finally:
            for message_id in send.message_ids:
                self._sends.pop(message_id, None)
        if send.stored_at is None and not send.receipt.done():
            problem = self.sender.status()["problem"] or "the broker has not acknowledged it"
            raise send.unknown(problem)
        send.settle(QUEUED, None, send.queued_reason)
        return send.receipt.result()

    @contextmanager
    def awaiting_end(
        self, saga_type: str, saga_id: str, *, ask_now: bool = False
    ) -> Iterator[asyncio.Future[str]]:
        self.check_open()
        ended: asyncio.Future[str] = asyncio.Future()
        waiters = self._ends.setdefault((saga_type, saga_id), [])
        waiters.append(ended)
        self._poll_timer.expect_notification(urgently=ask_now)
        try:
            yield ended
        finally:
            if not (ended.cancel() or ended.cancelled()):
                ended.exception()  # Otherwise asyncio would log the exception as never retrieved.
            waiters.remove(ended)
            if not waiters:
                del self._ends[saga_type, saga_id]

    def _fail_waiters(self, cause: str) -> None:
        for send in self._sends.values():
            if not send.receipt.done():
                send.receipt.set_exception(send.unknown(cause))
        for saga_type, saga_id in self._ends:
            self._fail_end(saga_type, saga_id, cause)

    def _fail_end(self, saga_type: str, saga_id: str, cause: str) -> None:
        for ended in self._ends[saga_type, saga_id]:
            if not ended.done():
                problem = f"the outcome of {saga_id} is unknown: {cause}"
                ended.set_exception(OutcomeUnknown(problem, saga_id))

    def _on_denied(self, denial: NotPermitted) -> None:
        """The outcome is unknown, since the message stays with the sender, which tries again."""
        for send in self._sends.values():
            if send.subject == denial.subject and not send.receipt.done():
                send.receipt.set_exception(send.unknown(str(denial)))
        for saga_type, saga_id in self._ends:
            if self._broker.names.ask_saga(saga_type) == denial.subject:
                self._fail_end(saga_type, saga_id, str(denial))

    def _send(self, send: PendingSend, message: Envelope) -> None:
        outgoing = Outgoing.of(message, send.subject)
        send.message_ids.append(message.id)
        send.stored_at = send.log_end = None
        self._sends[message.id] = send
        self._poll_timer.expect_notification()
        self.sender.submit([outgoing])

    def _on_stored(self, message: Outgoing) -> None:
        if send := self._sends.get(message.message_id):
            send.stored_at = monotonic()

    def _on_refused(self, message: Outgoing, refusal: Refusal) -> bool:
        send = self._sends.get(message.message_id)
        if send is None:
            return False
        refused = f"{send.message.subject} is refused"
        if refusal.limit in (Limit.PAYLOAD, Limit.MESSAGE_SIZE):
            error = SagalabError(f"{refused}: {refusal.reason}")
        elif refusal.limit in (Limit.STREAM, Limit.SERVER):
            error = StreamFull(f"{refused}: {send.subject} is full ({refusal.reason})")
        else:
            return True
        if len(send.message_ids) > 1:
            return True  # An earlier sending was stored and may yet take effect.
        if not send.receipt.done():
            send.receipt.set_exception(error)
        return False

    async def _listen(self, saga_type: str) -> None:
        async def on_notification(notification: Msg) -> None:
            self._poll_timer.note_notification()
            for saga_id, message_id, verdict, status, ended, note in from_json(notification.data):
                send = self._sends.get(message_id)
                if send and send.is_for(saga_type, saga_id):
                    send.settle(verdict, status, note, saga_id)
                if ended:
                    self._end(saga_type, saga_id, status)

        if saga_type not in self._listening:
            self._listening.add(saga_type)
            await self._broker.client.subscribe(
                self._broker.names.news(saga_type), cb=on_notification
            )

    def _end(self, saga_type: str, saga_id: str, status: str) -> None:
        for ended in self._ends.get((saga_type, saga_id), ()):
            if not ended.done():
                ended.set_result(status)

    async def _keep_polling(self) -> None:
        awaited_before: set[tuple[str, str]] = set()
        while True:
            is_urgent = await self._poll_timer.next_round()
            awaited = set(self._ends)
            # The end of a saga that has been awaited for less than a round will probably be
            # notified.
            await self._poll_overdue(awaited if is_urgent else awaited & awaited_before)
            awaited_before = awaited

    async def _poll_overdue(self, awaited: set[tuple[str, str]]) -> None:
        """Poll for these sagas, and for the messages that the broker stored a while ago."""
        overdue: dict[str, dict[str, list[PendingSend]]] = defaultdict(dict)
        for saga_type, saga_id in sorted(awaited):
            overdue[saga_type][saga_id] = []
        stale_at = monotonic() - ASK_S
        for send in dict.fromkeys(self._sends.values()):
            if send.stored_at and send.stored_at < stale_at:
                overdue[send.saga_type].setdefault(send.message.subject, []).append(send)
        for saga_type, by_saga in overdue.items():
            await self._listen(saga_type)
            try:
                await self._ask(saga_type, by_saga)
            except SagalabError as error:
                for sends in by_saga.values():
                    for send in sends:
                        send.queued_reason = str(error)

    async def _ask(self, saga_type: str, by_saga: dict[str, list[PendingSend]]) -> None:
        subject = self._broker.names.ask_saga(saga_type)
        status = await ask(self._broker, subject, reports.status(), timeout_s=ANSWER_S_MAX)
        wanted = {
            saga_id: [one for send in sends for one in send.polled_ids]
            for saga_id, sends in by_saga.items()
        }
        for part in in_parts(wanted):
            found = await ask_for_receipts(self._broker, saga_type, part)
            for saga_id in part:
                for send in by_saga[saga_id]:
                    self._settle_or_resend(send, found, status)
            for saga_id, (saga_status, has_ended) in found["sagas"].items():
                if has_ended:
                    self._end(saga_type, saga_id, saga_status)

    def _settle_or_resend(self, send: PendingSend, found: Receipts, status: HolderStatus) -> None:
        saga_id = send.message.subject
        saga_status = found["sagas"][saga_id][0] if saga_id in found["sagas"] else None
        for message_id in send.message_ids:
            if handled := found["verdicts"].get(saga_id, {}).get(message_id):
                verdict, note = handled
                send.settle(verdict, saga_status, note)
        if send.receipt.done() or send.message_ids[-1] not in self._sends:
            return
        parked = next(filter(None, map(found["parked"].get, send.message_ids)), None)
        stall = found["stalled"].get(saga_id)
        if parked or stall:
            send.queued_reason = (
                f"{saga_id} is parked: {parked}"
                if parked
                else f"{send.saga_type} is stalled: {stall}"
            )
            if not send.waits_out_stalls:
                send.settle(QUEUED, saga_status, send.queued_reason)
        elif send.log_end is None:
            send.log_end = status["last"]
        elif send.is_due_again and found["checkpoint"] >= min(send.log_end, status["last"]):
            self._send(send, send.message.sent_again())
