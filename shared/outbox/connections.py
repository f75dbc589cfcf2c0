"""Runs SQL in a transaction that an application has opened, whichever library it uses.

No library is imported to recognise a connection, since all of them are optional.
"""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from typing import Any, Protocol

from ..errors import SagalabError


class Connection(Protocol):
    # "sqlite" or "postgresql", unless it is a database that sagalab cannot use.
    dialect: str

    def commits_each_statement(self) -> bool: ...

    def execute(self, sql: str, values: Sequence[object]) -> list[Any]:
        """The rows, as tuples. The SQL has the placeholders of the dialect's driver."""


def connection_of(tx: Any) -> Connection:
    classes = {f"{one.__module__.partition('.')[0]}.{one.__name__}" for one in type(tx).__mro__}
    if "sqlite3.Connection" in classes:
        return _Sqlite(tx)
    if "psycopg.Connection" in classes:
        return _Psycopg(tx)
    if classes & {"sqlalchemy.Session", "sqlalchemy.scoped_session"}:
        return _SqlAlchemy(tx.connection())
    if "sqlalchemy.Connection" in classes:
        return _SqlAlchemy(tx)
    if classes & {"django.BaseDatabaseWrapper", "django.ConnectionProxy"}:
        return _Django(tx)
    raise SagalabError(
        "give the transaction first: a psycopg or sqlite3 connection, a SQLAlchemy Session or "
        f"Connection, or Django's `connection`, not {type(tx).__name__}"
    )


class _Sqlite:
    dialect = "sqlite"

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def commits_each_statement(self) -> bool:
        db = self._db
        # The attribute `autocommit` came with Python 3.12.
        is_autocommit = db.isolation_level is None or getattr(db, "autocommit", None) is True
        return is_autocommit and not db.in_transaction

    def execute(self, sql: str, values: Sequence[object]) -> list[Any]:
        with closing(self._db.cursor()) as cursor:
            cursor.row_factory = None
            return cursor.execute(sql, values).fetchall()


class _Psycopg:
    dialect = "postgresql"

    def __init__(self, db: Any) -> None:
        self._db = db

    def commits_each_statement(self) -> bool:
        return bool(self._db.autocommit and self._db.info.transaction_status.name == "IDLE")

    def execute(self, sql: str, values: Sequence[object]) -> list[Any]:
        with self._db.cursor(row_factory=lambda cursor: tuple) as cursor:
            cursor.execute(sql, values)
            return cursor.fetchall() if cursor.description else []


class _SqlAlchemy:
    def __init__(self, connection: Any) -> None:
        self.dialect: str = connection.dialect.name
        self._connection = connection

    def commits_each_statement(self) -> bool:
        driver = self._connection.connection.dbapi_connection
        if isinstance(driver, sqlite3.Connection):
            self._begin()  # The application may send its own BEGIN from that event.
            return _Sqlite(driver).commits_each_statement()
        if hasattr(driver, "pgconn"):  # psycopg can have a transaction in autocommit mode.
            return _Psycopg(driver).commits_each_statement()
        return getattr(driver, "autocommit", False) is True

    def execute(self, sql: str, values: Sequence[object]) -> list[Any]:
        result = self._connection.exec_driver_sql(sql, tuple(values))
        return list(result) if result.returns_rows else []

    def _begin(self) -> None:
        if not self._connection.in_transaction():
            self._connection.begin()


class _Django:
    def __init__(self, connection: Any) -> None:
        self.dialect: str = connection.vendor
        self._connection = connection

    def commits_each_statement(self) -> bool:
        return bool(self._connection.get_autocommit() and not self._connection.in_atomic_block)

    def execute(self, sql: str, values: Sequence[object]) -> list[Any]:
        with self._connection.cursor() as cursor:
            cursor.execute(sql.replace("?", "%s"), values)  # Django has %s for SQLite too.
            return cursor.fetchall() if cursor.description else []
