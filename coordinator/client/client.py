"""Starts sagas from an application, sends them messages, and reads how they stand and end."""

import asyncio
import getpass
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, Literal, TypeVar, overload

from opentelemetry import trace
from pydantic import BaseModel

from ...shared.errors import OutcomeUnknown, SagalabError, parsed
from ...shared.faults.injector import Injector
from ...shared.host import monotonic
from ...shared.ids import random_uuid
from ...shared.jetstream.broker import Broker, connect, patiently
from ...shared.jetstream.registry import read_registry
from ...shared.jetstream.rpc import ask
from ...shared.settings import Settings
from ...shared.tracing.spans import TraceContext
from ...shared.tracing.tracer import Tracer
from ...shared.values import check_id
from ...shared.wire.data import plain_data, to_data
from ...shared.wire.envelope import Envelope, new_message_id
from ...shared.wire.messages import START, Message, operation_id
from ..admin import reports
from ..core.operator_messages import Cancel, Resolve, Retry
from ..core.saga import Saga
from ..storage.queries.answers import SentCommand
from ..workflows.business_keys import Key
from ..workflows.flow import Returns
from .checkpoints import Checkpoints
from .delivery import DeliveryTracker, PendingSend, Receipt
from .lookup import look_up
from .sending import identified, send_once, send_to_key
from .views import SagaView, result_of

T = TypeVar("T")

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
        self._registered: set[str] = set()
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
        timeout_s: float | None = TIMEOUT_S,
    ) -> Receipt:
        """Safe to repeat with the same id: the same data is a duplicate, other data is rejected."""
        send = await self._prepare_start(saga, event, id)
        with _naming_the_id(send.message.subject):
            return await self._tracker.deliver(send, timeout_s)

    async def wait(self, saga: type[Saga] | str, id: str, *, timeout_s: float | None = None) -> str:
        """The status that the saga ends with. A `TimeoutError` says nothing about its outcome."""
        with self._tracker.awaiting_end(_type_of(saga), id, ask_now=True) as ended:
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
        _check_saga(saga, id)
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
        _check_saga(saga, id)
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

    async def run(self, saga: type[Saga], event: Message, *, id: str | None = None) -> str:
        """`start`, then `wait`, with no time limit."""
        send = await self._prepare_start(saga, event, id)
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
        saga_type = _type_of(saga)
        if isinstance(id, Key):
            check_key_takes(saga, message)
        elif not isinstance(saga, str):
            _id_in(saga, message, id)
        envelope = _envelope(message.message_type, id.id if isinstance(id, Key) else id, message)
        if message_id is not None:
            envelope = identified(envelope, message_id)
        send = PendingSend(saga_type, envelope, may_be_redirected=isinstance(saga, str))
        if message_id is None and not isinstance(id, Key):
            return await self._tracker.deliver(send, timeout_s)
        self._tracker.check_open()
        if isinstance(id, Key):
            may_be_repeat = message_id is not None
            return await send_to_key(self.broker, self._tracker, send, timeout_s, may_be_repeat)
        return await send_once(self.broker, self._tracker, send, timeout_s)

    async def cancel(self, saga: type[Saga] | str, id: str, reason: str = "") -> Receipt:
        return await self.send(saga, id, Cancel(reason=reason))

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

    async def preview(
        self, saga: type[Saga] | str, messages: Sequence[tuple[str, Message]]
    ) -> list[tuple[Receipt, list[SentCommand]]]:
        """A dry run of `send` for each (saga id, message), with the commands that it would send."""
        envelopes = [_envelope(one.message_type, id, one).model_dump() for id, one in messages]
        subject = self.broker.names.ask_saga(_type_of(saga))
        answers = await self._tracker.while_open(
            lambda: ask(self.broker, subject, reports.preview(messages=envelopes))
        )
        return [
            (Receipt(a["id"], a["verdict"], a["status"], a["note"]), a["sent"]) for a in answers
        ]

    def checkpoints(self, saga: type[Saga] | str, partition: int | None = None) -> Checkpoints:
        """A type that has several partitions needs one named for a skip, a reset or a rebase."""
        self._tracker.check_not_closed()
        return Checkpoints(self.broker, _type_of(saga), partition)

    async def _prepare_start(
        self, saga: type[Saga], event: Message, saga_id: str | None
    ) -> PendingSend:
        saga_id = _id_in(saga, event, saga_id)
        definition, names = saga.definition, self.broker.names
        handler = definition.handlers.get(event.message_type)
        if handler is None or not handler.starts:
            starters = " or ".join(starter.message_type for starter in definition.starters)
            raise SagalabError(
                f"{definition.type} starts with {starters}, not {event.message_type}"
            )
        saga_id = random_uuid() if saga_id is None else saga_id
        if not (through := definition.started_through):
            return PendingSend(definition.type, _envelope(event.message_type, saga_id, event))
        await self._check_registered(definition.type)
        # The starting event is this command's outcome, so resending the command recovers a lost
        # event.
        command = _envelope(through.name, saga_id, event)
        command.operationid = operation_id(definition.type, saga_id, START)
        return PendingSend(definition.type, command, names.commands(through.participant).subject)

    async def _check_registered(self, saga_type: str) -> None:
        """With no log to go to, the starting event would hold up all of the service's
        events.
        """
        if saga_type not in self._registered:
            registry = await self._tracker.while_open(
                lambda: patiently("read the registry", lambda: read_registry(self.broker))
            )
            self._registered = set(registry.sagas)
        if saga_type not in self._registered:
            raise SagalabError(f"no coordinator has served {saga_type} here yet; start one first")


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


def _id_in(saga: type[Saga], message: Message, given: str | None) -> str | None:
    """The saga id in the message, if its handler takes the id from a field. Otherwise `given`."""
    if not (hasattr(saga, "definition") and isinstance(message, Message)):
        raise SagalabError(
            f"give a saga class and one of its messages, not {saga!r} and {message!r}"
        )
    handler = saga.definition.handlers.get(message.message_type)
    if not (handler and handler.by):
        return given
    named = str(getattr(message, handler.by))
    if given not in (None, named):
        raise SagalabError(f"the id {given!r} is not the message's {handler.by}, {named!r}")
    return named


def check_key_takes(saga: type[Saga] | str, message: Message) -> None:
    if isinstance(saga, str):
        raise SagalabError(f"to send to a business key, give the workflow's class, not {saga!r}")
    _id_in(saga, message, None)
    definition = saga.definition
    if not definition.is_workflow:
        raise SagalabError(f"{definition.type} is not a workflow, so it has no business keys")
    if message.message_type not in definition.receives:
        raise SagalabError(
            f"a business key takes only what {definition.type} `receives` "
            f"({', '.join(sorted(definition.receives)) or 'nothing'}), not {message.message_type}"
        )


def _not_ended(saga_id: str, timeout_s: float | None) -> TimeoutError:
    return TimeoutError(f"{saga_id} has not ended after {timeout_s} s; its outcome is unknown")


def _check_saga(saga: object, saga_id: str) -> None:
    if not hasattr(saga, "definition"):
        raise SagalabError(f"give a saga class, not {saga!r}")
    parsed("", check_id, saga_id)


def _type_of(saga: type[Saga] | str) -> str:
    return saga if isinstance(saga, str) else saga.definition.type


def _envelope(kind: str, saga_id: str, data: BaseModel) -> Envelope:
    parsed("", check_id, saga_id)
    caller, traceparent = trace.get_current_span().get_span_context(), None
    if caller.is_valid:
        ids = f"{caller.trace_id:032x}", f"{caller.span_id:016x}"
        traceparent = TraceContext(
            *ids, caller.trace_flags.sampled, caller.trace_flags.random_trace_id
        ).traceparent
    return Envelope(
        id=new_message_id(),
        source="client",
        type=kind,
        subject=saga_id,
        data=to_data(data),
        traceparent=traceparent,
        tracestate=caller.trace_state.to_header(),
    )
