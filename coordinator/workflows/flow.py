"""`Flow`: all that a workflow's function can do to the world. See docs/writing-a-workflow.md."""

import re
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar, overload

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from ...shared.errors import suggest
from ...shared.values import Json, parse_duration
from ...shared.wire.data import from_data, same_data, start_fingerprint, to_data
from ...shared.wire.envelope import DATA_BYTES_MAX
from ...shared.wire.messages import Message, Operation, operation_id
from ..core.money import cents_in
from ..core.operator_messages import SKIPPED_RECORD
from ..core.reading import read_message
from ..steps.calls import OR, Call, CallKind
from .business_keys import CLAIM, Key
from .errors import StepRefused, WorkflowError
from .execution import Execution, Request

if TYPE_CHECKING:
    from ..core.definition import Definition

C = TypeVar("C", bound=BaseModel)
R = TypeVar("R", bound=BaseModel)
M = TypeVar("M", bound=Message)
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

Duration = str | timedelta

_KEY = re.compile(r"[A-Za-z0-9._-]{1,64}")


class Returns(Protocol[T_co]):
    """A workflow, by the type that its function returns."""

    def run(self, flow: "Flow") -> Coroutine[Any, Any, T_co]: ...


class Flow:
    """Each call has a key, which is unique in its saga and under which its answer is stored."""

    def __init__(
        self, definition: "Definition", saga_id: str, version: int, execution: Execution
    ) -> None:
        self.saga_id = saga_id
        # The version under which this saga started.
        self.version = version
        self._definition = definition
        self._execution = execution

    def step(
        self,
        key: str,
        operation: Operation[C, R],
        command: C,
        *,
        timeout: Duration | None = None,
        on_timeout: Literal["cancel", "inquire"] = "cancel",
        point_of_no_return: bool = False,
        harmless: bool = False,
    ) -> Coroutine[Any, Any, R]:
        """Have a participant do something, and return its result. A refusal raises `StepRefused`.

        A timeout never reaches the function. It cancels the saga or, with `on_timeout="inquire"`,
        has the participant asked until it says what happened.
        """

        def make() -> Request:
            if on_timeout not in ("cancel", "inquire"):
                raise WorkflowError(
                    f'{key}: on_timeout is "cancel" or "inquire", not {on_timeout!r}'
                )
            request = self._command(CallKind.STEP, key, self._declared(key, operation), command)
            call, request.timeout_s = request.call, _seconds(key, timeout)
            call.point_of_no_return, call.harmless = point_of_no_return, harmless
            call.inquires = on_timeout == "inquire"
            request.read = partial(self._outcome, key, operation, _whole)
            return request

        return self._execution.request(make)

    def all(self, calls: Iterable[Awaitable[T]]) -> Coroutine[Any, Any, list[T]]:
        """Run steps, children or your own coroutines side by side, and list their results.

        If one fails, the others finish before the first failure is raised. An `Abort` or a
        bug in any branch goes before a refusal.
        """
        return self._execution.fork(list(calls))

    @overload
    def receive(
        self, key: str, message: type[M] | tuple[type[M], ...], *, timeout: None = None
    ) -> Coroutine[Any, Any, M]: ...

    @overload
    def receive(
        self, key: str, message: type[M] | tuple[type[M], ...], *, timeout: Duration
    ) -> Coroutine[Any, Any, M | None]: ...

    def receive(
        self, key: str, message: type[M] | tuple[type[M], ...], *, timeout: Duration | None = None
    ) -> Coroutine[Any, Any, M | None]:
        """Take the oldest such message, also one that came earlier. None if time runs out first.

        With a tuple of classes, it takes the oldest message of any of them.
        """
        return self._execution.request(
            lambda: self._message(CallKind.RECEIVE, key, message, timeout)
        )

    def latest(self, key: str, message: type[M]) -> Coroutine[Any, Any, M | None]:
        """The latest such message so far, or None. It neither waits for one nor takes it."""
        return self._execution.request(lambda: self._message(CallKind.LATEST, key, message, None))

    def sleep(self, key: str, duration: Duration) -> Coroutine[Any, Any, None]:
        """A timer that survives restarts."""
        return self._execution.request(
            lambda: Request(
                _checked(key),
                Call(CallKind.SLEEP),
                timeout_s=_seconds(key, duration, may_be_zero=True),
            )
        )

    def now(self, key: str) -> Coroutine[Any, Any, datetime]:
        """The time of the record that brought the function here. It is the same in every run."""

        def read(answer: Json | None, is_refusal: bool) -> datetime:
            assert answer
            return datetime.fromisoformat(answer["time"])

        return self._execution.request(lambda: Request(_checked(key), Call(CallKind.NOW), read))

    def notify(self, key: str, operation: Operation[C, Any], command: C) -> None:
        """Send a command a few times at most. The saga neither waits for it nor minds a failure."""

        def make() -> Request:
            request = self._command(CallKind.NOTIFY, key, self._declared(key, operation), command)
            if operation.undo or request.call.amount_cents:
                has = "an undo" if operation.undo else "an amount"
                raise WorkflowError(
                    f"{key}: {operation.name} has {has}, so its outcome matters; use flow.step"
                )
            return request

        self._execution.notify(make)

    def child(
        self,
        key: str,
        workflow: type[Returns[T]],
        request: Message,
        *,
        timeout: Duration | None = None,
    ) -> Coroutine[Any, Any, T]:
        """Run another workflow, and return its result. `StepRefused` if it ends cancelled.

        Cancelling this saga cancels the child, also after it has returned.
        """

        def make() -> Request:
            children = self._definition.children
            child: Any = workflow
            if child not in children.values():
                hint = suggest(
                    getattr(child, "__name__", ""), [c.__name__ for c in children.values()]
                )
                raise WorkflowError(f"{key}: {child!r} is not in the class's `children`; {hint}")
            made = self._command(CallKind.CHILD, key, child._as_child, request)
            made.timeout_s = _seconds(key, timeout)
            made.read = partial(self._outcome, key, child._as_child, attrgetter("value"))
            return made

        return self._execution.request(make)

    def correlate(self, key: str, **fields: str | int) -> Coroutine[Any, Any, None]:
        """Claim a business key until the saga settles. `StepRefused` if another saga has it."""

        def make() -> Request:
            data = Key(**fields).fields
            check_size(f"the business key of {key}", data)
            call = Call(CallKind.CORRELATE, CLAIM.name, data, harmless=True)
            return Request(
                _checked(key),
                call,
                partial(self._outcome, key, CLAIM, lambda claimed: None),
                matches=lambda stored: stored.data == data,
            )

        return self._execution.request(make)

    def new_id(self, label: str) -> str:
        """A UUID that is the same for this saga and label in every run."""
        name = operation_id(self._definition.type, self.saga_id, label)
        return str(uuid.uuid5(uuid.NAMESPACE_URL, name))

    def _declared(self, key: str, operation: Operation[C, Any]) -> Operation[C, Any]:
        if operation not in self._definition.operations:
            names = [one.name for one in self._definition.operations]
            name = getattr(operation, "name", repr(operation))
            raise WorkflowError(
                f"{key}: {name} is not in the class's `operations`, "
                f"which has {', '.join(names) or 'none'}"
            )
        return operation

    def _command(
        self, kind: CallKind, key: str, operation: Operation[Any, Any], command: BaseModel
    ) -> Request:
        model: type[BaseModel] = operation.command
        if not isinstance(command, model):
            raise WorkflowError(
                f"{key}: {operation.name} takes a {model.__name__}, not {command!r:.80}"
            )
        data = to_data(command)

        def matches(stored: Call) -> bool:
            if stored.data == data or stored.given == start_fingerprint(command):
                return True
            with suppress(ValidationError):  # The model may have gained a field with a default.
                return same_data(model, to_data(read_again(stored.data or {})), data)
            return False

        def read_again(stored: Json) -> BaseModel:
            if kind is not CallKind.CHILD:
                return from_data(model, stored)
            child: Definition = self._definition.children[operation.participant].definition
            return read_message(child.starters[0], stored).event  # It may have an upgrade.

        call = Call(kind, operation.name, data, to=operation.participant, undo=operation.undo)
        call.amount_cents = 0 if kind is CallKind.CHILD else cents_in(command)
        if not self._execution.is_stored(key):
            check_size(f"the command of {key}", data)
            has_defaults = len(command.model_fields_set) < len(type(command).model_fields)
            call.given = start_fingerprint(command) if has_defaults else ""
        return Request(_checked(key), call, matches=matches)

    def _outcome(
        self,
        key: str,
        operation: Operation[Any, Any],
        unwrap: Callable[[Any], Any],
        answer: Json | None,
        is_refusal: bool,
    ) -> Any:
        data = answer or {}
        if is_refusal:
            failure = self._read(operation.failed.message_type, data)
            return StepRefused(key, str(data.get("reason") or ""), failure)
        return unwrap(self._read(operation.succeeded.message_type, data))

    def _message(
        self, kind: CallKind, key: str, wanted: object, timeout: Duration | None
    ) -> Request:
        takes_several = kind is CallKind.RECEIVE
        models = wanted if takes_several and isinstance(wanted, tuple) else (wanted,)
        if not (models and all(isinstance(model, type) for model in models)):
            takes = (
                "a class of message, or a tuple of them"
                if takes_several
                else "one class of message"
            )
            raise WorkflowError(f"{key}: {kind} takes {takes}, not {wanted!r:.80}")
        types = set()
        for model in models:
            if (name := getattr(model, "message_type", "")) not in self._definition.receives:
                raise WorkflowError(f"{key}: {model.__name__} is not in the class's `receives`")
            types.add(name)
        call = Call(kind, OR.join(sorted(types)))
        return Request(
            _checked(key),
            call,
            lambda answer, _: None if answer is None else self._read(*call.message_in(answer)),
            _seconds(key, timeout, may_be_zero=True),
        )

    def _read(self, message_type: str, data: Json) -> BaseModel:
        handler = self._definition.handler_for(message_type)
        assert handler, "each declared operation and message has its handlers"
        return (
            read_message(handler, data).event
            if handler.upgrades
            else from_data(handler.model, data)
        )


def _whole(result: T) -> T:
    return result


def check_size(what: str, data: Json) -> None:
    if (size := len(to_json(data))) > DATA_BYTES_MAX:
        raise WorkflowError(f"{what} is {size:,} bytes; the limit is {DATA_BYTES_MAX:,}")


def _checked(key: str) -> str:
    if not (isinstance(key, str) and _KEY.fullmatch(key)) or key == SKIPPED_RECORD:
        raise WorkflowError(
            f"{key!r:.100} cannot be a key: use 1 to 64 of A-Z a-z 0-9 . _ -, "
            f"and not {SKIPPED_RECORD!r}"
        )
    return key


def _seconds(key: str, duration: Duration | None, *, may_be_zero: bool = False) -> float | None:
    if duration is None:
        return None
    if may_be_zero and isinstance(duration, timedelta):
        duration = max(duration, timedelta(0))  # A moment that has passed is due at once.
    try:
        seconds = parse_duration(duration)
    except ValueError as error:
        raise WorkflowError(f"{key}: {error}") from None
    if not (seconds or may_be_zero):
        raise WorkflowError(f"{key}: a step's timeout must be above zero")
    return seconds
