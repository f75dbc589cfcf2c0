"""What a participant's handler is given, and what it can answer besides a result."""

from dataclasses import dataclass, field
from typing import Any

from ...shared.wire.messages import Event
from ...shared.wire.messages import Refused as Refused


@dataclass(frozen=True)
class Pending:
    """The provider has the request and has not decided."""


@dataclass(slots=True)
class Call:
    saga_id: str
    # The action's operation id, even while its compensation runs.
    operation_id: str
    # The key to give a provider. It is the same in every attempt, and differs between an action and
    # its compensation.
    idempotency_key: str
    # The open transaction, a `sqlite3` or `psycopg` connection. An external call has none.
    tx: Any = None
    # What the participant's `resource` yielded.
    resource: Any = None
    # The message's raw data. For a compensation, this is whatever the saga sent with it.
    data: dict[str, Any] = field(default_factory=dict)
    events: list[tuple[Event, str]] = field(default_factory=list)

    def emit(self, event: Event, *, subject: str | None = None) -> None:
        """Publish a domain event, if and when this transaction commits."""
        if self.tx is None:
            raise RuntimeError("an external call has no transaction to publish an event in")
        self.events.append((event, subject or self.saga_id))
