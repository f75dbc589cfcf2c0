"""Lends the store's open transaction to an ORM, so that its writes commit with the outcome."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from typing import Any

from ...shared.errors import SagalabError
from ..api.participant import Participant
from .loan import Loan

# An ORM prepares a connection once. Each thread works on one connection at a time.
_prepared = threading.local()


def lend(participant: Participant, db: Any) -> AbstractContextManager[Loan]:
    """`db` is a connection that is in a transaction."""
    if participant.orm is None:
        return nullcontext(Loan(db))
    if getattr(_prepared, "db", None) is not db:
        _prepared.lend, _prepared.db = _lender(participant, db), db
    lending: AbstractContextManager[Loan] = _prepared.lend()
    return lending


def _lender(participant: Participant, db: Any) -> Callable[[], AbstractContextManager[Loan]]:
    if not find_spec(orm := str(participant.orm)):
        raise SagalabError(f"{participant.name} uses {orm}: install sagalab with its `{orm}` extra")
    if participant.orm == "django":
        from .django import DjangoLender

        return DjangoLender(db).lend
    from .sqlalchemy import SqlAlchemyLender

    return SqlAlchemyLender(db).lend
