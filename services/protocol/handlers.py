"""Runs users' handlers in the batch's transaction, each under a savepoint of its own."""

import inspect
from collections.abc import Callable
from typing import Any

from ...shared.errors import SagalabError
from ...shared.outbox.table import Outgoing
from ...shared.wire.envelope import Envelope
from ...shared.wire.refusals import ValueRefused
from .. import orm
from ..api.call import Call, Refused
from ..api.participant import Participant
from ..orm.loan import AfterCommit
from .records import OperationRecord
from .replies import Replies
from .results import CheckedResult, result_data, why_unsendable
from .work import HandlerResult, handler_arguments, idempotency_key


class _Unsendable(SagalabError):
    """A handler's result or event cannot be sent."""


class Handlers:
    def __init__(
        self,
        participant: Participant,
        replies: Replies,
        outgoing: list[Outgoing],
        tx: Any,
        identity: str,
        resource: Any,
    ) -> None:
        """`outgoing` is the list that `replies` adds to."""
        self._outgoing = outgoing
        self._participant = participant
        self._replies = replies
        self._tx = tx
        self._identity = identity
        self._resource = resource
        self._savepoints = 0
        # What is to run after the commit: for the items that are kept, and for the current one.
        self.after_commit: list[AfterCommit] = []
        self._hooks: list[AfterCommit] = []

    def run(self, record: OperationRecord, asked: Envelope) -> HandlerResult | CheckedResult:
        """Run the handler of the action or compensation that `asked` requests.

        If its result or an event is too large to send, or would not arrive as it was written, its
        work is rolled back and counts as refused.
        """
        operation = self._participant.operations[asked.type]
        arguments = handler_arguments(operation, record, is_undo=bool(asked.undoes))
        call, earlier_hooks = self._call(record, asked), len(self._hooks)
        handler = self._participant.handlers[asked.type].function
        outcome: HandlerResult | CheckedResult = self._invoke(handler, arguments, call)
        if inspect.iscoroutine(outcome):  # A wrapper hid it, and none of its work has been done.
            outcome.close()
            raise SagalabError(f"{asked.type}'s handler must be plain, as it is in a transaction")
        if not isinstance(outcome, Refused):
            published = len(self._outgoing)
            try:
                if not asked.undoes:
                    data = result_data(operation, outcome)
                    if obstacle := why_unsendable(operation, data, asked):
                        raise _Unsendable(obstacle)
                    outcome = CheckedResult(data)
                self._publish(asked, call)
            except (_Unsendable, ValueRefused) as error:
                del self._outgoing[published:]
                outcome = Refused(f"it was rolled back: {error}")
        if isinstance(outcome, Refused):
            del self._hooks[earlier_hooks:]
            self._tx.execute(f"ROLLBACK TO SAVEPOINT handler_{self._savepoints}")
        return outcome

    def after_failure(self, reason: str, record: OperationRecord, asked: Envelope) -> None:
        if self._participant.after_failure:
            call = self._call(record, asked)
            self._invoke(self._participant.after_failure, [reason], call)
            self._publish(asked, call)

    def keep(self) -> None:
        """Keep what the handlers wrote for one item.

        PostgreSQL refuses this if a handler swallowed an SQL error.
        """
        if self._savepoints:
            self._tx.execute("RELEASE SAVEPOINT handler_1")
            self._savepoints = 0
            self.after_commit += self._hooks
            self._hooks.clear()

    def discard(self) -> None:
        """Roll back everything that the handlers wrote for one item."""
        if self._savepoints:
            self._tx.execute("ROLLBACK TO SAVEPOINT handler_1")
            self._hooks.clear()
            self.keep()

    def _invoke(self, function: Callable[..., Any], arguments: list[object], call: Call) -> Any:
        with orm.lend(self._participant, self._tx) as loan:
            call.tx = loan.tx
            returned = function(*arguments, call)
            if not isinstance(returned, Refused):
                self._hooks += loan.finish()
        return returned

    def _call(self, record: OperationRecord, asked: Envelope) -> Call:
        self._tx.execute(f"SAVEPOINT handler_{self._savepoints + 1}")
        self._savepoints += 1
        key = idempotency_key(self._identity, record.id, is_undo=bool(asked.undoes))
        return Call(asked.subject, record.id, key, self._tx, self._resource, asked.data)

    def _publish(self, cause: Envelope, call: Call) -> None:
        for event, subject in call.events:
            generic = event.__pydantic_generic_metadata__["origin"]
            if self._participant.events.isdisjoint((type(event), generic)):
                raise SagalabError(f"{type(event).__name__} is not in the participant's `events`")
            try:
                self._replies.publish(cause, event, subject)
            except SagalabError as error:
                raise _Unsendable(str(error)) from None
