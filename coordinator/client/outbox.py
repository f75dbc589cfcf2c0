"""Starts sagas, and sends them messages, as part of an application's own transaction."""

from functools import cached_property
from typing import Any

from ...shared.errors import DefinitionError, SagalabError
from ...shared.outbox.application import ApplicationTable, InOutbox, OutboxEntry
from ...shared.process import Process
from ...shared.settings import Settings
from ...shared.wire.labels import Labels
from ...shared.wire.messages import Message
from ..core.operator_messages import Cancel
from ..core.saga import Saga
from ..workflows.business_keys import Key
from .addressing import Addressed, address_message, address_start, type_of
from .outbox_relay import OutboxRelay


class Outbox:
    """`Participant("leases", postgres=[], outbox=outbox)` keeps it, and relays its messages.

    `tx` is an open transaction on that participant's database: a psycopg or sqlite3 connection, a
    SQLAlchemy `Session` or `Connection`, or Django's `connection`. A message takes effect once if
    that commits, and never if it rolls back. No method needs the broker.
    """

    def __init__(self, settings: Settings | None = None) -> None:
        """Of the settings, only the namespace is used."""
        self._settings = settings
        self._participant: str | None = None

    def start(
        self,
        tx: Any,
        saga: type[Saga],
        event: Message,
        *,
        id: str | None = None,
        labels: Labels | None = None,
    ) -> str:
        """Returns the saga's id."""
        start = address_start(saga, event, id, labels)
        self._add(tx, start, is_start=True)
        return start.message.subject

    def send(
        self,
        tx: Any,
        saga: type[Saga],
        id: str | Key,
        message: Message,
        *,
        message_id: str | None = None,
    ) -> None:
        if isinstance(saga, str):  # Only the class can tell which saga a message is for.
            raise SagalabError(f"give a saga class, not {saga!r}")
        self._add(tx, address_message(saga, id, message, message_id), is_start=False)

    def cancel(self, tx: Any, saga: type[Saga], id: str, reason: str = "") -> None:
        self.send(tx, saga, id, Cancel(reason=reason))

    def entries(self, tx: Any, saga: type[Saga] | str, id: str | Key) -> list[OutboxEntry]:
        """The messages to this saga that still wait, or that it has rejected. Oldest first."""
        return self._table(tx).entries_for(type_of(saga), id.id if isinstance(id, Key) else id)

    def rejected(self, tx: Any, limit: int = 100) -> list[OutboxEntry]:
        """The messages that their sagas have not accepted. Newest first."""
        return self._table(tx).latest_rejected(limit)

    def dismiss(self, tx: Any, number: int) -> None:
        """Delete a rejected message that has been dealt with."""
        self._table(tx).dismiss(number)

    def create_table(self, tx: Any) -> None:
        """For a database on which the participant has yet to start, such as a test's."""
        self._table(tx).create()

    def attach(self, participant: str) -> None:
        """`Participant` calls it."""
        if self._participant not in (None, participant):
            raise DefinitionError(
                f"participant {participant}: this outbox already belongs to {self._participant}"
            )
        self._participant = participant

    def relay(self, process: Process, in_outbox: InOutbox) -> OutboxRelay:
        """The participant's process calls it."""
        self._namespace = process.settings.namespace  # Its handlers may write to the outbox too.
        return OutboxRelay(process, in_outbox)

    @cached_property
    def _namespace(self) -> str:
        return (self._settings or Settings.load()).with_lab_broker().namespace

    def _table(self, tx: Any) -> ApplicationTable:
        if self._participant is None:
            raise SagalabError(
                "no participant relays this outbox: declare one with `Participant(..., outbox=)`"
            )
        return ApplicationTable(tx, self._namespace, self._participant)

    def _add(self, tx: Any, addressed: Addressed, *, is_start: bool) -> None:
        table = self._table(tx)
        if table.connection.commits_each_statement():
            raise SagalabError(
                "this connection is in autocommit mode and has no open transaction, so the message "
                "could not be rolled back: begin one, as with Django's `atomic`"
            )
        table.add(addressed.saga_type, addressed.message, is_start, addressed.through)
