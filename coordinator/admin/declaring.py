"""Declares what a holder answers besides the queries, in the same way as those."""

from collections.abc import Awaitable, Callable
from typing import Concatenate, ParamSpec, TypeVar

from ...shared.questions import Catalogue, Question
from ..cluster.holder import Holder
from ..storage.queries.merging import MERGES, Merge

P = ParamSpec("P")
A = TypeVar("A")

# Commands change something, and reports do not.
COMMANDS, REPORTS = Catalogue(), Catalogue()


def one_of(
    catalogue: Catalogue, merge: Merge | None
) -> Callable[[Callable[Concatenate[Holder, P], Awaitable[A]]], Callable[P, Question[A]]]:
    def declare(function: Callable[..., Awaitable[A]]) -> Callable[..., Question[A]]:
        MERGES[function.__name__] = merge
        return catalogue.add(function)

    return declare
