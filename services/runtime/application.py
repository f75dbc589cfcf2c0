"""What a participant does for the application beside it: it relays its outbox, and takes the
outcomes of its webhooks.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from pydantic import ValidationError

from ...shared.errors import OutcomeRejected, SagalabError, Unavailable, explain
from ...shared.outbox.application import ApplicationTable
from ...shared.process import Process
from ...shared.values import Json
from ...shared.wire.data import from_data
from ...shared.wire.envelope import may_be_operation_id
from ...shared.wire.messages import Refused, action_id, is_undo_id
from ..api.participant import Participant
from ..protocol.admission import ActionState
from ..protocol.work import HandlerResult
from ..storage.base import ParticipantStore, StoreUnavailable

T = TypeVar("T")


class Application:
    def __init__(
        self,
        participant: Participant,
        process: Process,
        store: ParticipantStore,
        record: Callable[[str, HandlerResult], Awaitable[None]],
    ) -> None:
        self._participant = participant
        self._process = process
        self._store = store
        self._record = record
        outbox = participant.outbox
        self._relay = outbox.relay(process, self._in_outbox) if outbox else None
        self.questions: dict[str, Callable[..., Awaitable[None]]] = {
            "record": self._record_webhook,
            "dismiss": self._dismiss,
        }

    @property
    def under_way(self) -> int:
        return self._relay.under_way if self._relay else 0

    async def run(self) -> None:
        if self._relay:
            await self._relay.run()

    async def drop_rejected(self, before_us: int) -> None:
        if self._relay:
            with suppress(Unavailable):  # The next batch reports it.
                await self._in_outbox(lambda table: table.drop_rejected(before_us))

    async def _record_webhook(
        self, *, operation: str, key: str, result: Json, refusal: str | None
    ) -> None:
        called = key.partition(":")[2]
        action, records = action_id(called), {}
        if may_be_operation_id(action):
            try:
                records = await self._store.transaction(lambda tx: tx.lock([action]))
            except StoreUnavailable as error:
                raise Unavailable(str(error)) from None
        if action not in records or records[action].action is ActionState.UNSEEN:
            raise OutcomeRejected(f"no call was made with the key {key!r}")
        if (name := records[action].name) != operation:
            raise SagalabError(f"the key {key!r} is that of {name}, not of {operation}")
        outcome: HandlerResult = None
        if refusal is not None:
            outcome = Refused(refusal)
        elif not is_undo_id(called):
            model = self._participant.operations[operation].succeeded.model
            try:
                outcome = from_data(model, result)
            except ValidationError as error:
                raise SagalabError(f"that is no result of {operation}: {explain(error)}") from None
        await self._record(key, outcome)

    async def _dismiss(self, *, number: int) -> None:
        await self._in_outbox(lambda table: table.dismiss(number))

    async def _in_outbox(self, work: Callable[[ApplicationTable], T]) -> T:
        place = self._process.settings.namespace, self._participant.name
        try:
            return await self._store.transaction(lambda t: work(ApplicationTable(t.tx, *place)))
        except StoreUnavailable as error:
            raise Unavailable(str(error)) from None
