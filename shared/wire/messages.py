"""Contracts: the messages and operations that sagas and participants agree on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar, overload

from pydantic import BaseModel, ConfigDict, Field, create_model

from ..errors import DefinitionError, parsed
from ..values import check_name

TYPE_PATTERN = r"^[A-Za-z][A-Za-z0-9._-]{0,99}$"
INQUIRE = "inquire"
FORGET = "sagalab.forget"
OPERATION_REJECTED = "operation.rejected"
# The last part of the operation id with which a client asks a service to start a saga.
START = "@start"

A = TypeVar("A")
M = TypeVar("M", bound=BaseModel)
C = TypeVar("C", bound=BaseModel)
R = TypeVar("R", bound=BaseModel)


def check_type(name: str) -> str:
    if not re.fullmatch(TYPE_PATTERN, name):
        raise DefinitionError(
            f"{name!r} is not a message type: start with a letter, "
            "then use up to 99 letters, digits and . _ -"
        )
    return name


class Message(BaseModel):
    """What a client sends to a saga: `class Ordered(Message, type="order.placed")`.

    The type defaults to the class's name.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)
    message_type: ClassVar[str]

    def __init_subclass__(cls, *, type: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        # pydantic makes `Boxed[int]` as a subclass of the generic `Boxed`, whose type it keeps.
        if type or "[" not in cls.__name__:
            cls.message_type = check_type(type or cls.__name__)


class Question(Message, Generic[A]):
    """A message with an answer: `class Reprice(Question[Quote], type="reprice")`.

    A workflow answers it with `flow.reply`, and `client.ask` returns that answer.
    """

    @classmethod
    def answer_model(cls) -> type[BaseModel]:
        """Has the one field `value`, of the answer's type."""
        return _answer_model(cls)


@cache
def _answer_model(question: type[Question[Any]]) -> type[BaseModel]:
    for ancestor in question.__mro__:
        generic = getattr(ancestor, "__pydantic_generic_metadata__", {})
        if generic.get("origin") is Question:
            (answer,) = generic["args"]
            return create_model(f"{question.__name__}Answer", value=(answer, ...))
    raise DefinitionError(f"{question.__name__} must say what answers it, as in Question[Quote]")


class Event(Message):
    """A domain event. It reaches every saga type that handles it, on the live path."""


class SourcedEvent(Event):
    """A domain event of an event-sourced service. It reaches sagas in order, through the log."""


class Nothing(BaseModel):
    """The data of a message that says all with its type."""


class Failure(BaseModel):
    """Why a participant refused."""

    reason: str = ""


@dataclass(frozen=True)
class Refused:
    """A definite no: nothing has happened, and nothing will."""

    reason: str


class Inquiry(BaseModel):
    """Asks for the outcome of the envelope's operation."""

    command: str


class AbandonInquiry(Inquiry):
    """Asks for the outcome, and says that the action is no longer wanted if it has none yet."""

    abandon: Literal[True] = True


class UndoInquiry(Inquiry):
    """Asks whether a compensation has run, and fences it if it has not."""

    action: str = Field(description="The operation id of the action that it would undo.")


class Forget(BaseModel):
    """The data of `sagalab.forget`: actions whose sagas are pruned, and will ask nothing more."""

    operations: list[str]


class ResultWithheld(BaseModel):
    """The data of `pending` when the action has succeeded, but its result cannot be sent."""

    succeeded: Literal[True] = True
    reason: str


class ActionUndone(ResultWithheld):
    """The data of `pending` when the action had succeeded, and has since been undone."""

    undone: Literal[True] = True


class StillTrying(BaseModel):
    """The data of `pending` when the last attempt at a call has left its outcome unknown."""

    error: str


class NothingToUndo(BaseModel):
    """The data of `confirmed` when the participant knows of no action that has succeeded."""

    nothing_to_undo: Literal[True] = True


@dataclass(frozen=True)
class Reply(Generic[M]):
    """One kind of answer to an operation."""

    message_type: str
    model: type[M]


class Operation(Generic[C, R]):
    """Something a participant does on command, and how it is undone.

    `Operation("payment", "charge", Charge, undo="refund")` declares the commands `charge` and
    `refund`, the outcomes `payment.succeeded`, `.failed` and `.pending`, and `refund.confirmed`,
    `.failed` and `.fenced`. `outcomes` replaces the prefix `payment`. A `result` or `failure` that
    is an `Event` is the outcome under its own type. The examples serve `explore` and `conform`.
    """

    @overload
    def __init__(
        self: "Operation[C, Nothing]",
        participant: str,
        name: str,
        command: type[C],
        *,
        undo: str | None = None,
        outcomes: str | None = None,
        failure: type[BaseModel] = Failure,
        example: C | None = None,
        example_failures: Sequence[BaseModel] = (),
    ) -> None: ...

    @overload
    def __init__(
        self,
        participant: str,
        name: str,
        command: type[C],
        *,
        result: type[R],
        undo: str | None = None,
        outcomes: str | None = None,
        failure: type[BaseModel] = Failure,
        example: C | None = None,
        example_result: R | None = None,
        example_results: Sequence[R] = (),
        example_failures: Sequence[BaseModel] = (),
    ) -> None: ...

    def __init__(
        self,
        participant: str,
        name: str,
        command: type[C],
        *,
        result: type[Any] = Nothing,
        undo: str | None = None,
        outcomes: str | None = None,
        failure: type[BaseModel] = Failure,
        example: C | None = None,
        example_result: Any = None,
        example_results: Sequence[Any] = (),
        example_failures: Sequence[BaseModel] = (),
    ) -> None:
        what = f"participant of {name}"
        self.participant = parsed(what, check_name, participant, DefinitionError)
        if INQUIRE in (name, undo) or name == undo:
            raise DefinitionError(f"{name}: command, undo and {INQUIRE!r} must be three names")
        if any(f.is_required() for key, f in failure.model_fields.items() if key != "reason"):
            raise DefinitionError(f"{name}: a failure can require no field but `reason`")
        prefix = outcomes or participant
        self.name = check_type(name)
        self.undo = undo and check_type(undo)
        self.command = command
        self.example = example
        first = [] if example_result is None else [example_result]
        self.example_results: list[R] = [
            *first,
            *_check_examples(example_results, result, f"{name}: `example_results`"),
        ]
        self.example_result: R | None = next(iter(self.example_results), None)
        self.example_failures = _check_examples(
            example_failures, failure, f"{name}: `example_failures`"
        )
        self.succeeded: Reply[R] = _outcome(f"{prefix}.succeeded", result)
        self.failed = _outcome(f"{prefix}.failed", failure)
        self.pending = Reply(f"{prefix}.pending", Nothing)
        self.undone = Reply(f"{undo}.confirmed", Nothing)
        self.undo_failed = Reply(f"{undo}.failed", Failure)
        self.undo_fenced = Reply(f"{undo}.fenced", Nothing)
        # Any message can get this answer, whatever its operation, so it is not among `replies`.
        self.rejected = Reply(OPERATION_REJECTED, Failure)

    @property
    def commands(self) -> list[str]:
        return [self.name, self.undo] if self.undo else [self.name]

    @property
    def replies(self) -> list[Reply[Any]]:
        outcomes: list[Reply[Any]] = [self.succeeded, self.failed, self.pending]
        return [*outcomes, *self.undo_replies]

    @property
    def undo_replies(self) -> list[Reply[Any]]:
        return [self.undone, self.undo_failed, self.undo_fenced] if self.undo else []

    def recipient(self, action: str) -> str:
        """Who gets the messages about the action with this operation id."""
        return self.participant

    def example_result_data(self) -> dict[str, Any]:
        example = self.example_result
        return example.model_dump(mode="json", by_alias=True) if example else {}

    def __repr__(self) -> str:
        return f"<operation {self.name} of {self.participant}>"


def _check_examples(examples: Sequence[M], model: type[M], owner: str) -> list[M]:
    if not (isinstance(examples, Sequence) and all(isinstance(one, model) for one in examples)):
        raise DefinitionError(f"{owner} must be a list of {model.__name__}, not {examples!r}")
    return list(examples)


def _outcome(default_type: str, model: type[M]) -> Reply[M]:
    own_type = model.message_type if issubclass(model, Event) else None
    return Reply(own_type or check_type(default_type), model)


class OperationId(NamedTuple):
    """The parts of TYPE/ID/LABEL. A compensation's id has the parts of its action's."""

    saga_type: str
    saga_id: str
    # The call's key, then any round after the first, then any attempt after the first: "mail@r3~2".
    label: str

    @classmethod
    def parse(cls, text: str | None) -> "OperationId":
        """Every part is empty where the id was not made by a coordinator."""
        saga_type, saga_id, label, *_ = (*(text or "").split("/"), "", "")
        return cls(saga_type, saga_id, label) if label else cls("", "", "")

    @property
    def step(self) -> str:
        """What all attempts share, and no other step of the saga."""
        return self.label.partition("~")[0]

    @property
    def key(self) -> str:
        return self.step.partition("@r")[0]

    @property
    def round(self) -> int:
        number = self.step.partition("@r")[2]
        return int(number) if number.isdecimal() else 1

    @property
    def attempt(self) -> int:
        number = self.label.partition("~")[2]
        return int(number) if number.isdecimal() else 1


def step_in_round(key: str, round: int) -> str:
    """Participants remember operation ids for ever, so each round needs ids of its own."""
    return key if round == 1 else f"{key}@r{round}"


def label_of(step: str, attempt: int) -> str:
    return step if attempt == 1 else f"{step}~{attempt}"


def operation_id(saga_type: str, saga_id: str, step: str) -> str:
    """An operation's id, which is the same in every resend and replay. No part contains a slash."""
    return f"{saga_type}/{saga_id}/{step}"


def saga_address(saga_type: str, saga_id: str) -> str:
    """Stands in for a participant's name where a command goes to another saga."""
    return f"{saga_type}/{saga_id}"


def saga_addressed(recipient: str) -> tuple[str, str] | None:
    """The saga's type and id, or None if the recipient is a participant."""
    saga_type, _, saga_id = recipient.partition("/")
    return (saga_type, saga_id) if saga_id else None


def asks_for_start(operation: str | None) -> bool:
    return operation is not None and operation.endswith(f"/{START}")


def undo_id(action_id: str) -> str:
    return f"{action_id}/undo"


def action_id(operation: str) -> str:
    """The id of the action that an operation is, or that it undoes."""
    return operation.removesuffix("/undo") if is_undo_id(operation) else operation


def is_undo_id(operation: str) -> bool:
    """A step may be named "undo" too, and its id then has only the usual three parts."""
    return operation.endswith("/undo") and operation.count("/") != 2


def action_of_undo_inquiry(kind: str, operation: str | None, data: dict[str, Any]) -> str | None:
    """The action's id, if this message is an inquiry about that action's compensation."""
    action = data.get("action") if kind == INQUIRE else None
    return action if action and isinstance(action, str) and operation == undo_id(action) else None


def step_of(operation: str) -> str:
    """The key of the step, whichever of its attempts or compensations the operation is."""
    return OperationId.parse(operation).step
