"""Starts sagas from an application, sends them messages, and reads how they stand and end."""

import asyncio
import getpass
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any, Literal, TypeVar, overload

from pydantic import BaseModel

from ...shared.errors import OutcomeUnknown, SagalabError
from ...shared.faults.injector import Injector
from ...shared.host import monotonic
from ...shared.ids import random_uuid
from ...shared.jetstream.broker import Broker, connect
from ...shared.jetstream.rpc import ask
from ...shared.settings import Settings
from ...shared.tracing.tracer import Tracer
from ...shared.wire.data import plain_data
from ...shared.wire.labels import Labels
from ...shared.wire.messages import Message, Operation, Question, Refused
from ..admin import reports
from ..core.operator_messages import Cancel, Resolve, Retry, Terminate
from ..core.saga import Saga
from ..storage.queries.answers import SentCommand
from ..workflows.business_keys import Key
from ..workflows.flow import Returns
from .addressing import (
    Addressed,
    address_message,
    address_start,
    check_saga,
    envelope_of,
    identity_of,
    type_of,
)
from .asking import Asking
from .checkpoints import Checkpoints
from .delivery import DeliveryTracker, PendingSend, Receipt
from .lookup import look_up
from .routes import ServedTypes
from .sending import send_once, send_to_key
from .views import SagaView, result_of
from .webhooks import record_outcome

T = TypeVar("T")
R = TypeVar("R", bound=BaseModel)

TIMEOUT_S = 10.0
_FIRST_LOOK_S = 2.0


class Client:
    """`async with Client.connect() as client: ...`

    A method that sends returns a `Receipt` once the coordinator has committed the message. If
    the broker has it but the saga type is stalled, or `timeout_s` passes, the receipt says
    "queued". With `timeout_s=None` it waits through both.

    `OutcomeUnknown` means that the message may or may not arrive, and has the saga's `id`.
    A value that would not arrive as it was written raises a `SagalabError`, and nothing is sent.
    Every method raises a `SagalabError` once the connection is closed for good, and in any event
    loop but the one that connected.
    """

    def __init__(self, broker: Broker, tracker: DeliveryTracker) -> None:
        self.broker = broker
        self._tracker = tracker
        self._served = ServedTypes(broker)
        self.sending_status = tracker.sender.status

    @classmethod
    @asynccontextmanager
    async def connect(cls, settings: Settings | None = None) -> AsyncIterator["Client"]:
        settings = (settings or Settings.load()).with_lab_broker()
        tracer = Tracer("client", enabled=settings.trace and bool(settings.faults))
        async with connect(settings) as broker:
            tracker = DeliveryTracker(broker, Injector(settings.faults, "client", tracer))
            task = asyncio.create_task(tracker.run())
            try:
                yield cls(broker, tracker)
            finally:
                task.cancel()
                await asyncio.wait([task])
                tracer.close()

    async def start(
        self,
        saga: type[Saga],
        event: Message,
        *,
        id: str | None = None,
        labels: Labels | None = None,
        timeout_s: float | None = TIMEOUT_S,
    ) -> Receipt:
        """Safe to repeat with the same id: the same data is a duplicate, other data is rejected."""
        send = await self._prepare_start(address_start(saga, event, id, labels))
        with _naming_the_id(send.message.subject):
            return await self._tracker.deliver(send, timeout_s)

    async def wait(self, saga: type[Saga] | str, id: str, *, timeout_s: float | None = None) -> str:
        """The status that the saga ends with. A `TimeoutError` says nothing about its outcome."""
        with self._tracker.awaiting_end(type_of(saga), id, ask_now=True) as ended:
            if not (await asyncio.wait([ended], timeout=timeout_s))[0]:
                raise _not_ended(id, timeout_s)
            return ended.result()

    @overload
    async def get(
        self, saga: type[Returns[T]], id: str, *, timeout_s: float | None = TIMEOUT_S
    ) -> SagaView[T] | None: ...

    @overload
    async def get(
        self, saga: type[Saga], id: str, *, timeout_s: float | None = TIMEOUT_S
    ) -> SagaView[None] | None: ...

    async def get(
        self, saga: Any, id: str, *, timeout_s: float | None = TIMEOUT_S
    ) -> SagaView[Any] | None:
        """The saga as it stands now, or None if there is no such saga.

        Raises `OutcomeUnknown` if that cannot be told in time, as when its start may be queued.
        """
        check_saga(saga, id)
        return await self._tracker.while_open(lambda: look_up(self.broker, saga, id, timeout_s))

    @overload
    async def result(
        self, saga: type[Returns[T]], id: str, *, timeout_s: float | None = None
    ) -> T: ...

    @overload
    async def result(
        self, saga: type[Saga], id: str, *, timeout_s: float | None = None
    ) -> None: ...

    async def result(self, saga: Any, id: str, *, timeout_s: float | None = None) -> Any:
        """Wait until the saga completes, and return what a workflow's `run` returned.

        Raises `SagaCancelled`, or a `TimeoutError`, which says nothing about the outcome.
        """
        check_saga(saga, id)
        began = monotonic()
        # However short the wait, there is time to find out that the saga has already ended.
        with suppress(OutcomeUnknown):
            view = await self.get(saga, id, timeout_s=_FIRST_LOOK_S)
            if view and view.ended:
                return result_of(view)
        try:
            async with asyncio.timeout(timeout_s and timeout_s - (monotonic() - began)):
                while True:  # A reset or a dispute can reopen it between the two calls.
                    await self.wait(saga, id)
                    view = await self.get(saga, id, timeout_s=None)
                    if view and view.ended:
                        return result_of(view)
        except TimeoutError:
            raise _not_ended(id, timeout_s) from None

    async def run(
        self,
        saga: type[Saga],
        event: Message,
        *,
        id: str | None = None,
        labels: Labels | None = None,
    ) -> str:
        """`start`, then `wait`, with no time limit."""
        send = await self._prepare_start(address_start(saga, event, id, labels))
        saga_id = send.message.subject
        with (
            _naming_the_id(saga_id),
            self._tracker.awaiting_end(send.saga_type, saga_id) as ended,
        ):
            receipt = await self._tracker.deliver(send, None)
            if not receipt.accepted:
                raise SagalabError(f"{receipt.id} was not started: {receipt.note}")
            return await ended

    async def send(
        self,
        saga: type[Saga] | str,
        id: str | Key,
        message: Message,
        *,
        message_id: str | None = None,
        timeout_s: float | None = TIMEOUT_S,
    ) -> Receipt:
        """Send any message to a saga, or to the workflow that has claimed a business key.

        Calls with the same `message_id` and the same recipient send one message between them.
        """
        send = address_message(saga, id, message, message_id).pending(self.broker.names)
        send.may_be_redirected = isinstance(saga, str)
        if message_id is None and not isinstance(id, Key):
            return await self._tracker.deliver(send, timeout_s)
        self._tracker.check_open()
        if isinstance(id, Key):
            may_be_repeat = message_id is not None
            return await send_to_key(self.broker, self._tracker, send, timeout_s, may_be_repeat)
        return await send_once(self.broker, self._tracker, send, timeout_s)

    async def ask(
        self,
        saga: type[Saga] | str,
        id: str | Key,
        question: Question[T],
        *,
        message_id: str | None = None,
        timeout_s: float | None = TIMEOUT_S,
    ) -> T:
        """Send a question to a workflow, and return what it replies.

        A repeat with the same `message_id` gets the same answer. Raises `QuestionUnanswered` if no
        answer can come any more, and `OutcomeUnknown` if none has come in time.
        """
        if not isinstance(question, Question):
            raise SagalabError(f"{question!r:.80} is no Question, so it has no answer; use `send`")
        question.answer_model()
        message_id = random_uuid() if message_id is None else message_id
        identity = identity_of(saga, id, question, message_id)
        asking = Asking(self.broker, type_of(saga), id.id if isinstance(id, Key) else id, identity)
        send = partial(self.send, saga, id, question, message_id=message_id, timeout_s=timeout_s)
        answer: T = await self._tracker.while_open(
            lambda: asking.answer_to(question, send, message_id, timeout_s)
        )
        return answer

    async def cancel(self, saga: type[Saga] | str, id: str, reason: str = "") -> Receipt:
        return await self.send(saga, id, Cancel(reason=reason))

    async def terminate(self, saga: type[Saga] | str, id: str, reason: str) -> Receipt:
        """Stop the saga and its open children where they are. Nothing is undone."""
        if not (isinstance(reason, str) and reason.strip()):
            raise SagalabError("give the reason for terminating it")
        return await self.send(saga, id, Terminate(reason=reason))

    async def retry(self, saga: type[Saga] | str, id: str) -> Receipt:
        return await self.send(saga, id, Retry(by=getpass.getuser()))

    async def resolve(
        self,
        saga: type[Saga] | str,
        id: str,
        step: str,
        outcome: Literal["succeeded", "failed", "confirmed"],
        *,
        evidence: str,
        result: dict[str, Any] | None = None,
    ) -> Receipt:
        by, result = getpass.getuser(), plain_data(result)
        resolution = Resolve(step=step, outcome=outcome, evidence=evidence, by=by, result=result)
        return await self.send(saga, id, resolution)

    async def record(
        self,
        operation: Operation[Any, R],
        idempotency_key: str,
        outcome: R | Refused | None = None,
        *,
        timeout_s: float = TIMEOUT_S,
    ) -> None:
        """For a webhook: have a participant commit the outcome of a call. Safe to repeat."""
        await self._tracker.while_open(
            lambda: record_outcome(self.broker, operation, idempotency_key, outcome, timeout_s)
        )

    async def preview(
        self, saga: type[Saga] | str, messages: Sequence[tuple[str, Message]]
    ) -> list[tuple[Receipt, list[SentCommand]]]:
        """A dry run of `send` for each (saga id, message), with the commands that it would send."""
        envelopes = [envelope_of(one.message_type, id, one).model_dump() for id, one in messages]
        subject = self.broker.names.ask_saga(type_of(saga))
        answers = await self._tracker.while_open(
            lambda: ask(self.broker, subject, reports.preview(messages=envelopes))
        )
        return [
            (Receipt(a["id"], a["verdict"], a["status"], a["note"]), a["sent"]) for a in answers
        ]

    def checkpoints(self, saga: type[Saga] | str, partition: int | None = None) -> Checkpoints:
        """A type that has several partitions needs one named for a skip, a reset or a rebase."""
        self._tracker.check_not_closed()
        return Checkpoints(self.broker, type_of(saga), partition)

    async def _prepare_start(self, start: Addressed) -> PendingSend:
        if start.through:
            # With no log to go to, the starting event would hold up all of the service's events.
            await self._tracker.while_open(lambda: self._served.check(start.saga_type))
        return start.pending(self.broker.names)


@contextmanager
def _naming_the_id(saga_id: str) -> Iterator[None]:
    """Adds the saga's id to errors, since a caller needs a generated id to retry safely."""
    advice = f"It is safe to start it again with id={saga_id!r}; a new id would start another saga"
    try:
        yield
    except OutcomeUnknown as error:
        raise OutcomeUnknown(error.problem, saga_id, f"The outcome is unknown. {advice}") from None
    except asyncio.CancelledError as error:  # Such as by the caller's own `asyncio.timeout`.
        error.add_note(f"The saga may have started. {advice}")
        raise


def _not_ended(saga_id: str, timeout_s: float | None) -> TimeoutError:
    return TimeoutError(f"{saga_id} has not ended after {timeout_s} s; its outcome is unknown")
