"""Errors that the user can fix, each worded as one line."""

from collections.abc import Callable, Iterable
from difflib import get_close_matches
from typing import Any, TypeVar

from pydantic import ValidationError

T = TypeVar("T")


class SagalabError(Exception):
    """Bad input or set-up. The message names the cause; the command line exits with 2."""


class DefinitionError(SagalabError):
    """A mistake in a saga, message or participant, raised when its module is imported."""


class OutcomeUnknown(SagalabError):
    """It is not known whether a message took effect, or how a saga ended. This is not a refusal.

    `id` is the saga's id, even if the client generated it. It is safe to repeat a start with it.
    """

    def __init__(self, problem: str, id: str = "", advice: str = "") -> None:
        super().__init__(f"{problem}. {advice}" if advice else problem)
        self.problem = problem
        self.id = id


class OutcomeRejected(SagalabError):
    """A webhook's outcome that can never be recorded, so it is of no use to send it again."""


class Unavailable(SagalabError):
    """Something is down or busy, so the same request may succeed later."""


class StreamFull(SagalabError):
    """The broker had no room for a message, so it was not stored."""


def parsed(
    what: str, parse: Callable[[Any], T], value: object, kind: type[SagalabError] = SagalabError
) -> T:
    """A parser's `ValueError` becomes an error that names `what` was given, unless that is ""."""
    try:
        return parse(value)
    except ValueError as error:
        raise kind(f"{what}: {error}" if what else str(error)) from None


def suggest(word: str, choices: Iterable[str]) -> str:
    """Suggest a known name, in words that complete a sentence about an unknown one."""
    known = sorted(choices)
    if close := get_close_matches(word.lower(), known, n=1):
        return f"did you mean {close[0]!r}?"
    return f"choose from {', '.join(known)}" if known else "there are none"


def explain(error: ValidationError) -> str:
    """Each of pydantic's errors as `key: cause`. Items of a list count from 1."""
    problems = []
    for detail in error.errors():
        key = "".join(f"[{p + 1}]" if isinstance(p, int) else f".{p}" for p in detail["loc"])
        cause = detail["msg"].removeprefix("Value error, ")
        if detail["type"] == "extra_forbidden":
            cause = "unknown key"
        problems.append(f"{key.lstrip('.')}: {cause}" if key else cause)
    return "; ".join(problems)


def describe(error: BaseException) -> str:
    """Any exception in one line."""
    if isinstance(error, ValidationError):
        return f"not a valid {error.title}: {explain(error)}"
    if isinstance(error, SagalabError):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")
