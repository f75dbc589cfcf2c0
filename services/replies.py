"""Addresses what a participant sends: answers to their askers, domain events to their handlers."""

from typing import Any

from ..shared.envelope import Envelope, new_message_id
from ..shared.messages import Event, Reply, SourcedEvent
from ..shared.names import Names
from ..shared.outbox import Outgoing
from ..shared.registry import Registry, Subscription
from .store import EVENTS_KEY


class Replies:
    def __init__(self, source: str, names: Names, registry: Registry) -> None:
        self._source = source
        self._names = names
        self._sagas = registry.sagas

    def answer(
        self, asked: Envelope, reply: Reply[Any], data: dict[str, Any], *, is_news: bool = False
    ) -> list[Outgoing]:
        """An outcome that is a domain event also reaches other saga types, while it `is_news`."""
        message = self._envelope(asked, reply.message_type, asked.subject, data, asked.operationid)
        if not issubclass(reply.model, Event):
            return [Outgoing.of(message, asked.replyto)] if asked.replyto else []
        asker = self._names.saga_type_at(asked.replyto or "")
        subject = self._path(asker, reply.model) if asker else asked.replyto
        outgoing = [Outgoing.of(message, subject, EVENTS_KEY)] if subject else []
        if is_news:
            outgoing += self._copies(asked, reply.model, asked.subject, data, but=asker)
        return outgoing

    def publish(self, cause: Envelope, event: Event, subject: str) -> list[Outgoing]:
        data = event.model_dump(mode="json", by_alias=True)
        return self._copies(cause, type(event), subject, data)

    def _copies(
        self,
        cause: Envelope,
        kind: type[Event],
        subject: str,
        data: dict[str, Any],
        but: str | None = None,
    ) -> list[Outgoing]:
        return [
            Outgoing.of(
                self._envelope(cause, kind.message_type, subject, data, None),
                self._path(saga_type, kind),
                EVENTS_KEY,
            )
            for saga_type, subscription in self._sagas.items()
            if kind.message_type in subscription.events and saga_type != but
        ]

    def _path(self, saga_type: str, kind: type[Event]) -> str:
        """The skip-set goes through the log, and the rest by the live path. Nothing takes both."""
        ordered = self._sagas.get(saga_type, Subscription()).ordered
        path = self._names.log if ordered and issubclass(kind, SourcedEvent) else self._names.live
        return path(saga_type).subject

    def _envelope(
        self, cause: Envelope, kind: str, subject: str, data: dict[str, Any], operation: str | None
    ) -> Envelope:
        return Envelope(
            id=new_message_id(),
            source=self._source,
            type=kind,
            subject=subject,
            data=data,
            operationid=operation,
            causationid=cause.id,
            traceparent=cause.traceparent,
        )
