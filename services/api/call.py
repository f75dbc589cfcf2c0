"""What a participant's handler is given, and what it can answer besides a result."""

from dataclasses import dataclass, field
from datetime import timedelta
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from ...shared.host import wall_time
from ...shared.values import parse_duration
from ...shared.wire.messages import Event
from ...shared.wire.messages import Refused as Refused


@dataclass(frozen=True)
class _TryAgain:
    # Seconds, as in the header Retry-After, or a duration such as "2m". None leaves the back-off.
    retry_after: float | str | timedelta | None = None
    retry_after_s: float | None = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "retry_after_s", _seconds(self.retry_after))


class Pending(_TryAgain):
    """The provider has the request and has not decided."""


class NotNow(_TryAgain):
    """This attempt has certainly done nothing, as after a 429. A later one may."""


def _seconds(wait: float | str | timedelta | None) -> float | None:
    """A provider's time can be past already, and Retry-After can also hold a date."""
    if wait is None:
        return None
    if isinstance(wait, timedelta):
        wait = wait.total_seconds()
    elif isinstance(wait, str) and (date := parsedate_tz(wait)):
        wait = mktime_tz(date) - wall_time()
    try:
        seconds = float(wait)
    except ValueError:
        return parse_duration(wait)
    return parse_duration(f"{max(seconds, 0):f}s")


@dataclass(slots=True)
class Call:
    saga_id: str
    # The action's operation id, even while its compensation runs.
    operation_id: str
    # The key to give a provider. It is the same in every attempt, and differs between an action and
    # its compensation.
    idempotency_key: str
    # The open transaction, a `sqlite3` or `psycopg` connection, or a SQLAlchemy session.
    # An external call has none.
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
