"""The table in which an application leaves messages for sagas, in its own transactions.

It is in a participant's store. Unlike a row of that participant's own outbox, a row stays until
its saga has accepted it. One that the saga has not accepted gets a verdict, and stays until it is
dismissed, or is older than the retention.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from typing_extensions import TypedDict

from ..errors import SagalabError
from ..host import wall_time
from ..wire.envelope import Envelope
from .connections import connection_of

T = TypeVar("T")

_COLUMNS = """
    saga_type TEXT NOT NULL,
    recipient TEXT NOT NULL,
    message_type TEXT NOT NULL,
    is_start BOOLEAN NOT NULL,
    through TEXT,
    body TEXT NOT NULL,
    time_us BIGINT NOT NULL,
    verdict TEXT,
    note TEXT NOT NULL DEFAULT ''
"""
# `ApplicationTable.create` may have run before the participant first starts.
_SCRIPT = """
    CREATE TABLE IF NOT EXISTS {table} (id {id}, {columns});
    CREATE INDEX IF NOT EXISTS sagalab_outbox_waiting ON {table} (saga_type, recipient, id)
        WHERE verdict IS NULL;
    CREATE INDEX IF NOT EXISTS sagalab_outbox_by_saga ON {table} (recipient)
"""
SQLITE_MIGRATIONS = (
    _SCRIPT.format(
        table="sagalab_outbox", id="INTEGER PRIMARY KEY AUTOINCREMENT", columns=_COLUMNS
    ),
)
POSTGRES_MIGRATIONS = (
    _SCRIPT.format(table="{ours}.sagalab_outbox", id="BIGSERIAL PRIMARY KEY", columns=_COLUMNS),
)
_UNDEFINED_TABLE = "42P01"


class OutboxEntry(TypedDict):
    """A message that still waits, or that its saga has not accepted."""

    number: int
    saga_type: str
    # The saga's id, or that of a business key.
    id: str
    message: str
    data: dict[str, Any]
    # When it was written, in seconds since 1970.
    time: float
    # None while it waits.
    verdict: str | None
    note: str


class OutboxReport(TypedDict):
    waiting: int
    oldest_waiting: OutboxEntry | None
    rejected: int
    latest_rejected: list[OutboxEntry]


class Row(NamedTuple):
    number: int
    saga_type: str
    recipient: str
    is_start: bool
    # The participant through which a start goes.
    through: str | None
    body: str


class ApplicationTable:
    def __init__(self, tx: Any, namespace: str, participant: str) -> None:
        self.connection = connection_of(tx)
        if self.connection.dialect not in ("sqlite", "postgresql"):
            raise SagalabError(
                f"an outbox is in PostgreSQL or SQLite, not in {self.connection.dialect}"
            )
        self._is_postgres = self.connection.dialect == "postgresql"
        self._participant = participant
        self._schema = f'"{namespace}_{participant}"'
        self._table = f"{self._schema}.sagalab_outbox" if self._is_postgres else "sagalab_outbox"

    def create(self) -> None:
        if self._is_postgres:
            self._execute(f"CREATE SCHEMA IF NOT EXISTS {self._schema}")
        for script in POSTGRES_MIGRATIONS if self._is_postgres else SQLITE_MIGRATIONS:
            for statement in script.format(ours=self._schema).split(";"):
                self._execute(statement)

    def add(self, saga_type: str, message: Envelope, is_start: bool, through: str | None) -> None:
        self._execute(
            f"INSERT INTO {self._table}"
            " (saga_type, recipient, message_type, is_start, through, body, time_us)"
            " VALUES (?, ?, ?, ?, ?, ?, ?)",
            *(saga_type, message.subject, message.type, is_start, through),
            *(message.encode().decode(), int(1e6 * wall_time())),
        )

    def take_turn(self) -> bool:
        """Whether this session is the one that relays. It then is until it ends."""
        if not self._is_postgres:
            return True  # Only one process has the store.
        query = "SELECT pg_try_advisory_lock(hashtextextended(?, 0))"
        return bool(self._execute(query, self._table)[0][0])

    def waiting_types(self) -> list[str]:
        """It steps through the index, since DISTINCT would read every row."""
        query = f"SELECT min(saga_type) FROM {self._table} WHERE verdict IS NULL AND saga_type > ?"
        found = [""]
        while following := self._execute(query, found[-1])[0][0]:
            found.append(following)
        return found[1:]

    def next_rows(
        self, saga_type: str, after: str, in_hand: Collection[int], limit: int
    ) -> list[Row]:
        """The oldest row of each of the next recipients, unless it is in hand.

        It steps from one recipient to the next, so the rows that wait behind those cost nothing.
        """
        waiting = f"FROM {self._table} WHERE verdict IS NULL AND saga_type = ?"
        rows = self._execute(
            f"""
            WITH RECURSIVE steps (name) AS (
                SELECT min(recipient) {waiting} AND recipient > ?
                UNION ALL SELECT (SELECT min(recipient) {waiting} AND recipient > name)
                FROM steps WHERE name IS NOT NULL
            ), oldest (number) AS (
                SELECT (SELECT id {waiting} AND recipient = name ORDER BY id LIMIT 1) FROM steps
            )
            SELECT id, saga_type, recipient, is_start, through, body FROM {self._table}
            WHERE id IN (
                SELECT number FROM oldest WHERE number NOT IN ({_listed(in_hand)}) LIMIT ?)
            ORDER BY recipient
            """,
            *(saga_type, after, saga_type, saga_type, limit),
        )
        return [Row(*row) for row in rows]

    def delete(self, numbers: Collection[int]) -> None:
        if numbers:
            self._execute(f"DELETE FROM {self._table} WHERE id IN ({_listed(numbers)})")

    def annotate(self, number: int, verdict: str | None, note: str) -> None:
        update = f"UPDATE {self._table} SET verdict = ?, note = ? WHERE id = ? AND verdict IS NULL"
        self._execute(update, verdict, note.replace("\0", ""), number)

    def dismiss(self, number: int) -> None:
        delete = f"DELETE FROM {self._table} WHERE id = ? AND verdict IS NOT NULL RETURNING id"
        if not self._execute(delete, number):
            raise SagalabError(
                f"the outbox of {self._participant} has no rejected message number {number}"
            )

    def drop_rejected(self, before_us: int) -> None:
        delete = f"DELETE FROM {self._table} WHERE verdict IS NOT NULL AND time_us < ?"
        self._execute(delete, before_us)

    def entries_for(self, saga_type: str, recipient: str) -> list[OutboxEntry]:
        return self._entries("saga_type = ? AND recipient = ? ORDER BY id", saga_type, recipient)

    def latest_rejected(self, limit: int) -> list[OutboxEntry]:
        return self._entries("verdict IS NOT NULL ORDER BY id DESC LIMIT ?", limit)

    def report(self, limit: int) -> OutboxReport:
        ((total, rejected),) = self._execute(f"SELECT count(*), count(verdict) FROM {self._table}")
        oldest = self._entries("verdict IS NULL ORDER BY id LIMIT 1")
        return {
            "waiting": total - rejected,
            "oldest_waiting": oldest[0] if oldest else None,
            "rejected": rejected,
            "latest_rejected": self.latest_rejected(limit),
        }

    def _entries(self, where: str, *values: object) -> list[OutboxEntry]:
        columns = "id, saga_type, recipient, message_type, body, time_us, verdict, note"
        rows = self._execute(f"SELECT {columns} FROM {self._table} WHERE {where}", *values)
        return [
            {
                "number": number,
                "saga_type": saga_type,
                "id": recipient,
                "message": message_type,
                "data": Envelope.model_validate_json(body).data,
                "time": time_us / 1e6,
                "verdict": verdict,
                "note": note,
            }
            for number, saga_type, recipient, message_type, body, time_us, verdict, note in rows
        ]

    def _execute(self, sql: str, *values: object) -> Sequence[Any]:
        try:
            sql = sql.replace("?", "%s") if self._is_postgres else sql
            return self.connection.execute(sql, values)
        except Exception as error:  # Each library has classes of its own.
            if not _is_missing_table(error.__cause__ or error):
                raise
            raise SagalabError(
                f"this database has no table {self._table}: start the participant "
                f"{self._participant} on it once, in the same namespace"
            ) from error


class InOutbox(Protocol):
    async def __call__(self, work: Callable[[ApplicationTable], T]) -> T:
        """Run `work` in a transaction of the participant. Raises `Unavailable`."""


def _listed(numbers: Collection[int]) -> str:
    """No row has the number 0, which keeps the list from being empty."""
    return ", ".join(map(str, [0, *numbers]))


def _is_missing_table(error: BaseException) -> bool:
    return getattr(error, "sqlstate", None) == _UNDEFINED_TABLE or "no such table" in str(error)
