"""What the runtime needs of a database. SQLite and PostgreSQL each provide it."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from ...shared.errors import SagalabError
from ...shared.tracing.spans import Span
from ..protocol.records import EventCopy, MessageProblem, OperationRecord, Transaction

T = TypeVar("T")


class StoreUnavailable(Exception):
    """The transaction may or may not have committed. Doing its work again is safe."""


class TransactionRefused(SagalabError):
    """The database rolled all of it back for what a handler wrote, as for a deferred constraint."""


class Reader(Protocol):
    """One consistent view of the store."""

    # The connection that users' code gets.
    tx: Any

    def operations(self, prefix: str, containing: str = "") -> list[OperationRecord]: ...
    def operations_after(self, id: str, limit: int) -> list[OperationRecord]: ...
    def spans(self, saga_id: str, containing: str = "") -> list[Span]: ...
    def message_problems(self, limit: int) -> list[MessageProblem]: ...
    def sent_events(self) -> list[EventCopy]: ...
    def unsent_events(self) -> list[EventCopy]: ...
    def last_decided_us(self) -> int | None: ...


class ParticipantStore(Protocol):
    # Part of every idempotency key, so that two installations never share one.
    identity: str
    # How often to look for a dead process's work; None where only one process has the store.
    adopt_every_s: float | None

    async def enforce_foreign_keys(self) -> None: ...

    async def scrub(self) -> bool:
        """Rid its files of deleted rows. False if that has to be tried again."""

    async def transaction(self, work: Callable[[Transaction], T]) -> T:
        """Runs `work` off the event loop. Raises `StoreUnavailable` or `TransactionRefused`."""
