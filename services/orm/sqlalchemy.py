"""Gives a function a SQLAlchemy session on the store's connection."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import StaticPool, create_engine, event
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from ...shared.errors import SagalabError
from .loan import AfterCommit, Loan

_NO_COMMIT = "a handler must not commit: its writes are committed with its outcome. Use flush()"


class _SessionLoan(Loan):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._is_finishing = False
        event.listen(session, "before_commit", self._refuse_stray_commit)

    def finish(self) -> Sequence[AfterCommit]:
        self._is_finishing = True
        self.tx.commit()  # This only releases the session's savepoint.
        return ()

    def _refuse_stray_commit(self, session: Session) -> None:
        if not (self._is_finishing or session.in_nested_transaction()):
            raise SagalabError(_NO_COMMIT)


class SqlAlchemyLender:
    def __init__(self, db: Any) -> None:
        is_sqlite = isinstance(db, sqlite3.Connection)
        url = "sqlite://" if is_sqlite else "postgresql+psycopg://"
        self._engine = create_engine(url, creator=lambda: db, poolclass=StaticPool)
        # The transaction and the connection are the store's, so SQLAlchemy may end neither.
        dialect: Any = self._engine.dialect
        dialect.do_rollback = dialect.do_close = dialect.do_terminate = lambda connection: None
        dialect.do_commit = _refuse_commit
        if is_sqlite:
            # A trigger can roll everything back. The store must see its error, not a later one.
            roll_back_to = dialect.do_rollback_to_savepoint
            dialect.do_rollback_to_savepoint = lambda *to: db.in_transaction and roll_back_to(*to)

    @contextmanager
    def lend(self) -> Iterator[Loan]:
        try:
            with self._engine.connect() as connection:
                connection.begin()
                with Session(connection, join_transaction_mode="create_savepoint") as session:
                    yield _SessionLoan(session)
        except DBAPIError as error:
            # The store tells a deadlock or an outage by the driver's own error.
            raise (error.orig or error) from None


def _refuse_commit(connection: object) -> None:
    raise SagalabError(_NO_COMMIT)
