"""Makes the store's connection Django's default one, on this thread and for one function."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from django.db import DEFAULT_DB_ALIAS, Error, connections, transaction

from ...shared.errors import SagalabError
from .loan import AfterCommit, Loan


class _DjangoLoan(Loan):
    def finish(self) -> Sequence[AfterCommit]:
        wrapper = connections[DEFAULT_DB_ALIAS]
        wrapper.validate_no_broken_transaction()
        return [hook for _, hook, _ in wrapper.run_on_commit]


class DjangoLender:
    def __init__(self, db: Any) -> None:
        own = connections[DEFAULT_DB_ALIAS]
        vendor = "sqlite" if isinstance(db, sqlite3.Connection) else "postgresql"
        if own.vendor != vendor:
            raise SagalabError(
                f"Django's default database is {own.vendor}, and the participant's is {vendor}: "
                "they must be one. For PostgreSQL, declare `postgres=[]` and set database_url"
            )
        self._db = db
        self._wrapper = wrapper = own.copy()
        wrapper.settings_dict["OPTIONS"].pop("pool", None)
        wrapper.settings_dict["DISABLE_SERVER_SIDE_CURSORS"] = True
        # With autocommit off, Django takes the transaction to be its caller's, and never ends it.
        wrapper.connection, wrapper.autocommit = db, False
        wrapper.close = lambda: None
        if vendor == "sqlite":
            from django.db.backends.sqlite3._functions import register

            register(db)  # The SQL functions that Django's queries use, such as its date parts.
        else:
            _use_djangos_cursors(wrapper)

    @contextmanager
    def lend(self) -> Iterator[Loan]:
        own, wrapper = connections[DEFAULT_DB_ALIAS], self._wrapper
        connections[DEFAULT_DB_ALIAS] = wrapper
        try:
            if wrapper.vendor == "postgresql":
                wrapper.ensure_timezone()  # A rollback undoes it, so it is checked each time.
            with transaction.atomic(savepoint=False):
                yield _DjangoLoan(self._db)
        except Error as error:
            if error.__cause__ is None or isinstance(error.__cause__, Error):
                raise
            # The store tells a deadlock or an outage by the driver's own error.
            raise error.__cause__ from None
        finally:
            wrapper.run_on_commit = []
            connections[DEFAULT_DB_ALIAS] = own


def _use_djangos_cursors(wrapper: Any) -> None:
    """Django converts some types its own way. That is set on its cursors alone."""
    from psycopg.adapt import PyFormat
    from psycopg.pq import Format
    from psycopg.types.range import Range

    parameters = wrapper.get_connection_params()
    adapters = parameters["context"]

    def create_cursor(name: str | None = None) -> Any:
        cursor = parameters["cursor_factory"](wrapper.connection)
        for kind in ("jsonb", "inet", "cidr", "timestamptz"):
            cursor.adapters.register_loader(
                kind, adapters.get_loader(adapters.types[kind].oid, Format.TEXT)
            )
        cursor.adapters.register_dumper(Range, adapters.get_dumper(Range, PyFormat.TEXT))
        return cursor

    wrapper.create_cursor = create_cursor
