"""Declares a query: a function of a store's connection and keywords, with a type for its answer."""

import sqlite3
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from ....shared.questions import Catalogue, Question
from .merging import MERGES, Merge

P = ParamSpec("P")
A = TypeVar("A")

QUERIES = Catalogue()


def query(
    merge: Merge | None,
) -> Callable[[Callable[Concatenate[sqlite3.Connection, P], A]], Callable[P, Question[A]]]:
    """The function's name then makes the question, as in `read(db, sagas(status="open"))`."""

    def declare(function: Callable[..., A]) -> Callable[..., Question[A]]:
        MERGES[function.__name__] = merge
        return QUERIES.add(function)

    return declare


def read(db: sqlite3.Connection, question: Question[A]) -> A:
    answer: A = QUERIES[question.name](db, **question.arguments)
    return answer
