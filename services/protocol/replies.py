"""Addresses a participant's messages: replies to the sender, and domain events to subscribers."""

import logging
from typing import Any

from ...shared.jetstream.registry import Registry, Subscription
from ...shared.outbox.table import Outgoing
from ...shared.partitions import partition_of
from ...shared.tracing.spans import now_us
from ...shared.wire.data import to_data
from ...shared.wire.envelope import Envelope, new_message_id
from ...shared.wire.messages import OPERATION_REJECTED, Event, Failure, Reply, SourcedEvent
from ...shared.wire.subjects import Names
from .records import EVENTS_KEY, Changes

_REJECTION = Reply(OPERATION_REJECTED, Failure)

log = logging.getLogger("sagalab.participant")


class Replies:
    """Adds to a transaction's `changes`. Nothing leaves before they are committed."""

    def __init__(self, source: str, names: Names, registry: Registry, changes: Changes) -> None:
        self._outgoing = changes.outgoing
        self._message_problems = changes.message_problems
        self._source = source
        self._names = names
        self._sagas = registry.sagas

    def answer(
        self, asked: Envelope, reply: Reply[Any], data: dict[str, Any], *, is_new: bool = False
    ) -> None:
        """Reply to `asked`.

        A new outcome that is a domain event also goes to its other subscribers.
        """
        message = envelope_after(asked, self._source, reply.message_type, data)
        if not issubclass(reply.model, Event):
            if asked.replyto:
                self._outgoing.append(Outgoing.of(message, asked.replyto))
            return
        asker = self._names.saga_type_at(asked.replyto or "")
        if subject := self._path(asker, reply.model, message) if asker else asked.replyto:
            self._outgoing.append(Outgoing.of(message, subject, EVENTS_KEY))
        if is_new:
            self._outgoing += self._copies(asked, reply.model, asked.subject, data, but=asker)

    def reject(self, asked: Envelope, reason: str) -> None:
        """Reply that nothing ran. This says nothing about the operation, so it is no outcome."""
        log.warning("%s refused: %s", asked.type, reason, extra={"saga_id": asked.subject})
        self._message_problems.append((now_us(), asked.subject, asked.type, reason))
        self.answer(asked, _REJECTION, {"reason": reason})

    def publish(self, cause: Envelope, event: Event, subject: str) -> None:
        self._outgoing += self._copies(cause, type(event), subject, to_data(event))

    def _copies(
        self,
        cause: Envelope,
        kind: type[Event],
        subject: str,
        data: dict[str, Any],
        but: str | None = None,
    ) -> list[Outgoing]:
        copies = []
        for saga_type, subscription in self._sagas.items():
            if kind.message_type in subscription.events and saga_type != but:
                copy = envelope_after(cause, self._source, kind.message_type, data, subject)
                copies.append(Outgoing.of(copy, self._path(saga_type, kind, copy), EVENTS_KEY))
        return copies

    def _path(self, saga_type: str, kind: type[Event], event: Envelope) -> str:
        """A sourced event goes to the log of an ordered saga type.

        Any other goes to its live queue.
        """
        subscription = self._sagas.get(saga_type, Subscription())
        if not (subscription.ordered and issubclass(kind, SourcedEvent)):
            return self._names.live(saga_type).subject
        key = subscription.by.get(event.type)
        saga_id = event.data.get(key) if key else event.subject
        # Where only the saga's own model can find the id, as in an event of an earlier version,
        # all such events go to partition 0, which forwards them in order.
        is_known = isinstance(saga_id, str | int)
        partition = partition_of(str(saga_id), subscription.partitions) if is_known else 0
        return self._names.log(saga_type, partition).subject


def envelope_after(
    cause: Envelope, source: str, kind: str, data: dict[str, Any], about: str | None = None
) -> Envelope:
    """The reply to `cause`, or with `about`, a domain event about that saga."""
    return Envelope(
        id=new_message_id(),
        source=source,
        type=kind,
        subject=cause.subject if about is None else about,
        data=data,
        operationid=cause.operationid if about is None else None,
        causationid=cause.id,
        labels=cause.labels,
        traceparent=cause.traceparent,
        tracestate=cause.tracestate,
    )
