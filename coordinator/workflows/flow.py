"""`Flow`: all that a workflow's function can do to the world. See docs/workflows.md."""

import re
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal, Never, NoReturn, Protocol, overload

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from typing_extensions import TypeVar

from ...shared.errors import explain, suggest
from ...shared.values import Json, parse_duration
from ...shared.wire.data import from_data, same_data, start_fingerprint, to_data
from ...shared.wire.envelope import DATA_BYTES_MAX
from ...shared.wire.messages import Message, Operation, Question, operation_id, step_in_round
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
M2 = TypeVar("M2", bound=Message)
M3 = TypeVar("M3", bound=Message, default=Never)
T = TypeVar("T")
A = TypeVar("A")
T_co = TypeVar("T_co", covariant=True)

Duration = str | timedelta

_KEY = re.compile(r"[A-Za-z0-9._-]{1,64}")
# The key of the call that ends a round. No other call can have it.
_CONTINUE = "(next round)"


class Returns(Protocol[T_co]):
    """A workflow, by the type that its function returns."""

    def run(self, flow: "Flow") -> Coroutine[Any, Any, T_co]: ...


class Flow:
    """Each call has a key, which is unique in its round and under which its answer is stored."""

    def __init__(
        self,
        definition: "Definition",
        saga_id: str,
        version: int,
        read_round: Callable[[], int],
        execution: Execution,
    ) -> None:
        self.saga_id = saga_id
        # The version under which this round began.
        self.version = version
        self._read_round = read_round
        # By the id of each question that `receive` has returned: it, and the key of that call.
        self._unanswered: dict[int, tuple[BaseModel, str]] = {}
        self._definition = definition
        self._execution = execution

    @property
    def round(self) -> int:
        """From 1. Each `continue_as_new` begins the next."""
        return self._read_round()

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

    @overload
    def all(
        self,
        calls: Iterable[Awaitable[T]],
        *,
        limit: int | None = None,
        return_exceptions: Literal[False] = False,
    ) -> Coroutine[Any, Any, list[T]]: ...

    @overload
    def all(
        self, calls: Iterable[Awaitable[T]], *, limit: int | None = None, return_exceptions: bool
    ) -> Coroutine[Any, Any, list[T | StepRefused]]: ...

    def all(
        self,
        calls: Iterable[Awaitable[Any]],
        *,
        limit: int | None = None,
        return_exceptions: bool = False,
    ) -> Coroutine[Any, Any, list[Any]]:
        """Run steps, children or your own coroutines side by side, and list their results.

        At most `limit` run at once. If one fails, the others finish before the first failure is
        raised, and an `Abort` or a bug goes before a refusal. With `return_exceptions`, a
        `StepRefused` is listed in place of its branch's result.
        """
        return self._execution.fork(list(calls), limit, lists_refusals=return_exceptions)

    # A tuple's members are spelled out, or a type checker would only know their common base.
    @overload
    def receive(
        self,
        key: str,
        message: tuple[type[M], type[M2]] | tuple[type[M], type[M2], type[M3]],
        *,
        timeout: None = None,
        until: None = None,
    ) -> Coroutine[Any, Any, M | M2 | M3]: ...

    @overload
    def receive(
        self,
        key: str,
        message: type[M] | tuple[type[M], ...],
        *,
        timeout: None = None,
        until: None = None,
    ) -> Coroutine[Any, Any, M]: ...

    @overload
    def receive(
        self,
        key: str,
        message: tuple[type[M], type[M2]] | tuple[type[M], type[M2], type[M3]],
        *,
        timeout: Duration | None = None,
        until: datetime | None = None,
    ) -> Coroutine[Any, Any, M | M2 | M3 | None]: ...

    @overload
    def receive(
        self,
        key: str,
        message: type[M] | tuple[type[M], ...],
        *,
        timeout: Duration | None = None,
        until: datetime | None = None,
    ) -> Coroutine[Any, Any, M | None]: ...

    def receive(
        self,
        key: str,
        message: type[Message] | tuple[type[Message], ...],
        *,
        timeout: Duration | None = None,
        until: datetime | None = None,
    ) -> Coroutine[Any, Any, Any]:
        """Take the oldest such message, also one that came earlier. None if time runs out first.

        With a tuple of classes, it takes the oldest message of any of them.
        """
        return self._execution.request(
            lambda: _timed(self._message(CallKind.RECEIVE, key, message), timeout, until)
        )

    def latest(self, key: str, message: type[M]) -> Coroutine[Any, Any, M | None]:
        """The latest such message so far, or None. It neither waits for one nor takes it."""
        return self._execution.request(lambda: self._message(CallKind.LATEST, key, message))

    def reply(self, question: Question[A], answer: A) -> None:
        """Answer a question that `receive` has returned in this round."""

        def make() -> tuple[str, Json]:
            _, key = self._unanswered.pop(id(question), (None, None))
            if key is None:
                raise WorkflowError(
                    f"{question!r:.80} is no open question: flow.reply takes a Question that "
                    "flow.receive has returned, once"
                )
            try:
                data = to_data(
                    question.answer_model().model_validate({"value": answer}, strict=True)
                )
            except ValidationError as error:
                raise WorkflowError(
                    f"{key}: the answer to {type(question).__name__} is of another type than that "
                    f"question declares: {explain(error)}"
                ) from None
            check_size(f"the answer to {key}", data)
            return key, data

        self._execution.reply(make)

    def sleep(
        self, key: str, duration: Duration | None = None, *, until: datetime | None = None
    ) -> Coroutine[Any, Any, None]:
        """A timer that survives restarts. Give it a duration, or an aware `datetime`."""

        def make() -> Request:
            if duration is None and until is None:
                raise WorkflowError(f"{key}: a sleep needs a duration, or `until`")
            return _timed(Request(_checked(key), Call(CallKind.SLEEP)), duration, until)

        return self._execution.request(make)

    def commit(self, key: str) -> Coroutine[Any, Any, None]:
        """Keep all that has succeeded so far. A later cancel undoes only what comes after this."""
        return self._execution.request(lambda: Request(_checked(key), Call(CallKind.COMMIT)))

    def continue_as_new(
        self, request: Message, *, release: Sequence[Key] = ()
    ) -> Coroutine[Any, Any, NoReturn]:
        """Commit, and run the function afresh with this request, under the newest version.

        The saga keeps its id, its unread messages, and the business keys not in `release`.
        """

        def make() -> Request:
            model = self._definition.starters[0].model
            if not isinstance(request, model):
                raise WorkflowError(
                    f"continue_as_new takes a {model.__name__}, not {request!r:.80}"
                )
            if not (isinstance(release, Sequence) and all(isinstance(k, Key) for k in release)):
                raise WorkflowError(f"`release` takes a list of Key, not {release!r:.80}")
            data = to_data(request)
            check_size("the request of the next round", data)
            return Request(_CONTINUE, Call(CallKind.CONTINUE, data=data), release=[*release])

        return self._execution.request(make)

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
        """Claim a business key. `StepRefused` if another saga has it."""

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
        """A UUID that is the same for this saga, round and label in every run."""
        name = operation_id(self._definition.type, self.saga_id, step_in_round(label, self.round))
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

    def _message(self, kind: CallKind, key: str, wanted: object) -> Request:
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

        def read(answer: Json | None, is_refusal: bool) -> BaseModel | None:
            message = None if answer is None else self._read(*call.message_in(answer))
            if takes_several and isinstance(message, Question):
                self._unanswered[id(message)] = message, key
            return message

        return Request(_checked(key), call, read)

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


def _timed(wait: Request, duration: Duration | None, until: datetime | None) -> Request:
    if until is not None and duration is not None:
        raise WorkflowError(f"{wait.key}: give a duration or `until`, and not both")
    if until is not None and not (isinstance(until, datetime) and until.utcoffset() is not None):
        raise WorkflowError(
            f"{wait.key}: `until` must be a datetime with a time zone, such as "
            f"datetime(2031, 1, 1, tzinfo=UTC), and not {until!r:.80}"
        )
    wait.timeout_s, wait.until = _seconds(wait.key, duration, may_be_zero=True), until
    return wait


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
