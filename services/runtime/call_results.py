"""Queues the results of external calls and webhooks until a transaction has recorded them."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence

from ...shared.errors import OutcomeRejected
from ...shared.wire.messages import action_id, is_undo_id
from ..api.call import Refused
from ..protocol.admission import ActionState
from ..protocol.records import OperationRecord
from ..protocol.work import CallResult, Finished, HandlerResult

RETRY_S = 1.0


class CallResults:
    def __init__(self, identity: str, on_arrival: Callable[[], object]) -> None:
        self._identity = identity
        self._on_arrival = on_arrival
        self._queue: deque[CallResult] = deque()
        self._webhooks: dict[int, asyncio.Future[ActionState]] = {}

    def __len__(self) -> int:
        return len(self._queue)

    def add(self, result: CallResult) -> None:
        self._queue.append(result)
        self._on_arrival()

    def take(self, count: int) -> list[CallResult]:
        return [self._queue.popleft() for _ in range(min(count, len(self._queue)))]

    def put_back(self, results: Sequence[CallResult]) -> None:
        self._queue.extendleft(reversed(results))

    async def from_webhook(self, idempotency_key: str, outcome: HandlerResult) -> None:
        """Returns once the outcome is committed."""
        identity, _, operation = idempotency_key.partition(":")
        action, is_undo = action_id(operation), is_undo_id(operation)
        state = ActionState.UNSEEN
        if identity == self._identity and action.isascii() and action.isprintable():
            finished = Finished(action, is_undo, outcome, by_webhook=True)
            self._webhooks[id(finished)] = recorded = asyncio.get_running_loop().create_future()
            self.add(finished)
            state = await recorded
        if state is ActionState.UNSEEN:
            raise OutcomeRejected(f"no call was made with the key {idempotency_key!r}")
        if not is_undo and (state is ActionState.SUCCEEDED) == isinstance(outcome, Refused):
            raise OutcomeRejected(f"{action} is already recorded as {state}")

    def settle(
        self, result: CallResult, record: OperationRecord | None, error: Exception | None
    ) -> None:
        """Call it after the commit. `error` is why this result was not recorded, if it was not."""
        webhook = self._webhooks.pop(id(result), None)
        if webhook is None:
            if error:
                asyncio.get_running_loop().call_later(RETRY_S, self.add, result)
        elif webhook.cancelled():
            pass  # Its caller has gone.
        elif error:
            webhook.set_exception(error)
        else:
            webhook.set_result(record.action if record else ActionState.UNSEEN)
