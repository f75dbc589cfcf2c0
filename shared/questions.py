"""Questions that one process asks another, or a store, and the types of their answers.

An answer is plain JSON, typed as a TypedDict. It is validated wherever it comes from the wire or is
merged, so a key that its type requires is always there.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Annotated, Any, Generic, TypeVar

from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from .errors import SagalabError, explain
from .values import Json

A = TypeVar("A")
A_co = TypeVar("A_co", covariant=True)

# For a key that `validated` sets to None if nobody could tell its value.
Knowable = Annotated[A | None, Field(default=None)]

_adapter_for = cache(TypeAdapter)


def validated(kind: type[A], answer: object) -> A:
    """Keys that the type does not name are kept."""
    try:
        found: A = _adapter_for(kind).validate_python(answer, extra="allow")  # type: ignore[arg-type]
    except ValidationError as error:
        raise SagalabError(f"an answer is not a valid {kind.__name__}: {explain(error)}") from None
    return found


@dataclass(frozen=True)
class Question(Generic[A_co]):
    name: str
    answer_type: type[A_co]
    arguments: Json = field(default_factory=dict)

    def given(self, **arguments: object) -> "Question[A_co]":
        return replace(self, arguments=self.arguments | arguments)


class Catalogue(dict[str, Callable[..., Any]]):
    """The functions that answer questions. Each declares its question by its signature."""

    def add(self, function: Callable[..., Any]) -> Callable[..., Question[Any]]:
        """Returns what makes the question from the function's keyword arguments."""
        self[function.__name__] = function
        return lambda **arguments: self.question(function.__name__, arguments)

    def question(self, name: str, arguments: Json) -> Question[Any]:
        if name not in self:
            raise SagalabError(f"there is no question {name!r}")
        return Question(name, self[name].__annotations__["return"], arguments)


class SenderStatus(TypedDict):
    # The messages that will leave by themselves.
    unsent: int
    # Those that a fault holds until an event or a release.
    held: int
    set_aside: int
    problem: str | None


class ProcessStatus(SenderStatus):
    """Of a participant's process, or of the lab's proxy for it, which has no store."""

    under_way: int
    # How many of those are in a call to a provider at this moment.
    calling: int
    last_reply: float | None
    store: str | None


PROCESS_STATUS = Question("status", ProcessStatus)
