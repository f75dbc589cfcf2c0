"""A process's one connection to PostgreSQL. It has its own thread, and reconnects when lost."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import DeadlockDetected

from ....shared.blocking import Worker
from ....shared.errors import SagalabError
from ....shared.host import monotonic, this_host
from ....shared.jetstream.rpc import NoAnswer
from ....shared.settings import Settings
from ...api.participant import Participant
from ...protocol.records import Transaction
from ..base import ParticipantStore, Reader, StoreUnavailable, TransactionRefused
from .pooler import check_session, refuse_shared_sessions
from .schema import Connection, check_is_migrated, migrate, schema_of
from .transaction import PostgresTransaction

T = TypeVar("T")

# Handlers that lock the same rows in different orders deadlock; batches then take turns.
ALONE_AFTER_DEADLOCK_S = 600.0
# A silent network must end in an error too. Keepalives notice it on an idle connection, and
# `tcp_user_timeout` (in ms) while sent data is unacknowledged. The URL can override these.
_DEFAULTS = {
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 15_000,
}
# A reply must not leave before its commit is on disk. A reload of the server's configuration can
# change the setting at any time, so each transaction looks at it.
_PREPARE_TRANSACTION = """
    SELECT pg_backend_pid(), CASE current_setting('synchronous_commit')
        WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END
"""


class PostgresStore:
    def __init__(self, participant: Participant, settings: Settings) -> None:
        self.identity = ""
        # A call with a limit may have to be handed to another process before it can begin.
        longest_s = 0.2 if participant.limits else 1.0
        self.adopt_every_s: float | None = min(longest_s, settings.lease / 6)
        self._participant = participant
        self._settings = settings
        self._ours = schema_of(participant, settings)
        self._thread = Worker("postgres")
        self._db: Connection | None = None
        self._owner = self._backend = 0
        self._alone_until = 0.0

    async def open(self) -> None:
        def prepare() -> str:
            db, create = self._session(), self._settings.create_schema
            with self._durable_transaction(db):
                return migrate(db, self._ours, self._participant, create=create)

        try:
            self.identity = await self._thread.run(prepare)
        except psycopg.Error as error:
            raise SagalabError(f"cannot open PostgreSQL: {one_line(error)}") from None

    async def close(self) -> None:
        if self._db:
            with suppress(psycopg.Error):  # A statement may be waiting for a lock.
                await asyncio.to_thread(self._db.cancel_safe, timeout=1)
        await self._thread.run(self._end_session)
        self._thread.close()

    async def enforce_foreign_keys(self) -> None:
        """PostgreSQL always does."""

    async def scrub(self) -> bool:
        """The server's files are its own, and its autovacuum frees the rows."""
        return True

    async def transaction(self, work: Callable[[Transaction], T]) -> T:
        return await self._thread.run(lambda: self._atomically(work))

    def _atomically(self, work: Callable[[Transaction], T]) -> T:
        is_committing = False
        try:
            db, alone = self._session(), monotonic() < self._alone_until
            with self._durable_transaction(db):
                limited = list(self._participant.limits)
                result = work(
                    PostgresTransaction(db, self._ours, self._owner, limited, alone=alone)
                )
                is_committing = True
            return result
        except DeadlockDetected:
            self._alone_until = monotonic() + ALONE_AFTER_DEADLOCK_S
            raise StoreUnavailable("handlers deadlocked; batches now take turns") from None
        except psycopg.Error as error:
            # A deferred constraint's trigger can raise an error of any class.
            if is_committing and not (db.closed or isinstance(error, psycopg.OperationalError)):
                problem = f"PostgreSQL refuses the commit: {one_line(error)}"
                raise TransactionRefused(problem) from None
            # It may have committed. The next session is a new owner, and adopts what this one left.
            self._end_session()
            raise StoreUnavailable(f"cannot write to PostgreSQL: {one_line(error)}") from None

    @contextmanager
    def _durable_transaction(self, db: Connection) -> Iterator[None]:
        with db.transaction():
            ((backend, _),) = db.execute(_PREPARE_TRANSACTION, prepare=False)
            check_session(backend, self._backend)
            yield

    def _session(self) -> Connection:
        if self._db is None:
            settings = self._settings
            self._db, self._owner = connect(settings), this_host().dice().getrandbits(63)
            self._backend = refuse_shared_sessions(self._db, lambda: connect(settings))
            # Override the database's default, since a decision must see the latest commit.
            self._db.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
            # The server ends the session of a process that is frozen or cut off.
            self._db.execute(
                "SELECT pg_advisory_lock(%s), set_config('idle_session_timeout', %s, false),"
                " set_config('idle_in_transaction_session_timeout', %s, false)",
                [self._owner, _ms(settings.lease), _ms(settings.dispatch_timeout)],
            )
        return self._db

    def _end_session(self) -> None:
        if self._db:
            self._db.close()
        self._db = None


@asynccontextmanager
async def open_store(
    participant: Participant, settings: Settings
) -> AsyncIterator[ParticipantStore]:
    store = PostgresStore(participant, settings)
    try:
        await store.open()
        yield store
    finally:
        await store.close()


@contextmanager
def open_reader(participant: Participant, settings: Settings) -> Iterator[Reader]:
    try:
        with closing(connect(settings)) as db:
            db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            check_is_migrated(db, ours := schema_of(participant, settings))
            yield PostgresTransaction(db, ours)
    except psycopg.Error as error:
        raise NoAnswer(f"cannot read PostgreSQL: {one_line(error)}") from None


def connect(settings: Settings) -> Connection:
    assert settings.database_url, "without it the store is SQLite"
    try:
        given = conninfo_to_dict(settings.database_url.get_secret_value())
    except psycopg.ProgrammingError:
        # psycopg's message would repeat the URL, including the password.
        raise SagalabError("database_url must look like postgresql://USER@HOST/DATABASE") from None
    options: dict[str, Any] = {**_DEFAULTS, **given, "client_encoding": "utf8"}
    return psycopg.connect(**options, autocommit=True, fallback_application_name="sagalab")


def _ms(seconds: float) -> str:
    return str(min(round(1000 * seconds), 2**31 - 1))


def one_line(error: psycopg.Error) -> str:
    return str(error).partition("\n")[0]
